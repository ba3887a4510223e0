// The passes over a capsule's lists on a GPU. The lists come from the disk in chunks of equal size, whatever their
// lengths, and each entry gets a thread. They stay on the device for the next pass if it has room for them all.
//
//   push       sorts a chunk's entries by source, stably, so that each node adds its shares in the host's order
//   shortlist  finds the least importance that can be kept, so that the host sees few more nodes than it keeps
//   sift       flags the edges among the members, and scans the flags: once to count them, and once to place them
//
// It takes 8 bytes a node of the graph, 76 a member (or 48, and 44 a typed list), and the edges that are kept. The host
// waits for the GPU only where it needs a result: the shortlist, the counts and the edges.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/core/exact_sum.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/conveyor.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/methods/capsule/member_lists.hpp>
#include <capsule/methods/capsule/pass_kernels.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <Device D>
class DevicePasses final : public ListPasses {
  using Chunk = carving::Chunk;
  using Cut = carving::Cut;
  using Marks = carving::Marks;

 public:
  /// The device's memory goes to larger chunks, and then to holding more of them. Null, if not even a page fits.
  static std::unique_ptr<ListPasses> make(D& device, const PassSizes& sizes) {
    const std::size_t room = minus_or_zero(device.available(), D::costs.fixed_bytes);
    const auto slots_for = [&](std::size_t chunk) {
      const std::size_t sorting = chunk / sizeof(NodeId) * D::costs.bytes_per_index;
      return minus_or_zero(room, bytes_of<Arrays>(sizes, chunk / sizeof(NodeId)) + sorting) / chunk;
    };
    const std::size_t most =
        std::min(sizes.staging_bytes / 2, std::max(sizes.list_bytes, 8 * sizes.members) + page_bytes);
    if (most < page_bytes || slots_for(page_bytes) < 2) return nullptr;
    const std::size_t chunk = page_bytes * last_where(1, most / page_bytes, [&](std::size_t pages) {
                                return slots_for(pages * page_bytes) >= 2;
                              });
    return std::make_unique<DevicePasses>(device, sizes, chunk,
                                          std::min(slots_for(chunk), sizes.list_bytes / chunk + 1));
  }

  DevicePasses(D& device, const PassSizes& sizes, std::size_t chunk_bytes, std::size_t slots)
      : device_{&device},
        nodes_{sizes.nodes},
        thinning_{sizes.seed, Purpose::thin},
        there_{device, sizes, chunk_bytes / sizeof(NodeId)},
        conveyor_{device, chunk_bytes, slots} {}

  void push(const MemberLists& lists, int fanout) override {
    open(lists);
    device_->for_each(nodes_, Fill<float>{there_.cells.data(), 0});
    for_each_chunk([&](const Chunk& chunk) {
      auto* const shares = scratch<float>(0);
      auto* const order = scratch(1);
      auto* const by_source = scratch<float>(2);
      for_each_entry(chunk, carving::ListShares{chunk, fanout, shares});
      device_->group(chunk.sources, chunk.entries, nodes_, there_.by_node.data(), order);
      device_->gather(Matrix<const float>{shares, chunk.entries, 1}, order, Matrix<float>{by_source, chunk.entries, 1});
      device_->for_each(nodes_, carving::AddShares{there_.by_node.data(), by_source, there_.cells.data()});
    });
  }

  void shortlist(std::size_t most, std::uint32_t safe_hops) override {
    std::uint32_t* const keys = there_.by_node.data();
    std::uint32_t* const counts = there_.digit_counts.data();
    Cut* const cuts = there_.cuts.data();
    device_->copy(reinterpret_cast<const std::byte*>(there_.cells.data()), nodes_ * sizeof(float),
                  reinterpret_cast<std::byte*>(keys));
    device_->for_each(members_, carving::KeyMembers{there_.targets.data(), safe_hops, there_.cells.data(), keys});
    device_->for_each(1, Fill<Cut>{cuts, {0, static_cast<std::uint32_t>(std::min(most, nodes_))}});
    device_->for_each(Cut::rounds, Fill<Cut>{cuts + 1, {}});
    for (std::uint32_t round = 0; round < Cut::rounds; ++round) {
      device_->for_each(Cut::digits, Fill<std::uint32_t>{counts, 0});
      device_->for_each(nodes_, carving::CountDigits{keys, cuts, round, counts});
      device_->for_each(Cut::digits, carving::PickDigit{scanned(counts, Cut::digits).before, cuts, round});
    }
    device_->for_each(nodes_, carving::MarkNodes{keys, cuts});
    device_->download(scanned(keys, nodes_).before + nodes_, std::span{&shortlisted_, 1});
  }

