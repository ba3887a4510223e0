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

namespace detail {

inline void verify(const Bundle& bundle, const AnyStorage& storage, const Monitor& monitor, std::size_t stream_bytes) {
  Context context{{stream_bytes, false}, 1, monitor};
  context.storage = storage;
  context.bypass_cache = true;
  std::uint64_t done = 0;
  for (const auto& [name, column] : bundle.columns()) {
    bundle.check_sums(name);
    for (Scanner pages{bundle.open(name, context), stream_bytes}; !pages.done();) {
      done += pages.next<std::byte>().size();
      context.report({"verifying", "bytes", done, bundle.bytes()});
    }
  }
}

}  // namespace detail

/// Throws an Error that names the first damaged file. It reads the disk, not the page cache, where it can.
inline void verify(const Graph& graph, const Monitor& monitor = {}) {
  detail::verify(store_of(graph).bundle, store_of(graph).storage, monitor, 8_MiB);
}

}  // namespace capsule
