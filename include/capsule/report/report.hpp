// A run as one HTML file, with its charts as inline SVG. It has no script, and loads nothing.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/sizes.hpp>
#include <capsule/core/timeline.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/labelled_edges.hpp>
#include <capsule/graph/same_types.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/report/charts.hpp>
#include <capsule/report/history.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/storage/draft.hpp>

namespace capsule::detail {

struct RunFacts {
  const Graph* graph;
  const TaskSetup* task;
  const ExampleTraits* examples;
  const Notes* notes;
  const History* history;
  std::vector<Timeline::Span> spans;
  std::span<const CapsuleRecord> capsules;
  std::size_t budget;
  Evaluation exact;    // Both of the validation set.
  Evaluation sampled;  // Empty if there is none.
  std::span<const Evaluation::Period> test_periods{};
};

inline std::string learning_charts(const RunFacts& facts) {
  Chart loss{"Training loss", "epoch", {{"loss"}}};
  Chart score{fmt::format("Validation {}", name_of(facts.task->metric)), "epoch", {{"validation"}}};
  Chart memory{"Resident memory, in MiB", "epoch", {{"at each epoch's end"}, {"budget"}}, true};
  for (const EpochReport& epoch : facts.history->epochs) {
    const std::string name = std::to_string(epoch.epoch);
    loss.add(name, {epoch.loss});
    score.add(name, {epoch.val.value_or(Evaluation::none)});
    memory.add(name, {static_cast<double>(epoch.resident_bytes) / 1_MiB, static_cast<double>(facts.budget) / 1_MiB});
  }
  return loss.lines() + score.lines() + memory.lines();
}

inline std::string overlap_chart(const RunFacts& facts) {
  if (facts.capsules.size() < 2) return {};
  Chart chart{
      "Share of each capsule's rows that the one before has loaded", "capsules, in load order", {{"overlap"}}, true};
  for (const CapsuleRecord& capsule : facts.capsules) {
    if (capsule.train_seeds != 0)
      chart.add(std::to_string(chart.size() + 1), {1 - static_cast<double>(capsule.new_rows) / capsule.nodes});
  }
  return chart.size() > 40 ? chart.lines() : chart.bars();
}

inline std::string group_charts(const RunFacts& facts) {
  constexpr std::size_t most_classes = 40;
  const TaskTraits& traits = traits_of(facts.task->kind);
  const auto chart = [&](std::vector<Evaluation::Group> Evaluation::* groups, std::string title, std::string axis,
                         std::size_t most, const std::function<std::string(std::size_t)>& name_of_group) {
    Chart bars{std::move(title), std::move(axis), {{"exact"}}, true};
    const auto& exact = facts.exact.*groups;
    const auto& sampled = facts.sampled.*groups;
    if (!sampled.empty()) bars.series.push_back({"sampled from pruned capsules"});
    for (std::size_t i = 0; i < exact.size() && bars.size() < most; ++i) {
      if (exact[i].examples == 0) continue;
      bars.add(name_of_group(i), {exact[i].score, i < sampled.size() ? sampled[i].score : Evaluation::none},
               fmt::format("{} examples", exact[i].examples));
    }
    return bars.bars();
  };
  const auto degrees = [](std::size_t bits) {
    return bits < 2 ? std::to_string(bits) : fmt::format("{}+", std::size_t{1} << (bits - 1));
  };
  const auto label = [&](std::size_t i) {
    return i < facts.task->names.size() ? facts.task->names[i] : std::to_string(i + traits.first_output);
  };
  std::string charts;
  if (!facts.graph->has_times()) {
    charts =
        chart(&Evaluation::by_degree, fmt::format("Validation {} by {}", traits.group_score, facts.examples->size_name),
              std::string{facts.examples->size_unit}, 64, degrees);
  }
  if (facts.exact.by_class.size() < 2) return charts;
  const std::string axis = facts.exact.by_class.size() > most_classes
                               ? fmt::format("the first {} of {}", most_classes, facts.exact.by_class.size())
                               : "";
  return charts + chart(&Evaluation::by_class, fmt::format("Validation {} by {}", traits.group_score, traits.output),
                        axis, most_classes, label);
}

/// The two splits on one axis, so that drift shows.
inline std::string period_section(const RunFacts& facts) {
  Chart chart{fmt::format("The {} by period", name_of(facts.task->metric)),
              "the period's first example",
              {{"validation"}, {"test"}, {"baseline"}}};
  for (const auto& [from, examples, score, baseline] : facts.exact.by_period)
    chart.add(from, {score, Evaluation::none, baseline}, fmt::format("{} examples", examples));
  for (const auto& [from, examples, score, baseline] : facts.test_periods)
    chart.add(from, {Evaluation::none, score, baseline}, fmt::format("{} examples", examples));
  const std::string figure = chart.lines();
  if (figure.empty()) return {};
  return fmt::format(R"(<h2>Over time</h2>
<p>A score that worsens with time, while the baseline's does not, means that the model is growing stale.</p>
<div class="charts">{}</div>
)",
                     figure);
}

