// Which column of a table has the nodes' ids, where no heading says so. The rest of the graph decides: the ids of the
// features hold the edges' ends, and those of labels and splits are nodes. A row index, as pandas and R write it, often
// fits as well as the real ids do, so it wins only where nothing else fits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/table/column_sample.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline bool is_row_index(const Table& table, std::size_t column) {
  if (!table.has_header()) return false;
  const std::string plain = plain_heading(table.head().names[column]);
  return plain.starts_with("unnamed0") || plain == "indexlevel0" ||
         (column == 0 && is_among(plain, headings::row_number));
}

/// `--id-column` serves every table that has such a column.
inline std::optional<std::size_t> named_id_column(const Table& table, const TableOptions& options) {
  const auto column = table.find(options.id_column);
  return column ? column : table.find(headings::id);
}

class IdColumnSearch {
 public:
  using Column = std::optional<std::size_t>;  // Nothing: the order of the rows.

  /// `free` are the columns that have no other use, and `ends` the words of the first edges' ids.
  IdColumnSearch(const Table& table, std::vector<std::size_t> free, std::vector<std::uint64_t> ends)
      : table_{&table}, free_{std::move(free)}, ends_{std::move(ends)} {
    std::ranges::sort(ends_);
    ends_.erase(std::unique(ends_.begin(), ends_.end()), ends_.end());
    const auto first = std::ranges::find_if(free_, [&](std::size_t column) { return !is_row_index(table, column); });
    if (first != free_.end()) first_ = *first;
    for (const bool headed : {true, false}) {
      for (const std::size_t column : free_) {
        if (candidates_.size() < most_candidates && is_headed(column) == headed && could_be_ids(column))
          candidates_.push_back({column});
      }
    }
    std::ranges::sort(candidates_, {}, &Candidate::column);
  }

  /// In the table that says which nodes there are.
  [[nodiscard]] Column among_features(std::optional<std::uint64_t> first_id) {
    order_from_ = first_id.value_or(0);
    if (first_id) std::erase_if(candidates_, [&](const Candidate& one) { return is_index(one.column); });
    const bool has_index = !first_id && has_bare_index();
    if (candidates_.size() == (has_index ? 1 : 0))
      return has_index || (!first_id && ends_are_texts()) ? Column{0} : Column{};

    const std::uint64_t rows = fit_to_edges();
    const ColumnSample first = table_->sample(0);
    const bool first_differs = !first_id && candidates_.front().column == 0 && first.all_differ();
    const bool first_numbers_rows = first_differs && first.numbers == first.filled &&
                                    first.highest <= static_cast<double>(rows) && table_->width() > 1;
    const Column usual = has_index || first_numbers_rows ? Column{0} : Column{};
    if (ends_.empty()) return headed_or(usual);
    const auto in_order = std::ranges::count_if(ends_, [&](std::uint64_t end) { return end - order_from_ < rows; });
    if (!usual) {
      if (table_->width() == 1 && in_order == std::ssize(ends_)) return std::nullopt;
      candidates_.insert(candidates_.begin(), {{}, static_cast<double>(in_order) / static_cast<double>(ends_.size())});
    }
    // --first-id says that there are no ids, so being first is no longer enough.
    if (first_id && first_ && !agree(first_, {})) first_.reset();
    return best_or(headed_or(first_differs || (!first_id && ends_are_texts()) ? Column{0} : usual));
  }

  /// In a table of labels or splits, a first column is one of ids unless it cannot be, or another fits better. If the
  /// table's values are not `named`, a column must be left for them. With no `nodes`, the edges stand in.
  [[nodiscard]] Column among_values(const Nodes* nodes, bool named) {
    if (free_.size() < (named ? 1 : 2)) return std::nullopt;
    if (!named && std::ranges::count_if(free_, [&](std::size_t column) { return !is_index(column); }) == 1)
      std::erase_if(candidates_, [&](const Candidate& one) { return one.column == first_; });
    const ColumnSample first = table_->sample(free_.front());
    const bool first_could = first.fractions == 0 && (first.all_differ() || first.counts.size() > 2);
    const Column usual = has_bare_index() || first_could ? Column{free_.front()} : Column{};
    if (usual && (candidates_.empty() || candidates_.front().column != usual))
      candidates_.insert(candidates_.begin(), {usual});
    if (candidates_.size() == (usual ? 1 : 0)) return usual;

    if (nodes != nullptr) {
      fit_to_nodes(*nodes);
    } else {
      fit_to_edges();
      for (Candidate& one : candidates_) one.fit = one.fit > 0 ? 1 : 0;  // Few nodes may have a row.
    }
    if (usual && !is_index(usual)) {
      // A few ids that are no nodes are a fault to report, not a reason to take the labels for ids.
      if (candidates_.front().fit > 0) {
        std::erase_if(candidates_,
                      [&, this](const Candidate& one) { return one.column != usual && !is_headed(one.column); });
      }
      return best_or(usual);
    }
    return best_or(usual ? headed_or(usual) : usual);
  }

 private:
  static constexpr std::size_t most_candidates = 32;

  struct Candidate {
    Column column;
    double fit = 0;  // From 0 to 1.
  };

  [[nodiscard]] bool is_index(Column column) const { return column && is_row_index(*table_, *column); }
  [[nodiscard]] bool has_bare_index() const { return table_->find({""}) && !free_.empty() && free_.front() == 0; }
  [[nodiscard]] bool ends_are_texts() const { return !ends_.empty() && !Id{ends_.back()}.is_number(); }
  [[nodiscard]] bool is_headed(Column column) const { return column && table_->is_headed_as_ids(*column); }

