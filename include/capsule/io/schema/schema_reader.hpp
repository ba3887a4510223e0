// Reads a schema's file. It knows the keys and the kinds of their values; what they must say is in schema_rules.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>
#ifndef __CUDACC__
#include <toml++/toml.h>
#endif

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/spelling.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/settings.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_input.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

inline constexpr std::size_t longest_schema = 2_MiB;

#ifdef __CUDACC__

/// nvcc cannot compile toml++ 3.3. So a .cu file takes this from any .cpp file that includes this header.
[[gnu::weak]] SchemaFile parse_schema(std::string_view text, const fs::path& path);

#else

class SchemaReader {
 public:
  /// Paths are relative to the folder of `path`.
  SchemaReader(std::string_view text, const fs::path& path) : folder_{path.parent_path()} {
    file_.places.file = path.string();
    require_shallow_keys(text);
    toml::table top;
    try {
      top = toml::parse(text);
    } catch (const toml::parse_error& error) {
      throw fault(error.source(), without_controls(error.description()),
                  "write TOML, with texts in quotes, and in single ones if they have a backslash");
    }
    for (const auto& [key, value] : in_order(top)) {
      if (key == "nodes") {
        read_named(key, *value, file_.schema.nodes, Types::most_node_types);
      } else if (key == "edges") {
        read_named(key, *value, file_.schema.edges, Types::most_given_relations);
      } else if (key == "examples") {
        read_table(*value, file_.schema.examples.emplace());
      } else if (!read_key(file_, spelled(key), *value)) {
        throw unknown<SchemaFile>(key, *value, "a schema", {"nodes", "edges", "examples"});
      }
    }
  }

  [[nodiscard]] SchemaFile take() && { return std::move(file_); }

 private:
  using Entries = std::vector<std::pair<std::string_view, const toml::node*> >;

  static std::string without_controls(std::string_view text) {
    std::string safe{text.substr(0, 400)};
    std::ranges::replace_if(safe, [](unsigned char letter) { return letter < ' '; }, '?');
    return safe;
  }

  [[nodiscard]] Error fault(const toml::source_region& place, std::string_view cause, std::string_view remedy) const {
    return {fmt::format("{}, line {}: {}", file_.places.file, place.begin.line, cause), remedy};
  }

  /// toml++ recurses once for each dot of a key, with no limit.
  void require_shallow_keys(std::string_view text) const {
    constexpr std::size_t most_dots = 1024;
    for (std::size_t at = 0, dots = 0; at < text.size(); ++at) {
      const char letter = text[at];
      if (letter == '#') at = std::min(text.find('\n', at), text.size());
      if (letter == '"' || letter == '\'') {
        const std::string quote(text.substr(at).starts_with(std::string(3, letter)) ? 3 : 1, letter);
        for (at += quote.size(); at < text.size() && !text.substr(at).starts_with(quote); ++at)
          at += letter == '"' && text[at] == '\\' ? 1U : 0U;
        while (quote.size() == 3 && at + 1 < text.size() && text[at + 1] == letter) ++at;
      }
      if (letter == '.' && ++dots > most_dots + 2 * (Types::most_node_types + Types::most_given_relations))
        throw Error{fmt::format("{} has too many dotted keys", file_.places.file),
                    "write each table under a [heading]"};
    }
  }

  /// toml++ sorts them by name.
  static Entries in_order(const toml::table& table) {
    Entries entries;
    for (const auto& [key, value] : table) entries.emplace_back(key.str(), &value);
    std::ranges::sort(entries, {}, [](const auto& entry) {
      return std::pair{entry.second->source().begin.line, entry.second->source().begin.column};
    });
    return entries;
  }

  static std::string spelled(std::string_view key) { return replaced(key, "-", "_"); }

  /// A table also takes a key by the name of its flag.
  static std::string spelled_in_table(std::string_view key) {
    std::string name = spelled(key);
    if (name.starts_with("edge_")) name.erase(0, 5);
    if (name == "feature_columns") return "features";
    if (name.ends_with("_column")) name.resize(name.size() - 7);
    return name;
  }

  template <class Table>
  [[nodiscard]] Error unknown(std::string_view key, const toml::node& value, std::string_view owner,
                              std::vector<std::string_view> known = {}) const {
    const Table blank{};
    Keys<Table>::walk([&](std::string_view name, const auto& /*member*/) { known.push_back(name); }, blank);
    return fault(value.source(), fmt::format("{} has no key {}", owner, shown(key)),
                 fmt::format("the nearest is '{}'", nearest_to(lower_case(key), known)));
  }

