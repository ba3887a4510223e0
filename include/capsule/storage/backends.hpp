// The storage backends that need nothing but the C library. The io_uring one is in uring.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include <sys/mman.h>

#include <capsule/core/sizes.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/file.hpp>

namespace capsule {
namespace detail {

inline File open_as_requested(const OpenRequest& request) {
  File file = File::open(request.path);
  if (request.bypass_cache) file.bypass_cache(request.notice);
  return file;
}

inline void check_within(const fs::path& path, std::size_t size, const ReadRequest& request) {
  const std::uint64_t end = request.offset + request.into.size();
  if (end > size) throw truncated_error(path, size, end);
}

struct PreadFile {
  File file;

  void read(std::span<const ReadRequest> requests) const {
    for (const ReadRequest& request : requests) file.read(request.offset, request.into);
  }
};

class MappedFile {
 public:
  explicit MappedFile(const File& file) : path_{file.path()}, size_{file.size()} {
    if (size_ == 0) return;
    void* const start = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0);
    if (start == MAP_FAILED) throw system_error("map", path_);
    bytes_ = {static_cast<std::byte*>(start), [size = size_](std::byte* mapped) { ::munmap(mapped, size); }};
  }

  void read(std::span<const ReadRequest> requests) const {
    for (const ReadRequest& request : requests) {
      check_within(path_, size_, request);
      for (std::size_t done = 0; done < request.into.size(); done += piece_bytes) {
        const std::size_t offset = request.offset + done;
        const std::size_t size = std::min(piece_bytes, request.into.size() - done);
        std::memcpy(request.into.data() + done, bytes_.get() + offset, size);
        // Mapped pages count as resident, and a fault maps its neighbours too: let go of them all.
        const std::size_t begin = minus_or_zero(offset, fault_reach);
        ::madvise(bytes_.get() + begin, std::min(size_, offset + size + fault_reach) - begin, MADV_DONTNEED);
      }
    }
  }

 private:
  static constexpr std::size_t piece_bytes = 512_KiB;
  static constexpr std::size_t fault_reach = 2_MiB;

  fs::path path_;
  std::size_t size_;
  std::shared_ptr<std::byte> bytes_;
};

class LoadedFile {
 public:
  explicit LoadedFile(const File& file) : path_{file.path()}, bytes_(file.size()) { file.read(0, bytes_); }

  void read(std::span<const ReadRequest> requests) const {
    for (const ReadRequest& request : requests) {
      check_within(path_, bytes_.size(), request);
      std::ranges::copy(std::span{bytes_}.subspan(request.offset, request.into.size()), request.into.begin());
    }
  }

 private:
  fs::path path_;
  std::vector<std::byte> bytes_;
};

}  // namespace detail

/// One system call a read, with O_DIRECT when the store does not fit the budget. The default.
struct PreadStorage {
  [[nodiscard]] static detail::PreadFile open(const OpenRequest& request) {
    return {detail::open_as_requested(request)};
  }
};

/// Copies out of a mapping, so it always goes through the page cache.
struct MmapStorage {
  [[nodiscard]] static detail::MappedFile open(const OpenRequest& request) {
    return detail::MappedFile{detail::File::open(request.path)};
  }
};

/// Holds each open file in RAM, outside the memory budget. For tests, and to take the disk out of a measurement.
struct MemoryStorage {
  [[nodiscard]] static detail::LoadedFile open(const OpenRequest& request) {
    return detail::LoadedFile{detail::File::open(request.path)};
  }
};

}  // namespace capsule
