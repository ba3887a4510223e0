// What every Device must do, against plain loops. It is instantiated for each device, and reaches device memory only
// through upload() and download().
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/device/device.hpp>

#include "support/dense.hpp"
#include "support/errors.hpp"

namespace capsule::test {

template <class D>
struct OnDevice {
  template <class T>
  detail::Buffer<T> put(const std::vector<T>& values) {
    detail::Buffer<T> there = device.template allocate<T>(values.size());
    device.upload(std::span{values}, there.data());
    device.synchronize();
    return there;
  }

  template <class T>
  std::vector<T> get(const detail::Buffer<T>& there) {
    std::vector<T> values(there.size());
    device.download(there.data(), std::span{values});
    return values;
  }

  /// Small whole numbers, so that every sum is exact in any order.
  std::vector<float> numbers(std::size_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(dice.below(9)) - 4;
    return values;
  }

  std::vector<std::uint32_t> indices(std::size_t count, std::size_t bound) {
    std::vector<std::uint32_t> values(count);
    for (std::uint32_t& value : values) value = static_cast<std::uint32_t>(dice.below(bound));
    return values;
  }

  Dice dice{1};
  detail::Context context{{256_MiB, false}, 2};
  D device{context, {128_MiB}};
};

struct AddIndex {
  float* values;
  std::size_t stride = 0;
  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { values[i] += static_cast<float>(i); }
  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const { (*this)(row* stride + column); }
};

TEST_CASE_TEMPLATE_DEFINE("for_each visits each index once", D, for_each_case) {
  OnDevice<D> on;
  for (const auto& [rows, columns] : {std::pair{0UL, 5UL}, {1UL, 1UL}, {3UL, 33UL}, {700UL, 100UL}}) {
    const auto values = on.device.template allocate<float>(rows * columns + 1);
    on.device.for_each(rows * columns, AddIndex{values.data()});
    on.device.for_each(rows, columns, AddIndex{values.data(), columns});
    std::vector<float> expected(values.size());
    for (std::size_t i = 0; i < rows * columns; ++i) expected[i] = 2 * static_cast<float>(i);
    CHECK(on.get(values) == expected);
  }
}

struct NameRows {
  std::uint32_t* row_of;
  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::uint32_t first, std::uint32_t last) const {
    for (std::uint32_t entry = first; entry < last; ++entry) row_of[entry] += static_cast<std::uint32_t>(row + 1);
  }
};

TEST_CASE_TEMPLATE_DEFINE("for_each_entry visits each entry once, with its row", D, entries_case) {
  OnDevice<D> on;
  const auto offsets = on.put(std::vector<std::uint32_t>{2, 2, 3, 3, 3, 900, 905, 905});
  const auto row_of = on.device.template allocate<std::uint32_t>(910);
  on.device.for_each_entry(offsets.data(), 7, row_of.size(), NameRows{row_of.data()});
  std::vector<std::uint32_t> expected{0, 0, 2};
  expected.resize(900, 5);
  expected.resize(905, 6);
  expected.resize(910, 0);
  CHECK(on.get(row_of) == expected);
}

struct SumAndMax {
  Matrix<const float> in;
  Matrix<float> out;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t row) const {
    float sum = 0;
    float most = -9;
    for (std::size_t column = team.lane(); column < in.columns; column += Team::size) {
      sum += in(row, column);
      most = detail::larger(most, in(row, column));
    }
    sum = team.sum(sum);
    most = team.max(most);
    if (team.lane() == 0) out(row, 0) = sum;
    if (team.lane() == Team::size - 1) out(row, 1) = most;
  }
};

TEST_CASE_TEMPLATE_DEFINE("a team reduces its row, and each lane gets the result", D, team_case) {
  OnDevice<D> on;
  for (const auto& [rows, columns] : {std::pair{0UL, 5UL}, {1UL, 1UL}, {9UL, 3UL}, {30UL, 47UL}}) {
    const auto values = on.numbers(rows * columns);
    const auto there = on.put(values);
    const auto out = on.device.template allocate<float>(2 * rows);
    on.device.for_each_row(rows, SumAndMax{{there.data(), rows, columns}, {out.data(), rows, 2}});
    std::vector<float> expected;
    for (std::size_t row = 0; row < rows; ++row) {
      const auto own = std::span{values}.subspan(row * columns, columns);
      expected.insert(expected.end(), {std::reduce(own.begin(), own.end()), std::ranges::max(own)});
    }
    CHECK(on.get(out) == expected);
  }
}

