// What an epoch of the bucket method has on the device: a few partitions of the table, and two buckets. While one
// bucket is trained on, another thread brings the next, writes back a partition that is done with, and reads the one to
// come.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/background.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/counters.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/buckets/kernels.hpp>
#include <capsule/methods/buckets/plan.hpp>
#include <capsule/methods/rows/adagrad.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail::buckets {

/// The table as an epoch works on it: in scratch, the records of one partition after another.
class DealtTable {
 public:
  using Records = FunctionRef<void(std::span<float> record)>;

  static std::size_t partition_bytes(const Partitions& partitions, std::size_t width) {
    return round_up(partitions.rows * rows::record_floats(width) * sizeof(float), page_bytes);
  }

  /// `fill` gives the record of each node in turn.
  DealtTable(const Partitions& partitions, std::size_t nodes, std::size_t width, Context& context, Records fill)
      : file{PagedFile::scratch(context)},
        bytes{partition_bytes(partitions, width)},
        partitions_{partitions},
        nodes_{nodes},
        width_{width} {
    file.expect(0, partitions.count * bytes);
    std::deque<Appender> out;
    for (std::size_t partition = 0; partition < partitions.count; ++partition)
      out.emplace_back(file, partition * bytes, buffer_bytes(partitions.count - partition));
    std::vector<float> record(rows::record_floats(width));
    for (std::size_t node = 0; node < std::size_t{partitions.count} * partitions.rows; ++node) {
      if (node < nodes) fill(record);
      out[partitions.of(static_cast<NodeId>(node))].append(std::span{record});
    }
    for (Appender& one : out) one.finish();
  }

  /// Shows `use` the record of each node in turn.
  void gather(Records use) const {
    std::deque<Scanner> in;
    for (std::size_t partition = 0; partition < partitions_.count; ++partition)
      in.emplace_back(Extent{file, partition * bytes, bytes}, buffer_bytes(partitions_.count - partition));
    std::vector<float> record(rows::record_floats(width_));
    for (NodeId node = 0; node < nodes_; ++node) {
      in[partitions_.of(node)].read(std::span{record});
      use(record);
    }
  }

  PagedFile file;
  std::size_t bytes;  // Of a partition.

 private:
  [[nodiscard]] std::size_t buffer_bytes(std::size_t streams_left) const {
    return std::min(file.context().arena.available() / streams_left, file.context().stream_bytes());
  }

  Partitions partitions_;
  std::size_t nodes_;
  std::size_t width_;
};

struct ResidenceShape {
  std::size_t slots;
  std::size_t partition_bytes;
  std::size_t bucket_bytes;  // With its capsule's candidates.

  [[nodiscard]] std::size_t device_bytes() const { return slots * partition_bytes + 2 * bucket_bytes; }
};

template <Device D>
class Residence {
 public:
  Residence(Session<D>& session, const Plan& plan, const DealtTable& table, ResidenceShape shape,
            LoaderCounters& counters)
      : session_{&session},
        plan_{&plan},
        table_{&table},
        counters_{&counters},
        stream_{session.device.fork()},
        staging_{session.device.allocate_staging(D::costs.shares_host_memory ? 0 : session.context.stream_bytes())},
        held_(shape.slots) {
    for (std::size_t slot = 0; slot < shape.slots; ++slot)
      slots_.push_back(session.device.template allocate<std::byte>(shape.partition_bytes));
    for (Room& room : rooms_) room.memory = session.device.template allocate<std::byte>(shape.bucket_bytes);
  }

  /// The visits come in turn, up to `end`.
  void enter(std::size_t index, std::size_t end) {
    session_->device.synchronize();
    const Stopwatch watch;
    ahead_.wait();
    if (!index_ || !session_->options.overlap) bring_bucket(index);
    bring_partitions(index, {});
    counters_->stall_seconds += watch.seconds();
    index_ = index;
    if (index + 1 == end || !session_->options.overlap) return;
    ahead_ = Background{[this, index] {
      bring_bucket(index + 1);
      bring_partitions(index + 1, plan_->visits[index].slots);
    }};
  }

  /// These two are of the visit that it is in.
  [[nodiscard]] rows::Records records() const {
    const auto [low, high] = plan_->visits[index_.value()].slots;
    const auto floats = [this](std::size_t slot) { return view_as<float>(slots_[slot].span()).data(); };
    return {session_->learned.width, floats(low), plan_->partitions.rows, floats(high)};
  }
  [[nodiscard]] const Draw& of_kind(std::size_t kind) const { return rooms_.at(index_.value() % 2).draws[kind]; }

