// Fits a pre-trained encoder to a new graph, from a few labelled nodes of each class. The encoder stays as it is: what
// is learnt is one weight for each source, and a prototype for each class.
//
//   const Adaptation found = adapt(encoder, graph, {.shots = 5});
//   OutOfCoreTrainer trainer{graph, found.model};
//   trainer.set_weights(found.weights);
//   trainer.predict("classes.csv");
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/names.hpp>
#include <capsule/infer/first_hop.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/plan/edge_overlay.hpp>
#include <capsule/pretrain/pretrain.hpp>
#include <capsule/pretrain/prompt.hpp>
#include <capsule/pretrain/support.hpp>

namespace capsule {

/// All but the scores are of the first draw.
struct Adaptation {
  PromptedClassifier model;
  std::vector<float> weights{};
  std::vector<float> source_weights{};
  std::vector<NodeId> support{};     ///< The nodes that were drawn, class by class.
  std::vector<Evaluation> scores{};  ///< For each draw, on all other labelled nodes.
};

namespace detail {

class Adapter {
 public:
  Adapter(const Encoder& encoder, const Graph& graph, const AdaptOptions& options)
      : encoder_{&encoder},
        options_{options},
        session_{suited(graph), with_shared_options(Options{}, options)},
        model_{encoder.hidden, graph.classes()},
        weights_{record_model(model_, graph.feature_width())},
        folded_{scores_} {
    require_budget();
    count_classes();
    ParameterSet frozen{record_model(MixEncoder{encoder.hidden}, aligned_width)};
    if (frozen.values.size() != encoder.weights.size() || encoder.sources() == 0)
      throw Error{"the encoder's weights do not fit its width", encoder_kind.remedy};
    frozen.values = encoder.weights;
    weights_.copy_from(frozen);
    if (has_self_loops(graph))
      session_.graph = EdgeOverlay{std::nullopt, StoredLoops::dropped}.apply(graph, session_.cache, context());
    align();
  }

  Adaptation run() {
    Adaptation result{model_};
    for (std::size_t draw = 0; draw < options_.draws; ++draw) {
      const Random random = Random{session_.options.seed, Purpose::shots}[draw];
      const std::vector<NodeId> support = draw_support(random[0]);
      const std::vector<float> source_weights = fit(support, random[1]);
      if (draw == 0) result = {model_, weights_.values, source_weights, support};
      result.scores.push_back(score_all_but(support));
      context().report({"adapting", "draws", draw + 1, options_.draws});
    }
    return result;
  }

 private:
  static constexpr std::size_t steps_between_statistics = 50;
  static constexpr std::size_t least_neighbours = 16;

  static Graph suited(const Graph& graph) {
    require_no_times(graph, "given to an encoder, which would show an example its future");
    require_nodes_as_examples(graph, "given to an encoder", "give the nodes of one graph");
    require_untyped(graph, "given to an encoder, which knows one of each", "import one table of nodes, with no schema");
    if (graph.classes() >= 2) return graph;
    throw Error{fmt::format("{} does not give its nodes one class each, of two or more", graph.path().string()),
                "import it with a few labelled nodes of each class"};
  }

  [[nodiscard]] const Graph& graph() const { return session_.graph; }
  [[nodiscard]] Context& context() { return session_.context; }
  [[nodiscard]] std::size_t classes() const { return model_.outputs; }
  [[nodiscard]] Program folded_until(FoldedEncoder::Until end) const {
    return FoldedEncoder{model_.hidden, classes(), end}.program();
  }

  [[nodiscard]] std::size_t support_bytes(std::size_t neighbours) const {
    return Support::bytes_for(embedding_, std::min(options_.shots * classes(), graph().nodes()), classes(), neighbours);
  }
  [[nodiscard]] std::size_t inference_bytes(std::size_t stream) const {
    return Inference<Cpu>::smallest_host_bytes(scores_, graph(), session_.ranks, stream) +
           NodeSet::bytes_for(graph().nodes());
  }

