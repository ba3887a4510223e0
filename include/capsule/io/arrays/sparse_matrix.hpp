// A matrix in a file, as a stream of its entries; and the edges or the features that it can be.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/radix_sort.hpp>

namespace capsule::detail {

struct SparseMatrix {
  std::string name;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::uint64_t entries = 0;   // At most.
  bool has_values = true;      // Otherwise each entry is 1.
  bool by_rows = false;        // Its entries come row after row.
  std::uint64_t first_id = 0;  // What its format calls the first row.
  /// Shows the sink the entries' rows, columns and values, at most chunk_values at a time. They count from 0, and lie
  /// inside the matrix.
  std::function<void(const EdgeSink&, Context&)> scan{};
  std::vector<fs::path> places{};  // Of the files or arrays that hold it.
};

/// Entry (u, v) is an edge from u to v. The rows and columns of a matrix that is not square count different things, so
/// its columns are further nodes, after the rows.
class MatrixEdges {
 public:
  explicit MatrixEdges(SparseMatrix matrix) : matrix_{std::move(matrix)} {}

  [[nodiscard]] const std::string& name() const { return matrix_.name; }
  [[nodiscard]] std::uint64_t size() const { return matrix_.entries; }
  [[nodiscard]] bool weighted() const { return matrix_.has_values; }
  [[nodiscard]] std::size_t nodes() const { return first_column() + matrix_.columns; }
  [[nodiscard]] std::uint64_t first_id() const { return matrix_.first_id; }
  [[nodiscard]] const SparseMatrix& matrix() const { return matrix_; }

  void require_nodes(std::size_t feature_rows) const {
    if (nodes() == feature_rows) return;
    throw Error{fmt::format("{}: the adjacency is {} x {}, and the features have {} rows", name(), matrix_.rows,
                            matrix_.columns, feature_rows),
                "give the adjacency a row and a column for each node"};
  }

  void read(const EdgeSink& sink, Context& context) const {
    const auto shift = static_cast<std::int64_t>(first_column());
    if (shift != 0) {
      context.notice(fmt::format("{} is {} x {}, so its columns are other nodes than its rows: the last {} of {}",
                                 name(), matrix_.rows, matrix_.columns, matrix_.columns, nodes()));
    }
    const auto shifted = context.arena.allocate<std::int64_t>(shift != 0 ? chunk_values : 0);
    matrix_.scan({[&](EdgeSink::Ends rows, EdgeSink::Ends columns, std::span<const float> values) {
                   if (shift != 0) {
                     std::ranges::transform(columns, shifted.begin(), [=](auto column) { return shift + column; });
                     columns = shifted.first(columns.size());
                   }
                   sink(rows, columns, values.first(weighted() ? values.size() : 0));
                 }},
                 context);
  }

 private:
  [[nodiscard]] std::size_t first_column() const { return matrix_.rows == matrix_.columns ? 0 : matrix_.rows; }

  SparseMatrix matrix_;
};

/// A row for each node. Repeated entries add up, as in SciPy.
class MatrixFeatures {
 public:
  explicit MatrixFeatures(SparseMatrix matrix) : matrix_{std::move(matrix)} {}

  [[nodiscard]] const std::string& name() const { return matrix_.name; }
  [[nodiscard]] std::size_t rows() const { return matrix_.rows; }
  [[nodiscard]] std::size_t width() const { return matrix_.columns; }
  [[nodiscard]] std::uint64_t first_id() const { return matrix_.first_id; }

  void read(const FeatureSink& sink, Context& context) const {
    const auto dense = context.arena.allocate<float>(width());
    std::size_t done = 0;
    const auto finish_rows_before = [&](std::size_t end) {
      for (; done < end; ++done) {
        sink(dense.span());
        std::ranges::fill(dense, 0.0F);
      }
    };
    const auto add = [&](std::size_t row, std::size_t column, float value) {
      finish_rows_before(row);
      dense[column] += value;
    };
    matrix_.by_rows ? for_each_entry(context, add) : for_each_entry_by_rows(context, add);
    finish_rows_before(rows());
  }

 private:
  void for_each_entry(Context& context, const std::invocable<std::size_t, std::size_t, float> auto& visit) const {
    matrix_.scan({[&](EdgeSink::Ends rows, EdgeSink::Ends columns, std::span<const float> values) {
                   for (std::size_t i = 0; i < rows.size(); ++i) {
                     visit(static_cast<std::size_t>(rows[i]), static_cast<std::size_t>(columns[i]),
                           matrix_.has_values ? values[i] : 1);
                   }
                 }},
                 context);
  }

  void for_each_entry_by_rows(Context& context,
                              const std::invocable<std::size_t, std::size_t, float> auto& visit) const {
    ExternalSorter<WideKey> cells{context, sorter_bytes(context), matrix_.entries};
    for_each_entry(context, [&](std::size_t row, std::size_t column, float value) {
      cells.push(WideKey{row * width() + column} << 32U | std::bit_cast<std::uint32_t>(value));
    });
    cells.drain([&](std::span<const WideKey> keys) {
      for (const WideKey key : keys) {
        const auto cell = static_cast<std::size_t>(key >> 32U);
        visit(cell / width(), cell % width(), std::bit_cast<float>(static_cast<std::uint32_t>(key)));
      }
    });
  }

  SparseMatrix matrix_;
};

}  // namespace capsule::detail
