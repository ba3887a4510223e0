// Every form of a file must give the store that the same graph gives from memory.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/io/readers.hpp>

#include "io/files_fixture.hpp"
#include "support/errors.hpp"
#include "support/numpy_files.hpp"
#include "support/real_data.hpp"

namespace capsule::test {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

TEST_CASE_FIXTURE(FilesFixture, "the type, byte order and array order of the files do not change the store") {
  struct Form {
    const char* ids;
    const char* features;
    const char* labels;
    bool as_pairs;
    bool fortran;
  };
  for (const Form& form : {Form{"<i8", "<f4", "<i8", false, false}, Form{"<i4", "<f8", "|i1", true, false},
                           Form{">i8", ">f4", ">f4", false, true}, Form{">u2", ">f2", "|u1", true, true},
                           Form{"<f8", "<f2", "<f2", false, false}, Form{"<u8", ">f8", ">i2", true, true}}) {
    INFO(std::string{form.ids});
    arrays["edge_index"] = edge_npy(graph, form.ids, form.as_pairs, form.fortran);
    arrays["x"] = npy(graph.features, {form.features, {graph.nodes, graph.width}, form.fortran});
    arrays["y"] = npy(graph.labels, {form.labels, {graph.nodes, 1}, form.fortran});
    arrays["train_idx"] = npy(graph.train, {form.ids});
    check_every_container();
  }
}

TEST_CASE("float16 is read exactly") {
  const auto value = [](std::uint16_t bits) { return detail::Float16{bits}.value(); };
  CHECK(value(0x0001) == 0x1p-24F);
  CHECK(value(0x83FF) == -1023 * 0x1p-24F);
  CHECK(value(0x0400) == 0x1p-14F);
  CHECK(value(0x7BFF) == 65504);
  CHECK(value(0xFC00) == -std::numeric_limits<float>::infinity());
  CHECK(std::isnan(value(0x7E00)));
}

TEST_CASE("a float becomes the nearest float16, and the even one on a tie") {
  const auto bits_of = [](float value) { return detail::Float16::of(value).bits; };
  int wrong = 0;
  for (std::uint16_t bits = 0; bits < 0x7BFF; ++bits) {
    const float low = detail::Float16{bits}.value();
    const float middle = (low + detail::Float16{static_cast<std::uint16_t>(bits + 1)}.value()) / 2;
    wrong += bits_of(low) != bits || bits_of(-low) != (bits | 0x8000) || bits_of(middle) != bits + bits % 2 ||
             bits_of(std::nextafter(middle, 0.0F)) != bits || bits_of(std::nextafter(middle, 1e9F)) != bits + 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE_FIXTURE(FilesFixture, "arrays have other names too, and unknown ones are never opened") {
  rename("edge_index", "edges");
  rename("x", "node_features");
  rename("y", "node_labels");
  rename("val_idx", "valid_idx");
  arrays["metadata"] = npy_header({"|O", {1}}) + "a pickle";
  check_every_container();
  CHECK(
      said("graph.npz: edges from edges; features from node_features; labels from node_labels; splits from "
           "train_idx, valid_idx, test_idx"));
  CHECK(said("graph.npz: not used: metadata"));
  CHECK(fingerprint_of(inputs.path()) == expected);  // A folder stands for its one .npz.
  CHECK(run(folder()).traffic.bytes_read > arrays["edges"].size() + arrays["node_features"].size());
}

TEST_CASE_FIXTURE(FilesFixture, "a part under another usual name is read, and one under an odd name stops the import") {
  rename("x", "features");
  rename("y", "labels");
  rename("train_idx", "idx_train");
  rename("val_idx", "val");
  arrays.erase("test_idx");
  arrays["test"] = npy(mask_of(graph.test, graph.nodes));
  CHECK(fingerprint_of(npz()) == expected);

  arrays["label_counts"] = npy({1, 2});
  arrays["edge_label"] = npy(Ids(graph.nodes));
  rename("labels", "topic_labels");
  check_refused(npz(), {"topic_labels.npy in", "seems to hold labels", "call it y"});
  arrays.erase("topic_labels");
  CHECK(run(npz()).unlabelled == graph.nodes);
  CHECK(said("not used: edge_label, label_counts"));

  arrays = plain_arrays(graph);
  for (const std::string split : {"train", "val", "test"}) rename(split + "_idx", split + "_20");
  check_refused(folder(), {"train_20.npy seems to hold splits"});
  rename("x", "paper_feat");
  check_refused(folder(), {"paper_feat.npy seems to hold features"});
}

TEST_CASE_FIXTURE(FilesFixture, "splits may be masks, or a row or column of a table of masks") {
  SUBCASE("masks") {
    replace_splits("_mask", [](const Ids& mask) { return npy(mask, {"|b1"}); });
    check_every_container();
    options.split_index = 1;
    check_refused(folder(), {"`ImportOptions::split_index` is 1", "no table"});
  }
  SUBCASE("tables") {
    for (const bool by_rows : {true, false}) {
      for (const bool fortran : {false, true}) {
        replace_splits("_masks", [&](const Ids& mask) {
          Ids table(3 * graph.nodes, 1);
          for (std::size_t v = 0; v < graph.nodes; ++v) table[by_rows ? graph.nodes + v : 3 * v + 1] = mask[v];
          return npy(table, {"|b1", {by_rows ? 3 : graph.nodes, by_rows ? graph.nodes : 3}, fortran});
        });
        options.split_index = 1;
        check_every_container();
      }
    }
    options.split_index = 3;
    check_refused(folder(), {"train_masks.npy holds 3 splits"});
  }
}

TEST_CASE_FIXTURE(FilesFixture, "offsets past 4 GiB are read") {
  CHECK(fingerprint_of(npz({.deflate = true, .hole_bytes = 5_GiB})) == expected);

  options.split_index = 5_GiB / graph.nodes;
  arrays.erase("train_idx");
  const auto source = folder();
  std::ofstream table{source / "train_masks.npy", std::ios::binary};
  table << npy_header({"|b1", {options.split_index + 1, graph.nodes}});
  table.seekp(static_cast<std::streamoff>(options.split_index * graph.nodes), std::ios::cur);
  for (const std::int64_t flag : mask_of(graph.train, graph.nodes)) table.put(static_cast<char>(flag));
  table.close();
  CHECK(fingerprint_of(source) == expected);
}

TEST_CASE_FIXTURE(FilesFixture, "Fortran-order features larger than memory stream out of a deflated zip" *
                                    doctest::test_suite("sweep")) {
  for (const std::size_t width : {30U, 200'000U}) {
    graph = SampleGraph::random(800'000 / width, 100, width);
    arrays = plain_arrays(graph);
    arrays["x"] = npy(graph.features, {"<f4", {graph.nodes, width}, true});
    options.memory = detail::least_import_bytes(width);
    run(npz({.deflate = true}));
    CHECK((column<float>("features") == graph.features));
  }
}

TEST_CASE_FIXTURE(FilesFixture, "the smallest arrays") {
  arrays = {{"edge_index", npy({0, 1, 2, 0}, {"<i8", {2, 2}})},
            {"x", npy({1, 0, 1, 1}, {"|b1"})},
            {"y", npy({1, not_a_number, -1, 0}, {"<f4"})}};
  CHECK(run(folder()).classes == 2);
  CHECK((stored_edges() == EdgePairs{{0, 1}, {2, 0}}));  // (2, 2) is (2, E).
  CHECK((stored_labels() == Ids{1, -1, -1, 0}));
  CHECK((column<float>("features") == std::vector<float>{1, 0, 1, 1}));

  for (const auto& shape : std::vector<std::vector<std::size_t>>{{2, 0}, {0, 2}, {0}}) {
    arrays["edge_index"] = npy({}, {"<i8", shape});
    CHECK(run(folder()).edges == 0);
    CHECK(run(npz({.deflate = true})).nodes == 4);
  }
  arrays["train_mask"] = npy({0, 0, 0, 0}, {"|b1"});
  CHECK_FALSE(run(folder()).split_drawn);
  arrays.erase("y");
  CHECK(run(folder()).unlabelled == 4);
}

TEST_CASE_FIXTURE(FilesFixture, "files may be named one by one") {
  const auto source = folder();
  GraphFiles files{{source / "edge_index.npy"}, {source / "x.npy"}, {source / "y.npy"}, {source}};
  CHECK(fingerprint_of(files) == expected);
  files.splits = {npz()};
  CHECK(fingerprint_of(files) == expected);

  Ids codes(graph.nodes, -1);
  std::int64_t code = 0;
  for (const Ids* const split : {&graph.train, &graph.val, &graph.test}) {
    for (const std::int64_t node : *split) codes[static_cast<std::size_t>(node)] = code;
    ++code;
  }
  files.splits = {save(inputs / "codes.npy", npy(codes, {"|i1"}))};
  CHECK(fingerprint_of(files) == expected);
  codes[8'200] = 3;
  save(files.splits[0], npy(codes));
  check_refused(files, {"codes.npy: node 8200 has the value 3", "2 (test)"});
  save(files.splits[0], npy(mask_of(graph.train, graph.nodes), {"|b1"}));
  check_refused(files, {"codes.npy is a mask"});
  files.splits = {save_npz(inputs / "other.npz", {{"training", npy({1})}})};
  check_refused(files, {"other.npz has no splits", "training"});

  files.splits.clear();
  CHECK(run(files).split_drawn);
  files.labels = {npz()};
  check_refused(files, {"graph.npz", "one array is needed"});
}

TEST_CASE_FIXTURE(FilesFixture, "a wrong array is refused with its name, the cause and a remedy") {
  const auto check_array = [&](const std::string& name, const std::string& bytes, std::string_view cause) {
    NumpyArrays changed = arrays;
    changed.erase(name == "train_mask" ? "train_idx" : name);
    changed[name] = bytes;
    check_refused(save_folder(inputs / "graph", changed), {name + ".npy", cause, "; "});
  };
  check_array("edge_index", npy(Ids(9), {"<i8", {3, 3}}), "(2, edges) or (edges, 2)");
  check_array("edge_index", npy({0, 1, 2, 3, 9'001, 5}, {"<i8", {2, 3}}), "edge 1 names node 9001");
  check_array("edge_index", npy({0, not_a_number}, {"<f4", {2, 1}}), "not an integer");
  check_array("x", npy(Ids(8), {"<f4", {2, 2, 2}}), "the shape (2, 2, 2)");
  check_array("x", npy(std::vector<double>(graph.nodes, 1e300), {"<f8"}), "row 0, column 0 is inf");
  check_array("x", npy_header({"<f4", {1'000'000'000, 1'000}}), "cut short");
  check_array("x", npy_header({"<f4", {1ULL << 40U, 1ULL << 40U}}), "header is not valid");
  check_array("x", arrays["x"].substr(0, 50), "cut short");
  check_array("x", arrays["x"].substr(0, arrays["x"].size() - 1), "cut short");
  check_array("x", "1.5,2.5\n3.5,4.5\n", "not a NumPy array");
  check_array("y", npy({0, 1}), "it must be (9001)");
  check_array("y", npy(Ids(2 * graph.nodes), {"<i8", {2, graph.nodes}}), "a label for each node");
  check_array("edge_weight", npy({1, 2}), "a weight for each edge");
  options.label_kind = LabelKind::classes;
  check_array("y", npy(std::vector<double>(graph.nodes, 0.5), {"<f4"}), "0.5, which is not an integer");
  check_array("y", npy(Ids(graph.nodes, -1), {"<u8"}), "highest allowed");
  check_array("y", npy_header({"|O", {graph.nodes}}), "plain numbers");
  check_array("y", npy_header({"<U8", {graph.nodes}}), "plain numbers");
  check_array("train_mask", npy({1, 0}, {"|b1"}), "a flag for each node");
  check_array("train_mask", npy(Ids(graph.nodes, 2)), "only 0 and 1");

  check_refused(inputs / "absent.npz", {"absent.npz", "check the path"});
  check_refused(folder() / "x.npy", {"single array", "GraphFiles::features"});

  arrays.clear();
  check_refused(npz(), {"graph.npz has no edges"});
  check_refused(folder(), {"no .npy or .npz", "GraphFiles::edges"});
}

TEST_CASE_FIXTURE(FilesFixture, "a zip that is cut short or has a flipped bit never gives another store" *
                                    doctest::test_suite("sweep")) {
  graph = SampleGraph::random(8, 6, 2);
  arrays = plain_arrays(graph);
  expected = fingerprint_of(graph.spans());
  options.threads = 1;
  for (const NpzForm& form : {NpzForm{.deflate = false}, NpzForm{.deflate = true, .hole_bytes = 4}}) {
    const auto path = npz(form);
    const std::string whole = contents_of(path);
    check_refused(save(path, whole.substr(0, whole.size() / 2)), {"graph.npz is cut short"});
    for (std::size_t at = 0; at < whole.size(); at += 13) {
      std::string bytes = whole;
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << (at % 8)));
      const std::string message = error_of([&] { return run(save(path, bytes)); });
      INFO("byte ", at, ": ", message);
      // No checksum covers an array's name, but one that has become another is listed.
      const std::size_t name = whole.rfind("PK\3\4", at) + 26;  // Its length comes first.
      const bool is_renamed = at >= name && at < whole.find(".npy", name) + 4 && said("not used");
      CHECK((message.empty() ? open(store).fingerprint() == expected || is_renamed : contains(message, "graph.npz")));
    }
  }
}

TEST_CASE_FIXTURE(FilesFixture, "the gnn-benchmark layout") {
  const SampleGraph wanted{.nodes = 3,
                           .width = 2,
                           .sources = {0, 0, 2},
                           .targets = {2, 1, 1},
                           .features = {1.5, 2, 0, 0, 0, 7},
                           .labels = {1, 0, 1}};
  expected = fingerprint_of(wanted.spans());
  arrays = {{"adj_shape", npy({3, 3})},
            {"adj_indptr", npy({0, 2, 2, 3}, {"<i4"})},
            {"adj_indices", npy({2, 1, 1}, {"<i4"})},
            {"adj_data", npy({1, 1, 1}, {"<f4"})},
            {"attr_shape", npy({3, 2})},
            {"attr_indptr", npy({0, 2, 2, 4}, {"<i4"})},
            {"attr_indices", npy({1, 0, 1, 1}, {"<i4"})},
            {"attr_data", npy({2, 1.5, 3, 4}, {"<f8"})},
            {"labels", npy(wanted.labels, {"|i1"})},
            {"class_names", npy_header({"<U1", {2}}) + "a...b..."}};

  SUBCASE("sparse attributes, whose repeated entries add up") {
    check_every_container();
    CHECK_FALSE(open(store).weighted());
  }
  SUBCASE("dotted names") {
    for (const char* const matrix : {"adj", "attr"}) {
      for (const char* const part : {"shape", "indptr", "indices", "data"}) {
        rename(fmt::format("{}_{}", matrix, part), fmt::format("{}_matrix.{}", matrix, part));
      }
    }
    check_every_container();
  }
  SUBCASE("dense attributes, and weights") {
    std::erase_if(arrays, [](const auto& array) { return array.first.starts_with("attr"); });
    CHECK(run(npz()).feature_width == detail::DegreeFeatures{}.size());
    arrays["attr_matrix"] = npy(wanted.features, {"<f4", {3, 2}});
    check_every_container();
    arrays["adj_data"] = npy({1, 0.5, 1}, {"<f4"});
    run(npz());
    CHECK(std::ranges::count(column<float>("weights"), 0.5F) == 1);
  }
  SUBCASE("matrices that contradict themselves") {
    const auto check_array = [&](const std::string& name, const std::vector<double>& values, std::string_view cause) {
      NumpyArrays changed = arrays;
      changed[name] = npy(values);
      check_refused(save_npz(inputs / "graph.npz", changed), {"graph.npz", cause});
    };
    check_array("adj_indptr", {0, 2, 1, 3}, "does not rise from 0 to 3");
    check_array("adj_indptr", {1, 2, 2, 3}, "does not rise");
    check_array("adj_indptr", {0, 2, 2, 2}, "does not rise");
    check_array("adj_indptr", {0, 2, 2, 4}, "does not rise");
    check_array("adj_indptr", {0, 3}, "it must be (4)");
    check_array("adj_shape", {3, 4}, "3 x 4");
    check_array("attr_shape", {3, -2}, "negative");
    check_array("attr_indices", {1, 0, 2, 1}, "row 2 names column 2");
    check_array("attr_data", {1}, "a value for each index");
    arrays.erase("adj_shape");
    check_refused(npz(), {"no adj_shape"});
  }
}

TEST_CASE_FIXTURE(ImportFixture, "real data sets have their published counts" * doctest::test_suite("slow")) {
  struct Known {
    const char* file;
    std::size_t nodes, rows, pairs, self_loops, width, classes, train, val, test;
  };
  for (const Known& known : {Known{"cora/cora.npz", 2'708, 10'556, 5'278, 0, 1'433, 7, 140, 500, 1'000},
                             Known{"citeseer/citeseer.npz", 3'327, 9'104, 4'552, 0, 3'703, 6, 120, 500, 1'000},
                             Known{"citeseer_gnnbench", 3'312, 4'715, 4'536, 124, 3'703, 6, 1'987, 663, 662},
                             Known{"cora_ml", 2'995, 8'416, 8'158, 0, 2'879, 7, 1'797, 599, 599},
                             Known{"amazon_photo", 7'650, 143'663, 119'081, 1, 745, 8, 4'590, 1'530, 1'530},
                             Known{"pubmed", 19'717, 88'648, 44'324, 0, 16, 3, 60, 500, 1'000},
                             Known{"cora_raw", 2'708, 5'429, 5'278, 0, 1'433, 7, 1'625, 541, 542},
                             Known{"chameleon", 2'277, 36'101, 31'371, 50, 3'132, 0, 1'366, 456, 455},
                             Known{"facebook", 22'470, 171'002, 170'823, 179, 4'714, 4, 13'482, 4'494, 4'494},
                             Known{"minesweeper", 10'000, 39'402, 39'402, 0, 7, 2, 5'000, 2'500, 2'500}}) {
    const auto source = real_data(known.file);
    if (!source) return;
    INFO(source->string());
    options.undirected = false;
    const ImportReport report = run(*source);
    CHECK(report.nodes == known.nodes);
    CHECK(report.edges == known.rows);
    CHECK(report.self_loops == known.self_loops);
    CHECK(report.feature_width == known.width);
    CHECK(report.classes == known.classes);
    CHECK((std::array{report.train, report.val, report.test} == std::array{known.train, known.val, known.test}));
    CHECK(report.one_directional == (known.rows != 2 * known.pairs));
    options.undirected = true;
    CHECK(run(*source).edges == 2 * known.pairs);
  }
}

}  // namespace
}  // namespace capsule::test
