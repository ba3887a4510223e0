// The types of a typed store. It is still one graph: a type of node is a range of ids, and each edge carries the number
// of its relation. So whatever does not care about types, from partitioners to tiles, serves unchanged.
//
// Where edges have labels, each row of their table is also a node, of one last type. It has the row's features and its
// label, hears the row's two ends, and is heard by none. An edge's label is then a node's label like any other.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/storage/bundle.hpp>

namespace capsule {

using NodeId = std::uint32_t;

namespace detail {

/// What a model reads of a typed edge is one row of floats: these two, and then its features.
namespace typed_edge {
inline constexpr std::size_t relation = 0;
inline constexpr std::size_t degree = 1;  // How many edges of its relation go into its target.
inline constexpr std::size_t features = 2;
}  // namespace typed_edge

struct Types {
  static constexpr std::size_t most_node_types = 256;
  static constexpr std::size_t most_given_relations = 1024;

  enum class Role : std::uint8_t { given, reverse, undirected, source_end, target_end };

  struct Node {
    std::string name;
    std::size_t count = 0;
    std::size_t width = 1;
    bool is_featureless = false;  // Import has made its columns.

    bool operator==(const Node&) const = default;
  };

  struct Relation {
    std::string name;
    std::size_t source = 0;  // These two are types of node.
    std::size_t target = 0;
    std::uint64_t count = 0;  // Of the rows that the user gave.
    std::size_t width = 0;
    Role role = Role::given;

    bool operator==(const Relation&) const = default;
    [[nodiscard]] bool is_end() const { return role == Role::source_end || role == Role::target_end; }
  };

  std::vector<Node> nodes;
  std::vector<Relation> relations;
  std::optional<std::size_t> labelled{};  // The type that has labels.

  bool operator==(const Types&) const = default;

  /// Null for a plain store.
  static std::shared_ptr<const Types> read(const Bundle& store) {
    if (!store.has("type.0")) return nullptr;
    Types types;
    for (std::string key; store.has(key = fmt::format("type.{}", types.nodes.size()));) {
      Node& node = types.nodes.emplace_back();
      std::istringstream words{store.text(key)};
      words >> node.count >> node.width >> std::quoted(node.name, '\'') >> node.is_featureless;
      require(!words.fail(), store.path().string() + " describes a type in another form", "import the graph again");
    }
    for (std::string key, role; store.has(key = fmt::format("relation.{}", types.relations.size()));) {
      Relation& edges = types.relations.emplace_back();
      std::istringstream{store.text(key)} >> edges.source >> edges.target >> edges.count >> edges.width >> role >>
          std::quoted(edges.name, '\'');
      edges.role = static_cast<Role>(std::ranges::find(role_names, role) - role_names.begin());
    }
    if (store.has("labelled_type")) types.labelled = store.number<std::size_t>("labelled_type");
    return std::make_shared<const Types>(std::move(types));
  }

  void write(BundleWriter& store) const {
    const auto quoted = [](const std::string& name) { return (std::ostringstream{} << std::quoted(name, '\'')).str(); };
    for (std::size_t type = 0; const auto& [name, count, width, is_featureless] : nodes)
      store.set(fmt::format("type.{}", type++),
                fmt::format("{} {} {} {:d}", count, width, quoted(name), is_featureless));
    for (std::size_t relation = 0; const auto& [name, source, target, count, width, role] : relations) {
      store.set(fmt::format("relation.{}", relation++),
                fmt::format("{} {} {} {} {} {}", source, target, count, width,
                            role_names.at(static_cast<std::size_t>(role)), quoted(name)));
    }
    if (labelled) store.set("labelled_type", *labelled);
  }

  /// A type's first node. One past the last type, the number of nodes.
  [[nodiscard]] NodeId first(std::size_t type) const { return static_cast<NodeId>(sum(nodes, type, &Node::count)); }

  [[nodiscard]] std::size_t type_of(std::uint64_t node) const {
    std::size_t type = 0;
    while (node >= nodes[type].count) node -= nodes[type++].count;
    return type;
  }

  // Scales and sparse features give each type a run of columns of its own, and likewise each relation.
  [[nodiscard]] std::size_t first_column(std::size_t type) const { return sum(nodes, type, &Node::width); }
  [[nodiscard]] std::size_t total_width() const { return first_column(nodes.size()); }
  [[nodiscard]] std::vector<std::size_t> node_columns() const { return starts(nodes); }
  [[nodiscard]] std::vector<std::size_t> edge_columns() const { return starts(relations); }

  [[nodiscard]] std::size_t widest() const { return std::ranges::max(nodes, {}, &Node::width).width; }
  [[nodiscard]] std::size_t widest_relation() const {
    return relations.empty() ? 0 : std::ranges::max(relations, {}, &Relation::width).width;
  }

  /// A row of an undirected relation counts twice.
  [[nodiscard]] std::uint64_t directed_edges() const {
    std::uint64_t count = 0;
    for (const Relation& edges : relations)
      count += edges.count * (edges.is_end() ? 0 : edges.role == Role::undirected ? 2 : 1);
    return count;
  }

  /// For each type, how many relations go into it.
  [[nodiscard]] std::vector<std::size_t> incoming() const {
    std::vector<std::size_t> counts(nodes.size());
    for (const Relation& edges : relations) ++counts[edges.target];
    return counts;
  }

  /// At least 1.
  [[nodiscard]] std::size_t most_incoming() const { return std::max<std::size_t>(std::ranges::max(incoming()), 1); }

  [[nodiscard]] bool labels_edges() const { return std::ranges::any_of(relations, &Relation::is_end); }

 private:
  static constexpr std::array<std::string_view, 5> role_names{"given", "reverse", "undirected", "source_end",
                                                              "target_end"};

  static std::size_t sum(const std::vector<Node>& all, std::size_t end, std::size_t Node::* member) {
    std::size_t total = 0;
    for (std::size_t type = 0; type < end; ++type) total += all[type].*member;
    return total;
  }

  /// Where each one's columns begin, and where the last one's end.
  template <class Each>
  static std::vector<std::size_t> starts(const std::vector<Each>& all) {
    std::vector<std::size_t> columns{0};
    for (const Each& one : all) columns.push_back(columns.back() + one.width);
    return columns;
  }
};

}  // namespace detail
}  // namespace capsule
