// Files that several ranks make together: each makes a part, and the parts are sent round in the order of the ranks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include <capsule/core/function_ref.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Shows every rank all parts, through `room`. Each piece is a multiple of its size, or ends a part.
inline void send_round(Ranks& ranks, Scanner own, std::uint64_t own_bytes, std::span<std::byte> room,
                       FunctionRef<void(std::span<std::byte>)> use) {
  const std::vector<std::size_t> sizes = ranks.gather(own_bytes);
  for (std::size_t from = 0; from < sizes.size(); ++from) {
    for (std::size_t done = 0; done < sizes[from]; done += room.size()) {
      const std::span<std::byte> piece = room.first(std::min(room.size(), sizes[from] - done));
      if (from == ranks.rank()) own.read(piece);
      ranks.broadcast(piece, from);
      use(piece);
    }
  }
}

/// The file that a rank writes its part of `whole` to. With no `whole`, this rank does not keep the result.
inline PagedFile part_file(const Ranks& ranks, const std::optional<PagedFile>& whole, Context& context) {
  return ranks.is_alone() ? whole.value() : PagedFile::scratch(context);
}

/// All parts, end to end in `whole`. It takes three streams.
inline Extent pooled(Ranks& ranks, const Extent& part, const std::optional<PagedFile>& whole) {
  if (ranks.is_alone()) return part;
  Context& context = part.file.context();
  const Buffer<std::byte> room = context.arena.allocate<std::byte>(std::min(context.stream_bytes(), 256_KiB));
  std::optional<Appender> out;
  if (whole) out.emplace(*whole);
  send_round(ranks, Scanner{part}, part.bytes, room.span(), [&](std::span<std::byte> piece) {
    if (out) out->append(piece);
  });
  return out ? out->finish() : Extent{};
}

/// True for one of the ranks that see the same `folder`, be it on a machine's own disk or on a shared one.
inline bool keeps_folder(Ranks& ranks, const fs::path& folder) {
  if (ranks.is_alone()) return true;
  const fs::path mark = folder / (".keeper-" + ranks.first(std::to_string(std::random_device{}())));
  std::error_code taken;
  const bool is_keeper = fs::create_directory(mark, taken);
  ranks.meet();
  if (is_keeper) fs::remove(mark, taken);
  return is_keeper;
}

}  // namespace capsule::detail
