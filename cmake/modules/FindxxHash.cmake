include("${CMAKE_CURRENT_LIST_DIR}/ImportLibrary.cmake")
capsule_import_library(xxHash::xxhash HEADER xxhash.h LIBRARY xxhash)
