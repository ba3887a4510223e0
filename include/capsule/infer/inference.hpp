// Exact inference, layer by layer, inside the budget: every edge, no sampling, no pruning.
//
// The targets' neighbourhoods are found first, so each layer is computed only for the rows that the next one reads.
// A layer streams through the device in runs of rows; what it hears over edges comes from StreamedAggregate, and its
// results go to scratch for the next layer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <iterator>
#include <map>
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
#include <capsule/infer/segment_runner.hpp>
#include <capsule/infer/streamed_aggregate.hpp>
#include <capsule/infer/streamed_messages.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Gets the output for a run of the targets. Runs come in ascending order.
using ResultSink = std::function<void(std::span<const NodeId>, Matrix<float>)>;

template <Device D>
class Inference {
  using T = typename D::Scalar;

 public:
  static std::size_t smallest_device_bytes(const Program& program) {
    std::size_t bytes = 0;
    for (const Segment& segment : SegmentCutter::cut(program)) bytes = std::max(bytes, run_bytes(segment, 1));
    return bytes;
  }

  /// With room for two streams of the sink's.
  static std::size_t smallest_host_bytes(const Program& program, std::size_t nodes, std::size_t stream_bytes) {
    std::size_t most = 0;
    for (const Segment& segment : SegmentCutter::cut(program)) {
      most = std::max(most, stream_memory(program, segment, nodes, stream_bytes) + run_bytes(segment, 1));
    }
    return most + Arena::charge(4 * nodes) + (program.hops() + 1) * NodeSet::bytes_for(nodes) + 2 * stream_bytes;
  }

  /// `inputs` are the tables of `program.inputs`. `device_bytes` is what the device has left.
  Inference(Session<D>& session, const Program& program, const std::vector<RowTable>& inputs, const T* parameters,
            std::size_t device_bytes)
      : session_{&session},
        program_{&program},
        parameters_{parameters},
        device_bytes_{device_bytes},
        degrees_{load_degrees(session.graph, session.context)} {
    for (std::size_t index = 0; index < program.ops.size(); ++index) {
      const Op& op = program.ops[index];
      if (op.is<ops::Input>())
        tables_[index] =
            inputs.begin()[std::ranges::find(program.inputs, op.as<ops::Input>()->table) - program.inputs.begin()];
    }
  }

  [[nodiscard]] std::span<const std::uint32_t> degrees() const { return degrees_.span(); }

  void run(std::shared_ptr<const NodeSet> targets, const ResultSink& sink) {
    const std::vector<Segment> segments = SegmentCutter::cut(*program_);
    std::vector<std::shared_ptr<const NodeSet>> rows{std::move(targets)};
    while (std::ssize(rows) <= segments.front().level) {
      rows.push_back(std::make_shared<NodeSet>(with_neighbours(session_->graph, *rows.back(), session_->context)));
    }
    for (auto segment = segments.begin(); segment != segments.end(); ++segment) {
      const std::string task = fmt::format("exact pass {} of {}", segment - segments.begin() + 1, segments.size());
      compute(*segment, rows.begin()[segment->level], task, sink);
      std::erase_if(tables_, [&](const auto& table) {
        return std::none_of(segment + 1, segments.end(),
                            [&](const Segment& later) { return later.tables.contains(table.first); });
      });
    }
  }

 private:
  static constexpr std::size_t most_run_rows = 8192;
  static constexpr std::size_t edges_a_row = 4;  // Rows on edges are narrow, so their runs are longer.

  static std::size_t run_bytes(const Segment& segment, std::size_t rows) {
    std::size_t bytes = SegmentRunner<D>::bytes_for(segment, rows);
    for (const Segment& messages : segment.messages)
      bytes += StreamedMessages<D>::run_bytes(messages, edges_a_row * rows);
    return bytes;
  }

  /// The least for each of its hops: the aggregates, then the reductions.
  static std::vector<std::size_t> hop_memory(const Program& program, const Segment& segment, std::size_t nodes,
                                             std::size_t stream_bytes) {
    std::vector<std::size_t> bytes;
    bytes.reserve(segment.aggregated.size() + segment.reduced.size());
    for (const auto link : segment.aggregated)
      bytes.push_back(StreamedAggregate::smallest_bytes(nodes, segment.width_of(link), stream_bytes));
    for (std::size_t i = 0; i < segment.reduced.size(); ++i) {
      bytes.push_back(StreamedMessages<D>::stream_bytes(program, program.ops[segment.reduced[i].whole],
                                                        segment.messages[i], nodes, stream_bytes));
    }
    return bytes;
  }