  void visit_shortlist(FunctionRef<void(std::span<Reached>)> visit, bool stores) override {
    auto* const listed = scratch<Reached>(0);
    for (std::uint32_t first = 0, count = 0; first < shortlisted_; first += count) {
      const std::span<Reached> batch = staged<Reached>(shortlisted_ - first);
      count = static_cast<std::uint32_t>(batch.size());
      device_->for_each(nodes_,
                        carving::ListReached{{there_.by_node.data()}, there_.cells.data(), first, count, listed});
      device_->download(listed, batch);
      visit(batch);
      if (!stores) continue;
      conveyor_.send_to(count, listed);
      device_->for_each(count, carving::StoreCells{listed, there_.cells.data()});
    }
  }

  ExactSum variance(std::uint32_t hop) override {
    std::uint64_t* const bins = there_.bins.data();
    device_->for_each(ExactSum::exponents, Fill<std::uint64_t>{bins, 0});
    for_each_chunk([&](const Chunk& chunk) {
      for_each_entry(chunk, carving::AddVariance{chunk, hop, there_.cells.data(), bins});
    });
    ExactSum sum;
    device_->download(bins, std::span<std::uint64_t>{sum.bins});
    return sum;
  }

  void count_edges(std::span<const Member> members, const NodeSet& set, std::span<std::uint32_t> found) override {
    rows_ = found.size();
    topology_ = {.set = there_.set.upload(*device_, set),
                 .members = there_.members.data(),
                 .found = there_.found.data(),
                 .seen = there_.seen.data(),
                 .taken = there_.taken.data(),
                 .offsets = there_.row_offsets.data(),
                 .sources = there_.sources.data(),
                 .ranks = there_.ranks.data(),
                 .longest = 0};
    device_->upload(members, there_.members.data());
    device_->for_each(rows_, Fill<std::uint32_t>{topology_.found, 0});
    for_each_chunk(
        [&](const Chunk& chunk) { device_->for_each(lists_, carving::CountEdges{chunk, topology_, sift(chunk)}); });
    device_->download(topology_.found, found);
  }

  void keep_edges(std::uint32_t longest, std::span<std::uint32_t> sources, std::span<std::uint32_t> ranks) override {
    edges_ = sources.size();
    topology_.longest = longest;
    device_->for_each(rows_, carving::SizeRows{topology_});
    device_->exclusive_scan(topology_.offsets, rows_ + 1);
    for_each_chunk([&](const Chunk& chunk) {
      const Marks edges = sift(chunk);
      auto* const flags = scratch(1);
      auto* const lots = scratch(2);
      auto* const low_entries = scratch(3);
      for_each_entry(chunk, carving::PlaceEdges{chunk, topology_, edges, thinning_, lots, flags});
      const Marks low = scanned(flags, chunk.entries);
      device_->for_each(chunk.entries, carving::ListMarked{low, low_entries});
      device_->for_each(lists_, carving::ThinRows{chunk, topology_, edges, low, low_entries, lots});
    });
    device_->queue_download(topology_.ranks, ranks);
    device_->download(topology_.sources, sources);
  }

  void write_weights(Appender& out) override {
    carving::WeighEdges weigh{topology_, owners_};  // nvcc 13.0 crashes on a choice between two of them in here.
    if (owners_.typed == nullptr) weigh.targets.members = topology_.members;
    device_->for_each_entry(topology_.offsets, rows_, edges_, carving::EachEntry<carving::WeighEdges>{weigh});
    for (std::size_t first = 0; first < edges_; first += conveyor_.chunk_words()) {
      const std::span<std::uint32_t> weights = staged<std::uint32_t>(edges_ - first);
      device_->download(topology_.sources + first, weights);
      out.append(weights);
    }
  }

 private:
  static constexpr std::size_t scratch_arrays = 4;

  /// With room for a scan's total, and aligned for any load.
  static constexpr std::size_t scratch_words(std::size_t chunk_words) { return chunk_words + 64; }

  struct Arrays {
    Arrays(auto& memory, const PassSizes& sizes, std::size_t chunk_words) : set{memory, sizes.nodes} {
      const auto take = [&]<class T>(Buffer<T>& array, std::size_t count) {
        array = memory.template allocate<T>(count);
      };
      const std::size_t lists = sizes.typed_lists != 0 ? sizes.typed_lists : sizes.members;
      take(cells, sizes.nodes);
      take(by_node, sizes.nodes + 1);
      take(targets, sizes.members);
      take(typed, sizes.typed_lists);
      take(starts, lists + 1);
      take(chunk_offsets, lists + 1);
      take(scratch, scratch_arrays * scratch_words(chunk_words));
      take(digit_counts, Cut::digits + 1);
      take(cuts, Cut::rounds + 1);
      take(bins, ExactSum::exponents);
      take(members, sizes.members);
      for (Buffer<std::uint32_t>* const array : {&found, &seen, &taken, &row_offsets}) take(*array, lists + 1);
      take(sources, sizes.edges);
      take(ranks, sizes.ranks);
    }

