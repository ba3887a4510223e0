// In a typed store a node has a list of neighbours for each relation that reaches it, and whatever samples, weighs or
// thins a list does so to each of those. The store keeps a node's edges by source, so they are regrouped as they are
// read. An edge's *position* is its number in that order: by target, then by relation, then as stored.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The edges of one relation into one node. None is empty.
struct RelationList {
  std::uint32_t owner;  // That node; in a capsule, its place among the members.
  std::uint32_t degree;
  std::uint64_t packed;

  static RelationList of(NodeId node, std::uint16_t relation, std::uint32_t degree, std::uint64_t first) {
    return {node, degree, first << 16U | relation};
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint16_t relation() const { return static_cast<std::uint16_t>(packed); }
  /// The position of its first edge.
  [[nodiscard]] std::uint64_t first() const { return packed >> 16U; }
  [[nodiscard]] std::uint64_t end() const { return first() + degree; }
};

/// The lists of one node after another, without their edges. It reads two bytes an edge.
class ListScan {
 public:
  ListScan(const Graph& graph, Context& context, std::size_t buffer_bytes)
      : offsets_{open_column(graph, stored::offsets, context), buffer_bytes / 2},
        relations_{open_column(graph, stored::edge_relations, context), buffer_bytes / 2},
        counts_(types_of(graph)->relations.size()),
        met_(counts_.size() + 1),
        end_{offsets_.read<std::uint64_t>()} {}

  /// Valid until the next call.
  std::span<const RelationList> next() {
    std::uint64_t first = std::exchange(end_, offsets_.read<std::uint64_t>());
    std::size_t met = 0;
    for (std::uint64_t left = end_ - first; left != 0;) {
      const auto piece = relations_.next<std::uint16_t>(left);
      if (piece.empty() || std::ranges::max(piece) >= counts_.size())
        throw Error{"the store's relations do not fit its edges", store_kind.remedy};
      for (const std::uint16_t relation : piece) {
        met_[met] = relation;
        met += counts_[relation]++ == 0 ? 1U : 0U;
      }
      left -= piece.size();
    }
    std::ranges::sort(std::span{met_}.first(met));
    lists_.clear();
    for (const std::uint16_t relation : std::span{met_}.first(met))
      first = lists_.emplace_back(RelationList::of(node_, relation, std::exchange(counts_[relation], 0), first)).end();
    ++node_;
    return lists_;
  }

 private:
  Scanner offsets_;
  Scanner relations_;
  std::vector<std::uint32_t> counts_;
  std::vector<std::uint16_t> met_;
  std::vector<RelationList> lists_;
  std::uint64_t end_;
  NodeId node_ = 0;
};

/// How many edges the nodes draw, at some fanouts. At a fanout of 1, that is how many lists they have. Of hundreds of
/// relations a node has few, so this is far less than the types allow. Making one is a ListScan, outside any budget.
class DrawCensus {
 public:
  struct Draws {
    std::map<std::size_t, std::size_t, std::greater<>> nodes_with;
    double of_seed = 0;       // The mean over the type that has labels, or over all,
    double of_neighbour = 0;  // and over the ends of the edges.

    /// Of any so many nodes together.
    [[nodiscard]] std::size_t most(std::size_t nodes) const {
      std::size_t total = 0;
      for (auto step = nodes_with.begin(); step != nodes_with.end() && nodes != 0; ++step) {
        const std::size_t taken = std::min(step->second, nodes);
        total += taken * step->first;
        nodes -= taken;
      }
      return total;
    }
  };

