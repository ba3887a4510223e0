// Results that every rank makes a part of and all need whole, of any size: they wait in scratch until all are done.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <capsule/core/ranks.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/load/session.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/pooled.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class SharedRecords {
 public:
  static constexpr std::size_t piece_bytes = 64_KiB;
  static std::size_t host_bytes(const Ranks& ranks) { return ranks.is_alone() ? 0 : 3 * piece_bytes; }

  SharedRecords(HostSession& session, std::size_t record_bytes)
      : ranks_{&session.ranks}, record_bytes_{record_bytes}, own_{scratch(session), 0, piece_bytes} {}

  /// One record, from its fields.
  template <class... T>
  void add(std::span<T>... fields) {
    (own_.append(fields), ...);
  }

  /// Shows every rank all records, rank by rank, some at a time.
  void replay(const std::function<void(std::span<std::byte>)>& use) {
    const Extent written = own_.finish();
    std::vector<std::byte> room(std::max(round_down(piece_bytes, record_bytes_), record_bytes_));
    send_round(*ranks_, Scanner{written, piece_bytes}, written.bytes, room, use);
  }

 private:
  static PagedFile scratch(HostSession& session) {
    session.cache.prepare();
    return PagedFile::scratch(session.context);
  }

  Ranks* ranks_;
  std::size_t record_bytes_;
  Appender own_;
};

}  // namespace capsule::detail
