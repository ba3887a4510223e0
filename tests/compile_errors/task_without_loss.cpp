// expect: Task: give it a TaskKind kind and a const member loss
#include <capsule/train/trainer.hpp>

struct Idle {};

int main() {
  return sizeof(capsule::OutOfCoreTrainer<capsule::Linear, capsule::Capsules<>, capsule::Cpu, capsule::Adam, Idle>);
}
