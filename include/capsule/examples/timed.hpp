// The examples of a store with times: a node at some time, an edge at its own, or a link that is yet to come. Each is
// scored and predicted from its own past, and the scores also come by period, so that drift shows.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/io/text/times.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/load/options.hpp>
#include <capsule/methods/temporal/seeds.hpp>

namespace capsule::detail {

/// A row of results for each of the store's `moments`: its node's id, and its time.
class MomentNames final : public RowNames {
 public:
  MomentNames(const Graph& graph, Context& context, std::size_t memory)
      : RowNames{graph, context, minus_or_zero(memory, context.stream_bytes()), By::bare_id},
        first_{types_of(graph)->first(types_of(graph)->labelled.value())},
        clock_{events_of(graph)->clock},
        nodes_{open_column(graph, stored::example_nodes, context), context.stream_bytes() / 2},
        times_{example_times(graph, context)} {}

  std::span<const std::string> of(std::span<const NodeId> examples) override {
    const NodeId node = first_ + nodes_.at<std::uint32_t>(examples.front());
    return cells_ = {RowNames::of({&node, 1}).front(), spell_time(times_[examples.front()], clock_)};
  }

 private:
  NodeId first_;
  Clock clock_;
  ColumnWindow nodes_;
  TimeColumn times_;
  std::array<std::string, 2> cells_;
};

class TimedExamples : public ScoredExamples {
 public:
  /// `options` outlive it.
  TimedExamples(const TaskSetup& setup, const Graph& graph, const Options& options)
      : ScoredExamples{setup}, events_{schema_of(graph).events}, options_{&options} {
    noun = events_->examples_are_edges() ? "edge" : "example";
    shape.grows_trees = true;
    traits.has_fixed_edges = false;
    traits.batches_know_sizes = false;
    traits.needs_capsules = {"gives all examples one graph, and each may see only its own past"};
  }

  void check(const Program& program, const Graph& graph, const Options& options) const override {
    ScoredExamples::check(program, graph, options);
    const std::string store = graph.path().string();
    const bool has_links = events_->examples == Events::Examples::links;
    require(has_links || task->kind != TaskKind::link, store + " has labels, and its split is of those",
            "import it without them to predict links");
    require(!has_links || task->kind == TaskKind::link, store + " has no labels",
            "import it with some, or say `TaskKind::link`");
    require(!program.scales_sources() && std::ranges::count(program.inputs, InputTable::strengths) == 0 &&
                std::ranges::count(program.inputs, InputTable::degrees) == 0,
            "the model divides by its neighbours' degrees, which in a store with times are known only a hop further on",
            "choose another model than a GCN");
    require(options.decomposition.subdomains == 0,
            "subdomains are cut from one graph, and each example has its own past",
            "leave out `Options::decomposition`");
    require(!options.balanced, "balanced batches are drawn from one graph, and each example has its own past",
            "use `TimeOptions::subsample` or `Options::class_weights`");
    require(!options.time.past_labels || events_->examples == Events::Examples::edges,
            store + " has no labels on edges, so it has no past ones to show", "leave out `TimeOptions::past_labels`");
    require(!options.time.past_labels || program.edge_feature_width() > typed_edge::features,
            "past labels are features of the edges, and the model reads none",
            "choose one that does, or leave out `TimeOptions::past_labels`");
    require(options.time.subsample <= 1 || task->has_two_classes(),
            "only the commoner of two classes can be subsampled", "leave out `TimeOptions::subsample`");
    require(program.hops() < 32, "the model has 32 hops or more", "give it fewer layers");
    if (!options.time.history.empty()) parse_duration(options.time.history, events_->clock, "`TimeOptions::history`");
  }

  void describe(std::map<std::string, std::string>& settings) const override {
    const TimeOptions& time = options_->time;
    settings["neighbours"] = name_of(time.neighbours);
    settings["history"] = time.history.empty() ? "all" : time.history;
    settings["subsample"] = time.subsample == 0 ? "left out" : std::to_string(time.subsample);
  }

