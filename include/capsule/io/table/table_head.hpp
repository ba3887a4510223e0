// Works out from a table's first rows how it was saved: its separator, its decimal mark, and where its titles and its
// header end. Whatever is passed over or merely guessed is said aloud. Arrow and N-Triples leave nothing to guess.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/arrow/parquet.hpp>
#include <capsule/io/arrow/stream.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/sqlite/table_stream.hpp>
#include <capsule/io/table/column_sample.hpp>
#include <capsule/io/table/header_search.hpp>
#include <capsule/io/text/ntriples.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// Null for a text.
inline std::shared_ptr<ArrowTable> find_arrow_table(const fs::path& path, const TableSettings& options,
                                                    Context& context) {
  if (const auto own = options.streams.find(path.string()); own != options.streams.end())
    return std::make_shared<ArrowTable>(ArrowTable{own->first, own->second});
  if (const auto place = DatabasePlace::of(path))
    return std::make_shared<ArrowTable>(open_sqlite_table(*place, options.given.decimal.value_or('.'), context));
  return is_parquet(path) ? std::make_shared<ArrowTable>(open_parquet(path, context)) : nullptr;
}

class TableHead {
 public:
  TableHead(const fs::path& path, TableUse use, const TableSettings& options, Context& context)
      : file{path}, arrow{find_arrow_table(path, options, context)}, use_{use} {
    if (arrow) {
      read_arrow(options, context);
    } else if (is_ntriples(path)) {
      read_triples(context);
    } else {
      read_text(options, context);
    }
  }

  [[nodiscard]] std::string name() const { return arrow ? arrow->name : file.name(); }

  /// Takes the first row for the header after all.
  void promote_first_row(Context& context) {
    say_header(0, context);
    const std::size_t columns = width;
    take_headings(0);
    names.resize(file.dialect.width = width = std::max(width, columns));  // Columns may have been chosen already.
    sample.erase(sample.begin());
    skip_to(after_first_);
    first_row = FirstRow::data;
  }

  TextFile file;
  std::shared_ptr<ArrowTable> arrow;          // Null for a text.
  std::map<std::size_t, std::string> unread;  // The columns that no cell can hold, and what they hold.
  std::size_t width = 0;
  std::vector<std::string> names;  // Empty: there is no header.
  std::vector<std::vector<std::string>> sample;

  double bytes_a_row = 1;
  FirstRow first_row = FirstRow::data;
  NumberStyle numbers;

 private:
  struct Place {
    std::uint64_t byte = 0;
    std::uint64_t line = 0;
  };

  struct Rows {
    std::vector<std::vector<std::string>> cells;
    std::vector<Place> begins;
    std::vector<Place> ends;
    std::uint64_t last_line = 0;
    std::string first_comment;         // The one just before the first row.
    std::optional<std::size_t> ruled;  // The row that has a rule below it.
    std::optional<RowFault> failure;
  };

  struct Agreement {
    std::size_t width = 1;  // The commonest, among the rows that have several cells.
    double share = 0;
    std::size_t widest = 0;
    bool unreadable = false;
  };

