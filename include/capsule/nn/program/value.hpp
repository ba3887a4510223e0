// What a layer is written in. Its `forward` runs once, on symbolic Values, and so records a Program; the backward
// pass, the memory needed and the cuts for layer-wise inference all follow from that.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/recorder.hpp>

namespace capsule {

/// A matrix with a row for each node, edge, cell or graph. It means something only while a model is being recorded.
class Value {
 public:
  Value(detail::Recorder& recorder, detail::Op op) : recorder_{&recorder}, index_{recorder.add(std::move(op))} {}

  [[nodiscard]] std::size_t width() const { return recorder_->program.ops[index_].width; }

  /// For the library's own use.
  friend detail::Recorder& recorder_of(Value value) { return *value.recorder_; }
  friend std::size_t index_of(Value value) { return value.index_; }

 private:
  detail::Recorder* recorder_;
  std::size_t index_;
};

namespace detail {

inline Space space_of(Value x) { return recorder_of(x).program.ops[index_of(x)].space; }

/// The result has the operand's rows unless `space` is given, and its width unless the operation has one.
inline Value record(Value operand, Op op, std::optional<Space> space = std::nullopt) {
  op.operands.insert(op.operands.begin(), index_of(operand));
  op.space = space.value_or(space_of(operand));
  if (op.width == 0) op.width = operand.width();
  return {recorder_of(operand), std::move(op)};
}

inline void expect_nodes(Value x, std::string_view user) {
  require(space_of(x) == spaces::nodes,
          fmt::format("{} takes a value on nodes, and is given one on {}", user, name_of(space_of(x))),
          "bring edges to nodes with to_nodes(), and pool last");
}

/// A sparse product takes a value from the sources of its relation to the targets.
inline Value record_hop(Value x, const auto& product) { return record(x, {.kind = product}, product.relation.targets); }

inline std::size_t beside(Value left, Value right, std::string_view action) {
  if (space_of(left) == space_of(right)) return index_of(right);
  throw Error{
      fmt::format("the model {} values on {} and on {}", action, name_of(space_of(left)), name_of(space_of(right))),
      "bring both to the same rows with at_sources(), at_targets() or to_nodes()"};
}

inline std::size_t matching(Value left, Value right, std::string_view action) {
  if (left.width() == right.width()) return beside(left, right, action);
  throw Error{fmt::format("the model {} values of widths {} and {}", action, left.width(), right.width()),
              "give both the same width"};
}

inline void expect_heads(Value x, std::size_t heads) {
  require(heads != 0 && x.width() % heads == 0, fmt::format("{} columns cannot be cut into {} heads", x.width(), heads),
          "make `Stack::hidden` a multiple of `GatConv::heads`");
}

inline Value map(Value x, ops::Function function, double constant = 0) {
  return record(x, {.kind = ops::Map{function, constant}});
}

inline std::string within(std::string_view name, std::string_view part) {
  return name.empty() ? std::string{part} : fmt::format("{}.{}", name, part);
}

}  // namespace detail

struct LinearOptions {
  std::string name = "lin";  ///< The parameters are NAME.weight, with a row for each output, and NAME.bias.
  bool bias = true;
  Init init = Init::kaiming;
  bool shared = false;  ///< Use the parameters of that name again, if there are any: for a recurrent layer.
};

/// x W^T + b.
inline Value linear(Value x, std::size_t width, const LinearOptions& options = {}) {
  detail::require(width != 0, "a layer has a width of 0", "give it at least one output");
  detail::Recorder& recorder = recorder_of(x);
  const bool glorot = options.init == Init::glorot;
  const float bound = detail::initial_bound(options.init, x.width(), width);
  detail::Op op{.kind = detail::ops::Dense{}, .width = width};
  op.weights = {
      recorder.add_parameter({detail::within(options.name, "weight"), 0, width, x.width(), bound}, options.shared)};
  if (options.bias)
    op.bias =
        recorder.add_vector(detail::within(options.name, "bias"), width, 0, true, glorot ? 0 : bound, options.shared);
  return detail::record(x, std::move(op));
}

/// Adds a new parameter, zero at first, to each column.
inline Value add_bias(Value x, const std::string& name = "bias") {
  return detail::record(x, {.kind = detail::ops::Activate{}, .bias = recorder_of(x).add_vector(name, x.width(), 0)});
}

/// Multiplies each column by a new parameter, one at first.
inline Value scale_columns(Value x, const std::string& name = "weight") {
  return detail::record(x, {.kind = detail::ops::Scale{}, .weights = {recorder_of(x).add_vector(name, x.width(), 1)}});
}

/// Cuts the columns into `heads` equal groups, and gives each group's dot product with a new parameter.
inline Value score_heads(Value x, std::size_t heads, const std::string& name) {
  detail::expect_heads(x, heads);
  const std::size_t each = x.width() / heads;
  const Parameter weight{.name = name,
                         .rows = heads,
                         .columns = each,
                         .initial_bound = std::sqrt(6 / static_cast<float>(heads + each)),
                         .shape = {1, heads, each}};
  return detail::record(
      x, {.kind = detail::ops::ScoreHeads{}, .width = heads, .weights = {recorder_of(x).add_parameter(weight)}});
}

/// Cuts the columns into `heads` equal groups, and adds the groups up. With a head for each column, it sums the row.
inline Value sum_heads(Value x, std::size_t heads) {
  detail::expect_heads(x, heads);
  return heads == 1 ? x : detail::record(x, {.kind = detail::ops::Fold{}, .width = x.width() / heads});
}

inline Value concat(Value left, Value right) {
  return detail::record(left, {.kind = detail::ops::Concat{},
                               .width = left.width() + right.width(),
                               .operands = {detail::beside(left, right, "joins")}});
}

inline Value columns(Value x, std::size_t first, std::size_t count) {
  detail::require(count != 0 && first < x.width() && count <= x.width() - first,
                  fmt::format("a value of {} columns has no {} from column {} on", x.width(), count, first),
                  "take at least one, and none past the last");
  return detail::record(x, {.kind = detail::ops::Columns{first}, .width = count});
}

enum class Walk : std::uint8_t { along, against };

/// For each node, the mean of its sources' rows by the edges' weights; or, `against` the edges, of its targets' rows.
/// It needs every edge, and so a series or a store of many graphs.
inline Value diffuse(Value x, Walk walk) {
  detail::expect_nodes(x, "diffuse");
  return detail::record_hop(
      x, detail::ops::Propagate{walk == Walk::along ? detail::spaces::walk : detail::spaces::walk.reverse()});
}

/// Combines the rows of each node's incoming neighbours. Each use on the way to the output is one hop.
inline Value aggregate(Value x, Aggregation how) {
  detail::expect_nodes(x, "aggregate");
  return detail::record_hop(x, detail::ops::Aggregate{how, detail::spaces::neighbours});
}

inline Value relu(Value x) {
  return detail::record(x, {.kind = detail::ops::Activate{}, .activation = {.relu = true}});
}
inline Value leaky_relu(Value x, double slope = 0.01) {
  return detail::map(x, detail::ops::Function::leaky_relu, slope);
}
inline Value elu(Value x) { return detail::map(x, detail::ops::Function::elu); }
inline Value sigmoid(Value x) { return detail::map(x, detail::ops::Function::sigmoid); }
inline Value tanh(Value x) { return detail::map(x, detail::ops::Function::tanh); }
inline Value exp(Value x) { return detail::map(x, detail::ops::Function::exp); }
inline Value log(Value x) { return detail::map(x, detail::ops::Function::log); }
inline Value pow(Value x, double exponent) { return detail::map(x, detail::ops::Function::power, exponent); }
/// 1 / x, and 0 for 0: what a node with no edge should get.
inline Value inverse(Value x) { return detail::map(x, detail::ops::Function::inverse); }

/// While training, zeroes each element with this probability and scales up the rest.
inline Value dropout(Value x, float probability) {
  detail::require(probability >= 0 && probability < 1, fmt::format("{} is not a dropout rate", probability),
                  "give `Stack::dropout` at least 0 and less than 1");
  if (probability == 0) return x;
  const detail::Activation activation{.dropout = probability, .stream = recorder_of(x).dropouts++};
  return detail::record(x, {.kind = detail::ops::Activate{}, .activation = activation});
}

inline Value operator+(Value left, Value right) {
  return detail::record(left,
                        {.kind = detail::ops::Combine{{1, 1}}, .operands = {detail::matching(left, right, "adds")}});
}

inline Value operator-(Value left, Value right) {
  return detail::record(
      left, {.kind = detail::ops::Combine{{1, -1}}, .operands = {detail::matching(left, right, "subtracts")}});
}

inline Value operator+(Value x, double constant) { return detail::map(x, detail::ops::Function::shift, constant); }
inline Value operator*(double factor, Value x) { return detail::record(x, {.kind = detail::ops::Combine{{factor}}}); }

inline Value operator+(double constant, Value x) { return x + constant; }
inline Value operator*(Value x, double factor) { return factor * x; }
inline Value operator/(Value x, double divisor) { return 1 / divisor * x; }
inline Value operator-(Value x) { return -1 * x; }
inline Value operator-(Value x, double constant) { return x + -constant; }
inline Value operator-(double constant, Value x) { return -x + constant; }

/// The same, but no gradient passes back through it.
inline Value detach(Value x) { return detail::record(x, {.kind = detail::ops::Combine{{1}}, .detached = true}); }

/// One column of ones, with the rows of `x`.
inline Value ones(Value x) {
  return 0 * detail::record(x, {.kind = detail::ops::Columns{0}, .width = 1, .detached = true}) + 1;
}

/// Element by element. If one is narrower, each of its columns multiplies one head of the other.
inline Value operator*(Value left, Value right) {
  if (left.width() < right.width()) std::swap(left, right);
  if (left.width() != right.width() && left.width() % right.width() == 0) {
    right = detail::record(right, {.kind = detail::ops::Repeat{}, .width = left.width()});
  }
  return detail::record(left,
                        {.kind = detail::ops::Multiply{}, .operands = {detail::matching(left, right, "multiplies")}});
}

}  // namespace capsule
