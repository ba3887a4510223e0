// Works out from a table's first rows how it was saved: its separator, its decimal mark, and where its titles and its
// header end. Whatever is passed over or merely guessed is said aloud.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/io/text/dates.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// "Node ID", "node_id" and "#nodeId" are one heading.
inline std::string plain_heading(std::string_view heading) {
  std::string plain = lower_case(heading);
  std::erase_if(plain, [](char letter) { return std::string_view{" _-.:#%"}.find(letter) != std::string_view::npos; });
  return plain;
}

/// The headings that say what a column is for, the likeliest first.
namespace headings {
using List = std::initializer_list<std::string_view>;
inline const List source{"source",   "src",      "from",       "sourceid", "srcid", "fromid", "sourcenode",
                         "srcnode",  "fromnode", "fromnodeid", "startid",  "head",  "sender", "origin",
                         "follower", "citing",   "id1",        "node1",    "txid1", "row",    "u"};
inline const List target{"target",   "dst",        "to",       "dest",   "destination", "targetid", "dstid",
                         "toid",     "targetnode", "dstnode",  "tonode", "tonodeid",    "endid",    "tail",
                         "receiver", "recipient",  "followee", "cited",  "id2",         "node2",    "txid2",
                         "col",      "v"};
inline const List weight{"weight", "weights", "edgeweight", "w"};
inline const List id{"id", "nodeid", "node", "nid", "vertex", "nodeidx", "nodeindex"};
inline const List row_number{"", "unnamed0", "index", "idx"};
inline const List label{"label", "labels", "class", "target", "classlabel", "nodelabel"};
inline const List split{"split", "set", "subset", "partition"};
}  // namespace headings

/// What the first rows hold in one column.
struct ColumnSample {
  std::size_t filled = 0;
  std::size_t numbers = 0;
  std::size_t typed = 0;  // Numbers, dates and booleans.
  std::size_t fractions = 0;
  double highest = -1;
  std::map<std::string_view, std::size_t> counts;

  ColumnSample(std::span<const std::vector<std::string>> rows, std::size_t column) {
    for (const auto& row : rows) {
      if (column >= row.size() || is_gap(row[column])) continue;
      const std::string& cell = row[column];
      ++filled;
      ++counts[cell];
      const auto number = any_number(cell);
      numbers += number ? 1U : 0U;
      typed += is_typed(cell) ? 1U : 0U;
      fractions += number && std::trunc(*number) != *number ? 1U : 0U;
      highest = std::max(highest, number.value_or(-1));
    }
  }

  static std::optional<double> any_number(std::string_view cell) {
    const auto number = number_with_mark(cell, '.');
    return number ? number : number_with_mark(cell, ',');
  }

  static bool is_typed(std::string_view cell) {
    const DateReadings date = DateParser::read(cell);
    return any_number(cell) || boolean_in(cell) || date.day_first || date.month_first;
  }

  [[nodiscard]] bool all_differ() const { return counts.size() == filled; }
  /// Nearly every value comes more than once, as classes do.
  [[nodiscard]] bool repeats() const {
    const auto lone = std::ranges::count_if(counts, [](const auto& count) { return count.second == 1; });
    return filled > 1 && static_cast<std::size_t>(lone) * 5 <= filled;
  }
};

class TableHead {
 public:
  /// What the first row of `sample` may be, where nothing but the rest of the graph could tell.
  enum class FirstRow : std::uint8_t { data, maybe_header, likely_header };

