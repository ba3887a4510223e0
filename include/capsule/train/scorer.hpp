// Evaluation and prediction: exact inference, and what is done with its rows.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/io/predictions.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/cross_entropy.hpp>
#include <capsule/nn/passes.hpp>
#include <capsule/plan/first_hop.hpp>
#include <capsule/train/inference.hpp>
#include <capsule/train/weights.hpp>

namespace capsule {

/// Over no nodes, both figures are NaN.
struct Evaluation {
  double accuracy = 0;
  double loss = 0;
};

struct PredictOptions {
  std::optional<Split> split{};     ///< Only these nodes, in the graph's order.
  std::span<const NodeId> nodes{};  ///< Only these, in this order. With neither: every node.
  bool embeddings = false;          ///< The last layer's input, in place of the classes' probabilities.
};

namespace detail {

template <Device D>
class Scorer {
 public:
  struct Needs {
    std::size_t device_bytes = 0;
    std::function<std::size_t(std::size_t)> host_bytes;
  };

  /// `held_bytes` is what the device holds besides.
  Scorer(Session<D>& session, const Program& recording, Weights<D>& weights, std::size_t held_bytes)
      : session_{&session}, recording_{&recording}, weights_{&weights}, held_bytes_{held_bytes} {}

  /// The least that any evaluation or prediction takes, beside the weights.
  static Needs needs(const Program& recording, std::size_t nodes) {
    Needs most;
    std::vector<Program> programs;
    for (const Program& variant : {recording, up_to_embedding(recording)}) {
      programs.push_back(compile(variant));
      programs.push_back(compile(fold_first_hop(variant)));
    }
    for (const Program& program : programs) {
      most.device_bytes = std::max(most.device_bytes, Inference<D>::smallest_device_bytes(program));
    }
    most.host_bytes = [=](std::size_t stream_bytes) {
      std::size_t bytes = 0;
      for (const Program& program : programs) {
        bytes = std::max(bytes, Inference<D>::smallest_host_bytes(program, nodes, stream_bytes));
      }
      return bytes + 3 * NodeSet::bytes_for(nodes);  // One for each split.
    };
    return most;
  }

  /// One pass serves all the splits.
  std::vector<Evaluation> evaluate(std::span<const Split> splits) {
    auto targets = std::make_shared<NodeSet>(context().arena, graph().nodes());
    std::vector<NodeSet> members;
    for (const Split split : splits) targets->insert(members.emplace_back(nodes_of(split)));
    targets->count();

    std::vector<Evaluation> totals(splits.size());
    LabelScan labels{graph(), context()};
    infer(*recording_, targets, [&](std::span<const NodeId> nodes, Matrix<float> logits) {
      for (std::size_t row = 0; row < nodes.size(); ++row) {
        const auto label = static_cast<std::size_t>(labels.at(nodes[row]));
        const Softmax<float> softmax{logits.row(row), logits.columns};
        for (std::size_t i = 0; i < splits.size(); ++i) {
          if (!members[i].contains(nodes[row])) continue;
          totals[i].accuracy += softmax.best == label ? 1 : 0;
          totals[i].loss += softmax.log_total - logits(row, label);
        }
      }
    });
    for (std::size_t i = 0; i < splits.size(); ++i) {
      const double count = members[i].size() == 0 ? std::nan("") : static_cast<double>(members[i].size());
      totals[i] = {totals[i].accuracy / count, totals[i].loss / count};
    }
    return totals;
  }

  /// Returns the number of rows written.
  std::size_t predict(const fs::path& path, const PredictOptions& options) {
    const auto list = context().arena.reserve(options.nodes.size(), sizeof(NodeId));  // It can rival the budget.
    const auto targets = std::make_shared<const NodeSet>(targets_of(options));
    const Program recording = options.embeddings ? up_to_embedding(*recording_) : *recording_;
    const std::size_t width = recording.ops[recording.output].width;
    const std::size_t rows = options.nodes.empty() ? targets->size() : options.nodes.size();
    PredictionFile file{path, graph(), rows, width, options.embeddings};

    // Results come in ascending order; for any other, they wait in scratch.
    session_->cache.prepare();
    std::optional<Appender> waiting;
    if (std::ranges::adjacent_find(options.nodes, std::greater_equal{}) != options.nodes.end()) {
      waiting.emplace(PagedFile::scratch(context()));
    }
    NodeNames ids{graph(), context(), context().stream_bytes()};
    infer(recording, targets, [&](std::span<const NodeId> nodes, Matrix<float> values) {
      for (std::size_t index = 0; index < nodes.size(); ++index) {
        const std::span<float> row{values.row(index), width};
        if (!options.embeddings) to_probabilities(row);
        waiting ? waiting->append(row) : file.add(ids, nodes[index], row);
      }
    });
    if (waiting) add_in_order(options.nodes, {waiting->finish(), width, targets}, file);
    file.publish();
    return rows;
  }

