// The schema that a database's keys imply. A table with just two foreign keys, to which nothing refers, is one of
// edges. Any other is a type of node, and each of its foreign keys a relation. What is left out is said aloud.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/sqlite/database.hpp>
#include <capsule/io/table/feature_columns.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class SchemaDraft {
 public:
  SchemaDraft(fs::path database, const ImportOptions& options, Context& context)
      : file_{std::move(database)}, options_{&options}, context_{&context} {
    const std::vector<std::string> names = tables_in(file_, "'table'");
    require(names.size() <= Types::most_node_types + Types::most_given_relations,
            fmt::format("{} has {} tables, which is more than a schema can", file_.string(), names.size()),
            "write a schema that names those that you need");
    for (const std::string& name : names) read_columns(name);
    for (Source& table : tables_) read_keys(table);
    for (Source& table : tables_) settle_id(table);
  }

  [[nodiscard]] bool has_keys() const {
    return std::ranges::any_of(tables_, [](const Source& table) { return !table.keys.empty(); });
  }

  [[nodiscard]] GraphSchema take() && {
    follow_options();
    GraphSchema schema;
    for (Source& table : tables_) {
      if (table.keys.empty() && !table.is_referred_to && table.label.empty()) {
        say(fmt::format("the table {}, which no foreign key joins to another", shown(table.name)));
      } else if (holds_edges(table)) {
        skip(table, table.id);
        const auto& [source, target] = std::tie(table.keys[0], table.keys[1]);
        schema.edges.push_back(filled_from(table, EdgeSchema{.source = key_of(source), .target = key_of(target)}));
      } else {
        NodeSchema& nodes = schema.nodes.emplace_back(filled_from(table, NodeSchema{}));
        nodes.id = table.id.empty() ? "none" : table.id;
        for (const Key& key : table.keys) nodes.keys.push_back(key_of(key));
      }
    }
    return schema;
  }

 private:
  struct Key {
    std::string column;
    std::size_t table;
    std::string other_column;
  };

  struct Source {
    std::string name;
    std::vector<std::string> columns{};
    std::string id{};  // Empty: no one column tells its rows apart.
    std::vector<Key> keys{};
    bool is_referred_to = false;
    std::vector<std::string> skipped{};
    std::vector<std::string> features{};  // These three are the user's.
    std::vector<std::string> label{};
    std::string split{};

    /// As it is declared. Empty if there is none.
    [[nodiscard]] std::string column(std::string_view wanted) const {
      const auto found = std::ranges::find(columns, lower_case(wanted), lower_case);
      return found != columns.end() ? *found : "";
    }
  };

  [[nodiscard]] std::vector<std::vector<std::string>> ask(const std::string& sql) const {
    return Query{file_, sql}.rows();
  }

  void say(const std::string& unused) const {
    context_->notice(fmt::format("{}: not used: {}", file_.string(), unused));
  }

  static void skip(Source& table, const std::string& column) {
    if (!column.empty() && std::ranges::count(table.skipped, column) == 0) table.skipped.push_back(column);
  }

  static std::string type_of(const Source& table) { return replaced(printable(table.name), ":", "_"); }
  [[nodiscard]] KeyColumn key_of(const Key& key) const { return {key.column, type_of(tables_[key.table])}; }

  void read_columns(const std::string& name) {
    const std::string quoted = sql_quoted(name, '\'');
    // A virtual table, such as a text index, has no pages, and needs a module that may be absent.
    if (ask(fmt::format("SELECT 1 FROM sqlite_master WHERE name = {} AND rootpage > 0", quoted)).empty())
      return say(fmt::format("the virtual table {}", shown(name)));
    Source& table = tables_.emplace_back(Source{name});
    std::vector<std::string> primary;
    for (const auto& row : ask(fmt::format("SELECT name, type, pk FROM pragma_table_xinfo({})", quoted))) {
      table.columns.push_back(row[0]);
      if (lower_case(row[1]).find("blob") != std::string::npos) skip(table, row[0]);
      if (row[2] != "0") primary.push_back(row[0]);
    }
    if (primary.size() == 1) table.id = primary.front();
  }

  void read_keys(Source& table) {
    const std::string sql =
        fmt::format(R"(SELECT "from", "table", "to", count(*) OVER (PARTITION BY id) FROM pragma_foreign_key_list({}))",
                    sql_quoted(table.name, '\''));
    for (const auto& row : ask(sql)) {
      const std::string column = table.column(row[0]);
      const auto other =
          std::ranges::find(tables_, lower_case(row[1]), [](const Source& one) { return lower_case(one.name); });
      const std::string other_column = other == tables_.end() ? "" : row[2].empty() ? other->id : other->column(row[2]);
      if (row[3] != "1" || other_column.empty()) {
        leave_out(table, column, row[3] != "1" ? "is part of a key of several columns" : "refers to no column");
      } else if (std::ranges::count(table.keys, column, &Key::column) == 0) {
        table.keys.push_back({column, static_cast<std::size_t>(other - tables_.begin()), other_column});
        other->is_referred_to = true;
      }
    }
    std::ranges::sort(table.keys, {}, [&](const Key& key) { return std::ranges::find(table.columns, key.column); });
  }

  void leave_out(Source& table, const std::string& column, std::string_view why) const {
    say(fmt::format("the foreign key {} of {}, which {}", shown(column), shown(table.name), why));
    skip(table, column);
  }

  /// A type has one id: its primary key, unless all that refer to it name other columns.
  void settle_id(Source& table) {
    const auto refers = [&, this](const Key& key) { return &tables_[key.table] == &table; };
    std::vector<std::string> named;
    for (const Source& other : tables_) {
      for (const Key& key : other.keys) {
        if (refers(key)) named.push_back(key.other_column);
      }
    }
    if (!named.empty() && std::ranges::count(named, table.id) == 0) skip(table, std::exchange(table.id, named.front()));
    for (Source& other : tables_) {
      std::erase_if(other.keys, [&, this](const Key& key) {
        const bool misses = refers(key) && key.other_column != table.id;
        if (misses) leave_out(other, key.column, "refers to another column than " + shown(table.id));
        return misses;
      });
    }
  }

  /// A row with an empty key is no edge, and would be lost.
  [[nodiscard]] bool holds_edges(const Source& table) const {
    if (table.keys.size() != 2 || table.is_referred_to) return false;
    const std::string gaps =
        fmt::format("SELECT 1 FROM {} WHERE {} IS NULL OR {} IS NULL LIMIT 1", sql_quoted(table.name, '"'),
                    sql_quoted(table.keys[0].column, '"'), sql_quoted(table.keys[1].column, '"'));
    if (ask(gaps).empty()) return true;
    context_->notice(fmt::format("{}: some rows of {} lack one of its two keys, so its rows are nodes, not edges",
                                 file_.string(), shown(table.name)));
    return false;
  }

  /// Each table that has COLUMN, or the one that TABLE.COLUMN names, with that column.
  [[nodiscard]] std::vector<std::pair<Source*, std::string>> owners_of(const std::string& entry) {
    std::vector<std::pair<Source*, std::string>> owners;
    for (Source& table : tables_) {
      const bool is_qualified = lower_case(entry).starts_with(lower_case(table.name) + '.');
      const std::string column = table.column(entry.substr(is_qualified ? table.name.size() + 1 : 0));
      if (!column.empty()) owners.emplace_back(&table, column);
    }
    if (!owners.empty()) return owners;
    throw Error{fmt::format("no table of {} has a column {}", file_.string(), shown(entry)),
                "name one as COLUMN, or as TABLE.COLUMN"};
  }

  [[nodiscard]] std::pair<Source*, std::string> owner_of(const std::string& entry) {
    const auto owners = owners_of(entry);
    if (owners.size() == 1) return owners.front();
    throw Error{fmt::format("{}: both {} and {} have a column {}", file_.string(), shown(owners[0].first->name),
                            shown(owners[1].first->name), shown(entry)),
                fmt::format("say which, as in {}.{}", printable(owners[0].first->name), entry)};
  }

  void follow_options() {
    const TableOptions& given = options_->table;
    for (const auto* const names : {&given.label_columns, &given.edge_label_columns}) {
      for (const std::string& name : *names) {
        if (name == "none") continue;
        const auto [table, column] = owner_of(name);
        table->label.push_back(column);
      }
    }
    if (given.label_columns.empty() && given.edge_label_columns.empty() && options_->like.empty())
      context_->notice(file_.string() + ": no column is the label; name one with `TableOptions::label_columns`");
    if (given.split_column == "none") {
      for (Source& table : tables_) table.split = table.label.empty() ? "" : "none";
    } else if (!given.split_column.empty()) {
      const auto [table, column] = owner_of(given.split_column);
      table->split = column;
    }
    for (const auto* const entries : {&given.feature_columns, &given.edge_feature_columns}) add_features(*entries);
  }

  /// A table that none of them is about keeps all its columns.
  void add_features(const std::vector<std::string>& entries) {
    for (const std::string& entry : entries) {
      const std::string name = WantedColumn{entry}.name;
      if (name == "*") continue;
      for (const auto& [table, column] : owners_of(name)) {
        if (table->features.empty() && std::ranges::count(entries, "*") != 0) table->features.emplace_back("*");
        table->features.push_back(column + entry.substr(name.size()));
        std::erase(table->skipped, column);
      }
    }
  }

  template <class Table>
  [[nodiscard]] Table filled_from(const Source& source, Table table) const {
    table.name = type_of(source);
    table.input = {.files = {file_}, .table = source.name};
    table.input.missing_as_mean = !options_->missing && options_->like.empty();  // Few databases have no NULL.
    table.label = source.label;
    table.split = source.split;
    std::vector<std::string> features = source.features;
    const auto takes_all = [](const std::string& entry) { return entry == "*" || WantedColumn{entry}.skipped; };
    if (features.empty() || std::ranges::any_of(features, takes_all)) {
      for (const std::string& column : source.skipped) features.push_back(column + ":skip");
    }
    if (!features.empty()) table.features = features;
    return table;
  }

  fs::path file_;
  const ImportOptions* options_;
  Context* context_;
  std::vector<Source> tables_;
};

/// Nothing for a database of one table, which is taken for edges as any table is.
inline std::optional<GraphSchema> find_database(const fs::path& source, const ImportOptions& options,
                                                Context& context) {
  if (!is_database(source)) return std::nullopt;
  SchemaDraft draft{source, options, context};
  if (!draft.has_keys() && tables_in(source).size() == 1) return std::nullopt;
  require(draft.has_keys(),
          fmt::format("{} declares no foreign key that says how its tables are joined", source.string()),
          fmt::format("write a schema, with files = \"{}\" and table = \"NAME\" for each", source.filename().string()));
  refuse_columns_but({"label_column", "edge_label_column", "split_column", "feature_columns", "edge_feature_columns"},
                     options.table, source);
  return std::move(draft).take();
}

}  // namespace capsule::detail
