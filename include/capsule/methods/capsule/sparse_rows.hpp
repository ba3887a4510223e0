// A capsule's sparse features travel whole, as one block that follows the rest of it; see graph/sparse_block.hpp. Rows
// of all lengths would fit no slots, and they are so short that sending only the new ones would save little.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/sparse_block.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Writes the capsules' blocks in their order, and notes in each record where its own is. For each capsule, it reads
/// the pages of the store that hold its rows.
inline void write_sparse_rows(const Graph& graph, std::span<CapsuleRecord> capsules, const Extent& members,
                              BundleWriter& plan) {
  Context& context = members.file.context();
  SparseBlockWriter blocks{graph, context};
  Appender out{plan.create("sparse")};
  for (std::size_t done = 0; CapsuleRecord & capsule : capsules) {
    capsule.sparse_offset = out.position();
    const Buffer<NodeId> nodes = load<NodeId>(capsule.members_in(members));
    capsule.sparse_words = blocks.write(nodes.span(), [&](std::span<const std::uint32_t> words) { out.append(words); });
    out.align();
    context.report({"packing", "capsules", ++done, capsules.size()});
  }
  plan.add<std::uint32_t>("sparse", out.finish());
}

}  // namespace capsule::detail
