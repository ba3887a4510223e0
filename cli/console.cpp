#include "console.hpp"

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace cli {
namespace {

struct ForPrograms {
  nlohmann::ordered_json operator()(std::monostate /*none*/) const { return nullptr; }
  nlohmann::ordered_json operator()(const Lines& lines) const { return lines.each; }
  nlohmann::ordered_json operator()(const Counts& counts) const {
    auto object = nlohmann::ordered_json::object();
    for (const auto& [name, count] : counts) object[name] = count;
    return object;
  }
  nlohmann::ordered_json operator()(const Periods& periods) const {
    auto list = nlohmann::ordered_json::array();
    for (const auto& [from, examples, score, baseline] : periods)
      list.push_back({{"from", from}, {"examples", examples}, {"score", score}, {"baseline", baseline}});
    return list;
  }
  nlohmann::ordered_json operator()(const auto& value) const { return value; }
};

}  // namespace

std::string format_duration(double seconds) {
  const auto whole = static_cast<std::uint64_t>(std::ceil(seconds));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string json_of(const Report& report) {
  auto object = nlohmann::ordered_json::object();
  for (const auto& [key, figure] : report) object[key] = std::visit(ForPrograms{}, figure);
  return object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

capsule::Monitor Console::monitor() {
  return {.log = [this](std::string_view message) { note(message); },
          .progress = [this](const capsule::Progress& progress) { show(progress); },
          .stop = stop_token(),
          .info = [this](std::string_view message) { write(Level::account, reworded(message)); }};
}

}  // namespace cli
