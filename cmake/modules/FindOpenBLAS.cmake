include("${CMAKE_CURRENT_LIST_DIR}/ImportLibrary.cmake")
# The pthread variant first: the OpenMP one starts a team for each of the library's threads, and runs several times
# slower. Other BLAS libraries have a cblas.h too, so the header sought is one that lies beside OpenBLAS's.
capsule_import_library(OpenBLAS::OpenBLAS HEADER openblas_config.h LIBRARY openblas FOLDERS openblas-pthread openblas)
