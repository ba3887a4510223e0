// Puts rows in another order, however many there are: they are dealt to piles in scratch, and each pile is put in order
// in memory.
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

using RowSink = std::function<void(std::uint32_t place, std::span<const std::byte> row)>;

struct RowShuffle {
  std::size_t rows;
  std::size_t row_bytes;

  /// Beside four streams for `scan`. Each pile has a page on the way there.
  [[nodiscard]] std::size_t least_bytes() const {
    const auto piles = static_cast<std::size_t>(std::sqrt(static_cast<double>(rows * (row_bytes + 4) * page_bytes)));
    return 2 * piles + 4 * row_bytes + 4 * page_bytes;
  }

  /// `scan` shows its argument each row with its place; `take` gets them in order of place, several at a time.
  void run(Context& context, const std::function<void(const RowSink&)>& scan,
           const std::function<void(std::span<const std::byte>)>& take) const {
    const std::size_t memory = context.arena.available() - 4 * context.stream_bytes();
    const std::size_t pile_rows = std::clamp<std::size_t>((memory / 2 - page_bytes) / row_bytes, 1, rows);
    const std::size_t count = divide_up(rows, pile_rows);
    std::vector<Extent> dealt;
    if (count > 1) {
      const PagedFile file = PagedFile::scratch(context);
      std::deque<Appender> piles;
      while (piles.size() < count) {
        piles.emplace_back(file, piles.size() * round_up(pile_rows * (row_bytes + 4), page_bytes),
                           std::min(memory / count, context.stream_bytes()));
      }
      scan([&](std::uint32_t place, std::span<const std::byte> row) {
        piles[place / pile_rows].push(place);
        piles[place / pile_rows].append(row);
      });
      for (Appender& pile : piles) dealt.push_back(pile.finish());
    }

    const Buffer<std::byte> pile = context.arena.allocate<std::byte>(pile_rows * row_bytes);
    const auto room_for = [&](std::uint32_t place) {
      return pile.span().subspan(place % pile_rows * row_bytes, row_bytes);
    };
    if (count == 1) scan([&](std::uint32_t place, auto row) { std::ranges::copy(row, room_for(place).begin()); });
    for (std::size_t first = 0; first < rows; first += pile_rows) {
      if (count > 1) {
        for (Scanner in{dealt[first / pile_rows]}; !in.done();) in.read(room_for(in.read<std::uint32_t>()));
      }
      take(pile.first(std::min(pile_rows, rows - first) * row_bytes));
    }
  }
};

}  // namespace capsule::detail
