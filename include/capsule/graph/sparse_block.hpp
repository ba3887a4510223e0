// The sparse features of some nodes, scaled, as the one block of words that a device is given: the entries' columns,
// their values, and then where each node's entries begin.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/graph/sparse_features.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// A view of a block. Row r has the entries [offsets[r], offsets[r + 1]).
struct SparseFeatures {
  const std::uint32_t* columns = nullptr;
  const float* values = nullptr;
  const std::uint32_t* offsets = nullptr;

  static constexpr std::size_t words(std::size_t rows, std::size_t entries) { return 2 * entries + rows + 1; }
  static constexpr std::size_t entries_in(std::size_t words, std::size_t rows) { return (words - rows - 1) / 2; }

  static SparseFeatures in(std::span<const std::uint32_t> block, std::size_t rows) {
    const std::size_t entries = entries_in(block.size(), rows);
    return {block.data(), reinterpret_cast<const float*>(block.data() + entries), block.data() + 2 * entries};
  }
};

/// Scaling turns their zeros into values, so every row has an entry there. They are mostly full anyway, and so few.
inline std::vector<std::uint32_t> centred_columns(const FeatureScales& scales) {
  std::vector<std::uint32_t> columns;
  for (std::uint32_t column = 0; column < scales.offsets().size(); ++column) {
    if (scales.offsets()[column] != 0) columns.push_back(column);
  }
  return columns;
}

/// How many entries a block may have, before it is known which nodes it is of. Making one reads the store's offsets.
class LongestRows {
 public:
  LongestRows() = default;

  explicit LongestRows(const Graph& graph) : added_{centred_columns(store_of(graph).scales).size()} {
    Context small{{1_MiB, false}, 1};
    small.storage = store_of(graph).storage;
    Scanner ends{open_column(graph, stored::feature_offsets, small), 64_KiB};
    for (auto begin = ends.read<std::uint64_t>(); !ends.done();) {
      const auto end = ends.read<std::uint64_t>();
      ++rows_of_length_[std::min(end - std::exchange(begin, end), graph.feature_width())];
    }
  }

  [[nodiscard]] std::size_t entries(std::size_t rows) const {
    std::size_t total = 0;
    for (const auto& [length, count] : rows_of_length_) {
      const std::size_t taken = std::min(count, rows);
      total += taken * (length + added_);
      rows -= taken;
    }
    return total;
  }

 private:
  std::size_t added_ = 0;
  std::map<std::size_t, std::size_t, std::greater<>> rows_of_length_;
};

/// Takes one stream, and a word for each node of a block.
class SparseBlockWriter {
 public:
  using Sink = FunctionRef<void(std::span<const std::uint32_t>)>;

  SparseBlockWriter(const Graph& graph, Context& context)
      : context_{&context},
        reader_{SparseFiles::of(graph, context), context.stream_bytes()},
        types_{schema_of(graph).types},
        scales_{store_of(graph).scales},
        centred_{centred_columns(scales_)} {}

  /// Gives `out` the block of these ascending nodes, in pieces. Returns how many words it has.
  std::size_t write(std::span<const NodeId> nodes, Sink out) {
    context_->check_stop();
    const Buffer<std::uint32_t> offsets = context_->arena.allocate<std::uint32_t>(nodes.size() + 1);
    offsets[0] = 0;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      words_.clear();
      visit(nodes[i], [&](std::uint32_t column, float /*value*/) { words_.push_back(column); });
      offsets[i + 1] = offsets[i] + static_cast<std::uint32_t>(words_.size());
      out(words_);
    }
    const std::size_t width = scales_.factors().size();
    const Decoder<float> decoder{{scales_.values.data(), width == 0 ? 0 : FeatureScales::rows, width}};
    for (const NodeId node : nodes) {
      words_.clear();
      visit(node, [&](std::uint32_t column, float value) {
        words_.push_back(std::bit_cast<std::uint32_t>(decoder.scaled(value, column)));
      });
      out(words_);
    }
    out(offsets.span());
    return SparseFeatures::words(nodes.size(), offsets[nodes.size()]);
  }

 private:
  /// Calls `use(column, stored value)` for each entry.
  template <class Use>
  void visit(NodeId node, const Use& use) {
    const SparseRow& row = reader_.row(node);
    for (std::size_t i = 0; i < row.columns.size(); ++i) use(row.columns[i], row.values[i]);
    std::span<const std::uint32_t> centred{centred_};
    if (types_ && !centred.empty()) {
      const std::size_t type = types_->type_of(node);
      centred = {std::ranges::lower_bound(centred, types_->first_column(type)),
                 std::ranges::lower_bound(centred, types_->first_column(type + 1))};
    }
    for (const std::uint32_t column : centred) {
      if (!std::ranges::binary_search(row.columns, column)) use(column, 0.0F);
    }
  }

  Context* context_;
  SparseFeatureReader reader_;
  std::shared_ptr<const Types> types_;
  FeatureScales scales_;
  std::vector<std::uint32_t> centred_;
  std::vector<std::uint32_t> words_;
};

}  // namespace capsule::detail
