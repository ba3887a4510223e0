// Our own matrix products, against three loops.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/device/cpu.hpp>

#include "support/graphs.hpp"

namespace capsule::test {
namespace {

using namespace detail;

/// To eight significant bits, and a tie to the even.
double as_bfloat16(float value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(256 * fraction), exponent - 8);
}

/// With ragged sizes, rows that have gaps between them, and either side transposed. Factors have ten bits, so a quarter
/// of them are ties, and every sum is exact.
void check_products(bool rounds, bool transposes_left, FunctionRef<void(const Gemm&)> multiply) {
  Dice dice{3};
  const auto numbers = [&](std::size_t count, std::size_t bound, double filled) {
    std::vector<float> values(count);
    for (float& value : values)
      value = dice.chance(filled) ? static_cast<float>(dice.below(2 * bound)) - static_cast<float>(bound) : 0;
    return values;
  };
  for (const auto& [rows, depth, columns] : {std::array{1UL, 1UL, 32UL}, {37UL, 100UL, 47UL}, {7UL, 291UL, 263UL}}) {
    for (const bool flips : {false, true}) {
      const std::vector<float> a = numbers((rows + 1) * (depth + 1), flips ? 1000 : 8, 0.5);
      const std::vector<float> b = numbers((depth + 1) * (columns + 1), flips ? 8 : 1000, 1);
      std::vector<float> found = numbers(rows * (columns + 1), 8, 1);
      const auto operand = [](const std::vector<float>& values, std::size_t height, std::size_t width, bool flipped) {
        return flipped ? Operand{{values.data(), width, height, height + 1}, true}
                       : Operand{{values.data(), height, width, width + 1}};
      };
      const auto factor = [&](const Operand& of, std::size_t row, std::size_t column) {
        const float value = of.is_transposed ? of.stored(column, row) : of.stored(row, column);
        return rounds ? as_bfloat16(value) : value;
      };
      const Gemm gemm{operand(a, rows, depth, transposes_left && !flips),
                      operand(b, depth, columns, flips),
                      {found.data(), rows, columns, columns + 1},
                      flips};
      std::vector<float> expected = found;
      for (std::size_t i = 0; i < rows * columns; ++i) {
        float& result = expected[i + i / columns];
        double sum = gemm.accumulate ? result : 0;
        for (std::size_t k = 0; k < depth; ++k)
          sum += factor(gemm.left, i / columns, k) * factor(gemm.right, k, i % columns);
        result = static_cast<float>(sum);
      }
      multiply(gemm);
      CHECK(found == expected);
    }
  }
}

TEST_CASE("each float32 kernel gives the product, on each vector unit") {
  for (const VectorUnit wanted : {VectorUnit::portable, VectorUnit::avx2, VectorUnit::avx512}) {
    const VectorUnit unit = std::min(wanted, best_vector_unit());
    check_products(false, false, [&](const Gemm& gemm) {
      vectorised(unit, [&](auto bytes) { DenseGemm<decltype(bytes)::value>{gemm}.run(); });
    });
    check_products(false, true, [&](const Gemm& gemm) {
      vectorised(unit, [&](auto bytes) { SparseGemm<decltype(bytes)::value>{gemm}.run(); });
    });
  }
}

TEST_CASE("each bfloat16 unit that is here gives the product of the rounded factors") {
  for (const VectorUnit vectors : {VectorUnit::portable, VectorUnit::avx2, VectorUnit::avx512}) {
    for (const Bfloat16Unit wanted : {Bfloat16Unit::portable, Bfloat16Unit::avx512, Bfloat16Unit::amx}) {
      if (vectors > best_vector_unit() || !bfloat16::has_unit(wanted)) continue;
      check_products(true, true, [&](const Gemm& gemm) {
        vectorised(vectors, [&](auto bytes) { Bfloat16Gemm<decltype(bytes)::value>{gemm, wanted}.run(); });
      });
    }
  }
}

}  // namespace
}  // namespace capsule::test
