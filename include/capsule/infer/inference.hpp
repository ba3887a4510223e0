// Exact inference, layer by layer, inside the budget: every edge, no sampling, no pruning.
//
// The targets' neighbourhoods are found first, so each layer is computed only for the rows that the next one reads.
// A segment streams through the device in runs of rows; what it hears over edges comes from a StreamedHop, and what
// later segments read is kept in memory if that has room to spare, or else in scratch.
// Each rank computes the rows of its own range of nodes, and they pool the tables that a hop reads at its sources.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/row_run.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/source_sets.hpp>
#include <capsule/infer/streamed_hop.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/storage/pooled.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Gets the output for a run of the targets. Runs come in ascending order.
using ResultSink = std::function<void(std::span<const NodeId>, Matrix<float>)>;

template <Device D>
class Inference {
  using T = typename D::Scalar;

 public:
  static std::size_t smallest_device_bytes(const Program& program, std::size_t nodes) {
    return smallest(program, nodes, page_bytes).device;
  }

  /// With room for two streams of the sink's.
  static std::size_t smallest_host_bytes(const Program& program, const Graph& graph, const Ranks& ranks,
                                         std::size_t stream_bytes) {
    return smallest(program, graph.nodes(), stream_bytes).host + Degrees::bytes_for(graph) +
           (program.hops() + 1) * (ranks.is_alone() ? 1 : 2) * NodeSet::bytes_for(graph.nodes()) + 2 * stream_bytes;
  }

  /// The scratch that it cannot do without, if every node is a target and no table stays in memory. Pairs and lists of
  /// nodes have their outputs in scratch too.
  static std::uint64_t least_disk_bytes(const Program& program, const Graph& graph, const Ranks& ranks,
                                        std::size_t memory) {
    const SegmentedProgram model = SegmentedProgram::for_inference(program);
    std::uint64_t most = 0;
    for (const Segment& segment : model.segments) {
      std::uint64_t tables = live_bytes(model, segment, [&](std::size_t /*level*/) { return graph.nodes(); });
      if (&segment == &model.segments.back())
        tables += DiskBudget::on_disk(graph.nodes() * (program.output_width() + 1) * sizeof(float));
      most = std::max(most, tables + (ranks.is_alone() ? 0 : tables / ranks.size()));
    }
    return most + hop_scratch(program, graph, memory);
  }

  /// `inputs` are the tables of `program.inputs`. `device_bytes` is what the device has left.
  Inference(Session<D>& session, const Program& program, const std::vector<RowTable>& inputs, const T* parameters,
            std::size_t device_bytes)
      : session_{&session},
        model_{SegmentedProgram::for_inference(program)},
        parameters_{parameters},
        device_bytes_{device_bytes},
        least_bytes_{smallest(program, session.graph.nodes(), session.context.stream_bytes()).host},
        degrees_{session.graph, session.context},
        tables_(program.ops.size()) {
    for (std::size_t index = 0; index < program.ops.size(); ++index) {
      if (const auto* const input = program.ops[index].as<ops::Input>())
        tables_[index] = inputs.begin()[std::ranges::find(program.inputs, input->table) - program.inputs.begin()];
    }
  }

  /// The sink gets the targets in this rank's range.
  void run(std::shared_ptr<const NodeSet> targets, const ResultSink& sink) {
    const std::vector<Segment>& segments = model_.segments;
    rows_ = {std::move(targets)};
    for (const Segment& segment : segments) {
      while (rows_.size() <= segment.level + (segment.hops.empty() ? 0 : 1)) add_level();
    }
    Context& context = session_->context;
    const NodeRange range = own_range(session_->ranks, session_->graph.nodes());
    for (const auto& rows : rows_)
      own_.push_back(session_->ranks.is_alone() ? rows
                                                : std::make_shared<NodeSet>(within(*rows, range, context.arena)));
    const std::uint64_t least = hop_scratch(model_.whole, session_->graph, context.arena.limit());
    for (const Segment& segment : segments) {
      const std::size_t output = &segment == &segments.back() ? rows_.front()->size() * model_.whole.output_width() : 0;
      const std::uint64_t tables = live_bytes(model_, segment, [&](std::size_t level) { return rows_[level]->size(); });
      if (3 * tables > context.arena.available()) {  // Else they may stay in memory.
        context.disk.require(context.disk.held() + tables + least, "for this model's tables");
        require_disk(context.scratch, tables + least, fmt::format("exact inference in {}", context.scratch.string()));
      }
      hop_disk_.push_back(std::max(least, context.disk_room(tables + output * sizeof(float))) /
                          std::max<std::size_t>(segment.hops.size(), 1));
    }
    for (auto segment = segments.begin(); segment != segments.end(); ++segment) {
      const std::string task = fmt::format("exact pass {} of {}", segment - segments.begin() + 1, segments.size());
      compute(*segment, task, sink);
      for (const std::size_t op : segment->reads) {
        if (std::none_of(segment + 1, segments.end(), [&](const Segment& later) { return later.reads.contains(op); }))
          tables_[op] = {};
      }
      for (const std::size_t op : segment->passes) {
        if (is_pooled(op)) tables_[op] = pool(op, segment->level);
      }
    }
  }

