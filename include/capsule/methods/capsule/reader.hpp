// The first stage: walks the ring, reads what each capsule lacks of the one before, and uploads it on a stream of its
// own. That is one sequential pack, unless the walk starts here, the disk had no room for it, or RAM holds the tables
// and not the pack; then the rows are gathered from their tables.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>

#include <capsule/core/channel.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/stage.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/row_form.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/batch_source.hpp>
#include <capsule/load/shard.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/methods/capsule/packs.hpp>
#include <capsule/methods/capsule/ram_tier.hpp>
#include <capsule/methods/capsule/resident.hpp>
#include <capsule/methods/capsule/resident_table.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The capsule's missing rows of one input table, or with no table the words of its block, from the `first` on.
struct ParcelPart {
  std::optional<std::size_t> table{};
  std::size_t first = 0;
  std::size_t type = 0;  // Of all those rows.
};

/// The capsule is whole: sample its seeds of this split.
struct Visit {
  Split split;
  std::size_t epoch;
  Shard shard;
  std::size_t seeds_before = 0;  // In this epoch's earlier capsules.
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_uploaded = 0;
};

/// A capsule travels as parcels of bounded size, so the next one can be on its way, as far as the reserve allows, while
/// this one is trained on.
template <class D>
struct Parcel {
  std::size_t capsule;
  std::variant<ParcelPart, Visit> what;
  std::shared_ptr<Shared<D, StagingBuffer>> buffer{};
  std::span<const std::byte> bytes{};  // Where the device can read them, once the buffer is done.
};

template <Device D>
class CapsuleReader {
 public:
  CapsuleReader(const Plan& plan, const Packs& packs, Shards shards, const Capacity& capacity, const D& device,
                Context& context)
      : plan_{&plan},
        packs_{&packs},
        shards_{shards},
        context_{&context},
        device_{device.fork()},
        ram_{plan, packs, capacity.ram_tier_bytes},
        slots_{context.arena, capacity.capsule.nodes},
        staging_bytes_{capacity.parcel_bytes} {
    for (std::size_t i = 0; i < capacity.parcels; ++i) buffers_.add({staging_for(device_, staging_bytes_ / 4)});
  }

  /// How many loads were begun. If the device has finished fewer, call forget().
  [[nodiscard]] std::size_t loads() const { return loads_; }
  void forget() {
    slots_.forget();
    resident_.reset();
    loads_ = 0;
  }

  void read(const Schedule& schedule, Emit<Parcel<D>>& emit) {
    for (std::size_t epoch = schedule.first_epoch; epoch < schedule.first_epoch + schedule.epochs; ++epoch) {
      const std::size_t first_step = minus_or_zero(schedule.first_step, epoch * shards_.train.steps());
      if (schedule.train) walk({Split::train, epoch, shards_.train}, first_step, emit);
      if (schedule.validate) walk({Split::val, epoch, shards_.val}, 0, emit);
    }
  }

 private:
  void walk(Visit visit, std::size_t first_step, Emit<Parcel<D>>& emit) {
    for (std::size_t capsule = 0; capsule < plan_->capsules.size(); ++capsule) {
      const std::size_t seeds = plan_->capsules[capsule].seeds(visit.split);
      if (visit.shard.meets(visit.seeds_before, seeds) &&
          visit.seeds_before + seeds > visit.shard.begin_of(first_step)) {
        const std::uint64_t read_before = context_->bytes_read;
        sent_ = 0;
        if (resident_ != capsule) load(capsule, emit);
        visit.bytes_read = context_->bytes_read - read_before;
        visit.bytes_uploaded = sent_;
        emit({capsule, visit});
      }
      visit.seeds_before += seeds;
    }
  }

  void load(std::size_t capsule, Emit<Parcel<D>>& emit) {
    const CapsuleRecord& record = plan_->capsules[capsule];
    const bool follows = resident_ && packs_->follows(capsule, *resident_);
    ++loads_;
    resident_ = capsule;
    if (!plan_->differences) slots_.forget();
    slots_.advance(record.nodes, [&](std::span<NodeId> nodes) {
      const Extent members = record.members_in(plan_->members);
      const std::byte* const held = ram_.find(members, device_);
      if (held == nullptr) return Scanner{members}.read(nodes);
      std::memcpy(nodes.data(), held, members.bytes);
    });

    const BlockOffsets offsets{record};
    send_file(plan_->topology.part(record.topology_offset, offsets.topology.words * 4), 4, {}, emit);
    send_slot_map(offsets.nodes, emit);
    if (record.sparse_words != 0)
      send_file(plan_->sparse_rows.part(record.sparse_offset, record.sparse_words * 4), 4,
                {.first = offsets.sparse_rows}, emit);
    for (std::size_t table = 0; table < plan_->tables.size(); ++table) {
      const Extent pack = packs_->of(table, capsule, capsule + 1);
      const bool is_packed = follows && pack.bytes != 0 && (!ram_.holds_tables() || ram_.find(pack, device_));
      const RowForm& form = plan_->forms[table];
      const auto arrivals = slots_.arrivals().nodes();
      for (std::size_t first = 0, done = 0; first < arrivals.size();) {
        const ParcelPart start{table, first, type_in(form.types, arrivals[first])};
        const std::span<const NodeId> nodes{arrivals.begin() + first,
                                            std::ranges::lower_bound(arrivals, form.types[start.type].end_node)};
        const std::size_t row_bytes = form.row_bytes(start.type);
        is_packed ? send_file(pack.part(done, nodes.size() * row_bytes), row_bytes, start, emit)
                  : send_gathered(nodes, table, start, emit);
        first += nodes.size();
        done += nodes.size() * row_bytes;
      }
    }
  }

