// Links: a node, one of its neighbours and a negative. Some edges are held out of the graph, and each of those is
// ranked by the dot products of rows: among random nodes here, or among all of them in link_ranking.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <cblas.h>
#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/moments.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/examples/link_ranking.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/drawer.hpp>
#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/sides.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The negatives that a held-out edge is ranked among. They come from one random set of nodes, which stays in memory,
/// and they are the same in any budget.
class Negatives {
 public:
  static constexpr std::size_t most = 2048;

  /// `graph` has an EdgeOverlay. It draws by reservoir sampling, since one side may be a millionth of the nodes.
  Negatives(const Graph& graph, Random random, Context& context) {
    const std::size_t sides = 1 + (graph.is_typed() ? types_of(graph)->nodes.size() : 2);  // With that of no side.
    const bool has_sides = graph.is_typed() || store_of(graph).holder_of(stored::labels).has("bipartite");
    const std::size_t room = has_sides ? most / sides : most;
    std::vector<std::vector<NodeId>> kept(sides);
    std::vector<std::uint32_t> seen(sides);
    Scanner labels{open_column(graph, stored::labels, context)};
    for (NodeId node = 0; !labels.done(); ++node) {
      const auto side = static_cast<std::size_t>(labels.read<std::int32_t>());
      const std::uint32_t place = random[node].below(++seen.at(side));
      if (kept.at(side).size() < room) {
        kept.at(side).push_back(node);
      } else if (place < room) {
        kept.at(side)[place] = node;
      }
    }
    for (std::size_t side = 0; side < sides; ++side) {
      nodes_.insert(nodes_.end(), kept.at(side).begin(), kept.at(side).end());
      starts_.push_back(nodes_.size());
    }
  }

  [[nodiscard]] const std::vector<NodeId>& nodes() const { return nodes_; }

  /// The place of one that stands in for a node of `side`. It is of the same side, or like that node of none, so that
  /// nothing but the edge tells them apart.
  [[nodiscard]] std::size_t draw(std::int32_t side, Random random) const {
    const std::size_t first = starts_.at(static_cast<std::size_t>(side));
    const std::size_t count = starts_.at(static_cast<std::size_t>(side) + 1) - first;
    // The edge's own two ends may be all that a side has.
    return count > 2 ? first + random.below(static_cast<std::uint32_t>(count))
                     : random.below(static_cast<std::uint32_t>(nodes_.size()));
  }

 private:
  std::vector<NodeId> nodes_;
  std::vector<std::size_t> starts_{0};
};

class Links final : public ScoredExamples {
 public:
  Links(const TaskSetup& setup, const HostSession& session)
      : ScoredExamples{setup},
        options_{session.options.link},
        random_{session.options.seed, Purpose::negatives},
        has_rows_{session.learned.are_model} {
    const auto share = [&](Split split, double drawn) { return has_given_links(session.graph, split) ? 0 : drawn; };
    ranks_all_ =
        has_rows_ || setup.metric == Metric::recall || setup.metric == Metric::ndcg || has_given_links(session.graph);
    traits.scales_features = !has_rows_;
    shape = {.ends = 3, .hops_to_ends = 1, .shares_nodes = true};
    traits.has_fixed_edges = false;
    traits.validates_exactly = true;
    traits.held_out.emplace(share(Split::val, options_.val), share(Split::test, options_.test), session.options.seed);
    traits.needs_capsules = {"cannot hide a step's target edges from its messages", "predict links with `Capsules`"};
  }

  /// Which nodes have an edge to train on is not known when a budget is too small to find out.
  [[nodiscard]] SeedCounts most(const Graph& graph) const override { return {graph.nodes(), 0}; }
  [[nodiscard]] std::size_t drawing_bytes(std::size_t capsule_nodes, DeviceCosts /*costs*/) const override {
    return Arena::charge(4 * capsule_nodes);
  }