 private:
  static constexpr std::size_t fewest_rows_wanted = 1024;
  static constexpr std::size_t most_run_rows = 8192;
  static constexpr std::size_t buffer_share = 12;  // Of the spare memory, for a sliced table's streams beside a hop.

  static std::uint64_t hop_scratch(const Program& program, const Graph& graph, std::size_t memory) {
    return least_hop_scratch(graph.edges() + graph.nodes(), program.edge_feature_width() + 2, memory);
  }

  /// Of the tables that a segment makes, or that wait while it runs.
  static std::uint64_t live_bytes(const SegmentedProgram& model, const Segment& now,
                                  FunctionRef<std::size_t(std::size_t)> rows_at) {
    const std::span later{&now, &model.segments.back() + 1};
    std::uint64_t bytes = 0;
    for (const Segment& maker : std::span{model.segments.data(), &now + 1}) {
      for (const std::size_t op : maker.passes) {
        if (std::ranges::any_of(later, [&](const Segment& reader) { return reader.reads.contains(op); }))
          bytes += DiskBudget::on_disk(rows_at(maker.level) * model.whole.ops[op].width * sizeof(float));
      }
    }
    return bytes;
  }

  // With every node, an edge's source is its own row number. That is worth a few rows more.
  void add_level() {
    const auto grown = std::make_shared<NodeSet>(
        with_neighbours(session_->device, session_->graph, *rows_.back(), device_bytes_, session_->context));
    if (grown->size() > grown->universe() / 16 * 15) {
      grown->insert_all();
      grown->count();
    }
    rows_.push_back(grown);
  }

  [[nodiscard]] HopInputs inputs_at(std::size_t level) const {
    return {&session_->graph, tables_, own_[level].get(), rows_[level + 1].get(), &degrees_};
  }

  /// The slices in which a hop will want this table.
  [[nodiscard]] std::vector<std::size_t> widths_of(std::size_t op, Footprint room) const {
    for (const Segment& segment : model_.segments) {
      for (const Hop& hop : segment.hops) {
        if (std::ranges::count(hop.sources, op, &Joint::whole) == 0 ||
            hop.reduction().width != model_.whole.ops[op].width)
          continue;
        const HopRoom of_hop{divide(segment, room).of_hops[&hop - segment.hops.data()], hop_disk(segment)};
        const auto choice =
            StreamedHop<D>::choose(PlainHop{hop, session_->graph.weighted()}, inputs_at(segment.level).counts(hop), {},
                                   session_->context.stream_bytes(), of_hop);
        if (choice && choice->grid.widths.size() > 1) return choice->grid.widths;
      }
    }
    return {model_.whole.ops[op].width};
  }

  [[nodiscard]] std::uint64_t hop_disk(const Segment& segment) const {
    return hop_disk_[&segment - model_.segments.data()];
  }

  [[nodiscard]] bool is_pooled(std::size_t op) const {
    const auto hears = [&](const Hop& hop) { return std::ranges::count(hop.sources, op, &Joint::whole) != 0; };
    return !session_->ranks.is_alone() && std::ranges::any_of(model_.segments, [&](const Segment& segment) {
      return std::ranges::any_of(segment.hops, hears);
    });
  }

  /// A run has rows of every table that the segment's row-wise work reads, and of every one that the segment makes.
  static std::vector<std::size_t> run_widths(const Program& whole, const Segment& segment) {
    std::vector<std::size_t> widths(whole.ops.size());
    for (const Hop& hop : segment.hops) widths[hop.result] = hop.reduction().width;
    for (const Joint input : segment.inputs) widths[input.whole] = whole.ops[input.whole].width;
    for (const Joint result : segment.results) widths[result.whole] = whole.ops[result.whole].width;
    return widths;
  }

