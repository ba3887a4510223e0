// expect: Pipeline: each stage must take the type that the stage before it gives
#include <capsule/core/pipeline.hpp>

int main() {
  capsule::Pipeline{[](capsule::Emit<int>& emit) { emit(1); }, [](double) {}}.run();
}
