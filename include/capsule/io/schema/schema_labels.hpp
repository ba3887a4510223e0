// The labels and the splits of one type's nodes, or of one table's edges, wherever the schema has them: in columns of
// that table, in [examples], or in files of their own.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/datasets/graph_files.hpp>
#include <capsule/io/ids/matched_arrays.hpp>
#include <capsule/io/schema/example_table.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/node_type.hpp>
#include <capsule/io/schema/schema_table.hpp>
#include <capsule/io/table/label_columns.hpp>
#include <capsule/io/table/split_column.hpp>

namespace capsule::detail {

/// It counts its nodes from 0.
class SchemaLabels {
 public:
  explicit SchemaLabels(Importer& importer) : importer_{&importer} {}

  [[nodiscard]] bool has_labels() const { return labels_.has_value(); }

  void add_columns(const SchemaTable& source, const NodeColumns& labels, const NodeColumns& splits,
                   const Nodes& nodes) {
    source.set_text_encoding();
    if (!labels.columns.empty())
      labels_ = TableLabels{{labels}, source.options(), source.like(), NegativeLabels::are_classes}.part(nodes);
    if (!splits.columns.empty()) splits_.push_back(table_splits({&splits, 1}, nodes));
  }

  /// All that the type's own keys give.
  void add(NodeType& type) {
    const NodeSchema& schema = type.schema();
    const Nodes nodes = type.nodes();
    add_columns(type.source(), type.label_columns(), type.split_columns(), nodes);
    // An update's late labels are about other nodes than its new rows, so both may have a split.
    if (!splits_.empty() && !type.names_own_split() && !importer_->adds())
      unnamed_ = std::exchange(splits_, {}).front();
    const std::array lists{&schema.train, &schema.val, &schema.test};
    const bool has_lists = std::ranges::any_of(lists, [](const auto* files) { return !files->empty(); });
    const bool is_settled = has_lists || (type.names_own_split() && !importer_->adds());
    has_split_ = is_settled || !schema.splits.empty();
    if (!schema.labels.empty() || !schema.splits.empty()) add_files(type, nodes, is_settled);
    for (std::size_t i = 0; i < lists.size(); ++i) {
      if (!lists.at(i)->empty()) add_list(every_split.at(i), *lists.at(i), type, nodes);
    }
  }

  /// The type's own keys have named a split.
  [[nodiscard]] bool has_split() const { return has_split_; }

  void add(ExampleTable& table) {
    add_columns(table.source(), table.label_columns(), table.split_columns(), table.type().nodes());
    if (table.schema().split == "none") unnamed_.reset();
  }

  /// New data with no labels still has the earlier store's classes.
  void follow(const Graph& like) {
    const std::size_t width = like.label_kind() == LabelKind::classes ? 1 : like.outputs();
    if (!labels_) labels_ = LabelPart{"the labels", width, {}, like.label_kind(), label_names(like)};
  }

  /// As the parts of a store in which they are the `count` nodes from `first` on.
  void place(Dataset& store, std::size_t first, std::size_t count) const {
    if (labels_) place_labels(store, first, count);
    if (!splits_.empty() || unnamed_) place_splits(store, first, count);
  }

 private:
  void place_labels(Dataset& store, std::size_t first, std::size_t count) const {
    LabelPart padded = *labels_;
    padded.read = [own = *labels_, first, count, nodes = store.outline.nodes](const FeatureSink& sink,
                                                                              Context& context) {
      const auto leave_out = [&](std::size_t rows) {
        std::array<float, 1024> none{};
        none.fill(std::numeric_limits<float>::quiet_NaN());
        for (std::size_t done = 0; done < rows * own.width; done += none.size())
          sink(std::span{none}.first(std::min(none.size(), rows * own.width - done)));
      };
      leave_out(first);
      own.read ? own.read(sink, context) : leave_out(count);
      leave_out(nodes - first - count);
    };
    store.set_labels(padded);
    store.outline.first_id = 0 - std::uint64_t{first};  // So that messages count within the type.
  }

