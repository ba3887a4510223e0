// Features as MUSAE publishes them: a JSON object from each node's id to the numbers of its features that are 1.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/arrays/json_index.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/lower_case.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/external_sort.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/radix_sort.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The part of a Dataset.
class JsonFeatures {
 public:
  static bool is_named(const fs::path& path) { return has_ending(path, ".json"); }

  /// With a `width`, as another graph had it.
  JsonFeatures(fs::path path, std::size_t width, Context& context)
      : path_{std::move(path)}, width_{width}, nodes_{.ids = {0, 0}, .origin = path_.string(), .are_listed = false} {
    const auto [keys, lists] = stage(context);
    const auto feed = [all = keys](const auto& take) { for_each_id(all, take); };
    nodes_.ids = {distinct_ids({}, feed, context), context};
    if (nodes_.ids.nodes() != keys.size)
      throw Error{fmt::format("{} has a key twice", name()), "give each node one list"};
    lists_ = lists;
    owners_ = nodes_.ids.find(keys, context);
  }

  [[nodiscard]] std::string name() const { return path_.string(); }
  [[nodiscard]] const Nodes& nodes() const { return nodes_; }
  [[nodiscard]] std::size_t rows() const { return nodes_.ids.nodes(); }
  [[nodiscard]] std::size_t width() const { return width_; }

  void read(const FeatureSink& sink, Context& context) const {
    const auto row = context.arena.allocate<float>(width_);
    ExternalSorter ones{context, sorter_bytes(context), lists_.bytes / sizeof(std::uint32_t)};
    Scanner owners{owners_};
    SortKey node = 0;
    for (Scanner lists{lists_}; !lists.done();) {
      const auto index = lists.read<std::uint32_t>();
      index == next_list ? static_cast<void>(node = owners.read<NodeId>()) : ones.push(node * width_ + index);
    }
    std::size_t done = 0;
    const auto finish_rows_before = [&](std::size_t end) {
      for (; done < end; ++done) {
        sink(row.span());
        std::ranges::fill(row, 0.0F);
      }
    };
    ones.drain([&](std::span<const SortKey> keys) {
      for (const SortKey key : keys) {
        finish_rows_before(key / width_);
        row[key % width_] = 1;
      }
    });
    finish_rows_before(rows());
  }

 private:
  static constexpr std::uint32_t next_list = ~std::uint32_t{0};

  /// The keys, and their lists end to end.
  std::pair<IdList, Extent> stage(Context& context) {
    constexpr std::string_view remedy =
        "list the numbers of each node's features, as in {\"7\": [0, 12]}; give values as a table";
    IdListWriter keys{context};
    Appender lists{PagedFile::scratch(context)};
    const std::size_t most = width_ != 0 ? width_ : widest_features;
    std::size_t listed = 0;
    std::size_t longest = 0;
    const auto on_key = [&](const std::string& key) {
      keys.push(Id::in(trimmed(key)));
      lists.push(next_list);
      listed = 0;
    };
    JsonIndex::scan(
        path_, JsonIndex::Values::lists, remedy, context,
        [&](const std::string& key, std::int64_t index) {
          if (index < 0 || static_cast<std::size_t>(index) >= most) {
            throw Error{fmt::format("{}: node {} has feature {}", name(), shown(key), index),
                        fmt::format("number them from 0 to {}", most - 1)};
          }
          lists.push(static_cast<std::uint32_t>(index));
          width_ = std::max(width_, static_cast<std::size_t>(index) + 1);
          longest = std::max(longest, ++listed);
        },
        on_key);
    if (longest > width_)
      throw Error{
          fmt::format("{} has lists that look like values, since they are longer than their highest number", name()),
          remedy};
    return {keys.finish(), lists.finish()};
  }

  fs::path path_;
  std::size_t width_;
  Nodes nodes_;
  Extent lists_;
  Extent owners_;
};

}  // namespace capsule::detail
