// What a trainer needs of its examples beyond a loader: which models suit them, their labels, and how they are scored
// and predicted. As it stands, ScoredExamples is a store's labelled nodes; other kinds override what differs.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/moments.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/plan/edge_overlay.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct ExampleTraits {
  struct Refusal {
    std::string_view cause;  // It follows "the exact method ".
    std::string_view remedy = "use `Capsules`";
  };

  bool is_sampled = true;          // Else a batch has every edge, and the fanout does not apply.
  bool has_fixed_edges = true;     // No step hides any, so the first hop may be aggregated once.
  bool validates_exactly = false;  // By evaluate(), which takes the memory that training holds. Else on batches.
  bool scales_features = true;
  std::optional<EdgeSplit> held_out{};
  std::optional<Refusal> needs_capsules{};
  Column labels = stored::labels;
  Column sizes = stored::offsets;  // The offsets whose differences group the scores,
  std::string_view size_name = "degree";
  std::string_view size_unit = "incoming edges";
  bool batches_know_sizes = true;  // Else only exact scores are grouped by them.
};

class ScoredExamples : public Examples {
 public:
  explicit ScoredExamples(const TaskSetup& setup)
      : Examples{{.label_words = setup.label_words(), .has_targets = has_targets(setup.kind)}}, task{&setup} {
    if (shape.has_targets) traits.labels = stored::targets;
  }

  /// Throws unless they go with this model and these options.
  virtual void check(const Program& program, const Graph& graph, const Options& /*options*/) const {
    require(!program.pools(), graph.path().string() + " is one graph, and the model pools", "leave out the pooling");
  }

  /// Adds what a resumed run must share with its checkpoint.
  virtual void describe(std::map<std::string, std::string>& /*settings*/) const {}
  [[nodiscard]] virtual bool has_validation(const Graph& graph) const { return graph.size(Split::val) != 0; }
  [[nodiscard]] virtual AnyPartitioner subdomain_partitioner() const { return {}; }

  /// For each of an example's rows: a class, or the bits of the targets. `column` is that of the traits.
  virtual void read_labels(const Graph& /*graph*/, ColumnWindow& column, NodeId example,
                           std::span<std::int32_t> words) const {
    column.read(example * words.size(), words);
  }

  /// See TaskSetup::labels.
  [[nodiscard]] virtual std::vector<Moments> survey(const Graph& graph, Context& context) const {
    task->check_labels(graph);
    std::vector<Moments> columns(task->width);
    std::vector<std::int32_t> words(shape.label_words);
    ColumnWindow labels{open_column(graph, traits.labels, context), context.stream_bytes()};
    for (Scanner examples{open_column(graph, stored::train, context)}; !examples.done();) {
      read_labels(graph, labels, examples.read<NodeId>(), words);
      if (!shape.has_targets) columns[static_cast<std::size_t>(words.front())].add(1);
      for (std::size_t c = 0; c < words.size() && shape.has_targets; ++c) {
        if (const auto target = std::bit_cast<float>(words[c]); !std::isnan(target)) columns[c].add(target);
      }
    }
    return columns;
  }

  /// Beside inference: a set and a ranking for each split, and the streams of a sink.
  [[nodiscard]] virtual std::size_t scoring_bytes(const Graph& graph, std::size_t stream_bytes) const {
    return 4 * NodeSet::bytes_for(std::max(graph.examples(), rows_each(graph))) + 3 * stream_bytes +
           (task->sorts_scores(false) ? 3 * Ranking::bytes_for(stream_bytes) : 0);
  }

  /// One pass serves all the splits.
  [[nodiscard]] virtual std::vector<Evaluation> evaluate(const Scorer& scorer, std::span<const Split> splits) const {
    const Graph& graph = scorer.graph();
    auto targets = std::make_shared<NodeSet>(scorer.context().arena, graph.examples());
    std::vector<NodeSet> members;
    std::deque<Scoreboards> boards;
    for (const Split split : splits) {
      targets->insert(members.emplace_back(members_of(split, scorer)));
      boards.emplace_back(*task, task->sorts_scores(false), scorer.context());
    }
    targets->count();

    ColumnWindow labels = scorer.window_on(traits.labels);
    const SizeOf size_of = sizes(scorer);
    std::vector<std::int32_t> words(shape.label_words * rows_each(graph));
    const std::vector<float> trivial = task->trivial_output();
    scorer.infer(*scorer.recording, targets, [&, this](std::span<const NodeId> examples, Matrix<float> outputs) {
      for (std::size_t row = 0; row < examples.size(); ++row) {
        read_labels(graph, labels, examples[row], words);
        const Outcome outcome{examples[row], {outputs.row(row), outputs.columns}, words, trivial, &labels, &size_of};
        for (std::size_t i = 0; i < splits.size(); ++i) {
          if (members[i].contains(examples[row])) score(outcome, boards[i]);
        }
      }
    });
    std::vector<Evaluation> results(splits.size());
    std::ranges::transform(boards, results.begin(), &Scoreboards::finish);
    return results;
  }

