// A decompressor keeps a window of what it has made, up to hundreds of MiB, outside the arena. The file says how large.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include <fmt/core.h>
#include <lzma.h>
#include <zstd.h>

#include <capsule/core/sizes.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

inline constexpr std::size_t bzip2_window = 4_MiB;

/// Of a file that starts so. A decoder that is allowed no memory says what it would need.
inline std::size_t xz_window(std::string_view start) {
  lzma_stream stream{};
  const std::unique_ptr<lzma_stream, decltype(&lzma_end)> end{&stream, lzma_end};
  if (lzma_stream_decoder(&stream, 1, 0) != LZMA_OK) return 0;
  stream.next_in = reinterpret_cast<const std::uint8_t*>(start.data());
  stream.avail_in = start.size();
  return lzma_code(&stream, LZMA_RUN) == LZMA_MEMLIMIT_ERROR ? lzma_memusage(&stream) : 0;
}

/// Likewise. A decoder that has read the header has asked for its window, but has not yet touched it.
inline std::size_t zstd_window(std::string_view start) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> decoder{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::array<char, 1> first{};
  ZSTD_inBuffer in{start.data(), start.size(), 0};
  ZSTD_outBuffer out{first.data(), first.size(), 0};
  // A frame of notes, with no contents, may come first.
  while (decoder && ZSTD_decompressStream(decoder.get(), &out, &in) == 0 && out.pos == 0 && in.pos != in.size) {
  }
  return ZSTD_sizeof_DCtx(decoder.get());
}

/// Takes a window out of the arena for good, since a file is read again when a sort holds all that is free. Files are
/// read one at a time, so the largest window serves them all.
inline void make_room_for(std::size_t window, std::string_view file, Context& context) {
  const std::size_t kept = context.budget.usable() - context.arena.limit();
  if (window <= kept) return;
  const std::size_t in_use = context.arena.limit() - context.arena.available();
  context.budget.require(least_import_bytes(1) + in_use + window, fmt::format("to decompress {}", file));
  context.arena = context.arena.part(context.budget.usable() - in_use - window);
}

}  // namespace capsule::detail