  /// The inputs that are read from tables, not heard.
  static std::vector<std::size_t> stored_inputs(const Segment& segment) {
    std::vector<std::size_t> stored;
    for (const Joint input : segment.inputs) {
      if (std::ranges::count(segment.hops, input.whole, &Hop::result) == 0) stored.push_back(input.whole);
    }
    return stored;
  }

  /// With runs of so many rows, and the least for each hop.
  static Footprint footprint(const Program& whole, const Segment& segment, std::size_t rows, std::size_t nodes,
                             std::size_t stream_bytes) {
    Footprint bytes = footprint_of<D, RowRuns<D>>(rows, run_widths(whole, segment)) +
                      Footprint::on<D>(workspace_bytes<D>(segment.rows, BatchLimits{{rows}, {}}, Passes::forward));
    bytes.host += std::max<std::size_t>(segment.passes.size(), 1) * stream_bytes;
    for (const std::size_t op : stored_inputs(segment))
      bytes.host += RowGatherer::bytes_for(whole.ops[op].width, stream_bytes);
    for (const Hop& hop : segment.hops) bytes = bytes + StreamedHop<D>::least(PlainHop{hop}, nodes, stream_bytes);
    return bytes;
  }

  static Footprint smallest(const Program& program, std::size_t nodes, std::size_t stream_bytes) {
    const SegmentedProgram model = SegmentedProgram::for_inference(program);
    Footprint most;
    for (const Segment& segment : model.segments) {
      const Footprint bytes = footprint(model.whole, segment, 1, nodes, stream_bytes);
      most = {std::max(most.host, bytes.host), std::max(most.device, bytes.device)};
    }
    return most;
  }

  struct Division {
    std::size_t run_rows = 0;
    std::vector<Footprint> of_hops;
  };

  // Nearly all goes to the hops, whose reads fall as their blocks grow. A run is no longer than a stream reads ahead.
  [[nodiscard]] Division divide(const Segment& segment, Footprint room) const {
    const std::size_t nodes = session_->graph.nodes();
    const std::size_t stream = session_->context.stream_bytes();
    const auto with = [&](std::size_t count) { return footprint(model_.whole, segment, count, nodes, stream); };
    const std::size_t widest = std::ranges::max(model_.whole.ops, {}, &Op::width).width;
    const std::size_t wanted = std::clamp(stream / 2 / sizeof(float) / widest, fewest_rows_wanted, most_run_rows);
    const Footprint share = with(1) + Footprint{(room - with(1)).host / 16, (room - with(1)).device / 4};
    Division division{last_where(1, std::clamp<std::size_t>(own_[segment.level]->size(), 1, wanted),
                                 [&](std::size_t count) { return with(count).fits(share); }),
                      {}};
    const Footprint spare = room - with(division.run_rows);
    for (const Hop& hop : segment.hops) {
      division.of_hops.push_back(StreamedHop<D>::least(PlainHop{hop}, nodes, stream) +
                                 Footprint{spare.host / segment.hops.size(), spare.device / segment.hops.size()});
    }
    return division;
  }

  [[nodiscard]] std::size_t buffer_bytes(std::size_t slices, std::size_t share) const {
    const Context& context = session_->context;
    return SlicedTable::buffer_bytes(slices, context.stream_bytes(),
                                     minus_or_zero(context.arena.available(), least_bytes_) / share);
  }

  // A table stays in memory if that leaves room for a hop's copy of it, and for the next table.
  [[nodiscard]] TableWriter open_writer(std::size_t op, const std::shared_ptr<const NodeSet>& rows, bool is_final,
                                        bool is_beside_hop) const {
    Context& context = session_->context;
    const std::size_t width = model_.whole.ops[op].width;
    const std::size_t free = context.arena.available();
    const std::size_t spared = minus_or_zero(free, least_bytes_) / buffer_share;  // By its reader, from the hop.
    const std::vector<std::size_t> widths =
        is_final ? widths_of(op, {free - spared, device_bytes_}) : std::vector{width};
    const std::size_t bytes = rows->size() * width * sizeof(float) + 2 * page_bytes * widths.size();
    return {widths, rows, 3 * bytes + least_bytes_ <= free, context,
            buffer_bytes(widths.size(), is_beside_hop ? buffer_share : 2)};
  }