/// What is predicted, if the task alone does not say.
inline std::string labelled_in(const RunFacts& facts) {
  const Types* const types = types_of(*facts.graph);
  if (types == nullptr || !types->labelled || !traits_of(facts.task->kind).labels) return {};
  return fmt::format(" of the {} of {}", types->labels_edges() ? "edges" : "nodes",
                     html_text(types->nodes[*types->labelled].name));
}

/// As the user gave them: with no reverses, and nothing that stands for a labelled edge.
inline std::string types_section(const Graph& graph) {
  const Types* const types = types_of(graph);
  if (types == nullptr) return {};
  std::string rows = "<tr><th>type of node</th><th></th><th>count</th><th>features</th></tr>\n";
  const auto add = [&](std::string_view name, std::string_view ends, std::uint64_t count, std::size_t width) {
    rows += fmt::format("<tr><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>\n", html_text(name), html_text(ends),
                        count, width);
  };
  for (const Types::Node& type : own_types(*types)) add(type.name, "", type.count, type.width);
  rows += "<tr><th>relation</th><th>ends</th><th>count</th><th>features</th></tr>\n";
  for (const Types::Relation& edges : types->relations) {
    if (edges.role == Types::Role::reverse || edges.is_end()) continue;
    add(edges.name, ends_of(edges, *types), edges.count, edges.width);
  }
  return fmt::format("<h2>Data</h2><table>{}</table>\n", rows);
}

inline void write_report(const fs::path& path, const RunFacts& facts) {
  std::string scores;
  for (std::size_t i = 0; i < metric_names.size(); ++i) {
    const double score = facts.exact.of(static_cast<Metric>(i));
    if (!std::isnan(score)) scores += fmt::format("<div><b>{:.4g}</b>validation {}</div>", score, metric_names.at(i));
  }
  if (!std::isnan(facts.exact.baseline)) {
    scores += fmt::format("<div><b>{:.4g}</b>{} of the baseline: {}</div>", facts.exact.baseline,
                          name_of(facts.task->metric), baseline_name(facts.task->kind, facts.exact));
  }
  std::string settings;
  for (const auto& [key, text] : *facts.notes)
    settings += fmt::format("<tr><th>{}</th><td>{}</td></tr>\n", html_text(key), html_text(text));
  const std::string page = fmt::format(
      R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Training report</title>
<style>
body {{ font: 15px system-ui, sans-serif; color: #1c2330; background: #fff; max-width: 1180px; margin: 2em auto; padding: 0 1em }}
.scores {{ display: flex; flex-wrap: wrap; gap: 1em 2.5em; color: #556 }} .scores b {{ display: block; font-size: 1.6em; color: #1c2330 }}
.charts {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 500px), 1fr)); gap: 1.5em }}
figure {{ margin: 0 }} figcaption {{ font-weight: 600 }} figcaption span {{ font-weight: 400; margin-left: 1em; white-space: nowrap }}
svg {{ width: 100% }} svg text {{ font-size: 12px; fill: #556 }}
th {{ text-align: left; font-weight: 400; color: #556; padding-right: 2em }} td {{ overflow-wrap: anywhere; padding-right: 2em }}
</style>
<h1>Training report</h1>
<p>{}{}, {} epochs. <strong>{}</strong></p>
<div class="scores">{}</div>
<h2>Learning</h2><div class="charts">{}</div>
{}<h2>Who is served well</h2>
<p>Where the score in training falls below the exact one, what the method leaves out costs that group the most.</p>
<div class="charts">{}</div>
<h2>Pipeline</h2><div class="charts">{}{}</div>
{}<h2>Settings</h2><table>{}</table>
</html>
)",
      name_of(facts.task->kind), labelled_in(facts), facts.history->epochs.size(),
      html_text(warning_about(*facts.history, facts.exact, facts.task->kind, facts.task->metric)), scores,
      learning_charts(facts), period_section(facts), group_charts(facts), timeline_chart(facts.spans),
      overlap_chart(facts), types_section(*facts.graph), settings);
  write_whole_file(path, page);
}

}  // namespace capsule::detail
