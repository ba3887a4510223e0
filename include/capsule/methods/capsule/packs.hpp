// Scattered rows waste most of a disk page, so each capsule's new rows are copied end to end, while disk lasts. A rank
// packs only the capsules that it visits. Packs are an entry of the cache of their own: the largest, and the quickest
// to make again, so they are the first to go when scoring needs the room.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/graph/delivery.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/shard.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Calls `visit(capsule, node)` for each node that a capsule lacks of the one before it in the ring.
template <class Visit>
void for_each_new_row(std::span<const CapsuleRecord> capsules, const Extent& members, bool differences, Visit visit) {
  Buffer<NodeId> before = load<NodeId>(capsules.back().members_in(members));
  for (std::size_t capsule = 0; capsule < capsules.size(); ++capsule) {
    Buffer<NodeId> nodes = load<NodeId>(capsules[capsule].members_in(members));
    const NodeId* old = differences ? before.begin() : before.end();
    for (const NodeId node : nodes) {
      while (old != before.end() && *old < node) ++old;
      if (old == before.end() || *old != node) visit(capsule, node);
    }
    before = std::move(nodes);
  }
}

class Packs {
 public:
  static constexpr BundleKind kind{"packs", 1, "delete that folder, and it will be made again"};

  /// The most that are of use, beside a RAM tier of this size. Where that holds the tables, a pack only spares a device
  /// with memory of its own the gathering, and only from RAM too.
  static std::uint64_t useful_bytes(std::uint64_t table_bytes, std::size_t ram_bytes, DeviceCosts costs) {
    return table_bytes > ram_bytes ? unlimited : costs.shares_host_memory ? 0 : ram_bytes - table_bytes;
  }

  /// Finds them, or makes them. `ram_bytes` is what the RAM tier has.
  Packs(const Plan& plan, const Shards& shards, std::size_t ram_bytes, HostSession& session) : plan_{&plan} {
    Context& context = session.context;
    const Cache& cache = session.cache;
    std::uint64_t tables = 0;
    for (const RowTable& table : plan.tables) tables += round_up(table.extent.bytes, page_bytes);
    const std::uint64_t held_first = round_up(plan.members.bytes, page_bytes) + plan.topology.bytes;
    const std::uint64_t useful =
        plan.capsules.size() == 1 ? 0 : useful_bytes(tables, minus_or_zero(ram_bytes, held_first), session.costs);
    const fs::path entry =
        cache.entry(kind, fmt::format("{} {} {} {} {} {} {}", plan.name, shards.train.begin(), shards.train.end(),
                                      shards.val.begin(), plan.has_narrow_rows, useful, context.disk.limit()));
    if (open(entry)) return;
    make(entry, choose(shards, std::min(useful, context.disk_room() / 8 * 7), useful == unlimited));
    open(entry);
    if (std::error_code ignored; !plan.is_cached) fs::remove_all(entry, ignored);
  }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  /// The pages of these capsules' packs. There are none, of a capsule that is not packed.
  [[nodiscard]] Extent of(std::size_t table, std::size_t first, std::size_t end) const {
    return files_[table].part(offsets_[table][first], offsets_[table][end] - offsets_[table][first]);
  }

 private:
  static std::string name_of(std::size_t table) { return fmt::format("pack{}", table); }

  /// False, with nothing packed, if the entry is not there. Another process may remove it at any moment.
  bool open(const fs::path& entry) {
    std::vector<std::uint8_t> packed(plan_->capsules.size());
    files_.assign(plan_->tables.size(), {});
    Extent list;
    try {
      if (const std::optional<Bundle> bundle = Cache::find(entry, kind)) {
        Context& context = plan_->members.file.context();
        for (std::size_t table = 0; table < files_.size(); ++table)
          files_[table] = bundle->open(name_of(table), context);
        list = bundle->open("packed", context);
        bytes_ = bundle->bytes();
      }
    } catch (const Error&) {
      if (Cache::find(entry, kind)) throw;
    }
    if (list.bytes != 0) Scanner{list}.read(std::span{packed});
    offsets_.clear();
    for (std::size_t table = 0; table < files_.size(); ++table) offsets_.push_back(offsets_of(packed, table));
    return list.bytes != 0;
  }

