// How a device tells a row's type, and an edge's relation. Rows of any types lie mixed in one matrix, and an operation
// with weights for each type gets them as groups, so it is one call however many types there are.
//
// A node has a port for each relation that goes into its type. A value on ports is a value on nodes with a block of
// columns for each port, so to whatever stores or streams it, it is a table of nodes like any other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/types.hpp>

namespace capsule::detail {

struct TypeView {
  const std::uint32_t* ends = nullptr;         // Of each type's range of nodes.
  const std::uint32_t* port_of = nullptr;      // For each relation.
  const std::uint32_t* relation_at = nullptr;  // For each type and port. A type's spare ports have `relations`.
  std::uint32_t types = 0;
  std::uint32_t relations = 0;
  std::uint32_t ports = 0;

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t type_of(NodeId node) const {
    return first_where<std::uint32_t>(0, types - 1, [this, node](std::uint32_t type) { return node < ends[type]; });
  }
};

class TypeTable {
 public:
  template <class Allocator>
  TypeTable(Allocator& device, const Types& types)
      : view_{.types = narrow(types.nodes.size()),
              .relations = narrow(types.relations.size()),
              .ports = narrow(types.most_incoming())},
        words_(view_.types + view_.relations + view_.types * view_.ports, view_.relations),
        there_{device.template allocate<std::uint32_t>(words_.size())} {
    for (std::size_t type = 0; type < view_.types; ++type) words_[type] = types.first(type + 1);
    std::vector<std::uint32_t> taken(view_.types);
    for (std::uint32_t relation = 0; relation < view_.relations; ++relation) {
      const std::size_t target = types.relations[relation].target;
      const std::uint32_t port = words_[view_.types + relation] = taken[target]++;
      words_[view_.types + view_.relations + target * view_.ports + port] = relation;
    }
  }

  template <class D>
  void upload(D& device) {
    device.upload(std::span<const std::uint32_t>{words_}, there_.data());
    view_.ends = there_.data();
    view_.port_of = view_.ends + view_.types;
    view_.relation_at = view_.port_of + view_.relations;
  }

  [[nodiscard]] const TypeView& view() const { return view_; }

 private:
  static std::uint32_t narrow(std::size_t count) { return static_cast<std::uint32_t>(count); }

  TypeView view_;
  std::vector<std::uint32_t> words_;
  Buffer<std::uint32_t> there_;
};

/// A node's type; or with `names`, a port's relation.
struct KeyRows {
  TypeView types;
  const NodeId* nodes;
  const std::uint32_t* node_names;
  std::uint32_t* keys;
  std::uint32_t* names;  // By which dropout knows a port.

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    if (names == nullptr) {
      keys[row] = types.type_of(nodes[row]);
      return;
    }
    const std::uint32_t own = static_cast<std::uint32_t>(row) / types.ports;
    const std::uint32_t port = static_cast<std::uint32_t>(row) % types.ports;
    keys[row] = types.relation_at[types.type_of(nodes[own]) * types.ports + port];
    names[row] = Random{}[node_names[own]].lane(port);
  }
};

/// The rows of one space and level, by type or by relation. A row whose key is `count` has none.
class RowKeys {
 public:
  template <class Allocator>
  RowKeys(Allocator& device, std::size_t most, std::size_t count, bool has_names)
      : count_{count},
        keys_{device.template allocate<std::uint32_t>(most)},
        names_{device.template allocate<std::uint32_t>(has_names ? most : 0)},
        order_{device.template allocate<std::uint32_t>(most)},
        offsets_{device.template allocate<std::uint32_t>(count + 2)} {}

  [[nodiscard]] std::uint32_t* keys() const { return keys_.data(); }
  [[nodiscard]] std::uint32_t* names() const { return names_.data(); }
  [[nodiscard]] RowGroups groups() const { return {offsets_.data(), order_.data(), count_, rows_}; }

  /// Once the keys are filled.
  template <class D>
  void group(D& device, std::size_t rows) {
    device.group(keys(), rows_ = rows, count_ + 1, offsets_.data(), order_.data());
  }

 private:
  std::size_t count_;
  std::size_t rows_ = 0;
  Buffer<std::uint32_t> keys_;
  Buffer<std::uint32_t> names_;
  Buffer<std::uint32_t> order_;
  Buffer<std::uint32_t> offsets_;
};

}  // namespace capsule::detail
