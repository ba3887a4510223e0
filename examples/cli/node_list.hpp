// The file of `predict --nodes`: an .npy vector, text with an id on each line, or a table with a column of ids.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/graph.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/io/readers.hpp>

#include "console.hpp"

namespace cli {

class NodeList {
 public:
  NodeList(std::filesystem::path path, std::size_t nodes, std::size_t memory, Console& console)
      : path_{std::move(path)}, nodes_{nodes}, most_ids_{memory / 32} {
    capsule::detail::File::open(path_);  // For its message, if there is no such file.
    path_.extension() == ".npy" ? read_array() : read_text(console);
    if (ids_.empty()) throw capsule::Error{fmt::format("{} names no node", path_.string()), "put an id on each line"};
  }

  [[nodiscard]] const std::vector<capsule::NodeId>& ids() const { return ids_; }

 private:
  void add(double id, std::string_view place, std::size_t number) {
    if (id < 0 || id >= static_cast<double>(nodes_) || id != std::floor(id)) {
      throw capsule::Error{fmt::format("{}, {} {}: the graph has no node {}", path_.string(), place, number, id),
                           fmt::format("give whole numbers from 0 to {}", nodes_ - 1)};
    }
    if (ids_.size() == most_ids_) {
      throw capsule::Error{fmt::format("{} names more than {} nodes, which is all that the memory budget holds",
                                       path_.string(), most_ids_),
                           "raise --memory to 32 bytes for each, or leave out --nodes"};
    }
    ids_.push_back(static_cast<capsule::NodeId>(id));
  }

  void read_array() {
    using namespace capsule::literals;
    const capsule::detail::Array array = capsule::detail::open_npy(path_);
    if (!array.is_vector()) throw array.wrong_shape("a vector of node ids");
    if (array.kind == 'b')
      throw capsule::Error{fmt::format("{} is a mask", path_.string()), "save np.flatnonzero(mask)"};
    capsule::detail::Context context{{8_MiB, false}, 1};
    capsule::detail::ArrayReader<std::int64_t>{array, context}.for_each_chunk([&](std::span<const std::int64_t> chunk) {
      for (const std::int64_t id : chunk) add(static_cast<double>(id), "element", ids_.size());
    });
  }

  // Lines of words before the first id are a header. Blank lines and # comments are passed over.
  void read_text(Console& console) {
    std::ifstream file{path_, std::ios::binary};
    std::optional<std::size_t> column;
    std::size_t headers_with_digits = 0;
    std::string line;
    for (std::size_t number = 1; next_line(file, line); ++number) {
      std::erase(line, '\0');  // Which reads UTF-16 digits too.
      for (const std::string_view mark : {"\xEF\xBB\xBF", "\xFF\xFE", "\xFE\xFF"}) {
        if (line.starts_with(mark)) line.erase(0, mark.size());
      }
      const std::string_view whole = trimmed(line);
      if (whole.empty() || whole.front() == '#') continue;
      const std::vector<std::string_view> cells = cells_of(line);
      if (const auto id = number_in(column && *column < cells.size() ? cells[*column] : whole)) {
        add(*id, "line", number);
        continue;
      }
      const std::size_t first_digit = whole.find_first_of("0123456789");
      const bool has_digits = first_digit != std::string_view::npos;
      const bool has_word = std::ranges::any_of(
          whole.substr(0, first_digit), [](char c) { return std::isalpha(static_cast<unsigned char>(c)) != 0; });
      if (!ids_.empty() || column || (has_digits && (!has_word || ++headers_with_digits > 1))) {
        throw capsule::Error{fmt::format("{}, line {}: '{:.40}' is not one node id", path_.string(), number, whole),
                             "put a single id on each line with no separator in it, or head the ids' column 'id'"};
      }
      if (const auto heading = std::ranges::find_if(cells, names_ids); heading != cells.end()) {
        column = heading - cells.begin();
      } else {
        console.say(fmt::format("{}, line {}: '{:.40}' is taken for a heading", path_.string(), number, whole));
      }
    }
  }

  static std::string_view trimmed(std::string_view text) {
    constexpr std::string_view padding = " \t\"',;\x1a";
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(padding)));
    return text.substr(0, text.find_last_not_of(padding) + 1);
  }

  /// Cut at the first kind of separator that the line has, so that a decimal comma stays in its cell.
  static std::vector<std::string_view> cells_of(std::string_view line) {
    const char separator = line.find('\t') != std::string_view::npos  ? '\t'
                           : line.find(';') != std::string_view::npos ? ';'
                                                                      : ',';
    std::vector<std::string_view> cells;
    bool quoted = false;
    for (std::size_t begin = 0, end = 0; end <= line.size(); ++end) {
      if (end < line.size() && line[end] == '"') quoted = !quoted;
      if (end < line.size() && (quoted || line[end] != separator)) continue;
      cells.push_back(trimmed(line.substr(begin, end - begin)));
      begin = end + 1;
    }
    return cells;
  }

  static bool names_ids(std::string_view heading) {
    std::string name = capsule::detail::lower_case(heading);
    std::erase_if(name, [](char letter) { return letter == '_' || letter == ' '; });
    return name == "id" || name == "node" || name == "nodeid";
  }

  /// 1.000 may be a thousand, so it is no number here.
  static std::optional<double> number_in(std::string_view text) {
    double number = 0;
    const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), number);
    const bool thousands =
        text.size() > 4 && text.find_last_not_of("0123456789") == text.size() - 4 && text[text.size() - 4] == '.';
    return status == std::errc{} && end == text.data() + text.size() && !thousands ? std::optional{number}
                                                                                   : std::nullopt;
  }

  /// A line ends in LF, CRLF or CR.
  static bool next_line(std::istream& file, std::string& line) {
    line.clear();
    for (char letter = 0; file.get(letter);) {
      if (letter == '\r' && file.peek() == '\n') continue;
      if (letter == '\n' || letter == '\r') return true;
      if (line.size() < 4096) line += letter;
    }
    return !line.empty();
  }

  std::filesystem::path path_;
  std::size_t nodes_;
  std::size_t most_ids_;  // A growing vector takes 12 bytes for each.
  std::vector<capsule::NodeId> ids_;
};

}  // namespace cli
