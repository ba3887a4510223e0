// Edges and features that are SciPy CSR matrices.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/csr_matrix.hpp>
#include <capsule/io/import_job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class SparseFeatures {
 public:
  explicit SparseFeatures(CsrMatrix matrix) : matrix_{std::move(matrix)} {}

  [[nodiscard]] std::size_t rows() const { return matrix_.rows(); }
  [[nodiscard]] std::size_t width() const { return matrix_.width(); }
  [[nodiscard]] const std::string& name() const { return matrix_.values_name(); }

  /// Repeated entries add up, as in SciPy.
  void read(const FeatureSink& sink, Context& context) const {
    const auto row = context.arena.allocate<float>(width());
    const auto add = [&](std::size_t, std::span<const std::int64_t> columns, std::span<const float> values) {
      for (std::size_t i = 0; i < columns.size(); ++i) row[static_cast<std::size_t>(columns[i])] += values[i];
    };
    matrix_.scan(context, add, [&] {
      sink(row.span());
      std::ranges::fill(row, 0.0F);
    });
  }

 private:
  CsrMatrix matrix_;
};

inline void check_adjacency(std::string_view name, std::size_t rows, std::size_t columns, std::size_t nodes) {
  if (rows == nodes && columns == nodes) return;
  throw Error{fmt::format("{}: the adjacency is {} x {}, and the features have {} rows", name, rows, columns, nodes),
              "give the adjacency a row and a column for each node"};
}

/// Entry (u, v) is an edge from u to v.
class CsrEdges {
 public:
  CsrEdges(CsrMatrix adjacency, std::size_t nodes) : adjacency_{std::move(adjacency)} {
    check_adjacency(name(), adjacency_.rows(), adjacency_.width(), nodes);
  }

  [[nodiscard]] std::uint64_t size() const { return adjacency_.entries(); }
  [[nodiscard]] static bool weighted() { return true; }
  [[nodiscard]] const std::string& name() const { return adjacency_.name(); }

  void read(const EdgeSink& sink, Context& context) const {
    const auto sources = context.arena.allocate<std::int64_t>(chunk_values);

    const auto pass_on = [&](std::size_t row, std::span<const std::int64_t> targets, std::span<const float> weights) {
      std::ranges::fill(sources.first(targets.size()), static_cast<std::int64_t>(row));
      sink(sources.first(targets.size()), targets, weights);
    };
    adjacency_.scan(context, pass_on, [] {});
  }

 private:
  CsrMatrix adjacency_;
};

}  // namespace capsule::detail
