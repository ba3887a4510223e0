// A full-graph method's edges. A block is what one slab holds of one tile, and each block has the layout that costs
// least: its bytes, as often as the slab comes from disk, and its decoding, as often as it is scanned.
//
// The first choice follows the plan. Where an epoch's counts belie that, the slab is weighed again when it is next in
// hand, so that no read is added.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/edge_values.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/full_graph/edge_layouts.hpp>
#include <capsule/methods/full_graph/layout_log.hpp>
#include <capsule/methods/full_graph/part_tables.hpp>
#include <capsule/methods/full_graph/rates.hpp>

namespace capsule::detail {

/// In seconds.
struct LayoutCosts {
  double read_byte = 0;
  double written_byte = 0;
  std::array<double, 4> decoded_edge{0, 1e-9, 1e-8, 1e-8};  // Only their order matters until a slab is on disk.

  [[nodiscard]] double of_scan(EdgeLayout layout, std::size_t edges, std::size_t words, double loads) const {
    return loads * read_byte * 4 * static_cast<double>(words) +
           decoded_edge.at(static_cast<std::size_t>(layout)) * static_cast<double>(edges);
  }
};

/// On the device.
struct DecodingRoom {
  template <class Allocator>
  DecodingRoom(Allocator& device, const SweepPlan& plan)
      : offsets{device.template allocate<std::uint32_t>(plan.part_rows + 1)},
        sources{device.template allocate<std::uint32_t>(plan.slab_edges)} {}

  Buffer<std::uint32_t> offsets;
  Buffer<std::uint32_t> sources;
};

template <Device D>
class EdgeSlabs {
  using Held = typename PartTables<D>::Held;

  struct Place {
    std::uint32_t word = 0;
    std::uint32_t words : 30 = 0;
    std::uint32_t layout : 2 = 0;
  };
  struct Slab {
    Place first;       // Of the block that it starts with.
    double assumed;    // Loads for each scan, when its layouts were chosen.
    double scans = 0;  // These two halve with each epoch.
    double loads = 0;
    bool is_due = false;
  };
  struct Block {
    std::size_t target;
    std::size_t source;
    std::uint64_t first;  // Among its target part's edges.
    std::size_t edges;
  };

 public:
  /// Valid until the next is taken.
  struct Piece {
    Relation edges;
    Held slab;
  };

  /// Of the host's memory: the index, and a slab before and after it is encoded.
  static std::size_t host_bytes(const SweepPlan& plan) {
    const TableSpec& spec = plan.tables[table::edges];
    return plan.parts * plan.parts * sizeof(Place) + spec.slabs * sizeof(Slab) + 2 * spec.slab_bytes;
  }

  EdgeSlabs(Session<D>& session, PartTables<D>& tables, EdgeColumns columns, LayoutCosts costs, LayoutLog log)
      : session_{&session},
        tables_{&tables},
        columns_{columns},
        costs_{costs},
        log_{std::move(log)},
        places_(plan().parts * plan().parts) {}

  /// `loads` is how many are expected for each scan of a slab that lives on disk.
  void fill(const Extent& records, double loads, const DecodingRoom& room) {
    const TableSpec& spec = plan().tables[table::edges];
    if (adapts() && costs_.read_byte != 0 && spec.disk_bytes() != 0) time_decoding(room);
    const auto [csr, coo, delta, tiled] = costs_.decoded_edge;
    log_.note(fmt::format(
        "# seconds to read a byte {:.3g}, to write one {:.3g}; to decode an edge {:.3g} {:.3g} {:.3g} {:.3g}",
        costs_.read_byte, costs_.written_byte, csr, coo, delta, tiled));
    Scanner in{records};
    std::vector<std::uint32_t> plain;
    for (std::size_t part = 0; part < plan().parts; ++part) {
      for (std::size_t index = tiles().first_slab(part); index < tiles().first_slab(part + 1); ++index) {
        slabs_.push_back({{}, is_on_disk(index) ? loads : 0});
        const std::vector<Block> blocks = blocks_of(part, index);
        plain.resize(edges_in(blocks) * record_words());
        in.read(std::span{plain});
        write(index, blocks, plain, choose(index, blocks, plain).letters);
      }
    }
    log_.save();
  }

