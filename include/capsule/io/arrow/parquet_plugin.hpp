// What the readers and the plug-in for Parquet (src/parquet.cpp) agree on.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/io/arrow/abi.hpp>

namespace capsule::detail {

struct ParquetSizes {
  std::uint64_t rows = 0;
  std::uint64_t row_group_bytes = 0;  // The most that decoding one is likely to take.
};

}  // namespace capsule::detail

/// It always gives a stream. That fails if the file cannot be read, and with ENOMEM if it would take over `memory`.
/// The stream's batches must be released before it is.
extern "C" void capsule_open_parquet(const char* path, std::size_t memory, ArrowArrayStream* stream,
                                     capsule::detail::ParquetSizes* sizes);
