// Carries learned rows along a Route. The device has those of one stop. When it leaves, they go to the end of a scratch
// file, as one parcel for each later stop; so all writes are in sequence, and a stop reads only its own parcels.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/learned_rows.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/rows/adagrad.hpp>
#include <capsule/methods/rows/rank_mean.hpp>
#include <capsule/methods/rows/route.hpp>
#include <capsule/nn/ops/team.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail::rows {

/// The records of one stop, in the order of their nodes.
struct Held {
  Records records;
  const NodeId* nodes;
  std::uint32_t count;

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t place_of(NodeId node) const {
    const auto place = first_where<std::uint32_t>(0, count, [&, this](std::uint32_t i) { return nodes[i] >= node; });
    return place != count && nodes[place] == node ? place : none;
  }
};

/// On its way, a record is followed by the bits of its node.
struct Unpack {
  Held held;
  Matrix<const float> piece;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t i) const {
    const float* const from = piece.row(i);
    float* const record = held.records.at(held.place_of(std::bit_cast<NodeId>(from[piece.columns - 1])));
    share_out(team, piece.columns - 1, [=](std::size_t c) { record[c] = from[c]; });
  }
};

struct Pack {
  Held held;
  const Handover* handovers;
  Matrix<float> piece;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t i) const {
    const float* const record = held.records.at(held.place_of(handovers[i].node));
    float* const to = piece.row(i);
    share_out(team, piece.columns - 1, [=](std::size_t c) { to[c] = record[c]; });
    if (team.lane() == 0) to[piece.columns - 1] = std::bit_cast<float>(handovers[i].node);
  }
};

/// How many records pass between the host and the device at once.
constexpr std::size_t piece_rows(std::size_t width) { return divide_up(64_KiB / sizeof(float), width + 4); }

struct RelayBuffers {
  Buffer<NodeId> nodes;
  Buffer<float> records;
  Buffer<float> piece;
  Buffer<Handover> handovers;

  template <class Allocator>
  RelayBuffers(Allocator& device, std::size_t width, std::size_t rows)
      : nodes{device.template allocate<NodeId>(rows)},
        records{device.template allocate<float>(rows * record_floats(width))},
        piece{device.template allocate<float>(piece_rows(width) * (record_floats(width) + 1))},
        handovers{device.template allocate<Handover>(piece_rows(width))} {}
};

template <Device D>
class Relay {
 public:
  /// Its pieces and its short streams.
  static std::size_t host_bytes(std::size_t width, std::size_t stream_bytes) {
    return bytes_of<RelayBuffers>(width, piece_rows(width)) + stream_bytes + 2 * Context::smallest_stream_bytes;
  }

  /// `there` has room for the rows of any stop.
  Relay(Session<D>& session, const Route& route, const RelayBuffers& there, Traffic& moved)
      : session_{&session},
        route_{&route},
        there_{&there},
        moved_{&moved},
        here_{session.context.arena, width(), piece_rows(width())},
        file_{PagedFile::scratch(session.context)},
        inboxes_(route.stops) {}

  [[nodiscard]] Held held() const { return {{width(), there_->records.data()}, there_->nodes.data(), count_}; }

  /// Of the plan's capsules, those of the route come in turn.
  void go_to(std::size_t capsule) {
    const std::size_t stop = route_->stop_of(capsule);
    require(stop + 1 >= next_stop_, "the optimiser has asked again for a gradient, and learned rows have moved on",
            "choose one that asks once a step");
    while (next_stop_ <= stop) advance();
  }

  /// Takes the rows home, where they become the run's. All ranks call it.
  void commit() {
    while (next_stop_ < route_->stops - route_->ranges) advance();
    LearnedRows::Writer out{session_->learned, session_->cache, session_->context, stream_bytes()};
    RankMean mean{*session_, [&](std::span<float> row, float state) { out.push(row, state); }};
    const std::size_t floats = record_floats(width());
    while (next_stop_ < route_->stops) {
      advance();
      for (std::uint32_t done = 0; done < count_;) {
        const std::size_t count = std::min<std::size_t>(here_.nodes.size(), count_ - done);
        device().download(held().records.at(done), here_.records.first(count * floats));
        for (std::size_t i = 0; i < count; ++i, ++done) mean.push(here_.records.span().subspan(i * floats, floats));
      }
    }
    out.commit();
  }

 private:
  /// Records in the file. After them lies the Parcel before it in the same inbox.
  struct Parcel {
    std::uint64_t offset = 0;
    std::uint64_t count = 0;
  };

  [[nodiscard]] D& device() const { return session_->device; }
  [[nodiscard]] std::size_t width() const { return session_->learned.width; }
  [[nodiscard]] std::size_t stream_bytes() const { return session_->context.stream_bytes() / 4; }
  [[nodiscard]] Matrix<float> piece_in(const RelayBuffers& side, std::size_t rows) const {
    return {side.piece.data(), rows, record_floats(width()) + 1};
  }

  template <class U>
  void upload(std::span<U> values, U* there) const {
    device().upload(std::span<const U>{values}, there);
    device().synchronize();
  }