    Buffer<float> cells;
    Buffer<std::uint32_t> by_node;  // Offsets while it pushes; then keys; then the shortlist's marks.
    Buffer<Member> targets;         // Whose lists they are.
    Buffer<RelationList> typed;
    Buffer<std::uint64_t> starts;
    Buffer<std::uint32_t> chunk_offsets;
    Buffer<std::uint32_t> scratch;
    Buffer<std::uint32_t> digit_counts;
    Buffer<Cut> cuts;
    Buffer<std::uint64_t> bins;

    NodeSet::Copy set;  // Topology describes the rest.
    Buffer<Member> members;
    Buffer<std::uint32_t> found;
    Buffer<std::uint32_t> seen;
    Buffer<std::uint32_t> taken;
    Buffer<std::uint32_t> row_offsets;
    Buffer<std::uint32_t> sources;
    Buffer<std::uint32_t> ranks;
  };

  template <class T = std::uint32_t>
  [[nodiscard]] T* scratch(std::size_t array) const {
    return reinterpret_cast<T*>(there_.scratch.data() + array * scratch_words(conveyor_.chunk_words()));
  }

  /// Staging for as many of `count` elements as it holds.
  template <class T>
  [[nodiscard]] std::span<T> staged(std::size_t count) const {
    const std::span<T> all = conveyor_.template stage<T>();
    return all.first(std::min(all.size(), count));
  }

  Marks scanned(std::uint32_t* flags, std::size_t count) const {
    device_->exclusive_scan(flags, count + 1);
    return {flags};
  }

  void open(const MemberLists& lists) {
    file_ = &lists.lists;
    members_ = lists.members.size();
    lists_ = lists.size();
    owners_ = {there_.targets.data(), lists.typed ? there_.typed.data() : nullptr};
    is_held_ = false;
    device_->upload(lists.members, there_.targets.data());
    if (lists.typed) device_->upload(*lists.typed, there_.typed.data());
    std::uint64_t end = 0;
    for (std::size_t list = 0; list < lists_;) {
      std::uint64_t* const there = there_.starts.data() + list + 1;
      const std::span<std::uint64_t> ends = staged<std::uint64_t>(lists_ - list);
      for (std::uint64_t& own : ends) own = end += lists[list++].length;
      conveyor_.send_to(ends.size(), there);
    }
  }

  void for_each_chunk(FunctionRef<void(const Chunk&)> launch) {
    const std::uint64_t entries = file_->bytes / sizeof(NodeId);
    const std::size_t words = conveyor_.chunk_words();
    for (std::uint64_t first = 0; first < entries; first += words) {
      const std::size_t slot = first / words % conveyor_.slots();
      const auto count = static_cast<std::uint32_t>(std::min<std::uint64_t>(words, entries - first));
      if (!is_held_) {
        read(first * sizeof(NodeId), staged<std::byte>(round_up(count * sizeof(NodeId), page_bytes)));
        conveyor_.send(count, slot);
      }
      conveyor_.use(slot, [&](const NodeId* sources) {
        const Chunk chunk{owners_, there_.starts.data(), there_.chunk_offsets.data(), sources, first, count};
        device_->for_each(lists_ + 1, carving::ClipLists{chunk});
        launch(chunk);
      });
    }
    is_held_ = entries <= conveyor_.slots() * words;
  }

  /// Straight into staging, on all threads. The lists begin at a page.
  void read(std::uint64_t offset, std::span<std::byte> pages) const {
    Context& context = file_->file.context();
    context.check_stop();
    context.pool.run_ranges(pages.size(), 1_MiB, [&](std::size_t begin, std::size_t end) {
      file_->file.read(file_->offset + offset + begin, pages.subspan(begin, end - begin));
    });
  }

  template <class Function>
  void for_each_entry(const Chunk& chunk, const Function& function) const {
    device_->for_each_entry(chunk.offsets, lists_, chunk.entries, carving::EachEntry<Function>{function});
  }

  /// The entries that are edges of the capsule, in the first scratch array.
  [[nodiscard]] Marks sift(const Chunk& chunk) const {
    for_each_entry(chunk, carving::MarkEdges{chunk, topology_, scratch(0)});
    return scanned(scratch(0), chunk.entries);
  }

  D* device_;
  std::size_t nodes_;
  Random thinning_;
  Arrays there_;
  Conveyor<D> conveyor_;
  const Extent* file_ = nullptr;
  carving::Owners owners_{};
  std::size_t members_ = 0;
  std::size_t lists_ = 0;
  bool is_held_ = false;
  std::uint32_t shortlisted_ = 0;
  carving::Topology topology_{};
  std::size_t rows_ = 0;
  std::size_t edges_ = 0;
};

/// None for the CPU, whose own passes are the quicker there.
template <Device D>
PassMaker passes_on([[maybe_unused]] D& device) {
  if constexpr (D::costs.shares_host_memory) {
    return {};
  } else {
    return [&device](const PassSizes& sizes) { return DevicePasses<D>::make(device, sizes); };
  }
}

}  // namespace capsule::detail
