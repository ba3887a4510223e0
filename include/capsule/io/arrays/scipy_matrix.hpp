// A SciPy sparse matrix saved as its arrays: compressed by rows (CSR) or columns (CSC), or as coordinates (COO).
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/npy_reader.hpp>
#include <capsule/io/arrays/sparse_matrix.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class ScipyMatrix {
 public:
  /// With no name, the arrays are called as scipy.sparse.save_npz calls them: indptr and so on. Otherwise they are
  /// NAME_indptr or NAME_matrix.indptr.
  static std::optional<SparseMatrix> find(const ArraySet& arrays, std::string_view name = {}) {
    const ScipyMatrix parts{arrays, name};
    for (const std::string_view format : {"bsr", "dia"}) {
      if (!parts.is(format)) continue;
      throw Error{fmt::format("{} is a matrix in SciPy's {} format", arrays.path().string(), format),
                  "save A.tocsr() with scipy.sparse.save_npz"};
    }
    if (parts.find_part("indptr") || (parts.find_part("indices") && parts.find_part("shape")))
      return parts.compressed();
    if (parts.find_part("row") && parts.find_part("shape")) return parts.coordinates();
    return std::nullopt;
  }

  static SparseMatrix open(const fs::path& path) {
    const ArraySet arrays{path};
    auto matrix = find(arrays);
    if (!matrix) throw arrays.lacks("sparse matrix", "save one with scipy.sparse.save_npz");
    matrix->places = {path};
    return std::move(*matrix);
  }

 private:
  /// A line is a row of a CSR matrix, and a column of a CSC one.
  struct Lines {
    Array ends;
    Array indices;
    Array values;

    void operator()(const EdgeSink& sink, Context& context) const {
      ArrayReader<std::int64_t> end_reader{ends, context};
      ArrayReader<std::int64_t> index_reader{indices, context};
      ArrayReader<float> value_reader{values, context};
      const auto lines = context.arena.allocate<std::int64_t>(chunk_values);
      if (end_reader.next(1).front() != 0) throw bad_ends();
      std::uint64_t done = 0;
      for (std::int64_t line = 0; std::cmp_less(line + 1, ends.size); ++line) {
        const auto end = static_cast<std::uint64_t>(end_reader.next(1).front());
        if (end < done || end > indices.size) throw bad_ends();
        while (done < end) {
          const auto piece = index_reader.next(end - done);
          std::ranges::fill(lines.first(piece.size()), line);
          sink(lines.first(piece.size()), piece, value_reader.next(piece.size()));
          done += piece.size();
        }
      }
      if (done != indices.size) throw bad_ends();
      end_reader.finish();
      index_reader.finish();
      value_reader.finish();
    }

    [[nodiscard]] Error bad_ends() const {
      return damaged_input(ends.name(), fmt::format("it does not rise from 0 to {}", indices.size));
    }
  };

  ScipyMatrix(const ArraySet& arrays, std::string_view name) : arrays_{&arrays}, name_{name} {}

  [[nodiscard]] std::string name_of(std::string_view part) const {
    return name_.empty() ? std::string{part} : fmt::format("{}_{}", name_, part);
  }

  [[nodiscard]] std::string dotted_name_of(std::string_view part) const {
    return fmt::format("{}_matrix.{}", name_, part);
  }

  [[nodiscard]] bool is(std::string_view format) const { return arrays_->says(name_of("format"), format); }

  [[nodiscard]] std::optional<Array> find_part(std::string_view part) const {
    return arrays_->find({name_of(part), dotted_name_of(part)});
  }

  [[nodiscard]] Array get(std::string_view part) const {
    auto array = find_part(part);
    if (!array) throw arrays_->lacks(name_of(part), "save all the arrays of the matrix");
    if (!array->is_vector()) throw array->wrong_shape("a vector");
    return std::move(*array);
  }

  [[nodiscard]] SparseMatrix outline(const Array& indices) const {
    const Array shape = get("shape");
    const auto sizes = sizes_in(shape, 2, "the rows and the columns");
    if (std::ranges::max(sizes) > most_nodes) throw too_many_nodes(shape.name(), std::ranges::max(sizes));
    return {.name = name_.empty() ? arrays_->path().string() : fmt::format("{} in {}", name_, arrays_->path().string()),
            .rows = sizes.front(),
            .columns = sizes.back(),
            .entries = indices.size,
            .places = places()};
  }

  [[nodiscard]] std::vector<fs::path> places() const {
    std::vector<fs::path> found;
    for (const std::string_view part : {"data", "indices", "indptr", "row", "col", "shape", "format", "_is_array"}) {
      for (const std::string& name : {name_of(part), dotted_name_of(part)}) {
        if (arrays_->entries().contains(name)) found.push_back(arrays_->entries().at(name).place());
      }
    }
    return found;
  }

  /// The matrix, which passes on the `entries` that lie inside it, and refuses any other.
  static SparseMatrix with_entries(SparseMatrix matrix, const ReadPart<EdgeSink>& entries, bool transposed) {
    matrix.scan = [=](const EdgeSink& sink, Context& context) {
      const auto check = [&](EdgeSink::Ends rows, EdgeSink::Ends columns, std::span<const float> values) {
        if (transposed) std::swap(rows, columns);
        for (std::size_t i = 0; i < rows.size(); ++i) {
          if (static_cast<std::size_t>(rows[i]) < matrix.rows && static_cast<std::size_t>(columns[i]) < matrix.columns)
            continue;
          throw damaged_input(matrix.name, fmt::format("row {} names column {} of a matrix that is {} x {}", rows[i],
                                                       columns[i], matrix.rows, matrix.columns));
        }
        sink(rows, columns, values);
      };
      entries({check}, context);
    };
    return matrix;
  }

  [[nodiscard]] SparseMatrix compressed() const {
    const Lines lines{get("indptr"), get("indices"), get("data")};
    SparseMatrix matrix = outline(lines.indices);
    matrix.by_rows = !is("csc");
    if (const std::size_t count = matrix.by_rows ? matrix.rows : matrix.columns; lines.ends.size != count + 1) {
      throw lines.ends.wrong_shape(
          fmt::format("({}): one more than the matrix has {}", count + 1, matrix.by_rows ? "rows" : "columns"));
    }
    if (lines.values.size != matrix.entries)
      throw lines.values.wrong_shape(fmt::format("({}): a value for each index", matrix.entries));
    return with_entries(matrix, lines, !matrix.by_rows);
  }

  [[nodiscard]] SparseMatrix coordinates() const {
    const Array rows = get("row");
    const Array columns = get("col");
    if (columns.size != rows.size) throw columns.wrong_shape(fmt::format("({}): a target for each source", rows.size));
    const EdgePart entries = with_weights(array_edges(rows, columns), find_part("data"));
    SparseMatrix matrix = outline(rows);
    matrix.has_values = entries.weighted;
    return with_entries(matrix, entries.read, false);
  }

  const ArraySet* arrays_;
  std::string_view name_;
};

}  // namespace capsule::detail
