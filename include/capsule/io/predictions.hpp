// Writes a model's results as .npy or .csv, or to a TableSink, streamed. A file appears whole, or not at all.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/table_sink.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

/// Such a text is written with an apostrophe in front. So is one that looks guarded already, or the two would be one.
inline bool would_run_as_formula(std::string_view text) {
  const bool is_number =
      text.size() > 1 && text.front() == '-' && text.find_first_not_of("0123456789.", 1) == std::string_view::npos;
  text.remove_prefix(std::min(text.find_first_not_of("' "), text.size()));
  return !is_number && text.find_first_of("=+-@\t\r") == 0;
}

class PredictionFile {
 public:
  /// What a row holds: a probability for each class; amounts or flags' probabilities; the steps ahead; an embedding; a
  /// pair's probability, or its score; a target's place in a source's top; a part, which an .npy has as a vector of
  /// int32.
  enum class Form : std::uint8_t { classes, values, steps, embeddings, pairs, scores, top, parts };

  PredictionFile(const fs::path& path, Form form, std::vector<std::string> names, std::size_t rows, std::size_t width,
                 RowNames::By by = RowNames::By::id, TableSink sink = {})
      : is_table_{sink.add_cell || is_csv(path)}, form_{form}, names_{std::move(names)}, sink_{std::move(sink)} {
    require(is_table_ || form != Form::top, "the top targets are a table of ids", "end the file's name in .csv");
    if (!sink_.add_cell) file_ = File::create(draft_.emplace(path).path());
    if (!is_table_) {
      write_npy_header(rows, width);
      return;
    }
    for (const std::string& heading : headings_of(width, by)) sink_.add_cell ? sink_.add_column(heading) : put(heading);
    end_row();
  }

  static bool starts_as_parts(std::string_view start) {
    return starts_as_npy(start, "<i4") || start.starts_with("id,part\n");
  }

  /// Several amounts or flags are headed by their `names`.
  static bool starts_as_predictions(std::string_view start, std::span<const std::string> names) {
    const auto begins = [&](std::string_view heading) { return start.starts_with(heading); };
    if (starts_as_npy(start, "<f4") || std::ranges::any_of(link_headings, begins)) return true;
    std::vector<std::string> headings{
        ",prediction\n", ",prediction,probability\n", ",prediction,probability,score\n", ",e0\n", ",e0,e1", ",t+1\n",
        ",t+1,t+2"};
    if (names.size() > 1) {
      std::string& named = headings.emplace_back();
      for (const std::string& name : names) named += "," + as_cell(name);
      named = (named + "\n").substr(0, 4_KiB);
    }
    using enum RowNames::By;
    const std::string_view keys = RowNames::heading(start.starts_with("id,time,") ? moment
                                                    : start.starts_with("id,")    ? id
                                                                                  : edge);
    const auto follows_keys = [&](const std::string& own) { return start.substr(keys.size()).starts_with(own); };
    return start.starts_with(keys) && std::ranges::any_of(headings, follows_keys);
  }

  [[nodiscard]] bool is_table() const { return is_table_; }

  void add(RowNames& ids, std::span<const NodeId> nodes, std::span<const float> row) {
    if (is_table_) {
      for (const std::string& id : ids.of(nodes)) put(id);
      for (const float value : row) put(value);
    } else if (form_ == Form::parts) {
      append(std::span<const std::int32_t>{std::array{static_cast<std::int32_t>(row.front())}});
    } else {
      append(row);
    }
    end_row();
  }

  /// A table's row of classes. Of two, the score is the positive one's probability.
  void add_class(RowNames& ids, NodeId node, std::size_t chosen, double probability, std::optional<double> score) {
    for (const std::string& id : ids.of({&node, 1})) put(id);
    put(name_of_label(chosen));
    if (sink_.add_cell) {
      put(probability);
    } else {
      std::array<char, 32> digits{};
      pending_.append(digits.data(),
                      std::to_chars(digits.data(), &digits.back(), probability, std::chars_format::general, 6).ptr);
      pending_ += ',';
    }
    if (score) put(*score);
    end_row();
  }

  void add_ranked(RowNames& ids, NodeId source, std::size_t rank, NodeId target, float score) {
    for (const std::string& id : ids.of({&source, 1})) put(id);
    put(rank);
    add(ids, {&target, 1}, {&score, 1});
  }

