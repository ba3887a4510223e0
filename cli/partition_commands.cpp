// capsule partition, capsule reorder, capsule update.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/embed_part.hpp>
#include <capsule/plan/partition.hpp>
#include <capsule/plan/partition/graclus.hpp>
#include <capsule/plan/partition/morton.hpp>
#include <capsule/plan/partition/spectral.hpp>
#include <capsule/plan/reorder.hpp>
#include <capsule/plan/update.hpp>

#ifdef CAPSULE_HAS_METIS
#include <capsule/plan/metis.hpp>
#endif

#include "commands.hpp"
#include "outputs.hpp"

namespace cli {
namespace {

using namespace capsule::literals;
using capsule::detail::PredictionFile;

std::filesystem::path usual_assignment(const capsule::Graph& graph) { return graph.path().string() + ".parts.npy"; }

/// It is opened first, so that a bad path is refused before the work.
class AssignmentFile {
 public:
  AssignmentFile(const capsule::Graph& graph, const std::filesystem::path& path)
      : graph_{&graph}, file_{path, PredictionFile::Form::parts, {}, capsule::detail::own_nodes(graph), 1} {}

  void write(std::span<const std::uint32_t> part_of) {
    capsule::detail::Context context{{1_MiB, false}, 1};
    capsule::detail::RowNames names{*graph_, context, 256_KiB};
    for (capsule::NodeId node = 0; node < part_of.size(); ++node) {
      const auto part = static_cast<float>(part_of[node]);
      file_.add(names, {&node, 1}, {&part, 1});
    }
    file_.publish();
  }

