// Products in which each group of rows has a matrix of its own. The rows stay in their places: a run of one group's
// rows is gathered into a tile that stays in cache, goes through the device's dense product, and is scattered back.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <capsule/device/cpu/simd.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {

using PickedRows = std::span<const std::uint32_t>;

/// Some rows of one group.
struct GroupRun {
  std::size_t group;
  PickedRows rows;
};

/// The group that has this place in the order.
inline std::size_t group_at(RowGroups groups, std::size_t place) {
  const std::span ends{groups.offsets + 1, groups.count};
  return static_cast<std::size_t>(std::ranges::upper_bound(ends, place) - ends.begin());
}

/// Cuts the places [begin, end) of the order where the group changes.
template <class Use>
void for_each_run(RowGroups groups, std::size_t begin, std::size_t end, const Use& use) {
  while (begin < end) {
    const std::size_t group = group_at(groups, begin);
    const std::size_t last = std::min<std::size_t>(groups.offsets[group + 1], end);
    use(GroupRun{group, {groups.order + begin, last - begin}});
    begin = last;
  }
}

template <class T>
void zero_rows(PickedRows rows, Matrix<T> matrix) {
  for (const std::uint32_t row : rows) std::fill_n(matrix.row(row), matrix.columns, T{0});
}

/// One group's map, or a sum that stands in for it.
template <class T>
struct GroupSum {
  Matrix<T> matrix{};
  T* bias = nullptr;
};

/// The rows are summed in equal parts, whatever their groups. The part in which a group begins adds to its map itself.
/// So a part has at most one group that began before it, and sums that one in its own share of scratch.
template <class T>
struct GroupParts {
  RowGroups groups;
  GroupMaps<T> maps;
  std::size_t widest;
  T* scratch;
  std::size_t count = partial_sums(groups.rows);

  [[nodiscard]] std::size_t begin(std::size_t part) const { return groups.offsets[groups.count] * part / count; }

  [[nodiscard]] GroupSum<T> sum_for(std::size_t part, std::size_t group) const {
    if (groups.offsets[group] >= begin(part)) return {maps.matrix(group), maps.bias(group)};
    const GroupSum<T> sum = spare(part, group);
    std::fill_n(share(part), (maps.inputs(group) + 1) * maps.outputs, T{0});
    return sum;
  }

  void add_up() const {
    for (std::size_t part = 1; part < count; ++part) {
      const std::size_t group = group_at(groups, begin(part));
      if (begin(part) == begin(part + 1) || groups.offsets[group] == begin(part)) continue;
      const GroupSum<T> sum = spare(part, group);
      add(sum.matrix.data, sum.matrix.rows * sum.matrix.columns, maps.matrix(group).data);
      if (sum.bias != nullptr) add(sum.bias, maps.outputs, maps.bias(group));
    }
  }

 private:
  [[nodiscard]] T* share(std::size_t part) const { return scratch + (part - 1) * (widest + 1) * maps.outputs; }

  [[nodiscard]] GroupSum<T> spare(std::size_t part, std::size_t group) const {
    const Matrix<T> own = maps.matrix(group);
    return {{share(part) + maps.outputs, own.rows, own.columns}, maps.biases == nullptr ? nullptr : share(part)};
  }

  static void add(const T* terms, std::size_t size, T* sums) {
    independent_loop(0, size, [=](std::size_t i) { sums[i] += terms[i]; });
  }
};

/// `Dense` is called as gemm() is.
template <class T, class Dense>
struct GroupGemm {
  Dense dense;

  void apply(GroupRun run, Matrix<const T> in, GroupMaps<const T> maps, Matrix<T> out, GroupMode mode) const {
    const T* const bias = mode.backward ? nullptr : maps.bias(run.group);
    if (!mode.accumulate) zero_rows(run.rows, out);
    if (bias != nullptr) add_to_rows({bias, run.rows.size(), out.columns, 0}, run.rows, out);
    const Matrix<const T> map = maps.matrix(run.group);
    const bool transposes = maps.by_input == mode.backward;
    Tile factors;
    Tile results;
    in_steps(run.rows.size(), Tile::height, [&](std::size_t top, std::size_t height) {
      const PickedRows rows = run.rows.subspan(top, height);
      in_steps(transposes ? map.columns : map.rows, Tile::width, [&](std::size_t inner, std::size_t depth) {
        const Matrix<const T> left = factors.gather(in.column_range(inner, depth), rows);
        in_steps(transposes ? map.rows : map.columns, Tile::width, [&](std::size_t first, std::size_t width) {
          const Matrix<T> sums{results.values.data(), height, width};
          dense(left,
                transposes ? map.row_range(first, width).column_range(inner, depth)
                           : map.row_range(inner, depth).column_range(first, width),
                sums, GemmMode{.transpose_right = transposes});
          add_to_rows(sums, rows, out.column_range(first, width));
        });
      });
    });
  }

  void add_outer_products(GroupRun run, Matrix<const T> slopes, Matrix<const T> in, GroupSum<T> sum,
                          bool by_input) const {
    const Matrix<const T> down = by_input ? in : slopes;
    const Matrix<const T> across = by_input ? slopes : in;
    Tile lefts;
    Tile rights;
    in_steps(run.rows.size(), Tile::height, [&](std::size_t top, std::size_t height) {
      const PickedRows rows = run.rows.subspan(top, height);
      in_steps(sum.matrix.rows, Tile::width, [&](std::size_t row, std::size_t count) {
        const Matrix<const T> left = lefts.gather(down.column_range(row, count), rows);
        in_steps(sum.matrix.columns, Tile::width, [&](std::size_t first, std::size_t width) {
          dense(left, rights.gather(across.column_range(first, width), rows),
                sum.matrix.row_range(row, count).column_range(first, width),
                GemmMode{.transpose_left = true, .accumulate = true});
        });
      });
      if (sum.bias == nullptr) return;
      for (const std::uint32_t row : rows)
        independent_loop(0, slopes.columns, [&](std::size_t column) { sum.bias[column] += slopes(row, column); });
    });
  }

 private:
  struct Tile {  // NOLINT(*-member-init): it is written before it is read.
    static constexpr std::size_t height = 144;
    static constexpr std::size_t width = 128;

    alignas(64) std::array<T, height * width> values;

    Matrix<const T> gather(Matrix<const T> from, PickedRows rows) {
      const Matrix<T> tile{values.data(), rows.size(), from.columns};
      for (std::size_t i = 0; i < rows.size(); ++i) {
        prefetch(from.row(rows[std::min(i + 8, rows.size() - 1)]), from.columns);
        std::copy_n(from.row(rows[i]), from.columns, tile.row(i));
      }
      return tile;
    }
  };

  template <class Use>
  static void in_steps(std::size_t count, std::size_t step, const Use& use) {
    for (std::size_t first = 0; first < count; first += step) use(first, std::min(step, count - first));
  }

  static void add_to_rows(Matrix<const T> terms, PickedRows rows, Matrix<T> out) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      T* const sums = out.row(rows[i]);
      const T* const row = terms.row(i);
      independent_loop(0, terms.columns, [=](std::size_t column) { sums[column] += row[column]; });
    }
  }
};

}  // namespace capsule::detail
