// A file descriptor that closes itself, finishes short transfers, and turns errno into an Error with a remedy.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <capsule/core/error.hpp>
#include <capsule/core/machine.hpp>
#include <capsule/core/sizes.hpp>

namespace capsule::detail {

namespace fs = std::filesystem;

inline Error system_error(std::string_view action, const fs::path& path, int code = errno) {
  const auto remedy = [code]() -> std::string {
    switch (code) {
      case ENOENT:
      case ENOTDIR:
      case EISDIR: return "check the path";
      case EACCES:
      case EPERM:
      case EROFS: return "check its permissions, or choose another place";
      case ENOSPC:
      case EDQUOT:
      case EFBIG: return "free some disk space, or choose another disk";
      case EMFILE: return "raise the limit on open files (ulimit -n)";
      case ENOMEM: return memory_remedy();
      default: return "check the disk and try again";
    }
  };
  return {fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(code)), remedy()};
}

inline Error truncated_error(const fs::path& path, std::uint64_t found, std::uint64_t needed) {
  return {fmt::format("{} is cut short: it has {} bytes and needs {}", path.string(), found, needed),
          "copy or make it again"};
}

inline void make_folders(const fs::path& path) {
  std::error_code failure;
  fs::create_directories(path, failure);
  if (failure) throw system_error("create the folder", path, failure.value());
}

/// The space that an ordinary user may still fill where `folder` is.
inline std::uint64_t free_disk(const fs::path& folder) {
  std::error_code failure;
  const fs::space_info space = fs::space(folder, failure);
  if (failure) throw system_error("measure", folder, failure.value());
  return space.available;
}

inline void require_disk(const fs::path& folder, std::uint64_t bytes, std::string_view user) {
  const std::uint64_t free = free_disk(folder);
  if (bytes <= free) return;
  throw Error{
      fmt::format("{} needs more than {}, and its disk has {} free", user, format_size(bytes), format_size(free)),
      "free some disk space, or choose another disk"};
}

inline constexpr std::string_view no_direct_io = "this file system has no direct I/O; going through the page cache";

class File {
 public:
  File() = default;
  File(File&& other) noexcept { *this = std::move(other); }
  File& operator=(File&& other) noexcept {
    std::swap(path_, other.path_);
    std::swap(descriptor_, other.descriptor_);
    std::swap(notice_, other.notice_);
    return *this;
  }
  ~File() {
    if (is_open()) ::close(descriptor_);
  }

  static File open(const fs::path& path) { return {path, ::open(path.c_str(), O_RDONLY | O_CLOEXEC), "open"}; }

  static File create(const fs::path& path) {
    return {path, ::open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), "create"};
  }

  /// Has no name, so its space is freed however the process ends.
  static File anonymous(const fs::path& folder) {
    std::string name = (folder / ".capsule-scratch-XXXXXX").string();
    File file{folder / "(scratch file)", ::mkostemp(name.data(), O_CLOEXEC), "create"};
    ::unlink(name.c_str());
    return file;
  }

  /// Turns on O_DIRECT, so transfers must be aligned to pages. A file system may refuse that now, or only at a
  /// transfer; the file then goes through the page cache, and `notice` is told.
  void bypass_cache(std::function<void(std::string_view)> notice) {
    notice_ = notice ? std::move(notice) : [](std::string_view /*message*/) {};
    if (::fcntl(descriptor_, F_SETFL, ::fcntl(descriptor_, F_GETFL) | O_DIRECT) != 0) notice_(no_direct_io);
  }

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const fs::path& path() const { return path_; }

  [[nodiscard]] std::uint64_t size() const {
    struct stat status{};
    if (::fstat(descriptor_, &status) != 0) throw system_error("measure", path_);
    return static_cast<std::uint64_t>(status.st_size);
  }

  void read(std::uint64_t offset, std::span<std::byte> into) const { transfer(::pread, "read", offset, into); }
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const {
    transfer(::pwrite, "write", offset, bytes);
  }

  /// Sets aside these bytes in one piece, if the file system will. If it will not, a write says why.
  void allocate(std::uint64_t offset, std::uint64_t bytes) const {
    static_cast<void>(::fallocate(descriptor(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)));
  }

  void sync() const {
    if (::fsync(descriptor_) != 0 && errno != EINVAL) throw system_error("write", path_);
  }

 private:
  File(fs::path path, int descriptor, std::string_view action) : descriptor_{descriptor} {
    if (descriptor < 0) throw system_error(action, path);
    if (descriptor <= STDERR_FILENO) {  // The host has closed a standard stream, and may yet print to it.
      descriptor_ = ::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      ::close(descriptor);
      if (descriptor_ < 0) throw system_error(action, path, EMFILE);
    }
    path_ = std::move(path);
  }

  template <class Call, class Byte>
  void transfer(Call call, std::string_view action, std::uint64_t offset, std::span<Byte> bytes) const {
    for (bool may_be_direct = notice_ != nullptr; !bytes.empty();) {
      const ssize_t moved = call(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (moved > 0) {
        offset += static_cast<std::uint64_t>(moved);
        bytes = bytes.subspan(static_cast<std::size_t>(moved));
      } else if (moved == 0) {
        throw truncated_error(path_, size(), offset + bytes.size());
      } else if (errno == EINVAL && std::exchange(may_be_direct, false)) {
        ::fcntl(descriptor_, F_SETFL, ::fcntl(descriptor_, F_GETFL) & ~O_DIRECT);
        notice_(no_direct_io);
      } else if (errno != EINTR) {
        throw system_error(action, path_);
      }
    }
  }

  fs::path path_;
  int descriptor_ = -1;
  std::function<void(std::string_view)> notice_;  // Set once direct I/O has been asked for.
};

}  // namespace capsule::detail
