// Rows of floats on disk, one for each node of a set, in ascending order: the features, a pre-aggregated hop, or a
// layer's activations.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/storage/paged_file.hpp>

namespace capsule::detail {

struct RowTable {
  Extent extent;
  std::size_t width = 0;
  std::shared_ptr<const NodeSet> nodes{};  // Null: every node has a row.

  [[nodiscard]] std::size_t row_bytes() const { return width * sizeof(float); }
  [[nodiscard]] std::size_t rows() const { return extent.bytes / row_bytes(); }
  [[nodiscard]] std::size_t position(NodeId node) const { return nodes ? nodes->rank(node) : node; }
  [[nodiscard]] Context& context() const { return extent.file.context(); }
};

inline RowTable open_features(const Graph& graph, Context& context) {
  return {open_column(graph, "features", context), graph.feature_width()};
}

/// Reads only the pages that hold the wanted rows, joining near ones into one request.
class RowGatherer {
 public:
  explicit RowGatherer(RowTable table)
      : table_{std::move(table)},
        pages_{table_.context().arena.allocate<std::byte>(bytes_for(table_.width, table_.context().stream_bytes()))} {}

  static constexpr std::size_t bytes_for(std::size_t width, std::size_t stream_bytes) {
    return std::max(stream_bytes, round_up(width * sizeof(float), page_bytes) + page_bytes);
  }

  /// `nodes` ascend, and `out` gets a row for each.
  void gather(std::span<const NodeId> nodes, Matrix<float> out) {
    for (std::size_t done = 0; done < nodes.size();) {
      table_.context().check_stop();
      const std::size_t count = request_pages(nodes.subspan(done));
      table_.extent.file.read(requests_);
      auto request = requests_.begin();
      for (const std::size_t end = done + count; done < end; ++done) {
        const std::uint64_t offset = offset_of(nodes[done]);
        while (offset >= request->offset + request->into.size()) ++request;
        std::memcpy(out.row(done), request->into.data() + (offset - request->offset), table_.row_bytes());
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
