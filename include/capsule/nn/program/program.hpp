// A model as plain data: a list of operations, each of which makes one matrix with a row for each node of some set,
// or for each edge into that set.
//
// Which set is not the layer's business. The output is wanted for the seeds (level 0); an aggregate at level h reads
// level h + 1; and every value is computed at the highest level that wants it. Each set is a prefix of the next, so
// a reader at a lower level simply takes the first rows. Where the examples are graphs, they are level 0, and pooling
// is the hop to them. Cells are made of all nodes of a batch of clusters, which are level 1.
#pragma once

#include <algorithm>
#include <any>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <capsule/graph/aggregation.hpp>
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

enum class OpKind : std::uint8_t {
  input,          // Columns of the batch's feature table.
  dense,          // The sum of each operand times its weight, plus a bias, then the activation.
  activate,       // A bias and the activation alone.
  aggregate,      // Over neighbours.
  combine,        // The sum of each operand times its factor.
  multiply,       // Element by element.
  map,            // A function of each element.
  scale,          // Each column times its weight.
  repeat,         // Each column several times over.
  fold,           // The sum of equal groups of columns.
  concat,         // The operands side by side.
  columns,        // Those from its factor on.
  diffuse,        // A step of a random walk; with a factor of 1, against the edges. See nn/ops/diffusion.hpp.
  incidence,      // The sum over a cell's faces, or over the cells whose face it is.
  layer_norm,     // Each row to mean 0 and deviation 1.
  batch_norm,     // Each column likewise. Its two weights are the running means and variances.
  custom,         // A user's function of each row.
  at_sources,     // From nodes to edges.
  at_targets,     //
  edge_weights,   // Those of the store; or ones, if it has a factor.
  sum_edges,      // From edges to their targets.
  max_edges,      //
  weighted_sum,   // Of the sources' rows, each head times a column of the edges' row. It is never written out.
  mapped_scores,  // These two are of nn/program/attend_first.hpp. There a weighted sum takes whole rows for each head.
  map_heads,      //
  given,          // Rows that an earlier stage has made; see nn/program/stages.hpp.
};

enum class Function : std::uint8_t {
  sigmoid,
  tanh,
  exp,
  capped_exp,
  log,
  leaky_relu,
  elu,
  power,
  shift,
  inverse,
  is_zero
};

/// Which of an operation's buffers are its caller's. Sums and gradients are added to what those hold.
enum class Lent : std::uint8_t { nothing, gradient, both };

/// What a value's rows stand for. Among looped edges every node has exactly one to itself.
enum class Domain : std::uint8_t { nodes, edges, looped_edges, graphs, cells1, cells2 };

constexpr std::size_t rank_of(Domain domain) { return domain == Domain::cells1 ? 1 : domain == Domain::cells2 ? 2 : 0; }

constexpr bool is_on_edges(Domain domain) { return domain == Domain::edges || domain == Domain::looped_edges; }

/// ReLU, then dropout; either may be absent.
struct Activation {
  bool relu = false;
  float dropout = 0;
  std::uint32_t stream = 0;  // Sets this dropout's masks apart from the others'.

  [[nodiscard]] bool is_identity() const { return !relu && dropout == 0; }
};

struct Op {
  static constexpr int unused = -1;

  OpKind kind = OpKind::input;
  std::size_t width = 0;
  Domain domain = Domain::nodes;
  std::vector<std::size_t> operands{};
  std::vector<std::size_t> weights{};  // Indices of parameters.
  std::optional<std::size_t> bias{};
  std::vector<double> factors{};
  Activation activation{};
  Aggregation how = Aggregation::sum;
  Function function = Function::sigmoid;
  bool by_heads = false;  // A dense operation whose weight has a row for each head, which sees only its own columns.
  bool detached = false;  // No gradient passes through it.
  std::vector<std::any> kernels{};  // Of a custom operation: a RowKernel for each device that it was compiled for.
  InputTable table = InputTable::features;

  std::size_t first_column = 0;
  int level = unused;  // An input that only aggregates read is unused: they read the table in place.
  bool has_gradient = false;
  bool gradient_in_place = false;  // An aggregate's backward pass writes it over the value, saving the largest buffer.
  Lent lent = Lent::nothing;

  /// The level at which it reads this operand.
  [[nodiscard]] int level_of(std::size_t which) const {
    const bool hops =
        kind == OpKind::aggregate || kind == OpKind::at_sources || (kind == OpKind::weighted_sum && which == 0);
    return level + (hops ? 1 : 0);
  }

  [[nodiscard]] bool is_sparse_product() const { return kind == OpKind::aggregate || kind == OpKind::diffuse; }

  [[nodiscard]] bool reduces_edges() const {
    return kind == OpKind::sum_edges || kind == OpKind::max_edges || kind == OpKind::weighted_sum;
  }
};

struct Program {
  std::vector<Op> ops;  // Operands come first.
  std::vector<Parameter> parameters;
  std::size_t output = 0;
  std::optional<std::size_t> embedding{};  // In a recording, where the model has marked one.
  std::vector<InputTable> inputs{};  // The tables whose columns, side by side, make a row of the batch's features.

  std::size_t gcn_layers = 0;
  bool aligns_features = false;  // It brings them to a scale of its own.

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
      if (op.is_sparse_product() || is_on_edges(op.domain)) deepest = std::max(deepest, op.level + 1);
      if (op.kind == OpKind::incidence) deepest = std::max(deepest, op.level);
    }
    return static_cast<std::size_t>(deepest);
  }

  /// The highest rank of cells that it has values on.
  [[nodiscard]] std::size_t cell_ranks() const {
    std::size_t highest = 0;
    for (const Op& op : ops) highest = std::max(highest, rank_of(op.domain));
    return highest;
  }

  /// Of a recording.
  [[nodiscard]] bool hops_only_by_gcn() const {
    const auto is_hop = [](const Op& op) {
      return op.domain == Domain::nodes && (op.is_sparse_product() || op.reduces_edges());
    };
    return gcn_layers != 0 && std::cmp_equal(gcn_layers, std::ranges::count_if(ops, is_hop));
  }

  /// One of its diffusions, or null.
  [[nodiscard]] const Op* diffusion() const {
    const auto found = std::ranges::find(ops, OpKind::diffuse, &Op::kind);
    return found == ops.end() ? nullptr : &*found;
  }

  [[nodiscard]] bool reads_edge_weights() const {
    return diffusion() != nullptr ||
           std::ranges::any_of(ops, [](const Op& op) { return op.kind == OpKind::edge_weights && op.factors.empty(); });
  }

  /// The edges that an operation is on, or reduces.
  [[nodiscard]] Domain edges_of(const Op& op) const {
    return op.reduces_edges() ? ops[op.operands.back()].domain : op.domain;
  }
};

}  // namespace detail
}  // namespace capsule
