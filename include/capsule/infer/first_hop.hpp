// The first hop, aggregated once. In a GCN or SAGE it has no parameters and a constant input, so it is computed
// exactly, streamed, and cached by operator. The outermost hop, most of a sample, is then neither loaded nor sampled.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include <fmt/core.h>

#include <capsule/device/cpu.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/infer/hop_routes.hpp>
#include <capsule/infer/sliced_hop.hpp>
#include <capsule/infer/streamed_hop.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/bundle.hpp>

namespace capsule::detail {

inline constexpr BundleKind first_hop_kind{"hop", 1, "delete that folder, and it will be made again"};

/// With no `rows`, the entry of the table that has a row for every node.
inline fs::path first_hop_entry(const Graph& graph, const Cache& cache, Aggregation how,
                                const NodeSet* rows = nullptr) {
  return cache.entry(first_hop_kind, fmt::format("{} {} {}", name_of(how), rows == nullptr ? 0 : rows->fingerprint(),
                                                 store_of(graph).scales.fingerprint()));
}

inline RowTable open_first_hop(const Graph& graph, const fs::path& entry, Context& context) {
  const Bundle bundle{entry, first_hop_kind};
  RowTable table{bundle.open("rows", context), graph.feature_width()};
  if (table.rows() < graph.nodes()) {
    table.nodes = std::make_shared<NodeSet>(read_node_set(bundle.open("nodes", context), graph.nodes()));
  }
  return table;
}

/// The entry that has the `needed` rows. When those are most, it is for all nodes, and so serves other plans too.
inline fs::path first_hop_for(const Graph& graph, const Cache& cache, Aggregation how, NodeSet& needed) {
  fs::path whole = first_hop_entry(graph, cache, how);
  if (needed.size() * 2 < graph.nodes() && !Cache::find(whole, first_hop_kind))
    return first_hop_entry(graph, cache, how, &needed);
  needed.insert_all();
  needed.count();
  return whole;
}

/// Its one source is table 0.
inline Hop aggregate_hop(Aggregation how, std::size_t width) {
  Program program;
  program.output =
      program.add({.kind = ops::Aggregate{how}, .width = width, .operands = {program.add({.width = width})}});
  return SegmentedProgram::for_inference(compile(program)).segments.front().hops.front();
}

/// The least memory in which it can be made.
inline std::size_t first_hop_bytes(const Graph& graph, std::size_t stream_bytes) {
  const PlainHop hop{aggregate_hop(Aggregation::sum, graph.feature_width())};
  return 4 * graph.nodes() + NodeSet::bytes_for(graph.nodes()) + 3 * stream_bytes + 8 * graph.feature_width() +
         StreamedHop<Cpu>::least(hop, graph.nodes(), stream_bytes).host;
}

/// Whether the epochs repay it, by round figures for a disk and for gathering from RAM; a minute is always granted.
/// It depends on no measurement and not on what is cached, so that a run can be repeated.
inline bool first_hop_pays(const Graph& graph, std::span<const int> fanout, std::size_t epochs, std::uint64_t disk,
                           const Context& context) {
  constexpr double disk_rate = 700e6;
  constexpr double gather_rate = 4e9;
  const auto nodes = static_cast<double>(graph.nodes());
  const double degree = static_cast<double>(graph.edges()) / nodes;
  const auto row_bytes = static_cast<double>(graph.feature_width() * sizeof(float));
  auto sampled = static_cast<double>(graph.size(Split::train));
  double rows = sampled;
  for (std::size_t hop = 0; hop < fanout.size(); ++hop) {
    sampled *= fanout[hop] == all_neighbours ? degree : std::min<double>(fanout[hop], degree);
    if (hop != 0) rows *= 1 + degree;
  }
  if (rows * 2 >= nodes) rows = nodes;
  if (disk != 0 && rows * row_bytes > static_cast<double>(disk) / 2) return false;

  const HopSizes sizes{PlainHop{aggregate_hop(Aggregation::sum, graph.feature_width())},
                       {static_cast<std::size_t>(rows), static_cast<std::size_t>(rows * degree), graph.nodes()},
                       minus_or_zero(context.arena.limit(), first_hop_bytes(graph, context.stream_bytes()))};
  const double cost =
      std::min(sizes.scan_bytes, sizes.spill_bytes) / disk_rate + rows * degree * row_bytes / gather_rate;
  return cost <= std::max(60.0, static_cast<double>(epochs) * sampled * row_bytes / gather_rate);
}

/// The aggregate of a table for these rows, by a device that works in the host's memory.
template <Device D = Cpu>
Extent write_hop(const Graph& graph, Aggregation how, const RowTable& table, const NodeSet& rows,
                 const PagedFile& file) {
  Context& context = file.context();
  const Buffer<std::uint32_t> degrees = load_degrees(graph, context);
  const std::size_t run_rows = divide_up(context.stream_bytes() / 2, table.width * sizeof(float));
  const Buffer<float> run = context.arena.allocate<float>(run_rows * table.width);
  const Buffer<NodeId> run_nodes = context.arena.allocate<NodeId>(run_rows);
  NodeSet all{context.arena, graph.nodes()};
  all.insert_all();
  all.count();
  Appender out{file};
  D device{context};
  const SlicedTable sources{table};
  const HopInputs inputs{&graph, {&sources, 1}, &rows, &all, degrees.span()};
  const Footprint room{context.arena.available(), unlimited};
  SlicedHop<D> hop{device, context, aggregate_hop(how, table.width), inputs, nullptr, room};
  NodeCursor cursor{rows};
  for (std::size_t done = 0; done < rows.size();) {
    const std::span<const NodeId> nodes = cursor.take(run_nodes.span());
    hop.read(nodes, {run.data(), nodes.size(), table.width});
    out.append(run.first(nodes.size() * table.width));
    context.report({"pre-aggregating", "rows", done += nodes.size(), rows.size()});
  }
  return out.finish();
}

template <Device D = Cpu>
void make_first_hop(const Graph& graph, const fs::path& entry, Aggregation how, const NodeSet& rows, Context& context) {
  BundleWriter bundle{entry, first_hop_kind, context};
  if (rows.size() < graph.nodes()) {
    Appender nodes{bundle.create("nodes")};
    rows.for_each([&](NodeId node) { nodes.push(node); });
    bundle.add<NodeId>("nodes", nodes.finish());
  }
  bundle.add<float>("rows", write_hop<D>(graph, how, open_features(graph, context), rows, bundle.create("rows")),
                    graph.feature_width());
  bundle.publish();
}

/// Only a trainer hands the planner one, so that a loader neither compiles an Executor nor links BLAS.
using FirstHopMaker = void (*)(const Graph&, const fs::path&, Aggregation, const NodeSet&, Context&);

}  // namespace capsule::detail
