// What flows down the loading pipeline. A capsule travels as parcels of bounded size, so the next one can be on its
// way, as far as the reserve allows, while this one is trained on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>

#include <capsule/core/arena.hpp>
#include <capsule/core/channel.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/shard.hpp>

namespace capsule::detail {

/// Memory that passes between streams. Whoever used it last recorded `done`; the next user waits for that.
template <class D, class Memory>
struct Shared {
  Memory memory;
  typename D::Event done{};
};

template <class D>
using SharedStaging = Shared<D, StagingBuffer>;

/// Bytes for the resident block.
struct BlockPart {
  std::size_t offset;
};

/// Some of the capsule's missing rows, of one input table.
struct RowsPart {
  std::size_t table;
  std::size_t first;
};

/// The capsule is whole: sample its seeds of this split.
struct Visit {
  Split split;
  std::size_t epoch;
  Shard shard;
  std::size_t seeds_before = 0;  // In this epoch's earlier capsules.
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_uploaded = 0;
};

template <class D>
struct Parcel {
  std::size_t capsule;
  std::variant<BlockPart, RowsPart, Visit> what;
  std::shared_ptr<SharedStaging<D>> buffer{};
  std::span<const std::byte> bytes{};  // Where the device can read them, once the buffer is done.
};

/// The steps that one run of the pipeline yields.
struct Schedule {
  std::size_t first_epoch = 0;
  std::size_t epochs = 1;
  bool train = true;
  bool validate = false;
  std::size_t first_step = 0;  // Training steps before this one are left out.
  bool covers = false;         // Of clusters: every node is then a seed once.
};

}  // namespace capsule::detail
