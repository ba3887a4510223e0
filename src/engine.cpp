// The optional target capsule::compiled holds the engine for Cpu, in units that link only if a program uses them.
// This one every trainer needs: fitting, scoring and the capsule method.
#include <capsule/train/engine.hpp>
#include <capsule/train/fitting.hpp>

namespace capsule::detail {

template AnyCapsules erase(const Capsules<>&);
template MethodRule<Cpu> rule_for(const AnyCapsules&);
template RunPointer make_engine(Graph, Recipe<Cpu>, const Options&);

}  // namespace capsule::detail
