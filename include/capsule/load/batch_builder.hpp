// The one way to make a Batch. Each set of rows is the first so many of some longer list, and likewise each relation,
// so a batch is built level by level from the same arrays.
//
// The arrays are on the device already; or the host takes them from a staging buffer, in which they lie end to end and
// go up in one copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct StagingBuffer {
  Buffer<std::byte> staging;
  Buffer<std::byte> inbox;  // On the device, unless that shares the host's memory.
};

template <Device D>
StagingBuffer staging_for(const D& device, std::size_t words) {
  return {device.allocate_staging(4 * words),
          device.template allocate<std::byte>(D::costs.shares_host_memory ? 0 : 4 * words)};
}

/// A relation's arrays, for whoever fills them.
struct RelationArrays {
  std::span<std::uint32_t> offsets;
  std::span<std::uint32_t> sources;
  std::span<float> weights;
  std::span<float> values{};
  Matrix<float> features{};

  /// The most that an edge takes.
  static std::size_t edge_words(Payload payload) { return 3 + payload.edge_width; }

  [[nodiscard]] Relation view() const { return {offsets, sources, weights, values, {}, features}; }
};

class BatchBuilder {
 public:
  BatchBuilder() = default;
  explicit BatchBuilder(const StagingBuffer& buffer) : buffer_{&buffer} {}

  /// From the staging buffer, to be filled by the host. So are the next three.
  template <class T>
  std::span<T> take(std::size_t count) {
    static_assert(sizeof(T) == 4);
    return view_as<T>(buffer_->staging.span().subspan(std::exchange(used_, used_ + 4 * count), 4 * count));
  }

  /// Each edge stands for itself alone, until its weight is changed.
  RelationArrays take_edges(std::size_t targets, std::size_t edges, Payload payload = {}) {
    const RelationArrays arrays{take<std::uint32_t>(targets + 1),
                                take<std::uint32_t>(edges),
                                take<float>(edges),
                                take<float>(payload.edge_values != 0 ? edges : 0),
                                {take<float>(edges * payload.edge_width).data(), edges, payload.edge_width}};
    arrays.offsets.front() = 0;
    std::ranges::fill(arrays.weights, 1.0F);
    return arrays;
  }

  Matrix<float> take_features(std::size_t rows, std::size_t width) {
    const std::span<float> values = take<float>(rows * width);
    batch.features = {there<float>(values).data(), rows, width};
    return {values.data(), rows, width};
  }

  std::span<std::int32_t> take_labels(std::size_t words) {
    const std::span<std::int32_t> labels = take<std::int32_t>(words);
    batch.labels = there<std::int32_t>(labels);
    return labels;
  }

  /// The next level: the first `count` of these rows.
  void add_rows(RowSet all, std::size_t count = unlimited) {
    batch.rows.push_back({there(all.nodes, count), there(all.degrees, count)});
  }

  /// The edges into the latest level: the first `count` of these.
  void add_relation(const Relation& all, std::size_t count = unlimited) {
    batch.relations.push_back({there(all.offsets, batch.rows.back().size() + 1), there(all.sources, count),
                               there(all.weights, count), there(all.values, count), there(all.ranks, count),
                               there(all.features, count)});
  }

  void add_cells(const Incidence& cells) {
    batch.cells.push_back({there(cells.offsets), there(cells.faces), there(cells.face_offsets), there(cells.cofaces)});
  }

  void set_slots(std::span<const std::uint32_t> slots) { batch.slots = there(slots); }

  /// Returns the size of what was taken, in bytes.
  template <Device D>
  std::size_t upload(const D& device) const {
    if (!D::costs.shares_host_memory)
      device.upload(std::span<const std::byte>{buffer_->staging.first(used_)}, buffer_->inbox.data());
    return used_;
  }

  Batch batch;

 private:
  /// Where the device will find the first `most` of them.
  template <class T>
  [[nodiscard]] std::span<const T> there(std::span<const T> values, std::size_t most = unlimited) const {
    const std::size_t count = std::min(values.size(), most);
    if (count == 0) return {};
    if (buffer_ == nullptr || buffer_->inbox.size() == 0) return values.first(count);
    const auto offset = reinterpret_cast<const std::byte*>(values.data()) - buffer_->staging.data();
    return {reinterpret_cast<const T*>(buffer_->inbox.data() + offset), count};
  }

  [[nodiscard]] Matrix<const float> there(Matrix<const float> rows, std::size_t most) const {
    if (rows.columns == 0) return {};
    return {there<float>({rows.data, rows.rows * rows.columns}).data(), std::min(rows.rows, most), rows.columns};
  }

  const StagingBuffer* buffer_ = nullptr;
  std::size_t used_ = 0;
};

}  // namespace capsule::detail
