// Batches of a typed store, with or without times, for another framework. As with an Exporter, it asks for the next
// one's sizes and has arrays of its own filled. All of it runs on the host, in four stages:
//
//   carve    the next round of capsules, from the index in the cache onto piles in scratch
//   load     the next capsule, from its pile and the nodes' columns
//   sample   the next batches, in the capsule before
//   fill     on the caller's thread
//
// A store that fits is one capsule for good. Any other is carved anew in each epoch, so every epoch has its own draws.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <stop_token>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/channel.hpp>
#include <capsule/core/pipeline.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/examples/listed.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/subgraphs/rounds.hpp>
#include <capsule/methods/subgraphs/sampler.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

struct TypedExportRequest {
  Options options;
  SubgraphRule rule{};
  ExampleList examples{};  // These two count against the budget. Between epochs, the caller may change the nodes.
  std::span<const Time> times{};  // One for each example, in a store with times.
};

/// Dense, and null where they are not wanted. Nodes count in their types, and rows among their type's.
struct TypedExportArrays {
  struct Nodes {
    std::int64_t* ids = nullptr;
    std::int64_t* examples = nullptr;  // Whose subgraph each is in.
    float* features = nullptr;
    Time* times = nullptr;
    std::int64_t* classes = nullptr;
    float* targets = nullptr;
  };

  struct Edges {
    std::int64_t* ends = nullptr;  // A row of sources, and a row of targets.
    std::int64_t* ids = nullptr;
    float* features = nullptr;
    float* weights = nullptr;
    Time* times = nullptr;
  };

  std::vector<Nodes> types;
  std::vector<Edges> relations;
  std::int64_t* example_ids = nullptr;
  std::int64_t* example_rows = nullptr;  // A row for each end.
};

class TypedExporter {
 public:
  TypedExporter(const Graph& graph, const TypedExportRequest& request)
      : session_{graph, request.options, DeviceCosts{}},
        rule_{request.rule},
        deal_{session_.graph, request.examples, request.times, request.options.batch_size, rule_.disjoint} {
    require(rule_.hops() < ListQuery::most_hops, fmt::format("{} hops are too many", rule_.hops()),
            fmt::format("give at most {}", ListQuery::most_hops - 1));
    Context& context = session_.context;
    const Arena& arena = context.arena;
    const std::size_t given = overhead_bytes + request.examples.nodes.size_bytes() + request.times.size_bytes();
    context.budget.require(given + 4 * request.times.size() + 6 * NodeSet::bytes_for(graph.nodes()) + least_bytes,
                           "for these batches of this graph");
    set_aside_ = arena.reserve(given, 1);
    index_ = EventIndex::find_or_make(session_, true);
    sampler_.emplace(session_.graph, rule_, index_->longest_list(), arena);

    const std::size_t spare =
        minus_or_zero(arena.available(), 6 * NodeSet::bytes_for(graph.nodes()) + 4 * request.times.size() +
                                             16 * page_bytes + index_->longest_list() / 4);
    for (std::size_t i = 0; i < 2; ++i) subgraphs_.add({spare / 10, arena});
    const std::uint64_t all = PileLoader::bytes_of_all(graph);
    if (request.options.capsules <= 1 && all <= std::min(spare / 5 * 3, ListCapsule::most_bytes)) {
      const Pile pile = ListCarver{session_.graph, *index_, rule_, spare / 5, all, context}.take_all();
      whole_ = std::make_shared<ListCapsule>(graph, all, arena);
      PileLoader{session_.graph, deal_, spare / 20, context}.load_all(pile, *whole_);
    } else {
      deal_.keep_periods_together(arena);
      rounds_.emplace(session_.graph, *index_, rule_, deal_, spare / 5 * 4, request.options.capsules, context);
    }
    summary_.capsules = rounds_ ? rounds_->capsules() : 1;
  }

