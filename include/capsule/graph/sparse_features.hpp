// Features that are mostly zero, as three columns of a store in compressed sparse row form; see docs/formats.md.
//
// Such a store has no column `features`. Work that needs whole rows reads a file that is made up as it is read, from
// open_rows(), and writes through a RowsWriter. So it gives the same results on either kind of store.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/storage/backend.hpp>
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
            open_column(graph, stored::feature_values, context), graph.feature_width()};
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

  SparseFiles finish() { return {offsets_.finish(), columns_.finish(), values_.finish(), width_}; }

 private:
  Appender offsets_;
  Appender columns_;
  Appender values_;
  std::size_t width_;
  std::size_t column_ = 0;
  std::uint64_t entries_ = 0;
};

/// Fills pages of the dense matrix. Its few buffers lie outside any budget, as a storage backend's do.
class RowExpander {
 public:
  RowExpander(const Graph& graph, Context& user)
      : user_{&user}, nodes_{graph.nodes()}, width_{graph.feature_width()}, own_{{1_MiB, false}, 1} {
    own_.storage = user.storage;
    own_.bypass_cache = user.bypass_cache;
    reader_.emplace(SparseFiles::of(graph, own_), 128_KiB);
  }

  void read(std::span<const ReadRequest> requests) {
    for (const ReadRequest& request : requests) {
      const std::span<float> out = view_as<float>(request.into);
      std::ranges::fill(out, 0.0F);
      const std::uint64_t first = request.offset / sizeof(float);
      const std::scoped_lock lock{mutex_};
      for (std::uint64_t node = first / width_; node < nodes_ && node * width_ < first + out.size(); ++node) {
        const SparseRow& row = reader_->row(node);
        for (std::size_t i = 0; i < row.columns.size(); ++i) {
          const std::uint64_t place = node * width_ + row.columns[i];
          if (place >= first && place - first < out.size()) out[place - first] = row.values[i];
        }
      }
      user_->bytes_read += own_.bytes_read.exchange(0);
    }
  }

 private:
  Context* user_;
  std::size_t nodes_;
  std::size_t width_;
  Context own_;
  std::mutex mutex_;
  std::optional<SparseFeatureReader> reader_;
};

inline bool is_expanded(const Graph& graph, Column column) {
  return column == stored::features && graph.has_sparse_features();
}

/// As open_column(), but sparse features come as dense rows of float32.
inline Extent open_rows(const Graph& graph, Column column, Context& context) {
  if (!is_expanded(graph, column)) return open_column(graph, column, context);
  const auto expand = [expander = std::make_shared<RowExpander>(graph, context)](auto requests) {
    expander->read(requests);
  };
  return {PagedFile::computed(expand, context), 0, graph.nodes() * graph.feature_width() * sizeof(float)};
}

/// Takes rows as open_rows() gives them, and writes a new store's column in the form that `like` has it.
class RowsWriter {
 public:
  RowsWriter(BundleWriter& store, Column column, const Graph& like, const Context& context)
      : store_{&store}, column_{column} {
    if (is_expanded(like, column)) {
      sparse_.emplace(store, like.feature_width(), context);
    } else {
      like_ = column_of(like, column);
      dense_.emplace(store.create(column));
    }
  }

  void append(std::span<const std::byte> rows) {
    if (sparse_) sparse_->append(view_as<const float>(rows));
    if (dense_) dense_->append(rows);
  }

  void finish() {
    if (sparse_) sparse_->finish().add_to(*store_);
    if (dense_) store_->add_like(column_, dense_->finish(), like_);
  }

 private:
  BundleWriter* store_;
  Column column_;
  ColumnInfo like_;
  std::optional<Appender> dense_;
  std::optional<SparseFeatureWriter> sparse_;
};

}  // namespace capsule::detail
