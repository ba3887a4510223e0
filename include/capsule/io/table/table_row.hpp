// A row as a table's parsers see it, whatever the table's format: cells of text, in the order of its first file.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include <capsule/io/arrow/stream.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>

namespace capsule::detail {

class TableRow {
 public:
  TableRow(Row cells, const NumberStyle* style) : numbers{style}, cells_{cells} {}
  TableRow(ArrowCursor& cursor, const NumberStyle* style) : numbers{style}, arrow_{&cursor} {}

  std::string_view operator[](std::size_t column) const {
    return arrow_ == nullptr ? cells_[column] : (*arrow_)[column];
  }

  /// If the source holds the cell as a number, a date or a list of numbers, that need not be spelled and read again.
  [[nodiscard]] std::optional<double> held_number(std::size_t column) const {
    return arrow_ == nullptr ? std::nullopt : arrow_->number(column);
  }
  [[nodiscard]] std::optional<Instant> held_date(std::size_t column) const {
    return arrow_ == nullptr ? std::nullopt : arrow_->date(column);
  }
  [[nodiscard]] std::span<const double> held_list(std::size_t column) const {
    return arrow_ == nullptr ? std::span<const double>{} : arrow_->list(column);
  }

  /// The cells of a line of text. None for a row of any other source.
  [[nodiscard]] Row line() const { return cells_; }

  const NumberStyle* numbers;

 private:
  Row cells_;
  ArrowCursor* arrow_ = nullptr;
};

}  // namespace capsule::detail
