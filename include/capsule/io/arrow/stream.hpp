// A table that comes as a stream of Arrow batches. A stream goes by once, and an import reads a table several times,
// so a table is a way to open its stream. A cell is spelled only when a parser asks for it, and numbers need not be.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/arrow/abi.hpp>
#include <capsule/io/arrow/column.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/unicode.hpp>

namespace capsule::detail {

struct ArrowTable {
  std::string name;
  OpenArrowStream open;
  std::optional<std::uint64_t> rows{};  // Once it is known, every reading must find as many.
};

/// Releases one of Arrow's structures.
template <class Structure>
struct Released : Structure {
  Released() : Structure{} {}
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() {
    if (this->release != nullptr) this->release(this);
  }
};

/// Goes through some consecutive rows of one batch.
class ArrowCursor {
 public:
  bool next() {
    asked_.reset();
    return ++row_ < end_;
  }

  /// Valid until the next row. A text is followed by a quote, as in a file: it is no missing value, whatever it says.
  [[gnu::noinline]] std::string_view operator[](std::size_t column) {
    asked_ = column;
    Cell& cell = cells_[column];
    if (cell.row != number()) {
      cell.text.clear();
      cell.is_text = columns_[column].spell(value(column), decimal_mark_, cell.text, composer_);
      if (cell.is_text) cell.text += '"';
      cell.row = number();
    }
    return {cell.text.data(), cell.text.size() - (cell.is_text ? 1 : 0)};
  }

  [[nodiscard, gnu::noinline]] std::optional<double> number(std::size_t column) const {
    return columns_[column].number(value(column));
  }
  [[nodiscard]] std::optional<std::int64_t> integer(std::size_t column) const {
    return columns_[column].integer(value(column));
  }
  [[nodiscard]] std::optional<Instant> date(std::size_t column) const { return columns_[column].date(value(column)); }

  /// Valid until the next call.
  [[gnu::noinline]] std::span<const double> list(std::size_t column) {
    list_.clear();
    columns_[column].list(value(column), list_);
    return list_;
  }

 private:
  friend class ArrowReader;

  struct Cell {
    std::string text;
    std::uint64_t row = 0;
    bool is_text = false;
  };

  /// Of the row in the table, from 1.
  [[nodiscard]] std::uint64_t number() const { return rows_before_ + static_cast<std::uint64_t>(row_ + 1); }
  [[nodiscard]] ArrowValue value(std::size_t column) const {
    return {*batch_->children[order_[column]], batch_->offset + row_};
  }

  std::shared_ptr<const ArrowArray> batch_;
  std::span<const ArrowColumn> columns_;
  std::span<const std::size_t> order_;
  char decimal_mark_ = '.';
  std::uint64_t rows_before_ = 0;  // The batch.
  std::int64_t row_ = 0;
  std::int64_t end_ = 0;
  std::optional<std::size_t> asked_;  // The last cell that was read, which a fault is about.
  std::vector<Cell> cells_;
  std::vector<double> list_;
  Composer composer_;
};

/// One reading of a table, as the blocks of a BlockScan. They must not outlive it.
class ArrowReader {
 public:
  using Block = ArrowCursor;

  /// Column i is the stream's column `order[i]`, if there is an order.
  ArrowReader(ArrowTable& table, char decimal_mark, double bytes_a_row = 1, std::vector<std::size_t> order = {})
      : table_{&table}, decimal_mark_{decimal_mark}, bytes_a_row_{bytes_a_row}, order_{std::move(order)} {
    table.open(&stream_);
    require(stream_.release != nullptr, fmt::format("{} gave no stream", table.name), open_afresh);
    Released<ArrowSchema> schema;
    check(stream_.get_schema(&stream_, &schema));
    require(std::string_view{schema.format} == "+s" && schema.n_children > 0 &&
                std::cmp_less_equal(schema.n_children, most_columns),
            fmt::format("{} is not a table of 1 to {} columns", table.name, most_columns),
            "check that it is the right one; give wider features as one column of lists");
    if (std::cmp_not_equal(order_.size(), schema.n_children)) {
      order_.resize(static_cast<std::size_t>(schema.n_children));
      std::iota(order_.begin(), order_.end(), 0);
    }
    for (const std::size_t place : order_) {
      const ArrowSchema* const child = schema.children[place];
      std::string_view name = trimmed(child->name != nullptr ? child->name : "");
      names_.emplace_back(Composer{}.take(name));
      columns_.emplace_back(*child);
    }
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] std::span<const ArrowColumn> columns() const { return columns_; }

