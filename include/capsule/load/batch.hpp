// What a model is run on: sets of rows, and sparse relations between them. All spans are in device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <capsule/device/views.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/sparse_block.hpp>
#include <capsule/plan/lifting.hpp>

namespace capsule {

struct RowSet {
  std::span<const NodeId> nodes;
  std::span<const std::uint32_t> degrees;  ///< In the whole graph.

  [[nodiscard]] std::size_t size() const { return nodes.size(); }
};

/// Target row t hears from the source rows sources[offsets[t] .. offsets[t + 1]).
struct Relation {
  std::span<const std::uint32_t> offsets;
  std::span<const std::uint32_t> sources;
  std::span<const float> weights;   ///< With these, a sum over the sample stands for the sum over all neighbours.
  std::span<const float> values{};  ///< The edges' own weights, if the graph has them and they were asked for.
  std::span<const std::uint32_t> ranks{};  ///< Each edge's place among its target's in the store, if asked for.
  Matrix<const float> features{};          ///< A row for each edge, if they were asked for. A trainer scales them.
};

/// Cell c of one rank has the faces faces[offsets[c] .. offsets[c + 1]), which are rows of the rank below.
struct Incidence {
  std::span<const std::uint32_t> offsets;
  std::span<const std::uint32_t> faces;
  std::span<const std::uint32_t> face_offsets;  ///< These two are the same, by face.
  std::span<const std::uint32_t> cofaces;

  [[nodiscard]] std::size_t size() const { return offsets.size() - 1; }
};

/// A view, valid until the loader is asked for the next one.
struct Batch {
  /// rows[0] are the seeds, and rows[h + 1] are rows[h] followed by the nodes first reached at hop h + 1.
  std::vector<RowSet> rows;
  /// relations[h] has the targets rows[h] and the sources rows[h + 1].
  std::vector<Relation> relations;
  /// Under a Lifting, cells[0] has rank 1, and its faces are among rows.back().
  std::vector<Incidence> cells;

  /// The capsule's features, which are not copied: those of row r are features.row(slots[r]).
  Matrix<const float> features;
  std::span<const std::uint32_t> slots;
  std::span<const std::int32_t> labels;  ///< For each example: its class, or the bits of its row of float targets.
  /// Empty if example i is seed i. Else the seeds of each example, `arity` in a row.
  std::span<const std::uint32_t> examples;
  std::size_t arity = 1;

  // A step has `batch_size` seeds. Where they span capsules, or are too many for the budget, it comes as several
  // batches, whose gradients are to be summed. With several ranks, `step_seeds` counts those of all.
  Split split = Split::train;
  std::size_t epoch = 0;
  std::size_t step = 0;  ///< Counted from the first epoch on.
  std::size_t step_seeds = 0;
  bool ends_step = true;

  detail::SparseFeatures sparse_features{};  // In place of `features`, by slot. Only a trainer's own batches have them.
  std::vector<std::uint32_t> sparse_entries{};  // How many of those each set of rows has.
  std::span<const std::uint32_t> row_names{};   // Where a node may have several rows, what dropout knows them by.

  /// How many examples it has.
  [[nodiscard]] std::size_t size() const { return examples.empty() ? rows.front().size() : examples.size() / arity; }
};

/// Runs on a thread of its own, between sampling and whoever takes the batches. Its batch is ready, in device memory.
using BatchStage = std::function<Batch(Batch)>;

namespace detail {

inline const std::uint32_t* names_of_rows(const Batch& batch, std::size_t level) {
  return batch.row_names.empty() ? batch.rows[level].nodes.data() : batch.row_names.data();
}

/// Its copies share the one stage, which so keeps its state from pass to pass.
template <class S>
BatchStage as_stage(S stage) {
  constexpr bool is_stage = std::is_invocable_r_v<Batch, S&, Batch>;
  static_assert(is_stage, "BatchStage: a stage takes a Batch and returns one");
  if constexpr (is_stage)
    return [one = std::make_shared<S>(std::move(stage))](Batch batch) { return (*one)(std::move(batch)); };
  return {};
}

/// All of a batch that is not in its arrays.
inline std::vector<std::size_t> shape_of(const Batch& batch) {
  std::vector<std::size_t> shape{batch.rows.size(),
                                 batch.relations.size(),
                                 batch.features.rows,
                                 batch.features.columns,
                                 batch.slots.size(),
                                 batch.labels.size(),
                                 batch.examples.size(),
                                 batch.arity,
                                 static_cast<std::size_t>(batch.split),
                                 batch.epoch,
                                 batch.step,
                                 batch.step_seeds,
                                 batch.ends_step ? 1U : 0U};
  for (const RowSet& set : batch.rows) shape.insert(shape.end(), {set.nodes.size(), set.degrees.size()});
  for (const Relation& hop : batch.relations)
    shape.insert(shape.end(), {hop.offsets.size(), hop.sources.size(), hop.weights.size(), hop.values.size(),
                               hop.ranks.size(), hop.features.rows, hop.features.columns});
  for (const auto& [offsets, faces, face_offsets, cofaces] : batch.cells)
    shape.insert(shape.end(), {offsets.size(), faces.size(), face_offsets.size(), cofaces.size()});
  return shape;
}

/// The most that each row set and relation of a batch may hold.
struct BatchLimits {
  std::vector<std::size_t> rows;
  std::vector<std::size_t> edges;
  CellCounts cells{};
};

}  // namespace detail
}  // namespace capsule
