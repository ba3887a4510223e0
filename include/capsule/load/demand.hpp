// What whoever takes the batches needs, of them and of the budgets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/load/session.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// One is being made, one waits, and one is being trained on.
inline constexpr std::size_t batches_in_flight = 3;

/// The steps that one run of the pipeline yields.
struct Schedule {
  std::size_t first_epoch = 0;
  std::size_t epochs = 1;
  bool train = true;
  bool validate = false;
  std::size_t first_step = 0;  // Training steps before this one are left out.
  bool covers = false;         // Of clusters: every node is then a seed once.
};

/// All ranks have one budget, so all throw it at the same point.
struct DeviceTooSmall : Error {
  DeviceTooSmall(std::size_t limit_bytes, std::size_t needed_bytes, std::string_view purpose)
      : Error{fmt::format("a device memory budget of {} is too small {}", format_size(limit_bytes), purpose),
              fmt::format("raise `Options::device_memory` to at least {}", format_size(needed_bytes))},
        limit{limit_bytes},
        needed{needed_bytes} {}

  std::size_t limit;
  std::size_t needed;
};

struct Demand {
  const Examples* examples = nullptr;  // Null, if it takes no batches.
  std::vector<InputTable> inputs{InputTable::features};
  std::vector<int> fanout{};
  std::size_t device_bytes = 0;  // Held from start to end, as are the next.
  std::size_t host_bytes = 0;
  std::function<std::size_t(const BatchLimits&)> workspace_bytes = [](const BatchLimits&) { return 0UL; };
  std::function<std::size_t(std::size_t memory)> validation_bytes = [](std::size_t) { return 0UL; };  // Of the host.
  std::size_t learned_row_bytes = 0;  // Of the device, for each of a capsule's nodes that has such a row.
  bool edge_values = false;           // Payload describes these four.
  bool edge_ranks = false;
  bool edge_ids = false;
  std::size_t edge_width = 0;
  bool sparse_rows = false;  // It reads Batch::sparse_features.
  bool labelled = true;
  bool takes_narrow_rows = false;  // Its products round them to bfloat16 anyway.
  bool pools = false;              // The first level of a batch is its graphs.
  std::size_t cell_dimension = 0;  // The highest of the cells that it reads.
  bool redraws = false;  // Every row draws anew at each hop, so a relation has none of the edges of those before it.
  std::string_view purpose = "for this model and graph";

  // The least that its other work takes, when the loader holds nothing. The last is given the size of a stream.
  std::uint64_t other_disk_bytes = 0;
  std::size_t other_device_bytes = 0;
  std::function<std::size_t(std::size_t)> other_host_bytes = [](std::size_t) { return 0UL; };

  [[nodiscard]] Payload payload() const {
    return {static_cast<std::uint32_t>(examples->shape.record_words()),
            examples->shape.has_targets,
            edge_values,
            edge_ranks,
            edge_ids,
            static_cast<std::uint32_t>(edge_width)};
  }

  /// So many examples must fit in one batch, whatever their neighbourhoods.
  [[nodiscard]] std::size_t unit(const HostSession& session) const {
    return examples->shape.whole_batches
               ? std::min(session.options.batch_size, examples->count(session.graph, Split::train))
               : 1;
  }

  /// A drawn end needs a neighbourhood as deep as its seed's, so the capsule reaches further than a batch.
  [[nodiscard]] std::vector<int> plan_fanout() const {
    std::vector<int> hops(examples->shape.hops_to_ends, fanout.empty() ? 10 : fanout.front());
    hops.insert(hops.end(), fanout.begin(), fanout.end());
    return hops;
  }

  /// Refuses budgets too small for a loader's least needs, or for the other work, naming the smallest that would do.
  /// Buffers grow with the budget, so what the host needs is a function of what it has.
  void require(const HostSession& session, std::size_t loader_device_bytes = 0,
               const std::function<std::size_t(std::size_t memory)>& loader_host_bytes = {}) const {
    const std::size_t at_rest = device_bytes + other_device_bytes;
    if (const std::size_t needed = std::max(loader_device_bytes, at_rest); needed > session.device_room())
      throw DeviceTooSmall{session.device_limit, needed + session.costs.fixed_bytes, purpose};
    const auto suffices = [&](std::size_t memory) {
      return session.on_host(at_rest) + host_bytes + other_host_bytes(Context::most_stream_bytes(memory)) <= memory &&
             (!loader_host_bytes || loader_host_bytes(memory) <= memory);
    };
    session.context.budget.require(first_where(0, unlimited, suffices), purpose);
  }
};

}  // namespace capsule::detail
