// The storage backends that need nothing but the C library. The io_uring one is in uring.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>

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

struct PreadFile {
  File file;

  void read(std::span<const ReadRequest> requests) const {
    for (const ReadRequest& request : requests) file.read(request.offset, request.into);
  }
};

/// A whole file in the address space: mapped, or else read into RAM.
class FileImage {
 public:
  FileImage(const File& file, bool mapped) : path_{file.path()}, size_{file.size()}, mapped_{mapped} {
    if (size_ == 0) return;
    void* const start = mapped ? ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.descriptor(), 0)
                               : ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw system_error("map", path_);
    bytes_ = {static_cast<std::byte*>(start), [size = size_](std::byte* image) { ::munmap(image, size); }};
    if (!mapped) file.read(0, {bytes_.get(), size_});
  }

  void read(std::span<const ReadRequest> requests) const {
    for (const ReadRequest& request : requests) {
      if (const std::uint64_t end = request.offset + request.into.size(); end > size_)
        throw truncated_error(path_, size_, end);
      for (std::size_t done = 0; done < request.into.size(); done += piece_bytes) {
        const std::size_t offset = request.offset + done;
        const std::size_t size = std::min(piece_bytes, request.into.size() - done);
        std::memcpy(request.into.data() + done, bytes_.get() + offset, size);
        if (!mapped_) continue;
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
  bool mapped_;
  std::shared_ptr<std::byte> bytes_;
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
  [[nodiscard]] static detail::FileImage open(const OpenRequest& request) {
    return {detail::File::open(request.path), /*mapped=*/true};
  }
};

/// Holds each open file in RAM, outside the memory budget. For tests, and to take the disk out of a measurement.
struct MemoryStorage {
  [[nodiscard]] static detail::FileImage open(const OpenRequest& request) {
    return {detail::File::open(request.path), /*mapped=*/false};
  }
};

}  // namespace capsule
