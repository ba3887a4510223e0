// The files inside a file, through libarchive: those of a zip or a tar, or the one that any other file is. gzip, bzip2,
// xz and zstd are undone on the way. A file's bytes tell what it is, and its name never does.
#pragma once

#include <algorithm>
#include <array>
#include <clocale>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>
#include <lzma.h>
#include <zstd.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/archive/archive_input.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

// A decompressor keeps a window of what it has made, up to hundreds of MiB, outside the arena. The file says how large.
inline constexpr std::size_t bzip2_window = 4_MiB;

/// Of a file that starts so. A decoder that is allowed no memory says what it would need.
inline std::size_t xz_window(std::string_view start) {
  lzma_stream stream{};
  const std::unique_ptr<lzma_stream, decltype(&lzma_end)> end{&stream, lzma_end};
  if (lzma_stream_decoder(&stream, 1, 0) != LZMA_OK) return 0;
  stream.next_in = reinterpret_cast<const std::uint8_t*>(start.data());
  stream.avail_in = start.size();
  return lzma_code(&stream, LZMA_RUN) == LZMA_MEMLIMIT_ERROR ? lzma_memusage(&stream) : 0;
}

/// Likewise. A decoder that has read the header has asked for its window, but has not yet touched it.
inline std::size_t zstd_window(std::string_view start) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> decoder{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::array<char, 1> first{};
  ZSTD_inBuffer in{start.data(), start.size(), 0};
  ZSTD_outBuffer out{first.data(), first.size(), 0};
  // A frame of notes, with no contents, may come first.
  while (decoder && ZSTD_decompressStream(decoder.get(), &out, &in) == 0 && out.pos == 0 && in.pos != in.size) {
  }
  return ZSTD_sizeof_DCtx(decoder.get());
}

/// Takes a window out of the arena for good, since a file is read again when a sort holds all that is free. Files are
/// read one at a time, so the largest window serves them all.
inline void make_room_for(std::size_t window, std::string_view file, Context& context,
                          std::string_view task = "decompress") {
  window += context.library_bytes;
  const std::size_t kept = context.budget.usable() - context.arena.limit();
  if (window <= kept) return;
  const std::size_t in_use = context.arena.limit() - context.arena.available();
  context.budget.require(least_import_bytes(1) + in_use + window, fmt::format("to {} {}", task, file));
  context.arena = context.arena.part(context.budget.usable() - in_use - window);
}

