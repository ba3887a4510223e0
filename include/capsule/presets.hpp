// The models that the command names, and what it chooses for a store when it is told nothing else.
//
//   auto [model, options, method] = preset_for(graph, ModelKind::gcn);
//   options.memory = 512_MiB;
//   OutOfCoreTrainer trainer{graph, model, options, method};
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/reach.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/layers/dcrnn.hpp>
#include <capsule/nn/layers/embedding.hpp>
#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/layers/pna.hpp>
#include <capsule/nn/layers/relations.hpp>
#include <capsule/nn/layers/topological.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/pretrain/networks.hpp>

namespace capsule {

enum class ModelKind : std::uint8_t {
  sage,
  gcn,
  gat,
  gatv2,
  gin,
  dcrnn,
  unignn,
  scn,
  cwn,
  mdgmix,
  gine,
  rgcn,
  rgat,
  pna,
  lightgcn,
  embedding
};

namespace detail {

/// Into one type: so many that a row with a block for each would be mostly zeros.
inline bool has_many_relations(const Types* types) { return types != nullptr && types->most_incoming() > 16; }

/// Some nodes of its one graph have only features of import's making. With times, a row would know its node's future
/// in training, and not afterwards.
inline bool lacks_features(const Graph& graph) {
  if (graph.has_times() || graph.graphs() != 0 || graph.steps() != 0) return false;
  return graph.is_typed() ? std::ranges::any_of(types_of(graph)->nodes, &Types::Node::is_featureless)
                          : store_of(graph).bundle.has("made_features");
}

/// The plainest that reads all that the store has.
inline ModelKind model_for(const Graph& graph, std::optional<TaskKind> task) {
  if (graph.steps() != 0) return ModelKind::dcrnn;
  if (graph.has_times()) return ModelKind::pna;  // Ages are features of the edges.
  const bool has_features = node_types(graph).empty() && !store_of(graph).bundle.has("made_features");
  if (task == TaskKind::link && is_for_links(graph) && !has_features) {
    const auto reverses = reverse_relations(graph);
    const bool smooths = given_relations(graph).size() == 1 && (!graph.is_typed() || reverses.front());
    return smooths ? ModelKind::lightgcn : ModelKind::embedding;
  }
  if (graph.edge_feature_width() != 0 && graph.graphs() == 0 && (graph.is_typed() || task != TaskKind::link))
    return ModelKind::pna;
  return has_many_relations(types_of(graph)) ? ModelKind::rgcn : ModelKind::sage;
}

/// Enough to reach every table, as far as a sample that grows with each hop can bear.
inline std::size_t layers_for(const Graph& graph, std::size_t usual) {
  const std::size_t most = graph.has_times() ? 2 : 4;  // Examples with times share no rows.
  const std::size_t to_ends = labels_edges(graph) ? 1 : 0;
  std::size_t layers = usual + to_ends;
  for (const TableReach& table : reach_of_tables(*types_of(graph))) {
    if (table.hops <= most + to_ends) layers = std::max(layers, table.hops);
  }
  return layers;
}

}  // namespace detail

/// A model whose kind is chosen at run time. Each kind reads the members that its own type has.
struct StockModel {
  ModelKind kind = ModelKind::sage;
  std::size_t layers = 3;
  std::size_t hidden = 256;
  std::optional<std::size_t> outputs{};  ///< Of a forecast, its horizon. Nothing: `hidden`, as links want.
  float dropout = 0.5F;
  Norm norm = Norm::none;
  bool residual = false;
  std::optional<Reduce> pool{};  ///< From nodes to graphs, followed by a linear head.
  Reduce aggregator = Reduce::mean;
  bool weighted = false;
  std::size_t heads = 4;
  float attention_dropout = 0;
  std::size_t hops = 2;
  bool edge_features = false;  ///< Let a GAT, an RGAT or a PNA see them. A GINE always does.
  std::size_t bases = 0;       ///< Of an R-GCN. Zero, or no fewer than the relations: each has a map of its own.
  std::size_t row_width = 0;   ///< Of an Embedding that is added to a linear map of the features. Zero: none.

  /// And of nothing else.
  [[nodiscard]] bool is_of_rows() const { return kind == ModelKind::lightgcn || kind == ModelKind::embedding; }

