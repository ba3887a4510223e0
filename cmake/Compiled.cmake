# Defines capsule::compiled from the units in `folder`. An installed capsule does so in the user's project too, so the
# engine is always built by the compiler, and against the libraries, of the code that calls it.
function(capsule_add_compiled folder)
  if(TARGET capsule::compiled)
    return()
  endif()
  set(units engine full_graph cluster operations saving) # The longest first.
  list(TRANSFORM units REPLACE ".+" "${folder}/\\0.cpp")
  add_library(capsule_compiled STATIC EXCLUDE_FROM_ALL ${units})
  add_library(capsule::compiled ALIAS capsule_compiled)
  set_target_properties(capsule_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
  target_link_libraries(capsule_compiled PUBLIC capsule::capsule)
  target_compile_definitions(capsule_compiled PUBLIC CAPSULE_COMPILED)
  target_compile_options(capsule_compiled PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O3>)
endfunction()

# Defines capsule::parquet likewise. It links nothing: it builds the plug-in, and lets a program find that when it first
# meets a Parquet file.
function(capsule_add_parquet folder)
  if(TARGET capsule::parquet)
    return()
  endif()
  add_library(capsule_parquet_plugin MODULE EXCLUDE_FROM_ALL "${folder}/parquet.cpp")
  set_target_properties(capsule_parquet_plugin PROPERTIES OUTPUT_NAME capsule_parquet CXX_VISIBILITY_PRESET hidden
                        LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/lib/capsule")
  target_compile_features(capsule_parquet_plugin PRIVATE cxx_std_20)
  target_include_directories(capsule_parquet_plugin PRIVATE
                             $<TARGET_PROPERTY:capsule::capsule,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(capsule_parquet_plugin PRIVATE Parquet::parquet_shared)
  add_library(capsule_parquet INTERFACE)
  add_library(capsule::parquet ALIAS capsule_parquet)
  add_dependencies(capsule_parquet capsule_parquet_plugin)
  target_link_options(capsule_parquet INTERFACE "LINKER:-rpath,$<TARGET_FILE_DIR:capsule_parquet_plugin>")
endfunction()
