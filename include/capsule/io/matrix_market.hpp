// Edges as a Matrix Market coordinate file. Entry (u, v) is an edge from node u - 1 to node v - 1.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/io/chunker.hpp>
#include <capsule/io/line_reader.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/io/source.hpp>

namespace capsule::detail {

class MatrixMarketEdges {
 public:
  static bool is_named(const fs::path& path) {
    const std::string name = lower_case(path.filename().string());
    return name.ends_with(".mtx") || name.ends_with(".mtx.gz");
  }

  MatrixMarketEdges(fs::path path, std::size_t nodes) : path_{std::move(path)} {
    LineProbe probe{path_, ' '};
    header_ = read_header(probe.lines);
    if (std::cmp_not_equal(header_.rows, nodes) || header_.columns != header_.rows) {
      throw probe.lines.error(
          fmt::format("the matrix is {} x {}, and the features have {} rows", header_.rows, header_.columns, nodes),
          "give the matrix a row and a column for each node");
    }
  }

  [[nodiscard]] std::string name() const { return path_.string(); }
  [[nodiscard]] std::uint64_t size() const {
    return static_cast<std::uint64_t>(header_.entries) * (header_.mirrored ? 2 : 1);
  }

  void read(const EdgeSink& sink, Context& context) const {
    LineReader lines{path_, ' ', context};
    read_header(lines);
    EdgeChunker out{sink, context.arena};
    std::int64_t found = 0;
    bool weighted = false;
    for (; next_entry(lines); ++found) {
      const std::int64_t source = node(lines);
      const std::int64_t target = node(lines);
      for (int value = 0; value < header_.values; ++value) weighted = lines.real() != 1 || weighted;
      lines.expect_end("give each entry what the first line declares");
      out.push(source, target);
      if (header_.mirrored && source != target) out.push(target, source);
    }
    out.flush();
    if (found != header_.entries) {
      throw damaged_input(name(), fmt::format("it has {} entries, and its header says {}", found, header_.entries));
    }
    if (weighted) context.notice(weights_not_kept);
  }

 private:
  struct Header {
    int values = 0;  // In each entry.
    bool mirrored = false;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::int64_t entries = 0;
  };

  static bool next_entry(LineReader& lines) {
    while (lines.next_line()) {
      if (!lines.rest().starts_with('%')) return true;
    }
    return false;
  }

  static Header read_header(LineReader& lines) {
    lines.next_line();
    const auto word = [&](std::initializer_list<std::string_view> allowed) {
      std::string found = lines.has_field() ? lower_case(lines.field()) : "";
      if (std::ranges::count(allowed, found) != 0) return found;
      throw lines.error(fmt::format("'{:.40}' is not of the banner of a sparse Matrix Market file", found),
                        "begin with a line like '%%MatrixMarket matrix coordinate pattern general'");
    };
    word({"%%matrixmarket", "%matrixmarket"});
    word({"matrix"});
    word({"coordinate"});
    const std::string kind = word({"pattern", "real", "double", "integer", "unsigned-integer", "complex"});
    Header header{.values = kind == "pattern"   ? 0
                            : kind == "complex" ? 2
                                                : 1,
                  .mirrored = word({"general", "symmetric", "skew-symmetric", "hermitian"}) != "general"};
    next_entry(lines);
    for (std::int64_t* const size : {&header.rows, &header.columns, &header.entries}) *size = lines.integer();
    if (header.entries < 0) throw lines.error("the count of entries is negative", "give rows, columns and entries");
    return header;
  }

  [[nodiscard]] std::int64_t node(LineReader& lines) const {
    const std::int64_t index = lines.integer();
    if (index >= 1 && index <= header_.rows) return index - 1;
    throw lines.error(fmt::format("the matrix has no row or column {}", index),
                      fmt::format("count them from 1 to {}", header_.rows));
  }

  fs::path path_;
  Header header_;
};

}  // namespace capsule::detail
