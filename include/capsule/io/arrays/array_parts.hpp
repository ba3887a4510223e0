// NumPy arrays as the parts of a data set: features, labels and edges.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <fmt/core.h>

#include <capsule/core/sizes.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/npy_reader.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// A row has a value in every column, and a zip can only be read in order; so the columns go to a scratch file.
inline File spill_columns(const Array& array, Context& context) {
  File columns = File::anonymous(context.scratch);
  std::uint64_t written = 0;
  ArrayReader<float>{array, context}.for_each_chunk([&](std::span<const float> values) {
    columns.write(written, std::as_bytes(values));
    written += values.size_bytes();
    context.report({"transposing features", "bytes", written, array.size * sizeof(float)});
  });
  context.bytes_written += written;
  return columns;
}

/// Takes as many rows at a time as fit: one strip of each column.
inline void read_transposed(const Array& array, const FeatureSink& sink, Context& context) {
  const File columns = spill_columns(array, context);
  const std::size_t rows = array.shape.front();
  const std::size_t width = array.shape.back();
  const std::size_t chunk_rows = divide_up(chunk_values, width);
  const auto chunk = context.arena.allocate<float>(chunk_rows * width);
  const std::size_t tile_bytes = round_down(std::min(context.arena.available(), 256_MiB), page_bytes);
  const std::size_t tile_rows = std::min(rows, tile_bytes / sizeof(float) / width);
  const auto tile = context.arena.allocate<float>(tile_rows * width);
  for (std::size_t first = 0; first < rows; first += tile_rows) {
    const std::size_t count = std::min(tile_rows, rows - first);
    for (std::size_t column = 0; column < width; ++column) {
      columns.read((column * rows + first) * sizeof(float),
                   std::as_writable_bytes(tile.span().subspan(column * count, count)));
    }
    context.bytes_read += count * width * sizeof(float);
    for (std::size_t done = 0; done < count; done += chunk_rows) {
      const std::size_t taken = std::min(chunk_rows, count - done);
      for (std::size_t column = 0; column < width; ++column) {
        for (std::size_t row = 0; row < taken; ++row) chunk[row * width + column] = tile[column * count + done + row];
      }
      sink(chunk.first(taken * width));
    }
  }
}

inline FeaturePart array_features(const Array& array) {
  if (array.shape.empty() || array.shape.size() > 2) throw array.wrong_shape("(nodes, width)");
  const auto read = [array](const FeatureSink& sink, Context& context) {
    if (array.fortran_order && !array.is_vector()) return read_transposed(array, sink, context);
    ArrayReader<float>{array, context}.for_each_chunk(sink);
  };
  return {array.name(), array.shape.front(), array.shape.size() == 2 ? array.shape.back() : 1, read};
}

inline std::size_t label_rows_in(const Array& array) {
  return array.shape.empty() || (array.is_vector() && array.size != 0) ? array.size : array.shape.front();
}

inline LabelPart array_labels(Array array, std::size_t nodes) {
  if (label_rows_in(array) != nodes || array.size == 0 || array.shape.size() > 2)
    throw array.wrong_shape(
        fmt::format("({0}) or ({0}, values): a label for each node, with -1 or NaN for none", nodes));
  if (array.shape.empty() || array.shape.front() != nodes) array.shape = {nodes};
  const FeaturePart values = array_features(array);
  return {values.name, values.width, values.read};
}

/// The targets start at element `first_target`, since one array may hold both ends.
inline EdgePart array_edges(const Array& sources, const Array& targets, std::uint64_t first_target = 0) {
  const std::uint64_t size = targets.size - first_target;
  const auto read = [=](const EdgeSink& sink, Context& context) {
    ArrayReader<std::int64_t> from{sources, context, 0, size};
    ArrayReader<std::int64_t> to{targets, context, first_target, size};
    to.for_each_chunk([&](std::span<const std::int64_t> chunk) { sink(from.next(), chunk); });
    if (first_target == 0) from.finish();  // In one array, the targets' checksum has covered them.
  };
  return {sources.name(), size, false, read};
}

/// Of shape (2, edges) or (edges, 2).
inline EdgePart array_edges(const Array& edges) {
  const bool has_pairs = edges.shape.size() == 2 && (edges.shape.front() == 2 || edges.shape.back() == 2);
  if (!has_pairs && edges.size != 0) throw edges.wrong_shape("(2, edges) or (edges, 2)");
  const bool sources_are_a_row = edges.shape.front() == 2;  // So (2, 2) is read as (2, edges).
  if (sources_are_a_row != edges.fortran_order) return array_edges(edges, edges, edges.size / 2);
  const auto read_pairs = [edges](const EdgeSink& sink, Context& context) {
    EdgeChunker out{sink, context.arena};
    ArrayReader<std::int64_t>{edges, context}.for_each_chunk([&](std::span<const std::int64_t> pairs) {
      for (std::size_t i = 0; i < pairs.size(); i += 2) out.push(pairs[i], pairs[i + 1]);
    });
    out.flush();
  };
  return {edges.name(), edges.size / 2, false, read_pairs};
}

/// The edges come in whole chunks, as the weights do.
inline EdgePart with_weights(const EdgePart& edges, const std::optional<Array>& weights) {
  if (!weights) return edges;
  if (!weights->is_vector() || weights->size != edges.size)
    throw weights->wrong_shape(fmt::format("({}): a weight for each edge", edges.size));
  const auto read = [=](const EdgeSink& sink, Context& context) {
    ArrayReader<float> values{*weights, context};
    const auto take = [&](auto sources, auto targets, auto /*none*/) {
      sink(sources, targets, values.next(sources.size()));
    };
    edges.read({take}, context);
    values.finish();
  };
  return {edges.name, edges.size, true, read};
}

inline FeaturePart array_edge_features(const Array& values, std::uint64_t edges) {
  if (!values.shape.empty() && values.shape.size() <= 2 && values.shape.front() == edges) return array_features(values);
  throw values.wrong_shape(fmt::format(
      "({}, width): a row for each edge; or say `TableOptions::edge_feature_columns = {{\"none\"}}`", edges));
}

/// One more than the highest id, where nothing else tells. It reads all the edges.
inline std::size_t count_nodes(const EdgePart& edges, Context& context) {
  std::int64_t highest = -1;
  const auto take = [&](EdgeSink::Ends sources, EdgeSink::Ends targets, auto /*weights*/) {
    for (std::size_t i = 0; i < sources.size(); ++i) highest = std::max({highest, sources[i], targets[i]});
  };
  edges.read({take}, context);
  return static_cast<std::size_t>(highest) + 1;
}

}  // namespace capsule::detail
