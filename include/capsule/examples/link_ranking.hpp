// A model of links against all candidates: the metrics of its held-out links, beside those of popularity, and the best
// targets of each source.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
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
#include <capsule/core/random.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/infer/link_queries.hpp>
#include <capsule/infer/query_maker.hpp>
#include <capsule/infer/ranker.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/io/ids/id_join.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/load/options.hpp>

namespace capsule::detail {

/// The metrics, from one answer after another.
class RankBoard {
 public:
  explicit RankBoard(const LinkOptions& options) : top_{options.top}, hits_within_{options.hits} {}

  void add(const Answer& answer) {
    const auto gain = [](std::size_t place) { return 1 / std::log2(static_cast<double>(place) + 2); };
    double found = 0;
    double gained = 0;
    for (std::size_t place = 0; place < answer.top.size(); ++place) {
      if (!std::ranges::binary_search(answer.wanted, answer.top[place].node, {}, &Standing::node)) continue;
      ++found;
      gained += gain(place);
    }
    double ideal = 0;
    for (std::size_t place = 0; place < std::min(top_, answer.wanted.size()); ++place) ideal += gain(place);
    recall_.add(found / static_cast<double>(answer.wanted.size()));
    ndcg_.add(gained / ideal);
    const std::size_t group = bits_of(std::size_t{answer.query.known});
    by_degree_.resize(std::max(by_degree_.size(), group + 1));
    for (const Standing& target : answer.wanted) {
      const double place = target.place();
      mrr_.add(1 / place);
      by_degree_[group].add(1 / place);
      hits_.add(place <= static_cast<double>(hits_within_) ? 1 : 0);
      loss_.add(std::log(place));
      if (answer.rivals != 0) auc_.add(1 - (place - 1) / static_cast<double>(answer.rivals));
    }
  }

  [[nodiscard]] Evaluation finish() const {
    if (mrr_.count == 0) return {};
    Evaluation result{.loss = loss_.mean,
                      .auc = auc_.count != 0 ? auc_.mean : Evaluation::none,
                      .mrr = mrr_.mean,
                      .hits = hits_.mean};
    result.recall = recall_.mean;
    result.ndcg = ndcg_.mean;
    result.ranked_links = static_cast<std::size_t>(mrr_.count);
    for (const Moments& group : by_degree_)
      result.by_degree.push_back({static_cast<std::size_t>(group.count), group.mean});
    return result;
  }

 private:
  std::size_t top_;
  std::size_t hits_within_;
  Moments recall_, ndcg_, mrr_, hits_, auc_, loss_;
  std::vector<Moments> by_degree_;
};

class LinkRanking {
  using Role = LinkQueries::Role;

 public:
  /// Beside inference. The table of outputs takes half of what it finds.
  static std::size_t bytes_for(const Graph& graph, std::size_t width, std::size_t top, std::size_t stream_bytes) {
    return TypeOfNode::bytes_for(graph) +
           std::max(LinkQueries::least_bytes(stream_bytes),
                    2 * (Ranker::least_bytes(graph.nodes(), width, top, stream_bytes) + 2 * stream_bytes));
  }

  explicit LinkRanking(const Scorer& scorer)
      : scorer_{&scorer},
        graph_{&scorer.graph()},
        context_{&scorer.context()},
        options_{&scorer.session->options},
        width_{scorer.recording->output_width()},
        type_of_{*graph_, *context_} {
    if (const auto& decoder = scorer.recording->decoder)
      decoder_ = std::make_unique<QueryMaker>(*decoder, *scorer.weights, *context_);
    scorer.session->cache.prepare();
  }

  /// What is the same for a split after every epoch.
  struct Kept {
    LinkQueries queries;
    std::optional<Evaluation> popularity{};
  };

  [[nodiscard]] std::vector<Evaluation> evaluate(std::span<const Split> splits, Metric metric,
                                                 std::map<Split, Kept>& kept) const {
    for (const Split split : splits) {
      if (!kept.contains(split)) kept.emplace(split, Kept{held_out(split)});
    }
    std::vector<Evaluation> results(splits.size());
    if (std::ranges::all_of(splits, [&](Split split) { return kept.at(split).queries.count == 0; })) return results;
    const auto score = [this](const LinkQueries& queries, const RankedRows& rows) {
      RankBoard board{options_->link};
      Ranker{queries, rows, type_of_, graph_->nodes(), options_->link.top, *context_}.run(
          [&](const Answer& answer) { board.add(answer); });
      return board.finish();
    };
    {
      RowLookup table = scorer_->tabulate(scorer_->set_of({}, graph_->nodes()));
      std::ranges::transform(splits, results.begin(),
                             [&, this](Split split) { return score(kept.at(split).queries, rows_in(table)); });
    }
    ColumnWindow offsets = scorer_->window_on(stored::offsets);
    const RankedRows by_degree{
        1, [](const LinkQuery&, std::span<float> row) { row[0] = 1; },
        [&](NodeId node, std::span<float> row) { row[0] = static_cast<float>(offsets.range(node).second); }};
    for (std::size_t i = 0; i < splits.size(); ++i) {
      auto& [queries, popular] = kept.at(splits[i]);
      if (!popular) popular = score(queries, by_degree);
      results[i].score = results[i].of(metric);
      results[i].baseline = popular->of(metric);
      results[i].popularity = Evaluation::Ranks{popular->recall, popular->ndcg, popular->mrr, popular->hits};
    }
    return results;
  }

