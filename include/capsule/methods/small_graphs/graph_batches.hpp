// Batches of whole small graphs, read from the store as they are needed. Nothing is sampled, so they are exact.
//
// rows[0] are the graphs and relations[0] leads to them from their nodes. Every later level has all the nodes again.
// An example of a series is the one graph at a time step, and its nodes are every level.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/staged_batch.hpp>
#include <capsule/load/windows.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>

namespace capsule::detail {

template <Device D>
class GraphBatches {
 public:
  struct Size {
    std::size_t graphs = 0;
    std::size_t nodes = 0;
    std::size_t edges = 0;
  };

  /// The largest batches that the budgets hold in `buffers` copies. It throws if that is not the largest graph.
  GraphBatches(const HostSession& session, Demand demand, std::size_t buffers)
      : graph_{session.graph}, demand_{std::move(demand)} {
    const std::pair largest = largest_graph(graph_);
    // Room for graphs of twice the mean size. A step of larger ones comes as several batches.
    const auto size_for = [&](std::size_t graphs) {
      const auto room = [&](std::size_t all, std::size_t most) {
        if (is_series()) return graphs * all;
        return std::min({most + 2 * (graphs - 1) * divide_up(all, graph_.graphs()), all, most + (1U << 30U)});
      };
      return Size{graphs, room(graph_.nodes(), largest.first), room(graph_.edges(), largest.second)};
    };
    const auto staging_bytes = [&](Size size) { return buffers * Arena::charge(4 * words_for(size)); };
    const auto on_device = [&](Size size) {
      return demand_.device_bytes + demand_.workspace_bytes(limits_for(size)) +
             (size.nodes + size.edges) * session.costs.bytes_per_index + staging_bytes(size);
    };
    const auto on_host = [&](Size size) {
      return session.on_host(on_device(size) - staging_bytes(size)) + staging_bytes(size) + demand_.host_bytes +
             most_columns * page_bytes + 32 * size.graphs + (is_series() ? 4 * graph_.nodes() : 0);
    };
    // Exact scoring reads such batches too, so room for it is left beside them.
    const auto scoring = [&](std::size_t memory) {
      return std::max(demand_.validation_bytes(memory), demand_.other_host_bytes(Context::most_stream_bytes(memory)));
    };
    demand_.require(session, on_device(size_for(1)),
                    [&](std::size_t memory) { return on_host(size_for(1)) + scoring(memory); });
    const std::size_t memory = session.context.budget.usable() - scoring(session.context.budget.usable());
    const std::size_t wanted = std::min(session.batch_size(), is_series() ? most_windows(session) : unlimited);
    size_ = size_for(first_where(2, wanted + 1,
                                 [&](std::size_t graphs) {
                                   return on_device(size_for(graphs)) > session.device_room() ||
                                          on_host(size_for(graphs)) > memory;
                                 }) -
                     1);
    limits_ = limits_for(size_);
    device_bytes_ = on_device(size_) + session.costs.fixed_bytes;
    window_bytes_ = memory - on_host(size_);
  }

  [[nodiscard]] const BatchLimits& limits() const { return limits_; }
  [[nodiscard]] std::size_t most_examples() const { return size_.graphs; }
  [[nodiscard]] std::size_t device_bytes() const { return device_bytes_; }
  [[nodiscard]] std::size_t staging_words() const { return words_for(size_); }
  [[nodiscard]] bool holds_store() const { return window_bytes_ >= graph_.bytes(); }

  /// What memory is left holds the columns: each whole if it can, the small ones first.
  void open(Context& context) {
    if (!columns_.empty()) return;
    std::vector<Column> names{stored::offsets, stored::sources, stored::train, stored::val,
                              is_series() ? stored::series : stored::features};
    for (const Column name :
         {stored::graph_offsets, stored::labels, stored::targets, stored::weights, stored::strengths}) {
      if (store_of(graph_).bundle.has(name)) names.emplace_back(name);
    }
    std::ranges::sort(names, {}, [&](Column name) { return store_of(graph_).bundle.column(name).bytes; });
    std::size_t left = window_bytes_;
    decltype(columns_) opened;  // A failure must leave it closed.
    for (const Column name : names) {
      const Extent column = open_column(graph_, name, context);
      const std::size_t whole = round_up(column.bytes, page_bytes);
      const std::size_t bytes = whole <= left ? whole : std::min(left / most_columns, 1_MiB);
      opened.emplace(name.name, ColumnWindow{column, bytes});
      left -= bytes;
    }
    features_ = open_features(graph_, context);
    columns_ = std::move(opened);
  }

