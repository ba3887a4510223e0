// Sorts rows of any width by a key, however many there are. Only the keys go through the sorter: once to find each
// row's place, and once to bring those places back into the order of the rows. Then the rows are shuffled.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include <capsule/graph/permute_rows.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

using KeyedRowSink = std::function<void(SortKey key, std::span<const std::byte> row)>;

struct RowSort {
  std::uint64_t rows;  // An estimate will do.
  std::size_t row_bytes;
  std::size_t scan_bytes;  // The most that `scan` takes from the arena.

  /// `scan` is called twice, and shows its argument the same rows each time. `take` gets them in order of key, several
  /// at a time. Those with one key stay in their order.
  void run(Context& context, const std::function<void(const KeyedRowSink&)>& scan,
           const std::function<void(std::span<const std::byte>)>& take) const {
    const Extent places = find_places(context, scan);
    const auto place_rows = [&](const RowSink& sink) {
      Scanner place{places};
      scan([&](SortKey /*key*/, std::span<const std::byte> row) { sink(place.read<std::uint64_t>(), row); });
    };
    RowShuffle{places.bytes / sizeof(std::uint64_t), row_bytes, scan_bytes}.run(context, place_rows, take);
  }

 private:
  [[nodiscard]] Extent find_places(Context& context, const std::function<void(const KeyedRowSink&)>& scan) const {
    Appender places{PagedFile::scratch(context)};
    const std::size_t half = (context.arena.available() - scan_bytes) / 2;
    ExternalSorter<WideKey> by_key{context, half, rows};
    scan([&](SortKey key, std::span<const std::byte> /*row*/) { by_key.push(WideKey{key} << 64U | by_key.size()); });
    ExternalSorter<WideKey> by_row{context, half, by_key.size()};
    by_key.drain([&](std::span<const WideKey> keys) {
      for (const WideKey key : keys) by_row.push(key << 64U | by_row.size());
    });
    by_row.drain([&](std::span<const WideKey> keys) {
      for (const WideKey key : keys) places.push(static_cast<std::uint64_t>(key));
    });
    return places.finish();
  }
};

}  // namespace capsule::detail
