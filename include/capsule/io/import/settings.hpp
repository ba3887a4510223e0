// The settings that a store was imported with, for --like and for updates. They are in the store's file `settings`,
// a line for each flag; and its file `schema` has the schema of what was done. Those are no columns, so a graph has one
// fingerprint however its files were saved.
#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <iomanip>
#include <map>
#include <span>
#include <sstream>
#include <string>
#include <system_error>
#include <type_traits>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// How tables are read. What the user gave must hold; the rest is an earlier store's, and holds where it fits.
struct TableSettings : TableOptions {
  TableSettings(const TableOptions& options = {})  // NOLINT(google-explicit-constructor): all of them are given.
      : TableOptions{options}, given{options} {}

  TableOptions given;
  bool has_lists = false;  // Lines of whole numbers are AdjacencyLists, however even.
};

class ImportSettings {
 public:
  static constexpr const char* file_name = "settings";
  static constexpr const char* schema_name = "schema";

  /// Those that differ from the defaults.
  explicit ImportSettings(ImportOptions options) {
    ImportOptions defaults;
    for_each(options, [&](const char* flag, const auto& value) { flags_[flag] = words_of(value); });
    for_each(defaults, [&](const char* flag, const auto& value) {
      if (flags_[flag] == words_of(value)) flags_.erase(flag);
    });
  }

  /// None if the store has no such file. It throws if that is damaged.
  static ImportSettings of(const Graph& graph) {
    ImportSettings settings{ImportOptions{}};
    settings.schema = read_text(graph.path() / schema_name);
    std::istringstream lines{read_text(graph.path() / file_name)};
    for (std::string flag, word; lines >> flag >> std::quoted(word);) settings.flags_[flag].push_back(word);
    return settings;
  }

  /// An update keeps them, and the schema then says what it lacks.
  static ImportSettings after_update_of(const Graph& graph) {
    constexpr std::string_view remark = "# This makes the store as it was first imported, without its updates.\n";
    ImportSettings settings = of(graph);
    if (!settings.schema.empty() && !settings.schema.starts_with(remark)) settings.schema.insert(0, remark);
    return settings;
  }

  void write(const BundleWriter& store) const {
    std::ostringstream lines;
    for (const auto& [flag, words] : flags_) {
      for (const std::string& word : words) lines << flag << ' ' << std::quoted(word) << '\n';
    }
    write_text(lines.str(), file_name, store);
    write_text(schema, schema_name, store);
  }

  /// How many of the given edges an undirected store with no ids left out, as repeats and as self loops.
  void set_dropped_edges(std::uint64_t count) {
    if (count != 0) flags_["dropped-edges"] = words_of(count);
  }

  [[nodiscard]] std::uint64_t dropped_edges() const {
    std::uint64_t count = 0;
    if (const auto found = flags_.find("dropped-edges"); found != flags_.end()) assign(count, found->second);
    return count;
  }

  void forget(const std::string& flag) { flags_.erase(flag); }

  /// Sets those that `options` has at their defaults, and returns their flags.
  std::vector<std::string> fill_in(ImportOptions& options) const {
    const ImportSettings given{options};
    std::vector<std::string> taken;
    for_each(options, [&](const char* flag, auto& value) {
      const auto found = flags_.find(flag);
      if (found == flags_.end() || given.flags_.contains(flag)) return;
      assign(value, found->second);
      taken.emplace_back(flag);
    });
    return taken;
  }

  std::string schema;  // As TOML. Empty in a store that is older than schemas.

 private:
  using Words = std::vector<std::string>;

  static std::string read_text(const fs::path& path) {
    std::error_code missing;
    const std::uint64_t bytes = fs::file_size(path, missing);
    if (missing) return {};
    Context context{{1_MiB, false}, 1};
    std::string text(bytes, '\0');
    // No manifest tells which of the two files is at fault.
    const std::string remedy =
        fmt::format("{}, or restore it and {} from a copy", store_kind.remedy, PagedFile::sums_path(path).string());
    Scanner{{PagedFile::open(path, remedy, context), 0, bytes}}.read(std::span{text});
    return text.substr(0, text.find('\0'));
  }

  static void write_text(const std::string& text, const char* name, const BundleWriter& store) {
    if (text.empty()) return;
    Appender file{store.create(name), 0, page_bytes};
    file.append(std::span{text});
    file.finish().file.sync();
  }

  /// Not --encoding: nearly any bytes decode as cp1252, so nothing would show that a new file is in UTF-8.
  static void for_each(ImportOptions& options, const auto& visit) {
    TableOptions& table = options.table;
    visit("source-column", table.source_column);
    visit("target-column", table.target_column);
    visit("source-type", table.source_type);
    visit("target-type", table.target_type);
    visit("weight-column", table.weight_column);
    visit("id-column", table.id_column);
    visit("label-column", table.label_columns);
    visit("split-column", table.split_column);
    visit("feature-columns", table.feature_columns);
    visit("edge-feature-columns", table.edge_feature_columns);
    visit("relation-column", table.relation_column);
    visit("time-column", table.time_column);
    visit("edge-label-column", table.edge_label_columns);
    visit("separator", table.separator);
    visit("header", table.header);
    visit("decimal", table.decimal);
    visit("dates", table.dates);
    visit("first-id", table.first_id);
    visit("unlabelled", table.unlabelled);
    visit("gap", options.gap);
    visit("split", options.split);
    visit("split-index", options.split_index);
    visit("seed", options.seed);
  }

  template <class T>
  static Words words_of(const T& value) {
    if constexpr (std::same_as<T, std::string> || std::same_as<T, char> || std::floating_point<T>) {
      return {fmt::format("{}", value)};
    } else if constexpr (std::is_scalar_v<T>) {
      return {std::to_string(static_cast<std::uint64_t>(value))};
    } else if constexpr (requires { value.has_value(); }) {
      return value ? words_of(*value) : Words{};
    } else {
      Words words;
      for (const auto& element : value) words.push_back(words_of(element).front());
      return words;
    }
  }

  template <class T>
  static void assign(T& value, std::span<const std::string> words) {
    const std::string& word = words.front();
    if constexpr (std::same_as<T, std::string>) {
      value = word;
    } else if constexpr (std::same_as<T, char>) {
      value = word[0];
    } else if constexpr (std::is_scalar_v<T>) {
      std::conditional_t<std::floating_point<T>, T, std::uint64_t> number{};
      std::from_chars(word.data(), word.data() + word.size(), number);
      value = static_cast<T>(number);
    } else if constexpr (requires { value.has_value(); }) {
      assign(value.emplace(), words);
    } else {
      if constexpr (requires { value.resize(0); }) value.resize(words.size());
      for (std::size_t i = 0; i < std::min(value.size(), words.size()); ++i) assign(value.at(i), words.subspan(i));
    }
  }

  std::map<std::string, Words, std::less<>> flags_;
};

}  // namespace capsule::detail
