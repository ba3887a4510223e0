// The optional target capsule::compiled: the engine for Cpu with all four methods, compiled once for a whole project.
#include <capsule/train/engine.hpp>
#include <capsule/train/fitting.hpp>
#include <capsule/train/saving.hpp>
#include <capsule/train/scoring.hpp>
#include <capsule/train/trainer.hpp>

namespace capsule::detail {

template AnyCapsules erase(const Capsules<>&);
template RunPointer make_engine(Graph, Recipe<Cpu>, const Options&, const AnyMethod&);

}  // namespace capsule::detail
