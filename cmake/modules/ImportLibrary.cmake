# The body of a find module for a C library that distributions ship without a CMake target.

include(FindPackageHandleStandardArgs)

# capsule_import_library(target HEADER file LIBRARY name [FOLDERS subfolders, the preferred first])
macro(capsule_import_library target)
  cmake_parse_arguments(capsule_import "" "HEADER;LIBRARY" "FOLDERS" ${ARGN})
  set(capsule_import_name ${CMAKE_FIND_PACKAGE_NAME})
  find_path(${capsule_import_name}_INCLUDE_DIR ${capsule_import_HEADER} PATH_SUFFIXES ${capsule_import_FOLDERS})
  find_library(${capsule_import_name}_LIBRARY ${capsule_import_LIBRARY} PATH_SUFFIXES ${capsule_import_FOLDERS})
  mark_as_advanced(${capsule_import_name}_INCLUDE_DIR ${capsule_import_name}_LIBRARY)
  find_package_handle_standard_args(${capsule_import_name}
                                    REQUIRED_VARS ${capsule_import_name}_LIBRARY ${capsule_import_name}_INCLUDE_DIR)
  if(${capsule_import_name}_FOUND AND NOT TARGET ${target})
    add_library(${target} UNKNOWN IMPORTED)
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION "${${capsule_import_name}_LIBRARY}"
                                               INTERFACE_INCLUDE_DIRECTORIES "${${capsule_import_name}_INCLUDE_DIR}")
  endif()
endmacro()
