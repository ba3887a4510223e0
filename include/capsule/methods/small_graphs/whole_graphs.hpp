// Examples of which each is a whole graph: one of a store's many, or its only one at some time. This is what
// GraphBatches asks of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/load/session.hpp>

namespace capsule::detail {

struct GraphsSize {
  std::size_t graphs = 0;
  std::size_t nodes = 0;
  std::size_t edges = 0;
};

/// The store's columns that are open, by name.
using OpenColumns = std::map<std::string_view, ColumnWindow>;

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
  virtual std::pair<std::uint64_t, std::size_t> nodes_of(const Graph& graph, OpenColumns& columns,
                                                         NodeId example) const = 0;
  /// Fills a row for each of those. `features` tells how the store's are decoded.
  virtual void read_inputs(OpenColumns& columns, const RowTable& features, NodeId example, Matrix<float> out) const = 0;

  Column inputs;
  std::size_t input_width;
};

}  // namespace capsule::detail
