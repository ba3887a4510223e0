// An SQLite file, which is only ever read. The system's library is loaded on first use, so no other run pays for it
// in resident memory, and no build needs it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <dlfcn.h>
#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// What we use of https://sqlite.org/c3ref/intro.html, whose binary interface never changes.
class Sqlite {
  struct Symbol {
    void* address;

    template <class Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor): it takes the type of its member.
      return reinterpret_cast<Function*>(address);
    }
  };

  static void* load() {
    if (void* const library = ::dlopen("libsqlite3.so.0", RTLD_NOW | RTLD_LOCAL)) return library;
    throw Error{fmt::format("SQLite cannot be loaded ({})", ::dlerror()), "install it (on Debian: libsqlite3-0)"};
  }

  [[nodiscard]] Symbol find(const char* function) const { return {::dlsym(library_, function)}; }

  void* library_ = load();

 public:
  enum class Type : int { integer = 1, real, text, blob, null };
  static constexpr int read_only = 0x1, no_mutex = 0x8000, limit_length = 0, row = 100, done = 101;

  static const Sqlite& get() {
    static const Sqlite loaded;
    return loaded;
  }

  int (*open)(const char* file, void** database, int flags, const char* system) = find("sqlite3_open_v2");
  int (*close)(void* database) = find("sqlite3_close_v2");
  int (*limit)(void* database, int which, int value) = find("sqlite3_limit");
  const char* (*error)(void* database) = find("sqlite3_errmsg");
  int (*prepare)(void* database, const char* sql, int bytes, void** query, const char**) = find("sqlite3_prepare_v2");
  int (*step)(void* query) = find("sqlite3_step");
  int (*finalize)(void* query) = find("sqlite3_finalize");
  int (*columns)(void* query) = find("sqlite3_column_count");
  const char* (*name)(void* query, int column) = find("sqlite3_column_name");
  const char* (*declared_type)(void* query, int column) = find("sqlite3_column_decltype");
  int (*type)(void* query, int column) = find("sqlite3_column_type");
  long long (*integer)(void* query, int column) = find("sqlite3_column_int64");
  double (*real)(void* query, int column) = find("sqlite3_column_double");
  const void* (*blob)(void* query, int column) = find("sqlite3_column_blob");
  const unsigned char* (*text)(void* query, int column) = find("sqlite3_column_text");
  int (*bytes)(void* query, int column) = find("sqlite3_column_bytes");
};

/// By its first bytes, whatever its name.
inline bool is_database(const fs::path& path) {
  using namespace std::string_view_literals;
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && first_bytes_of(path, 16) == "SQLite format 3\0"sv;
}

/// With `quote` as " a name, and as ' a text.
inline std::string sql_quoted(std::string_view text, char quote) {
  return quote + replaced(text, {&quote, 1}, std::string(2, quote)) + quote;
}

/// One statement, on a connection of its own. One thread at a time may use it.
class Query {
 public:
  Query(const fs::path& file, const std::string& sql) : file_{file} {
    void* database = nullptr;
    // A relative path could be taken for a URI.
    const int status = api.open(fs::absolute(file).c_str(), &database, Sqlite::read_only | Sqlite::no_mutex, nullptr);
    database_.reset(database);
    if (status != 0) throw failure();
    api.limit(database, Sqlite::limit_length, static_cast<int>(longest_line));
    // The pages go by once; and the file's views may call only harmless functions.
    for (const char* const setting :
         {"PRAGMA busy_timeout = 5000", "PRAGMA trusted_schema = OFF", "PRAGMA cache_size = -256"}) {
      prepare(setting);
      next();
    }
    prepare(sql.c_str());
  }

  /// False at the end.
  bool next() {
    const int status = api.step(handle());
    if (status != Sqlite::row && status != Sqlite::done) throw failure();
    return status == Sqlite::row;
  }

  [[nodiscard]] void* handle() const { return statement_.get(); }

  /// Of a text or a blob. Valid until the next row.
  [[nodiscard]] std::string_view bytes(int column, bool as_text = true) const {
    const void* const data = as_text ? api.text(handle(), column) : api.blob(handle(), column);
    return {static_cast<const char*>(data), static_cast<std::size_t>(api.bytes(handle(), column))};
  }

  /// All of a short answer, as texts.
  std::vector<std::vector<std::string>> rows() && {
    std::vector<std::vector<std::string>> all;
    while (next()) {
      all.emplace_back();
      for (int column = 0; column < api.columns(handle()); ++column) all.back().emplace_back(bytes(column));
    }
    return all;
  }

  const Sqlite& api = Sqlite::get();

 private:
  void prepare(const char* sql) {
    void* statement = nullptr;
    const int status = api.prepare(database_.get(), sql, -1, &statement, nullptr);
    if (status != 0) throw failure();
    statement_.reset(statement);
  }

  [[nodiscard]] Error failure() const {
    return {fmt::format("{}: SQLite says: {}", file_.string(), printable(api.error(database_.get()))),
            fmt::format("check that it is whole, that nothing is writing it, and that no value is over {}",
                        format_size(longest_line))};
  }

  fs::path file_;
  std::unique_ptr<void, int (*)(void*)> database_{nullptr, api.close};
  std::unique_ptr<void, int (*)(void*)> statement_{nullptr, api.finalize};
};

/// In the order in which they were made. `kinds` are 'table' or 'view', in SQL.
inline std::vector<std::string> tables_in(const fs::path& database, std::string_view kinds = "'table', 'view'") {
  const std::string sql = fmt::format(
      R"(SELECT name FROM sqlite_master WHERE type IN ({}) AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY rowid)",
      kinds);
  std::vector<std::string> names;
  for (auto& row : Query{database, sql}.rows()) names.push_back(std::move(row.front()));
  return names;
}

}  // namespace capsule::detail
