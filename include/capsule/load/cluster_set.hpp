// A graph in small clusters, and the subgraphs that sets of them induce. A cluster is two sequential reads.
//
// As in a pruned capsule, degrees are the whole graph's, and a node's edges within the batch stand for all its edges.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/capacity.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/staged_batch.hpp>
#include <capsule/plan/arrangement.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

/// The caller's own number of clusters, of which a step takes `batch_size`, whatever nodes they have.
struct ChosenClusters {
  std::size_t count = 0;  // Zero: none is chosen.
  bool in_order = false;
};

class ClusterSet {
 public:
  /// Unless the clusters are chosen, a step has about `batch_size` training nodes, or as many as the budgets hold.
  ClusterSet(HostSession& session, const Demand& demand, const AnyPartitioner& partitioner, ChosenClusters chosen)
      : session_{&session}, demand_{demand}, shape_{session.graph, demand.inputs, demand.payload()} {
    const Stopwatch watch;
    const Traffic before = context().traffic();
    const bool is_chosen = chosen.count != 0;
    const std::size_t step_nodes = is_chosen ? 0 : choose_size();
    const std::size_t wanted = is_chosen ? chosen.count : clusters_for(step_nodes);
    if (is_chosen) refuse_before_partitioning(wanted);
    session.cache.prepare();
    require_scratch(Arrangement::disk_bytes(graph(), shape_), session.options.disk, context().scratch);
    const std::size_t largest = is_chosen ? unlimited : std::min(room_.nodes, 2 * divide_up(graph().nodes(), wanted));
    const double crossing = arrange(partitioner, wanted, largest);
    if (is_chosen) {
      make_room(largest_step(), wanted);
      summary_.capsules = divide_up(clusters_.size(), session.options.batch_size);
    } else {
      const auto seeded = std::ranges::count_if(clusters_, [](const Cluster& cluster) { return cluster.train != 0; });
      summary_.capsules = std::min(divide_up(graph().nodes(), step_nodes), static_cast<std::size_t>(seeded));
    }
    if (std::ranges::max(clusters_, {}, &Cluster::edges).edges > room_.edges)
      context().notice("a cluster has more edges than a batch holds, so its lists may be cut short");
    summary_.capsule_nodes = room_.nodes;
    summary_.dropped_weight = crossing * (1 - 1 / static_cast<double>(steps()));
    summary_.kept_mass = 1 - summary_.dropped_weight;
    summary_.disk_bytes = nodes_.bytes + edges_.bytes;
    summary_.bytes_per_epoch = holds_all() ? 0 : summary_.disk_bytes + 2 * page_bytes * clusters_.size();
    summary_.prepare_seconds = watch.seconds();
    summary_.planning_traffic = context().traffic() - before;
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
    const std::size_t window = holds_all() ? unlimited : context().stream_bytes();
    reading_.emplace(Reading{{nodes_, window}, {edges_, window}, {context().arena, room_, shape_}});
    return words_for(room_);
  }
  void close() { reading_.reset(); }

  /// Every cluster, shuffled, those with training nodes first. Step s takes every steps()-th, from the s-th on.
  [[nodiscard]] std::vector<std::uint32_t> deal(Random random) const {
    const Permutation shuffle{clusters_.size(), random};
    std::vector<std::uint32_t> order(clusters_.size());
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = static_cast<std::uint32_t>(shuffle(i));
    std::ranges::stable_partition(order, [&](std::uint32_t cluster) { return clusters_[cluster].train != 0; });
    return order;
  }

  [[nodiscard]] std::size_t seeds_in(std::span<const std::uint32_t> chosen, Split split) const {
    std::size_t seeds = 0;
    for (const std::uint32_t cluster : chosen)
      seeds += split == Split::train ? clusters_[cluster].train : clusters_[cluster].val;
    return seeds;
  }

  /// At least one. If that has too many edges by itself, its last lists are cut short.
  [[nodiscard]] std::size_t how_many_fit(std::span<const std::uint32_t> chosen) const {
    CapsuleLimits sum;
    const auto beyond = std::ranges::find_if(chosen, [&](std::uint32_t cluster) {
      sum = {sum.nodes + clusters_[cluster].nodes, sum.edges + clusters_[cluster].edges};
      return sum.nodes > room_.nodes || sum.edges > room_.edges;
    });
    return std::max<std::size_t>(static_cast<std::size_t>(beyond - chosen.begin()), 1);
  }

