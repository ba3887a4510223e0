// libFuzzer targets, one for each parser of ours; CAPSULE_FUZZ names one. Any input must be read or refused with an
// Error: another exception, a sanitizer's finding, a hang or a flood of memory is a fault.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/io/arrays/matrix_market.hpp>
#include <capsule/io/readers.hpp>

#include "support/archives.hpp"
#include "support/numpy_files.hpp"
#include "support/scratch_folder.hpp"

namespace capsule::test {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

/// Reads every part, and writes no store. A few bytes may rightly claim a huge graph, which is left unread.
void drain(const Dataset& dataset) {
  const GraphOutline& outline = dataset.outline;
  if (outline.nodes > 4096 || outline.feature_width > 4096 || outline.label_width > 4096) return;
  dataset.read_edges({[](auto&&...) {}});
  dataset.read_features([](auto) {});
  dataset.read_labels({[](auto) {}});
  dataset.read_splits([](auto...) {});
  dataset.read_ids([](auto) {});
  dataset.read_graph_sizes([](auto) {});
}

struct Trial {
  const ScratchFolder& folder;
  std::string input;
  Importer importer{folder / "store", {.memory = 3_MiB, .threads = 1, .missing = 0.0F}};

  [[nodiscard]] fs::path file(const char* name) const { return save(folder / name, input); }
  void read(const GraphFiles& files) { drain(FileSet{files, importer}); }
};

/// A form feed ends the edges, and others the features and the labels; then come the splits.
void fuzz_tables(Trial& trial) {
  GraphFiles files;
  std::string_view rest = trial.input;
  for (const auto& [part, name] : {std::pair{&files.edges, "e.csv"},
                                   {&files.features, "f.csv"},
                                   {&files.labels, "l.csv"},
                                   {&files.splits, "s.csv"}}) {
    const std::string_view text = rest.substr(0, rest.find('\f'));
    if (!text.empty()) *part = {save(trial.folder / name, std::string{text})};
    rest.remove_prefix(std::min(rest.size(), text.size() + 1));
  }
  trial.read(files);
}

/// Form feeds part the files. One that is left empty is absent.
void fuzz_tu(Trial& trial) {
  const fs::path folder = trial.folder / "tu";
  fs::remove_all(folder);
  fs::create_directory(folder);
  std::string_view rest = trial.input;
  for (const char* const part :
       {"graph_indicator", "A", "graph_labels", "node_labels", "node_attributes", "graph_attributes"}) {
    const std::string_view text = rest.substr(0, rest.find('\f'));
    if (!text.empty()) save(folder / fmt::format("DS_{}.txt", part), std::string{text});
    rest.remove_prefix(std::min(rest.size(), text.size() + 1));
  }
  if (const auto dataset = find_tu({folder, 0, trial.importer.context()}, trial.importer)) drain(*dataset);
}

void fuzz_triples(Trial& trial) {
  try {
    // Spelled again from its cells, a triple must give the same, or one node would have two ids.
    const Triple triple{first_line(trial.input)};
    const std::string_view object = triple.cells().back();
    if (object.starts_with('"') && object.ends_with('"') &&
        Triple{fmt::format("<a> <b> {} .", object)}.cells().back() != object)
      std::abort();
  } catch (const RowFault&) {  // NOLINT(bugprone-empty-catch): a refusal.
  }
  trial.read({{trial.file("a.nt")}});
}

void fuzz_archive(Trial& trial) {
  const fs::path file = trial.file("a.tar");
  if (!Unpacked::is_needed_for(file)) return trial.read({{file}});
  Unpacked{file, trial.folder / "store", trial.importer.context()}.fill(trial.importer.context());
}

void fuzz_matrix(Trial& trial) {
  const SparseMatrix matrix = MatrixMarket::open(trial.file("a.mtx"), trial.importer.context());
  Dataset dataset{trial.importer.context()};
  dataset.set_edges(matrix_edges(matrix));
  dataset.set_features(matrix_features(matrix));
  drain(dataset);
}

void fuzz_cells(const std::string& cell) {
  static_cast<void>(DateParser::read(cell));
  try {
    for (const NumberStyle style : {NumberStyle{',', true}, {'.', true}, {}}) static_cast<void>(style.read(cell));
    const Id id = Id::in(cell);
    if (Id::in(id.spelled()).word != id.word) std::abort();  // Or predictions could not be looked up again.
  } catch (const RowFault&) {                                // NOLINT(bugprone-empty-catch): a refusal.
  }
  static_cast<void>(parse_size(cell));
}

/// The first byte picks the clock. A time must be spelled so that it reads the same.
void fuzz_times(std::string_view input) {
  const auto choice = static_cast<unsigned char>(input.empty() ? 0 : input.front());
  const Clock clock{choice % 2 == 0, choice / 2 % (Instant::most_digits + 1)};
  input.remove_prefix(input.empty() ? 0 : 1);
  if (input.starts_with('~')) return static_cast<void>(parse_duration(input.substr(1), clock, "it"));
  const Time time = parse_time(input, clock, "it");
  const std::string spelled = spell_time(time, clock);
  const bool is_date =
      spelled.size() <= 40 && spelled.find('-') == 4;  // A zone may move it out of the years 0 to 9999.
  if ((is_date || !clock.has_dates) && parse_time(spelled, clock, "it") != time) std::abort();
}

/// With the checksum put right, so that the fuzzer gets past it.
void fuzz_manifest(const Trial& trial) {
  const std::string body = "capsule store " + trial.input;
  save(trial.folder / "manifest", fmt::format("{}checksum {}\n", body, hash(body)));
  const Graph graph = open(trial.folder.path());
  static_cast<void>(graph.nodes() + graph.outputs() + label_names(graph).size() + encodings_of(graph).size());
}

/// What is read must be written so that it reads the same. No file is opened, since a path may lead anywhere.
void fuzz_schema(const std::string& input) {
  const SchemaFile file = SchemaReader{input, "/schema.toml"}.take();
  const std::string text = text_of(file);
  try {
    if (text_of(SchemaReader{text, "/schema.toml"}.take()) != text) std::abort();
  } catch (const Error&) {
    std::abort();
  }
  SchemaRules::check(following(file.schema, file.schema, file.places), file.places, true);
  SchemaRules::check(file.schema, file.places, false);
}

void fuzz(std::string_view target, const ScratchFolder& folder, const std::string& input) {
  if (target == "cells") return fuzz_cells(input);
  if (target == "times") return fuzz_times(input);
  if (target == "schema") return fuzz_schema(input);
  Trial trial{folder, input};
  const auto no_edges = [&] { return save(folder / "none.csv", "source,target\n"); };
  if (target == "tables") return fuzz_tables(trial);
  if (target == "triples") return fuzz_triples(trial);
  if (target == "tu") return fuzz_tu(trial);
  if (target == "npy") return trial.read({{trial.file("a.npy")}, {trial.file("a.npy")}, {trial.file("a.npy")}});
  if (target == "zip") return drain(ArrayDataset{{trial.file("a.npz"), 0, trial.importer.context()}}.find());
  if (target == "archive") return fuzz_archive(trial);
  if (target == "mtx") return fuzz_matrix(trial);
  if (target == "json") return trial.read({{no_edges()}, {trial.file("a.json")}});
  if (target == "manifest") return fuzz_manifest(trial);
  std::abort();
}

void write_seeds(const fs::path& folder) {
  const std::string pairs = npy({0, 1, 1, 0}, {"<i8", {2, 2}});
  const std::map<std::string, std::vector<std::string>> seeds{
      {"cells",
       {"(1.234,5 \u20AC)", "14 Mar 2020 6:00 PM", "2020-03-14T12:00:00.5+01:00", "7.0e+01", "1.5GiB", "7,e+7-"}},
      {"times",
       {"\x06"
        "2020-03-14T12:00:00.5+01:00",
        "\x02"
        "14 Mar 20 6:00 PM",
        "\x0B-1289241911.72836e+1", "\x04~1.5 days"}},
      {"tables",
       {"# src dst\n1 2\n2 3\n",
        "0,1\n#1,0\n\f,user_id,0,1\n0,1,.5,\"1,2\"\n1,0,2,3\n\fkind\na b\na b\n\fid,train,val\n0,1,0\n",
        gzipped("1,2\n"),
        std::string{"\xFF\xFE"
                    "1\0,\0"
                    "2\0",
                    8},
        std::string{"from;to;weight\r\na;\"b\";1,5\r\n\f"} +
            "Title\nid,x,c,d,split\na,1,u,3/14/20,train\nb,,v,,test\n\f" + "id,label\na,p\nb,q\n"}},
      {"tu", {"1\n1\n2\n\f1, 2\n2, 1\n\f-1\n1\n\f0, 3\n2, 3\n1, 4\n\f0.5\n1\n2\n", "1\n2\n\f1,1\n\f\f\f\f0.5, 1\n,\n"}},
      {"triples",
       {"<a> <b> \"x\\u00e9\\n\\uD83D\\uDE00\" .\n# c\n_:b.1 <p> <a\\U00000041>. # d\r\n",
        "<a> <b> \"1\"^^<int> .\n<a> <c> \"y\"@en-GB .\n"}},
      {"npy", {pairs, npy({0, 1, 1, 0}, {">f2", {2, 2}, true})}},
      {"mtx",
       {"%%MatrixMarket matrix coordinate real symmetric\n% c\n3 3 2\n2 1 0.5\n3 3 1\n",
        "%%MatrixMarket matrix array real general\n2 1\n1.5D+00\n0\n"}},
      {"archive",
       {packed({{"g/e.csv", "e\u0301,2\n"}, {"g/l", "->e.csv"}}, "pax"), packed({{"e.csv", "1,2\n"}}, "zip"),
        compressed("1,2\n", "xz", "compression-level=0")}},
      {"json", {R"({"a": [0, 3], "7": []})"}},
      {"manifest", {"1\nattribute classes \"2\"\ncolumn offsets u8 0 1 0 0\ncolumn label_names u1 0 1 0 0\n"}},
      {"schema",
       {R"(seed = 3
split = [0.5, 0.25, 0.25]
[nodes.account]
files = ["a.csv", 'day*.csv']  # Comment.
id = "account_id"
features = ["balance", "region:text"]
keys = { branch_id = "branch", "a b" = "account" }
missing = "mean"
normalize = "standard"
[nodes.branch]
[edges."pays \u00e9"]
files = """p/"""
source = { column = "sender", type = "account" }
target.column = 2
target.type = "account"
label = "is_fraud"
direction = "undirected"
relation = "kind"
separator = ";"
header = true
task = "regression"
)",
        "split_at = [2005-01-01, '2010-01-01 12:00']\nfrozen_at = 2010-01-01T00:00:00.5+01:00\n[nodes.a]\nfiles = 'a'\n"
        "keys = { up = 'a' }\ntime = 'up.date'\n[edges.e]\nfiles = 'e'\nsource.type = 'a'\ntarget.type = 'a'\n"
        "time_column = 3\n[examples]\nfiles = 'l'\nnode.type = 'a'\ntime = 'at'\nlabel = 'y'\n",
        "typed = false\ndataset = 'x.npz'\nmissing = -1e3\nfirst-id = 1\n",
        "[nodes.a]\ntrain = 't.npy'\n[edges.e]\nfiles = 'e'\nsource.type = 'a'\ntarget.type = 'a'\n[examples]\nfiles = "
        "'l'\nnode = { column = 1, type = 'a' }\nlabel = ['x', 2]\n"}},
      {"zip", {}}};
  for (const auto& [target, inputs] : seeds) {
    fs::create_directories(folder / target);
    for (const std::string& input : inputs) save(folder / target / std::to_string(hash(input)), input);
  }
  save_npz(folder / "zip/arrays", {{"edges", pairs}, {"x", pairs}, {"y", npy({0, 1})}, {"val_mask", npy({0, 1})}},
           {.hole_bytes = 4});
  save_npz(
      folder / "zip/sparse",
      {{"adj_indptr", npy({0, 1, 1})}, {"adj_indices", npy({1})}, {"adj_data", npy({2})}, {"adj_shape", npy({2, 2})}},
      {.deflate = true});
}

}  // namespace
}  // namespace capsule::test

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  if (const char* const corpus = std::getenv("CAPSULE_CORPUS")) capsule::test::write_seeds(corpus);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const capsule::test::ScratchFolder folder;
  static const char* const target = std::getenv("CAPSULE_FUZZ");
  try {
    capsule::test::fuzz(target == nullptr ? "tables" : target, folder, {reinterpret_cast<const char*>(data), size});
  } catch (const capsule::Error&) {  // NOLINT(bugprone-empty-catch): a refusal.
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
