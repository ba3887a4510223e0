// Cuts a Program for the full-graph methods, which compute every value for every node.
//
// A cut falls wherever a row needs other rows: at a hop over edges, and at a batch norm. A stage first hears from such
// cuts, and then does all the row-wise work that it can. What passes between stages is a table with a row for each
// node. Stages that no parameter or dropout reaches come first, and are run only once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

using Link = Segment::Link;

/// One reduction over edges, with all its work on them. It can be run on any share of the edges at a time.
struct Hop {
  std::size_t result = 0;
  Program program{};
  std::vector<Link> sources{};  // The tables that it reads at each end.
  std::vector<Link> targets{};

  [[nodiscard]] const Op& reduction() const { return program.ops[program.output]; }
};

struct ModelStage {
  bool constant = false;
  std::vector<Hop> hops{};
  std::vector<std::size_t> norms{};
  Program rows{};
  std::vector<Link> inputs{};
  std::vector<Link> results{};  // The model's output is not one: it is `rows.output` of the last stage.

  /// What its hops and norms make.
  [[nodiscard]] std::vector<std::size_t> heard() const {
    std::vector<std::size_t> made = norms;
    for (const Hop& hop : hops) made.push_back(hop.result);
    return made;
  }
};

/// For each operation, whether its value can change from one step to the next.
inline std::vector<bool> find_varying(const Program& program) {
  std::vector<bool> varies;
  varies.reserve(program.ops.size());
  for (const Op& op : program.ops) {
    varies.push_back(!op.weights.empty() || op.bias || op.activation.dropout != 0 ||
                     std::ranges::any_of(op.operands, [&](std::size_t operand) { return varies[operand]; }));
  }
  return varies;
}

/// Two rewrites of a recording that keep its values and gradients.
///
/// A linear map that narrows an aggregate goes before it, so that fewer bytes cross the edges. And a maximum becomes
/// the mean of the edges that reach it, so that its gradient is shared among ties that lie in different tiles.
inline Program rewrite_for_stages(const Program& recorded) {
  const std::vector<bool> varies = find_varying(recorded);
  Program program{.ops = {}, .parameters = recorded.parameters};
  const auto add = [&](Op op) {
    program.ops.push_back(std::move(op));
    return program.ops.size() - 1;
  };
  std::vector<std::size_t> moved;
  for (Op op : recorded.ops) {
    const bool has_varying_input = !op.operands.empty() && varies[op.operands.front()];
    for (std::size_t& operand : op.operands) operand = moved[operand];
    const Op input = has_varying_input ? program.ops[op.operands.front()] : Op{};
    const auto like = [&](const AnyOperation& kind, Space space, std::vector<std::size_t> operands) {
      return Op{.kind = kind, .width = op.width, .space = space, .operands = std::move(operands)};
    };
    if (op.is<ops::Dense>() && input.is<ops::Aggregate>() && op.width < input.width) {
      const auto bias = std::exchange(op.bias, std::nullopt);
      op.operands = input.operands;
      op = like(input.kind, spaces::nodes, {add(op)});
      if (bias) op = {.kind = ops::Activate{}, .width = op.width, .operands = {add(op)}, .bias = bias};
    } else if (op.is<ops::MaxEdges>() && !op.detached && has_varying_input) {
      const std::size_t values = op.operands.front();
      op.detached = true;
      Op gap = like(ops::Combine{{1, -1}}, input.space, {values, add(like(ops::AtTargets{}, input.space, {add(op)}))});
      gap.detached = true;
      const auto map = [&](ops::Function function, Space space, std::size_t operand) {
        return add(like(ops::Map{function}, space, {operand}));
      };
      const std::size_t ties = map(ops::Function::is_zero, input.space, add(gap));
      const std::size_t count = add(like(ops::SumEdges{}, spaces::nodes, {ties}));
      const std::size_t highest = add(like(ops::Multiply{}, input.space, {values, ties}));
      const std::size_t sum = add(like(ops::SumEdges{}, spaces::nodes, {highest}));
      op = like(ops::Multiply{}, spaces::nodes, {sum, map(ops::Function::inverse, spaces::nodes, count)});
    }
    moved.push_back(add(std::move(op)));
  }
  program.output = moved[recorded.output];
  return program;
}

class StagedModel {
 public:
  explicit StagedModel(const Program& recording) : whole{compile(ending_in_rows(rewrite_for_stages(recording)))} {
    varies = find_varying(whole);
    std::map<Rank, std::vector<std::size_t>> members;
    for (std::size_t index = 0; index < whole.ops.size(); ++index) {
      const Op& op = whole.ops[index];
      if (op.is<ops::BatchNorm>() && op.space.is_edges())
        throw Error{"a full-graph method has no batch norm over edges", "use a LayerNorm there, or `Capsules`"};
      ranks_.push_back(rank_of(index));
      if (!op.is<ops::Input>() && !op.space.is_edges()) members[ranks_.back()].push_back(index);
    }
    for (const auto& [rank, indices] : std::views::reverse(members)) {
      ModelStage stage = cut(rank, indices);
      if (!stage.rows.ops.empty() || !stage.heard().empty()) stages.insert(stages.begin(), std::move(stage));
    }
  }