  /// Writes back all that it holds.
  void leave() {
    session_->device.synchronize();
    ahead_.wait();
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) write_back(slot);
    *counters_ += {moved_.bytes_read, moved_.bytes_read, 0, {0, moved_.bytes_written}};
  }

 private:
  struct Room {
    Buffer<std::byte> memory;
    std::vector<Draw> draws;  // By kind, with nothing drawn yet.
  };

  void bring_bucket(std::size_t index) {
    const Bucket& bucket = plan_->visits[index].bucket;
    Room& room = rooms_.at(index % 2);
    std::span<std::byte> rest = room.memory.span();
    const auto bring = [&, this]<class Record>(const Extent& column, Run run, std::span<const Record>& there) {
      const std::span<std::byte> pages = rest.first(round_up(run.count * sizeof(Record), page_bytes));
      rest = rest.subspan(pages.size());
      read(column.file, run.offset, pages);
      there = view_as<const Record>(pages).first(run.count);
    };
    const auto [low, high] = bucket.partitions;
    std::vector<Candidates> of_types(plan_->types, {{}, {}, plan_->partitions.rows});
    for (std::size_t type = 0; Candidates & own : of_types) {
      bring(plan_->candidates, plan_->candidate_runs[low * plan_->types + type], own.low);
      if (high != low) bring(plan_->candidates, plan_->candidate_runs[high * plan_->types + type], own.high);
      ++type;
    }
    room.draws.clear();
    for (std::size_t run = bucket.first_run; const EdgeKind& kind : plan_->kinds.all) {
      room.draws.push_back({{}, kind.ways, of_types[kind.target], of_types[kind.source]});
      bring(plan_->edges, plan_->edge_runs[run++], room.draws.back().edges);
    }
  }

  /// Those whose slots are not `in_use`.
  void bring_partitions(std::size_t index, std::span<const std::uint32_t> in_use) {
    const Visit& visit = plan_->visits[index];
    for (std::size_t side = 0; side < 2; ++side) {
      const std::uint32_t slot = visit.slots.at(side);
      const std::uint32_t partition = visit.bucket.partitions.at(side);
      if (held_[slot] == partition || std::ranges::count(in_use, slot) != 0) continue;
      write_back(slot);
      read(table_->file, partition * table_->bytes, slots_[slot].span());
      held_[slot] = partition;
    }
  }

  void read(const PagedFile& file, std::uint64_t offset, std::span<std::byte> there) {
    if (there.empty()) return;
    const Timeline::Mark mark{session_->context.timeline, Timeline::Work::read};
    if constexpr (D::costs.shares_host_memory) {
      file.read(offset, there);
    } else {
      for (std::size_t done = 0; done < there.size(); done += staging_.size()) {
        const std::span<std::byte> piece = staging_.first(std::min(staging_.size(), there.size() - done));
        file.read(offset + done, piece);
        stream_.upload(std::span<const std::byte>{piece}, &there[done]);
        stream_.synchronize();
      }
    }
    moved_.bytes_read += there.size();
  }

  void write_back(std::size_t slot) {
    if (!held_[slot]) return;
    const std::uint64_t offset = std::exchange(held_[slot], std::nullopt).value_or(0) * table_->bytes;
    const std::span<std::byte> there = slots_[slot].span();
    if constexpr (D::costs.shares_host_memory) {
      table_->file.write(offset, there);
    } else {
      for (std::size_t done = 0; done < there.size(); done += staging_.size()) {
        const std::span<std::byte> piece = staging_.first(std::min(staging_.size(), there.size() - done));
        stream_.download(&there[done], piece);
        table_->file.write(offset + done, piece);
      }
    }
    moved_.bytes_written += there.size();
  }

  Session<D>* session_;
  const Plan* plan_;
  const DealtTable* table_;
  LoaderCounters* counters_;
  D stream_;
  Buffer<std::byte> staging_;
  std::vector<Buffer<std::byte>> slots_;
  std::vector<std::optional<std::uint32_t>> held_;  // The partition in each slot.
  std::array<Room, 2> rooms_;
  std::optional<std::size_t> index_;
  Traffic moved_;
  Background ahead_;  // Last: its destructor waits for the thread.
};

}  // namespace capsule::detail::buckets
