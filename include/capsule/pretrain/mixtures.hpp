// The few small subgraphs that MDGMIX trains on. Each is two neighbourhoods whose centres have become one node; across
// domains, the centres are nodes that lie about as near to another domain as to their own.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/pretrain/alignment.hpp>

namespace capsule::detail {

inline std::size_t boundary_bytes(std::size_t nodes, std::size_t stream_bytes) {
  return Arena::charge(8 * (nodes / 10 + 2)) + 3 * NodeSet::bytes_for(nodes) + 4 * alignment_run * (aligned_width + 1) +
         stream_bytes + 8 * page_bytes;
}

/// Towards each other domain, the tenth of the nodes whose distances to the two centres differ least. Those in every
/// such set; or if there are none, in any.
inline NodeSet boundary_of(std::span<const AlignedGraph> domains, const AlignedGraph& own) {
  const Arena& arena = own.rows.context().arena;
  const std::size_t nodes = own.graph.nodes();
  const auto distance = [](const float* row, const AlignedRow& centre) {
    return std::sqrt(std::inner_product(centre.begin(), centre.end(), row, 0.0F, std::plus{},
                                        [](float x, float y) { return (x - y) * (x - y); }));
  };
  struct Margin {
    float size;
    NodeId node;
    bool operator<(const Margin& other) const { return std::pair{size, node} < std::pair{other.size, other.node}; }
  };
  const Buffer<Margin> heap = arena.allocate<Margin>(std::max<std::size_t>(nodes / 10, 1) + 1);
  NodeSet in_any{arena, nodes};
  NodeSet in_all{arena, nodes};
  in_all.insert_all();
  for (const AlignedGraph& other : domains) {
    if (&other == &own) continue;
    Margin* end = heap.data();
    NodeId node = 0;
    for_each_run(own.rows, "finding the boundary", [&, near = own.centre(), far = other.centre()](Matrix<float> rows) {
      for (std::size_t i = 0; i < rows.rows; ++i) {
        *end++ = {std::abs(distance(rows.row(i), near) - distance(rows.row(i), far)), node++};
        std::push_heap(heap.data(), end);
        if (end == heap.data() + heap.size()) std::pop_heap(heap.data(), end--);
      }
    });
    NodeSet still{arena, nodes};
    for (const Margin margin : std::span{heap.data(), end}) {
      in_any.insert(margin.node);
      if (in_all.contains(margin.node)) still.insert(margin.node);
    }
    in_all = std::move(still);
  }
  in_all.count();
  in_any.count();
  return in_all.size() != 0 ? std::move(in_all) : std::move(in_any);
}

/// The centre is node 0.
struct Patch {
  static constexpr std::size_t least_nodes = 5;
  static constexpr std::size_t most_nodes = 65;

  std::vector<AlignedRow> features;
  std::vector<std::vector<std::uint32_t>> sources;

  /// The subgraph that a node and its neighbours induce. A hub's are drawn, and too few are made up from further out.
  static Patch around(const AlignedGraph& domain, NodeId centre, Random random) {
    Context& context = domain.rows.context();
    ColumnWindow offsets{open_column(domain.graph, stored::offsets, context), 2 * page_bytes};
    ColumnWindow lists{open_column(domain.graph, stored::sources, context), 4 * page_bytes};
    ColumnWindow rows{domain.rows.extent, 2 * page_bytes};
    std::vector<NodeId> nodes{centre};
    for (std::size_t next = 0; next < nodes.size(); ++next) {
      const auto [first, degree] = offsets.range(nodes[next]);
      const Permutation shuffle{degree, random[next]};
      for (std::size_t i = 0; i < degree && nodes.size() < (next == 0 ? most_nodes : least_nodes); ++i) {
        const auto source = lists.at<NodeId>(first + shuffle(i));
        if (std::ranges::count(nodes, source) == 0) nodes.push_back(source);
      }
    }
    Patch patch;
    for (const NodeId target : nodes) {
      rows.read(target * domain.rows.width, std::span<float>{patch.features.emplace_back()});
      std::vector<std::uint32_t>& heard = patch.sources.emplace_back();
      const auto [first, degree] = offsets.range(target);
      for (std::uint32_t source = 0; source < nodes.size(); ++source) {
        const std::size_t place =
            first_where(first, first + degree, [&](std::size_t i) { return lists.at<NodeId>(i) >= nodes[source]; });
        if (nodes[source] != target && place < first + degree && lists.at<NodeId>(place) == nodes[source])
          heard.push_back(source);
      }
    }
    return patch;
  }