  DrawCensus(const Graph& graph, std::span<const int> fanouts) {
    by_fanout_[1];
    for (const int fanout : fanouts) by_fanout_[fanout];
    const Types& types = *types_of(graph);
    const NodeId first_seed = types.first(types.labelled.value_or(0));
    const std::size_t seeds = types.labelled ? types.nodes[*types.labelled].count : graph.nodes();
    const auto real = [](std::size_t count) { return static_cast<double>(count); };
    const double edges = real(graph.edges());
    Context small{{1_MiB, false}, 1};
    small.storage = store_of(graph).storage;
    ListScan scan{graph, small, 256_KiB};
    for (NodeId node = 0; node < graph.nodes(); ++node) {
      const auto lists = scan.next();
      if (lists.empty()) continue;
      for (auto& [fanout, draws] : by_fanout_) {
        std::size_t drawn = 0;
        for (const RelationList& list : lists) drawn += std::min(list.degree, static_cast<std::uint32_t>(fanout));
        ++draws.nodes_with[drawn];
        if (node - first_seed < seeds) draws.of_seed += real(drawn) / real(seeds);
        draws.of_neighbour += real(drawn) * real(lists.back().end() - lists.front().first()) / edges;
      }
    }
  }

  const Draws& operator[](int fanout) const { return by_fanout_.at(fanout); }

 private:
  std::map<int, Draws> by_fanout_;
};

/// The edges by position, with their rows of some columns, a window at a time. A window has whole nodes. A hub that
/// fits none comes list by list, with a pass over its relations for each. It takes two streams and bytes_for().
class RelationScan {
 public:
  static std::size_t bytes_for(const Graph& graph) {
    return 16 * page_bytes + sizeof(RelationList) * types_of(graph)->most_incoming() + 4 * graph.edge_feature_width();
  }

  RelationScan(const Graph& graph, std::span<const Column> columns, Context& context)
      : nodes_{graph.nodes()},
        ahead_{graph, context, context.stream_bytes() / 4},
        stored_relations_{open_column(graph, stored::edge_relations, context), context.stream_bytes() / 8} {
    std::size_t edge_bytes = 16;  // For its relation, its place, and its share of the lists.
    for (const Column column : columns) edge_bytes += column_of(graph, column).row_bytes();
    const std::size_t room = divide_up(std::min(context.stream_bytes(), 2_MiB), edge_bytes);
    relations_ = context.arena.allocate<std::uint16_t>(room);
    places_ = context.arena.allocate<std::uint32_t>(room);
    lists_ = context.arena.allocate<RelationList>(room / 2 + types_of(graph)->most_incoming());
    first_lists_ = context.arena.allocate<std::uint32_t>(room / 2 + 2);
    cursors_.resize(types_of(graph)->relations.size());
    for (const Column column : columns) {
      const std::size_t words = column_of(graph, column).row_bytes() / 4;
      tables_.push_back({{open_column(graph, column, context), context.stream_bytes() / 2 / columns.size()},
                         context.arena.allocate<std::uint32_t>(room * words),
                         words});
    }
    if (nodes_ != 0) waiting_ = ahead_.next();
  }

  /// Moves on to the next window, if there is one.
  bool next() {
    if (whole_nodes_ == nodes_) return false;
    first_ += std::exchange(size_, 0);
    first_node_ = whole_nodes_;
    hub_end_ > first_ || end_of(waiting_) - first_ > places_.size() ? take_hub_piece() : take_nodes();
    return true;
  }

