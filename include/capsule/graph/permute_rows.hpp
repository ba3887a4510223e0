// Puts rows in another order, however many there are: they are dealt to piles in scratch, and each pile is put in order
// in memory. Where that would take more piles than memory has pages, they are larger, and are dealt again.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

using RowSink = std::function<void(std::uint64_t place, std::span<const std::byte> row)>;

struct RowShuffle {
  std::size_t rows;
  std::size_t row_bytes;
  std::size_t scan_bytes = 0;  // What `scan` takes from the arena, beside four streams.

  /// To deal them just once, beside what `scan` takes. Each pile has a page on the way there.
  [[nodiscard]] std::size_t least_bytes() const {
    const auto piles = static_cast<std::size_t>(std::sqrt(static_cast<double>(rows * (row_bytes + 4) * page_bytes)));
    return 2 * piles + 4 * row_bytes + 4 * page_bytes;
  }

  /// `scan` shows its argument each row with its place; `take` gets them in order of place, several at a time.
  // NOLINTNEXTLINE(misc-no-recursion)
  void run(Context& context, const std::function<void(const RowSink&)>& scan,
           const std::function<void(std::span<const std::byte>)>& take) const {
    const std::size_t memory = context.arena.available() - 4 * context.stream_bytes() - scan_bytes;
    const std::size_t held_rows = std::clamp<std::size_t>((memory / 2 - page_bytes) / row_bytes, 1, most_pile_rows);
    if (rows <= held_rows) {
      const Buffer<std::byte> all = context.arena.allocate<std::byte>(rows * row_bytes);
      scan([&](std::uint64_t place, auto row) { std::ranges::copy(row, &all[place * row_bytes]); });
      return take(all.span());
    }
    const std::size_t pile_rows = std::clamp(divide_up(rows, memory / page_bytes), held_rows, most_pile_rows);
    for (std::size_t first = 0; const Extent& pile : deal(context, scan, pile_rows, memory)) {
      const auto scan_pile = [&](const RowSink& sink) {
        const Buffer<std::byte> row = context.arena.allocate<std::byte>(row_bytes);
        for (Scanner in{pile}; !in.done();) {
          const auto place = in.read<std::uint32_t>();
          in.read(row.span());
          sink(place, row.span());
        }
      };
      RowShuffle{std::min(pile_rows, rows - first), row_bytes}.run(context, scan_pile, take);
      first += pile_rows;
    }
  }

 private:
  static constexpr std::size_t most_pile_rows = std::size_t{1} << 32U;

  [[nodiscard]] std::vector<Extent> deal(Context& context, const std::function<void(const RowSink&)>& scan,
                                         std::size_t pile_rows, std::size_t memory) const {
    const std::size_t count = divide_up(rows, pile_rows);
    const PagedFile file = PagedFile::scratch(context);
    std::deque<Appender> piles;
    while (piles.size() < count) {
      piles.emplace_back(file, piles.size() * round_up(pile_rows * (row_bytes + 4), page_bytes),
                         std::min(memory / count, context.stream_bytes()));
    }
    scan([&](std::uint64_t place, std::span<const std::byte> row) {
      piles[place / pile_rows].push(static_cast<std::uint32_t>(place % pile_rows));
      piles[place / pile_rows].append(row);
    });
    std::vector<Extent> dealt;
    dealt.reserve(count);
    for (Appender& pile : piles) dealt.push_back(pile.finish());
    return dealt;
  }
};

}  // namespace capsule::detail
