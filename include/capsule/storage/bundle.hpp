// A bundle is a folder of named, shaped, checksummed columns with a text manifest. Stores, plans and checkpoints
// are all bundles, so all are versioned, verified and replaced atomically in the same way. See docs/formats.md.
//
// Files never change, so bundles share them by hard link. A column that has been extended lies in several, its parts.
// Pages are hashed by their place in the column, so neither a reader nor the fingerprint can tell where they were cut.
#pragma once

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <functional>
#include <iomanip>
#include <map>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/float16.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/hash.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

static_assert(std::endian::native == std::endian::little, "capsule's files are little-endian");

struct BundleKind {
  std::string_view name;
  unsigned version;
  std::string_view remedy;  // For one that is missing or damaged.
};

template <class T>
std::string element_name() {
  const char kind = std::is_floating_point_v<T> || std::is_same_v<T, Float16> ? 'f'
                    : std::is_signed_v<T>                                     ? 'i'
                    : std::is_integral_v<T>                                   ? 'u'
                                                                              : 'r';
  return fmt::format("{}{}", kind, sizeof(T));
}

/// One file of a column. The next part may begin at its last page, which was not full, and then replaces that page.
struct ColumnPart {
  std::uint64_t first_page = 0;
  std::uint64_t pages = 0;
  std::uint64_t digest = 0;

  [[nodiscard]] std::string file(std::string_view column) const {
    return first_page == 0 ? std::string{column} : fmt::format("{}@{}", column, first_page);
  }
};

struct ColumnInfo {
  std::string element;  // A kind and a size in bytes, as in NumPy: "f4".
  std::uint64_t rows = 0;
  std::uint64_t width = 1;
  std::uint64_t bytes = 0;
  std::uint64_t digest = 0;
  std::vector<ColumnPart> parts{};

  /// Of a column of numbers.
  [[nodiscard]] std::size_t row_bytes() const { return static_cast<std::size_t>(element.back() - '0') * width; }
};

class Bundle {
 public:
  /// Checks the manifest and the size of every file, and reads no data.
  Bundle(fs::path path, BundleKind kind) : path_{std::move(path)}, kind_{kind} {
    parse(read_manifest());
    for (const auto& [name, column] : columns_) {
      for (const ColumnPart& part : column.parts) {
        check_size(path_ / part.file(name), part.pages * page_bytes);
        check_size(PagedFile::sums_path(path_ / part.file(name)), part.pages * sizeof(std::uint64_t));
      }
    }
  }

  /// The column that a file of this name would belong to, as a part or as the hashes of one.
  static std::string column_of(const fs::path& file) {
    const std::string name = (file.extension() == ".sum" ? file.stem() : file.filename()).string();
    const std::size_t mark = name.find_last_not_of("0123456789");
    return mark != std::string::npos && mark + 1 != name.size() && name[mark] == '@' ? name.substr(0, mark) : name;
  }

  /// Whether the folder claims to be a bundle of this kind, whole or not.
  static bool is_at(const fs::path& path, BundleKind kind) {
    std::ifstream manifest{path / "manifest"};
    std::string magic;
    std::string name;
    return manifest >> std::setw(16) >> magic >> std::setw(16) >> name && magic == "capsule" && name == kind.name;
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

  /// A hash of everything in the bundle, but for how its columns are cut into parts.
  [[nodiscard]] std::uint64_t fingerprint() const { return fingerprint_; }

  [[nodiscard]] const std::map<std::string, ColumnInfo, std::less<>>& columns() const { return columns_; }
  [[nodiscard, gnu::noinline]] bool has(std::string_view name) const {
    return columns_.contains(name) || attributes_.contains(name);
  }
  [[nodiscard, gnu::noinline]] const ColumnInfo& column(std::string_view name) const { return find(columns_, name); }
  [[nodiscard]] const std::map<std::string, std::string, std::less<>>& attributes() const { return attributes_; }
  [[nodiscard]] const std::string& text(std::string_view name) const { return find(attributes_, name); }

  template <class T>
  [[nodiscard, gnu::noinline]] T number(std::string_view name) const {
    const std::string& digits = text(name);
    T value{};
    if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc{}) {
      throw damaged(fmt::format("its '{}' is not a number", name));
    }
    return value;
  }

