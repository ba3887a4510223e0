// Rows on disk, one for each node of a set, in ascending order: the features, a pre-aggregated hop, or a
// layer's activations.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/float16.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/stored_rows.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// A stored element as a float. An int8 is a place on its column's grid: a row of origins, then a row of steps. The
/// grid of a real number is FeatureScales, if there are any. Either has the row of tails only if it needs one.
template <class Stored>
struct Decoder {
  Matrix<const float> grid;

  CAPSULE_HOST_DEVICE float operator()(const std::byte* row, std::size_t column) const {
    const Stored stored = reinterpret_cast<const Stored*>(row)[column];
    if constexpr (std::is_same_v<Stored, std::int8_t>) {
      return compressed(grid(0, column) + grid(1, column) * static_cast<float>(stored + 128), column);
    } else if constexpr (std::is_same_v<Stored, Float16>) {
      return scaled(stored.value(), column);
    } else {
      return scaled(stored, column);
    }
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE float scaled(float value, std::size_t column) const {
    return grid.rows == 0 ? value : compressed((value - grid(0, column)) * grid(1, column), column);
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE float compressed(float value, std::size_t column) const {
    return grid.rows == FeatureScales::rows && grid(2, column) != 0 ? std::asinh(value) : value;
  }
};

template <class Use>
void with_decoder(FeatureType type, Matrix<const float> grid, const Use& use) {
  switch (type) {
    case FeatureType::float32: return use(Decoder<float>{grid});
    case FeatureType::float16: return use(Decoder<Float16>{grid});
    case FeatureType::int8: return use(Decoder<std::int8_t>{grid});
  }
}

struct RowTable {
  Extent extent;
  std::size_t width = 0;
  std::shared_ptr<const NodeSet> nodes{};  // Null: every node has a row.
  FeatureType type = FeatureType::float32;
  std::vector<float> grid{};

  [[nodiscard]] std::size_t row_bytes() const { return width * bytes_in(type); }
  [[nodiscard]] std::size_t rows() const { return extent.bytes / row_bytes(); }
  [[nodiscard]] std::size_t position(NodeId node) const { return nodes ? nodes->position(node) : node; }
  [[nodiscard]] Context& context() const { return extent.file.context(); }
  [[nodiscard]] std::size_t grid_rows() const { return grid.size() / width; }

  /// Its columns from `first` on.
  void decode(const std::byte* row, std::span<float> out, std::size_t first = 0) const {
    if (type == FeatureType::float32 && grid.empty())
      return static_cast<void>(std::memcpy(out.data(), row + first * sizeof(float), out.size_bytes()));
    with_decoder(type, {grid.data(), grid_rows(), width}, [&](auto decoder) {
      for (std::size_t column = 0; column < out.size(); ++column) out[column] = decoder(row, first + column);
    });
  }

  /// Decodes rows of float32 in place.
  void scale(Matrix<float> stored) const {
    const Decoder<float> decoder{{grid.data(), grid_rows(), width}};
    for (std::size_t row = 0; row < stored.rows && !grid.empty(); ++row) {
      for (std::size_t column = 0; column < width; ++column)
        stored(row, column) = decoder.scaled(stored(row, column), column);
    }
  }

  /// Rows of this table's form that lie end to end in `from`, and of each the columns from `first` on.
  void read(Scanner& from, Matrix<float> out, std::size_t first = 0) const {
    if (type == FeatureType::float32 && grid.empty() && out.columns == width && out.stride == width)
      return from.read(std::span{out.data, out.row(out.rows)});
    const std::size_t bytes = row_bytes();
    std::vector<std::byte> joined;  // A row that came in pieces.
    for (std::size_t row = 0; row < out.rows; ++row) {
      std::span<const std::byte> stored = from.next<std::byte>(bytes);
      if (stored.size() < bytes) {
        joined.resize(bytes);
        std::ranges::copy(stored, joined.begin());
        from.read(std::span{joined}.subspan(stored.size()));
        stored = joined;
      }
      decode(stored.data(), {out.row(row), out.columns}, first);
    }
  }
};

inline RowTable open_features(const Graph& graph, Context& context) {
  const FeatureScales& scales = store_of(graph).scales;
  const std::size_t width = graph.feature_width();
  if (graph.is_typed()) return {ComputedRows<TypedNodeRows>::open(graph, graph.nodes(), width, context), width};
  RowTable table{open_rows(graph, stored::features, context), width, {}, graph.feature_type(), scales.values};
  if (table.type == FeatureType::int8) {
    table.grid = read_column<float>(graph, stored::feature_grid);
    for (std::size_t c = 0; c < scales.factors().size(); ++c) {
      table.grid[c] = (table.grid[c] - scales.offsets()[c]) * scales.factors()[c];
      table.grid[width + c] *= scales.factors()[c];
      table.grid.push_back(scales.tails()[c]);
    }
  }
  if (!table.grid.empty() && !scales.has_tails()) table.grid.resize(2 * width);  // So that decoding vectorises.
  return table;
}

/// A row for each stored edge, of edge_row_width(); or in a typed store, of only what comes before the features.
inline RowTable open_edge_features(const Graph& graph, std::size_t width, Context& context) {
  if (graph.is_typed()) return {ComputedRows<TypedEdgeRows>::open(graph, graph.edges(), width, context), width};
  const FeatureScales& scales = store_of(graph).edge_scales;
  RowTable table{open_column(graph, stored::edge_features, context), width, {}, FeatureType::float32, scales.values};
  if (!table.grid.empty() && !scales.has_tails()) table.grid.resize(2 * table.width);
  return table;
}

/// Reads only the pages that hold the wanted rows, joining near ones into one request.
class RowGatherer {
 public:
  explicit RowGatherer(const RowTable& table) : RowGatherer{table, table.context().stream_bytes()} {}
  RowGatherer(RowTable table, std::size_t stream_bytes)
      : table_{std::move(table)},
        pages_{table_.context().arena.allocate<std::byte>(bytes_for(table_.width, stream_bytes))} {}

  static constexpr std::size_t bytes_for(std::size_t width, std::size_t stream_bytes) {
    return std::max(stream_bytes, round_up(width * sizeof(float), page_bytes) + page_bytes);
  }

  /// `nodes` ascend, and `out` gets a row for each: its columns from `first` on.
  void gather(std::span<const NodeId> nodes, Matrix<float> out, std::size_t first = 0) {
    visit(nodes,
          [&](std::size_t index, const std::byte* row) { table_.decode(row, {out.row(index), out.columns}, first); });
  }

  /// Calls `use(index, row)` with each row as it is stored.
  template <class Use>
  void visit(std::span<const NodeId> nodes, const Use& use) {
    for (std::size_t done = 0; done < nodes.size();) {
      table_.context().check_stop();
      const std::size_t count = request_pages(nodes.subspan(done));
      table_.extent.file.read(requests_);
      auto request = requests_.begin();
      for (const std::size_t end = done + count; done < end; ++done) {
        const std::uint64_t offset = offset_of(nodes[done]);
        while (offset >= request->offset + request->into.size()) ++request;
        use(done, request->into.data() + (offset - request->offset));
      }
    }
  }

 private:
  static constexpr std::size_t gap_worth_reading = 16_KiB;  // About what a request of its own costs.

  [[nodiscard]] std::uint64_t offset_of(NodeId node) const {
    return table_.extent.offset + table_.position(node) * table_.row_bytes();
  }

  // Asks for as many of the nodes as the buffer holds, and returns how many that is.
  std::size_t request_pages(std::span<const NodeId> nodes) {
    requests_.clear();
    std::size_t used = 0;
    std::uint64_t covered = 0;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const std::uint64_t offset = offset_of(nodes[i]);
      const std::uint64_t end = round_up(offset + table_.row_bytes(), page_bytes);
      const bool joins = i != 0 && offset <= covered + gap_worth_reading;
      const std::uint64_t begin = joins ? covered : round_down(offset, page_bytes);
      if (used + (end - begin) > pages_.size()) return i;
      if (!joins) requests_.push_back({begin, pages_.span().subspan(used, 0)});
      std::span<std::byte>& into = requests_.back().into;
      into = {into.data(), into.size() + (end - begin)};
      used += end - begin;
      covered = end;
    }
    return nodes.size();
  }

  RowTable table_;
  Buffer<std::byte> pages_;
  std::vector<ReadRequest> requests_;
};

}  // namespace capsule::detail
