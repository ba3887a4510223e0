// Reads a whole store and checks every checksum. Other work checks only the pages that it reads.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/core/monitor.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule {

/// Throws an Error that names the first damaged file. It reads the disk, not the page cache, where it can.
inline void verify(const Graph& graph, const Monitor& monitor = {}) {
  const detail::Store& store = store_of(graph);
  detail::Context context{{512_MiB, false}, 1, monitor};  // The budget only sizes the one stream, at 8 MiB.
  context.storage = store.storage;
  context.bypass_cache = true;
  std::uint64_t done = 0;
  for (const auto& [name, column] : store.bundle.columns()) {
    store.bundle.check_sums(name);
    for (detail::Scanner pages{store.bundle.open(name, context)}; !pages.done();) {
      done += pages.next<std::byte>().size();
      context.report({"verifying", "bytes", done, graph.bytes()});
    }
  }
}

}  // namespace capsule
