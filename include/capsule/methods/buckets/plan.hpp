// The plan of the bucket method, after PyTorch-BigGraph (Lerer et al., 2019) and Marius (Mohoney et al., 2021).
//
// The nodes are dealt to partitions, and a capsule is two of those. A link belongs to the capsule that has both its
// ends. A capsule's links are cut into buckets that fit the device, and the load order says in which order the capsules
// come, and so how many partitions an epoch moves.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/load/session.hpp>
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

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t of(NodeId node) const {
    return (node % count + random[node / count].below(count)) % count;
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t row_of(NodeId node) const { return node / count; }

  [[nodiscard]] std::size_t capsules() const { return std::max(count * (count - 1) / 2, 1U); }
  [[nodiscard]] static std::size_t capsule_of(std::uint32_t one, std::uint32_t other) {
    const auto [low, high] = std::minmax(one, other);
    return high == 0 ? 0 : high * (high - 1) / 2 + low;
  }

  /// A link inside a partition goes to any capsule that has it.
  [[nodiscard]] std::size_t capsule_of(const Link& link) const {
    const std::uint32_t one = of(link.source);
    const std::uint32_t other = of(link.target);
    if (one != other || count == 1) return capsule_of(one, other);
    return capsule_of(one, (one + 1 + random[link.source][link.target].below(count - 1)) % count);
  }
};

/// Records of one type of node, from a page on: the links into such nodes in a bucket, or a partition's nodes.
struct Run {
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
};

struct Bucket {
  std::array<std::uint32_t, 2> partitions;
  std::size_t first_run;  // It has one for each type.
};

/// A partition takes the place of another on the device.
struct Move {
  std::uint32_t partition;
  std::uint32_t slot;
  bool is_early;  // The bucket before needs nothing in that slot, so the move can go beside its steps.
};

struct Visit {
  Bucket bucket;
  std::array<std::uint32_t, 2> slots;
  std::vector<Move> moves;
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
  const std::size_t each = whole_pages(std::min(room / runs.size(), 128_KiB));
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
  /// No bucket has more than `most_links`, and `slots` partitions are on the device at once.
  Plan(HostSession& session, Partitions dealt, std::size_t most_links, std::size_t slots, const AnyLoadOrder& order)
      : partitions{dealt}, types{TypeOfNode::count(session.graph)} {
    Context& context = session.context;
    session.cache.prepare();
    const fs::path entry =
        session.cache.entry(kind, fmt::format("{} {} {}", dealt.count, dealt.random.bits(), most_links));
    is_cached = Cache::find(entry, kind).has_value();
    if (!is_cached) write(session.graph, most_links, entry, context);
    const Bundle bundle{entry, kind};
    links = bundle.open("links", context);
    nodes = bundle.open("nodes", context);
    link_runs = read_column<Run>(bundle, context.storage, "link_runs");
    node_runs = read_column<Run>(bundle, context.storage, "node_runs");
    disk_bytes = bundle.bytes();
    const auto first_buckets = read_column<std::uint64_t>(bundle, context.storage, "first_buckets");
    for (const auto& pair : capsules_in(order, context)) {
      const std::size_t capsule = Partitions::capsule_of(pair[0], pair[1]);
      for (std::size_t bucket = first_buckets[capsule]; bucket < first_buckets[capsule + 1]; ++bucket)
        visits.push_back({{pair, bucket * types}, {}, {}});
    }
    place_partitions(slots);
    for (std::size_t type = 0; type < types; ++type) {
      const auto count_in = [&, this](const std::vector<Run>& runs) {
        std::uint64_t count = 0;
        for (std::size_t run = type; run < runs.size(); run += types) count += runs[run].count;
        return static_cast<float>(count);
      };
      mean_degrees.push_back(count_in(link_runs) / std::max(count_in(node_runs), 1.0F));
    }
  }

  Partitions partitions;
  std::size_t types;
  std::vector<Visit> visits;
  std::vector<Run> link_runs;
  std::vector<Run> node_runs;       // By partition, and then by type.
  std::vector<float> mean_degrees;  // By type.
  Extent links;
  Extent nodes;
  bool is_cached = false;
  std::uint64_t disk_bytes = 0;

 private:
  static constexpr BundleKind kind{"buckets", 1, "delete that folder, and it will be made again"};

  void write(const Graph& graph, std::size_t most_links, const fs::path& entry, Context& context) const {
    const TypeOfNode type_of{graph, context};
    BundleWriter bundle{entry, kind, context};
    const auto add = [&]<class Record>(Record /*like*/, const char* name, const char* index, std::vector<Run> runs,
                                       const auto& scan) {
      bundle.add<std::uint32_t>(name, distribute<Record>(std::span{runs}, bundle.create(name), scan));
      bundle.write(index, std::span{runs});
    };

    const auto scan_nodes = [&, this](const auto& push) {
      for (NodeId node = 0; node < graph.nodes(); ++node) push(partitions.of(node) * types + type_of(node), node);
    };
    std::vector<Run> of_nodes(partitions.count * types);
    scan_nodes([&](std::size_t run, NodeId /*node*/) { ++of_nodes[run].count; });
    add(NodeId{}, "nodes", "node_runs", std::move(of_nodes), scan_nodes);

    // A capsule's links of each type go to its buckets in turn, so that each is a fair sample of them.
    std::vector<std::uint64_t> counts(partitions.capsules() * types);
    for_each_link(graph, context, "counting links", [&, this](const Link& link) {
      ++counts[partitions.capsule_of(link) * types + type_of(link.target)];
    });
    std::vector<std::uint64_t> firsts{0};
    std::vector<Run> of_links;
    for (auto own = counts.begin(); own != counts.end(); own += static_cast<std::ptrdiff_t>(types)) {
      std::uint64_t all = 0;
      for (const std::uint64_t count : std::span{own, types}) all += count;
      const std::uint64_t buckets = divide_up(all, most_links - types);
      firsts.push_back(firsts.back() + buckets);
      for (std::uint64_t bucket = 0; bucket < buckets; ++bucket) {
        for (const std::uint64_t count : std::span{own, types})
          of_links.push_back({0, (count + buckets - 1 - bucket) / buckets});
      }
    }
    add(Link{}, "links", "link_runs", std::move(of_links), [&, this](const auto& push) {
      std::ranges::fill(counts, 0);
      for_each_link(graph, context, "dealing links", [&, this](const Link& link) {
        const std::size_t capsule = partitions.capsule_of(link);
        const std::size_t type = type_of(link.target);
        const std::uint64_t turn = counts[capsule * types + type]++ % (firsts[capsule + 1] - firsts[capsule]);
        push((firsts[capsule] + turn) * types + type, link);
      });
    });
    bundle.write("first_buckets", std::span{firsts});
    bundle.publish();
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
    const std::vector<std::size_t> order = policy.order(costs);
    require(std::ranges::is_permutation(order, counting_order(pairs.size())),
            "the load order does not name every capsule once", "return each number below costs.size() once");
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
          visit->moves.push_back({partition, slot, worth_evicting(slot).first});
          held[slot] = partition;
        }
        visit->slots.at(side) = slot;
      }
    }
  }
};

}  // namespace capsule::detail::buckets