  /// The block of a tile that starts at edge `first` of the target part. At the tile's end, it is empty.
  [[nodiscard]] Piece take(std::size_t target, std::size_t source, std::uint64_t first, const DecodingRoom& room) {
    const Block block = block_at(target, source, first);
    if (block.edges == 0) return {decode_in(room, block, EdgeLayout::coo, nullptr), {}};
    const std::size_t index = tiles().first_slab(target) + first / plan().slab_edges;
    Held held = tables_->hold_edges(target, first / plan().slab_edges);
    if (std::exchange(slabs_[index].is_due, false)) review(target, index, held, room);
    if (first % plan().slab_edges == 0) ++slabs_[index].scans;
    return open(block, std::move(held), room);
  }

  /// Before every epoch but the first.
  void begin_epoch(std::size_t epochs_left) {
    ++round_;
    epochs_left_ = static_cast<double>(epochs_left);
    for (std::size_t index = 0; index < slabs_.size(); ++index) {
      Slab& slab = slabs_[index];
      const auto loads = static_cast<double>(tables_->store.take_loads({table::edges, index}));
      slab.loads += is_on_disk(index) ? loads : 0;  // Any other is loaded once after a rest.
      const double seen = slab.loads / std::max(slab.scans, 1.0);
      slab.is_due = log_.is_replay()
                        ? log_.decision(round_, index) != nullptr
                        : adapts() && slab.scans != 0 && std::abs(seen - slab.assumed) > slab.assumed / 2 + 0.05;
      if (slab.is_due) slab.assumed = seen;
      slab.loads /= 2;
      slab.scans /= 2;
    }
  }

  void save_log() { log_.save(); }

 private:
  static constexpr std::array layouts{EdgeLayout::csr, EdgeLayout::coo, EdgeLayout::delta, EdgeLayout::tiled};

  struct Choice {
    std::string letters;
    double seconds = 0;  // Of a scan.
    std::size_t words = 0;
  };

  [[nodiscard]] D& device() const { return session_->device; }
  [[nodiscard]] const SweepPlan& plan() const { return tables_->plan; }
  [[nodiscard]] const TileIndex& tiles() const { return tables_->tiles; }
  [[nodiscard]] std::size_t record_words() const { return 2 + columns_.width(); }
  [[nodiscard]] bool adapts() const { return session_->options.layout == EdgeLayout::adaptive && !log_.is_replay(); }

  [[nodiscard]] bool is_on_disk(std::size_t index) const {
    return index >= plan().tables[table::edges].on_device + plan().tables[table::edges].in_ram;
  }

  [[nodiscard]] Block block_at(std::size_t target, std::size_t source, std::uint64_t first) const {
    const std::size_t most = plan().slab_edges;
    return {target, source, first,
            std::min<std::uint64_t>(tiles().start(target, source + 1) - first, most - first % most)};
  }

  [[nodiscard]] std::vector<Block> blocks_of(std::size_t part, std::size_t index) const {
    const std::uint64_t begin = (index - tiles().first_slab(part)) * plan().slab_edges;
    std::vector<Block> blocks;
    for (std::size_t source = 0; source < plan().parts; ++source) {
      const std::uint64_t first = std::max(tiles().start(part, source), begin);
      if (first < std::min(tiles().start(part, source + 1), begin + plan().slab_edges))
        blocks.push_back(block_at(part, source, first));
    }
    return blocks;
  }

  static std::size_t edges_in(std::span<const Block> blocks) {
    return blocks.back().first + blocks.back().edges - blocks.front().first;
  }

  [[nodiscard]] Place& place_of(const Block& block) {
    const std::size_t most = plan().slab_edges;
    return block.first % most == 0 ? slabs_[tiles().first_slab(block.target) + block.first / most].first
                                   : places_[block.target * plan().parts + block.source];
  }

