// The first hop, aggregated once. In a GCN or SAGE it has no parameters and a constant input, so it is computed
// exactly, streamed, and cached by operator. The outermost hop, most of a sample, is then neither loaded nor sampled.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <fmt/core.h>

#include <capsule/core/ranks.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/streamed_hop.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/pooled.hpp>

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

/// Many of the rows cost nearly as much as all, and a table of all serves scoring and other plans too.
constexpr std::size_t first_hop_rows(std::size_t needed, std::size_t nodes) {
  return 8 * needed < nodes ? needed : nodes;
}

/// The entry that has the `needed` rows, to which it may add the rest.
inline fs::path first_hop_for(const Graph& graph, const Cache& cache, Aggregation how, NodeSet& needed, Ranks& ranks) {
  fs::path whole = first_hop_entry(graph, cache, how);
  if (first_hop_rows(needed.size(), graph.nodes()) < graph.nodes() &&
      !ranks.all(Cache::find(whole, first_hop_kind).has_value()))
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
  return Degrees::bytes_for(graph) + NodeSet::bytes_for(graph.nodes()) + 3 * stream_bytes + 8 * graph.feature_width() +
         StreamedHop<Cpu>::least(hop, graph.nodes(), stream_bytes).host;
}

/// What it moves, for so many rows, in bytes from the disk.
inline double first_hop_traffic(const Graph& graph, std::size_t rows, const Context& context) {
  const std::size_t stream = context.stream_bytes();
  const PlainHop hop{aggregate_hop(Aggregation::sum, graph.feature_width())};
  const std::size_t row_bytes = graph.feature_width() * sizeof(float);
  const std::size_t memory = minus_or_zero(context.arena.limit(), first_hop_bytes(graph, stream));
  const auto grid = StreamedHop<Cpu>::choose(
      hop, {graph.nodes(), rows, rows * divide_up(graph.edges(), graph.nodes()), graph.nodes()}, {}, stream,
      {StreamedHop<Cpu>::least(hop, graph.nodes(), stream) + Footprint{memory, unlimited},
       minus_or_zero(context.disk.limit(), (graph.nodes() + rows) * row_bytes) + context.disk.limit() / 16});
  const std::size_t once = (graph.nodes() + rows) * row_bytes + 4 * graph.edges();
  return static_cast<double>(once) + (grid ? grid->bytes + static_cast<double>(2 * graph.nodes() * row_bytes) : 0);
}

/// Whether the epochs repay it, by round figures for a disk and for gathering from RAM; a minute is always granted,
/// and so is the work of exact inference, whose hops have `scored_width` columns in all.
/// It depends on no measurement and not on what is cached, so that a run can be repeated.
inline bool first_hop_pays(const Graph& graph, std::span<const int> fanout, std::size_t epochs,
                           std::size_t scored_width, const Context& context) {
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
  rows = static_cast<double>(first_hop_rows(static_cast<std::size_t>(std::min(rows, nodes)), graph.nodes()));
  if (context.disk.is_firm() && rows * row_bytes > static_cast<double>(context.disk.limit()) / 2) return false;

  if (graph.feature_width() <= scored_width) return true;
  const double cost = std::max(first_hop_traffic(graph, static_cast<std::size_t>(rows), context) / disk_rate,
                               rows * degree * row_bytes / gather_rate);
  return cost <= std::max(60.0, static_cast<double>(epochs) * sampled * row_bytes / gather_rate);
}

/// The aggregate of a table for these rows, by a device that works in the host's memory.
template <Device D = Cpu>
Extent write_hop(const Graph& graph, Aggregation how, const RowTable& table, const NodeSet& rows,
                 const PagedFile& file) {
  Context& context = file.context();
  const Degrees degrees{graph, context};
  const std::size_t run_rows = divide_up(context.stream_bytes() / 2, table.width * sizeof(float));
  const Buffer<float> run = context.arena.allocate<float>(run_rows * table.width);
  const Buffer<NodeId> run_nodes = context.arena.allocate<NodeId>(run_rows);
  NodeSet all{context.arena, graph.nodes()};
  all.insert_all();
  all.count();
  Appender out{file};
  D device{context};
  const SlicedTable sources{table};
  const HopInputs inputs{&graph, {&sources, 1}, &rows, &all, &degrees};
  if (rows.size() == 0) return out.finish();
  file.expect(0, rows.size() * table.width * sizeof(float));
  const HopRoom room{
      {context.arena.available(), unlimited},
      std::max(context.disk_room(), least_hop_scratch(graph.edges() + graph.nodes(), 0, context.arena.limit()))};
  StreamedHop<D> hop{device, context, aggregate_hop(how, table.width), inputs, nullptr, room};
  NodeCursor cursor{rows};
  for (std::size_t done = 0; done < rows.size();) {
    const std::span<const NodeId> nodes = cursor.take(run_nodes.span());
    hop.read(nodes, {run.data(), nodes.size(), table.width});
    out.append(run.first(nodes.size() * table.width));
    context.report({"pre-aggregating", "rows", done += nodes.size(), rows.size()});
  }
  return out.finish();
}

/// Each rank makes a share. One with an empty `entry` keeps nothing.
template <Device D = Cpu>
void make_first_hop(const Graph& graph, const fs::path& entry, Aggregation how, const NodeSet& rows, Ranks& ranks,
                    Context& context) {
  std::optional<BundleWriter> bundle;
  std::optional<PagedFile> file;
  if (!entry.empty()) file = bundle.emplace(entry, first_hop_kind, context).create("rows");
  std::optional<NodeSet> own;
  if (!ranks.is_alone()) own = within(rows, own_range(ranks, graph.nodes()), context.arena);
  const Extent part =
      write_hop<D>(graph, how, open_features(graph, context), own ? *own : rows, part_file(ranks, file, context));
  const Extent whole = pooled(ranks, part, file);
  if (!bundle) return;
  bundle->add<float>("rows", whole, graph.feature_width());
  if (rows.size() < graph.nodes()) {
    Appender nodes{bundle->create("nodes")};
    rows.for_each([&](NodeId node) { nodes.push(node); });
    bundle->add<NodeId>("nodes", nodes.finish());
  }
  bundle->publish();
}

/// Only a trainer hands the planner one, so that a loader neither compiles an Executor nor links BLAS.
using FirstHopMaker = void (*)(const Graph&, const fs::path&, Aggregation, const NodeSet&, Ranks&, Context&);

}  // namespace capsule::detail