  [[nodiscard]] std::uint64_t bytes() const {
    std::uint64_t total = 0;
    for (const auto& [name, column] : columns_) total += column.bytes;
    return total;
  }

  [[nodiscard, gnu::noinline]] Extent open(std::string_view name, Context& context) const {
    Extent extent{{}, 0, column(name).bytes};
    for (const ColumnPart& part : column(name).parts) {
      extent.file = PagedFile::open(path_ / part.file(name), std::string{kind_.remedy}, context)
                        .continuing(extent.file, part.first_page);
    }
    if (read_manifest() != manifest_) {
      throw Error{fmt::format("{} was replaced while it was in use", path_.string()), "open it again"};
    }
    return extent;
  }

  /// From here on, this copy shows only the first rows of a column of numbers, if it has that column.
  void shorten(std::string_view name, std::uint64_t rows) {
    const auto found = columns_.find(name);
    if (found == columns_.end()) return;
    found->second.rows = rows;
    found->second.bytes = rows * found->second.row_bytes();
  }

  /// Checks a column's files of hashes against the manifest, which tells damage to them from damage to the data.
  void check_sums(std::string_view name) const {
    for (const ColumnPart& part : column(name).parts) {
      if (digest_from(0, name, part) == part.digest) continue;
      throw damaged(
          fmt::format("{} does not match the manifest", PagedFile::sums_path(path_ / part.file(name)).string()));
    }
  }

  /// The sum of the hashes that a part has for the column's pages from `page` on.
  [[nodiscard]] std::uint64_t digest_from(std::uint64_t page, std::string_view name, const ColumnPart& part) const {
    const File sums = File::open(PagedFile::sums_path(path_ / part.file(name)));
    std::vector<std::uint64_t> hashes(8192);
    std::uint64_t digest = 0;
    for (std::uint64_t done = minus_or_zero(page, part.first_page); done < part.pages; done += hashes.size()) {
      const auto piece = std::span{hashes}.first(std::min(hashes.size(), part.pages - done));
      sums.read(done * sizeof digest, std::as_writable_bytes(piece));
      for (const std::uint64_t page_hash : piece) digest += page_hash;
    }
    return digest;
  }

 private:
  [[nodiscard]] Error damaged(std::string_view how) const {
    return {fmt::format("the {} {} is damaged: {}", kind_.name, path_.string(), how), kind_.remedy};
  }

  template <class Map>
  [[nodiscard]] const typename Map::mapped_type& find(const Map& map, std::string_view name) const {
    const auto found = map.find(name);
    if (found == map.end()) throw damaged(fmt::format("it has no '{}'", name));
    return found->second;
  }

  [[nodiscard]] std::string read_manifest() const {
    if (!is_at(path_, kind_)) {
      std::error_code ignored;
      const char* const why = fs::exists(path_, ignored) ? "it has no readable manifest of one" : "nothing is there";
      throw Error{fmt::format("{} is not a capsule {}: {}", path_.string(), kind_.name, why),
                  fmt::format("check the path, or {}", kind_.remedy)};
    }
    const File file = File::open(path_ / "manifest");
    if (file.size() > 16_MiB) throw damaged("its manifest is far too large");
    std::string text(file.size(), '\0');
    file.read(0, std::as_writable_bytes(std::span{text}));
    return text;
  }

  void parse(std::string manifest) {
    manifest_ = std::move(manifest);
    std::istringstream words{manifest_};
    std::string word;
    unsigned version = 0;
    words >> word >> word >> version;
    if (version > kind_.version) {
      throw Error{fmt::format("the {} {} has format version {}, and this capsule reads up to {}", kind_.name,
                              path_.string(), version, kind_.version),
                  "upgrade capsule"};
    }
    const std::string_view body = std::string_view{manifest_}.substr(0, manifest_.rfind("checksum "));
    if (manifest_.substr(body.size()) != fmt::format("checksum {}\n", hash(body))) {
      throw damaged("its manifest does not match its checksum");
    }
    std::string_view contents = body;
    for (std::string name; words >> word >> name && word != "checksum";) {
      if (word == "part") {
        contents = contents.substr(0, body.rfind('\n', static_cast<std::size_t>(words.tellg())) + 1);
        ColumnPart& part = columns_[name].parts.emplace_back();
        words >> part.first_page >> part.pages >> part.digest;
      } else if (word == "column") {
        ColumnInfo& column = columns_[name];
        words >> column.element >> column.rows >> column.width >> column.bytes >> column.digest;
      } else {
        words >> std::quoted(attributes_[name]);
      }
    }
    fingerprint_ = hash(contents);
    for (auto& [name, column] : columns_) {
      if (column.parts.empty()) column.parts.push_back({0, divide_up(column.bytes, page_bytes), column.digest});
    }
  }

