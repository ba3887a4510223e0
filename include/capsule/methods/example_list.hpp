// Examples that a caller lists.
#pragma once

#include <cstddef>
#include <span>

#include <capsule/graph/schema.hpp>

namespace capsule::detail {

struct ExampleList {
  std::span<const NodeId> nodes{};  // `arity` for each example. They must outlive whatever uses them.
  std::size_t arity = 1;
  std::size_t negatives = 0;  // See ExampleShape::swapped_ends.
  bool in_order = false;

  [[nodiscard]] std::size_t size() const { return nodes.size() / arity; }
  [[nodiscard]] std::span<const NodeId> operator[](std::size_t example) const {
    return nodes.subspan(example * arity, arity);
  }
};

}  // namespace capsule::detail