  /// Returns the number of rows written.
  [[nodiscard]] virtual std::size_t predict(const Scorer& scorer, const fs::path& path,
                                            const PredictOptions& options) const {
    require(options.pairs.empty(), "only a model of links predicts for pairs",
            "leave out `PredictOptions::pairs`, or train with `TaskKind::link`");
    if (!options.embeddings) return write_rows(scorer, *scorer.recording, form(), path, options);
    return write_rows(scorer, up_to_embedding(*scorer.recording), PredictionFile::Form::embeddings, path, options);
  }

  void predict_into(const Scorer& scorer, std::span<const NodeId> nodes, std::span<float> out) const {
    const std::size_t width = task->width;
    require(out.size() == nodes.size() * width,
            fmt::format("{} predictions of {} values do not fit {}", nodes.size(), width, out.size()),
            "give room for a row each");
    if (nodes.empty()) return;
    std::multimap<NodeId, std::size_t> places;
    for (const NodeId node : nodes) places.emplace(node, places.size());
    auto place = places.begin();
    infer_rows(scorer, *scorer.recording, chosen(scorer, nodes, predicted_rows(scorer.graph(), false).range),
               [&](std::span<const NodeId> done, Matrix<float> values) {
                 for (std::size_t row = 0; row < done.size(); ++row) {
                   task->to_prediction(std::span{values.row(row), width});
                   for (; place != places.end() && place->first == done[row]; ++place)
                     std::copy_n(values.row(row), width, &out[place->second * width]);
                 }
               });
  }

  const TaskSetup* task;
  ExampleTraits traits;

 protected:
  using SizeOf = std::function<std::size_t(NodeId example)>;

  /// Which rows predictions can have, and how they are named.
  struct PredictedRows {
    NodeRange range;
    RowNames::By by = RowNames::By::id;
  };

  /// One example of an evaluation.
  struct Outcome {
    NodeId example;
    std::span<const float> output;
    std::span<const std::int32_t> label;
    std::span<const float> trivial;  // What the training labels alone would answer.
    ColumnWindow* labels;
    const SizeOf* sizes;
  };

  /// What groups the scores. It is asked in ascending order, and may take a stream.
  [[nodiscard]] virtual SizeOf sizes(const Scorer& scorer) const {
    const auto offsets = std::make_shared<ColumnWindow>(scorer.window_on(traits.sizes));
    return [offsets](NodeId example) { return offsets->range(example).second; };
  }

  virtual void score(const Outcome& outcome, Scoreboards& boards) const {
    const std::size_t size = (*outcome.sizes)(outcome.example);
    boards.model.add(outcome.output, outcome.label, size);
    boards.trivial.add(outcome.trivial, outcome.label, size);
  }

  // What a row of predictions holds, how many there can be, and how they are made.
  [[nodiscard]] virtual PredictionFile::Form form() const {
    return shape.has_targets ? PredictionFile::Form::values : PredictionFile::Form::classes;
  }
  [[nodiscard]] virtual PredictedRows predicted_rows(const Graph& graph, bool embeddings) const {
    const Types* const types = types_of(graph);
    if (types == nullptr) return {{0, graph.examples()}};
    if (embeddings || !traits_of(task->kind).labels) return {{0, own_nodes(graph)}};
    require(types->labelled.has_value(), graph.path().string() + " has no type of node with labels",
            "load() a checkpoint, which names one");
    return {{types->first(*types->labelled), types->first(*types->labelled + 1)}, RowNames::By::bare_id};
  }
  virtual void infer_rows(const Scorer& scorer, const Program& program, const Targets& targets,
                          const ResultSink& sink) const {
    scorer.infer(program, targets, sink);
  }

  [[nodiscard]] virtual Targets targets_for(const Scorer& scorer, const PredictOptions& options,
                                            NodeRange range) const {
    return options.split ? std::make_shared<NodeSet>(members_of(*options.split, scorer))
                         : chosen(scorer, options.nodes, range);
  }
  [[nodiscard]] virtual std::unique_ptr<RowNames> names_for(const Scorer& scorer, std::size_t memory,
                                                            RowNames::By by) const {
    return std::make_unique<RowNames>(scorer.graph(), scorer.context(), memory, by);
  }

