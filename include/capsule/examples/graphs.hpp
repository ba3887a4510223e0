// The labelled graphs of a store of many, such as molecules. The model pools each one's nodes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/load/options.hpp>
#include <capsule/methods/small_graphs/graph_batches.hpp>
#include <capsule/methods/small_graphs/graph_columns.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/plan/partition/spectral.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

class Graphs final : public WholeGraphs {
 public:
  Graphs(const TaskSetup& setup, const Graph& graph) : WholeGraphs{setup, stored::features, graph.feature_width()} {
    noun = "graph";
    traits.needs_capsules = {"cuts up one large graph, and batches of small graphs have every edge as it is"};
    traits.sizes = stored::graph_offsets;
    traits.size_name = "size";
    traits.size_unit = "nodes";
  }

  void check(const Program& program, const Graph& graph, const Options& options) const override {
    const std::string store = graph.path().string();
    require(traits_of(task->kind).labels.has_value(), store + " holds many graphs, whose links are not predicted",
            "import it as one graph");
    require(program.pools(), store + " holds many graphs, and the model's output is on nodes",
            "end it with pool() or GlobalPool");
    require(!options.balanced, "batches of graphs are not balanced", "use `Options::class_weights`");
  }

  [[nodiscard]] AnyPartitioner subdomain_partitioner() const override { return Spectral{}; }

  /// For graphs of twice the mean size. A step of larger ones comes as several batches.
  [[nodiscard]] GraphsSize room_for(const Graph& graph, std::size_t count) const override {
    const auto room = [&](std::size_t all, std::size_t largest) {
      return std::min({largest + 2 * (count - 1) * divide_up(all, graph.graphs()), all, largest + (1U << 30U)});
    };
    const auto [nodes, edges] = largest_graph(graph);
    return {count, room(graph.nodes(), nodes), room(graph.edges(), edges)};
  }

  std::pair<std::uint64_t, std::size_t> nodes_of(const Graph& /*graph*/, GraphColumns& columns,
                                                 NodeId example) const override {
    return columns.at(stored::graph_offsets).range(example);
  }

  void read_inputs(GraphColumns& columns, const RowTable& features, NodeId example, Matrix<float> out) const override {
    const auto first = columns.at(stored::graph_offsets).at<std::uint64_t>(example);
    ColumnWindow& rows = columns.at(stored::features);
    std::vector<std::byte> bytes(features.row_bytes());
    for (std::size_t row = 0; row < out.rows; ++row) {
      rows.read((first + row) * bytes.size(), std::span{bytes});
      features.decode(bytes.data(), {out.row(row), features.width});
    }
  }
};

}  // namespace capsule::detail
