// Scattered rows waste most of a disk page, so each capsule's new rows are copied end to end, while disk lasts. A rank
// packs only the capsules that it visits, each against the one that it visits before. Packs are an entry of the cache
// of their own: the largest, and the quickest to make again, so they are the first to go when scoring needs the room.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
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

/// Those that have any of a rank's seeds of this split.
inline std::vector<std::size_t> capsules_met(std::span<const CapsuleRecord> capsules, Split split, const Shard& shard) {
  std::vector<std::size_t> met;
  for (std::size_t capsule = 0, before = 0; capsule < capsules.size(); before += capsules[capsule++].seeds(split)) {
    if (shard.meets(before, capsules[capsule].seeds(split))) met.push_back(capsule);
  }
  return met;
}

class Packs {
 public:
  static constexpr BundleKind kind{"packs", 3, "delete that folder, and it will be made again"};

  /// The most that are of use, beside a RAM tier of this size. Where that holds the tables, a pack only spares a device
  /// with memory of its own the gathering, and only from RAM too.
  static std::uint64_t useful_bytes(std::uint64_t table_bytes, std::size_t ram_bytes, DeviceCosts costs) {
    return table_bytes > ram_bytes ? unlimited : costs.shares_host_memory ? 0 : ram_bytes - table_bytes;
  }

  /// Finds them, or makes them. `ram_bytes` is what the RAM tier has.
  Packs(const Plan& plan, const Shards& shards, std::size_t ram_bytes, HostSession& session) : plan_{&plan} {
    Context& context = session.context;
    const Cache& cache = session.cache;
    std::ranges::set_union(capsules_met(plan.capsules, Split::train, shards.train),
                           capsules_met(plan.capsules, Split::val, shards.val), std::back_inserter(visited_));
    std::uint64_t tables = 0;
    for (const RowTable& table : plan.tables) tables += round_up(table.extent.bytes, page_bytes);
    const std::uint64_t held_first = round_up(plan.members.bytes, page_bytes) + plan.topology.bytes;
    const std::uint64_t useful =
        plan.capsules.size() == 1 ? 0 : useful_bytes(tables, minus_or_zero(ram_bytes, held_first), session.costs);
    const fs::path entry = cache.entry(
        kind, fmt::format("{} {} {} {} {} {} {} {}", plan.name, shards.train.begin(), shards.train.end(),
                          shards.val.begin(), shards.val.end(), plan.has_narrow_rows, useful, context.disk.limit()));
    if (open(entry) || useful == 0 || visited_.empty() || plan.tables.empty()) return;
    const std::uint64_t promised =
        context.disk.is_firm() ? session.learned.disk_to_relay(plan.members.bytes / sizeof(NodeId)) : 0;
    make(entry, choose(std::min(useful, context.disk_room(promised) / 8 * 7), useful == unlimited));
    open(entry);
    if (std::error_code ignored; !plan.is_cached) fs::remove_all(entry, ignored);
  }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  /// Whether a capsule's packs are what it lacks of that one.
  [[nodiscard]] bool follows(std::size_t capsule, std::size_t before) const {
    const auto next = std::ranges::upper_bound(visited_, before);
    return std::ranges::binary_search(visited_, before) &&
           capsule == (next == visited_.end() ? visited_.front() : *next);
  }

  /// The pages of these capsules' packs. There are none, of a capsule that is not packed.
  [[nodiscard]] Extent of(std::size_t table, std::size_t first, std::size_t end) const {
    return files_[table].part(offsets_[table][first], offsets_[table][end] - offsets_[table][first]);
  }

 private:
  /// Of one capsule's packs.
  struct Sizes {
    std::size_t rows = 0;
    std::vector<std::uint64_t> bytes;  // For each table, in whole pages.
  };

  static std::string name_of(std::size_t table) { return fmt::format("pack{}", table); }