  /// Given the first of some records, their count and a buffer, it returns where they are: there, or in the RAM tier.
  using Fetch = FunctionRef<const std::byte*(std::size_t, std::size_t, std::span<std::byte>)>;

  /// Cuts `count` records into parcels.
  void send(std::size_t count, std::size_t record_bytes, ParcelPart start, Emit<Parcel<D>>& emit, Fetch fetch) {
    // A read spills into a page at each end.
    const std::size_t most = (staging_bytes_ - 2 * page_bytes) / record_bytes;
    for (std::size_t first = 0; first < count; first += most) {
      auto buffer = borrow_idle(buffers_, device_, emit);
      const std::size_t size = std::min(most, count - first);
      std::span<const std::byte> bytes = [&] {
        const Timeline::Mark mark{context_->timeline, Timeline::Work::read};
        return std::span<const std::byte>{fetch(first, size, buffer->memory.staging.span()), size * record_bytes};
      }();
      if constexpr (!D::costs.shares_host_memory) {
        device_.upload(bytes, buffer->memory.inbox.data());
        device_.record(buffer->done);
        bytes = buffer->memory.inbox.first(bytes.size());
      }
      sent_ += bytes.size();
      emit({resident_.value_or(0), ParcelPart{start.table, start.first + first, start.type}, std::move(buffer), bytes});
    }
  }

  void send_file(const Extent& extent, std::size_t record_bytes, ParcelPart start, Emit<Parcel<D>>& emit) {
    const std::byte* const held = ram_.find(extent, device_);
    send(extent.bytes / record_bytes, record_bytes, start, emit,
         [&](std::size_t first, std::size_t count, std::span<std::byte> buffer) -> const std::byte* {
           if (held != nullptr) return held + first * record_bytes;
           const std::uint64_t begin = extent.offset + first * record_bytes;
           const std::size_t skipped = begin % page_bytes;
           extent.file.read(begin - skipped, buffer.first(round_up(skipped + count * record_bytes, page_bytes)));
           return buffer.data() + skipped;
         });
  }

  /// The three arrays lie end to end in the block, so they share buffers.
  void send_slot_map(std::size_t place, Emit<Parcel<D>>& emit) {
    const std::array arrays{slots_.residents().nodes(), slots_.residents().slots(), slots_.arrivals().slots()};
    send(arrays[0].size() + arrays[1].size() + arrays[2].size(), 4, {.first = place}, emit,
         [&](std::size_t first, std::size_t count, std::span<std::byte> buffer) {
           std::uint32_t* out = view_as<std::uint32_t>(buffer).data();
           for (const auto words : arrays) {
             const std::size_t skipped = std::min(first, words.size());
             const auto part = words.subspan(skipped, std::min(count, words.size() - skipped));
             out = std::ranges::copy(part, out).out;
             first -= skipped;
             count -= part.size();
           }
           return buffer.data();
         });
  }

  void send_gathered(std::span<const NodeId> all, std::size_t table, ParcelPart start, Emit<Parcel<D>>& emit) {
    const RowTable& rows = plan_->tables[table];
    const std::byte* const held = ram_.find(rows.extent, device_);
    std::optional<RowGatherer> from_disk;
    if (held == nullptr) from_disk.emplace(rows);
    const RowForm& form = plan_->forms[table];
    const std::size_t row_bytes = form.row_bytes(start.type);
    send(all.size(), row_bytes, start, emit, [&](std::size_t first, std::size_t count, std::span<std::byte> buffer) {
      const auto nodes = all.subspan(first, count);
      const auto copy = [&](std::size_t index, const std::byte* row) {
        form.write(rows, start.type, row, &buffer[index * row_bytes]);
      };
      const auto copy_held = [&](std::size_t begin, std::size_t end) {
        for (std::size_t i = begin; i < end; ++i) copy(i, held + rows.position(nodes[i]) * rows.row_bytes());
      };
      from_disk ? from_disk->visit(nodes, copy) : context_->pool.run_ranges(count, 512, copy_held);
      return buffer.data();
    });
  }

  const Plan* plan_;
  const Packs* packs_;
  Shards shards_;
  Context* context_;
  D device_;
  RamTier ram_;
  SlotMap slots_;
  std::size_t staging_bytes_;
  Pool<Shared<D, StagingBuffer>> buffers_;
  std::optional<std::size_t> resident_;
  std::size_t loads_ = 0;
  std::uint64_t sent_ = 0;
};

}  // namespace capsule::detail
