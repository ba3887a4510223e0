// Tells a table's titles and its header from its data, by its first rows.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/io/import/options.hpp>
#include <capsule/io/table/column_sample.hpp>
#include <capsule/io/table/headings.hpp>
#include <capsule/io/text/numbers.hpp>

namespace capsule::detail {

/// What is likely in a table depends on what it is for.
enum class TableUse : std::uint8_t { edges, features, labels_or_splits, node_list };

/// What a first row may be, where nothing but the rest of the graph could tell.
enum class FirstRow : std::uint8_t {
  data,
  maybe_numbering,  ///< 0, 1, 2, as pandas heads columns that have no names.
  maybe_header,
  likely_header,
};

inline bool is_known_heading(std::string_view cell, const TableOptions& options) {
  const std::string plain = plain_heading(cell);
  if (plain.empty() || digits_in(plain)) return false;
  if (const auto words = words_in(cell); words.size() == 2 && words.back() == "id" && !is_digit(cell.front()))
    return true;
  std::vector<std::string> asked{options.source_column, options.target_column, options.weight_column, options.id_column,
                                 options.split_column,  options.source_type,   options.target_type};
  asked.insert(asked.end(), {options.relation_column, options.time_column});
  for (const auto* const labels : {&options.label_columns, &options.edge_label_columns})
    asked.insert(asked.end(), labels->begin(), labels->end());
  for (const auto* const columns : {&options.feature_columns, &options.edge_feature_columns}) {
    for (const std::string& column : *columns) asked.push_back(column.substr(0, column.rfind(':')));
  }
  return plain.starts_with(':') ||
         std::ranges::any_of(asked, [&](const std::string& name) { return plain_heading(name) == plain; }) ||
         std::ranges::any_of(std::array{headings::source, headings::target, headings::weight, headings::id,
                                        headings::label, headings::split},
                             [&](headings::List known) { return is_among(plain, known); });
}

/// Whether rows that were cut at blanks are rather one column, of cells such as New York.
inline bool are_phrases(SampleRows rows, TableUse use, const TableOptions& options) {
  if (use == TableUse::edges) return false;
  std::string top;
  for (const std::string& word : rows.front()) top += word;
  const bool one_heading = is_known_heading(top, options);
  if (use == TableUse::node_list) {
    return one_heading || std::ranges::none_of(rows.front(), [](const std::string& word) {
             return is_among(plain_heading(word), headings::id);
           });
  }
  const ColumnSample first{rows.subspan(1), 0};
  if (first.numbers == first.filled && (first.all_differ() || use == TableUse::features)) return false;
  // Ids would not repeat.
  return one_heading ||
         (use == TableUse::labels_or_splits && first.typed == 0 && 4 * first.counts.size() <= 3 * first.filled);
}

class HeaderSearch {
 public:
  HeaderSearch(SampleRows rows, std::size_t width, char separator, TableUse use, const TableOptions& options)
      : rows_{rows},
        width_{width},
        is_padded_{width > 1 && ColumnSample{rows, width - 1}.filled == 0},
        separator_{separator},
        use_{use},
        options_{&options} {}

  [[nodiscard]] bool is_known(std::string_view cell) const {
    return use_ == TableUse::node_list && is_lone() ? is_among(plain_heading(cell), headings::id)
                                                    : is_known_heading(cell, *options_);
  }

  [[nodiscard]] std::optional<std::size_t> find() const {
    const std::size_t end = std::min(rows_.size(), most_titles);
    for (std::size_t row = 0, fullest = 0; row < end; fullest = std::max(fullest, filled_in(row++))) {
      if (use_ == TableUse::edges && fullest < filled_in(row) && names_two_things(row)) return row;
      const std::size_t known = any_number(rows_[row].front()) ? 0 : known_headings(row);
      if (known == 0 || rows_[row].size() + 1 < width_ || filled_in(row) < (is_lone() ? 1 : 2)) continue;
      // Below rows that are as full, u and v are rather nodes. So is any word, if a header was promised.
      if (options_->header == true && fullest >= filled_in(row)) continue;
      const bool only_letters = std::ranges::all_of(rows_[row], [](const auto& cell) { return cell.size() < 2; });
      if (is_lone() ? row < 3 : fullest < filled_in(row) || (known > 1 && !only_letters)) return row;
    }
    const std::size_t first = count_titles();
    std::optional<std::size_t> header;
    for (std::size_t row = first; row < std::min(end, first + 2) && stands_out(row); ++row) header = row;
    if (!header && first != 0 && rows_[first - 1].size() == width_ && rows_[first - 1].front().empty())
      return first - 1;
    return header;
  }

