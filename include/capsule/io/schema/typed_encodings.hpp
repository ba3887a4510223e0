// How the tables of a schema become features: each table's columns and moments, the numbers of the relations, and the
// widths that follow. Those of an earlier store hold as they are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/typed_rows.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/training_labels.hpp>
#include <capsule/io/schema/typed_tables.hpp>

namespace capsule::detail {

class TypedEncodings {
 public:
  explicit TypedEncodings(TypedTables& tables)
      : tables_{&tables},
        types_{&tables.types()},
        context_{&tables.importer().context()},
        earlier_{tables.earlier()},
        labelled_edges_{tables.labelled_edges()} {}

  /// `written` has the labels and the training examples. The labelled table's first row is the example `first`.
  void settle(const ImportJob& job, const StoredLabels& written, std::size_t first) {
    if (earlier_ == nullptr && written.train.bytes != 0) {
      const TrainingLabels labels{written};
      const std::size_t type = types_->labelled.value();
      SchemaTable& labelled = labelled_edges_ != nullptr ? *labelled_edges_->source() : tables_->nodes()[type].source();
      if (labels.are_enough()) labelled.leave_out_giveaways(labels, first);
    }
    std::string of_nodes;
    std::string of_edges;
    for (std::size_t type = 0; NodeType & nodes : tables_->nodes()) {
      nodes.tell(job.report.columns);
      require_room_for(nodes.source());
      types_->nodes[type].width = nodes.settle_features(type, of_nodes, tables_->has_times());
      types_->nodes[type++].is_featureless = nodes.is_featureless();
    }
    for (EdgeGroup& group : tables_->groups()) {
      SchemaTable* const table = group.source();
      if (table == nullptr) continue;
      table->tell(job.report.columns);
      require_room_for(*table);
      table->prepare(group.size(),
                     earlier_ != nullptr ? earlier_->moments_of_edges(group.schema().name, *context_) : std::nullopt);
      table->describe(of_edges, group.schema().name);
    }
    if (ExampleTable* const examples = tables_->examples()) examples->source().tell(job.report.columns);
    number_relations();
    for (std::size_t i = 0; tables_->stored() != nullptr && i < types_->relations.size(); ++i)
      types_->relations[i].count += earlier_->types().relations[i].count;
    if (labelled_edges_ != nullptr) settle_examples(of_nodes);
    context_->budget.require(least_import_bytes(std::max(types_->widest(), types_->widest_relation())),
                             "to import this graph");
    write_encodings(job.store, of_nodes, of_edges);
  }

  /// The number of each of a group's relations.
  [[nodiscard]] const std::vector<std::uint16_t>& relations_of(std::size_t group) const { return relations_[group]; }
  /// That of the relation from a labelled edge's source to the node that stands for it.
  [[nodiscard]] std::size_t first_end() const { return first_end_; }

  /// Those of the nodes. `offsets` are the adjacency's, if there is one.
  void write_features(const ImportJob& job, const Extent& offsets) {
    const bool sparse = is_sparse();
    if (!sparse)
      require_disk(job.store.draft_path(), first_feature_of(*types_, types_->nodes.size()) * sizeof(float),
                   "the features");
    TypedRowsWriter out{job.store, *types_, sparse, *context_};
    for (std::size_t type = 0; type < tables_->nodes().size(); ++type)
      job.report.filled_features += tables_->nodes()[type].write_features(*types_, type, offsets, out);
    if (has_example_nodes()) write_examples(out);
    out.finish();
  }

 private:
  using Role = Types::Role;

  [[nodiscard]] bool has_example_nodes() const { return labelled_edges_ != nullptr && !tables_->has_times(); }

  void require_room_for(const SchemaTable& table) const {
    require(
        table.width() <= widest_features,
        fmt::format("{} has {} features, and a store holds at most {}", table.title(), table.width(), widest_features),
        "check that it has a row for each node, or reduce the features");
    context_->budget.require(least_import_bytes(table.width()), "to import this graph");
  }

