// What a layer is written in. Its `forward` runs once, on symbolic Values, and so records a Program; the backward
// pass, the memory needed and the cuts for layer-wise inference all follow from that.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/aggregation.hpp>
#include <capsule/nn/program.hpp>

namespace capsule {
namespace detail {

struct Recorder {
  Program program;
  std::string scope;
  std::uint32_t dropouts = 0;

  /// A name that is taken gets a number, so a layer that runs twice has two sets of weights.
  std::size_t add_parameter(const std::string& name, std::size_t rows, std::size_t columns, double bound) {
    std::string unique = scope + name;
    const auto taken = [&] { return std::ranges::count(program.parameters, unique, &Parameter::name) != 0; };
    for (std::size_t repeat = 2; taken(); ++repeat) unique = fmt::format("{}{}_{}", scope, name, repeat);
    program.parameters.push_back({unique, program.parameter_count(), rows, columns, static_cast<float>(bound)});
    return program.parameters.size() - 1;
  }
};

}  // namespace detail

/// A matrix with a row for each node. It means something only while a model is being recorded.
class Value {
 public:
  Value(detail::Recorder& recorder, detail::Op op) : recorder_{&recorder}, index_{recorder.program.ops.size()} {
    recorder.program.ops.push_back(std::move(op));
  }

  [[nodiscard]] std::size_t width() const { return recorder_->program.ops[index_].width; }

  /// For the library's own use.
  friend detail::Recorder& recorder_of(Value value) { return *value.recorder_; }
  friend std::size_t index_of(Value value) { return value.index_; }

 private:
  detail::Recorder* recorder_;
  std::size_t index_;
};

namespace detail {

inline Value record(Value operand, Op op) {
  op.operands.insert(op.operands.begin(), index_of(operand));
  if (op.width == 0) op.width = operand.width();
  return {recorder_of(operand), std::move(op)};
}

inline std::size_t matching(Value left, Value right, std::string_view action) {
  if (left.width() == right.width()) return index_of(right);
  throw Error{fmt::format("the model {} values of widths {} and {}", action, left.width(), right.width()),
              "give both the same width"};
}

}  // namespace detail

struct LinearOptions {
  std::string name = "lin";  ///< The parameters are NAME.weight, with a row for each output, and NAME.bias.
  bool bias = true;
  Init init = Init::kaiming;
};

/// x W^T + b, with new parameters.
inline Value linear(Value x, std::size_t width, const LinearOptions& options = {}) {
  if (width == 0) throw Error{"a layer has a width of 0", "give it at least one output"};
  detail::Recorder& recorder = recorder_of(x);
  const bool glorot = options.init == Init::glorot;
  const double bound =
      std::sqrt(glorot ? 6 / static_cast<double>(x.width() + width) : 1 / static_cast<double>(x.width()));
  const std::string prefix = options.name.empty() ? "" : options.name + ".";
  detail::Op op{.kind = detail::OpKind::dense, .width = width};
  op.weights = {recorder.add_parameter(prefix + "weight", width, x.width(), bound)};
  if (options.bias) op.bias = recorder.add_parameter(prefix + "bias", 1, width, glorot ? 0 : bound);
  return detail::record(x, std::move(op));
}

/// Combines the rows of each node's incoming neighbours. Each use on the way to the output is one hop.
inline Value aggregate(Value x, Aggregation how) {
  return detail::record(x, {.kind = detail::OpKind::aggregate, .how = how});
}

inline Value relu(Value x) {
  return detail::record(x, {.kind = detail::OpKind::activate, .activation = {.relu = true}});
}

inline Value sigmoid(Value x) { return detail::record(x, {.kind = detail::OpKind::sigmoid}); }

/// While training, zeroes each element with this probability and scales up the rest.
inline Value dropout(Value x, float probability) {
  if (std::isnan(probability) || probability < 0 || probability >= 1) {
    throw Error{fmt::format("{} is not a dropout rate", probability), "give --dropout at least 0 and less than 1"};
  }
  if (probability == 0) return x;
  const detail::Activation activation{.dropout = probability, .stream = recorder_of(x).dropouts++};
  return detail::record(x, {.kind = detail::OpKind::activate, .activation = activation});
}

inline Value operator+(Value left, Value right) {
  return detail::record(
      left, {.kind = detail::OpKind::combine, .operands = {detail::matching(left, right, "adds")}, .factors = {1, 1}});
}

inline Value operator-(Value left, Value right) {
  return detail::record(
      left,
      {.kind = detail::OpKind::combine, .operands = {detail::matching(left, right, "subtracts")}, .factors = {1, -1}});
}

inline Value operator*(double factor, Value x) {
  return detail::record(x, {.kind = detail::OpKind::combine, .factors = {factor}});
}

/// Element by element.
inline Value operator*(Value left, Value right) {
  return detail::record(left,
                        {.kind = detail::OpKind::multiply, .operands = {detail::matching(left, right, "multiplies")}});
}

}  // namespace capsule
