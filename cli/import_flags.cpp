// The flags of the commands that read a user's files.
#include <algorithm>
#include <filesystem>
#include <string>

#include "flags.hpp"

namespace cli {
namespace {

Names<capsule::LabelKind> label_kinds() {
  using enum capsule::LabelKind;
  return {{"classification", classes}, {"regression", numbers}, {"multilabel", flags}};
}

template <class Columns>
CLI::Option* add_column(CLI::App& group, const std::string& flag, Columns& column, const std::string& help) {
  return group.add_option(flag, column, help)->type_name("COLUMN")->allow_extra_args(false);
}

void add_table_flags(CLI::App& group, capsule::TableOptions& table) {
  add_pair_flags(group, table);
  add_column(group, "--weight-column", table.weight_column, "An edge's weight, or none");
  add_column(group, "--time-column", table.time_column, "Its time: a date or a number");
  add_column(group, "--id-column", table.id_column, "A node's id; none if the rows are the nodes");
  add_column(group, "--label-column", table.label_columns, "Its label; several as a,b,c")->delimiter(',');
  add_column(group, "--split-column", table.split_column, "Its split");
  add_column(group, "--feature-columns", table.feature_columns,
             "As age,zip:text or '*,name:skip'; kinds: number, boolean, date, text, hash, list")
      ->delimiter(',');
  add_column(group, "--edge-feature-columns", table.edge_feature_columns,
             "Of the table of edges, likewise; none leaves out those of any source")
      ->delimiter(',');
  add_named(group, "--decimal", table.decimal, Names<char>{{"point", '.'}, {"comma", ','}}, "The decimal mark");
  add_named(group, "--dates", table.dates,
            Names<capsule::DateOrder>{{"dmy", capsule::DateOrder::day_first}, {"mdy", capsule::DateOrder::month_first}},
            "The order in 01/02/2024");
  group.add_option("--first-id", table.first_id, "The id of the first row of files that have no ids; default: 0")
      ->check(CLI::Range(0LL, 1LL << 62).description(""))
      ->type_name("N");
  group.add_option("--unlabelled", table.unlabelled, "A label that means none, such as unknown");
}

/// Those of both import and update.
void add_file_flags(CLI::App& command, ImportArguments& import) {
  capsule::ImportOptions& options = import.options;
  command.add_option("--edges", import.files.edges, "A table, an .npy or an .mtx; a table may be several files")
      ->type_name("FILE");
  command.add_option("--features", import.files.features, "A table, an .npy, or JSON lists")->type_name("FILE");
  command.add_option("--labels", import.files.labels, "A table or an .npy")->type_name("FILE");
  command.add_option("--splits", import.files.splits, "A table of train, val and test; an .npy; an .npz")
      ->type_name("FILE");
  command.add_option("--coordinates", import.files.coordinates, "Where each node is: a table or an .npy")
      ->type_name("FILE");
  add_table_flags(*command.add_option_group("Tables", "What is left out is told from the files"), options.table);
  command.add_option("--split", options.split, "Shares to draw where the source has no split; default: 0.6,0.2,0.2")
      ->delimiter(',');
  command.add_option("--split-at", options.split_at, "In place of shares: when validation begins, and the test")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("TIME,TIME");
  command.add_option("--frozen-at", options.frozen_at, "No example sees anything later")->type_name("TIME");
  command.add_option("--split-index", options.split_index, "Which split to take, where the source has several");
  command.add_option("--seed", options.seed, "Of the drawn split");
  const auto set_missing = [&options](const std::string& text) {
    options.missing_as_mean = text == "mean";
    if (!options.missing_as_mean && !CLI::detail::lexical_cast(text, options.missing.emplace())) {
      throw CLI::ValidationError{"--missing", "give a number, or mean"};
    }
  };
  command.add_option_function<std::string>("--missing", set_missing, "What fills empty, NaN and infinite features")
      ->type_name("NUMBER|mean");
  add_size(command, "--memory", options.memory, memory_help);
  add_count(command, "--threads", options.threads, "Default: one a core", 4096);
  command.add_option("--scratch", options.scratch, "Where temporary files go; default: beside STORE")->type_name("DIR");
}

/// A flag that takes several files also takes a STORE that follows them, which alone is not a file.
void find_store(ImportArguments& import) {
  capsule::GraphFiles& named = import.files;
  for (auto* files : {&named.coordinates, &named.series, &named.splits, &named.labels, &named.features,
                      &named.adjacency, &named.edges}) {
    if (!import.paths.empty() || files->size() < 2 || std::filesystem::is_regular_file(files->back())) continue;
    import.paths.push_back(files->back());
    files->pop_back();
  }
}

}  // namespace

void add_pair_flags(CLI::App& group, capsule::TableOptions& table) {
  add_column(group, "--source-column", table.source_column, "Where an edge starts: a heading, or a number from 1");
  add_column(group, "--target-column", table.target_column, "Where it ends");
  add_named(group, "--separator", table.separator,
            Names<char>{{"comma", ','}, {"semicolon", ';'}, {"tab", '\t'}, {"bar", '|'}, {"blank", ' '}},
            "Between cells");
  group.add_option("--encoding", table.encoding, "Of text files, such as cp1252; default: UTF-8")->type_name("NAME");
  auto* header = group.add_flag_callback("--header", [&table] { table.header = true; }, "Every table has one");
  group.add_flag_callback("--no-header", [&table] { table.header = false; }, "No table has one")->excludes(header);
}

void add_update_flags(CLI::App& command, ImportArguments& update, std::filesystem::path& assignment) {
  command.add_option("paths", update.paths, "STORE, and for a typed one perhaps a schema.toml of the new rows");
  add_file_flags(command, update);
  command.get_option("--edges")->description("New edges among old and new nodes: a table, or an .npy");
  command.get_option("--labels")->description("Of new nodes, or of old ones that have none: a table, or an .npy");
  command
      .add_option("--assignment", assignment, "An .npy of parts to keep up to date; default: STORE.parts.npy, if any")
      ->type_name("FILE");
  command.add_flag("--allow-repeats", update.options.allow_repeats,
                   "Add events even if many have the ends and the times of stored ones");
  command.callback([&update] {
    find_store(update);
    const capsule::GraphFiles& files = update.files;
    const bool names_files =
        files.edges.size() + files.features.size() + files.labels.size() + files.splits.size() != 0;
    if (update.paths.size() != (names_files ? 1 : 2) || (!names_files && !files.coordinates.empty()))
      throw CLI::ValidationError{"update takes STORE, and a schema or else --edges, --features, --labels or --splits"};
    if (!names_files && !update.paths.front().ends_with(".toml")) std::ranges::reverse(update.paths);  // STORE is last.
  });
}

void add_import_flags(CLI::App& command, ImportArguments& import) {
  capsule::ImportOptions& options = import.options;
  command.add_option("paths", import.paths,
                     "SOURCE STORE, where SOURCE may be a schema.toml; with --edges or --adjacency, STORE alone");
  add_file_flags(command, import);
  command
      .add_option("--adjacency", import.files.adjacency, "In place of --edges: a dense matrix, as a table or an .npy")
      ->excludes("--edges")
      ->type_name("FILE");
  command.add_option("--series", import.files.series, "A row for each time step and a column for each node, likewise")
      ->excludes("--features", "--labels", "--splits")
      ->type_name("FILE");
  auto* const source_type =
      command.add_option("--source-type", options.table.source_type, "What the edges' sources are, such as user");
  auto* const target_type = command.add_option("--target-type", options.table.target_type,
                                               "What their targets are, such as item; user 1 is then not item 1");
  source_type->needs(target_type)->type_name("NAME");
  target_type->needs(source_type)->type_name("NAME");
  add_column(command, "--relation-column", options.table.relation_column,
             "Each edge's relation, as in a knowledge graph");
  add_column(command, "--edge-label-column", options.table.edge_label_columns, "Each edge's label; several as a,b,c")
      ->delimiter(',');
  command.add_option("--val-edges", options.val_edges, "Links to validate on, in a file like that of the edges")
      ->allow_extra_args(false)
      ->type_name("FILE");
  command.add_option("--test-edges", options.test_edges, "Links to test on, likewise")
      ->allow_extra_args(false)
      ->type_name("FILE");
  command.add_option("--gap", options.gap, "A value of the series that means none, such as 0")->type_name("NUMBER");
  add_named(command, "--task", options.label_kind, label_kinds(), "What the labels are; default: told from them");
  command.add_flag("--undirected", options.undirected,
                   "Add reverse edges; drop repeats and self loops, unless edges have features or ids");
  command.add_flag("--edge-ids", options.edge_ids, "Keep every edge, with its row in the source");
  using capsule::FeatureLayout, capsule::FeatureType, capsule::Normalize;
  add_named(command, "--normalize", options.normalize,
            Names<Normalize>{{"none", Normalize::none}, {"standard", Normalize::standard}, {"rows", Normalize::rows}},
            "Scale each column to mean 0 and deviation 1, or each row to sum 1");
  add_named(command, "--feature-type", options.feature_type,
            Names<FeatureType>{
                {"float32", FeatureType::float32}, {"float16", FeatureType::float16}, {"int8", FeatureType::int8}},
            "How features are stored");
  add_named(command, "--feature-layout", options.feature_layout,
            Names<FeatureLayout>{
                {"auto", FeatureLayout::automatic}, {"dense", FeatureLayout::dense}, {"sparse", FeatureLayout::sparse}},
            "Store every value, or only those that are not zero");
  command.add_option("--like", options.like, "Import as this store was: its settings, features and classes")
      ->type_name("STORE");
  command.add_flag("--force", options.force, "Replace the store that is there");
  command.callback([&import, &command] {
    for (const std::string flag : {"--features", "--labels", "--splits", "--series", "--coordinates"}) {
      if (command.count(flag) != 0 && !import.names_files()) throw CLI::RequiresError{flag, "--edges or --adjacency"};
    }
    find_store(import);
    if (import.paths.size() == (import.names_files() ? 1 : 2)) return;
    throw CLI::ValidationError{"import takes SOURCE STORE, or --edges FILE and STORE"};
  });
}

}  // namespace cli
