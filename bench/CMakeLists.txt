capsule_require(benchmark benchmark::benchmark)
capsule_require(CLI11 CLI11::CLI11)

add_library(slow_disk MODULE slow_disk.cpp)
target_compile_features(slow_disk PRIVATE cxx_std_20)
set_target_properties(slow_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

add_custom_target(capsule_benchmarks)
add_dependencies(capsule_benchmarks slow_disk)
foreach(name IN ITEMS load_orders micro step_floor)
  capsule_add_program(bench_${name} FILE bin/${name} SOURCES ${name}.cpp LIBRARIES benchmark::benchmark CLI11::CLI11)
  add_dependencies(capsule_benchmarks bench_${name})
endforeach()
