// The io_uring storage backend: it keeps many reads in flight, which an SSD needs to reach its rate on scattered pages.
// It is in the component capsule::uring, which links liburing.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <liburing.h>
#include <unistd.h>

#include <capsule/core/sizes.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/backends.hpp>
#include <capsule/storage/file.hpp>

namespace capsule {
namespace detail {

/// Serves any file, for one thread at a time. Between calls, the kernel holds no buffer of the caller's.
class Uring {
 public:
  /// Large requests are cut to this size, so that the disk has several to work on.
  static constexpr std::size_t piece_bytes = 256_KiB;

  Uring() : is_open_{::io_uring_queue_init(depth, &ring_, 0) == 0} {
    // Plain reads came with this feature, in Linux 5.6. A sandbox may allow a ring and forbid its use, so try it.
    if (!is_open_ || (ring_.features & IORING_FEAT_RW_CUR_POS) == 0) return;
    ::io_uring_prep_nop(::io_uring_get_sqe(&ring_));
    io_uring_cqe* completion = nullptr;
    works_ = ::io_uring_submit_and_wait(&ring_, 1) == 1 && ::io_uring_peek_cqe(&ring_, &completion) == 0;
    if (works_) ::io_uring_cqe_seen(&ring_, completion);
  }
  Uring(const Uring&) = delete;
  Uring& operator=(const Uring&) = delete;
  ~Uring() {
    if (is_open_) ::io_uring_queue_exit(&ring_);
  }

  /// A forked child shares its parent's queues, and must leave them alone.
  [[nodiscard]] bool works() const { return works_ && owner_ == ::getpid(); }

  /// If the ring no longer works() afterwards, some requests may not have been filled.
  void read(const File& file, std::span<const ReadRequest> requests) {
    for (const ReadRequest& request : requests) {
      for (std::size_t done = 0; done < request.into.size() && works_ && !failure_; done += piece_bytes) {
        const std::size_t size = std::min(piece_bytes, request.into.size() - done);
        enqueue(file, {request.offset + done, request.into.subspan(done, size)});
        while (in_hand() == depth && works_) exchange(file);
      }
    }
    while (in_hand() != 0 && works_) exchange(file);
    // A broken ring cannot be waited on, but the reads that it took still end. The rest are never sent.
    while (in_hand() > ::io_uring_sq_ready(&ring_)) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
      collect(file);
    }
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  using Slots = std::uint64_t;  // A bit for each piece in hand.
  static constexpr unsigned depth = std::numeric_limits<Slots>::digits;

  [[nodiscard]] unsigned in_hand() const { return static_cast<unsigned>(std::popcount(taken_)); }

  void enqueue(const File& file, const ReadRequest& piece) {
    const auto slot = static_cast<std::size_t>(std::countr_one(taken_));
    taken_ |= Slots{1} << slot;
    pieces_[slot] = piece;
    io_uring_sqe* const entry = ::io_uring_get_sqe(&ring_);
    ::io_uring_prep_read(entry, file.descriptor(), piece.into.data(), static_cast<unsigned>(piece.into.size()),
                         piece.offset);
    entry->user_data = slot;
  }

  // Hands the kernel what is queued, and waits for a piece to end.
  void exchange(const File& file) {
    const int result = ::io_uring_submit_and_wait(&ring_, 1);
    if (result < 0 && result != -EINTR && result != -EAGAIN && result != -EBUSY) works_ = false;
    collect(file);
  }

  // A piece that came short, was interrupted or failed is read again with pread, which finishes it or says why not.
  void collect(const File& file) {
    for (io_uring_cqe* completion = nullptr; ::io_uring_peek_cqe(&ring_, &completion) == 0;) {
      const ReadRequest& piece = pieces_[completion->user_data];
      const bool is_whole = std::cmp_equal(completion->res, piece.into.size());
      taken_ ^= Slots{1} << completion->user_data;
      ::io_uring_cqe_seen(&ring_, completion);
      if (is_whole || failure_) continue;
      try {
        file.read(piece.offset, piece.into);
      } catch (...) {
        failure_ = std::current_exception();  // Not thrown yet: other pieces are still being filled.
      }
    }
  }

  io_uring ring_{};
  bool is_open_;
  bool works_ = false;
  pid_t owner_ = ::getpid();
  Slots taken_ = 0;
  std::array<ReadRequest, depth> pieces_;
  std::exception_ptr failure_;
};

/// As many rings as there have been readers at once, however many files are open.
class UringPool {
 public:
  /// Runs `use(Uring&)`. False if there was no working ring, or if it broke.
  template <class Use>
  bool lend(Use use) {
    std::unique_ptr<Uring> ring = take();
    if (ring->works()) use(*ring);
    if (!ring->works()) return false;
    const std::scoped_lock lock{mutex_};
    idle_.push_back(std::move(ring));
    return true;
  }

 private:
  std::unique_ptr<Uring> take() {
    const std::scoped_lock lock{mutex_};
    while (!idle_.empty()) {
      std::unique_ptr<Uring> ring = std::move(idle_.back());
      idle_.pop_back();
      if (ring->works()) return ring;
    }
    return std::make_unique<Uring>();
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<Uring>> idle_;
};

struct UringFile {
  PreadFile plain;
  std::shared_ptr<UringPool> rings;  // None where io_uring is unavailable.

  void read(std::span<const ReadRequest> requests) const {
    const bool is_one_piece = requests.size() == 1 && requests.front().into.size() <= Uring::piece_bytes;
    if (is_one_piece || !rings || !rings->lend([&](Uring& ring) { ring.read(plain.file, requests); })) {
      plain.read(requests);
    }
  }
};

inline constexpr std::string_view no_io_uring = "io_uring is not available here; reading with pread";

}  // namespace detail

/// Up to 64 reads in flight for each thread, with O_DIRECT when the store does not fit the budget. Where the kernel
/// lacks or forbids io_uring, it says so and works like PreadStorage.
class UringStorage {
 public:
  [[nodiscard]] detail::UringFile open(const OpenRequest& request) const {
    detail::UringFile file{PreadStorage::open(request), nullptr};
    if (rings_->lend([](detail::Uring& /*unused*/) {})) {
      file.rings = rings_;
    } else if (request.notice) {
      request.notice(detail::no_io_uring);
    }
    return file;
  }

 private:
  std::shared_ptr<detail::UringPool> rings_ = std::make_shared<detail::UringPool>();
};

}  // namespace capsule
