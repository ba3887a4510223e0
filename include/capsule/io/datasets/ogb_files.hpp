// The folder of an Open Graph Benchmark data set, as its download unpacks: raw/ holds the graph, and each folder of
// split/ one split.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/io/import/splits.hpp>
#include <capsule/io/inventory.hpp>
#include <capsule/io/text/number_file.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/draft.hpp>

namespace capsule::detail::ogb {

struct CsvFile : NumberFile {
  CsvFile(const fs::path& folder, std::string_view stem, Context& context)
      : NumberFile{path_of(folder, stem)}, columns{is_there(path) ? count_columns(context) : 0} {}

  /// A compressed one, which has a checksum, before a plain one.
  static fs::path path_of(const fs::path& folder, std::string_view stem) {
    for (const std::string_view ending : {".gz", ".bz2", ".xz", ".zst", ""}) {
      if (fs::path file = folder / fmt::format("{}.csv{}", stem, ending); is_there(file)) return file;
    }
    return folder / fmt::format("{}.csv.gz", stem);
  }

  std::size_t columns;  // Zero if it is absent or empty.
};

/// The source itself if it is called raw, as the user wrote it or where its links lead.
inline fs::path raw_folder(const fs::path& source) {
  fs::path written = source.has_filename() ? source : source.parent_path();
  if (written.filename() == "raw") return written;
  return plain_path(source).filename() == "raw" ? plain_path(source) : source / "raw";
}

/// Beside raw; if that is a link, beside the link or else beside where it leads.
inline fs::path split_folder(const fs::path& raw) {
  const fs::path beside = raw.parent_path() / "split";
  return is_there(beside) || !is_there(raw) ? beside : plain_path(raw).parent_path() / "split";
}

/// The files do not say so, but the splits of ogbn-proteins and ogbn-products have names of their own.
inline bool lists_edges_once(const fs::path& source) {
  const fs::path raw = raw_folder(source);
  return is_there(CsvFile::path_of(raw, "node-label")) &&
         (is_there(split_folder(raw) / "species") || is_there(split_folder(raw) / "sales_ranking"));
}

/// There is a file for each split, or none.
inline SplitPart splits_in(const fs::path& folder, const std::vector<CsvFile>& files) {
  const auto read = [files](const SplitSink& sink, Context& context) {
    for (std::size_t i = 0; i < files.size(); ++i) {
      const Split split = every_split.at(i);
      sink(split, {});  // A split that is given empty is still given.
      files[i].scan<std::int64_t>(1, context, [&](std::span<const std::int64_t> ids) { sink(split, ids); });
    }
  };
  return {folder.string(), read};
}

class Files {
 public:
  explicit Files(const DatasetQuery& query)
      : query_{&query}, raw_{raw_folder(query.source)}, inventory_{raw_.parent_path()} {}

  [[nodiscard]] Inventory& inventory() { return inventory_; }

  /// In raw.
  CsvFile csv(std::string_view part, std::string_view stem) { return open(part, raw_, stem); }

  /// A graph with no labels is one for links, whose splits are of edges.
  SplitPart splits(bool has_labels) {
    const fs::path folder = chosen_split();
    if (!is_there(CsvFile::path_of(folder, "train"))) {
      for (const fs::path& pickle :
           {folder / "split_dict.pt", folder / "train.pt", raw_.parent_path() / "split_dict.pt"}) {
        if (!is_there(pickle)) continue;
        pass_over(pickle, has_labels);
        return splits_in(folder, {});
      }
      if (folder == split_folder(raw_)) return splits_in(folder, {});
    }
    return splits_in(
        folder, {open("splits", folder, "train"), open("splits", folder, "valid"), open("splits", folder, "test")});
  }

  CsvFile open(std::string_view part, const fs::path& folder, std::string_view stem) {
    CsvFile file{folder, stem, query_->context};
    inventory_.use(part, file.path);
    return file;
  }

  /// Several are counted in the order of their names. With none, it is split/ itself.
  [[nodiscard]] fs::path chosen_split() const {
    const fs::path all = split_folder(raw_);
    std::vector<fs::path> folders = paths_in(all);
    std::erase_if(folders,
                  [](const fs::path& path) { return !is_folder(path) || path.filename().string().starts_with('.'); });
    std::ranges::sort(folders);
    const std::size_t index = query_->split_index;
    require(
        index == 0 || index < folders.size(),
        fmt::format("`ImportOptions::split_index` is {}, but {} holds {} splits", index, all.string(), folders.size()),
        "count them from 0");
    if (folders.size() > 1)
      query_->context.notice(
          fmt::format("taking the split {}; `ImportOptions::split_index` picks another", folders[index].string()));
    return folders.empty() ? all : folders[index];
  }

 private:
  void pass_over(const fs::path& pickle, bool has_labels) const {
    const std::string cause = fmt::format("{} is a pickle, which is never opened", pickle.string());
    if (!has_labels)
      return query_->context.notice(cause +
                                    ", so OGB's split of the links is not used; `TaskKind::link` draws its own");
    throw Error{cause, fmt::format("read it with torch.load, and write the ids of each split with numpy.savetxt(name, "
                                   "ids, '%d') to train.csv, valid.csv and test.csv in {}",
                                   chosen_split().string())};
  }

  const DatasetQuery* query_;
  fs::path raw_;
  Inventory inventory_;
};

}  // namespace capsule::detail::ogb
