// A SciPy CSR matrix saved as four arrays, streamed row by row.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/sizes.hpp>
#include <capsule/io/array_set.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/npy_header.hpp>
#include <capsule/io/npy_reader.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class CsrMatrix {
 public:
  /// The arrays are called NAME_indptr and so on, or NAME_matrix.indptr; with no name, indptr, as SciPy saves them.
  static std::optional<CsrMatrix> find(const ArraySet& arrays, std::string_view name) {
    const auto find_part = [&](std::string_view part) {
      if (name.empty()) return arrays.find({part});
      return arrays.find({fmt::format("{}_{}", name, part), fmt::format("{}_matrix.{}", name, part)});
    };
    const auto part = [&](std::string_view suffix) {
      auto array = find_part(suffix);
      if (!array)
        throw arrays.lacks(name.empty() ? std::string{suffix} : fmt::format("{}_{}", name, suffix),
                           "save all four arrays of the matrix");
      if (!array->is_vector()) throw array->wrong_shape("a vector");
      return std::move(*array);
    };
    if (!find_part("indptr") && !find_part("indices")) return std::nullopt;
    return CsrMatrix{part("shape"), {part("indptr"), part("indices"), part("data")}};
  }

  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::size_t width() const { return width_; }
  [[nodiscard]] std::uint64_t entries() const { return parts_.columns.size; }
  [[nodiscard]] const std::string& name() const { return parts_.columns.name(); }
  [[nodiscard]] const std::string& values_name() const { return parts_.values.name(); }

  /// Calls `visit(row, columns, values)` for each piece of a row, then `end_row()`. Columns are in range.
  template <std::invocable<std::size_t, std::span<const std::int64_t>, std::span<const float>> Visit,
            std::invocable EndRow>
  void scan(Context& context, const Visit& visit, const EndRow& end_row) const {
    ArrayReader<std::int64_t> ends{parts_.ends, context};
    ArrayReader<std::int64_t> columns{parts_.columns, context};
    ArrayReader<float> values{parts_.values, context};
    if (ends.next(1).front() != 0) throw bad_ends();
    std::uint64_t done = 0;
    for (std::size_t row = 0; row < rows_; ++row) {
      const auto end = static_cast<std::uint64_t>(ends.next(1).front());
      if (end < done || end > entries()) throw bad_ends();
      while (done < end) {
        const auto piece = columns.next(end - done);
        check_columns(row, piece);
        visit(row, piece, values.next(piece.size()));
        done += piece.size();
      }
      end_row();
    }
    if (done != entries()) throw bad_ends();
    ends.finish();
    columns.finish();
    values.finish();
  }

 private:
  struct Parts {
    Array ends;
    Array columns;
    Array values;
  };

  CsrMatrix(const Array& shape, Parts parts) : parts_{std::move(parts)} {
    const auto sizes = sizes_in(shape, 2, "the rows and the columns");
    rows_ = sizes.front();
    width_ = sizes.back();
    if (parts_.ends.size != rows_ + 1) {
      throw parts_.ends.wrong_shape(fmt::format("({}): one more than the matrix has rows", rows_ + 1));
    }
    if (parts_.values.size != entries()) {
      throw parts_.values.wrong_shape(fmt::format("({}): a value for each index", entries()));
    }
  }

  [[nodiscard]] Error bad_ends() const {
    return damaged_input(parts_.ends.name(), fmt::format("it does not rise from 0 to {}", entries()));
  }

  void check_columns(std::size_t row, std::span<const std::int64_t> columns) const {
    for (const std::int64_t column : columns) {
      if (static_cast<std::uint64_t>(column) < width_) continue;
      throw damaged_input(name(), fmt::format("row {} names column {} of a matrix that has {}", row, column, width_));
    }
  }

  Parts parts_;
  std::size_t rows_ = 0;
  std::size_t width_ = 0;
};

}  // namespace capsule::detail
