// The names that a store gives its nodes, as ids that can be looked up.
#pragma once

#include <string>

#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/io/ids/id_list.hpp>

namespace capsule::detail {

inline void list_names(NodeNames& names, NodeRange nodes, IdListWriter& list) {
  for (auto node = static_cast<NodeId>(nodes.first); node < nodes.end; ++node) {
    const std::string& name = names.of(node);
    list.push(name.empty() ? Id{Id::text_flag} : Id::in(name));
  }
}

}  // namespace capsule::detail
