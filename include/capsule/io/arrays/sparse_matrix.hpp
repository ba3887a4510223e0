// A matrix in a file, as a stream of its entries; and the edges or the features that it can be.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/io/dataset.hpp>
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
  ReadPart<EdgeSink> scan{};
  std::vector<fs::path> places{};  // Of the files or arrays that hold it.

  /// As an adjacency. The rows and columns of a matrix that is not square count different things, so its columns are
  /// further nodes, after the rows.
  [[nodiscard]] std::size_t nodes() const { return rows == columns ? rows : rows + columns; }

  void require_nodes(std::size_t feature_rows) const {
    require(
        nodes() == feature_rows,
        fmt::format("{}: the adjacency is {} x {}, and the features have {} rows", name, rows, columns, feature_rows),
        "give the adjacency a row and a column for each node");
  }
};

/// Entry (u, v) is an edge from u to v.
inline EdgePart matrix_edges(const SparseMatrix& matrix) {
  const auto read = [matrix](const EdgeSink& sink, Context& context) {
    const auto shift = static_cast<std::int64_t>(matrix.nodes() - matrix.columns);
    if (shift != 0) {
      context.notice(fmt::format("{} is {} x {}, so its columns are other nodes than its rows: the last {} of {}",
                                 matrix.name, matrix.rows, matrix.columns, matrix.columns, matrix.nodes()));
    }
    const auto shifted = context.arena.allocate<std::int64_t>(shift != 0 ? chunk_values : 0);
    const auto take = [&](EdgeSink::Ends rows, EdgeSink::Ends columns, std::span<const float> values) {
      if (shift != 0) {
        std::ranges::transform(columns, shifted.begin(), [=](auto column) { return shift + column; });
        columns = shifted.first(columns.size());
      }
      sink(rows, columns, values.first(matrix.has_values ? values.size() : 0));
    };
    matrix.scan({take}, context);
  };
  return {matrix.name, matrix.entries, matrix.has_values, read};
}

/// Shows a sink whole rows, of cells that come row after row. A cell that does not come is `blank`.
class DenseRows {
 public:
  DenseRows(const FeatureSink& sink, std::size_t width, const Arena& arena, float blank = 0)
      : sink_{&sink}, row_{arena.allocate<float>(width)}, blank_{blank} {
    std::ranges::fill(row_, blank);
  }

  float& at(std::size_t row, std::size_t column) {
    finish_before(row);
    return row_[column];
  }

  /// Call it at the end, with the number of rows.
  void finish_before(std::size_t row) {
    for (; done_ < row; ++done_) {
      (*sink_)(row_.span());
      std::ranges::fill(row_, blank_);
    }
  }

 private:
  const FeatureSink* sink_;
  Buffer<float> row_;
  float blank_;
  std::size_t done_ = 0;
};

/// Puts the cells of a matrix in order, row after row.
class CellSorter {
 public:
  CellSorter(std::size_t width, std::uint64_t expected, Context& context)
      : width_{width}, sorter_{context, sorter_bytes(context), expected} {}

  void push(std::size_t row, std::size_t column, float value) {
    sorter_.push(WideKey{row * width_ + column} << 32U | std::bit_cast<std::uint32_t>(value));
  }

  /// Calls `visit(row, column, value)` for each.
  void drain(const auto& visit) {
    sorter_.drain([&](std::span<const WideKey> keys) {
      for (const WideKey key : keys) {
        const auto cell = static_cast<std::size_t>(key >> 32U);
        visit(cell / width_, cell % width_, std::bit_cast<float>(static_cast<std::uint32_t>(key)));
      }
    });
  }

 private:
  std::size_t width_;
  ExternalSorter<WideKey> sorter_;
};

/// Calls `visit(row, column, value)` for each.
inline void for_each_entry(const SparseMatrix& matrix, Context& context, const auto& visit) {
  const auto take = [&](EdgeSink::Ends rows, EdgeSink::Ends columns, std::span<const float> values) {
    for (std::size_t i = 0; i < rows.size(); ++i)
      visit(static_cast<std::size_t>(rows[i]), static_cast<std::size_t>(columns[i]), matrix.has_values ? values[i] : 1);
  };
  matrix.scan({take}, context);
}

/// A row for each node. Repeated entries add up, as in SciPy.
inline FeaturePart matrix_features(const SparseMatrix& matrix) {
  const auto read = [matrix, width = matrix.columns](const FeatureSink& sink, Context& context) {
    DenseRows dense{sink, width, context.arena};
    if (matrix.by_rows) {
      for_each_entry(matrix, context, [&](auto row, auto column, float value) { dense.at(row, column) += value; });
    } else {
      CellSorter cells{width, matrix.entries, context};
      for_each_entry(matrix, context, [&](auto row, auto column, float value) { cells.push(row, column, value); });
      cells.drain([&](auto row, auto column, float value) { dense.at(row, column) += value; });
    }
    dense.finish_before(matrix.rows);
  };
  return {matrix.name, matrix.rows, matrix.columns, read};
}

}  // namespace capsule::detail
