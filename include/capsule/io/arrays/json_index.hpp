// A JSON object whose values are numbers or flat lists of numbers, streamed: no part of it is held.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <istream>
#include <streambuf>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/io/archive/archive.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_input.hpp>
#include <capsule/io/text/unicode.hpp>

namespace capsule::detail {

class JsonIndex final : nlohmann::json::json_sax_t {
 public:
  using Visit = FunctionRef<void(const std::string& key, std::int64_t value)>;
  using OnKey = FunctionRef<void(const std::string& key)>;
  enum class Values : std::uint8_t { lists, numbers_or_lists };

  /// Calls `visit` for each number. `remedy` says what the file should look like.
  static void scan(
      const fs::path& path, Values values, std::string_view remedy, Context& context, Visit visit,
      OnKey on_key = [](const std::string&) {}) {
    JsonIndex index{path, values, remedy, context, visit, on_key};
    std::istream text{&index.letters_};
    try {
      nlohmann::json::sax_parse(text, static_cast<nlohmann::json::json_sax_t*>(&index));
    } catch (const RowFault& fault) {
      throw fault.at(fmt::format("{}, after the key {}", path.string(), shown(index.key_)));
    }
  }

 private:
  /// The parser holds a whole token, so one that is too long is refused here.
  struct Letters : std::streambuf {
    Letters(const fs::path& path, Context& context) : input{path, context} {
      make_room_for(input.window(), path.string(), context);
    }

    int_type underflow() override {
      const std::size_t count = input.read(piece);
      since_token += count;
      if (since_token > longest_line)
        throw RowFault{fmt::format("a value is longer than {}", format_size(longest_line)), "copy or make it again"};
      setg(piece.data(), piece.data(), piece.data() + count);
      return count == 0 ? traits_type::eof() : traits_type::to_int_type(piece.front());
    }

    TextInput input;
    std::array<char, 16_KiB> piece{};
    std::size_t since_token = 0;
  };

  JsonIndex(fs::path path, Values values, std::string_view remedy, Context& context, Visit visit, OnKey on_key)
      : path_{std::move(path)},
        values_{values},
        remedy_{remedy},
        letters_{path_, context},
        visit_{visit},
        on_key_{on_key} {}

  bool refuse(std::string_view what) const {
    throw Error{
        fmt::format("{} has {} {}", path_.string(), what, depth_ == 0 ? "at its top" : "under the key " + shown(key_)),
        remedy_};
  }

  bool number_integer(std::int64_t value) override {
    if (depth_ == 0 || (depth_ == 1 && values_ == Values::lists)) return refuse("a number");
    letters_.since_token = 0;
    visit_(key_, value);
    return true;
  }
  bool number_unsigned(std::uint64_t value) override {
    return std::in_range<std::int64_t>(value) ? number_integer(static_cast<std::int64_t>(value))
                                              : refuse("a huge number");
  }
  bool number_float(double value, const std::string& /*text*/) override {
    const auto whole = whole_number(value);
    return whole ? number_integer(*whole) : refuse("a fraction");
  }
  bool key(std::string& text) override {
    std::string_view spelled = text;
    key_ = composer_.take(spelled);  // Its escapes were still ASCII when the file was composed.
    letters_.since_token = 0;
    on_key_(key_);
    return true;
  }

  bool start_object(std::size_t /*size*/) override { return depth_ == 0 ? ++depth_ != 0 : refuse("an object"); }
  bool start_array(std::size_t /*size*/) override { return depth_ == 1 ? ++depth_ != 0 : refuse("a list"); }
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
  Values values_;
  std::string_view remedy_;
  Letters letters_;
  Visit visit_;
  OnKey on_key_;
  Composer composer_;
  std::string key_;
  int depth_ = 0;
};

}  // namespace capsule::detail
