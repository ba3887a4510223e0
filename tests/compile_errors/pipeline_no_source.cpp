// expect: Pipeline: the first stage must be void(Emit<Out>&)
#include <capsule/core/pipeline.hpp>

int main() {
  capsule::Pipeline{[](int number) { return number; }}.run();
}
