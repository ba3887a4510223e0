// From a recording to a Program that is ready to run: fold the first hop, fuse, drop what is dead, assign levels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <utility>
#include <vector>

#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule::detail {

template <Layer Model>
Program record_model(const Model& model, std::size_t feature_width) {
  Recorder recorder;
  Program& program = recorder.program;
  const Value output = model.forward(Value{recorder, {.kind = OpKind::input, .width = feature_width}});
  // An incidence has a row for every node, and the output only for the seeds.
  program.output = index_of(program.ops[index_of(output)].kind == OpKind::incidence ? 1 * output : output);
  if (rank_of(domain_of(output)) != 0)
    throw Error{"the model's output is on cells", "bring it to the nodes with to_faces()"};
  if (is_on_edges(program.ops[program.output].domain))
    throw Error{"the model's output is on edges", "bring it to the nodes with to_nodes()"};
  std::size_t offset = 0;
  for (const bool trained : {true, false}) {
    for (Parameter& parameter : program.parameters) {
      if (parameter.trained == trained) parameter.offset = std::exchange(offset, offset + parameter.size());
    }
  }
  return std::move(program);
}

/// How many live operations read each value; the output counts as read.
inline std::vector<std::size_t> count_readers(const Program& program) {
  std::vector<std::size_t> readers(program.ops.size());
  readers[program.output] = 1;
  for (std::size_t index = program.ops.size(); index-- > 0;) {
    if (readers[index] == 0) continue;
    for (const std::size_t operand : program.ops[index].operands) ++readers[operand];
  }
  return readers;
}

/// An aggregate of the features becomes an input of its own. Dropout of the features moves behind it.
inline Program fold_first_hop(const Program& recorded) {
  Program folded{.ops = {}, .parameters = recorded.parameters};
  std::vector<std::size_t> moved;
  for (Op op : recorded.ops) {
    const Op* source = op.kind == OpKind::aggregate ? &recorded.ops[op.operands.front()] : nullptr;
    Activation dropout;
    if (source != nullptr && source->kind == OpKind::activate && !source->activation.relu && !source->bias) {
      dropout = {.dropout = source->activation.dropout, .stream = ~source->activation.stream};
      source = &recorded.ops[source->operands.front()];
    }
    for (std::size_t& operand : op.operands) operand = moved[operand];
    if (source != nullptr && source->kind == OpKind::input && source->table == InputTable::features) {
      op = {.kind = OpKind::input, .width = op.width, .table = table_of(op.how)};
      if (!dropout.is_identity()) {
        folded.ops.push_back(op);
        op = {.kind = OpKind::activate, .width = op.width, .operands = {folded.ops.size() - 1}, .activation = dropout};
      }
    }
    moved.push_back(folded.ops.size());
    folded.ops.push_back(std::move(op));
  }
  folded.output = moved[recorded.output];
  return folded;
}

/// A sum of the sources' rows times a narrower value on the edges needs no row for each edge.
inline void fuse_weighted_sum(const Program& program, Op& sum) {
  const Op& product = program.ops[sum.operands.front()];
  if (product.kind != OpKind::multiply) return;
  const Op& sources = program.ops[product.operands.front()];
  const Op& weights = program.ops[product.operands.back()];
  if (sources.kind != OpKind::at_sources || weights.kind != OpKind::repeat) return;
  sum.kind = OpKind::weighted_sum;
  sum.operands = {sources.operands.front(), weights.operands.front()};
}

/// A sum of linear maps becomes one operation, and takes in the ReLU and dropout after it: the result is written once.
inline void fuse(Program& program) {
  const std::vector<std::size_t> readers = count_readers(program);
  const auto sole = [&](const Op& op, std::size_t which) -> const Op* {
    return readers[op.operands[which]] == 1 ? &program.ops[op.operands[which]] : nullptr;
  };
  const auto is_plain_dense = [](const Op* op) {
    return op != nullptr && op->kind == OpKind::dense && op->activation.is_identity() && !op->by_heads;
  };
  for (Op& op : program.ops) {
    if (op.kind == OpKind::combine && op.factors == std::vector<double>{1, 1}) {
      const Op* const left = sole(op, 0);
      const Op* const right = sole(op, 1);
      if (!is_plain_dense(left) || !is_plain_dense(right) || (left->bias && right->bias)) continue;
      op = *left;
      op.operands.insert(op.operands.end(), right->operands.begin(), right->operands.end());
      op.weights.insert(op.weights.end(), right->weights.begin(), right->weights.end());
      if (right->bias) op.bias = right->bias;
    } else if (op.kind == OpKind::sum_edges) {
      fuse_weighted_sum(program, op);
    } else if (op.kind == OpKind::activate) {
      const Op* const before = sole(op, 0);
      if (before == nullptr || (before->kind != OpKind::dense && before->kind != OpKind::activate)) continue;
      if (before->activation.dropout != 0 && op.activation.dropout != 0) continue;
      if (op.bias && (before->bias || !before->activation.is_identity())) continue;
      const auto bias = op.bias ? op.bias : before->bias;
      Activation both = op.activation.dropout != 0 ? op.activation : before->activation;  // The two commute.
      both.relu = op.activation.relu || before->activation.relu;
      op = *before;
      op.activation = both;
      op.bias = bias;
    }
  }
}

