// What the loading of batches has cost.
#pragma once

#include <cstdint>

#include <capsule/storage/backend.hpp>

namespace capsule {

/// Running totals over the batches taken so far.
struct LoaderCounters {
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_uploaded = 0;
  double stall_seconds = 0;  ///< Spent waiting for a batch.
  Traffic spills{};          ///< Of learned rows, or of a full-graph method's tables. `bytes_read` leaves these out.

  LoaderCounters operator-(const LoaderCounters& before) const {
    return {bytes_read - before.bytes_read, bytes_uploaded - before.bytes_uploaded,
            stall_seconds - before.stall_seconds, spills - before.spills};
  }

  LoaderCounters& operator+=(const LoaderCounters& more) {
    bytes_read += more.bytes_read;
    bytes_uploaded += more.bytes_uploaded;
    stall_seconds += more.stall_seconds;
    spills = {spills.bytes_read + more.spills.bytes_read, spills.bytes_written + more.spills.bytes_written};
    return *this;
  }
};

}  // namespace capsule