 private:
  const capsule::Graph* graph_;
  PredictionFile file_;
};

capsule::Partition read_assignment(const capsule::Graph& graph, const std::filesystem::path& path) {
  const capsule::detail::Array array = capsule::detail::open_npy(path);
  const std::size_t nodes = capsule::detail::own_nodes(graph);
  if (!array.is_vector() || array.size != nodes) {
    throw capsule::Error{fmt::format("{} does not have a part for each of the {} nodes", path.string(), nodes),
                         "run capsule partition again, or delete it"};
  }
  capsule::detail::Context context{{1_MiB, false}, 1};
  capsule::Partition partition;
  partition.part_of.reserve(nodes);
  capsule::detail::ArrayReader<std::int64_t>{array, context}.for_each_chunk([&](std::span<const std::int64_t> parts) {
    for (const std::int64_t part : parts) {
      if (part < 0 || std::cmp_greater_equal(part, capsule::detail::most_parts)) {
        throw capsule::Error{fmt::format("{}: element {} is {}", path.string(), partition.part_of.size(), part),
                             fmt::format("give parts from 0 to {}", capsule::detail::most_parts - 1)};
      }
      partition.part_of.push_back(static_cast<std::uint32_t>(part));
    }
  });
  partition.parts = std::ranges::max(partition.part_of) + 1;
  return partition;
}

capsule::Partition partition_as_asked(const capsule::Graph& graph, std::size_t parts, PartitionArguments arguments,
                                      Console& console) {
  arguments.options.monitor = console.monitor();
  return capsule::partition(graph, parts, partitioner_named(arguments.partitioner), arguments.options);
}

Report figures_of(const capsule::Partition& partition) {
  return {{"parts", partition.parts}, {"edge_cut", partition.edge_cut}, {"balance", partition.balance}};
}

Report finished(Report report, double seconds) {
  report.insert(report.end(), {{"seconds", seconds}, {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  return report;
}

}  // namespace

capsule::AnyPartitioner partitioner_named(const PartitionerArguments& arguments) {
  if ((arguments.name == "embedpart") == arguments.embeddings.empty()) {
    throw capsule::Error{"--partitioner embedpart and --embeddings go together",
                         "give both, with the file of capsule predict RUN --out FILE.npy; or neither"};
  }
  if (arguments.name == "embedpart") return capsule::EmbedPart{arguments.embeddings};
  if (arguments.name == "hash") return capsule::HashPartitioner{};
  if (arguments.name == "spectral") return capsule::Spectral{};
  if (arguments.name == "graclus") return capsule::Graclus{};
  if (arguments.name == "morton") return capsule::Morton{};
  if (arguments.name != "metis") return capsule::LabelPropagation{};
#ifdef CAPSULE_HAS_METIS
  return capsule::Metis{};
#else
  throw capsule::Error{"this capsule was built without METIS", "install METIS and build again"};
#endif
}

Report run_partition(const PartitionArguments& arguments, Console& console) {
  const capsule::Graph graph = capsule::open(arguments.store);
  const std::filesystem::path out = arguments.out.empty() ? usual_assignment(graph) : arguments.out;
  capsule::detail::refuse_inside_store(graph, out, "--out");
  if (!arguments.force)
    check_replaceable(out, "--out", PredictionFile::starts_as_parts, {arguments.partitioner.embeddings});
  if (graph.graphs() != 0)
    throw capsule::Error{graph.path().string() + " holds many graphs, which no edge joins", "train on it as it is"};
  AssignmentFile file{graph, out};
  const capsule::Partition partition = partition_as_asked(graph, arguments.parts, arguments, console);
  file.write(partition.part_of);
  Report report = figures_of(partition);
  report.emplace_back("out", out.string());
  return finished(std::move(report), partition.seconds);
}

Report run_reorder(const PartitionArguments& arguments, Console& console) {
  const capsule::detail::Stopwatch watch;
  const capsule::Graph graph = capsule::open(arguments.store);
  capsule::detail::require_no_times(graph, "reordered, since its rows are read in the order of time");
  capsule::detail::refuse_inside_store(graph, arguments.out, "the new store");
  const capsule::ImportOptions options{.memory = arguments.options.memory,
                                       .whole_process = true,
                                       .threads = arguments.options.threads,
                                       .force = arguments.force,
                                       .monitor = console.monitor()};
  static_cast<void>(capsule::detail::Importer{arguments.out, options});  // It refuses a bad path before the work.
  // A part's rows, at the width of a usual layer, then fit a processor's last cache.
  const std::size_t parts = arguments.parts != 0
                                ? arguments.parts
                                : std::min<std::size_t>(capsule::detail::own_nodes(graph) / 16384 + 1, 1024);
  capsule::Partition partition = partition_as_asked(graph, parts, arguments, console);
  Report report = figures_of(partition);
  capsule::reorder(graph, std::move(partition), arguments.out, options);
  report.emplace_back("out", arguments.out.string());
  return finished(std::move(report), watch.seconds());
}

Report run_update(ImportArguments arguments, std::filesystem::path assignment, Console& console) {
  const capsule::detail::Stopwatch watch;
  arguments.options.monitor = console.monitor();
  const std::string& store = arguments.paths.back();
  const capsule::Graph old = capsule::open(store);
  if (const auto usual = usual_assignment(old); assignment.empty() && std::filesystem::exists(usual)) {
    if (std::filesystem::last_write_time(usual) >= std::filesystem::last_write_time(old.path() / "manifest")) {
      assignment = usual;
    } else {
      console.note(usual.string() + " is older than the store, and is left as it is; --assignment would update it");
    }
  }
  std::optional<capsule::Partition> partition;
  if (!assignment.empty()) {
    partition = read_assignment(old, assignment);
    static_cast<void>(AssignmentFile{old, assignment});
  }
  capsule::Partition* const parts = partition ? &*partition : nullptr;
  const capsule::UpdateReport added = arguments.paths.size() == 2
                                          ? capsule::update(store, arguments.paths.front(), arguments.options, parts)
                                          : capsule::update(store, arguments.files, arguments.options, parts);
  Report report = run_info(store);
  report.insert(
      report.end(),
      {{"added_nodes", added.added_nodes}, {"added_edges", added.added_edges}, {"added_labels", added.added_labels}});
  if (partition) {
    const capsule::Graph grown = capsule::open(store);
    AssignmentFile{grown, assignment}.write(partition->part_of);
    std::ranges::copy(figures_of(*partition), std::back_inserter(report));
  }
  return finished(std::move(report), watch.seconds());
}

}  // namespace cli