  /// Left to choose, a large job keeps half a million of a class that dwarfs the other, or four for each of those.
  /// Validation comes after every epoch, and keeps a quarter of a million.
  [[nodiscard]] Thinning thinning(const Graph& graph, Split split) const override {
    if (!task->has_two_classes() || task->labels.empty()) return {};
    const bool first_is_common = task->labels[0].count >= task->labels[1].count;
    const auto [rare, common] = std::minmax({task->labels[0].count, task->labels[1].count});
    const std::size_t chosen = static_cast<std::size_t>(std::max(common / std::max(4 * rare, 0x1p19), 1.0));
    const Thinning in_training{first_is_common ? 0 : 1,
                               options_->time.subsample != 0 ? options_->time.subsample : chosen};
    return split == Split::train ? in_training : in_training.keeping(std::size_t{1} << 18U, graph.size(split));
  }

  [[nodiscard]] std::uint64_t fingerprint() const override { return options_->time.subsample; }

  [[nodiscard]] std::size_t count(const Graph& graph, Split split) const override {
    const Thinning thinned = thinning(graph, split);
    if (thinned.one_in == 1) return graph.size(split);
    const auto [counted, is_new] = counts_.try_emplace(split);
    if (!is_new) return counted->second;
    Context small{{2_MiB, false}, 1};
    small.storage = store_of(graph).storage;
    std::size_t kept = 0;
    for_each_kept(graph, split, thinned, small, [&](NodeId /*example*/, std::size_t /*place*/) { ++kept; });
    return counted->second = kept;
  }

  /// Draws follow from an example's place in its split, which no later row changes.
  [[nodiscard]] Extent seeds_of(Split split, const SeedLayout& layout, HostSession& session) const {
    const Random salts{options_->seed, Purpose::sample};
    return SeedWriter::write(session, layout, {}, traits.labels, [&, this](auto add) {
      for_each_kept(session.graph, split, thinning(session.graph, split), session.context,
                    [&](NodeId example, std::size_t place) {
                      add(example, split == Split::train ? salts[place].lane(0) | 1U : 0);
                    });
    });
  }

  /// Of the targets of inference.
  [[nodiscard]] Question question() const { return asked_.value_or(Question{}); }

  [[nodiscard]] std::size_t scoring_bytes(const Graph& graph, std::size_t stream_bytes) const override {
    return 3 * NodeSet::bytes_for(graph.nodes() + graph.examples()) + 3 * stream_bytes +
           Ranking::bytes_for(stream_bytes);
  }

  [[nodiscard]] std::vector<Evaluation> evaluate(const Scorer& scorer, std::span<const Split> splits) const override {
    std::vector<Evaluation> results;
    for (const Split split : splits) {
      const Thinning thinned =
          thinning(scorer.graph(), Split::train).keeping(std::size_t{1} << 20U, scorer.graph().size(split));
      if (thinned.one_in != 1) {
        scorer.context().notice(
            fmt::format("the {} scores are estimates: they take one in {} of the commoner class, and count it so "
                        "many times; `TimeOptions::subsample` of 1 takes all",
                        name_of(split), thinned.one_in));
      }
      const Outcomes outcomes = outcomes_of(scorer, split, thinned);
      Evaluation& result = results.emplace_back(score_between(outcomes, always, never).first);
      const std::vector<Time> bounds = period_bounds(outcomes.some_times);
      for (std::size_t period = 0; period + 1 < bounds.size(); ++period) {
        const auto [scores, start] = score_between(outcomes, bounds[period], bounds[period + 1]);
        if (scores.by_degree.empty()) continue;
        result.by_period.push_back(
            {spell_time(start, events_->clock), scores.by_degree.front().examples, scores.score, scores.baseline});
      }
    }
    return results;
  }

  [[nodiscard]] std::size_t predict(const Scorer& scorer, const fs::path& path,
                                    const PredictOptions& options) const override {
    require(options.at.empty() || !events_->examples_are_edges(), "an edge is predicted at its own time",
            "leave out `PredictOptions::at`");
    const bool of_moments = events_->examples == Events::Examples::moments && options.split;
    require(options.at.empty() || !of_moments, "the examples of a split have times of their own",
            "give either `PredictOptions::split` or `PredictOptions::at`");
    Question asked = of_moments ? Question{} : usual_question(scorer.graph());
    if (asked.at || !options.at.empty()) asked = {.at = time_of(scorer, options)};
    const Asking asking{*this, asked};
    return ScoredExamples::predict(scorer, path, options);
  }

