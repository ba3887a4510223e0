// Exact inference for a few nodes: their neighbourhood is walked, and only its pages are read. It gives up as soon as
// that outgrows the memory, which among hubs takes few hops.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/workspace.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

template <Device D>
class Neighbourhood {
  using T = typename D::Scalar;

 public:
  Neighbourhood(Session<D>& session, const Program& program) : session_{&session}, program_{&program} {}

  /// False, with nothing given to the sink, if it does not fit.
  bool infer(const NodeSet& targets, const std::vector<RowTable>& inputs, const T* parameters, std::size_t device_bytes,
             const ResultSink& sink) {
    Context& context = session_->context;
    const std::size_t memory = minus_or_zero(context.arena.available(), 4 * context.stream_bytes()) / 2;
    const auto lists = context.arena.reserve(memory, 1);
    if (!walk(targets, memory)) return false;

    std::size_t width = 0;
    for (const RowTable& table : inputs) width += table.width;
    const std::size_t words = nodes_.size() * (width + 4) + sources_.size() * RelationArrays::edge_words(payload()) + 1;
    const std::size_t result_size = targets.size() * program_->ops[program_->output].width;
    const std::size_t buffers = Arena::charge(4 * words) + Arena::charge(4 * result_size);
    const std::size_t on_device = buffers + workspace_bytes<D>(*program_, limits_, Passes::forward);
    if (on_device > device_bytes || session_->on_host(on_device) + buffers + RowGatherer::bytes_for(width, 0) > memory)
      return false;

    D& device = session_->device;
    const StagingBuffer buffer = staging_for(device, words);
    BatchBuilder builder{buffer};
    build(inputs, width, builder);
    builder.upload(device);
    Executor<D> executor{device, *program_, limits_, Passes::forward};
    executor.forward(builder.batch, parameters, std::nullopt);
    const Buffer<float> result = context.arena.template allocate<float>(result_size);
    download_floats(device, executor.value(program_->output).data, result.span());
    sink(std::span{nodes_}.first(targets.size()), {result.data(), targets.size(), program_->output_width()});
    return true;
  }

 private:
  static constexpr std::size_t bytes_a_node = 96;  // In the lists and the hash table, as they grow.
  static constexpr std::size_t bytes_an_edge = 16;

  [[nodiscard]] Payload payload() const {
    return {.edge_values = !values_.empty(), .edge_width = static_cast<std::uint32_t>(program_->edge_feature_width())};
  }

  bool walk(const NodeSet& targets, std::size_t memory) {
    const Graph& graph = session_->graph;
    Context& context = session_->context;
    ColumnWindow ends{open_column(graph, stored::offsets, context), 2 * page_bytes};
    ColumnWindow sources{open_column(graph, stored::sources, context), 2 * page_bytes};
    std::optional<ColumnWindow> weights;
    if (graph.weighted() && program_->reads_edge_weights())
      weights.emplace(open_column(graph, stored::weights, context), 2 * page_bytes);

    std::unordered_map<NodeId, std::uint32_t> rows;
    const auto row_of = [&](NodeId node) {
      const auto [found, is_new] = rows.try_emplace(node, nodes_.size());
      if (is_new) nodes_.push_back(node);
      return found->second;
    };
    targets.for_each(row_of);
    limits_.rows = {nodes_.size()};
    // Past a twentieth of the edges, scanning them all is quicker than seeking.
    const std::size_t most_edges = std::min<std::size_t>(std::max<std::size_t>(graph.edges() / 20, 100'000), 1U << 30U);
    for (std::size_t hop = 0; hop < program_->hops(); ++hop) {
      for (std::size_t row = degrees_.size(); row < limits_.rows.back(); ++row) {
        const auto [first, degree] = ends.range(nodes_[row]);
        const std::size_t edges = sources_.size() + degree;
        if (edges > most_edges || (nodes_.size() + degree) * bytes_a_node + edges * bytes_an_edge > memory)
          return false;
        degrees_.push_back(static_cast<std::uint32_t>(degree));
        sources_.resize(edges);
        const auto added = std::span{sources_}.last(degree);
        sources.read(first, added);
        std::ranges::transform(added, added.begin(), row_of);
        context.host_work.add({.edge_visits = degree});
        values_.resize(weights ? edges : 0);
        if (weights) weights->read(first, std::span{values_}.last(degree));
      }
      limits_.rows.push_back(nodes_.size());
      limits_.edges.push_back(sources_.size());
    }
    const bool scales_sources = program_->scales_sources();
    while (degrees_.size() < nodes_.size())
      degrees_.push_back(scales_sources ? static_cast<std::uint32_t>(ends.range(nodes_[degrees_.size()]).second) : 0);
    return true;
  }

  void build(const std::vector<RowTable>& inputs, std::size_t width, BatchBuilder& builder) const {
    std::vector<NodeId> ascending = nodes_;
    std::ranges::sort(ascending);
    const Matrix<float> features = builder.take_features(nodes_.size(), width);
    for (std::size_t column = 0; const RowTable& table : inputs)
      RowGatherer{table}.gather(ascending,
                                features.column_range(std::exchange(column, column + table.width), table.width));
    const auto slots = builder.take<std::uint32_t>(nodes_.size());
    std::ranges::transform(nodes_, slots.begin(), [&](NodeId node) {
      return static_cast<std::uint32_t>(std::ranges::lower_bound(ascending, node) - ascending.begin());
    });
    builder.set_slots(slots);

    const auto nodes = builder.take<NodeId>(nodes_.size());
    const auto degrees = builder.take<std::uint32_t>(nodes_.size());
    const RelationArrays edges = builder.take_edges(nodes_.size(), sources_.size(), payload());
    std::ranges::copy(nodes_, nodes.begin());
    std::ranges::copy(degrees_, degrees.begin());
    std::inclusive_scan(degrees_.begin(), degrees_.end(), edges.offsets.begin() + 1);
    std::ranges::copy(sources_, edges.sources.begin());
    std::ranges::copy(values_, edges.values.begin());
    if (edges.features.columns != 0) read_features(edges);
    for (std::size_t level = 0; level < limits_.rows.size(); ++level) {
      if (level != 0) builder.add_relation(edges.view(), limits_.edges[level - 1]);
      builder.add_rows({nodes, degrees}, limits_.rows[level]);
    }
  }

  void read_features(const RelationArrays& edges) const {
    const RowTable table = open_edge_features(session_->graph, edges.features.columns, session_->context);
    ColumnWindow ends{open_column(session_->graph, stored::offsets, session_->context), 2 * page_bytes};
    ColumnWindow stored{table.extent, 2 * page_bytes};
    for (std::size_t row = 0; edges.offsets[row] < sources_.size(); ++row) {
      stored.read(ends.range(nodes_[row]).first * table.width,
                  std::span{edges.features.row(edges.offsets[row]), degrees_[row] * table.width});
    }
    table.scale(edges.features);
  }

  Session<D>* session_;
  const Program* program_;
  BatchLimits limits_;
  std::vector<NodeId> nodes_;
  std::vector<std::uint32_t> degrees_;
  std::vector<std::uint32_t> sources_;
  std::vector<float> values_;
};

}  // namespace capsule::detail
