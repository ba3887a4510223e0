// graph_files.hpp is the last user; MatrixEdges::require_nodes, in sparse_matrix.hpp, does the same.
#pragma once

#include <cstddef>
#include <string>

#include <capsule/io/sparse_matrix.hpp>

namespace capsule::detail {

inline void check_adjacency(const std::string& name, std::size_t rows, std::size_t columns, std::size_t nodes) {
  MatrixEdges{{name, rows, columns}}.require_nodes(nodes);
}

}  // namespace capsule::detail
