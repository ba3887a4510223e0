// Cuts a hop's targets into blocks, and says where each finds its source rows.
//
// A block that needs most of the sources scans them all. Else it lists those that it needs, and reads only their
// pages; or one scan spills those rows into a parcel for each of as many blocks as the disk has room for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/delivery.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/infer/edge_block.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/infer/plain_hop.hpp>
#include <capsule/infer/source_sets.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

enum class SourceRoute : std::uint8_t { scanned, picked, spilled };

struct TargetBlock {
  NodeRange range;
  BlockSize size;
  Extent sources{};               // Ascending, unless they are scanned.
  std::vector<Extent> parcels{};  // Of each source table, if they are spilled.
};

template <Device D>
class TargetBlocks {
 public:
  /// `spill_bytes` is the room for parcels.
  TargetBlocks(D& device, const PlainHop& hop, const HopInputs& in, BlockSize most, SourceRoute route,
               std::uint64_t spill_bytes, Context& context)
      : device_{&device},
        hop_{&hop},
        in_{&in},
        most_{most},
        route_{route},
        spill_bytes_{spill_bytes},
        context_{&context} {
    if (route != SourceRoute::scanned) listed_.emplace(context.arena, in.graph->nodes());
  }

  /// Of the latest block.
  [[nodiscard]] const NodeSet& sources() const { return listed_ ? *listed_ : *in_->sources; }

  /// To list or to spill, it may take all of the `memory`.
  TargetBlock next(Footprint memory) {
    if (!listed_) return cut();
    if (ahead_.empty()) list_ahead(*listed_, memory - Footprint{3 * context_->stream_bytes()});
    if (route_ == SourceRoute::spilled && ahead_.front().parcels.empty()) spill(memory.host);
    TargetBlock block = std::move(ahead_.front());
    ahead_.pop_front();
    listed_->clear();
    for (Scanner list{block.sources}; !list.done();) listed_->insert(list.read<NodeId>());
    listed_->count();
    return block;
  }

 private:
  [[nodiscard]] bool is_done() const { return in_->targets->next(end_) == in_->graph->nodes(); }

  TargetBlock cut() {
    if (is_done()) throw Error{"rows were asked of a hop past its end", "report this as a bug"};
    TargetBlock block{{in_->targets->next(end_), 0}, {0, 0}};
    for (std::size_t node = block.range.first; node < in_->graph->nodes() && block.size.rows < most_.rows;
         node = in_->targets->next(end_)) {
      const std::size_t edges = block.size.edges + (*in_->degrees)[node] + 1;
      if (block.size.rows != 0 && edges > most_.edges) break;
      block.size = {block.size.rows + 1, edges};
      block.range.end = end_ = node + 1;
    }
    return block;
  }

  void list_ahead(NodeSet& sources, Footprint spare) {
    const PagedFile file = PagedFile::scratch(*context_);
    Appender out{file};
    std::uint64_t spilled = 0;
    do {
      TargetBlock block = cut();
      sources.clear();
      insert_with_sources(*device_, {*in_->graph, block.range, *context_}, *in_->targets, sources, spare, *context_);
      sources.count();
      spilled += DiskBudget::on_disk(sources.size() * (hop_->row_bytes(hop_->sources) + sizeof(NodeId)));
      if (!ahead_.empty() && spilled > spill_bytes_) {
        end_ = block.range.first;
        break;
      }
      block.sources = {file, out.position(), sources.size() * sizeof(NodeId)};
      sources.for_each([&](NodeId source) { out.push(source); });
      ahead_.push_back(std::move(block));
    } while (route_ == SourceRoute::spilled && !is_done());
    out.finish();
  }

  void spill(std::size_t memory) {
    const Arena& arena = context_->arena;
    const auto others = arena.reserve(round_down(minus_or_zero(arena.available(), memory), page_bytes), 1);
    for (const Joint source : hop_->sources) {
      const RowTable& table = in_->tables[source.whole].slices.front();
      const PagedFile messages = PagedFile::scratch(*context_);
      std::vector<Order> orders;
      for (std::uint64_t offset = 0; TargetBlock & block : ahead_) {
        const std::uint64_t bytes = block.sources.bytes / sizeof(NodeId) * table.row_bytes();
        block.parcels.push_back({messages, offset, bytes});
        orders.push_back({block.sources, messages, offset, bytes});
        offset += round_up(bytes, page_bytes);
      }
      deliver_rows(table, orders, "spilling messages");
    }
  }

  D* device_;
  const PlainHop* hop_;
  const HopInputs* in_;
  BlockSize most_;
  SourceRoute route_;
  std::uint64_t spill_bytes_;
  Context* context_;
  std::size_t end_ = 0;  // Of the blocks that have been cut.
  std::optional<NodeSet> listed_;
  std::deque<TargetBlock> ahead_;
};

}  // namespace capsule::detail
