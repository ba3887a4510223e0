// expect: Pruner: give it a const member score
#include <capsule/plan/policies.hpp>

struct Idle {};

int main() { capsule::AnyPruner{Idle{}}; }
