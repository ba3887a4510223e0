// From a recording to a Program that is ready to run: fold the first hop, fuse, drop what is dead, assign levels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/error.hpp>
#include <capsule/nn/layers/layers.hpp>
#include <capsule/nn/program/by_type.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/sum_relations.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule::detail {

/// The last layer's input. Unless the model has marked that, it is what the final linear map, or its aggregate, reads.
inline std::size_t embedding_of(const Program& recorded) {
  if (recorded.embedding) return *recorded.embedding;
  std::size_t index = recorded.output;
  const auto descend_while = [&](const auto& holds) {
    while (!recorded.ops[index].operands.empty() && holds(recorded.ops[index])) index = recorded.ops[index].operands[0];
  };
  descend_while([](const Op& op) { return !op.traits().is_linear_map; });
  descend_while([map = &recorded.ops[index]](const Op& op) {
    return &op == map || op.is<ops::Aggregate>() || op.space.is_edges();
  });
  return !recorded.ops[index].operands.empty() && !recorded.ops[index].space.is_cells() ? index : recorded.output;
}

inline Program up_to_embedding(Program recorded) {
  recorded.output = embedding_of(recorded);
  return recorded;
}

inline void lay_out_parameters(Program& program) {
  std::size_t offset = 0;
  for (const bool trained : {true, false}) {
    for (Parameter& parameter : program.parameters) {
      if (parameter.trained == trained) parameter.offset = std::exchange(offset, offset + parameter.size());
    }
  }
}

