// The kernels of every operation, for capsule::compiled.
#include <capsule/device/cpu.hpp>
#include <capsule/nn/program/executor.hpp>

namespace capsule::detail {

template void forward_through(const ops::Pass<Cpu, float>&);
template void backward_through(const ops::Pass<Cpu, float>&);

}  // namespace capsule::detail
