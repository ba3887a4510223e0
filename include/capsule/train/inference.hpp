// Exact inference, layer by layer, inside the budget: every edge, no sampling, no pruning.
//
// The targets' neighbourhoods are found first, so each layer is computed only for the rows that the next one reads.
// A layer streams through the device in runs of rows; its aggregates come from StreamedAggregate, and its results go
// to scratch for the next layer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include <capsule/device/device.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/graph/streamed_aggregate.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/executor.hpp>
#include <capsule/nn/segments.hpp>

namespace capsule::detail {

/// Gets the output for a run of the targets. Runs come in ascending order.
using ResultSink = std::function<void(std::span<const NodeId>, Matrix<float>)>;

template <Device D>
class Inference {
  using T = typename D::Scalar;

 public:
  static std::size_t smallest_device_bytes(const Program& program) {
    std::size_t bytes = 0;
    for (const Segment& segment : cut_segments(program)) bytes = std::max(bytes, run_bytes(segment, 1));
    return bytes;
  }

  /// With room for two streams of the sink's.
  static std::size_t smallest_host_bytes(const Program& program, std::size_t nodes, std::size_t stream_bytes) {
    std::size_t most = 0;
    const std::vector<Segment> segments = cut_segments(program);
    for (const Segment& segment : segments) {
      most = std::max(most, stream_memory(segment, nodes, stream_bytes) + run_bytes(segment, 1));
    }
    return most + Arena::charge(4 * nodes) + segments.size() * NodeSet::bytes_for(nodes) + 2 * stream_bytes;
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
      if (op.kind == OpKind::input) tables_[index] = inputs[op.first_column / op.width];
    }
  }

  void run(std::shared_ptr<const NodeSet> targets, const ResultSink& sink) {
    const std::vector<Segment> segments = cut_segments(*program_);
    std::vector<std::shared_ptr<const NodeSet>> rows{std::move(targets)};
    while (rows.size() < segments.size()) {
      rows.push_back(std::make_shared<NodeSet>(with_neighbours(session_->graph, *rows.back(), session_->context)));
    }
    for (std::size_t level = segments.size(); level-- > 0;) {
      const std::string task = fmt::format("exact pass {} of {}", segments.size() - level, segments.size());
      compute(segments[level], rows[level], task, sink);
      std::erase_if(tables_, [&](const auto& table) { return !is_read_below(table.first, static_cast<int>(level)); });
    }
  }

 private:
  static constexpr std::size_t most_run_rows = 8192;

  /// One run of rows on its way through the device.
  struct Run {
    template <class Allocator>
    Run(Allocator& memory, const Segment& segment, std::size_t rows)
        : nodes{memory.template allocate<NodeId>(rows)},
          inputs{memory.template allocate<float>(rows * segment.input_width)},
          result{memory.template allocate<float>(rows * widest_result(segment))} {}

    Buffer<NodeId> nodes;
    Buffer<float> inputs;
    Buffer<float> result;
  };

  static std::size_t width_of(const Segment& segment, Segment::Link link) {
    return segment.program.ops[link.local].width;
  }

  static std::size_t widest_result(const Segment& segment) {
    std::size_t width = 0;
    for (const auto link : segment.results) width = std::max(width, width_of(segment, link));
    return width;
  }

  /// On the device; the host's side of a run is no larger.
  static std::size_t run_bytes(const Segment& segment, std::size_t rows) {
    return bytes_of<Run>(segment, rows) +
           bytes_of<Workspace<T>>(segment.program, BatchLimits{{rows}, {}}, Passes::forward);
  }

  static std::size_t stream_memory(const Segment& segment, std::size_t nodes, std::size_t stream_bytes) {
    std::size_t bytes = segment.results.size() * stream_bytes;
    for (const auto link : segment.stored) bytes += RowGatherer::bytes_for(width_of(segment, link), stream_bytes);
    for (const auto link : segment.aggregated) {
      bytes += StreamedAggregate::smallest_bytes(nodes, width_of(segment, link), stream_bytes);
    }
    return bytes;
  }

