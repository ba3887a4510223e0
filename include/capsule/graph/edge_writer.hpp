// Writes a graph's structure, and all that its edges carry, from the edges in order of target and then of source.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/edge_rows.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct Adjacency {
  Extent offsets;
  Extent sources;
};

class EdgeWriter {
 public:
  /// `name` is what messages call the edges.
  EdgeWriter(BundleWriter& store, std::size_t nodes, EdgeShape shape, std::string_view name = "the edges")
      : store_{&store},
        nodes_{nodes},
        shape_{std::move(shape)},
        name_{name},
        offsets_{store.create(stored::offsets)},
        sources_{store.create(stored::sources)} {
    for (const auto& [column, like] : shape_.carried) carried_.emplace_back(store.create(column));
    if (!shape_.weighted) return;
    weights_.emplace(store.create(stored::weights));
    strengths_.emplace(store.create(stored::strengths));
  }

  void push(NodeId source, NodeId target, float weight, EdgeRow row) {
    begin_nodes_through(target);
    sources_.push(source);
    for (std::size_t i = 0; !row.empty(); ++i) {
      const std::size_t bytes = shape_.carried[i].second.row_bytes();
      carried_[i].append(std::exchange(row, row.subspan(bytes)).first(bytes));
    }
    if (!weights_) return;
    weights_->push(weight);
    strength_ += weight;
    lowest_ = std::min(lowest_.value_or(weight), weight);
  }

  /// Some edges that are no more than their ends.
  void append(NodeId target, std::span<const NodeId> sources) {
    begin_nodes_through(target);
    sources_.append(sources);
  }

  [[nodiscard]] std::uint64_t edges() const { return sources_.position() / sizeof(NodeId); }
  /// The nodes that have an incoming edge so far.
  [[nodiscard]] std::size_t hearing() const { return hearing_; }

  Adjacency finish() {
    begin_nodes_through(nodes_);
    Adjacency columns{offsets_.finish(), sources_.finish()};
    store_->add<std::uint64_t>(stored::offsets, columns.offsets);
    store_->add<NodeId>(stored::sources, columns.sources);
    std::optional<Extent> relations;
    for (std::size_t i = 0; const auto& [column, like] : shape_.carried) {
      const Extent rows = carried_[i++].finish();
      store_->add_like(column, rows, like);
      if (column == stored::edge_relations) relations = rows;
    }
    carried_.clear();
    if (relations) write_relation_degrees(columns.offsets, *relations);
    if (!weights_) return columns;
    store_->add<float>(stored::weights, weights_->finish());
    store_->add<float>(stored::strengths, strengths_->finish());
    store_->set("lowest_weight", lowest_.value_or(1));
    return columns;
  }

 private:
  /// One scan counts a node's list, and a second follows it, so a hub needs no more memory than any node.
  void write_relation_degrees(const Extent& offsets, const Extent& relations) const {
    const std::size_t bytes = offsets.file.context().stream_bytes() / 2;
    Scanner ends{offsets, bytes};
    Scanner ahead{relations, bytes};
    Scanner behind{relations, bytes};
    Appender degrees{store_->create(stored::relation_degrees), 0, bytes};
    std::vector<std::uint64_t> counts;
    std::vector<std::uint16_t> present;
    for (auto begin = ends.read<std::uint64_t>(); !ends.done();) {
      const auto end = ends.read<std::uint64_t>();
      for (std::uint64_t edge = begin; edge < end; ++edge) {
        const auto relation = ahead.read<std::uint16_t>();
        if (relation >= counts.size()) counts.resize(relation + 1U);
        if (counts[relation]++ == 0) present.push_back(relation);
      }
      for (; begin < end; ++begin) degrees.push(static_cast<float>(counts[behind.read<std::uint16_t>()]));
      for (const std::uint16_t relation : present) counts[relation] = 0;
      present.clear();
    }
    store_->add<float>(stored::relation_degrees, degrees.finish());
  }

  void begin_nodes_through(std::size_t node) {
    if (begun_ <= node && node < nodes_) ++hearing_;
    for (; begun_ <= node; ++begun_) {
      offsets_.push(edges());
      if (!strengths_ || begun_ == 0) continue;
      if (std::abs(strength_) > std::numeric_limits<float>::max()) {
        throw Error{fmt::format("{}: the weights of a node's edges add up to {:g}, which is too large for float32",
                                name_, strength_),
                    "scale the weights down"};
      }
      strengths_->push(static_cast<float>(std::exchange(strength_, 0)));
    }
  }

  BundleWriter* store_;
  std::size_t nodes_;
  EdgeShape shape_;
  std::string_view name_;
  Appender offsets_;
  Appender sources_;
  std::deque<Appender> carried_;
  std::optional<Appender> weights_;
  std::optional<Appender> strengths_;
  double strength_ = 0;  // In float32, a hub's sum would stop growing.
  std::optional<float> lowest_;
  std::size_t begun_ = 0;
  std::size_t hearing_ = 0;
};

}  // namespace capsule::detail
