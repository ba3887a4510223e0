// How the bytes of a store or a plan reach memory. A backend opens a file; the file serves batches of reads.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

namespace capsule {

/// The offset, the address and the length are multiples of 4096, and the range lies inside the file.
struct ReadRequest {
  std::uint64_t offset = 0;
  std::span<std::byte> into;
};

struct OpenRequest {
  std::filesystem::path path;
  bool bypass_cache = false;                       ///< The data does not fit the budget: prefer O_DIRECT.
  std::function<void(std::string_view)> notice{};  ///< Tells the user of a fallback. Repeats are dropped.
};

/// `read` fills every request or throws. It may be called from several threads at once.
template <class B>
concept StorageBackend = requires(const B& backend, const OpenRequest& request, std::span<const ReadRequest> reads) {
  { backend.open(request) } -> std::move_constructible;
  std::declval<const decltype(backend.open(request))&>().read(reads);
};

/// Bytes moved to and from files, scratch files included.
struct Traffic {
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;

  Traffic operator+(const Traffic& more) const {
    return {bytes_read + more.bytes_read, bytes_written + more.bytes_written};
  }
  Traffic operator-(const Traffic& before) const {
    return {bytes_read - before.bytes_read, bytes_written - before.bytes_written};
  }
};

/// Any StorageBackend, chosen at run time.
class AnyStorage {
 public:
  using Reader = std::function<void(std::span<const ReadRequest>)>;

  template <class B>
    requires(!std::same_as<B, AnyStorage>)
  AnyStorage(B backend) {  // NOLINT(google-explicit-constructor): any backend is one.
    static_assert(StorageBackend<B>,
                  "StorageBackend: give it a const member open(const OpenRequest&) whose result has "
                  "a const read(std::span<const ReadRequest>)");
    if constexpr (StorageBackend<B>) {
      open_ = [one = std::make_shared<const B>(std::move(backend))](const OpenRequest& request) -> Reader {
        auto file = std::make_shared<const decltype(one->open(request))>(one->open(request));
        return [file](std::span<const ReadRequest> reads) { file->read(reads); };
      };
    }
  }

  [[nodiscard]] Reader reader(const OpenRequest& request) const { return open_(request); }

 private:
  std::function<Reader(const OpenRequest&)> open_;
};

}  // namespace capsule