  void require_budget() {
    if (options_.shots == 0 || options_.draws == 0)
      throw Error{"there is nothing to draw", "give `AdaptOptions::shots` and `AdaptOptions::draws` 1 or more"};
    Demand demand{.host_bytes = 16 * weights_.values.size(), .purpose = "to adapt to this graph"};
    demand.other_host_bytes = [&](std::size_t stream) {
      return std::max({PrincipalAxes::bytes_for(graph().feature_width(), stream), EdgeOverlay{}.bytes_for(graph()),
                       inference_bytes(stream) + 2 * support_bytes(least_neighbours)});
    };
    demand.require(session_);
    held_ = context().arena.reserve(demand.host_bytes, 1);
    session_.cache.prepare();
  }

  template <class Visit>
  void for_each_labelled(Visit visit) {
    Scanner labels{open_column(graph(), stored::labels, context())};
    for (NodeId node = 0; !labels.done(); ++node) {
      if (const auto label = labels.read<std::int32_t>(); label != unlabelled)
        visit(node, static_cast<std::size_t>(label));
    }
  }

  void count_classes() {
    sizes_.resize(classes());
    for_each_labelled([&](NodeId /*node*/, std::size_t label) { ++sizes_[label]; });
    const auto rarest = std::ranges::min_element(sizes_);
    if (*rarest >= options_.shots) return;
    throw Error{fmt::format("class {} of {} has {} labelled nodes, fewer than the {} shots",
                            name_of_class(graph(), static_cast<std::size_t>(rarest - sizes_.begin())),
                            graph().path().string(), *rarest, options_.shots),
                *rarest == 0 ? "label some, or number the classes with no gap"
                             : fmt::format("give `AdaptOptions::shots` {} or fewer", *rarest)};
  }

  void align() {
    const AlignedGraph aligned = [&] {
      const PrincipalAxes axes{graph(), session_.cache, context()};
      const std::span<float> weight = weights_["align.weight"];
      session_.device.gather(axes.weight(), nullptr,
                             Matrix<float>{weight.data(), aligned_width, graph().feature_width()});
      for (std::size_t axis = 0; axis < aligned_width; ++axis) weights_["align.bias"][axis] = axes.bias(axis);
      return AlignedGraph{graph(), axes, context()};
    }();
    columns_ = aligned.columns;
    all_ = std::make_shared<NodeSet>(context().arena, graph().nodes());
    all_->insert_all();
    all_->count();
    heard_ = {write_hop(graph(), Aggregation::gcn, aligned.rows, *all_, PagedFile::scratch(context())),
              aligned.rows.width};
  }

  std::vector<NodeId> draw_support(Random random) {
    std::vector<NodeId> support(classes() * options_.shots);
    std::vector<std::size_t> seen(classes());
    for_each_labelled([&](NodeId node, std::size_t label) {
      const std::size_t place = Permutation{sizes_[label], random[label]}(seen[label]++);
      if (place < options_.shots) support[label * options_.shots + place] = node;
    });
    return support;
  }

  void infer(const Program& program, std::shared_ptr<const NodeSet> targets, const ResultSink& sink) {
    Inference<Cpu>{session_, program, {heard_}, folded_.values.data(), session_.device_room()}.run(std::move(targets),
                                                                                                   sink);
  }

  /// Of the first layer's output. Sums are quicker than Moments::add(), and these values are near 0.
  std::vector<Moments> measure() {
    std::vector<double> sums(model_.hidden);
    std::vector<double> squares(model_.hidden);
    infer(first_layer_, all_, [&](auto /*nodes*/, Matrix<float> rows) {
      for (std::size_t row = 0; row < rows.rows; ++row) {
        for (std::size_t c = 0; c < rows.columns; ++c) {
          sums[c] += rows(row, c);
          squares[c] += double{rows(row, c)} * rows(row, c);
        }
      }
    });
    const auto count = static_cast<double>(graph().nodes());
    std::vector<Moments> columns(sums.size());
    for (std::size_t c = 0; c < sums.size(); ++c)
      columns[c] = {count, sums[c] / count, std::max(squares[c] - sums[c] * sums[c] / count, 0.0)};
    return columns;
  }

