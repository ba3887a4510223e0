// How one column of a table becomes features. A store keeps these as JSON, so that another table can follow them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule::detail {

struct ColumnEncoding {
  enum class Kind : std::uint8_t { number, boolean, date, text, hash, list };
  static constexpr std::array<std::string_view, 6> kind_names{"number", "boolean", "date", "text", "hash", "list"};
  static constexpr std::size_t buckets = 64;

  std::string name;
  Kind kind = Kind::number;
  std::vector<std::string> categories{};  // Ascending.
  std::size_t length = 1;                 // Of a list.
  double origin = 0;                      // Is taken from a number, so that float32 keeps what differs.
  std::string type{};                     // Of the nodes that have this column, or its table of edges. Empty: all.
  bool is_made = false;                   // By the importer, from no column.

  static std::optional<Kind> kind_named(std::string_view word) {
    const auto* const found = std::ranges::find(kind_names, word);
    return found == kind_names.end() ? std::nullopt : std::optional{static_cast<Kind>(found - kind_names.begin())};
  }

  [[nodiscard]] std::string_view kind_name() const { return kind_names.at(static_cast<std::size_t>(kind)); }
  [[nodiscard]] bool is_one_hot() const { return kind == Kind::text || kind == Kind::hash; }
  [[nodiscard]] std::size_t width() const {
    return kind == Kind::text ? categories.size() : kind == Kind::hash ? buckets : length;
  }

  /// Which of a one-hot column's features is 1. None, for an empty cell or a category that is not listed.
  [[nodiscard]] std::optional<std::size_t> place_of(std::string_view cell) const {
    if (cell.empty()) return std::nullopt;
    if (kind == Kind::hash) return hash(cell) % buckets;
    const auto found = std::lower_bound(categories.begin(), categories.end(), cell);
    return found != categories.end() && *found == cell ? std::optional<std::size_t>{found - categories.begin()}
                                                       : std::nullopt;
  }
};

/// Adds to a JSON list, a column at a time, here and below: a tree of them all takes ten times their text.
inline void append_json(const ColumnEncoding& column, std::string& text) {
  nlohmann::json entry{{"name", column.name}, {"kind", column.kind_name()}};
  if (column.kind == ColumnEncoding::Kind::text) entry["categories"] = column.categories;
  if (column.kind == ColumnEncoding::Kind::list) entry["length"] = column.length;
  if (column.origin != 0) entry["origin"] = column.origin;
  if (!column.type.empty()) entry["type"] = column.type;
  if (column.is_made) entry["made"] = true;
  if (!text.empty()) text.pop_back();
  text += (text.empty() ? "[" : ",") + entry.dump() + ']';
}

/// None, if the store's features did not come from a table.
inline std::vector<ColumnEncoding> encodings_of(const Graph& graph, Column column = stored::encoding) {
  std::vector<ColumnEncoding> columns;
  if (!store_of(graph).bundle.has(column)) return columns;
  const auto take = [&](int depth, nlohmann::json::parse_event_t event, const nlohmann::json& entry) {
    using enum nlohmann::json::parse_event_t;
    if (depth != 1 || event == object_start) return true;
    columns.push_back({entry.at("name").get<std::string>(),
                       ColumnEncoding::kind_named(entry.at("kind").get<std::string>()).value(),
                       entry.value("categories", std::vector<std::string>{}), entry.value("length", std::size_t{1}),
                       entry.value("origin", 0.0), entry.value("type", ""), entry.value("made", false)});
    return false;
  };
  try {
    std::ignore = nlohmann::json::parse(read_column<char>(graph, column), take);
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    throw Error{fmt::format("{} does not say how a table became its features", graph.path().string()),
                "import afresh, without `ImportOptions::like`"};
  }
  return columns;
}

}  // namespace capsule::detail