  [[nodiscard]] bool is_read_below(std::size_t index, int level) const {
    return std::ranges::any_of(program_->ops, [&](const Op& reader) {
      return reader.level < level && std::ranges::count(reader.operands, index) != 0;
    });
  }

  void compute(const Segment& segment, const std::shared_ptr<const NodeSet>& rows, std::string_view task,
               const ResultSink& sink) {
    Context& context = session_->context;
    D& device = session_->device;
    const std::size_t nodes = session_->graph.nodes();
    const std::size_t streams = stream_memory(segment, nodes, context.stream_bytes());
    const std::size_t run_memory = std::min(device_bytes_, minus_or_zero(context.arena.available(), streams) / 16);
    const std::size_t run_rows =
        first_where(2, std::min(most_run_rows, rows->size()) + 1,
                    [&](std::size_t count) { return run_bytes(segment, count) > run_memory; }) -
        1;
    const Run here{context.arena, segment, run_rows};
    const Run there{device, segment, run_rows};
    Executor<D> executor{device, segment.program, {{run_rows}, {}}, Passes::forward};

    const std::size_t spare = minus_or_zero(context.arena.available(), streams);
    std::deque<RowGatherer> stored;
    for (const auto link : segment.stored) stored.emplace_back(tables_.at(link.whole));
    std::map<std::size_t, Appender> results;
    for (const auto link : segment.results) {
      if (link.whole != program_->output) results.emplace(link.whole, PagedFile::scratch(context));
    }
    std::deque<StreamedAggregate> aggregates;
    for (const auto link : segment.aggregated) {
      const Op& op = program_->ops[link.whole];
      aggregates.emplace_back(session_->graph,
                              StreamedAggregate::Hop{op.how, tables_.at(op.operands[0]), rows.get(), degrees_.span()},
                              StreamedAggregate::smallest_bytes(nodes, op.width, context.stream_bytes()) +
                                  spare / segment.aggregated.size());
    }

    NodeCursor cursor{*rows};
    for (std::size_t done = 0; done < rows->size();) {
      const std::span<const NodeId> run = cursor.take(here.nodes.span());
      const auto columns_of = [&](Segment::Link link) {
        const Op& input = segment.program.ops[link.local];
        return Matrix<float>{here.inputs.data(), run.size(), segment.input_width}.column_range(input.first_column,
                                                                                               input.width);
      };
      for (std::size_t i = 0; i < stored.size(); ++i) stored[i].gather(run, columns_of(segment.stored[i]));
      for (std::size_t i = 0; i < aggregates.size(); ++i) aggregates[i].read(columns_of(segment.aggregated[i]));

      device.upload(std::span<const float>{here.inputs.first(run.size() * segment.input_width)}, there.inputs.data());
      Batch batch;
      batch.rows = {{there.nodes.first(run.size()), {}}};  // Only counted: nothing here draws a dropout mask.
      batch.features = {there.inputs.data(), run.size(), segment.input_width};
      executor.forward(batch, parameters_, std::nullopt);

      for (const auto link : segment.results) {
        const std::span<float> values = fetch(executor.value(link.local), there.result, here.result);
        if (link.whole == program_->output) {
          sink(run, {values.data(), run.size(), width_of(segment, link)});
        } else {
          results.at(link.whole).append(values);
        }
      }
      context.report({task, "rows", done += run.size(), rows->size()});
    }
    for (auto& [index, result] : results) tables_[index] = {result.finish(), program_->ops[index].width, rows};
  }

  std::span<float> fetch(Matrix<const T> value, const Buffer<float>& there, const Buffer<float>& here) const {
    const std::span<float> values = here.first(value.rows * value.columns);
    if constexpr (std::is_same_v<T, float>) {
      session_->device.download(value.data, values);
    } else {
      const Matrix<float> narrowed{there.data(), value.rows, value.columns};
      session_->device.gather(value, nullptr, narrowed);
      session_->device.download(there.data(), values);
    }
    return values;
  }

  Session<D>* session_;
  const Program* program_;
  const T* parameters_;
  std::size_t device_bytes_;
  Buffer<std::uint32_t> degrees_;
  std::map<std::size_t, RowTable> tables_;  // By the operation that made each.
};

}  // namespace capsule::detail
