// Tables that are no text: from pyarrow, in SQLite files, and as the cells that a scan shows.
#pragma once

#include <array>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <dlfcn.h>
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "io/table_fixture.hpp"
#include "support/scratch_folder.hpp"

namespace capsule::test {

/// False, and the test is skipped, if the build has no pyarrow.
inline bool ask_pyarrow([[maybe_unused]] const std::string& arguments) {
#ifdef CAPSULE_PYARROW
  const std::string command = fmt::format("PYTHONPATH='{}' python3 -B '{}/../io/arrow_oracle.py' {}", CAPSULE_PYARROW,
                                          CAPSULE_FIXTURES, arguments);
  REQUIRE(std::system(command.c_str()) == 0);
  return true;
#else
  MESSAGE("SKIPPED: set Parquet_ROOT to pyarrow's folder, as ./run does");
  return false;
#endif
}

/// What arrow_oracle.py writes.
inline std::optional<std::filesystem::path> tables_of_pyarrow() {
  static const ScratchFolder folder;
  static const bool are_written = ask_pyarrow(fmt::format("write '{}'", folder.path().string()));
  return are_written ? std::optional{folder.path()} : std::nullopt;
}

inline std::filesystem::path save_database(const std::filesystem::path& path, const std::string& sql) {
  const detail::Sqlite& api = detail::Sqlite::get();
  const auto execute = reinterpret_cast<int (*)(void*, const char*, void*, void*, void*)>(
      ::dlsym(::dlopen("libsqlite3.so.0", RTLD_NOW), "sqlite3_exec"));
  constexpr int write_and_create = 0x6;
  void* database = nullptr;
  std::filesystem::remove(path);
  REQUIRE(api.open(path.c_str(), &database, write_and_create, nullptr) == 0);
  const int status = execute(database, sql.c_str(), nullptr, nullptr, nullptr);
  CHECK_MESSAGE(status == 0, std::string{api.error(database)});
  api.close(database);
  return path;
}

/// Row after row.
inline Texts scanned_cells(const std::filesystem::path& path, const TableOptions& options = {}) {
  detail::Context context{{16_MiB, false}, 2};
  const detail::Table table{std::array{path}, detail::TableUse::features, options, context};
  Texts cells;
  table.scan(
      [&](detail::TableRow row, detail::Parsed& out) {
        for (std::size_t column = 0; column < table.width(); ++column)
          detail::Id::of_text(row[column]).append_to(out.ids);
      },
      [&](const detail::Parsed& parsed) {
        for_each_id(parsed.ids, [&](detail::Id id) { cells.emplace_back(id.text); });
      });
  return cells;
}

}  // namespace capsule::test