  TypedExporter(const TypedExporter&) = delete;
  TypedExporter& operator=(const TypedExporter&) = delete;
  ~TypedExporter() = default;

  /// An epoch may take a few capsules more than it says.
  [[nodiscard]] const PlanSummary& summary() const { return summary_; }
  [[nodiscard]] std::size_t batches() const { return deal_.batches(); }

  /// Ends any epoch that was left unfinished. Its number seeds its shuffles and draws.
  void start(std::size_t epoch) {
    stop();
    pipeline_.emplace(
        PipelineOptions{{rounds_ ? rounds_->round_size() : 1, 1, 2}, session_.context.stop_token()},
        [=, this](Emit<Pile>& emit) { carve(epoch, emit); },
        [this](const Pile& pile, Emit<LoadedRun>& emit) { load(pile, emit); },
        [this](const LoadedRun& loaded, Emit<Sampled>& emit) { sample(loaded, emit); });
  }

  void stop() {
    pipeline_.reset();
    latest_.reset();
  }

  std::optional<SubgraphSizes> next() {
    latest_.reset();
    latest_ = pipeline_.value().next();
    return latest_ ? std::optional{latest_->subgraph->sizes} : std::nullopt;
  }

  /// With the batch of the latest next(), once.
  void fill(const TypedExportArrays& out) {
    const Sampled batch = std::exchange(latest_, std::nullopt).value();
    SampledSubgraph& subgraph = *batch.subgraph;
    fill_nodes(*batch.capsule, subgraph, out);
    fill_edges(*batch.capsule, subgraph, out);
    std::ranges::copy(subgraph.examples, out.example_ids);
    std::ranges::transform(subgraph.seeds, out.example_rows, [&](auto row) { return subgraph.rows[row].place; });
  }

 private:
  static constexpr std::size_t overhead_bytes = 2_MiB;  // Stacks, the heap, and the pages of our own code.
  static constexpr std::size_t least_bytes = 12_MiB;

  struct Sampled {
    std::shared_ptr<const ListCapsule> capsule;
    std::shared_ptr<SampledSubgraph> subgraph;
  };

  void carve(std::size_t epoch, Emit<Pile>& emit) {
    if (whole_) return emit({{epoch, 0, deal_.size()}, {}});
    rounds_->carve_epoch(epoch, emit.wait(std::identity{}), [&](Pile pile) { emit(std::move(pile)); });
  }

  void load(const Pile& pile, Emit<LoadedRun>& emit) {
    if (whole_) return emit({whole_, pile.run});
    rounds_->load(pile, emit.wait(std::identity{}), [&](LoadedRun loaded) { emit(std::move(loaded)); });
  }

  void sample(const LoadedRun& loaded, Emit<Sampled>& emit) {
    for (std::size_t first = 0; first < loaded.run.count; first += deal_.batch_size()) {
      auto subgraph = emit.wait([this](const std::stop_token& stop) { return subgraphs_.borrow(stop); });
      sampler_->sample(*loaded.capsule, deal_, loaded.run, first, *subgraph);
      emit({loaded.capsule, std::move(subgraph)});
    }
  }

  /// Where each level's or hop's begin, and last how many there are.
  static std::vector<std::vector<std::size_t>> starts_of(std::vector<std::vector<std::size_t>> counts) {
    for (std::vector<std::size_t>& own : counts) {
      own.push_back(0);
      std::exclusive_scan(own.begin(), own.end(), own.begin(), std::size_t{0});
    }
    return counts;
  }

  /// Too few words for memcpy's call to pay.
  static void copy_words(const std::uint32_t* from, std::size_t count, float* to) {
    if (count > 16) return static_cast<void>(std::memcpy(to, from, 4 * count));
    for (std::size_t i = 0; i < count; ++i) std::memcpy(to + i, from + i, 4);
  }

