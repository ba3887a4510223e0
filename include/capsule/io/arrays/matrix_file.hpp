// A file that is one matrix, whatever its name: Matrix Market, or what scipy.sparse.save_npz wrote.
#pragma once

#include <optional>

#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/matrix_market.hpp>
#include <capsule/io/arrays/scipy_matrix.hpp>
#include <capsule/io/arrays/sparse_matrix.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

inline bool is_matrix(const fs::path& path) {
  const FileKind kind = kind_of(path);
  return kind == FileKind::zip ? ScipyMatrix::find(ArraySet{path}).has_value()
                               : kind == FileKind::text && MatrixMarket::is_in(path);
}

/// Nothing if the file is no matrix. MatrixEdges or MatrixFeatures makes it the part of a Dataset.
inline std::optional<SparseMatrix> find_matrix(const fs::path& path, Context& context) {
  if (!is_matrix(path)) return std::nullopt;
  return kind_of(path) == FileKind::zip ? ScipyMatrix::find(ArraySet{path}) : MatrixMarket::open(path, context);
}

}  // namespace capsule::detail
