// expect: LoadOrderPolicy: give it a const member order
#include <capsule/plan/policies.hpp>

struct Idle {};

int main() { capsule::AnyLoadOrder{Idle{}}; }
