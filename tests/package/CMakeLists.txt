# A user's project. check.cmake copies it out of the tree and builds it in each WAY.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(WAY STREQUAL "own_fmt")
  # Stands for a copy of fmt that the project builds itself.
  find_path(fmt_headers fmt/core.h REQUIRED)
  add_library(fmt INTERFACE)
  add_library(fmt::fmt ALIAS fmt)
  target_include_directories(fmt INTERFACE "${fmt_headers}")
  target_compile_definitions(fmt INTERFACE FMT_HEADER_ONLY)
  add_compile_definitions(EXPECT_OWN_FMT)
endif()

if(WAY STREQUAL "installed")
  find_package(capsule 1.0 REQUIRED)
  if(TARGET ZLIB::ZLIB OR TARGET capsule::readers)
    message(FATAL_ERROR "find_package(capsule) brought in a component that was not asked for")
  endif()
  find_package(capsule REQUIRED COMPONENTS readers OPTIONAL_COMPONENTS parquet uring no_such_component)
else()
  add_subdirectory("${CAPSULE}" capsule)
  if(CMAKE_BUILD_TYPE OR TARGET capsule_program_settings)
    message(FATAL_ERROR "add_subdirectory(capsule) did more than define the library")
  endif()
  if(NOT TARGET capsule::readers)
    message(FATAL_ERROR "add_subdirectory(capsule) left out a component whose dependencies are there")
  endif()
endif()

if(NOT WAY STREQUAL "own_fmt") # The other two each define capsule::compiled in their own way.
  add_library(plugin SHARED plugin.cpp)
  target_link_libraries(plugin PRIVATE capsule::compiled)
  target_link_options(plugin PRIVATE LINKER:--no-undefined)
  target_compile_options(capsule_compiled PRIVATE -O0) # It is only linked.
  if(WAY STREQUAL "installed")
    add_custom_command(TARGET plugin POST_BUILD VERBATIM COMMENT "Checking that only the method in use was linked"
                       COMMAND sh -c "nm $0 | grep -q BatchMethod && ! nm $0 | grep -q FullGraphMethod"
                               $<TARGET_FILE:plugin>)
  else()
    set_target_properties(capsule_compiled PROPERTIES UNITY_BUILD ON)
  endif()
endif()

add_executable(plain plain.cpp second_unit.cpp)
if(NOT WAY STREQUAL "installed") # One way shows that two units link.
  set_target_properties(plain PROPERTIES UNITY_BUILD ON)
endif()
target_link_libraries(plain PRIVATE capsule::capsule)

if(WAY STREQUAL "installed")
  add_executable(with_components with_components.cpp)
  target_link_libraries(with_components PRIVATE capsule::readers $<TARGET_NAME_IF_EXISTS:capsule::uring>)
  if(TARGET capsule::parquet)
    target_link_libraries(with_components PRIVATE capsule::parquet)
    target_compile_definitions(with_components PRIVATE EXPECT_PARQUET)
  endif()
  add_custom_command(TARGET with_components POST_BUILD COMMAND with_components)
endif()
add_custom_command(TARGET plain POST_BUILD COMMAND plain)
