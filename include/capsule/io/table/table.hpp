// A table in one file or several, of text, N-Triples or Arrow batches. Each file may be saved in its own way, and
// order its columns as it likes.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <glob.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/io/arrow/stream.hpp>
#include <capsule/io/block_scan.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/table/column_sample.hpp>
#include <capsule/io/table/header_search.hpp>
#include <capsule/io/table/headings.hpp>
#include <capsule/io/table/table_head.hpp>
#include <capsule/io/table/table_row.hpp>
#include <capsule/io/text/ntriples.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule::detail {

/// Two names that differ only in letter case, a full stop or a no-break space, which is more often a slip than meant.
inline std::optional<std::string> near_twins_in(const std::set<std::string, std::less<>>& names) {
  std::map<std::string, std::string_view> folded;
  for (const std::string& name : names) {
    const std::string key = lower_case(with_plain_blanks(name.substr(0, name.find_last_not_of('.') + 1)));
    const auto [twin, is_new] = folded.emplace(key, name);
    if (!is_new && name.size() > 1)
      return fmt::format("{} and {} are spelled nearly alike", shown(twin->second), shown(name));
  }
  return std::nullopt;
}

/// The last part of each path.
inline std::string file_names(std::span<const fs::path> paths) {
  return listing(paths.size(), 64, [&](std::size_t i) { return paths[i].filename().string(); });
}

/// Finds the columns with a plain heading in logarithmic time, since a table may have 100,000.
class HeadingIndex {
 public:
  explicit HeadingIndex(std::span<const std::string> names) {
    entries_.reserve(names.size());
    for (const std::string& name : names) entries_.emplace_back(hash(plain_heading(name)), entries_.size());
    std::ranges::sort(entries_);
  }

  /// In ascending order.
  [[nodiscard]] std::vector<std::size_t> columns(std::string_view plain, std::span<const std::string> names) const {
    std::vector<std::size_t> found;
    for (const auto& [key, column] : std::ranges::equal_range(entries_, hash(plain), {}, &Entry::first)) {
      if (plain_heading(names[column]) == plain) found.push_back(column);
    }
    return found;
  }

 private:
  using Entry = std::pair<std::uint64_t, std::size_t>;

  std::vector<Entry> entries_;
};

class Table {
 public:
  /// A folder stands for the files in it and in its folders, by name. So does a pattern for what it matches.
  Table(std::span<const fs::path> paths, TableUse use, const TableSettings& options, Context& context)
      : context_{&context},
        use_{use},
        says_mark_{!options.decimal},
        paths_{parts_with_rows(files_in(paths, options, context), options)},
        head_{paths_.front(), use, options, context},
        index_{head_.names} {
    for (const fs::path& path : std::span{paths_}.subspan(1)) add_file(path, options);
  }

  /// Shorter first, so that part10 comes after part9.
  static std::pair<std::size_t, fs::path> file_order(const fs::path& file) { return {file.native().size(), file}; }

  [[nodiscard]] std::string name() const {
    return paths_.size() == 1 ? head_.name() : fmt::format("{} and {} more", head_.name(), paths_.size() - 1);
  }
  [[nodiscard]] std::span<const fs::path> parts() const { return paths_; }
  [[nodiscard]] const TableHead& head() const { return head_; }
  [[nodiscard]] std::size_t width() const { return head_.width; }
  [[nodiscard]] bool has_header() const { return !head_.names.empty(); }
  [[nodiscard]] ColumnSample sample(std::size_t column) const { return {head_.sample, column}; }
  [[nodiscard]] Context& context() const { return *context_; }

  /// As files that were joined end to end do.
  [[nodiscard]] bool repeats_header(Row row) const { return has_header() && std::ranges::equal(row, head_.names); }

  void promote_first_row() {
    head_.promote_first_row(*context_);
    index_ = HeadingIndex{head_.names};
    for (Part& part : more_) part.padded = true;
  }

