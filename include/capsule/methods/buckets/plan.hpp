// The plan of the bucket method, after PyTorch-BigGraph (Lerer et al., 2019) and Marius (Mohoney et al., 2021).
//
// The nodes are dealt to partitions, and a capsule is two of those. An edge belongs to the capsule that has both its
// ends. A capsule's edges are cut into buckets that fit the device, and the load order says in which order the capsules
// come, and so how many partitions an epoch moves.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/buckets/kinds.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/order/transfer_costs.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail::buckets {

/// Each run of `count` nodes gives one to every partition. So a partition is a fair sample of the nodes, as negatives
/// must be, and a table is dealt or gathered in one pass.
struct Partitions {
  static constexpr std::uint32_t most = 64;  // The load order gets the cost of each two capsules: 31 MiB then.

  std::uint32_t count;
  std::uint32_t rows;  // Of each.
  Random random;

  [[nodiscard]] std::uint32_t of(NodeId node) const {
    return (node % count + random[node / count].below(count)) % count;
  }
  [[nodiscard]] std::uint32_t row_of(NodeId node) const { return node / count; }

  [[nodiscard]] std::size_t capsules() const { return std::max(count * (count - 1) / 2, 1U); }
  [[nodiscard]] static std::size_t capsule_of(std::array<std::uint32_t, 2> pair) {
    return pair[1] == 0 ? 0 : pair[1] * (pair[1] - 1) / 2 + pair[0];
  }

  /// In ascending order. An edge inside a partition goes to any capsule that has it.
  [[nodiscard]] std::array<std::uint32_t, 2> holding(const Link& link) const {
    const std::uint32_t one = of(link.source);
    std::uint32_t other = of(link.target);
    if (one == other && count != 1) other = (one + 1 + random[link.source][link.target].below(count - 1)) % count;
    return {std::min(one, other), std::max(one, other)};
  }
};

/// Its ends are places among the rows of its capsule, those of the lower partition first.
struct Edge {
  std::uint32_t source;
  std::uint32_t target;
  std::uint16_t relation;
  std::uint16_t reverse;
};

/// A node that may be drawn as a negative.
struct CandidateRow {
  std::uint32_t row;      // In its partition.
  std::uint32_t degrees;  // The sum of its own, and of those before it in its run.
};

/// Records, from a page on: a bucket's edges of one kind, or a partition's candidates of one type.
struct Run {
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
};

struct Bucket {
  std::array<std::uint32_t, 2> partitions;
  std::size_t first_run;  // It has one for each kind of edge.
};

struct Visit {
  Bucket bucket;
  std::array<std::uint32_t, 2> slots;  // Of its partitions.
};

/// Lays runs of these counts end to end, and fills them with what `scan(push)` gives to `push(run, record)`. It scans
/// again for as long as the memory has no buffer for every run.
template <class Record, class Scan>
Extent distribute(std::span<Run> runs, const PagedFile& file, const Scan& scan) {
  Context& context = file.context();
  std::uint64_t end = 0;
  for (Run& run : runs) run.offset = std::exchange(end, end + round_up(run.count * sizeof(Record), page_bytes));
  file.expect(0, end);
  const std::size_t room = whole_pages(minus_or_zero(context.arena.available(), 4 * context.stream_bytes()) / 2);
  const std::size_t each = whole_pages(std::min(room / std::max<std::size_t>(runs.size(), 1), 128_KiB));
  for (std::size_t first = 0; first < runs.size(); first += room / each) {
    const std::span<const Run> some = runs.subspan(first, std::min(room / each, runs.size() - first));
    StreamBuffers buffers{context.arena, some.size() * each};
    std::deque<Appender> out;
    for (const Run& run : some) out.emplace_back(file, run.offset, buffers.take(each));
    scan([&](std::size_t run, const Record& record) {
      if (run - first < out.size()) out[run - first].push(record);
    });
    for (Appender& one : out) one.finish();
  }
  return {file, 0, end};
}

