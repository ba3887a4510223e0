// Atomic writing. A file or folder is built under a hidden name beside its destination and then renamed, so that a
// crash or a full disk leaves either the old one or the new one, never half of either.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <initializer_list>
#include <random>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// An absolute path whose last part is a name, however the user wrote it ("store/", "./store", ".").
inline fs::path plain_path(const fs::path& path) {
  std::error_code failure;
  fs::path plain = fs::weakly_canonical(fs::absolute(path.empty() ? "." : path), failure);
  if (failure) throw system_error("find", path, failure.value());
  return plain.has_filename() ? plain : plain.parent_path();
}

/// The path itself if it exists, or else the folder in which making it would begin.
inline fs::path nearest_existing(const fs::path& path) {
  fs::path existing = plain_path(path);
  for (std::error_code ignored; !fs::exists(existing, ignored) && existing.has_relative_path();)
    existing = existing.parent_path();
  return existing;
}

class Draft {
 public:
  explicit Draft(const fs::path& destination) : destination_{plain_path(destination)} {
    const std::string prefix = fmt::format(".{}.draft-", destination_.filename().string());
    make_folders(destination_.parent_path());
    remove_abandoned(prefix);
    // A neighbour's clean-up may take the folder in the instant before it is locked; then try another.
    while (!lock_.is_open()) {
      folder_ = destination_.parent_path() / fmt::format("{}{:08x}", prefix, std::random_device{}());
      if (::mkdir(folder_.c_str(), 0777) != 0) throw system_error("create", destination_);
      lock_ = try_lock(folder_);
    }
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  /// Create the file or folder here.
  [[nodiscard]] fs::path path() const { return folder_ / destination_.filename(); }

  /// Puts it in place of whatever was at the destination. The files inside a folder must have been synced.
  void publish() const {
    const fs::path made = path();
    File::open(made).sync();
    if (fs::is_directory(made) && fs::is_directory(destination_)) {
      replace_folder(made);
    } else if (std::rename(made.c_str(), destination_.c_str()) != 0) {
      if (errno != ENOTEMPTY) throw system_error("write", destination_);
      replace_folder(made);  // Another process published it just now.
    }
    File::open(destination_.parent_path()).sync();
  }

 private:
  void replace_folder(const fs::path& made) const {
    if (::renameat2(AT_FDCWD, made.c_str(), AT_FDCWD, destination_.c_str(), RENAME_EXCHANGE) == 0) return;
    if (errno != EINVAL && errno != ENOSYS) throw system_error("replace", destination_);
    // This file system cannot swap. The old folder steps aside to a name that no clean-up removes.
    const fs::path old = fs::path{destination_} += ".replaced";
    if (std::rename(destination_.c_str(), old.c_str()) != 0) throw system_error("replace", destination_);
    if (std::rename(made.c_str(), destination_.c_str()) != 0) {
      const int code = errno;
      static_cast<void>(std::rename(old.c_str(), destination_.c_str()));
      throw system_error("replace", destination_, code);
    }
    std::error_code ignored;
    fs::remove_all(old, ignored);
  }

  // A live draft is locked by its writer; the lock dies with the process.
  static File try_lock(const fs::path& folder) {
    try {
      File lock = File::open(folder);
      const bool taken = ::flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
      return taken || !fs::exists(folder) ? File{} : std::move(lock);
    } catch (const Error&) {
      if (fs::exists(folder)) throw;
      return {};
    }
  }

  void remove_abandoned(const std::string& prefix) const {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator{destination_.parent_path(), ignored}) {
      if (!entry.path().filename().string().starts_with(prefix)) continue;
      if (const File lock = try_lock(entry.path()); lock.is_open()) fs::remove_all(entry.path(), ignored);
    }
  }

  fs::path destination_;
  fs::path folder_;
  File lock_;
};

/// Keeps apart those who would replace a folder with something made from it, until the result is dropped.
inline File lock_folder(const fs::path& path) {
  File lock = File::open(path);
  const bool taken = ::flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat locked{};
  struct stat there{};
  if (taken || ::fstat(lock.descriptor(), &locked) != 0 || ::stat(path.c_str(), &there) != 0 ||
      locked.st_ino != there.st_ino)
    throw Error{fmt::format("another process is changing {}", path.string()), "try again when it has ended"};
  return lock;
}

/// The file appears whole, or not at all.
inline void write_whole_file(const fs::path& path, std::initializer_list<std::span<const std::byte>> parts) {
  const Draft draft{path};
  const File file = File::create(draft.path());
  std::uint64_t written = 0;
  for (const auto part : parts) file.write(std::exchange(written, written + part.size()), part);
  draft.publish();
}

}  // namespace capsule::detail
