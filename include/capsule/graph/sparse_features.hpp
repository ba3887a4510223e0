// Features that are mostly zero, as three columns of a store in compressed sparse row form; see docs/formats.md.
//
// Such a store has no column `features`. Work that needs whole rows gets them from stored_rows.hpp.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct SparseFiles {
  Extent offsets;
  Extent columns;
  Extent values;
  std::size_t width = 0;

  static SparseFiles of(const Graph& graph, Context& context) {
    return {open_column(graph, stored::feature_offsets, context), open_column(graph, stored::feature_columns, context),
            open_column(graph, stored::feature_values, context), feature_columns_of(graph)};
  }

  void add_to(BundleWriter& store) const {
    store.add<std::uint64_t>(stored::feature_offsets, offsets);
    store.add<std::uint32_t>(stored::feature_columns, columns);
    store.add<float>(stored::feature_values, values);
    store.set("feature_width", width);
  }
};

/// The values of one node that are not zero, by ascending column.
struct SparseRow {
  std::vector<std::uint32_t> columns;
  std::vector<float> values;
};

/// Any node's row, and soonest those of ascending nodes.
class SparseFeatureReader {
 public:
  SparseFeatureReader(const SparseFiles& files, std::size_t buffer_bytes)
      : offsets_{files.offsets, buffer_bytes / 8},
        columns_{files.columns, buffer_bytes / 8 * 3},
        values_{files.values, buffer_bytes / 8 * 3},
        width_{files.width} {}

  /// Valid until the next call.
  const SparseRow& row(std::uint64_t node) {
    const auto [first, count] = offsets_.range(node);
    if (count > width_) throw damaged(node);
    row_.columns.resize(count);
    row_.values.resize(count);
    columns_.read(first, std::span{row_.columns});
    values_.read(first, std::span{row_.values});
    const bool ascends = std::ranges::adjacent_find(row_.columns, std::greater_equal{}) == row_.columns.end();
    if (!ascends || (count != 0 && row_.columns.back() >= width_)) throw damaged(node);
    return row_;
  }

  /// Into a row of zeros that has the columns from `first` on, among which are all of the node's.
  void expand(std::uint64_t node, std::size_t first, std::span<float> out) {
    const SparseRow& own = row(node);
    for (std::size_t i = 0; i < own.columns.size(); ++i) {
      if (own.columns[i] - first >= out.size()) throw damaged(node);
      out[own.columns[i] - first] = own.values[i];
    }
  }

 private:
  [[nodiscard]] Error damaged(std::uint64_t node) const {
    return {fmt::format("the store is damaged: the sparse features of node {} do not lie in ascending columns below {}",
                        node, width_),
            store_kind.remedy};
  }

  ColumnWindow offsets_;
  ColumnWindow columns_;
  ColumnWindow values_;
  std::size_t width_;
  SparseRow row_;
};

/// Takes one stream.
class SparseFeatureWriter {
 public:
  SparseFeatureWriter(const BundleWriter& store, std::size_t width, const Context& context)
      : offsets_{store.create(stored::feature_offsets), 0, context.stream_bytes() / 4},
        columns_{store.create(stored::feature_columns), 0, context.stream_bytes() / 4},
        values_{store.create(stored::feature_values), 0, context.stream_bytes() / 4},
        width_{width} {
    offsets_.push(entries_);
  }

  [[nodiscard]] std::uint64_t entries() const { return entries_; }

  /// The next values of the dense matrix. They may end inside a row.
  void append(std::span<const float> dense) {
    constexpr std::size_t stride = 32;
    while (!dense.empty()) {
      const auto piece = dense.first(std::min({dense.size(), width_ - column_, stride}));
      std::uint32_t bits = 0;  // Most pieces are all zeros, and this test of that vectorises.
      for (const float value : piece) bits |= std::bit_cast<std::uint32_t>(value);
      for (std::size_t i = 0; bits != 0 && i < piece.size(); ++i) {
        if (piece[i] == 0) continue;
        columns_.push(static_cast<std::uint32_t>(column_ + i));
        values_.push(piece[i]);
        ++entries_;
      }
      dense = dense.subspan(piece.size());
      column_ += piece.size();
      if (column_ != width_) continue;
      column_ = 0;
      offsets_.push(entries_);
    }
  }

  /// A whole row, of which these are the columns from `first` on, and the rest are zero.
  void push(std::span<const float> values, std::size_t first) {
    column_ = first;
    append(values);
    if (std::exchange(column_, 0) != 0) offsets_.push(entries_);
  }

  SparseFiles finish() { return {offsets_.finish(), columns_.finish(), values_.finish(), width_}; }

 private:
  Appender offsets_;
  Appender columns_;
  Appender values_;
  std::size_t width_;
  std::size_t column_ = 0;
  std::uint64_t entries_ = 0;
};

/// For ComputedRows.
class ExpandedRows {
 public:
  ExpandedRows(const Graph& graph, Context& context) : reader_{SparseFiles::of(graph, context), 128_KiB} {}

  void fill(std::uint64_t first, Matrix<float> rows) {
    for (std::size_t row = 0; row < rows.rows; ++row) reader_.expand(first + row, 0, {rows.row(row), rows.columns});
  }

 private:
  SparseFeatureReader reader_;
};

}  // namespace capsule::detail
