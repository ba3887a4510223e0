// The layout of Shchur et al.'s gnn-benchmark: a CSR adjacency whose entry (u, v) is an edge from u to v, sparse or
// dense attributes, and labels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/array_set.hpp>
#include <capsule/io/csr_matrix.hpp>
#include <capsule/io/import_job.hpp>
#include <capsule/io/node_arrays.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/split_arrays.hpp>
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

class GnnBenchmarkSource {
 public:
  GnnBenchmarkSource(CsrMatrix adjacency, const ArraySet& arrays, std::size_t split_index, Context& context)
      : adjacency_{std::move(adjacency)},
        features_{find_features(arrays)},
        nodes_{std::visit([](const auto& features) { return features.rows(); }, features_)},
        labels_{arrays.find({"labels"}), nodes_},
        splits_{arrays, nodes_, split_index},
        context_{&context} {
    splits_.check_index_used(split_index);
    if (adjacency_.rows() != nodes_ || adjacency_.width() != nodes_) {
      throw Error{fmt::format("{}: the adjacency is {} x {}, and the attributes have {} rows", arrays.path().string(),
                              adjacency_.rows(), adjacency_.width(), nodes_),
                  "give the adjacency a row and a column for each node"};
    }
  }

  [[nodiscard]] GraphOutline outline() const {
    const auto outline_with = [&](const auto& features) -> GraphOutline {
      return {nodes_,          features.width(), adjacency_.entries(), adjacency_.name(),
              features.name(), labels_.name(),   splits_.name()};
    };
    return std::visit(outline_with, features_);
  }

  void read_edges(const EdgeSink& sink) const {
    const auto sources = context_->arena.allocate<std::int64_t>(chunk_values);
    bool weighted = false;
    const auto pass_on = [&](std::size_t row, std::span<const std::int64_t> targets, std::span<const float> weights) {
      std::ranges::fill(sources.first(targets.size()), static_cast<std::int64_t>(row));
      sink(sources.first(targets.size()), targets);
      weighted = weighted || std::ranges::any_of(weights, [](float weight) { return weight != 1; });
    };
    adjacency_.scan(*context_, pass_on, [] {});
    if (weighted) context_->notice("the adjacency has weights, which are not kept: each of its entries is one edge");
  }

  void read_features(const FeatureSink& sink) const {
    std::visit([&](const auto& features) { features.read(sink, *context_); }, features_);
  }
  void read_labels(const LabelSink& sink) const { labels_.read(sink, *context_); }
  void read_splits(const SplitSink& sink) const { splits_.read(sink, *context_); }

 private:
  using Features = std::variant<SparseFeatures, DenseFeatures>;

  static Features find_features(const ArraySet& arrays) {
    if (auto sparse = CsrMatrix::find(arrays, "attr")) return SparseFeatures{std::move(*sparse)};
    if (auto dense = arrays.find({"attr_matrix"})) return DenseFeatures{std::move(*dense)};
    throw arrays.lacks("features", "add attr_matrix, with a row for each node; a column of ones will do");
  }

  CsrMatrix adjacency_;
  Features features_;
  std::size_t nodes_;
  Labels labels_;
  SplitArrays splits_;
  Context* context_;
};

}  // namespace capsule::detail
