// The file of `predict --nodes`: an .npy vector, or text with an id on each line.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/graph/graph.hpp>
#include <capsule/io/readers.hpp>

namespace cli {

class NodeList {
 public:
  NodeList(std::filesystem::path path, std::size_t nodes) : path_{std::move(path)}, nodes_{nodes} {
    capsule::detail::File::open(path_);  // For its message, if there is no such file.
    path_.extension() == ".npy" ? read_array() : read_text();
    if (ids_.empty()) throw capsule::Error{fmt::format("{} names no node", path_.string()), "put an id on each line"};
  }

  [[nodiscard]] const std::vector<capsule::NodeId>& ids() const { return ids_; }

 private:
  void add(double id, std::string_view place, std::size_t number) {
    if (id < 0 || id >= static_cast<double>(nodes_) || id != std::floor(id)) {
      throw capsule::Error{fmt::format("{}, {} {}: the graph has no node {}", path_.string(), place, number, id),
                           fmt::format("give whole numbers from 0 to {}", nodes_ - 1)};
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
  void read_text() {
    std::ifstream file{path_, std::ios::binary};
    std::string line;
    for (std::size_t number = 1; next_line(file, line); ++number) {
      // Dropping NULs and byte-order marks reads UTF-16 digits too.
      std::erase_if(line, [](char letter) { return letter == 0 || static_cast<unsigned char>(letter) >= 0x80; });
      constexpr std::string_view padding = " \t\"',;\x1a";
      line.erase(0, line.find_first_not_of(padding));
      line.erase(line.find_last_not_of(padding) + 1);
      if (line.empty() || line.front() == '#') continue;
      double id = 0;
      const auto [end, status] = std::from_chars(line.data(), line.data() + line.size(), id);
      if (status != std::errc{} && ids_.empty() && line.find_first_of("0123456789") > 1) continue;
      if (status != std::errc{} || end != line.data() + line.size() || looks_like_thousands(line)) {
        throw capsule::Error{fmt::format("{}, line {}: '{:.40}' is not one node id", path_.string(), number, line),
                             "put a single id on each line, with no separator in it"};
      }
      add(id, "line", number);
    }
  }

  static bool looks_like_thousands(std::string_view text) { return text.size() > 4 && text[text.size() - 4] == '.'; }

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
  std::vector<capsule::NodeId> ids_;
};

}  // namespace cli
