// Makes a typed store from the tables of a schema. Each step streams, and what waits for a later one is in scratch.
//
//   1. The tables of nodes give their ids, and those of edges set theirs aside.
//   2. A type with no table gets the ids that were named. Then every id is matched to its node.
//   3. Labels and splits are written, so that each table's encoding can be fitted with no held-out label.
//   4. All edges go through one sort, with their reverses; and last come the nodes' features.
//
// An update is the same import, in which each table's rows follow those that the store has of it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/import/edges.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/label_update.hpp>
#include <capsule/io/import/stored_runs.hpp>
#include <capsule/io/schema/earlier_store.hpp>
#include <capsule/io/schema/edge_group.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/node_type.hpp>
#include <capsule/io/schema/schema_labels.hpp>
#include <capsule/io/schema/schema_reader.hpp>
#include <capsule/io/schema/schema_rules.hpp>
#include <capsule/io/schema/schema_text.hpp>

namespace capsule::detail {

class TypedImport {
 public:
  /// Reads and checks all the ids, labels and splits, and writes nothing to the store.
  TypedImport(const GraphSchema& given, Importer& importer, const SchemaPlaces& places = {})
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
  TypedImport(const TypedImport&) = delete;
  TypedImport& operator=(const TypedImport&) = delete;

  ImportReport run() {
    Dataset parts{*context_};
    GraphOutline& outline = parts.outline;
    outline.nodes = types_.first(types_.nodes.size());
    outline.labels_edges = labelled_edges_ != nullptr;
    for (const EdgeGroup& group : groups_) outline.edges += group.size() * copies_in(group);
    const std::size_t examples = types_.labelled ? types_.nodes[*types_.labelled].count : outline.nodes;
    if (types_.labelled) labels_.place(parts, types_.first(*types_.labelled), examples);
    parts.read_ids = [this](const IdSink& sink) { read_ids(sink); };
    require(outline.label_width <= highest_class,
            fmt::format("{}: a label has {} values", outline.labels_name, outline.label_width),
            fmt::format("give at most {}", highest_class));

    return importer_->write(outline, [&, this](const ImportJob& job) {
      if (stored() != nullptr) {
        LabelUpdate{{runs_of(*stored(), &types_).at(types_.labelled.value_or(0))}, parts, *context_}.write(job);
        settle_features(job, {});
      } else {
        StoredLabels labels = LabelImport{job, true}.run(parts);
        comment_on_labels(job);
        labels.train = import_splits(job, parts, labels.labels);
        settle_features(job, labels);
      }
      job.report.unlabelled -= outline.nodes - examples;
      job.report.nodes = types_.first(nodes_.size());
      job.report.feature_width = types_.widest();
      types_.write(job.store);
      stored() != nullptr ? keep_record(job) : write_record(job);
      TextColumnWriter ids{job.store, stored::ids};
      read_ids([&](std::string_view id) { ids.push(id); });
      ids.finish();
      write_features(job, write_edges(job).offsets);
    });
  }

 private:
  using Role = Types::Role;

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

  void open_tables(const GraphSchema& schema) {
    for (const NodeSchema& nodes : schema.nodes) {
      NodeType& type = nodes_.emplace_back(nodes, Mentions{schema, nodes}, *importer_, earlier());
      if (stored() == nullptr) continue;
      type.follow_stored(recorded_.nodes.at(nodes_.size() - 1));
      if (!nodes.input.empty()) type.require_new_ids();
    }
    for (NodeType& type : nodes_) {
      for (std::size_t key = 0; const KeyColumn& column : type.schema().keys)
        groups_.emplace_back(EdgeGroup::Ends{&type, &nodes_[type_named(column.type)]}, key++);
    }
    for (const EdgeSchema& edges : schema.edges) {
      const EdgeGroup::Ends ends{&nodes_[type_named(edges.source.type)], &nodes_[type_named(edges.target.type)]};
      EdgeGroup& group = groups_.emplace_back(edges, ends, *importer_, earlier());
      if (!edges.label.empty()) labelled_edges_ = &group;
      if (stored() != nullptr) note_repeated_files(edges);
    }
  }

  /// Unlike a node, an edge that comes again cannot be told from a new one.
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

  [[nodiscard]] std::array<std::size_t, 2> ends_of(const EdgeGroup& group) const {
    return {type_named(group.types()[0]->name()), type_named(group.types()[1]->name())};
  }

