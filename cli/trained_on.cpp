#include "trained_on.hpp"

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/graph/event_scan.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/text/times.hpp>

#include "run_notes.hpp"

namespace cli {
namespace {

using capsule::NodeId;
using capsule::Split;
using capsule::detail::Context;
using capsule::detail::Instant;
using capsule::detail::Scanner;
using namespace capsule::literals;

Scanner members_of(const capsule::Graph& graph, Split split, Context& context) {
  return Scanner{capsule::detail::open_column(graph, capsule::detail::stored::split(split), context)};
}

void for_each_time(const capsule::Graph& graph, Split split, const std::invocable<Instant> auto& visit) {
  Context context{{1_MiB, false}, 1};
  capsule::detail::TimeColumn times = capsule::detail::example_times(graph, context);
  const int digits = capsule::detail::events_of(graph)->clock.digits;
  for (Scanner members = members_of(graph, split, context); !members.done();)
    visit(Instant::of(times[members.read<NodeId>()], digits));
}

std::optional<Instant> end_of_training(const capsule::Notes& notes) {
  if (!notes.contains("trained_until")) return std::nullopt;
  Instant end;
  std::istringstream{notes.at("trained_until")} >> end.whole >> end.fraction;
  return end;
}

/// The number of the first `most` training examples, and a hash of who they are. `update` adds others only after them.
std::string digest_of_training(const capsule::Graph& graph, std::uint64_t most) {
  using namespace capsule::detail;  // NOLINT(google-build-using-namespace)
  Context context{{1_MiB, false}, 1};
  const Types* const types = types_of(graph);
  // The splits of a store with times count within the labelled type.
  const NodeId first = graph.has_times() && types->labelled ? types->first(*types->labelled) : 0;
  NodeNames names{graph, context, 256_KiB};
  std::optional<EdgeEnds> ends;
  if (labels_edges(graph)) ends.emplace(graph, context, 128_KiB);
  const bool has_ids = store_of(graph).bundle.has(stored::ids) && graph.steps() == 0;
  Random digest;
  std::uint64_t count = 0;
  for (Scanner members = members_of(graph, Split::train, context); !members.done() && count < most; ++count) {
    const NodeId example = first + members.read<NodeId>();
    digest = digest[ends ? ends->row_of(example) : has_ids ? hash(names.of(example)) : example];
    if (!ends) continue;
    for (const NodeId end : ends->of(example)) digest = digest[end - types->first(types->type_of(end))];
  }
  return fmt::format("{} {:016x}", count, digest.bits());
}

bool holds_out_links(const capsule::Graph& graph, const TrainArguments& arguments) {
  return arguments.machine.options.task == capsule::TaskKind::link && !graph.has_times();
}

std::optional<std::string> doubt_about_scores(const capsule::Notes& earlier, const capsule::Graph& graph,
                                              const TrainArguments& arguments) {
  if (earlier.empty()) return std::nullopt;
  const auto doubt = [&](std::string_view cause, std::string_view remedy) {
    return fmt::format("the scores may be too good, since {}; {}, or train without --from", cause, remedy);
  };
  const bool was_sure = !earlier.contains("doubt");
  if (holds_out_links(graph, arguments)) {
    const capsule::Notes now = settings_of(arguments);
    if (was_sure && earlier.at("fingerprint") == fingerprint_of(graph) && earlier.at("flag.seed") == now.at("seed") &&
        earlier.at("flag.held-out") == now.at("held-out"))
      return std::nullopt;
    return doubt(fmt::format("{} may have been trained on edges that are held out now", arguments.from),
                 "import the edges with their times");
  }
  if (graph.size(Split::val) + graph.size(Split::test) == 0) return std::nullopt;
  // capsule adapt learns from any labelled nodes, and so says nothing of a task.
  if (was_sure && earlier.contains("flag.task") && is_same_graph(earlier, graph)) return std::nullopt;
  if (const auto end = end_of_training(earlier); end && capsule::detail::column_of_example_times(graph)) {
    std::size_t early = 0;
    for (const Split split : {Split::val, Split::test})
      for_each_time(graph, split, [&](Instant time) { early += time <= *end ? 1U : 0U; });
    if (early == 0) return std::nullopt;
    return doubt(
        fmt::format("{} was trained on examples up to {}, and {} validation or test examples are no later",
                    arguments.from,
                    capsule::detail::spell_instant(*end, capsule::detail::events_of(graph)->clock.has_dates), early),
        "import the store with a later split");
  }
  if (const auto digest = earlier.find("trained_on");
      was_sure && digest != earlier.end() && digest->second == digest_of_training(graph, std::stoull(digest->second)))
    return std::nullopt;
  return doubt(fmt::format("{} may have been trained on examples that now validate or test", arguments.from),
               "keep its training examples as they were, as update does");
}

}  // namespace

capsule::Notes lineage_of(const capsule::Notes& earlier, const capsule::Graph& graph, const TrainArguments& arguments) {
  capsule::Notes notes;
  if (!earlier.empty()) notes["from"] = capsule::detail::plain_path(arguments.from).string();
  if (const auto doubt = doubt_about_scores(earlier, graph, arguments)) notes["doubt"] = *doubt;
  if (capsule::detail::column_of_example_times(graph)) {
    std::optional<Instant> end = end_of_training(earlier);
    for_each_time(graph, Split::train, [&](Instant time) { end = std::max(end.value_or(time), time); });
    if (end) notes["trained_until"] = fmt::format("{} {}", end->whole, end->fraction);
  } else if (!holds_out_links(graph, arguments)) {
    notes["trained_on"] = digest_of_training(graph, graph.size(Split::train));
  }
  return notes;
}

capsule::Notes lineage_in(const capsule::Notes& notes) {
  capsule::Notes lineage;
  for (const char* const key : {"from", "doubt", "trained_until", "trained_on"}) {
    if (notes.contains(key)) lineage[key] = notes.at(key);
  }
  return lineage;
}

bool is_work_of(const capsule::Notes& notes, const capsule::Graph& graph, const TrainArguments& arguments) {
  return notes.contains("from") && notes.at("from") == capsule::detail::plain_path(arguments.from).string() &&
         notes.at("fingerprint") == fingerprint_of(graph);
}

}  // namespace cli
