// Exact inference, layer by layer, inside the budget: every edge, no sampling, no pruning.
//
// The targets' neighbourhoods are found first, so each layer is computed only for the rows that the next one reads.
// A segment streams through the device in runs of rows; what it hears over edges comes from a SlicedHop, and what
// later segments read is kept in memory if that has room to spare, or else in scratch.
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
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/infer/hop_routes.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/sliced_hop.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/streamed_hop.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Gets the output for a run of the targets. Runs come in ascending order.
using ResultSink = std::function<void(std::span<const NodeId>, Matrix<float>)>;

template <Device D>
class Inference {
  using T = typename D::Scalar;

 public:
  static std::size_t smallest_device_bytes(const Program& program) { return smallest(program, 0, page_bytes).device; }

  /// With room for two streams of the sink's.
  static std::size_t smallest_host_bytes(const Program& program, std::size_t nodes, std::size_t stream_bytes) {
    return smallest(program, nodes, stream_bytes).host + Arena::charge(4 * nodes) +
           (program.hops() + 1) * NodeSet::bytes_for(nodes) + 2 * stream_bytes;
  }

  /// `inputs` are the tables of `program.inputs`. `device_bytes` is what the device has left.
  Inference(Session<D>& session, const Program& program, const std::vector<RowTable>& inputs, const T* parameters,
            std::size_t device_bytes)
      : session_{&session},
        model_{SegmentedProgram::for_inference(program)},
        parameters_{parameters},
        device_bytes_{device_bytes},
        least_bytes_{smallest(program, session.graph.nodes(), session.context.stream_bytes()).host},
        degrees_{load_degrees(session.graph, session.context)},
        tables_(program.ops.size()) {
    for (std::size_t index = 0; index < program.ops.size(); ++index) {
      if (const auto* const input = program.ops[index].as<ops::Input>())
        tables_[index] = inputs.begin()[std::ranges::find(program.inputs, input->table) - program.inputs.begin()];
    }
  }

  void run(std::shared_ptr<const NodeSet> targets, const ResultSink& sink) {
    const std::vector<Segment>& segments = model_.segments;
    rows_ = {std::move(targets)};
    for (const Segment& segment : segments) {
      while (rows_.size() <= segment.level + (segment.hops.empty() ? 0 : 1)) add_level();
    }
    for (auto segment = segments.begin(); segment != segments.end(); ++segment) {
      const std::string task = fmt::format("exact pass {} of {}", segment - segments.begin() + 1, segments.size());
      compute(*segment, task, sink);
      for (const std::size_t op : segment->reads) {
        if (std::none_of(segment + 1, segments.end(), [&](const Segment& later) { return later.reads.contains(op); }))
          tables_[op] = {};
      }
    }
  }

 private:
  static constexpr std::size_t fewest_rows_wanted = 1024;
  static constexpr std::size_t most_run_rows = 8192;

  // With every node, an edge's source is its own row number. That is worth a few rows more.
  void add_level() {
    const auto grown = std::make_shared<NodeSet>(with_neighbours(session_->graph, *rows_.back(), session_->context));
    if (grown->size() > grown->universe() / 16 * 15) {
      grown->insert_all();
      grown->count();
    }
    rows_.push_back(grown);
  }

  [[nodiscard]] HopInputs inputs_at(std::size_t level) const {
    return {&session_->graph, tables_, rows_[level].get(), rows_[level + 1].get(), degrees_.span()};
  }

  /// The slices in which a hop will want this table.
  [[nodiscard]] std::vector<std::size_t> widths_of(std::size_t op, Footprint room) const {
    for (const Segment& segment : model_.segments) {
      for (const Hop& hop : segment.hops) {
        if (std::ranges::count(hop.sources, op, &Link::whole) == 0 ||
            hop.reduction().width != model_.whole.ops[op].width)
          continue;
        const HopCounts counts = inputs_at(segment.level).counts(hop);
        const auto widths = SlicedHop<D>::widths_for(hop, session_->graph, counts, session_->context.stream_bytes(),
                                                     divide(segment, room).of_hops[&hop - segment.hops.data()]);
        if (widths.size() > 1) return widths;
      }
    }
    return {model_.whole.ops[op].width};
  }

  /// A run's rows of every table that the segment's row-wise work reads, and of every one that the segment makes.
  struct Run {
    template <class HostAllocator, class DeviceAllocator>
    Run(HostAllocator& host, DeviceAllocator& device, const Program& whole, const Segment& segment, std::size_t rows)
        : nodes{host, device, rows} {
      std::vector<std::size_t> widths(whole.ops.size());
      for (const Hop& hop : segment.hops) widths[hop.result] = hop.reduction().width;
      for (const Link input : segment.inputs) widths[input.whole] = whole.ops[input.whole].width;
      for (const Link result : segment.results) widths[result.whole] = whole.ops[result.whole].width;
      for (const std::size_t width : widths) tables.emplace_back(host, device, rows * width);
    }

    Mirror<D, NodeId> nodes;
    std::vector<Mirror<D, float, T>> tables;
  };