  static std::size_t stream_memory(const Program& program, const Segment& segment, std::size_t nodes,
                                   std::size_t stream_bytes) {
    std::size_t bytes = segment.results.size() * stream_bytes;
    for (const auto link : segment.stored) bytes += RowGatherer::bytes_for(segment.width_of(link), stream_bytes);
    for (const std::size_t hop : hop_memory(program, segment, nodes, stream_bytes)) bytes += hop;
    return bytes;
  }

  void compute(const Segment& segment, const std::shared_ptr<const NodeSet>& rows, std::string_view task,
               const ResultSink& sink) {
    Context& context = session_->context;
    const Graph& graph = session_->graph;
    const std::size_t streams = stream_memory(*program_, segment, graph.nodes(), context.stream_bytes());
    const std::size_t run_memory = std::min(device_bytes_, minus_or_zero(context.arena.available(), streams) / 16);
    const std::size_t wanted_rows = std::min(most_run_rows, segment.messages.empty() ? rows->size() : graph.nodes());
    const std::size_t run_rows =
        first_where(2, wanted_rows + 1, [&](std::size_t count) { return run_bytes(segment, count) > run_memory; }) - 1;
    SegmentRunner<D> runner{*session_, segment, parameters_, run_rows};
    std::deque<StreamedMessages<D>> messages;
    std::vector<StreamedAggregate::Hop> hops;
    for (const auto link : segment.aggregated) {
      const Op& op = program_->ops[link.whole];
      hops.push_back({op.as<ops::Aggregate>()->how, {tables_.at(op.operands[0])}, rows.get(), degrees()});
    }
    for (std::size_t i = 0; i < segment.reduced.size(); ++i) {
      messages.emplace_back(*session_, *program_, program_->ops[segment.reduced[i].whole], segment.messages[i],
                            parameters_, edges_a_row * run_rows);
      hops.push_back(messages.back().hop(tables_, *rows, degrees()));
    }

    const std::size_t spare = minus_or_zero(context.arena.available(), streams);
    std::deque<RowGatherer> stored;
    for (const auto link : segment.stored) stored.emplace_back(tables_.at(link.whole));
    std::map<std::size_t, Appender> results;
    for (const auto link : segment.results) {
      if (link.whole != program_->output) results.emplace(link.whole, PagedFile::scratch(context));
    }
    std::deque<StreamedAggregate> heard;
    for (const std::size_t least : hop_memory(*program_, segment, graph.nodes(), context.stream_bytes())) {
      heard.emplace_back(graph, hops[heard.size()], least + spare / hops.size(), context);
    }

    NodeCursor cursor{*rows};
    for (std::size_t done = 0; done < rows->size();) {
      const std::span<const NodeId> run = cursor.take(runner.nodes());
      const auto columns_of = [&](Segment::Link link) { return segment.columns_of(link, runner.inputs(run.size())); };
      for (std::size_t i = 0; i < stored.size(); ++i) stored[i].gather(run, columns_of(segment.stored[i]));
      auto hop = heard.begin();
      for (const auto* links : {&segment.aggregated, &segment.reduced}) {
        for (const auto link : *links) hop++->read(columns_of(link));
      }
      runner.run(run.size());
      for (const auto link : segment.results) {
        const Matrix<float> values = runner.fetch(link);
        link.whole == program_->output ? sink(run, values)
                                       : results.at(link.whole).append(std::span{values.data, values.row(values.rows)});
      }
      context.report({task, "rows", done += run.size(), rows->size()});
    }
    for (auto& [index, result] : results) tables_[index] = {result.finish(), program_->ops[index].width, rows};
  }

  Session<D>* session_;
  const Program* program_;
  const T* parameters_;
  std::size_t device_bytes_;
  Buffer<std::uint32_t> degrees_;
  std::map<std::size_t, RowTable> tables_;  // By the operation that made each.
};

}  // namespace capsule::detail