  template <class Table>
  void read_named(std::string_view group, const toml::node& value, std::vector<Table>& tables, std::size_t most) {
    const std::string remedy = fmt::format("start each table with a line such as [{}.NAME]", group);
    if (!value.is_table()) throw fault(value.source(), fmt::format("'{}' does not hold named tables", group), remedy);
    if (const std::size_t count = value.as_table()->size(); count > most) {
      throw fault(value.source(),
                  fmt::format("there are {} tables of {}, and a store has at most {}", count, group, most),
                  "join those that are alike");
    }
    for (const auto& [name, table] : in_order(*value.as_table())) {
      if (!table->is_table())
        throw fault(table->source(), fmt::format("{} is not a table of {}", shown(name), group), remedy);
      read_table(*table, tables.emplace_back(Table{.name = std::string{name}}));
    }
  }

  template <class Table>
  void read_table(const toml::node& node, Table& table) {
    const std::string title = title_of(table);
    const std::string owner = fmt::format("[{}]", without_controls(title));
    if (!node.is_table())
      throw fault(node.source(), owner + " is not a table", "start it with that line, and only once");
    file_.places.lines[title] = node.source().begin.line;
    std::set<std::string> seen;
    for (const auto& [written, value] : in_order(*node.as_table())) {
      const std::string key = spelled_in_table(written);
      if (!seen.insert(key).second)
        throw fault(value->source(), fmt::format("{} has '{}' twice", owner, key), "keep one");
      file_.places.lines[fmt::format("{} {}", title, key)] = value->source().begin.line;
      const bool has_shares = key == "split" && value->is_array();
      if ((has_shares || !read_key(table, key, *value)) && !read_for_store(key, *value))
        throw unknown<Table>(written, *value, owner, {"task", "seed"});
    }
  }

  bool read_for_store(const std::string& key, const toml::node& value) {
    bool found = false;
    const ImportOptions unset;
    const auto visit = [&, this](std::string_view name, auto& member, const auto& usual) {
      if (name != key) return;
      const auto before = member;
      this->read(key, value, member);
      if (before != usual && before != member)
        throw fault(value.source(), fmt::format("'{}' holds for the whole store, and has two values", key), "keep one");
      found = true;
    };
    walk_store(visit, file_.options, unset);
    return found;
  }

  template <class Table>
  bool read_key(Table& table, const std::string& key, const toml::node& value) const {
    if (key == "missing" && value.value<std::string_view>() == "mean")
      return read_key(table, "missing_as_mean", toml::value{true});
    bool found = false;
    const auto visit = [&, this](std::string_view name, auto& member) {
      if (name != key) return;
      this->read(key, value, member);
      found = true;
    };
    Keys<Table>::walk(visit, table);
    return found;
  }

  // The kinds of value.

  [[nodiscard]] Error wrong(std::string_view key, const toml::node& value, std::string_view wanted) const {
    return fault(value.source(), fmt::format("{} cannot have this value", shown(key)), fmt::format("give {}", wanted));
  }

  /// A column may be a number, and a time may be one of TOML's own.
  void read(std::string_view key, const toml::node& value, std::string& text) const {
    if (key.ends_with("_at") && (value.is_date() || value.is_date_time())) {
      std::ostringstream date;
      date << toml::toml_formatter{value};
      return static_cast<void>(text = date.str());
    }
    if (!value.is_string() && !value.is_integer()) throw wrong(key, value, "a text in quotes, or a whole number");
    text = value.is_string() ? value.as_string()->get() : std::to_string(value.as_integer()->get());
    if (text.find('\0') != std::string::npos) throw wrong(key, value, "a text with no zero byte");
  }

  void read(std::string_view key, const toml::node& value, fs::path& path) const {
    std::string text;
    if (value.is_string()) read(key, value, text);
    if (text.empty()) throw wrong(key, value, "a path in quotes");
    path = folder_ / text;
  }

  void read(std::string_view key, const toml::node& value, bool& flag) const {
    if (!value.is_boolean()) throw wrong(key, value, "true or false, with no quotes");
    flag = value.as_boolean()->get();
  }

  /// Those past TOML's 63 bits are in quotes.
  void read(std::string_view key, const toml::node& value, std::uint64_t& number) const {
    std::string digits;
    if (value.is_string() || value.is_integer()) read(key, value, digits);
    const auto [end, status] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (status != std::errc{} || end != digits.data() + digits.size() || (key == "first_id" && number >> 62U != 0))
      throw wrong(key, value, "a whole number that is not negative");
  }

  template <std::floating_point Real>
  void read(std::string_view key, const toml::node& value, Real& number) const {
    const std::optional<double> given = value.is_number() ? value.value<double>() : std::nullopt;
    if (!given || !(std::abs(*given) <= std::numeric_limits<float>::max()))
      throw wrong(key, value, key == "missing" ? "a finite number, or \"mean\"" : "a finite number");
    number = static_cast<Real>(*given);
  }

