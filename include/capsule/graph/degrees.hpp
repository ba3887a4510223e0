// Every node's number of incoming edges, in about a byte. That of a hub says where among its neighbours in id to look.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Calls `visit(node, degree)` for each node in turn. It takes one stream.
template <class Visit>
void for_each_degree(const Graph& graph, Context& context, const Visit& visit) {
  Scanner offsets{open_column(graph, stored::offsets, context)};
  auto end = offsets.read<std::uint64_t>();
  for (NodeId node = 0; node < graph.nodes(); ++node) {
    const std::uint64_t begin = std::exchange(end, offsets.read<std::uint64_t>());
    if (end < begin || end > graph.edges()) throw Error{"the store's offsets run past its edges", store_kind.remedy};
    visit(node, end - begin);
  }
}

class Degrees {
 public:
  /// At most.
  static std::size_t bytes_for(const Graph& graph) {
    return Arena::charge(graph.nodes()) + Arena::charge(4 * (graph.nodes() / group + 1)) +
           Arena::charge(4 * most_hubs(graph));
  }

  Degrees(const Graph& graph, Context& context)
      : codes_{context.arena.allocate<std::uint8_t>(graph.nodes())},
        hubs_before_{context.arena.allocate<std::uint32_t>(graph.nodes() / group + 1)},
        of_hubs_{context.arena.allocate<std::uint32_t>(most_hubs(graph))} {
    std::uint32_t hubs = 0;
    for_each_degree(graph, context, [&, this](NodeId node, std::uint64_t edges) {
      if (node % group == 0) hubs_before_[node / group] = hubs;
      if (edges > std::numeric_limits<std::uint32_t>::max()) {
        throw Error{"a node has 2^32 or more incoming edges",
                    "import with `ImportOptions::undirected`, which drops repeats"};
      }
      const auto degree = static_cast<std::uint32_t>(edges);
      codes_[node] = static_cast<std::uint8_t>(degree < hub ? degree : hub + hubs - hubs_before_[node / group]);
      if (degree >= hub) of_hubs_[hubs++] = degree;
      largest_ = std::max(largest_, degree);
    });
    // Hubs are usually far fewer than they might be.
    if (Arena::charge(4UL * hubs) > context.arena.available()) return;
    Buffer<std::uint32_t> found = context.arena.allocate<std::uint32_t>(hubs);
    std::ranges::copy(of_hubs_.first(hubs), found.begin());
    of_hubs_ = std::move(found);
  }

  [[nodiscard]] std::size_t size() const { return codes_.size(); }
  [[nodiscard]] std::uint32_t largest() const { return largest_; }

  std::uint32_t operator[](std::size_t node) const {
    const std::uint32_t code = codes_[node];
    return code < hub ? code : of_hubs_[hubs_before_[node / group] + code - hub];
  }

 private:
  static constexpr std::uint32_t group = 64;
  static constexpr std::uint32_t hub = 256 - group;

  static std::size_t most_hubs(const Graph& graph) { return std::min(graph.nodes(), graph.edges() / hub); }

  Buffer<std::uint8_t> codes_;
  Buffer<std::uint32_t> hubs_before_;
  Buffer<std::uint32_t> of_hubs_;
  std::uint32_t largest_ = 0;
};

}  // namespace capsule::detail
