// expect: Partitioner: give it a const member partition
#include <capsule/plan/policies.hpp>

struct Idle {};

int main() { capsule::AnyPartitioner{Idle{}}; }
