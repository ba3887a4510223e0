// What a schema must say, whatever its files hold; and what it takes over from that of an earlier store.
#pragma once

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/spelling.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/text/rows.hpp>

namespace capsule::detail {

inline std::string relation_of_key(const NodeSchema& nodes, const KeyColumn& key) {
  return nodes.name + '_' + key.column;
}

inline bool has_labels(const NodeSchema& nodes) { return !nodes.label.empty() || !nodes.labels.empty(); }

inline bool has_times(const GraphSchema& schema) {
  const auto has_one = [](const auto& table) { return !table.time.empty(); };
  return std::ranges::any_of(schema.nodes, has_one) || std::ranges::any_of(schema.edges, has_one) ||
         (schema.examples && has_one(*schema.examples));
}

/// With no labels anywhere, the examples are the rows of the first table of edges that has a time. Else null.
inline const EdgeSchema* table_of_links(const GraphSchema& schema) {
  const bool is_labelled =
      schema.examples || std::ranges::any_of(schema.nodes, has_labels) ||
      !std::ranges::all_of(schema.edges, [](const EdgeSchema& edges) { return edges.label.empty(); });
  const auto first = std::ranges::find_if(schema.edges, [](const EdgeSchema& edges) { return !edges.time.empty(); });
  return is_labelled || first == schema.edges.end() ? nullptr : &*first;
}

inline Error too_many_relations(std::string_view where) {
  return {fmt::format("{}: there are more than {} relations, the most that a store has", where,
                      Types::most_given_relations),
          "check that it is the right column, or join the rare relations into one"};
}

class SchemaRules {
 public:
  static constexpr std::size_t longest_name = 255;

  /// One that `follows` an earlier store may lack some tables' files.
  static void check(const GraphSchema& schema, const SchemaPlaces& places, bool follows) {
    SchemaRules rules{schema, places, follows};
    rules.check_sizes();
    for (const NodeSchema& nodes : schema.nodes) rules.check(nodes);
    for (const EdgeSchema& edges : schema.edges) rules.check(edges);
    if (schema.examples) rules.check(*schema.examples);
  }

 private:
  SchemaRules(const GraphSchema& schema, const SchemaPlaces& places, bool follows)
      : schema_{&schema}, places_{&places}, follows_{follows} {
    for (const NodeSchema& nodes : schema.nodes) types_.push_back(nodes.name);
  }

  void check_sizes() const {
    const std::string file = places_->file.empty() ? "the schema" : places_->file;
    std::size_t relations = schema_->edges.size();
    std::size_t columns = 0;
    const auto count = [&](const auto& table) {
      columns += table.label.size() + (table.features ? table.features->size() : 0);
    };
    for (const NodeSchema& nodes : schema_->nodes) count(nodes), relations += nodes.keys.size();
    std::ranges::for_each(schema_->edges, count);
    if (schema_->examples) columns += schema_->examples->label.size();
    require(!types_.empty(), file + " has no type of node", "add a table such as [nodes.account]");
    require(
        types_.size() <= Types::most_node_types,
        fmt::format("{} has {} types of node, and a store has at most {}", file, types_.size(), Types::most_node_types),
        "join those that are alike");
    if (relations > Types::most_given_relations) throw too_many_relations(file);
    require(columns <= GraphSchema::most_columns,
            fmt::format("{} names {} columns, and at most {} are allowed", file, columns, GraphSchema::most_columns),
            "leave out 'features' to take all columns, or give wide features as an array");
    require(relations != 0, file + " has no edges",
            "add a table such as [edges.pays], or give a table of nodes its 'keys'");
  }

  void refuse_unless(bool holds, const auto& table, std::string_view key, std::string_view cause,
                     std::string_view remedy) const {
    if (!holds) throw Error{fmt::format("{} {}", places_->of(title_of(table), key), cause), remedy};
  }

  /// A colon parts a type from an id.
  void check_name(const auto& table, std::set<std::string_view>& taken) const {
    const std::string& name = table.name;
    const bool is_plain =
        std::ranges::none_of(name, [](unsigned char letter) { return letter < ' ' || letter == ':'; });
    if (name.empty() || name.size() > longest_name || !is_plain) {
      throw Error{fmt::format("a table of the schema is named {}", shown(name)),
                  fmt::format("give it a name of 1 to {} bytes, with no colon or control character", longest_name)};
    }
    refuse_unless(taken.insert(name).second, table, "", "comes twice", "give each table a name of its own");
  }

  void check_type(const auto& table, std::string_view key, const KeyColumn& end) const {
    refuse_unless(!end.type.empty(), table, key, fmt::format("does not say of which type its {} is", key),
                  fmt::format(R"(add {} = {{ column = "...", type = "{}" }})", key, types_.front()));
    if (std::ranges::count(types_, end.type) != 0) return;
    refuse_unless(false, table, key, fmt::format("names the type {}, which has no table", shown(end.type)),
                  fmt::format("the nearest is {}; a type with no files needs only a line [nodes.NAME]",
                              shown(nearest_to(end.type, types_))));
  }

  void check_input(const auto& table, bool is_needed) const {
    const TableInput& input = table.input;
    refuse_unless(!input.empty() || !is_needed || follows_, table, "", "has no files", "add files = \"...\"");
    refuse_unless(!input.missing || is_finite(*input.missing), table, "missing", "fills gaps with no finite number",
                  "give a number, such as 0");
  }

  void note_labels(const auto& table, std::string_view key) {
    refuse_unless(labelled_.empty(), table, key, fmt::format("has labels, and so has [{}]", labelled_),
                  "give labels to one table; another's may be a feature");
    labelled_ = title_of(table);
  }

