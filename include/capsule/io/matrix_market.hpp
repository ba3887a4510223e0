// Edges as a Matrix Market coordinate file. Entry (u, v) is an edge from node u - 1 to node v - 1.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/graph/graph.hpp>
#include <capsule/io/chunker.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

class MatrixMarketEdges {
 public:
  static bool is_named(const fs::path& path) { return has_ending(path, ".mtx"); }

  explicit MatrixMarketEdges(const fs::path& path) : file_{.path = path, .dialect = {' '}, .written_by_program = true} {
    const TextHead head{path};
    RowCursor rows{head.text(), file_.dialect};
    try {
      read_banner(head.text().substr(0, head.text().find_first_of("\r\n")));
      expect_numbers(rows.next() ? rows.row() : Row{}, 3, "give rows, columns and entries");
      const auto count = [&](std::size_t i) { return static_cast<std::uint64_t>(integer_in(rows.row()[i])); };
      if (std::max(count(0), count(1)) > most_nodes || count(0) != count(1)) {
        throw RowFault{fmt::format("the matrix is {} x {}", rows.row()[0], rows.row()[1]),
                       "give it a row and a column for each node"};
      }
      nodes_ = count(0);
      entries_ = count(2);
      // An entry takes four bytes or more, and deflate packs 1,032 into one at best.
      if (entries_ / 1032 > Entry::whole_file(path).bytes)
        throw RowFault{fmt::format("the file is too short for {} entries", rows.row()[2]), "copy or make it again"};
    } catch (const RowFault& fault) {
      throw fault.at(path, std::max<std::uint64_t>(rows.line(), 1));
    }
    file_.skipped_bytes = head.text().size() - rows.rest().size();
    file_.skipped_lines = rows.lines_passed();
  }

  [[nodiscard]] std::string name() const { return file_.name(); }
  [[nodiscard]] std::size_t nodes() const { return nodes_; }
  [[nodiscard]] std::uint64_t size() const { return entries_ * (mirror_ != 0 ? 2 : 1); }
  [[nodiscard]] bool weighted() const { return values_ == 1; }

  void read(const EdgeSink& sink, Context& context) const {
    if (values_ == 2) context.notice(fmt::format("{} has complex values, which are not kept", name()));
    struct Triple {
      NodeId source, target;
      float weight;
    };
    const auto parse = [&](const RowCursor& cursor, Parsed& out) {
      const Row row = cursor.row();
      expect_numbers(row, 2 + values_, "give each entry what the first line declares");
      out.values.push(Triple{node_in(row[0]), node_in(row[1]), weighted() ? static_cast<float>(real_in(row[2])) : 1});
      return true;
    };
    EdgeChunker out{sink, context.arena, weighted()};
    std::uint64_t found = 0;
    scan_text(file_, context, context.pool.threads(), parse, [&](const Parsed& parsed) {
      for (const auto [source, target, weight] : parsed.values.view<Triple>()) {
        out.push(source, target, weight);
        if (mirror_ != 0 && source != target) out.push(target, source, mirror_ * weight);
      }
      found += parsed.rows;
    });
    out.flush();
    if (found != entries_)
      throw damaged_input(name(), fmt::format("it has {} entries, and its header says {}", found, entries_));
  }

 private:
  void read_banner(std::string_view line) {
    std::istringstream words{lower_case(line.substr(0, 256))};
    const auto word = [&](std::initializer_list<std::string_view> allowed) {
      std::string found;
      if (words >> found && is_among(found, allowed)) return found;
      throw RowFault{fmt::format("{} is not of the banner of a sparse Matrix Market file", shown(found)),
                     "begin with a line like '%%MatrixMarket matrix coordinate pattern general'"};
    };
    word({"%%matrixmarket", "%matrixmarket"});
    word({"matrix"});
    word({"coordinate"});
    const std::string kind = word({"pattern", "real", "double", "integer", "unsigned-integer", "complex"});
    values_ = kind == "pattern" ? 0 : kind == "complex" ? 2 : 1;
    const std::string symmetry = word({"general", "symmetric", "skew-symmetric", "hermitian"});
    mirror_ = symmetry == "general" ? 0 : symmetry == "skew-symmetric" ? -1 : 1;
  }

  [[nodiscard]] NodeId node_in(std::string_view cell) const {
    const std::int64_t index = integer_in(cell);
    if (index >= 1 && std::cmp_less_equal(index, nodes_)) return static_cast<NodeId>(index - 1);
    throw RowFault{fmt::format("the matrix has no row or column {}", index),
                   fmt::format("count them from 1 to {}", nodes_)};
  }

  TextFile file_;
  std::size_t values_ = 0;  // In each entry.
  float mirror_ = 0;        // The factor from an entry to the one across the diagonal that it implies.
  std::size_t nodes_ = 0;
  std::uint64_t entries_ = 0;
};

}  // namespace capsule::detail
