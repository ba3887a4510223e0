// What a carver asks of the index: which edges an example hears of a node, at a hop.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/types.hpp>

namespace capsule::detail {

/// A node, an example and a hop, so that they sort in that order.
struct ListQuery {
  static constexpr unsigned hop_bits = 5;
  static constexpr std::size_t most_hops = std::size_t{1} << hop_bits;
  static constexpr std::size_t most_askers = std::size_t{1} << (32 - hop_bits);

  std::uint64_t key;

  static ListQuery of(NodeId node, std::size_t hop, std::size_t asker) {
    return {std::uint64_t{node} << 32U | asker << hop_bits | hop};
  }
  [[nodiscard]] NodeId node() const { return static_cast<NodeId>(key >> 32U); }
  [[nodiscard]] std::size_t asker() const { return static_cast<std::uint32_t>(key) >> hop_bits; }
  [[nodiscard]] std::size_t hop() const { return key % most_hops; }
};

/// It grows up to a limit, and past that only counts.
class ListQueries {
 public:
  ListQueries(const Arena& arena, std::size_t limit) : arena_{&arena}, limit_{limit} {}

  /// Before the first push. Growing would hold two copies at once.
  void take_all_room() { held_ = arena_->allocate<ListQuery>(limit_); }

  void push(ListQuery query) {
    if (size_ == held_.size() && size_ < limit_) {
      Buffer<ListQuery> larger = arena_->allocate<ListQuery>(std::min(std::max<std::size_t>(4 * size_, 4096), limit_));
      std::ranges::copy(held_, larger.begin());
      held_ = std::move(larger);
    }
    if (size_ < limit_) held_[size_] = query;
    ++size_;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] double fullness() const { return static_cast<double>(size_) / static_cast<double>(limit_); }
  ListQuery operator[](std::size_t place) const { return held_[place]; }
  void sort_from(std::size_t first) { std::ranges::sort(held_.first(size_).subspan(first), {}, &ListQuery::key); }

  /// These two are for queries that are sorted.
  void drop_repeats_from(std::size_t first) {
    size_ -= std::ranges::unique(held_.first(size_).subspan(first), {}, &ListQuery::key).size();
  }
  [[nodiscard]] std::size_t first_of(NodeId node, std::size_t first, std::size_t end) const {
    return first_where(first, end, [&, this](std::size_t place) { return held_[place].node() >= node; });
  }

 private:
  const Arena* arena_;
  std::size_t limit_;
  Buffer<ListQuery> held_;
  std::size_t size_ = 0;
};

}  // namespace capsule::detail
