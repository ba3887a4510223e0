// Which columns of a table are the ends of its edges. Flags decide, then headings. Failing those, they are the first
// two columns that could hold ids, unless the first rows speak for others.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/ids/node_types.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/table/column_sample.hpp>
#include <capsule/io/table/headings.hpp>
#include <capsule/io/table/table.hpp>

namespace capsule::detail {

class EndSearch {
 public:
  using Ends = std::array<std::size_t, 2>;

  /// The columns that are `taken` have another use.
  EndSearch(const Table& table, const TableSettings& settings, std::vector<std::optional<std::size_t>> taken)
      : table_{&table}, is_one_named_{!settings.source_column.empty() || !settings.target_column.empty()} {
    const NodeTypes types{settings};
    const auto choose = [&](std::size_t end, const std::string& given, const std::string& earlier, const char* option) {
      if (!given.empty()) return table.choose(given, option);
      if (const auto column = table.find(earlier)) return column;
      const auto headed = table.find(end == 0 ? headings::source : headings::target);
      return headed ? headed : types.column_of(table, end);
    };
    source_ = choose(0, settings.given.source_column, settings.source_column, "`TableOptions::source_column`");
    target_ = choose(1, settings.given.target_column, settings.target_column, "`TableOptions::target_column`");
    if (source_ == target_) (settings.given.source_column.empty() ? source_ : target_).reset();
    taken.insert(taken.end(), {source_, target_});
    rest_ = table.columns_but(taken);
  }

  [[nodiscard]] Ends run() && {
    const std::size_t needed = (source_ ? 0U : 1U) + (target_ ? 0U : 1U);
    if (needed == 0) return {*source_, *target_};
    require(!is_square_of_nodes(), fmt::format("{} has a row and a column for each node", table_->name()),
            "give it as `GraphFiles::adjacency`");
    const bool is_wide = rest_.size() > 8;
    if (needed == 2 && rest_.size() > 2 && table_->find({"id"}) == rest_[0] &&
        kinship(rest_[0], rest_[1]) != Kinship::none && !are_headed_as_ends(rest_[1], rest_[2]))
      throw unclear("whether column 'id' is an end of the edges");  // As in id,parent,depth.
    if (rest_.size() > needed && rest_.front() == 0 &&
        (table_->find(headings::row_number) == 0 || table_->find({"id", "edgeid"}) == 0))
      rest_.erase(rest_.begin());
    for (std::size_t i = rest_.size(); i-- > 0 && rest_.size() > needed;) {
      if (is_measure(rest_[i])) rest_.erase(rest_.begin() + static_cast<std::ptrdiff_t>(i));
    }
    if (rest_.size() < needed || table_->sample(rest_[0]).fractions + table_->sample(rest_[needed - 1]).fractions != 0)
      throw not_edges();
    if (needed == 1) return beside_known_end();
    if (const auto ends = by_headings()) return *ends;
    if (is_wide && !(table_->is_headed_as_ids(rest_[0]) && table_->is_headed_as_ids(rest_[1]))) throw not_edges();
    return rest_.size() == 2 ? Ends{rest_[0], rest_[1]} : by_values();
  }

 private:
  [[nodiscard]] bool is_measure(std::size_t column) const {
    const ColumnSample sample = table_->sample(column);
    const std::vector<std::string> words = words_in(table_->name_of(column));
    return sample.fractions != 0 || 2 * (sample.typed - sample.numbers) > sample.filled || sample.holds_attributes() ||
           (!words.empty() && is_among(words.back(), heading_words::measures));
  }

  /// Its rows start with its headings, or it is all flags.
  [[nodiscard]] bool is_square_of_nodes() const {
    const TableHead& head = table_->head();
    const auto is_flags = [](const std::vector<std::string>& row) {
      return std::ranges::all_of(row, [](const std::string& cell) { return cell == "0" || cell == "1"; });
    };
    if (head.width < 3) return false;
    if (head.sample.size() == head.width) return std::ranges::all_of(head.sample, is_flags);
    return table_->has_header() &&
           std::ranges::equal(head.sample, std::span{head.names}.subspan(1),
                              [](const auto& row, const std::string& name) { return row.front() == name; });
  }