  void check(const Program& program, const Graph& graph, const Options& options) const override {
    ScoredExamples::check(program, graph, options);
    require(graph.nodes() >= 3, graph.path().string() + " has too few nodes to predict links", "give it three or more");
    require(!labels_edges(graph),
            graph.path().string() + " has labels on its edges, and those examples would give away a held-out link",
            "import it without them to predict links");
    require(options.decomposition.subdomains == 0,
            "subdomains drop the edges between them, which a model of links must learn",
            "leave out `Options::decomposition`");
    require(!ranks_all_ || task->metric != Metric::pr_auc, "links that are ranked among all nodes have no pr-auc",
            "give `Options::metric` recall, ndcg, mrr, hits or auc");
    require(has_rows_ || (!options_.decoder && options_.loss == LinkLoss::softmax),
            "only a model that is all learned rows has a choice of decoder and of loss",
            "leave out `LinkOptions::decoder` and `LinkOptions::loss`");
  }

  void describe(std::map<std::string, std::string>& settings) const override {
    settings["held-out-edges"] = fmt::format("{},{}", options_.val, options_.test);
    if (task->metric == Metric::recall || task->metric == Metric::ndcg) settings["top"] = std::to_string(options_.top);
    if (has_rows_) settings["loss"] = fmt::format("{} of {} negatives", name_of(options_.loss), options_.negatives);
  }
  [[nodiscard]] bool has_validation(const Graph& graph) const override {
    return column_of(graph, stored::pairs(Split::val)).rows != 0;
  }
  [[nodiscard]] std::vector<Moments> survey(const Graph& /*graph*/, Context& /*context*/) const override { return {}; }
  [[nodiscard]] std::size_t scoring_bytes(const Graph& graph, std::size_t stream_bytes) const override {
    return ScoredExamples::scoring_bytes(graph, stream_bytes) +
           (ranks_all_ ? LinkRanking::bytes_for(graph, task->width, options_.top, stream_bytes)
                       : 2 * Arena::charge(std::min(Negatives::most, graph.nodes()) * task->width * sizeof(float)));
  }

  [[nodiscard]] std::vector<Evaluation> evaluate(const Scorer& scorer, std::span<const Split> splits) const override {
    require(std::ranges::count(splits, Split::train) == 0,
            "the training edges are not scored, since the model sees them", "evaluate val or test");
    if (ranks_all_) return LinkRanking{scorer}.evaluate(splits, task->metric, kept_);
    const Graph& graph = scorer.graph();
    Context& context = scorer.context();
    const Negatives pool{graph, random_, context};
    const std::vector<NodeId>& negatives = pool.nodes();
    const auto targets = scorer.set_of(negatives, graph.nodes());
    std::deque<Scoreboards> boards;
    for (const Split split : splits) {
      for (Scanner links{open_column(graph, stored::pairs(split), context)}; !links.done();) {
        const auto link = links.read<Link>();
        for (const NodeId end : {link.source, link.target}) targets->insert(end);
      }
      boards.emplace_back(*task, true, context);
    }
    targets->count();

    ColumnWindow offsets = scorer.window_on(stored::offsets);
    ColumnWindow sides = scorer.window_on(stored::labels);
    RowLookup table = scorer.tabulate(targets);
    const std::size_t width = task->width;
    const Buffer<float> negative_rows = context.arena.allocate<float>(negatives.size() * width);
    for (std::size_t i = 0; i < negatives.size(); ++i)
      table.read(negatives[i], negative_rows.span().subspan(i * width, width));

    std::vector<Evaluation> results;
    std::vector<float> rows(3 * width);
    std::vector<float> rivals(options_.negatives);
    const std::span<float> own = std::span{rows}.first(width);
    const std::vector<float> zeros(std::max(rows.size(), rivals.size()));
    for (Scoreboards& board : boards) {
      for (Scanner pairs{open_column(graph, stored::pairs(splits[results.size()]), context)}; !pairs.done();) {
        const auto [source, target, relation] = pairs.read<Link>();
        const auto side = sides.at<std::int32_t>(source);
        table.read(target, own);
        table.read(source, std::span{rows}.subspan(width, width));
        for (std::size_t found = 0, tries = 0; found < rivals.size(); ++tries) {
          const std::size_t drawn = pool.draw(side, random_[target][source][tries]);
          if (negatives[drawn] == target || negatives[drawn] == source) continue;
          if (found == 0) std::copy_n(&negative_rows[drawn * width], width, &rows[2 * width]);
          rivals[found++] = dot(own, &negative_rows[drawn * width]);
        }
        context.host_work.add({.flops = 2 * width * (rivals.size() + 1), .edge_visits = 1});
        const std::size_t degree = offsets.range(target).second;
        board.model.add_ranked(rows, dot(own, &rows[width]), rivals, options_.hits, degree);
        board.trivial.add_ranked(std::span{zeros}.first(rows.size()), 0, std::span{zeros}.first(rivals.size()),
                                 options_.hits, degree);
      }
      Evaluation& result = results.emplace_back(board.finish());
      if (task->metric == Metric::mrr || task->metric == Metric::hits) result.baseline = by_chance();
    }
    return results;
  }

