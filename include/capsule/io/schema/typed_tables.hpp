// The tables of a schema, opened and matched to each other. Each step streams, and what waits is in scratch.
//
//   1. The tables of nodes give their ids, and those of edges set theirs aside.
//   2. A type with no table gets the ids that were named. Then every id is matched to its node.
//   3. The labels and the splits are read.
//
// In an update each table's rows follow those that the store has of it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/schema/earlier_store.hpp>
#include <capsule/io/schema/edge_group.hpp>
#include <capsule/io/schema/example_table.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/node_type.hpp>
#include <capsule/io/schema/schema_labels.hpp>
#include <capsule/io/schema/schema_reader.hpp>
#include <capsule/io/schema/schema_rules.hpp>

namespace capsule::detail {

class TypedTables {
 public:
  /// Reads and checks all the ids, labels and splits, and writes nothing to the store.
  TypedTables(const GraphSchema& given, Importer& importer, const SchemaPlaces& places)
      : importer_{&importer}, context_{&importer.context()}, labels_{importer} {
    const GraphSchema schema = settled(given, places);
    weigh(schema);
    open_tables(schema);
    {
      EdgeGroup::Spools spools{Spool{*context_}, Spool{*context_}, Spool{*context_}};
      for (std::size_t relations = 0; EdgeGroup & group : groups_) {
        group.set_aside(spools, Types::most_given_relations - relations);
        relations += group.relation_names().size();
        if (relations > Types::most_given_relations) throw too_many_relations(group.title());
      }
    }
    count_nodes();
    match_edges();
    read_labels(schema);
  }
  TypedTables(const TypedTables&) = delete;
  TypedTables& operator=(const TypedTables&) = delete;

  [[nodiscard]] Importer& importer() const { return *importer_; }
  [[nodiscard]] bool has_times() const { return has_times_; }
  [[nodiscard]] std::deque<NodeType>& nodes() { return nodes_; }
  /// The keys, and then the tables of edges.
  [[nodiscard]] std::deque<EdgeGroup>& groups() { return groups_; }
  /// These two may be null.
  [[nodiscard]] EdgeGroup* labelled_edges() const { return labelled_edges_; }
  [[nodiscard]] ExampleTable* examples() { return examples_ ? &*examples_ : nullptr; }
  /// They have no widths and no relations until the encodings are settled.
  [[nodiscard]] Types& types() { return types_; }

  /// The store to be like; or null.
  [[nodiscard]] const EarlierStore* earlier() const { return earlier_ ? &*earlier_ : nullptr; }

  /// The store that is updated; or null.
  [[nodiscard]] const Graph* stored() const { return importer_->adds() ? &earlier_->graph() : nullptr; }
  [[nodiscard]] std::size_t stored_examples() const { return stored() != nullptr ? edge_examples(*stored()) : 0; }

  [[nodiscard]] std::uint64_t stored_number(std::string_view attribute) const {
    if (stored() == nullptr || !store_of(*stored()).bundle.has(attribute)) return 0;
    return store_of(*stored()).bundle.number<std::uint64_t>(attribute);
  }

  [[nodiscard]] std::size_t type_named(const std::string& name) const {
    return static_cast<std::size_t>(std::ranges::find(nodes_, name, &NodeType::name) - nodes_.begin());
  }

  [[nodiscard]] std::array<std::size_t, 2> ends_of(const EdgeGroup& group) const {
    return {type_named(group.types()[0]->name()), type_named(group.types()[1]->name())};
  }

  void read_ids(const IdSink& sink) const {
    for (const NodeType& type : nodes_) {
      type.for_each_own_id([&](Id id) {
        const std::string whole = typed_id(type.name(), id.spelled());
        if (whole.size() > Id::longest) {  // It could not be looked up again.
          throw Error{fmt::format("the id {} is longer than {} bytes, with its type", shown(whole), Id::longest),
                      "shorten it"};
        }
        sink(whole);
      });
    }
    for (std::uint64_t row = 0; labelled_edges_ != nullptr && row < types_.nodes.back().count; ++row)
      sink(typed_id(labelled_edges_->schema().name, std::to_string(row)));
  }

  /// As the `count` examples from `first` on, of a store that has as many as the outline has nodes.
  void place_labels(Dataset& parts, std::size_t first, std::size_t count) const {
    GraphOutline& outline = parts.outline;
    outline.labels_edges = labelled_edges_ != nullptr;
    labels_.place(parts, first, count);
    const std::size_t skipped = types_.first(types_.labelled.value_or(0)) - first;
    parts.read_ids = [this, skipped](const IdSink& sink) {
      read_ids([&, node = std::size_t{0}](std::string_view id) mutable {
        if (node++ >= skipped) sink(id);
      });
    };
    require(outline.label_width <= highest_class,
            fmt::format("{}: a label has {} values", outline.labels_name, outline.label_width),
            fmt::format("give at most {}", highest_class));
  }

