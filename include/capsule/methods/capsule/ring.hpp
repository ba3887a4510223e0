// Puts the capsules in the order that a LoadOrderPolicy gives, from how many rows each pair shares.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/cpu/simd.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// What a row takes, for the nodes of one type.
struct RowCost {
  std::size_t end_node;
  std::size_t bytes;
};

/// Each capsule is a row of bits, and a word of those costs as its first node does. Where all the rows would take too
/// much memory or time, every n-th word stands for the rest, and the costs are estimates.
inline TransferCosts measure_costs(std::span<const CapsuleRecord> capsules, const Extent& members,
                                   std::span<const RowCost> types) {
  constexpr std::size_t most_word_pairs = std::size_t{1} << 32U;  // A few seconds.
  Context& context = members.file.context();
  const std::size_t count = capsules.size();
  const std::size_t all_words = divide_up(types.back().end_node, 64);
  const std::size_t most_words = std::min(context.arena.available() / 32 / count, most_word_pairs * 2 / count / count);
  const std::size_t stride = divide_up(all_words, std::max<std::size_t>(most_words, 1));
  const std::size_t words = divide_up(all_words, stride);
  const Buffer<std::uint64_t> bits = context.arena.allocate<std::uint64_t>(count * words);

  TransferCosts costs{count};
  std::vector<std::size_t> row_bytes(count);
  for (std::size_t i = 0; i < count; ++i) {
    const RowCost* type = types.data();
    for (Scanner list{capsules[i].members_in(members)}; !list.done();) {
      for (const NodeId node : list.next<NodeId>()) {
        while (node >= type->end_node) ++type;
        row_bytes[i] += type->bytes;
        if (node / 64 % stride == 0) bits[i * words + node / 64 / stride] |= std::uint64_t{1} << (node % 64);
      }
    }
    costs.set_bytes(i, capsules[i].fixed_bytes() + row_bytes[i]);
    vectorised(best_vector_unit(), [&](auto /*bytes*/) {
      for (std::size_t j = 0; j < i; ++j) {
        std::size_t shared = 0;
        for (std::size_t word = 0; const auto [end_node, bytes] : types) {
          std::size_t rows = 0;
          for (const std::size_t end = divide_up(end_node, 64 * stride); word < end; ++word)
            rows += static_cast<std::size_t>(std::popcount(bits[i * words + word] & bits[j * words + word]));
          shared += rows * stride * bytes;
        }
        costs.set_shared(i, j, std::min({shared, row_bytes[i], row_bytes[j]}));
      }
    });
    context.report({"ordering", "capsules", i + 1, count});
  }
  return costs;
}

/// Capsules whose table of costs would not fit the budget are ordered in groups, one after another.
inline void arrange_ring(std::span<CapsuleRecord> capsules, const AnyLoadOrder& policy, const Extent& members,
                         std::span<const RowCost> types) {
  const auto affordable = std::sqrt(static_cast<double>(members.file.context().arena.available()) / 32);
  const std::size_t most = std::clamp<std::size_t>(static_cast<std::size_t>(affordable), 2, 2048);
  for (std::size_t first = 0; first + 1 < capsules.size(); first += most) {
    const std::span group = capsules.subspan(first, std::min(most, capsules.size() - first));
    const std::vector<std::size_t> order = checked_order(policy, measure_costs(group, members, types), "capsules");
    const std::vector<CapsuleRecord> unordered{group.begin(), group.end()};
    for (std::size_t place = 0; place < order.size(); ++place) group[place] = unordered[order[place]];
  }
}

}  // namespace capsule::detail