  [[nodiscard]] std::size_t predict(const Scorer& scorer, const fs::path& path,
                                    const PredictOptions& options) const override {
    require(std::ranges::count(std::array{options.top != 0, !options.pairs.empty(), options.embeddings}, true) == 1,
            "a model of links predicts for pairs of nodes",
            "give `PredictOptions::pairs` or `PredictOptions::top`, or else `PredictOptions::embeddings`");
    if (!options.pairs.empty()) return write_pairs(scorer, path, options);
    require(!options.split, "the splits of a model of links are of edges, not of nodes",
            "leave out `PredictOptions::split`");
    if (options.top != 0) return LinkRanking{scorer}.write_top(path, options);
    return write_rows(scorer, *scorer.recording, PredictionFile::Form::embeddings, path, options);
  }

 private:
  static float dot(std::span<const float> left, const float* right) {
    return cblas_sdot(static_cast<blasint>(left.size()), left.data(), 1, right, 1);
  }

  /// The metric where each place among the negatives is as likely as any other.
  [[nodiscard]] double by_chance() const {
    Moments scores;
    for (std::size_t place = 1; place <= options_.negatives + 1; ++place)
      scores.add(task->metric == Metric::mrr ? 1 / static_cast<double>(place) : place <= options_.hits ? 1 : 0);
    return scores.mean;
  }

  /// Learned rows are trained to rank, so their scores are no probabilities.
  [[nodiscard]] std::size_t write_pairs(const Scorer& scorer, const fs::path& path,
                                        const PredictOptions& options) const {
    using enum PredictionFile::Form;
    const std::span<const NodeId> ends = options.pairs;
    std::optional<LinkRanking> ranking;
    if (has_rows_) ranking.emplace(scorer);
    const std::uint32_t relation = ranking && ranking->has_decoder() ? ranking->relation_named(options.relation) : 0;
    require(ends.size() % 2 == 0, "the last pair has one node", "give a source and a target for each");
    std::optional<PredictionFile> file;
    if (scorer.session->ranks.is_first())
      file.emplace(path, has_rows_ ? scores : pairs, task->names, ends.size() / 2, 1, RowNames::By::id, options.table);
    RowLookup table = scorer.tabulate(scorer.set_of(ends, scorer.graph().nodes()));
    RowNames ids{scorer.graph(), scorer.context(), scorer.context().arena.available()};
    std::vector<float> source(task->width);
    std::vector<float> target(task->width);
    for (std::size_t done = 0; file && done < ends.size(); done += 2) {
      ranking ? ranking->query_of(table, ends[done], relation, source) : table.read(ends[done], source);
      table.read(ends[done + 1], target);
      const float score = dot(source, target.data());
      file->add(ids, ends.subspan(done, 2), std::array{has_rows_ ? score : logistic(score)});
      if (done % 4096 == 0) scorer.context().report({"writing", "pairs", done / 2, ends.size() / 2});
    }
    scorer.publish(file);
    return ends.size() / 2;
  }

  LinkOptions options_;
  Random random_;
  bool has_rows_;
  bool ranks_all_ = false;
  mutable std::map<Split, LinkRanking::Kept> kept_;
};

/// For each seed, one of its neighbours and a negative. The edge to that neighbour is hidden from the batch's messages.
struct DrawLink {
  static constexpr std::uint32_t most_tries = 64;

