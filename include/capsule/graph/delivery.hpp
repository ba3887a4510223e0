// One scan that serves many readers. Each orders the rows, or the neighbour lists, of some nodes, and gets them end to
// end in a file of its own. This turns what would be a pass, or scattered reads, for each reader into sequential I/O.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/degrees.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/narrow_rows.hpp>
#include <capsule/graph/relation_lists.hpp>
#include <capsule/graph/row_form.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// What a reader gets of a neighbour list: all, or of a longer one `most`, evenly spaced from a random start.
struct ListSample {
  std::uint32_t most = std::numeric_limits<std::uint32_t>::max();
  Random starts{};

  [[nodiscard]] std::uint32_t length(std::uint32_t degree) const { return std::min(degree, most); }

  /// Where its entry number `index` lies in the whole list. Each place is as likely to be among them.
  [[nodiscard]] std::uint32_t rank(NodeId node, std::uint32_t degree, std::uint64_t index) const {
    return static_cast<std::uint32_t>(degree <= most ? index : (index * degree + starts[node].below(degree)) / most);
  }

  /// Writes what it takes of a `piece` of a list: its words from number `first` on, of which an edge has `words`.
  void take(NodeId node, std::uint32_t degree, std::span<const std::uint32_t> piece, std::size_t first,
            std::size_t words, Appender& out) const {
    if (degree <= most) return out.append(piece);
    const std::uint64_t start = starts[node].below(degree);
    for (std::uint64_t index = minus_or_zero(first / words * most, start) / degree; index < most; ++index) {
      const std::size_t begin = (index * degree + start) / most * words;
      if (begin >= first + piece.size()) break;
      for (std::size_t word = std::max(begin, first); word < std::min(begin + words, first + piece.size()); ++word)
        out.push(piece[word - first]);
    }
  }
};

/// An ascending list of nodes on disk, or of the positions of edges, and where what they ask for is to be written.
struct Order {
  Extent nodes;
  PagedFile file;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  ListSample sample{};
};

/// Serves many orders from one scan of some source, in which they advance side by side.
template <class Item = NodeId>
class OrderDesk {
 public:
  static constexpr std::size_t smallest_bytes = 2 * page_bytes;

  /// Takes from `orders` as many as the free memory serves well; the rest need another scan. Short writes are slow, so
  /// it stops early once the scan is a small part of what it moves.
  OrderDesk(std::span<const Order>& orders, std::uint64_t scan_bytes, const Arena& arena) {
    const std::size_t memory = arena.available();
    std::size_t count = 1;
    for (std::uint64_t bytes = orders.front().bytes;
         count < std::min(orders.size(), memory / (bytes < 2 * scan_bytes ? 32_KiB : 320_KiB)); ++count)
      bytes += orders[count].bytes;
    const std::size_t each = std::min(memory / count, 2_MiB);
    const std::size_t list_bytes = whole_pages(each / 8);
    const auto out_bytes = [&](const Order& order) {
      return whole_pages(std::min<std::size_t>(minus_or_zero(each, list_bytes), round_up(order.bytes, page_bytes)));
    };
    std::size_t total = 0;
    for (const Order& order : orders.first(count)) {
      order.file.expect(order.offset, order.bytes);
      total += out_bytes(order);
    }
    StreamBuffers buffers{arena, total};
    customers_.reserve(count);
    for (const Order& order : orders.first(count))
      customers_.push_back({&order, Scanner{order.nodes, list_bytes},
                            Appender{order.file, order.offset, buffers.take(out_bytes(order))}});
    orders = orders.subspan(count);
  }

  /// Calls `serve(order, node, out)` for each order's next nodes, until it returns false. That one is offered again.
  template <class Serve>
  void serve(ThreadPool& pool, const Serve& serve) {
    pool.run(customers_.size(), [&](std::size_t index) {
      Customer& customer = customers_[index];
      while (!customer.waiting.empty() || !(customer.waiting = customer.list.template next<Item>()).empty()) {
        if (!serve(*customer.order, customer.waiting.front(), customer.out)) break;
        customer.waiting = customer.waiting.subspan(1);
      }
    });
  }

