// A graph in vectors, a place to import it to, and what the store should then hold.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/io/import.hpp>

#include "support/scratch_folder.hpp"

namespace capsule::test {

using Ids = std::vector<std::int64_t>;
using EdgePairs = std::vector<std::pair<std::int64_t, std::int64_t>>;  // (target, source), as the store sorts them.

struct SampleGraph {
  std::size_t nodes = 0;
  std::size_t width = 0;
  Ids sources{};
  Ids targets{};
  std::vector<float> features{};
  Ids labels{};
  Ids train{};
  Ids val{};
  Ids test{};

  /// Node 0 is a hub, and the last node has no edge. The features are exact in float16.
  static SampleGraph random(std::size_t nodes, std::size_t edges, std::size_t width) {
    std::mt19937_64 bits{nodes + edges};
    const auto below = [&](std::size_t bound) { return static_cast<std::int64_t>(bits() % bound); };
    SampleGraph graph{.nodes = nodes, .width = width};
    for (std::size_t i = 0; i < edges; ++i) {
      graph.sources.push_back(below(nodes - 1));
      graph.targets.push_back(i % 5 == 0 ? 0 : below(nodes - 1));
    }
    for (std::size_t i = 0; i < nodes * width; ++i) graph.features.push_back(static_cast<float>(below(200) - 99) / 8);
    for (std::size_t node = nodes; node-- > 0;) {
      graph.labels.push_back(below(5));
      const std::int64_t part = below(4);
      if (part < 3) (part == 0 ? graph.train : part == 1 ? graph.val : graph.test).push_back(std::int64_t(node));
    }
    return graph;
  }

  [[nodiscard]] GraphSpans spans() const {
    return {nodes, sources, targets, features, width, labels, train, val, test};
  }

  [[nodiscard]] EdgePairs expected_edges(bool undirected) const {
    EdgePairs edges;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (undirected && sources[i] == targets[i]) continue;
      edges.emplace_back(targets[i], sources[i]);
      if (undirected) edges.emplace_back(sources[i], targets[i]);
    }
    std::ranges::sort(edges);
    if (undirected) edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
    return edges;
  }
};

struct ImportFixture {
  ScratchFolder inputs;
  ScratchFolder outputs;
  std::filesystem::path store = outputs / "store";
  std::string log;
  ImportOptions options{
      .memory = 8_MiB, .threads = 2, .force = true, .monitor = {.log = [this](std::string_view line) { log += line; }}};

  template <class Source>
  ImportReport run(const Source& source) {
    log.clear();
    return import_graph(source, store, options);
  }

  template <class Source>
  std::uint64_t fingerprint_of(const Source& source) {
    run(source);
    return open(store).fingerprint();
  }

  [[nodiscard]] bool said(std::string_view words) const { return log.find(words) != std::string::npos; }

  /// The import fails with all these words in its message, and leaves everything as it was.
  template <class Source>
  void check_refused(const Source& source, std::initializer_list<std::string_view> words) {
    const auto before = files_written();
    std::string message;
    try {
      run(source);
    } catch (const Error& error) {
      message = error.what();
    }
    for (const std::string_view word : words) {
      CHECK_MESSAGE(message.find(word) != std::string::npos, "'", std::string{word}, "' is not in: ", message);
    }
    CHECK((files_written() == before));
  }

  using FileTimes = std::vector<std::pair<std::filesystem::path, std::filesystem::file_time_type>>;

  [[nodiscard]] FileTimes files_written() const {
    FileTimes files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator{outputs.path()}) {
      files.emplace_back(entry.path(), entry.last_write_time());
    }
    std::ranges::sort(files);
    return files;
  }

  template <class Stored, class Wanted = Stored>
  [[nodiscard]] std::vector<Wanted> column(std::string_view name) const {
    detail::Context context{detail::Budget{256_MiB, false}, 1};
    const auto values = detail::load<Stored>(store_of(open(store)).bundle.open(name, context));
    return {values.begin(), values.end()};
  }

  [[nodiscard]] Ids stored_ids(std::string_view name) const { return column<NodeId, std::int64_t>(name); }
  [[nodiscard]] Ids stored_labels() const { return column<std::int32_t, std::int64_t>("labels"); }

  [[nodiscard]] EdgePairs stored_edges() const {
    const auto offsets = column<std::uint64_t>("offsets");
    const Ids sources = stored_ids("sources");
    REQUIRE(offsets.back() == sources.size());
    EdgePairs edges;
    for (std::size_t node = 0; node + 1 < offsets.size(); ++node) {
      for (std::size_t i = offsets[node]; i < offsets[node + 1]; ++i) edges.emplace_back(node, sources[i]);
    }
    return edges;
  }

  void check_store_holds(const SampleGraph& graph) const {
    const auto ascending = [](Ids ids) {
      std::ranges::sort(ids);
      return ids;
    };
    CHECK(open(store).nodes() == graph.nodes);
    CHECK(open(store).feature_width() == graph.width);
    CHECK((stored_edges() == graph.expected_edges(options.undirected)));
    CHECK((column<float>("features") == graph.features));
    CHECK((stored_labels() == graph.labels));
    CHECK((stored_ids("train") == ascending(graph.train)));
    CHECK((stored_ids("val") == ascending(graph.val)));
    CHECK((stored_ids("test") == ascending(graph.test)));
  }
};

}  // namespace capsule::test
