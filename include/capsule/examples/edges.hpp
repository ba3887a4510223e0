// The rows of a table of edges that has labels, such as payments. The store has a node for each, with the row's
// features, which hears the row's two ends and is heard by none. So every method trains on them as on nodes, and only
// what the user is told differs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#include <capsule/core/error.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

class LabelledEdges : public ScoredExamples {
 public:
  explicit LabelledEdges(const TaskSetup& setup) : ScoredExamples{setup} {
    noun = "edge";
    traits.size_name = "the lower degree of an edge's ends";
    traits.batches_know_sizes = false;
  }

  [[nodiscard]] std::size_t scoring_bytes(const Graph& graph, std::size_t stream_bytes) const override {
    return ScoredExamples::scoring_bytes(graph, stream_bytes) + Degrees::bytes_for(without_edge_examples(graph));
  }

  [[nodiscard]] std::size_t predict(const Scorer& scorer, const fs::path& path,
                                    const PredictOptions& options) const override {
    require(options.pairs.empty(), "a model of labels on edges predicts for the rows of a store's table, not for pairs",
            "leave out `PredictOptions::pairs`; add new rows with update, or import them with `ImportOptions::like`");
    return ScoredExamples::predict(scorer, path, options);
  }

 private:
  /// Little is known of an edge if little is known of either end.
  [[nodiscard]] SizeOf sizes(const Scorer& scorer) const override {
    Context& context = scorer.context();
    const auto degrees = std::make_shared<const Degrees>(without_edge_examples(scorer.graph()), context);
    const auto ends = std::make_shared<EdgeEnds>(scorer.graph(), context, context.stream_bytes());
    return [degrees, ends](NodeId example) {
      const auto [source, target] = ends->of(example);
      return std::min((*degrees)[source], (*degrees)[target]);
    };
  }

  [[nodiscard]] PredictedRows predicted_rows(const Graph& graph, bool /*embeddings*/) const override {
    return {{own_nodes(graph), graph.nodes()}, RowNames::By::edge};
  }
};

}  // namespace capsule::detail
