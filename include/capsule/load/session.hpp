// A graph, opened with a budget on a device: what a loader and the trainer around it share.
#pragma once

#include <utility>

#include <capsule/core/budget.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/options.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

inline constexpr std::size_t unlimited = std::size_t{1} << 60U;

struct HostSession {
  HostSession(Graph opened, Options chosen)
      : graph{std::move(opened)},
        options{checked(std::move(chosen))},
        context{Budget{options.memory, options.whole_process}, options.threads, options.monitor},
        cache{graph, options.cache, context} {
    context.storage = store_of(graph).storage;
    context.scratch = cache.folder();
    context.bypass_cache = graph.bytes() > context.budget.bytes();
    if (options.threads > context.pool.threads()) {
      context.notice(fmt::format("the memory budget has room for {} threads", context.pool.threads()));
    }
  }

  [[nodiscard]] std::size_t device_limit() const {
    return options.device_memory != 0 ? options.device_memory : unlimited;
  }

  Graph graph;
  Options options;
  Context context;
  Cache cache;
};

/// Refuses a budget that is too small, naming the smallest that would do. Buffers grow with the budget, so what the
/// host needs is a function of what it has.
template <class HostBytes>
void require_budgets(const HostSession& session, std::size_t device_bytes, const HostBytes& host_bytes) {
  constexpr std::string_view purpose = "for this model and graph";
  if (device_bytes > session.device_limit()) {
    throw Error{
        fmt::format("a device memory budget of {} is too small {}", format_size(session.device_limit()), purpose),
        fmt::format("raise --device-memory to at least {}", format_size(device_bytes))};
  }
  session.context.budget.require(
      first_where(0, unlimited, [&](std::size_t memory) { return host_bytes(memory) <= memory; }), purpose);
}

template <Device D>
struct Session : HostSession {
  using HostSession::HostSession;

  D device{context, device_limit()};
};

}  // namespace capsule::detail
