// Batches of whole small graphs, read from the store as they are needed. Nothing is sampled, so they are exact.
//
// Every level has all the nodes. If the model pools, rows[0] are the graphs, and relations[0] leads to them from their
// nodes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/small_graphs/graph_columns.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

struct GraphsSize {
  std::size_t graphs = 0;
  std::size_t nodes = 0;
  std::size_t edges = 0;
};

/// Examples of which each is a whole graph: one of a store's many, or its only one at some time.
class WholeGraphs : public ScoredExamples {
 public:
  WholeGraphs(const TaskSetup& setup, Column read, std::size_t width)
      : ScoredExamples{setup}, inputs{read}, input_width{width} {
    traits.is_sampled = false;
  }

  /// What a batch of so many is given room for. That for one holds any.
  [[nodiscard]] virtual GraphsSize room_for(const Graph& graph, std::size_t count) const = 0;
  [[nodiscard]] virtual std::size_t most_in_batch(const HostSession& /*session*/) const { return unlimited; }
  /// How often an epoch reads each of the store's rows.
  [[nodiscard]] virtual std::size_t reads_an_epoch() const { return 1; }
  [[nodiscard]] virtual std::size_t reading_bytes(const Graph& /*graph*/) const { return 0; }

  /// The first of its nodes, and how many.
  virtual std::pair<std::uint64_t, std::size_t> nodes_of(const Graph& graph, GraphColumns& columns,
                                                         NodeId example) const = 0;
  /// Fills a row for each of those. `features` tells how the store's are decoded.
  virtual void read_inputs(GraphColumns& columns, const RowTable& features, NodeId example,
                           Matrix<float> out) const = 0;

  Column inputs;
  std::size_t input_width;
};

class GraphBatches {
 public:
  /// The largest batches that the budgets hold in so many `buffers`. It throws if that is not the largest graph.
  GraphBatches(const HostSession& session, const WholeGraphs& examples, Demand demand, std::size_t buffers)
      : graph_{session.graph}, examples_{&examples}, demand_{std::move(demand)}, columns_{graph_, wanted_columns()} {
    const auto size_for = [&](std::size_t graphs) { return examples.room_for(graph_, graphs); };
    const auto staging_bytes = [&, this](GraphsSize size) { return buffers * Arena::charge(4 * words_for(size)); };
    const auto on_device = [&, this](GraphsSize size) {
      return demand_.device_bytes + demand_.workspace_bytes(limits_for(size)) +
             (size.nodes + size.edges) * session.costs.bytes_per_index + staging_bytes(size);
    };
    const auto on_host = [&](GraphsSize size) {
      return session.on_host(on_device(size) - staging_bytes(size)) + staging_bytes(size) + demand_.host_bytes +
             GraphColumns::least_bytes + 32 * size.graphs + examples.reading_bytes(graph_);
    };
    // Exact scoring reads such batches too, so room for it is left beside them.
    const auto scoring = [&](std::size_t memory) {
      return std::max(demand_.validation_bytes(memory), demand_.other_host_bytes(Context::most_stream_bytes(memory)));
    };
    demand_.require(session, on_device(size_for(1)),
                    [&](std::size_t memory) { return on_host(size_for(1)) + scoring(memory); });

    const std::size_t memory = session.context.budget.usable() - scoring(session.context.budget.usable());
    // A step may come as several batches at little cost, but small graphs are slow to read without room for blocks.
    const std::size_t spare = minus_or_zero(memory, on_host(size_for(1)));
    const std::size_t for_columns = graph_.graphs() == 0 ? 0 : std::min(graph_.bytes(), spare / 3);
    const auto fit = [&](std::size_t graphs) {
      return on_device(size_for(graphs)) <= session.device_room() && on_host(size_for(graphs)) + for_columns <= memory;
    };
    const std::size_t wanted = std::min(session.batch_size(), examples.most_in_batch(session));
    size_ = size_for(last_where(1, wanted, fit));
    limits_ = limits_for(size_);
    device_bytes_ = on_device(size_) + session.costs.fixed_bytes;
    columns_.set_memory(memory - on_host(size_));
  }

