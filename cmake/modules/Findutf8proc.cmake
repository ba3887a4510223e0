include("${CMAKE_CURRENT_LIST_DIR}/ImportLibrary.cmake")
capsule_import_library(utf8proc::utf8proc HEADER utf8proc.h LIBRARY utf8proc)
