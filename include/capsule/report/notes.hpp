// The user's own text in a checkpoint, which can be read with no trainer.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include <capsule/storage/bundle.hpp>

namespace capsule {

/// Text to keep with a checkpoint, such as what is needed to build its model again. Keys are single words.
using Notes = std::map<std::string, std::string>;

namespace detail {

inline constexpr BundleKind checkpoint_kind{"checkpoint", 2, "train again, or restore it from a copy"};
inline constexpr BundleKind encoder_kind{"encoder", 1, "pre-train again, or restore it from a copy"};
inline constexpr std::string_view note_prefix = "note.";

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