  /// False, with nothing packed, if the entry is not there. Another process may remove it at any moment.
  bool open(const fs::path& entry) {
    files_.assign(plan_->tables.size(), {});
    offsets_.assign(files_.size(), std::vector<std::uint64_t>(plan_->capsules.size() + 1));
    Extent list;
    try {
      if (const std::optional<Bundle> bundle = Cache::find(entry, kind)) {
        Context& context = plan_->members.file.context();
        for (std::size_t table = 0; table < files_.size(); ++table)
          files_[table] = bundle->open(name_of(table), context);
        list = bundle->open("offsets", context);
        bytes_ = bundle->bytes();
      }
    } catch (const Error&) {
      if (Cache::find(entry, kind)) throw;
    }
    if (list.bytes == 0) return false;
    for (Scanner all{list}; std::vector<std::uint64_t> & offsets : offsets_) all.read(std::span{offsets});
    return true;
  }

  template <class Visit>
  void for_each_lacked_row(Visit visit) const {
    std::vector<CapsuleRecord> ring(visited_.size());
    std::ranges::transform(visited_, ring.begin(), [&](std::size_t capsule) { return plan_->capsules[capsule]; });
    for_each_new_row(ring, plan_->members, plan_->differences,
                     [&](std::size_t place, NodeId node) { visit(visited_[place], node); });
  }

  /// The capsules that have no room get no rows.
  [[nodiscard]] std::vector<Sizes> choose(std::uint64_t room, bool are_missed) const {
    const std::vector<RowForm>& forms = plan_->forms;
    room = minus_or_zero(room, (forms.size() + 2) * DiskBudget::on_disk(1) + 8 * forms.size() * plan_->capsules.size());
    const Sizes none{0, std::vector<std::uint64_t>(forms.size())};
    std::vector<Sizes> all(plan_->capsules.size(), none);
    for_each_lacked_row([&](std::size_t capsule, NodeId node) {
      const std::size_t type = type_in(forms.front().types, node);
      ++all[capsule].rows;
      for (std::size_t table = 0; table < forms.size(); ++table)
        all[capsule].bytes[table] += forms[table].row_bytes(type);
    });
    for (Sizes& sizes : all) {
      std::uint64_t bytes = sizes.rows * sizeof(NodeId);  // Their list, for a while.
      for (std::uint64_t& pack : sizes.bytes) bytes += pack = round_up(pack, page_bytes);
      if (bytes <= room) {
        room -= bytes;
        continue;
      }
      sizes = none;
      if (!are_missed) continue;
      plan_->members.file.context().notice(
          "the disk budget has no room for every pack, so some capsules are gathered row by row, which is slower; "
          "`Options::disk` raises it");
    }
    return all;
  }

  void make(const fs::path& entry, std::span<const Sizes> sizes) const {
    if (std::ranges::all_of(sizes, [](const Sizes& own) { return own.rows == 0; })) return;
    Context& context = plan_->members.file.context();
    const Extent listed = [&, this] {
      Appender out{PagedFile::scratch(context)};
      for_each_lacked_row([&](std::size_t capsule, NodeId node) {
        if (sizes[capsule].rows != 0) out.push(node);
      });
      return out.finish();
    }();
    BundleWriter bundle{entry, kind, context};
    std::vector<std::uint64_t> offsets;
    for (std::size_t table = 0; table < plan_->tables.size(); ++table) {
      const PagedFile file = bundle.create(name_of(table));
      std::vector<Order> orders;
      offsets.push_back(0);
      for (std::size_t done = 0; const Sizes& own : sizes) {
        const std::uint64_t bytes = own.rows * sizeof(NodeId);
        if (bytes != 0) orders.push_back({listed.part(done, bytes), file, offsets.back(), own.bytes[table]});
        offsets.push_back(offsets.back() + own.bytes[table]);
        done += bytes;
      }
      deliver_rows(plan_->tables[table], orders, "packing", &plan_->forms[table]);
      bundle.add<std::uint8_t>(name_of(table), {file, 0, offsets.back()});
    }
    bundle.write("offsets", std::span{offsets});
    bundle.publish();
  }

  const Plan* plan_;
  std::vector<std::size_t> visited_;
  std::vector<Extent> files_;
  std::vector<std::vector<std::uint64_t>> offsets_;
  std::uint64_t bytes_ = 0;
};

}  // namespace capsule::detail
