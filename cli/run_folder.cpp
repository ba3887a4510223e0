#include "run_folder.hpp"

#include <algorithm>
#include <array>
#include <concepts>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <capsule/graph/verify.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/train/checkpoint.hpp>

#include "launch.hpp"
#include "outputs.hpp"

namespace cli {
namespace {

namespace fs = std::filesystem;
using capsule::detail::Draft;

/// A file beside the checkpoints, and words near its start that tell it from a user's file of that name.
struct Result {
  const char* name;
  std::array<std::string_view, 2> marks;

  bool operator()(std::string_view start) const {
    return std::ranges::all_of(marks,
                               [&](std::string_view mark) { return start.find(mark) != std::string_view::npos; });
  }
};

constexpr Result weights_file{"model.safetensors", {R"({"__metadata__":{"format":"pt",)", R"("task":")"}};
constexpr Result report_file{"report.html",
                             {"<title>Training report</title>", "\n.scores { display: flex; flex-wrap: wrap;"}};
constexpr std::array results{weights_file, report_file,
                             Result{"config.toml", {"\n[run]\nversion = ", "\nfingerprint = "}},
                             Result{"metrics.jsonl", {R"({"epoch":1,)", R"("spill_bytes_read":)"}}};
constexpr std::array checkpoints{"checkpoint", "checkpoint.previous"};
constexpr const char* incoming = ".incoming";

bool has_own(const fs::path& folder, const Result& result) { return result(start_of(folder / result.name)); }

bool has_checkpoint(const fs::path& folder) {
  return std::ranges::any_of(checkpoints, [&](const char* name) { return fs::exists(folder / name); });
}

bool is_finished(const fs::path& folder) {
  return has_checkpoint(folder) && (has_own(folder, weights_file) || has_own(folder, report_file));
}

/// Calls `visit(name, whether the folder has capsule's own)` for each of a run's files.
void for_each_file(const fs::path& folder, const std::invocable<const char*, bool> auto& visit) {
  for (const char* const name : checkpoints) visit(name, fs::exists(folder / name));
  for (const Result& result : results) visit(result.name, has_own(folder, result));
}

/// What the user has put in the folder.
std::vector<fs::path> foreign_in(const fs::path& folder) {
  if (!fs::exists(folder)) return {};
  if (!fs::is_directory(folder)) return {folder};
  std::vector<fs::path> foreign;
  for (const auto& entry : fs::directory_iterator{folder}) {
    const std::string name = entry.path().filename();
    bool is_known = name.starts_with('.') && name.find(".draft-") != std::string::npos;
    for_each_file(folder, [&](const char* own, bool is_there) { is_known = is_known || (is_there && name == own); });
    if (!is_known) foreign.push_back(entry.path());
  }
  return foreign;
}

/// So that nothing of the user's is mixed up with another run's files.
void check_holds_only_a_run(const fs::path& folder) {
  if (const std::vector<fs::path> foreign = foreign_in(folder); !foreign.empty()) {
    throw capsule::Error{fmt::format("{} is in the way, and capsule did not write it", foreign.front().string()),
                         "move it away, or choose another --out"};
  }
  for (const char* const name : checkpoints) capsule::detail::check_checkpoint_place(folder / name);
}

/// A run's files are replaced and never changed, so two folders can share them.
void share(const fs::path& from, const fs::path& to) {
  std::error_code no_links;
  fs::copy(from, to, fs::copy_options::recursive | fs::copy_options::create_hard_links, no_links);
  if (!no_links) return;
  fs::remove_all(to);
  fs::copy(from, to, fs::copy_options::recursive);
}

void replace_with(const fs::path& from, const fs::path& to) {
  const Draft draft{to};
  share(from, draft.path());
  draft.publish();
}

}  // namespace

RunFolder::~RunFolder() {
  lock_ = {};
  if (std::error_code not_empty; was_made_) fs::remove(path_, not_empty);
}

void RunFolder::claim(std::span<const capsule::Graph> stores, Writes writes, bool force) {
  if (!ranks_->is_first()) return;
  for (const capsule::Graph& store : stores) capsule::detail::refuse_inside_store(store, path_, "--out");
  const fs::path existing = capsule::detail::nearest_existing(path_);
  if (!fs::is_directory(existing)) throw capsule::detail::system_error("write into", existing, ENOTDIR);
  if (::access(existing.c_str(), W_OK) != 0) throw capsule::detail::system_error("write into", existing);
  const bool is_new = !fs::exists(path_);
  capsule::detail::make_folders(path_);
  lock_ = capsule::detail::lock_folder(path_);
  was_made_ = is_new;
  if (writes == Writes::nothing) {
    for (const char* const name : {"encoder", "encoder.previous"})
      capsule::detail::check_checkpoint_place(path_ / name, capsule::detail::encoder_kind);
    return;
  }

  for (const char* const name : checkpoints) {
    capsule::detail::check_checkpoint_place(path_ / name);
    const Draft swept{path_ / name};  // It removes those of a killed run, which may have had no epoch left to save.
  }
  move_in();
  for (const Result& result : std::span{results}.first(writes == Writes::weights ? 1 : results.size())) {
    if (fs::is_directory(path_ / result.name))
      throw capsule::detail::system_error("write", path_ / result.name, EISDIR);
    if (!force) check_replaceable(path_ / result.name, "--out", result);
  }
  if (!grows_in_next()) return;
  for (const char* const name : {"next", "previous"}) check_holds_only_a_run(path_ / name);
}

bool RunFolder::grows_in_next() const { return is_finished(path_) || has_checkpoint(path_ / "next"); }

void RunFolder::check_spares(const fs::path& earlier) const {
  std::error_code absent;
  const auto is = [&](const fs::path& folder) { return fs::equivalent(folder, earlier, absent); };
  if (!ranks_->is_first() || !(is(path_ / "next") || is(path_ / "previous") || (is(path_) && !is_finished(path_))))
    return;
  throw capsule::Error{fmt::format("a run in {} would replace {}{}, which it starts from", path_.string(),
                                   is(path_) ? "the unfinished " : "", earlier.string()),
                       "choose another --out"};
}

std::optional<fs::path> RunFolder::find_model(Console& console) {
  std::optional<fs::path> found = find_whole(console);
  if (found && !is_finished(path_)) {
    console.note(
        fmt::format("{} is unfinished, so this is the model of its last checkpoint; train --resume goes on with it",
                    path_.string()));
  } else if (found && has_checkpoint(path_ / "next")) {
    console.note(fmt::format("this is the finished model of {}; a later run there is unfinished", path_.string()));
  }
  return found;
}

std::optional<fs::path> RunFolder::find_checkpoint(Console& console) {
  if (has_checkpoint(path_ / "next")) work_ = path_ / "next";
  return find_whole(console);
}

std::optional<fs::path> RunFolder::find_whole(Console& console) {
  std::optional<capsule::Error> damage;
  for (const char* const name : checkpoints) {
    if (!ranks_->is_first() || found_ || !fs::exists(work_ / name)) continue;
    try {
      capsule::detail::verify({capsule::detail::plain_path(work_ / name), capsule::detail::checkpoint_kind},
                              capsule::PreadStorage{}, {}, 1 << 20);
      found_ = work_ / name;
    } catch (const capsule::Error& error) {
      if (!damage) damage = error;
    }
  }
  if (damage && !found_) throw capsule::Error{*damage};
  if (damage && found_) console.note(fmt::format("{}. Taking the one before, {}", damage->what(), found_->string()));
  if (ranks_->all(!found_)) return std::nullopt;
  return ship_folder(found_.value_or(""), *ranks_, shipped_);
}

void RunFolder::begin(const Save& save) {
  if (ranks_->is_first()) {
    if (grows_in_next()) work_ = path_ / "next";
    const fs::path older = work_ / "checkpoint.previous";
    if (found_ && *found_ != older) replace_with(*found_, older);
    if (!found_) fs::remove_all(older);
  }
  save(work_ / "checkpoint");
  for (const Result& result : results) {
    if (ranks_->is_first() && has_own(work_, result)) fs::remove(work_ / result.name);
  }
}

void RunFolder::add_checkpoint(const Save& save) {
  const fs::path latest = work_ / "checkpoint";
  const fs::path previous = work_ / "checkpoint.previous";
  save(previous);
  // Not every file system can exchange two names.
  const auto exchange = [&] {
    return ::renameat2(AT_FDCWD, previous.c_str(), AT_FDCWD, latest.c_str(), RENAME_EXCHANGE) == 0;
  };
  if (!ranks_->all(!ranks_->is_first() || exchange())) save(latest);
}

void RunFolder::finish(Console& console) {
  if (!ranks_->is_first() || work_ == path_) return;
  const Draft kept{path_ / "previous"};
  capsule::detail::make_folders(kept.path());
  for_each_file(path_, [&](const char* name, bool is_there) {
    if (is_there) share(path_ / name, kept.path() / name);
  });
  for (const fs::path& late : foreign_in(path_ / "previous")) share(late, kept.path() / late.filename());
  kept.publish();
  fs::rename(std::exchange(work_, path_), path_ / incoming);
  move_in();
  console.say(fmt::format("the earlier model is now in {}", (path_ / "previous").string()));
}

// It can be begun again after a kill.
void RunFolder::move_in() const {
  const fs::path from = path_ / incoming;
  if (!has_checkpoint(from)) return;
  for_each_file(path_, [&](const char* name, bool is_there) {
    if (fs::exists(from / name)) return replace_with(from / name, path_ / name);
    if (is_there) fs::remove_all(path_ / name);
  });
  for (const fs::path& late : foreign_in(from)) {
    capsule::detail::make_folders(path_ / "next");
    fs::rename(late, path_ / "next" / late.filename());
  }
  const Draft discarded{from};
  fs::rename(from, discarded.path());
}

void RunFolder::save_encoder(const Save& save) const {
  if (fs::exists(path_ / "encoder")) replace_with(path_ / "encoder", path_ / "encoder.previous");
  save(path_ / "encoder");
}

void RunFolder::write_config(std::string_view text) const {
  if (ranks_->is_first()) capsule::detail::write_whole_file(work_ / "config.toml", text);
}

void RunFolder::write_metrics(std::span<const capsule::EpochReport> epochs, capsule::Metric metric, bool append) const {
  if (!ranks_->is_first()) return;
  std::string lines;
  for (const capsule::EpochReport& epoch : epochs) {
    const nlohmann::ordered_json line{{"epoch", epoch.epoch},
                                      {"loss", epoch.loss},
                                      {"metric", capsule::detail::name_of(metric)},
                                      {"val", epoch.val.value_or(capsule::Evaluation::none)},
                                      {"lr", epoch.learning_rate},
                                      {"seconds", epoch.seconds},
                                      {"stall_seconds", epoch.loading.stall_seconds},
                                      {"bytes_read", epoch.loading.bytes_read},
                                      {"spill_bytes_read", epoch.loading.spills.bytes_read},
                                      {"spill_bytes_written", epoch.loading.spills.bytes_written},
                                      {"rss_bytes", epoch.resident_bytes},
                                      {"steps", epoch.steps},
                                      {"bytes_communicated", epoch.bytes_communicated},
                                      {"serial_cost", epoch.serial_cost},
                                      {"concurrent_cost", epoch.concurrent_cost}};
    lines += line.dump() + "\n";
  }
  const fs::path path = work_ / "metrics.jsonl";
  if (!append) return capsule::detail::write_whole_file(path, lines);
  if (!(std::ofstream{path, std::ios::app} << lines << std::flush)) throw capsule::detail::system_error("write", path);
}

}  // namespace cli
