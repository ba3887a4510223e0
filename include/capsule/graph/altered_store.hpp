// A copy of a store with times in which the future of some time is another: each row from then on is removed or
// changed, and more are added. No prediction for a time up to then may notice. As a control, the past can be altered
// instead.
//
// Nodes and examples keep their numbers, so one that is removed is only moved past the end of time. It takes one pass
// over the store, and a few streams.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/random.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct Alteration {
  Time cut;
  bool is_of_past;                 // Of what an example at the cut sees. Else of all the rest.
  std::span<const NodeId> spared;  // Ascending examples. Their own rows stay, but for the labels.
  Random random;
};

class AlteredStore {
 public:
  /// Writes it.
  AlteredStore(const Graph& graph, const Alteration& how, const fs::path& path, Context& context)
      : graph_{graph},
        how_{how},
        context_{&context},
        store_{path, store_kind, context},
        types_{*types_of(graph)},
        events_{*events_of(graph)},
        horizon_{events_.horizon(how.cut)} {
    events_.last = std::max(events_.last, how.cut) + 1 + (events_.last - events_.first) / 4;
    find_ends_of_spared();
    write_nodes();
    for (std::size_t table = 0; table < events_.tables.size(); ++table) write_edges(table);
    if (events_.examples == Events::Examples::moments) write_moments();
    write_labels();
    for (Types::Relation& edges : types_.relations) {
      if (edges.is_end()) edges.count = events_.example_count;
      if (edges.role == Types::Role::reverse) edges.count = (&edges)[-1].count;
    }
    types_.write(store_);
    events_.write(store_);
    store_.keep_attributes(old());
    for (const auto& [name, column] : old().columns()) {
      if (!store_.has(name)) store_.keep(old(), name);
    }
    store_.publish();
  }

  // Of rows.
  std::uint64_t removed = 0;
  std::uint64_t changed = 0;
  std::uint64_t added = 0;

 private:
  enum class Fate : std::uint8_t { kept, changed, removed, added };
  enum Draw : std::uint8_t { of_fate, of_time, of_source, of_target, of_relation, of_values };

  /// A column on its way from the old store to the new, a row at a time. If the old lacks it, the row stays as it is.
  template <class T>
  class Copy {
   public:
    Copy(AlteredStore& owner, std::string_view name) : store_{&owner.store_}, name_{name} {
      if (!owner.old().has(name)) return;
      row.resize(owner.old().column(name).width);
      in_.emplace(owner.old().open(name, *owner.context_));
      out_.emplace(store_->create(name));
    }

    /// Past the last row, that row again.
    void read() {
      if (in_ && !in_->done()) in_->read(std::span{row});
    }
    void write() {
      if (out_) out_->append(std::span{row});
    }
    void finish() {
      if (out_) store_->add<T>(name_, out_->finish(), row.size());
    }

    std::vector<T> row = std::vector<T>(1);

   private:
    BundleWriter* store_;
    std::string name_;
    std::optional<Scanner> in_;
    std::optional<Appender> out_;
  };

  [[nodiscard]] const Bundle& old() const { return store_of(graph_).bundle; }
  [[nodiscard]] std::size_t old_count(std::size_t type) const { return types_of(graph_)->nodes[type].count; }
  [[nodiscard]] bool is_timed(std::size_t type) const { return old().has(node_times_column(type)); }
  [[nodiscard]] std::size_t additions() const { return how_.is_of_past ? 0 : 8 + 2 * how_.spared.size(); }
  [[nodiscard]] bool is_spared(std::uint64_t row) const { return std::ranges::binary_search(how_.spared, row); }
  [[nodiscard]] bool are_examples(std::size_t type) const {
    return events_.examples == Events::Examples::nodes && type == types_.labelled;
  }
  [[nodiscard]] bool is_altered(Time time) const { return time != always && (time < horizon_) == how_.is_of_past; }

  /// It is counted too.
  Fate fate_of(bool is_new, bool stays, Random random, bool may_go = true) {
    if (!is_new && stays) return Fate::kept;
    const Fate fate = is_new ? Fate::added : may_go && random[of_fate].below(3) == 0 ? Fate::removed : Fate::changed;
    ++(fate == Fate::added ? added : fate == Fate::removed ? removed : changed);
    return fate;
  }

