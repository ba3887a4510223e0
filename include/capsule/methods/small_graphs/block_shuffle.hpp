// A shuffle that a disk can follow. It takes no memory.
//
// The examples are cut into strata of consecutive ones, and each stratum is turned by a random amount. They are then
// dealt out from the strata in turn, so any range of the deal has one block of each stratum. Such a range is a group,
// and is shuffled within itself. A group is thus a fair sample even of a file that is sorted by class.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>

namespace capsule::detail {

class BlockShuffle {
 public:
  /// Of [0, size). There are no more strata than that.
  BlockShuffle(std::size_t size, std::size_t strata, Random random) : size_{size}, strata_{strata}, random_{random} {}

  /// The example at a position in `group`. Groups that tile [0, size) have each example once.
  [[nodiscard]] std::size_t at(Interval group, std::size_t position) const {
    const Permutation within{group.end - group.begin, random_[0][group.begin]};
    const std::size_t dealt = group.begin + within(position - group.begin);
    const std::size_t stratum = dealt % strata_;
    return begin_of(stratum) + (turn_of(stratum) + dealt / strata_) % dealt_from(stratum, size_);
  }

  /// The group's examples, ascending.
  [[nodiscard]] std::vector<Interval> blocks_of(Interval group) const {
    std::vector<Interval> blocks;
    for (std::size_t stratum = 0; stratum < strata_; ++stratum) {
      const std::size_t begin = begin_of(stratum);
      const std::size_t length = dealt_from(stratum, size_);
      const std::size_t first = (turn_of(stratum) + dealt_from(stratum, group.begin)) % length;
      const std::size_t end = first + dealt_from(stratum, group.end) - dealt_from(stratum, group.begin);
      if (end > length) blocks.push_back({begin, begin + end - length});
      if (end > first) blocks.push_back({begin + first, begin + std::min(end, length)});
    }
    return blocks;
  }

 private:
  /// How many of the first `count` of the deal.
  [[nodiscard]] std::size_t dealt_from(std::size_t stratum, std::size_t count) const {
    return divide_up(minus_or_zero(count, stratum), strata_);
  }
  [[nodiscard]] std::size_t begin_of(std::size_t stratum) const {
    return stratum * (size_ / strata_) + std::min(stratum, size_ % strata_);
  }
  [[nodiscard]] std::size_t turn_of(std::size_t stratum) const {
    return random_[1][stratum].bits() % dealt_from(stratum, size_);
  }

  std::size_t size_;
  std::size_t strata_;
  Random random_;
};

}  // namespace capsule::detail
