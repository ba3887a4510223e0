// Cuts a Program wherever a row needs other rows: at each hop over edges and, in training, at each batch norm.
//
// A segment first hears from such cuts, and then does all the row-wise work that it can. What passes between segments
// is a table with a row for each node. A softmax over edges takes three, since each reduction needs the one before.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

/// A table, as an operation of the whole program and as one of a piece of it.
struct Joint {
  std::size_t whole;
  std::size_t local;
};

/// One reduction over edges, with all its work on them. It can be run on any share of the edges at a time.
struct Hop {
  std::size_t result = 0;
  Program program{};
  std::vector<Joint> sources{};  // The tables that it reads at each end.
  std::vector<Joint> targets{};

  [[nodiscard]] const Op& reduction() const { return program.ops[program.output]; }
  [[nodiscard]] std::size_t width_of(Joint table) const { return program.ops[table.local].width; }
};

struct Segment {
  bool constant = false;  // In training: no parameter or dropout reaches it.
  std::size_t level = 0;  // In inference: its rows are those within so many hops of the targets.
  std::vector<Hop> hops{};
  std::vector<std::size_t> norms{};
  Program rows{};
  std::vector<Joint> inputs{};
  std::vector<Joint> results{};    // In training the model's output is not one: it is the last segment's `rows.output`.
  std::set<std::size_t> reads{};   // The tables that it reads, in any way.
  std::set<std::size_t> passes{};  // What it hears or makes that a later segment reads.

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

/// A linear map that narrows an aggregate goes before it, so that fewer bytes cross the edges. With `spares_constants`,
/// not one of an aggregate that is computed only once.
inline Program narrow_first(const Program& recorded, bool spares_constants = false) {
  const std::vector<bool> varies = find_varying(recorded);
  return rewritten(recorded, [&](const Op& old, Op& op, Program& made) {
    if (!op.is<ops::Dense>() || (spares_constants && !varies[old.operands.front()])) return;
    const Op input = made.ops[op.operands.front()];
    if (!input.is<ops::Aggregate>() || op.width >= input.width) return;
    const auto bias = std::exchange(op.bias, std::nullopt);
    op.operands = input.operands;
    op = {.kind = input.kind, .width = op.width, .operands = {made.add(op)}};
    if (bias) op = {.kind = ops::Activate{}, .width = op.width, .operands = {made.add(op)}, .bias = bias};
  });
}

/// Statistics become a reduction each, whose gradient can be taken a tile at a time.
inline Program as_plain_reductions(const Program& recorded) {
  return rewritten(recorded, [&](const Op& old, Op& op, Program& made) {
    if (!old.is<ops::EdgeStatistics>()) return;
    const std::size_t values = op.operands.front();
    const Op input = made.ops[values];
    const auto add = [&](AnyOperation kind, Space space, std::vector<std::size_t> operands) {
      const std::size_t columns = operands.empty() ? 1 : made.ops[operands.front()].columns();
      return made.add(
          {.kind = std::move(kind), .width = columns * space.ports(), .space = space, .operands = std::move(operands)});
    };
    const ops::Combine negation{{-1}};
    op.kind = ops::Concat{};
    op.operands = {add(ops::SumEdges{}, op.space, {values}),
                   add(ops::SumEdges{}, op.space, {add(ops::Multiply{}, input.space, {values, values})}),
                   add(ops::MaxEdges{}, op.space, {values}),
                   add(negation, op.space, {add(ops::MaxEdges{}, op.space, {add(negation, input.space, {values})})}),
                   add(ops::SumEdges{}, op.space, {add(ops::EdgeWeights{.ones = true}, input.space, {})})};
  });
}

/// A maximum becomes the mean of the edges that reach it, so that its gradient is shared among ties that lie in
/// different tiles.
inline Program share_ties(const Program& recorded) {
  const std::vector<bool> varies = find_varying(recorded);
  return rewritten(recorded, [&](const Op& old, Op& op, Program& made) {
    if (op.is<ops::MaxEdges>() && !op.detached && varies[old.operands.front()]) {
      const Op input = made.ops[op.operands.front()];
      const auto like = [width = input.width](AnyOperation kind, Space space, std::vector<std::size_t> operands) {
        return Op{
            .kind = std::move(kind), .width = width * space.ports(), .space = space, .operands = std::move(operands)};
      };
      const std::size_t values = op.operands.front();
      const Space targets = op.space;
      op.detached = true;
      const std::size_t maximum = made.add(like(ops::AtTargets{}, input.space, {made.add(op)}));
      Op gap = like(ops::Combine{{1, -1}}, input.space, {values, maximum});
      gap.detached = true;
      const std::size_t ties = made.add(like(ops::Map{ops::Function::is_zero}, input.space, {made.add(gap)}));
      const std::size_t count = made.add(like(ops::SumEdges{}, targets, {ties}));
      const std::size_t highest = made.add(like(ops::Multiply{}, input.space, {values, ties}));
      const std::size_t sum = made.add(like(ops::SumEdges{}, targets, {highest}));
      const std::size_t share = made.add(like(ops::Map{ops::Function::inverse}, targets, {count}));
      op = like(ops::Multiply{}, targets, {sum, share});
    }
  });
}

class SegmentedProgram {
 public:
  /// Every value is for every node. The constant segments come first, to be run only once.
  static SegmentedProgram for_training(const Program& recording) {
    return {compile(ending_in_rows(share_ties(as_plain_reductions(narrow_first(recording, true))))), true};
  }

