// capsule import, capsule info, capsule verify.
#include <fmt/core.h>

#include <capsule/graph/graph.hpp>
#include <capsule/graph/verify.hpp>
#include <capsule/io/readers.hpp>

#include "commands.hpp"

namespace cli {

Report run_info(const std::string& store) {
  const capsule::Graph graph = capsule::open(store);
  return {{"nodes", graph.nodes()},
          {"edges", graph.edges()},
          {"feature_width", graph.feature_width()},
          {"classes", graph.classes()},
          {"train", graph.size(capsule::Split::train)},
          {"val", graph.size(capsule::Split::val)},
          {"test", graph.size(capsule::Split::test)},
          {"store_bytes", graph.bytes()},
          {"fingerprint", fmt::format("{:016x}", graph.fingerprint())}};
}

Report run_verify(const std::string& store, Console& console) {
  const capsule::detail::Stopwatch watch;
  const capsule::Graph graph = capsule::open(store);
  capsule::verify(graph, console.monitor());
  return {{"verified_bytes", graph.bytes()},
          {"seconds", watch.seconds()},
          {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}};
}

Report run_import(ImportArguments arguments, Console& console) {
  arguments.options.monitor = console.monitor();
  const std::string& store = arguments.paths.back();
  const capsule::GraphFiles files{arguments.edges, arguments.features, arguments.labels, arguments.splits};
  const capsule::ImportReport imported =
      arguments.edges.empty()
          ? capsule::import_graph(std::filesystem::path{arguments.paths.front()}, store, arguments.options)
          : capsule::import_graph(files, store, arguments.options);
  if (!imported.split_drawn && arguments.options.split != capsule::ImportOptions{}.split) {
    console.say("--split is not used: the source has a split of its own, or no labels");
  }
  Report report = run_info(store);
  report.insert(report.end(), {{"unlabelled", imported.unlabelled},
                               {"repeated_edges", imported.repeated_edges},
                               {"self_loops", imported.self_loops},
                               {"repeated_split_ids", imported.repeated_split_ids},
                               {"seconds", imported.seconds},
                               {"bytes_read", imported.traffic.bytes_read},
                               {"bytes_written", imported.traffic.bytes_written},
                               {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  return report;
}

}  // namespace cli
