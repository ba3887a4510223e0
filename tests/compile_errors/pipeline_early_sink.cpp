// expect: Pipeline: only the last stage may be a sink
#include <capsule/core/pipeline.hpp>

int main() {
  capsule::Pipeline{[](capsule::Emit<int>& emit) { emit(1); }, [](int) {}, [](int) {}}.run();
}