  void publish() {
    if (!draft_) return;
    flush();
    draft_->publish();
  }

 private:
  static constexpr std::array<std::string_view, 3> link_headings{"source,target,probability\n", "source,target,score\n",
                                                                 "source,rank,target,score\n"};
  static constexpr std::string_view npy_mark = "),   }";  // NumPy ends its header with one blank here.

  static bool starts_as_npy(std::string_view start, std::string_view type) {
    const std::string_view header = start.substr(0, 128);
    return header.starts_with("\x93NUMPY") && header.find(type) != std::string_view::npos &&
           header.find(npy_mark) != std::string_view::npos;
  }

  static bool is_csv(const fs::path& path) {
    const std::string ending = lower_case(path.extension().string());
    require(ending == ".csv" || ending == ".npy",
            fmt::format("the format of {} cannot be told from its name", path.string()), "end it in .csv or .npy");
    if (std::error_code ignored; fs::is_directory(path, ignored)) throw system_error("write", path, EISDIR);
    return ending == ".csv";
  }

  [[nodiscard]] std::vector<std::string> headings_of(std::size_t width, RowNames::By by) const {
    const bool is_of_links = form_ >= Form::pairs && form_ <= Form::top;
    const std::string_view keys =
        is_of_links ? link_headings.at(static_cast<std::size_t>(form_) - static_cast<std::size_t>(Form::pairs))
                    : RowNames::heading(by);
    std::vector<std::string> headings(1);
    for (const char letter : keys.substr(0, keys.find('\n')))
      letter == ',' ? void(headings.emplace_back()) : headings.back().push_back(letter);
    if (is_of_links) return headings;
    if (form_ == Form::classes) {
      headings.insert(headings.end(), {"prediction", "probability"});
      if (width == 2) headings.emplace_back("score");
      return headings;
    }
    for (std::size_t column = 0; column < width; ++column) {
      headings.push_back(form_ == Form::parts        ? "part"
                         : form_ == Form::embeddings ? fmt::format("e{}", column)
                         : form_ == Form::steps      ? fmt::format("t+{}", column + 1)
                         : width == 1                ? "prediction"
                                                     : name_of_label(column));
    }
    return headings;
  }

  [[nodiscard]] std::string name_of_label(std::size_t label) const {
    return label < names_.size() ? names_[label] : std::to_string(label);
  }

  template <class T>
  void append(std::span<const T> values) {
    pending_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  }

  // A spreadsheet shows a cell that starts with an apostrophe as text, and runs nothing.
  static std::string as_cell(std::string_view text) {
    const bool guarded = would_run_as_formula(text);
    const bool quoted = guarded || text.find_first_of(",;\t\"\r\n") != std::string_view::npos || text.starts_with('#');
    std::string cell = guarded ? "\"'" : quoted ? "\"" : "";
    for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
    return quoted ? cell + '"' : cell;
  }

  /// In a file, a comma follows it.
  void put(const TableSink::Cell& cell) {
    if (sink_.add_cell) return sink_.add_cell(cell);
    const auto* const text = std::get_if<std::string_view>(&cell);
    // Not format_to: Clang 18 and later cannot link it with a libfmt 9 that GCC built.
    pending_ +=
        text != nullptr ? as_cell(*text) : std::visit([](auto value) { return fmt::format("{}", value); }, cell);
    pending_ += ',';
  }

  void end_row() {
    if (is_table_ && draft_) pending_.back() = '\n';
    if (pending_.size() >= 64_KiB) flush();
  }

  // Version 1.0: magic, a two-byte length, and a Python literal padded so that the data starts at byte 128.
  void write_npy_header(std::size_t rows, std::size_t width) {
    pending_ = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, 118, 0};
    const bool whole = form_ == Form::parts;
    pending_ += fmt::format(
        "{:<117}\n", fmt::format("{{'descr': '<{}4', 'fortran_order': False, 'shape': ({},{}{}", whole ? 'i' : 'f',
                                 rows, whole ? "" : fmt::format(" {}", width), npy_mark));
  }

  void flush() {
    file_.write(written_, std::as_bytes(std::span{pending_}));
    written_ += pending_.size();
    pending_.clear();
  }

  bool is_table_;
  Form form_;
  std::vector<std::string> names_;
  TableSink sink_;
  std::optional<Draft> draft_;
  File file_;
  std::string pending_;
  std::uint64_t written_ = 0;
};

}  // namespace capsule::detail
