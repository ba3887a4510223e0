// A capsule's edges as the carver leaves them in scratch, and how they become a ListCapsule.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/methods/subgraphs/capsule.hpp>
#include <capsule/methods/subgraphs/deal.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// By relation and then by node, a Head and that many edges. Each relation into a type has the same nodes.
struct Pile {
  struct Head {
    NodeId node;
    std::uint32_t edges;
  };

  ExampleRun run;
  std::vector<std::uint32_t> lists;  // How many each relation has.
  std::size_t words = 0;             // That they will take. If no capsule has so many, the rest was not written.
  Extent written{};
};

class PileLoader {
 public:
  static constexpr std::size_t column_bytes = 512_KiB;

  /// It takes `memory` while it reads a pile, and then `column_bytes` for the nodes' rows.
  PileLoader(const Graph& graph, const Deal& deal, std::size_t memory, Context& context)
      : graph_{&graph}, types_{types_of(graph)}, deal_{&deal}, memory_{memory}, context_{&context} {}

  /// Of a capsule that has the whole store.
  [[nodiscard]] static std::uint64_t bytes_of_all(const Graph& graph) {
    const Types& types = *types_of(graph);
    std::uint64_t words = graph.nodes();
    for (std::size_t type = 0; type < types.nodes.size(); ++type)
      words += types.nodes[type].count * NodeWords::of(graph, type).size();
    for (const Types::Relation& relation : types.relations) {
      if (relation.is_end()) continue;
      const std::uint64_t edges = relation.count * (relation.role == Types::Role::undirected ? 2 : 1);
      words += types.nodes[relation.target].count + 1 + edges * listed_edge::words(graph, relation);
    }
    return 4 * words;
  }

  /// The pile must have every list.
  void load_all(const Pile& pile, ListCapsule& capsule) const {
    capsule.members.insert_all();
    load_members(pile, capsule);
  }

  /// Returns how full the capsule is. Above 1 it is void.
  double load(const Pile& pile, ListCapsule& capsule) const {
    capsule.members.clear();
    for (std::size_t place = 0; place < pile.run.count; ++place) {
      for (const NodeId end : deal_->ends_of(deal_->example_at(pile.run, place))) capsule.members.insert(end);
    }
    const std::size_t words = pile.words > capsule.words.size() ? pile.words : load_members(pile, capsule);
    return static_cast<double>(words) / static_cast<double>(capsule.words.size());
  }

 private:
  /// Returns the words that it takes, or would.
  std::size_t load_members(const Pile& pile, ListCapsule& capsule) const {
    read_lists(pile, capsule);
    capsule.members.count();
    const auto first_of = [&, this](std::size_t type) { return capsule.members.position(types_->first(type)); };
    std::vector<std::size_t> starts{pile.words + capsule.members.size()};
    for (std::size_t type = 0; type < types_->nodes.size(); ++type)
      starts.push_back(starts.back() + NodeWords::of(*graph_, type).size() * (first_of(type + 1) - first_of(type)));
    if (starts.back() > capsule.words.size()) return starts.back();
    capsule.scratch = capsule.words.data() + pile.words;
    TypedNodeRows features{*graph_, *context_};
    for (std::size_t type = 0; type < types_->nodes.size(); ++type) {
      capsule.rows[type] = {capsule.words.data() + starts[type], NodeWords::of(*graph_, type).size(), first_of(type)};
      read_rows(capsule, type, features);
    }
    return starts.back();
  }

  void read_lists(const Pile& pile, ListCapsule& capsule) const {
    capsule.asked.clear();
    Scanner scanner{pile.written, std::min(memory_, 4_MiB)};
    std::uint32_t* free = capsule.words.data();
    for (std::size_t relation = 0; relation < pile.lists.size(); ++relation) {
      if (types_->relations[relation].is_end()) continue;
      const std::span offsets{free, pile.lists[relation] + std::size_t{1}};
      const ListCapsule::Block edges{free + offsets.size(), listed_edge::words(*graph_, types_->relations[relation])};
      std::uint32_t done = offsets.front() = 0;
      for (std::uint32_t& end : offsets.subspan(1)) {
        const auto head = scanner.read<Pile::Head>();
        capsule.asked.insert(head.node);
        scanner.read(std::span{edges[done], head.edges * edges.width});
        for (end = done + head.edges; done < end; ++done) capsule.members.insert(edges[done][listed_edge::source]);
      }
      capsule.lists[relation] = {{offsets.data(), 1}, edges};
      free = edges[done];
    }
    capsule.asked.count();
    for (std::size_t relation = 0; relation < pile.lists.size(); ++relation)
      capsule.lists[relation].offsets.first = capsule.asked.position(types_->first(types_->relations[relation].target));
  }

  void read_rows(const ListCapsule& capsule, std::size_t type, TypedNodeRows& features) const {
    const NodeWords own = NodeWords::of(*graph_, type);
    const NodeId first_node = types_->first(type);
    const NodeId end_node = own.size() == 0 ? first_node : types_->first(type + 1);
    TimeColumn times{*graph_, node_times_column(type), *context_, 64_KiB};
    std::optional<ColumnWindow> labels;
    if (own.label != 0)
      labels.emplace(open_column(*graph_, graph_->classes() != 0 ? stored::labels : stored::targets, *context_),
                     64_KiB);
    std::size_t done = 0;
    for (std::size_t node = capsule.members.next(first_node); node < end_node; node = capsule.members.next(node + 1)) {
      if (done % 1024 == 0) context_->check_stop();
      std::uint32_t* const row = capsule.rows[type][done++];
      std::fill_n(row, own.features, 0);
      if (own.features != 0) features.fill(node, {reinterpret_cast<float*>(row), 1, own.features});
      if (own.time != 0) {
        const Time time = times[node - first_node];
        std::memcpy(row + own.features, &time, sizeof time);
      }
      const std::size_t example = graph_->has_times() ? node - first_node : node;
      if (labels) labels->read(example * own.label, std::span{row + own.features + own.time, own.label});
    }
  }

  const Graph* graph_;
  const Types* types_;
  const Deal* deal_;
  std::size_t memory_;
  Context* context_;
};

}  // namespace capsule::detail
