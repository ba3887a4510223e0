// expect: Pipeline: a stage is a callable with named types
#include <capsule/core/pipeline.hpp>

int main() {
  capsule::Pipeline{[](capsule::Emit<int>& emit) { emit(1); }, [](auto) {}}.run();
}