  [[nodiscard]] Value forward(Value x) const {
    if (is_of_rows()) return on_nodes(x, hidden);
    if (row_width != 0) x = linear(x, row_width, {"encoder"}) + Embedding{row_width}.forward(x);
    if (row_width != 0 && kind != ModelKind::pna) x = capsule::dropout(relu(x), dropout);
    if (const auto types = recorder_of(x).program.types; types && kind != ModelKind::pna) return on_types(x, *types);
    if (!pool) return on_nodes(x, outputs.value_or(hidden));
    const Value graphs = capsule::pool(relu(on_nodes(x, hidden)), *pool);
    return linear(capsule::dropout(graphs, dropout), outputs.value_or(hidden), {"head"});
  }

  /// Empty unless it has values on cells.
  [[nodiscard]] AnyLifting lifting() const {
    if (kind == ModelKind::unignn) return NeighbourhoodLifting{};
    if (kind == ModelKind::scn) return CliqueLifting{};
    return kind == ModelKind::cwn ? AnyLifting{CycleLifting{}} : AnyLifting{};
  }

 private:
  /// The types' own columns first become rows of one width. Narrow ones need not for a SAGE, whose first hop is then
  /// computed once.
  [[nodiscard]] Value on_types(Value x, const detail::Types& types) const {
    if (row_width == 0 && (kind != ModelKind::sage || types.most_incoming() * types.widest() > 512))
      x = capsule::dropout(relu(linear(x, hidden, {"encoder"})), dropout);
    {
      const detail::InScope scope{recorder_of(x)};
      scope->merges = kind == ModelKind::gcn || kind == ModelKind::mdgmix || lifting().lift;
      x = detail::apply_norm("norm", norm, on_nodes(x, hidden));
    }
    recorder_of(x).program.embedding = index_of(x = relu(x));
    return linear(capsule::dropout(x, dropout), outputs.value_or(hidden), {"head"});
  }

