// Grows a batch's subgraph inside a ListCapsule, by the rule of rule.hpp.
//
// Disjoint subgraphs are grown one after another, each through all its hops, so that what it touches stays in cache. A
// framework wants rows by type and then by hop, so each row and edge notes its place among its own kind.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/methods/subgraphs/capsule.hpp>
#include <capsule/methods/subgraphs/deal.hpp>
#include <capsule/methods/subgraphs/rule.hpp>

namespace capsule::detail {

struct SubgraphSizes {
  std::size_t examples = 0;
  std::vector<std::vector<std::size_t>> nodes;  // For each type: its seeds, and those that each hop adds.
  std::vector<std::vector<std::size_t>> edges;  // For each relation: those of each hop.
};

/// A batch, as references into its capsule.
struct SampledSubgraph {
  struct Row {
    NodeId node;
    std::uint32_t member;   // Its position among the capsule's.
    std::uint32_t place;    // Among the rows of its type and level.
    std::uint32_t example;  // In the batch, if they are disjoint.
    std::uint16_t type;
    std::uint16_t level;
  };

  struct Edge {
    std::uint32_t source;  // These two are rows.
    std::uint32_t target;
    std::uint32_t listed;  // Among the capsule's edges of its relation.
    std::uint16_t relation;
    std::uint16_t hop;
  };

  SampledSubgraph(std::size_t bytes, const Arena& arena)
      : rows{arena.allocate<Row>(std::min<std::size_t>(bytes / (sizeof(Row) + sizeof(Edge)), ~0U))},
        edges{arena.allocate<Edge>(rows.size())} {}

  Buffer<Row> rows;
  Buffer<Edge> edges;
  std::uint32_t row_count = 0;
  std::uint32_t edge_count = 0;
  SubgraphSizes sizes;
  std::vector<std::size_t> examples;
  std::vector<std::uint32_t> seeds;  // The row of each example's first end, then of each one's second, and so on.
};

class SubgraphSampler {
 public:
  SubgraphSampler(const Graph& graph, const SubgraphRule& rule, std::uint64_t longest_list, const Arena& arena)
      : types_{types_of(graph)}, rule_{&rule}, picker_{graph, rule, longest_list, arena}, into_(types_->nodes.size()) {
    for (std::uint16_t number = 0; const Types::Relation& relation : types_->relations) {
      if (!relation.is_end()) into_[relation.target].push_back(number);
      ++number;
    }
  }

  /// The batch that begins at `first` in the run.
  void sample(const ListCapsule& capsule, const Deal& deal, const ExampleRun& run, std::size_t first,
              SampledSubgraph& out) {
    const std::size_t count = std::min(deal.batch_size(), run.count - first);
    out.row_count = out.edge_count = 0;
    out.sizes = {count, std::vector(types_->nodes.size(), std::vector<std::size_t>(rule_->hops() + 1)),
                 std::vector(types_->relations.size(), std::vector<std::size_t>(rule_->hops()))};
    out.examples.resize(count);
    out.seeds.clear();
    for (std::size_t i = 0; i < count; ++i) out.examples[i] = deal.example_at(run, first + i);

    Growth growth{&capsule, &out};
    for (std::size_t end = 0; end < deal.arity(); ++end) {
      for (std::size_t i = 0; i < count; ++i) {
        const NodeId node = deal.ends_of(out.examples[i])[end];
        const auto type = static_cast<std::uint16_t>(types_->type_of(node));
        if (rule_->disjoint) growth = {&capsule, &out, out.row_count, static_cast<std::uint32_t>(i)};
        // A seed that is given twice has two rows, of which its neighbours hear the first.
        const std::uint32_t before = out.row_count;
        const std::uint32_t member = capsule.members.position(node);
        const std::uint32_t row = growth.row_of(node, member, type, 0);
        out.seeds.push_back(row < before && deal.arity() == 1 ? growth.add_row(node, member, type, 0) : row);
        if (rule_->disjoint) grow(growth, deal.asker_of(run, first + i, out.examples[i]));
      }
    }
    if (!rule_->disjoint) grow(growth, deal.asker_of(run, first, out.examples.front()));
  }

 private:
  struct Heard {
    ListCapsule::List list;
    std::uint32_t target;
    std::uint16_t relation;
  };