  /// With all that was guessed.
  [[nodiscard]] GraphSchema as_read() const {
    GraphSchema read;
    for (const NodeType& type : nodes_) read.nodes.push_back(type.as_read());
    for (const EdgeGroup& group : groups_) {
      if (!group.is_key()) read.edges.push_back(group.as_read());
    }
    if (examples_) read.examples = examples_->as_read();
    return read;
  }

 private:
  // The schema.

  GraphSchema settled(GraphSchema schema, const SchemaPlaces& places) {
    const ImportOptions& options = importer_->options();
    if (const std::optional<Graph>& like = importer_->like()) {
      require(like->is_typed(), fmt::format("{} has no types, and this import has", like->path().string()),
              "give the files as they were given to it, or import afresh, without `ImportOptions::like`");
      recorded_ = recorded_schema(earlier_.emplace(*like).graph()).schema;
      schema = following(schema, recorded_, places);
    }
    require(options.feature_type == FeatureType::float32, "a store with types keeps its features as float32",
            "leave out `ImportOptions::feature_type`");
    require(!options.gap, "`ImportOptions::gap` is about a series, and there is none", "leave it out");
    for (EdgeSchema& edges : schema.edges) {
      if (importer_->given().undirected && !earlier_)
        edges.direction = edges.source.type == edges.target.type ? Direction::undirected : Direction::both;
    }
    SchemaRules::check(schema, places, earlier_.has_value());
    has_times_ = earlier_ ? earlier_->graph().has_times() : detail::has_times(schema);
    if (!has_times_) require_no_time_options(options);
    return schema;
  }

  void weigh(const GraphSchema& schema) const {
    std::uint64_t bytes = 0;
    const auto add = [&](const auto& table) {
      for (const fs::path& path : table.input.files)
        bytes += is_folder(path) || !is_there(path) ? 0 : Entry::whole_file(path).bytes;
    };
    std::ranges::for_each(schema.nodes, add);
    std::ranges::for_each(schema.edges, add);
    context_->bypass_cache = bytes > context_->arena.limit();
    context_->budget.require(least_import_bytes(1), "to import this graph");
  }

  void open_tables(const GraphSchema& schema) {
    for (const NodeSchema& nodes : schema.nodes) {
      NodeType& type = nodes_.emplace_back(nodes, Mentions{schema, nodes}, *importer_, earlier());
      if (!has_times_) type.source().fit_features();
      if (stored() == nullptr) continue;
      type.follow_stored(recorded_.nodes.at(nodes_.size() - 1));
      if (!nodes.input.empty()) type.require_new_ids();
    }
    for (NodeType& type : nodes_) {
      for (std::size_t key = 0; const KeyColumn& column : type.schema().keys)
        groups_.emplace_back(EdgeGroup::Ends{&type, &nodes_[type_named(column.type)]}, key++);
    }
    const EdgeSchema* const links = earlier_ && earlier_->types().labelled ? nullptr : table_of_links(schema);
    for (const EdgeSchema& edges : schema.edges) {
      const EdgeGroup::Ends ends{&nodes_[type_named(edges.source.type)], &nodes_[type_named(edges.target.type)]};
      EdgeGroup& group = groups_.emplace_back(edges, ends, *importer_, earlier(), &edges == links);
      if (!has_times_) group.source()->fit_features();
      if (!edges.label.empty()) labelled_edges_ = &group;
      if (stored() != nullptr && edges.time.empty()) note_repeated_files(edges);
    }
  }

  /// Unlike a node, an edge with no time that comes again cannot be told from a new one.
  void note_repeated_files(const EdgeSchema& edges) const {
    for (const fs::path& before : std::ranges::find(recorded_.edges, edges.name, &EdgeSchema::name)->input.files) {
      for (const fs::path& file : edges.input.files) {
        if (std::error_code absent; fs::equivalent(file, before, absent))
          context_->notice(file.string() + " is what the store was imported from; all its rows are added as new edges");
      }
    }
  }

  // Nodes and edges.