class Plan {
 public:
  /// No bucket has more than `most_edges`, and `slots` partitions are on the device at once. All ranks make it.
  Plan(HostSession& session, Partitions dealt, std::size_t most_edges, std::size_t slots, const AnyLoadOrder& order)
      : partitions{dealt}, types{TypeOfNode::count(session.graph)}, kinds{session.graph} {
    Context& context = session.context;
    session.cache.prepare();
    const fs::path entry =
        session.cache.entry(plan_of_buckets, fmt::format("{} {} {}", dealt.count, dealt.random.bits(), most_edges));
    is_cached = session.ranks.all(Cache::find(entry, plan_of_buckets).has_value());
    session.ranks.in_turn([&, this] {
      if (!Cache::find(entry, plan_of_buckets)) write(session.graph, most_edges, entry, context);
    });
    const Bundle bundle{entry, plan_of_buckets};
    edges = bundle.open("edges", context);
    candidates = bundle.open("candidates", context);
    edge_runs = read_column<Run>(bundle, context.storage, "edge_runs");
    candidate_runs = read_column<Run>(bundle, context.storage, "candidate_runs");
    disk_bytes = bundle.bytes();
    const auto first_buckets = read_column<std::uint64_t>(bundle, context.storage, "first_buckets");
    for (const auto& pair : capsules_in(order, context)) {
      const std::size_t capsule = Partitions::capsule_of(pair);
      for (std::size_t bucket = first_buckets[capsule]; bucket < first_buckets[capsule + 1]; ++bucket)
        visits.push_back({{pair, bucket * kinds.all.size()}, {}});
    }
    require(!visits.empty(), session.graph.path().string() + " has no edge left to train on",
            "hold out fewer of its edges");
    place_partitions(slots);
  }

  Partitions partitions;
  std::size_t types;
  EdgeKinds kinds;
  std::vector<Visit> visits;
  std::vector<Run> edge_runs;
  std::vector<Run> candidate_runs;  // By partition, and then by type.
  std::size_t moves = 0;            // Of a partition to the device, in an epoch.
  Extent edges;
  Extent candidates;
  bool is_cached = false;
  std::uint64_t disk_bytes = 0;

 private:
  static constexpr BundleKind plan_of_buckets{"buckets", 2, "delete that folder, and it will be made again"};

  void write(const Graph& graph, std::size_t most_edges, const fs::path& entry, Context& context) const {
    const TypeOfNode type_of{graph, context};
    BundleWriter bundle{entry, plan_of_buckets, context};
    write_candidates(graph, type_of, bundle, context);
    write_edges(graph, type_of, most_edges, bundle, context);
    bundle.publish();
  }

  void write_candidates(const Graph& graph, const TypeOfNode& type_of, BundleWriter& bundle, Context& context) const {
    const auto run_of = [&, this](NodeId node) { return partitions.of(node) * types + type_of(node); };
    std::vector<Run> runs(partitions.count * types);
    for (NodeId node = 0; node < graph.nodes(); ++node) ++runs[run_of(node)].count;
    const auto scan = [&, this](const auto& push) {
      const std::uint64_t unit = (graph.edges() >> 31U) + 1;  // So that the sums fit.
      std::vector<std::uint32_t> sums(runs.size());
      for_each_degree(graph, context, [&, this](NodeId node, std::uint64_t degree) {
        const std::size_t run = run_of(node);
        push(run,
             CandidateRow{partitions.row_of(node), sums[run] += static_cast<std::uint32_t>(divide_up(degree, unit))});
      });
    };
    bundle.add<std::uint32_t>("candidates", distribute<CandidateRow>(runs, bundle.create("candidates"), scan));
    bundle.write("candidate_runs", std::span{runs});
  }

