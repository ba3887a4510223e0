// Scoring a few nodes in a hundred already takes most of the work of all, since their neighbourhoods are most of the
// graph. So the last evaluation computes every node's output and leaves it in the cache, and predictions read it there.
// The cache holds the outputs of one model, under a key of all that they depend on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/infer/sliced_table.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/hash.hpp>
#include <capsule/storage/pooled.hpp>
#include <capsule/train/checkpoint.hpp>

namespace capsule::detail {

inline constexpr BundleKind outputs_kind{"outputs", 1, "delete that folder, and the outputs will be computed again"};

/// An Infer, around another.
struct KeptOutputs {
  static constexpr std::size_t fewest_edges = 1 << 20;  // Of a graph on which it saves a second.

  HostSession* session;
  const Program* recording;
  Weights* weights;
  Infer compute;
  bool fills;                 // Else it only looks.
  std::size_t spared_bytes;   // Of memory, which computing needs,
  std::uint64_t spared_disk;  // and of disk.

  void operator()(const Program& program, const Targets& targets, const ResultSink& sink) const {
    // A user's own operation may have changed under the same name.
    const bool has_own_code = program.has<ops::Custom>([](const auto& /*any*/) { return true; });
    if (&program != recording || has_own_code || session->graph.edges() < fewest_edges ||
        targets->next(0) < kept().first || targets->end() > kept().end)
      return compute(program, targets, sink);
    const fs::path entry = session->cache.entry(outputs_kind, "");
    const std::string model = key();
    const auto found = Cache::find(entry, outputs_kind);
    if (session->ranks.all(found && found->text("model") == model))
      return replay({found.value().open("rows", session->context), program.output_width(),
                     session->graph.is_typed() ? kept_set() : nullptr},
                    *targets, sink);
    session->ranks.all(pays(*targets)) ? fill(entry, model, *targets, sink) : compute(program, targets, sink);
  }

 private:
  /// Where one type has labels, no other is predicted.
  [[nodiscard]] NodeRange kept() const {
    const Types* const types = types_of(session->graph);
    if (types == nullptr || !types->labelled) return {0, session->graph.nodes()};
    return {types->first(*types->labelled), types->first(*types->labelled + 1)};
  }

  [[nodiscard]] Targets kept_set() const {
    const auto set = std::make_shared<NodeSet>(session->context.arena, session->graph.nodes());
    for (auto [node, end] = kept(); node < end; ++node) set->insert(static_cast<NodeId>(node));
    set->count();
    return set;
  }

  [[nodiscard]] std::string key() const {
    std::string text =
        fmt::format("{} {} {} {} {}", describe_operations(*recording), describe_parameters(*recording),
                    recording->output, store_of(session->graph).scales_fingerprint(), session->options.tf32);
    for (const Op& op : recording->ops) {
      for (const std::size_t weight : op.weights) text += fmt::format(",{}", weight);
      text += op.bias ? fmt::format("+{};", *op.bias) : ";";
    }
    std::uint64_t sum = hash(text);
    for_each_piece(weights->size(), [&](std::span<float> piece, std::size_t offset) {
      weights->read(piece, offset);
      sum = hash(std::as_bytes(piece), sum);
    });
    return fmt::format("{:016x}", sum);
  }

  [[nodiscard]] bool pays(const NodeSet& targets) const {
    const Graph& graph = session->graph;
    const Context& context = session->context;
    const bool reaches_most =
        compile(*recording).hops() > 1 && targets.size() * (1 + graph.edges() / graph.nodes()) >= graph.nodes();
    const std::size_t bytes = (kept().end - kept().first) * recording->output_width() * sizeof(float);
    return fills && reaches_most && bytes < context.disk_room(context.disk.is_firm() ? spared_disk : 0) / 3 &&
           spared_bytes + context.stream_bytes() + NodeSet::bytes_for(graph.nodes()) <= context.arena.available();
  }

  void fill(const fs::path& entry, const std::string& model, const NodeSet& targets, const ResultSink& sink) const {
    const Targets all = kept_set();
    session->cache.prepare();
    std::optional<BundleWriter> bundle;
    std::optional<Appender> out;
    if (keeps_folder(session->ranks, session->cache.folder()))
      out.emplace(bundle.emplace(entry, outputs_kind, session->context).create("rows"));
    std::vector<NodeId> asked;
    compute(*recording, all, [&](std::span<const NodeId> nodes, Matrix<float> values) {
      if (out) out->append(std::span{values.data, values.row(values.rows)});
      asked.clear();
      for (std::size_t row = 0; row < nodes.size(); ++row) {
        if (!targets.contains(nodes[row])) continue;
        if (asked.size() != row) std::copy_n(values.row(row), values.columns, values.row(asked.size()));
        asked.push_back(nodes[row]);
      }
      sink(asked, values.row_range(0, asked.size()));
    });
    if (bundle && out) {
      bundle->add<float>("rows", out->finish(), recording->output_width());
      bundle->set("model", model);
      bundle->publish();
    }
    session->ranks.meet();
  }

  void replay(const RowTable& table, const NodeSet& targets, const ResultSink& sink) const {
    Context& context = session->context;
    const std::size_t run_rows =
        std::clamp<std::size_t>(context.stream_bytes() / 2 / table.row_bytes(), 1, targets.size());
    const Buffer<NodeId> run = context.arena.allocate<NodeId>(run_rows);
    const Buffer<float> values = context.arena.allocate<float>(run_rows * table.width);
    TableReader reader{table, targets.size()};
    NodeCursor cursor{targets};
    for (std::size_t done = 0; done < targets.size();) {
      const std::span<const NodeId> nodes = cursor.take(run.span());
      const Matrix<float> rows{values.data(), nodes.size(), table.width};
      reader.gather(nodes, rows);
      sink(nodes, rows);
      context.report({"predicting", "rows", done += nodes.size(), targets.size()});
    }
  }
};

}  // namespace capsule::detail