  /// Returns the number of rows written.
  [[nodiscard]] std::size_t write_top(const fs::path& path, const PredictOptions& options) const {
    require(options.top <= most_top,
            fmt::format("the top {} are more than the {} that a source can get", options.top, most_top),
            "lower `PredictOptions::top`, or take `PredictOptions::embeddings` to a vector index");
    std::optional<PredictionFile> file;
    if (scorer_->session->ranks.is_first())
      file.emplace(path, PredictionFile::Form::top, std::vector<std::string>{}, 0, 1, RowNames::By::id, options.table);
    const std::uint32_t relation = relation_named(options.relation);
    const Targets sources = sources_of(relation, options.nodes);
    const LinkQueries queries{
        *context_, [&, this](LinkQueries::Add add) {
          sources->for_each([&, this](NodeId source) { ask(add, {source, 0, relation}, Role::asked); });
          const auto know = [&, this](const Link& link) {
            if (link.relation == relation && sources->contains(link.source)) ask(add, link, Role::known);
          };
          for_each_link(*graph_, *context_, "listing links", know);
          for (const Split split : {Split::val, Split::test}) {
            if (!has_given_links(*graph_, split)) for_each_held_out(split, know);
          }
        }};

    constexpr std::size_t words = sizeof(Scored) / sizeof(float);
    std::vector<Scored> best(options.top);
    const std::span<float> as_floats = view_as<float>(std::as_writable_bytes(std::span{best}));
    RowLookup answers = scorer_->tabulate(sources, words * best.size(), [&, this](const ResultSink& sink) {
      RowLookup table = scorer_->tabulate(scorer_->set_of({}, graph_->nodes()));
      const RankedRows rows = rows_in(table);
      Ranker{queries, rows, type_of_, graph_->nodes(), options.top, *context_}.run([&](const Answer& answer) {
        std::fill(std::ranges::copy(answer.top, best.begin()).out, best.end(), Scored{0, no_node});
        sink({&answer.query.source, 1}, {as_floats.data(), 1, as_floats.size()});
      });
    });

    RowNames ids{*graph_, *context_, context_->arena.available()};
    std::size_t rows = 0;
    const auto write = [&](NodeId source) {
      answers.read(source, as_floats);
      for (std::size_t rank = 0; rank < best.size() && best[rank].node != no_node; ++rank, ++rows) {
        if (file) file->add_ranked(ids, source, rank + 1, best[rank].node, best[rank].score);
      }
      context_->check_stop();
    };
    options.nodes.empty() ? sources->for_each(write) : static_cast<void>(std::ranges::for_each(options.nodes, write));
    scorer_->publish(file);
    return rows;
  }

  /// What the rows of the targets are multiplied with.
  void query_of(RowLookup& table, NodeId source, std::uint32_t relation, std::span<float> query) const {
    table.read(source, query);
    if (decoder_) decoder_->turn(query, relation);
  }

  /// A store with one needs no name.
  [[nodiscard]] std::uint32_t relation_named(std::string_view name) const {
    const std::vector<std::uint32_t> given = given_relations(*graph_);
    if (name.empty() && given.size() == 1) return given.front();
    require(graph_->is_typed(), graph_->path().string() + " has no named relations",
            "leave out `PredictOptions::relation`");
    const std::vector<Types::Relation>& all = types_of(*graph_)->relations;
    const auto found = std::ranges::find(all, name, &Types::Relation::name);
    require(found != all.end(),
            name.empty() ? fmt::format("{} has {} relations", graph_->path().string(), given.size())
                         : fmt::format("{} has no relation {}", graph_->path().string(), name),
            fmt::format("give `PredictOptions::relation` one of them, such as {}", all[given.front()].name));
    return static_cast<std::uint32_t>(found - all.begin());
  }

  [[nodiscard]] bool has_decoder() const { return decoder_ != nullptr; }

