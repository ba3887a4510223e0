// What the user calls the nodes and the classes. A list of texts is two columns: NAME has them end to end, and
// NAME_ends has the offset at which each one ends.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule {

/// Those of a typed store, in their order. In any other, the type of the edges' sources and that of their targets; or
/// none, if the nodes are all of one type.
inline std::vector<std::string> node_types(const Graph& graph) {
  if (graph.is_typed()) {
    std::vector<std::string> names;
    for (const detail::Types::Node& type : detail::own_types(*detail::types_of(graph))) names.push_back(type.name);
    return names;
  }
  const detail::Schema& schema = detail::schema_of(graph);
  const detail::Schema::Relation& edges = schema.relations.front();
  if (edges.source_type == edges.target_type) return {};
  return {schema.node_types[edges.source_type], schema.node_types[edges.target_type]};
}

namespace detail {

/// The id of a node in a store with types.
inline std::string typed_id(std::string_view type, std::string_view own_id) {
  return std::string{type}.append(":").append(own_id);
}

class TextColumnWriter {
 public:
  TextColumnWriter(BundleWriter& bundle, std::string_view name, std::size_t buffer_bytes = 64_KiB)
      : bundle_{&bundle},
        name_{name},
        letters_{bundle.create(name_), 0, buffer_bytes},
        ends_{bundle.create(name_ + "_ends"), 0, buffer_bytes} {}

  void push(std::string_view text) {
    letters_.append(std::span{text});
    ends_.push(letters_.position());
  }

  void finish() {
    bundle_->add<std::uint8_t>(name_, letters_.finish());
    bundle_->add<std::uint64_t>(name_ + "_ends", ends_.finish());
  }

 private:
  BundleWriter* bundle_;
  std::string name_;
  Appender letters_;
  Appender ends_;
};

/// The user's id of each node: a text, or a number that counts on from the first node's.
class NodeNames {
 public:
  /// With `only_own`, it spends no memory on the nodes that stand for edges, and cannot name them.
  NodeNames(const Graph& graph, Context& context, std::size_t memory, bool only_own = false)
      : NodeNames{store_of(graph).bundle, context, memory, only_own ? edge_examples(graph) : 0} {
    types_ = node_types(graph);
  }

  /// Of a store or a checkpoint, without so many of the last.
  NodeNames(const Bundle& bundle, Context& context, std::size_t memory, std::size_t left_out = 0)
      : first_id_{bundle.has("first_id") ? bundle.number<std::uint64_t>("first_id") : 0} {
    if (!bundle.has(stored::ids)) return;
    Extent ends = bundle.open(stored::ids_ends, context);
    Extent letters = bundle.open(stored::ids, context);
    if (left_out != 0) {
      ends.bytes -= left_out * sizeof(std::uint64_t);
      letters.bytes = ColumnWindow{ends, page_bytes}.at<std::uint64_t>(ends.bytes / sizeof(std::uint64_t) - 1);
    }
    const std::size_t for_ends = std::min(memory / 2, round_up(ends.bytes, page_bytes));
    ends_.emplace(ends, for_ends);
    letters_.emplace(letters, memory - for_ends);
  }

  /// With its type in front, if there are types: user:7. Valid until the next call.
  const std::string& of(NodeId node) {
    if (!letters_) return text_ = std::to_string(first_id_ + node);
    std::array<std::uint64_t, 2> range{};
    const std::span<std::uint64_t> stored = std::span{range}.last(node == 0 ? 1 : 2);
    ends_->read(node + 1 - stored.size(), stored);
    text_.resize(range[1] - range[0]);
    letters_->read(range[0], std::span{text_});
    return text_;
  }

  /// Its place in node_types(); 0 if there are none.
  std::size_t type_of(NodeId node) {
    if (types_.empty()) return 0;
    const std::string_view id = of(node);
    return static_cast<std::size_t>(std::ranges::find(types_, id.substr(0, id.find(':'))) - types_.begin());
  }

 private:
  std::vector<std::string> types_;
  std::uint64_t first_id_;
  std::optional<ColumnWindow> ends_;
  std::optional<ColumnWindow> letters_;
  std::string text_;
};

/// The cells that say what a row of results is about.
class RowNames {
 public:
  enum class By : std::uint8_t {
    id,       // As NodeNames has it.
    bare_id,  // The rows are all of one type, which is left out.
    edge,     // The row of the table with the labels, and the bare ids of its ends.
    moment,   // A bare id, and a time.
  };

  static std::string_view heading(By by) {
    return by == By::edge ? "row,source,target" : by == By::moment ? "id,time" : "id";
  }

  RowNames(const Graph& graph, Context& context, std::size_t memory, By by = By::id)
      : types_{by != By::id ? schema_of(graph).types : nullptr},
        ends_{by == By::edge ? std::make_unique<EdgeEnds>(graph, context, for_ends) : nullptr},
        ids_{graph, context, minus_or_zero(memory, ends_ ? for_ends : 0), labels_edges(graph)} {}

  virtual ~RowNames() = default;

  /// Valid until the next call.
  virtual std::span<const std::string> of(std::span<const NodeId> nodes) {
    cells_.clear();
    for (const NodeId node : nodes) {
      if (!ends_) {
        add(node);
        continue;
      }
      cells_.push_back(std::to_string(ends_->row_of(node)));
      for (const NodeId end : ends_->of(node)) add(end);
    }
    return cells_;
  }

 private:
  static constexpr std::size_t for_ends = 4 * page_bytes;

  void add(NodeId node) {
    cells_.emplace_back(ids_.of(node), types_ ? types_->nodes[types_->type_of(node)].name.size() + 1 : 0);
  }

  std::shared_ptr<const Types> types_;  // Null: ids stay whole.
  std::unique_ptr<EdgeEnds> ends_;
  NodeNames ids_;
  std::vector<std::string> cells_;
};

inline std::vector<std::string> label_names_in(const Bundle& bundle, const AnyStorage& storage) {
  std::vector<std::string> names;
  if (!bundle.has(stored::label_names)) return names;
  const std::vector<char> letters = read_column<char>(bundle, storage, stored::label_names);
  const std::string_view all{letters.data(), letters.size()};
  std::uint64_t begin = 0;
  for (const std::uint64_t end : read_column<std::uint64_t>(bundle, storage, stored::label_names_ends)) {
    names.emplace_back(all.substr(begin, end - begin));
    begin = end;
  }
  return names;
}

inline std::string name_of_class(const Graph& graph, std::size_t label) {
  const std::vector<std::string> names = label_names_in(store_of(graph).bundle, store_of(graph).storage);
  return label < names.size() ? names[label] : std::to_string(label);
}

}  // namespace detail

/// A name for each of `graph.outputs()`; or none, if the source only numbered them.
inline std::vector<std::string> label_names(const Graph& graph) {
  return detail::label_names_in(store_of(graph).bundle, store_of(graph).storage);
}

}  // namespace capsule
