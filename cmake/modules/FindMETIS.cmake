include("${CMAKE_CURRENT_LIST_DIR}/ImportLibrary.cmake")
capsule_import_library(METIS::METIS HEADER metis.h LIBRARY metis)
