// capsule import, capsule info, capsule verify.
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/verify.hpp>
#include <capsule/io/import/time_splits.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/readers.hpp>
#include <capsule/io/schema/type_counts.hpp>
#include <capsule/io/text/times.hpp>
#include <capsule/plan/cache.hpp>

#include "commands.hpp"

namespace cli {
namespace {

std::vector<std::string> columns_used_as(std::string_view use, const capsule::ImportReport& report) {
  std::vector<std::string> names;
  for (const capsule::ColumnUse& group : report.columns) {
    if (group.use.starts_with(use)) names.insert(names.end(), group.columns.begin(), group.columns.end());
  }
  return names;
}

/// Of a store with times. One that it lacks is null.
Report times_of(const capsule::Graph& graph) {
  using namespace capsule::detail;  // NOLINT(google-build-using-namespace)
  const Events& events = *events_of(graph);
  const SplitPeriods periods = SplitPeriods::read(store_of(graph).bundle).value_or(SplitPeriods{});
  const auto spelled = [&](Time time) { return time == never ? Figure{} : spell_time(time, events.clock); };
  return {{"examples", graph.examples()},
          {"first_time", spelled(events.first)},
          {"last_time", spelled(events.last)},
          {"val_from", spelled(periods.val_from)},
          {"test_from", spelled(periods.test_from)},
          {"frozen_at", spelled(events.frozen_at.value_or(never))}};
}

}  // namespace

std::vector<capsule::NodeId> read_nodes(const capsule::Graph& graph, const PredictArguments& arguments,
                                        capsule::Options& options) {
  const capsule::detail::Budget budget{options.memory, true};
  const std::size_t to_read = capsule::detail::least_import_bytes(1);
  budget.require(to_read + capsule::detail::page_bytes, "to read a list of nodes");
  const std::size_t most = std::min(budget.bytes() / 32, (budget.usable() - to_read) / sizeof(capsule::NodeId));
  capsule::detail::Context context{{budget.bytes() - most * sizeof(capsule::NodeId), true}, 1, options.monitor};
  const capsule::detail::Cache cache{graph, options.cache, context};
  cache.prepare();
  context.scratch = cache.folder();
  context.encoding = arguments.table.encoding;
  const auto bare = capsule::detail::usual_type(graph, options.task == capsule::TaskKind::link);
  auto nodes = arguments.nodes.empty()
                   ? capsule::detail::read_pairs(graph, arguments.pairs, arguments.table, most, context)
                   : capsule::detail::NodeList{graph, context, bare}.read(arguments.nodes, most, arguments.table);
  if (options.memory != 0) options.memory -= context.library_bytes;  // A library that read them stays resident.
  return nodes;
}

Report run_info(const std::string& store) {
  const capsule::Graph graph = capsule::open(store);
  Report report{{"nodes", capsule::detail::own_nodes(graph)},
                {"edges", capsule::detail::own_edges(graph)},
                {"node_types", capsule::detail::count_node_types(graph)},
                {"relations", capsule::detail::count_relations(graph)},
                {"graphs", graph.graphs()},
                {"steps", graph.steps()},
                {"coordinates", capsule::detail::axes_of(graph)},
                {"feature_width", graph.feature_width()},
                {"feature_type", std::string{capsule::detail::name_of(graph.feature_type())}},
                {"feature_layout", graph.has_sparse_features() ? "sparse" : "dense"},
                {"edge_feature_width", graph.edge_feature_width()},
                {"weighted", graph.weighted()},
                {"label_kind", std::string{capsule::detail::name_of(graph.label_kind())}},
                {"classes", graph.classes()},
                {"outputs", graph.outputs()},
                {"label_names", capsule::label_names(graph)},
                {"train", graph.size(capsule::Split::train)},
                {"val", graph.size(capsule::Split::val)},
                {"test", graph.size(capsule::Split::test)},
                {"store_bytes", graph.bytes()},
                {"fingerprint", fmt::format("{:016x}", graph.fingerprint())}};
  if (graph.has_times())
    std::ranges::move(times_of(graph),
                      std::inserter(report, std::ranges::find(report, "train", &Report::value_type::first)));
  return report;
}

std::string schema_of_store(const std::string& store) { return capsule::schema_text(capsule::open(store)); }

Report run_verify(const std::string& store, Console& console) {
  const capsule::detail::Stopwatch watch;
  const capsule::Graph graph = capsule::open(store);
  capsule::verify(graph, console.monitor());
  capsule::detail::ImportSettings::of(graph);  // They are no column.
  return {{"verified_bytes", graph.bytes()},
          {"seconds", watch.seconds()},
          {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}};
}

Report run_import(ImportArguments arguments, Console& console) {
  arguments.options.monitor = console.monitor();
  const std::string& store = arguments.paths.back();
  const capsule::ImportReport imported =
      arguments.names_files()
          ? capsule::import_graph(arguments.files, store, arguments.options)
          : capsule::import_graph(std::filesystem::path{arguments.paths.front()}, store, arguments.options);
  if (!imported.split_drawn && arguments.options.split != capsule::ImportOptions{}.split) {
    console.note(arguments.options.split_at.empty()
                     ? "--split is not used: the source has a split of its own, or no labels"
                     : "--split is not used, since --split-at is given");
  }
  Report report = run_info(store);
  // Logs of events are never sorted by node, which these would take.
  const auto of_adjacency = [has_times = capsule::open(store).has_times()](Figure figure) {
    return has_times ? Figure{} : figure;
  };
  report.insert(report.end(), {{"class_sizes", imported.class_sizes},
                               {"unlabelled", imported.unlabelled},
                               {"isolated_nodes", of_adjacency(imported.isolated_nodes)},
                               {"one_directional", of_adjacency(imported.one_directional)},
                               {"filled_features", imported.filled_features},
                               {"repeated_edges", of_adjacency(imported.repeated_edges)},
                               {"self_loops", imported.self_loops},
                               {"repeated_split_ids", imported.repeated_split_ids},
                               {"feature_columns", columns_used_as("feature", imported)},
                               {"edge_feature_columns", columns_used_as("edge feature", imported)},
                               {"unused_columns", columns_used_as("not used", imported)},
                               {"seconds", imported.seconds},
                               {"bytes_read", imported.traffic.bytes_read},
                               {"bytes_written", imported.traffic.bytes_written},
                               {"peak_rss_bytes", capsule::detail::peak_resident_bytes()}});
  return report;
}

}  // namespace cli
