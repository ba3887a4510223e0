// An exact reduction over edges, for tables that do not fit in memory. StreamedAggregate brings the edges, with the
// rows of both their ends; here a run of them at a time goes through the device, and is added to its targets. A sum
// or a maximum can be taken in any pieces, so a hub needs no more memory than any other node.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/segment_runner.hpp>
#include <capsule/infer/streamed_aggregate.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

template <Device D>
class StreamedMessages {
 public:
  using Tables = std::map<std::size_t, RowTable>;

  static std::size_t run_bytes(const Segment& messages, std::size_t edges) {
    return SegmentRunner<D>::bytes_for(messages, edges) + Arena::charge(4 * (edges + 1) * sizeof(std::uint32_t));
  }

  /// The least for its StreamedAggregate. A table may serve both ends.
  static std::size_t stream_bytes(const Program& whole, const Op& reduction, const Segment& messages, std::size_t nodes,
                                  std::size_t stream) {
    std::size_t width = reduction.width;
    for (const std::size_t table : messages.tables) width += whole.ops[table].width;
    return StreamedAggregate::smallest_bytes(nodes, 2 * width, stream, messages.tables.size() + 1);
  }

  StreamedMessages(Session<D>& session, const Program& whole, const Op& reduction, const Segment& messages,
                   const typename D::Scalar* parameters, std::size_t run_edges)
      : whole_{&whole},
        reduction_{&reduction},
        messages_{&messages},
        weighted_{session.graph.weighted()},
        cpu_{session.context},
        runner_{session, messages, parameters, run_edges},
        words_{session.context.arena.template allocate<std::uint32_t>(4 * (run_edges + 1))} {}
  StreamedMessages(const StreamedMessages&) = delete;  // Its hop points at it.
  StreamedMessages& operator=(const StreamedMessages&) = delete;
  ~StreamedMessages() = default;

  StreamedAggregate::Hop hop(const Tables& tables, const NodeSet& targets, std::span<const std::uint32_t> degrees) {
    const bool looped = whole_->edges_of(*reduction_) == spaces::looped_edges;
    StreamedAggregate::Hop hop{
        Aggregation::sum,
        {},
        &targets,
        degrees,
        {reduction_->width, {looped, looped}, {}, reduction_->is<ops::MaxEdges>(), [this](const WindowEdges& window) {
           add(window);
         }}};
    std::map<std::pair<bool, std::size_t>, std::size_t> first_columns;
    std::array<std::size_t, 2> widths{};
    const auto place = [&](bool of_sources, std::size_t table) {
      const auto [found, is_new] = first_columns.emplace(std::pair{of_sources, table}, widths.at(of_sources));
      if (is_new)
        widths.at(of_sources) +=
            (of_sources ? hop.sources : hop.rule.target_tables).emplace_back(tables.at(table)).width;
      return found->second;
    };
    if (reduction_->is<ops::WeightedSum>()) place(true, reduction_->operands.front());
    for (const auto link : messages_->stored) {
      const Op& op = whole_->ops[link.whole];
      const bool is_weight = op.is<ops::EdgeWeights>();
      hop.rule.edges.weighted = hop.rule.edges.weighted || (is_weight && weighted_ && !op.as<ops::EdgeWeights>()->ones);
      first_columns_.push_back(is_weight ? 0 : place(op.is<ops::AtSources>(), op.operands.front()));
    }
    return hop;
  }

 private:
  [[nodiscard]] std::size_t room() const { return runner_.nodes().size(); }
  // For each edge of a run: its source's row in the window, its place in the block, its target's row, and a scratch
  // word. Then, for each target of the run, where its edges start.
  [[nodiscard]] std::uint32_t* sources() const { return runner_.nodes().data(); }
  [[nodiscard]] std::uint32_t* places() const { return words_.data(); }
  [[nodiscard]] std::uint32_t* targets() const { return places() + room(); }
  [[nodiscard]] std::uint32_t* scratch() const { return targets() + room(); }
  [[nodiscard]] std::uint32_t* offsets() const { return scratch() + room(); }

  void add(const WindowEdges& window) {
    std::size_t first = 0;
    std::uint32_t count = 0;
    const auto flush = [&](std::size_t end) {
      offsets()[end - first] = count;
      if (count != 0) add_run(window, window.results.row_range(first, end - first), std::exchange(count, 0));
    };
    for (std::size_t row = 0; row < window.results.rows; ++row) {
      if (row - first == room()) {
        flush(row);
        first = row;
      }
      offsets()[row - first] = count;
      for (std::uint32_t edge = window.edges.begins[row]; edge < window.edges.ends[row]; ++edge) {
        if (count == room()) {
          flush(row + 1);
          first = row;
          offsets()[0] = 0;
        }
        sources()[count] = window.edges.columns[edge];
        places()[count] = edge;
        targets()[count++] = static_cast<std::uint32_t>(row);
      }
    }
    flush(window.results.rows);
  }

  void add_run(const WindowEdges& window, Matrix<float> results, std::size_t count) {
    for (std::size_t i = 0; i < messages_->stored.size(); ++i) {
      const Op& op = whole_->ops[messages_->stored[i].whole];
      const Matrix<float> columns = messages_->columns_of(messages_->stored[i], runner_.inputs(count));
      if (op.is<ops::AtSources>()) {
        cpu_.gather(window.sources.column_range(first_columns_[i], op.width), sources(), columns);
      } else if (op.is<ops::AtTargets>()) {
        cpu_.gather(window.targets.column_range(first_columns_[i], op.width), targets(), columns);
      } else {
        const float* const weights = !op.as<ops::EdgeWeights>()->ones ? window.edges.values : nullptr;
        for (std::size_t edge = 0; edge < count; ++edge)
          columns(edge, 0) = weights == nullptr ? 1 : weights[places()[edge]];
      }
    }
    runner_.run(count);
    const Matrix<const float> values = runner_.fetch(messages_->results.front());
    if (reduction_->is<ops::WeightedSum>()) return add_heads(window.sources, values, results);

    const bool maximum = reduction_->is<ops::MaxEdges>();
    cpu_.for_each(results.rows, [=, starts = offsets()](std::size_t row) {
      for (std::uint32_t edge = starts[row]; edge < starts[row + 1]; ++edge) {
        for (std::size_t c = 0; c < results.columns; ++c) {
          results(row, c) = maximum ? std::max(results(row, c), values(edge, c)) : results(row, c) + values(edge, c);
        }
      }
    });
  }

  // The rows that are weighed are the first of the source tables.
  void add_heads(Matrix<const float> rows, Matrix<const float> weights, Matrix<float> results) {
    const std::size_t width = results.columns / weights.columns;
    const Matrix<float> of_head{reinterpret_cast<float*>(scratch()), weights.rows, 1};
    for (std::size_t head = 0; head < weights.columns; ++head) {
      for (std::size_t edge = 0; edge < weights.rows; ++edge) of_head(edge, 0) = weights(edge, head);
      const Matrix<float> out = results.column_range(head * width, width);
      cpu_.aggregate(SparseRows<float>{offsets(), offsets() + 1, sources(), of_head.data},
                     rows.column_range(head * width, width), {out, out});
    }
  }

  const Program* whole_;
  const Op* reduction_;
  const Segment* messages_;
  bool weighted_;
  Cpu cpu_;
  SegmentRunner<D> runner_;
  Buffer<std::uint32_t> words_;
  std::vector<std::size_t> first_columns_;  // Of each input, among the rows of its end.
};

}  // namespace capsule::detail
