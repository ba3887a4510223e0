// Disk that knows its limit. It counts the files in one folder: scratch, drafts and the cache's entries. Those that are
// open are held. The rest are idle, and are removed when the held ones need their room.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include <fmt/core.h>
#include <sys/stat.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// From before the work. What passes the limit later is a plain Error.
struct DiskTooSmall : Error {
  using Error::Error;
};

/// Until it is set, it has no limit and counts nothing. Safe to use from any thread; shares may outlive it.
class DiskBudget {
  struct Ledger;

 public:
  /// Removes idle entries until they take at most so many bytes, and returns what they still take.
  using Trim = std::function<std::uint64_t(std::uint64_t bytes, FunctionRef<bool(const fs::path&)> is_held)>;

  /// One open file's part of it.
  class Share {
   public:
    Share(std::shared_ptr<Ledger> ledger, ino_t file) : ledger_{std::move(ledger)}, file_{file} {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { ledger_->close(file_); }

    /// Before the file grows to this size.
    void grow_to(std::uint64_t bytes) const { ledger_->grow(file_, on_disk(bytes)); }

   private:
    std::shared_ptr<Ledger> ledger_;
    ino_t file_;
  };

  /// Of a file of this size, with its checksums and its line of a manifest.
  static constexpr std::uint64_t on_disk(std::uint64_t bytes) {
    return round_up(bytes, page_bytes) + bytes / 512 + 2 * page_bytes;
  }

  /// What would pass a `firm` limit is refused. Any other guides only what a job could do without.
  void set(fs::path folder, std::uint64_t limit, bool firm, Trim trim) {
    const std::scoped_lock lock{ledger_->mutex};
    ledger_->folder = std::move(folder);
    ledger_->limit = limit;
    ledger_->is_firm = firm;
    ledger_->trim = std::move(trim);
    ledger_->free_until = 0;
  }

  /// Of one that is not firm.
  void raise_to(std::uint64_t limit) {
    const std::scoped_lock lock{ledger_->mutex};
    if (!is_firm()) ledger_->limit = std::max(ledger_->limit, limit);
  }

  [[nodiscard]] std::uint64_t limit() const { return ledger_->limit; }
  [[nodiscard]] bool is_firm() const { return ledger_->is_firm; }

  [[nodiscard]] bool counts(const fs::path& file) const {
    const fs::path& folder = ledger_->folder;
    return !folder.empty() &&
           std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
  }

  [[nodiscard]] std::shared_ptr<const Share> open(const File& file) const {
    struct stat status{};
    if (::fstat(file.descriptor(), &status) != 0) throw system_error("measure", file.path());
    ledger_->open(status.st_ino, on_disk(static_cast<std::uint64_t>(status.st_size)), status.st_nlink != 0);
    return std::make_shared<const Share>(ledger_, status.st_ino);
  }

  /// Counts files that stay, though they are neither open nor in the cache's entries, while the result is kept.
  [[nodiscard]] std::shared_ptr<const Share> reserve(std::uint64_t bytes) const {
    const ino_t unused = --ledger_->last_reserved;
    ledger_->open(unused, bytes, false);
    return std::make_shared<const Share>(ledger_, unused);
  }

  [[nodiscard]] std::uint64_t held() const {
    const std::scoped_lock lock{ledger_->mutex};
    return ledger_->held;
  }

  /// What may still be written in `folder` to save time, beside what is `promised` to others. A limit that is not firm
  /// always leaves a little.
  [[nodiscard]] std::uint64_t room(const fs::path& folder, std::uint64_t promised = 0) const {
    const std::scoped_lock lock{ledger_->mutex};
    const std::uint64_t left = minus_or_zero(ledger_->limit, ledger_->held + promised);
    return std::min(std::max(left, is_firm() ? 0 : limit() / 16),
                    minus_or_zero(free_disk(nearest_existing(folder)), promised) / 4 * 3);
  }

  /// Refuses a firm limit that is below `bytes`.
  void require(std::uint64_t bytes, std::string_view purpose) const {
    if (!is_firm() || bytes <= limit()) return;
    throw DiskTooSmall{fmt::format("a disk budget of {} is too small {}", format_size(limit()), purpose),
                       fmt::format("raise `Options::disk` to at least {}", format_size(bytes))};
  }

 private:
  struct Ledger {
    struct Open {
      std::uint64_t bytes = 0;
      std::size_t handles = 0;
      bool has_name = false;
    };

    std::mutex mutex;
    fs::path folder;
    std::uint64_t limit = unlimited;
    bool is_firm = false;
    Trim trim;
    std::map<ino_t, Open> files;
    std::atomic<ino_t> last_reserved = 0;  // They count down from the largest.
    std::uint64_t held = 0;
    std::uint64_t free_until = 0;  // So much may be held without another look at the folder.

    [[nodiscard]] bool is_held(const fs::path& path) const {
      struct stat status{};
      return ::stat(path.c_str(), &status) == 0 && files.contains(status.st_ino);
    }

    void open(ino_t file, std::uint64_t bytes, bool has_name) {
      const std::scoped_lock lock{mutex};
      Open& known = files[file];
      known.has_name = has_name;
      if (known.handles++ == 0) held += known.bytes = bytes;
    }

    void grow(ino_t file, std::uint64_t bytes) {
      const std::scoped_lock lock{mutex};
      const std::uint64_t more = minus_or_zero(bytes, files[file].bytes);
      if (held + more > free_until) {
        if (is_firm && held + more > limit) {
          throw Error{fmt::format("this job's files would pass the disk budget of {}", format_size(limit)),
                      "raise `Options::disk`"};
        }
        const std::uint64_t idle =
            trim(minus_or_zero(limit, held + more), [this](const fs::path& path) { return is_held(path); });
        free_until = held + more <= limit ? limit - idle : held + more + limit / 16;
      }
      files[file].bytes += more;
      held += more;
    }

    void close(ino_t file) {
      const std::scoped_lock lock{mutex};
      if (--files[file].handles != 0) return;
      held -= files[file].bytes;
      if (files[file].has_name) free_until = 0;  // It is idle now.
      files.erase(file);
    }
  };

  std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>();
};

}  // namespace capsule::detail
