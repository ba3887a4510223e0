// One import from start to end. All that can be refused early is refused before a byte is written; then the small
// parts go first, so that their faults show before the long work on edges and features.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <system_error>

#include <fmt/core.h>

#include <capsule/core/budget.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import_edges.hpp>
#include <capsule/io/import_features.hpp>
#include <capsule/io/import_job.hpp>
#include <capsule/io/import_labels.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/import_splits.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/draft.hpp>

namespace capsule::detail {

inline constexpr std::size_t most_nodes = std::numeric_limits<NodeId>::max() - 1;
inline constexpr std::size_t widest_features = std::size_t{1} << 24U;

class Importer {
 public:
  Importer(const fs::path& store, const ImportOptions& options)
      : path_{plain_path(store)},
        options_{options},
        context_{Budget{options.memory, options.whole_process}, options.threads, options.monitor} {
    check_options();
    check_destination();
  }

  /// For readers, which share the import's memory and counters.
  [[nodiscard]] Context& context() { return context_; }

  template <GraphSource Source>
  ImportReport run(Source& source) {
    const GraphOutline outline = source.outline();
    check(outline);
    context_.budget.require(least_import_bytes(outline.feature_width), "to import this graph");
    context_.bypass_cache = !fits(outline);
    context_.scratch = options_.scratch.empty() ? path_.parent_path() : options_.scratch;
    make_folders(context_.scratch);

    BundleWriter store{path_, store_kind, context_};
    check_disk(outline);
    ImportReport report{.nodes = outline.nodes, .feature_width = outline.feature_width};
    const ImportJob job{options_, outline, context_, store, report};
    import_splits(job, source, import_labels(job, source));
    import_edges(job, source);
    import_features(job, source);
    check_destination();  // Again: something may have been put there meanwhile.
    store.publish();

    report.traffic = context_.traffic();
    report.seconds = watch_.seconds();
    return report;
  }

 private:
  void check_options() const {
    const auto& [train, val, test] = options_.split;
    const bool are_shares = train >= 0 && val >= 0 && test >= 0 && train + val + test <= 1 + 1e-6;
    if (!are_shares) {
      throw Error{fmt::format("--split {:g},{:g},{:g} does not divide the nodes", train, val, test),
                  "give three shares that add up to 1 or less, such as 0.6,0.2,0.2"};
    }
    if (options_.missing && !is_finite(*options_.missing)) {
      throw Error{fmt::format("--missing {} is not finite", *options_.missing), "give a number, such as 0"};
    }
  }

  void check_destination() const {
    std::error_code ignored;
    if (!fs::exists(path_, ignored)) return;
    const bool is_store = Bundle::is_at(path_, store_kind);
    if (!is_store && !(fs::is_directory(path_, ignored) && fs::is_empty(path_, ignored))) {
      throw Error{fmt::format("{} exists and is not a capsule store, so it is never replaced", path_.string()),
                  "choose another path"};
    }
    check_holds_nothing_else();
    if (!options_.force) {
      throw Error{fmt::format("{} is already there, as {}", path_.string(), is_store ? "a store" : "an empty folder"),
                  "replace it with --force, or choose another path"};
    }
  }

  // Replacing a store removes its whole folder, where a user may have put a run, or the source itself.
  void check_holds_nothing_else() const {
    constexpr std::array own{"manifest", "offsets", "sources", "features", "labels", "train", "val", "test"};
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator{path_, ignored}) {
      const fs::path name = entry.path().extension() == ".sum" ? entry.path().stem() : entry.path().filename();
      if (std::ranges::count(own, name.string()) != 0) continue;
      throw Error{fmt::format("{} is not part of the store, and would be lost with it", entry.path().string()),
                  "move it out, or choose another path"};
    }
  }

  static void check(const GraphOutline& outline) {
    if (outline.nodes == 0 || outline.feature_width == 0) {
      throw Error{fmt::format("{}: {} nodes with {} features each leave nothing to learn from", outline.features_name,
                              outline.nodes, outline.feature_width),
                  "give a row of one or more features for each node"};
    }
    if (outline.nodes > most_nodes) {
      throw Error{fmt::format("{}: there are {} nodes, and a store holds at most {}", outline.features_name,
                              outline.nodes, most_nodes),
                  "import a part of the graph"};
    }
    if (outline.feature_width > widest_features) {
      throw Error{fmt::format("{}: a node has {} features, and a store holds at most {}", outline.features_name,
                              outline.feature_width, widest_features),
                  "check that nodes are the rows, or reduce the features"};
    }
  }

  // Counts only what is certain, since edges may turn out to be repeats.
  void check_disk(const GraphOutline& outline) const {
    const std::uint64_t node_bytes = outline.feature_width * sizeof(float) + sizeof(std::uint64_t) + sizeof unlabelled;
    const std::uint64_t free = free_disk(path_.parent_path());
    if (outline.nodes * node_bytes <= free) return;
    throw Error{fmt::format("{} needs more than {}, and its disk has {} free", path_.string(),
                            format_size(outline.nodes * node_bytes), format_size(free)),
                "free some disk space, or choose another disk"};
  }

  [[nodiscard]] bool fits(const GraphOutline& outline) const {
    const std::uint64_t edge_bytes = outline.edges * (options_.undirected ? 2 : 1) * sizeof(SortKey);
    return edge_bytes + outline.nodes * outline.feature_width * sizeof(float) <= context_.arena.limit();
  }

  Stopwatch watch_;
  fs::path path_;
  ImportOptions options_;
  Context context_;
};

}  // namespace capsule::detail
