// Batches for another framework. It asks for the next one's sizes, allocates arrays of its own, and has them filled
// straight from the resident capsule. So a batch stays valid for as long as it is kept, and costs no extra copy.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/examples/listed.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/feed.hpp>
#include <capsule/methods/cluster/cluster_feed.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

/// The neighbourhoods of listed examples; or else so many clusters, in the order that the list asks for.
struct ExportRequest {
  Options options;
  ExampleList examples{};  // They count against the exporter's budget.
  std::size_t clusters = 0;
  bool redraws = false;
  bool may_prune = true;
  bool keeps_plan = true;  // In the cache.
};

struct ExportSizes {
  std::size_t examples = 0;
  std::vector<std::size_t> nodes;  // So far, before the first hop and after each.
  std::vector<std::size_t> edges;  // Likewise.
};

/// In device memory, and dense. Those that the store or the request has nothing for are null.
struct ExportArrays {
  std::int64_t* node_ids = nullptr;
  float* features = nullptr;
  std::int64_t* classes = nullptr;
  float* targets = nullptr;
  bool* masks = nullptr;              // A row for each split.
  std::int64_t* edge_ends = nullptr;  // A row of sources, and a row of targets.
  std::int64_t* edge_ids = nullptr;
  float* edge_weights = nullptr;
  float* edge_features = nullptr;
  std::int64_t* example_ids = nullptr;
  std::int64_t* example_rows = nullptr;  // `arity` for each.
};

/// A batch in the arrays that PyG and DGL expect: 64-bit ids, edges as pairs, and a row of everything for each node.
namespace exporting {

struct Widen {
  const std::uint32_t* narrow;
  std::int64_t* wide;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const { wide[i] = narrow[i]; }
};

/// Columns of a batch's rows that hold integers.
struct RowWords {
  Matrix<const float> table;
  const std::uint32_t* slots;  // Null: the rows are in order.

  CAPSULE_HOST_DEVICE std::uint32_t operator()(std::size_t row, std::size_t column) const {
    return std::bit_cast<std::uint32_t>(table(slots == nullptr ? row : slots[row], column));
  }

  /// The first two columns, low word first.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::int64_t wide(std::size_t row) const {
    return std::int64_t{(*this)(row, 1)} << 32U | (*this)(row, 0);
  }
};

struct CopyIds {
  RowWords stored;
  std::int64_t* ids;

  CAPSULE_HOST_DEVICE void operator()(std::size_t edge) const { ids[edge] = stored.wide(edge); }
};

struct DescribeNodes {
  const std::uint32_t* nodes;
  const std::uint8_t* split_of;  // For every node of the graph.
  RowWords labels;
  std::int64_t* ids;
  std::int64_t* classes;  // Null: there are none.
  Matrix<bool> masks;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    ids[row] = nodes[row];
    if (classes != nullptr) classes[row] = static_cast<std::int32_t>(labels(row, 0));
    for (std::size_t split = 0; split < masks.rows; ++split) masks(split, row) = split_of[nodes[row]] == split;
  }
};

struct ListEdges {
  const std::uint32_t* offsets;
  const std::uint32_t* sources;
  const std::uint32_t* ranks;
  const float* values;
  RowWords list_starts;  // In the store.
  Matrix<std::int64_t> ends;
  std::int64_t* ids;  // Null if not wanted, as is the next.
  float* weights;

  CAPSULE_HOST_DEVICE void operator()(std::size_t target) const {
    const std::uint32_t begin = offsets[target];
    const std::uint32_t end = offsets[target + 1];
    for (std::uint32_t edge = begin; edge < end; ++edge) {
      ends(0, edge) = sources[edge];
      ends(1, edge) = static_cast<std::int64_t>(target);
      if (weights != nullptr) weights[edge] = values[edge];
    }
    if (ids == nullptr) return;
    const std::int64_t start = list_starts.wide(target);
    for (std::uint32_t edge = begin; edge < end; ++edge) ids[edge] = start + ranks[edge];
  }
};

}  // namespace exporting