  /// A last column with no heading and no value in the first rows, as a separator at the end of each line makes.
  [[nodiscard]] std::optional<std::size_t> padding() const {
    const std::size_t last = width() - 1;
    const bool is_bare = last != 0 && (!has_header() || head_.names[last].empty()) && sample(last).filled == 0;
    return is_bare ? std::optional{last} : std::nullopt;
  }

  /// The caller reads the padding too, so a value in it is not lost.
  void keep_padding() { keeps_padding_ = true; }

  /// A line of separators alone is then a row of gaps.
  void keep_empty_rows() {
    head_.file.dialect.quoted_gaps = true;
    for (Part& part : more_) part.file.dialect.quoted_gaps = true;
  }

  /// The first rows, less one that may be a header.
  [[nodiscard]] SampleRows sure_rows() const {
    return SampleRows{head_.sample}.subspan(head_.first_row == FirstRow::data || head_.sample.size() < 2 ? 0 : 1);
  }

  [[nodiscard]] std::uint64_t count_rows() const {
    return scan([](TableRow, Parsed&) {}, [](const Parsed&) {}, "counting rows");
  }

  /// Its heading, or else its number.
  [[nodiscard]] std::string name_of(std::size_t column) const {
    return has_header() && !head_.names[column].empty() ? head_.names[column] : std::to_string(column + 1);
  }

  /// For a message. A number has no quotes, which would make it a heading.
  [[nodiscard]] std::string shown_name(std::size_t column) const {
    if (!has_header()) return name_of(column);
    return head_.names[column].empty() ? name_of(column) + " (no heading)" : shown(head_.names[column]);
  }

  [[nodiscard]] bool is_headed_as_ids(std::size_t column) const {
    return plain_heading(name_of(column)).ends_with("id");
  }

  [[nodiscard]] std::string names_of(std::span<const std::size_t> columns) const {
    return listing(columns.size(), 12, [&, this](std::size_t i) { return shown_name(columns[i]); });
  }

  [[nodiscard]] std::string all_names() const { return names_of(columns_but({})); }

  [[nodiscard]] Error unclear(std::string_view what, std::string_view remedy) const {
    return {fmt::format("{}: it is not clear {} (its columns: {})", name(), what, all_names()), remedy};
  }

  /// The columns that are not among these, and have a heading or a value, and can be read.
  [[nodiscard]] std::vector<std::size_t> columns_but(std::span<const std::optional<std::size_t>> taken) const {
    std::vector<std::size_t> columns;
    const std::optional<std::size_t> bare = padding();
    for (std::size_t column = 0; column < width(); ++column) {
      if (column != bare && !head_.unread.contains(column) && std::ranges::count(taken, column) == 0)
        columns.push_back(column);
    }
    return columns;
  }

  /// By its heading, or by its number from 1.
  [[nodiscard]] std::optional<std::size_t> find(std::string_view wanted) const {
    if (wanted.empty()) return std::nullopt;
    std::vector<std::size_t> exact = index_.columns(plain_heading(wanted), head_.names);
    std::erase_if(exact, [&](std::size_t column) { return head_.names[column] != wanted; });
    if (exact.size() == 1) return exact.front();
    if (const auto number = digits_in(wanted); number && *number >= 1 && *number <= width()) return *number - 1;
    return find({plain_heading(wanted)});
  }

  /// The first of these plain headings that the table has.
  [[nodiscard]] std::optional<std::size_t> find(headings::List known) const {
    for (const std::string_view heading : known) {
      const std::vector<std::size_t> found = index_.columns(heading, head_.names);
      if (found.empty() || (heading.empty() && found.front() != 0)) continue;
      if (heading.empty() || found.size() == 1) return found.front();
      throw Error{fmt::format("{} has two columns headed {}", name(), shown(head_.names[found.front()])),
                  "rename one, or name the column by its number"};
    }
    return std::nullopt;
  }

  /// The column that the user named with `option`, or else one with a known heading.
  [[nodiscard]] std::optional<std::size_t> choose(std::string_view wanted, std::string_view option,
                                                  headings::List known = {}) const {
    if (wanted.empty()) return find(known);
    const auto column = find(wanted);
    if (column || wanted == "none") return column;
    throw Error{fmt::format("{} has no column {} (its columns: {})", name(), shown(wanted), all_names()),
                fmt::format("give {} one of those", option)};
  }

