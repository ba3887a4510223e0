// A model as plain data: a list of operations, each of which makes one matrix with a row for each node of some set,
// or for each edge into that set.
//
// Which set is not the layer's business. The output is wanted for the seeds (level 0); an aggregate at level h reads
// level h + 1; and every value is computed at the highest level that wants it. Each set is a prefix of the next, so
// a reader at a lower level simply takes the first rows. Where the examples are graphs, they are level 0, and pooling
// is the hop to them. Cells are made of all nodes of a batch of clusters, which are level 1.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <capsule/graph/aggregation.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/nn/ops/columns.hpp>
#include <capsule/nn/ops/dense.hpp>
#include <capsule/nn/ops/edges.hpp>
#include <capsule/nn/ops/elementwise.hpp>
#include <capsule/nn/ops/mapped_summaries.hpp>
#include <capsule/nn/ops/norms.hpp>
#include <capsule/nn/ops/operation.hpp>
#include <capsule/nn/ops/sparse.hpp>
#include <capsule/nn/ops/sparse_dense.hpp>
#include <capsule/nn/ops/summaries.hpp>
#include <capsule/nn/ops/summed_dense.hpp>
#include <capsule/nn/ops/typed.hpp>
#include <capsule/nn/program/spaces.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule {

enum class Init : std::uint8_t {
  kaiming,  ///< Weights and bias uniform within 1 / sqrt(inputs), as torch.nn.Linear.
  glorot,   ///< Weights uniform within sqrt(6 / (inputs + outputs)), and no bias to begin with.
};

/// A matrix, or with one row a vector, in the flat buffer of all parameters.
struct Parameter {
  std::string name;
  std::size_t offset = 0;
  std::size_t rows = 0;
  std::size_t columns = 0;
  float initial_bound = 0;  ///< It starts uniform within this of `initial_value`.
  float initial_value = 0;
  bool trained = true;               ///< Not so a running statistic. Those lie after all the others.
  std::vector<std::size_t> shape{};  ///< As torch has it.

  [[nodiscard]] std::size_t size() const { return rows * columns; }
};

namespace detail {

using AnyOperation =
    ops::OneOf<ops::Input, ops::Given, ops::Repeat, ops::Fold, ops::Concat, ops::Columns, ops::Combine, ops::Multiply,
               ops::Scale, ops::Map, ops::Activate, ops::Dense, ops::ScoreHeads, ops::MappedScores, ops::MapHeads,
               ops::LayerNorm, ops::BatchNorm, ops::Custom, ops::Aggregate, ops::Propagate, ops::AtSources,
               ops::AtTargets, ops::EdgeWeights, ops::EdgeFeatures, ops::AddedLoops, ops::SumEdges, ops::MaxEdges,
               ops::WeightedSum, ops::SparseDense, ops::DenseByInput, ops::SumWithinHeads, ops::EdgeStatistics,
               ops::Summaries, ops::TypedDense, ops::TypedAffine, ops::SummedDense, ops::DegreeScalers, ops::ToPorts,
               ops::FromPorts, ops::MappedSummaries, ops::MultiplyComplex>;

/// Which of an operation's buffers are its caller's. Sums and gradients are added to what those hold.
enum class Lent : std::uint8_t { nothing, gradient, both };

/// ReLU, then dropout; either may be absent.
struct Activation {
  bool relu = false;
  float dropout = 0;
  std::uint32_t stream = 0;  // Sets this dropout's masks apart from the others'.

  [[nodiscard]] bool is_identity() const { return !relu && dropout == 0; }
};

/// One use of an operation: what it reads, and the shape of what it makes.
struct Op {
  static constexpr int unused = -1;

  AnyOperation kind = ops::Input{};
  std::size_t width = 0;
  Space space{};
  std::vector<std::size_t> operands{};
  std::vector<std::size_t> weights{};  // Indices of parameters.
  std::optional<std::size_t> bias{};
  Activation activation{};
  bool detached = false;  // No gradient passes through it.

