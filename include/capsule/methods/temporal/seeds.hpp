// From the numbers of some examples to the records that a carver takes, in order of time.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/random.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/sort_rows.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/temporal/event_index.hpp>
#include <capsule/methods/temporal/rule.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// What numbers stand for: the store's examples, from `first` on; or, with a time, nodes or some `pairs`.
struct Question {
  NodeId first = 0;
  std::optional<Time> at{};
  std::span<const NodeId> pairs{};
};

/// The nodes that a link may be compared with: those of its target's type that are known before it. A node is known
/// from its own time on, or with none from its first link.
class KnownNodes {
 public:
  static std::size_t bytes_for(const Graph& graph) {
    return (sizeof(Time) + sizeof(NodeId)) * graph.nodes() + 2 * page_bytes;
  }

  KnownNodes(const Graph& graph, Context& context) : since_{context.arena.allocate<Time>(graph.nodes())} {
    const Types& types = *types_of(graph);
    const std::size_t table = events_of(graph)->example_table;
    const Types::Relation& links = relation_of(graph, table);
    const std::array firsts{types.first(links.source), types.first(links.target)};
    std::ranges::fill(since_, never);
    EventReader events{graph, table, false, context};
    for (std::uint64_t row = 0; row < events.size(); ++row) {
      const Event link = events[row];
      for (const NodeId end : {firsts[0] + link.source, firsts[1] + link.target})
        since_[end] = std::min(since_[end], link.time);
    }
    for (const std::size_t type : {links.source, links.target}) {
      if (const auto times = column_if_any(graph, node_times_column(type), context))
        Scanner{*times}.read(since_.span().subspan(types.first(type), types.nodes[type].count));
    }
    pool_ = context.arena.allocate<NodeId>(types.nodes[links.target].count);
    std::iota(pool_.begin(), pool_.end(), firsts[1]);
    std::ranges::sort(pool_, {}, [this](NodeId node) { return std::pair{since_[node], node}; });
  }

  [[nodiscard]] bool has(NodeId node, Time horizon) const { return since_[node] < horizon; }

  /// Its draws follow from the link's own row and the past, and not from any number that a later row could change.
  [[nodiscard]] std::optional<NodeId> negative_for(NodeId source, NodeId target, Time horizon, Random draws) const {
    const auto known = [&, this](NodeId node) { return has(node, horizon); };
    const auto count = static_cast<std::uint32_t>(std::ranges::partition_point(pool_, known) - pool_.begin());
    for (const NodeId end : {source, target}) {
      const auto place = std::ranges::lower_bound(pool_, since_[end], {}, [this](NodeId node) { return since_[node]; });
      draws = draws[known(end) ? static_cast<std::uint64_t>(place - pool_.begin()) : count];
    }
    for (std::uint32_t tries = 0; tries < 16 && count != 0; ++tries) {
      if (const NodeId drawn = pool_[draws[tries].below(count)]; drawn != source && drawn != target) return drawn;
    }
    return std::nullopt;
  }

 private:
  Buffer<Time> since_;
  Buffer<NodeId> pool_;
};

/// By `key(place, seed)`.
inline Extent sort_seeds(const Extent& seeds, const SeedLayout& layout,
                         FunctionRef<std::uint64_t(std::size_t, std::span<const std::uint32_t>)> key) {
  Context& context = seeds.file.context();
  std::vector<std::uint32_t> seed(layout.words());
  const auto scan = [&](const KeyedRowSink& sink) {
    std::size_t place = 0;
    for (Scanner all{seeds}; !all.done(); ++place) {
      all.read(std::span{seed});
      sink(key(place, seed), std::as_bytes(std::span{seed}));
    }
  };
  Appender sorted{PagedFile::scratch(context)};
  RowSort{seeds.bytes / 4 / seed.size(), 4 * seed.size(), context.stream_bytes()}.run(
      context, scan, [&](auto rows) { sorted.append(rows); });
  return sorted.finish();
}

/// Cuts seeds that are in order of time into periods, and takes one from each in turn. A model that is trained on one
/// period after another follows their drift, and may learn nothing else.
inline Extent interleave_periods(const Extent& seeds, const SeedLayout& layout, std::size_t periods) {
  const std::size_t count = seeds.bytes / 4 / layout.words();
  if (periods == 1 || periods >= count) return seeds;
  const std::size_t length = divide_up(count, periods);
  return sort_seeds(seeds, layout, [&](std::size_t place, std::span<const std::uint32_t> /*seed*/) -> std::uint64_t {
    return place % length * periods + place / length;
  });
}

class SeedWriter {
 public:
  /// `labels` is the column that has them, if the layout has room for any.
  SeedWriter(HostSession& session, const SeedLayout& layout, Question question, Column labels)
      : graph_{&session.graph},
        types_{types_of(*graph_)},
        events_{events_of(*graph_)},
        context_{&session.context},
        layout_{layout},
        question_{question},
        negatives_{session.options.seed, Purpose::negatives},
        words_(layout.words()),
        times_{example_times(*graph_, *context_)},
        out_{PagedFile::scratch(*context_)} {
    const auto window = [this](Column column) {
      return ColumnWindow{open_column(*graph_, column, *context_), context_->stream_bytes() / 2};
    };
    const bool are_links = events_->examples == Events::Examples::links;
    if (!question.at && events_->examples_are_edges())
      edges_.emplace(*graph_, events_->example_table, false, *context_);
    if (!question.at && events_->examples == Events::Examples::moments) nodes_.emplace(window(stored::example_nodes));
    if (!question.at && are_links) known_.emplace(*graph_, *context_);
    if (layout.label_words != 0 && !are_links) labels_.emplace(window(labels));
    const std::size_t memory = context_->arena.available() / 2 / types_->nodes.size();
    while (node_times_.size() < types_->nodes.size())
      node_times_.emplace_back(*graph_, node_times_column(node_times_.size()), *context_, memory);
  }

