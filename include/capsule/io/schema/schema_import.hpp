// The import of a schema, whose messages name its keys where the readers would name an option.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/archive/unpack.hpp>
#include <capsule/io/held_out_links.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/schema/typed_import.hpp>

namespace capsule::detail {

inline std::string in_schema_words(std::string_view message) {
  static constexpr auto keys = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"DateOrder::day_first", R"(dates = "dmy")"},
      {"DateOrder::month_first", R"(dates = "mdy")"},
      {"GraphFiles::features", "files"},
      {"ImportOptions::missing", "missing"},
      {"ImportOptions::missing_as_mean", R"(missing = "mean")"},
      {"TableOptions::dates", "dates"},
      {"TableOptions::decimal", "decimal"},
      {"TableOptions::edge_feature_columns", "features"},
      {"TableOptions::encoding", "encoding"},
      {"TableOptions::feature_columns", "features"},
      {"TableOptions::first_id", "first_id"},
      {"TableOptions::header", "header"},
      {"TableOptions::id_column", "id"},
      {"TableOptions::label_columns", "label"},
      {"TableOptions::separator", "separator"},
      {"TableOptions::source_column", "source"},
      {"TableOptions::split_column", "split"},
      {"TableOptions::target_column", "target"},
      {"TableOptions::time_column", "time"},
      {"TableOptions::unlabelled", "unlabelled"},
      {"TableOptions::weight_column", "weight"},
  });
  std::string text{message};
  for (const auto& [option, key] : keys) {
    const std::string start = '`' + std::string{option};
    for (std::size_t at = 0; (at = text.find(start, at)) != std::string::npos; ++at) {
      const std::size_t end = text.find('`', at + 1);
      if (end == std::string::npos) break;
      std::string value = text.substr(at + start.size(), end - at - start.size());
      if (!value.empty() && !value.starts_with(" = ")) continue;
      if (value.starts_with(" = {")) value[3] = '[', value.back() = ']';
      const bool is_bare = value.empty() && key.find('=') == std::string_view::npos;
      text.replace(at, end + 1 - at, is_bare ? fmt::format("'{}'", key) : fmt::format("{}{}", key, value));
    }
  }
  return text;
}

inline ImportOptions options_for_schema(ImportOptions options) {
  const auto refuse = [](std::string_view key, const auto& value) {
    require(value.empty(), fmt::format("{} is given beside a schema, whose tables name their own columns", key),
            "say it under the table that it is about");
  };
  walk_columns(refuse, options.table);
  if (options.monitor.log)
    options.monitor.log = [log = options.monitor.log](std::string_view line) { log(in_schema_words(line)); };
  return options;
}

/// The importer's options have been through options_for_schema().
inline ImportReport import_tables(const GraphSchema& schema, Importer& importer, const SchemaPlaces& places) {
  try {
    return TypedImport{schema, importer, places}.run();
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    const std::string text = in_schema_words(error.what());
    if (text == error.what()) throw;
    const std::size_t joint = text.rfind("; ");
    throw Error{text.substr(0, joint), text.substr(joint + 2)};
  }
}

inline ImportReport import_schema(const GraphSchema& schema, const fs::path& store, const ImportOptions& options,
                                  const SchemaPlaces& places = {}, const Unpacked* unpacked = nullptr) {
  FileImporter importer{store, options_for_schema(options)};
  if (unpacked != nullptr) importer.note_archive(unpacked->archive(), unpacked->path());
  return import_tables(schema, importer, places);
}

}  // namespace capsule::detail
