// A file that is read and written in whole 4 KiB pages, the unit of direct I/O.
//
// A file that is kept has a companion, NAME.sum, with the XXH3 hash of each page, seeded by the page's number. Every
// read checks the pages that it brings, so damage is found wherever it is met, at no extra read of data.
//
// A file may continue another: it then holds the pages from some page on, and the other serves those before it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule::detail {

/// A handle: copies share the open file. Reads, and writes to different pages, may come from any thread.
class PagedFile {
 public:
  PagedFile() = default;
  PagedFile(const PagedFile&) = default;
  PagedFile(PagedFile&&) = default;
  PagedFile& operator=(const PagedFile&) = default;
  PagedFile& operator=(PagedFile&&) = default;
  [[gnu::noinline]] ~PagedFile() = default;  // As for a Buffer.

  /// Reads go through the context's storage backend. `remedy` is what to tell a user who finds the file damaged.
  static PagedFile open(const fs::path& path, std::string remedy, Context& context) {
    PagedFile file{path, context};
    file.state_->remedy = std::move(remedy);
    file.state_->sums = File::open(sums_path(path));
    if (context.disk.counts(path)) file.state_->share = context.disk.open(File::open(path));
    file.state_->reader = context.storage.reader(
        {path, context.bypass_cache, [&context](std::string_view message) { context.notice(message); }});
    return file;
  }

  static PagedFile create(const fs::path& path, Context& context) {
    PagedFile file{File::create(path), context};
    file.state_->sums = File::create(sums_path(path));
    return file;
  }

  /// Nameless, and without checksums.
  static PagedFile scratch(Context& context) { return {File::anonymous(context.scratch), context}; }

  /// As scratch, but in the arena, and of a fixed size.
  static PagedFile in_memory(std::size_t bytes, Context& context) {
    PagedFile file{fs::path{}, context};
    file.state_->held = context.arena.allocate<std::byte>(round_up(bytes + 1, page_bytes));
    return file;
  }

  /// A user's file, with no checksums, whose pages `reader` brings.
  static PagedFile foreign(const fs::path& path, AnyStorage::Reader reader, Context& context) {
    PagedFile file{path, context};
    file.state_->reader = std::move(reader);
    return file;
  }

  /// Its pages are on no disk: `reader` makes them up, and counts what it reads for that.
  static PagedFile computed(AnyStorage::Reader reader, Context& context) {
    PagedFile file = foreign({}, std::move(reader), context);
    file.state_->is_computed = true;
    return file;
  }

  /// This file, not yet used, as the pages from `first_page` on of a longer one, which begins as `earlier` does.
  [[nodiscard]] PagedFile continuing(const PagedFile& earlier, std::uint64_t first_page) && {
    state_->earlier = earlier.state_;
    state_->begin = first_page * page_bytes;
    return std::move(*this);
  }

  static fs::path sums_path(fs::path path) { return path += ".sum"; }

  [[gnu::noinline]] void read(std::span<const ReadRequest> requests) const {
    if (const std::byte* const held = state_->held.data(); held != nullptr) {
      for (const ReadRequest& request : requests)
        std::copy_n(held + request.offset, request.into.size(), request.into.data());
      return;
    }
    if (state_->is_computed) return state_->reader(requests);
    if (state_->earlier) return read_parts(requests);
    read_own(requests);
  }

  void read(std::uint64_t offset, std::span<std::byte> pages) const { read(std::array{ReadRequest{offset, pages}}); }

  /// Each page of a file that is kept is written at most once.
  [[gnu::noinline]] void write(std::uint64_t offset, std::span<const std::byte> pages) const {
    if (state_->held.size() != 0) return static_cast<void>(std::ranges::copy(pages, &state_->held[offset]));
    offset -= state_->begin;
    if (state_->share) state_->share->grow_to(offset + pages.size());
    state_->data.write(offset, pages);
    state_->context->bytes_written += pages.size();
    hash_pages(offset, pages, [&](std::uint64_t first_page, std::span<const std::uint64_t> hashes) {
      state_->sums.write(first_page * sizeof(std::uint64_t), std::as_bytes(hashes));
      for (const std::uint64_t hash : hashes) state_->digest += hash;
    });
  }

  /// For pages that will all be written, while other streams write too. Else they end up in thousands of pieces,
  /// which are slow to write, to read and to delete.
  void expect(std::uint64_t offset, std::uint64_t bytes) const {
    offset -= state_->begin;
    if (state_->share) state_->share->grow_to(offset + bytes);
    if (state_->data.is_open()) state_->data.allocate(offset, round_up(bytes, page_bytes));
  }

