# Installs the headers, the package that find_package(capsule) reads, and the command.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder "${CMAKE_INSTALL_DATADIR}/cmake/capsule")

install(DIRECTORY include/capsule TYPE INCLUDE)

# A file for each target, so that a user needs the dependencies only of the components that they ask for.
install(TARGETS capsule EXPORT capsule-capsule INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(EXPORT capsule-capsule NAMESPACE capsule:: DESTINATION "${package_folder}")
foreach(component IN LISTS capsule_components)
  install(TARGETS capsule_${component} EXPORT capsule-${component})
  install(EXPORT capsule-${component} NAMESPACE capsule:: DESTINATION "${package_folder}")
endforeach()

write_basic_package_version_file(capsuleConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/capsuleConfig.cmake cmake/Dependencies.cmake cmake/Compiled.cmake
              "${PROJECT_BINARY_DIR}/capsuleConfigVersion.cmake"
        DESTINATION "${package_folder}")
install(DIRECTORY cmake/modules src DESTINATION "${package_folder}")
install(FILES LICENSE TYPE DOC)

if(TARGET capsule_command)
  # It keeps the variant of OpenBLAS that it was linked with, whichever the system prefers.
  set_target_properties(capsule_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS capsule_command)
  if(TARGET capsule_parquet_plugin)
    install(TARGETS capsule_parquet_plugin LIBRARY DESTINATION lib/capsule)
    if(Parquet_IN_WHEEL) # That may be in the build folder.
      install(FILES "${Parquet_parquet_LIBRARY}" "${Parquet_arrow_LIBRARY}" DESTINATION lib/capsule)
    endif()
  endif()
endif()
