// The directory of a zip file, ZIP64 included. Every size and offset in it is checked against the file's size.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

struct ZipMember {
  std::string name;
  Entry entry;
};

class ZipReader {
 public:
  explicit ZipReader(const fs::path& path) : file_{File::open(path)}, size_{file_.size()} {}

  [[nodiscard]] std::vector<ZipMember> members() const {
    const Directory directory = read_directory();
    std::vector<ZipMember> members;
    for (std::string_view rest = directory.records; !rest.empty();) {
      if (!rest.starts_with("PK\1\2")) throw damaged();
      const std::string_view name = field(rest, 46, number(rest, 28, 2));
      const std::string_view extras = field(rest, 46 + name.size(), number(rest, 30, 2));
      members.push_back({std::string{name}, entry_of(rest, name, extras)});
      rest.remove_prefix(field(rest, 0, 46 + name.size() + extras.size() + number(rest, 32, 2)).size());
    }
    if (members.size() != directory.count) throw damaged();
    return members;
  }

 private:
  struct Directory {
    std::string records;
    std::uint64_t count = 0;
  };

  static constexpr std::size_t longest_directory = 256_KiB;
  static constexpr std::uint64_t best_deflate_ratio = 1032;

  [[nodiscard]] Error damaged() const { return damaged_input(file_.path().string(), "its zip directory is not valid"); }

  [[nodiscard]] std::string_view field(std::string_view record, std::size_t at, std::size_t bytes) const {
    if (at + bytes > record.size()) throw damaged();
    return record.substr(at, bytes);
  }

  [[nodiscard]] std::uint64_t number(std::string_view record, std::size_t at, std::size_t bytes) const {
    std::uint64_t value = 0;
    std::ranges::copy(field(record, at, bytes), reinterpret_cast<char*>(&value));
    return value;
  }

  void check_inside(std::uint64_t offset, std::uint64_t bytes) const {
    if (offset > size_ || bytes > size_ - offset) throw damaged();
  }

  [[nodiscard]] std::string read(std::uint64_t offset, std::size_t bytes) const {
    check_inside(offset, bytes);
    std::string record(bytes, '\0');
    file_.read(offset, std::as_writable_bytes(std::span{record}));
    return record;
  }

  [[nodiscard]] Directory read_directory() const {
    constexpr std::size_t end_bytes = 22;
    constexpr std::size_t locator_bytes = 20;
    const std::size_t tail_bytes = std::min(size_, locator_bytes + end_bytes + 64_KiB);  // A comment may follow.
    const std::string tail = read(size_ - tail_bytes, tail_bytes);
    const std::size_t end = tail.rfind("PK\5\6", minus_or_zero(tail_bytes, end_bytes));
    if (end == std::string::npos) {
      throw Error{fmt::format("{} is cut short: its zip directory is missing", file_.path().string()),
                  "copy or make it again"};
    }
    std::uint64_t count = number(tail, end + 10, 2);
    std::uint64_t bytes = number(tail, end + 12, 4);
    std::uint64_t offset = number(tail, end + 16, 4);
    if (end >= locator_bytes && field(tail, end - locator_bytes, 4) == "PK\6\7") {
      const std::string end64 = read(number(tail, end - locator_bytes + 8, 8), 56);
      if (!end64.starts_with("PK\6\6")) throw damaged();
      count = number(end64, 32, 8);
      bytes = number(end64, 40, 8);
      offset = number(end64, 48, 8);
    }
    check_inside(offset, bytes);
    if (bytes > longest_directory) {
      throw Error{fmt::format("{} holds thousands of files", file_.path().string()), "save only the graph's arrays"};
    }
    return {read(offset, bytes), count};
  }

  [[nodiscard]] std::string_view zip64_values(std::string_view extras) const {
    while (extras.size() >= 4) {
      const std::string_view values = field(extras, 4, number(extras, 2, 2));
      if (number(extras, 0, 2) == 1) return values;
      extras.remove_prefix(4 + values.size());
    }
    return {};
  }

  [[nodiscard]] Entry entry_of(std::string_view record, std::string_view name, std::string_view extras) const {
    // A number that 32 bits cannot hold is all ones there, and is next in the ZIP64 field.
    auto wide = [&, values = zip64_values(extras), taken = std::size_t{0}](std::size_t at) mutable {
      const std::uint64_t narrow = number(record, at, 4);
      return narrow != 0xFFFFFFFFU ? narrow : number(values, std::exchange(taken, taken + 8), 8);
    };
    Entry entry{.file = file_.path(), .name = fmt::format("{} in {}", name, file_.path().string())};
    entry.bytes = wide(24);
    entry.stored_bytes = wide(20);
    const std::uint64_t header_offset = wide(42);
    entry.crc = static_cast<std::uint32_t>(number(record, 16, 4));

    const std::uint64_t method = number(record, 10, 2);
    const bool encrypted = (number(record, 8, 2) & 1U) != 0;
    entry.deflated = method == Z_DEFLATED;
    if (encrypted || (method != 0 && !entry.deflated)) {
      throw Error{fmt::format("{} is encrypted, or compressed by another method than deflate", entry.name),
                  "unzip the file and import the folder"};
    }

    // No checksum covers a name, and a damaged one would hide an array; but the member's own header repeats it.
    const std::string header = read(header_offset, 30 + name.size());
    if (!header.starts_with("PK\3\4") || !header.ends_with(name) || number(header, 26, 2) != name.size())
      throw damaged();
    entry.offset = header_offset + header.size() + number(header, 28, 2);
    check_inside(entry.offset, entry.stored_bytes);
    if (entry.deflated ? entry.bytes / best_deflate_ratio > entry.stored_bytes : entry.bytes != entry.stored_bytes) {
      throw damaged_input(entry.name, fmt::format("{} bytes cannot hold {}", entry.stored_bytes, entry.bytes));
    }
    return entry;
  }

  File file_;
  std::uint64_t size_;
};

}  // namespace capsule::detail
