// Ascending keys in a scratch file. A block holds the gaps between its keys, each in as many bytes as the widest
// needs. An edge then takes about three bytes, not eight, and the disk is what an external sort waits for.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/radix_sort.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <class Key>
struct RunBlock {
  static constexpr std::size_t most_keys = 256;
  using Gaps = std::array<std::byte, most_keys * sizeof(Key)>;

  std::uint16_t keys = 0;
  std::uint16_t gap_bytes = 0;
};

/// Writes one run after another into one scratch file.
template <class Key>
class RunWriter {
  using Block = RunBlock<Key>;

 public:
  explicit RunWriter(Context& context) : file_{PagedFile::scratch(context)}, out_{file_} {}

  /// The keys ascend, also from one call to the next.
  void append(std::span<const Key> keys) {
    for (std::size_t done = 0; done < keys.size(); done += Block::most_keys) {
      append_block(keys.subspan(done, std::min(Block::most_keys, keys.size() - done)));
    }
  }

  /// The run can be read after finish().
  Extent end_run() {
    Extent run{file_, begin_, out_.position() - begin_};
    out_.align();
    begin_ = out_.position();
    last_ = 0;
    return run;
  }

  void finish() { out_.finish(); }

 private:
  void append_block(std::span<const Key> keys) {
    Key widest = keys.front() - last_;
    for (std::size_t i = 1; i < keys.size(); ++i) widest |= keys[i] - keys[i - 1];
    const std::size_t gap_bytes = divide_up(bits_of(widest | 1U), 8);
    typename Block::Gaps gaps;  // Filled before use.
    Key last = std::exchange(last_, keys.back());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const Key gap = keys[i] - std::exchange(last, keys[i]);
      std::memcpy(&gaps[i * gap_bytes], &gap, sizeof gap);  // The next gap overwrites the leading zeros.
    }
    out_.push(Block{static_cast<std::uint16_t>(keys.size()), static_cast<std::uint16_t>(gap_bytes)});
    out_.append(std::span{gaps}.first(keys.size() * gap_bytes));
  }

  PagedFile file_;
  Appender out_;
  std::uint64_t begin_ = 0;
  Key last_ = 0;
};

/// A window that slides over a run.
template <class Key>
class RunReader {
  using Block = RunBlock<Key>;

 public:
  /// The window must hold two blocks or more.
  RunReader(const Extent& run, std::size_t buffer_bytes, std::size_t window_keys)
      : in_{run, buffer_bytes}, memory_{run.file.context().arena.allocate<Key>(window_keys)} {}

  [[nodiscard]] std::span<const Key> window() const { return memory_.span().subspan(begin_, end_ - begin_); }
  [[nodiscard]] bool has_more_beyond_window() const { return !in_.done(); }
  void drop(std::size_t keys) { begin_ += keys; }

  void refill() {
    if (2 * (end_ - begin_) >= memory_.size()) return;
    std::memmove(memory_.data(), window().data(), window().size_bytes());
    end_ -= std::exchange(begin_, 0);
    typename Block::Gaps gaps{};
    while (!in_.done() && end_ + Block::most_keys <= memory_.size()) {
      const auto block = in_.read<Block>();
      in_.read(std::span{gaps}.first(std::size_t{block.keys} * block.gap_bytes));
      const Key mask = ~Key{0} >> (8 * (sizeof(Key) - block.gap_bytes));
      const std::span<Key> keys = memory_.span().subspan(end_, block.keys);
      Key last = last_;
      for (std::size_t i = 0; i < keys.size(); ++i) {
        Key gap = 0;
        std::memcpy(&gap, &gaps[i * block.gap_bytes], sizeof gap);
        keys[i] = last += gap & mask;
      }
      last_ = last;
      end_ += keys.size();
    }
  }

 private:
  Scanner in_;
  Buffer<Key> memory_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  Key last_ = 0;
};

}  // namespace capsule::detail
