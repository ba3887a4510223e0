// A file of edges in any form: a table, adjacency lists, an array of pairs, or a sparse matrix.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <system_error>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/matrix_market.hpp>
#include <capsule/io/arrays/scipy_matrix.hpp>
#include <capsule/io/arrays/sparse_matrix.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/ids/edge_ids.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/table/edge_table.hpp>
#include <capsule/io/text/adjacency_lists.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// Matrix Market, or what scipy.sparse.save_npz wrote, whatever its name.
inline bool is_matrix(const fs::path& path) {
  const FileKind kind = kind_of(path);
  return kind == FileKind::zip ? ScipyMatrix::find(ArraySet{path}).has_value()
                               : kind == FileKind::text && MatrixMarket::is_in(path);
}

/// Nothing if the file is no matrix.
inline std::optional<SparseMatrix> find_matrix(const fs::path& path, Context& context) {
  if (!is_matrix(path)) return std::nullopt;
  return kind_of(path) == FileKind::zip ? ScipyMatrix::find(ArraySet{path}) : MatrixMarket::open(path, context);
}

inline bool is_table(std::span<const fs::path> paths) {
  if (paths.empty() || has_ending(paths.front(), ".json")) return false;
  if (!is_there(paths.front())) return true;  // A pattern, a stream's name, or a table in a database.
  std::error_code ignored;
  if (paths.size() > 1 && fs::is_empty(paths.front(), ignored)) return true;  // Only a table has parts.
  const FileKind kind = kind_of(paths.front());
  return kind == FileKind::folder ? !ArraySet::is_in(paths.front())
                                  : kind == FileKind::text && !is_matrix(paths.front());
}

/// One file of text, whose header is a matter of guessing.
inline bool is_text_file(const fs::path& path) {
  return is_there(path) && !is_folder(path) && !is_parquet(path) && !is_database(path);
}

inline const fs::path& only_file(std::span<const fs::path> paths) {
  if (paths.size() == 1) return paths.front();
  throw Error{fmt::format("{} comes with more files, which only a table may", paths.front().string()),
              "join them into one"};
}

/// It is just one of its four members. Its EdgeIds point into it.
struct EdgeFile {
  EdgeFile(std::span<const fs::path> paths, const TableSettings& settings, Context& reading) : context{&reading} {
    if (paths.size() == 1 && is_table(paths) && is_text_file(paths.front()) && settings.source_column.empty())
      lists = AdjacencyLists::find(paths.front(), reading, settings.has_lists);
    if (lists) return;
    if (is_table(paths)) table.emplace(paths, settings, reading);
    if (!table) matrix = find_matrix(only_file(paths), reading);
    if (!table && !matrix) array = array_edges(open_npy(paths.front()));
  }
  EdgeFile(const EdgeFile&) = delete;
  EdgeFile& operator=(const EdgeFile&) = delete;

  /// As they are written: a matrix counts its rows and its columns from its first id.
  [[nodiscard]] EdgeIds ids(bool make_nodes = false) const {
    if (table) return table->ids(make_nodes);
    if (lists) return lists->ids(*context);
    if (array) return ids_of(*array, 0, *context);
    SparseMatrix square = matrix.value();
    square.rows = square.columns = std::max(square.rows, square.columns);
    return ids_of(matrix_edges(square), square.first_id, *context);
  }

  /// The words of its first ids. A matrix has none that would tell one column of ids from another.
  [[nodiscard]] std::vector<std::uint64_t> first_ends() const {
    if (table) return table->first_ends();
    std::vector<std::uint64_t> words;
    const auto take = [&](Id id, std::uint64_t end) { return words.push_back(id.word), end == chunk_values; };
    if (array || lists) static_cast<void>(ids().any_end(take));
    return words;
  }

  void tell(std::vector<ColumnUse>& report) const {
    table ? table->tell(report) : context->inform(ids().name + ": edges");
  }

  Context* context;
  std::optional<EdgeTable> table;
  std::optional<AdjacencyLists> lists;
  std::optional<EdgePart> array;
  std::optional<SparseMatrix> matrix;
};

}  // namespace capsule::detail