  /// A relation's reverse is the next one. An earlier store's keep their numbers, even with no edge.
  void number_relations() {
    std::vector<Types::Relation>& all = types_->relations;
    if (earlier_ != nullptr) all = earlier_->types().relations;
    std::map<std::string, std::size_t> numbers;
    for (Types::Relation& relation : all) relation.count = 0, numbers.emplace(relation.name, numbers.size());
    std::vector<bool> is_taken(all.size());
    const auto add = [&, this](const Types::Relation& relation, const EdgeGroup& group) {
      const auto [known, is_new] = numbers.emplace(relation.name, all.size());
      if (is_new && earlier_ == nullptr) all.push_back(relation), is_taken.push_back(false);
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
    for (const EdgeGroup& group : tables_->groups()) {
      const auto [source, target] = tables_->ends_of(group);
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
    const auto [source, target] = tables_->ends_of(group);
    first_end_ = add(
        {group.schema().name + "_source", source, tables_->nodes().size(), group.size(), 0, Role::source_end}, group);
    add({group.schema().name + "_target", target, tables_->nodes().size(), group.size(), 0, Role::target_end}, group);
  }

  /// A labelled edge shows its own features, and its relation if a column names that; or else a 1.
  void settle_examples(std::string& encoding) {
    const EdgeGroup& group = *labelled_edges_;
    const std::string& name = group.schema().name;
    if (const ColumnEncoding* const made = earlier_ != nullptr ? earlier_->made_for(name) : nullptr) {
      example_column_ = *made;
    } else if (!group.schema().relation.empty()) {
      example_column_ = {.name = "relation",
                         .kind = ColumnEncoding::Kind::text,
                         .categories = group.relation_names(),
                         .type = name,
                         .is_made = true};
    } else if (group.width() == 0 && earlier_ == nullptr) {
      example_column_ = {.name = "constant", .type = name, .is_made = true};
    }
    if (example_column_) append_json(*example_column_, encoding);
    types_->nodes.back().width = earlier_ != nullptr ? earlier_->types().nodes.back().width
                                                     : group.width() + (example_column_ ? example_column_->width() : 0);
  }

  void write_encodings(BundleWriter& store, const std::string& of_nodes, const std::string& of_edges) {
    if (earlier_ != nullptr) {
      const Bundle& bundle = store_of(earlier_->graph()).bundle;
      for (const Column column : {stored::encoding, stored::edge_encoding, stored::feature_moments, stored::edge_means})
        store.keep(bundle, column);
      return store.set("normalize", bundle.text("normalize"));
    }
    if (!of_nodes.empty()) store.write(stored::encoding, view_as<const std::uint8_t>(std::span{of_nodes}));
    if (!of_edges.empty()) store.write(stored::edge_encoding, view_as<const std::uint8_t>(std::span{of_edges}));
    std::vector<std::pair<const PreparedRows*, std::size_t>> tables;
    std::optional<Normalize> shared;  // Training scales the features itself, unless all of them are normalised.
    for (NodeType& type : tables_->nodes()) {
      tables.emplace_back(type.source().features(), types_->nodes[tables.size()].width);
      const Normalize own = type.source().options().normalize;
      if (type.source().features() != nullptr) shared = shared.value_or(own) == own ? own : Normalize::none;
    }
    write_moments(store, stored::feature_moments, tables);
    tables.clear();
    for (EdgeGroup& group : tables_->groups()) {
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

  /// By the rule for a store with no types, as if each type's columns stood beside the others'.
  [[nodiscard]] bool is_sparse() const {
    if (const FeatureLayout layout = tables_->importer().options().feature_layout; layout != FeatureLayout::automatic)
      return layout == FeatureLayout::sparse;
    if (earlier_ != nullptr) return earlier_->graph().has_sparse_features();
    const std::size_t width =
        types_->first_column(tables_->has_times() ? tables_->nodes().size() : types_->nodes.size());
    if (width < narrowest_sparse_features) return false;
    PreparedRows::Density all;
    if (has_example_nodes()) all = {labelled_edges_->size(), labelled_edges_->entries() + labelled_edges_->size()};
    for (const NodeType& type : tables_->nodes()) {
      const auto [rows, entries] = type.density();
      all = {all.rows + rows, all.entries + entries};
    }
    return 20 * all.entries <= all.rows * width;
  }

  void write_examples(TypedRowsWriter& out) const {
    const EdgeGroup& group = *labelled_edges_;
    if (tables_->stored() != nullptr) earlier_->copy_features(tables_->nodes().size(), *context_, out);
    const Buffer<float> row = context_->arena.allocate<float>(types_->nodes.back().width);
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

  TypedTables* tables_;
  Types* types_;
  Context* context_;
  const EarlierStore* earlier_;
  EdgeGroup* labelled_edges_;
  std::vector<std::vector<std::uint16_t>> relations_;
  std::uint16_t first_end_ = 0;
  std::optional<ColumnEncoding> example_column_;
};

}  // namespace capsule::detail
