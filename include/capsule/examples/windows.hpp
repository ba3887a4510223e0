// The examples of a series. Example t has the steps before t as its input, and those from t on as its targets. It has
// a row for each node.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <capsule/core/moments.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/small_graphs/graph_batches.hpp>
#include <capsule/methods/small_graphs/graph_columns.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class Windows final : public WholeGraphs {
 public:
  Windows(const TaskSetup& setup, std::size_t length) : WholeGraphs{setup, stored::series, length} {
    noun = "time step";
    traits.needs_capsules = {"cuts up one large graph, and a forecast takes the graph whole"};
    traits.scales_features = false;  // The task standardises the series.
    traits.labels = stored::series;
  }

  [[nodiscard]] std::size_t rows_each(const Graph& graph) const override { return graph.nodes(); }
  void describe(std::map<std::string, std::string>& settings) const override {
    settings["window"] = std::to_string(input_width);
  }

  [[nodiscard]] GraphsSize room_for(const Graph& graph, std::size_t count) const override {
    return {count, count * graph.nodes(), count * graph.edges()};
  }
  /// A recurrent model keeps hundreds of matrices, and a CPU is quickest while each fits its cache.
  [[nodiscard]] std::size_t most_in_batch(const HostSession& session) const override {
    const Graph& graph = session.graph;
    const std::size_t rows = session.costs.shares_host_memory ? 2048 : 1U << 20U;
    return std::max<std::size_t>(std::min(rows / graph.nodes(), (1U << 30U) / (graph.edges() + 1)), 1);
  }
  [[nodiscard]] std::size_t reads_an_epoch() const override { return input_width + shape.label_words; }
  [[nodiscard]] std::size_t reading_bytes(const Graph& graph) const override { return 4 * graph.nodes(); }
  [[nodiscard]] std::size_t scoring_bytes(const Graph& graph, std::size_t stream_bytes) const override {
    return WholeGraphs::scoring_bytes(graph, stream_bytes) + 4 * graph.nodes() * (2 * task->width + 3) + stream_bytes;
  }

  std::pair<std::uint64_t, std::size_t> nodes_of(const Graph& graph, GraphColumns& /*columns*/,
                                                 NodeId /*example*/) const override {
    return {0, graph.nodes()};
  }

  /// A gap repeats the value before it in the window, and with none it is the mean.
  void read_inputs(GraphColumns& columns, const RowTable& /*features*/, NodeId example,
                   Matrix<float> out) const override {
    std::vector<float> values(out.rows, gap);
    for (std::size_t column = 0; column < input_width; ++column) {
      if (const std::size_t step = example + column; step >= input_width)
        columns.at(stored::series).read((step - input_width) * out.rows, std::span{values});
      for (std::size_t node = 0; node < out.rows; ++node)
        out(node, column) = standardised(values[node], column == 0 ? 0 : out(node, column - 1));
    }
  }

  /// Steps beyond the example's own split are gaps, so that nothing is learned from a later one.
  void read_labels(const Graph& graph, ColumnWindow& series, NodeId example,
                   std::span<std::int32_t> words) const override {
    std::size_t end = 0;
    for (const Split split : {Split::train, Split::val, Split::test}) end += end <= example ? graph.size(split) : 0;
    std::vector<float> values(graph.nodes());
    for (std::size_t ahead = 0; ahead < shape.label_words; ++ahead) {
      std::ranges::fill(values, gap);
      if (example + ahead < end) series.read((example + ahead) * values.size(), std::span{values});
      for (std::size_t node = 0; node < values.size(); ++node)
        words[node * shape.label_words + ahead] = std::bit_cast<std::int32_t>(values[node]);
    }
  }

  /// One scale serves all nodes and steps ahead.
  [[nodiscard]] std::vector<Moments> survey(const Graph& graph, Context& context) const override {
    Moments all;
    const std::size_t bytes = graph.size(Split::train) * graph.nodes() * sizeof(float);
    for (Scanner series{open_column(graph, stored::series, context).part(0, bytes)}; !series.done();) {
      if (const auto value = series.read<float>(); !std::isnan(value)) all.add(value);
    }
    std::vector<Moments> each(task->width, all);
    return each;
  }

  [[nodiscard]] std::size_t predict(const Scorer& scorer, const fs::path& path,
                                    const PredictOptions& options) const override {
    require(!options.split, "a forecast is of the steps after the series, not of a split",
            "leave out `PredictOptions::split`");
    return WholeGraphs::predict(scorer, path, options);
  }

 private:
  static constexpr float gap = std::numeric_limits<float>::quiet_NaN();

  [[nodiscard]] float standardised(float value, float in_a_gap) const {
    return std::isnan(value) ? in_a_gap : (value - task->constants.front()) / task->constants.back();
  }

  /// The trivial answer is each node's latest value in the window.
  void score(const Outcome& outcome, Scoreboards& boards) const override {
    const std::size_t width = task->width;
    std::vector<float> latest(outcome.label.size() / width);
    std::vector<float> values(latest.size());
    for (std::size_t step = minus_or_zero(outcome.example, input_width); step < outcome.example; ++step) {
      outcome.labels->read(step * values.size(), std::span{values});
      for (std::size_t node = 0; node < values.size(); ++node) latest[node] = standardised(values[node], latest[node]);
    }
    for (NodeId node = 0; node < latest.size(); ++node) {
      values.assign(width, latest[node]);
      WholeGraphs::score({node, outcome.output.subspan(node * width, width), outcome.label.subspan(node * width, width),
                          values, outcome.labels, outcome.sizes},
                         boards);
    }
  }

  // A prediction is a node's steps after the series.
  [[nodiscard]] PredictionFile::Form form() const override { return PredictionFile::Form::steps; }
  [[nodiscard]] PredictedRows predicted_rows(const Graph& graph, bool /*embeddings*/) const override {
    return {{0, graph.nodes()}};
  }
  void infer_rows(const Scorer& scorer, const Program& program, const Targets& targets,
                  const ResultSink& sink) const override {
    const auto next = static_cast<NodeId>(scorer.graph().steps());
    scorer.infer(program, scorer.set_of({&next, 1}, next + std::size_t{1}), [&](auto /*step*/, Matrix<float> all) {
      const std::size_t width = program.output_width();
      targets->for_each([&](NodeId node) { sink({&node, 1}, {all.data + node * width, 1, width}); });
    });
  }
};

}  // namespace capsule::detail