  /// It sorts `chosen`.
  template <Device D>
  Batch gather(std::span<std::uint32_t> chosen, Split split, StagedBatch<D>& staged) {
    std::ranges::sort(chosen);
    members_.clear();
    std::uint32_t rows = 0;
    for (const std::uint32_t cluster : chosen) {
      members_.push_back({&clusters_[cluster], rows});
      rows += clusters_[cluster].nodes;
    }
    const std::size_t seeds = seeds_in(chosen, split);
    const std::size_t width = shape_.words - shape_.first_input;
    const auto features = staged.template take<float>(rows * width);
    const auto nodes = staged.template take<std::uint32_t>(rows);
    const auto degrees = staged.template take<std::uint32_t>(rows);
    const auto labels = staged.template take<std::int32_t>(seeds * shape_.payload.label_words);
    const auto offsets = staged.template take<std::uint32_t>(rows + 1);
    read_nodes(split, seeds, {features.data(), rows, width}, nodes, degrees, labels);
    const std::size_t edges = read_edges(offsets);
    const auto sources = staged.template take<std::uint32_t>(edges);
    const auto weights = staged.template take<float>(edges);
    const auto values = staged.template take<float>(shape_.edge_words == 3 ? edges : 0);
    const Lists& lists = reading_->lists;
    for (std::size_t row = 0; row < rows; ++row) {
      const std::uint32_t kept = offsets[row + 1] - offsets[row];
      for (std::uint32_t i = 0; i < kept; ++i) {
        sources[offsets[row] + i] = lists.sources[lists.starts[row] + i];
        weights[offsets[row] + i] = static_cast<float>(degrees[row]) / static_cast<float>(kept);
        if (!values.empty()) values[offsets[row] + i] = lists.values[lists.starts[row] + i];
      }
    }

    Batch batch;
    for (std::size_t level = 0; level < limits_.rows.size(); ++level) {
      const std::size_t count = level == 0 ? seeds : rows;
      const std::size_t into = offsets[count];
      batch.rows.push_back({staged.there(nodes.first(count)), staged.there(degrees.first(count))});
      if (level == limits_.edges.size()) break;
      batch.relations.push_back({staged.there(offsets.first(count + 1)), staged.there(sources.first(into)),
                                 staged.there(weights.first(into)),
                                 staged.there(values.first(values.empty() ? 0 : into))});
    }
    batch.features = {staged.there(features).data(), rows, width};
    batch.labels = staged.there(labels);
    return batch;
  }

 private:
  static constexpr std::size_t run_words = 4096;
  static constexpr std::size_t most_edges = std::size_t{1} << 31U;

  struct Cluster {
    std::uint32_t first = 0;  // Among the places.
    std::uint32_t nodes = 0;
    std::uint32_t train = 0;
    std::uint32_t val = 0;
    std::uint64_t first_edge = 0;
    std::uint64_t edges = 0;
  };

  struct Member {
    const Cluster* cluster;
    std::uint32_t before;  // Nodes of the batch's earlier clusters.
  };

  /// A batch's edges, in the order in which they were read.
  struct Lists {
    template <class Allocator>
    Lists(Allocator& memory, CapsuleLimits room, const RecordShape& shape)
        : row_of{memory.template allocate<std::uint32_t>(room.nodes)},
          starts{memory.template allocate<std::uint32_t>(room.nodes)},
          sources{memory.template allocate<std::uint32_t>(room.edges)},
          values{memory.template allocate<float>(shape.edge_words == 3 ? room.edges : 0)},
          run{memory.template allocate<std::uint32_t>(
              std::max({run_words, shape.words, std::min(room.nodes * shape.words / 16, 1_MiB)}))} {}

    Buffer<std::uint32_t> row_of;  // For each node of the members, end to end.
    Buffer<std::uint32_t> starts;
    Buffer<std::uint32_t> sources;
    Buffer<float> values;
    Buffer<std::uint32_t> run;
  };

  struct Reading {
    ColumnWindow nodes;
    ColumnWindow edges;
    Lists lists;
  };