  /// The most edges in a window, and this one's positions.
  [[nodiscard]] std::size_t room() const { return places_.size(); }
  [[nodiscard]] std::uint64_t first() const { return first_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// It has no edge of the nodes from the first of these on; and the edges of those below the second have all come.
  [[nodiscard]] std::size_t begun_nodes() const { return std::max(whole_nodes_, first_node_ + 1); }
  [[nodiscard]] std::size_t whole_nodes() const { return whole_nodes_; }

  /// Those that have edges in the window.
  [[nodiscard]] std::span<const RelationList> lists_of(NodeId node) const {
    return {lists_.data() + first_lists_[node - first_node_], lists_.data() + first_lists_[node - first_node_ + 1]};
  }

  /// Of the edge at position first() + `index`.
  [[nodiscard]] std::uint16_t relation(std::size_t index) const { return relations_[places_[index]]; }
  [[nodiscard]] std::span<const std::uint32_t> row(std::size_t column, std::size_t index) const {
    const Table& table = tables_[column];
    return {table.rows.data() + places_[index] * table.words, table.words};
  }

 private:
  struct Table {
    ColumnWindow column;
    Buffer<std::uint32_t> rows;
    std::size_t words;

    void read(std::uint64_t edge, std::size_t count, std::size_t place) {
      column.read(edge * words, rows.span().subspan(place * words, count * words));
    }
  };

  [[nodiscard]] std::uint64_t end_of(std::span<const RelationList> lists) const {
    return lists.empty() ? first_ + size_ : lists.back().end();
  }

  void finish_node() { waiting_ = ++whole_nodes_ < nodes_ ? ahead_.next() : std::span<const RelationList>{}; }

  // A counting sort of each node's edges. Whole nodes lie at the same positions as in the store.
  void take_nodes() {
    for (std::uint32_t lists = 0;
         whole_nodes_ < nodes_ && whole_nodes_ - first_node_ + 1 < first_lists_.size() &&
         end_of(waiting_) - first_ <= places_.size() && lists + waiting_.size() <= lists_.size();
         finish_node()) {
      const std::size_t begin = std::exchange(size_, end_of(waiting_) - first_);
      for (const RelationList& list : waiting_) {
        cursors_[list.relation()] = static_cast<std::uint32_t>(list.first() - first_);
        lists_[lists++] = list;
      }
      first_lists_[whole_nodes_ - first_node_ + 1] = lists;
      stored_relations_.read(first_ + begin, relations_.span().subspan(begin, size_ - begin));
      for (std::size_t edge = begin; edge < size_; ++edge)
        places_[cursors_[relations_[edge]]++] = static_cast<std::uint32_t>(edge);
    }
    for (Table& table : tables_) table.read(first_, size_, 0);
  }

  void take_hub_piece() {
    if (hub_end_ <= first_) hub_first_ = first_, hub_end_ = end_of(waiting_);
    const RelationList list = lists_[0] = waiting_.front();
    first_lists_[1] = 1;
    if (first_ == list.first()) hub_edge_ = hub_first_;
    const std::size_t wanted = std::min<std::uint64_t>(list.end() - first_, places_.size());
    while (size_ < wanted) {
      const auto looked_at = relations_.first(std::min<std::uint64_t>(relations_.size(), hub_end_ - hub_edge_));
      stored_relations_.read(hub_edge_, looked_at);
      for (std::size_t i = 0; i < looked_at.size() && size_ < wanted; ++i, ++hub_edge_) {
        if (looked_at[i] != list.relation()) continue;
        for (Table& table : tables_) table.read(hub_edge_, 1, size_);
        places_[size_] = static_cast<std::uint32_t>(size_);
        ++size_;
      }
    }
    std::ranges::fill(relations_.first(size_), list.relation());
    if (first_ + size_ == list.end()) waiting_ = waiting_.subspan(1);
    if (waiting_.empty()) finish_node();
  }

  std::size_t nodes_;
  ListScan ahead_;
  std::span<const RelationList> waiting_;  // Of node `whole_nodes_`.
  ColumnWindow stored_relations_;
  std::deque<Table> tables_;
  Buffer<std::uint16_t> relations_;
  Buffer<std::uint32_t> places_;  // Of each position, in `relations_` and the tables' rows.
  Buffer<RelationList> lists_;
  Buffer<std::uint32_t> first_lists_;
  std::vector<std::uint32_t> cursors_;
  std::uint64_t first_ = 0;
  std::size_t size_ = 0;
  std::size_t first_node_ = 0;
  std::size_t whole_nodes_ = 0;
  std::uint64_t hub_first_ = 0;  // The latest hub's edges in the store,
  std::uint64_t hub_end_ = 0;
  std::uint64_t hub_edge_ = 0;  // and the next of them to look at.
};

}  // namespace capsule::detail