  void place_splits(Dataset& store, std::size_t first, std::size_t count) const {
    const auto read_splits = [parts = splits_, unnamed = unnamed_, first, count](const SplitSink& sink,
                                                                                 Context& context) {
      bool is_given = false;
      const auto read = [&](const SplitPart& part) {
        const auto shift = [&](Split split, std::span<const std::int64_t> nodes) {
          is_given = true;
          if (nodes.empty()) sink(split, nodes);
          for (std::int64_t node : nodes) {
            if (static_cast<std::uint64_t>(node) >= count) {
              throw Error{fmt::format("{}: the {} split names node {}, and its type has {} nodes", part.name,
                                      name_of(split), node, count),
                          "count each type's nodes from 0"};
            }
            node += static_cast<std::int64_t>(first);
            sink(split, {&node, 1});
          }
        };
        part.read(shift, context);
      };
      std::ranges::for_each(parts, read);
      if (unnamed && is_given)
        context.notice(unnamed->name + ": its split is not used, since the labels have their own");
      if (unnamed && !is_given) read(*unnamed);
    };
    store.set_splits({splits_.empty() ? unnamed_->name : splits_.front().name, read_splits});
  }

  void add_files(NodeType& type, const Nodes& nodes, bool has_split) {
    const NodeSchema& schema = type.schema();
    // The type's `id` is about its own table, if it has one, and serves these only where they have that heading too.
    TableSettings settings =
        type.source().settings({.label_columns = schema.labels.empty() ? std::vector<std::string>{} : schema.label,
                                .split_column = has_split ? "none" : schema.split});
    if (importer_->like()) settings.given.split_column.clear();  // It may be that of the earlier store's own table.
    if (!type.source().is_open() || !digits_in(schema.id)) settings.id_column = schema.id == "none" ? "" : schema.id;
    if (type.source().is_open())
      settings.separator = settings.given.separator = settings.decimal = settings.given.decimal = {};
    if (type.source().is_open()) settings.header = settings.given.header = std::nullopt;
    Context& context = type.source().context();
    const bool bypassed_cache = context.bypass_cache;
    const FileSet files{
        {.labels = schema.labels, .splits = schema.splits}, *importer_, FileSet::Parts::labels, nodes, {settings}};
    context.bypass_cache = bypassed_cache;
    const GraphOutline& found = files.outline;
    if (!schema.labels.empty()) {
      const auto read = [read = files.read_labels](const FeatureSink& sink, Context&) { read({sink}); };
      labels_ = LabelPart{found.labels_name, found.label_width, read, found.label_kind, found.label_names};
    }
    splits_.push_back({found.splits_name, [read = files.read_splits](const SplitSink& sink, Context&) { read(sink); }});
  }

  void add_list(Split split, std::span<const fs::path> files, NodeType& type, const Nodes& nodes) {
    Context& context = type.source().context();
    if (!is_table(files)) {
      const Array list = open_npy(only_file(files));
      context.inform(fmt::format("{}: the {} split", list.name(), name_of(split)));
      return splits_.push_back(matched_splits({list, type.count(), split}, nodes, context));
    }
    Table table{files, TableUse::node_list, {{.id_column = type.schema().id}}, context};
    if (table.head().first_row != FirstRow::data && table.width() > 1) table.promote_first_row();
    const std::size_t id = find_ids_of(type, table);
    nodes.settle_header(table, std::array{id});
    context.inform(fmt::format("{}: the {} split, by column {}", table.name(), name_of(split), table.shown_name(id)));
    const NodeColumns listed{&table, IdColumn{table, id, {}}, {id}};
    const auto code = [split](TableRow /*row*/, std::size_t /*column*/) { return static_cast<float>(split); };
    splits_.push_back(coded_splits(table.name(), listed.by_node(nodes, "split", code)));
  }

  Importer* importer_;
  std::optional<LabelPart> labels_;
  std::vector<SplitPart> splits_;
  std::optional<SplitPart> unnamed_;  // Found in the type's own table. It serves if there is no other.
  bool has_split_ = false;            // The type's keys have named one.
};

}  // namespace capsule::detail