  Program whole;
  std::vector<bool> varies;
  std::vector<ModelStage> stages;

 private:
  using Rank = std::pair<bool, int>;  // Whether it varies; then the cuts before it, among its like.
  using Locals = std::map<std::size_t, std::size_t>;

  static bool is_cut(const Op& op) { return op.is<ops::Aggregate>() || op.is<ops::BatchNorm>() || op.reduces_edges(); }

  static Program ending_in_rows(Program program) {
    if (const Op& output = program.ops[program.output]; is_cut(output)) {
      program.ops.push_back({.kind = ops::Combine{{1}}, .width = output.width, .operands = {program.output}});
      program.output = program.ops.size() - 1;
    }
    return program;
  }

  // An input has a depth of -1, as has whatever on edges reads nothing else.
  [[nodiscard]] Rank rank_of(std::size_t index) const {
    const Op& op = whole.ops[index];
    int depth = -1;
    for (const std::size_t operand : op.operands) {
      if (varies[operand] == varies[index]) depth = std::max(depth, ranks_[operand].second);
    }
    if (op.is<ops::Input>() || op.space.is_edges()) return {varies[index], depth};
    return {varies[index], is_cut(op) ? depth + 1 : std::max(depth, 0)};
  }

  ModelStage cut(Rank rank, const std::vector<std::size_t>& members) {
    ModelStage stage{.constant = !rank.first, .rows = {.ops = {}, .parameters = whole.parameters}};
    Locals locals;
    // A repeat is made wherever it is read, since its input is narrower.
    const std::function<std::size_t(std::size_t)> place = [&](std::size_t index) {
      if (locals.contains(index)) return locals[index];
      Op op = whole.ops[index];
      if (op.is<ops::Input>() || is_cut(op) || (ranks_[index] != rank && !op.is<ops::Repeat>()))
        return locals[index] = stage.inputs.emplace_back(give(stage.rows, index, 0)).local;
      for (std::size_t& operand : op.operands) operand = place(operand);
      return locals[index] = push(stage.rows, std::move(op));
    };
    for (const std::size_t index : members) {
      if (is_cut(whole.ops[index]) || (!wanted_.contains(index) && index != whole.output)) continue;
      stage.rows.output = place(index);
      if (index == whole.output) continue;
      stage.results.push_back({index, stage.rows.output});
      stage.rows.ops[stage.rows.output].lent = Lent::gradient;
    }
    for (const std::size_t index : members) {
      if (const Op& op = whole.ops[index]; op.is<ops::BatchNorm>()) {
        stage.norms.push_back(index);
        wanted_.insert(op.operands.front());
      } else if (is_cut(op)) {
        stage.hops.push_back(hop_to(index));
      }
    }
    return stage;
  }

  Hop hop_to(std::size_t result) {
    Hop hop{.result = result, .program = {.ops = {}, .parameters = whole.parameters}};
    const auto at_end = [&](std::size_t table, int level) {
      std::vector<Link>& end = level == 1 ? hop.sources : hop.targets;
      const auto found = std::ranges::find(end, table, &Link::whole);
      return found != end.end() ? found->local : end.emplace_back(give(hop.program, table, level)).local;
    };
    Locals locals;
    const std::function<std::size_t(std::size_t)> place = [&](std::size_t index) {
      if (locals.contains(index)) return locals[index];
      Op op = whole.ops[index];
      op.level = 0;
      for (std::size_t which = 0; which < op.operands.size(); ++which) {
        std::size_t& operand = op.operands[which];
        operand = whole.ops[operand].space.is_edges() ? place(operand) : at_end(operand, op.level_of(which));
      }
      return locals[index] = push(hop.program, std::move(op));
    };
    hop.program.output = place(result);
    hop.program.ops.back().lent = Lent::both;
    return hop;
  }

  static std::size_t push(Program& program, Op op) {
    op.level = 0;
    op.gradient_in_place = false;
    program.ops.push_back(std::move(op));
    return program.ops.size() - 1;
  }

  Link give(Program& program, std::size_t table, int level) {
    const Op& made = whole.ops[table];
    program.ops.push_back({.kind = ops::Given{},
                           .width = made.width,
                           .level = level,
                           .has_gradient = made.has_gradient,
                           .lent = Lent::both});
    wanted_.insert(table);
    return {table, program.ops.size() - 1};
  }

  std::vector<Rank> ranks_;
  std::set<std::size_t> wanted_;  // As a table, by the stages that have been cut so far.
};

}  // namespace capsule::detail
