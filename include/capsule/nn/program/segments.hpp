// Cuts a Program between its layers. A segment is row-wise work of one level; what it reads from earlier segments,
// directly (a residual connection) or over edges, becomes its input. A level has several segments where one reduction
// over edges needs the result of another, as in a softmax.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

#include <capsule/device/views.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/plan.hpp>

namespace capsule::detail {

struct Segment {
  struct Link {
    std::size_t whole;  // The operation's index in the whole program,
    std::size_t local;  // and in the segment's.
  };

  int level = 0;
  Program program;                // All at level 0, with no aggregate.
  std::vector<Link> aggregated;   // Inputs that are aggregates of this level.
  std::vector<Link> reduced;      // Inputs that are reductions over edges,
  std::vector<Segment> messages;  // and for each the work on those edges, whose inputs are what reaches them.
  std::vector<Link> stored;       // Inputs that are read as they are.
  std::vector<Link> results;      // What later segments read, or the output.
  std::set<std::size_t> tables;   // The operations whose stored rows it reads, in any way.
  std::size_t input_width = 0;

  [[nodiscard]] std::size_t width_of(Link link) const { return program.ops[link.local].width; }

  /// Its columns, in rows of all the inputs.
  [[nodiscard]] Matrix<float> columns_of(Link input, Matrix<float> rows) const {
    return rows.column_range(program.ops[input.local].as<ops::Input>()->first_column, width_of(input));
  }
};

class SegmentCutter {
 public:
  /// In the order in which they must run.
  static std::vector<Segment> cut(const Program& whole) {
    std::map<std::pair<int, int>, SegmentCutter>
        stages;  // By minus the level, then by the reductions that come before.
    std::vector<int> depths(whole.ops.size());
    for (std::size_t index = 0; index < whole.ops.size(); ++index) {
      const Op& op = whole.ops[index];
      if (op.is<ops::Input>() || op.space.is_edges()) continue;
      Segment messages = op.reduces_edges() ? on_edges(whole, op) : Segment{};
      for (const std::size_t read :
           op.reduces_edges() ? messages.tables : std::set(op.operands.begin(), op.operands.end())) {
        if (whole.ops[read].level != op.level || whole.ops[read].is<ops::Input>()) continue;
        depths[index] = std::max(depths[index], depths[read] + (op.reduces_edges() ? 1 : 0));
      }
      stages.try_emplace({-op.level, depths[index]}, whole, op.level).first->second.add(index, std::move(messages));
    }
    std::vector<Segment> segments;
    std::set<std::size_t> read_later{whole.output};
    for (auto& stage : std::views::reverse(stages)) {
      Segment& segment = stage.second.segment_;
      for (const Segment::Link made : stage.second.made_) {
        if (read_later.contains(made.whole)) segment.results.push_back(made);
      }
      read_later.insert(segment.tables.begin(), segment.tables.end());
      segments.insert(segments.begin(), std::move(segment));
    }
    return segments;
  }

  SegmentCutter(const Program& whole, int level) : whole_{&whole} {
    segment_.level = level;
    segment_.program.parameters = whole.parameters;
  }

 private:
  static Segment on_edges(const Program& whole, const Op& reduction) {
    SegmentCutter cutter{whole, reduction.level};
    const std::size_t result = reduction.operands.back();
    cutter.segment_.results = {{result, cutter.add_on_edges(result)}};
    if (reduction.is<ops::WeightedSum>()) cutter.segment_.tables.insert(reduction.operands.front());
    return std::move(cutter.segment_);
  }

  std::size_t add_on_edges(std::size_t index) {
    if (local_.contains(index)) return local_[index];
    Op op = whole_->ops[index];
    if (op.is<ops::AtSources>() || op.is<ops::AtTargets>() || op.is<ops::EdgeWeights>()) {
      segment_.tables.insert(op.operands.begin(), op.operands.end());
      return segment_.stored.emplace_back(push_input(index)).local;
    }
    for (std::size_t& operand : op.operands) operand = add_on_edges(operand);
    return push(index, std::move(op)).local;
  }

  void add(std::size_t index, Segment messages) {
    Op op = whole_->ops[index];
    if (op.is<ops::Aggregate>()) {
      segment_.tables.insert(op.operands.front());
      made_.push_back(segment_.aggregated.emplace_back(push_input(index)));
    } else if (op.reduces_edges()) {
      segment_.tables.insert(messages.tables.begin(), messages.tables.end());
      segment_.messages.push_back(std::move(messages));
      made_.push_back(segment_.reduced.emplace_back(push_input(index)));
    } else {
      for (std::size_t& operand : op.operands) {
        if (!local_.contains(operand)) segment_.tables.insert(segment_.stored.emplace_back(push_input(operand)).whole);
        operand = local_[operand];
      }
      made_.push_back(push(index, std::move(op)));
    }
  }

  Segment::Link push(std::size_t index, Op op) {
    op.level = 0;
    op.space = spaces::nodes;
    segment_.program.ops.push_back(std::move(op));
    return {index, local_[index] = segment_.program.ops.size() - 1};
  }

  Segment::Link push_input(std::size_t index) {
    const std::size_t width = whole_->ops[index].width;
    return push(index, {.kind = ops::Input{.first_column = (segment_.input_width += width) - width}, .width = width});
  }

  const Program* whole_;
  Segment segment_;
  std::map<std::size_t, std::size_t> local_;
  std::vector<Segment::Link> made_;
};

}  // namespace capsule::detail