  [[nodiscard]] const Graph& graph() const { return session_->graph; }
  [[nodiscard]] Context& context() const { return session_->context; }
  [[nodiscard]] bool holds_all() const { return spare_bytes_ >= nodes_.bytes + edges_.bytes; }
  [[nodiscard]] std::size_t words_for(CapsuleLimits room) const {
    return room.nodes * shape_.words + 3 * room.edges + 1;
  }

  [[nodiscard]] std::size_t clusters_for(std::size_t step_nodes) const {
    const std::size_t mix = session_->options.mix != 0 ? session_->options.mix : 32;
    const std::size_t steps = divide_up(graph().nodes(), step_nodes);
    return steps == 1 ? 1 : std::max(steps, std::min({steps * mix, graph().nodes() / 8, Arrangement::most_clusters}));
  }

  [[nodiscard]] BatchLimits limits_for(CapsuleLimits room) const {
    return {std::vector(demand_.fanout.size() + 1, room.nodes), std::vector(demand_.fanout.size(), room.edges)};
  }

  [[nodiscard]] std::size_t crate_bytes(CapsuleLimits room) const {
    return Capacity::batches_in_flight * Arena::charge(4 * words_for(room));
  }

  [[nodiscard]] std::size_t on_device(CapsuleLimits room) const {
    return demand_.device_bytes + demand_.workspace_bytes(limits_for(room)) + crate_bytes(room) +
           (room.nodes + room.edges) * session_->costs.bytes_per_index;
  }

  [[nodiscard]] std::size_t on_host(CapsuleLimits room, std::size_t clusters, std::size_t memory) const {
    const std::size_t stream = Context::most_stream_bytes(memory);
    const std::size_t training = session_->on_host(on_device(room) - crate_bytes(room)) + crate_bytes(room) +
                                 bytes_of<Lists>(room, shape_) + 2 * stream + demand_.validation_bytes(memory);
    const std::size_t arranging = session_->on_host(demand_.device_bytes) +
                                  Arrangement::smallest_bytes(graph().nodes(), clusters, shape_, stream);
    return demand_.host_bytes + 2 * (sizeof(Cluster) + 8) * clusters + std::max(training, arranging);
  }

  void require_room(CapsuleLimits room, std::size_t clusters) const {
    demand_.require(*session_, on_device(room), [&](std::size_t memory) { return on_host(room, clusters, memory); });
  }