  /// Each value is for the rows of its level, and the outermost level comes first.
  static SegmentedProgram for_inference(const Program& compiled) {
    return {ending_in_rows(narrowing_early(compiled)), false};
  }

  Program whole;
  std::vector<bool> varies;
  std::vector<Segment> segments;

 private:
  using Turn = std::pair<int, int>;  // An operation's phase; then the cuts before it in that phase.
  using Locals = std::map<std::size_t, std::size_t>;

  SegmentedProgram(Program compiled, bool trains)
      : whole{std::move(compiled)}, varies{find_varying(whole)}, trains_{trains} {
    std::map<Turn, std::vector<std::size_t>> members;
    for (std::size_t index = 0; index < whole.ops.size(); ++index) {
      const Op& op = whole.ops[index];
      if (is_cut(op) && op.space.is_edges())
        throw Error{"a full-graph method has no batch norm over edges", "use a LayerNorm there, or `Capsules`"};
      turns_.push_back(turn_of(index));
      if (!op.is<ops::Input>() && !op.space.is_edges()) members[turns_.back()].push_back(index);
    }
    for (auto group = members.end(); group != members.begin();) {
      Segment segment = cut((--group)->second);
      wanted_.insert(segment.reads.begin(), segment.reads.end());
      if (!segment.rows.ops.empty() || !segment.heard().empty()) segments.insert(segments.begin(), std::move(segment));
    }
  }

  [[nodiscard]] bool is_cut(const Op& op) const { return op.hears() || (trains_ && op.is<ops::BatchNorm>()); }

  // A map that narrows rows is applied as they are made, so that only its result need be kept for an inner level.
  static Program narrowing_early(Program program) {
    for (Op& op : program.ops) {
      if (!op.is<ops::Dense>() || op.operands.size() != 1 || &op == &program.ops[program.output]) continue;
      const Op& input = program.ops[op.operands.front()];
      if (!input.is<ops::Input>() && !op.space.is_edges() && 2 * op.width <= input.width) op.level = input.level;
    }
    return program;
  }

  static Program ending_in_rows(Program program) {
    const Op output = program.ops[program.output];
    if (output.hears() || output.is<ops::BatchNorm>() || output.is<ops::Input>()) {
      program.output = program.add({.kind = ops::Combine{{1}},
                                    .width = output.width,
                                    .space = output.space,
                                    .operands = {program.output},
                                    .level = output.level});
    }
    return program;
  }

