// For each relation and each node, the edges into that node in order of time, so that those which an example may see
// are a binary search away. It is made from the store's tables by a counting sort, and kept in the cache.
//
// An edge is as new as its source, if that is newer than the edge. Its target's time does not count: an example only
// reaches nodes that it may see, but for its own, which so keeps its keys. Ties stay in the order of their table.
//
// A typed store with no times may have one too, in which every edge has always been there.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <sstream>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/permute_rows.hpp>
#include <capsule/graph/sort_rows.hpp>
#include <capsule/load/session.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Where the parts of an entry begin, in bytes. After its row comes its weight, if the store has any; and then
/// its number, if the index has those.
namespace index_entry {
inline constexpr std::size_t time = 0;
inline constexpr std::size_t source = 8;
inline constexpr std::size_t row = 12;
}  // namespace index_entry

template <class T>
T read_at(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

constexpr SortKey key_of(Time time) {
  return static_cast<SortKey>(time) ^ SortKey { 1 } << 63U;
}

struct IndexContents {
  bool past_labels = false;
  bool numbers = false;  // Each edge's place among the rows that its relation was given, in 8 bytes.
};

class EventIndexWriter {
 public:
  EventIndexWriter(const Graph& graph, IndexContents contents, BundleWriter& bundle, Context& context)
      : graph_{&graph},
        contents_{contents},
        bundle_{&bundle},
        context_{&context},
        offsets_{bundle.create("offsets"), 0, context.stream_bytes() / 2},
        entries_{bundle.create("entries")} {}

  void write() {
    const auto types = model_types(*graph_, contents_.past_labels);
    const std::size_t ages = graph_->has_times() ? timed_edge::own : 0;
    for (std::size_t number = 0; const Types::Relation& relation : types->relations) {
      if (!relation.is_end()) {
        write_relation(number,
                       index_entry::row + 4 * (relation.width - ages + (graph_->weighted() ? 1 : 0)) + number_bytes());
      }
      ++number;
    }
    bundle_->add<std::uint64_t>("offsets", offsets_.finish());
    bundle_->add<std::uint8_t>("entries", entries_.finish());
    bundle_->set("longest", longest_);
    bundle_->publish();
  }

 private:
  /// An entry, and then its target, which counts in its type.
  using Row = std::span<const std::byte>;
  using Scan = std::function<void(FunctionRef<void(Row)>)>;

  [[nodiscard]] std::size_t number_bytes() const { return contents_.numbers ? sizeof(std::uint64_t) : 0; }
  static Time time_of(Row row) { return read_at<Time>(&row[index_entry::time]); }
  static std::uint32_t target_of(Row row) { return read_at<std::uint32_t>(row.last(4).data()); }

  void scan_table(std::size_t number, std::size_t entry_bytes, std::size_t memory, FunctionRef<void(Row)> visit) const {
    const Types& types = *types_of(*graph_);
    const Types::Relation& relation = types.relations[number];
    const std::size_t table = table_of(*graph_, number);
    if (table == events_of(*graph_)->tables.size()) return;
    const bool is_reverse = relation.role == Types::Role::reverse;
    const std::vector<std::uint16_t>& kinds = events_of(*graph_)->tables[table].relations;
    const auto kind = std::ranges::find(kinds, number - (is_reverse ? 1 : 0)) - kinds.begin();
    const NodeId first_source = types.first(relation.source);
    const bool weighted = graph_->weighted();

    EventReader events{*graph_, table, contents_.past_labels, *context_};
    TimeColumn source_times{*graph_, node_times_column(relation.source), *context_, memory};
    std::vector<std::byte> row(entry_bytes + 4);
    const auto put = [&](std::size_t place, const auto& value) { std::memcpy(&row[place], &value, sizeof value); };
    std::uint64_t given = 0;
    const auto emit = [&, this](const Event& event, std::uint32_t source, std::uint32_t target) {
      put(index_entry::time, std::max(event.time, source_times[source]));
      put(index_entry::source, NodeId{first_source + source});
      std::ranges::copy(std::as_bytes(event.row), &row[index_entry::row]);
      if (weighted) put(entry_bytes - number_bytes() - 4, event.weight);
      if (contents_.numbers) put(entry_bytes - number_bytes(), given);
      put(entry_bytes, target);
      visit(row);
    };
    for (std::uint64_t place = 0; place < events.size(); ++place) {
      if (place % 65536 == 0) context_->report({"indexing", "edges", place, events.size()});
      const Event event = events[place];
      if (event.kind != kind) continue;
      if (!is_reverse) emit(event, event.source, event.target);
      if (is_reverse || (relation.role == Types::Role::undirected && event.source != event.target))
        emit(event, event.target, event.source);
      ++given;
    }
  }

  /// Of a store with no times. Each row has its edge's id in the place of a time.
  void scan_adjacency(std::size_t number, std::size_t entry_bytes, FunctionRef<void(Row)> visit) const {
    const Types& types = *types_of(*graph_);
    const Types::Relation& relation = types.relations[number];
    const auto open = [this](Column column) {
      return ColumnWindow{open_column(*graph_, column, *context_), context_->stream_bytes() / 2};
    };
    ColumnWindow offsets = open(stored::offsets);
    ColumnWindow relations = open(stored::edge_relations);
    ColumnWindow sources = open(stored::sources);
    ColumnWindow ids = open(stored::edge_ids);
    auto features = relation.width != 0 ? std::optional{open(stored::edge_features)} : std::nullopt;
    auto weights = graph_->weighted() ? std::optional{open(stored::weights)} : std::nullopt;
    std::vector<std::byte> bytes(entry_bytes + 4);
    const std::span row{bytes};
    const NodeId first_target = types.first(relation.target);
    const std::size_t stride = 4 * types.widest_relation();
    for (std::uint32_t target = 0; target < types.nodes[relation.target].count; ++target) {
      if (target % 4096 == 0) context_->report({"indexing", "nodes", target, types.nodes[relation.target].count});
      const auto [first, count] = offsets.range(first_target + target);
      std::memcpy(&row[entry_bytes], &target, sizeof target);
      for (std::uint64_t edge = first; edge < first + count; ++edge) {
        if (relations.at<std::uint16_t>(edge) != number) continue;
        ids.read(8 * edge, row.subspan(index_entry::time, 8));
        sources.read(4 * edge, row.subspan(index_entry::source, 4));
        if (features) features->read(stride * edge, row.subspan(index_entry::row, 4 * relation.width));
        if (weights) weights->read(4 * edge, row.subspan(entry_bytes - number_bytes() - 4, 4));
        visit(row);
      }
    }
  }

  /// Ids run on from one table to the next, and so number a relation's rows only by their order.
  [[nodiscard]] Scan in_order_of_ids(std::size_t number, RowSort sort) const {
    const std::size_t entry_bytes = sort.row_bytes - 4;
    const Scan sorted =
        in_order_of_time([=, this](FunctionRef<void(Row)> visit) { scan_adjacency(number, entry_bytes, visit); }, sort);
    return [=, this](FunctionRef<void(Row)> visit) {
      std::vector<std::byte> row(entry_bytes + 4);
      std::uint64_t given = 0;
      std::optional<Time> latest;
      sorted([&, this](Row with_id) {
        given += latest.value_or(time_of(with_id)) != time_of(with_id) ? 1U : 0U;
        latest = time_of(with_id);
        std::ranges::copy(with_id, row.begin());
        std::memcpy(&row[index_entry::time], &always, sizeof always);
        std::memcpy(&row[entry_bytes - number_bytes()], &given, number_bytes());
        visit(row);
      });
    };
  }

  /// The same rows, from scratch.
  [[nodiscard]] Scan in_order_of_time(const Scan& scan, RowSort sort) const {
    Appender out{PagedFile::scratch(*context_)};
    sort.run(
        *context_, [&](const KeyedRowSink& sink) { scan([&](Row row) { sink(key_of(time_of(row)), row); }); },
        [&](Row rows) { out.append(rows); });
    return [sorted = out.finish(), bytes = sort.row_bytes](FunctionRef<void(Row)> visit) {
      std::vector<std::byte> row(bytes);
      for (Scanner rows{sorted}; !rows.done(); visit(row)) rows.read(std::span{row});
    };
  }

  /// The targets are taken in as few ranges as the memory allows.
  void write_relation(std::size_t number, std::size_t entry_bytes) {
    const Types::Relation& relation = types_of(*graph_)->relations[number];
    const std::size_t targets = types_of(*graph_)->nodes[relation.target].count;
    const std::size_t quarter = context_->arena.available() / 4;
    const std::size_t for_times = std::min(quarter, 8 * types_of(*graph_)->nodes[relation.source].count + page_bytes);
    const std::size_t scan_bytes = for_times + 3 * context_->stream_bytes();
    bundle_->set(fmt::format("relation{}", number),
                 fmt::format("{} {} {}", offsets_.position(), entries_.position(), entry_bytes));
    offsets_.push(std::uint64_t{0});

    Scan scan = [=, this](FunctionRef<void(Row)> visit) { scan_table(number, entry_bytes, for_times, visit); };
    const RowSort sort{relation.count * (relation.role == Types::Role::undirected ? 2 : 1), entry_bytes + 4,
                       scan_bytes};
    if (!graph_->has_times()) scan = in_order_of_ids(number, sort);
    for (std::uint64_t first = 0, done = 0; first < targets;) {
      const Buffer<std::uint64_t> places =
          context_->arena.allocate<std::uint64_t>(std::min(targets - first, quarter / 8));
      bool ascends = true;
      Time latest = always;
      scan([&](Row row) {
        ascends = ascends && std::exchange(latest, time_of(row)) <= time_of(row);
        if (const std::uint64_t own = target_of(row) - first; own < places.size()) ++places[own];
      });
      if (!ascends) scan = in_order_of_time(scan, sort);

      std::uint64_t count = 0;
      for (std::uint64_t& place : places) {
        longest_ = std::max(longest_, place);
        count += std::exchange(place, count);
        offsets_.push(done + count);
      }
      const auto place_rows = [&](const RowSink& sink) {
        scan([&](Row row) {
          if (const std::uint64_t own = target_of(row) - first; own < places.size())
            sink(places[own]++, row.first(entry_bytes));
        });
      };
      if (count != 0)
        RowShuffle{count, entry_bytes, scan_bytes}.run(*context_, place_rows,
                                                       [this](Row rows) { entries_.append(rows); });
      first += places.size();
      done += count;
    }
  }

  const Graph* graph_;
  IndexContents contents_;
  BundleWriter* bundle_;
  Context* context_;
  Appender offsets_;
  Appender entries_;
  std::uint64_t longest_ = 0;
};

/// With its files open.
struct EventIndex {
  static constexpr BundleKind kind{"index", 1, "delete that folder, and it will be made again"};

  /// All ranks call it.
  static EventIndex find_or_make(HostSession& session, bool with_numbers = false) {
    const IndexContents contents{session.options.time.past_labels, with_numbers};
    const fs::path entry = session.cache.entry(
        kind, fmt::format("{}{}", contents.past_labels ? "with labels" : "", with_numbers ? "with numbers" : ""));
    session.cache.prepare();
    std::optional<EventIndex> index;
    session.ranks.in_turn([&] {
      if (!Cache::find(entry, kind)) {
        BundleWriter made{entry, kind, session.context};
        EventIndexWriter{session.graph, contents, made, session.context}.write();
      }
      const Bundle found{entry, kind};
      index = {found, found.open("offsets", session.context), found.open("entries", session.context)};
    });
    return std::move(index).value();
  }

  [[nodiscard]] std::uint64_t longest_list() const { return bundle.number<std::uint64_t>("longest"); }

  Bundle bundle;
  Extent offsets;
  Extent entries;
};

/// One relation's lists, and soonest those of ascending nodes.
class ListReader {
 public:
  /// A list is read whole into `room` if it fits there, and else an entry at a time.
  ListReader(const EventIndex& index, std::size_t relation, std::size_t memory, std::span<std::byte> room)
      : offsets_{index.offsets, memory / 8}, entries_{index.entries, memory - memory / 8}, room_{room} {
    std::istringstream{index.bundle.text(fmt::format("relation{}", relation))} >> first_offset_ >> first_entry_ >>
        entry_bytes_;
  }

  /// `node` counts in its type. Returns the length of its list, which the next two then read.
  std::uint32_t open(std::size_t node) {
    const auto [first, count] = offsets_.range(first_offset_ / sizeof(std::uint64_t) + node);
    begin_ = first_entry_ + first * entry_bytes_;
    is_held_ = count * entry_bytes_ <= room_.size();
    if (is_held_) entries_.read(begin_, room_.first(count * entry_bytes_));
    return size_ = static_cast<std::uint32_t>(count);
  }

  /// Valid until the next call.
  std::span<const std::byte> operator[](std::size_t rank) {
    if (is_held_) return room_.subspan(rank * entry_bytes_, entry_bytes_);
    entries_.read(begin_ + rank * entry_bytes_, room_.first(entry_bytes_));
    return room_.first(entry_bytes_);
  }

  std::uint32_t count_before(Time time) {
    return first_where<std::uint32_t>(
        0, size_, [&, this](std::uint32_t rank) { return read_at<Time>((*this)[rank].data()) >= time; });
  }

 private:
  ColumnWindow offsets_;
  ColumnWindow entries_;
  std::span<std::byte> room_;
  std::uint64_t first_offset_ = 0;  // These four are in bytes.
  std::uint64_t first_entry_ = 0;
  std::size_t entry_bytes_ = 0;
  std::uint64_t begin_ = 0;
  std::uint32_t size_ = 0;
  bool is_held_ = false;
};

}  // namespace capsule::detail
