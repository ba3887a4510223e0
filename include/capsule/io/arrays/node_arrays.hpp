// Arrays with a row for each node, which several readers share: dense features, and labels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/npy_reader.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

class DenseFeatures {
 public:
  explicit DenseFeatures(Array array) : array_{std::move(array)} {
    if (array_.shape.empty() || array_.shape.size() > 2) throw array_.wrong_shape("(nodes, width)");
  }

  [[nodiscard]] std::size_t rows() const { return array_.shape.front(); }
  [[nodiscard]] std::size_t width() const { return array_.shape.size() == 2 ? array_.shape.back() : 1; }
  [[nodiscard]] const std::string& name() const { return array_.name(); }

  void read(const FeatureSink& sink, Context& context) const {
    if (array_.fortran_order && !array_.is_vector()) {
      read_transposed(spill_columns(context), sink, context);
    } else {
      ArrayReader<float>{array_, context}.for_each_chunk(sink);
    }
  }

 private:
  // A row has a value in every column, and a zip can only be read in order; so the columns go to a scratch file.
  [[nodiscard]] File spill_columns(Context& context) const {
    File columns = File::anonymous(context.scratch);
    std::uint64_t written = 0;
    ArrayReader<float>{array_, context}.for_each_chunk([&](std::span<const float> values) {
      columns.write(written, std::as_bytes(values));
      written += values.size_bytes();
      context.report({"transposing features", "bytes", written, array_.size * sizeof(float)});
    });
    context.bytes_written += written;
    return columns;
  }

  // Takes as many rows at a time as fit: one strip of each column.
  void read_transposed(const File& columns, const FeatureSink& sink, Context& context) const {
    const std::size_t chunk_rows = divide_up(chunk_values, width());
    const auto chunk = context.arena.allocate<float>(chunk_rows * width());
    const std::size_t tile_bytes = round_down(std::min(context.arena.available(), 256_MiB), page_bytes);
    const std::size_t tile_rows = std::min(rows(), tile_bytes / sizeof(float) / width());
    const auto tile = context.arena.allocate<float>(tile_rows * width());
    for (std::size_t first = 0; first < rows(); first += tile_rows) {
      const std::size_t count = std::min(tile_rows, rows() - first);
      for (std::size_t column = 0; column < width(); ++column) {
        columns.read((column * rows() + first) * sizeof(float),
                     std::as_writable_bytes(tile.span().subspan(column * count, count)));
      }
      context.bytes_read += count * width() * sizeof(float);
      for (std::size_t done = 0; done < count; done += chunk_rows) {
        const std::size_t taken = std::min(chunk_rows, count - done);
        transpose(tile.span().subspan(done), count, chunk.first(taken * width()));
        sink(chunk.first(taken * width()));
      }
    }
  }

  void transpose(std::span<const float> strips, std::size_t strip_length, std::span<float> into) const {
    const std::size_t columns = width();
    const std::size_t count = into.size() / columns;
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = 0; row < count; ++row) into[row * columns + column] = strips[column * strip_length + row];
    }
  }

  Array array_;
};

class Labels {
 public:
  Labels(std::optional<Array> array, std::size_t nodes) {
    if (!array) return;
    if (rows_in(*array) != nodes || array->size == 0 || array->shape.size() > 2) {
      throw array->wrong_shape(
          fmt::format("({0}) or ({0}, values): a label for each node, with -1 or NaN for none", nodes));
    }
    if (array->shape.empty() || array->shape.front() != nodes) array->shape = {nodes};
    values_.emplace(std::move(*array));
  }

  static std::size_t rows_in(const Array& array) {
    return array.shape.empty() || (array.is_vector() && array.size != 0) ? array.size : array.shape.front();
  }

  [[nodiscard]] std::string name() const { return values_ ? values_->name() : ""; }
  void describe(GraphOutline& outline) const { outline.label_width = values_ ? values_->width() : 1; }

  void read(const LabelSink& sink, Context& context) const {
    if (values_) values_->read(sink.take, context);
  }

 private:
  std::optional<DenseFeatures> values_;
};

}  // namespace capsule::detail
