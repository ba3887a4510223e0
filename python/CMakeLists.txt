# The wheel's compiled files: the module capsule_gnn._native, and the command.

set(CAPSULE_BUILT_COMMAND "" CACHE FILEPATH "With CAPSULE_BUILD_COMMAND off: a capsule command to put in the wheel")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(capsule_python NOMINSIZE NB_SUPPRESS_WARNINGS native/module.cpp)
set_target_properties(capsule_python PROPERTIES OUTPUT_NAME _native)
target_link_libraries(capsule_python PRIVATE capsule_program_settings)
target_compile_definitions(capsule_python PRIVATE "CAPSULE_VERSION=\"${PROJECT_VERSION}\"")

# It loads nothing but libc, and shares no symbol. The first libstdc++ or BLAS that a process loads serves every later
# package, and conda's need their own.
target_compile_definitions(capsule_python PRIVATE FMT_HEADER_ONLY XXH_INLINE_ALL)
target_link_options(capsule_python PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")

if(TARGET capsule_cuda_settings)
  target_sources(capsule_python PRIVATE native/cuda.cu)
  target_compile_definitions(capsule_python PRIVATE CAPSULE_PYTHON_HAS_CUDA)
  target_link_libraries(capsule_python PRIVATE capsule_cuda_settings)
endif()
install(TARGETS capsule_python LIBRARY DESTINATION capsule_gnn COMPONENT python)

if(TARGET capsule_parquet_plugin)
  add_dependencies(capsule_python capsule_parquet_plugin)
  install(TARGETS capsule_parquet_plugin LIBRARY DESTINATION capsule_gnn/lib/capsule COMPONENT python)
endif()

if(TARGET capsule_command)
  add_dependencies(capsule_python capsule_command)
  # It keeps the variant of OpenBLAS that it was linked with, whichever the system prefers.
  set_target_properties(capsule_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS capsule_command RUNTIME DESTINATION capsule_gnn/bin COMPONENT python)
elseif(CAPSULE_BUILT_COMMAND)
  install(PROGRAMS "${CAPSULE_BUILT_COMMAND}" DESTINATION capsule_gnn/bin RENAME capsule COMPONENT python)
else()
  message(FATAL_ERROR "The Python package needs the command: set CAPSULE_BUILD_COMMAND or CAPSULE_BUILT_COMMAND.")
endif()