TEST_CASE_TEMPLATE_DEFINE("exclusive_scan and group", D, scan_case) {
  OnDevice<D> on;
  for (const auto& [count, groups] :
       {std::pair{0UL, 3UL}, {1UL, 1UL}, {1000UL, 256UL}, {9000UL, 257UL}, {100000UL, 70001UL}}) {
    const std::vector<std::uint32_t> keys = on.indices(count, groups);
    const auto there = on.put(keys);
    const auto offsets = on.put(on.indices(groups + 1, 9));
    const auto order = on.put(keys);
    on.device.group(there.data(), count, groups, offsets.data(), order.data());
    std::vector<std::uint32_t> expected(count);
    std::iota(expected.begin(), expected.end(), 0U);
    std::ranges::stable_sort(expected, {}, [&](std::uint32_t i) { return keys[i]; });
    CHECK(on.get(order) == expected);
    std::vector<std::uint32_t> starts(groups + 1);
    for (const std::uint32_t key : keys) ++starts[key + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    CHECK(on.get(offsets) == starts);

    on.device.exclusive_scan(there.data(), count);
    std::exclusive_scan(keys.begin(), keys.end(), expected.begin(), 0U);
    CHECK(on.get(there) == expected);
  }
}

TEST_CASE_TEMPLATE_DEFINE("dense products and sums of rows", D, dense_case) {
  OnDevice<D> on;
  for (const auto& [rows, inner, columns] : {std::array{0UL, 2UL, 3UL}, {1UL, 1UL, 1UL}, {2100UL, 7UL, 260UL}}) {
    const std::size_t stride = inner + 2;
    const auto a = on.numbers(rows * stride);
    const auto b = on.numbers(inner * columns);
    auto c = on.numbers(rows * columns);
    const auto a_there = on.put(a);
    const auto b_there = on.put(b);
    const auto c_there = on.put(c);
    const Matrix<const float> left{a_there.data(), rows, inner, stride};
    const Matrix<float> out{c_there.data(), rows, columns};
    const std::array terms{detail::Product<float>{left, {b_there.data(), inner, columns}},
                           detail::Product<float>{left, {b_there.data(), columns, inner}, true}};
    for (const bool accumulate : {false, true}) {
      on.device.multiply(terms, out, accumulate, AddIndex{out.data, columns});
      for (std::size_t i = 0; i < c.size(); ++i) {
        c[i] = (accumulate ? c[i] : 0) + static_cast<float>(i);
        for (std::size_t k = 0; k < inner; ++k) {
          c[i] += a[i / columns * stride + k] * (b[k * columns + i % columns] + b[i % columns * inner + k]);
        }
      }
      CHECK(on.get(c_there) == c);
    }

    c = on.numbers(rows * columns);
    const auto right = on.put(c);
    auto outer = b;
    auto sums = on.numbers(columns);
    const auto sums_there = on.put(sums);
    const auto scratch = on.put(on.numbers(detail::partial_sums(rows) * b.size()));
    on.device.add_outer_products(left, {right.data(), rows, columns}, {b_there.data(), inner, columns}, scratch.data());
    on.device.add_rows({right.data(), rows, columns}, sums_there.data(), scratch.data());
    for (std::size_t i = 0; i < c.size(); ++i) {
      sums[i % columns] += c[i];
      for (std::size_t k = 0; k < inner; ++k) outer[k * columns + i % columns] += a[i / columns * stride + k] * c[i];
    }
    CHECK(on.get(b_there) == outer);
    CHECK(on.get(sums_there) == sums);
  }
}

struct GroupShape {
  std::size_t rows;
  std::size_t groups;
  std::size_t inputs;  // Of the first group. The second has none, and the others have any number up to it.
  std::size_t outputs;
  std::size_t skip;  // Columns of a wider matrix on either side of each operand.
};

/// Both primitives on one shape, against sums over every row.
template <class D>
void check_groups(OnDevice<D>& on, GroupShape shape, bool by_input, bool has_biases) {
  const auto [rows, groups, inputs, outputs, skip] = shape;
  std::vector<std::uint32_t> keys = on.indices(rows, groups + 1);
  for (std::size_t row = 0; row < rows; row += 2) keys[row] = groups == 3 ? 2 : 0;  // One group is large.
  std::vector<std::uint32_t> starts = on.indices(groups + 1, inputs + 1);
  starts[1] = 0;
  starts[0] = static_cast<std::uint32_t>(inputs);
  for (std::uint32_t& size : starts) size *= static_cast<std::uint32_t>(outputs);
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
  // Calls `use(row, input, output, place of their weight)`.
  const auto for_each_term = [&](const auto& use) {
    for (std::size_t row = 0; row < shape.rows; ++row) {
      const std::size_t first = starts[keys[row]];
      const std::size_t width = keys[row] == shape.groups ? 0 : (starts[keys[row] + 1] - first) / shape.outputs;
      for (std::size_t i = 0; i < width; ++i) {
        for (std::size_t o = 0; o < shape.outputs; ++o)
          use(row, i, o, first + (by_input ? i * shape.outputs + o : o * width + i));
      }
    }
  };
  const auto for_each_bias = [&](const auto& use) {
    for (std::size_t row = 0; has_biases && row < shape.rows; ++row) {
      for (std::size_t o = 0; keys[row] != shape.groups && o < shape.outputs; ++o)
        use(row, o, keys[row] * shape.outputs + o);
    }
  };
  const auto view = [&](auto* data, std::size_t columns) {
    return Matrix{data + shape.skip, shape.rows, columns, columns + 2 * shape.skip};
  };

  const auto keys_there = on.put(keys);
  const auto starts_there = on.put(starts);
  const auto offsets = on.device.template allocate<std::uint32_t>(groups + 2);
  const auto order = on.device.template allocate<std::uint32_t>(rows);
  on.device.group(keys_there.data(), rows, groups + 1, offsets.data(), order.data());
  const detail::RowGroups grouped{offsets.data(), order.data(), groups, rows};
  std::vector<float> weights = on.numbers(starts.back());
  std::vector<float> biases = on.numbers(groups * outputs);
  const std::vector<float> xs = on.numbers((rows + 1) * (inputs + 2 * skip));
  const std::vector<float> ys = on.numbers((rows + 1) * (outputs + 2 * skip));
  const Matrix<const float> x = view(xs.data(), inputs);
  const Matrix<const float> y = view(ys.data(), outputs);
  const auto weights_there = on.put(weights);
  const auto biases_there = on.put(biases);
  const auto x_there = on.put(xs);
  const auto y_there = on.put(ys);
  const detail::GroupMaps<float> maps{weights_there.data(), starts_there.data(), outputs, by_input,
                                      has_biases ? biases_there.data() : nullptr};

  for (const detail::GroupMode mode : {detail::GroupMode{false, false}, {false, true}, {true, false}, {true, true}}) {
    CAPTURE(mode.backward);
    CAPTURE(mode.accumulate);
    std::vector<float> expected = mode.backward ? xs : ys;
    const auto there = on.put(expected);
    const Matrix<float> out = view(expected.data(), mode.backward ? inputs : outputs);
    on.device.multiply_groups(grouped, mode.backward ? view(y_there.data(), outputs) : view(x_there.data(), inputs),
                              maps, view(there.data(), out.columns), mode);
    for (std::size_t row = 0; !mode.accumulate && row < rows; ++row) std::fill_n(out.row(row), out.columns, 0.0F);
    for_each_term([&](std::size_t row, std::size_t i, std::size_t o, std::size_t at) {
      out(row, mode.backward ? i : o) += weights[at] * (mode.backward ? y(row, o) : x(row, i));
    });
    if (!mode.backward)
      for_each_bias([&](std::size_t row, std::size_t o, std::size_t at) { out(row, o) += biases[at]; });
    CHECK(on.get(there) == expected);
  }

  const auto scratch = on.put(on.numbers(detail::group_scratch(rows, inputs, outputs)));
  on.device.add_group_outer_products(grouped, view(y_there.data(), outputs), view(x_there.data(), inputs), maps,
                                     scratch.data());
  for_each_term(
      [&](std::size_t row, std::size_t i, std::size_t o, std::size_t at) { weights[at] += y(row, o) * x(row, i); });
  for_each_bias([&](std::size_t row, std::size_t o, std::size_t at) { biases[at] += y(row, o); });
  CHECK(on.get(weights_there) == weights);
  CHECK(on.get(biases_there) == biases);
}

TEST_CASE_TEMPLATE_DEFINE("each group of rows has a linear map of its own", D, groups_case) {
  OnDevice<D> on;
  for (const GroupShape shape : {GroupShape{0, 2, 3, 2, 0},
                                 {1, 1, 1, 1, 0},
                                 {3100, 3, 5, 3, 1},
                                 {2100, 300, 6, 4, 0},
                                 {260, 4, 72, 68, 4},
                                 {150, 2, 301, 35, 1},
                                 {70, 1, 33, 270, 0}}) {
    for (const bool by_input : {false, true}) {
      CAPTURE(shape.rows);
      CAPTURE(by_input);
      check_groups(on, shape, by_input, by_input == (shape.groups == 4));
    }
  }
}

TEST_CASE_TEMPLATE_DEFINE("gather and aggregate, at any width and alignment", D, sparse_case) {
  OnDevice<D> on;
  constexpr std::size_t rows = 60;
  constexpr std::size_t table_rows = 90;
  std::vector<std::uint32_t> offsets = on.indices(rows + 1, 4);
  offsets[0] = 128;  // On a GPU, these hubs have whole chunks of entries, with and without ragged ends.
  offsets[9] = 300;
  offsets[rows - 1] = 700;
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), 0U);
  const auto columns = on.indices(offsets.back(), table_rows);
  const auto weights = on.numbers(offsets.back());
  const auto offsets_there = on.put(offsets);
  const auto columns_there = on.put(columns);
  const auto weights_there = on.put(weights);

  for (const std::size_t width : {1U, 3U, 4U, 9U, 16U, 47U, 100U, 129U, 260U}) {
    for (const std::size_t skip : {0U, 1U, 4U}) {
      CAPTURE(width);
      CAPTURE(skip);
      const std::size_t stride = width + 4;
      const auto table = on.numbers(table_rows * stride);
      const auto table_there = on.put(table);
      const Matrix<const float> source{table_there.data() + skip, table_rows, width, stride};
      const auto at = [&](std::size_t row, std::size_t column) { return table[skip + row * stride + column]; };
      const auto out_there = on.device.template allocate<float>(rows * width);
      const Matrix<float> out{out_there.data(), rows, width};
      std::vector<float> expected(rows * width);

      for (const bool picks : {false, true}) {
        on.device.gather(source, picks ? columns_there.data() : nullptr, out);
        for (std::size_t i = 0; i < expected.size(); ++i)
          expected[i] = at(picks ? columns[i / width] : i / width, i % width);
        CHECK(on.get(out_there) == expected);
      }
      // Plain; then weighted, onto some of its own rows; then gated, onto rows from elsewhere.
      for (const int mode : {0, 1, 2}) {
        const Matrix<const float> start = mode == 2 ? source : static_cast<Matrix<const float>>(out);
        const detail::SparseRows<float> sparse{offsets_there.data(), offsets_there.data() + 1, columns_there.data(),
                                               mode == 0 ? nullptr : weights_there.data(),
                                               skip == 4 && mode == 1 ? 0 : columns.size()};
        on.device.aggregate(sparse, source, {out, start.row_range(0, mode == 0 ? 0 : 25), mode == 2 ? 2.0F : 0.0F});
        for (std::size_t i = 0; i < expected.size(); ++i) {
          const std::size_t row = i / width;
          float sum = mode == 0 || row >= 25 ? 0 : mode == 1 ? expected[i] : at(row, i % width);
          for (std::size_t e = offsets[row]; e < offsets[row + 1]; ++e)
            sum += (mode == 0 ? 1 : weights[e]) * at(columns[e], i % width);
          expected[i] = mode != 2 ? sum : expected[i] > 0 ? 2 * sum : 0;
        }
        CHECK(on.get(out_there) == expected);
      }
    }
  }
}

