// A model as plain data: a list of operations, each of which makes one matrix with a row for each node of some set.
//
// Which set is not the layer's business. The output is wanted for the seeds (level 0); an aggregate at level h reads
// level h + 1; and every value is computed at the highest level that wants it. Each set is a prefix of the next, so
// a reader at a lower level simply takes the first rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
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
  float initial_bound = 0;

  [[nodiscard]] std::size_t size() const { return rows * columns; }
};

namespace detail {

enum class OpKind : std::uint8_t {
  input,      // Columns of the batch's feature table.
  dense,      // The sum of each operand times its weight, plus a bias, then the activation.
  activate,   // The activation alone.
  aggregate,  // Over neighbours.
  combine,    // The sum of each operand times its factor.
  multiply,   // Element by element.
  sigmoid,
};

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
  std::vector<std::size_t> operands{};
  std::vector<std::size_t> weights{};  // Indices of parameters, one for each operand.
  std::optional<std::size_t> bias{};
  std::vector<double> factors{};
  Activation activation{};
  Aggregation how = Aggregation::sum;
  InputTable table{};
  std::size_t first_column = 0;
  int level = unused;  // An input that only aggregates read is unused: they read the table in place.
  bool has_gradient = false;
  bool gradient_in_place =
      false;  // An aggregate's backward pass writes it over the value, which saves the largest buffer.
};

struct Program {
  std::vector<Op> ops;  // Operands come first.
  std::vector<Parameter> parameters;
  std::size_t output = 0;
  std::vector<InputTable> inputs{};  // The tables whose columns, side by side, make a row of the batch's features.

  [[nodiscard]] std::size_t parameter_count() const {
    return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size();
  }

  [[nodiscard]] std::size_t hops() const {
    int deepest = 0;
    for (const Op& op : ops) {
      if (op.kind == OpKind::aggregate) deepest = std::max(deepest, op.level + 1);
    }
    return static_cast<std::size_t>(deepest);
  }
};

}  // namespace detail
}  // namespace capsule