  [[nodiscard]] std::uint64_t pack_bytes(std::size_t capsule, std::size_t table) const {
    return round_up(plan_->capsules[capsule].new_rows * plan_->row_bytes(table), page_bytes);
  }

  [[nodiscard]] std::vector<std::uint64_t> offsets_of(std::span<const std::uint8_t> packed, std::size_t table) const {
    std::vector<std::uint64_t> offsets{0};
    for (std::size_t capsule = 0; capsule < packed.size(); ++capsule)
      offsets.push_back(offsets.back() + (packed[capsule] != 0 ? pack_bytes(capsule, table) : 0));
    return offsets;
  }

  [[nodiscard]] std::vector<std::uint8_t> choose(const Shards& shards, std::uint64_t room, bool are_missed) const {
    room = minus_or_zero(room, (plan_->tables.size() + 2) * DiskBudget::on_disk(1) + plan_->capsules.size());
    std::vector<std::uint8_t> packed(plan_->capsules.size());
    for (std::size_t capsule = 0, train = 0, val = 0; capsule < packed.size(); ++capsule) {
      const CapsuleRecord& record = plan_->capsules[capsule];
      const bool is_visited = shards.train.meets(train, record.train_seeds) || shards.val.meets(val, record.val_seeds);
      train += record.train_seeds;
      val += record.val_seeds;
      if (!is_visited || record.new_rows == 0 || plan_->tables.empty()) continue;
      std::uint64_t bytes = record.new_rows * sizeof(NodeId);  // Their list, for a while.
      for (std::size_t table = 0; table < plan_->tables.size(); ++table) bytes += pack_bytes(capsule, table);
      if (bytes <= room) {
        packed[capsule] = 1;
        room -= bytes;
      } else if (are_missed) {
        plan_->members.file.context().notice(
            "the disk budget has no room for every pack, so some capsules are gathered row by row, which is slower; "
            "`Options::disk` raises it");
      }
    }
    return packed;
  }

  void make(const fs::path& entry, std::span<const std::uint8_t> packed) const {
    if (std::ranges::count(packed, 1) == 0) return;
    Context& context = plan_->members.file.context();
    const Extent listed = [&] {
      Appender out{PagedFile::scratch(context)};
      for_each_new_row(plan_->capsules, plan_->members, plan_->differences, [&](std::size_t capsule, NodeId node) {
        if (packed[capsule] != 0) out.push(node);
      });
      return out.finish();
    }();
    BundleWriter bundle{entry, kind, context};
    for (std::size_t table = 0; table < plan_->tables.size(); ++table) {
      const PagedFile file = bundle.create(name_of(table));
      const std::vector<std::uint64_t> offsets = offsets_of(packed, table);
      std::vector<Order> orders;
      for (std::size_t capsule = 0, done = 0; capsule < packed.size(); ++capsule) {
        if (packed[capsule] == 0) continue;
        const std::uint64_t bytes = plan_->capsules[capsule].new_rows * sizeof(NodeId);
        orders.push_back({listed.part(done, bytes), file, offsets[capsule], pack_bytes(capsule, table)});
        done += bytes;
      }
      deliver_rows(plan_->tables[table], orders, "packing", plan_->is_narrow(table));
      bundle.add<std::uint8_t>(name_of(table), {file, 0, offsets.back()});
    }
    bundle.write("packed", packed);
    bundle.publish();
  }

  const Plan* plan_;
  std::vector<Extent> files_;
  std::vector<std::vector<std::uint64_t>> offsets_;
  std::uint64_t bytes_ = 0;
};

}  // namespace capsule::detail
