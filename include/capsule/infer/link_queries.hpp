// What is asked of a model of links: for a source and a relation, how do all the nodes of the target's type rank? A
// query has targets that are wanted, and others that are known and so take no place.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <capsule/core/function_ref.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/radix_sort.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct LinkQuery {
  NodeId source;
  std::uint32_t relation;
  std::uint32_t type;  // Of its targets.
  std::uint32_t known;
  std::uint32_t wanted;
};

/// In scratch, by type and then by source.
struct LinkQueries {
  /// `asked` only makes sure that there is a query, and has no target.
  enum class Role : std::uint8_t { known, wanted, asked };
  using Add = FunctionRef<void(const Link&, std::uint32_t type, Role)>;

  static constexpr std::size_t least_bytes(std::size_t stream_bytes) {
    return ExternalSorter<WideKey>::least_bytes + 8 * stream_bytes;
  }

  /// A target that is known is not wanted, and a query with nothing wanted or asked is dropped. `list` may take three
  /// streams.
  LinkQueries(Context& context, FunctionRef<void(Add)> list) {
    const std::size_t stream = context.stream_bytes();
    ExternalSorter<WideKey> sorter{context, minus_or_zero(context.arena.available(), 6 * stream), 0};
    list([&](const Link& link, std::uint32_t type, Role role) {
      const std::uint64_t query = std::uint64_t{type} << 48U | std::uint64_t{link.source} << 16U | link.relation;
      sorter.push(WideKey{query} << 64U | std::uint64_t{link.target} << 2U | static_cast<std::uint64_t>(role));
    });

    Appender out{PagedFile::scratch(context)};
    Appender known_out{PagedFile::scratch(context)};
    Appender wanted_out{PagedFile::scratch(context)};
    std::optional<std::uint64_t> open;
    LinkQuery query{};
    bool is_asked = false;
    std::optional<std::pair<NodeId, Role>> last;
    const auto close = [&, this] {
      if (!is_asked && query.wanted == 0) query.type = dropped;
      if (open) out.push(query);
      if (query.type == dropped) return;
      ++count;
      most_known = std::max<std::size_t>(most_known, query.known);
      most_wanted = std::max<std::size_t>(most_wanted, query.wanted);
    };
    sorter.drain([&, this](std::span<const WideKey> keys) {
      for (const WideKey key : keys) {
        if (const auto own = static_cast<std::uint64_t>(key >> 64U); own != open) {
          close();
          open = own;
          query = {static_cast<NodeId>(own >> 16U), static_cast<std::uint16_t>(own),
                   static_cast<std::uint32_t>(own >> 48U), 0, 0};
          is_asked = false;
          last.reset();
        }
        const auto target = static_cast<NodeId>(key >> 2U);
        const auto role = static_cast<Role>(key & 3U);
        is_asked = is_asked || role == Role::asked;
        if (role == Role::asked) continue;
        const bool repeats = last && last->first == target;
        known_and_wanted += repeats && last->second != role ? 1U : 0U;
        last = {target, role};
        if (repeats) continue;
        (role == Role::known ? known_out : wanted_out).push(target);
        ++(role == Role::known ? query.known : query.wanted);
      }
    });
    close();
    queries = out.finish();
    known = known_out.finish();
    wanted = wanted_out.finish();
  }

  static constexpr std::uint32_t dropped = ~0U;  // As a query's type. Its known targets are to be passed over.

  Extent queries;
  Extent known;  // These two have each query's targets, ascending.
  Extent wanted;
  std::size_t count = 0;
  std::size_t most_known = 0;
  std::size_t most_wanted = 0;
  std::size_t known_and_wanted = 0;
};

}  // namespace capsule::detail