  /// `numbers` calls its argument with each number, ascending, and its salt.
  static Extent write(HostSession& session, const SeedLayout& layout, Question question, Column labels,
                      FunctionRef<void(FunctionRef<void(NodeId, std::uint32_t)>)> numbers) {
    const auto [listed, ascends] = [&] {
      SeedWriter writer{session, layout, question, labels};
      numbers([&](NodeId number, std::uint32_t salt) { writer.add(number, salt); });
      writer.note_unseen();
      return std::pair{writer.out_.finish(), writer.ascends_};
    }();
    if (ascends) return listed;
    return sort_seeds(listed, layout, [](std::size_t /*place*/, std::span<const std::uint32_t> seed) {
      return key_of(time_in(&seed[SeedLayout::horizon]));
    });
  }

 private:
  void note_unseen() const {
    if (4 * unseen_ <= trained_) return;
    context_->notice(fmt::format(
        "{} of {} training examples see nothing of their node, since its time is not before theirs; a node's time must "
        "be when it began, not when it last changed",
        unseen_, trained_));
  }

  /// After a freeze, an example is blind to its latest past, and a node with no edges need not be new. A model must
  /// have met that. So in a frozen store, half of the training examples are blind for up to a tenth of the time
  /// that they span.
  Time blind_spell(std::uint32_t salt) {
    if (salt == 0 || !events_->frozen_at) return 0;
    if (!period_) {
      const auto [first, last] = training_period(*graph_, *context_);
      period_ = static_cast<double>(last - first);
    }
    return static_cast<Time>(*period_ / 10 * std::max(2 * Random{}[salt].uniform() - 1, 0.0F));
  }

  void add(NodeId number, std::uint32_t salt) {
    const std::size_t example = number - question_.first;
    const Time time = question_.at ? *question_.at : times_[example];
    const Time horizon = events_->horizon(time - blind_spell(salt));
    ascends_ = ascends_ && std::exchange(latest_, horizon) <= horizon;
    words_[SeedLayout::number] = number;
    words_[SeedLayout::salt] = salt;
    std::memcpy(&words_[SeedLayout::time], &time, sizeof time);
    std::memcpy(&words_[SeedLayout::horizon], &horizon, sizeof horizon);
    if (labels_)
      labels_->read(example * layout_.label_words, std::span{words_}.subspan(layout_.labels(), layout_.label_words));
    if (edges_) {
      add_edge((*edges_)[example], horizon);
    } else if (!question_.pairs.empty()) {
      for (std::size_t end = 0; end < layout_.ends; ++end)
        set_end(end, question_.pairs[2 * example + std::min<std::size_t>(end, 1)], end < 2 ? horizon : always);
    } else if (question_.at) {
      set_end(0, number, horizon);
    } else {
      const NodeId first = types_->first(types_->labelled.value());
      const NodeId node = first + (nodes_ ? nodes_->at<std::uint32_t>(example) : static_cast<NodeId>(example));
      set_end(0, node, nodes_ ? horizon : never);  // An example that is a row of its table shows that row.
    }
    trained_ += salt != 0 ? 1 : 0;
    unseen_ += salt != 0 && words_[SeedLayout::local(0)] == SeedLayout::unseen ? 1U : 0U;
    out_.append(std::span{words_});
  }

  void add_edge(const Event& edge, Time horizon) {
    const Types::Relation& relation = relation_of(*graph_, events_->example_table);
    const NodeId source = types_->first(relation.source) + edge.source;
    const NodeId target = types_->first(relation.target) + edge.target;
    set_end(0, source, horizon);
    set_end(1, target, horizon);
    if (!known_) {
      own_.resize(layout_.own_width);
      write_own_row(edge, edge.row.size(), own_);
      store_of(*graph_).scales.apply(own_, types_->first_column(types_->nodes.size() - 1));
      std::memcpy(&words_[layout_.own()], own_.data(), 4 * own_.size());
      return;
    }
    const double moment = static_cast<double>(edge.time) / events_->clock.ticks_a_unit();
    const auto negative =
        known_->negative_for(source, target, horizon, negatives_[std::bit_cast<std::uint64_t>(moment)]);
    set_end(2, negative.value_or(target), negative ? horizon : always);
    set_end(3, source, horizon);
    // No negative is new. So a link to a new node has no weight, or a model would learn that only true targets are.
    if (layout_.label_words != 0) words_[layout_.labels()] = negative && known_->has(target, horizon) ? 1 : 0;
  }

  void set_end(std::size_t end, NodeId node, Time horizon) {
    const std::size_t type = types_->type_of(node);
    words_[SeedLayout::node(end)] = node;
    words_[SeedLayout::local(end)] = node_times_[type][node - types_->first(type)] < horizon ? 0 : SeedLayout::unseen;
  }

  const Graph* graph_;
  const Types* types_;
  const Events* events_;
  Context* context_;
  SeedLayout layout_;
  Question question_;
  Random negatives_;
  std::vector<std::uint32_t> words_;
  std::vector<float> own_;
  TimeColumn times_;
  Appender out_;
  std::optional<EventReader> edges_;
  std::optional<ColumnWindow> nodes_;
  std::optional<ColumnWindow> labels_;
  std::optional<KnownNodes> known_;
  std::deque<TimeColumn> node_times_;
  std::optional<double> period_;  // Of training, in ticks.
  std::size_t trained_ = 0;
  std::size_t unseen_ = 0;  // Of those.
  Time latest_ = always;
  bool ascends_ = true;
};

}  // namespace capsule::detail
