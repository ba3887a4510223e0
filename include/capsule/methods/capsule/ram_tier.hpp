// The tier between the disk and the device: whatever RAM the budget has left holds the files that a walk reads, so
// they come from the disk once. A walk is a cycle, in which keeping the same part for good beats any eviction.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/methods/capsule/packs.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/paged_file.hpp>

namespace capsule::detail {

class RamTier {
 public:
  /// Chooses what to hold, and reads nothing yet. The tables go before the packs, which repeat their rows; but only
  /// whole, since a capsule's rows lie all over them.
  RamTier(const Plan& plan, const Packs& packs, std::size_t room)
      : room_{plan.capsules.size() == 1 ? 0 : round_down(room, page_bytes)} {
    hold(plan.members, room_, false);
    hold(plan.topology, room_, true);
    hold(plan.sparse_rows, room_, true);
    std::uint64_t table_bytes = 0;
    for (const RowTable& table : plan.tables) table_bytes += pages_of(table.extent).bytes;
    holds_tables_ = !plan.tables.empty() && table_bytes <= room_;
    if (holds_tables_) {
      for (const RowTable& table : plan.tables) hold(table.extent, room_, false);
    }
    const std::size_t share = round_down(room_ / std::max<std::size_t>(plan.tables.size(), 1), page_bytes);
    for (std::size_t table = 0; table < plan.tables.size(); ++table)
      hold(packs.of(table, 0, plan.capsules.size()), share, true);
  }

  [[nodiscard]] bool holds_tables() const { return holds_tables_; }

  /// Of the bytes that a walk loads, about how many the disk must supply each time.
  [[nodiscard]] std::uint64_t left_on_disk(std::uint64_t bytes) const {
    for (const Held& held : held_) bytes = minus_or_zero(bytes, held.pages.bytes);
    return holds_tables_ ? 0 : bytes;
  }

  /// Where the extent lies in RAM, or null. The first call for a file reads all that is held of it.
  template <Device D>
  const std::byte* find(const Extent& extent, const D& device) {
    for (Held& held : held_) {
      const Extent& pages = held.pages;
      if (pages.file != extent.file || extent.offset < pages.offset ||
          extent.offset + extent.bytes > pages.offset + pages.bytes)
        continue;
      if (held.memory.size() == 0) {
        Buffer<std::byte> memory = held.uploaded ? device.allocate_staging(pages.bytes)
                                                 : pages.file.context().arena.allocate<std::byte>(pages.bytes);
        for (std::size_t done = 0; done < memory.size(); done += 16_MiB) {
          pages.file.context().check_stop();
          pages.file.read(pages.offset + done, memory.span().subspan(done, std::min(16_MiB, memory.size() - done)));
        }
        held.memory = std::move(memory);
      }
      return held.memory.data() + (extent.offset - pages.offset);
    }
    return nullptr;
  }

 private:
  struct Held {
    Extent pages;
    bool uploaded;  // As it lies, so it is worth pinning.
    Buffer<std::byte> memory{};
  };

  static Extent pages_of(const Extent& extent) {
    const std::uint64_t begin = round_down(extent.offset, page_bytes);
    return {extent.file, begin, round_up(extent.offset + extent.bytes, page_bytes) - begin};
  }

  void hold(const Extent& extent, std::size_t most, bool uploaded) {
    Extent pages = pages_of(extent);
    pages.bytes = std::min<std::uint64_t>(pages.bytes, most);
    room_ -= pages.bytes;
    if (pages.bytes != 0) held_.push_back({std::move(pages), uploaded});
  }

  std::size_t room_;
  bool holds_tables_ = false;
  std::vector<Held> held_;
};

}  // namespace capsule::detail
