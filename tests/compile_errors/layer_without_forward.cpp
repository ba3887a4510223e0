// expect: Layer: give it a const member forward(Value) that returns a Value
#include <capsule/nn/layers.hpp>

struct Idle {};

int main() { capsule::Sequential{capsule::Relu{}, Idle{}}; }
