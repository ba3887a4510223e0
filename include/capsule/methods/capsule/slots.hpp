// Which slot of the device's feature table holds which node. A row stays in its slot for as long as successive
// capsules want it, so only the difference between them is loaded.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/graph/graph.hpp>

namespace capsule::detail {

class SlotMap {
 public:
  template <class Allocator>
  SlotMap(Allocator& host, std::size_t capacity)
      : now_{host, capacity},
        before_{host, capacity},
        missing_{host, capacity},
        taken_{host.template allocate<bool>(capacity)} {}

  /// Nothing on the device can be trusted.
  void forget() { now_.size = 0; }

  /// Makes `count` nodes the resident ones. `fill(span)` writes their ids, ascending.
  template <class Fill>
  void advance(std::size_t count, const Fill& fill) {
    std::swap(now_, before_);
    now_.size = count;
    fill(now_.nodes.first(count));

    std::ranges::fill(taken_, false);
    for (std::size_t i = 0, old = 0; i < now_.size; ++i) {
      while (old < before_.size && before_.nodes[old] < now_.nodes[i]) ++old;
      const bool stays = old < before_.size && before_.nodes[old] == now_.nodes[i];
      now_.slots[i] = stays ? before_.slots[old] : no_slot;
      if (stays) taken_[now_.slots[i]] = true;
    }
    missing_.size = 0;
    for (std::uint32_t i = 0, free = 0; i < now_.size; ++i) {
      if (now_.slots[i] != no_slot) continue;
      while (taken_[free]) ++free;
      missing_.nodes[missing_.size] = now_.nodes[i];
      missing_.slots[missing_.size++] = now_.slots[i] = free++;
    }
  }

  [[nodiscard]] std::span<const NodeId> nodes() const { return now_.nodes.first(now_.size); }
  [[nodiscard]] std::span<const std::uint32_t> slots() const { return now_.slots.first(now_.size); }

  /// The nodes that the last advance() brought in, ascending, and the slots that their rows must go to.
  [[nodiscard]] std::span<const NodeId> missing_nodes() const { return missing_.nodes.first(missing_.size); }
  [[nodiscard]] std::span<const std::uint32_t> missing_slots() const { return missing_.slots.first(missing_.size); }

 private:
  static constexpr std::uint32_t no_slot = ~0U;

  struct List {
    template <class Allocator>
    List(Allocator& host, std::size_t capacity)
        : nodes{host.template allocate<NodeId>(capacity)}, slots{host.template allocate<std::uint32_t>(capacity)} {}

    Buffer<NodeId> nodes;
    Buffer<std::uint32_t> slots;
    std::size_t size = 0;
  };

  List now_;
  List before_;
  List missing_;
  Buffer<bool> taken_;
};

}  // namespace capsule::detail
