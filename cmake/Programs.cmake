# How capsule's own programs are compiled. None of this reaches a project that links the library.

if(capsule_readers_missing)
  message(FATAL_ERROR "${capsule_readers_missing}The command, examples, benchmarks and tests use it.")
endif()

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release, RelWithDebInfo or MinSizeRel" FORCE)
  endif()
  find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    unset(CMAKE_CXX_COMPILER_LAUNCHER CACHE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
if(PROJECT_IS_TOP_LEVEL AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CAPSULE_QUICK AND NOT CAPSULE_SANITIZE)
  # These files take GCC over a gigabyte anyway, and most of that stays alive, so collecting its garbage is time lost.
  string(APPEND CMAKE_CXX_FLAGS " --param=ggc-min-heapsize=1200000 --param=ggc-min-expand=300")
elseif(CAPSULE_QUICK OR CAPSULE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE -Og)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # At -Og it finds uninitialised values in the standard library that are not. Collecting its garbage less often
    # saves a fifth of the time.
    string(APPEND CMAKE_CXX_FLAGS_RELEASE " -Wno-maybe-uninitialized --param=ggc-min-heapsize=2000000")
  endif()
endif()

# Every file reads the library's headers again. That pays only if there are cores for the files to share, and a quick
# build has other work for them.
include(ProcessorCount)
ProcessorCount(cores)
if(cores LESS 4 OR CAPSULE_QUICK)
  set(capsule_joins_files ON)
else()
  set(capsule_joins_files OFF)
endif()

add_library(capsule_program_settings INTERFACE)
target_link_libraries(capsule_program_settings INTERFACE capsule::readers $<TARGET_NAME_IF_EXISTS:capsule::uring>
                                                         $<TARGET_NAME_IF_EXISTS:capsule::metis>
                                                         $<TARGET_NAME_IF_EXISTS:capsule_self_contained>)
set(warnings -Wall -Wextra -Wconversion -Wshadow $<$<BOOL:${CAPSULE_WERROR}>:-Werror>)
target_compile_options(capsule_program_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
if(CAPSULE_SANITIZE)
  target_compile_options(capsule_program_settings INTERFACE
                         -fsanitize=${CAPSULE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer
                         -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS)
  # A sanitizer calls dlopen in the program's place, and only the older kind of search path is passed on to it.
  target_link_options(capsule_program_settings INTERFACE -fsanitize=${CAPSULE_SANITIZE} LINKER:--disable-new-dtags)
  if(CAPSULE_QUICK) # These check every use of a pointer, as AddressSanitizer does, and take a third of the compiling.
    target_compile_options(capsule_program_settings INTERFACE
                           -fno-sanitize=null,vptr,pointer-overflow,object-size,alignment)
  endif()
endif()

# The programs share one engine. Sanitized ones take it from the headers, which tests that way too.
add_library(capsule_program_engine INTERFACE)
if(NOT CAPSULE_SANITIZE)
  target_compile_options(capsule_compiled PRIVATE ${warnings})
  set_target_properties(capsule_compiled PROPERTIES UNITY_BUILD ${capsule_joins_files})
  target_link_libraries(capsule_program_engine INTERFACE capsule::compiled)
  # Of an inline function, the linker takes the first copy, which should be the optimised one.
  target_link_options(capsule_program_engine INTERFACE $<TARGET_OBJECTS:capsule_compiled>)
endif()

# The programs find the plug-in in one place from their own, whether they are built, installed or in the wheel.
set(capsule_plugin_path "$ORIGIN/../lib/capsule")
if(TARGET capsule_parquet_plugin)
  target_compile_options(capsule_parquet_plugin PRIVATE ${warnings})
  # Arrow's libraries are beside it once it is installed, and in pyarrow's folder beside the wheel's.
  set_target_properties(capsule_parquet_plugin PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../../pyarrow")
  if(NOT Parquet_IN_WHEEL)
    set_target_properties(capsule_parquet_plugin PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/CudaPrograms.cmake")

# capsule_add_program(target FILE bin/name SOURCES ... [LIBRARIES ...]); FILE is within the build folder.
function(capsule_add_program target)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "FILE" "SOURCES;LIBRARIES")
  cmake_path(GET program_FILE PARENT_PATH folder)
  cmake_path(GET program_FILE FILENAME name)
  add_executable(${target} ${program_SOURCES})
  target_link_libraries(${target} PRIVATE capsule_program_settings capsule_program_engine ${program_LIBRARIES})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name}
                                             RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}"
                                             BUILD_RPATH "${capsule_plugin_path}"
                                             INSTALL_RPATH "${capsule_plugin_path}")
  if(TARGET capsule_parquet_plugin)
    add_dependencies(${target} capsule_parquet_plugin)
  endif()
endfunction()

macro(capsule_require package target)
  if(NOT TARGET ${target})
    find_package(${package} REQUIRED)
  endif()
endmacro()