  TableHead(const fs::path& path, const TableOptions& options, Context& context) : file{path} {
    const TextHead head{path};
    Rows rows = read_rows(head.text(), options);
    const ColumnSample first{std::span{rows.cells}.subspan(rows.cells.size() / 2), 0};
    if (first.numbers < first.filled || rows.cells.empty()) {
      file.dialect.marks_are_text = true;
      rows = read_rows(head.text(), options);
    }
    if (rows.cells.empty() && rows.failure) throw rows.failure->at(path, rows.places.back().line + 1);
    if (rows.cells.empty())
      throw Error{fmt::format("{} has no rows", path.string()), "check that it is the right file, and whole"};
    sample = std::move(rows.cells);
    width = commonest_width(sample).width;

    const std::optional<std::size_t> header = find_header(options);
    const std::size_t titles = header ? *header : count_titles();
    for (std::size_t row = 0; row < titles; ++row) {
      context.notice(fmt::format("{}, line {}: {} is taken for a title", file.name(), rows.places[row].line + 1,
                                 shown(sample[row].front())));
    }
    if (header) take_headings(sample[*header], *header + 1);
    skip(header ? *header + 1 : titles, rows.places);
    if (!header && !options.header) {
      find_headings_in(rows.first_comment, options);
      if (names.empty()) first_row = judge_first_row();
    }

    find_decimal_mark(options);
  }

  /// Takes the first row for the header after all.
  void promote_first_row(Context& context) {
    context.notice(fmt::format("{}: the row that starts with {} is taken for a header; if it is data, say --no-header",
                               file.name(), shown(sample.front().front())));
    take_headings(sample.front(), 1);
    sample.erase(sample.begin());
    file.skipped_bytes = after_first_.byte;
    file.skipped_lines = after_first_.line;
    first_row = FirstRow::data;
  }

  TextFile file;
  std::size_t width = 0;
  std::vector<std::string> names;  // Empty: there is no header.
  std::vector<std::vector<std::string>> sample;

  double bytes_a_row = 1;
  FirstRow first_row = FirstRow::data;
  NumberStyle numbers;

 private:
  static constexpr std::size_t most_titles = 20;

  struct Place {
    std::uint64_t byte;
    std::uint64_t line;
  };

  struct Rows {
    std::vector<std::vector<std::string>> cells;
    std::vector<Place> places;  // Before each row, and after the last.
    std::string first_comment;  // The one just before the first row.
    std::optional<RowFault> failure;
  };

  struct Agreement {
    std::size_t width = 1;
    double share = 0;
  };

