// A Parquet file as an Arrow stream. Apache Arrow's own library decodes it, behind a plug-in that is loaded on first
// use: merely linking that library would cost every run some 11 MiB of resident memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include <dlfcn.h>
#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/arrow/parquet_plugin.hpp>
#include <capsule/io/arrow/stream.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

inline constexpr const char* parquet_plugin = "libcapsule_parquet.so";

/// Once Arrow's library is loaded, what reading touches of it stays resident. Sets that aside, and `more`.
inline void make_room_for_arrow(std::size_t more, std::string_view file, Context& context) {
  if (context.budget.is_of_whole_process() && ::dlopen(parquet_plugin, RTLD_NOW | RTLD_NOLOAD) != nullptr)
    context.library_bytes = 24_MiB;
  make_room_for(more, file, context, "read");
}

/// By its first bytes, whatever its name. A text may start with PAR1, but not go on with a control character.
inline bool is_parquet(const fs::path& path) {
  const std::string start = first_bytes_of(path, 5);
  return start.starts_with("PAR1") && (start.ends_with('\x15') || has_ending(path, ".parquet"));
}

/// Sets aside the memory that decoding takes: a page and a dictionary of each column, and a few batches.
inline ArrowTable open_parquet(const fs::path& path, Context& context) {
  void* const plugin = ::dlopen(parquet_plugin, RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) {
    throw Error{
        fmt::format("{} is Parquet, and the plug-in that reads it cannot be loaded ({})", path.string(), ::dlerror()),
        "build with ./run build, link capsule::parquet, or pip install 'capsule-gnn[parquet]'"};
  }
  const auto open = reinterpret_cast<decltype(&capsule_open_parquet)>(::dlsym(plugin, "capsule_open_parquet"));
  require(open != nullptr, fmt::format("{} is not capsule's", parquet_plugin), "install capsule again");

  constexpr std::size_t least = 2_MiB;
  make_room_for_arrow(least, path.string(), context);
  const std::size_t usable = context.budget.usable() - context.library_bytes;
  const std::size_t most = std::max(least, (usable - least_import_bytes(1)) / 3 * 2);
  ParquetSizes sizes;
  Released<ArrowArrayStream> probe;
  open(path.c_str(), most, &probe, &sizes);
  // Texts may grow beyond any estimate as they leave their dictionary, so a larger budget always gives more room.
  const std::size_t memory = std::min(most, least + std::max(sizes.row_group_bytes, usable / 8));
  make_room_for(memory, path.string(), context, "read");
  const auto open_stream = [=](ArrowArrayStream* stream) {
    ParquetSizes again;
    open(path.c_str(), memory, stream, &again);
  };
  return {path.string(), open_stream, sizes.rows};
}

}  // namespace capsule::detail