/// Only nvcc can compile a GPU's.
class AnyExporter {
 public:
  virtual ~AnyExporter() = default;
  [[nodiscard]] virtual const PlanSummary& summary() const = 0;
  [[nodiscard]] virtual std::size_t batches() const = 0;
  /// Ends any epoch that was left unfinished. Its number seeds its shuffles and draws.
  virtual void start(std::size_t epoch) = 0;
  virtual std::optional<ExportSizes> next() = 0;
  /// With the batch of the latest next(). Its work is done when it returns.
  virtual void fill(const ExportArrays& arrays) = 0;
  virtual void stop() = 0;
};

template <Device D>
class Exporter final : public AnyExporter {
 public:
  Exporter(const Graph& graph, const ExportRequest& request)
      : session_{graph, request.options}, examples_{request.examples}, demand_{demand_of(request)} {
    session_.options.allow_heavy_pruning = true;
    const Arena& arena = session_.context.arena;
    // A budget too small for this is refused by the source, which knows all that is needed.
    set_aside_ = arena.reserve(std::min(demand_.host_bytes, round_down(arena.available(), page_bytes)), 1);
    if (request.clusters != 0) {
      source_ = std::make_unique<CountedClusterFeed<D>>(session_, demand_, request.clusters, request.examples.in_order);
    } else {
      AnyPruner pruner = request.may_prune ? AnyPruner{} : AnyPruner{NoPruner{}};
      if (!request.keeps_plan) pruner.cache_key.reset();
      source_ = std::make_unique<Feed<D>>(session_, demand_, AnyCapsules{.pruner = pruner});
    }
    load_splits();
  }

  [[nodiscard]] const PlanSummary& summary() const override { return source_->summary(); }
  [[nodiscard]] std::size_t batches() const override { return source_->steps_per_epoch(); }
  void start(std::size_t epoch) override { source_->start({.first_epoch = epoch}, {}); }
  void stop() override { source_->stop(); }

  std::optional<ExportSizes> next() override {
    batch_ = source_->next();
    if (batch_ == nullptr) return std::nullopt;
    ExportSizes sizes{batch_->size(), {}, {0}};
    for (const RowSet& rows : batch_->rows) sizes.nodes.push_back(rows.size());
    for (const Relation& relation : batch_->relations) sizes.edges.push_back(relation.sources.size());
    return sizes;
  }

  void fill(const ExportArrays& out) override {
    D& device = session_.device;
    const std::span<const NodeId> nodes = batch_->rows.back().nodes;
    const auto copy_rows = [&, this](InputTable table, float* to) {
      const Matrix<const float> from = columns_of(table);
      if (to != nullptr) device.gather(from, batch_->slots.data(), Matrix<float>{to, nodes.size(), from.columns});
    };
    copy_rows(InputTable::features, out.features);
    copy_rows(InputTable::targets, out.targets);
    device.for_each(nodes.size(), exporting::DescribeNodes{nodes.data(),
                                                           split_of_.data(),
                                                           words_of(InputTable::labels),
                                                           out.node_ids,
                                                           out.classes,
                                                           {out.masks, splits, nodes.size()}});
    fill_edges(out);
    if (!batch_->examples.empty()) {
      const auto* const numbers = reinterpret_cast<const std::uint32_t*>(batch_->labels.data());
      device.for_each(batch_->size(), exporting::Widen{numbers, out.example_ids});
      device.for_each(batch_->examples.size(), exporting::Widen{batch_->examples.data(), out.example_rows});
    }
    device.synchronize();
  }

 private:
  static constexpr std::uint8_t splits = 3;
  static constexpr std::size_t overhead_bytes = 2_MiB;  // Stacks, the heap, and the pages of our own code.