  /// Each row's place becomes that among all of its type.
  void fill_nodes(const ListCapsule& capsule, SampledSubgraph& subgraph, const TypedExportArrays& out) const {
    const auto starts = starts_of(subgraph.sizes.nodes);
    std::vector<std::pair<NodeId, NodeWords>> kinds;
    kinds.reserve(starts.size());
    for (std::size_t type = 0; type < starts.size(); ++type)
      kinds.emplace_back(types_of(session_.graph)->first(type), NodeWords::of(session_.graph, type));
    const auto words_of = [&](const SampledSubgraph::Row& row) { return capsule.row_of(row.member, row.type); };
    for (std::size_t i = 0; i < subgraph.row_count; ++i) {
      ask_for_line(words_of(subgraph.rows[std::min<std::size_t>(i + 16, subgraph.row_count - 1)]));
      SampledSubgraph::Row& row = subgraph.rows[i];
      const std::size_t place = row.place += static_cast<std::uint32_t>(starts[row.type][row.level]);
      const auto& [first_node, own] = kinds[row.type];
      const TypedExportArrays::Nodes& to = out.types[row.type];
      const std::uint32_t* const words = words_of(row);
      const std::uint32_t* const label = words + own.features + own.time;
      to.ids[place] = row.node - first_node;
      if (to.examples != nullptr) to.examples[place] = row.example;
      if (to.features != nullptr) copy_words(words, own.features, to.features + place * own.features);
      if (to.times != nullptr) to.times[place] = time_in(words + own.features);
      if (to.classes != nullptr) to.classes[place] = static_cast<std::int32_t>(*label);
      if (to.targets != nullptr) copy_words(label, own.label, to.targets + place * own.label);
    }
  }

  void fill_edges(const ListCapsule& capsule, const SampledSubgraph& subgraph, const TypedExportArrays& out) const {
    auto next = starts_of(subgraph.sizes.edges);
    const std::vector<Types::Relation>& relations = types_of(session_.graph)->relations;
    const auto words_of = [&](const SampledSubgraph::Edge& edge) {
      return capsule.lists[edge.relation].edges[edge.listed];
    };
    for (std::size_t i = 0; i < subgraph.edge_count; ++i) {
      ask_for_line(words_of(subgraph.edges[std::min<std::size_t>(i + 16, subgraph.edge_count - 1)]));
      const SampledSubgraph::Edge& edge = subgraph.edges[i];
      const std::size_t place = next[edge.relation][edge.hop]++;
      const std::size_t width = relations[edge.relation].width;
      const TypedExportArrays::Edges& to = out.relations[edge.relation];
      const std::uint32_t* const words = words_of(edge);
      to.ends[place] = subgraph.rows[edge.source].place;
      to.ends[next[edge.relation].back() + place] = subgraph.rows[edge.target].place;
      std::memcpy(&to.ids[place], words + capsule.lists[edge.relation].edges.width - listed_edge::number_words, 8);
      if (to.features != nullptr) copy_words(words + listed_edge::features, width, to.features + place * width);
      if (to.weights != nullptr) copy_words(words + listed_edge::features + width, 1, to.weights + place);
      if (to.times != nullptr) to.times[place] = time_in(words + listed_edge::time);
    }
  }

  HostSession session_;
  SubgraphRule rule_;
  Deal deal_;
  std::shared_ptr<void> set_aside_;
  std::optional<EventIndex> index_;
  std::optional<SubgraphSampler> sampler_;
  std::shared_ptr<ListCapsule> whole_;  // It has one of these two.
  std::optional<Rounds> rounds_;
  Pool<SampledSubgraph> subgraphs_;
  PlanSummary summary_;
  std::optional<Sampled> latest_;
  // Last, since its threads use the rest.
  std::optional<Pipeline<std::function<void(Emit<Pile>&)>, std::function<void(const Pile&, Emit<LoadedRun>&)>,
                         std::function<void(const LoadedRun&, Emit<Sampled>&)>>>
      pipeline_;
};

}  // namespace capsule::detail
