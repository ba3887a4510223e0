# The shared libarchive brings libxml2 and ICU, for formats that capsule never reads, and they are resident in every
# run's memory budget. So a program takes the static library, if that and all that it may need are present.

include(FindPackageHandleStandardArgs)
find_path(LibArchive_INCLUDE_DIR archive.h)
find_library(LibArchive_LIBRARY archive)
find_library(LibArchive_STATIC_LIBRARY libarchive.a)
mark_as_advanced(LibArchive_INCLUDE_DIR LibArchive_LIBRARY LibArchive_STATIC_LIBRARY)
find_package_handle_standard_args(LibArchive REQUIRED_VARS LibArchive_LIBRARY LibArchive_INCLUDE_DIR)
if(NOT LibArchive_FOUND OR TARGET LibArchive::LibArchive)
  return()
endif()

add_library(LibArchive::LibArchive INTERFACE IMPORTED)
set_target_properties(LibArchive::LibArchive PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${LibArchive_INCLUDE_DIR}"
                                                        INTERFACE_LINK_LIBRARIES "${LibArchive_LIBRARY}")

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(capsule_archive QUIET libarchive)
endif()
if(NOT LibArchive_STATIC_LIBRARY OR NOT capsule_archive_FOUND)
  return()
endif()
set(capsule_archive_links "${LibArchive_STATIC_LIBRARY}" "-Wl$<COMMA>--push-state$<COMMA>--as-needed")
foreach(capsule_archive_need IN LISTS capsule_archive_STATIC_LIBRARIES)
  find_library(LibArchive_NEEDS_${capsule_archive_need} ${capsule_archive_need})
  mark_as_advanced(LibArchive_NEEDS_${capsule_archive_need})
  if(NOT LibArchive_NEEDS_${capsule_archive_need})
    return()
  elseif(NOT capsule_archive_need STREQUAL "archive")
    list(APPEND capsule_archive_links "${LibArchive_NEEDS_${capsule_archive_need}}")
  endif()
endforeach()
set(capsule_is_program "$<OR:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>,$<BOOL:${CAPSULE_SELF_CONTAINED}>>")
list(APPEND capsule_archive_links "-Wl$<COMMA>--pop-state")
list(JOIN capsule_archive_links "$<SEMICOLON>" capsule_archive_links)
set_property(TARGET LibArchive::LibArchive PROPERTY INTERFACE_LINK_LIBRARIES
             "$<IF:${capsule_is_program},${capsule_archive_links},${LibArchive_LIBRARY}>")