  /// Half go to the horizon itself, where a rule is likeliest to be wrong.
  [[nodiscard]] Time new_time(Time time, Fate fate, Random random) const {
    if (fate == Fate::removed) return events_.last;
    if (fate == Fate::kept || how_.is_of_past) return time;
    const std::uint64_t bits = random[of_time].bits();
    return horizon_ + static_cast<Time>(bits % 2 * (bits / 2 % static_cast<std::uint64_t>(events_.last - horizon_)));
  }

  /// And half are the spared examples' own.
  [[nodiscard]] std::uint32_t new_end(std::size_t type, Random random) const {
    const std::vector<std::uint32_t>& near = ends_of_spared_[type];
    if (!near.empty() && random.bits() % 2 == 0) return near[random.below(static_cast<std::uint32_t>(near.size()))];
    return random.below(static_cast<std::uint32_t>(types_.nodes[type].count));
  }

  /// Toward zero, so that it stays finite.
  static void change(float& value, Random random) {
    value -= std::copysign((1 + std::abs(value) / 8) * (0.5F + random.uniform()), value);
  }

  void find_ends_of_spared() {
    ends_of_spared_.resize(types_.nodes.size());
    if (events_.examples_are_edges()) {
      EdgeEnds ends{graph_, *context_, page_bytes};
      for (const NodeId example : how_.spared) {
        for (const NodeId end : ends.of(static_cast<NodeId>(graph_.nodes() + example)))
          ends_of_spared_[types_.type_of(end)].push_back(end - types_.first(types_.type_of(end)));
      }
      return;
    }
    std::vector<std::uint32_t>& own = ends_of_spared_[types_.labelled.value()];
    own.assign(how_.spared.begin(), how_.spared.end());
    if (events_.examples == Events::Examples::nodes) return;
    ColumnWindow nodes{old().open(stored::example_nodes, *context_), page_bytes};
    for (std::uint32_t& example : own) example = nodes.at<std::uint32_t>(example);
  }

  void write_nodes() {
    const std::size_t own = own_types(types_).size();
    for (std::size_t type = 0; type < own; ++type) types_.nodes[type].count += is_timed(type) ? additions() : 0;
    const bool is_sparse = graph_.has_sparse_features();
    TypedNodeRows old_rows{graph_, *context_};
    TypedRowsWriter rows{store_, types_, is_sparse, *context_};
    NodeNames old_ids{graph_, *context_, 2 * context_->stream_bytes()};
    TextColumnWriter ids{store_, stored::ids};
    NodeId old_node = 0;
    for (std::size_t type = 0; type < own; ++type) {
      const Types::Node& nodes = types_.nodes[type];
      Copy<Time> time{*this, node_times_column(type)};
      time.row = {always};
      std::vector<float> row(nodes.width);
      for (std::size_t node = 0; node < nodes.count; ++node) {
        const Random random = how_.random[0][type][node];
        const bool is_new = node >= old_count(type);
        time.read();
        std::ranges::fill(row, 0.0F);
        if (!is_new) old_rows.fill(old_node, {row.data(), 1, row.size()});
        const Fate fate = fate_of(is_new, !is_altered(time.row[0]) || (are_examples(type) && is_spared(node)), random);
        time.row[0] = new_time(time.row[0], fate, random);
        for (std::size_t c = 0; c < row.size() && fate != Fate::kept; ++c) {
          if (!is_sparse || row[c] != 0 || c == node % row.size()) change(row[c], random[of_values][c]);
        }
        time.write();
        rows.push(row);
        ids.push(is_new ? typed_id(nodes.name, fmt::format("added {}", node)) : old_ids.of(old_node++));
      }
      time.finish();
      if (are_examples(type)) events_.example_count = nodes.count;
    }
    rows.finish();
    ids.finish();
  }

