// Each published layout must give the store that the same graph gives from memory.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "io/files_fixture.hpp"
#include "support/archives.hpp"

namespace capsule::test {
namespace {

template <class T>
std::string lines_of(const std::vector<T>& values, std::size_t width = 1, std::string_view line_end = "\n") {
  std::string text;
  for (std::size_t i = 0; i < values.size(); ++i)
    text += fmt::format("{}{}", values[i], (i + 1) % width == 0 ? line_end : ",");
  return text;
}

struct OgbFixture : FilesFixture {
  std::filesystem::path root = inputs / "ogbn";

  OgbFixture() {
    put("split/time/train", lines_of(graph.train));
    put("split/time/valid", lines_of(graph.val));
    put("split/time/test", lines_of(graph.test));
  }

  std::filesystem::path put(const std::string& stem, const std::string& text) const {
    std::filesystem::create_directories((root / stem).parent_path());
    return save(root / (stem + ".csv.gz"), gzipped(text));
  }

  [[nodiscard]] std::string edge_lines() const {
    std::string text;
    for (std::size_t i = 0; i < graph.sources.size(); ++i)
      text += fmt::format("{},{}\n", graph.sources[i], graph.targets[i]);
    return text;
  }

  void put_text_files() const {
    put("raw/edge", edge_lines());
    put("raw/node-feat", lines_of(graph.features, graph.width));
    put("raw/node-label", lines_of(graph.labels));
    put("raw/num-node-list", fmt::format("{}\n", graph.nodes));
    put("raw/num-edge-list", fmt::format("{}\n", graph.sources.size()));
  }
};

TEST_CASE_FIXTURE(OgbFixture, "OGB as text" * doctest::test_suite("sweep")) {
  put_text_files();
  options.memory = detail::least_import_bytes(graph.width);
  CHECK(fingerprint_of(root) == expected);

  SUBCASE("its raw folder, beside a partly unpacked file") {
    save(root / "split/time/train.csv", "1\n");
    CHECK(fingerprint_of(root / "raw/") == expected);
  }
  SUBCASE("raw as a link, given itself or by its folder") {
    std::filesystem::rename(root / "raw", inputs / "elsewhere");
    std::filesystem::create_directory_symlink(inputs / "elsewhere", root / "raw");
    CHECK(fingerprint_of(root / "raw") == expected);
    CHECK(fingerprint_of(root) == expected);
  }
  SUBCASE("the zip as downloaded") {
    save(root / "RELEASE_v1.txt", "1");
    CHECK(fingerprint_of(save(inputs / "arxiv.zip", packed(files_under(root, "arxiv/"), "zip"))) == expected);
    CHECK(said("arxiv.zip/arxiv: not used: RELEASE_v1.txt"));
  }
  SUBCASE("a split file that is empty or missing") {
    save(root / "split/time/train.csv.gz", "");
    check_refused(root, {"train.csv.gz is damaged"});
    std::filesystem::remove(root / "split/time/train.csv.gz");
    check_refused(root, {"train.csv.gz"});
  }
  SUBCASE("unpacked, with CRLF and no last line end; or gzipped in pieces") {
    const std::string features = lines_of(graph.features, graph.width, "\r\n");
    std::filesystem::remove(root / "raw/node-feat.csv.gz");
    save(root / "raw/node-feat.csv", "\xEF\xBB\xBF" + features.substr(0, features.size() - 2));
    save(root / "raw/edge.csv.gz", gzipped(edge_lines().substr(0, 1001)) + gzipped(edge_lines().substr(1001)));
    CHECK(fingerprint_of(root) == expected);
    CHECK(said("node-feat.csv does not end"));
  }
  SUBCASE("labels that are reals, or missing") {
    put("raw/node-label", "nan\n\"\"\n2.0\n" + lines_of(Ids{graph.labels.begin() + 3, graph.labels.end()}));
    run(root);
    std::ranges::copy(Ids{-1, -1, 2}, graph.labels.begin());
    CHECK((stored_labels() == graph.labels));
  }
  SUBCASE("several splits") {
    for (const char* const name : {"train", "valid", "test"})
      put(fmt::format("split/other/{}", name), name == std::string{"train"} ? "7\n" : "");
    CHECK(run(root).train == 1);
    CHECK(said("split/other"));
    options.split_index = 1;
    CHECK(fingerprint_of(root) == expected);
    options.split_index = 2;
    check_refused(root, {"holds 2 splits"});
  }
  SUBCASE("faults are named with their file and line") {
    const auto check = [&](const std::string& stem, const std::string& text,
                           std::initializer_list<std::string_view> words) {
      put(stem, text);
      check_refused(root, words);
      put_text_files();
    };
    check("raw/edge", "0,1\n\n2\n", {"edge.csv.gz, line 3", "too few"});
    check("raw/edge", "0,1,5\n", {"line 1", "too many"});
    check("raw/edge", "src,dst\n", {"line 1", "'src' is not a number"});
    check("raw/edge", "0,1.5\n", {"line 1", "not an integer"});
    check("raw/edge", "0,1\n", {"1 edges", "says 9000"});
    check("raw/node-feat", "1,2\n3\n", {"node-feat.csv.gz, line 2", "too few"});
    check("raw/node-feat", "1,2\n3,\n", {"row 1, column 1", "ImportOptions::missing"});
    check("raw/node-feat", std::string(5_MiB, '1'), {"line 1", "longer than 4MiB"});
    check("raw/node-label", "0\n0,1\n", {"node-label.csv.gz, line 2", "too many"});
    check("raw/node-label", "", {"0 labels"});
    const std::string whole = gzipped(edge_lines());
    for (const std::size_t size : {whole.size() / 2, whole.size() - 1}) {
      save(root / "raw/edge.csv.gz", whole.substr(0, size));
      check_refused(root, {"edge.csv.gz is damaged"});
    }
  }
}

struct OgbPathFixture : OgbFixture {
  OgbPathFixture() {
    std::filesystem::remove_all(root);
    std::string path;
    for (int node = 0; node < 11; ++node) path += fmt::format("{},{}\n", node, node + 1);
    put("raw/edge", path);
    put("raw/num-node-list", "12\n");
    put("raw/num-edge-list", "11\n");
  }

