// A graph, opened with a budget on a device: what a loader and the trainer around it share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/budget.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/options.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

struct HostSession {
  HostSession(Graph opened, Options chosen, DeviceCosts of_device)
      : graph{std::move(opened)},
        options{checked(std::move(chosen))},
        costs{of_device},
        context{Budget{options.memory, options.whole_process, costs.runtime_bytes}, options.threads, options.monitor},
        cache{graph, options.cache, context} {
    if (!options.layout_log.empty()) refuse_inside_store(graph, options.layout_log, "--layout-log");
    context.storage = store_of(graph).storage;
    context.scratch = cache.folder();
    context.bypass_cache = graph.bytes() > context.budget.bytes();
    if (options.threads > context.pool.threads()) {
      context.notice(fmt::format("the memory budget has room for {} threads", context.pool.threads()));
    }
  }

  [[nodiscard]] std::size_t batch_size() const { return std::min(options.batch_size, graph.examples()); }

  /// What the device has for buffers.
  [[nodiscard]] std::size_t device_room() const { return minus_or_zero(device_limit, costs.fixed_bytes); }

  /// How much of the host's memory these bytes on the device take.
  [[nodiscard]] std::size_t on_host(std::size_t device_bytes) const {
    return costs.shares_host_memory ? device_bytes : 0;
  }

  Graph graph;
  Options options;
  DeviceCosts costs;
  Context context;
  Cache cache;
  std::size_t device_limit = 0;
};

inline void require_training_examples(const Graph& graph) {
  if (graph.size(Split::train) != 0) return;
  throw Error{fmt::format("{} has no training {}", graph.path().string(), graph.graphs() != 0 ? "graphs" : "nodes"),
              "import it with labels and a split; or, for links, with edges"};
}

template <Device D>
struct Session : HostSession {
  Session(Graph opened, Options chosen) : HostSession{std::move(opened), std::move(chosen), D::costs} {
    device_limit = device.limit();
  }

  D device{context, {options.device_memory, options.tf32}};
};

}  // namespace capsule::detail