  static Rows split_rows(std::string_view text, Dialect dialect) {
    Rows rows;
    RowCursor cursor{text, dialect};
    try {
      for (std::size_t cells = 0; rows.cells.size() < 3 || (rows.cells.size() < 500 && cells < 32'768);) {
        if (!cursor.next()) {
          if (!cursor.rest().empty()) rows.failure = unclosed_quote();
          break;
        }
        if (rows.cells.empty()) rows.first_comment = cursor.last_comment();
        rows.places.push_back({static_cast<std::uint64_t>(cursor.row_begin() - text.data()), cursor.line() - 1});
        cells += rows.cells.emplace_back(cursor.row().begin(), cursor.row().end()).size();
      }
    } catch (const RowFault& fault) {
      rows.failure = fault;
    }
    rows.places.push_back({text.size() - cursor.rest().size(), cursor.lines_passed()});
    return rows;
  }

  /// Among the rows that have several cells.
  static Agreement commonest_width(std::span<const std::vector<std::string>> rows) {
    std::map<std::size_t, double> shares;
    for (const auto& row : rows) shares[row.size()] += 1 / static_cast<double>(rows.size());
    Agreement best;
    for (const auto& [count, share] : shares) {
      if (count > 1 && share >= best.share) best = {count, share};
    }
    return best.share < 0.3 ? Agreement{} : best;
  }

  /// By the separator on which most rows agree. Commas and blanks come last, since they also stand inside cells.
  Rows read_rows(std::string_view text, const TableOptions& options) {
    const auto share_with = [&](char separator) {
      const Rows rows = split_rows(text, {separator, file.dialect.marks_are_text});
      return rows.cells.empty() && rows.failure && separator == ',' ? 2 : commonest_width(rows.cells).share;
    };
    char& chosen = file.dialect.separator = options.separator.value_or(',');
    if (!options.separator) {
      double best = 0;
      for (const char separator : {'\t', ';', '|', ','}) {
        if (const double share = share_with(separator); share > best + 1e-9)
          std::tie(best, chosen) = std::pair{share, separator};
      }
      const bool titles_explain_the_rest = chosen == '\t' && best > 0.7;
      if ((best == 0 || chosen == '\t') && !titles_explain_the_rest && share_with(' ') > std::max(best, 0.5) + 1e-9)
        chosen = ' ';
    }
    return split_rows(text, file.dialect);
  }

  static std::size_t filled_in(const std::vector<std::string>& row) {
    return row.size() - static_cast<std::size_t>(std::ranges::count(row, ""));
  }

  static bool is_known_heading(std::string_view cell, const TableOptions& options) {
    const std::string plain = plain_heading(cell);
    if (plain.empty() || digits_in(plain)) return false;
    std::vector<std::string> asked{options.source_column, options.target_column, options.weight_column,
                                   options.id_column, options.split_column};
    asked.insert(asked.end(), options.label_columns.begin(), options.label_columns.end());
    for (const std::string& column : options.feature_columns) asked.push_back(column.substr(0, column.rfind(':')));
    return std::ranges::any_of(asked, [&](const std::string& name) { return plain_heading(name) == plain; }) ||
           std::ranges::any_of(std::array{headings::source, headings::target, headings::weight, headings::id,
                                          headings::label, headings::split},
                               [&](headings::List known) { return is_among(plain, known); });
  }

  /// How many of a row's cells are known headings, and come in no other row.
  [[nodiscard]] std::size_t known_headings(std::size_t row, const TableOptions& options) const {
    const auto& cells = sample[row];
    if (ColumnSample::any_number(cells.front())) return 0;
    return static_cast<std::size_t>(std::ranges::count_if(cells, [&](const std::string& cell) {
      return is_known_heading(cell, options) &&
             std::none_of(&sample[row], sample.data() + sample.size(),
                          [&](const auto& other) { return other != cells && std::ranges::count(other, cell) != 0; });
    }));
  }

  /// Words above numbers; or 0, 1, 2 and so on, as pandas heads columns that have no names.
  [[nodiscard]] bool stands_out(std::size_t row) const {
    const auto& cells = sample[row];
    const auto below = std::span{sample}.subspan(row + 1);
    const std::size_t corner = ColumnSample::any_number(cells.front()) ? 0 : 1;
    bool counts_up = cells.size() > (corner == 1 && cells.front().empty() ? 1 : 2) && row == 0 && !below.empty();
    for (std::size_t c = corner; c < cells.size() && counts_up; ++c) counts_up = cells[c] == std::to_string(c - corner);
    if (counts_up) {
      const ColumnSample last{below, cells.size() - 1};
      if (cells.front().empty() || (corner == 0 && (cells.size() > 4 || last.fractions != 0))) return true;
    }
    if (std::ranges::any_of(cells, &std::optional<double>::has_value, ColumnSample::any_number)) return false;
    for (std::size_t c = 0; c < cells.size(); ++c) {
      const ColumnSample column{below, c};
      if (!is_gap(cells[c]) && !ColumnSample::is_typed(cells[c]) && 2 * column.typed > column.filled) return true;
    }
    return false;
  }

  [[nodiscard]] std::optional<std::size_t> find_header(const TableOptions& options) const {
    if (options.header == false) return std::nullopt;
    const std::size_t end = std::min(sample.size(), most_titles);
    for (std::size_t row = 0, fullest = 0; row < end; fullest = std::max(fullest, filled_in(sample[row++]))) {
      const std::size_t known = known_headings(row, options);
      const bool wide_enough =
          sample[row].size() + 1 >= width && filled_in(sample[row]) >= std::min<std::size_t>(width, 2);
      if (wide_enough && (known > 1 || (known == 1 && (width == 1 ? row < 3 : fullest < filled_in(sample[row])))))
        return row;
    }
    const std::size_t first = count_titles();
    std::optional<std::size_t> header;
    for (std::size_t row = first; row < std::min(end, first + 2) && stands_out(row); ++row) header = row;
    if (!header && first != 0 && sample[first - 1].size() == width && sample[first - 1].front().empty())
      return first - 1;
    return header || !options.header ? header : first;
  }

  /// Rows of words at the top, that are too short to be of the table.
  [[nodiscard]] std::size_t count_titles() const {
    std::size_t row = 0;
    for (; width > 1 && row + 1 < std::min(sample.size(), most_titles); ++row) {
      const auto& cells = sample[row];
      const ColumnSample below{std::span{sample}.subspan(std::max(row + 1, sample.size() / 2)), 0};
      const bool alone =
          filled_in(cells) == 1 && (cells.size() != width || below.typed == below.filled || stands_out(row + 1));
      const bool is_sentence = file.dialect.separator == ' ' && cells.size() != width && cells.size() + 1 != width;
      const auto word = std::ranges::find_if(cells, [](const std::string& cell) { return !cell.empty(); });
      if (ColumnSample::any_number(*word) || !(alone || is_sentence || word->starts_with("sep="))) break;
    }
    return row;
  }

  void take_headings(std::vector<std::string> cells, std::size_t first_below) {
    // R leaves out the heading of its row names.
    const bool last_is_used = ColumnSample{std::span{sample}.subspan(first_below), width - 1}.filled != 0;
    if (cells.size() + 1 == width && last_is_used && file.dialect.separator != ',') cells.insert(cells.begin(), "");
    names = std::move(cells);
    width = names.size();
  }

  /// SNAP and numpy.savetxt put the header in a comment.
  void find_headings_in(std::string_view comment, const TableOptions& options) {
    if (comment.empty()) return;
    const Rows rows = split_rows(fmt::format("{}\n", comment.substr(1)), file.dialect);
    if (rows.cells.empty() || rows.cells.front().size() != width) return;
    if (std::ranges::any_of(rows.cells.front(),
                            [&](const std::string& cell) { return is_known_heading(cell, options); }))
      names = rows.cells.front();
  }

  void skip(std::size_t rows, std::span<const Place> places) {
    sample.erase(sample.begin(), sample.begin() + static_cast<std::ptrdiff_t>(rows));
    file.skipped_bytes = places[rows].byte;
    file.skipped_lines = places[rows].line;
    after_first_ = places[std::min(rows + 1, places.size() - 1)];
    bytes_a_row =
        static_cast<double>(places.back().byte - places[rows].byte + 1) / static_cast<double>(sample.size() + 1);
  }

  /// A header's words come in no other row, and have no digits where all the other rows do.
  [[nodiscard]] FirstRow judge_first_row() const {
    const auto has_digit = [](std::string_view cell) { return std::ranges::any_of(cell, is_digit); };
    const auto below = std::span{sample}.subspan(1);
    bool odd_one_out = false;
    for (std::size_t c = 0; c < sample.front().size(); ++c) {
      const std::string& cell = sample.front()[c];
      if (is_gap(cell) || ColumnSample::is_typed(cell)) return FirstRow::data;
      if (std::ranges::any_of(below, [&](const auto& row) { return std::ranges::count(row, cell) != 0; }))
        return FirstRow::data;
      const ColumnSample column{below, c};
      const bool all_have_digits = column.filled != 0 && std::ranges::all_of(column.counts, [&](const auto& count) {
                                     return has_digit(count.first);
                                   });
      if (all_have_digits && has_digit(cell)) return FirstRow::data;
      odd_one_out = odd_one_out || all_have_digits || column.repeats();
    }
    return odd_one_out ? FirstRow::likely_header : FirstRow::maybe_header;
  }

  /// By the numbers that can be read only one way.
  void find_decimal_mark(const TableOptions& options) {
    std::ptrdiff_t lead = 0;  // Of points over commas.
    for (const auto& row : sample) {
      for (const std::string& cell : row) {
        if (cell.find_first_of(".,") == std::string::npos) continue;
        lead += (number_with_mark(cell, '.') ? 1 : 0) - (number_with_mark(cell, ',') ? 1 : 0);
      }
    }
    numbers = {options.decimal.value_or(lead < 0 ? ',' : '.'), options.decimal || lead != 0,
               file.dialect.separator == ';'};
  }

  Place after_first_{};
};

}  // namespace capsule::detail
