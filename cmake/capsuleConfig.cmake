# find_package(capsule [COMPONENTS readers parquet uring metis mpi cuda]) gives capsule::capsule, capsule::compiled, and a
# target for each one named.

cmake_policy(VERSION 3.21)
include("${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/Compiled.cmake")

foreach(capsule_part capsule ${capsule_FIND_COMPONENTS})
  set(capsule_part_file "${CMAKE_CURRENT_LIST_DIR}/capsule-${capsule_part}.cmake")
  if(EXISTS "${capsule_part_file}" OR capsule_part STREQUAL "parquet")
    capsule_find_dependencies(${capsule_part} capsule_part_links capsule_part_missing)
  else()
    set(capsule_part_missing "This copy of capsule was installed without a component '${capsule_part}'.")
  endif()

  if(NOT capsule_part_missing)
    if(capsule_part STREQUAL "parquet")
      capsule_add_parquet("${CMAKE_CURRENT_LIST_DIR}/src")
    else()
      include("${capsule_part_file}")
    endif()
    set(capsule_${capsule_part}_FOUND TRUE)
  elseif(capsule_part STREQUAL "capsule" OR capsule_FIND_REQUIRED_${capsule_part})
    set(capsule_FOUND FALSE)
    set(capsule_NOT_FOUND_MESSAGE "${capsule_part_missing}")
    return()
  else()
    set(capsule_${capsule_part}_FOUND FALSE)
  endif()
endforeach()

capsule_add_compiled("${CMAKE_CURRENT_LIST_DIR}/src")