  /// Too low for a compressed text, or for a stream that has not been read yet.
  [[nodiscard]] std::uint64_t estimated_rows() const {
    double rows = 0;
    for (std::size_t index = 0; index < paths_.size(); ++index) {
      const ArrowTable* const arrow = (index == 0 ? head_.arrow : more_[index - 1].arrow).get();
      rows += arrow != nullptr ? static_cast<double>(arrow->rows.value_or(0))
                               : static_cast<double>(Entry::whole_file(paths_[index]).bytes) / (head_.bytes_a_row + 2);
    }
    return static_cast<std::uint64_t>(rows);
  }

  /// As scan_text. Returns the number of rows. A parser that makes `pairs` of ids, and nothing else, is spared the rows
  /// of two integers.
  template <std::invocable<TableRow, Parsed&> Parse>
  std::uint64_t scan(const Parse& parse, const ParsedSink& consume, std::string_view task = {},
                     bool pairs = false) const {
    const std::uint64_t expected = estimated_rows();
    std::uint64_t rows = 0;
    const auto count = [&](const Parsed& parsed) {
      consume(parsed);
      rows += parsed.rows;
      if (!task.empty()) context_->report({task, "rows", rows, std::max(rows, expected)});
    };
    scan_parts(context_->pool.threads(), parse, count, pairs);
    return rows;
  }

  /// Throws what `describe` says of row `index`, with its file and line. They are found by reading again, so that
  /// nothing has to be kept for the rows that are right.
  [[noreturn]] void refuse(std::uint64_t index, const std::function<RowFault(TableRow)>& describe) const {
    const auto find_row = [&](TableRow row, Parsed& /*out*/) {
      if (index-- == 0) throw describe(row);
    };
    scan_parts(1, find_row, [](const Parsed&) {});
    throw Error{fmt::format("{} changed while it was read", name()), "try again"};
  }

 private:
  struct Part {
    TextFile file;
    std::shared_ptr<ArrowTable> arrow;
    NumberStyle numbers;
    bool padded;                       // A row may leave out its last, empty cells.
    std::vector<std::size_t> order{};  // Where each of the table's columns is. Empty: in its place.
  };

  static void add_parts(const fs::path& folder, std::vector<fs::path>& files, Context& context) {
    for (const fs::path& path : paths_in(folder)) {
      const std::string name = path.filename().string();
      if (name.find_first_of("._") == 0) continue;  // As _SUCCESS.
      if (!is_folder(path)) {
        files.push_back(path);
        continue;
      }
      if (const std::size_t equals = name.find('='); equals != std::string::npos) {
        context.notice(fmt::format("{}: not used: {}, which is in the names of its folders", folder.string(),
                                   shown(name.substr(0, equals))));
      }
      add_parts(path, files, context);
    }
  }

  /// The path itself, unless nothing has that name and it is a pattern.
  static std::vector<fs::path> matches_of(const fs::path& path, const TableOptions& options) {
    if (path.native().find_first_of("*?[") == std::string::npos || is_there(path) ||
        options.streams.contains(path.string()) || DatabasePlace::of(path))
      return {path};
    fs::path pattern;
    for (fs::path folder; const fs::path& part : path) {  // The name of a folder that is there means only itself.
      std::string name = part.string();
      for (const char mark : {'\\', '*', '?', '['}) name = replaced(name, {&mark, 1}, std::string{'\\', mark});
      pattern /= is_there(folder /= part) ? name : part.string();
    }
    glob_t found{};
    const std::unique_ptr<glob_t, void (*)(glob_t*)> owner{&found, ::globfree};
    require(::glob(pattern.c_str(), 0, nullptr, &found) == 0, fmt::format("no file matches {}", path.string()),
            "check the pattern");
    std::vector<fs::path> paths{found.gl_pathv, found.gl_pathv + found.gl_pathc};
    if (!path.filename().string().starts_with('_'))
      std::erase_if(paths, [](const fs::path& match) { return match.filename().string().starts_with('_'); });
    return paths;
  }

