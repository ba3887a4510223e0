// GraphSAINT's data sets: adj_full.npz, a SciPy CSR matrix; feats.npy; class_map.json; role.json.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/names.hpp>
#include <capsule/io/arrays/array_parts.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/json_index.hpp>
#include <capsule/io/arrays/scipy_matrix.hpp>
#include <capsule/io/arrays/sparse_matrix.hpp>
#include <capsule/io/arrays/split_arrays.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/inventory.hpp>
#include <capsule/io/text/numbers.hpp>

namespace capsule::detail {
namespace graphsaint {

inline constexpr std::string_view class_remedy =
    "give each node one class, as in {\"0\": 3}, or as many flags as the others";

struct ClassSurvey {
  std::size_t width = 0;
  std::int64_t lowest = std::numeric_limits<std::int64_t>::max();
  std::int64_t highest = std::numeric_limits<std::int64_t>::min();

  /// The first node is enough to tell flags.
  ClassSurvey(const fs::path& path, Context& context) {
    struct AreFlags {};
    std::size_t keys = 0;
    const auto on_label = [&](const std::string& /*key*/, std::int64_t label) {
      width += keys == 1 ? 1 : 0;
      lowest = std::min(lowest, label);
      highest = std::max(highest, label);
    };
    try {
      JsonIndex::scan(path, JsonIndex::Values::numbers_or_lists, class_remedy, context, on_label, [&](auto& /*key*/) {
        if (++keys > 1 && width > 1) throw AreFlags{};
      });
    } catch (const AreFlags&) {  // NOLINT(bugprone-empty-catch): it only ends the scan.
    }
    width = std::max<std::size_t>(width, 1);
  }
};

/// The keys come in any order, so they are sorted. A node that has no key has no class.
inline ReadPart<FeatureSink> class_reader(const std::string& file, std::size_t nodes, std::size_t width,
                                          std::int64_t first_class) {
  return [=](const FeatureSink& sink, Context& context) {
    DenseRows dense{sink, width, context.arena, std::numeric_limits<float>::quiet_NaN()};
    CellSorter cells{width, nodes * width, context};
    std::uint64_t node = 0;
    std::size_t labels = width;
    const auto check_length = [&] {
      if (labels == width) return;
      throw Error{fmt::format("{}: node {} has {} labels, and the first has {}", file, node, labels, width),
                  class_remedy};
    };
    const auto on_label = [&](const std::string& /*key*/, std::int64_t label) {
      cells.push(node, labels++, static_cast<float>(static_cast<double>(label) - static_cast<double>(first_class)));
    };
    const auto on_key = [&](const std::string& key) {
      check_length();
      labels = 0;
      node = digits_in(key).value_or(nodes);
      if (node < nodes) return;
      throw Error{fmt::format("{}: the key {} is no node", file, shown(key)),
                  fmt::format("give ids from 0 to {}", nodes - 1)};
    };
    JsonIndex::scan(file, JsonIndex::Values::numbers_or_lists, class_remedy, context, on_label, on_key);
    check_length();
    cells.drain([&](std::size_t row, std::size_t column, float label) {
      if (!std::isnan(std::exchange(dense.at(row, column), label)))
        throw Error{fmt::format("{} names node {} twice", file, row), "keep one"};
    });
    dense.finish_before(nodes);
  };
}

/// A class for each node, or a list of flags. As in GraphSAINT, classes count from the lowest, even a negative one.
inline LabelPart class_map(const fs::path& path, std::size_t nodes, Importer& importer) {
  const auto [width, lowest, highest] = ClassSurvey{path, importer.context()};
  const bool are_classes =
      width == 1 && importer.options().label_kind.value_or(LabelKind::classes) == LabelKind::classes;
  std::int64_t first_class = 0;
  std::vector<std::string> names;  // The classes as the file has them, unless it counts from 0.
  if (const std::optional<Graph>& like = importer.like(); are_classes && like && like->outputs() != 0) {
    if (like->classes() != 0) names = label_names(*like);
    if (!names.empty()) std::from_chars(names[0].data(), names[0].data() + names[0].size(), first_class);
  } else if (are_classes && lowest != 0 && lowest <= highest &&
             static_cast<std::uint64_t>(highest) - static_cast<std::uint64_t>(lowest) < most_class_names) {
    first_class = lowest;
    for (std::int64_t place = 0; place <= highest - lowest; ++place) names.push_back(std::to_string(lowest + place));
  }
  return {path.string(), width, class_reader(path.string(), nodes, width, first_class),
          names.empty() ? std::nullopt : std::optional{LabelKind::classes}, names};
}

inline SplitPart roles(const fs::path& path) {
  const auto read = [path](const SplitSink& sink, Context& context) {
    constexpr std::string_view remedy = "give lists of node ids under the keys tr, va and te";
    JsonIndex::scan(path, JsonIndex::Values::lists, remedy, context, [&](const std::string& key, std::int64_t node) {
      if (key != "tr" && key != "va" && key != "te")
        throw Error{fmt::format("{} has the key {}", path.string(), shown(key)), remedy};
      sink(key == "tr" ? Split::train : key == "va" ? Split::val : Split::test, {&node, 1});
    });
  };
  return {path.string(), read};
}

}  // namespace graphsaint

inline std::optional<Dataset> find_graphsaint(const DatasetQuery& query, Importer& importer) {
  for (const fs::path& folder : {query.source, query.source / "raw"}) {
    if (!is_there(folder / "adj_full.npz")) continue;
    SplitArrays{}.check_index_used(query.split_index);
    Inventory inventory{query.source};
    SparseMatrix adjacency = inventory.use("edges", ScipyMatrix::open(folder / "adj_full.npz"));
    adjacency.has_values = false;  // GraphSAINT makes it boolean.
    const FeaturePart features = array_features(inventory.use("features", open_npy(folder / "feats.npy")));
    adjacency.require_nodes(features.rows);
    const LabelPart classes =
        graphsaint::class_map(inventory.use("labels", folder / "class_map.json"), features.rows, importer);
    const SplitPart roles = graphsaint::roles(inventory.use("splits", folder / "role.json"));
    inventory.tell(query.context);
    if (is_there(folder / "adj_train.npz")) {
      query.context.notice(
          "GraphSAINT trains on adj_train.npz alone; here training sees the whole graph, but only the training labels");
    }
    return Dataset{matrix_edges(adjacency), features, classes, roles, query.context};
  }
  return std::nullopt;
}

}  // namespace capsule::detail