  static bool wants_more(std::size_t rows, std::size_t cells) { return rows < 3 || (rows < 500 && cells < 32'768); }

  void read_text(const TableSettings& options, Context& context) {
    const fs::path& path = file.path;
    const std::string head = text_head(path, context);
    Rows rows = read_rows(head, options, context);
    if (rows.cells.empty() || starts_with_text(rows.cells)) {
      file.dialect.marks_are_text = true;
      rows = {};
      rows = read_rows(head, options, context);
    }
    if (rows.cells.empty() && rows.failure) throw rows.failure->at(path, rows.last_line + 1);
    if (rows.cells.empty())
      throw Error{fmt::format("{} has no rows", path.string()), "check that it is the right file, and whole"};
    sample = std::move(rows.cells);
    width = file.dialect.width;
    if (!options.given.separator) require_no_double_colons();
    take_header(rows, options, context);
    find_decimal_mark(options);
  }

  void read_triples(Context& context) {
    file.dialect.whole_lines = true;
    names.assign(Triple::headings.begin(), Triple::headings.end());
    width = names.size();
    const std::string head = text_head(file.path, context);
    RowCursor lines{head, file.dialect};
    const auto failure = walk(lines, [&, this] {
      const Triple triple{lines.row().front()};
      sample.emplace_back(triple.cells().begin(), triple.cells().end());
    });
    if (failure) throw failure->at(file.path, lines.line());
    if (!sample.empty())
      bytes_a_row = static_cast<double>(head.size() - lines.rest().size()) / static_cast<double>(sample.size());
  }

  /// Its texts may be numbers too, so the user may name their decimal mark.
  void read_arrow(const TableSettings& options, Context& context) {
    numbers = {.mark = options.given.decimal.value_or('.'), .sure = options.given.decimal.has_value(), .commas = true};
    ArrowReader reader{*arrow, numbers.mark};
    names = reader.names();
    width = names.size();
    reserve_columns(width, 0, context);
    for (std::size_t column = 0; column < width; ++column) {
      if (const std::string& what = reader.columns()[column].unread(); !what.empty()) unread.emplace(column, what);
    }
    ArrowCursor row = reader.make_block(0);
    std::size_t bytes = 0;
    try {
      while (wants_more(sample.size(), std::max(sample.size() * width, bytes / 8)) && reader.read(row, 0) &&
             row.next()) {
        for (std::size_t column = 0; std::string & cell : sample.emplace_back(width)) {
          if (!unread.contains(column)) cell = row[column];
          bytes += cell.size();
          ++column;
        }
      }
    } catch (const RowFault& fault) {
      throw reader.locate(fault, row);
    }
    const std::size_t mean_bytes = bytes / std::max<std::size_t>(sample.size(), 1);
    bytes_a_row = static_cast<double>(16 * width + mean_bytes);
  }

  /// Shows `visit` the first rows, and returns the fault that ended them, if one did.
  template <std::invocable Visit>
  static std::optional<RowFault> walk(RowCursor& cursor, const Visit& visit) {
    try {
      for (std::size_t rows = 0, cells = 0; wants_more(rows, cells); ++rows) {
        if (!cursor.next()) return cursor.rest().empty() ? std::nullopt : std::optional{unclosed_quote()};
        cells += cursor.row().size();
        visit();
      }
    } catch (const RowFault& fault) {
      return fault;
    }
    return std::nullopt;
  }

  /// As SQL shells and Markdown draw below a header.
  static bool is_rule(std::string_view line) {
    return line.find_first_not_of("-=+|:,; \t\r\n") == std::string_view::npos &&
           (line.find("---") != std::string_view::npos || line.find("===") != std::string_view::npos ||
            line.find("|-") != std::string_view::npos || line.find("|:-") != std::string_view::npos);
  }

  static Rows split_rows(std::string_view text, Dialect dialect) {
    Rows rows;
    RowCursor cursor{text, dialect};
    rows.failure = walk(cursor, [&] {
      if (rows.cells.empty()) rows.first_comment = cursor.last_comment();
      const Place end{text.size() - cursor.rest().size(), cursor.lines_passed()};
      if (!rows.cells.empty() && rows.cells.size() < 4 && is_rule({cursor.row_begin(), cursor.rest().data()})) {
        if (dialect.width > 1 && rows.cells.back().size() == dialect.width) rows.ruled = rows.cells.size() - 1;
        rows.ends.back() = end;
        return;
      }
      rows.begins.push_back({static_cast<std::uint64_t>(cursor.row_begin() - text.data()), cursor.line() - 1});
      rows.ends.push_back(end);
      rows.cells.emplace_back(cursor.row().begin(), cursor.row().end());
    });
    rows.last_line = cursor.lines_passed();
    return rows;
  }

  /// As the first cell does if 0 1 {'weight': 2, 'kind': 'road'} is cut at its comma.
  static bool cuts_brackets(std::string_view cell) {
    const std::size_t open = cell.starts_with('(') ? 0 : cell.find_first_of("{[");
    return open != std::string_view::npos && cell.find(closer_of(cell[open]), open) == std::string_view::npos;
  }

  /// It keeps no cell, since the budget is not yet known to hold them.
  [[nodiscard]] Agreement agreement_on(char separator, std::string_view text) const {
    RowCursor cursor{text, {separator, file.dialect.marks_are_text}};
    std::map<std::size_t, double> counts;
    double rows = 0;
    const auto failure = walk(cursor, [&] {
      ++counts[std::ranges::any_of(cursor.row(), cuts_brackets) ? 1 : cursor.row().size()];
      ++rows;
    });
    Agreement best;
    for (const auto& [cells, count] : counts) {
      if (cells > 1 && count / rows >= std::max(best.share, 0.3)) best = {cells, count / rows};
    }
    best.widest = counts.empty() ? 0 : counts.rbegin()->first;
    best.unreadable = counts.empty() && failure;
    return best;
  }

  /// The one on which most rows agree. Commas and blanks come last, since they also stand inside cells.
  [[nodiscard]] char find_separator(std::string_view text, const TableOptions& options) const {
    char chosen = ',';
    double best = 0;
    for (const char separator : {'\t', ';', '|', ','}) {
      const Agreement rows = agreement_on(separator, text);
      if (const double share = rows.unreadable && separator == ',' ? 2 : rows.share; share > best + 1e-9)
        std::tie(best, chosen) = std::pair{share, separator};
    }
    const bool titles_explain_the_rest = chosen == '\t' && best > 0.7;
    if ((best != 0 && chosen != '\t') || titles_explain_the_rest) return chosen;
    const Agreement blanks = agreement_on(' ', text);
    if (blanks.share <= std::max(best, 0.5) + 1e-9) return chosen;
    constexpr std::size_t most_words = 64;
    const bool one_column = best == 0 && blanks.widest <= most_words &&
                            are_phrases(split_rows(text, {' ', file.dialect.marks_are_text}).cells, use_, options);
    return one_column ? chosen : ' ';
  }

  Rows read_rows(std::string_view text, const TableSettings& options, Context& context) {
    const bool is_known =
        options.separator && (options.given.separator || agreement_on(*options.separator, text).width > 1);
    file.dialect.separator = is_known ? *options.separator : find_separator(text, options);
    const Agreement rows = agreement_on(file.dialect.separator, text);
    file.dialect.width = rows.width;
    reserve_columns(rows.widest, text.size(), context);
    return split_rows(text, file.dialect);
  }

  /// A column's heading, sample, tally and encoding live on the heap. The program's own share covers a usual table.
  void reserve_columns(std::size_t columns, std::size_t text_bytes, Context& context) {
    constexpr std::size_t usual_columns = 2048;
    constexpr std::size_t bytes_a_column = 512;
    reserved_.reset();
    if (columns <= usual_columns) return;
    const std::size_t bytes = columns * bytes_a_column + 2 * text_bytes;
    const std::size_t in_use = context.arena.limit() - context.arena.available();
    // Readers and streams take an eighth of any budget.
    context.budget.require((in_use + bytes + least_import_bytes(columns) + text_bytes) / 7 * 8,
                           fmt::format("for the {} columns of {}", columns, file.name()));
    reserved_ = context.arena.reserve(bytes, 1);
  }

  /// As in MovieLens's .dat files. An IPv6 address has at most one.
  void require_no_double_colons() const {
    const auto has_them = [](const std::vector<std::string>& row) {
      const std::string& cell = row.front();
      return cell.find("::") != cell.rfind("::") && digits_in(cell.substr(0, cell.find("::")));
    };
    if (std::ranges::all_of(sample, has_them))
      throw Error{fmt::format("{} parts its cells with '::'", file.name()), "put a tab in place of each"};
  }

  static bool starts_with_text(SampleRows rows) {
    const ColumnSample first{rows.subspan(rows.size() / 2), 0};
    return first.numbers < first.filled;
  }

  /// An earlier store's --header settles a doubt. It does not overrule what this file shows.
  void check_earlier_header(const HeaderSearch& search, bool header) const {
    const std::size_t first = search.count_titles();
    const bool found = search.find().has_value();
    const bool is_in_doubt =
        use_ == TableUse::edges && sample[first].size() > 1 && sample[first][0] == "0" && sample[first][1] == "1";
    require(header ? found || is_in_doubt || search.judge(first) != FirstRow::data : !found,
            fmt::format("{} seems to have {} header, and the earlier store was imported with --{}header", file.name(),
                        header ? "no" : "a", header ? "" : "no-"),
            "say `TableOptions::header = true` or `TableOptions::header = false`");
  }

  void take_header(const Rows& rows, const TableSettings& options, Context& context) {
    const HeaderSearch search{sample, width, file.dialect.separator, use_, options};
    if (options.header && !options.given.header) check_earlier_header(search, *options.header);
    std::optional<std::size_t> header;
    if (options.header != false) header = search.find();
    if (options.header != false && !header) header = rows.ruled;
    const std::size_t titles = header ? *header : search.count_titles();
    if (!header && options.header != false) find_headings_in(rows.first_comment, search, context);
    if (!header && names.empty() && options.header == true) header = titles;
    for (std::size_t row = 0; row < titles; ++row) {
      context.notice(fmt::format("{}, line {}: {} is taken for a title", file.name(), rows.begins[row].line + 1,
                                 shown(sample[row].front())));
    }
    if (header && !options.header && search.could_be_data(*header)) say_header(*header, context);
    if (!header && names.empty() && !options.header) first_row = search.judge(titles);
    if (header) take_headings(*header);

    // Comments below these rows are left for the scan, which counts them.
    const std::size_t skipped = header ? *header + 1 : titles;
    skip_to(skipped != 0 ? rows.ends[skipped - 1] : names.empty() ? Place{} : rows.begins.front());
    sample.erase(sample.begin(), sample.begin() + static_cast<std::ptrdiff_t>(skipped));
    if (sample.empty()) return;
    after_first_ = rows.ends[skipped];
    bytes_a_row = static_cast<double>(rows.ends.back().byte - rows.begins[skipped].byte + 1) /
                  static_cast<double>(sample.size() + 1);
  }

  void say_header(std::size_t row, Context& context) const {
    context.notice(fmt::format(
        "{}: the row that starts with {} is taken for a header; if it is data, say `TableOptions::header = false`",
        file.name(), shown(sample[row].front())));
  }

  void take_headings(std::size_t row) {
    names = std::move(sample[row]);
    // R leaves out the heading of its row names.
    const bool last_is_used = ColumnSample{std::span{sample}.subspan(row + 1), width - 1}.filled != 0;
    if (names.size() + 1 == width && last_is_used && file.dialect.separator != ',') names.insert(names.begin(), "");
    file.dialect.width = width = names.size();
  }

  /// SNAP and numpy.savetxt put the header in a comment, and a sheet heads its row numbers with #.
  void find_headings_in(std::string_view comment, const HeaderSearch& search, Context& context) {
    if (comment.empty()) return;
    Rows rows = split_rows(fmt::format("{}\n", comment.substr(1)), file.dialect);
    if (rows.cells.empty() || rows.cells.front().size() != width) return;
    std::vector<std::string>& cells = rows.cells.front();
    if (std::ranges::none_of(cells, [&](const std::string& cell) { return search.is_known(cell); })) {
      const char separator = file.dialect.separator;
      const bool is_prose = width == 1 || separator == ' ' ||
                            (comment[1] == ' ' && comment.find(std::string{separator, ' '}) != std::string_view::npos);
      if (is_prose || std::ranges::any_of(cells, ColumnSample::is_typed)) return;
      context.notice(fmt::format("{}: the comment {} is taken for a header", file.name(), shown(comment)));
    }
    names = std::move(cells);
  }

  void skip_to(Place place) {
    file.skipped_bytes = place.byte;
    file.skipped_lines = place.line;
  }

  /// By the numbers that can be read only one way. Where commas part the cells, "1,2" proves nothing: it may be a list.
  void find_decimal_mark(const TableSettings& options) {
    std::size_t points = 0;
    std::size_t commas = 0;
    bool grouped = false;  // As 1.234,5.
    for (const auto& row : sample) {
      for (const std::string& cell : row) {
        if (cell.find_first_of(".,") == std::string::npos) continue;
        const bool with_point = number_with_mark(cell, '.').has_value();
        if (with_point == number_with_mark(cell, ',').has_value()) continue;
        ++(with_point ? points : commas);
        grouped = grouped || (!with_point && cell.find('.') < cell.find(',') && cell.find(',') != std::string::npos);
      }
    }
    const char separator = file.dialect.separator;
    const bool may_be_lists = separator == ',' && !grouped;
    const bool comma_leads = may_be_lists ? points == 0 && commas != 0 : commas > points;
    const bool is_shown = may_be_lists ? points != 0 : points != commas;
    numbers = {.mark = (is_shown ? options.given.decimal : options.decimal).value_or(comma_leads ? ',' : '.'),
               .sure = options.decimal || is_shown,
               .semicolons = separator == ';',
               .commas = separator == ','};
  }

  TableUse use_;
  Place after_first_{};
  std::shared_ptr<void> reserved_;
};

}  // namespace capsule::detail
