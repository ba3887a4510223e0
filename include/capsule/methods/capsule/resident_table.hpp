// The rows of some nodes, on the device, each in a slot. A row stays in its slot for as long as successive sets of
// nodes want it, so only the difference between them moves.
//
// It has two halves, which run on different threads: the SlotMap decides on the host, ahead of time, and the
// ResidentTable follows on the device as the rows arrive.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/narrow_rows.hpp>
#include <capsule/graph/row_form.hpp>
#include <capsule/graph/row_table.hpp>

namespace capsule::detail {

/// Ascending nodes, and the slot of each.
class SlotList {
 public:
  template <class Allocator>
  SlotList(Allocator& host, std::size_t capacity)
      : nodes_{host.template allocate<NodeId>(capacity)}, slots_{host.template allocate<std::uint32_t>(capacity)} {}

  [[nodiscard]] std::span<NodeId> nodes() const { return nodes_.first(size_); }
  [[nodiscard]] std::span<std::uint32_t> slots() const { return slots_.first(size_); }
  void resize(std::size_t size) { size_ = size; }

  void push(NodeId node, std::uint32_t slot) {
    nodes_[size_] = node;
    slots_[size_++] = slot;
  }

 private:
  Buffer<NodeId> nodes_;
  Buffer<std::uint32_t> slots_;
  std::size_t size_ = 0;
};

class SlotMap {
 public:
  template <class Allocator>
  SlotMap(Allocator& host, std::size_t capacity)
      : residents_{host, capacity},
        evictions_{host, capacity},
        arrivals_{host, capacity},
        taken_{host.template allocate<bool>(capacity)} {}

  /// Nothing on the device can be trusted.
  void forget() {
    residents_.resize(0);
    std::ranges::fill(taken_, false);
  }

  /// Makes `count` nodes the resident ones. `fill(span)` writes their ids, ascending.
  template <class Fill>
  void advance(std::size_t count, const Fill& fill) {
    std::swap(residents_, evictions_);
    residents_.resize(count);
    fill(residents_.nodes());
    const auto nodes = residents_.nodes();
    const auto slots = residents_.slots();
    std::ranges::fill(slots, no_slot);

    // The list of those who were resident shrinks, in place, to those who leave.
    const auto old_nodes = evictions_.nodes();
    const auto old_slots = evictions_.slots();
    evictions_.resize(0);
    for (std::size_t old = 0, i = 0; old < old_nodes.size(); ++old) {
      while (i < count && nodes[i] < old_nodes[old]) ++i;
      if (i < count && nodes[i] == old_nodes[old]) {
        slots[i] = old_slots[old];
      } else {
        evictions_.push(old_nodes[old], old_slots[old]);
      }
    }
    for (const std::uint32_t slot : evictions_.slots()) taken_[slot] = false;

    arrivals_.resize(0);
    for (std::uint32_t i = 0, free = 0; i < count; ++i) {
      if (slots[i] != no_slot) continue;
      while (std::exchange(taken_[free], true)) ++free;
      arrivals_.push(nodes[i], slots[i] = free++);
    }
  }

  [[nodiscard]] const SlotList& residents() const { return residents_; }
  /// These two are of the last advance(). An arrival may take the slot of an eviction.
  [[nodiscard]] const SlotList& arrivals() const { return arrivals_; }
  [[nodiscard]] const SlotList& evictions() const { return evictions_; }

 private:
  static constexpr std::uint32_t no_slot = ~0U;

  SlotList residents_;
  SlotList evictions_;
  SlotList arrivals_;
  Buffer<bool> taken_;
};

template <class Decode>
struct ScatterRows {
  Matrix<const std::byte> rows;
  Decode decode;
  const std::uint32_t* slots;
  Matrix<float> table;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const {
    table(slots[row], column) = decode(rows.row(row), column);
  }
};

/// A slot may have held a row of a wider type.
struct ClearRows {
  const std::uint32_t* slots;
  Matrix<float> table;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row, std::size_t column) const { table(slots[row], column) = 0; }
};

/// A slot's row is those of several stored tables, side by side, as floats, each padded with zeros.
class ResidentTable {
 public:
  /// At most one of the tables has a grid.
  template <class Allocator>
  ResidentTable(Allocator& device, std::size_t slots, std::size_t width, std::size_t grid_width)
      : values_{device.template allocate<float>(slots * width)},
        grid_{device.template allocate<float>(FeatureScales::rows * grid_width)},
        rows_{values_.data(), slots, width} {}

  [[nodiscard]] Matrix<float> rows() const { return rows_; }

  /// Before any rows arrive. The tables outlive it.
  template <Device D>
  void hold(D& device, std::span<const RowTable> tables) {
    tables_ = tables;
    for (const RowTable& table : tables) device.upload(std::span{table.grid}, grid_.data());
  }

  /// Rows of one table and one type, in their `form`, go to `slots`. Both are in the device's memory.
  template <Device D>
  void place(D& device, std::size_t which, const RowForm& form, std::size_t type, std::span<const std::byte> arrived,
             const std::uint32_t* slots) const {
    std::size_t first_column = 0;
    for (const RowTable& before : tables_.first(which)) first_column += before.width;
    const RowTable& table = tables_[which];
    const Matrix<float> out = rows_.column_range(first_column, table.width);
    Matrix<const std::byte> in{arrived.data(), arrived.size() / form.row_bytes(type), form.row_bytes(type)};
    if (form.types[type].count < table.width) device.for_each(in.rows, table.width, ClearRows{slots, out});
    for (const OwnColumns::Run& run : form.types[type].runs) {
      const auto scatter = [&]<class Decode>(Decode decode) {
        device.for_each(in.rows, run.count,
                        ScatterRows<Decode>{in, decode, slots, out.column_range(run.first, run.count)});
      };
      form.is_narrow ? scatter(NarrowDecoder{})
                     : with_decoder(table.type, {grid_.data(), table.grid_rows(), table.width}, scatter);
      in.data += run.count * form.element_bytes;
    }
  }

 private:
  Buffer<float> values_;
  Buffer<float> grid_;
  Matrix<float> rows_;
  std::span<const RowTable> tables_;
};

}  // namespace capsule::detail