  void count_nodes() {
    for (NodeType& type : nodes_) {
      bool is_named = false;
      const auto feed = [&, this](const auto& take) {
        for (const EdgeGroup& group : groups_) {
          for (std::size_t side = 0; side < 2; ++side) {
            if (group.types().at(side) == &type) group.for_each_named(side, take), is_named = true;
          }
        }
      };
      if (!type.is_listed()) type.take_ids(distinct_ids(type.ids().value_or(IdList{}), feed, *context_));
      require(type.is_listed() || is_named, type.source().title() + " has no files, and no edge or key is of that type",
              "give it files, or remove it");
      add_type(type.name(), type.count());
    }
    require(types_.first(types_.nodes.size()) != 0, "the schema's tables have 0 nodes",
            "check that they are the right files, and whole");
  }

  void add_type(const std::string& name, std::uint64_t count) {
    const std::uint64_t nodes =
        types_.first(types_.nodes.size()) + std::min<std::uint64_t>(count, std::uint64_t{1} << 62U);
    if (nodes > most_nodes) throw too_many_nodes(name, nodes);
    types_.nodes.push_back({name, count});
  }

  void match_edges() {
    Spool spool{*context_};
    for (EdgeGroup& group : groups_) {
      const auto [source, target] = ends_of(group);
      group.match({types_.first(source), types_.first(target)}, spool);
    }
    if (labelled_edges_ != nullptr)
      add_type(labelled_edges_->schema().name, has_times_ ? 0 : stored_examples() + labelled_edges_->size());
  }

  void read_labels(const GraphSchema& schema) {
    for (std::size_t type = 0; type < nodes_.size(); ++type) {
      const bool has_examples = schema.examples && schema.examples->node.type == nodes_[type].name();
      const bool had_labels = stored() != nullptr && earlier_->types().labelled == type;  // Splits may come alone.
      if (!has_labels(nodes_[type].schema()) && !has_examples && !had_labels) continue;
      types_.labelled = type;
      const bool are_moments = has_examples ? !schema.examples->time.empty() : had_moments();
      if (!are_moments) labels_.add(nodes_[type]);
      if (has_examples) labels_.add(examples_.emplace(*schema.examples, nodes_[type], labels_.has_split(), *importer_));
    }
    if (labelled_edges_ != nullptr) types_.labelled = nodes_.size();
    if (const auto group = std::ranges::find_if(groups_, &EdgeGroup::has_examples); group != groups_.end()) {
      const Nodes rows{{0, stored_examples() + group->size()}, group->title()};
      labels_.add_columns(*group->source(), group->label_columns(stored_examples()),
                          group->split_columns(stored_examples()), rows);
    }
    if (earlier_) require_examples_alike(schema);
    if (!earlier_ || !earlier_->types().labelled) return;
    require(types_.labelled.value_or(*earlier_->types().labelled) == earlier_->types().labelled,
            "the labels are on another table than in the earlier store",
            "import afresh, without `ImportOptions::like`");
    types_.labelled = earlier_->types().labelled;
    labels_.follow(earlier_->graph());
  }

  [[nodiscard]] bool had_moments() const {
    return earlier_ && has_times_ && events_of(earlier_->graph())->examples == Events::Examples::moments;
  }

  void require_examples_alike(const GraphSchema& schema) const {
    const auto speaks_of_nodes = [](const NodeSchema& type) {
      return has_labels(type) || type.splits.size() + type.train.size() + type.val.size() + type.test.size() != 0;
    };
    const bool gives_moments = examples_ && examples_->are_moments();
    const bool gives_nodes = (examples_ && !gives_moments) || std::ranges::any_of(schema.nodes, speaks_of_nodes);
    require(had_moments() ? !gives_nodes : !gives_moments,
            fmt::format("the examples of {} are {}nodes at the times of [examples], and these are{}",
                        earlier_->graph().path().string(), had_moments() ? "" : "not ", had_moments() ? " not" : ""),
            "give labels and splits as they were given to it, or import afresh, without `ImportOptions::like`");
    require(!has_times_ || earlier_->types().labelled || !types_.labelled,
            earlier_->graph().path().string() + " has times and no labels, so its examples are links",
            "leave the labels out, or import all the data afresh");
  }

  Importer* importer_;
  Context* context_;
  std::optional<EarlierStore> earlier_;
  GraphSchema recorded_;  // Of that.
  bool has_times_ = false;
  std::deque<NodeType> nodes_;
  std::deque<EdgeGroup> groups_;
  EdgeGroup* labelled_edges_ = nullptr;
  std::optional<ExampleTable> examples_;
  SchemaLabels labels_;
  Types types_;
};

}  // namespace capsule::detail
