capsule_require(doctest doctest::doctest)

# Each folder's *_test.cpp files make one executable, FOLDER_tests. They are compiled as one translation unit, because
# most of the time goes to the library's headers; a quick or a sanitized build makes only one.
# So no two test files may define the same name.
add_library(capsule_test_main OBJECT main.cpp)
target_link_libraries(capsule_test_main PUBLIC doctest::doctest capsule_program_settings)
target_include_directories(capsule_test_main PUBLIC .)
target_compile_definitions(capsule_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                                                    "CAPSULE_FIXTURES=\"${CMAKE_CURRENT_SOURCE_DIR}/fixtures\"")
target_compile_options(capsule_test_main PUBLIC -UNDEBUG)
if(CAPSULE_SANITIZE MATCHES thread)
  set(doctest_options --test-suite-exclude=slow,sweep)
elseif(CAPSULE_SANITIZE)
  set(doctest_options --test-suite-exclude=slow)
elseif(NOT CAPSULE_QUICK)
  target_compile_options(capsule_test_main PUBLIC $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O2>)
endif()

file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*_test.cpp)
if(NOT TARGET capsule_command)
  list(FILTER test_sources EXCLUDE REGEX "^(cli/|promises/|soak/process_)")
endif()
if(CAPSULE_SANITIZE MATCHES thread)
  list(FILTER test_sources INCLUDE REGEX "^((core|storage|load|train|temporal|gpu|soak)/|io/(import|readers|tables|text)_)")
endif()
if(NOT TARGET capsule::cuda)
  list(FILTER test_sources EXCLUDE REGEX "^gpu/")
  message(STATUS "The tests of the GPU code need the CUDA Toolkit's headers. They are left out.")