  // An input has a depth of -1, as has whatever on edges reads nothing else.
  [[nodiscard]] Turn turn_of(std::size_t index) const {
    const Op& op = whole.ops[index];
    const int phase = trains_ ? int{varies[index]} : -op.level;
    int depth = -1;
    for (const std::size_t operand : op.operands) {
      if (turns_[operand].first == phase) depth = std::max(depth, turns_[operand].second);
    }
    if (op.is<ops::Input>() || op.space.is_edges()) return {phase, depth};
    return {phase, is_cut(op) ? depth + 1 : std::max(depth, 0)};
  }

  [[nodiscard]] Segment cut(const std::vector<std::size_t>& members) const {
    Segment segment{.constant = !varies[members.front()],
                    .level = static_cast<std::size_t>(whole.ops[members.front()].level),
                    .rows = whole.blank()};
    Locals locals;
    for (const std::size_t index : members) {
      const Op& op = whole.ops[index];
      if (wanted_.contains(index)) segment.passes.insert(index);
      if (op.hears()) {
        Hop& hop = segment.hops.emplace_back(Hop{index, whole.blank()});
        Locals on_edges;
        hop.program.output = place_in_hop(segment, index, on_edges);
        hop.program.ops.back().lent = Lent::both;
      } else if (is_cut(op)) {
        segment.norms.push_back(index);
        segment.reads.insert(op.operands.front());
      } else if (wanted_.contains(index) || index == whole.output) {
        segment.rows.output = place_in_rows(segment, turns_[index], index, locals);
        if (index == whole.output && trains_) continue;
        segment.results.push_back({index, segment.rows.output});
        // A backward pass makes the results again, in memory of its own.
        segment.rows.ops[segment.rows.output].lent = trains_ ? Lent::gradient : Lent::both;
      }
    }
    return segment;
  }

  // A repeat, or a row for each port, is made wherever it is read, since its input is narrower.
  // NOLINTNEXTLINE(misc-no-recursion): as deep as a segment is long.
  std::size_t place_in_rows(Segment& segment, Turn turn, std::size_t index, Locals& locals) const {
    if (locals.contains(index)) return locals[index];
    Op op = whole.ops[index];
    if (op.is<ops::Input>() || is_cut(op) ||
        (turns_[index] != turn && !op.is<ops::Repeat>() && !op.is<ops::ToPorts>())) {
      segment.reads.insert(index);
      return locals[index] = give(segment.rows, segment.inputs, index, 0);
    }
    for (std::size_t& operand : op.operands) operand = place_in_rows(segment, turn, operand, locals);
    return locals[index] = push(segment.rows, std::move(op));
  }

  // NOLINTNEXTLINE(misc-no-recursion): likewise.
  std::size_t place_in_hop(Segment& segment, std::size_t index, Locals& locals) const {
    if (locals.contains(index)) return locals[index];
    Hop& hop = segment.hops.back();
    Op op = whole.ops[index];
    op.level = 0;
    for (std::size_t which = 0; which < op.operands.size(); ++which) {
      std::size_t& operand = op.operands[which];
      if (whole.ops[operand].space.is_edges()) {
        operand = place_in_hop(segment, operand, locals);
      } else {
        segment.reads.insert(operand);
        operand = give(hop.program, op.level_of(which) == 1 ? hop.sources : hop.targets, operand, op.level_of(which));
      }
    }
    return locals[index] = push(hop.program, std::move(op));
  }

  static std::size_t push(Program& program, Op op) {
    op.level = 0;
    op.gradient_in_place = false;
    return program.add(std::move(op));
  }

  /// The operation that stands for a table in `program`. It joins the `given` if it is not yet among them.
  std::size_t give(Program& program, std::vector<Joint>& given, std::size_t table, int level) const {
    if (const auto found = std::ranges::find(given, table, &Joint::whole); found != given.end()) return found->local;
    const Op& made = whole.ops[table];
    given.push_back({table, program.add({.kind = ops::Given{},
                                         .width = made.width,
                                         .space = made.space,
                                         .level = level,
                                         .has_gradient = made.has_gradient,
                                         .lent = Lent::both})});
    return given.back().local;
  }

  bool trains_;
  std::vector<Turn> turns_;
  std::set<std::size_t> wanted_;  // As a table, by the segments that have been cut so far.
};

}  // namespace capsule::detail