inline void remove_dead(Program& program) {
  const std::vector<std::size_t> readers = count_readers(program);
  std::vector<std::size_t> moved(program.ops.size());
  std::vector<Op> live;
  for (std::size_t index = 0; index < program.ops.size(); ++index) {
    if (readers[index] == 0) continue;
    moved[index] = live.size();
    live.push_back(std::move(program.ops[index]));
    for (std::size_t& operand : live.back().operands) operand = moved[operand];
  }
  program.ops = std::move(live);
  program.output = moved[program.output];
}

inline void assign_levels(Program& program) {
  program.ops[program.output].level = 0;
  for (std::size_t index = program.ops.size(); index-- > 0;) {
    Op& op = program.ops[index];
    if (op.kind == OpKind::incidence) op.level = std::max(op.level, 1);
    for (std::size_t which = 0; which < op.operands.size(); ++which) {
      Op& source = program.ops[op.operands[which]];
      if (op.kind == OpKind::aggregate && source.kind == OpKind::input) continue;
      source.level = std::max(source.level, op.level_of(which));
    }
  }
}

/// For a ReLU's output whose outermost rows only one aggregate reads, and reads first, so last on the way back.
inline bool can_take_gradient_in_place(const Program& program, std::size_t index) {
  const Op& op = program.ops[index];
  bool first = true;
  for (const Op& reader : program.ops) {
    if (std::ranges::count(reader.operands, index) == 0) continue;
    const bool reads_all = reader.level_of(reader.operands.front() == index ? 0 : 1) == op.level;
    if (std::exchange(first, false) ? !reads_all || reader.kind != OpKind::aggregate : reads_all) return false;
  }
  return !first && op.activation.relu && op.has_gradient;
}

inline Program compile(Program program) {
  fuse(program);
  remove_dead(program);
  assign_levels(program);
  std::map<InputTable, std::size_t> first_columns;
  std::size_t columns = 0;
  for (Op& op : program.ops) {
    const bool learns = (!op.weights.empty() && op.kind != OpKind::batch_norm) || op.bias;
    op.has_gradient = learns || (!op.detached && std::ranges::any_of(op.operands, [&](std::size_t operand) {
                        return program.ops[operand].has_gradient;
                      }));
    op.gradient_in_place = can_take_gradient_in_place(program, static_cast<std::size_t>(&op - program.ops.data()));
    if (op.kind != OpKind::input) continue;
    if (first_columns.emplace(op.table, columns).second) {
      program.inputs.push_back(op.table);
      columns += op.width;
    }
    op.first_column = first_columns[op.table];
  }
  return program;
}

/// The recording with the last layer's input as its output. Unless the model has marked that, it is what the final
/// linear map, or its aggregate, reads.
inline Program up_to_embedding(Program recorded) {
  if (recorded.embedding) {
    recorded.output = *recorded.embedding;
    return recorded;
  }
  std::size_t index = recorded.output;
  while (recorded.ops[index].kind != OpKind::dense && !recorded.ops[index].operands.empty()) {
    index = recorded.ops[index].operands.front();
  }
  for (bool more = recorded.ops[index].kind == OpKind::dense; more;
       more = !recorded.ops[index].operands.empty() &&
              (recorded.ops[index].kind == OpKind::aggregate || is_on_edges(recorded.ops[index].domain))) {
    index = recorded.ops[index].operands.front();
  }
  if (!recorded.ops[index].operands.empty() && rank_of(recorded.ops[index].domain) == 0) recorded.output = index;
  return recorded;
}

}  // namespace capsule::detail