  void advance() {
    if (next_stop_ != 0) send_on(next_stop_ - 1);
    const std::size_t stop = next_stop_++;
    count_ = 0;
    if (stop < route_->ranges) {
      if (route_->leaving(stop).bytes != 0) load_range(stop);
    } else if (const std::size_t visit = stop - route_->ranges; visit < route_->capsules.size()) {
      list_members(route_->capsules[visit].members);
    } else {
      load_range(visit - route_->capsules.size());
    }
    receive(stop);
  }

  /// As the table has it.
  void load_range(std::size_t range) {
    const LearnedRows& learned = session_->learned;
    const std::size_t first = range * route_->range_rows;
    const std::size_t rows = std::min(route_->range_rows, learned.owners.size() - first);
    const std::size_t row_bytes = width() * sizeof(float);
    Scanner values{learned.rows.value().values.part(first * row_bytes, rows * row_bytes), stream_bytes()};
    Scanner states{learned.states.value().values.part(first * sizeof(float), rows * sizeof(float)), stream_bytes() / 4};
    const Records piece{width(), here_.records.data()};
    while (count_ < rows) {
      const auto count = static_cast<std::uint32_t>(std::min(here_.nodes.size(), rows - count_));
      for (std::uint32_t i = 0; i < count; ++i) {
        here_.nodes[i] = learned.owners.at(first + count_ + i);
        values.read(std::span{piece.at(i), width()});
        piece.at(i)[width()] = states.read<float>();
      }
      upload(std::span{piece.at(0), piece.at(count)}, held().records.at(count_));
      add_nodes(count);
    }
    moved_->bytes_read += rows * record_floats(width()) * sizeof(float);
  }

  void list_members(const Extent& members) {
    std::uint32_t count = 0;
    for (Scanner all{members, stream_bytes()}; !all.done();) {
      if (const auto node = all.read<NodeId>(); session_->learned.owners.position(node)) here_.nodes[count++] = node;
      if (count == here_.nodes.size() || all.done()) add_nodes(std::exchange(count, 0));
    }
  }

  void add_nodes(std::uint32_t count) {
    upload(here_.nodes.first(count), there_->nodes.data() + std::exchange(count_, count_ + count));
  }

  void receive(std::size_t stop) {
    Matrix<float> piece = piece_in(here_, 0);
    const auto unpack = [&, this] {
      upload(std::span{piece.data, piece.row(piece.rows)}, there_->piece.data());
      device().for_each_row(piece.rows, Unpack{held(), piece_in(*there_, piece.rows)});
      piece.rows = 0;
    };
    for (Parcel parcel = inboxes_[stop]; parcel.count != 0;) {
      const std::uint64_t bytes = parcel.count * piece.columns * sizeof(float) + sizeof(Parcel);
      Scanner in{{file_, parcel.offset, bytes}, stream_bytes()};
      for (; parcel.count != 0; --parcel.count) {
        in.read(std::span{piece.row(piece.rows++), piece.columns});
        if (piece.rows == here_.nodes.size()) unpack();
      }
      parcel = in.read<Parcel>();
      moved_->bytes_read += bytes;
    }
    if (piece.rows != 0) unpack();
  }

  void send_on(std::size_t stop) {
    const Extent leaving = route_->leaving(stop);
    if (leaving.bytes == 0) return;
    Appender out{file_, file_bytes_, stream_bytes()};
    Parcel parcel{file_bytes_};
    std::optional<std::uint32_t> receiver;
    const auto seal = [&, this] {
      if (receiver) out.push(std::exchange(inboxes_[*receiver], parcel));
      parcel = {out.position()};
    };
    Scanner all{leaving, stream_bytes() / 4};
    for (std::size_t left = leaving.bytes / sizeof(Handover); left != 0;) {
      const std::span<Handover> handovers = here_.handovers.first(std::min(left, here_.handovers.size()));
      const Matrix<float> piece = piece_in(here_, handovers.size());
      all.read(handovers);
      upload(handovers, there_->handovers.data());
      device().for_each_row(piece.rows, Pack{held(), there_->handovers.data(), piece_in(*there_, piece.rows)});
      device().download(there_->piece.data(), std::span{piece.data, piece.row(piece.rows)});
      for (std::size_t i = 0; i < piece.rows; ++i, --left, ++parcel.count) {
        if (receiver != handovers[i].stop) seal();
        receiver = handovers[i].stop;
        out.append(std::span{piece.row(i), piece.columns});
      }
    }
    seal();
    const std::uint64_t written = round_up(out.finish().bytes, page_bytes);
    file_bytes_ += written;
    moved_->bytes_written += written;
  }

  Session<D>* session_;
  const Route* route_;
  const RelayBuffers* there_;
  Traffic* moved_;
  RelayBuffers here_;  // On the host, for one piece.
  PagedFile file_;
  std::uint64_t file_bytes_ = 0;
  std::vector<Parcel> inboxes_;  // The latest parcel for each stop.
  std::size_t next_stop_ = 0;
  std::uint32_t count_ = 0;  // Of the rows on the device.
};

}  // namespace capsule::detail::rows