  [[nodiscard]] std::string noun(std::size_t column) const { return noun_of(table_->name_of(column)); }
  [[nodiscard]] Kinship kinship(std::size_t one, std::size_t other) const { return kinship_of(noun(one), noun(other)); }

  /// As user,item and caller,callee are.
  [[nodiscard]] bool are_headed_as_ends(std::size_t one, std::size_t other) const {
    if (noun(one).empty() || noun(other).empty()) return false;
    return kinship(one, other) == Kinship::twins ||
           (is_made_of_heading_words(table_->name_of(one)) && is_made_of_heading_words(table_->name_of(other)));
  }

  [[nodiscard]] bool is_headed_as_key(std::size_t column) const {
    const std::vector<std::string> words = words_in(table_->name_of(column));
    return table_->is_headed_as_ids(column) ||
           (!words.empty() && is_among(words.back(), {"no", "nr", "num", "number", "key"}));
  }

  [[nodiscard]] Ends beside_known_end() const {
    const std::size_t known = source_.value_or(target_.value_or(0));
    if (rest_.size() > 1 && is_one_named_ && rest_[0] < known && is_headed_as_key(rest_[0]) &&
        table_->sample(rest_[0]).all_differ())
      throw unclear("which column is the other end of the edges");
    if (rest_.size() > 1 && !is_one_named_ && may_be_no_end(known))
      throw unclear(fmt::format("whether column {} is an end of the edges", shown(table_->name_of(known))));
    return {source_.value_or(rest_[0]), target_.value_or(rest_[0])};
  }

  /// A lone 'source' may say where the row came from, and a lone 'target' may be a label.
  [[nodiscard]] bool may_be_no_end(std::size_t known) const {
    const ColumnSample other = table_->sample(rest_[0]);
    const bool are_words_beside_numbers =
        other.filled != 0 && table_->sample(known).numbers == 0 && other.numbers == other.filled;
    return rest_[source_ ? 0 : 1] < known || are_words_beside_numbers || are_headed_as_ends(rest_[0], rest_[1]);
  }

  /// Partners, such as nameOrig and nameDest. Further right they may be about an edge, as src_bytes and dst_bytes are.
  [[nodiscard]] std::optional<Ends> by_headings() const {
    std::array<std::vector<std::size_t>, 2> headed;
    for (const std::size_t column : rest_) {
      const auto end = end_named_by(table_->name_of(column));
      if (end && headed.at(*end).size() < 16) headed.at(*end).push_back(column);
    }
    std::vector<Ends> partners;
    for (const std::size_t source : headed[0]) {
      for (const std::size_t target : headed[1]) {
        if (std::max(source, target) == rest_[1]) return Ends{source, target};
        if (noun_of(table_->name_of(source)) == noun_of(table_->name_of(target))) partners.push_back({source, target});
      }
    }
    if (partners.empty() || shared(rest_[0], rest_[1]) >= much_shared) return std::nullopt;
    std::erase_if(partners, [&](Ends ends) {
      const std::vector<std::string> words = words_in(table_->name_of(ends[0]));
      return !table_->is_headed_as_ids(ends[0]) &&
             !(noun_of(table_->name_of(ends[0])).empty() && (words.size() > 1 || words.front() == "subject"));
    });
    if (partners.size() == 1) return partners.front();
    if (partners.empty() && table_->is_headed_as_ids(rest_[0]) && table_->is_headed_as_ids(rest_[1]))
      return std::nullopt;
    throw unclear("which columns are the ends of the edges");
  }

  static constexpr double much_shared = 0.2;

  /// The share of two columns' first values that are in both.
  [[nodiscard]] double shared(std::size_t one, std::size_t other) const {
    const ColumnSample ones = table_->sample(one);
    const ColumnSample others = table_->sample(other);
    const auto both = static_cast<double>(
        std::ranges::count_if(ones.counts, [&](const auto& count) { return others.counts.contains(count.first); }));
    return both == 0 ? 0 : both / (static_cast<double>(ones.counts.size() + others.counts.size()) - both);
  }

