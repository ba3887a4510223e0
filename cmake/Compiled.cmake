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