  void check_size(const fs::path& file, std::uint64_t expected) const {
    std::error_code missing;
    const std::uint64_t found = fs::file_size(file, missing);
    if (missing) throw damaged(fmt::format("{} is missing", file.string()));
    if (found != expected) throw damaged(fmt::format("{} has {} bytes, not {}", file.string(), found, expected));
  }

  fs::path path_;
  BundleKind kind_;
  std::string manifest_;
  std::uint64_t fingerprint_ = 0;
  std::map<std::string, ColumnInfo, std::less<>> columns_;
  std::map<std::string, std::string, std::less<>> attributes_;
};

/// Nothing appears at `path` before publish(). Names are single words.
class BundleWriter {
 public:
  BundleWriter(const fs::path& path, BundleKind kind, Context& context)
      : kind_{kind}, context_{&context}, draft_{path} {
    make_folders(draft_.path());
  }

  /// A file to fill and hand to add().
  [[nodiscard]] PagedFile create(std::string_view name) const {
    return files_[std::string{name}] = PagedFile::create(draft_.path() / name, *context_);
  }

  /// Goes on with another bundle's column, or begins it if that has none. Append the new rows, and hand to add() what
  /// finish() returns, which is the whole column. The bundle's format version must be one that has parts.
  ///
  /// The old parts are shared, up to the first that is no larger than those after it together. The rest are copied to
  /// the start of the new one. So n pages have about log2(n) parts at most, and a page is copied about as often.
  [[nodiscard]] Appender extend(const Bundle& other, std::string_view name) {
    return extend(other, name, context_->stream_bytes());
  }

  [[nodiscard, gnu::noinline]] Appender extend(const Bundle& other, std::string_view name, std::size_t buffer_bytes) {
    if (!other.columns().contains(name)) return {create(name), 0, buffer_bytes};
    const ColumnInfo& column = other.column(name);
    const std::uint64_t full_pages = column.bytes / page_bytes;
    Shared& shared = shared_[std::string{name}];
    for (std::size_t next = 1; const ColumnPart& part : column.parts) {
      const std::uint64_t end =
          next < column.parts.size() ? std::min(column.parts[next++].first_page, full_pages) : full_pages;
      if (end - shared.pages <= full_pages - end) break;
      link(other, part.file(name), part.file(name));
      shared.parts.push_back(part);
      shared.digest += part.digest - other.digest_from(end, name, part);
      shared.pages = end;
    }
    const Extent old = other.open(name, *context_);
    const std::uint64_t begin = shared.pages * page_bytes;
    PagedFile file = create(ColumnPart{shared.pages}.file(name));
    if (begin != 0) file = std::move(file).continuing(old.file, shared.pages);
    Appender rows = Appender::resume(file, begin, buffer_bytes);
    for (Scanner rest{old.part(begin, old.bytes - begin), buffer_bytes}; !rest.done();)
      rows.append(rest.next<std::byte>());
    return rows;
  }

  /// In place of add(), after create(). Its disk is free once the caller has dropped the file too.
  void discard(std::string_view name) const {
    files_.erase(std::string{name});
    for (const fs::path& file : {draft_.path() / name, PagedFile::sums_path(draft_.path() / name)}) {
      if (std::error_code failure; !fs::remove(file, failure)) throw system_error("remove", file, failure.value());
    }
  }

  /// For a writer of thousands of columns. A disk budget no longer counts those so far.
  void close_files() const { files_.clear(); }

  [[nodiscard]] fs::path draft_path() const { return draft_.path(); }

  /// Records a filled file as a column of rows of `width` elements.
  template <class T>
  void add(std::string_view name, const Extent& filled, std::uint64_t width = 1) {
    const std::uint64_t rows = width == 0 ? 0 : filled.bytes / sizeof(T) / width;
    record(name, filled, {element_name<std::remove_const_t<T>>(), rows, width});
  }

