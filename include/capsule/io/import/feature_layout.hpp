// Chooses between dense and sparse features in the one pass that writes them. Wide rows are written sparse until they
// prove too full; what there is by then is expanded, and the rest follows it. So no dense table is written in vain.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/sparse_features.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Narrower rows cost little as they are, and then a first hop that is aggregated once gains more.
inline constexpr std::size_t narrowest_sparse_features = 512;

/// Batches of many graphs are dense, so those would gain nothing.
inline bool may_be_sparse(const ImportOptions& options, const GraphOutline& outline) {
  if (options.feature_layout != FeatureLayout::automatic) return options.feature_layout == FeatureLayout::sparse;
  return options.feature_type == FeatureType::float32 && outline.graphs == 0 &&
         outline.feature_width >= narrowest_sparse_features;
}

/// Writes features of float32.
class FeatureWriter {
 public:
  explicit FeatureWriter(const ImportJob& job) : job_{&job}, width_{job.report.feature_width} {
    if (may_be_sparse(job.options, job.outline)) {
      sparse_.emplace(job.store, width_, job.context);
    } else {
      dense_.emplace(job.store.create(stored::features));
    }
  }

  /// Whole rows.
  void append(std::span<const float> values) {
    given_ += values.size();
    if (dense_) dense_->append(values);
    if (!sparse_) return;
    sparse_->append(values);
    if (job_->options.feature_layout == FeatureLayout::automatic && is_too_full(sparse_->entries()))
      expand(sparse_->finish());
  }

  void finish() {
    if (sparse_) sparse_->finish().add_to(job_->store);
    if (dense_) job_->store.add<float>(stored::features, dense_->finish(), width_);
  }

 private:
  /// More than a twentieth of all values; or, to tell dense features early, more than half of the first million.
  [[nodiscard]] bool is_too_full(std::uint64_t entries) const {
    return 20 * entries > job_->outline.nodes * width_ || 2 * entries > std::max<std::uint64_t>(given_, 1U << 20U);
  }

  void expand(const SparseFiles& written) {
    sparse_.reset();
    require_disk(job_->store.draft_path(), job_->outline.nodes * width_ * sizeof(float), "the features");
    Appender& out = dense_.emplace(job_->store.create(stored::features));
    SparseFeatureReader reader{written, job_->context.stream_bytes()};
    const Buffer<float> dense = job_->context.arena.allocate<float>(width_);
    for (std::uint64_t node = 0; node < given_ / width_; ++node) {
      const SparseRow& row = reader.row(node);
      std::ranges::fill(dense, 0.0F);
      for (std::size_t i = 0; i < row.columns.size(); ++i) dense[row.columns[i]] = row.values[i];
      out.append(dense.span());
    }
    for (const Column column : {stored::feature_offsets, stored::feature_columns, stored::feature_values})
      job_->store.discard(column);
  }

  const ImportJob* job_;
  std::size_t width_;
  std::uint64_t given_ = 0;
  std::optional<Appender> dense_;
  std::optional<SparseFeatureWriter> sparse_;
};

}  // namespace capsule::detail
