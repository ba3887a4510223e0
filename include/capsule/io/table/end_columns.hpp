// Which columns of a table are the ends of its edges. Flags decide, then headings. Failing those, they are the first
// two columns that could hold ids, unless the first rows speak for others.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/import_settings.hpp>
#include <capsule/io/table/column_sample.hpp>
#include <capsule/io/table/headings.hpp>
#include <capsule/io/table/node_types.hpp>
#include <capsule/io/table/table.hpp>

namespace capsule::detail {

class EndSearch {
 public:
  using Ends = std::array<std::size_t, 2>;

  EndSearch(const Table& table, const TableSettings& settings, std::optional<std::size_t> weight)
      : table_{&table}, given_{&settings.given} {
    const NodeTypes types{settings};
    const auto choose = [&](std::size_t end, const std::string& given, const std::string& earlier, const char* flag) {
      if (!given.empty()) return table.choose(given, flag);
      if (const auto column = table.find(earlier)) return column;
      const auto headed = table.find(end == 0 ? headings::source : headings::target);
      return headed ? headed : types.column_of(table, end);
    };
    source_ = choose(0, given_->source_column, settings.source_column, "--source-column");
    target_ = choose(1, given_->target_column, settings.target_column, "--target-column");
    if (source_ == target_) (given_->source_column.empty() ? source_ : target_).reset();
    rest_ = table.columns_but(std::array{source_, target_, weight});
  }

  [[nodiscard]] Ends run() && {
    const std::size_t needed = (source_ ? 0U : 1U) + (target_ ? 0U : 1U);
    if (needed == 0) return {*source_, *target_};
    const bool is_wide = rest_.size() > 8;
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

  [[nodiscard]] Ends beside_known_end() const {
    // Further right, a lone 'source' is as likely to say where the row came from.
    const std::size_t known = source_.value_or(target_.value_or(0));
    if (given_->source_column.empty() && given_->target_column.empty() && rest_.size() > 1 && rest_[1] < known)
      throw unclear(fmt::format("whether column {} is an end of the edges", shown(table_->name_of(known))));
    return {source_.value_or(rest_[0]), target_.value_or(rest_[0])};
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
    const auto& first = table_->head().sample.front();
    const double start = column < first.size() ? plain_number(first[column]).value_or(2) : 2;
    return sample.numbers == sample.filled && sample.all_differ() && start <= 1 && sample.highest == start + rows - 1;
  }

  /// Of three columns, the first may be the edges' own ids, and the second their relations.
  [[nodiscard]] Ends by_values() const {
    const std::size_t a = rest_[0];
    const std::size_t b = rest_[1];
    const std::size_t c = rest_[2];
    const ColumnSample first = table_->sample(a);
    const ColumnSample second = table_->sample(b);
    const ColumnSample third = table_->sample(c);
    const bool first_may_be_keys = first.filled != 0 && first.all_differ() && !second.all_differ();
    bool doubtful = first_may_be_keys && table_->is_headed_as_ids(b) && table_->is_headed_as_ids(c);
    if (third.numbers != third.filled) {
      if (shared(a, b) != 0) return {a, b};
      if (shared(a, c) != 0 && shared(b, c) == 0) return {a, c};
      const bool all_are_words = first.numbers + second.numbers == 0 && !table_->has_header();
      doubtful = doubtful || shared(b, c) != 0 || (all_are_words && third.counts.size() > second.counts.size());
    } else if (second.numbers == 0 && shared(a, c) != 0 && third.counts.size() >= second.counts.size()) {
      doubtful = true;
    } else if (third.counts.size() > 10 && !table_->has_header()) {  // Fewer numbers are rather ratings or kinds.
      doubtful = (first_may_be_keys && (counts_rows(a) || shared(b, c) >= much_shared)) ||
                 (shared(a, c) >= much_shared && 2 * second.counts.size() <= first.counts.size());
    }
    if (doubtful) throw unclear("which columns are the ends of the edges");
    return {a, b};
  }

  [[nodiscard]] std::string columns() const { return table_->names_of(table_->columns_but({})); }

  [[nodiscard]] Error unclear(std::string_view what) const {
    return {fmt::format("{}: it is not clear {} (its columns: {})", table_->name(), what, columns()),
            "name the ends with --source-column and --target-column"};
  }

  [[nodiscard]] Error not_edges() const {
    return {fmt::format("{} does not look like a list of edges (its columns: {})", table_->name(), columns()),
            "give each edge a row, and name its ends with --source-column and --target-column"};
  }

  const Table* table_;
  const TableOptions* given_;
  std::optional<std::size_t> source_;
  std::optional<std::size_t> target_;
  std::vector<std::size_t> rest_;  // The candidates.
};

}  // namespace capsule::detail
