include("${CMAKE_CURRENT_LIST_DIR}/ImportLibrary.cmake")
capsule_import_library(Zstd::Zstd HEADER zstd.h LIBRARY zstd)
