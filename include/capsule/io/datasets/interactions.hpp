// A recommender's benchmark, as those of Wang et al. (NGCF, SIGIR 2019) come: a folder with a file of adjacency lists
// for each split, in which a line is a user and the user's items.
#pragma once

#include <optional>

#include <capsule/io/datasets/edge_file.hpp>
#include <capsule/io/datasets/triples.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/inventory.hpp>
#include <capsule/io/text/adjacency_lists.hpp>

namespace capsule::detail {

inline std::optional<GraphFiles> find_interactions(const fs::path& folder, Importer& importer) {
  if (!is_folder(folder)) return std::nullopt;
  const auto [train, val, test] = triples::files_of_splits(folder);
  if (train.size() != 1 || !has_ending(train.front(), ".txt")) return std::nullopt;
  const auto even = AdjacencyLists::find(train.front(), importer.context(), !test.empty());
  if (!(even && even->are_long) && !AdjacencyLists::find(train.front(), importer.context())) return std::nullopt;
  importer.has_lists = true;
  if (TableOptions table = importer.options().table; table.source_type.empty()) {
    table.source_type = "user";
    table.target_type = "item";
    importer.learn(table);
  }
  importer.hold_out(val, test);
  Inventory inventory{folder};
  inventory.use("users and their items", train);
  for (const auto& held_out : {val, test}) inventory.use("held-out links", held_out);
  inventory.tell(importer.context());
  return GraphFiles{.edges = train};
}

}  // namespace capsule::detail