  void close() { columns_.clear(); }

  NodeId graph_at(Split split, std::size_t place) { return column(stored::split(split)).template at<NodeId>(place); }

  /// Of as many of the graphs `wanted` as fit.
  Batch gather(std::span<const NodeId> wanted, StagedBatch<D>& staged) {
    const Size size = measure(wanted);
    const auto words = [&](std::size_t count) { return staged.template take<std::uint32_t>(count); };
    const std::size_t width = row_width();
    const Matrix<float> features{staged.template take<float>(size.nodes * width).data(), size.nodes, width};
    const auto ids = words(size.graphs);
    const auto sizes = words(size.graphs);
    const auto starts = words(size.graphs + 1);
    const auto labels = staged.template take<std::int32_t>(size.graphs * label_words());
    const auto nodes = words(size.nodes);
    const auto degrees = words(size.nodes);
    const auto members = words(size.nodes);
    const auto offsets = words(size.nodes + 1);
    const auto sources = words(size.edges);
    const auto values = staged.template take<float>(demand_.edge_values ? size.edges : 0);
    const auto ones = staged.template take<float>(std::max(size.nodes, size.edges));
    std::ranges::fill(ones, 1.0F);
    std::iota(members.begin(), members.end(), 0U);

    std::uint32_t row = starts[0] = offsets[0] = 0;
    ColumnWindow& ends = column(stored::offsets);
    for (std::size_t i = 0; i < size.graphs; ++i) {
      const Place& place = places_[i];
      ids[i] = wanted[i];
      sizes[i] = static_cast<std::uint32_t>(place.nodes);
      read_labels(ids[i], labels.subspan(i * label_words(), label_words()));
      const auto edges = sources.subspan(offsets[row], place.edges);
      column(stored::sources).read(place.first_edge, edges);
      for (std::uint32_t& source : edges) source += row - static_cast<NodeId>(place.first_node);
      if (!values.empty()) column(stored::weights).read(place.first_edge, values.subspan(offsets[row], place.edges));
      read_rows(ids[i], place.first_node, features.row_range(row, place.nodes));
      for (std::uint64_t node = place.first_node; node < place.first_node + place.nodes; ++node, ++row) {
        nodes[row] = static_cast<NodeId>(node);
        degrees[row] = static_cast<std::uint32_t>(ends.range(node).second);
        offsets[row + 1] = offsets[row] + degrees[row];
      }
      starts[i + 1] = row;
    }

    Batch batch;
    batch.rows.assign(limits_.rows.size(), {staged.there(nodes), staged.there(degrees)});
    batch.relations.assign(limits_.edges.size(), {staged.there(offsets), staged.there(sources),
                                                  staged.there(ones.first(size.edges)), staged.there(values)});
    if (!is_series()) {
      batch.rows.front() = {staged.there(ids), staged.there(sizes)};
      batch.relations.front() = {staged.there(starts), staged.there(members), staged.there(ones.first(size.nodes))};
    }
    batch.features = {staged.there(std::span{features.data, size.nodes * width}).data(), size.nodes, width};
    batch.labels = staged.there(labels);
    return batch;
  }

 private:
  static constexpr std::size_t most_columns = 10;

  struct Place {
    std::uint64_t first_node;
    std::size_t nodes;
    std::uint64_t first_edge;
    std::size_t edges;
  };

  ColumnWindow& column(Column name) { return columns_.find(name.name)->second; }

