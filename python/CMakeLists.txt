# The wheel's compiled files: the module capsule_gnn._native, and the command.

if(NOT TARGET capsule_command)
  message(FATAL_ERROR "The Python package needs the command: set CAPSULE_BUILD_COMMAND.")
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# Of an inline function, the linker takes the first copy, so the command's parts come as libraries do: last.
nanobind_add_module(capsule_python NOMINSIZE NB_SUPPRESS_WARNINGS native/module.cpp)
set_target_properties(capsule_python PROPERTIES OUTPUT_NAME _native INSTALL_RPATH "$ORIGIN/lib/capsule")
target_link_libraries(capsule_python PRIVATE ${capsule_command_objects} capsule_command_settings)
target_link_options(capsule_python PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")
add_dependencies(capsule_python capsule_command)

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

install(TARGETS capsule_command RUNTIME DESTINATION capsule_gnn/bin COMPONENT python)
