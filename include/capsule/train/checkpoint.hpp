// A model's weights on disk: a bundle with the flat parameters in float32, their names and shapes, and the user's
// notes.
#pragma once

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/nn/program.hpp>
#include <capsule/storage/bundle.hpp>

namespace capsule {

/// Text to keep with a checkpoint, such as what is needed to build its model again. Keys are single words.
using Notes = std::map<std::string, std::string>;

namespace detail {

inline constexpr BundleKind checkpoint_kind{"checkpoint", 1, "train again, or restore it from a copy"};
inline constexpr std::string_view note_prefix = "note.";

inline std::string describe_parameters(const Program& program) {
  std::string text;
  for (const Parameter& parameter : program.parameters) {
    text += fmt::format("{}{} {}x{}", text.empty() ? "" : ", ", parameter.name, parameter.rows, parameter.columns);
  }
  return text;
}

/// Saving replaces a checkpoint or an empty folder, and nothing else.
inline void check_checkpoint_place(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored) || Bundle::is_at(path, checkpoint_kind)) return;
  if (fs::is_directory(path, ignored) && fs::is_empty(path, ignored)) return;
  throw Error{fmt::format("{} exists and is not a checkpoint", path.string()), "choose another place, or move it away"};
}

inline void write_checkpoint(const fs::path& path, const Program& program, std::span<const float> weights,
                             const Notes& notes, Context& context) {
  check_checkpoint_place(path);
  BundleWriter bundle{path, checkpoint_kind, context};
  bundle.set("parameters", describe_parameters(program));
  for (const auto& [key, text] : notes) {
    if (std::ranges::any_of(key, [](unsigned char letter) { return std::isspace(letter) != 0; })) {
      throw Error{fmt::format("the note '{}' has a blank in its key", key), "use a single word"};
    }
    bundle.set(fmt::format("{}{}", note_prefix, key), text);
  }
  bundle.write("weights", weights);
  bundle.publish();
}

inline Bundle open_checkpoint(const fs::path& path, const Program& program) {
  Bundle bundle{plain_path(path), checkpoint_kind};
  if (bundle.text("parameters") == describe_parameters(program)) return bundle;
  throw Error{fmt::format("{} holds the parameters [{}], and the model has [{}]", path.string(),
                          bundle.text("parameters"), describe_parameters(program)),
              "build the model that it was trained with, on features of the same width"};
}

}  // namespace detail

inline Notes read_notes(const std::filesystem::path& checkpoint) {
  Notes notes;
  const detail::Bundle bundle{detail::plain_path(checkpoint), detail::checkpoint_kind};
  for (const auto& [key, text] : bundle.attributes()) {
    if (key.starts_with(detail::note_prefix)) notes[key.substr(detail::note_prefix.size())] = text;
  }
  return notes;
}

}  // namespace capsule