  static std::vector<fs::path> files_in(std::span<const fs::path> paths, const TableOptions& options,
                                        Context& context) {
    std::vector<fs::path> files;
    for (const fs::path& given : paths) {
      const std::size_t before = files.size();
      for (const fs::path& path : matches_of(given, options))
        is_folder(path) && !options.streams.contains(path.string()) ? add_parts(path, files, context)
                                                                    : files.push_back(path);
      if (files.size() == before) throw Error{fmt::format("{} holds no files", given.string()), "check the path"};
      std::ranges::sort(std::span{files}.subspan(before), {}, file_order);
    }
    return files;
  }

  [[nodiscard]] bool has_text(const fs::path& path) const {
    if (Entry::whole_file(path).bytes == 0) return false;
    const std::string head = text_head(path, *context_);
    RowCursor rows{head, {.marks_are_text = true}};
    try {
      return rows.next() || !rows.rest().empty();
    } catch (const RowFault&) {
      return true;  // Its reader will meet the same, and knows the line.
    }
  }

  [[nodiscard]] bool is_only_header_of(const fs::path& path, const fs::path& next, const TableSettings& options) const {
    const std::string head = text_head(path, *context_);
    const std::string_view line = trimmed(head);
    if (line.find_first_of("\r\n") != std::string_view::npos) return false;
    const std::string other = text_head(next, *context_);
    return trimmed(first_line(other)) == line && !TableHead{next, use_, options, *context_}.names.empty();
  }

  /// Jobs that write in parts leave some empty, and the first part must show what the columns hold.
  [[nodiscard]] std::vector<fs::path> parts_with_rows(std::vector<fs::path> files, const TableSettings& options) const {
    if (files.size() == 1) return files;
    const auto leave_out = [&](const fs::path& path) { context_->notice(fmt::format("{} is empty", path.string())); };
    std::vector<fs::path> parts;
    bool all_are_texts = true;
    for (const fs::path& path : files) {
      const auto arrow = find_arrow_table(path, options, *context_);
      all_are_texts = all_are_texts && !arrow;
      if (arrow ? arrow->rows == 0U : !has_text(path)) {
        leave_out(path);
        continue;
      }
      if (parts.size() == 1 && all_are_texts && is_only_header_of(parts.front(), path, options)) {
        leave_out(parts.front());
        parts.clear();
      }
      parts.push_back(path);
    }
    return parts.empty() ? files : parts;
  }

  void add_file(const fs::path& path, TableSettings options) {
    options.feature_columns.insert(options.feature_columns.end(), head_.names.begin(),
                                   head_.names.begin() + std::min<std::ptrdiff_t>(std::ssize(head_.names), 8));
    TableHead head{path, use_, options, *context_};
    if (head.first_row != FirstRow::data && head_.first_row != FirstRow::data &&
        head.sample.front() == head_.sample.front()) {
      promote_first_row();
    }
    if (has_header() && head.names.empty() && !head.sample.empty() && head.sample.front() == head_.names)
      head.promote_first_row(*context_);
    if (!head.arrow && !head.numbers.sure && head.numbers.mark == '.') {
      head.numbers = {head_.numbers.mark, head_.numbers.sure, head_.numbers.semicolons, head.numbers.commas};
    }
    Part& part = more_.emplace_back(Part{head.file, head.arrow, head.numbers, has_header()});
    const auto mismatch = [&](std::string_view how) {
      return Error{fmt::format("{} and {} are parts of one table, but {}", head_.name(), head.name(), how),
                   "give every part the same columns"};
    };
    if (head.width != width()) throw mismatch(fmt::format("have {} and {} columns", width(), head.width));
    if (head.names.empty() || head.names == head_.names) return;
    if (head.file.dialect.whole_lines) throw mismatch("only the second is of N-Triples");
    if (!has_header()) throw mismatch("only the second has a header");
    const HeadingIndex index{head.names};
    for (const std::string& heading : head_.names) {
      const std::vector<std::size_t> found = index.columns(plain_heading(heading), head.names);
      if (found.empty()) throw mismatch(fmt::format("the second has no column {}", shown(heading)));
      part.order.push_back(found.front());
    }
  }

