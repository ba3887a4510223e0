#include <algorithm>

#include <capsule/device/cpu.hpp>

#include "device/suite.hpp"

namespace capsule::test {

/// The kernels of a narrower vector unit, where this processor has that one.
template <detail::VectorUnit Unit>
struct CpuWith : Cpu {
  CpuWith(detail::Context& context, detail::DeviceOptions options)
      : Cpu{context, options, std::min(Unit, detail::best_vector_unit())} {}
};

CAPSULE_TEST_DEVICES(Cpu);
TEST_CASE_TEMPLATE_INVOKE(sparse_case, CpuWith<detail::VectorUnit::portable>, CpuWith<detail::VectorUnit::avx2>);
TEST_CASE_TEMPLATE_INVOKE(for_each_case, CpuWith<detail::VectorUnit::portable>, CpuWith<detail::VectorUnit::avx2>);

}  // namespace capsule::test