inline bool starts_as_zip(std::string_view bytes) { return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"); }

class Archive {
 public:
  Archive(const fs::path& path, Context& context)
      : start_{first_bytes_of(path, 2_KiB)}, input_{path, context}, entry_{.file = path, .name = path.string()} {
    archive* const reader = reader_.get();
    if (reader == nullptr) throw std::bad_alloc{};
    if (start_.starts_with("PK\3\4")) {
      archive_read_support_format_zip_seekable(reader);
      archive_read_set_seek_callback(reader, on_seek);
    } else if (starts_as_zip(start_)) {
      archive_read_support_format_zip_streamable(reader);  // The other takes an empty zip for none.
    } else {
      if (start_.starts_with("\x1F\x8B")) gzip_.emplace(context.arena);
      for (const auto support :
           {archive_read_support_filter_bzip2, archive_read_support_filter_xz, archive_read_support_filter_zstd,
            archive_read_support_format_tar, archive_read_support_format_raw, archive_read_support_format_empty})
        support(reader);
      // So it reads on past a tar's end, to the compression's checksum.
      archive_read_set_format_option(reader, "tar", "read_concatenated_archives", "1");
      input_.expect(input_.size());
    }
    const int status = archive_read_open(reader, this, nullptr, on_read, nullptr);
    if (status != ARCHIVE_OK && starts_as_zip(start_) && !failure_)
      throw Error{fmt::format("{} is cut short: its zip directory is missing", entry_.name), "copy or make it again"};
    check(status);
  }
  Archive(const Archive&) = delete;  // The library points at it.
  Archive& operator=(const Archive&) = delete;

  /// Goes to the next file or link, past folders and hidden files. False at the end.
  bool next_file() {
    const Utf8Names names;
    for (archive_entry* header = nullptr;;) {
      entry_ = {.file = entry_.file, .name = entry_.file.string()};
      const int status = archive_read_next_header(reader_.get(), &header);
      directory_bytes_.reset();
      if (status == ARCHIVE_EOF && !failure_) return false;
      check(status == ARCHIVE_WARN && !is(ARCHIVE_FORMAT_ZIP) ? ARCHIVE_OK
                                                              : status);  // Of a tar's owners and the like.
      entry_.window = window_of(static_cast<std::uint64_t>(archive_entry_size(header)));
      if (!has_members() || take_member(header)) return true;
    }
  }

  /// Whether it is a zip or a tar. Ask after next_file().
  [[nodiscard]] bool has_members() const { return is(ARCHIVE_FORMAT_ZIP) || is(ARCHIVE_FORMAT_TAR); }
  /// Whether damage to it is noticed.
  [[nodiscard]] bool is_checked() const { return gzip_ || filter() != ARCHIVE_FILTER_NONE || has_members(); }
  /// Only a member's size is known.
  [[nodiscard]] const Entry& entry() const { return entry_; }
  /// For a link, the member that it leads to. Otherwise empty.
  [[nodiscard]] const fs::path& link() const { return link_; }

  /// Returns how many bytes of the present file it wrote: all, unless the file ends. Its checksum is checked there.
  std::size_t read(std::span<std::byte> into) {
    if (std::exchange(unread_zip_member_, false)) input_.expect(entry_.bytes);
    const la_ssize_t count = archive_read_data(reader_.get(), into.data(), into.size());
    check(static_cast<int>(std::min<la_ssize_t>(count, ARCHIVE_OK)));
    return static_cast<std::size_t>(count);
  }

 private:
  static constexpr std::size_t longest_directory = 256_KiB;  // The library holds it, outside the arena.
  static constexpr std::uint64_t best_deflate_ratio = 1032;

  /// The library gives names in the thread's encoding, and in the default one it would give only those in ASCII.
  class Utf8Names {
   public:
    Utf8Names() = default;
    Utf8Names(const Utf8Names&) = delete;
    Utf8Names& operator=(const Utf8Names&) = delete;
    ~Utf8Names() {
      ::uselocale(before_);
      if (utf8_ != nullptr) ::freelocale(utf8_);
    }

   private:
    locale_t utf8_ = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    locale_t before_ = ::uselocale(utf8_);
  };

  [[nodiscard]] bool is(int format) const {
    return (archive_format(reader_.get()) & ARCHIVE_FORMAT_BASE_MASK) == format;
  }
  [[nodiscard]] int filter() const { return archive_filter_code(reader_.get(), 0); }

  [[nodiscard]] bool is_zipped_by(std::string_view method) const {
    return std::string_view{archive_format_name(reader_.get())}.find(method) != std::string_view::npos;
  }

  [[nodiscard]] std::size_t window_of(std::uint64_t bytes) const {
    if (filter() == ARCHIVE_FILTER_BZIP2) return bzip2_window;
    if (filter() == ARCHIVE_FILTER_XZ) return xz_window(start_);
    if (filter() == ARCHIVE_FILTER_ZSTD) return zstd_window(start_);
    if (!is(ARCHIVE_FORMAT_ZIP) || is_zipped_by("uncompressed") || is_zipped_by("deflation")) return 0;
    // The library does not tell a member's window, so this is that of each method's strongest setting.
    return is_zipped_by("bzip") ? 4 * std::min(bytes + 1, bzip2_window / 4) : std::min(bytes + 1, 64_MiB);
  }

  bool take_member(archive_entry* header) {
    const char* const name = archive_entry_pathname(header);
    if (name == nullptr) throw damaged_input(entry_.name, "a file in it has no name");
    const fs::path member = inside(name);
    link_.clear();
    if (const char* const target = archive_entry_hardlink(header)) link_ = inside(target);
    if (const char* const target = archive_entry_symlink(header))
      link_ = (member.parent_path() / target).lexically_normal();
    if (link_.empty() && archive_entry_filetype(header) != AE_IFREG) {
      if (!is(ARCHIVE_FORMAT_ZIP) || archive_entry_size(header) == 0) return false;
      throw damaged_input(entry_.name, "a folder in it has the contents of a file");
    }
    if (!member.has_filename() || member.filename().string().starts_with('.') || *member.begin() == "__MACOSX")
      return false;

    entry_.member = member.string();
    entry_.name = fmt::format("{} in {}", entry_.member, entry_.file.string());
    entry_.bytes = static_cast<std::uint64_t>(archive_entry_size(header));
    unread_zip_member_ = is(ARCHIVE_FORMAT_ZIP);
    if (unread_zip_member_ && entry_.window == 0 && entry_.bytes / best_deflate_ratio > input_.size())
      throw damaged_input(entry_.name, fmt::format("{} bytes cannot hold {}", input_.size(), entry_.bytes));
    return true;
  }

  /// As tar does, it drops a slash in front.
  static fs::path inside(const char* name) { return fs::path{name}.relative_path().lexically_normal(); }

  void check(int status) const {
    if (failure_) std::rethrow_exception(failure_);
    if (status == ARCHIVE_OK) return;
    const char* const reason = archive_error_string(reader_.get());
    const std::string_view line{reason != nullptr ? reason : "it ends too soon"};
    throw Error{fmt::format("{} is damaged, or packed in a way that cannot be read ({})", entry_.name,
                            line.substr(0, line.find('\n'))),
                "copy it again, or unpack it first"};
  }

  std::span<const std::byte> next_block() {
    if (gzip_) {
      if (const auto block = gzip_->next(input_)) return *block;
      throw damaged_input(entry_.file.string(), "it cannot be decompressed to its end");
    }
    const auto block = input_.next();
    if (directory_bytes_) *directory_bytes_ += block.size();
    if (directory_bytes_ > longest_directory && starts_as_zip(start_))
      throw Error{fmt::format("{} holds thousands of files", entry_.name), "pack only the graph's, or unpack it first"};
    return block;
  }

  /// An exception must not pass through the library, so it waits for check().
  static la_ssize_t on_read(archive* /*reader*/, void* owner, const void** data) {
    Archive& self = *static_cast<Archive*>(owner);
    try {
      const auto block = self.next_block();
      *data = block.data();
      return std::ssize(block);
    } catch (...) {
      if (!self.failure_) self.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  static la_int64_t on_seek(archive* /*reader*/, void* owner, la_int64_t offset, int whence) {
    return static_cast<Archive*>(owner)->input_.seek(offset, whence);
  }

  std::string start_;
  ArchiveInput input_;
  std::optional<Gzip> gzip_;
  Entry entry_;
  fs::path link_;
  std::optional<std::size_t> directory_bytes_ = 0;  // Read before the first member.
  bool unread_zip_member_ = false;
  std::exception_ptr failure_;
  std::unique_ptr<archive, decltype(&archive_read_free)> reader_{archive_read_new(), archive_read_free};
};

/// Its files. It is read in memory of its own, because they say what budget the import needs.
inline std::vector<Entry> members_of_zip(const fs::path& path) {
  Context probe{Budget{1_MiB, false}, 1};
  std::vector<Entry> members;
  for (Archive zip{path, probe}; zip.next_file();) members.push_back(zip.entry());
  return members;
}

}  // namespace capsule::detail
