// The features of all nodes, from their table. Two types may have a table each, or one may have none. A row then has
// the columns of both, with zeros in the other type's, and ends in a 1 for its own type.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/import/training_labels.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/column_encoding.hpp>
#include <capsule/io/table/feature_columns.hpp>
#include <capsule/io/table/node_table.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// A column headed 'index' may be a measure, unless its values are whole and all differ.
inline bool is_no_feature(const Table& table, std::size_t column, bool has_ids) {
  const std::string heading = plain_heading(table.name_of(column));
  if (!is_row_index(table, column)) return heading == ":ignore";
  const ColumnSample sample = table.sample(column);
  return !is_among(heading, {"index", "idx"}) || (has_ids && sample.all_differ() && sample.fractions == 0);
}

class NodeFeatures {
 public:
  NodeFeatures(NodeTypes types, const ImportOptions& options, const std::optional<Graph>& like)
      : types_{std::move(types)}, options_{&options}, like_{&like} {
    if (like) earlier_ = encodings_of(*like);
    follows_ = !earlier_.empty() || (like && store_of(*like).bundle.has("made_features"));
    for (const std::string& type : types_.names()) blocks_.push_back({type});
    for (const ColumnEncoding& column : earlier_) block_of(column.type).width += column.width();
  }

  /// Its rows are the next nodes. `labels` are columns that hold those of another file.
  void add(NodeTable& nodes, const NodeTable::Columns& labels) {
    Table& table = nodes.table;
    std::vector<std::size_t> free = nodes.columns_but(labels);
    std::erase_if(free, [&](std::size_t column) { return is_no_feature(table, column, nodes.id.has_value()); });
    if (const auto last = table.padding();
        last && !*like_ && options_->table.feature_columns.empty() && std::ranges::count(nodes.labels, *last) == 0) {
      table.keep_padding();
      free.push_back(*last);  // The survey will tell whether it stays empty.
    }
    const auto own = nodes.id ? nodes.id->type() : std::nullopt;
    const std::string type = own && block_of("").width == 0 ? types_.names().at(*own) : "";
    const std::size_t first = rows();
    parts_.push_back({&nodes, {table, free, *options_, *like_, earlier_of(type, table)}, type, first});
  }

  [[nodiscard]] std::string name() const { return parts_.front().features.name(); }
  /// Of the first table.
  [[nodiscard]] std::optional<std::vector<std::string>> entries() const { return parts_.front().features.entries(); }
  /// Of the tables.
  [[nodiscard]] std::size_t rows() const {
    return parts_.empty() ? 0 : parts_.back().first + parts_.back().features.rows();
  }

  /// Refuses zeros in place of features that the earlier store has.
  void require_all_tables() const {
    for (const Block& block : blocks_) {
      if (block.width == 0 || std::ranges::count(parts_, block.type, &Part::type) != 0) continue;
      throw Error{fmt::format("the earlier store has features for each {}, and no table has them", block.type),
                  "add it to `GraphFiles::features`"};
    }
  }

  /// Leaves out what gives the training labels away, and tells the user what is left.
  void settle(const StoredLabels& stored, std::vector<ColumnUse>& report) {
    if (!*like_ && stored.train.bytes != 0) {
      const TrainingLabels labels{stored};
      for (Part& part : parts_) {
        if (labels.are_enough()) part.features.leave_out_giveaways(labels, part.first);
      }
    }
    for (const Part& part : parts_) {
      part.nodes->tell(report, types_, [&](ColumnUses& uses) { part.features.tell(uses); });
      part.features.check();
    }
  }

  void describe(GraphOutline& outline) const {
    outline.feature_width = width();
    outline.features_name = name();
    outline.encoding.clear();
    for (const Block& block : blocks_) {
      if (const auto part = std::ranges::find(parts_, block.type, &Part::type); part != parts_.end())
        part->features.describe(outline.encoding, block.type);
    }
  }

  void read(const FeatureSink& sink, const IdMap& ids, Context& context) const {
    if (!types_) return parts_.front().features.read(sink);
    Scanner types{in_scratch(context, [&](Appender& out) {
      for_each_id(ids.list().value_or(IdList{}),
                  [&](Id id) { out.push(static_cast<std::uint8_t>(types_.of_id(id.text).value_or(0))); });
    })};
    const auto row = context.arena.allocate<float>(width());
    const auto emit = [&](std::span<const float> own, std::size_t offset) {
      std::ranges::fill(row, 0.0F);
      std::ranges::copy(own, row.begin() + offset);
      row[row.size() - 2 + types.read<std::uint8_t>()] = 1;
      sink(row.span());
    };
    for (const Part& part : parts_) {
      const std::size_t columns = part.features.width();
      std::size_t offset = 0;
      for (auto block = blocks_.begin(); block->type != part.type; ++block) offset += width_of(*block);
      for (std::size_t i = 0; columns == 0 && i < part.features.rows(); ++i) emit({}, 0);
      part.features.read([&](std::span<const float> rows) {
        for (; !rows.empty(); rows = rows.subspan(columns)) emit(rows.first(columns), offset);
      });
    }
    while (!types.done()) emit({}, 0);
  }

 private:
  /// The features of one type; or, with no type, of all nodes.
  struct Block {
    std::string type;
    std::size_t width = 0;  // In the earlier store.
  };

  struct Part {
    const NodeTable* nodes;
    TableFeatures features;
    std::string type;
    std::size_t first;
  };

  Block& block_of(const std::string& type) {
    const auto found = std::ranges::find(blocks_, type, &Block::type);
    return found != blocks_.end() ? *found : blocks_.emplace_back(Block{type});
  }

  [[nodiscard]] std::optional<std::vector<ColumnEncoding>> earlier_of(const std::string& type, const Table& table) {
    if (!follows_) return std::nullopt;
    if (!types_) return std::move(earlier_);
    std::vector<ColumnEncoding> columns = earlier_;
    std::erase_if(columns, [&](const ColumnEncoding& column) { return column.type != type; });
    if (!type.empty() || columns.size() == earlier_.size()) return columns;
    throw Error{fmt::format("{} has both types, and the earlier store has features for each", table.name()),
                "give each type a table"};
  }

  [[nodiscard]] std::size_t width_of(const Block& block) const {
    const auto part = std::ranges::find(parts_, block.type, &Part::type);
    return part != parts_.end() ? part->features.width() : block.width;
  }

  [[nodiscard]] std::size_t width() const {
    std::size_t sum = 0;
    for (const Block& block : blocks_) sum += width_of(block);
    return sum == 0 ? 0 : sum + types_.names().size();
  }

  NodeTypes types_;
  const ImportOptions* options_;
  const std::optional<Graph>* like_;
  std::vector<ColumnEncoding> earlier_;
  bool follows_ = false;
  std::vector<Block> blocks_{Block{}};
  std::vector<Part> parts_;
};

}  // namespace capsule::detail
