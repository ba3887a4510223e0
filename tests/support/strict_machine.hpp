// A GPU's worst behaviour, on the host. Its memory faults if the host touches it, and starts and ends as garbage. A
// stream's work is put off until something waits for it, so any order that no event demands is likely to be wrong.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>
#include <vector>

#include <sys/mman.h>

#include <capsule/core/sizes.hpp>

namespace capsule::test {

class StrictMachine {
 public:
  static constexpr std::size_t capacity = 1_GiB;

  struct Queue {
    std::deque<std::function<void()>> pending;
    std::size_t done = 0;
  };

  /// A point in a stream's work.
  struct Mark {
    std::shared_ptr<Queue> queue;
    std::size_t position = 0;
  };

  StrictMachine() = default;
  StrictMachine(const StrictMachine&) = delete;
  StrictMachine& operator=(const StrictMachine&) = delete;
  ~StrictMachine() { ::munmap(memory_, capacity); }

  /// Devices that are alive together may use each other's memory, as on one GPU.
  static std::shared_ptr<StrictMachine> shared() {
    static std::mutex mutex;
    static std::weak_ptr<StrictMachine> in_use;
    const std::scoped_lock lock{mutex};
    std::shared_ptr<StrictMachine> machine = in_use.lock();
    if (!machine) in_use = machine = std::make_shared<StrictMachine>();
    return machine;
  }

  std::shared_ptr<Queue> new_queue() {
    const std::scoped_lock lock{mutex_};
    std::erase_if(queues_, [](const auto& queue) { return queue.use_count() == 1 && queue->pending.empty(); });
    return queues_.emplace_back(std::make_shared<Queue>());
  }

  void defer(Queue& queue, std::function<void()> work) {
    const std::scoped_lock lock{mutex_};
    queue.pending.push_back(std::move(work));
  }

  Mark end_of(const std::shared_ptr<Queue>& queue) {
    const std::scoped_lock lock{mutex_};
    return {queue, queue->done + queue->pending.size()};
  }

  /// Runs the work before the mark, and whatever that work waits for.
  void reach(const Mark& mark) {
    const std::scoped_lock lock{mutex_};
    if (!mark.queue || mark.queue->done >= mark.position) return;
    const Unlocked unlocked{*this};
    while (mark.queue->done < mark.position) {
      const std::function<void()> work = std::move(mark.queue->pending.front());
      mark.queue->pending.pop_front();
      ++mark.queue->done;
      work();
    }
  }

  void drain() {
    const std::scoped_lock lock{mutex_};
    for (const auto& queue : queues_) {
      while (!queue->pending.empty()) reach(end_of(queue));
    }
  }

  /// The first gap that fits. It holds garbage.
  void* allocate(std::size_t bytes) {
    const std::scoped_lock lock{mutex_};
    bytes = detail::round_up(bytes, alignment);
    std::byte* place = memory_;
    for (const auto& [start, size] : blocks_) {
      if (place + bytes <= start) break;
      place = start + size;
    }
    if (place + bytes > memory_ + capacity) throw std::logic_error{"strict: out of memory"};
    blocks_[place] = bytes;
    if (place + bytes > memory_ + touched_) {
      const std::size_t before = std::exchange(
          touched_, detail::round_up(static_cast<std::size_t>(place - memory_) + bytes, detail::page_bytes));
      const Unlocked unlocked{*this};
      protect(PROT_READ | PROT_WRITE);
      std::memset(memory_ + before, garbage, touched_ - before);
    }
    return place;
  }

  /// Only from deferred work.
  void release(void* memory) {
    const auto block = blocks_.extract(static_cast<std::byte*>(memory));
    std::memset(memory, garbage, block.mapped());
  }

  [[nodiscard]] bool owns(const void* pointer) const {
    return std::less_equal<const void*>{}(memory_, pointer) && std::less<const void*>{}(pointer, memory_ + capacity);
  }

 private:
  static constexpr std::size_t alignment = 256;
  static constexpr int garbage = 0xFF;  // NaN as a float, and far out of range as an index.

  struct Unlocked {
    explicit Unlocked(StrictMachine& owner) : machine{&owner} {
      if (machine->unlocks_++ == 0) machine->protect(PROT_READ | PROT_WRITE);
    }
    Unlocked(const Unlocked&) = delete;
    Unlocked& operator=(const Unlocked&) = delete;
    ~Unlocked() {
      if (--machine->unlocks_ == 0) machine->protect(PROT_NONE);
    }
    StrictMachine* machine;
  };

  void protect(int access) const { ::mprotect(memory_, touched_, access); }

  std::byte* memory_ =
      static_cast<std::byte*>(::mmap(nullptr, capacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::size_t touched_ = 0;
  int unlocks_ = 0;
  std::recursive_mutex mutex_;
  std::map<std::byte*, std::size_t> blocks_;
  std::vector<std::shared_ptr<Queue>> queues_;
};

}  // namespace capsule::test