  /// A capsule's edges of each kind go to its buckets in turn, so that each is a fair sample of them.
  void write_edges(const Graph& graph, const TypeOfNode& type_of, std::size_t most_edges, BundleWriter& bundle,
                   Context& context) const {
    const std::size_t each = kinds.all.size();
    const auto for_each_edge = [&, this](std::string_view task, const auto& visit) {
      for_each_link(graph, context, task, [&, this](const Link& link) {
        if (const auto kind = kinds.of(link, type_of)) visit(link, partitions.holding(link), *kind);
      });
    };
    std::vector<std::uint64_t> counts(partitions.capsules() * each);
    for_each_edge("counting edges", [&](const Link& /*link*/, auto pair, std::size_t kind) {
      ++counts[Partitions::capsule_of(pair) * each + kind];
    });
    std::vector<std::uint64_t> firsts{0};
    std::vector<Run> runs;
    for (std::size_t capsule = 0; capsule < partitions.capsules(); ++capsule) {
      const auto own = std::span{counts}.subspan(capsule * each, each);
      const std::uint64_t buckets = divide_up(std::reduce(own.begin(), own.end()), most_edges - each);
      firsts.push_back(firsts.back() + buckets);
      for (std::uint64_t bucket = 0; bucket < buckets; ++bucket) {
        for (const std::uint64_t count : own) runs.push_back({0, (count + buckets - 1 - bucket) / buckets});
      }
    }
    const auto scan = [&, this](const auto& push) {
      std::ranges::fill(counts, 0);
      for_each_edge("dealing edges", [&, this](const Link& link, auto pair, std::size_t kind) {
        const auto place_of = [&, this](NodeId node) {
          return partitions.row_of(node) + (partitions.of(node) == pair[0] ? 0 : partitions.rows);
        };
        const std::size_t capsule = Partitions::capsule_of(pair);
        const std::uint64_t turn = counts[capsule * each + kind]++ % (firsts[capsule + 1] - firsts[capsule]);
        push((firsts[capsule] + turn) * each + kind,
             Edge{place_of(link.source), place_of(link.target), static_cast<std::uint16_t>(link.relation),
                  static_cast<std::uint16_t>(kinds.reverse_of(link.relation))});
      });
    };
    bundle.add<std::uint32_t>("edges", distribute<Edge>(runs, bundle.create("edges"), scan));
    bundle.write("edge_runs", std::span{runs});
    bundle.write("first_buckets", std::span{firsts});
  }

  [[nodiscard]] std::vector<std::array<std::uint32_t, 2>> capsules_in(const AnyLoadOrder& policy,
                                                                      Context& context) const {
    std::vector<std::array<std::uint32_t, 2>> pairs;
    for (std::uint32_t high = 1; high < partitions.count; ++high) {
      for (std::uint32_t low = 0; low < high; ++low) pairs.push_back({low, high});
    }
    if (pairs.empty()) return {{0, 0}};
    const auto held = context.arena.reserve(pairs.size() * pairs.size(), sizeof(std::uint64_t));
    TransferCosts costs{pairs.size()};
    for (std::size_t a = 0; a < pairs.size(); ++a) {
      for (std::size_t b = 0; b <= a; ++b) {
        const auto shared = std::ranges::count(pairs[b], pairs[a][0]) + std::ranges::count(pairs[b], pairs[a][1]);
        costs.set_shared(a, b, static_cast<std::uint64_t>(shared) * partitions.rows * sizeof(float));
      }
    }
    const std::vector<std::size_t> order = checked_order(policy, costs, "capsules");
    std::vector<std::array<std::uint32_t, 2>> ordered(order.size());
    std::ranges::transform(order, ordered.begin(), [&](std::size_t capsule) { return pairs[capsule]; });
    return ordered;
  }

  /// A partition evicts the one that is wanted latest (Belady, 1966), of those that are not in use if there are any.
  void place_partitions(std::size_t slots) {
    constexpr std::uint32_t none = ~0U;
    std::vector<std::uint32_t> held(slots, none);
    for (auto visit = visits.begin(); visit != visits.end(); ++visit) {
      const auto worth_evicting = [&, this](std::uint32_t slot) {
        const auto wants = [&](const Visit& later) {
          return std::ranges::count(later.bucket.partitions, held[slot]) != 0;
        };
        const auto wait =
            held[slot] == none ? visits.end() - visit + 1 : std::find_if(visit, visits.end(), wants) - visit;
        const bool is_idle = visit == visits.begin() || std::ranges::count(visit[-1].slots, slot) == 0;
        return std::pair{wait != 0 && is_idle, wait};
      };
      for (std::size_t side = 0; side < 2; ++side) {
        const std::uint32_t partition = visit->bucket.partitions.at(side);
        auto slot = static_cast<std::uint32_t>(std::ranges::find(held, partition) - held.begin());
        if (slot == slots) {
          slot = 0;
          for (std::uint32_t other = 1; other < slots; ++other)
            slot = worth_evicting(other) > worth_evicting(slot) ? other : slot;
          ++moves;
          held[slot] = partition;
        }
        visit->slots.at(side) = slot;
      }
    }
  }
};

}  // namespace capsule::detail::buckets
