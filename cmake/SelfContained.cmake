# The Python module shares a process with torch, NumPy and conda's libraries, and the first libstdc++ or BLAS that a
# process loads serves them all. So whatever is C++, and OpenBLAS with its thread count, is built into the package's
# files. What stays shared is plain C, which auditwheel copies into the wheel.
#
# These targets come before those that Dependencies.cmake would find, and so stand in for them.

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_DISABLE_FIND_PACKAGE_MPI ON) # Its libraries must be those of the machine's mpirun.

function(capsule_take_headers_of target header definition)
  string(MAKE_C_IDENTIFIER "${target}_HEADERS" folder)
  find_path(${folder} ${header})
  if(${folder})
    add_library(${target} INTERFACE IMPORTED)
    set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${${folder}}"
                                               INTERFACE_COMPILE_DEFINITIONS ${definition})
  endif()
endfunction()

capsule_take_headers_of(fmt::fmt fmt/core.h FMT_HEADER_ONLY)
capsule_take_headers_of(xxHash::xxhash xxhash.h XXH_INLINE_ALL)
capsule_take_headers_of(tomlplusplus::tomlplusplus toml++/toml.h TOML_HEADER_ONLY=1)

find_library(OpenBLAS_ARCHIVE libopenblas.a PATH_SUFFIXES openblas-pthread openblas)
find_library(OpenBLAS_FORTRAN libgfortran.so.5) # For its LAPACK.
find_path(OpenBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas-pthread openblas)
if(OpenBLAS_ARCHIVE AND OpenBLAS_FORTRAN AND OpenBLAS_INCLUDE_DIR)
  add_library(OpenBLAS::OpenBLAS STATIC IMPORTED)
  set_target_properties(OpenBLAS::OpenBLAS PROPERTIES IMPORTED_LOCATION "${OpenBLAS_ARCHIVE}"
                                                      INTERFACE_INCLUDE_DIRECTORIES "${OpenBLAS_INCLUDE_DIR}"
                                                      INTERFACE_LINK_LIBRARIES "${OpenBLAS_FORTRAN}")
endif()

add_library(capsule_self_contained INTERFACE)
target_link_options(capsule_self_contained INTERFACE -static-libstdc++ -static-libgcc LINKER:--as-needed)