TEST_CASE_TEMPLATE_DEFINE("events order the work of two streams", D, events_case) {
  OnDevice<D> on;
  D other = on.device.fork();
  const std::vector<float> values = on.numbers(100000);
  const auto staged = on.device.allocate_staging(4 * values.size());
  const auto first = on.device.template allocate<std::byte>(staged.size());
  const auto second = on.device.template allocate<float>(values.size());
  std::ranges::copy(std::as_bytes(std::span{values}), staged.begin());
  typename D::Event uploaded;
  on.device.wait(uploaded);  // One that was never recorded holds nothing back.
  other.upload(std::span<const std::byte>{staged.span()}, first.data());
  other.record(uploaded);
  on.device.wait(uploaded);
  on.device.copy(first.data(), first.size(), reinterpret_cast<std::byte*>(second.data()));
  CHECK(on.get(second) == values);
}

TEST_CASE_TEMPLATE_DEFINE("any stream may use a new buffer, and drop it or itself with work queued", D, lifetime_case) {
  OnDevice<D> on;
  const std::vector<std::uint32_t> values = on.indices(5000, 9);
  D other = on.device.fork();
  const auto result = on.device.template allocate<std::uint32_t>(values.size());
  auto* const result_bytes = reinterpret_cast<std::byte*>(result.data());
  other.upload(std::span{values}, result.data());
  other.synchronize();
  CHECK(on.get(result) == values);

  const std::vector<std::uint32_t> later = on.indices(5000, 9);
  other.copy(reinterpret_cast<const std::byte*>(on.put(later).data()), 4 * later.size(), result_bytes);
  on.put(values);  // It may take the memory that was just dropped.
  other.synchronize();
  CHECK(on.get(result) == later);

  {
    const auto staged = on.device.allocate_staging(4 * values.size());
    std::ranges::copy(std::as_bytes(std::span{values}), staged.begin());
    on.device.upload(std::span<const std::byte>{staged.span()}, result_bytes);
  }
  CHECK(on.get(result) == values);

  on.device.fork().exclusive_scan(result.data(), values.size());
  CHECK(on.get(result).back() == std::reduce(values.begin(), values.end() - 1));
}

