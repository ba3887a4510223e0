// A table or a view of an SQLite file as an Arrow stream. There each value has a type of its own, whatever its column
// declares, so every column is one of texts, and a number is spelled with all its digits.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/arrow/abi.hpp>
#include <capsule/io/arrow/spelling.hpp>
#include <capsule/io/arrow/stream.hpp>
#include <capsule/io/block_scan.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/sqlite/database.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// A database is taken for a folder of tables, so bank.db/payments names one.
struct DatabasePlace {
  fs::path file;
  std::string table;  // Empty: its only one.

  static std::optional<DatabasePlace> of(const fs::path& path) {
    const std::string& whole = path.native();
    for (std::size_t end = whole.size(); end != 0 && end != std::string::npos; end = whole.rfind('/', end - 1)) {
      const fs::path file = whole.substr(0, end);
      if (is_database(file)) return DatabasePlace{file, whole.substr(std::min(end + 1, whole.size()))};
      if (is_there(file)) break;
    }
    return std::nullopt;
  }
};

/// Only our own ArrowReader takes it, so a failure is simply thrown.
class SqliteStream {
 public:
  SqliteStream(const DatabasePlace& place, char decimal_mark, Arena arena)
      // An index that covers the table would give its rows in another order.
      : query_{place.file, fmt::format("SELECT * FROM {} NOT INDEXED", sql_quoted(place.table, '"'))},
        decimal_mark_{decimal_mark},
        arena_{std::move(arena)} {
    for (int column = 0; column < query_.api.columns(query_.handle()); ++column) {
      const char* const type = query_.api.declared_type(query_.handle(), column);
      columns_.push_back({query_.api.name(query_.handle(), column), lower_case(type != nullptr ? type : "")});
    }
    for (Column& column : columns_) {
      column.schema.format = "vu";
      column.schema.name = column.name.c_str();
      schemas_.push_back(&column.schema);
    }
  }

  static void hand_over(std::unique_ptr<SqliteStream> stream, ArrowArrayStream* out) {
    static constexpr auto own = [](ArrowArrayStream* self) { return static_cast<SqliteStream*>(self->private_data); };
    *out = {.get_schema = [](ArrowArrayStream* self, ArrowSchema* schema) { return own(self)->describe(*schema), 0; },
            .get_next = [](ArrowArrayStream* self, ArrowArray* batch) { return own(self)->fill(*batch), 0; },
            .get_last_error = nullptr,
            .release = release<SqliteStream>,
            .private_data = stream.release()};
  }

 private:
  static constexpr std::size_t batch_bytes = 32_KiB;

  struct Column {
    std::string name;
    std::string type;
    ArrowSchema schema{};
  };

  /// Arrow's view of a text: its size, and then its bytes if they fit, or else where they are.
  using View = std::array<std::int32_t, 4>;

  struct Batch {
    Buffer<View> views;  // Column after column.
    ByteList texts;
    std::vector<std::array<const void*, 3>> buffers{};
    std::vector<ArrowArray> columns{};
    std::vector<ArrowArray*> children{};
  };

  template <class Owned, class Structure>
  static void release(Structure* self) {
    delete static_cast<Owned*>(self->private_data);
    self->release = nullptr;
  }

  void describe(ArrowSchema& out) {
    out.format = "+s";
    out.n_children = std::ssize(schemas_);
    out.children = schemas_.data();
  }

  std::string_view cell(int column) {
    void* const row = query_.handle();
    cell_.clear();
    switch (static_cast<Sqlite::Type>(query_.api.type(row, column))) {
      case Sqlite::Type::null: break;
      case Sqlite::Type::text: return query_.bytes(column);
      case Sqlite::Type::blob: {
        const std::string_view bytes = query_.bytes(column, false);
        bytes.size() == 16 ? spell_hex(bytes, cell_, true) : spell_bytes(bytes, cell_, composer_);
        break;
      }
      case Sqlite::Type::real:
        spell_number(query_.api.real(row, column), cell_);
        std::ranges::replace(cell_, '.', decimal_mark_);
        break;
      case Sqlite::Type::integer: {
        const long long value = query_.api.integer(row, column);
        if ((value == 0 || value == 1) && columns_[static_cast<std::size_t>(column)].type.starts_with("bool"))
          return value == 1 ? "true" : "false";
        spell_number(value, cell_);
      }
    }
    return cell_;
  }

  static View view_of(std::string_view text, ByteList& texts) {
    View view{static_cast<std::int32_t>(text.size()), 0, 0, static_cast<std::int32_t>(texts.size())};
    text.size() <= 12 ? void(text.copy(reinterpret_cast<char*>(view.data()) + 4, 12)) : texts.append(text);
    return view;
  }

  void fill(ArrowArray& out) {
    const std::size_t width = columns_.size();
    const std::size_t most = std::max<std::size_t>(batch_bytes / sizeof(View) / width, 1);
    auto batch = std::make_unique<Batch>(Batch{arena_.allocate<View>(most * width), {arena_, 2 * batch_bytes}});
    std::size_t rows = 0;
    for (; rows < most && batch->texts.size() < batch_bytes && !ended_; ++rows) {
      ended_ = !query_.next();
      if (ended_) break;
      for (std::size_t column = 0; column < width; ++column)
        batch->views[column * most + rows] = view_of(cell(static_cast<int>(column)), batch->texts);
    }
    if (rows == 0) return;
    batch->buffers.resize(width);
    batch->columns.resize(width);
    for (std::size_t column = 0; column < width; ++column) {
      batch->buffers[column] = {nullptr, &batch->views[column * most], batch->texts.text().data()};
      batch->columns[column].buffers = batch->buffers[column].data();
      batch->children.push_back(&batch->columns[column]);
    }
    out.length = static_cast<std::int64_t>(rows);
    out.n_children = std::ssize(columns_);
    out.children = batch->children.data();
    out.release = release<Batch>;
    out.private_data = batch.release();
  }

  Query query_;
  char decimal_mark_;
  Arena arena_;
  std::vector<Column> columns_;
  std::vector<ArrowSchema*> schemas_;
  std::string cell_;
  Composer composer_;
  bool ended_ = false;
};

inline ArrowTable open_sqlite_table(DatabasePlace place, char decimal_mark, Context& context) {
  make_room_for(2_MiB, place.file.string(), context, "read");  // For SQLite's code and pages.
  const std::vector<std::string> tables = tables_in(place.file);
  if (place.table.empty() && tables.size() == 1) place.table = tables.front();
  if (std::ranges::count(tables, lower_case(place.table), lower_case) == 0) {
    const std::string names = listing(tables.size(), 20, [&](std::size_t i) { return shown(tables[i]); });
    throw Error{fmt::format("{} {} (its tables: {})", place.file.string(),
                            place.table.empty() ? "is a database" : "has no table " + shown(place.table),
                            names.empty() ? "none" : names),
                fmt::format("name one, as {}/NAME or with a schema's key table", place.file.string())};
  }
  const auto open = [place, decimal_mark, &context](ArrowArrayStream* stream) {
    SqliteStream::hand_over(std::make_unique<SqliteStream>(place, decimal_mark, context.arena), stream);
  };
  return {printable((place.file / place.table).string()), open};
}

}  // namespace capsule::detail