  /// A few repeats or gaps are let through, so that they are reported as faults of the ids.
  [[nodiscard]] bool could_be_ids(std::size_t column) const {
    if (column == 0 && has_bare_index()) return true;
    const ColumnSample sample = table_->sample(column);
    const std::size_t rows = table_->head().sample.size();
    return sample.fractions == 0 && 10 * sample.counts.size() > (is_headed(column) ? 5 : 9) * rows;
  }

  /// Whether they give the first rows the same ids.
  [[nodiscard]] bool agree(Column one, Column other) const {
    const SampleRows rows = table_->sure_rows();
    const auto word = [&](std::size_t row, Column column) {
      return column ? Id::if_any(cell_of(rows[row], *column)).value_or(Id{}).word : order_from_ + row;
    };
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (word(row, one) != word(row, other)) return false;
    }
    return true;
  }

  /// The share of the ends that each candidate holds, in one pass. Returns the number of rows.
  std::uint64_t fit_to_edges() {
    std::vector<bool> held(candidates_.size() * ends_.size());
    std::vector<std::uint64_t> hits(candidates_.size());
    const auto parse = [&](TableRow row, Parsed& out) {
      for (std::size_t i = 0; i < candidates_.size(); ++i) {
        const auto id = Id::if_any(row[candidates_[i].column.value_or(0)]);
        const auto end = id ? std::ranges::lower_bound(ends_, id->word) : ends_.end();
        if (end != ends_.end() && *end == id->word)
          out.values.push(i * ends_.size() + static_cast<std::size_t>(end - ends_.begin()));
      }
    };
    const auto tally = [&](const Parsed& parsed) {
      for (const std::size_t place : parsed.values.view<std::size_t>()) {
        ++hits[place / ends_.size()];
        if (!held[place]) ++candidates_[place / ends_.size()].fit;
        held[place] = true;
      }
    };
    const std::uint64_t rows = table_->scan(parse, tally, "looking for ids");
    for (std::size_t i = 0; i < candidates_.size() && !ends_.empty(); ++i) {
      double& fit = candidates_[i].fit;
      const bool repeats = static_cast<double>(hits[i]) > 1.5 * fit;  // Counts and codes hold small numbers too.
      fit = repeats ? 0 : fit / static_cast<double>(ends_.size());
    }
    return rows;
  }

  /// The share of each candidate's first cells that are nodes.
  void fit_to_nodes(const Nodes& nodes) {
    const SampleRows rows = table_->sure_rows();
    if (rows.empty()) return;
    IdListWriter asked{table_->context()};
    for (const Candidate& one : candidates_) {
      const std::size_t column = one.column.value_or(0);
      for (const auto& row : rows) asked.push(Id::if_any(cell_of(row, column)).value_or(Id::of_text("")));
    }
    Scanner answers{nodes.find(asked.finish(), table_->context())};
    for (Candidate& one : candidates_) {
      for (std::size_t row = 0; row < rows.size(); ++row) one.fit += answers.read<NodeId>() != no_node ? 1 : 0;
      one.fit /= static_cast<double>(rows.size());
    }
  }

  /// Where nothing fits: a column headed as ids, or one of texts if the edges have texts, before a mere index.
  [[nodiscard]] Column headed_or(Column usual) const {
    if (usual && !is_index(usual)) return usual;
    for (const Candidate& one : candidates_) {
      if (is_headed(one.column)) return one.column;
    }
    for (const Candidate& one : candidates_) {
      if (one.column && ends_are_texts() && table_->sample(*one.column).numbers == 0) return one.column;
    }
    return usual;
  }

  [[nodiscard]] Column best_or(Column otherwise) const {
    const double best = std::ranges::max(candidates_, {}, &Candidate::fit).fit;
    if (best <= 0.5) return otherwise;
    const bool first_leads = first_ && (first_ == free_.front() || agree(first_, free_.front()));
    std::vector<Column> favoured;  // By their heading or their place. They need not fit quite as well.
    std::vector<Column> others;
    for (const Candidate& one : candidates_) {
      if (one.fit >= 0.9 * best && (is_headed(one.column) || (first_leads && one.column == first_))) {
        favoured.push_back(one.column);
      } else if (one.fit == best) {
        others.push_back(one.column);
      }
    }
    const std::vector<Column>& rivals = favoured.empty() ? others : favoured;
    const Column chosen = rivals.front();
    const auto rival = std::ranges::find_if(rivals, [&, this](Column other) { return !agree(chosen, other); });
    if (rival == rivals.end() || (chosen == first_ && is_headed(chosen))) return chosen;
    const auto spelled = [&](Column column) {
      return column ? "column " + shown(table_->name_of(*column)) : std::string{"the order of the rows"};
    };
    const std::string remedy = "name their column with `TableOptions::id_column`";
    throw Error{fmt::format("{}: the ids may be {} or {}", table_->name(), spelled(chosen), spelled(*rival)),
                chosen ? remedy : remedy + ", or say `TableOptions::id_column = \"none\"`"};
  }

  const Table* table_;
  std::vector<std::size_t> free_;
  std::vector<std::uint64_t> ends_;  // Ascending.
  Column first_;                     // After any row index.
  std::uint64_t order_from_ = 0;
  std::vector<Candidate> candidates_;
};

}  // namespace capsule::detail
