// GraphSAINT's data sets: adj_full.npz, a SciPy CSR matrix; feats.npy; class_map.json; role.json.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <fmt/core.h>

#include <capsule/io/array_set.hpp>
#include <capsule/io/chunker.hpp>
#include <capsule/io/csr_parts.hpp>
#include <capsule/io/import_labels.hpp>
#include <capsule/io/json_index.hpp>
#include <capsule/io/layout.hpp>
#include <capsule/io/node_arrays.hpp>
#include <capsule/io/split_arrays.hpp>
#include <capsule/storage/external_sort.hpp>

namespace capsule::detail {
namespace graphsaint {

struct ClassMap {
  fs::path path;
  std::size_t nodes;

  [[nodiscard]] std::string name() const { return path.string(); }

  /// The keys come in any order, so they are sorted. A node that has no key has no class.
  void read(const LabelSink& sink, Context& context) const {
    ExternalSorter pairs{context, context.arena.available() / 2, nodes};
    JsonIndex::scan(path, JsonIndex::Values::numbers, "give each node one class, as in {\"0\": 3}",
                    [&](const std::string& key, std::int64_t label) {
                      const std::uint64_t node = node_named(key);
                      // A class past the highest stays past it, for the importer to refuse.
                      if (label >= 0)
                        pairs.push(node << 32U | static_cast<SortKey>(std::min<std::int64_t>(label, 0xFFFFFFFF)));
                    });
    Chunker<std::int64_t> out{sink, context.arena};
    std::uint64_t next = 0;
    pairs.drain([&](std::span<const SortKey> keys) {
      for (const SortKey key : keys) {
        if (key >> 32U < next) throw Error{fmt::format("{} names node {} twice", name(), key >> 32U), "keep one"};
        for (; next < key >> 32U; ++next) out.push(unlabelled);
        out.push(static_cast<std::uint32_t>(key));
        ++next;
      }
    });
    for (; next < nodes; ++next) out.push(unlabelled);
    out.flush();
  }

  [[nodiscard]] std::uint64_t node_named(const std::string& key) const {
    std::uint64_t node = 0;
    const auto [end, status] = std::from_chars(key.data(), key.data() + key.size(), node);
    if (status == std::errc{} && end == key.data() + key.size() && node < nodes) return node;
    throw Error{fmt::format("{}: the key '{:.40}' is no node", name(), key),
                fmt::format("give ids from 0 to {}", nodes - 1)};
  }
};

struct Roles {
  fs::path path;

  [[nodiscard]] std::string name() const { return path.string(); }

  void read(const SplitSink& sink, Context& /*context*/) const {
    constexpr std::string_view remedy = "give lists of node ids under the keys tr, va and te";
    JsonIndex::scan(path, JsonIndex::Values::lists, remedy, [&](const std::string& key, std::int64_t node) {
      if (key != "tr" && key != "va" && key != "te")
        throw Error{fmt::format("{} has the key '{:.40}'", name(), key), remedy};
      sink(key == "tr" ? Split::train : key == "va" ? Split::val : Split::test, {&node, 1});
    });
  }
};

}  // namespace graphsaint

inline std::optional<Layout> find_graphsaint(const LayoutQuery& query) {
  for (const fs::path& folder : {query.source, query.source / "raw"}) {
    if (!is_there(folder / "adj_full.npz")) continue;
    SplitArrays{}.check_index_used(query.split_index);
    const ArraySet arrays{folder / "adj_full.npz"};
    const auto adjacency = CsrMatrix::find(arrays, "");
    if (!adjacency || arrays.says("format", "csc")) {  // Read as CSR, that would reverse every edge.
      throw Error{fmt::format("{} is not a CSR matrix", arrays.path().string()),
                  "save A.tocsr() with scipy.sparse.save_npz"};
    }
    const DenseFeatures features{open_npy(folder / "feats.npy")};
    return Layout{CsrEdges{*adjacency, features.rows()}, features,
                  graphsaint::ClassMap{folder / "class_map.json", features.rows()},
                  graphsaint::Roles{folder / "role.json"}, query.context};
  }
  return std::nullopt;
}

}  // namespace capsule::detail