  void put_pickle(const char* name) const {
    std::filesystem::create_directories(root / "split/target");
    save(root / "split/target" / name, "a pickle");
  }
};

TEST_CASE_FIXTURE(OgbPathFixture, "OGB's edge weights and edge features are kept") {
  const std::vector<float> weights{2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  put("raw/edge_weight", lines_of(weights));
  put("raw/edge-feat", lines_of(weights));
  run(root);
  CHECK((column<float>("weights") == weights));
  CHECK(said("edges from raw/edge.csv.gz; weights from raw/edge_weight.csv.gz"));
  CHECK((column<float>("edge_features") == weights));
  put("raw/edge_weight", "1\n");
  check_refused(root, {"edge_weight.csv.gz", "1 weights"});
}

TEST_CASE_FIXTURE(OgbPathFixture, "OGB's pickled splits are passed over for links, and stop an import of labels") {
  options.undirected = true;
  for (const char* const pickle : {"train.pt", "split_dict.pt"}) {
    std::filesystem::remove_all(root / "split");
    std::filesystem::remove(root / "raw/node-label.csv.gz");
    put_pickle(pickle);
    const ImportReport report = run(root);
    CHECK(report.nodes == 12);
    CHECK(report.edges == 22);
    CHECK(said(fmt::format("{} is a pickle", pickle)));
    put("raw/node-label", lines_of(Ids{0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1}));
    check_refused(root, {pickle, "torch.load", "train.csv"});
  }
  for (const auto& [name, ids] : {std::pair{"train.csv", "0\n1\n"}, {"valid.csv", "2\n"}, {"test.csv", "3\n"}})
    save(root / "split/target" / name, ids);
  CHECK(run(root).train == 2);
}

TEST_CASE_FIXTURE(OgbPathFixture, "ogbn-proteins and ogbn-products get their reverse edges, as from OGB's loader") {
  put("raw/node-label", lines_of(Ids(12)));
  for (const auto& [split, edges] : {std::pair{"species", 22U}, {"sales_ranking", 22U}, {"time", 11U}}) {
    std::filesystem::remove_all(root / "split");
    for (const char* const name : {"train", "valid", "test"}) put(fmt::format("split/{}/{}", split, name), "");
    CHECK(run(root).edges == edges);
  }
}

TEST_CASE_FIXTURE(OgbFixture, "a line of features may be longer than the reader's first buffer") {
  graph = SampleGraph::random(4, 3, 60'000);
  std::filesystem::remove_all(root);
  put_text_files();
  run(root);
  CHECK((column<float>("features") == graph.features));
}

TEST_CASE_FIXTURE(OgbFixture, "OGB in binary") {
  std::filesystem::create_directory(root / "raw");
  NumpyArrays data{{"edge_index", arrays["edge_index"]},
                   {"node_feat", arrays["x"]},
                   {"num_nodes_list", npy({9'001})},
                   {"num_edges_list", npy({9'000})}};
  save_npz(root / "raw/data.npz", data, {.deflate = true});
  save_npz(root / "raw/node-label.npz", {{"node_label", npy(graph.labels, {"<f4", {graph.nodes, 1}})}});
  CHECK(fingerprint_of(root) == expected);
  data["edge_weight"] = npy(Ids(9'000, 2));
  data["node_year"] = data.extract("node_feat").mapped();
  save_npz(root / "raw/data.npz", data);
  CHECK(run(root).nodes == 9'001);
  CHECK(open(store).weighted());
  CHECK(said("not used: raw/data.npz/node_year"));
  data["num_edges_list"] = npy({5});
  save_npz(root / "raw/data.npz", data);
  check_refused(root, {"num_edges_list says 5"});
  data["num_nodes_list"] = npy({9'000, 1});
  save_npz(root / "raw/data.npz", data);
  check_refused(root, {"several graphs"});
}

TEST_CASE_FIXTURE(ImportFixture, "Matrix Market") {
  const auto files = [&](const std::string& text, const char* name = "a.mtx") {
    return GraphFiles{{save(inputs / name, text)}, {save(inputs / "x.npy", npy({1, 2, 3}))}};
  };
  run(files("%%MatrixMarket matrix coordinate pattern general\n% A note\n3 3 2\n1 2\n  3\t 1 \n"));
  CHECK((stored_edges() == EdgePairs{{0, 2}, {1, 0}}));
  CHECK_FALSE(open(store).weighted());
  run(files(gzipped("%%MatrixMarket MATRIX Coordinate Real Symmetric\r\n3 3 2\r\n2 1 +5e-1\r\n3 3 1\r\n"), "a.mtx.gz"));
  CHECK((stored_edges() == EdgePairs{{0, 1}, {1, 0}, {2, 2}}));
  CHECK((column<float>("weights") == std::vector{0.5F, 0.5F, 1.0F}));

  CHECK(run(files("%%MatrixMarket matrix coordinate unsigned-integer general\n3 3 1\n1 2 1\n")).edges == 1);
  CHECK(run(inputs / "a.mtx").nodes == 3);

  const std::string banner = "%%MatrixMarket matrix coordinate pattern general\n";
  check_refused(files(banner + "3 3 1\n0 1\n"), {"a.mtx, line 3", "from 1 to 3"});
  check_refused(files(banner + "3 3 2\n1 1\n"), {"1 entries", "says 2"});
  check_refused(files(banner + "3 4 0\n"), {"a.mtx", "the features have 3 rows"});
  check_refused(files(banner), {"too few"});
  check_refused(files(banner + "3 3 9000000000\n"), {"too short for 9000000000 entries"});
  check_refused(files(banner + "4 4 0\n"), {"4 x 4", "3 rows"});
  for (const char* const text : {"1 2\n", "%%MatrixMarket matrix array pattern general\n"})
    check_refused(files(text), {"banner"});
}

TEST_CASE_FIXTURE(FilesFixture, "the GraphSAINT layout") {
  EdgePairs by_source;
  for (std::size_t i = 0; i < graph.sources.size(); ++i) by_source.emplace_back(graph.sources[i], graph.targets[i]);
  std::ranges::sort(by_source);
  Ids ends(graph.nodes + 1);
  Ids targets;
  for (const auto& [source, target] : by_source) {
    ++ends[static_cast<std::size_t>(source) + 1];
    targets.push_back(target);
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  const auto root = save_folder(inputs / "saint", {{"feats", arrays["x"]}});
  NumpyArrays matrix({{"indptr", npy(ends)},
                      {"indices", npy(targets)},
                      {"data", npy(Ids(targets.size(), 3), {"<f4"})},
                      {"shape", npy({9'001, 9'001})}});
  matrix["format"] = npy_header({"|S3", {}}) + "bsr";
  save_npz(root / "adj_full.npz", matrix);
  check_refused(root, {"tocsr"});
  matrix["format"] = npy_header({"|S3", {}}) + "csr";
  save_npz(root / "adj_full.npz", matrix);
  const auto list = [](const Ids& ids) { return lines_of(ids, ids.size(), ""); };
  save(root / "role.json",
       fmt::format(R"({{"te": [{}], "tr": [{}], "va": [{}]}})", list(graph.test), list(graph.train), list(graph.val)));
  std::string classes;
  for (std::size_t node = graph.nodes; node-- > 0;)
    classes += fmt::format("{}\"{}\": {}", classes.empty() ? "{" : ", ", node, graph.labels[node]);
  save(root / "class_map.json", classes + "}");
  options.memory = detail::least_import_bytes(graph.width);
  CHECK(fingerprint_of(root) == expected);

  save(root / "adj_train.npz", "");
  save(root / "class_map.json", R"({"2": 1.0, "0": -1})");
  CHECK(run(root).unlabelled == graph.nodes - 2);
  CHECK(std::ranges::equal(std::span<const std::int64_t>{stored_labels()}.first(3), Ids{0, -1, 2}));
  CHECK((label_names(open(store)) == std::vector<std::string>{"-1", "0", "1"}));
  CHECK(said("not used: adj_train.npz"));
  std::filesystem::rename(store, options.like = inputs / "first");
  save(root / "class_map.json", R"({"2": 1})");
  run(root);
  CHECK(stored_labels()[2] == 2);
  options.like.clear();
  save(root / "class_map.json", R"({"1": [1, 1, 0], "0": [0, 0, 1]})");
  CHECK(run(root).label_kind == LabelKind::flags);
  CHECK(std::ranges::equal(std::span<const float>{column<float>("targets")}.first(6), std::array{0, 0, 1, 1, 1, 0}));
  save(root / "class_map.json", "{\"" + std::string(5_MiB, 'x'));
  check_refused(root, {"longer than 4MiB"});
  for (const auto& [text, cause] : {std::pair{R"({"0": [0, 1], "1": 1})", "node 1 has 1 labels"},
                                    {R"({"0": [[0]]})", "a list under the key '0'"},
                                    {R"({"0": 1, "0": 2})", "twice"},
                                    {R"({"9001": 1})", "is no node"},
                                    {R"({"0": 1)", "not valid JSON"},
                                    {"[1]", "at its top"}}) {
    save(root / "class_map.json", text);
    check_refused(root, {"class_map.json", cause});
  }
}

TEST_CASE_FIXTURE(FilesFixture, "the Reddit layout") {
  Ids types(graph.nodes);
  for (const auto& [ids, code] : {std::pair{graph.train, 1}, {graph.val, 2}, {graph.test, 3}}) {
    for (const std::int64_t node : ids) types[static_cast<std::size_t>(node)] = code;
  }
  const auto raw = save_folder(inputs / "reddit/raw", {});
  save_npz(raw / "reddit_data.npz", {{"feature", npy(graph.features, {"<f8", {graph.nodes, graph.width}})},
                                     {"label", npy(graph.labels, {"<i4"})},
                                     {"node_types", npy(types, {"<i4"})}});
  check_refused(raw, {"reddit_graph.npz"});
  NumpyArrays matrix{
      {"row", npy(graph.sources, {"<i4"})}, {"col", npy(graph.targets, {"<i4"})}, {"shape", npy({9'001, 9'001})}};
  save_npz(raw / "reddit_graph.npz", matrix, {.deflate = true});
  CHECK(fingerprint_of(raw) == expected);
  CHECK(fingerprint_of(inputs / "reddit") == expected);
  CHECK(fingerprint_of(raw / "reddit_data.npz") == expected);

  for (const char* const name : {"row", "col"}) {
    std::string bytes = contents_of(save_npz(raw / "reddit_graph.npz", matrix));
    bytes[bytes.find(matrix[name]) + 200] ^= 1;
    save(raw / "reddit_graph.npz", bytes);
    check_refused(raw, {name, "CRC"});
  }
  matrix["col"] = npy(Ids{1, 2});
  save_npz(raw / "reddit_graph.npz", matrix);
  check_refused(raw, {"col", "a target for each source"});
  matrix["col"] = matrix["row"];
  matrix["shape"] = npy({10, 10});
  save_npz(raw / "reddit_graph.npz", matrix);
  check_refused(raw, {"10 x 10"});
}

TEST_CASE_FIXTURE(FilesFixture, "the IGB layout, with headers and without") {
  graph = SampleGraph::random(101, 300, 1024);
  arrays = plain_arrays(graph);
  graph.train = graph.val = graph.test = {};
  expected = fingerprint_of(graph.spans());  // With a drawn split.
  const auto root = inputs / "igb";
  save_folder(root / "processed/paper__cites__paper", {{"edge_index", edge_npy(graph, "<i8", true)}});
  const std::string labels = npy(graph.labels, {"<f4"});
  const std::string other = npy(Ids(graph.nodes), {"<f4"});
  for (const std::size_t header : {0U, 128U}) {
    save_folder(root / "processed/paper", {{"node_feat", arrays["x"].substr(header)},
                                           {"node_label_19", labels.substr(header)},
                                           {"node_label_2K", other.substr(header)}});
    CHECK(fingerprint_of(root) == expected);
    CHECK(said("not used: processed/paper/node_label_2K.npy"));
  }
  save_folder(root / "processed/paper", {{"node_feat", arrays["x"].substr(128)}, {"node_label_2K", labels}});
  CHECK(fingerprint_of(root / "processed") == expected);
  save(root / "processed/paper/node_feat.npy", arrays["x"].substr(128, 101 * 512 * 4));
  check_refused(root, {"node_feat.npy", "1024 float32 for each node"});
}

}  // namespace
}  // namespace capsule::test