  void sync() const {
    state_->data.sync();
    state_->sums.sync();
  }

  /// The sum of the hashes of the pages written: the same for the same contents, in any order of writing.
  [[nodiscard]] std::uint64_t digest() const { return state_->digest; }
  [[nodiscard]] Context& context() const { return *state_->context; }

  bool operator==(const PagedFile&) const = default;

 private:
  struct State {
    fs::path path;
    Context* context = nullptr;
    std::string remedy = "check the disk and try again";
    File data;
    std::shared_ptr<const DiskBudget::Share> share;  // It goes first, while the file's number is its own.
    File sums;
    Buffer<std::byte> held;  // In place of both.
    AnyStorage::Reader reader;
    bool is_computed = false;
    std::atomic<std::uint64_t> digest = 0;
    std::shared_ptr<State> earlier;  // What has the bytes before `begin`. Offsets in `data` count from there.
    std::uint64_t begin = 0;
  };

  explicit PagedFile(std::shared_ptr<State> state) : state_{std::move(state)} {}

  PagedFile(const fs::path& path, Context& context) : state_{std::make_shared<State>()} {
    state_->path = path;
    state_->context = &context;
  }

  PagedFile(File data, Context& context) : PagedFile{data.path(), context} {
    if (context.bypass_cache) data.bypass_cache([&context](std::string_view message) { context.notice(message); });
    if (context.disk.counts(data.path())) state_->share = context.disk.open(data);
    state_->data = std::move(data);
  }

  static constexpr std::size_t hashes_at_once = 512;

  void read_own(std::span<const ReadRequest> requests) const {
    if (state_->reader) {
      state_->reader(requests);
    } else {
      for (const ReadRequest& request : requests) state_->data.read(request.offset, request.into);
    }
    for (const ReadRequest& request : requests) {
      state_->context->bytes_read += request.into.size();
      verify(request);
    }
  }

  // Each file gets its share of the requests as one batch, which a backend may keep in flight together.
  [[gnu::noinline]] void read_parts(std::span<const ReadRequest> requests) const {
    std::vector<ReadRequest> earlier;
    std::vector<ReadRequest> own;
    for (const auto& [offset, into] : requests) {
      const std::size_t before = std::min(into.size(), minus_or_zero(state_->begin, offset));
      if (before != 0) earlier.push_back({offset, into.first(before)});
      if (before != into.size()) own.push_back({offset + before - state_->begin, into.subspan(before)});
    }
    if (!earlier.empty()) PagedFile{state_->earlier}.read(earlier);
    if (!own.empty()) read_own(own);
  }

  template <class Use>
  void hash_pages(std::uint64_t offset, std::span<const std::byte> pages, Use use) const {
    if (!state_->sums.is_open()) return;
    std::array<std::uint64_t, hashes_at_once> hashes;  // NOLINT(*-member-init): filled before use.
    for (std::uint64_t page = offset / page_bytes; !pages.empty();) {
      const std::size_t count = std::min(hashes.size(), pages.size() / page_bytes);
      const std::uint64_t seed = state_->begin / page_bytes + page;
      for (std::size_t i = 0; i < count; ++i) hashes[i] = hash(pages.subspan(i * page_bytes, page_bytes), seed + i);
      use(page, std::span{hashes}.first(count));
      page += count;
      pages = pages.subspan(count * page_bytes);
    }
  }

  void verify(const ReadRequest& request) const {
    hash_pages(request.offset, request.into, [&](std::uint64_t first_page, std::span<const std::uint64_t> found) {
      std::array<std::uint64_t, hashes_at_once> kept;  // NOLINT(*-member-init): filled before use.
      state_->sums.read(first_page * sizeof(std::uint64_t),
                        std::as_writable_bytes(std::span{kept}.first(found.size())));
      const auto intact = static_cast<std::size_t>(std::ranges::mismatch(found, kept).in1 - found.begin());
      if (intact == found.size()) return;
      throw Error{fmt::format("{} is damaged: the page at byte {} does not match its checksum", state_->path.string(),
                              (first_page + intact) * page_bytes),
                  state_->remedy};
    });
  }

  std::shared_ptr<State> state_;
};

/// A range of bytes in a paged file.
struct Extent {
  PagedFile file;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  [[nodiscard]] Extent part(std::uint64_t skipped, std::uint64_t length) const {
    return {file, offset + skipped, length};
  }
};

}  // namespace capsule::detail
