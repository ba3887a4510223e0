// The exact and the delayed method, for capsule::compiled.
#include <capsule/device/cpu.hpp>
#include <capsule/train/methods.hpp>

namespace capsule::detail {

template MethodRule<Cpu> rule_for(const Exact<AnyPartitioner>&);
template MethodRule<Cpu> rule_for(const Delayed<AnyPartitioner, AnyLoadOrder>&);

}  // namespace capsule::detail