  /// Leaves the prompt, the statistics and the prototypes in both sets of parameters.
  std::vector<float> fit(std::span<const NodeId> nodes, Random random) {
    const std::size_t room = (context().arena.available() - inference_bytes(context().stream_bytes()) +
                              NodeSet::bytes_for(graph().nodes())) /
                             2;
    const std::size_t neighbours = last_where(least_neighbours, std::min<std::size_t>(graph().edges(), 1U << 20U),
                                              [&, this](std::size_t count) { return support_bytes(count) <= room; });
    Support support{session_.device, embedding_, graph(), heard_, nodes, classes(), neighbours};
    Prompt prompt{weights_, folded_, encoder_->centres, columns_};
    ParameterSet slopes{scores_};
    std::vector<float> source_weights(encoder_->sources());
    for (std::size_t source = 0; source < source_weights.size(); ++source)
      source_weights[source] = random[source].uniform();
    const auto loss_at = [&](std::size_t step, std::span<float> gradient) {
      context().check_stop();
      prompt.set(source_weights);
      if (step % steps_between_statistics == 0) prompt.set_statistics(measure());
      std::ranges::fill(slopes.values, 0.0F);
      const double loss = support.run(folded_, slopes);
      prompt.add_gradient(slopes, gradient);
      return loss;
    };
    HostDescent{options_.steps, options_.patience, options_.learning_rate}.run(session_.device, source_weights,
                                                                               loss_at);
    loss_at(0, {});
    weights_.copy_from(folded_);
    return source_weights;
  }

  Evaluation score_all_but(std::vector<NodeId> support) {
    std::ranges::sort(support);
    const auto others = std::make_shared<NodeSet>(context().arena, graph().nodes());
    for_each_labelled([&](NodeId node, std::size_t /*label*/) {
      if (!std::ranges::binary_search(support, node)) others->insert(node);
    });
    others->count();
    if (others->size() == 0) return {};
    const TaskSetup task{TaskKind::classification, Metric::accuracy, classes(),
                         [](const Example<float>&) { return std::numeric_limits<float>::quiet_NaN(); }};
    Scoreboard board{task, false, context()};
    ColumnWindow labels{open_column(graph(), stored::labels, context()), context().stream_bytes()};
    infer(scores_, others, [&](std::span<const NodeId> nodes, Matrix<float> rows) {
      for (std::size_t row = 0; row < nodes.size(); ++row)
        board.add({rows.row(row), classes()}, std::array{labels.at<std::int32_t>(nodes[row])}, 0);
    });
    return board.finish();
  }

  const Encoder* encoder_;
  AdaptOptions options_;
  Session<Cpu> session_;
  PromptedClassifier model_;
  Program first_layer_ = folded_until(FoldedEncoder::Until::first_layer);
  Program embedding_ = folded_until(FoldedEncoder::Until::embedding);
  Program scores_ = folded_until(FoldedEncoder::Until::scores);
  ParameterSet weights_;
  ParameterSet folded_;
  std::shared_ptr<void> held_;  // The budget's share for the copies of the parameters.
  std::vector<std::size_t> sizes_;
  std::array<Moments, aligned_width> columns_{};
  std::shared_ptr<NodeSet> all_;
  RowTable heard_;
};

}  // namespace detail

/// It runs on the CPU.
inline Adaptation adapt(const Encoder& encoder, const Graph& graph, const AdaptOptions& options = {}) {
  return detail::Adapter{encoder, graph, options}.run();
}

}  // namespace capsule