template <Layer Model>
Program record_model(const Model& model, std::size_t feature_width, std::size_t edge_feature_width = 0,
                     std::shared_ptr<const Types> types = {}) {
  Recorder recorder;
  recorder.edge_feature_width = edge_feature_width;
  Program& program = recorder.program;
  program.types = std::move(types);
  const Value output = model.forward(Value{recorder, {.width = feature_width}});
  // An incidence has a row for every node, and the output only for the seeds.
  program.output =
      index_of(program.ops[index_of(output)].propagates(RelationType::Kind::incidence) ? 1 * output : output);
  require(!space_of(output).is_cells(), "the model's output is on cells", "bring it to the nodes with to_faces()");
  require(!space_of(output).is_edges(), "the model's output is on edges", "bring it to the nodes with to_nodes()");
  RowUse rows = program.rows;
  rows.are_output = recorder.smoothed_rows == program.output;
  rows.all_types = rows.all_types || rows.are_output;
  if (program.types) {
    program.embedding = embedding_of(program);
    program = ByType::of(recorder);
  }
  program.rows = rows;
  lay_out_parameters(program);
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

/// What an operation is, if it is an aggregate: over all of a node's edges, or over those of each relation.
inline std::optional<FirstHop> as_aggregate(const Program& program, const Op& op) {
  if (const auto* const aggregate = op.as<ops::Aggregate>()) return aggregate->how;
  if (!op.is<ops::WeightedSum>() || !op.space.is_ports()) return std::nullopt;
  return FirstHop{program.ops[op.operands.back()].is<ops::EdgeWeights>() ? Aggregation::sum : Aggregation::mean, true};
}

/// In a recording, an aggregate of the features becomes an input of its own. Dropout of the features moves behind it.
inline Program fold_first_hop(const Program& recorded) {
  return rewritten(recorded, [&](const Op& old, Op& op, Program& made) {
    const std::optional<FirstHop> hop = as_aggregate(recorded, old);
    if (!hop) return;
    const Op* source = &recorded.ops[old.operands.front()];
    Activation dropout;
    if (source->is<ops::Activate>() && !source->activation.relu && !source->bias) {
      dropout = {.dropout = source->activation.dropout, .stream = ~source->activation.stream};
      source = &recorded.ops[source->operands.front()];
    }
    if (!source->reads(InputTable::features)) return;
    op = {.kind = ops::Input{table_of(*hop)}, .width = op.width, .space = op.space};
    if (!dropout.is_identity())
      op = {.kind = ops::Activate{},
            .width = op.width,
            .space = op.space,
            .operands = {made.add(op)},
            .activation = dropout};
  });
}

/// For a run on batches, whose caller lends the learned rows, and takes their gradient.
inline Program with_lent_rows(const Program& recorded) {
  return rewritten(recorded, [](const Op& old, Op& op, Program& /*made*/) {
    if (old.reads(InputTable::learned)) op = {.kind = ops::Given{}, .width = old.width, .lent = Lent::both};
  });
}

/// A sum of the sources' rows times a narrower value on the edges needs no row for each edge.
inline void fuse_weighted_sum(const Program& program, Op& sum) {
  const Op& product = program.ops[sum.operands.front()];
  if (!product.is<ops::Multiply>()) return;
  const Op& sources = program.ops[product.operands.front()];
  const Op& weights = program.ops[product.operands.back()];
  if (!sources.is<ops::AtSources>() || !weights.is<ops::Repeat>()) return;
  sum.kind = ops::WeightedSum{};
  sum.operands = {sources.operands.front(), weights.operands.front()};
}

/// A product with sparse features takes in the other term of a sum, and that term's bias.
inline void fuse_sparse_sum(const Program& program, std::span<const std::size_t> readers, Op& sum) {
  for (std::size_t which = 0; which < 2; ++which) {
    const Op& product = program.ops[sum.operands[which]];
    if (!product.is<ops::SparseDense>() || readers[sum.operands[which]] != 1 || !product.operands.empty() ||
        !product.activation.is_identity())
      continue;
    const std::size_t other = sum.operands[1 - which];
    const Op& term = program.ops[other];
    const bool is_bias =
        term.is<ops::Activate>() && term.activation.is_identity() && readers[other] == 1 && !product.bias;
    sum = product;
    sum.operands = {is_bias ? term.operands.front() : other};
    if (is_bias) sum.bias = term.bias;
    return;
  }
}

/// A sum of linear maps becomes one operation, and takes in the ReLU and dropout after it: the result is written once.
inline void fuse(Program& program) {
  const std::vector<std::size_t> readers = count_readers(program);
  const auto sole = [&](const Op& op, std::size_t which) -> const Op* {
    return readers[op.operands[which]] == 1 ? &program.ops[op.operands[which]] : nullptr;
  };
  const auto is_plain_dense = [](const Op* op) {
    return op != nullptr && op->is<ops::Dense>() && op->activation.is_identity();
  };
  for (Op& op : program.ops) {
    if (op.is<ops::Combine>() && op.as<ops::Combine>()->factors == std::vector<double>{1, 1}) {
      const Op* const left = sole(op, 0);
      const Op* const right = sole(op, 1);
      if (!is_plain_dense(left) || !is_plain_dense(right) || (left->bias && right->bias)) {
        fuse_sparse_sum(program, readers, op);
        continue;
      }
      op = *left;
      op.operands.insert(op.operands.end(), right->operands.begin(), right->operands.end());
      op.weights.insert(op.weights.end(), right->weights.begin(), right->weights.end());
      if (right->bias) op.bias = right->bias;
    } else if (op.is<ops::Concat>()) {
      const Op* const left = sole(op, 0);
      if (left == nullptr || !left->is<ops::Concat>()) continue;
      op.operands.erase(op.operands.begin());
      op.operands.insert(op.operands.begin(), left->operands.begin(), left->operands.end());
    } else if (op.is<ops::SumEdges>()) {
      fuse_weighted_sum(program, op);
    } else if (op.is<ops::Activate>()) {
      const Op* const before = sole(op, 0);
      if (before == nullptr || (!before->traits().is_linear_map && !before->is<ops::Activate>())) continue;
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
    if (op.propagates(RelationType::Kind::incidence)) op.level = std::max(op.level, 1);
    for (std::size_t which = 0; which < op.operands.size(); ++which) {
      Op& source = program.ops[op.operands[which]];
      if (op.is<ops::Aggregate>() && source.is<ops::Input>()) continue;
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
    if (std::exchange(first, false) ? !reads_all || !reader.is<ops::Aggregate>() : reads_all) return false;
  }
  return !first && op.activation.relu && op.has_gradient;
}

/// Whether a constant that is added to a column of this result changes nothing in training: only batch norms read it,
/// perhaps through sums.
inline bool is_centred_later(const Program& program, std::size_t index) {
  if (index == program.output || !program.ops[index].activation.is_identity()) return false;
  for (std::size_t later = index + 1; later < program.ops.size(); ++later) {
    const Op& reader = program.ops[later];
    if (std::ranges::count(reader.operands, index) == 0 || reader.is<ops::BatchNorm>()) continue;
    if (!reader.is<ops::Combine>() || !is_centred_later(program, later)) return false;
  }
  return true;
}

inline Program compile(Program program) {
  if (program.types) program = sum_relations_in_maps(program);
  fuse(program);
  remove_dead(program);
  assign_levels(program);
  std::map<InputTable, std::size_t> first_columns;
  std::size_t columns = 0;
  for (Op& op : program.ops) {
    const bool learns =
        op.is<ops::Given>() || op.bias || (!op.weights.empty() && program.parameters[op.weights.front()].trained);
    op.has_gradient = learns || (!op.detached && std::ranges::any_of(op.operands, [&](std::size_t operand) {
                        return program.ops[operand].has_gradient;
                      }));
    const auto index = static_cast<std::size_t>(&op - program.ops.data());
    op.gradient_in_place = can_take_gradient_in_place(program, index);
    op.bias_cancels = op.bias && is_centred_later(program, index);
    if (!op.is<ops::Input>()) continue;
    const InputTable table = op.as<ops::Input>()->table;
    if (first_columns.emplace(table, columns).second) {
      program.inputs.push_back(table);
      columns += op.width;
    }
    op.kind = ops::Input{table, first_columns[table]};
  }
  return program;
}

}  // namespace capsule::detail
