// The table [examples]: labels for some nodes of one type. With a time, each row is an example of its own, a node at a
// moment, so a node may come many times.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/node_type.hpp>
#include <capsule/io/schema/schema_table.hpp>

namespace capsule::detail {

/// Headed as in the type's own table, or as ids are; or the only column.
inline std::size_t find_ids_of(const NodeType& type, const Table& table) {
  const std::string& heading = type.schema().id;
  const std::string plain = plain_heading(type.name());
  if (const auto column = digits_in(heading) && type.is_listed() ? std::nullopt : table.find(heading)) return *column;
  if (const auto column = table.find({plain + "id", singular(plain) + "id", plain})) return *column;
  if (const auto column = table.find(headings::id)) return *column;
  if (table.columns_but({}).size() == 1) return 0;
  throw table.unclear("which column has the ids", fmt::format("head it '{}_id'", type.name()));
}

class ExampleTable {
 public:
  /// Its own split is not read if the type `has_split`.
  ExampleTable(ExampleSchema schema, NodeType& type, bool has_split, Importer& importer)
      : schema_{std::move(schema)}, type_{&type}, source_{"[examples]", schema_.input, Over::examples, importer} {
    require(source_.holds_table(), "the files of [examples] are no table",
            "give a type's arrays as its 'labels' and 'splits'");
    const std::array names{schema_.node.column, schema_.label.front(), schema_.time};
    Table& table =
        table_.emplace(source_.open(TableUse::labels_or_splits, source_.settings({.id_column = names[0],
                                                                                  .label_columns = schema_.label,
                                                                                  .split_column = schema_.split,
                                                                                  .time_column = schema_.time})));
    settle_header_by_names(table, names);
    source_.adopt(table);
    const std::size_t id = source_.use(names[0].empty() ? key_for(table, find_ids_of(type, table)) : names[0], "id");
    const Nodes nodes = type.nodes();
    nodes.settle_header(source_.table(), std::array{id});
    source_.use_time(schema_.time, std::array{id});
    const IdColumn ids{table, id, {}};
    const auto columns = [&, this](std::vector<std::size_t> places) {
      return NodeColumns{&table, ids, std::move(places), are_moments()};
    };
    labels_ = columns(source_.use_labels(schema_.label));
    splits_ = columns(source_.use_splits(has_split ? "none" : schema_.split));
    if (are_moments()) nodes_ = labels_.owners_by_id(ids, nodes);
  }
  ExampleTable(const ExampleTable&) = delete;
  ExampleTable& operator=(const ExampleTable&) = delete;

  [[nodiscard]] const ExampleSchema& schema() const { return schema_; }
  [[nodiscard]] NodeType& type() const { return *type_; }
  [[nodiscard]] SchemaTable& source() { return source_; }
  [[nodiscard]] bool are_moments() const { return !schema_.time.empty(); }
  [[nodiscard]] const NodeColumns& label_columns() const { return labels_; }
  [[nodiscard]] const NodeColumns& split_columns() const { return splits_; }
  /// Of moments: each row's, from 0 in its type.
  [[nodiscard]] const Extent& nodes() const { return nodes_; }

  /// With all that was guessed.
  [[nodiscard]] ExampleSchema as_read() const {
    ExampleSchema read = schema_;
    read.input = source_.input_as_read();
    read.node.column = source_.id_as_read();
    read.split = source_.split_as_read(schema_.split);
    return read;
  }

 private:
  ExampleSchema schema_;
  NodeType* type_;
  std::optional<Table> table_;
  SchemaTable source_;
  NodeColumns labels_{};
  NodeColumns splits_{};
  Extent nodes_;
};

}  // namespace capsule::detail