  void check(const NodeSchema& nodes) {
    check_name(nodes, node_names_);
    const bool has_own_labels = !nodes.label.empty() && nodes.labels.empty();
    check_input(nodes, !nodes.keys.empty() || !nodes.time.empty() || has_own_labels ||
                           (nodes.features && !nodes.features->empty()));
    for (const KeyColumn& key : nodes.keys) check_type(nodes, "keys", key);
    refuse_unless(nodes.weight.empty() || !nodes.keys.empty(), nodes, "weight",
                  "has a weight, and no keys whose edges it could weigh",
                  "remove it, or list that column among the features");
    if (has_labels(nodes)) note_labels(nodes, nodes.labels.empty() ? "label" : "labels");

    const bool has_lists = !nodes.train.empty() || !nodes.val.empty() || !nodes.test.empty();
    const bool has_column = !nodes.split.empty() && nodes.split != "none";
    refuse_unless(!has_lists || (!has_column && nodes.splits.empty()), nodes, "train", "gives its split in two ways",
                  "keep 'split' or 'splits', or else 'train', 'val' and 'test'");
    if (!has_lists && !has_column && nodes.splits.empty()) return;
    const bool has_examples = schema_->examples && schema_->examples->node.type == nodes.name;
    refuse_unless(has_labels(nodes) || has_examples || follows_, nodes, "split", "has a split, and no labels",
                  "add a 'label', or remove the split");
    refuse_unless(!has_examples || schema_->examples->time.empty(), nodes, "split",
                  "has a split, and the examples are the rows of [examples], since those have a time",
                  "give the split as a column of that table");
  }

  void check(const EdgeSchema& edges) {
    check_name(edges, edge_names_);
    check_input(edges, true);
    check_type(edges, "source", edges.source);
    check_type(edges, "target", edges.target);
    refuse_unless(edges.source.column.empty() || edges.source.column != edges.target.column, edges, "target",
                  "has one column for both ends", "name the other end's");
    refuse_unless(edges.direction != Direction::undirected || edges.source.type == edges.target.type, edges,
                  "direction", "is undirected, and its ends are of two types", "say direction = \"both\"");
    const bool has_examples = !edges.label.empty() || &edges == table_of_links(*schema_);
    refuse_unless(has_examples || edges.split.empty() || edges.split == "none" || follows_, edges, "split",
                  "has a split, and no labels", "add a 'label', or remove the split");
    if (edges.label.empty()) return;
    note_labels(edges, "label");
    refuse_unless(!edges.time.empty() || !has_times(*schema_), edges, "label",
                  "has labels and no time, while other tables have times",
                  R"(say when each edge came, with time = "...")");
    refuse_unless(!node_names_.contains(edges.name), edges, "", "has labels, and is named as a type of node is",
                  "rename one of the two");
  }

  void check(const ExampleSchema& examples) {
    check_input(examples, true);
    check_type(examples, "node", examples.node);
    refuse_unless(!examples.label.empty(), examples, "", "has no label", "name its column with label = \"...\"");
    note_labels(examples, "label");
  }

  const GraphSchema* schema_;
  const SchemaPlaces* places_;
  bool follows_;
  std::vector<std::string_view> types_;
  std::set<std::string_view> node_names_;
  std::set<std::string_view> edge_names_;
  std::string labelled_;
};

/// Of an earlier table, what does not depend on its files.
template <class Table>
Table without_files(Table table) {
  const TableOptions saved = table.input.options;
  table.input.files.clear();
  table.input.table.clear();
  table.input.options = TableOptions{.dates = saved.dates, .first_id = saved.first_id, .unlabelled = saved.unlabelled};
  if constexpr (requires { table.features; }) {
    if (table.features && !table.features->empty()) table.features.reset();  // Its encoding has them.
  }
  if constexpr (requires { table.labels; }) {
    table.labels = table.splits = table.train = table.val = table.test = {};
  }
  return table;
}

/// The tables of `earlier`, in its order, with the files of `given`, whose other keys also hold.
inline GraphSchema following(const GraphSchema& given, const GraphSchema& earlier, const SchemaPlaces& places) {
  const auto merge = [](auto own, const auto& old) {
    auto usual = without_files(old);
    forget_filler_if_given(usual.input, own.input);
    own.input.normalize.reset();
    fill_in(own, usual);
    return own;
  };
  const auto merge_all = [&]<class Table>(const std::vector<Table>& own, const std::vector<Table>& old) {
    std::vector<Table> tables;
    tables.reserve(old.size());
    for (const Table& table : old) tables.push_back(merge(Table{.name = table.name}, table));
    for (const Table& table : own) {
      const auto found = std::ranges::find(old, table.name, &Table::name);
      require(found != old.end(), places.of(title_of(table)) + " is not in the earlier store",
              "name the tables as its schema does, or import afresh, without `ImportOptions::like`");
      Table& merged = tables[static_cast<std::size_t>(found - old.begin())] = merge(table, *found);
      require(merged.time.empty() == found->time.empty(),
              places.of(title_of(table), "time") + " has a time, and in the earlier store it has none",
              "leave that key out, or import afresh, without `ImportOptions::like`");
      if constexpr (requires { merged.direction; }) {
        require(merged.direction == found->direction,
                places.of(title_of(table), "direction") + " has another direction than in the earlier store",
                "leave that key out, or import afresh, without `ImportOptions::like`");
      } else if (table.label.empty() && table.labels.empty() && (given.examples || !found->labels.empty())) {
        merged.label.clear();  // It is in another file.
      }
    }
    return tables;
  };
  GraphSchema schema{merge_all(given.nodes, earlier.nodes), merge_all(given.edges, earlier.edges)};
  if (given.examples) schema.examples = merge(*given.examples, earlier.examples.value_or(ExampleSchema{}));
  return schema;
}

}  // namespace capsule::detail
