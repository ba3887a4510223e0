// GraphSAINT's data sets: adj_full.npz, a SciPy CSR matrix; feats.npy; class_map.json; role.json.
#pragma once

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/names.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/json_index.hpp>
#include <capsule/io/arrays/node_arrays.hpp>
#include <capsule/io/arrays/scipy_matrix.hpp>
#include <capsule/io/arrays/sparse_matrix.hpp>
#include <capsule/io/arrays/split_arrays.hpp>
#include <capsule/io/chunker.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/inventory.hpp>
#include <capsule/storage/external_sort.hpp>

namespace capsule::detail {
namespace graphsaint {

/// A class for each node, or a list of flags. As in GraphSAINT, classes count from the lowest, even a negative one.
struct ClassMap {
  static constexpr std::string_view remedy =
      "give each node one class, as in {\"0\": 3}, or as many flags as the others";
  static constexpr std::size_t most_names = std::size_t{1} << 14U;

  ClassMap(fs::path file, std::size_t node_count, Importer& importer) : path{std::move(file)}, nodes{node_count} {
    const auto [lowest, highest] = survey(importer.context());
    if (width != 1 || importer.options().label_kind.value_or(LabelKind::classes) != LabelKind::classes) return;
    if (const std::optional<Graph>& like = importer.like(); like && like->outputs() != 0) {
      if (like->classes() != 0) names = label_names(*like);
      if (!names.empty()) std::from_chars(names[0].data(), names[0].data() + names[0].size(), first_class);
    } else if (lowest != 0 && lowest <= highest &&
               static_cast<std::uint64_t>(highest) - static_cast<std::uint64_t>(lowest) < most_names) {
      first_class = lowest;
      for (std::int64_t place = 0; place <= highest - lowest; ++place) names.push_back(std::to_string(lowest + place));
    }
  }

  fs::path path;
  std::size_t nodes;
  std::size_t width = 0;
  std::int64_t first_class = 0;
  std::vector<std::string> names;  // The classes as the file has them, unless it counts from 0.

  [[nodiscard]] std::string name() const { return path.string(); }

  void describe(GraphOutline& outline) const {
    outline.label_width = width;
    outline.label_names = names;
    if (!names.empty()) outline.label_kind = LabelKind::classes;
  }

  /// Finds the width, and returns the lowest and the highest class. The first node is enough to tell flags.
  std::pair<std::int64_t, std::int64_t> survey(Context& context) {
    struct AreFlags {};
    std::pair range{std::numeric_limits<std::int64_t>::max(), std::numeric_limits<std::int64_t>::min()};
    std::size_t keys = 0;
    try {
      JsonIndex::scan(
          path, JsonIndex::Values::numbers_or_lists, remedy, context,
          [&](const std::string& /*key*/, std::int64_t label) {
            width += keys == 1 ? 1 : 0;
            range = {std::min(range.first, label), std::max(range.second, label)};
          },
          [&](const std::string& /*key*/) {
            if (++keys > 1 && width > 1) throw AreFlags{};
          });
    } catch (const AreFlags&) {  // NOLINT(bugprone-empty-catch): it only ends the scan.
    }
    width = std::max<std::size_t>(width, 1);
    return range;
  }

  /// The keys come in any order, so they are sorted. A node that has no key has no class.
  void read(const LabelSink& sink, Context& context) const {
    ExternalSorter<WideKey> cells{context, sorter_bytes(context), nodes * width};
    std::uint64_t node = 0;
    std::size_t column = width;
    const auto check_length = [&] {
      if (column != width)
        throw Error{fmt::format("{}: node {} has {} labels, and the first has {}", name(), node, column, width),
                    remedy};
    };
    JsonIndex::scan(
        path, JsonIndex::Values::numbers_or_lists, remedy, context,
        [&](const std::string& /*key*/, std::int64_t label) {
          const auto value = static_cast<float>(static_cast<double>(label) - static_cast<double>(first_class));
          cells.push(WideKey{node * width + column++} << 32U | std::bit_cast<std::uint32_t>(value));
        },
        [&](const std::string& key) {
          check_length();
          node = node_named(key);
          column = 0;
        });
    check_length();

    Chunker<float> out{sink.take, context.arena};
    std::uint64_t next = 0;
    const auto skip_to = [&](std::uint64_t cell) {
      for (; next < cell; ++next) out.push(std::numeric_limits<float>::quiet_NaN());
    };
    cells.drain([&](std::span<const WideKey> keys) {
      for (const WideKey key : keys) {
        const auto cell = static_cast<std::uint64_t>(key >> 32U);
        if (cell < next) throw Error{fmt::format("{} names node {} twice", name(), cell / width), "keep one"};
        skip_to(cell);
        out.push(std::bit_cast<float>(static_cast<std::uint32_t>(key)));
        ++next;
      }
    });
    skip_to(nodes * width);
    out.flush();
  }

  [[nodiscard]] std::uint64_t node_named(const std::string& key) const {
    std::uint64_t node = 0;
    const auto [end, status] = std::from_chars(key.data(), key.data() + key.size(), node);
    if (status == std::errc{} && end == key.data() + key.size() && node < nodes) return node;
    throw Error{fmt::format("{}: the key {} is no node", name(), shown(key)),
                fmt::format("give ids from 0 to {}", nodes - 1)};
  }
};

struct Roles {
  fs::path path;

  [[nodiscard]] std::string name() const { return path.string(); }

  void read(const SplitSink& sink, Context& context) const {
    constexpr std::string_view remedy = "give lists of node ids under the keys tr, va and te";
    JsonIndex::scan(path, JsonIndex::Values::lists, remedy, context, [&](const std::string& key, std::int64_t node) {
      if (key != "tr" && key != "va" && key != "te")
        throw Error{fmt::format("{} has the key {}", name(), shown(key)), remedy};
      sink(key == "tr" ? Split::train : key == "va" ? Split::val : Split::test, {&node, 1});
    });
  }
};

}  // namespace graphsaint

inline std::optional<Dataset> find_graphsaint(const DatasetQuery& query, Importer& importer) {
  for (const fs::path& folder : {query.source, query.source / "raw"}) {
    if (!is_there(folder / "adj_full.npz")) continue;
    SplitArrays{}.check_index_used(query.split_index);
    Inventory inventory{query.source};
    SparseMatrix adjacency = inventory.use("edges", ScipyMatrix::open(folder / "adj_full.npz"));
    adjacency.has_values = false;  // GraphSAINT makes it boolean.
    const MatrixEdges edges{adjacency};
    const DenseFeatures features{inventory.use("features", open_npy(folder / "feats.npy"))};
    edges.require_nodes(features.rows());
    const graphsaint::ClassMap classes{inventory.use("labels", folder / "class_map.json"), features.rows(), importer};
    const graphsaint::Roles roles{inventory.use("splits", folder / "role.json")};
    inventory.tell(query.context);
    if (is_there(folder / "adj_train.npz")) {
      query.context.notice(
          "GraphSAINT trains on adj_train.npz alone; here training sees the whole graph, but only the training labels");
    }
    return Dataset{edges, features, classes, roles, query.context};
  }
  return std::nullopt;
}

}  // namespace capsule::detail
