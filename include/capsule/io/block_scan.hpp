// Parses a table on all threads. The threads take turns to read a block of whole rows, and each parses its own while
// the next is read. What they make is then handed over in the table's order, as is the first fault.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Bytes that grow at their end, inside the budget.
class ByteList {
 public:
  ByteList(Arena arena, std::size_t capacity) : arena_{std::move(arena)}, first_capacity_{capacity} {}

  template <class T>
  void push(const T& value) {
    std::memcpy(extend(sizeof value), &value, sizeof value);
  }
  void append(std::span<const char> text) { std::ranges::copy(text, reinterpret_cast<char*>(extend(text.size()))); }

  std::byte* extend(std::size_t bytes) {
    if (size_ + bytes > memory_.size()) grow(bytes);
    return memory_.data() + std::exchange(size_, size_ + bytes);
  }
  void shrink(std::size_t size) { size_ = size; }

  [[nodiscard]] std::size_t size() const { return size_; }
  template <class T = std::byte>
  [[nodiscard]] std::span<T> view() const {
    return view_as<T>(memory_.first(size_));
  }
  [[nodiscard]] std::string_view text() const { return {view<char>().data(), size_}; }

 private:
  [[gnu::noinline]] void grow(std::size_t bytes) {
    Buffer<std::byte> larger = arena_.allocate<std::byte>(std::max(first_capacity_, size_ + bytes + size_ / 4));
    std::ranges::copy(view(), larger.begin());
    memory_ = std::move(larger);
  }

  Arena arena_;
  std::size_t first_capacity_;
  Buffer<std::byte> memory_;
  std::size_t size_ = 0;
};

/// What a parser has made of some consecutive rows.
struct Parsed {
  ByteList ids;
  ByteList values;
  std::size_t rows = 0;

  void clear() {
    ids.shrink(0);
    values.shrink(0);
    rows = 0;
  }
};

using ParsedSink = std::function<void(const Parsed&)>;

/// `read` fills a block with about so many bytes of rows, and is false at the end. Each block is later shown, in
/// order, to `finish`; or to `locate`, which says where a fault is.
template <class R>
concept BlockSource = requires(R& reader, typename R::Block& block, std::size_t bytes, const RowFault& fault) {
  { reader.make_block(bytes) } -> std::same_as<typename R::Block>;
  { reader.read(block, bytes) } -> std::same_as<bool>;
  reader.finish(block);
  { reader.locate(fault, block) } -> std::same_as<Error>;
};

template <BlockSource Reader>
class BlockScan {
 public:
  using Block = typename Reader::Block;
  /// Parses rows until the block has no more, which it says by true, or until the output has `limit` bytes.
  using ParseSome = std::function<bool(Block&, Parsed&, std::size_t limit)>;

  BlockScan(Reader& reader, std::size_t width, Context& context, std::size_t threads)
      : reader_{&reader}, context_{&context} {
    constexpr std::size_t blocks_a_slot = 6;  // Its text, and up to twice that and a row in each output.
    const std::size_t memory = reader_bytes(context) / 2;
    // A wide row is held whole, as text, as cells and as values.
    const std::size_t slot_bytes = std::max(blocks_a_slot * 64_KiB, 128 * width);
    const std::size_t count = threads == 1 ? 1 : 2 * std::clamp<std::size_t>(memory / slot_bytes, 1, 3 * threads);
    block_bytes_ = std::min(round_down(memory / blocks_a_slot / count, page_bytes), 256_KiB);
    const auto output = [&] { return ByteList{context.arena, block_bytes_ * 5 / 2}; };
    for (std::size_t i = 0; i < count; ++i) slots_.push_back({reader.make_block(block_bytes_), {output(), output()}});
  }

  void run(const ParseSome& parse, const ParsedSink& consume) {
    const auto hand_over_all = [&, this](std::span<Slot> slots) {
      for (Slot& slot : slots) {
        for (hand_over(slot, consume); !slot.done; hand_over(slot, consume)) work(slot, parse);
        reader_->finish(slot.block);
      }
    };
    // Half of the slots are filled while the others are handed over. A single slot takes turns with itself.
    const std::size_t round = divide_up(slots_.size(), 2);
    std::span<Slot> ready;
    for (bool front = true; !ended_; front = !front) {
      if (slots_.size() == 1) hand_over_all(std::exchange(ready, {}));
      const std::span<Slot> free = front ? std::span{slots_}.first(round) : std::span{slots_}.last(round);
      std::size_t taken = 0;
      const auto fill = [&, this](std::size_t /*task*/) {
        if (Slot* const slot = take_block(free, taken)) work(*slot, parse);
      };
      context_->pool.run_beside(round, fill, [&] { hand_over_all(ready); });
      ready = free.first(taken);
    }
    hand_over_all(ready);
  }

 private:
  struct Slot {
    Block block;
    Parsed parsed;
    std::optional<RowFault> fault{};
    bool done = false;
  };

  Slot* take_block(std::span<Slot> free, std::size_t& taken) {
    const std::scoped_lock lock{mutex_};
    if (std::exchange(ended_, true)) return nullptr;  // It stays ended if reading throws.
    Slot& slot = free[taken];
    try {
      if (!reader_->read(slot.block, block_bytes_)) return nullptr;
      ended_ = false;
    } catch (const RowFault& fault) {
      slot.fault = fault;
    }
    ++taken;
    return slot.fault ? nullptr : &slot;
  }

  void work(Slot& slot, const ParseSome& parse) const {
    slot.parsed.clear();
    try {
      slot.done = parse(slot.block, slot.parsed, 2 * block_bytes_);
    } catch (const RowFault& fault) {
      slot.fault = fault;
    }
  }

  void hand_over(const Slot& slot, const ParsedSink& consume) const {
    if (slot.fault) throw reader_->locate(*slot.fault, slot.block);
    if (slot.parsed.rows != 0) consume(slot.parsed);
  }

  Reader* reader_;
  Context* context_;
  std::size_t block_bytes_ = 0;
  std::vector<Slot> slots_;
  std::mutex mutex_;
  bool ended_ = false;
};

}  // namespace capsule::detail
