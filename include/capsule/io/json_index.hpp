// A JSON object whose values are numbers or flat lists of numbers, streamed: no part of it is held.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <capsule/core/error.hpp>
#include <capsule/io/entry.hpp>

namespace capsule::detail {

class JsonIndex final : nlohmann::json::json_sax_t {
 public:
  using Visit = std::function<void(const std::string& key, std::int64_t value)>;
  enum class Values : std::uint8_t { numbers, lists };

  /// Calls `visit` for each number. `remedy` says what the file should look like.
  static void scan(const fs::path& path, Values values, std::string_view remedy, Visit visit) {
    Entry::whole_file(path);  // For its message, if there is no such file.
    std::ifstream file{path, std::ios::binary};
    JsonIndex index{path, values, remedy, std::move(visit)};
    nlohmann::json::sax_parse(file, static_cast<nlohmann::json::json_sax_t*>(&index));
  }

 private:
  JsonIndex(fs::path path, Values values, std::string_view remedy, Visit visit)
      : path_{std::move(path)},
        value_depth_{values == Values::lists ? 2 : 1},
        remedy_{remedy},
        visit_{std::move(visit)} {}

  bool refuse(std::string_view what) const {
    throw Error{fmt::format("{} has {} {}", path_.string(), what,
                            depth_ == 0 ? "at its top" : fmt::format("under the key '{:.40}'", key_)),
                remedy_};
  }

  bool number_integer(std::int64_t value) override {
    if (depth_ != value_depth_) return refuse("a number");
    visit_(key_, value);
    return true;
  }
  bool number_unsigned(std::uint64_t value) override {
    return std::in_range<std::int64_t>(value) ? number_integer(static_cast<std::int64_t>(value))
                                              : refuse("a huge number");
  }
  bool number_float(double value, const std::string& /*text*/) override {
    const bool whole = std::abs(value) <= 0x1p53 && std::trunc(value) == value;
    return whole ? number_integer(static_cast<std::int64_t>(value)) : refuse("a fraction");
  }
  bool key(std::string& text) override {
    key_.swap(text);
    return true;
  }

  bool start_object(std::size_t /*size*/) override { return depth_ == 0 ? ++depth_ != 0 : refuse("an object"); }
  bool start_array(std::size_t /*size*/) override {
    return depth_ == 1 && value_depth_ == 2 ? ++depth_ != 0 : refuse("a list");
  }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool null() override { return refuse("a null"); }
  bool boolean(bool /*value*/) override { return refuse("a boolean"); }
  bool string(std::string& /*value*/) override { return refuse("a text"); }
  bool binary(binary_t& /*value*/) override { return refuse("bytes"); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    throw Error{fmt::format("{} is not valid JSON at byte {}", path_.string(), position), "copy or make it again"};
  }

  fs::path path_;
  int value_depth_;
  std::string_view remedy_;
  Visit visit_;
  std::string key_;
  int depth_ = 0;
};

}  // namespace capsule::detail
