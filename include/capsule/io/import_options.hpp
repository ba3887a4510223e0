// What an import is told, and what it tells.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

#include <capsule/core/monitor.hpp>
#include <capsule/storage/backend.hpp>

namespace capsule {

struct ImportOptions {
  std::size_t memory = 0;           ///< In bytes. Zero takes a share of what is free.
  bool whole_process = false;       ///< `memory` bounds the process's resident size, not only what the import takes.
  std::size_t threads = 0;          ///< Zero: one a core.
  std::filesystem::path scratch{};  ///< The folder for temporary files. Empty: the one that holds the store.
  bool undirected = false;          ///< Add reverse edges; drop repeats and self loops.
  std::array<double, 3> split{0.6, 0.2, 0.2};  ///< Shares of the labelled nodes, where the source has no split.
  std::size_t split_index = 0;                 ///< Which split to take, where the source has several.
  std::uint64_t seed = 0;                      ///< Of the drawn split.
  std::optional<float> missing{};              ///< Replaces NaN and infinite features, which are otherwise an error.
  bool force = false;                          ///< Replace the store, or the empty folder, that is at the path.
  Monitor monitor{};
};

struct ImportReport {
  std::size_t nodes = 0;
  std::uint64_t edges = 0;  ///< Directed, as stored.
  std::size_t feature_width = 0;
  std::size_t classes = 0;
  std::size_t train = 0;
  std::size_t val = 0;
  std::size_t test = 0;
  std::size_t unlabelled = 0;
  std::uint64_t repeated_edges = 0;  ///< Given edges equal to an earlier one; if undirected, in either direction.
  std::uint64_t self_loops = 0;      ///< Among the given edges.
  std::uint64_t repeated_split_ids = 0;
  std::size_t unlabelled_split_ids = 0;  ///< Left out of their splits.
  std::uint64_t filled_features = 0;     ///< Values replaced by `missing`.
  bool split_drawn = false;
  bool one_directional = false;  ///< Most stored edges lack their reverse.
  Traffic traffic{};
  double seconds = 0;
};

}  // namespace capsule