  /// What each order has got.
  std::vector<Extent> finish() {
    std::vector<Extent> written;
    written.reserve(customers_.size());
    for (Customer& customer : customers_) written.push_back(customer.out.finish());
    return written;
  }

 private:
  struct Customer {
    const Order* order;
    Scanner list;
    Appender out;
    std::span<const Item> waiting{};
  };

  std::vector<Customer> customers_;
};

/// Writes each order's rows one after another, as they are stored or in a `form`. One scan of the table serves all the
/// orders that memory allows.
inline void deliver_rows(const RowTable& table, std::span<const Order> orders, std::string_view task,
                         const RowForm* form = nullptr) {
  const bool narrow = form != nullptr && form->is_narrow;
  Context& context = table.context();
  const std::size_t window_rows = divide_up(context.stream_bytes(), table.row_bytes());
  const Buffer<std::byte> window = context.arena.allocate<std::byte>(window_rows * table.row_bytes());
  while (!orders.empty()) {
    Scanner rows{table.extent};
    OrderDesk desk{orders, table.extent.bytes, context.arena};
    for (std::size_t first = 0; first < table.rows(); first += window_rows) {
      const std::size_t last = std::min(table.rows(), first + window_rows);
      rows.read(window.first((last - first) * table.row_bytes()));
      const auto row_at = [&](std::size_t row) { return &window[row * table.row_bytes()]; };
      context.pool.run_ranges(narrow ? last - first : 0, 256, [&](std::size_t begin, std::size_t end) {
        for (std::size_t row = begin; row < end; ++row) narrow_columns(table, row_at(row), 0, table.width, row_at(row));
      });
      desk.serve(context.pool, [&](const Order& /*order*/, NodeId node, Appender& out) {
        const std::size_t row = table.position(node);
        if (row >= last) return false;
        const std::span<const std::byte> whole{row_at(row - first), table.row_bytes()};
        if (form == nullptr) {
          out.append(whole);
          return true;
        }
        for (const OwnColumns::Run run : form->types[type_in(form->types, node)].runs)
          out.append(whole.subspan(run.first * form->element_bytes, run.count * form->element_bytes));
        return true;
      });
      context.report({task, "rows", last, table.rows()});
    }
    desk.finish();
  }
}

/// Likewise for neighbour lists, or for a `table` that has a row of words for each edge. A list that runs past the end
/// of a window goes on in the next.
inline void deliver_neighbours(const Graph& graph, const Degrees& degrees, std::span<const Order> orders,
                               Context& context, const RowTable* table = nullptr) {
  const Extent column = table != nullptr ? table->extent : open_column(graph, stored::sources, context);
  const std::size_t words = table != nullptr ? table->width : 1;
  const Buffer<std::uint32_t> starts = context.arena.allocate<std::uint32_t>(context.stream_bytes() / 4);
  while (!orders.empty()) {
    Scanner sources{column};
    OrderDesk desk{orders, column.bytes, context.arena};
    std::uint64_t done = 0;
    std::size_t first = 0;      // The window's first node,
    std::size_t delivered = 0;  // and how much of its list earlier windows held.
    while (!sources.done()) {
      std::size_t reach = 0;
      const std::size_t room = std::min(starts.size() - 1, degrees.size() - first);
      std::size_t count = 0;
      for (; count < room && reach < starts.size(); ++count) {
        starts[count] = static_cast<std::uint32_t>(reach);
        reach += degrees[first + count] * words - (count == 0 ? delivered : 0);
      }
      const auto window = sources.next<NodeId>(reach);
      while (count > 1 && starts[count - 1] > window.size()) reach = starts[--count];
      starts[count] = static_cast<std::uint32_t>(window.size());
      const std::size_t whole = count - (reach > window.size() ? 1 : 0);
      desk.serve(context.pool, [&](const Order& order, NodeId node, Appender& out) {
        const std::size_t row = node - first;
        if (row >= count) return false;
        order.sample.take(node, degrees[node], window.subspan(starts[row], starts[row + 1] - starts[row]),
                          row == 0 ? delivered : 0, words, out);
        return row < whole;
      });
      delivered = (whole == 0 ? delivered : 0) + window.size() - starts[whole];
      first += whole;
      context.report({"reading neighbours", "edges", (done += window.size()) / words, graph.edges()});
    }
    desk.finish();
  }
}

