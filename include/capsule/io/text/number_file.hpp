// Rows of numbers as a program wrote them: parted by commas, all of one length, with no header.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/text/numbers.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

struct NumberFile : TextFile {
  explicit NumberFile(fs::path file)
      : TextFile{.path = std::move(file), .dialect = {.quoted_gaps = true}, .written_by_program = true} {}

  /// Of the first row; zero if there is none.
  [[nodiscard]] std::size_t count_columns(Context& context) const {
    const std::string head = text_head(path, context);
    const std::string_view row = first_line(trimmed(head));
    return row.empty() ? 0 : 1 + static_cast<std::size_t>(std::ranges::count(row, ','));
  }

  /// For a file that may be absent, which gives zero, but not empty.
  [[nodiscard]] std::size_t columns_if_there(Context& context) const {
    if (!is_there(path)) return 0;
    if (const std::size_t columns = count_columns(context); columns != 0) return columns;
    throw damaged_input(name(), "it is empty");
  }

  /// Returns the number of rows.
  template <class T>
  std::uint64_t scan(std::size_t width, Context& context,
                     const std::function<void(std::span<const T>)>& consume) const {
    const auto parse = [&](const RowCursor& cursor, Parsed& out) {
      expect_numbers(cursor.row(), width, "give every line as many as the format asks");
      for (const std::string_view cell : cursor.row()) {
        out.ids.push(std::integral<T> ? static_cast<T>(integer_in(cell)) : static_cast<T>(real_in(cell)));
      }
      return true;
    };
    std::uint64_t rows = 0;
    TextFile file{static_cast<const TextFile&>(*this)};
    file.pairs = std::integral<T> && width == 2;
    scan_text(file, context, context.pool.threads(), parse, [&](const Parsed& parsed) {
      context.check_stop();
      consume(parsed.ids.view<T>());
      rows += parsed.rows;
    });
    return rows;
  }

  /// Likewise, a row at a time. `use` may throw a RowFault. Its line is found by reading again, so that nothing has to
  /// be kept for the rows that are right.
  template <class T, std::invocable<std::span<const T>> Use>
  std::uint64_t for_each_row(std::size_t width, Context& context, const Use& use) const {
    std::uint64_t done = 0;
    try {
      return scan<T>(width, context, [&](std::span<const T> values) {
        for (std::size_t at = 0; at < values.size(); at += width, ++done) use(values.subspan(at, width));
      });
    } catch (const RowFault& fault) {
      const auto find = [&](const RowCursor& /*cursor*/, Parsed& /*out*/) {
        if (done-- == 0) throw fault;
        return true;
      };
      scan_text(*this, context, 1, find, [](const Parsed&) {});
      throw Error{fmt::format("{} changed while it was read", name()), "try again"};
    }
  }
};

}  // namespace capsule::detail
