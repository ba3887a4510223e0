include("${CMAKE_CURRENT_LIST_DIR}/ImportLibrary.cmake")
capsule_import_library(liburing::liburing HEADER liburing.h LIBRARY uring)
