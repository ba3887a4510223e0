capsule_require(benchmark benchmark::benchmark)
capsule_require(CLI11 CLI11::CLI11)

add_custom_target(capsule_benchmarks)
file(GLOB benchmarks CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS benchmarks)
  cmake_path(GET source STEM name)
  capsule_add_program(bench_${name} FILE bin/${name} SOURCES "${source}" LIBRARIES benchmark::benchmark CLI11::CLI11)
  set_target_properties(bench_${name} PROPERTIES EXCLUDE_FROM_ALL ${CAPSULE_QUICK}) # clang-tidy reads it anyway.
  add_dependencies(capsule_benchmarks bench_${name})
endforeach()
