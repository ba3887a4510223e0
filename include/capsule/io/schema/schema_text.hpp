// Writes a schema as TOML. Keys that have their defaults are left out, and paths are absolute, so that the text means
// the same wherever it is saved.
#pragma once

#include <algorithm>
#include <cctype>
#include <concepts>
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

inline std::string toml_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    const auto code = static_cast<unsigned char>(letter);
    quoted += code < ' ' || code == 0x7F ? fmt::format("\\u{:04X}", code) : std::string{letter};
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
    text += key == "missing_as_mean" ? "missing = \"mean\"\n" : fmt::format("{} = {}\n", key, toml_value(value));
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
