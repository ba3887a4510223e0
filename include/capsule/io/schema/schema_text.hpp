// Writes a schema as TOML. Keys that have their defaults are left out, and paths are absolute, so that the text means
// the same wherever it is saved.
#pragma once

#include <algorithm>
#include <cctype>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>

namespace capsule::detail {

/// The bytes of the UTF-8 character at the start of `text`. Zero if there is none, as in a path of another encoding.
constexpr std::size_t character_bytes(std::string_view text) {
  const auto byte = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
  const unsigned lead = byte(0);
  const std::size_t bytes = lead < 0x80 ? 1 : lead < 0xC2 || lead > 0xF4 ? 0 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (std::size_t i = 1; i < bytes; ++i) {
    const unsigned lowest = i == 1 && lead == 0xE0 ? 0xA0 : i == 1 && lead == 0xF0 ? 0x90 : 0x80;
    const unsigned highest = i == 1 && lead == 0xED ? 0x9F : i == 1 && lead == 0xF4 ? 0x8F : 0xBF;
    if (byte(i) < lowest || byte(i) > highest) return 0;
  }
  return bytes;
}

inline std::string toml_string(std::string_view text) {
  std::string quoted = "\"";
  for (std::size_t bytes = 0; !text.empty(); text.remove_prefix(std::max<std::size_t>(bytes, 1))) {
    bytes = character_bytes(text);
    const auto code = static_cast<unsigned char>(text.front());
    if (code == '"' || code == '\\') quoted += '\\';
    quoted +=
        bytes == 0 || code < ' ' || code == 0x7F ? fmt::format("\\u{:04X}", code) : std::string{text.substr(0, bytes)};
  }
  return quoted + '"';
}

inline std::string toml_key(std::string_view name) {
  const auto is_bare = [](unsigned char code) {
    return (code < 0x80 && std::isalnum(code) != 0) || code == '_' || code == '-';
  };
  return !name.empty() && std::ranges::all_of(name, is_bare) ? std::string{name} : toml_string(name);
}

template <class T>
std::string toml_value(const T& value) {
  const auto joined = [](const auto& items, const auto& text_of) {
    std::string list;
    for (const auto& item : items) list += (list.empty() ? "" : ", ") + text_of(item);
    return list;
  };
  if constexpr (std::same_as<T, std::string>) {
    return toml_string(value);
  } else if constexpr (std::same_as<T, std::filesystem::path>) {
    return toml_string(std::filesystem::absolute(value).string());
  } else if constexpr (Worded<T>) {
    for (const auto& [word, meant] : words_for(value)) {
      if (meant == value) return toml_string(word);
    }
    return toml_string(std::string{static_cast<char>(value)});
  } else if constexpr (std::same_as<T, std::uint64_t>) {
    return std::in_range<std::int64_t>(value) ? std::to_string(value) : toml_string(std::to_string(value));
  } else if constexpr (std::floating_point<T>) {
    const std::string digits = fmt::format("{}", value);
    return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
  } else if constexpr (std::same_as<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::same_as<T, KeyColumn>) {
    const std::string column = value.column.empty() ? "" : fmt::format("column = {}, ", toml_string(value.column));
    return fmt::format("{{ {}type = {} }}", column, toml_string(value.type));
  } else if constexpr (std::same_as<T, std::vector<KeyColumn>>) {
    return "{ " +
           joined(value, [](const KeyColumn& key) { return toml_key(key.column) + " = " + toml_string(key.type); }) +
           " }";
  } else if constexpr (requires { value.has_value(); }) {
    return value ? toml_value(*value) : "";
  } else {
    return '[' + joined(value, [](const auto& item) { return toml_value(item); }) + ']';
  }
}

template <class Table>
std::string toml_lines(const Table& table) {
  std::string text;
  const auto write = [&](std::string_view key, const auto& value, const auto& unset) {
    if (value == unset && key != "direction") return;  // That one is worth reading either way.
    const bool says_missing = text.starts_with("missing = ") || text.find("\nmissing = ") != std::string::npos;
    text += key == "missing_as_mean" && !says_missing ? "missing = \"mean\"\n"
                                                      : fmt::format("{} = {}\n", key, toml_value(value));
  };
  const Table unset{};
  Keys<Table>::walk(write, table, unset);
  return text;
}

inline std::string text_of(const SchemaFile& file) {
  std::string text = toml_lines(file);
  const auto add = [&](const std::string& heading, const auto& table) {
    text += fmt::format("{}[{}]\n{}", text.empty() ? "" : "\n", heading, toml_lines(table));
  };
  for (const NodeSchema& nodes : file.schema.nodes) add("nodes." + toml_key(nodes.name), nodes);
  for (const EdgeSchema& edges : file.schema.edges) add("edges." + toml_key(edges.name), edges);
  if (file.schema.examples) add("examples", *file.schema.examples);
  return text;
}

}  // namespace capsule::detail
