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
TEST_CASE_TEMPLATE_INVOKE(groups_case, Cpu);
TEST_CASE_TEMPLATE_INVOKE(sparse_case, CpuWith<detail::VectorUnit::portable>, CpuWith<detail::VectorUnit::avx2>);
TEST_CASE_TEMPLATE_INVOKE(for_each_case, CpuWith<detail::VectorUnit::portable>, CpuWith<detail::VectorUnit::avx2>);

TEST_CASE_TEMPLATE("products whose left side is mostly zero", D, Cpu, CpuWith<detail::VectorUnit::avx2>) {
  OnDevice<D> on;
  for (const auto& [rows, inner, columns] :
       {std::array{64UL, 64UL, 48UL}, {131UL, 150UL, 107UL}, {70UL, 65UL, 261UL}}) {
    std::vector<float> a = on.numbers(rows * (inner + 1));
    for (float& value : a) value = on.dice.chance(0.25) ? value : 0;
    const Matrix<const float> left{a.data(), rows, inner, inner + 1};
    REQUIRE(detail::is_mostly_zero(left));
    std::vector<float> b = on.numbers(inner * columns);
    std::vector<float> c = on.numbers(rows * columns);
    std::vector<float> product(c.size());
    std::vector<float> outer = b;
    for (std::size_t i = 0; i < c.size(); ++i) {
      for (std::size_t k = 0; k < inner; ++k)
        product[i] += left(i / columns, k) * (b[k * columns + i % columns] + b[i % columns * inner + k]);
      for (std::size_t k = 0; k < inner; ++k) outer[k * columns + i % columns] += left(i / columns, k) * product[i];
    }
    const std::array terms{detail::Product<float>{left, {b.data(), inner, columns}},
                           detail::Product<float>{left, {b.data(), columns, inner}, true}};
    on.device.multiply(terms, {c.data(), rows, columns}, false, detail::NoEpilogue{});
    CHECK(c == product);
    on.device.add_outer_products(left, {c.data(), rows, columns}, {b.data(), inner, columns}, nullptr);
    CHECK(b == outer);
  }
}

}  // namespace capsule::test
