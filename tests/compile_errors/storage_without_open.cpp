// expect: StorageBackend: give it a const member open
#include <capsule/storage/backend.hpp>

struct Tape {};

int main() { const capsule::AnyStorage storage = Tape{}; }
