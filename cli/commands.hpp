// The commands, and the arguments that a Program gathers for them.
#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/io/import/options.hpp>
#include <capsule/load/options.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/presets.hpp>
#include <capsule/pretrain/options.hpp>
#include <capsule/train/leak_check.hpp>

#include "console.hpp"

namespace cli {

class RunFolder;

struct ImportArguments {
  std::vector<std::string> paths;  // SOURCE STORE, or STORE alone after --edges or --adjacency.
  capsule::GraphFiles files;
  capsule::ImportOptions options{.whole_process = true};

  [[nodiscard]] bool names_files() const { return !files.edges.empty() || !files.adjacency.empty(); }
};

/// In the order of capsule::ModelKind, capsule::Norm and capsule::Reduce.
inline constexpr std::array model_names{"sage", "gcn",    "gat",  "gatv2", "gin",  "dcrnn", "unignn",   "scn",
                                        "cwn",  "mdgmix", "gine", "rgcn",  "rgat", "pna",   "lightgcn", "embedding"};
inline constexpr std::array norm_names{"none", "layer", "batch"};
inline constexpr std::array reduce_names{"sum", "mean", "max"};

using capsule::detail::name_of;
inline std::string_view name_of(capsule::ModelKind kind) { return model_names.at(static_cast<std::size_t>(kind)); }
inline std::string_view name_of(capsule::Norm norm) { return norm_names.at(static_cast<std::size_t>(norm)); }
inline std::string_view name_of(capsule::Reduce reduce) { return reduce_names.at(static_cast<std::size_t>(reduce)); }

inline bool is_on_cells(const capsule::StockModel& model) { return model.lifting().lift != nullptr; }

/// How a store is read, and on what.
struct MachineArguments {
  std::string storage = "auto";
  std::string device = "auto";
  bool nccl = true;
  capsule::Options options{.whole_process = true};
  bool has_earlier_device_memory = false;  // It was not given, and is what the run that is resumed chose.
};

/// In the order of capsule::AnyMethod.
inline constexpr std::array method_names{"capsule", "cluster", "exact", "delayed"};
/// In the order of capsule::Placement.
inline constexpr std::array<const char*, 5> placement_names{"auto", "device", "ram", "disk", "recompute"};

struct PartitionerArguments {
  std::string name = "label-propagation";
  std::filesystem::path embeddings{};
};

struct PartitionArguments {
  std::string store;
  std::filesystem::path out;
  std::size_t parts = 0;
  PartitionerArguments partitioner;
  bool force = false;
  capsule::PartitionOptions options{.whole_process = true};
};

struct TrainArguments {
  std::string store{};
  std::string run{};
  std::string from{};
  capsule::StockModel model{};
  capsule::Reduce pool = capsule::Reduce::sum;  // These two reach the model only if the store has use for them.
  std::size_t horizon = capsule::Dcrnn{}.horizon;
  std::string method = "capsule";
  PartitionerArguments partitioner{};
  std::string pruner = "importance";
  std::string order = "hamiltonian";
  std::string placement = "auto";
  std::string step = "part";
  bool separate_labelled = false;
  std::string optimizer = "adam";
  std::string schedule = "constant";
  std::string positive{};
  float warmup = 0;
  std::size_t epochs = 20;  // Unless it is given, the least that the library chooses.
  bool resume = false;
  bool dry_run = false;
  bool force = false;
  double checkpoint_seconds = 10;
  MachineArguments machine{};
  std::set<std::string, std::less<>> given{};  // The flags, since some defaults depend on the store.
};

struct PredictArguments {
  std::string run{};
  std::string out{};
  std::string split{};
  std::string nodes{};
  std::string pairs{};
  std::string store{};
  std::string at{};
  std::string relation{};
  std::size_t top = 0;
  capsule::TableOptions table{};  // Of the pairs.
  bool embeddings = false;
  bool force = false;
  MachineArguments machine{};
  capsule::TableSink sink{};  // If it is set, `out` is not written.
};

struct CheckArguments {
  PredictArguments model;  // Its run, store and machine.
  capsule::LeakOptions trials;
};

struct PretrainArguments {
  std::vector<std::string> stores;
  std::string run;
  capsule::PretrainOptions mixing;
  MachineArguments machine;
};

struct AdaptArguments {
  std::string run;
  std::string store;
  std::string out;
  capsule::AdaptOptions prompting;
  bool force = false;
  MachineArguments machine;
};

Report run_import(ImportArguments arguments, Console& console);
/// From a run's settings, as TOML.
TrainArguments parse_settings(std::string_view toml, const std::string& name);
/// The nodes that --nodes lists by the user's ids, or else the two ends of each of --pairs. The budget loses what a
/// reader leaves resident.
std::vector<capsule::NodeId> read_nodes(const capsule::Graph& graph, const PredictArguments& arguments,
                                        capsule::Options& options);
capsule::AnyStorage storage_named(std::string_view name);
capsule::AnyPartitioner partitioner_named(const PartitionerArguments& arguments);
Report run_partition(const PartitionArguments& arguments, Console& console);
Report run_reorder(const PartitionArguments& arguments, Console& console);
Report run_update(ImportArguments arguments, std::filesystem::path assignment, Console& console);
Report run_info(const std::string& store);
std::string schema_of_store(const std::string& store);
Report run_verify(const std::string& store, Console& console);
Report run_plan(const TrainArguments& arguments, Console& console);
Report run_train(const TrainArguments& given, Console& console);
Report run_predict(const PredictArguments& arguments, Console& console);
/// Where the store that it was trained on is now.
std::string store_of_run(const std::string& run, Console& console);
/// If the check fails, its report ends with "error".
Report run_check(const CheckArguments& arguments, Console& console);
/// Makes `run` a run with these weights, which were found in another way than by training.
void save_as_run(const capsule::Graph& graph, const TrainArguments& arguments, std::span<const float> weights,
                 RunFolder& run);
Report run_pretrain(PretrainArguments arguments, Console& console);
Report run_adapt(const AdaptArguments& arguments, Console& console);

}  // namespace cli