  /// The centres become one, which has `share` of this one's features.
  [[nodiscard]] Patch mixed_with(const Patch& other, float share) const {
    Patch both = *this;
    std::ranges::transform(features.front(), other.features.front(), both.features.front().begin(),
                           [=](float own, float theirs) { return share * own + (1 - share) * theirs; });
    both.features.insert(both.features.end(), other.features.begin() + 1, other.features.end());
    both.sources.resize(both.features.size());
    const auto moved = [&](std::size_t node) {
      return static_cast<std::uint32_t>(node == 0 ? 0 : node + features.size() - 1);
    };
    for (std::size_t target = 0; target < other.sources.size(); ++target) {
      for (const std::uint32_t source : other.sources[target]) both.sources[moved(target)].push_back(moved(source));
    }
    return both;
  }
};

struct Mixture {
  Patch patch;
  bool is_across = false;
  std::vector<float> composition;  // Each domain's share.
};

class Mixer {
 public:
  static constexpr std::size_t pool_size = 1024;  // Of a domain's boundary nodes, so many are drawn from.

  Mixer(std::span<const AlignedGraph> domains, Random random) : domains_{domains}, random_{random} {
    for (const AlignedGraph& domain : domains) {
      const NodeSet boundary = boundary_of(domains, domain);
      const Permutation shuffle{boundary.size(), next()};
      std::vector<NodeId>& pool = pools_.emplace_back();
      boundary.for_each([&](NodeId node) {
        if (shuffle(boundary.position(node)) < pool_size) pool.push_back(node);
      });
    }
  }

  /// So many across domains, and then as many within them, each domain in turn.
  std::vector<Mixture> mix(std::size_t pairs) {
    std::vector<Mixture> mixtures;
    for (std::size_t attempt = 0; mixtures.size() < pairs; ++attempt) {
      const bool is_choosy = attempt < 10 * pairs;
      const std::size_t one = below(domains_.size());
      const std::size_t other = (one + 1 + below(domains_.size() - 1)) % domains_.size();
      const std::vector<Drawn> left = draw(one, is_choosy ? 10 : 1);
      const std::vector<Drawn> right = draw(other, left.size());
      std::tuple<float, NodeId, NodeId> best{-2, 0, 0};
      for (const Drawn& a : left) {
        for (const Drawn& b : right)
          best = std::max(best, {std::inner_product(a.row.begin(), a.row.end(), b.row.begin(), 0.0F), a.node, b.node});
      }
      const auto [cosine, first, second] = best;
      if (!is_choosy || cosine > 0.3F)
        mixtures.push_back(join({one, other}, {first, second}, cosine > 0.8F ? 0.5F : beta()));
    }
    for (std::size_t i = 0; i < pairs; ++i) {
      const std::size_t domain = i % domains_.size();
      const std::size_t nodes = domains_[domain].graph.nodes();
      mixtures.push_back(join({domain, domain}, {below(nodes), below(nodes)}, 0.5F));
    }
    return mixtures;
  }

 private:
  struct Drawn {
    NodeId node;
    AlignedRow row;
  };

  Random next() { return random_[draws_++]; }
  std::uint32_t below(std::size_t bound) { return next().below(static_cast<std::uint32_t>(bound)); }

  /// Beta(0.2, 0.2), by Jöhnk's method.
  float beta() {
    while (true) {
      const double x = std::pow(next().uniform(), 5);
      const double y = std::pow(next().uniform(), 5);
      if (x + y > 0 && x + y <= 1) return static_cast<float>(x / (x + y));
    }
  }

  std::vector<Drawn> draw(std::size_t domain, std::size_t count) {
    ColumnWindow rows{domains_[domain].rows.extent, 2 * page_bytes};
    std::vector<Drawn> drawn(count);
    for (auto& [node, row] : drawn) {
      node = pools_[domain][below(pools_[domain].size())];
      rows.read(node * domains_[domain].rows.width, std::span<float>{row});
    }
    return drawn;
  }

  Mixture join(std::array<std::size_t, 2> from, std::array<NodeId, 2> centres, float share) {
    const Patch first = Patch::around(domains_[from[0]], centres[0], next());
    Mixture mixture{first.mixed_with(Patch::around(domains_[from[1]], centres[1], next()), share), from[0] != from[1],
                    std::vector<float>(domains_.size())};
    mixture.composition[from[0]] += share;
    mixture.composition[from[1]] += 1 - share;
    return mixture;
  }

  std::span<const AlignedGraph> domains_;
  Random random_;
  std::uint64_t draws_ = 0;
  std::vector<std::vector<NodeId>> pools_;
};

}  // namespace capsule::detail
