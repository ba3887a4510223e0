// Features of any width, as rows of one width and of length 1: their principal components. The features are streamed,
// and only their covariance is held.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/moments.hpp>
#include <capsule/device/cpu/blas.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/pretrain/networks.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// LAPACK's, from OpenBLAS. Under a name of our own, it cannot clash with a user's declaration.
void lapack_eigenpairs(const char* job, const char* range, const char* half, const blasint* size, float* matrix,
                       const blasint* stride, const float* lowest, const float* highest, const blasint* first,
                       const blasint* last, const float* tolerance, blasint* found, float* values, float* vectors,
                       const blasint* vector_stride, blasint* supports, float* work, const blasint* work_size,
                       blasint* indices, const blasint* index_count, blasint* status, std::size_t job_length,
                       std::size_t range_length, std::size_t half_length) asm("ssyevr_");

inline constexpr std::size_t alignment_run = 256;

inline void for_each_run(const RowTable& table, std::string_view task, const std::function<void(Matrix<float>)>& use) {
  const Buffer<float> run = table.context().arena.allocate<float>(alignment_run * table.width);
  Scanner in{table.extent};
  for (std::size_t done = 0; done < table.rows();) {
    const Matrix<float> rows{run.data(), std::min(alignment_run, table.rows() - done), table.width};
    table.read(in, rows);
    use(rows);
    table.context().report({task, "rows", done += rows.rows, table.rows()});
  }
}

/// A row for each axis, with its bias in the last column. Rows past the features' width are zero.
class PrincipalAxes {
 public:
  static std::size_t bytes_for(std::size_t width, std::size_t stream_bytes) {
    const std::size_t columns = width + alignment_run + 2 * aligned_width + work_per_column + 16;
    return 4 * (width + 1) * columns + 4 * alignment_run * (aligned_width + 1) + 3 * stream_bytes + 12 * page_bytes;
  }

  /// They are kept in the cache, since wide features take long.
  PrincipalAxes(const Graph& graph, const Cache& cache, Context& context) : width_{graph.feature_width()} {
    constexpr BundleKind kind{"axes", 1, "delete that folder, and it will be made again"};
    const fs::path entry = cache.entry(kind, "");
    if (const auto found = Cache::find(entry, kind)) {
      values_ = load<float>(found->open("axes", context));
      return;
    }
    values_ = context.arena.allocate<float>(aligned_width * (width_ + 1));
    find(graph, open_features(graph, context));
    cache.prepare();
    BundleWriter bundle{entry, kind, context};
    bundle.write("axes", values_.span(), width_ + 1);
    bundle.publish();
  }

  [[nodiscard]] Matrix<const float> weight() const { return {values_.data(), aligned_width, width_, width_ + 1}; }
  [[nodiscard]] float bias(std::size_t axis) const { return weight()(axis, width_); }

 private:
  static constexpr std::size_t work_per_column = 70;

  void find(const Graph& graph, const RowTable& features) {
    const Arena& arena = features.context().arena;
    const Buffer<double> means = arena.allocate<double>(width_);
    const double share = 1 / static_cast<double>(features.rows());
    for_each_run(features, "finding the mean", [&](Matrix<float> rows) {
      for (std::size_t i = 0; i < rows.rows * width_; ++i) means[i % width_] += share * rows.data[i];
    });
    const auto size = static_cast<blasint>(width_);
    const Buffer<float> covariance = arena.allocate<float>(width_ * width_);
    for_each_run(features, "finding the covariance", [&](Matrix<float> rows) {
      for (std::size_t row = 0; row < rows.rows; ++row) {
        for (std::size_t c = 0; c < width_; ++c) rows(row, c) = static_cast<float>(rows(row, c) - means[c]);
      }
      cblas_ssyrk(CblasRowMajor, CblasUpper, CblasTrans, size, static_cast<blasint>(rows.rows),
                  static_cast<float>(share), rows.data, size, 1, covariance.data(), size);
    });

    const std::size_t kept = std::min(width_, aligned_width);
    const Buffer<float> vectors = arena.allocate<float>(kept * width_);
    if (!std::ranges::all_of(covariance, [](float x) { return std::isfinite(x); }) ||
        !solve(covariance, vectors, arena)) {
      throw Error{fmt::format("the features of {} are too large to find their principal axes", graph.path().string()),
                  "import it with `Normalize::standard`"};
    }
    for (std::size_t axis = 0; axis < kept; ++axis) {
      const std::span<const float> found = vectors.span().subspan((kept - 1 - axis) * width_, width_);
      const float sign = std::ranges::max(found, {}, [](float x) { return std::abs(x); }) < 0 ? -1 : 1;
      const std::span<float> row = values_.span().subspan(axis * (width_ + 1), width_ + 1);
      std::ranges::transform(found, row.begin(), [=](float x) { return sign * x; });
      row.back() = static_cast<float>(-std::inner_product(means.begin(), means.end(), row.begin(), 0.0));
    }
  }

  /// The eigenvectors of the largest eigenvalues, in ascending order of those.
  [[nodiscard]] bool solve(const Buffer<float>& matrix, const Buffer<float>& vectors, const Arena& arena) const {
    const Buffer<float> values = arena.allocate<float>(width_);
    const Buffer<float> work = arena.allocate<float>(work_per_column * width_);
    const Buffer<blasint> indices = arena.allocate<blasint>(10 * width_);
    std::array<blasint, 2 * aligned_width> supports{};
    const auto [size, first, work_size, index_count] =
        std::array{static_cast<blasint>(width_), static_cast<blasint>(width_ - vectors.size() / width_ + 1),
                   static_cast<blasint>(work.size()), static_cast<blasint>(indices.size())};
    const float unused = 0;
    blasint found = 0;
    blasint status = 0;
    lapack_eigenpairs("V", "I", "L", &size, matrix.data(), &size, &unused, &unused, &first, &size, &unused, &found,
                      values.data(), vectors.data(), &size, supports.data(), work.data(), &work_size, indices.data(),
                      &index_count, &status, 1, 1, 1);
    return status == 0;
  }

  std::size_t width_;
  Buffer<float> values_;
};

using AlignedRow = std::array<float, aligned_width>;

/// A graph with its aligned features in scratch. A 1 follows each row, so that a hop also carries a bias.
struct AlignedGraph {
  Graph graph;
  RowTable rows;
  std::array<Moments, aligned_width> columns{};

  AlignedGraph(Graph opened, const PrincipalAxes& axes, Context& context) : graph{std::move(opened)} {
    const Buffer<float> run = context.arena.allocate<float>(alignment_run * aligned_width);
    Appender out{PagedFile::scratch(context)};
    for_each_run(open_features(graph, context), "aligning", [&](Matrix<float> features) {
      gemm<float>(features, axes.weight(), {run.data(), features.rows, aligned_width}, {.transpose_right = true});
      for (std::size_t i = 0; i < features.rows; ++i) {
        const std::span<float> row = run.span().subspan(i * aligned_width, aligned_width);
        for (std::size_t axis = 0; axis < aligned_width; ++axis) row[axis] += axes.bias(axis);
        const float length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), least_square));
        for (std::size_t axis = 0; axis < aligned_width; ++axis) columns.at(axis).add(row[axis] /= length);
        out.append(row);
        out.push(1.0F);
      }
    });
    rows = {out.finish(), aligned_width + 1};
  }

  [[nodiscard]] AlignedRow centre() const {
    AlignedRow mean{};
    std::ranges::transform(columns, mean.begin(),
                           [](const Moments& column) { return static_cast<float>(column.mean); });
    return mean;
  }
};

}  // namespace capsule::detail