 private:
  // Links times nodes times width. Validation comes after every epoch, and so gets less.
  static constexpr double most_val_work = 1e11;
  static constexpr double most_test_work = 4e12;
  static constexpr double fewest_links = 1000;

  [[nodiscard]] std::array<std::uint32_t, 2> ends_of(std::uint32_t relation) const {
    if (!graph_->is_typed()) return {0, static_cast<std::uint32_t>(schema_of(*graph_).relations.front().target_type)};
    const Types::Relation& edges = types_of(*graph_)->relations[relation];
    return {static_cast<std::uint32_t>(edges.source), static_cast<std::uint32_t>(edges.target)};
  }

  /// Users are asked for items, and not the other way round. Between nodes of one type, both ends are asked for.
  [[nodiscard]] bool is_asked(const Link& link) const {
    const auto [source, target] = ends_of(link.relation);
    return source == target ||
           (type_of_(link.source) == source &&
            (!graph_->is_typed() || types_of(*graph_)->relations[link.relation].role != Types::Role::reverse));
  }

  /// Outside a knowledge graph, a node is no candidate for itself.
  void ask(LinkQueries::Add add, const Link& link, Role role) const {
    const std::uint32_t type = ends_of(link.relation)[1];
    add(link, type, role);
    if (role != Role::known && !has_relations_) add({link.source, link.source, link.relation}, type, Role::known);
  }

  void for_each_held_out(Split split, const auto& visit) const {
    for (Scanner links{open_column(*graph_, stored::pairs(split), *context_)}; !links.done();)
      visit(links.read<Link>());
  }

  [[nodiscard]] LinkQueries held_out(Split split) const {
    double links = 0;
    for_each_held_out(split, [&, this](const Link& link) { links += is_asked(link) ? 1 : 0; });
    const double work =
        (split == Split::val ? most_val_work : most_test_work) / static_cast<double>(graph_->nodes() * width_);
    const double share = std::max(work, fewest_links) / links;
    const Random random = Random{options_->seed, Purpose::thin}[static_cast<std::size_t>(split)];
    NodeSet sources{context_->arena, graph_->nodes()};
    std::size_t taken = 0;
    const LinkQueries queries{*context_, [&, this](LinkQueries::Add add) {
                                for_each_held_out(split, [&, this](const Link& link) {
                                  if (!is_asked(link) || random[link.source].uniform() >= share) return;
                                  ++taken;
                                  sources.insert(link.source);
                                  ask(add, link, Role::wanted);
                                });
                                const auto know = [&, this](const Link& link) {
                                  if (sources.contains(link.source) && is_asked(link)) ask(add, link, Role::known);
                                };
                                if (taken != 0) for_each_link(*graph_, *context_, "listing links", know);
                                if (split == Split::test) for_each_held_out(Split::val, know);
                              }};
    const std::string_view name = split == Split::val ? "validation" : "test";
    if (share < 1) {
      context_->notice(fmt::format(
          "{} of the {} {} links are ranked: those of a seeded sample of their sources, since all would take long",
          taken, links, name));
    }
    if (queries.known_and_wanted != 0) {
      context_->notice(fmt::format("{} of the {} links are not scored, since the model has been shown them",
                                   queries.known_and_wanted, name));
    }
    return queries;
  }

  [[nodiscard]] Targets sources_of(std::uint32_t relation, std::span<const NodeId> listed) const {
    const std::uint32_t type = ends_of(relation)[0];
    const auto sources = scorer_->set_of(listed, graph_->nodes());
    for (const NodeId node : listed) {
      if (type_of_(node) == type) continue;
      const std::string wanted = node_types(*graph_).at(type);
      throw Error{fmt::format("these links lead from the type {}, and {} is not of it", wanted,
                              NodeNames{*graph_, *context_, 2 * page_bytes}.of(node)),
                  fmt::format("list only ids of {}", wanted)};
    }
    if (!listed.empty()) return sources;
    sources->clear();
    for (NodeId node = 0; node < graph_->nodes(); ++node) {
      if (type_of_(node) == type) sources->insert(node);
    }
    sources->count();
    return sources;
  }

  [[nodiscard]] RankedRows rows_in(RowLookup& table) const {
    return {width_,
            [&table, this](const LinkQuery& query, std::span<float> row) {
              query_of(table, query.source, query.relation, row);
            },
            [&table](NodeId node, std::span<float> row) { table.read(node, row); }};
  }

  const Scorer* scorer_;
  const Graph* graph_;
  Context* context_;
  const Options* options_;
  std::size_t width_;
  bool has_relations_ = given_relations(*graph_).size() > 1;
  TypeOfNode type_of_;
  std::unique_ptr<QueryMaker> decoder_;
};

}  // namespace capsule::detail