  void match_edges() {
    Spool spool{*context_};
    for (EdgeGroup& group : groups_) {
      const auto [source, target] = ends_of(group);
      group.match({types_.first(source), types_.first(target)}, spool);
    }
    if (labelled_edges_ != nullptr)
      add_type(labelled_edges_->schema().name, stored_examples() + labelled_edges_->size());
  }

  /// How many edges of the store a row becomes, at most.
  [[nodiscard]] std::size_t copies_in(const EdgeGroup& group) const {
    return (group.schema().direction == Direction::forward ? 1U : 2U) + (&group == labelled_edges_ ? 2U : 0U);
  }

  void read_labels(const GraphSchema& schema) {
    for (std::size_t type = 0; type < nodes_.size(); ++type) {
      const bool has_examples = schema.examples && schema.examples->node.type == nodes_[type].name();
      const bool had_labels = stored() != nullptr && earlier_->types().labelled == type;  // Splits may come alone.
      if (!has_labels(nodes_[type].schema()) && !has_examples && !had_labels) continue;
      types_.labelled = type;
      labels_.add(nodes_[type]);
      if (has_examples) examples_ = labels_.add(*schema.examples, nodes_[type], uses_);
    }
    if (labelled_edges_ != nullptr) {
      types_.labelled = nodes_.size();
      const Nodes rows{{0, types_.nodes.back().count}, labelled_edges_->title()};
      labels_.add_columns(*labelled_edges_->source(), labelled_edges_->label_columns(stored_examples()),
                          labelled_edges_->split_columns(stored_examples()), rows);
    }
    if (!earlier_ || !earlier_->types().labelled) return;
    require(types_.labelled.value_or(*earlier_->types().labelled) == earlier_->types().labelled,
            "the labels are on another table than in the earlier store",
            "import afresh, without `ImportOptions::like`");
    types_.labelled = earlier_->types().labelled;
    labels_.follow(earlier_->graph());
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

  // Encodings.

  void settle_features(const ImportJob& job, const StoredLabels& written) {
    if (!earlier_ && written.train.bytes != 0) {
      const TrainingLabels labels{written};
      const std::size_t type = types_.labelled.value();
      SchemaTable& labelled = labelled_edges_ != nullptr ? *labelled_edges_->source() : nodes_[type].source();
      if (labels.are_enough()) labelled.leave_out_giveaways(labels, types_.first(type));
    }
    std::string of_nodes;
    std::string of_edges;
    for (std::size_t type = 0; NodeType & nodes : nodes_) {
      nodes.tell(job.report.columns);
      require_room_for(nodes.source());
      types_.nodes[type].width = nodes.settle_features(type, of_nodes);
      ++type;
    }
    for (EdgeGroup& group : groups_) {
      SchemaTable* const table = group.source();
      if (table == nullptr) continue;
      table->tell(job.report.columns);
      require_room_for(*table);
      table->prepare(group.size(),
                     earlier_ ? earlier_->moments_of_edges(group.schema().name, *context_) : std::nullopt);
      table->describe(of_edges, group.schema().name);
    }
    job.report.columns.insert(job.report.columns.end(), uses_.begin(), uses_.end());
    number_relations();
    for (std::size_t i = 0; stored() != nullptr && i < types_.relations.size(); ++i)
      types_.relations[i].count += earlier_->types().relations[i].count;
    if (labelled_edges_ != nullptr) settle_examples(of_nodes);
    context_->budget.require(least_import_bytes(std::max(types_.widest(), types_.widest_relation())),
                             "to import this graph");
    write_encodings(job.store, of_nodes, of_edges);
  }

  void require_room_for(const SchemaTable& table) const {
    require(
        table.width() <= widest_features,
        fmt::format("{} has {} features, and a store holds at most {}", table.title(), table.width(), widest_features),
        "check that it has a row for each node, or reduce the features");
    context_->budget.require(least_import_bytes(table.width()), "to import this graph");
  }

  /// A relation's reverse is the next one. An earlier store's keep their numbers, even with no edge.
  void number_relations() {
    std::vector<Types::Relation>& all = types_.relations;
    if (earlier_) all = earlier_->types().relations;
    std::map<std::string, std::size_t> numbers;
    for (Types::Relation& relation : all) relation.count = 0, numbers.emplace(relation.name, numbers.size());
    std::vector<bool> is_taken(all.size());
    const auto add = [&, this](const Types::Relation& relation, const EdgeGroup& group) {
      const auto [known, is_new] = numbers.emplace(relation.name, all.size());
      if (is_new && !earlier_) all.push_back(relation), is_taken.push_back(false);
      const std::string subject = fmt::format("{} has the relation {}", group.title(), shown(relation.name));
      require(is_new || !is_taken[known->second], subject + ", and another relation has that name too",
              "rename one; a reverse is named rev_NAME");
      if (!is_new) all[known->second].count = relation.count;
      const bool is_absent = group.size() == 0 && !is_new;  // So it may have no table to give its width.
      require(known->second < all.size() && (all[known->second] == relation || is_absent),
              subject + (is_new ? ", which the earlier store lacks"
                                : " with other types, features or direction than the earlier store"),
              "leave it out, or import afresh, without `ImportOptions::like`");
      is_taken[known->second] = true;
      return static_cast<std::uint16_t>(known->second);
    };
    for (const EdgeGroup& group : groups_) {
      const auto [source, target] = ends_of(group);
      const Direction direction = group.schema().direction;
      std::vector<std::uint16_t>& own = relations_.emplace_back();
      for (const std::string& name : group.relation_names()) {
        const std::uint64_t count = group.counts()[own.size()];
        own.push_back(add({name, source, target, count, group.width(),
                           direction == Direction::undirected ? Role::undirected : Role::given},
                          group));
        if (direction == Direction::both)
          add({"rev_" + name, target, source, count, group.width(), Role::reverse}, group);
      }
    }
    require(!all.empty(), "the schema's tables have no edges, and so no relation",
            "check that they are the right files, and whole");
    if (labelled_edges_ == nullptr) return;
    const EdgeGroup& group = *labelled_edges_;
    const auto [source, target] = ends_of(group);
    first_end_ =
        add({group.schema().name + "_source", source, nodes_.size(), group.size(), 0, Role::source_end}, group);
    add({group.schema().name + "_target", target, nodes_.size(), group.size(), 0, Role::target_end}, group);
  }

  /// A labelled edge shows its own features, and its relation if a column names that; or else a 1.
  void settle_examples(std::string& encoding) {
    const EdgeGroup& group = *labelled_edges_;
    const std::string& name = group.schema().name;
    if (const ColumnEncoding* const made = earlier_ ? earlier_->made_for(name) : nullptr) {
      example_column_ = *made;
    } else if (!group.schema().relation.empty()) {
      example_column_ = {.name = "relation",
                         .kind = ColumnEncoding::Kind::text,
                         .categories = group.relation_names(),
                         .type = name,
                         .is_made = true};
    } else if (group.width() == 0 && !earlier_) {
      example_column_ = {.name = "constant", .type = name, .is_made = true};
    }
    if (example_column_) append_json(*example_column_, encoding);
    types_.nodes.back().width = earlier_ ? earlier_->types().nodes.back().width
                                         : group.width() + (example_column_ ? example_column_->width() : 0);
  }

  void write_encodings(BundleWriter& store, const std::string& of_nodes, const std::string& of_edges) {
    if (earlier_) {
      const Bundle& bundle = store_of(earlier_->graph()).bundle;
      for (const Column column : {stored::encoding, stored::edge_encoding, stored::feature_moments, stored::edge_means})
        store.keep(bundle, column);
      return store.set("normalize", bundle.text("normalize"));
    }
    if (!of_nodes.empty()) store.write(stored::encoding, view_as<const std::uint8_t>(std::span{of_nodes}));
    if (!of_edges.empty()) store.write(stored::edge_encoding, view_as<const std::uint8_t>(std::span{of_edges}));
    std::vector<std::pair<const PreparedRows*, std::size_t>> tables;
    std::optional<Normalize> shared;  // Training scales the features itself, unless all of them are normalised.
    for (NodeType& type : nodes_) {
      tables.emplace_back(type.source().features(), types_.nodes[tables.size()].width);
      const Normalize own = type.source().options().normalize;
      if (type.source().features() != nullptr) shared = shared.value_or(own) == own ? own : Normalize::none;
    }
    write_moments(store, stored::feature_moments, tables);
    tables.clear();
    for (EdgeGroup& group : groups_) {
      if (group.width() == 0) continue;
      tables.emplace_back(group.source()->features(), group.width());
      if (group.source()->options().normalize == Normalize::none) shared = Normalize::none;
    }
    write_moments(store, stored::edge_means, tables);
    store.set("normalize", name_of(shared.value_or(Normalize::none)));
  }

  /// For each table and its width.
  static void write_moments(BundleWriter& store, Column column,
                            std::span<const std::pair<const PreparedRows*, std::size_t>> tables) {
    const auto has_them = [](const auto& table) { return table.first != nullptr && !table.first->moments().empty(); };
    if (std::ranges::none_of(tables, has_them)) return;
    Appender out{store.create(column)};
    for (const auto& table : tables) {
      if (has_them(table)) out.append(table.first->moments());
      for (std::size_t i = 0; !has_them(table) && i < 2 * table.second; ++i) out.push(0.0F);
    }
    store.add<float>(column, out.finish());
  }

  void write_record(const ImportJob& job) const {
    SchemaFile done{.schema = {.examples = examples_}};
    for (const NodeType& type : nodes_) done.schema.nodes.push_back(type.as_read());
    for (const EdgeGroup& group : groups_) {
      if (!group.is_key()) done.schema.edges.push_back(group.as_read());
    }
    walk_store([](auto /*key*/, auto& value, const auto& used) { value = used; }, done.options, job.options);
    done.options.like = job.options.like;
    if (types_.labelled) done.options.label_kind = job.report.label_kind;
    ImportSettings settings{job.options};
    settings.schema = importer_->record_of(done);
    settings.write(job.store);
  }

  void keep_record(const ImportJob& job) const {
    ImportSettings::after_update_of(*stored()).write(job.store);
    if (stored_number("reordered") != 0) job.store.set("reordered", 1);
  }

  // The columns.

  /// An edge's row is its id, its relation and its features.
  void scan_edges(const EdgeShape& shape, const EdgeVisitor& visit) const {
    constexpr std::size_t head_bytes = sizeof(std::uint64_t) + sizeof(std::uint16_t);
    const Buffer<std::byte> row = context_->arena.allocate<std::byte>(shape.row_bytes());
    const Buffer<std::byte> bare = context_->arena.allocate<std::byte>(shape.row_bytes());
    std::uint64_t id = stored_number("given_edges");
    const auto emit = [&](NodeId source, NodeId target, float weight, std::size_t relation,
                          std::span<std::byte> bytes) {
      const auto number = static_cast<std::uint16_t>(relation);
      std::memcpy(bytes.data(), &id, sizeof id);
      std::memcpy(&bytes[sizeof id], &number, sizeof number);
      visit(source, target, weight, bytes);
    };
    auto example = static_cast<NodeId>(types_.first(nodes_.size()) + stored_examples());
    for (std::size_t index = 0; const EdgeGroup& group : groups_) {
      const std::vector<std::uint16_t>& relations = relations_[index++];
      const Direction direction = group.schema().direction;
      std::ranges::fill(row, std::byte{});
      group.scan(row.span().subspan(head_bytes), [&, this](const EdgeGroup::Edge& edge) {
        const std::size_t relation = relations[edge.relation];
        emit(edge.source, edge.target, edge.weight, relation, row.span());
        if (direction == Direction::both || (direction == Direction::undirected && edge.source != edge.target))
          emit(edge.target, edge.source, edge.weight, relation + (direction == Direction::both ? 1 : 0), row.span());
        if (&group == labelled_edges_) {
          emit(edge.source, example, 1, first_end_, bare.span());
          emit(edge.target, example++, 1, first_end_ + 1U, bare.span());
        }
        ++id;
      });
    }
  }

  Adjacency write_edges(const ImportJob& job) {
    EdgeShape shape{
        std::ranges::any_of(groups_, &EdgeGroup::is_weighted) || (stored() != nullptr && stored()->weighted()),
        {{stored::edge_ids, {element_name<std::uint64_t>()}},
         {stored::edge_relations, {element_name<std::uint16_t>()}}}};
    if (types_.widest_relation() != 0)
      shape.carried.push_back({stored::edge_features, {element_name<float>(), 0, types_.widest_relation()}});
    const std::uint64_t bytes = job.outline.edges * (sizeof(NodeId) + shape.row_bytes());
    require_disk(job.store.draft_path(), bytes, "the edges");
    require_disk(context_->scratch, bytes, "sorting the edges in " + context_->scratch.string());
    context_->bypass_cache = context_->bypass_cache || bytes > context_->arena.limit();

    ImportReport& report = job.report;
    std::uint64_t given = stored_number("given_edges");
    std::uint64_t loops = stored_number("self_loops");
    bool has_all_reverses = true;
    for (Spool spool{*context_}; EdgeGroup & group : groups_) {
      report.filled_features += group.set_features_aside(spool);
      report.self_loops += group.self_loops();
      given += group.size();
      loops += group.self_loops() * (group.schema().direction == Direction::both ? 2 : 1);
      has_all_reverses = has_all_reverses && group.schema().direction != Direction::forward;
    }
    job.store.set("given_edges", given);
    if (loops != 0) job.store.set("self_loops", loops);
    if (has_all_reverses) job.store.set("undirected", 1);

    // Repeats lie side by side, among the edges of other relations between the same two nodes.
    std::vector<std::array<NodeId, 2>> latest(types_.relations.size(), {no_node, no_node});
    std::uint64_t repeats = 0;
    const auto count_repeats = [&, this](NodeId source, NodeId target, float /*weight*/, EdgeRow row) {
      std::uint16_t relation = 0;
      std::memcpy(&relation, &row[sizeof(std::uint64_t)], sizeof relation);
      const Role role = types_.relations[relation].role;
      if (role != Role::given && (role != Role::undirected || source > target)) return;
      repeats += std::exchange(latest[relation], {source, target}) == std::array{source, target} ? 1U : 0U;
    };
    Adjacency adjacency = write_edges_with_rows(
        job, shape, stored(), [&, this](const EdgeVisitor& visit) { scan_edges(shape, visit); }, count_repeats,
        stored() != nullptr ? runs_of(*stored(), &types_) : std::vector<StoredRun>{});
    report.repeated_edges = repeats;
    report.one_directional = report.one_directional && !has_all_reverses;
    if (labelled_edges_ != nullptr) report.edges -= 2 * labelled_edges_->size();
    if (!has_all_reverses && report.isolated_nodes != 0)
      report.isolated_nodes = count_isolated(adjacency, job.outline.nodes, *context_);
    return adjacency;
  }

  /// By the rule for a store with no types, as if each type's columns stood beside the others'.
  [[nodiscard]] bool is_sparse() const {
    if (const FeatureLayout layout = importer_->options().feature_layout; layout != FeatureLayout::automatic)
      return layout == FeatureLayout::sparse;
    if (earlier_) return earlier_->graph().has_sparse_features();
    if (types_.total_width() < narrowest_sparse_features) return false;
    std::uint64_t entries = labelled_edges_ != nullptr ? labelled_edges_->entries() + labelled_edges_->size() : 0;
    for (const NodeType& type : nodes_) entries += type.count_entries();
    return 20 * entries <= std::uint64_t{types_.first(types_.nodes.size())} * types_.total_width();
  }

  void write_features(const ImportJob& job, const Extent& offsets) {
    const bool sparse = is_sparse();
    if (!sparse)
      require_disk(job.store.draft_path(), first_feature_of(types_, types_.nodes.size()) * sizeof(float),
                   "the features");
    TypedRowsWriter out{job.store, types_, sparse, *context_};
    for (std::size_t type = 0; type < nodes_.size(); ++type)
      job.report.filled_features += nodes_[type].write_features(types_, type, offsets, out);
    if (labelled_edges_ != nullptr) write_examples(out);
    out.finish();
    if (job.report.filled_features != 0)
      context_->notice(
          fmt::format("filled {} empty, NaN or infinite values of the features", job.report.filled_features));
  }

  void write_examples(TypedRowsWriter& out) const {
    const EdgeGroup& group = *labelled_edges_;
    if (stored() != nullptr) earlier_->copy_features(nodes_.size(), *context_, out);
    const Buffer<float> row = context_->arena.allocate<float>(types_.nodes.back().width);
    std::vector<std::optional<std::size_t>> ones;  // For each relation.
    for (const std::string& name : group.relation_names())
      ones.push_back(!example_column_                ? std::nullopt
                     : example_column_->is_one_hot() ? example_column_->place_of(name)
                                                     : 0);
    group.scan(std::as_writable_bytes(row.span()), [&](const EdgeGroup::Edge& edge) {
      const std::optional<std::size_t> one = ones[edge.relation];
      if (one) row[group.width() + *one] = 1;
      out.push(row.span());
      if (one) row[group.width() + *one] = 0;
    });
  }

  Importer* importer_;
  Context* context_;
  std::optional<EarlierStore> earlier_;
  GraphSchema recorded_;  // Of that.
  std::deque<NodeType> nodes_;
  std::deque<EdgeGroup> groups_;  // The keys, and then the tables.
  EdgeGroup* labelled_edges_ = nullptr;
  SchemaLabels labels_;
  std::optional<ExampleSchema> examples_;
  std::vector<ColumnUse> uses_;  // Of [examples].
  Types types_;
  std::vector<std::vector<std::uint16_t>> relations_;  // For each group, the number of each of its relations.
  std::uint16_t first_end_ = 0;
  std::optional<ColumnEncoding> example_column_;
};

}  // namespace capsule::detail