  void fit(RowCursor& cursor, const Part& part) const {
    const Row row = cursor.row();
    const bool only_padding = row.size() < width()
                                  ? part.padded && part.file.dialect.separator != ' ' && row.size() > 1
                                  : std::ranges::all_of(row.subspan(width()), &std::string_view::empty);
    if (only_padding) return cursor.resize(width());
    if (std::string_view{cursor.row_begin(), cursor.rest().data()}.find("\\\"") != std::string_view::npos) {
      throw RowFault{R"(it writes a quote as \", where CSV has "")",
                     R"(replace each; Spark does so with .option("escape", '"'))"};
    }
    throw RowFault{fmt::format("it has {} cell{}, and the table has {} column{}", row.size(),
                               row.size() == 1 ? "" : "s", width(), width() == 1 ? "" : "s"),
                   "mend the row, put quotes round a cell that holds the separator, or give `TableOptions::separator`"};
  }

  using AnyParse = FunctionRef<void(TableRow, Parsed&)>;

  void scan_arrow(const Part& part, std::size_t threads, AnyParse parse, const ParsedSink& consume) const {
    const auto parse_some = [&](ArrowCursor& cursor, Parsed& out, std::size_t limit) {
      for (; out.ids.size() < limit && out.values.size() < limit; ++out.rows) {
        if (!cursor.next()) return true;
        const std::array ends{part.file.pairs ? cursor.integer(0).value_or(-1) : -1,
                              part.file.pairs ? cursor.integer(1).value_or(-1) : -1};
        ends[0] >= 0 && ends[1] >= 0 ? out.ids.push(ends) : parse({cursor, &part.numbers}, out);
      }
      return false;
    };
    ArrowReader reader{*part.arrow, part.numbers.mark, head_.bytes_a_row, part.order};
    require(reader.names().size() == width(), fmt::format("{} changed while it was read", part.arrow->name),
            "try again");
    BlockScan{reader, width(), *context_, threads}.run(parse_some, consume);
  }

  void scan_triples(const Part& part, std::size_t threads, AnyParse parse, const ParsedSink& consume) const {
    const auto parse_line = [&](RowCursor& cursor, Parsed& out) {
      parse({Triple{cursor.row().front()}.cells(), &part.numbers}, out);
      return true;
    };
    scan_text(part.file, *context_, threads, parse_line, consume);
  }

  template <class Parse>
  void scan_parts(std::size_t threads, const Parse& parse, const ParsedSink& consume, bool pairs = false) const {
    const bool drops_last = !keeps_padding_ && padding();
    const ColumnSample first = sample(0);
    const bool starts_with_values = 2 * first.typed > first.filled;
    for (std::size_t index = 0; index <= more_.size(); ++index) {
      Part part = index == 0 ? Part{head_.file, head_.arrow, head_.numbers, has_header()} : more_[index - 1];
      part.file.pairs = pairs && part.order.empty();
      if (part.arrow || part.file.dialect.whole_lines) {
        const auto any_parse = [&](TableRow row, Parsed& out) { parse(row, out); };
        part.arrow ? scan_arrow(part, threads, any_parse, consume) : scan_triples(part, threads, any_parse, consume);
        continue;
      }
      std::atomic<bool> took_comma = false;
      std::atomic<bool> last_is_filled = false;
      part.numbers.took_comma = &took_comma;
      const auto parse_row = [&, this](RowCursor& cursor, Parsed& out) {
        cursor.check_quotes();
        if (cursor.row().size() != width()) fit(cursor, part);
        if (!part.order.empty()) cursor.reorder(part.order);
        if (!is_digit(*cursor.row_begin()) && repeats_header(cursor.row())) return false;
        if (starts_with_values && !is_digit(*cursor.row_begin()) && says_total(cursor.row().front()))
          throw RowFault{fmt::format("{} starts a row of totals", shown(cursor.row().front())), "remove that row"};
        if (drops_last && !is_gap(cursor.row().back())) last_is_filled = true;
        parse(TableRow{cursor.row(), &part.numbers}, out);
        return true;
      };
      scan_text(part.file, *context_, threads, parse_row, consume);
      if (took_comma && says_mark_) {
        context_->notice(
            fmt::format("{}: the comma is taken for the decimal mark; if it is not, say `TableOptions::decimal = '.'`",
                        part.file.name()));
      }
      if (last_is_filled) {
        context_->notice(
            fmt::format("{}: column {} has no heading and starts empty, but later rows fill it; "
                        "it is used only if an option names it",
                        part.file.name(), width()));
      }
    }
  }

  Context* context_;
  TableUse use_;
  bool says_mark_;
  bool keeps_padding_ = false;
  std::vector<fs::path> paths_;
  TableHead head_;
  HeadingIndex index_;
  std::vector<Part> more_;
};

/// Tells the user what each column of a table is used for, so that none is taken or left out unnamed.
class ColumnUses {
 public:
  explicit ColumnUses(const Table& table) : table_{&table}, used_(table.width()) {}

