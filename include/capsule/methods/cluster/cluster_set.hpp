// A graph in small clusters, and how many of them a step can take in the budgets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/cluster/cluster_reader.hpp>
#include <capsule/methods/cluster/lifter.hpp>
#include <capsule/plan/arrangement.hpp>
#include <capsule/plan/lifting.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class ClusterSet {
 public:
  /// A step has about `batch_size` training nodes, or as many as the budgets hold. Or, where the `count` of clusters is
  /// given, it has `batch_size` of those.
  ClusterSet(HostSession& session, const Demand& demand, Clusters<AnyPartitioner> method, std::size_t count)
      : session_{&session},
        demand_{demand},
        method_{std::move(method)},
        shape_{session.graph, demand.inputs, demand.payload()} {
    require(!labels_edges(graph()) || demand.cell_dimension == 0,
            "the store's labels are on edges, and a model on cells predicts for nodes", "choose a model with no cells");
    const Stopwatch watch;
    const Traffic before = context().traffic();
    if (count != 0) {
      refuse_before_partitioning(count);
      arrange(count, unlimited);
      make_room(largest_step(), count);
      summary_.capsules = divide_up(clusters_.size(), session.options.batch_size);
    } else {
      for (std::size_t most = unlimited; most != 0;) most = arrange_for(choose_size(most));
    }
    if (std::ranges::max(clusters_, {}, &Cluster::edges).edges > room_.edges)
      context().notice(
          "a cluster has more edges than a batch holds, so its lists may be cut short; raise `Options::mix` or the "
          "budget");
    if (labels_edges(graph()) && steps() > 1)
      context().notice(
          "a labelled edge is trained without an end that is in another step's clusters; `Capsules` gives it both");
    summary_.capsule_nodes = room_.nodes;
    summary_.dropped_weight = crossing_ * (1 - 1 / static_cast<double>(steps()));
    summary_.kept_mass = 1 - summary_.dropped_weight;
    summary_.disk_bytes = nodes_.bytes + edges_.bytes;
    summary_.bytes_per_epoch = holds_all() ? 0 : summary_.disk_bytes + 2 * page_bytes * clusters_.size();
    summary_.prepare_seconds = watch.seconds();
    summary_.planning_traffic = context().traffic() - before;
  }

  /// On average, where the budgets allow.
  static std::size_t wanted_step_nodes(const Graph& graph, const Options& options) {
    const std::size_t steps = divide_up(graph.size(Split::train), std::min(options.batch_size, graph.nodes()));
    return divide_up(graph.nodes(), std::max({steps, options.capsules, 1UL}));
  }

  [[nodiscard]] const PlanSummary& summary() const { return summary_; }
  [[nodiscard]] const BatchLimits& limits() const { return limits_; }
  [[nodiscard]] std::size_t steps() const { return summary_.capsules; }
  [[nodiscard]] std::size_t size() const { return clusters_.size(); }

  [[nodiscard]] double time_reading() const {
    const std::uint64_t bytes = std::min<std::uint64_t>(nodes_.bytes, 128_MiB);
    const Stopwatch watch;
    for (Scanner scanner{nodes_.part(0, bytes)}; !scanner.done();) scanner.next<std::byte>();
    return watch.seconds() * static_cast<double>(summary_.bytes_per_epoch) / static_cast<double>(bytes);
  }

  /// Returns the words of the largest batch.
  std::size_t open() {
    reader_.emplace(reader_for(room_, holds_all() ? unlimited : context().stream_bytes(), true));
    return ClusterReader::words_for(room_, shape_);
  }
  void close() { reader_.reset(); }

  /// Every cluster, shuffled, those with training nodes first. Scoring has the same subgraphs every time, so that its
  /// scores can be compared.
  [[nodiscard]] std::vector<std::uint32_t> deal(Split split, std::size_t epoch) const {
    const Permutation shuffle{clusters_.size(),
                              Random{session_->options.seed, Purpose::shuffle}[split == Split::train ? epoch : 0]};
    std::vector<std::uint32_t> order;
    order.reserve(clusters_.size());
    for (const bool trains : {true, false}) {
      for (std::size_t i = 0; i < clusters_.size(); ++i) {
        const auto cluster = static_cast<std::uint32_t>(shuffle(i));
        if ((clusters_[cluster].train != 0) == trains) order.push_back(cluster);
      }
    }
    return order;
  }

  /// The clusters of one step.
  [[nodiscard]] std::vector<std::uint32_t> draw(std::span<const std::uint32_t> dealt, std::size_t step) const {
    std::vector<std::uint32_t> chosen;
    for (std::size_t i = step; step < steps() && i < dealt.size(); i += steps()) chosen.push_back(dealt[i]);
    return chosen;
  }

  [[nodiscard]] std::size_t seeds_in(std::span<const std::uint32_t> chosen, Split split) const {
    std::size_t seeds = 0;
    for (const std::uint32_t cluster : chosen) seeds += clusters_[cluster].seeds(split);
    return seeds;
  }

  /// Takes clusters off the front of `rest`, which must have seeds, and makes the next batch that has some.
  void gather(std::span<std::uint32_t>& rest, Split split, BatchBuilder& builder) {
    for (std::span<std::uint32_t> together; seeds_in(together, split) == 0; rest = rest.subspan(together.size())) {
      together = rest.first(how_many_fit(rest));
      while (!reader().select(clusters_, together, method_.lifting)) {
        if (together.size() == 1) {
          context().notice(
              "a cluster has more cells than a batch holds, so some are left out; raise `Options::mix` or the budget");
          break;
        }
        together = together.first(divide_up(together.size(), 2));
      }
    }
    reader().gather(split, demand_.fanout.size(), builder);
  }

  /// Of clusters that the caller has chosen, for which there is always room.
  void gather_all(std::span<std::uint32_t> chosen, BatchBuilder& builder) {
    reader().select(clusters_, chosen, method_.lifting);
    reader().gather(Split::train, demand_.fanout.size(), builder);
  }

 private:
  static constexpr std::size_t most_edges = std::size_t{1} << 30U;  // A skeleton numbers both directions in 32 bits.

  [[nodiscard]] const Graph& graph() const { return session_->graph; }
  [[nodiscard]] Context& context() const { return session_->context; }
  [[nodiscard]] bool holds_all() const { return spare_bytes_ >= nodes_.bytes + edges_.bytes; }
  [[nodiscard]] std::size_t least_step() const {
    return std::min(graph().nodes(), std::max<std::size_t>(64, graph().nodes() / most_chosen_parts));
  }

  ClusterReader& reader() { return reader_.value(); }  // NOLINT(bugprone-unchecked-optional-access): it is open.

  [[nodiscard]] ClusterReader reader_for(const ClusterRoom& room, std::size_t window, bool keeps_cells) const {
    return {{nodes_, window}, {edges_, window}, shape_, types_of(graph()), room, context(), keeps_cells};
  }

  /// At least one. If that has too many edges by itself, its last lists are cut short.
  [[nodiscard]] std::size_t how_many_fit(std::span<const std::uint32_t> chosen) const {
    ClusterRoom sum;
    const auto beyond = std::ranges::find_if(chosen, [&](std::uint32_t cluster) {
      sum = {sum.nodes + clusters_[cluster].nodes, sum.edges + clusters_[cluster].edges};
      return sum.nodes > room_.nodes || sum.edges > room_.edges;
    });
    return std::max<std::size_t>(static_cast<std::size_t>(beyond - chosen.begin()), 1);
  }

  [[nodiscard]] std::size_t clusters_for(std::size_t step_nodes) const {
    const std::size_t mix = session_->options.mix != 0 ? session_->options.mix : 32;
    const std::size_t steps = divide_up(graph().nodes(), step_nodes);
    return steps == 1 ? 1 : std::max(steps, std::min({steps * mix, graph().nodes() / 8, Arrangement::most_clusters}));
  }

  [[nodiscard]] BatchLimits limits_for(const ClusterRoom& room) const {
    return {std::vector(demand_.fanout.size() + 1, room.nodes), std::vector(demand_.fanout.size(), room.edges),
            room.cells};
  }

  [[nodiscard]] std::size_t staging_bytes(const ClusterRoom& room) const {
    return batches_in_flight * Arena::charge(4 * ClusterReader::words_for(room, shape_));
  }

  [[nodiscard]] std::size_t on_device(const ClusterRoom& room) const {
    return demand_.device_bytes + demand_.workspace_bytes(limits_for(room)) + staging_bytes(room) +
           (room.nodes + room.edges) * session_->costs.bytes_per_index;
  }

  [[nodiscard]] std::size_t on_host(const ClusterRoom& room, std::size_t clusters, std::size_t memory) const {
    const std::size_t stream = Context::most_stream_bytes(memory);
    const std::size_t training = session_->on_host(on_device(room) - staging_bytes(room)) + staging_bytes(room) +
                                 ClusterReader::bytes_for(room, shape_) + 2 * stream + demand_.validation_bytes(memory);
    const std::size_t arranging = session_->on_host(demand_.device_bytes) +
                                  Arrangement::smallest_bytes(graph().nodes(), clusters, shape_, stream);
    return demand_.host_bytes + 2 * (sizeof(Cluster) + 8) * clusters + std::max(training, arranging);
  }

  void require_room(const ClusterRoom& room, std::size_t clusters) const {
    demand_.require(*session_, on_device(room),
                    [&, this](std::size_t memory) { return on_host(room, clusters, memory); });
  }

  [[nodiscard]] bool fits(const ClusterRoom& room, std::size_t clusters) const {
    const std::size_t memory = context().budget.usable();
    return on_device(room) <= session_->device_room() && on_host(room, clusters, memory) <= memory;
  }

  /// If not even an average step fits. The budget that it names allows for clusters well above the average.
  void refuse_before_partitioning(std::size_t clusters) const {
    const auto share = [&](std::size_t whole, std::size_t times) {
      return std::min(whole, whole / clusters * session_->options.batch_size * times);
    };
    if (fits({share(graph().nodes(), 1), share(graph().edges(), 1)}, clusters)) return;
    require_room({share(graph().nodes(), 2), share(graph().edges(), 4)}, clusters);
  }

  void make_room(const ClusterRoom& room, std::size_t clusters) {
    require_room(room, clusters);
    room_ = room;
    limits_ = limits_for(room);
    summary_.device_bytes = on_device(room) + session_->costs.fixed_bytes;
    spare_bytes_ = context().budget.usable() - on_host(room, clusters, context().budget.usable());
  }

  /// For steps of so many nodes on average. Until they are counted, a complex is taken to have as many faces as edges.
  [[nodiscard]] ClusterRoom room_for(std::size_t mean) const {
    const double degree = static_cast<double>(graph().edges()) / static_cast<double>(graph().nodes());
    const auto edges = static_cast<std::size_t>(2 * (degree + 1) * static_cast<double>(mean));
    ClusterRoom room{std::min(mean + mean / 4 + 1, graph().nodes()), std::min({edges, graph().edges(), most_edges})};
    if (demand_.cell_dimension == 1) room.cells = {{room.nodes, edges / 2}};
    if (demand_.cell_dimension == 2) room.cells = {{edges / 4, edges / 2}, {edges / 4, edges}};
    return room;
  }

  /// The nodes of a step, on average.
  std::size_t choose_size(std::size_t most) {
    const std::size_t least = least_step();
    require_room(room_for(least), clusters_for(least));
    if (demand_.cell_dimension == 0)
      demand_.examples->require_some(graph());  // A lifted model predicts on clusters too.
    return last_where(least, std::min(wanted_step_nodes(graph(), session_->options), most),
                      [&](std::size_t mean) { return fits(room_for(mean), clusters_for(mean)); });
  }

  /// Returns 0; or, if an average step has more cells than fit, a smaller size to try.
  std::size_t arrange_for(std::size_t mean) {
    const std::size_t count = clusters_for(mean);
    make_room(room_for(mean), count);
    arrange(count, std::min(room_.nodes, 2 * divide_up(graph().nodes(), count)));
    const auto seeded = static_cast<std::size_t>(
        std::ranges::count_if(clusters_, [](const Cluster& cluster) { return cluster.train != 0; }));
    summary_.capsules = std::min(divide_up(graph().nodes(), mean), seeded != 0 ? seeded : unlimited);
    const auto has_room = [&, this](std::size_t edges) { return fits({room_.nodes, edges, room_.cells}, count); };
    const std::size_t densest =
        std::min<std::size_t>(std::ranges::max(clusters_, {}, &Cluster::edges).edges, most_edges);
    make_room({room_.nodes, last_where(room_.edges, densest, has_room), room_.cells}, count);
    if (room_.cells.empty()) return 0;

    const CellSurvey survey = count_cells();
    const auto room_with = [&](std::size_t percent) {
      return ClusterRoom{room_.nodes, room_.edges, survey.room(percent)};
    };
    const std::size_t percent =
        last_where(0, 999'999, [&, this](std::size_t tried) { return fits(room_with(tried), count); });
    if (percent < 100 && mean > least_step()) return std::max(mean * percent / 125, least_step());
    make_room(room_with(std::max<std::size_t>(percent, 100)), count);
    return 0;
  }

  /// Of the batches that are scored. Nothing is allocated for them.
  [[nodiscard]] CellSurvey count_cells() const {
    const std::size_t beyond_budget = std::min(context().budget.usable() / 16, most_edges);
    ClusterReader counter =
        reader_for({room_.nodes, room_.edges, CellCounts(room_.cells.size(), {beyond_budget, beyond_budget})},
                   context().stream_bytes(), false);
    CellSurvey survey{room_.cells.size()};
    const std::vector<std::uint32_t> dealt = deal(Split::test, 0);
    for (std::size_t step = 0; step < steps(); ++step) {
      std::vector<std::uint32_t> chosen = draw(dealt, step);
      for (std::span<std::uint32_t> rest = chosen; !rest.empty();) {
        const std::span<std::uint32_t> together = rest.first(how_many_fit(rest));
        counter.select(clusters_, together, method_.lifting);
        survey.add(counter.lifter());
        rest = rest.subspan(together.size());
      }
      context().report({"counting cells", "steps", step + 1, steps()});
    }
    return survey;
  }

  /// What any `batch_size` of the clusters fit in.
  [[nodiscard]] ClusterRoom largest_step() const {
    const auto sum_of_largest = [&](auto size) {
      std::vector<std::size_t> sizes(std::min(session_->options.batch_size, clusters_.size()));
      std::ranges::partial_sort_copy(clusters_ | std::views::transform(size), sizes, std::greater{});
      return std::reduce(sizes.begin(), sizes.end());
    };
    return {sum_of_largest(&Cluster::nodes), std::min(sum_of_largest(&Cluster::edges), most_edges)};
  }

  /// Cuts any cluster above `largest` nodes.
  void arrange(std::size_t wanted, std::size_t largest) {
    clusters_.clear();
    nodes_ = edges_ = {};
    session_->cache.prepare();
    require_scratch(Arrangement::disk_bytes(graph(), shape_), demand_.other_disk_bytes, context());
    const Arrangement arrangement{graph(),
                                  method_.partitioner,
                                  {.clusters = wanted, .seed = session_->options.seed, .gpu = session_->propagator},
                                  context()};
    std::uint32_t first = 0;
    for (const std::uint32_t end : arrangement.cluster_ends()) {
      for (; first < end; first += clusters_.back().nodes)
        clusters_.push_back({first, static_cast<std::uint32_t>(std::min<std::size_t>(end - first, largest))});
    }
    const auto cluster_at = [&](std::uint32_t place) {
      return std::ranges::upper_bound(clusters_, place, {}, &Cluster::first) - 1;
    };
    arrangement.for_each_seed(Split::train, [&](std::uint32_t place) { ++cluster_at(place)->train; });
    arrangement.for_each_seed(Split::val, [&](std::uint32_t place) { ++cluster_at(place)->val; });
    auto filling = clusters_.begin();
    std::uint64_t crossing = 0;
    edges_ = arrangement.write_edges(shape_, graph().nodes(),
                                     [&](std::size_t /*part*/, std::size_t /*same*/, Arrangement::Ends ends) {
                                       while (ends.target >= filling->first + filling->nodes) ++filling;
                                       ++filling->edges;
                                       crossing += ends.source - filling->first >= filling->nodes ? 1 : 0;
                                     });
    context().host_work.add({.edge_visits = graph().edges()});
    std::uint64_t before = 0;
    for (Cluster& cluster : clusters_) cluster.first_edge = std::exchange(before, before + cluster.edges);
    nodes_ = arrangement.write_nodes(shape_);
    crossing_ = static_cast<double>(crossing) / static_cast<double>(std::max<std::uint64_t>(graph().edges(), 1));
  }

  HostSession* session_;
  Demand demand_;
  Clusters<AnyPartitioner> method_;
  RecordShape shape_;
  ClusterRoom room_;
  BatchLimits limits_;
  std::size_t spare_bytes_ = 0;
  PlanSummary summary_;
  std::vector<Cluster> clusters_;
  Extent nodes_;
  Extent edges_;
  double crossing_ = 0;  // The share of the edges that join two clusters.
  std::optional<ClusterReader> reader_;
};

}  // namespace capsule::detail