  [[nodiscard]] bool is_series() const { return series_; }
  [[nodiscard]] std::size_t label_words() const { return demand_.label_words * rows_an_example(graph_); }

  [[nodiscard]] std::size_t row_width() const {
    std::size_t width = 0;
    for (const InputTable input : demand_.inputs) width += width_in_row(input);
    return width;
  }
  [[nodiscard]] std::size_t width_in_row(InputTable input) const {
    return is_series() && input == InputTable::features ? demand_.windows.length : width_of(input, graph_);
  }

  /// A recurrent model keeps hundreds of matrices, and a CPU is quickest while each fits its cache.
  [[nodiscard]] std::size_t most_windows(const HostSession& session) const {
    const std::size_t rows = session.costs.shares_host_memory ? 2048 : 1U << 20U;
    return std::max<std::size_t>(std::min(rows / graph_.nodes(), (1U << 30U) / (graph_.edges() + 1)), 1);
  }

  [[nodiscard]] std::size_t words_for(Size size) const {
    return size.graphs * (3 + label_words()) + size.nodes * (5 + row_width()) + 3 * size.edges + 2;
  }

  [[nodiscard]] BatchLimits limits_for(Size size) const {
    BatchLimits limits{std::vector(demand_.fanout.size() + 1, size.nodes),
                       std::vector(demand_.fanout.size(), size.edges)};
    if (is_series()) return limits;
    limits.rows.front() = size.graphs;
    limits.edges.front() = size.nodes;
    return limits;
  }

  Size measure(std::span<const NodeId> wanted) {
    places_.clear();
    Size size;
    for (const NodeId graph : wanted.first(std::min(wanted.size(), size_.graphs))) {
      const auto [first, nodes] =
          is_series() ? std::pair{std::uint64_t{0}, graph_.nodes()} : column(stored::graph_offsets).range(graph);
      const auto first_edge = column(stored::offsets).template at<std::uint64_t>(first);
      const std::size_t edges = column(stored::offsets).template at<std::uint64_t>(first + nodes) - first_edge;
      if (size.nodes + nodes > size_.nodes || size.edges + edges > size_.edges) break;
      places_.push_back({first, nodes, first_edge, edges});
      size = {size.graphs + 1, size.nodes + nodes, size.edges + edges};
    }
    if (size.graphs == 0) throw Error{"a graph is larger than its store says any is", store_kind.remedy};
    return size;
  }

  void read_labels(NodeId example, std::span<std::int32_t> words) {
    if (!is_series())
      return column(demand_.has_targets ? stored::targets : stored::labels).read(example * words.size(), words);
    Windows::read_targets(graph_, column(stored::series), example,
                          {reinterpret_cast<float*>(words.data()), graph_.nodes(), demand_.label_words});
  }

  void read_rows(NodeId example, std::uint64_t first, Matrix<float> rows) {
    stored_.resize(features_.row_bytes());
    std::size_t done = 0;
    for (const InputTable input : demand_.inputs) {
      const Matrix<float> out = rows.column_range(done, width_in_row(input));
      done += out.columns;
      ColumnWindow& from = column(input == InputTable::strengths ? stored::strengths
                                  : is_series()                  ? stored::series
                                                                 : stored::features);
      if (input == InputTable::strengths) {
        for (std::size_t row = 0; row < out.rows; ++row) out(row, 0) = from.at<float>(first + row);
      } else if (is_series()) {
        demand_.windows.read_inputs(from, example, out);
      } else {
        for (std::size_t row = 0; row < out.rows; ++row) {
          from.read((first + row) * stored_.size(), std::span{stored_});
          features_.decode(stored_.data(), out.row(row));
        }
      }
    }
  }

  Graph graph_;
  bool series_ = graph_.steps() != 0;
  Demand demand_;
  Size size_;
  BatchLimits limits_;
  std::size_t device_bytes_ = 0;
  std::size_t window_bytes_ = 0;
  std::map<std::string, ColumnWindow, std::less<>> columns_;
  RowTable features_;
  std::vector<Place> places_;
  std::vector<std::byte> stored_;
};

}  // namespace capsule::detail
