// expect: Lifting: give it a const member lift
#include <capsule/plan/policies.hpp>

struct Idle {};

int main() { capsule::AnyLifting{Idle{}}; }
