# The header-only library, and those of its components whose dependencies are present.

capsule_find_dependencies(capsule dependencies missing)
if(missing)
  message(FATAL_ERROR "${missing}")
endif()
add_library(capsule INTERFACE)
add_library(capsule::capsule ALIAS capsule)
target_compile_features(capsule INTERFACE cxx_std_20)
target_include_directories(capsule INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(capsule INTERFACE ${dependencies})

include(cmake/Compiled.cmake)
capsule_add_compiled(src)

set(capsule_components "")
foreach(component readers uring metis mpi cuda)
  capsule_find_dependencies(${component} dependencies capsule_${component}_missing)
  if(capsule_${component}_missing)
    message(STATUS "${capsule_${component}_missing}It is left out.")
    continue()
  endif()
  add_library(capsule_${component} INTERFACE)
  add_library(capsule::${component} ALIAS capsule_${component})
  set_target_properties(capsule_${component} PROPERTIES EXPORT_NAME ${component})
  target_link_libraries(capsule_${component} INTERFACE capsule::capsule ${dependencies})
  list(APPEND capsule_components ${component})
endforeach()

if(SKBUILD) # The wheel's plug-in is built against the pyarrow that pip has installed for the build.
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import pyarrow; print(pyarrow.__path__[0], end='')"
                  OUTPUT_VARIABLE Parquet_ROOT ERROR_QUIET)
endif()
capsule_find_dependencies(parquet dependencies missing)
if(missing)
  message(STATUS "${missing}It is left out.")
else()
  capsule_add_parquet(src)
endif()

if(TARGET capsule_readers)
  target_link_libraries(capsule_readers INTERFACE ${CMAKE_DL_LIBS})
endif()
if(TARGET capsule_uring)
  target_compile_definitions(capsule_uring INTERFACE CAPSULE_HAS_URING)
endif()
if(TARGET capsule_metis)
  target_compile_definitions(capsule_metis INTERFACE CAPSULE_HAS_METIS)
endif()
if(TARGET capsule_mpi)
  target_compile_definitions(capsule_mpi INTERFACE CAPSULE_HAS_MPI OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()
if(TARGET capsule_cuda)
  # nvcc only warns when a kernel calls a host function, and the kernel then does nothing: those warnings are errors.
  # 1675 is about the GCC pragmas of the CPU kernels, which nvcc passes on.
  set(nvcc_options -std=c++20 --expt-relaxed-constexpr --diag-error=20011,20014 --diag-suppress=1675
                    -DFMT_USE_CONSTEXPR=1)
  target_compile_options(capsule_cuda INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
endif()