endif()
foreach(source IN LISTS test_sources)
  cmake_path(GET source PARENT_PATH folder)
  set(program ${folder}_tests)
  if(CAPSULE_SANITIZE OR CAPSULE_QUICK)
    set(program unit_tests)
  endif()
  if(NOT TARGET ${program})
    capsule_add_program(${program} FILE tests/${program} LIBRARIES capsule_test_main)
    set_target_properties(${program} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
  target_sources(${program} PRIVATE ${source})
  if(NOT TEST ${folder})
    # The shared suites are run from a folder's own file, so the file says which folder a case belongs to.
    add_test(NAME ${folder} COMMAND ${program} "--source-file=*/${folder}/*_test.cpp" ${doctest_options})
    set_tests_properties(${folder} PROPERTIES LABELS unit FAIL_REGULAR_EXPRESSION "test cases: +0 ")
    set(${folder}_program ${program})
  endif()
endforeach()

if(Parquet_IN_WHEEL) # Then pyarrow is at hand, as the oracle.
  target_compile_definitions(${io_program} PRIVATE "CAPSULE_PYARROW=\"${Parquet_INCLUDE_DIR}/../..\"")
endif()
target_link_libraries(${soak_program} PRIVATE ${CMAKE_DL_LIBS})
if(cli_program)
  foreach(program IN ITEMS ${cli_program} ${soak_program})
    target_compile_definitions(${program} PRIVATE "CAPSULE_COMMAND=\"$<TARGET_FILE:capsule_command>\"")
    add_dependencies(${program} capsule_command)
  endforeach()
  if(TARGET capsule::mpi)
    find_program(CAPSULE_MPIRUN mpirun.openmpi)
    target_compile_definitions(${cli_program} PRIVATE "$<$<BOOL:${CAPSULE_MPIRUN}>:CAPSULE_MPIRUN=\"${CAPSULE_MPIRUN}\">")
  endif()
endif()

if(gpu_program)
  find_package(CUDAToolkit REQUIRED)
  target_include_directories(${gpu_program} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${gpu_program} PRIVATE ${CMAKE_DL_LIBS})
endif()

# Never built. It lets clang-tidy read all the other programs at once, each with a name of its own for main().
if(TARGET capsule_command)
  capsule_require(CLI11 CLI11::CLI11)
  file(GLOB_RECURSE programs CONFIGURE_DEPENDS ../cli/*.cpp ../examples/*.cpp ../bench/*.cpp ../src/*.cpp fuzz/*.cpp)
  list(FILTER programs EXCLUDE REGEX "src/parquet.cpp$") # It is read alone, since Arrow's names resemble ours.
  add_library(capsule_programs_to_lint OBJECT EXCLUDE_FROM_ALL main.cpp ${programs})
  target_link_libraries(capsule_programs_to_lint PRIVATE capsule_program_settings doctest::doctest CLI11::CLI11
                                                         $<TARGET_NAME_IF_EXISTS:capsule::mpi>)
  target_include_directories(capsule_programs_to_lint PRIVATE .)
  target_compile_definitions(capsule_programs_to_lint PRIVATE CAPSULE_VERSION="")
  set_target_properties(capsule_programs_to_lint PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                                                            UNITY_BUILD_UNIQUE_ID main)
  if(TARGET capsule_python)
    target_sources(capsule_programs_to_lint PRIVATE ../python/native/module.cpp)
    target_link_libraries(capsule_programs_to_lint PRIVATE nanobind-static)
  endif()
endif()

if(TARGET capsule_cuda_settings)
  add_library(cuda_test_cases OBJECT gpu/cuda_test.cu) # The executor runs them too.
  target_link_libraries(cuda_test_cases PRIVATE capsule_test_main capsule_program_engine capsule_cuda_settings)
  capsule_add_program(cuda_tests FILE tests/cuda_tests SOURCES $<TARGET_OBJECTS:cuda_test_cases>
                      LIBRARIES capsule_test_main capsule_cuda_settings)
  add_test(NAME cuda COMMAND cuda_tests)
  set_tests_properties(cuda PROPERTIES SKIP_RETURN_CODE 77)
endif()

add_test(NAME layout COMMAND ${CMAKE_COMMAND} "-DINCLUDE=${PROJECT_SOURCE_DIR}/include"
                             -P "${CMAKE_CURRENT_SOURCE_DIR}/layout.cmake")

file(GLOB wrong_programs CONFIGURE_DEPENDS compile_errors/*.cpp)
foreach(source IN LISTS wrong_programs)
  cmake_path(GET source STEM name)
  add_test(NAME compile_error.${name}
           COMMAND ${CMAKE_COMMAND} "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DSOURCE=${source}"
                   "-DINCLUDES=$<TARGET_PROPERTY:capsule_test_main,INCLUDE_DIRECTORIES>"
                   -P "${CMAKE_CURRENT_SOURCE_DIR}/compile_errors/check.cmake")
endforeach()

foreach(way subdirectory own_fmt installed)
  add_test(NAME package.${way}
           COMMAND ${CMAKE_COMMAND} -DWAY=${way} "-DCAPSULE=${PROJECT_SOURCE_DIR}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
                   "-DGENERATOR=${CMAKE_GENERATOR}" -P "${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake")
  set_tests_properties(package.${way} PROPERTIES LABELS package)
endforeach()

set(CAPSULE_PYTHON python3 CACHE STRING "Python 3.11 or later with NumPy, for the tests that are scripts")
if(TARGET capsule_command)
  foreach(promise command formats names)
    add_test(NAME promises.${promise}
             COMMAND ${CAPSULE_PYTHON} -B "${CMAKE_CURRENT_SOURCE_DIR}/promises/check_${promise}.py"
                     $<TARGET_FILE:capsule_command>)
  endforeach()
  # It reads the cubins of nvcc 13, for the GPUs of the default build.
  if(TARGET capsule_cuda_settings AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13
     AND NOT CMAKE_CUDA_ARCHITECTURES)
    cmake_path(REPLACE_FILENAME CMAKE_CUDA_COMPILER ptxas OUTPUT_VARIABLE ptxas)
    add_test(NAME resources COMMAND ${CAPSULE_PYTHON} -B "${CMAKE_CURRENT_SOURCE_DIR}/gpu/check_resources.py" "${ptxas}"
                                    $<TARGET_OBJECTS:capsule_command_cuda>)
  endif()
  add_test(NAME option_names
           COMMAND ${CAPSULE_PYTHON} -B "${CMAKE_CURRENT_SOURCE_DIR}/cli/option_names.py" $<TARGET_FILE:capsule_command>)
  add_test(NAME recommend
           COMMAND ${CAPSULE_PYTHON} -B "${CMAKE_CURRENT_SOURCE_DIR}/cli/recommend.py" $<TARGET_FILE:capsule_command>)
  set(folders "$<TARGET_PROPERTY:capsule_command,INCLUDE_DIRECTORIES>")
  add_test(NAME manual COMMAND_EXPAND_LISTS
           COMMAND ${CAPSULE_PYTHON} -B "${CMAKE_CURRENT_SOURCE_DIR}/manual/check.py" $<TARGET_FILE:capsule_command>
                   ${CMAKE_COMMAND} ${CMAKE_CXX_COMPILER} "${folders}")
endif()
if(TARGET capsule::cuda)
  add_subdirectory(ptx)
endif()
if(CAPSULE_BUILD_EXAMPLES AND TARGET capsule_command)
  include(examples.cmake)
endif()
