# Builds and runs the project beside this file in a temporary folder, taking the library at CAPSULE in one WAY:
# subdirectory, own_fmt (a subdirectory of a project that has its own fmt target) or installed.
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND mktemp -d OUTPUT_VARIABLE scratch OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

function(run_cmake)
  execute_process(COMMAND ${CMAKE_COMMAND} ${ARGN} WORKING_DIRECTORY "${scratch}" RESULT_VARIABLE failed)
  if(failed)
    file(REMOVE_RECURSE "${scratch}")
    message(FATAL_ERROR "This failed: cmake ${ARGN}")
  endif()
endfunction()

# A user of the library has none of what only its own programs need.
set(settings -G "${GENERATOR}" "-DCMAKE_CXX_COMPILER=${COMPILER}" --no-warn-unused-cli)
foreach(package doctest benchmark CLI11)
  list(APPEND settings -DCMAKE_DISABLE_FIND_PACKAGE_${package}=ON)
endforeach()

if(WAY STREQUAL "installed")
  run_cmake(-S "${CAPSULE}" -B library ${settings} -DCAPSULE_BUILD_COMMAND=OFF -DCAPSULE_BUILD_EXAMPLES=OFF
            -DCAPSULE_BUILD_BENCH=OFF -DCAPSULE_BUILD_TESTS=OFF)
  run_cmake(--install library --prefix "${scratch}/staged")
  file(RENAME "${scratch}/staged" "${scratch}/moved")
  list(APPEND settings "-DCMAKE_PREFIX_PATH=${scratch}/moved")
else()
  list(APPEND settings "-DCAPSULE=${CAPSULE}")
endif()

file(COPY "${CMAKE_CURRENT_LIST_DIR}/" DESTINATION "${scratch}/source")
run_cmake(-S source -B build ${settings} -DWAY=${WAY})
run_cmake(--build build --parallel 1)
file(REMOVE_RECURSE "${scratch}")