  void add(std::string_view use, std::span<const std::size_t> columns) {
    for (const std::size_t column : columns) add(use, column);
  }

  void add(std::string_view use, std::optional<std::size_t> column) {
    if (!column) return;
    used_.at(*column) = true;
    auto group = std::ranges::find(groups_, use, &Group::first);
    if (group == groups_.end()) group = groups_.emplace(group, use, std::vector<std::size_t>{});
    group->second.push_back(*column);
  }

  /// The other columns are not used. `remark` goes first.
  void tell(std::vector<ColumnUse>& report, std::string remark = {}) && {
    for (const std::size_t column : table_->columns_but({})) {
      if (!used_[column]) add("not used", column);
    }
    for (const auto& [column, what] : table_->head().unread) {
      if (!used_[column]) add(fmt::format("not used ({})", what), column);
    }
    std::string line = std::move(remark);
    for (const auto& [use, columns] : groups_) {
      line += fmt::format("{}{}: {}", line.empty() ? "" : "; ", use, listed(columns));
      report.push_back({table_->name(), use, {}});
      for (const std::size_t column : columns) report.back().columns.push_back(table_->name_of(column));
    }
    if (table_->parts().size() > 1) line += "; its parts: " + file_names(table_->parts());
    line = fmt::format("{}: {}", table_->name(), line);
    const auto is_left_out = [](const Group& group) { return group.first.starts_with("not used"); };
    std::ranges::any_of(groups_, is_left_out) ? table_->context().notice(line) : table_->context().inform(line);
  }

 private:
  using Group = std::pair<std::string, std::vector<std::size_t>>;

  /// Many neighbours go by their first and their last.
  [[nodiscard]] std::string listed(std::span<const std::size_t> columns) const {
    constexpr std::size_t most_items = 64;
    const auto name = [&](std::size_t i) { return table_->shown_name(columns[i]); };
    const bool abridges = columns.size() > most_items || !table_->has_header();
    std::string list = table_->has_header() ? "" : columns.size() == 1 ? "column " : "columns ";
    for (std::size_t first = 0, items = 0; first < columns.size(); ++items) {
      if (items == most_items) return fmt::format("{} and {} more", list, columns.size() - first);
      std::size_t end = first + 1;
      while (abridges && end < columns.size() && columns[end] == columns[end - 1] + 1) ++end;
      if (end - first < 4) end = first + 1;
      list += (first == 0 ? "" : ", ") + name(first);
      if (end - first > 1) list += fmt::format(" to {} ({} in all)", name(end - 1), end - first);
      first = end;
    }
    return list;
  }

  const Table* table_;
  std::vector<bool> used_;
  std::vector<Group> groups_;
};

}  // namespace capsule::detail