  [[nodiscard]] bool fits(CapsuleLimits room, std::size_t clusters) const {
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

  void make_room(CapsuleLimits room, std::size_t clusters) {
    require_room(room, clusters);
    room_ = room;
    limits_ = limits_for(room);
    summary_.device_bytes = on_device(room) + session_->costs.fixed_bytes;
    spare_bytes_ = context().budget.usable() - on_host(room, clusters, context().budget.usable());
  }

  /// The nodes of a step, on average.
  std::size_t choose_size() {
    const std::size_t nodes = graph().nodes();
    const double degree = static_cast<double>(graph().edges()) / static_cast<double>(nodes);
    const auto room_for = [&](std::size_t mean) {
      const auto edges = static_cast<std::size_t>(2 * (degree + 1) * static_cast<double>(mean));
      return CapsuleLimits{std::min(mean + mean / 4 + 1, nodes), std::min({edges, graph().edges(), most_edges})};
    };
    const std::size_t least = std::min(nodes, std::max<std::size_t>(64, nodes / most_capsules));
    require_room(room_for(least), clusters_for(least));
    require_training_examples(graph());
    const std::size_t steps =
        std::max(divide_up(graph().size(Split::train), session_->batch_size()), session_->options.capsules);
    const auto is_too_large = [&](std::size_t mean) { return !fits(room_for(mean), clusters_for(mean)); };
    const std::size_t mean = first_where(least + 1, divide_up(nodes, steps) + 1, is_too_large) - 1;
    make_room(room_for(mean), clusters_for(mean));
    return mean;
  }

  /// What any `batch_size` of the clusters fit in.
  [[nodiscard]] CapsuleLimits largest_step() const {
    const auto sum_of_largest = [&](auto size) {
      std::vector<std::size_t> sizes(std::min(session_->options.batch_size, clusters_.size()));
      std::ranges::partial_sort_copy(clusters_ | std::views::transform(size), sizes, std::greater{});
      return std::reduce(sizes.begin(), sizes.end());
    };
    return {sum_of_largest(&Cluster::nodes), std::min(sum_of_largest(&Cluster::edges), most_edges)};
  }

  /// Cuts any cluster above `largest` nodes. Returns the share of the edges that join two clusters.
  double arrange(const AnyPartitioner& partitioner, std::size_t wanted, std::size_t largest) {
    const Arrangement arrangement{
        graph(), partitioner, {.clusters = wanted, .seed = session_->options.seed}, context()};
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
    std::uint64_t before = 0;
    for (Cluster& cluster : clusters_) cluster.first_edge = std::exchange(before, before + cluster.edges);
    nodes_ = arrangement.write_nodes(shape_);
    return static_cast<double>(crossing) / static_cast<double>(std::max<std::uint64_t>(graph().edges(), 1));
  }

  /// Calls `use` with each of `count` records of so many words.
  template <class Use>
  void read_records(ColumnWindow& file, std::uint64_t first, std::uint64_t count, std::size_t words, const Use& use) {
    const Buffer<std::uint32_t>& run = reading_->lists.run;
    for (std::uint64_t done = 0; done < count;) {
      const std::size_t records = std::min<std::uint64_t>(run.size() / words, count - done);
      file.read((first + done) * words, run.first(records * words));
      for (std::size_t i = 0; i < records; ++i) use(&run[i * words]);
      done += records;
    }
  }

  // The seeds take the first rows.
  void read_nodes(Split split, std::size_t seeds, Matrix<float> features, std::span<NodeId> nodes,
                  std::span<std::uint32_t> degrees, std::span<std::int32_t> labels) {
    const std::size_t label_words = shape_.payload.label_words;
    std::uint32_t* row_of = reading_->lists.row_of.data();
    std::uint32_t next_seed = 0;
    auto next_other = static_cast<std::uint32_t>(seeds);
    for (const auto [cluster, before] : members_) {
      read_records(reading_->nodes, cluster->first, cluster->nodes, shape_.words, [&](const std::uint32_t* record) {
        const bool is_seed = record[RecordShape::split] == static_cast<std::uint32_t>(split);
        const std::uint32_t row = *row_of++ = is_seed ? next_seed++ : next_other++;
        nodes[row] = record[RecordShape::node];
        degrees[row] = record[RecordShape::degree];
        if (is_seed) std::memcpy(&labels[row * label_words], record + RecordShape::labels, 4 * label_words);
        std::memcpy(features.row(row), record + shape_.first_input, 4 * features.columns);
      });
    }
  }

  /// Keeps the edges whose sources are in the batch, and returns how many those are.
  std::size_t read_edges(std::span<std::uint32_t> offsets) {
    const Lists& lists = reading_->lists;
    std::ranges::fill(offsets, 0);
    std::uint32_t kept = 0;
    for (const Member target : members_) {
      read_records(reading_->edges, target.cluster->first_edge, target.cluster->edges, shape_.edge_words,
                   [&](const std::uint32_t* edge) {
                     const auto after = std::ranges::upper_bound(members_, edge[1], {},
                                                                 [](Member member) { return member.cluster->first; });
                     if (after == members_.begin() || kept == room_.edges) return;
                     const Member source = after[-1];
                     if (edge[1] - source.cluster->first >= source.cluster->nodes) return;
                     const std::uint32_t row = lists.row_of[target.before + edge[0] - target.cluster->first];
                     if (offsets[row]++ == 0) lists.starts[row] = kept;
                     if (shape_.edge_words == 3) lists.values[kept] = std::bit_cast<float>(edge[2]);
                     lists.sources[kept++] = lists.row_of[source.before + edge[1] - source.cluster->first];
                   });
    }
    std::uint32_t before = 0;
    for (std::uint32_t& count : offsets) before += std::exchange(count, before);
    return kept;
  }

  HostSession* session_;
  Demand demand_;
  RecordShape shape_;
  CapsuleLimits room_;
  BatchLimits limits_;
  std::size_t spare_bytes_ = 0;
  PlanSummary summary_;
  std::vector<Cluster> clusters_;
  Extent nodes_;
  Extent edges_;
  std::optional<Reading> reading_;
  std::vector<Member> members_;
};

}  // namespace capsule::detail
