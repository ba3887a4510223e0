// A line for each source: its id, and then those of its targets. All are whole numbers, parted by blanks. The
// benchmarks of recommenders come so, with a user and the user's items on each line.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/io/block_scan.hpp>
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class AdjacencyLists {
 public:
  /// Unless they are `expected`, the lines must be so uneven that they cannot be a table with some broken rows.
  static std::optional<AdjacencyLists> find(const fs::path& path, Context& context, bool expected = false) {
    AdjacencyLists lists{path};
    const std::string head = text_head(path, context);
    std::map<std::size_t, std::size_t> lengths;
    std::set<std::string, std::less<>> sources;
    std::size_t lines = 0;
    std::size_t commonest = 0;
    try {
      for (RowCursor cursor{head, lists.file_.dialect}; cursor.next(); ++lines) {
        const Row row = cursor.row();
        if (!std::ranges::all_of(row, [](std::string_view cell) { return digits_in(cell).has_value(); }))
          return std::nullopt;
        commonest = std::max(commonest, ++lengths[row.size()]);
        sources.emplace(row.front());
        lists.names_itself = lists.names_itself || std::ranges::count(row, row.front()) > 1;
      }
    } catch (const RowFault&) {
      return std::nullopt;
    }
    lists.are_long = sources.size() == lines && lines > 1 && lengths.begin()->first > longest_table_row;
    const bool are_uneven = lengths.size() >= 3 && 4 * commonest <= 3 * lines && sources.size() == lines;
    return expected || are_uneven ? std::optional{lists} : std::nullopt;
  }

  [[nodiscard]] EdgeIds ids(Context& context) const {
    const auto scan = [file = file_, &context](const ParsedSink& consume) {
      const auto parse = [](const RowCursor& cursor, Parsed& out) {
        const Id source = id_in(cursor.row().front());
        for (const std::string_view cell : cursor.row().subspan(1)) {
          source.append_to(out.ids);
          id_in(cell).append_to(out.ids);
          ++out.rows;
        }
        return false;  // An edge counts as a row, and a line does not.
      };
      scan_text(file, context, context.pool.threads(), parse, consume);
    };
    const auto refuse = [file = file_, &context](std::uint64_t end, const EdgeIds::Describe& describe) {
      const auto find_end = [&](const RowCursor& cursor, Parsed& /*out*/) {
        const Row row = cursor.row();
        if (end / 2 < row.size() - 1) throw describe(id_in(row[end % 2 == 0 ? 0 : 1 + end / 2]));
        end -= 2 * (row.size() - 1);
        return false;
      };
      scan_text(file, context, 1, find_end, [](const Parsed&) {});
      throw Error{fmt::format("{} changed while it was read", file.name()), "try again"};
    };
    return {file_.name(), Entry::whole_file(file_.path).bytes / 8, false, scan, refuse};
  }

  bool names_itself = false;  // One of its first lines does, so its sources and its targets count different things.
  bool are_long = false;      // All are longer than a row of ratings, and no two of them begin alike.

 private:
  static constexpr std::size_t longest_table_row = 4;  // Two ends, a rating and a time.

  explicit AdjacencyLists(const fs::path& path) : file_{.path = path, .dialect = {.separator = ' '}} {}

  static Id id_in(std::string_view cell) {
    if (digits_in(cell)) return Id::in(cell);
    throw RowFault{fmt::format("{} stands among ids that are whole numbers", shown(cell)),
                   "write plain digits, or give a table with a row for each edge"};
  }

  TextFile file_;
};

}  // namespace capsule::detail
