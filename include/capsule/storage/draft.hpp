// Atomic writing. A file or folder is built under a hidden name beside its destination and then renamed, so that a
// crash or a full disk leaves either the old one or the new one, never half of either.
#pragma once

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>
#include <span>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

#include <fcntl.h>
#include <fmt/core.h>

#include <capsule/storage/claim.hpp>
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
  explicit Draft(const fs::path& destination)
      : destination_{plain_path(destination)}, claim_{stem_beside(destination_), patience, destination_} {}

  /// Create the file or folder here.
  [[nodiscard]] fs::path path() const { return claim_.folder() / destination_.filename(); }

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
  static constexpr std::chrono::hours patience{24};  // A job on another machine may be suspended for long.

  static fs::path stem_beside(const fs::path& destination) {
    make_folders(destination.parent_path());
    return destination.parent_path() / fmt::format(".{}.draft-", destination.filename().string());
  }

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

  fs::path destination_;
  Claim claim_;
};

/// Keeps apart those who would change a folder, until the result is dropped. The lock is a hidden folder inside it, or
/// beside one that has a manifest: such a folder is replaced whole, and may hold nothing else.
inline std::unique_ptr<const Claim> lock_folder(const fs::path& path) {
  constexpr std::chrono::minutes patience{2};
  const fs::path folder = plain_path(path);
  const fs::path stem = fs::exists(folder / "manifest")
                            ? folder.parent_path() / fmt::format(".{}.lock-", folder.filename().string())
                            : folder / ".capsule-lock-";
  File::open(folder);  // For the error, if it is not there.
  // Each makes its claim and then looks for others, so two never both go on. Two that start together both step back.
  for (int attempt = 1;; ++attempt) {
    auto claim = std::make_unique<const Claim>(stem, patience, folder);
    std::vector<fs::path> rivals = claim->others();
    std::erase_if(rivals, [&](const fs::path& rival) { return Claim::is_abandoned(rival, patience); });
    if (rivals.empty()) return claim;
    if (attempt == 6) {
      throw Error{fmt::format("another process is changing {}", path.string()),
                  fmt::format("try again when it has ended, or, if it was killed on another machine, remove {}",
                              rivals.front().string())};
    }
    claim.reset();
    std::this_thread::sleep_for(std::chrono::microseconds{std::random_device{}() % (2000U << attempt)});
  }
}

/// The file appears whole, or not at all.
inline void write_whole_file(const fs::path& path, std::string_view text) {
  const Draft draft{path};
  File::create(draft.path()).write(0, std::as_bytes(std::span{text}));
  draft.publish();
}

}  // namespace capsule::detail