  /// Rows of words at the top, that are too short to be of the table.
  [[nodiscard]] std::size_t count_titles() const {
    std::size_t row = 0;
    for (; !is_lone() && row + 1 < std::min(rows_.size(), most_titles); ++row) {
      const auto& cells = rows_[row];
      const ColumnSample below{rows_.subspan(std::max(row + 1, rows_.size() / 2)), 0};
      const bool alone =
          filled_in(row) == 1 && (cells.size() != width_ || below.typed == below.filled || stands_out(row + 1));
      const bool is_sentence = separator_ == ' ' && cells.size() != width_ && cells.size() + 1 != width_;
      const auto word = std::ranges::find_if(cells, [](const std::string& cell) { return !cell.empty(); });
      if (any_number(*word) || !(alone || is_sentence || word->starts_with("sep="))) break;
    }
    return row;
  }

  /// Whether this header would also pass for a row: it has numbers, or is an edge between two texts.
  [[nodiscard]] bool could_be_data(std::size_t row) const {
    const auto& cells = rows_[row];
    if (cells.front().empty() || row + 1 == rows_.size()) return false;
    if (use_ == TableUse::edges && !has_word_above_numbers(row)) return true;
    return !is_known(cells.front()) && std::ranges::count(cells, "0") != 0;
  }

  /// For the first row below the titles, where no header was found. A header's words come in no other row, and seldom
  /// have digits where all the other rows do.
  [[nodiscard]] FirstRow judge(std::size_t row) const {
    if (numbering(row) != FirstRow::data) return FirstRow::maybe_numbering;
    const auto has_digit = [](std::string_view cell) { return std::ranges::any_of(cell, is_digit); };
    const auto cells = std::span{rows_[row]}.first(std::min(rows_[row].size(), width_ - (is_padded_ ? 1 : 0)));
    const SampleRows below = rows_.subspan(row + 1);
    const auto is_value = [](const std::string& cell) {
      return is_gap(cell) || ColumnSample::is_typed(cell) || cell.starts_with('{') || list_length(cell);
    };
    if (std::ranges::any_of(cells, is_value)) return FirstRow::data;
    const std::set<std::string_view> words{cells.begin(), cells.end()};
    for (const auto& other : below) {
      if (std::ranges::any_of(other, [&](const auto& cell) { return words.contains(cell); })) return FirstRow::data;
    }
    bool odd_one_out = false;
    for (std::size_t c = 0; c < cells.size(); ++c) {
      const ColumnSample column{below, c};
      const bool all_have_digits = column.filled != 0 && column.all(has_digit);
      if (all_have_digits && has_digit(cells[c]))
        return use_ == TableUse::node_list ? FirstRow::data : FirstRow::maybe_header;
      odd_one_out = odd_one_out || all_have_digits || column.repeats();
    }
    return odd_one_out ? FirstRow::likely_header : FirstRow::maybe_header;
  }

 private:
  static constexpr std::size_t most_titles = 20;

  /// It has one column.
  [[nodiscard]] bool is_lone() const { return width_ == (is_padded_ ? 2 : 1); }

  [[nodiscard]] std::size_t filled_in(std::size_t row) const {
    return rows_[row].size() - static_cast<std::size_t>(std::ranges::count(rows_[row], ""));
  }

  /// How many of a row's cells are known headings, and come in no other row.
  [[nodiscard]] std::size_t known_headings(std::size_t row) const {
    const auto& cells = rows_[row];
    return static_cast<std::size_t>(std::ranges::count_if(cells, [&, this](const std::string& cell) {
      return is_known(cell) && std::ranges::none_of(rows_.subspan(row), [&](const auto& other) {
               return other != cells && std::ranges::count(other, cell) != 0;
             });
    }));
  }

  /// As customer,product does: two of its cells are the words of headings, and no cell is like one below.
  [[nodiscard]] bool names_two_things(std::size_t row) const {
    const auto& cells = rows_[row];
    if (cells.size() != width_ || std::ranges::count_if(cells, is_made_of_heading_words) < 2) return false;
    std::set<std::string> words;
    for (const std::string& cell : cells) {
      const bool has_type = !options_->source_type.empty() && cell.starts_with(options_->source_type + ':');
      if (ColumnSample::is_typed(cell) || has_type) return false;
      if (!cell.empty()) words.insert(without_digits(cell));
    }
    return std::ranges::none_of(rows_.subspan(row + 1), [&](const auto& other) {
      return other != cells &&
             std::ranges::any_of(other, [&](const auto& cell) { return words.contains(without_digits(cell)); });
    });
  }