/// Likewise in a typed store, where each relation's list is sampled on its own. Orders come in pairs: one for the
/// RelationLists, and one for their sources. Their sizes need only be bounds, and what each has got is returned.
inline std::vector<Extent> deliver_lists(const Graph& graph, std::span<const Order> all, Context& context) {
  std::vector<Extent> written;
  for (std::span<const Order> orders = all; !orders.empty();) {
    RelationScan edges{graph, std::array{stored::sources}, context};
    const Buffer<NodeId> sources = context.arena.allocate<NodeId>(edges.room());
    OrderDesk desk{orders, column_of(graph, stored::sources).bytes, context.arena};
    const auto take = [&](const ListSample& sample, std::span<const RelationList> lists, Appender& out) {
      const auto within = [&](std::uint64_t first, std::uint64_t end) {
        return sources.first(std::min(end - edges.first(), edges.size())).subspan(minus_or_zero(first, edges.first()));
      };
      if (lists.back().end() - lists.front().first() <= sample.most)
        return out.append(within(lists.front().first(), lists.back().end()));
      for (const RelationList& list : lists) {
        sample.take(list.owner, list.degree, within(list.first(), list.end()),
                    minus_or_zero(edges.first(), list.first()), 1, out);
      }
    };
    while (edges.next()) {
      for (std::size_t i = 0; i < edges.size(); ++i) sources[i] = edges.row(0, i).front();
      desk.serve(context.pool, [&](const Order& order, NodeId node, Appender& out) {
        if (node >= edges.begun_nodes()) return false;
        if (const auto lists = edges.lists_of(node); !lists.empty()) {
          if ((&order - all.data()) % 2 != 0) {
            take(order.sample, lists, out);
          } else if (lists.front().first() >= edges.first()) {
            out.append(lists);
          }
        }
        return node < edges.whole_nodes();
      });
      context.report({"reading neighbours", "edges", edges.first() + edges.size(), graph.edges()});
    }
    for (Extent& extent : desk.finish()) written.push_back(std::move(extent));
  }
  return written;
}

/// For orders of edges of a typed store, by position: their rows of these columns, side by side. Features are scaled.
inline void deliver_edge_rows(const Graph& graph, std::span<const Column> columns, std::span<const Order> orders,
                              Context& context) {
  const std::vector<std::size_t> runs = types_of(graph)->edge_columns();
  const FeatureScales& scales = store_of(graph).edge_scales;
  const bool scales_first = columns.front() == stored::edge_features && !scales.values.empty();
  while (!orders.empty()) {
    RelationScan edges{graph, columns, context};
    OrderDesk<std::uint64_t> desk{orders, column_of(graph, columns.front()).bytes, context.arena};
    const auto write_scaled = [&](std::size_t index, Appender& out) {
      const std::size_t relation = edges.relation(index);
      const std::size_t own = runs[relation + 1] - runs[relation];
      const auto row = edges.row(0, index);
      std::array<float, 64> piece;  // NOLINT(*-member-init): filled before use.
      for (std::size_t done = 0; done < row.size(); done += piece.size()) {
        const auto values = std::span{piece}.first(std::min(piece.size(), row.size() - done));
        std::memcpy(values.data(), &row[done], values.size_bytes());
        scales.apply(values.first(std::min(values.size(), minus_or_zero(own, done))), runs[relation] + done);
        out.append(values);
      }
    };
    while (edges.next()) {
      desk.serve(context.pool, [&](const Order& /*order*/, std::uint64_t position, Appender& out) {
        const std::size_t index = position - edges.first();
        if (index >= edges.size()) return false;
        if (scales_first) write_scaled(index, out);
        for (std::size_t column = scales_first ? 1 : 0; column < columns.size(); ++column)
          out.append(edges.row(column, index));
        return true;
      });
      context.report({"reading the edges' features", "edges", edges.first() + edges.size(), graph.edges()});
    }
    desk.finish();
  }
}

}  // namespace capsule::detail
