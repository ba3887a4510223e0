// A graph, opened with a budget on a device: what a loader and the trainer around it share.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/budget.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/learned_rows.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/shard.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/partition/device_propagation.hpp>
#include <capsule/plan/partitioner.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// Left to choose, the ranks of a machine share its memory and cores. All follow one plan, so all take the least
/// budget.
inline Options shared_among(Ranks& ranks, Options options) {
  if (ranks.is_alone()) return options;
  const std::size_t memory = std::bit_floor(Budget{0, false}.bytes() / ranks.on_machine());
  options.memory = ranks.least(options.memory != 0 ? options.memory : memory);
  const std::size_t disk = ranks.least(options.disk != 0 ? options.disk : unlimited);
  options.disk = disk != unlimited ? disk : 0;
  const std::size_t cores = std::thread::hardware_concurrency() / ranks.on_machine();
  if (options.threads == 0) options.threads = std::clamp<std::size_t>(cores, 1, usable_cores());
  return options;
}

struct HostSession {
  static constexpr std::size_t communicator_bytes = 24_MiB;  // Open MPI takes 11 MiB between the ranks of a machine.

  HostSession(Graph opened, Options chosen, DeviceCosts of_device, Ranks joined = {})
      : graph{std::move(opened)},
        ranks{std::move(joined)},
        options{shared_among(ranks, checked(std::move(chosen)))},
        costs{of_device},
        context{Budget{options.memory, options.whole_process,
                       costs.runtime_bytes + (ranks.is_alone() ? 0 : communicator_bytes)},
                options.threads, options.monitor},
        cache{graph, options.cache, context} {
    if (!options.layout_log.empty()) refuse_inside_store(graph, options.layout_log, "`Options::layout_log`");
    context.storage = store_of(graph).storage;
    cache.bound(options.disk, graph, context);
    context.bypass_cache = graph.bytes() > context.budget.bytes();
    if (options.threads > context.pool.threads()) {
      context.notice(fmt::format("the memory budget has room for {} threads", context.pool.threads()));
    }
  }

  [[nodiscard]] std::size_t batch_size() const { return std::min(options.batch_size, graph.examples()); }

  [[nodiscard]] Shard shard(std::size_t examples, std::size_t in_batch) const {
    return {examples, in_batch, ranks.rank(), ranks.size()};
  }
  [[nodiscard]] Shard shard(Split split) const { return shard(graph.size(split), batch_size()); }

  /// What the device has for buffers.
  [[nodiscard]] std::size_t device_room() const { return minus_or_zero(device_limit, costs.fixed_bytes); }

  /// How much of the host's memory these bytes on the device take.
  [[nodiscard]] std::size_t on_host(std::size_t device_bytes) const {
    return costs.shares_host_memory ? device_bytes : 0;
  }

  Graph graph;
  Ranks ranks;
  Options options;
  DeviceCosts costs;
  Context context;
  Cache cache;
  LearnedRows learned;
  std::size_t device_limit = 0;
  Propagator propagator;  // A GPU's, for every method that partitions.
};

template <Device D>
struct Session : HostSession {
  Session(Graph opened, Options chosen, Ranks joined = {})
      : HostSession{std::move(opened), std::move(chosen), D::costs, std::move(joined)} {
    device_limit = ranks.least(device.limit());
    propagator = propagator_on(device);
  }

  D device{context, {options.device_memory, options.tf32}};
};

}  // namespace capsule::detail