  [[nodiscard]] bool is_word_above_numbers(std::size_t row, std::size_t c) const {
    const ColumnSample column{rows_.subspan(row + 1), c};
    if (rows_[row][c] == "No" && column.highest > 1) return true;  // A number's heading, and no boolean.
    return !is_gap(rows_[row][c]) && !ColumnSample::is_typed(rows_[row][c]) && 2 * column.typed > column.filled;
  }

  [[nodiscard]] bool has_word_above_numbers(std::size_t row) const {
    for (std::size_t c = 0; c < rows_[row].size(); ++c) {
      if (is_word_above_numbers(row, c)) return true;
    }
    return false;
  }

  /// Words above numbers; words beside the empty heading of a row index; or numbered columns.
  [[nodiscard]] bool stands_out(std::size_t row) const {
    const auto& cells = rows_[row];
    if (row == 0 && numbering(row) == FirstRow::likely_header) return true;
    if (std::ranges::any_of(cells, &std::optional<double>::has_value, any_number)) return false;
    const bool heads_index = cells.front().empty() && filled_in(row) + 1 == cells.size() && row + 1 < rows_.size() &&
                             is_among(rows_[row + 1].front(), {"0", "1"});
    return heads_index || has_word_above_numbers(row);
  }

  /// What the columns under a run of 0, 1, 2 hold.
  struct Beneath {
    bool words = false;  // A column of nothing else,
    bool reals = false;  // or one with no plain integer, as pandas writes floats.
    bool fractions = false;
    bool lacks_number = false;  // A column that never has the number above it.
  };

  [[nodiscard]] Beneath beneath(std::size_t row, std::size_t begin, std::size_t end) const {
    Beneath found;
    for (std::size_t c = begin; c < end; ++c) {
      const ColumnSample column{rows_.subspan(row + 1), c};
      if (column.filled == 0) continue;
      found.words = found.words || column.numbers == 0;
      found.reals =
          found.reals || column.all([](auto cell) { return cell.find_first_not_of("-0123456789") != cell.npos; });
      found.fractions = found.fractions || column.fractions != 0;
      found.lacks_number = found.lacks_number || !column.counts.contains(rows_[row][c]);
    }
    return found;
  }

  /// For a row that counts 0, 1, 2 and has only words beside that. Edges often start with 0,1, so they need more proof.
  [[nodiscard]] FirstRow numbering(std::size_t row) const {
    const auto& cells = rows_[row];
    if (row + 1 == rows_.size() || (use_ == TableUse::node_list && !cells.front().empty())) return FirstRow::data;
    const auto begin = static_cast<std::size_t>(std::ranges::find(cells, "0") - cells.begin());
    std::size_t end = begin;
    while (end < cells.size() && cells[end] == std::to_string(end - begin)) ++end;
    const std::size_t run = end - begin;
    if (run == 0) return FirstRow::data;
    for (std::size_t c = cells.front().empty() ? 1 : 0; c < cells.size(); ++c) {
      if ((c < begin || c >= end) && (is_gap(cells[c]) || ColumnSample::is_typed(cells[c]))) return FirstRow::data;
    }
    if (run > 4 || (cells.front().empty() && (run > 1 || cells.size() == 2))) return FirstRow::likely_header;

    const Beneath below = beneath(row, begin, end);
    const bool named = known_headings(row) != 0 || is_word_above_numbers(row, 0);
    if (use_ == TableUse::edges) return run > 1 && (named || below.reals) ? FirstRow::likely_header : FirstRow::data;
    if (named && (run > 1 || begin != 0 || below.reals)) return FirstRow::likely_header;
    if (run == 1) return cells.size() == 1 || below.reals ? FirstRow::maybe_numbering : FirstRow::data;
    const ColumnSample first{rows_.subspan(row), 0};
    const bool starts_ids = begin == 0 && rows_[row + 1].front() == "1" && first.all_differ() && first.fractions == 0;
    const bool differs = below.reals || below.fractions || (run > 2 && below.lacks_number);
    return below.words || (differs && !starts_ids) ? FirstRow::likely_header : FirstRow::maybe_numbering;
  }

  SampleRows rows_;
  std::size_t width_;
  bool is_padded_;  // Each line ends in a separator.
  char separator_;
  TableUse use_;
  const TableOptions* options_;
};

}  // namespace capsule::detail