  [[nodiscard]] Value on_nodes(Value x, std::size_t width) const {
    const detail::Types* const types = recorder_of(x).program.types.get();
    const auto stack = [&]<class Conv>(Conv conv) {
      // No relation has self loops, so attention alone would lose a node's own row.
      const bool adds_input = residual || (types != nullptr && requires { conv.heads; });
      return Stack<Conv>{layers, hidden, width, dropout, norm, adds_input, conv}.forward(x);
    };
    switch (kind) {
      case ModelKind::sage: break;
      case ModelKind::gcn: return stack(GcnConv{.weighted = weighted});
      case ModelKind::gat:
        return stack(GatConv{.heads = heads, .dropout = attention_dropout, .edge_features = edge_features});
      case ModelKind::gatv2:
        return stack(Gatv2Conv{.heads = heads, .dropout = attention_dropout, .edge_features = edge_features});
      case ModelKind::gin: return stack(GinConv{});
      case ModelKind::gine: return stack(GineConv{});
      case ModelKind::rgcn:
        return stack(RgcnConv{.bases = types != nullptr && bases < types->relations.size() ? bases : 0});
      case ModelKind::rgat:
        return stack(RgatConv{.heads = heads, .dropout = attention_dropout, .edge_features = edge_features});
      case ModelKind::pna:
        return Pna{layers, hidden, width, dropout, edge_features, detail::has_many_relations(types)}.forward(x);
      case ModelKind::lightgcn: return LightGcn{layers, width}.forward(x);
      case ModelKind::embedding: return Embedding{width}.forward(x);
      case ModelKind::dcrnn: return Dcrnn{width, layers, hidden, hops}.forward(x);
      case ModelKind::unignn: return UniGnn{layers, hidden, width, dropout}.forward(x);
      case ModelKind::scn: return Scn{layers, hidden, width, dropout}.forward(x);
      case ModelKind::cwn: return Cwn{layers, hidden, width, dropout}.forward(x);
      case ModelKind::mdgmix: return PromptedClassifier{hidden, width}.forward(x);
    }
    return stack(SageConv{.reduce = aggregator});
  }
};

struct Preset {
  StockModel model{};
  Options options{};
  AnyMethod method{};
};

namespace detail {

inline Preset preset_of_rows(const Graph& graph, ModelKind kind) {
  const bool has_relations = given_relations(graph).size() > 1;
  const StockModel model{.kind = kind, .layers = LightGcn{}.layers, .hidden = has_relations ? 256U : 64U, .dropout = 0};
  Options options{.learning_rate = 0.01F, .task = TaskKind::link, .link = {.negatives = has_relations ? 512U : 256U}};
  if (has_relations) options.batch_size = 256;
  if (kind == ModelKind::lightgcn) options.rows.learning_rate = 0.3F;  // Smoothing damps each step.
  return {model, options};
}

}  // namespace detail

/// With no `kind`, one that suits the store; docs/defaults.md says which. With no `task`, the one that suits the
/// labels.
inline Preset preset_for(const Graph& graph, std::optional<ModelKind> kind = {}, std::optional<TaskKind> task = {}) {
  const bool is_series = graph.steps() != 0;
  task = detail::kind_for(graph, {.task = task});
  StockModel model{.kind = kind.value_or(detail::model_for(graph, task))};
  Options options{.task = task};
  if (model.is_of_rows()) return detail::preset_of_rows(graph, model.kind);
  if (task != TaskKind::link) model.outputs = is_series ? Dcrnn{}.horizon : std::max<std::size_t>(graph.outputs(), 1);
  if (graph.graphs() != 0) model.pool = Reduce::sum;
  model.edge_features =
      (graph.edge_feature_width() != 0 || graph.has_times()) &&
      (model.kind == ModelKind::gat || model.kind == ModelKind::gatv2 || model.kind == ModelKind::gine ||
       model.kind == ModelKind::rgat || model.kind == ModelKind::pna);
  // Its sums grow with the degree at every layer, and unless they are normalised its first steps kill its ReLUs.
  if (model.kind == ModelKind::gine) model.norm = Norm::batch;
  if (is_series) options.batch_size = 64;
  // An example with a time is hundreds of rows, so a smaller step costs no speed.
  if (graph.has_times() && graph.size(Split::train) < 1'000'000) options.batch_size = 256;

  const auto shape_as = [&](const auto& usual, float learning_rate) {
    model.layers = usual.layers;
    model.hidden = usual.hidden;
    options.learning_rate = learning_rate;
  };
  if (model.kind == ModelKind::unignn) shape_as(UniGnn{}, 0.001F);
  if (model.kind == ModelKind::scn) shape_as(Scn{}, 0.001F);
  if (model.kind == ModelKind::cwn) shape_as(Cwn{}, 0.001F);
  if (model.kind == ModelKind::dcrnn) {
    shape_as(Dcrnn{}, 0.01F);
    model.dropout = 0;
  }
  const bool has_layers = !model.lifting().lift && model.kind != ModelKind::mdgmix;  // That are one hop each.
  if (model.kind == ModelKind::pna) {
    // Its work grows with the square of its width, for every edge. So it is wide only where there is much to carry.
    shape_as(Pna{.hidden = std::max(graph.feature_width(), graph.outputs()) > 32 ? 64U : 32U}, options.learning_rate);
    model.dropout = 0.1F;
  } else if (graph.is_typed() && has_layers) {
    shape_as(StockModel{.layers = 2, .hidden = 64}, options.learning_rate);
    model.norm = Norm::layer;
  }
  if (model.kind == ModelKind::rgcn && graph.is_typed() && detail::types_of(graph)->relations.size() > 256)
    model.bases = 16;  // Else a layer has over a million weights.
  if (graph.is_typed() && has_layers && task != TaskKind::link) model.layers = detail::layers_for(graph, model.layers);
  if (has_layers && detail::lacks_features(graph)) model.row_width = std::min<std::size_t>(model.hidden, 64);
  if (!model.lifting().lift) return {model, options};
  options.mix = 4;  // Few, large clusters cut fewer cells.
  return {model, options, Clusters<AnyPartitioner>{.lifting = model.lifting()}};
}

/// With Ag2m, DD-AG2m on one level and 2DD-AG2m on two.
inline Decomposition decomposition_for(const Graph& graph, std::size_t levels, std::size_t ranks = 1) {
  const std::size_t subdomains = ranks == 1 ? 5 : std::min(ranks, detail::most_subdomains);
  if (levels == 1) return {.subdomains = subdomains};
  return {.subdomains = subdomains, .coarsening = graph.graphs() != 0 ? 2U : 4U, .global_steps = 10};
}

}  // namespace capsule