  template <Worded T>
  void read(std::string_view key, const toml::node& value, T& meant) const {
    const std::string given = lower_case(value.value_or(std::string_view{}));
    std::string choices;
    for (const auto& [word, its] : words_for(T{})) {
      if constexpr (std::same_as<T, char>) {
        if (key == "decimal" && its != '.' && its != ',') continue;
        if (given == std::string{its}) return static_cast<void>(meant = its);
      }
      if (given == word) return static_cast<void>(meant = its);
      choices += fmt::format("{}\"{}\"", choices.empty() ? "" : ", ", word);
    }
    if constexpr (std::same_as<T, char>) {
      if (key == "separator" && given.size() == 1 && std::isalnum(given.front()) == 0 &&
          given.find_first_of("\"\r\n") != 0 && given.front() != '\0')
        return static_cast<void>(meant = given.front());
    }
    throw wrong(key, value, "one of " + choices);
  }

  void read(std::string_view key, const toml::node& value, KeyColumn& end) const {
    constexpr std::string_view form = R"(a column and its type, as in { column = "sender", type = "account" })";
    if (!value.is_table()) throw wrong(key, value, form);
    for (const auto& [name, part] : in_order(*value.as_table())) {
      if (name != "column" && name != "type") {
        throw fault(part->source(), fmt::format("{} has no key {}", shown(key), shown(name)),
                    fmt::format("the nearest is '{}'", nearest_to(name, std::array{"column", "type"})));
      }
      read(name, *part, name == "type" ? end.type : end.column);
    }
  }

  void read(std::string_view key, const toml::node& value, std::vector<KeyColumn>& keys) const {
    if (!value.is_table()) throw wrong(key, value, R"(each column with its type, as in { branch_id = "branch" })");
    for (const auto& [column, type] : in_order(*value.as_table()))
      read(column, *type, keys.emplace_back(KeyColumn{std::string{column}}).type);
  }

  void read(std::string_view key, const toml::node& value, std::array<double, 3>& shares) const {
    if (!value.is_array() || value.as_array()->size() != shares.size())
      throw wrong(key, value, "three shares, as in [0.6, 0.2, 0.2]");
    for (std::size_t i = 0; i < shares.size(); ++i) read(key, (*value.as_array())[i], shares.at(i));
  }

  template <class T>
  void read(std::string_view key, const toml::node& value, std::optional<T>& given) const {
    read(key, value, given.emplace());
  }

  /// One item needs no brackets.
  template <class T>
  void read(std::string_view key, const toml::node& value, std::vector<T>& items) const {
    items.clear();
    if (!value.is_array()) return read(key, value, items.emplace_back());
    for (const toml::node& item : *value.as_array()) read(key, item, items.emplace_back());
  }

  fs::path folder_;
  SchemaFile file_;
};

[[gnu::used]] inline SchemaFile parse_schema(std::string_view text, const fs::path& path) {
  return SchemaReader{text, path}.take();
}

#endif

inline SchemaFile schema_in(std::string_view text, const fs::path& path) {
#ifdef __CUDACC__
  require(parse_schema != nullptr, path.string() + " is a schema, and this program has no reader of those",
          "include <capsule/io/readers.hpp> in a .cpp file too, since nvcc cannot compile that part of it");
#endif
  return parse_schema(text, path);
}

inline SchemaFile read_schema_file(const fs::path& path) {
  Context context{{1_MiB, false}, 1};
  TextInput input{path, context};
  std::string text;
  std::array<char, 16_KiB> piece{};
  while (const std::size_t added = input.read(piece)) {
    text.append(piece.data(), added);
    if (text.size() > longest_schema) {
      throw Error{
          fmt::format("{} is longer than {}, the most for a schema", path.string(), format_size(longest_schema)),
          "check that it is the right file, and name many files by a folder or a pattern"};
    }
  }
  return schema_in(text, path);
}

/// That of the import which made it. It has no tables if the store is older than schemas.
inline SchemaFile recorded_schema(const Graph& graph) {
  return schema_in(ImportSettings::of(graph).schema, graph.path() / ImportSettings::schema_name);
}

/// The titles of those of a typed store's tables. Unlike a standardised one, such a table leaves no trace in a column.
inline std::string tables_normalized_by_rows(const Graph& graph) {
  const GraphSchema schema = recorded_schema(graph).schema;
  std::string titles;
  const auto add = [&](const auto& table) {
    if (table.input.normalize == Normalize::rows) titles += fmt::format("[{}]", title_of(table));
  };
  std::ranges::for_each(schema.nodes, add);
  std::ranges::for_each(schema.edges, add);
  return titles;
}

}  // namespace capsule::detail