  [[nodiscard]] const BatchLimits& limits() const { return limits_; }
  [[nodiscard]] std::size_t most_examples() const { return size_.graphs; }
  [[nodiscard]] std::size_t device_bytes() const { return device_bytes_; }
  [[nodiscard]] std::size_t staging_words() const { return words_for(size_); }
  [[nodiscard]] GraphColumns& columns() { return columns_; }

  void open(Context& context) {
    if (columns_.is_open()) return;
    features_ = open_features(graph_, context);
    if (demand_.edge_width != 0) edge_features_ = open_edge_features(graph_, demand_.edge_width, context);
    columns_.open(context);
  }

  /// Builds a batch of as many of the examples `wanted` as fit, and returns how many that is.
  std::size_t gather(std::span<const NodeId> wanted, BatchBuilder& builder) {
    const GraphsSize size = measure(wanted);
    const Matrix<float> features = builder.take_features(size.nodes, row_width());
    const auto labels = builder.take_labels(size.graphs * label_words());
    const auto nodes = builder.take<NodeId>(size.nodes);
    const auto degrees = builder.take<std::uint32_t>(size.nodes);
    const RelationArrays edges = builder.take_edges(size.nodes, size.edges, demand_.payload());

    ColumnWindow& ends = columns_.at(stored::offsets);
    for (std::uint32_t i = 0, row = 0; i < size.graphs; ++i) {
      const Place& place = places_[i];
      if (!labels.empty()) {
        examples_->read_labels(graph_, columns_.at(examples_->traits.labels), wanted[i],
                               labels.subspan(i * label_words(), label_words()));
      }
      read_edges(place, row, edges);
      read_rows(wanted[i], place.first_node, features.row_range(row, place.nodes));
      for (std::uint64_t node = place.first_node; node < place.first_node + place.nodes; ++node, ++row) {
        nodes[row] = static_cast<NodeId>(node);
        degrees[row] = static_cast<std::uint32_t>(ends.range(node).second);
        edges.offsets[row + 1] = edges.offsets[row] + degrees[row];
      }
    }

    if (demand_.pools) add_pooling(wanted.first(size.graphs), size.nodes, builder);
    builder.add_rows({nodes, degrees});
    while (builder.batch.rows.size() < limits_.rows.size()) {
      builder.add_relation(edges.view());
      builder.add_rows({nodes, degrees});
    }
    return size.graphs;
  }

 private:
  struct Place {
    std::uint64_t first_node;
    std::size_t nodes;
    std::uint64_t first_edge;
    std::size_t edges;
  };

  [[nodiscard]] std::vector<Column> wanted_columns() const {
    std::vector<Column> wanted{stored::offsets, stored::sources, stored::train, stored::val, examples_->inputs};
    for (const Column column :
         {stored::graph_offsets, stored::labels, stored::targets, stored::weights, stored::strengths}) {
      if (store_of(graph_).bundle.has(column)) wanted.push_back(column);
    }
    if (demand_.edge_width != 0) wanted.push_back(stored::edge_features);
    return wanted;
  }

  [[nodiscard]] std::size_t label_words() const {
    return demand_.labelled ? examples_->shape.label_words * examples_->rows_each(graph_) : 0;
  }

  [[nodiscard]] std::size_t row_width() const {
    std::size_t width = 0;
    for (const InputTable input : demand_.inputs) width += width_in_row(input);
    return width;
  }

  [[nodiscard]] std::size_t width_in_row(InputTable input) const {
    return input == InputTable::features ? examples_->input_width : width_of(input, graph_);
  }

