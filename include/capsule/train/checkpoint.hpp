// A run on disk: a bundle with the flat parameters in float32, their names and shapes, the user's notes, and all
// that it takes to go on training. See docs/formats.md.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/same_types.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule::detail {

inline std::string describe_parameters(const Program& program) {
  std::string text;
  for (const Parameter& parameter : program.parameters) {
    text += fmt::format("{}{} {}x{}", text.empty() ? "" : ", ", parameter.name, parameter.rows, parameter.columns);
  }
  return text;
}

/// A hash of all that a recording does, so that two models with the same parameters can still be told apart.
inline std::string describe_operations(const Program& program) {
  std::vector<Op> all = program.ops;
  if (program.decoder) all.insert(all.end(), program.decoder->ops.begin(), program.decoder->ops.end());
  std::string text;
  for (const Op& op : all) {
    ops::Signature is{0};
    op.kind.visit([&](const auto& kind) { is = kind.signature(); });
    text += fmt::format("{} {} {} {} {} {} {};", is.number, op.width, op.space.number(), static_cast<int>(is.how),
                        is.function, op.activation.relu, op.activation.dropout);
    for (const std::size_t operand : op.operands) text += fmt::format("{},", operand);
    for (const double constant : is.constants) text += fmt::format("{},", constant);
  }
  return fmt::format("{:016x}", hash(text));
}

/// Saving replaces a checkpoint or an empty folder, and nothing else.
inline void check_checkpoint_place(const fs::path& path, BundleKind kind = checkpoint_kind) {
  std::error_code ignored;
  if (!fs::exists(path, ignored) || Bundle::is_at(path, kind)) return;
  if (fs::exists(PagedFile::sums_path(path / "history"), ignored)) return;  // One whose manifest is damaged.
  if (fs::is_directory(path, ignored) && fs::is_empty(path, ignored)) return;
  throw Error{fmt::format("{} exists and is not {} {}", path.string(), kind.name == checkpoint_kind.name ? "a" : "an",
                          kind.name),
              "choose another place, or move it away"};
}

/// All that a prediction needs, beside the weights and the features' scales.
inline void describe_model(BundleWriter& bundle, const Program& program, const TaskSetup& task, const Notes& notes) {
  bundle.set("parameters", describe_parameters(program));
  bundle.set("task", name_of(task.kind));
  bundle.set("positive", task.positive);
  for (const auto& [key, text] : notes) {
    require(std::ranges::none_of(key, [](unsigned char letter) { return std::isspace(letter) != 0; }),
            fmt::format("the note '{}' has a blank in its key", key), "use a single word");
    bundle.set(fmt::format("{}{}", note_prefix, key), text);
  }
  bundle.write("constants", std::span{task.constants});
  if (!task.shifts.empty()) bundle.write("shifts", std::span{task.shifts});
  if (task.names.empty()) return;
  TextColumnWriter names{bundle, stored::label_names, page_bytes};
  for (const std::string& name : task.names) names.push(name);
  names.finish();
}

inline std::vector<float> floats_if_any(const Bundle& bundle, std::string_view column) {
  return bundle.has(column) ? read_column<float>(bundle, PreadStorage{}, column) : std::vector<float>{};
}

/// The task as the checkpoint has it, but for what the options say.
inline TaskSetup task_in(const Bundle& bundle, TaskSetup task, const Options& options) {
  task.constants = floats_if_any(bundle, "constants");
  task.shifts = options.calibrate ? floats_if_any(bundle, "shifts") : std::vector<float>{};
  task.names = label_names_in(bundle, PreadStorage{});
  task.positive = options.positive.value_or(bundle.number<std::size_t>("positive") != 0 ? 1 : 0);
  task.weighted = options.class_weights.value_or(bundle.text("setting.balancing") == "weights");
  for (std::size_t i = 0; i < metric_names.size() && !options.metric; ++i) {
    if (metric_names.at(i) == bundle.text("setting.metric")) task.metric = static_cast<Metric>(i);
  }
  return task;
}

/// Throws unless the checkpoint's weights are for these types and relations.
inline void check_same_types(const Graph& graph, const Bundle& checkpoint) {
  const std::string difference = first_difference(types_of(graph), Types::read(checkpoint).get());
  require(difference.empty(),
          fmt::format("{} is unlike the store that {} was trained on: {}", graph.path().string(),
                      checkpoint.path().string(), difference),
          "import it with `ImportOptions::like`, naming that store");
}

/// A store that is only predicted on may have no labels. The checkpoint says which type they would be of.
inline Graph typed_as_trained(const Graph& graph, const Bundle& checkpoint) {
  const auto trained = Types::read(checkpoint);
  if (!trained || !graph.is_typed() || !trained->labelled || types_of(graph)->labelled) return graph;
  Types types = *types_of(graph);
  types.labelled = trained->labelled;
  Store store = store_of(graph);
  store.schema.types = std::make_shared<const Types>(std::move(types));
  return Graph{std::move(store)};
}

inline Bundle open_checkpoint(const fs::path& path, const Graph& graph, const Program& program, TaskKind task) {
  Bundle bundle{plain_path(path), checkpoint_kind};
  check_same_types(graph, bundle);
  require(bundle.text("parameters") == describe_parameters(program),
          fmt::format("{} holds the parameters [{}], and the model has [{}]", path.string(), bundle.text("parameters"),
                      describe_parameters(program)),
          "build the model that it was trained with, on features of the same width");
  const std::size_t row_width = bundle.has("rows") ? bundle.column("rows").width : 0;
  require(row_width == program.rows.width,
          fmt::format("{} holds learned rows of width {}, and the model's have {}", path.string(), row_width,
                      program.rows.width),
          "build the model that it was trained with");
  require(bundle.text("task") == name_of(task),
          fmt::format("{} was trained for {}, not {}", path.string(), bundle.text("task"), name_of(task)),
          "give that task");
  return bundle;
}

inline void check_same_settings(const Bundle& bundle, const Notes& settings) {
  for (const auto& [name, value] : settings) {
    const std::string& saved = bundle.text("setting." + name);
    const std::string difference = name == "operations" ? "a model of other operations, or other dropout rates"
                                                        : fmt::format("{} {}, and this run has {}", name, saved, value);
    require(saved == value, fmt::format("{} was trained with {}", bundle.path().string(), difference),
            "resume with the same, or train into another folder");
  }
}

inline void check_ranks_agree(Ranks& ranks, const Notes& settings) {
  for (const auto& [name, value] : settings) {
    const std::string first = ranks.first(value);
    require(first == value, fmt::format("rank 0 has {} {}, and rank {} has {}", name, first, ranks.rank(), value),
            "give every rank the same store, checkpoint and flags");
  }
  ranks.meet();
}

}  // namespace capsule::detail