 protected:
  /// For as long as it lives, that is what the targets of inference mean.
  class Asking {
   public:
    Asking(const TimedExamples& examples, Question question)
        : asked_{&examples.asked_}, before_{std::exchange(*asked_, question)} {}
    Asking(const Asking&) = delete;
    Asking& operator=(const Asking&) = delete;
    ~Asking() { *asked_ = before_; }

   private:
    std::optional<Question>* asked_;
    std::optional<Question> before_;
  };

  [[nodiscard]] Time time_of(const Scorer& scorer, const PredictOptions& options) const {
    if (!options.at.empty()) return parse_time(options.at, events_->clock, "`PredictOptions::at`");
    scorer.context().notice(fmt::format("predicting as of {}; `PredictOptions::at` names another time",
                                        spell_time(events_->now(), events_->clock)));
    return events_->now();
  }

  /// The model's output or the trivial one, onto a board.
  virtual void add_to(Scoreboard& board, std::span<const float> output, std::span<const std::int32_t> label) const {
    board.add(output, label, 0);
  }

 private:
  /// In scratch: for each example that is scored, its time, its label and its output.
  struct Outcomes {
    Extent rows;
    std::size_t label_words;
    std::size_t width;
    Thinning thinned;
    std::vector<Time> some_times{};  // Those of about a thousand, evenly spread.
  };

  /// Periods have about as many examples each, so that a stray date does not put all the others into one.
  static std::vector<Time> period_bounds(std::vector<Time> times) {
    constexpr std::size_t periods = 6;
    std::ranges::sort(times);
    std::vector<Time> bounds{always};
    for (std::size_t period = 1; period < periods && !times.empty(); ++period)
      bounds.push_back(times[period * times.size() / periods]);
    bounds.push_back(never);
    return bounds;
  }

  /// Of each so many examples of the commoner class, one at random.
  void for_each_kept(const Graph& graph, Split split, Thinning thinned, Context& context,
                     FunctionRef<void(NodeId, std::size_t)> visit) const {
    std::optional<ColumnWindow> labels;
    if (thinned.one_in != 1) labels.emplace(open_column(graph, stored::labels, context), context.stream_bytes());
    const Random draws = Random{options_->seed, Purpose::thin}[static_cast<std::size_t>(split)];
    std::size_t next = draws[0].below(static_cast<std::uint32_t>(thinned.one_in));
    Scanner examples{open_column(graph, stored::split(split), context)};
    for (std::size_t place = 0, common = 0; !examples.done(); ++place) {
      const auto example = examples.read<NodeId>();
      if (labels && labels->at<std::int32_t>(example) == thinned.label) {
        if (common++ != next) continue;
        const std::size_t block = next / thinned.one_in + 1;
        next = block * thinned.one_in + draws[block].below(static_cast<std::uint32_t>(thinned.one_in));
      }
      visit(example, place);
    }
  }

  [[nodiscard]] Outcomes outcomes_of(const Scorer& scorer, Split split, Thinning thinned) const {
    const Graph& graph = scorer.graph();
    Context& context = scorer.context();
    const auto targets = std::make_shared<NodeSet>(context.arena, graph.examples());
    for_each_kept(graph, split, thinned, context,
                  [&](NodeId example, std::size_t /*place*/) { targets->insert(example); });
    targets->count();

    std::optional<ColumnWindow> labels;
    if (traits_of(task->kind).labels) labels.emplace(scorer.window_on(traits.labels));
    std::vector<std::int32_t> label(labels ? shape.label_words : 0);
    Outcomes outcomes{{}, label.size(), task->width * rows_each(graph), thinned};
    TimeColumn times = example_times(graph, context);
    Appender out{PagedFile::scratch(context)};
    const std::size_t stride = targets->size() / 1024 + 1;
    std::size_t scored = 0;
    scorer.infer(*scorer.recording, targets, [&, this](std::span<const NodeId> examples, Matrix<float> outputs) {
      for (std::size_t row = 0; row < examples.size(); ++row) {
        const Time time = times[examples[row]];
        if (scored++ % stride == 0) outcomes.some_times.push_back(time);
        if (labels) read_labels(graph, *labels, examples[row], label);
        out.push(time);
        out.append(std::span{label});
        out.append(std::span{outputs.row(row), outputs.columns});
      }
    });
    outcomes.rows = out.finish();
    return outcomes;
  }