  int level = unused;  // An input that only aggregates read is unused: they read the table in place.
  bool has_gradient = false;
  bool gradient_in_place = false;  // An aggregate's backward pass writes it over the value, saving the largest buffer.
  bool bias_cancels = false;       // A batch norm takes it off again, so its gradient is zero.
  Lent lent = Lent::nothing;

  template <class K>
  [[nodiscard]] const K* as() const {
    return kind.as<K>();
  }
  template <class K>
  [[nodiscard]] bool is() const {
    return as<K>() != nullptr;
  }
  [[nodiscard]] const ops::Traits& traits() const { return kind.traits(); }
  [[nodiscard]] bool reduces_edges() const { return traits().reduces_edges; }

  [[nodiscard]] bool hears() const { return is<ops::Aggregate>() || reduces_edges(); }

  /// Of one of its rows. On ports, `width` is that of all of a node's.
  [[nodiscard]] std::size_t columns() const { return width / space.ports(); }

  /// The level at which it reads this operand.
  [[nodiscard]] int level_of(std::size_t which) const { return level + (traits().hops && which == 0 ? 1 : 0); }

  [[nodiscard]] bool propagates(RelationType::Kind over) const {
    return is<ops::Propagate>() && as<ops::Propagate>()->relation.kind == over;
  }
  [[nodiscard]] bool reads(InputTable table) const { return is<ops::Input>() && as<ops::Input>()->table == table; }
};

/// What a recording has of an Embedding.
struct RowUse {
  std::size_t width = 0;  // Zero: it has none.
  bool all_types = false;
  bool are_output = false;  // Smoothed or not, with no layer on them.
};

struct Program {
  std::vector<Op> ops;  // Operands come first.
  std::vector<Parameter> parameters;
  std::size_t output = 0;
  std::optional<std::size_t> embedding{};  // In a recording, where the model has marked one.
  std::vector<InputTable> inputs{};  // The tables whose columns, side by side, make a row of the batch's features.

  std::size_t gcn_layers = 0;
  RowUse rows{};
  std::shared_ptr<const Program> decoder{};  // Compiled. It has the same parameters.
  bool aligns_features = false;              // It brings them to a scale of its own.

  std::shared_ptr<const Types> types{};  // Of the store, if it has them.

  /// For the same weights and the same store, with no operations yet.
  [[nodiscard]] Program blank() const { return {.ops = {}, .parameters = parameters, .types = types}; }

  std::size_t add(Op op) {
    ops.push_back(std::move(op));
    return ops.size() - 1;
  }

  [[nodiscard]] std::size_t output_width() const { return ops[output].width; }
  [[nodiscard]] bool learns() const { return ops[output].has_gradient; }
  [[nodiscard]] bool pools() const { return ops[output].space == spaces::graphs; }

  [[nodiscard]] std::size_t parameter_count(bool only_trained = false) const {
    std::size_t count = 0;
    for (const Parameter& parameter : parameters) count += parameter.trained || !only_trained ? parameter.size() : 0;
    return count;
  }

  /// For each operation, where the last of the trained parameters ends that those before it use.
  [[nodiscard]] std::vector<std::size_t> parameter_reach() const {
    std::vector<std::size_t> ends{0};
    for (const Op& op : ops) {
      std::size_t end = ends.back();
      const auto reach = [&](const Parameter& used) {
        if (used.trained) end = std::max(end, used.offset + used.size());
      };
      for (const std::size_t weight : op.weights) reach(parameters[weight]);
      if (op.bias) reach(parameters[*op.bias]);
      ends.push_back(end);
    }
    return ends;
  }

  [[nodiscard]] std::size_t hops() const {
    int deepest = 0;
    for (const Op& op : ops) {
      if (!op.traits().is_sparse_product && !op.space.is_edges()) continue;
      deepest = std::max(deepest, op.level + (op.propagates(RelationType::Kind::incidence) ? 0 : 1));
    }
    return static_cast<std::size_t>(deepest);
  }

