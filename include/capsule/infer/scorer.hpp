// A model's exact output, as evaluation and prediction take it: for any set of examples, from all ranks, and checked.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/shared_records.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/shard.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The rows of a table in any order: from memory if they fit, else a page at a time.
class RowLookup {
 public:
  RowLookup(RowTable table, std::size_t memory) : table_{std::move(table)}, window_{table_.extent, memory} {}

  void read(NodeId node, std::span<float> row) { window_.read(table_.position(node) * table_.width, row); }

 private:
  RowTable table_;
  ColumnWindow window_;
};

using Targets = std::shared_ptr<const NodeSet>;
/// Runs a recording for some targets, of which there is at least one.
using Infer = std::function<void(const Program& recording, const Targets&, const ResultSink&)>;

/// The targets that this rank answers for. There may be none.
inline Targets own_share(const HostSession& session, const Targets& targets) {
  if (session.ranks.is_alone()) return targets;
  auto own = std::make_shared<NodeSet>(session.context.arena, targets->universe());
  const Shard shard = session.shard(targets->size(), 1);
  targets->for_each([&](NodeId node) {
    if (shard.meets(targets->position(node), 1)) own->insert(node);
  });
  own->count();
  return own;
}

/// From an Infer that gives each rank a share of the targets, in the order of the ranks, one that gives each all.
inline Infer on_all_ranks(HostSession& session, std::size_t rows_each, Infer in_shares) {
  if (session.ranks.is_alone()) return in_shares;
  return [=, session = &session](const Program& program, const Targets& targets, const ResultSink& sink) {
    const std::size_t width = program.output_width() * rows_each;
    SharedRecords results{*session, sizeof(NodeId) + width * sizeof(float)};
    in_shares(program, targets, [&](std::span<const NodeId> examples, Matrix<float> values) {
      for (std::size_t row = 0; row < examples.size(); ++row)
        results.add(examples.subspan(row, 1), std::span{values.row(row), width});
    });
    std::vector<NodeId> examples;
    results.replay([&](std::span<std::byte> bytes) {
      const std::span<float> records = view_as<float>(bytes);
      examples.resize(records.size() / (1 + width));
      for (std::size_t i = 0; i < examples.size(); ++i) {
        examples[i] = std::bit_cast<NodeId>(records[i * (1 + width)]);
        std::ranges::copy(records.subspan(i * (1 + width) + 1, width), &records[i * width]);
      }
      sink(examples, {records.data(), examples.size(), width});
    });
  };
}

class Scorer {
 public:
  Scorer(HostSession& of, const Program& recorded, Weights& held, const Examples& examples, Infer infer)
      : session{&of}, recording{&recorded}, weights{&held}, examples_{&examples}, infer_{std::move(infer)} {}

  [[nodiscard]] const Graph& graph() const { return session->graph; }
  [[nodiscard]] Context& context() const { return session->context; }

  /// The sink of each rank gets all results. An example's rows come side by side.
  void infer(const Program& program, const Targets& targets, const ResultSink& sink) const {
    if (targets->size() == 0) return;
    infer_(program, targets, [&](std::span<const NodeId> examples, Matrix<float> values) {
      for (std::size_t row = 0; row < examples.size(); ++row) {
        if (std::all_of(values.row(row), values.row(row) + values.columns, [](float x) { return std::isfinite(x); }))
          continue;
        const std::size_t first = labels_edges(graph()) && examples[row] >= own_nodes(graph()) ? own_nodes(graph()) : 0;
        throw Error{
            fmt::format("the model's output for {} {} is not a finite number", examples_->noun, examples[row] - first),
            "train again with a lower `Options::learning_rate`, and check the features for huge values"};
      }
      context().host_work.add({.flops = values.rows * values.columns});
      sink(examples, values);
    });
  }

  /// Keeps in scratch the rows, of that width, which `produce` gives for the targets. It leaves half of the memory.
  RowLookup tabulate(const Targets& targets, std::size_t width,
                     const std::function<void(const ResultSink&)>& produce) const {
    session->cache.prepare();
    const Extent rows = [&] {
      Appender out{PagedFile::scratch(context())};
      produce(
          [&](auto /*nodes*/, Matrix<float> values) { out.append(std::span{values.data, values.row(values.rows)}); });
      return out.finish();
    }();
    return {{rows, width, targets}, context().arena.available() / 2};
  }

  /// The model's output for some nodes.
  [[nodiscard]] RowLookup tabulate(const Targets& nodes) const {
    return tabulate(nodes, recording->output_width(),
                    [&, this](const ResultSink& sink) { infer(*recording, nodes, sink); });
  }

  /// Of all that are below `universe`, if none is listed.
  [[nodiscard]] std::shared_ptr<NodeSet> set_of(std::span<const NodeId> listed, std::size_t universe) const {
    auto targets = std::make_shared<NodeSet>(context().arena, universe);
    if (listed.empty()) targets->insert_all();
    for (const NodeId node : listed) {
      if (node >= universe)
        throw Error{fmt::format("the graph has no node {}", node), fmt::format("give ids from 0 to {}", universe - 1)};
      targets->insert(node);
    }
    targets->count();
    return targets;
  }

  [[nodiscard]] ColumnWindow window_on(Column column) const {
    return {open_column(graph(), column, context()), context().stream_bytes()};
  }

  void publish(std::optional<PredictionFile>& on_first_rank) const {
    if (on_first_rank) on_first_rank->publish();
    session->ranks.meet();
  }

  HostSession* session;
  const Program* recording;
  Weights* weights;

 private:
  const Examples* examples_;
  Infer infer_;
};

}  // namespace capsule::detail
