// Brings each column of the features to a scale that trains, as its rows are read. The store keeps the user's values.
//
// A column is divided by the root mean square of its values other than zero. So its unit does not matter, flags stay
// flags, and sparse rows stay sparse. Only a column that lies far from zero, such as a year, is centred. Where outliers
// would squeeze all other values together, those others set the scale, and the tails are compressed.
// Fitting takes one pass over the features.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/moments.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/graph/sparse_features.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct ColumnScale {
  static constexpr double far_from_zero = 3;  // In deviations.
  static constexpr double rounding = 1e-6;    // Of float32, after a few sums.

  double offset = 0;
  double factor = 1;
  bool has_tails = false;

  /// For values with this mean and variance in the `filled` share of the rows, and zeros in the rest.
  static ColumnScale of(double mean, double variance, double filled) {
    const double deviation = std::sqrt(filled * (variance + (1 - filled) * mean * mean));
    const bool varies = std::sqrt(variance) > rounding * std::abs(mean);
    if (varies && filled * std::abs(mean) > far_from_zero * deviation) return {filled * mean, 1 / deviation};
    return {0, 1 / std::sqrt(variance + mean * mean)};
  }
};

/// One column's values other than zero. They are summed as distances from the first, which loses nothing where the
/// mean dwarfs the spread, and takes no division.
class NonZeros {
 public:
  void add(float value) {
    if (count_ == 0) first_ = value;
    sum_ += value - first_;
    squares_ += (value - first_) * (value - first_);
    if ((count_++ & (stride_ - 1)) == 0) keep(value);
  }

  [[nodiscard]] std::uint64_t size() const { return count_; }
  [[nodiscard]] bool empty() const { return count_ == 0; }

  /// For a column of so many rows.
  [[nodiscard]] ColumnScale scale(double rows) const {
    if (empty()) return {};
    const auto count = static_cast<double>(count_);
    const double filled = count / rows;
    const double shift = sum_ / count;
    const auto of_all = ColumnScale::of(first_ + shift, std::max(squares_ / count - shift * shift, 0.0), filled);
    // Zeros in a column that is mostly full may be outliers too, as they are among years.
    const Moments middle = middle_of_sample();
    const auto robust = ColumnScale::of(middle.mean, middle.squares / middle.count, filled > 0.5 ? 1 : filled);
    return robust.factor > squeeze * of_all.factor ? ColumnScale{robust.offset, robust.factor, true} : of_all;
  }

 private:
  static constexpr double squeeze = 10;  // How far outliers may shrink the other values.

  /// Every `stride_`-th value, and when there is no more room, every other one of those.
  void keep(float value) {
    if (kept_ == sample_.size()) {
      kept_ /= 2;
      stride_ *= 2;
      for (std::size_t i = 0; i < kept_; ++i) sample_.at(i) = sample_.at(2 * i);
    }
    sample_.at(kept_++) = value;
  }

  /// Less a tenth at each end.
  [[nodiscard]] Moments middle_of_sample() const {
    auto sorted = sample_;
    std::ranges::sort(std::span{sorted}.first(kept_));
    Moments middle;
    for (std::size_t i = kept_ / 10; i < kept_ - kept_ / 10; ++i) middle.add(sorted.at(i));
    return middle;
  }

  std::uint64_t count_ = 0;
  std::uint32_t stride_ = 1;
  std::uint32_t kept_ = 0;
  double first_ = 0;
  double sum_ = 0;
  double squares_ = 0;
  std::array<float, 64> sample_{};
};

/// Where the scales of each type begin, and where those of the last end. The next is for relations.
inline std::vector<std::size_t> node_scale_runs(const Graph& graph) {
  return graph.is_typed() ? types_of(graph)->node_columns() : std::vector<std::size_t>{0, graph.feature_width()};
}

inline std::vector<std::size_t> edge_scale_runs(const Graph& graph) {
  return graph.is_typed() ? types_of(graph)->edge_columns() : std::vector<std::size_t>{0, graph.edge_feature_width()};
}

/// For so many columns: the nodes' features, or the edges'.
inline std::size_t bytes_to_fit_scales(const Graph& graph, std::size_t width) {
  return Arena::charge(2 * width * sizeof(NonZeros)) + Arena::charge((width + typed_edge::features) * sizeof(float)) +
         NodeSet::bytes_for(graph.examples()) + 128_KiB;
}