  /// Its ops::Given of that number, unless nothing reads it.
  [[nodiscard]] std::optional<std::size_t> given(std::size_t which) const {
    for (std::size_t index = 0; index < ops.size(); ++index) {
      if (ops[index].is<ops::Given>() && ops[index].as<ops::Given>()->which == which) return index;
    }
    return std::nullopt;
  }

  /// The highest of the cells that it has values on.
  [[nodiscard]] std::size_t cell_dimension() const {
    std::size_t highest = 0;
    for (const Op& op : ops) highest = std::max(highest, dimension_of(op.space));
    return highest;
  }

  /// Of a recording.
  [[nodiscard]] bool hops_only_by_gcn() const {
    const auto is_hop = [](const Op& op) {
      return op.space == spaces::nodes && (op.traits().is_sparse_product || op.reduces_edges()) &&
             !op.propagates(RelationType::Kind::incidence);
    };
    return gcn_layers != 0 && std::cmp_equal(gcn_layers, std::count_if(ops.begin(), ops.end(), is_hop));
  }

  /// Whether it has an operation of that kind, with such arguments.
  template <class K, class Test>
  [[nodiscard]] bool has(const Test& test) const {
    return std::any_of(ops.begin(), ops.end(), [&](const Op& op) { return op.is<K>() && test(*op.as<K>()); });
  }

  [[nodiscard]] bool diffuses() const {
    return has<ops::Propagate>([](const auto& step) { return step.relation.kind == RelationType::Kind::walk; });
  }
  /// By their degrees.
  [[nodiscard]] bool scales_sources() const {
    return has<ops::Aggregate>([](const auto& hop) { return hop.how == Aggregation::gcn; });
  }
  [[nodiscard]] bool reads_edge_weights() const {
    return diffuses() || has<ops::EdgeWeights>([](const auto& weights) { return !weights.ones; });
  }

  [[nodiscard]] bool reads_learned_rows() const {
    return has<ops::Input>([](const auto& input) { return input.table == InputTable::learned; });
  }

  [[nodiscard]] bool reads_sparse_features() const {
    return has<ops::SparseDense>([](const auto& /*product*/) { return true; });
  }

  /// How much it reads of each edge's row: see open_edge_features().
  [[nodiscard]] std::size_t edge_feature_width() const {
    std::size_t width = 0;
    for (const Op& op : ops) {
      if (const auto* const stored = op.as<ops::EdgeFeatures>())
        width = std::max(width, stored->first_column + op.width);
      if (joins_ports(op) || (op.traits().is_typed && op.space.is_edges()))
        width = std::max(width, typed_edge::features);
    }
    return width;
  }

  /// Whether it goes between edges and their targets' ports.
  [[nodiscard]] bool joins_ports(const Op& op) const {
    return op.is<ops::AtTargets>() ? ops[op.operands.front()].space.is_ports()
                                   : op.reduces_edges() && op.space.is_ports();
  }

  /// The rows whose types or relations a typed operation asks for.
  [[nodiscard]] Space keyed_by(const Op& op) const {
    return op.is<ops::FromPorts>() ? ops[op.operands.front()].space : op.space;
  }

  /// The edges that an operation is on, or reduces.
  [[nodiscard]] Space edges_of(const Op& op) const {
    return op.reduces_edges() ? ops[op.operands.back()].space : op.space;
  }
};

/// A copy in which `change(old, op, made)` may alter each `op`, whose operands are already those of the copy, and may
/// add others before it.
template <class Change>
Program rewritten(const Program& program, const Change& change) {
  Program made = program.blank();
  std::vector<std::size_t> moved;
  for (const Op& old : program.ops) {
    Op op = old;
    for (std::size_t& operand : op.operands) operand = moved[operand];
    change(old, op, made);
    moved.push_back(made.add(std::move(op)));
  }
  made.output = moved[program.output];
  return made;
}

}  // namespace detail
}  // namespace capsule
