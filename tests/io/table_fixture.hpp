// Tables from texts, and the ids that a store kept of them.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include <capsule/io/node_list.hpp>
#include <capsule/io/readers.hpp>

#include "io/import_fixture.hpp"
#include "support/numpy_files.hpp"

namespace capsule::test {

using Texts = std::vector<std::string>;
using Floats = std::vector<float>;

struct TableFixture : ImportFixture {
  /// A part that is empty is left out.
  [[nodiscard]] GraphFiles tables(const std::string& edges, const std::string& features = "",
                                  const std::string& labels = "", const std::string& splits = "") const {
    const auto file = [&](const char* name, const std::string& text) {
      return text.empty() ? std::vector<std::filesystem::path>{} : std::vector{save(inputs / name, text)};
    };
    return {file("e.csv", edges), file("f.csv", features), file("l.csv", labels), file("s.csv", splits)};
  }

  [[nodiscard]] Texts stored_names() const {
    detail::Context context{{1_MiB, false}, 1};
    detail::NodeNames names{open(store), context, 16_KiB};
    Texts all(open(store).nodes());
    for (NodeId node = 0; node < all.size(); ++node) all[node] = names.of(node);
    return all;
  }

  Floats features_from(const std::string& table) {
    run(tables("0,1\n", table));
    return column<float>("features");
  }
};

struct TrapFixture : TableFixture {
  static constexpr const char* chain = "src,dst/0,1/1,2/2,3";
  static constexpr const char* four = "id,x/0,5/1,6/2,7/3,8";

  /// A slash ends a line.
  static std::string lines(std::string text) {
    std::ranges::replace(text, '/', '\n');
    return text.empty() ? text : text + '\n';
  }

  [[nodiscard]] GraphFiles files(const std::string& edges, const std::string& features = "",
                                 const std::string& labels = "", const std::string& splits = "") const {
    return tables(lines(edges), lines(features), lines(labels), lines(splits));
  }

  Floats features(const std::string& table, const std::string& edges = chain) {
    run(files(edges, table));
    return column<float>("features");
  }

  Ids labels(const std::string& table, const std::string& nodes = four, const std::string& edges = chain) {
    run(files(edges, nodes, table));
    return stored_labels();
  }

  /// What predict makes of a file for --nodes, or for --pairs: the store's ids.
  [[nodiscard]] Texts asked(const std::string& text, bool pairs = false) const {
    const Graph graph = open(store);
    detail::Context context{{16_MiB, false}, 1};
    context.scratch = inputs.path();
    const auto path = save(inputs / "asked.csv", lines(text));
    const Texts names = stored_names();
    Texts found;
    for (const NodeId node :
         pairs ? detail::read_pairs(graph, path, {}, 100, context) : detail::NodeList{graph, context}.read(path, 100))
      found.push_back(names.at(node));
    return found;
  }

  /// From here on, imports are --like the last one, with no other flag.
  void follow_store() {
    std::filesystem::remove_all(inputs / "first");
    std::filesystem::rename(store, inputs / "first");
    options = {.memory = options.memory, .like = inputs / "first", .force = true, .monitor = options.monitor};
  }

  [[nodiscard]] std::vector<Ids> splits() const { return {stored_ids("train"), stored_ids("val"), stored_ids("test")}; }
};

}  // namespace capsule::test