  /// Of the examples from one time until before another, with the time of the first.
  [[nodiscard]] std::pair<Evaluation, Time> score_between(const Outcomes& outcomes, Time from, Time to) const {
    Scoreboards boards{*task, task->sorts_scores(false), outcomes.rows.file.context()};
    std::vector<std::int32_t> label(outcomes.label_words);
    std::vector<float> output(outcomes.width);
    std::vector<float> trivial = task->trivial_output();
    trivial.resize(output.size());
    Time first = to;
    for (Scanner rows{outcomes.rows}; !rows.done();) {
      const auto time = rows.read<Time>();
      rows.read(std::span{label});
      rows.read(std::span{output});
      if (time < from || time >= to) continue;
      first = std::min(first, time);
      for (std::size_t copies = outcomes.thinned.stands_for(label); copies != 0; --copies) {
        add_to(boards.model, output, label);
        add_to(boards.trivial, trivial, label);
      }
    }
    Evaluation scores = boards.finish();
    scores.mrr = scores.hits = Evaluation::none;  // A link has only one rival.
    return {std::move(scores), first};
  }

  /// A row of a table is predicted at its own time, and any other node now.
  [[nodiscard]] Question usual_question(const Graph& graph) const {
    if (events_->examples == Events::Examples::moments) return {.at = events_->now()};
    return {static_cast<NodeId>(predicted_nodes(graph).first)};
  }

  [[nodiscard]] NodeRange predicted_nodes(const Graph& graph) const {
    if (events_->examples_are_edges()) return {graph.nodes(), graph.nodes() + graph.examples()};
    const Types& types = *types_of(graph);
    return {types.first(types.labelled.value()), types.first(types.labelled.value() + 1)};
  }

  [[nodiscard]] bool asks_for_moments() const {
    return events_->examples == Events::Examples::moments && asked_ && !asked_->at;
  }

  [[nodiscard]] PredictedRows predicted_rows(const Graph& graph, bool /*embeddings*/) const override {
    if (asks_for_moments()) return {{0, graph.examples()}, RowNames::By::moment};
    return {predicted_nodes(graph), events_->examples_are_edges() ? RowNames::By::edge : RowNames::By::bare_id};
  }

  /// A node that does not exist yet has no row, unless it is named.
  [[nodiscard]] Targets targets_for(const Scorer& scorer, const PredictOptions& options,
                                    NodeRange range) const override {
    if (!options.nodes.empty()) return ScoredExamples::targets_for(scorer, options, range);
    const Graph& graph = scorer.graph();
    Context& context = scorer.context();
    const auto targets = std::make_shared<NodeSet>(context.arena, range.end);
    const std::optional<Time> at = question().at;
    TimeColumn times{graph, node_times_column(types_of(graph)->labelled.value()), context, context.stream_bytes()};
    const auto add = [&](std::size_t row) {
      if (!at || times[row] < events_->horizon(*at)) targets->insert(static_cast<NodeId>(range.first + row));
    };
    if (options.split)
      for_each_kept(graph, *options.split, {}, context, [&](NodeId example, std::size_t /*place*/) { add(example); });
    for (std::size_t row = 0; !options.split && row < range.end - range.first; ++row) add(row);
    targets->count();
    if (at && targets->size() == 0) {
      throw Error{fmt::format("none of the nodes to predict for exists before {}", spell_time(*at, events_->clock)),
                  "give a later `PredictOptions::at`"};
    }
    return targets;
  }

  [[nodiscard]] std::unique_ptr<RowNames> names_for(const Scorer& scorer, std::size_t memory,
                                                    RowNames::By by) const override {
    if (by != RowNames::By::moment) return ScoredExamples::names_for(scorer, memory, by);
    return std::make_unique<MomentNames>(scorer.graph(), scorer.context(), memory);
  }

  void infer_rows(const Scorer& scorer, const Program& program, const Targets& targets,
                  const ResultSink& sink) const override {
    const Asking asking{*this, asked_ ? *asked_ : usual_question(scorer.graph())};
    scorer.infer(program, targets, sink);
  }