  /// As add(), with the elements and width of another column.
  void add_like(std::string_view name, const Extent& filled, const ColumnInfo& like) {
    record(name, filled, {like.element, filled.bytes / like.row_bytes(), like.width});
  }

  /// Takes over another bundle's column, if it has it. Columns never change, so the two share its files if they can.
  void keep(const Bundle& other, std::string_view name) { keep_as(name, other, name); }

  void keep_as(std::string_view name, const Bundle& other, std::string_view its_name) {
    if (!other.columns().contains(its_name)) return;
    for (const ColumnPart& part : other.column(its_name).parts) link(other, part.file(its_name), part.file(name));
    columns_[std::string{name}] = other.column(its_name);
  }

  [[nodiscard]] bool has(std::string_view column) const { return columns_.contains(column); }

  void keep_attributes(const Bundle& other) {
    attributes_.insert(other.attributes().begin(), other.attributes().end());
  }
  void unset(const std::string& name) { attributes_.erase(name); }

  template <class T>
  void write(std::string_view name, std::span<T> elements, std::uint64_t width = 1) {
    Appender column{create(name), 0, std::min(Context::smallest_stream_bytes, elements.size_bytes())};
    column.append(elements);
    add<T>(name, column.finish(), width);
  }

  template <class T>
  void set(const std::string& name, const T& value) {
    attributes_[name] = fmt::format("{}", value);
  }

  void publish() const { publish_as(kind_.version); }

  /// For one that an earlier release can read.
  void publish_as(unsigned version) const {
    write_manifest(version);
    context_->check_stop();
    draft_.publish();
  }

  /// The columns so far, to be read before it is published. Those that are not open by then cannot be.
  [[nodiscard]] Bundle so_far() const {
    write_manifest(kind_.version);
    return {draft_.path(), kind_};
  }

 private:
  /// The first pages of an extended column.
  struct Shared {
    std::vector<ColumnPart> parts;
    std::uint64_t pages = 0;
    std::uint64_t digest = 0;
  };

  void write_manifest(unsigned version) const {
    std::ostringstream lines;
    lines << fmt::format("capsule {} {}\n", kind_.name, version);
    for (const auto& [name, value] : attributes_) lines << "attribute " << name << ' ' << std::quoted(value) << '\n';
    for (const auto& [name, column] : columns_) {
      lines << fmt::format("column {} {} {} {} {} {}\n", name, column.element, column.rows, column.width, column.bytes,
                           column.digest);
    }
    for (const auto& [name, column] : columns_) {
      if (column.parts.size() == 1) continue;
      for (const ColumnPart& part : column.parts)
        lines << fmt::format("part {} {} {} {}\n", name, part.first_page, part.pages, part.digest);
    }
    const std::string text = fmt::format("{}checksum {}\n", lines.str(), hash(lines.str()));
    std::error_code absent;
    fs::remove(draft_.path() / "manifest", absent);
    const File manifest = File::create(draft_.path() / "manifest");
    manifest.write(0, std::as_bytes(std::span{text}));
    manifest.sync();
  }

  void link(const Bundle& other, const fs::path& its_part, const fs::path& part) const {
    const std::pair data{other.path() / its_part, draft_.path() / part};
    for (const auto& [from, to] : {data, {PagedFile::sums_path(data.first), PagedFile::sums_path(data.second)}}) {
      std::error_code failure;
      fs::create_hard_link(from, to, failure);
      if (!failure) continue;
      if (!fs::copy_file(from, to, failure)) throw system_error("copy", from, failure.value());
      File::open(to).sync();
    }
  }

  [[gnu::noinline]] void record(std::string_view name, const Extent& filled, ColumnInfo column) {
    filled.file.sync();
    const Shared& shared = shared_[std::string{name}];
    column.bytes = filled.bytes;
    column.digest = shared.digest + filled.file.digest();
    column.parts = shared.parts;
    column.parts.push_back({shared.pages, divide_up(filled.bytes, page_bytes) - shared.pages, filled.file.digest()});
    columns_[std::string{name}] = std::move(column);
  }

  BundleKind kind_;
  Context* context_;
  Draft draft_;
  mutable std::map<std::string, PagedFile> files_;  // Open, so that the disk budget counts them.
  std::map<std::string, ColumnInfo, std::less<>> columns_;
  std::map<std::string, Shared> shared_;
  std::map<std::string, std::string> attributes_;
};

}  // namespace capsule::detail
