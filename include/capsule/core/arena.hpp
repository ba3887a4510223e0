// Memory that knows its limit. Every large host buffer is taken from an Arena, which refuses to pass its budget.
// Large buffers are mapped and unmapped one by one, so what is freed leaves the resident size at once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include <fmt/core.h>
#include <sys/mman.h>

#include <capsule/core/error.hpp>
#include <capsule/core/machine.hpp>
#include <capsule/core/sizes.hpp>

namespace capsule::detail {

inline constexpr std::size_t unlimited = std::size_t{1} << 60U;

/// In such pages, gathers miss the TLB far less. And a disk moves a buffer up to three times as fast, since it is one
/// piece of physical memory and not 512.
inline constexpr std::size_t huge_page_bytes = 2_MiB;

/// Owns `size()` elements, wherever they live; the deleter gives them back.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<void> memory, std::size_t size) : memory_{std::move(memory)}, size_{size} {}
  Buffer(Buffer&& other) noexcept : memory_{std::move(other.memory_)}, size_{std::exchange(other.size_, 0)} {}
  Buffer& operator=(Buffer&& other) noexcept {
    memory_ = std::move(other.memory_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  [[gnu::noinline]] ~Buffer() = default;  // Inline, it is compiled again on every path that an exception may take.

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] T* begin() const { return data(); }
  [[nodiscard]] T* end() const { return data() + size_; }
  [[nodiscard]] std::span<T> span() const { return {data(), size_}; }
  [[nodiscard]] std::span<T> first(std::size_t count) const { return span().first(count); }
  T& operator[](std::size_t index) const { return data()[index]; }

  /// It keeps all of the memory.
  [[nodiscard]] Buffer part(std::size_t skipped, std::size_t count) const {
    return {{memory_, data() + skipped}, count};
  }

 private:
  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
};

/// A handle: copies share one budget, and buffers may outlive them all. Safe to use from any thread.
class Arena {
 public:
  explicit Arena(std::size_t limit) : ledger_{std::make_shared<Ledger>()} { ledger_->limit = limit; }

  /// A budget inside this one: what it hands out counts against both.
  [[nodiscard]] Arena part(std::size_t limit) const {
    Arena inner{limit};
    inner.ledger_->parent = ledger_;
    return inner;
  }

  /// Counts memory that lives elsewhere against the budget, for as long as the result is kept.
  [[nodiscard, gnu::noinline]] std::shared_ptr<void> reserve(std::size_t count, std::size_t element_bytes) const {
    const std::size_t bytes = charge(std::min(count, beyond_any_machine / element_bytes) * element_bytes);
    ledger_->take(bytes);
    return {nullptr, [ledger = ledger_, bytes](void* /*nothing*/) { ledger->give_back(bytes); }};
  }

  /// Zeroed and page-aligned.
  template <class T>
  [[nodiscard]] Buffer<T> allocate(std::size_t count) const {
    static_assert(std::is_trivially_copyable_v<T>, "Arena: elements are never constructed or destroyed");
    return count == 0 ? Buffer<T>{} : Buffer<T>{allocate_bytes(count, sizeof(T)), count};
  }

  /// What a buffer of this size costs.
  static constexpr std::size_t charge(std::size_t bytes) { return round_up(bytes, page_bytes); }

  [[nodiscard]] std::size_t limit() const { return ledger_->limit; }
  [[nodiscard]] std::size_t available() const { return ledger_->available(); }
  [[nodiscard]] std::size_t peak() const {
    const std::scoped_lock lock{ledger_->mutex};
    return ledger_->peak;
  }

 private:
  struct Ledger {
    std::mutex mutex;
    std::size_t limit = 0;
    std::size_t used = 0;
    std::size_t peak = 0;
    std::shared_ptr<Ledger> parent;

    void take(std::size_t bytes) {
      const std::scoped_lock lock{mutex};
      if (bytes > limit - used) {
        throw Error{fmt::format("{} more would pass the memory budget of {}, of which {} is in use", format_size(bytes),
                                format_size(limit), format_size(used)),
                    "raise `Options::memory` or `Options::device_memory`"};
      }
      if (parent) parent->take(bytes);
      used += bytes;
      peak = std::max(peak, used);
    }

    void give_back(std::size_t bytes) {
      const std::scoped_lock lock{mutex};
      used -= bytes;
      if (parent) parent->give_back(bytes);
    }

    std::size_t available() {
      const std::scoped_lock lock{mutex};
      return parent ? std::min(limit - used, parent->available()) : limit - used;
    }
  };

  // An absurd count is held to this, so that it is refused and does not wrap round to a small size.
  static constexpr std::size_t beyond_any_machine = std::size_t{1} << 62U;

  [[nodiscard, gnu::noinline]] std::shared_ptr<void> allocate_bytes(std::size_t count,
                                                                    std::size_t element_bytes) const {
    const std::shared_ptr<void> share = reserve(count, element_bytes);
    const std::size_t bytes = count * element_bytes;
#if defined(__SANITIZE_ADDRESS__) || defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
    static constexpr std::align_val_t paged{page_bytes};  // The sanitizer guards only what the heap hands out.
    if (void* const block = bytes < 1_GiB ? ::operator new(bytes, paged, std::nothrow) : nullptr)
      return {std::memset(block, 0, bytes), [share](void* used) { ::operator delete(used, paged); }};
#endif
    // More is mapped, so that it can start on a huge page. The rest goes at once, or a huge page could reach into it.
    const std::size_t alignment = bytes >= huge_page_bytes ? huge_page_bytes : page_bytes;
    const std::size_t slack = alignment - page_bytes;
    void* const start = ::mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
      throw Error{fmt::format("the system refused {} of memory", format_size(bytes)), memory_remedy()};
    const std::size_t before = -reinterpret_cast<std::uintptr_t>(start) % alignment;
    std::byte* const memory = static_cast<std::byte*>(start) + before;
    if (before != 0) ::munmap(start, before);
    if (before != slack) ::munmap(memory + charge(bytes), slack - before);
    if (slack != 0) ::madvise(memory, bytes, MADV_HUGEPAGE);
    return {memory, [share, bytes](void* used) { ::munmap(used, bytes); }};
  }

  std::shared_ptr<Ledger> ledger_;
};

}  // namespace capsule::detail
