// The first hop, aggregated once. In a GCN or SAGE it has no parameters and a constant input, so it is computed
// exactly, streamed, and cached by operator. The outermost hop, most of a sample, is then neither loaded nor sampled.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/ranks.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/row_run.hpp>
#include <capsule/infer/streamed_hop.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/pooled.hpp>

namespace capsule::detail {

inline constexpr BundleKind first_hop_kind{"hop", 1, "delete that folder, and it will be made again"};

/// With no `rows`, the entry of the table that has a row for every node.
inline fs::path first_hop_entry(const Graph& graph, const Cache& cache, FirstHop how, const NodeSet* rows = nullptr) {
  return cache.entry(first_hop_kind,
                     fmt::format("{} {} {}", static_cast<int>(table_of(how)), rows == nullptr ? 0 : rows->fingerprint(),
                                 store_of(graph).scales.fingerprint()));
}

inline RowTable open_first_hop(const Graph& graph, const fs::path& entry, Context& context) {
  const Bundle bundle{entry, first_hop_kind};
  RowTable table{bundle.open("rows", context), bundle.column("rows").width};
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
inline fs::path first_hop_for(const Graph& graph, const Cache& cache, FirstHop how, NodeSet& needed, Ranks& ranks) {
  fs::path whole = first_hop_entry(graph, cache, how);
  if (first_hop_rows(needed.size(), graph.nodes()) < graph.nodes() &&
      !ranks.all(Cache::find(whole, first_hop_kind).has_value()))
    return first_hop_entry(graph, cache, how, &needed);
  needed.insert_all();
  needed.count();
  return whole;
}

/// Its one source is table 0.
inline Hop aggregate_hop(FirstHop hop, std::size_t width, std::shared_ptr<const Types> types = {}) {
  Program program;
  Op sum{.kind = ops::Aggregate{hop.how}, .width = width, .operands = {program.add({.width = width})}};
  if (hop.by_relation) {
    program.types = std::move(types);
    sum.kind = ops::WeightedSum{};
    sum.space = spaces::ports(program.types->most_incoming());
    sum.width *= sum.space.ports();
    sum.operands.push_back(add_relation_weights(program, hop.how));
  }
  program.output = program.add(sum);
  return SegmentedProgram::for_inference(compile(program)).segments.front().hops.front();
}

/// One of the same size as any other of its kind.
inline PlainHop first_hop_like(const Graph& graph, bool by_relation) {
  return PlainHop{aggregate_hop({Aggregation::mean, by_relation}, graph.feature_width(), schema_of(graph).types)};
}

/// The least memory in which it can be made.
inline std::size_t first_hop_bytes(const Graph& graph, bool by_relation, std::size_t stream_bytes) {
  const PlainHop hop = first_hop_like(graph, by_relation);
  return Degrees::bytes_for(graph) + NodeSet::bytes_for(graph.nodes()) + 3 * stream_bytes + 8 * hop.reduction().width +
         StreamedHop<Cpu>::least(hop, graph.nodes(), stream_bytes).host;
}

/// What it moves, for so many rows, in bytes from the disk.
inline double first_hop_traffic(const Graph& graph, std::size_t rows, const Context& context) {
  const std::size_t stream = context.stream_bytes();
  const PlainHop hop = first_hop_like(graph, graph.is_typed());
  const std::size_t row_bytes = hop.reduction().width * sizeof(float);
  const std::size_t memory = minus_or_zero(context.arena.limit(), first_hop_bytes(graph, graph.is_typed(), stream));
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

/// The rows that leave the device together.
inline std::size_t first_hop_run(std::size_t width, std::size_t device_bytes, std::size_t stream_bytes) {
  return divide_up(std::min(stream_bytes / 2, device_bytes / 64 + 1), width * sizeof(float));
}

/// The aggregate of a table for these rows, within so many bytes of the device's memory.
template <Device D>
Extent write_hop(D& device, std::size_t device_bytes, const Graph& graph, FirstHop how, const RowTable& table,
                 const NodeSet& rows, const PagedFile& file) {
  Context& context = file.context();
  const Degrees degrees{graph, context};
  const Hop sums = aggregate_hop(how, table.width, schema_of(graph).types);
  const std::size_t width = sums.reduction().width;
  const std::vector widths{width};
  const std::size_t run_rows = first_hop_run(width, device_bytes, context.stream_bytes());
  RowRuns<D> runs{context.arena, device, run_rows, widths};
  NodeSet all{context.arena, graph.nodes()};
  all.insert_all();
  all.count();
  Appender out{file};
  const SlicedTable sources{table};
  const HopInputs inputs{&graph, {&sources, 1}, &rows, &all, &degrees};
  if (rows.size() == 0) return out.finish();
  file.expect(0, rows.size() * width * sizeof(float));
  const HopRoom room{
      {context.arena.available(), device_bytes - footprint_of<D, RowRuns<D>>(run_rows, widths).device},
      std::max(context.disk_room(), least_hop_scratch(graph.edges() + graph.nodes(), sums.program.edge_feature_width(),
                                                      context.arena.limit()))};
  StreamedHop<D> hop{device, context, sums, inputs, nullptr, room};
  const auto compute = [&](RowRun<D>& run) {
    run.degrees.send(device, degrees, run.nodes());
    hop.read(run, 0);
    run.fetch(device, 0);
  };
  std::size_t done = 0;
  stream_runs(device, runs, rows, run_rows, compute, [&](const RowRun<D>& run) {
    out.append(std::span{run.here(0).data, run.size() * width});
    context.report({"pre-aggregating", "rows", done += run.size(), rows.size()});
  });
  return out.finish();
}

/// By a device that works in the host's memory.
template <Device D = Cpu>
Extent write_hop(const Graph& graph, FirstHop how, const RowTable& table, const NodeSet& rows, const PagedFile& file) {
  D device{file.context()};
  return write_hop(device, unlimited, graph, how, table, rows, file);
}

/// Of the features. A device with memory of its own needs a little more of each budget than a plan is sure to have.
template <Device D>
Extent write_first_hop(D& device, std::size_t device_bytes, const Graph& graph, FirstHop how, const NodeSet& rows,
                       const PagedFile& file) {
  Context& context = file.context();
  const RowTable features = open_features(graph, context);
  if constexpr (!D::costs.shares_host_memory) {
    const std::size_t stream = context.stream_bytes();
    const PlainHop hop{aggregate_hop(how, features.width, schema_of(graph).types)};
    const std::size_t width = hop.reduction().width;
    const Footprint least =
        StreamedHop<D>::least(hop, graph.nodes(), stream) +
        footprint_of<D, RowRuns<D>>(first_hop_run(width, device_bytes, stream), std::vector{width}) +
        Footprint{Degrees::bytes_for(graph) + NodeSet::bytes_for(graph.nodes()) + stream};
    if (least.fits({context.arena.available(), device_bytes}))
      return write_hop(device, device_bytes, graph, how, features, rows, file);
    context.notice("the first hop is aggregated on the CPU: the budgets have no room for it on the GPU");
  }
  return write_hop(graph, how, features, rows, file);
}

/// Each rank makes a share. One with an empty `entry` keeps nothing. `device_bytes` is what the device has left.
template <Device D>
void make_first_hop(D& device, std::size_t device_bytes, const Graph& graph, const fs::path& entry, FirstHop how,
                    const NodeSet& rows, Ranks& ranks, Context& context) {
  std::optional<BundleWriter> bundle;
  std::optional<PagedFile> file;
  if (!entry.empty()) file = bundle.emplace(entry, first_hop_kind, context).create("rows");
  std::optional<NodeSet> own;
  if (!ranks.is_alone()) own = within(rows, own_range(ranks, graph.nodes()), context.arena);
  const Extent part =
      write_first_hop(device, device_bytes, graph, how, own ? *own : rows, part_file(ranks, file, context));
  const Extent whole = pooled(ranks, part, file);
  if (!bundle) return;
  bundle->add<float>("rows", whole, width_of(table_of(how), graph));
  if (rows.size() < graph.nodes()) {
    Appender nodes{bundle->create("nodes")};
    rows.for_each([&](NodeId node) { nodes.push(node); });
    bundle->add<NodeId>("nodes", nodes.finish());
  }
  bundle->publish();
}

/// Only a trainer hands the planner one, so that a loader neither compiles an Executor nor links BLAS.
using FirstHopMaker = std::function<void(const Graph&, const fs::path&, FirstHop, const NodeSet&, Ranks&, Context&)>;

}  // namespace capsule::detail