  [[nodiscard]] Demand demand_of(const ExportRequest& request) const {
    const Graph& graph = session_.graph;
    require_no_times(graph, "given to a loader, whose batches would show an example its future");
    require_untyped(graph, "given to an Exporter", "give it to a TypedExporter");
    const bool samples = request.clusters == 0;
    // A cluster batch's second relation is the first that has every row as a target.
    Demand demand{.examples = &examples_,
                  .fanout = samples ? request.options.fanout : std::vector(2, all_neighbours),
                  .device_bytes = Arena::charge(graph.nodes()),
                  .host_bytes = overhead_bytes + Arena::charge(request.examples.nodes.size_bytes()),
                  .edge_values = graph.weighted(),
                  .edge_ranks = samples && !graph.has_edge_ids(),
                  .edge_ids = samples && graph.has_edge_ids(),
                  .edge_width = graph.edge_feature_width(),
                  .redraws = request.redraws,
                  .purpose = "for these batches of this graph"};
    demand.inputs.push_back(graph.label_kind() == LabelKind::classes ? InputTable::labels : InputTable::targets);
    if (demand.edge_ranks) demand.inputs.push_back(InputTable::offsets);
    return demand;
  }

  void load_splits() {
    const Graph& graph = session_.graph;
    const Buffer<std::uint8_t> split_of = session_.context.arena.template allocate<std::uint8_t>(graph.nodes());
    std::ranges::fill(split_of, splits);
    for (const Split split : {Split::train, Split::val, Split::test}) {
      for (Scanner ids{open_column(graph, stored::split(split), session_.context)}; !ids.done();) {
        for (const NodeId node : ids.next<NodeId>()) split_of[node] = static_cast<std::uint8_t>(split);
      }
    }
    split_of_ = session_.device.template allocate<std::uint8_t>(graph.nodes());
    session_.device.upload(std::span<const std::uint8_t>{split_of.span()}, split_of_.data());
    session_.device.synchronize();
  }

  /// No columns, if it is not an input.
  [[nodiscard]] Matrix<const float> columns_of(InputTable table) const {
    const auto found = std::ranges::find(demand_.inputs, table);
    if (found == demand_.inputs.end()) return {};
    return batch_->features.column_range(width_of({demand_.inputs.begin(), found}, session_.graph),
                                         width_of(table, session_.graph));
  }

  [[nodiscard]] exporting::RowWords words_of(InputTable table) const {
    return {columns_of(table), batch_->slots.data()};
  }

  void fill_edges(const ExportArrays& out) {
    const std::span<const Relation> all = batch_->relations;
    if (all.empty()) return;
    const Matrix<std::int64_t> ends{out.edge_ends, 2, all.back().sources.size()};
    for (const Relation& relation : demand_.redraws ? all : all.last(1)) {
      session_.device.for_each(
          relation.offsets.size() - 1,
          exporting::ListEdges{relation.offsets.data(), relation.sources.data(), relation.ranks.data(),
                               relation.values.data(), words_of(InputTable::offsets), ends,
                               demand_.edge_ranks ? out.edge_ids : nullptr, out.edge_weights});
    }
    const Matrix<const float> rows = all.back().features;
    const std::size_t width = demand_.edge_width;
    if (out.edge_features != nullptr)
      session_.device.gather(rows.column_range(0, width), nullptr, Matrix<float>{out.edge_features, rows.rows, width});
    if (demand_.edge_ids)
      session_.device.for_each(rows.rows, exporting::CopyIds{{rows.column_range(width, 2), nullptr}, out.edge_ids});
  }

  Session<D> session_;
  Listed<Examples> examples_;
  Demand demand_;
  std::shared_ptr<void> set_aside_;
  Buffer<std::uint8_t> split_of_;
  std::unique_ptr<BatchSource<D>> source_;
  const Batch* batch_ = nullptr;
};

}  // namespace capsule::detail
