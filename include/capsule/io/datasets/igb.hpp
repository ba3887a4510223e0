// The papers and citations of the Illinois Graph Benchmark. In its large sets, the feature and label files are bare
// float32 although they are called .npy, so their sizes must tell their shapes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include <fmt/core.h>

#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/split_arrays.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/inventory.hpp>

namespace capsule::detail {

inline constexpr std::uint64_t igb_width = 1024;

/// IGB's loader splits the full set's labelled nodes in order of id: 60% train, 20% validate, and the rest test. It
/// draws the split of a smaller set, and so does the importer.
inline SplitPart igb_splits(std::size_t nodes, bool fine_classes) {
  constexpr std::size_t full_nodes = 269'346'174;
  const std::int64_t end = nodes != full_nodes ? 0 : fine_classes ? 157'675'969 : 227'130'858;
  const std::int64_t train_end = end * 3 / 5;
  const std::int64_t val_end = train_end + end / 5;
  const auto read = [=](const SplitSink& sink, Context&) {
    for (std::int64_t node = 0; node < end; ++node)
      sink(node < train_end ? Split::train : node < val_end ? Split::val : Split::test, {&node, 1});
  };
  return {"", read};
}

/// With no `rows`, a bare file is a vector.
inline Array open_igb_array(const fs::path& path, std::optional<std::uint64_t> rows) {
  const Entry entry = Entry::whole_file(path);
  if (npy_magic.starts_with(first_bytes_of(path, npy_magic.size()))) return open_array(entry);
  const std::uint64_t size = entry.bytes / sizeof(float);
  if (entry.bytes % sizeof(float) != 0 || size == 0 || (rows && size != *rows * igb_width)) {
    throw damaged_input(
        entry.name, fmt::format("its {} bytes are not {} float32 for each node", entry.bytes, rows ? igb_width : 1));
  }
  return {.entry = entry,
          .kind = 'f',
          .element_bytes = sizeof(float),
          .shape = {rows.value_or(size), size / rows.value_or(size)},
          .size = size};
}

inline std::optional<Dataset> find_igb(const DatasetQuery& query) {
  for (const fs::path& folder : {query.source / "processed", query.source}) {
    if (!is_there(folder / "paper__cites__paper")) continue;
    SplitArrays{}.check_index_used(query.split_index);
    fs::path label_file = folder / "paper/node_label_19.npy";
    if (const fs::path fine = folder / "paper/node_label_2K.npy"; is_there(fine)) {
      if (is_there(label_file)) {
        query.context.notice("taking the 19 classes; for the others, move node_label_19.npy away");
      } else {
        label_file = fine;
      }
    }
    const Array labels = open_igb_array(label_file, std::nullopt);
    Inventory inventory{query.source};
    const EdgePart edges = array_edges(inventory.use("edges", open_npy(folder / "paper__cites__paper/edge_index.npy")));
    const FeaturePart features =
        array_features(inventory.use("features", open_igb_array(folder / "paper/node_feat.npy", labels.size)));
    inventory.use("labels", label_file);
    inventory.tell(query.context);
    return Dataset{edges, features, array_labels(labels, features.rows),
                   igb_splits(features.rows, label_file.stem() == "node_label_2K"), query.context};
  }
  return std::nullopt;
}

}  // namespace capsule::detail