  [[nodiscard]] std::size_t words_for(GraphsSize size) const {
    return size.graphs * (3 + label_words()) + size.nodes * (5 + row_width()) +
           size.edges * RelationArrays::edge_words(demand_.payload()) + 2;
  }

  [[nodiscard]] BatchLimits limits_for(GraphsSize size) const {
    BatchLimits limits{std::vector(demand_.fanout.size() + 1, size.nodes),
                       std::vector(demand_.fanout.size(), size.edges)};
    if (!demand_.pools) return limits;
    limits.rows.front() = size.graphs;
    limits.edges.front() = size.nodes;
    return limits;
  }

  GraphsSize measure(std::span<const NodeId> wanted) {
    places_.clear();
    GraphsSize size;
    ColumnWindow& offsets = columns_.at(stored::offsets);
    for (const NodeId example : wanted.first(std::min(wanted.size(), size_.graphs))) {
      const auto [first, nodes] = examples_->nodes_of(graph_, columns_, example);
      const auto first_edge = offsets.at<std::uint64_t>(first);
      const std::size_t edges = offsets.at<std::uint64_t>(first + nodes) - first_edge;
      if (size.nodes + nodes > size_.nodes || size.edges + edges > size_.edges) break;
      places_.push_back({first, nodes, first_edge, edges});
      size = {size.graphs + 1, size.nodes + nodes, size.edges + edges};
    }
    if (size.graphs == 0) throw Error{"a graph is larger than its store says any is", store_kind.remedy};
    return size;
  }

  /// Of the graph that begins at this row.
  void read_edges(const Place& place, std::uint32_t row, const RelationArrays& edges) {
    const std::size_t first = edges.offsets[row];
    const auto sources = edges.sources.subspan(first, place.edges);
    columns_.at(stored::sources).read(place.first_edge, sources);
    for (std::uint32_t& source : sources) source += row - static_cast<NodeId>(place.first_node);
    if (!edges.values.empty())
      columns_.at(stored::weights).read(place.first_edge, edges.values.subspan(first, place.edges));
    if (edges.features.columns == 0) return;
    const Matrix<float> rows = edges.features.row_range(first, place.edges);
    columns_.at(stored::edge_features).read(place.first_edge * rows.columns, std::span{rows.data, rows.row(rows.rows)});
    edge_features_.scale(rows);
  }

  void read_rows(NodeId example, std::uint64_t first, Matrix<float> rows) {
    std::size_t done = 0;
    for (const InputTable input : demand_.inputs) {
      const Matrix<float> out = rows.column_range(done, width_in_row(input));
      done += out.columns;
      if (input == InputTable::features) examples_->read_inputs(columns_, features_, example, out);
      for (std::size_t row = 0; row < out.rows && input == InputTable::strengths; ++row)
        out(row, 0) = columns_.at(stored::strengths).at<float>(first + row);
    }
  }

  void add_pooling(std::span<const NodeId> graphs, std::size_t nodes, BatchBuilder& builder) const {
    const auto ids = builder.take<NodeId>(graphs.size());
    const auto sizes = builder.take<std::uint32_t>(graphs.size());
    const RelationArrays members = builder.take_edges(graphs.size(), nodes);
    std::iota(members.sources.begin(), members.sources.end(), 0U);
    for (std::size_t i = 0; i < graphs.size(); ++i) {
      ids[i] = graphs[i];
      sizes[i] = static_cast<std::uint32_t>(places_[i].nodes);
      members.offsets[i + 1] = members.offsets[i] + sizes[i];
    }
    builder.add_rows({ids, sizes});
    builder.add_relation(members.view());
  }

  Graph graph_;
  const WholeGraphs* examples_;
  Demand demand_;
  GraphsSize size_;
  BatchLimits limits_;
  std::size_t device_bytes_ = 0;
  GraphColumns columns_;
  RowTable features_;
  RowTable edge_features_;
  std::vector<Place> places_;
};

}  // namespace capsule::detail