  [[nodiscard]] bool counts_rows(std::size_t column) const {
    const ColumnSample sample = table_->sample(column);
    const auto rows = static_cast<double>(sample.filled);
    const double start = plain_number(cell_of(table_->head().sample.front(), column)).value_or(2);
    return sample.numbers == sample.filled && sample.all_differ() && start <= 1 && sample.highest == start + rows - 1;
  }

  /// Whether the headings pair the third column with one of the first two, or call the first a key.
  [[nodiscard]] bool do_headings_doubt(std::size_t a, std::size_t b, std::size_t c) const {
    const Kinship usual = kinship(a, b);
    if (usual == Kinship::none && kinship(b, c) == Kinship::twins) return true;
    if (usual == Kinship::none && !noun(a).empty() && kinship(a, c) == Kinship::twins && shared(a, c) != 0) return true;
    const ColumnSample first = table_->sample(a);
    if (first.filled == 0 || !first.all_differ()) return false;
    const bool is_lone_key = is_headed_as_key(a) && !is_headed_as_key(b);
    if (kinship(b, c) > usual || (is_lone_key && kinship(b, c) == Kinship::twins)) return true;
    if (is_headed_as_key(b) && is_headed_as_key(c) && usual != Kinship::twins) return true;
    const bool numbers_rows = usual == Kinship::none && counts_rows(a) && !table_->sample(b).all_differ();
    return !are_first_two_headed_as_ends() && (is_lone_key || numbers_rows || are_headed_as_ends(b, c));
  }

  [[nodiscard]] bool are_first_two_headed_as_ends() const {
    const bool are_keys = is_headed_as_key(rest_[0]) && !is_headed_as_key(rest_[1]);  // As order_id,user.
    return (!noun(rest_[0]).empty() && kinship(rest_[0], rest_[1]) != Kinship::none) ||
           (!are_keys && are_headed_as_ends(rest_[0], rest_[1]));
  }

  /// Of three columns, the first may be the edges' own ids, and the second their relations.
  [[nodiscard]] Ends by_values() const {
    const std::size_t a = rest_[0];
    const std::size_t b = rest_[1];
    const std::size_t c = rest_[2];
    if (is_among(lower_case(table_->name_of(a) + table_->name_of(b) + table_->name_of(c)), {"hrt", "spo"}))
      return {a, c};
    const ColumnSample first = table_->sample(a);
    const ColumnSample second = table_->sample(b);
    const ColumnSample third = table_->sample(c);
    const bool first_may_be_keys = first.filled != 0 && first.all_differ() && !second.all_differ();
    bool doubtful = table_->has_header() && do_headings_doubt(a, b, c);
    if (third.numbers != third.filled) {
      if (shared(a, b) != 0 && !doubtful) return {a, b};
      if (shared(a, c) != 0 && shared(a, b) + shared(b, c) == 0) return {a, c};
      const bool all_are_words = first.numbers + second.numbers == 0 && !table_->has_header();
      doubtful = doubtful || shared(b, c) != 0 || (all_are_words && third.counts.size() > second.counts.size());
    } else if (second.numbers == 0 && shared(a, c) != 0 && third.counts.size() >= second.counts.size()) {
      doubtful = true;
    } else if (third.counts.size() > 10 &&
               !are_first_two_headed_as_ends()) {  // Fewer numbers are rather ratings or kinds.
      doubtful = doubtful || (first_may_be_keys && (counts_rows(a) || shared(b, c) >= much_shared)) ||
                 (shared(a, c) >= much_shared && 2 * second.counts.size() <= first.counts.size());
    }
    if (doubtful) throw unclear("which columns are the ends of the edges");
    return {a, b};
  }

  [[nodiscard]] Error unclear(std::string_view what) const {
    return table_->unclear(what, "name the ends with `TableOptions::source_column` and `TableOptions::target_column`");
  }

  [[nodiscard]] Error not_edges() const {
    return {
        fmt::format("{} does not look like a list of edges (its columns: {})", table_->name(), table_->all_names()),
        "give each edge a row, and name its ends with `TableOptions::source_column` and `TableOptions::target_column`"};
  }

  const Table* table_;
  bool is_one_named_;
  std::optional<std::size_t> source_;
  std::optional<std::size_t> target_;
  std::vector<std::size_t> rest_;  // The candidates.
};

}  // namespace capsule::detail
