#include "config.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>
#include <toml++/toml.h>

#include <capsule/core/error.hpp>

namespace cli {
namespace {

std::optional<std::string> word_of(const toml::node& value) {
  if (const auto* text = value.as_string()) return text->get();
  if (const auto* whole = value.as_integer()) return std::to_string(whole->get());
  if (const auto* real = value.as_floating_point()) return fmt::format("{}", real->get());
  return std::nullopt;
}

/// What the flag's own checks say, so that it can be told with the file's line. Empty if they pass.
std::string objection_to(std::string word, CLI::Option& option) {
  if (option.get_delimiter() != '\0') word = word.substr(0, word.find(option.get_delimiter()));
  try {
    for (int index = 0;; ++index) {
      if (std::string wrong = (*option.get_validator(index))(word); !wrong.empty()) return wrong;
    }
  } catch (const CLI::OptionNotFound&) {  // CLI11's only way to say that there are no more.
    return {};
  }
}

}  // namespace

std::vector<std::string> words_from_config(std::string_view toml, const std::string& name, CLI::App& command,
                                           std::span<const std::string> given) {
  const auto fault = [&](const toml::source_region& place, std::string_view cause, std::string_view remedy) {
    return capsule::Error{fmt::format("{}, line {}: {}", name, place.begin.line, cause), remedy};
  };
  toml::table table;
  try {
    table = toml::parse(toml);
  } catch (const toml::parse_error& error) {
    throw fault(error.source(), error.description(), "write TOML in UTF-8, as in: model = \"gat\"");
  }
  std::vector<std::string> words;
  for (const auto& [key, value] : table) {
    std::string flag = fmt::format("--{}", key.str());
    std::ranges::replace(flag, '_', '-');
    if (flag == "--run" && value.is_table()) continue;
    CLI::Option* const option = command.get_option_no_throw(flag);
    if (option == nullptr || flag == "--config" || flag == "--json" || flag == "--help") {
      throw fault(value.source(), fmt::format("{} takes no setting {}", command.get_name(), flag.substr(2)),
                  "use the names of its flags; see --help");
    }
    const std::string opposite = flag.starts_with("--no-") ? "--" + flag.substr(5) : "--no-" + flag.substr(2);
    const auto overrules = [&](const std::string& word) {
      return word == flag || word == opposite || word.starts_with(flag + "=");
    };
    if (std::ranges::any_of(given, overrules)) continue;
    if (value.is_boolean() != (option->get_expected_max() == 0)) {
      throw fault(value.source(),
                  fmt::format("{} {} true or false", flag.substr(2), value.is_boolean() ? "is not" : "must be"),
                  "see --help");
    }
    if (value.is_boolean()) {
      if (value.value_or(false)) words.push_back(flag);
      // "keep-best = false" turns that off, and "no-keep-best = false" says nothing.
      if (!value.value_or(false) && opposite.starts_with("--no-") && command.get_option_no_throw(opposite) != nullptr)
        words.push_back(opposite);
      continue;
    }
    const std::size_t first = words.size();
    const auto add = [&](const toml::node& item) {
      const auto word = word_of(item);
      if (!word) throw fault(item.source(), flag.substr(2) + " is neither a number nor a text", "see --help");
      if (const std::string wrong = objection_to(*word, *option); !wrong.empty())
        throw fault(item.source(), fmt::format("{}: {}", flag.substr(2), wrong), "see --help");
      if (words.size() == first || option->get_delimiter() == '\0') return words.push_back(flag + "=" + *word);
      words.back() += "," + *word;
    };
    if (const toml::array* const items = value.as_array()) {
      std::ranges::for_each(*items, add);
    } else {
      add(value);
    }
  }
  return words;
}

}  // namespace cli