  /// From the parts that the ranks have made.
  [[nodiscard]] SlicedTable pool(std::size_t op, std::size_t level) const {
    Context& context = session_->context;
    const RowTable& own = tables_[op].slices.front();
    TableWriter writer = open_writer(op, rows_[level], true, false);
    const Buffer<float> room =
        context.arena.allocate<float>(divide_up(context.stream_bytes() / 2, own.row_bytes()) * own.width);
    send_round(
        session_->ranks, Scanner{own.extent}, own.extent.bytes, std::as_writable_bytes(room.span()),
        [&](std::span<std::byte> rows) { writer.append({room.data(), rows.size() / own.row_bytes(), own.width}); });
    return writer.finish();
  }

  void compute(const Segment& segment, std::string_view task, const ResultSink& sink) {
    std::vector<TableWriter> writers;
    writers.reserve(segment.passes.size());
    for (const std::size_t op : segment.passes)
      writers.push_back(open_writer(op, own_[segment.level], !is_pooled(op), !segment.hops.empty()));
    if (own_[segment.level]->size() != 0) stream_rows(segment, writers, task, sink);
    for (auto out = writers.begin(); const std::size_t op : segment.passes) tables_[op] = out++->finish();
  }

  void stream_rows(const Segment& segment, std::span<TableWriter> writers, std::string_view task,
                   const ResultSink& sink) {
    Context& context = session_->context;
    D& device = session_->device;
    const Program& whole = model_.whole;
    const NodeSet& rows = *own_[segment.level];
    const std::vector<std::size_t> stored = stored_inputs(segment);
    std::size_t streaming = writers.size() * context.stream_bytes();  // A footprint counts these.
    std::vector<TableReader> readers;
    readers.reserve(stored.size());
    for (const std::size_t op : stored) {
      readers.emplace_back(tables_[op], rows.size(), buffer_bytes(tables_[op].slices.size(), buffer_share));
      streaming += RowGatherer::bytes_for(whole.ops[op].width, context.stream_bytes());
    }
    const Division division = divide(segment, {context.arena.available() + streaming, device_bytes_});
    const std::size_t run_rows = division.run_rows;

    std::list<StreamedHop<D>> hops;
    for (const Hop& hop : segment.hops) {
      hops.emplace_back(device, context, hop, inputs_at(segment.level), parameters_,
                        HopRoom{division.of_hops[hops.size()], hop_disk(segment)});
    }
    RowRuns<D> runs{context.arena, device, run_rows, run_widths(whole, segment)};
    Executor<D> executor{device, segment.rows, {{run_rows}, {}}, Passes::forward};
    const bool is_last = &segment == &model_.segments.back();

    const auto compute = [&](RowRun<D>& run) {
      context.pool.run(stored.size(), [&](std::size_t i) { readers[i].gather(run.nodes(), run.here(stored[i])); });
      for (const std::size_t op : stored) run.send(device, op);
      if (!hops.empty()) run.degrees.send(device, degrees_, run.nodes());
      for (auto stream = hops.begin(); const Hop& hop : segment.hops) stream++->read(run, hop.result);
      for (const Joint input : segment.inputs) executor.loan(input.local).value = run.there(input.whole).data;
      for (const Joint result : segment.results) executor.loan(result.local).value = run.there(result.whole).data;
      BatchBuilder builder;
      builder.add_rows({run.send_nodes(device), {}});
      executor.forward(builder.batch, parameters_, std::nullopt);
      for (const std::size_t op : segment.passes) run.fetch(device, op);
      if (is_last) run.fetch(device, whole.output);
    };
    std::size_t done = 0;
    stream_runs(device, runs, rows, run_rows, compute, [&](const RowRun<D>& run) {
      for (auto out = writers.begin(); const std::size_t op : segment.passes) out++->append(run.here(op));
      if (is_last) sink(run.nodes(), run.here(whole.output));
      context.report({task, "rows", done += run.size(), rows.size()});
    });
  }

  Session<D>* session_;
  SegmentedProgram model_;
  const T* parameters_;
  std::size_t device_bytes_;
  std::size_t least_bytes_;
  Degrees degrees_;
  std::vector<SlicedTable> tables_;                   // By the operation that made each.
  std::vector<std::shared_ptr<const NodeSet>> rows_;  // By level;
  std::vector<std::shared_ptr<const NodeSet>> own_;   // and those of them that this rank computes.
  std::vector<std::uint64_t> hop_disk_;               // By segment.
};

}  // namespace capsule::detail