/// `scale_of(run, column)` gives each one's.
inline FeatureScales scales_by(const std::vector<std::size_t>& runs,
                               FunctionRef<ColumnScale(std::size_t, std::size_t)> scale_of) {
  const std::size_t width = runs.back();
  FeatureScales scales{std::vector<float>(FeatureScales::rows * width)};
  for (std::size_t c = 0, run = 0; c < width; ++c) {
    while (c == runs[run + 1]) ++run;
    const auto [offset, factor, has_tails] = scale_of(run, c);
    scales.values[c] = static_cast<float>(offset);
    scales.values[width + c] = static_cast<float>(std::min<double>(factor, std::numeric_limits<float>::max()));
    scales.values[2 * width + c] = has_tails ? 1 : 0;
  }
  const bool are_ones = std::ranges::all_of(scales.factors(), [](float factor) { return factor == 1; });
  return are_ones && scales.is_linear() ? FeatureScales{} : scales;
}

/// From the nodes that are not held out: those of the training examples, and those with no label, which may be of
/// another kind and have other columns. Held-out nodes count only in a column that is zero in all the rest.
/// For each node in turn, `add_rows(node, next_row)` adds the values of its rows, each to the columns `next_row(run)`.
template <class AddRows>
FeatureScales fit_scales_by(const std::vector<std::size_t>& runs, const Graph& graph, Context& context,
                            AddRows add_rows) {
  const std::size_t width = runs.back();
  NodeSet held_out{context.arena, graph.examples()};
  for (const Column split : {stored::val, stored::test}) {
    for (Scanner examples{open_column(graph, split, context)}; !examples.done();)
      held_out.insert(examples.read<NodeId>());
  }
  const Buffer<NonZeros> columns = context.arena.allocate<NonZeros>(2 * width);
  std::ranges::fill(columns, NonZeros{});
  const bool holds_out_nodes = graph.steps() == 0;
  std::vector<std::uint64_t> fitted_rows(runs.size());
  for_each_node(graph, context, [&](NodeId node, NodeId example) {
    const bool is_held_out = holds_out_nodes && held_out.contains(example);
    add_rows(node, [&](std::size_t run) {
      fitted_rows[run] += is_held_out ? 0 : 1;
      return std::span{columns.data() + (is_held_out ? width : 0) + runs[run], runs[run + 1] - runs[run]};
    });
    if (node % 4096 == 0) context.report({"measuring features", "rows", node, graph.nodes()});
  });
  for (const NonZeros& column : columns) context.host_work.add({.flops = 4 * column.size()});

  return scales_by(runs, [&](std::size_t run, std::size_t c) {
    return !columns[c].empty() ? columns[c].scale(static_cast<double>(fitted_rows[run]))
                               : columns[width + c].scale(std::numeric_limits<double>::infinity());
  });
}

inline void add_row(std::span<NonZeros> columns, const float* row) {
  for (std::size_t c = 0; c < columns.size(); ++c) {
    if (row[c] != 0) columns[c].add(row[c]);
  }
}

inline FeatureScales fit_scales(const Graph& graph, Context& context) {
  const std::vector<std::size_t> runs = node_scale_runs(graph);
  const auto run_of = [types = types_of(graph)](NodeId node) { return types != nullptr ? types->type_of(node) : 0; };
  if (graph.has_sparse_features()) {
    SparseFeatureReader reader{SparseFiles::of(graph, context), context.stream_bytes()};
    return fit_scales_by(runs, graph, context, [&](NodeId node, const auto& next_row) {
      const std::size_t run = run_of(node);
      NonZeros* const all = next_row(run).data() - runs[run];
      const SparseRow& row = reader.row(node);
      for (std::size_t i = 0; i < row.columns.size(); ++i) all[row.columns[i]].add(row.values[i]);
    });
  }
  const RowTable table = open_features(graph, context);
  const Buffer<float> row = context.arena.allocate<float>(table.width);
  Scanner rows{table.extent};
  return fit_scales_by(runs, graph, context, [&](NodeId node, const auto& next_row) {
    table.read(rows, {row.data(), 1, row.size()});
    add_row(next_row(run_of(node)), row.data());
  });
}

/// An edge is held out with its target, and so never in a series.
inline FeatureScales fit_edge_scales(const Graph& graph, Context& context) {
  Scanner offsets{open_column(graph, stored::offsets, context), Context::smallest_stream_bytes};
  const RowTable table = open_edge_features(graph, edge_row_width(graph), context);
  const Buffer<float> row = context.arena.allocate<float>(table.width);
  const float* const features = row.data() + (graph.is_typed() ? typed_edge::features : 0);
  Scanner rows{table.extent};
  auto edge = offsets.read<std::uint64_t>();
  return fit_scales_by(edge_scale_runs(graph), graph, context, [&](NodeId /*node*/, const auto& next_row) {
    for (const auto end = offsets.read<std::uint64_t>(); edge < end; ++edge) {
      table.read(rows, {row.data(), 1, row.size()});
      add_row(next_row(graph.is_typed() ? static_cast<std::size_t>(row[typed_edge::relation]) : 0), features);
    }
  });
}

}  // namespace capsule::detail