  [[nodiscard]] BlockEncoder encoder_of(const Block& block, std::span<const std::uint32_t> plain) const {
    const std::size_t words = record_words();
    return {{&plain[block.first % plan().slab_edges * words], block.edges, words},
            tables_->rows_in(block.target),
            columns_.features,
            &session_->context.host_work};
  }

  Relation decode_in(const DecodingRoom& room, const Block& block, EdgeLayout form, const std::uint32_t* words) {
    return decode(
        device(), form,
        {words, static_cast<std::uint32_t>(block.edges), static_cast<std::uint32_t>(tables_->rows_in(block.target)),
         room.offsets.data(), room.sources.data()});
  }

  Piece open(const Block& block, Held held, const DecodingRoom& room) {
    const Place place = place_of(block);
    const std::uint32_t* const words = held.template as<std::uint32_t>() + place.word;
    Relation edges = decode_in(room, block, static_cast<EdgeLayout>(place.layout), words);
    const float* const features = reinterpret_cast<const float*>(words + place.words) - block.edges * columns_.features;
    if (columns_.weighted) edges.values = {features - block.edges, block.edges};
    if (columns_.features != 0) edges.features = {features, block.edges, columns_.features};
    return {edges, std::move(held)};
  }

  // A slab has room for COO, so that serves wherever another layout would be larger.
  Choice choose(std::size_t index, std::span<const Block> blocks, std::span<const std::uint32_t> plain) const {
    const std::string* const replayed = log_.decision(round_, index);
    if (log_.is_replay() && (replayed == nullptr || replayed->size() != blocks.size())) throw log_.misfit(index);
    const double loads = slabs_[index].assumed;
    Choice choice;
    for (const Block& block : blocks) {
      const EdgeLayout wanted = replayed != nullptr
                                    ? static_cast<EdgeLayout>(layout_letters.find((*replayed)[choice.letters.size()]))
                                    : session_->options.layout;
      const BlockEncoder encoder = encoder_of(block, plain);
      const std::size_t most = encoder.words(EdgeLayout::coo);
      Choice best{"c", costs_.of_scan(EdgeLayout::coo, block.edges, most, loads), most};
      for (const EdgeLayout form : layouts) {
        if (adapts() ? costs_.of_scan(form, block.edges, 0, loads) >= best.seconds : form != wanted) continue;
        const std::size_t words = encoder.words(form);
        const double seconds = costs_.of_scan(form, block.edges, words, loads);
        if (words <= most && (!adapts() || seconds < best.seconds))
          best = {{layout_letters[static_cast<std::size_t>(form)]}, seconds, words};
      }
      choice.letters += best.letters;
      choice.seconds += best.seconds;
      choice.words += best.words;
    }
    return choice;
  }

  void write(std::size_t index, std::span<const Block> blocks, std::span<const std::uint32_t> plain,
             const std::string& letters) {
    std::vector<std::uint32_t> encoded(plain.size());
    std::uint32_t used = 0;
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const auto form = static_cast<std::uint32_t>(layout_letters.find(letters[i]));
      const auto words =
          static_cast<std::uint32_t>(encoder_of(blocks[i], plain).write(static_cast<EdgeLayout>(form), &encoded[used]));
      place_of(blocks[i]) = {std::exchange(used, used + words), words % (1U << 30U), form % 4};
    }
    tables_->store.shorten({table::edges, index}, 4 * std::size_t{used});
    const Held slab = tables_->store.hold({table::edges, index}, Access::overwrite);
    device().upload(std::span<const std::uint32_t>{encoded}.first(used), slab.template as<std::uint32_t>());
    device().synchronize();
    log_.note(fmt::format("{} {} {} {:.3g} {} {}", round_, index, letters, slabs_[index].assumed, edges_in(blocks),
                          4 * std::size_t{used}));
  }