  /// The inputs that are read from tables, not heard.
  static std::vector<std::size_t> stored_inputs(const Segment& segment) {
    std::vector<std::size_t> stored;
    for (const Link input : segment.inputs) {
      if (std::ranges::count(segment.hops, input.whole, &Hop::result) == 0) stored.push_back(input.whole);
    }
    return stored;
  }

  /// With runs of so many rows, and the least for each hop.
  static Footprint footprint(const Program& whole, const Segment& segment, std::size_t rows, std::size_t nodes,
                             std::size_t stream_bytes) {
    Footprint bytes = footprint_of<D, Run>(whole, segment, rows) +
                      Footprint::on<D>(bytes_of<Workspace<T>>(segment.rows, BatchLimits{{rows}, {}}, Passes::forward));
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
    Division division{last_where(1, std::min(wanted, rows_[segment.level]->size()),
                                 [&](std::size_t count) { return with(count).fits(share); }),
                      {}};
    const Footprint spare = room - with(division.run_rows);
    for (const Hop& hop : segment.hops) {
      division.of_hops.push_back(StreamedHop<D>::least(PlainHop{hop}, nodes, stream) +
                                 Footprint{spare.host / segment.hops.size(), spare.device / segment.hops.size()});
    }
    return division;
  }

  // A table stays in memory if that leaves room for a hop's copy of it, and for the next table.
  [[nodiscard]] std::vector<TableWriter> open_writers(const Segment& segment) const {
    Context& context = session_->context;
    const std::shared_ptr<const NodeSet>& rows = rows_[segment.level];
    const Footprint room{context.arena.available(), device_bytes_};
    std::vector<TableWriter> writers;
    for (const std::size_t op : segment.passes) {
      const std::vector<std::size_t> widths = widths_of(op, room);
      const std::size_t bytes =
          rows->size() * model_.whole.ops[op].width * sizeof(float) + 2 * page_bytes * widths.size();
      const bool has_room = 3 * bytes + least_bytes_ <= context.arena.available();
      writers.emplace_back(widths, rows, has_room, context);
    }
    return writers;
  }

  void compute(const Segment& segment, std::string_view task, const ResultSink& sink) {
    Context& context = session_->context;
    D& device = session_->device;
    const Program& whole = model_.whole;
    const NodeSet& rows = *rows_[segment.level];
    std::vector<TableWriter> writers = open_writers(segment);
    const std::size_t writing = writers.size() * context.stream_bytes();  // A footprint counts these.
    const Division division = divide(segment, {context.arena.available() + writing, device_bytes_});
    const std::size_t run_rows = division.run_rows;

    std::list<SlicedHop<D>> hops;
    for (const Hop& hop : segment.hops)
      hops.emplace_back(device, context, hop, inputs_at(segment.level), parameters_, division.of_hops[hops.size()]);
    const std::vector<std::size_t> stored = stored_inputs(segment);
    std::vector<TableReader> readers;
    while (readers.size() < stored.size()) readers.emplace_back(tables_[stored[readers.size()]], rows.size());
    const Run run{context.arena, device, whole, segment, run_rows};
    Executor<D> executor{device, segment.rows, {{run_rows}, {}}, Passes::forward};
    for (const Link result : segment.results) executor.loan(result.local).value = run.tables[result.whole].there();

    NodeCursor cursor{rows};
    for (std::size_t done = 0; done < rows.size();) {
      const std::span<const NodeId> nodes = cursor.take({run.nodes.here(), run_rows});
      const auto size_of = [&](std::size_t op) { return nodes.size() * whole.ops[op].width; };
      const auto here = [&](std::size_t op) {
        return Matrix<float>{run.tables[op].here(), nodes.size(), whole.ops[op].width};
      };
      context.pool.run(stored.size(), [&](std::size_t i) { readers[i].gather(nodes, here(stored[i])); });
      for (auto stream = hops.begin(); const Hop& hop : segment.hops) stream++->read(nodes, here(hop.result));
      for (const Link input : segment.inputs)
        executor.loan(input.local).value = run.tables[input.whole].send(device, size_of(input.whole)).data();
      BatchBuilder builder;
      builder.add_rows({run.nodes.send(device, nodes.size()), {}});
      executor.forward(builder.batch, parameters_, std::nullopt);
      for (const Link result : segment.results) run.tables[result.whole].fetch(device, size_of(result.whole));
      for (auto out = writers.begin(); const std::size_t op : segment.passes) out++->append(here(op));
      if (&segment == &model_.segments.back()) sink(nodes, here(whole.output));
      context.report({task, "rows", done += nodes.size(), rows.size()});
    }
    for (auto out = writers.begin(); const std::size_t op : segment.passes) tables_[op] = out++->finish();
  }

  Session<D>* session_;
  SegmentedProgram model_;
  const T* parameters_;
  std::size_t device_bytes_;
  std::size_t least_bytes_;
  Buffer<std::uint32_t> degrees_;
  std::vector<SlicedTable> tables_;                   // By the operation that made each.
  std::vector<std::shared_ptr<const NodeSet>> rows_;  // By level.
};

}  // namespace capsule::detail