TEST_CASE_TEMPLATE_DEFINE("memory comes zeroed, and never past the limit", D, memory_case) {
  OnDevice<D> on;
  on.put(on.numbers(5000));
  CHECK(std::ranges::count(on.get(on.device.template allocate<float>(5000)), 0.0F) == 5000);
  const auto most = on.device.template allocate<std::byte>(100_MiB);
  CHECK(contains(error_of([&] { return on.device.fork().template allocate<std::byte>(29_MiB); }),
                 "Options::device_memory"));
  CHECK(on.device.peak_bytes() == 100_MiB);
}

}  // namespace capsule::test

/// Use it inside capsule::test.
#define CAPSULE_TEST_DEVICES(...)                        \
  TEST_CASE_TEMPLATE_INVOKE(for_each_case, __VA_ARGS__); \
  TEST_CASE_TEMPLATE_INVOKE(entries_case, __VA_ARGS__);  \
  TEST_CASE_TEMPLATE_INVOKE(team_case, __VA_ARGS__);     \
  TEST_CASE_TEMPLATE_INVOKE(scan_case, __VA_ARGS__);     \
  TEST_CASE_TEMPLATE_INVOKE(dense_case, __VA_ARGS__);    \
  TEST_CASE_TEMPLATE_INVOKE(groups_case, __VA_ARGS__);   \
  TEST_CASE_TEMPLATE_INVOKE(sparse_case, __VA_ARGS__);   \
  TEST_CASE_TEMPLATE_INVOKE(events_case, __VA_ARGS__);   \
  TEST_CASE_TEMPLATE_INVOKE(lifetime_case, __VA_ARGS__); \
  TEST_CASE_TEMPLATE_INVOKE(memory_case, __VA_ARGS__)
