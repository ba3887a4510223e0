// A graph as NumPy arrays, with the store that it must give in any form.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include <capsule/io/readers.hpp>

#include "io/import_fixture.hpp"
#include "support/numpy_files.hpp"

namespace capsule::test {

inline Ids joined(Ids first, const Ids& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline std::string edge_npy(const SampleGraph& graph, const std::string& type, bool as_pairs = false,
                            bool fortran = false) {
  const std::size_t count = graph.sources.size();
  if (!as_pairs) return npy(joined(graph.sources, graph.targets), {type, {2, count}, fortran});
  Ids pairs;
  for (std::size_t i = 0; i < count; ++i) pairs.insert(pairs.end(), {graph.sources[i], graph.targets[i]});
  return npy(pairs, {type, {count, 2}, fortran});
}

inline NumpyArrays plain_arrays(const SampleGraph& graph) {
  return {{"edge_index", edge_npy(graph, "<i8")},
          {"x", npy(graph.features, {"<f4", {graph.nodes, graph.width}})},
          {"y", npy(graph.labels)},
          {"train_idx", npy(graph.train)},
          {"val_idx", npy(graph.val)},
          {"test_idx", npy(graph.test)}};
}

inline Ids mask_of(const Ids& ids, std::size_t nodes) {
  Ids mask(nodes);
  for (const std::int64_t node : ids) mask[static_cast<std::size_t>(node)] = 1;
  return mask;
}

struct FilesFixture : ImportFixture {
  SampleGraph graph = SampleGraph::random(9'001, 9'000, 3);  // Each array is longer than a chunk.
  NumpyArrays arrays = plain_arrays(graph);
  std::uint64_t expected = fingerprint_of(graph.spans());

  std::filesystem::path folder() const { return save_folder(inputs / "graph", arrays); }
  std::filesystem::path npz(NpzForm form = {}) const { return save_npz(inputs / "graph.npz", arrays, form); }

  void check_every_container() {
    CHECK(fingerprint_of(folder()) == expected);
    CHECK(fingerprint_of(npz()) == expected);
    CHECK(fingerprint_of(npz({.deflate = true})) == expected);
  }

  void rename(const std::string& from, const std::string& to) { arrays[to] = arrays.extract(from).mapped(); }

  template <class Encode>
  void replace_splits(const std::string& suffix, Encode encode) {
    std::erase_if(arrays, [](const auto& array) { return array.first.find("_idx") != std::string::npos; });
    arrays["train" + suffix] = encode(mask_of(graph.train, graph.nodes));
    arrays["val" + suffix] = encode(mask_of(graph.val, graph.nodes));
    arrays["test" + suffix] = encode(mask_of(graph.test, graph.nodes));
  }
};

}  // namespace capsule::test