  std::shared_ptr<const Events> events_;
  const Options* options_;
  mutable std::map<Split, std::size_t> counts_;
  mutable std::optional<Question> asked_;
};

/// Whether a link will come, against one negative. Its score is the dot product of the rows of its ends. Each end
/// knows the other where it meets it, so the source has one row for the target and another for the negative.
class TimedLinks final : public TimedExamples {
 public:
  TimedLinks(const TaskSetup& setup, const Graph& graph, const Options& options)
      : TimedExamples{setup, graph, options} {
    shape = {.ends = 4, .shares_nodes = true, .grows_trees = true};
    traits.validates_exactly = true;
  }

  void check(const Program& program, const Graph& graph, const Options& options) const override {
    TimedExamples::check(program, graph, options);
    require(task->metric != Metric::mrr && task->metric != Metric::hits,
            "a future link has one negative, and so no rank", "give `Options::metric` auc or pr-auc");
  }

  [[nodiscard]] std::size_t count(const Graph& graph, Split split) const override {
    return split == Split::train ? graph.size(split) : 0;
  }
  [[nodiscard]] std::size_t rows_each(const Graph& /*graph*/) const override { return shape.ends; }
  [[nodiscard]] std::vector<Moments> survey(const Graph& /*graph*/, Context& /*context*/) const override { return {}; }

  [[nodiscard]] std::size_t predict(const Scorer& scorer, const fs::path& path,
                                    const PredictOptions& options) const override {
    if (options.pairs.empty() || options.embeddings) throw needs_pairs();
    require(options.pairs.size() % 2 == 0, "the last pair has one node", "give a source and a target for each");
    check_types(scorer, options.pairs);
    const std::size_t count = options.pairs.size() / 2;
    const Asking asking{*this, {.at = time_of(scorer, options), .pairs = options.pairs}};
    const Targets all = scorer.set_of({}, count);
    std::optional<PredictionFile> file;
    if (scorer.session->ranks.is_first())
      file.emplace(path, PredictionFile::Form::pairs, task->names, count, 1, RowNames::By::id, options.table);
    RowLookup table = scorer.tabulate(all, shape.ends * task->width,
                                      [&](const ResultSink& sink) { scorer.infer(*scorer.recording, all, sink); });
    RowNames ids{scorer.graph(), scorer.context(), scorer.context().arena.available()};
    std::vector<float> rows(shape.ends * task->width);
    for (std::size_t pair = 0; file && pair < count; ++pair) {
      table.read(static_cast<NodeId>(pair), rows);
      file->add(ids, options.pairs.subspan(2 * pair, 2), std::array{logistic(score_of(rows, 0))});
    }
    scorer.publish(file);
    return count;
  }

 private:
  static void check_types(const Scorer& scorer, std::span<const NodeId> ends) {
    const Types& types = *types_of(scorer.graph());
    const Types::Relation& links = relation_of(scorer.graph(), events_of(scorer.graph())->example_table);
    for (std::size_t end = 0; end < ends.size(); ++end) {
      const std::size_t type = end % 2 == 0 ? links.source : links.target;
      if (ends[end] >= types.first(type) && ends[end] < types.first(type + 1)) continue;
      throw Error{fmt::format("pair {} is not from {} to {}, as the links of {} are", end / 2 + 1,
                              types.nodes[links.source].name, types.nodes[links.target].name, links.name),
                  "give such pairs, with the source first"};
    }
  }

  [[nodiscard]] PredictedRows predicted_rows(const Graph& /*graph*/, bool /*embeddings*/) const override {
    throw needs_pairs();
  }

  static Error needs_pairs() {
    return {"a model of future links gives only scores of pairs of nodes, since each end's row depends on the other",
            "ask only for `PredictOptions::pairs`"};
  }

  /// Of the link, or of its negative.
  [[nodiscard]] float score_of(std::span<const float> rows, std::size_t pair) const {
    const std::span<const float> one = rows.subspan(2 * pair * task->width, task->width);
    return std::inner_product(one.begin(), one.end(), one.end(), 0.0F);
  }

  void add_to(Scoreboard& board, std::span<const float> output,
              std::span<const std::int32_t> /*label*/) const override {
    board.add_ranked(output, score_of(output, 0), std::array{score_of(output, 1)}, 1, 0);
  }
};

}  // namespace capsule::detail
