// The files in a run's folder. A finished model there is never written over: a later run grows in `next`, and only when
// that ends does it take the model's place, which goes to `previous`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <capsule/core/ranks.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/storage/claim.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>

#include "console.hpp"

namespace cli {

/// Every rank makes the same calls, and only the first touches the folder.
class RunFolder {
 public:
  using Save = std::function<void(const std::filesystem::path&)>;

  /// What a command puts beside its checkpoint or encoder.
  enum class Writes : std::uint8_t { nothing, weights, everything };

  RunFolder(std::filesystem::path path, capsule::detail::Ranks& ranks)
      : path_{std::move(path)}, work_{path_}, ranks_{&ranks} {}
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// A file of the run in hand.
  [[nodiscard]] std::filesystem::path operator/(std::string_view name) const { return work_ / name; }
  [[nodiscard]] const std::filesystem::path& in_hand() const { return work_; }

  /// Takes the folder for this process. It refuses one that cannot take a run before hours are spent on making one,
  /// and, unless forced, one with a file of the user's in the way.
  void claim(std::span<const capsule::Graph> stores, Writes writes, bool force);

  /// To predict from: the finished model, or else, with a notice, the unfinished one.
  [[nodiscard]] std::optional<std::filesystem::path> find_model(Console& console);

  /// To go on from: that of the run that came last. Nothing if there is none at all; an error if all are damaged.
  [[nodiscard]] std::optional<std::filesystem::path> find_checkpoint(Console& console);

  /// The checkpoint that was found is not gone on from after all.
  void start_afresh() { found_.reset(); }

  /// Refuses a run into this folder that would remove the model in `earlier`.
  void check_spares(const std::filesystem::path& earlier) const;

  /// Saves this process's first checkpoint. Only then do the files of an unfinished run go.
  void begin(const Save& save);

  /// `save` writes over the older checkpoint, and then the two change places.
  void add_checkpoint(const Save& save);

  void write_config(std::string_view text) const;
  /// From the start, or else as one more line.
  void write_metrics(std::span<const capsule::EpochReport> epochs, capsule::Metric metric, bool append) const;

  /// Makes the run in hand the folder's model.
  void finish(Console& console);

  /// An encoder that is there goes to `encoder.previous`.
  void save_encoder(const Save& save) const;

 private:
  [[nodiscard]] std::optional<std::filesystem::path> find_whole(Console& console);
  [[nodiscard]] bool grows_in_next() const;
  void move_in() const;

  std::filesystem::path path_;
  std::filesystem::path work_;
  capsule::detail::Ranks* ranks_;
  std::unique_ptr<const capsule::detail::Claim> lock_;
  bool was_made_ = false;
  std::optional<std::filesystem::path> found_;  // On the first rank.
  std::optional<capsule::detail::Draft> shipped_;
};

}  // namespace cli
