// Writes a model's results as .npy or .csv, streamed. The file appears whole, or not at all.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

inline bool would_run_as_formula(std::string_view text) {
  const bool is_number =
      text.size() > 1 && text.front() == '-' && text.find_first_not_of("0123456789.", 1) == std::string_view::npos;
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return !is_number && text.find_first_of("=+-@\t\r") == 0;
}

class PredictionFile {
 public:
  /// A row is a probability for each class, or an embedding.
  PredictionFile(const fs::path& path, const Graph& graph, std::size_t rows, std::size_t width, bool embeddings)
      : csv_{is_csv(path)},
        embeddings_{embeddings},
        class_names_{label_names(graph)},
        draft_{path},
        file_{File::create(draft_.path())} {
    if (!csv_) {
      write_npy_header(rows, width);
    } else if (embeddings) {
      print("id");
      for (std::size_t column = 0; column < width; ++column) print(",e{}", column);
      print("\n");
    } else {
      print("id,prediction,probability\n");
    }
  }

  void add(NodeNames& ids, NodeId node, std::span<const float> row) {
    if (!csv_) {
      pending_.append(reinterpret_cast<const char*>(row.data()), row.size_bytes());
    } else if (embeddings_) {
      print_text(ids.of(node));
      for (const float value : row) print(",{}", value);
      print("\n");
    } else {
      const auto best = std::ranges::max_element(row);
      const auto label = static_cast<std::size_t>(best - row.begin());
      print_text(ids.of(node));
      print(",");
      print_text(label < class_names_.size() ? class_names_[label] : std::to_string(label));
      print(",{:.6g}\n", *best);
    }
    if (pending_.size() >= 64_KiB) flush();
  }

  void publish() {
    flush();
    draft_.publish();
  }

 private:
  static bool is_csv(const fs::path& path) {
    const std::string ending = lower_case(path.extension().string());
    if (ending != ".csv" && ending != ".npy") {
      throw Error{fmt::format("the format of {} cannot be told from its name", path.string()),
                  "end it in .csv or .npy"};
    }
    if (std::error_code ignored; fs::is_directory(path, ignored)) throw system_error("write", path, EISDIR);
    return ending == ".csv";
  }

  template <class... Args>
  void print(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(pending_), format, std::forward<Args>(args)...);
  }

  // A spreadsheet shows a cell that starts with an apostrophe as text, and runs nothing.
  void print_text(std::string_view text) {
    const bool guarded = would_run_as_formula(text);
    const bool quoted = guarded || text.find_first_of(",;\t\"\r\n") != std::string_view::npos || text.starts_with('#');
    pending_ += guarded ? "\"'" : quoted ? "\"" : "";
    for (const char letter : text) pending_.append(letter == '"' ? 2 : 1, letter);
    if (quoted) pending_ += '"';
  }

  // Version 1.0: magic, a two-byte length, and a Python literal padded so that the data starts at byte 128.
  void write_npy_header(std::size_t rows, std::size_t width) {
    pending_ = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, 118, 0};
    print("{:<117}\n", fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, width));
  }

  void flush() {
    file_.write(written_, std::as_bytes(std::span{pending_}));
    written_ += pending_.size();
    pending_.clear();
  }

  bool csv_;
  bool embeddings_;
  std::vector<std::string> class_names_;
  Draft draft_;
  File file_;
  std::string pending_;
  std::uint64_t written_ = 0;
};

}  // namespace capsule::detail