  /// One subgraph, whose rows are those from `first_row` on.
  struct Growth {
    const ListCapsule* capsule;
    SampledSubgraph* out;
    std::uint32_t first_row = 0;
    std::uint32_t example = 0;

    /// The scratch is never cleared: what it says counts only if that row agrees.
    [[nodiscard]] std::uint32_t row_of(NodeId node, std::uint32_t member, std::uint16_t type,
                                       std::uint16_t level) const {
      std::uint32_t& row = capsule->scratch[member];
      if (row - first_row >= out->row_count - first_row || out->rows[row].node != node)
        row = add_row(node, member, type, level);
      return row;
    }

    [[nodiscard]] std::uint32_t add_row(NodeId node, std::uint32_t member, std::uint16_t type,
                                        std::uint16_t level) const {
      if (out->row_count == out->rows.size()) throw too_large();
      out->rows[out->row_count] = {node,    member, static_cast<std::uint32_t>(out->sizes.nodes[type][level]++),
                                   example, type,   level};
      return out->row_count++;
    }

    void add_edge(const SampledSubgraph::Edge& edge) const {
      if (out->edge_count == out->edges.size()) throw too_large();
      out->edges[out->edge_count++] = edge;
      ++out->sizes.edges[edge.relation][edge.hop];
    }

    [[nodiscard, gnu::noinline]] Error too_large() const {
      return {fmt::format("a batch has more than the {} nodes or edges that the memory budget has room for",
                          out->rows.size()),
              "raise `Options::memory`, or lower `Options::batch_size` or the number of neighbours"};
    }
  };

  /// A hop takes three loops, each of which asks for what the next will read.
  void grow(const Growth growth, const ListAsker& asker) {
    const ListCapsule& capsule = *growth.capsule;
    SampledSubgraph& out = *growth.out;
    std::uint32_t begin = growth.first_row;
    const auto hops = static_cast<std::uint16_t>(rule_->hops());
    for (std::uint16_t hop = 0; hop < hops; ++hop) {
      const std::uint32_t end = out.row_count;
      for (std::uint32_t first = begin; first < end; first += targets_at_once) {
        const std::uint32_t first_edge = out.edge_count;
        find_lists(capsule, out, first, std::min(first + targets_at_once, end));
        for (const Heard& heard : heard_) {
          std::uint32_t near = heard.list.begin;
          const std::uint32_t seen = heard.list.count_before(asker.horizon);
          picker_.pick(asker, out.rows[heard.target].node, hop, heard.relation, seen, [&](std::uint32_t rank) {
            const std::uint32_t listed = heard.list.find(rank, near);
            const std::uint32_t member = capsule.members.position(heard.list.edges[listed][listed_edge::source]);
            ask_for_line(&capsule.scratch[member]);
            growth.add_edge({member, heard.target, listed, heard.relation, hop});
          });
        }
        for (SampledSubgraph::Edge& edge : out.edges.first(out.edge_count).subspan(first_edge)) {
          const NodeId source = capsule.lists[edge.relation].edges[edge.listed][listed_edge::source];
          const auto type = static_cast<std::uint16_t>(types_->relations[edge.relation].source);
          edge.source = growth.row_of(source, edge.source, type, static_cast<std::uint16_t>(hop + 1));
        }
      }
      if (!rule_->redraws) begin = end;
    }
  }

  void find_lists(const ListCapsule& capsule, const SampledSubgraph& out, std::uint32_t first, std::uint32_t end) {
    heard_.clear();
    for (std::uint32_t target = first; target < end; ++target) {
      const std::uint32_t position = capsule.asked.position(out.rows[target].node);
      for (const std::uint16_t relation : into_[out.rows[target].type]) {
        const ListCapsule::List list = capsule.list_of(position, relation);
        if (list.begin == list.end) continue;
        const std::size_t words = std::min<std::size_t>((list.end - list.begin) * list.edges.width, 96);
        for (std::size_t word = 0; word < words; word += 16) ask_for_line(list.edges[list.begin] + word);
        heard_.push_back({list, target, relation});
      }
    }
  }

  static constexpr std::uint32_t targets_at_once = 16;

  const Types* types_;
  const SubgraphRule* rule_;
  NeighbourPicker picker_;
  std::vector<std::vector<std::uint16_t>> into_;  // The relations into each type.
  std::vector<Heard> heard_;
};

}  // namespace capsule::detail