  void review(std::size_t part, std::size_t index, const Held& held, const DecodingRoom& room) {
    const Stopwatch watch;
    const std::vector<Block> blocks = blocks_of(part, index);
    std::vector<std::uint32_t> plain(edges_in(blocks) * record_words());
    double seconds = 0;
    for (const Block& block : blocks) {
      const Place place = place_of(block);
      seconds += costs_.of_scan(static_cast<EdgeLayout>(place.layout), block.edges, place.words, slabs_[index].assumed);
      download(open(block, held.again(), room).edges,
               {&plain[block.first % plan().slab_edges * record_words()], block.edges, record_words()});
    }
    const Choice choice = choose(index, blocks, plain);
    // Encoding takes about as long as all of this has.
    const double rewriting = watch.seconds() + costs_.written_byte * 4 * static_cast<double>(choice.words);
    const double saving = seconds - choice.seconds;
    if (log_.is_replay() || (saving > seconds / 10 && saving * slabs_[index].scans * epochs_left_ > rewriting))
      write(index, blocks, plain, choice.letters);
  }

  void download(const Relation& piece, Matrix<std::uint32_t> records) const {
    std::vector<std::uint32_t> words(std::max({piece.offsets.size(), records.rows, records.rows * columns_.features}));
    device().download(piece.offsets.data(), std::span{words}.first(piece.offsets.size()));
    for (std::uint32_t row = 0; row + 1 < piece.offsets.size(); ++row) {
      for (std::size_t edge = words[row]; edge < words[row + 1]; ++edge) records(edge, 0) = row;
    }
    session_->context.host_work.add({.edge_visits = records.rows});
    const auto put = [&](const void* from, std::size_t first, std::size_t count) {
      if (count == 0) return;
      device().download(static_cast<const std::uint32_t*>(from), std::span{words}.first(records.rows * count));
      for (std::size_t edge = 0; edge < records.rows; ++edge)
        std::copy_n(&words[edge * count], count, &records(edge, first));
    };
    put(piece.sources.data(), 1, 1);
    put(piece.values.data(), 2 + columns_.features, columns_.weights());
    put(piece.features.data, 2, columns_.features);
  }

  // On a random block, in the first slab, before that is filled.
  void time_decoding(const DecodingRoom& room) {
    const std::size_t edges = std::min<std::size_t>(plan().slab_edges, 1U << 17U);
    const auto rows = static_cast<std::uint32_t>(std::min(divide_up(edges, 32), plan().part_rows));
    std::vector<std::uint32_t> cells(edges);
    for (std::size_t edge = 0; edge < edges; ++edge) cells[edge] = Random{}[edge][0].below(rows * rows);
    std::ranges::sort(cells);
    std::vector<std::uint32_t> records;
    for (const std::uint32_t cell : cells) records.insert(records.end(), {cell / rows, cell % rows});
    const BlockEncoder encoder{{records.data(), edges, 2}, rows, 0, &session_->context.host_work};
    const Held slab = tables_->store.hold({table::edges, 0}, Access::overwrite);
    std::vector<std::uint32_t> encoded(2 * edges);
    for (const EdgeLayout form : layouts) {
      if (form == EdgeLayout::csr || encoder.words(form) > encoded.size()) continue;
      encoder.write(form, encoded.data());
      device().upload(std::span<const std::uint32_t>{encoded}, slab.template as<std::uint32_t>());
      const double seconds = seconds_for([&] {
        decode(device(), form,
               {slab.template as<std::uint32_t>(), static_cast<std::uint32_t>(edges), rows, room.offsets.data(),
                room.sources.data()});
        device().synchronize();
      });
      costs_.decoded_edge.at(static_cast<std::size_t>(form)) = seconds / static_cast<double>(edges);
    }
    tables_->store.discard({table::edges, 0});
  }

  Session<D>* session_;
  PartTables<D>* tables_;
  EdgeColumns columns_;
  LayoutCosts costs_;
  LayoutLog log_;
  std::vector<Place> places_;  // Of each tile's first block.
  std::vector<Slab> slabs_;
  std::size_t round_ = 0;
  double epochs_left_ = 0;
};

}  // namespace capsule::detail