  [[nodiscard]] std::size_t write_rows(const Scorer& scorer, const Program& program, PredictionFile::Form shown,
                                       const fs::path& path, const PredictOptions& options) const {
    require(!options.split || options.nodes.empty(), "both a split and nodes are named", "give one of them");
    Context& context = scorer.context();
    const PredictedRows all = predicted_rows(scorer.graph(), options.embeddings);
    const Targets targets = targets_for(scorer, options, all.range);
    const std::size_t width = program.output_width();
    std::size_t rows = options.nodes.empty() ? targets->size() : options.nodes.size();
    if (options.top != 0) rows = std::min(options.top, targets->size());
    std::optional<PredictionFile> file;
    if (scorer.session->ranks.is_first()) file.emplace(path, shown, task->names, rows, width, all.by, options.table);
    const auto write = [&](RowNames& ids, NodeId node, std::span<float> row) {
      if (!file) return;
      if (shown == PredictionFile::Form::classes && file->is_table()) {
        // Before the correction, so that a rare class is still named where it is the likeliest of equals.
        const auto likeliest = static_cast<std::size_t>(std::ranges::max_element(row) - row.begin());
        const auto [of_likeliest, of_positive] = task->probabilities(row, likeliest);
        return file->add_class(ids, node, likeliest, of_likeliest,
                               width == 2 ? std::optional{of_positive} : std::nullopt);
      }
      if (!options.embeddings) task->to_prediction(row);
      file->add(ids, {&node, 1}, row);
    };

    // Results come in ascending order. They wait in scratch where ids are needed in any other, as those of ends are.
    const bool ascends = std::ranges::adjacent_find(options.nodes, std::greater_equal{}) == options.nodes.end();
    if (ascends && options.top == 0 && all.by != RowNames::By::edge && all.by != RowNames::By::moment) {
      const auto ids = names_for(scorer, context.stream_bytes(), all.by);
      infer_rows(scorer, program, targets, [&](std::span<const NodeId> nodes, Matrix<float> values) {
        for (std::size_t row = 0; row < nodes.size(); ++row) write(*ids, nodes[row], {values.row(row), width});
      });
    } else {
      RowLookup table = scorer.tabulate(
          targets, width, [&, this](const ResultSink& sink) { infer_rows(scorer, program, targets, sink); });
      const Buffer<Highest> highest = highest_of(table, *targets, options.top != 0 ? rows : 0, context);
      const auto ids = names_for(scorer, context.arena.available(), all.by);
      std::vector<float> row(width);
      for (std::size_t done = 0, from = 0; done < rows; ++done) {
        const NodeId node = options.top != 0        ? highest[done].node
                            : options.nodes.empty() ? static_cast<NodeId>(targets->next(from))
                                                    : options.nodes[done];
        from = node + std::size_t{1};
        table.read(node, row);
        write(*ids, node, row);
        if (done % 4096 == 0) context.report({"writing", "rows", done, rows});
      }
    }
    scorer.publish(file);
    return rows;
  }

 private:
  struct Highest {
    double score;
    NodeId node;
  };

  /// By the positive one of two classes, or else by the likeliest. Of equals, the earlier come first.
  [[nodiscard]] Buffer<Highest> highest_of(RowLookup& table, const NodeSet& targets, std::size_t count,
                                           Context& context) const {
    Buffer<Highest> heap = context.arena.allocate<Highest>(count + 1);
    if (count == 0) return heap;
    const auto is_before = [](const Highest& one, const Highest& other) {
      return one.score > other.score || (one.score == other.score && one.node < other.node);
    };
    std::vector<float> row(task->width);
    std::size_t size = 0;
    targets.for_each([&, this](NodeId node) {
      table.read(node, row);
      const auto likeliest = static_cast<std::size_t>(std::ranges::max_element(row) - row.begin());
      const auto [of_likeliest, of_positive] = task->probabilities(row, likeliest);
      heap[size++] = {row.size() == 2 ? of_positive : of_likeliest, node};
      std::ranges::push_heap(heap.first(size), is_before);
      if (size > count) std::ranges::pop_heap(heap.first(size--), is_before);
    });
    std::ranges::sort_heap(heap.first(size), is_before);
    return heap;
  }

  /// Those that are listed, or else all of `range`.
  [[nodiscard]] Targets chosen(const Scorer& scorer, std::span<const NodeId> listed, NodeRange range) const {
    const Graph& graph = scorer.graph();
    const auto targets = scorer.set_of(listed, std::max(graph.is_typed() ? graph.nodes() : 0, range.end));
    for (const NodeId node : listed) {
      if (node < range.first || node >= range.end) throw not_predicted(scorer, node, range);
    }
    if (!listed.empty() || !graph.is_typed()) return targets;
    targets->clear();
    for (std::size_t node = range.first; node < range.end; ++node) targets->insert(static_cast<NodeId>(node));
    targets->count();
    return targets;
  }

  /// For a node of a typed store.
  [[nodiscard]] Error not_predicted(const Scorer& scorer, NodeId node, NodeRange range) const {
    const Types& types = *types_of(scorer.graph());
    const std::string id = NodeNames{scorer.graph(), scorer.context(), 2 * page_bytes}.of(node);
    if (node >= own_nodes(scorer.graph())) return {fmt::format("{} is an edge", id), "list only nodes"};
    const std::string& wanted =
        types.nodes[scorer.graph().has_times() ? types.labelled.value() : types.type_of(range.first)].name;
    return {fmt::format("the model predicts for the {}s of {}, and {} is none of them", noun, wanted, id),
            "list only those"};
  }

  static NodeSet members_of(Split split, const Scorer& scorer) {
    return read_node_set(open_column(scorer.graph(), stored::split(split), scorer.context()),
                         scorer.graph().examples());
  }
};

}  // namespace capsule::detail