  /// A row with no time, as a key is, goes by its source's.
  void write_edges(std::size_t table) {
    const std::vector<std::uint16_t>& relations = events_.tables[table].relations;
    const std::size_t sources = relation_of(graph_, table).source;
    const std::size_t targets = relation_of(graph_, table).target;
    const bool has_times = old().has(event_column(table, event::times));
    if ((!has_times && !is_timed(sources)) || old_count(sources) == 0 || old_count(targets) == 0) return;
    const bool has_examples = events_.examples_are_edges() && table == events_.example_table;
    // A link's negative follows from its rank in time, so no row may pass a spared one.
    const bool keeps_ranks = has_examples && events_.examples == Events::Examples::links;

    Copy<std::uint32_t> ends{*this, event_column(table, event::ends)};
    Copy<Time> time{*this, event_column(table, event::times)};
    Copy<std::uint16_t> relation{*this, event_column(table, event::relations)};
    Copy<float> features{*this, event_column(table, event::features)};
    Copy<float> weight{*this, event_column(table, event::weights)};
    const auto each = [&](auto act) { act(ends), act(time), act(relation), act(features), act(weight); };
    std::optional<ColumnWindow> source_times;
    if (!has_times)
      source_times.emplace(old().open(node_times_column(sources), *context_), 8 * context_->stream_bytes());
    for (const std::uint16_t number : relations) types_.relations[number].count = 0;

    const std::uint64_t rows = old().column(event_column(table, event::ends)).rows;
    for (std::uint64_t row = 0; row < rows + additions(); ++row) {
      const Random random = how_.random[1][table][row];
      const bool is_new = row >= rows;
      each([](auto& column) { column.read(); });
      if (!has_times && is_new) ends.row[0] = static_cast<std::uint32_t>(old_count(sources) + row - rows);
      if (!has_times && !is_new) time.row[0] = source_times->at<Time>(ends.row[0]);
      const bool is_own = has_examples ? is_spared(row) : !has_times && are_examples(sources) && is_spared(ends.row[0]);
      const bool is_pinned = keeps_ranks && !is_new && time.row[0] <= how_.cut;
      const Fate fate = fate_of(is_new, !is_altered(time.row[0]) || is_own, random, !is_pinned);
      if (fate == Fate::removed && !has_examples) continue;
      if (fate != Fate::kept) {
        if (!is_pinned)
          time.row[0] =
              std::max(new_time(time.row[0], fate, random), keeps_ranks ? how_.cut + (is_new ? 0 : 1) : always);
        if (has_times) ends.row[0] = new_end(sources, random[of_source]);
        ends.row[1] = new_end(targets, random[of_target]);
        relation.row[0] =
            static_cast<std::uint16_t>(random[of_relation].below(static_cast<std::uint32_t>(relations.size())));
        for (std::uint64_t c = 0; float& value : features.row) change(value, random[of_values][c++]);
        weight.row[0] = weight.row[0] / 2 + 1 + random.uniform();
      }
      ++types_.relations[relations.at(relation.row[0])].count;
      each([](auto& column) { column.write(); });
      if (row % 65536 == 0) context_->report({"altering a copy", "rows", row, rows});
    }
    each([](auto& column) { column.finish(); });
    if (has_examples) events_.example_count += additions();
  }

  void write_moments() {
    Copy<std::uint32_t> node{*this, stored::example_nodes};
    Copy<Time> time{*this, stored::example_times};
    events_.example_count += additions();
    for (std::uint64_t row = 0; row < events_.example_count; ++row) {
      const Random random = how_.random[2][row];
      node.read();
      time.read();
      const Fate fate = fate_of(row >= graph_.examples(), !is_altered(time.row[0]) || is_spared(row), random);
      time.row[0] = new_time(time.row[0], fate, random);
      if (fate != Fate::kept) node.row[0] = new_end(types_.labelled.value(), random[of_source]);
      node.write();
      time.write();
    }
    node.finish();
    time.finish();
  }

  void write_labels() {
    Scanner times{old().open(column_of_example_times(graph_).value(), *context_)};
    Copy<std::int32_t> label{*this, stored::labels};
    Copy<float> targets{*this, stored::targets};
    const auto classes = static_cast<std::int32_t>(graph_.classes());
    const bool are_flags = graph_.label_kind() == LabelKind::flags;
    for (std::uint64_t row = 0; row < events_.example_count; ++row) {
      label.read();
      targets.read();
      if (times.done() || is_altered(times.read<Time>())) {
        if (label.row[0] != unlabelled && classes != 0) label.row[0] = (label.row[0] + 1) % classes;
        for (float& target : targets.row) are_flags ? void(target = 1 - target) : change(target, how_.random[3][row]);
      }
      label.write();
      targets.write();
    }
    label.finish();
    targets.finish();
  }

  Graph graph_;
  Alteration how_;
  Context* context_;
  BundleWriter store_;
  Types types_;  // These two are the new store's.
  Events events_;
  Time horizon_;
  std::vector<std::vector<std::uint32_t>> ends_of_spared_;  // By type.
};

}  // namespace capsule::detail