  Draw draw;
  std::uint32_t* partner_of;

  /// The label is 0 if pruning has left the seed no neighbour.
  CAPSULE_HOST_DEVICE void operator()(std::size_t example) const {
    const std::size_t place = draw.place_of(example);
    const Random draws = draw.random_for(place);
    const std::uint32_t seed = draw.capsule.seeds[place];
    const CapsuleView& capsule = draw.capsule;
    const std::uint32_t partner = neighbour_of(seed, draws[0]);
    if (partner != seed) partner_of[seed] = partner;
    draw.labels[example] = partner != seed ? 1 : 0;
    draw.claim(3 * example, seed);
    draw.claim(3 * example + 1, partner);
    const bool has_type = capsule.first_lists != nullptr && partner != seed;
    draw.claim(3 * example + 2, has_type ? negative_like(partner, source_type(seed, draws[0]), draws[1])
                                         : negative_for(capsule.labels[place], draws[1]));
  }

  /// Of the partner's type: a seed, or where those are too few, a seed's neighbour. If all fails, the partner.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t negative_like(std::uint32_t partner, std::int32_t type,
                                                                Random draws) const {
    CAPSULE_KEEP_LOOP
    for (std::uint32_t tries = 0; tries < 2 * most_tries; ++tries) {
      const std::uint32_t place = draws[tries].below(draw.seeds.trained);
      const std::uint32_t seed = draw.capsule.seeds[place];
      if (draw.capsule.labels[place] == 1 + type) return seed;
      if (tries >= most_tries && draw.capsule.kept_degree(seed) != 0 && source_type(seed, draws[tries][0]) == type)
        return neighbour_of(seed, draws[tries][0]);
    }
    return partner;
  }

  /// Of the other side, if there are sides. Where the seeds are all of one, their neighbours are of the other.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t negative_for(std::int32_t side, Random draws) const {
    for (std::uint32_t tries = 0; tries < most_tries; ++tries) {
      const std::uint32_t place = draws[tries].below(draw.seeds.trained);
      if (side == no_side || draw.capsule.labels[place] != side) return draw.capsule.seeds[place];
    }
    return neighbour_of(draw.capsule.seeds[draws[0].below(draw.seeds.trained)], draws[most_tries]);
  }

  /// Itself, if it has none.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t neighbour_of(std::uint32_t local, Random draws) const {
    return draw.capsule.kept_degree(local) == 0 ? local : draw.capsule.sources[edge_into(local, draws)];
  }

  /// Of that neighbour, in a typed capsule.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::int32_t source_type(std::uint32_t local, Random draws) const {
    return draw.capsule.kinds[draw.capsule.list_with(local, edge_into(local, draws))].source_type;
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t edge_into(std::uint32_t local, Random draws) const {
    return draw.capsule.first_edge(local) + draws.below(draw.capsule.kept_degree(local));
  }
};

struct ForgetPartners {
  Draw draw;
  std::uint32_t* partner_of;

  CAPSULE_HOST_DEVICE void operator()(std::size_t example) const {
    partner_of[draw.capsule.seeds[draw.place_of(example)]] = sampling::absent;
  }
};

template <Device D>
class LinkDrawer final : public Drawer<D> {
 public:
  LinkDrawer(D& device, const TaskSetup& /*task*/, std::size_t capsule_nodes)
      : partner_of_{device.template allocate<std::uint32_t>(capsule_nodes)} {}

  sampling::HiddenEdges draw(D& device, const Draw& draw) override {
    if (const std::optional<Draw> before = std::exchange(latest_, draw); before && !draw.seeds.opens_visit) {
      device.for_each(before->seeds.count, ForgetPartners{*before, partner_of_.data()});
    } else {
      device.for_each(partner_of_.size(), Fill<std::uint32_t>{partner_of_.data(), sampling::absent});
    }
    device.for_each(draw.seeds.count, DrawLink{draw, partner_of_.data()});
    return {partner_of_.data()};
  }

 private:
  Buffer<std::uint32_t> partner_of_;
  std::optional<Draw> latest_;
};

}  // namespace capsule::detail
