// The cluster method, for capsule::compiled.
#include <capsule/device/cpu.hpp>
#include <capsule/train/methods.hpp>

namespace capsule::detail {

template MethodRule<Cpu> rule_for(const Clusters<AnyPartitioner>&);

}  // namespace capsule::detail
