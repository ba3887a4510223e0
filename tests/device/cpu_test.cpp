#include <algorithm>
#include <cmath>

#include <capsule/core/random.hpp>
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
TEST_CASE_TEMPLATE_INVOKE(groups_case, CpuWith<detail::VectorUnit::portable>, CpuWith<detail::VectorUnit::avx2>);
TEST_CASE_TEMPLATE_INVOKE(sparse_case, CpuWith<detail::VectorUnit::portable>, CpuWith<detail::VectorUnit::avx2>);
TEST_CASE_TEMPLATE_INVOKE(for_each_case, CpuWith<detail::VectorUnit::portable>, CpuWith<detail::VectorUnit::avx2>);

TEST_CASE_TEMPLATE("in bfloat16 too, each group of rows has a linear map of its own", D, Cpu,
                   CpuWith<detail::VectorUnit::avx2>, CpuWith<detail::VectorUnit::portable>) {
  OnDevice<D> on;
  on.device.allow_bfloat16(true);  // It holds these small whole numbers exactly.
  for (const GroupShape shape : {GroupShape{1, 1, 64, 64, 0}, {700, 1, 20, 64, 1}, {330, 4, 301, 270, 3}}) {
    for (const bool by_input : {false, true}) {
      CAPTURE(shape.rows);
      CAPTURE(by_input);
      check_groups(on, shape, by_input, true);
      check_groups(on, shape, by_input, false);
    }
  }
}

TEST_CASE("the maps of groups give the same bits on any number of threads, and in double nearly the same values") {
  constexpr std::size_t rows = 5000;
  constexpr std::size_t width = 40;
  const std::vector<std::uint32_t> starts{0, width * width, width * (width + 7)};
  const auto results = [&]<class T>(T /*scalar*/, std::size_t threads) {
    detail::Context context{{64_MiB, false}, threads};
    const detail::BasicCpu<T> device{context};
    const auto drawn = [](std::size_t count) {
      std::vector<T> values(count);
      for (std::size_t i = 0; i < count; ++i) values[i] = detail::Random{}[count][i].uniform();
      return values;
    };
    std::vector<std::uint32_t> keys(rows);
    for (std::size_t row = 0; row < rows; ++row) keys[row] = detail::Random{}[row].below(3);
    std::vector<std::uint32_t> offsets(4);
    std::vector<std::uint32_t> order(rows);
    device.group(keys.data(), rows, 3, offsets.data(), order.data());
    const detail::RowGroups groups{offsets.data(), order.data(), 2, rows};
    const std::vector<T> x = drawn(rows * width);
    std::vector<T> y(x.size());
    std::vector<T> weights = drawn(starts.back() + 2 * width);
    std::vector<T> scratch(detail::group_scratch(rows, width, width));
    const detail::GroupMaps<T> maps{weights.data(), starts.data(), width, false, &weights[starts.back()]};
    device.multiply_groups(groups, {x.data(), rows, width}, maps, {y.data(), rows, width}, {});
    device.add_group_outer_products(groups, {y.data(), rows, width}, {x.data(), rows, width}, maps, scratch.data());
    return weights;
  };
  const std::vector<float> alone = results(0.0F, 1);
  CHECK(results(0.0F, 3) == alone);
  CHECK(std::ranges::equal(alone, results(0.0, 2), [](double a, double b) { return std::abs(a - b) < 1e-5 * b; }));
}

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

TEST_CASE_TEMPLATE("a row of a product has the same bits alone as among others", D, Cpu,
                   CpuWith<detail::VectorUnit::avx2>) {
  if (detail::best_vector_unit() == detail::VectorUnit::portable) return;
  OnDevice<D> on;
  constexpr std::size_t rows = 131;
  constexpr std::size_t inner = 150;
  for (const std::size_t columns : {1UL, 2UL, 7UL, 16UL, 21UL, 40UL, 64UL, 107UL}) {
    for (const double filled : {0.2, 1.0}) {
      const auto drawn = [&](std::size_t count, double share) {
        std::vector<float> values(count);
        for (std::size_t i = 0; i < count; ++i)
          values[i] = on.dice.chance(share) ? detail::Random{}[count][i].uniform() - 0.5F : 0;
        return values;
      };
      const std::vector<float> a = drawn(rows * inner, filled);
      const std::vector<float> b = drawn(inner * columns, 1);
      const std::vector<float> before = drawn(rows * columns, 1);
      const auto in_batches_of = [&](std::size_t size) {
        std::vector<float> c = before;
        for (std::size_t top = 0; top < rows; top += size) {
          const std::array terms{
              detail::Product<float>{{&a[top * inner], size, inner}, {b.data(), columns, inner}, true}};
          on.device.multiply(terms, {&c[top * columns], size, columns}, true, detail::NoEpilogue{});
        }
        return c;
      };
      const std::vector<float> together = in_batches_of(rows);
      CHECK(together == in_batches_of(1));
      for (std::size_t i = 0; i < together.size(); i += 13) {
        double sum = before[i];
        for (std::size_t k = 0; k < inner; ++k) sum += a[i / columns * inner + k] * b[i % columns * inner + k];
        CHECK(std::abs(together[i] - sum) < 1e-5);
      }
    }
  }
}

}  // namespace capsule::test
