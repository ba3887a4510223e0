# Runs each example on a small generated store.

set(folder "${CMAKE_CURRENT_BINARY_DIR}/examples")
file(MAKE_DIRECTORY "${folder}")

add_test(NAME example.graph WORKING_DIRECTORY "${folder}"
         COMMAND ${CAPSULE_PYTHON} "${PROJECT_SOURCE_DIR}/bench/make_graph.py" small arrays --scale 0.02)
add_test(NAME example.store WORKING_DIRECTORY "${folder}"
         COMMAND capsule_command import arrays small.capsule --undirected --force)
add_test(NAME example.other_store WORKING_DIRECTORY "${folder}"
         COMMAND capsule_command import arrays other.capsule --undirected --normalize standard --force)
add_test(NAME example.bank WORKING_DIRECTORY "${folder}"
         COMMAND ${CAPSULE_PYTHON} "${PROJECT_SOURCE_DIR}/examples/make_bank.py")
add_test(NAME example.bank_store WORKING_DIRECTORY "${folder}"
         COMMAND capsule_command import bank.db bank.capsule --label-column is_mule
                 --edge-feature-columns amount,channel --force)
set_tests_properties(example.graph example.bank PROPERTIES FIXTURES_SETUP arrays)
set_tests_properties(example.store example.other_store example.bank_store
                     PROPERTIES FIXTURES_REQUIRED arrays FIXTURES_SETUP store)

get_directory_property(examples DIRECTORY "${PROJECT_SOURCE_DIR}/examples" BUILDSYSTEM_TARGETS)
list(FILTER examples INCLUDE REGEX "^example_")
foreach(target IN LISTS examples)
  get_target_property(name ${target} OUTPUT_NAME)
  file(MAKE_DIRECTORY "${folder}/${name}")
  file(CREATE_LINK ../bank.capsule "${folder}/${name}/bank.capsule" SYMBOLIC)
  add_test(NAME example.${name} WORKING_DIRECTORY "${folder}/${name}"
           COMMAND ${target} "${folder}/small.capsule" "${folder}/small.capsule" "${folder}/other.capsule")
  set_tests_properties(example.${name} PROPERTIES FIXTURES_REQUIRED store SKIP_RETURN_CODE 77)
endforeach()