 private:
  [[nodiscard]] const Graph& graph() const { return session_->graph; }
  [[nodiscard]] Context& context() const { return session_->context; }

  void add_in_order(std::span<const NodeId> nodes, const RowTable& table, PredictionFile& file) const {
    const bool fits =
        table.extent.bytes + RowGatherer::bytes_for(table.width, context().stream_bytes()) + 4 * page_bytes <=
        context().arena.available();
    const Buffer<float> rows = fits ? load<float>(table.extent) : context().arena.template allocate<float>(table.width);
    RowGatherer disk{table};
    NodeNames ids{graph(), context(), context().arena.available()};
    for (std::size_t done = 0; done < nodes.size(); ++done) {
      if (!fits) disk.gather(nodes.subspan(done, 1), {rows.data(), 1, table.width});
      file.add(ids, nodes[done],
               rows.span().subspan(fits ? table.position(nodes[done]) * table.width : 0, table.width));
      if (done % 4096 == 0) context().report({"writing", "rows", done, nodes.size()});
    }
  }

  static void to_probabilities(std::span<float> logits) {
    const Softmax<float> softmax{logits.data(), logits.size()};
    for (float& logit : logits) logit = std::exp(logit - softmax.log_total);
  }

  [[nodiscard]] NodeSet nodes_of(Split split) const {
    return read_node_set(open_column(graph(), name_of(split), context()), graph().nodes());
  }

  [[nodiscard]] NodeSet targets_of(const PredictOptions& options) const {
    if (options.split && !options.nodes.empty()) throw Error{"both a split and nodes are named", "give one of them"};
    if (options.split) return nodes_of(*options.split);
    NodeSet targets{context().arena, graph().nodes()};
    if (options.nodes.empty()) targets.insert_all();
    for (const NodeId node : options.nodes) {
      if (node >= graph().nodes()) {
        throw Error{fmt::format("the graph has no node {}", node),
                    fmt::format("give ids from 0 to {}", graph().nodes() - 1)};
      }
      targets.insert(node);
    }
    targets.count();
    return targets;
  }

  /// The program's input tables, if the cache has those that are aggregates, for every node.
  [[nodiscard]] std::optional<std::vector<RowTable>> open_inputs(const Program& program) const {
    std::vector<RowTable> tables;
    for (const InputTable input : program.inputs) {
      const std::optional<Aggregation> how = aggregation_of(input);
      auto table = how ? open_first_hop(graph(), first_hop_entry(session_->cache, *how), context())
                       : open_stored(graph(), input, context());
      if (!table) return std::nullopt;
      tables.push_back(std::move(*table));
    }
    return tables;
  }

  void infer(const Program& recording, std::shared_ptr<const NodeSet> targets, const ResultSink& sink) {
    if (targets->size() == 0) return;
    const ResultSink checked = [&](std::span<const NodeId> nodes, Matrix<float> values) {
      for (std::size_t row = 0; row < nodes.size(); ++row) {
        if (std::all_of(values.row(row), values.row(row) + values.columns, [](float x) { return std::isfinite(x); }))
          continue;
        throw Error{fmt::format("the model's output for node {} is not a finite number", nodes[row]),
                    "train again with a lower --lr, or scale the features down"};
      }
      sink(nodes, values);
    };
    session_->cache.prepare();
    const std::size_t device_bytes = session_->device_room() - held_bytes_;
    for (const Program& program : {compile(fold_first_hop(recording)), compile(recording)}) {
      const auto inputs = open_inputs(program);
      if (!inputs) continue;
      return Inference<D>{*session_, program, *inputs, weights_->data(), device_bytes}.run(std::move(targets), checked);
    }
  }

  Session<D>* session_;
  const Program* recording_;
  Weights<D>* weights_;
  std::size_t held_bytes_;
};

}  // namespace detail
}  // namespace capsule