  [[nodiscard]] Block make_block(std::size_t /*bytes*/) const {
    Block block;
    block.columns_ = columns_;
    block.order_ = order_;
    block.decimal_mark_ = decimal_mark_;
    block.cells_.resize(columns_.size());
    return block;
  }

  /// Gives `block` the next rows, of about `bytes`. False at the end.
  bool read(Block& block, std::size_t bytes) {
    block.batch_.reset();
    while (!batch_ || taken_ == batch_->length) {
      if (!next_batch()) return false;
    }
    const auto rows = 1 + static_cast<std::int64_t>(static_cast<double>(bytes) / bytes_a_row_);
    block.batch_ = batch_;
    block.rows_before_ = rows_before_;
    block.row_ = taken_ - 1;
    block.end_ = taken_ = std::min(taken_ + rows, batch_->length);
    return true;
  }

  void finish(const Block& /*block*/) const {}

  [[nodiscard]] Error locate(const RowFault& fault, const Block& block) const {
    const bool adds_column =
        block.asked_ && fault.cause.find("column " + shown(names_[*block.asked_])) == std::string::npos;
    return fault.at(fmt::format("{}, row {}{}", table_->name, block.number(),
                                adds_column ? ", column " + shown(names_[*block.asked_]) : ""));
  }

 private:
  static constexpr std::string_view open_afresh = "give a new stream, from the first row, each time that it is opened";

  bool next_batch() {
    rows_before_ += static_cast<std::uint64_t>(std::exchange(taken_, 0));
    batch_.reset();
    const auto batch = std::make_shared<Released<ArrowArray>>();
    check(stream_.get_next(&stream_, batch.get()));
    if (batch->release != nullptr) {
      if (std::cmp_not_equal(batch->n_children, columns_.size()))
        throw Error{fmt::format("{} has a batch of other columns than its schema", table_->name), "mend its producer"};
      batch_ = batch;
      return true;
    }
    const std::uint64_t earlier = table_->rows.value_or(rows_before_);
    require(earlier == rows_before_, fmt::format("{} had {} rows, and now has {}", table_->name, earlier, rows_before_),
            fmt::format("keep it as it is while it is read; if it is a stream, {}", open_afresh));
    table_->rows = rows_before_;
    return false;
  }

  void check(int status) {
    if (status == 0) return;
    if (status == ENOMEM) {
      throw Error{fmt::format("the memory budget is too small to decode {}", table_->name),
                  "raise `Options::memory`; it takes some MiB for each column, and more for large pages or long texts"};
    }
    const char* const told = stream_.get_last_error(&stream_);
    const std::string cause = printable(std::string{first_line(told != nullptr ? told : std::strerror(status))});
    throw Error{fmt::format("{} cannot be read{} ({})", table_->name,
                            rows_before_ == 0 ? "" : fmt::format(" past row {}", rows_before_), cause),
                "check that it is whole, or write it again"};
  }

  ArrowTable* table_;
  char decimal_mark_;
  double bytes_a_row_;
  std::vector<std::size_t> order_;
  Released<ArrowArrayStream> stream_;
  std::vector<std::string> names_;
  std::vector<ArrowColumn> columns_;
  std::shared_ptr<const ArrowArray> batch_;
  std::int64_t taken_ = 0;  // Of its rows.
  std::uint64_t rows_before_ = 0;
};

}  // namespace capsule::detail
