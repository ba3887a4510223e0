// The labels and splits of a store that grows: those it has, those of its new nodes, and those that arrive late for
// nodes that had none. A label that is there never changes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/labels.hpp>
#include <capsule/io/import/splits.hpp>
#include <capsule/io/import/stored_runs.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class LabelUpdate {
 public:
  /// `runs` ascend by place, and have all the labels that are stored. `late` is about all nodes.
  LabelUpdate(std::vector<StoredRun> runs, const Dataset& late, Context& context)
      : runs_{std::move(runs)}, late_{&late}, outline_{late.outline}, context_{&context} {
    arrived_ =
        in_scratch(context, [&](Appender& out) { late.read_labels({[&](auto values) { out.append(values); }}); });
    for (const StoredRun& run : runs_) follow(run.graph);
  }

  /// Puts the nodes that have a label in `fresh` into splits, by calling its last argument.
  using Divide = FunctionRef<void(const Extent& fresh, const std::function<void(Split, std::size_t node)>&)>;

  /// Writes the columns, and returns how many nodes have got a label that no store had.
  std::size_t write(const ImportJob& update) {
    write_splits(update, write_labels(update));
    return std::reduce(fresh_sizes_.begin(), fresh_sizes_.end());
  }

  Extent write_labels(const ImportJob& update) const {
    const ImportJob job = own(update);
    Extent labels = LabelImport{job}.run({.read_labels = [this](const LabelSink& sink) { read_labels(sink); }}).labels;
    comment_on_labels(job);
    return labels;
  }

  /// The stored ones stay. `divide` serves if no new ones are given.
  SplitLists write_splits(const ImportJob& update, const Extent& labels, Divide divide) {
    fresh_sizes_.resize(std::max<std::size_t>(update.report.classes, 1));
    const Extent fresh = fresh_labels(labels, fresh_sizes_);
    const auto read = [&, this](const SplitSink& sink) {
      read_stored_splits(sink);
      bool given = false;
      late_->read_splits([&](Split split, std::span<const std::int64_t> nodes) { given = true, sink(split, nodes); });
      if (given) return;
      divide(fresh, [&](Split split, std::size_t node) { sink(split, std::array{static_cast<std::int64_t>(node)}); });
    };
    return copy_splits(own(update), {.read_splits = read, .read_ids = late_->read_ids}, labels).value();
  }

  /// Likewise, by a draw.
  void write_splits(const ImportJob& update, const Extent& labels) {
    write_splits(update, labels, [&, this](const Extent& fresh, const auto& add) {
      draw_splits(own(update), fresh, fresh_sizes_, add);
    });
  }

 private:
  static constexpr float none = std::numeric_limits<float>::quiet_NaN();

  [[nodiscard]] ImportJob own(const ImportJob& job) const {
    return {job.options, outline_, job.context, job.store, job.report, job.like};
  }

  /// Calls `visit(node, label)` for every node, and has any stored label in `row` meanwhile.
  void for_each_stored(std::span<float> row, FunctionRef<void(std::size_t, std::int32_t)> visit) const {
    std::size_t node = 0;
    for (const StoredRun& run : runs_) {
      while (node < run.place) visit(node++, unlabelled);
      const auto part_of = [&, this](Column column) {
        const std::size_t bytes = column_of(run.graph, column).row_bytes();
        return open_column(run.graph, column, *context_).part(run.first * bytes, run.count * bytes);
      };
      std::optional<Scanner> targets;
      if (run.graph.label_kind() != LabelKind::classes) targets.emplace(part_of(stored::targets));
      for (Scanner labels{part_of(stored::labels)}; !labels.done();) {
        const auto label = labels.read<std::int32_t>();
        targets ? targets->read(row) : spell_class(label, row);
        visit(node++, label);
      }
    }
    while (node < outline_.nodes) visit(node++, unlabelled);
  }

  void read_labels(const LabelSink& sink) const {
    if (arrived_.bytes == 0 && outputs_ == 0) return;
    std::vector<float> stored(outline_.label_width);
    std::vector<float> late(outline_.label_width, none);
    Scanner arrivals{arrived_};
    for_each_stored(stored, [&, this](std::size_t node, std::int32_t label) {
      if (!arrivals.done()) arrivals.read(std::span{late});
      if (label != unlabelled) complete(stored, late, node);
      sink(std::span<const float>{label != unlabelled ? stored : late});
    });
  }

  void follow(const Graph& graph) {
    if (graph.outputs() == 0) return;
    const bool are_classes = graph.label_kind() == LabelKind::classes;
    if (arrived_.bytes == 0 && outputs_ == 0) outline_.label_width = are_classes ? 1 : graph.outputs();
    const bool fits = outline_.label_width == graph.outputs() || (are_classes && outline_.label_width == 1);
    require(
        fits && (outputs_ == 0 || (outputs_ == graph.outputs() && outline_.label_kind == graph.label_kind())),
        fmt::format("the new labels are not of the kind and number that {} has", runs_.front().graph.path().string()),
        "give the same labels, or none");
    if (std::exchange(outputs_, graph.outputs()) != 0) return;
    outline_.label_kind = graph.label_kind();
    outline_.label_names = label_names(graph);
  }

  /// As its number, or as a 1 in its column.
  static void spell_class(std::int32_t label, std::span<float> row) {
    for (std::size_t i = 0; i < row.size(); ++i)
      row[i] = row.size() == 1 ? static_cast<float>(label) : std::cmp_equal(i, label) ? 1 : 0;
  }

  /// Fills the gaps of a label that is there.
  void complete(std::span<float> stored, std::span<const float> late, std::size_t node) const {
    const bool are_classes = outline_.label_kind == LabelKind::classes;
    if (are_classes &&
        std::ranges::none_of(late, [&](float value) { return late.size() == 1 ? value >= 0 : value == 1; }))
      return;
    for (std::size_t i = 0; i < stored.size(); ++i) {
      if (std::isnan(stored[i])) stored[i] = late[i];
      if (std::isnan(late[i]) || late[i] == stored[i]) continue;
      throw Error{fmt::format("{}: node {} has another label in the store", outline_.labels_name,
                              id_of(node, outline_, *late_)),
                  "leave it out; to change a label, import the graph again"};
    }
  }

  /// Those of `labels` that the nodes lacked before. `sizes` counts them by class.
  [[nodiscard]] Extent fresh_labels(const Extent& labels, std::span<std::uint64_t> sizes) const {
    Appender fresh{PagedFile::scratch(*context_)};
    Scanner after{labels};
    for_each_stored({}, [&](std::size_t /*node*/, std::int32_t before) {
      const auto label = after.read<std::int32_t>();
      const bool is_fresh = before == unlabelled && label != unlabelled;
      fresh.push(is_fresh ? label : unlabelled);
      if (is_fresh) ++sizes[static_cast<std::size_t>(label)];
    });
    return fresh.finish();
  }

  void read_stored_splits(const SplitSink& sink) const {
    for (const StoredRun& run : runs_) {
      for (const Split split : every_split) {
        sink(split, {});
        for (Scanner in{open_column(run.graph, stored::split(split), *context_)}; !in.done();)
          sink(split, std::array{std::int64_t{in.read<NodeId>() - run.first + run.place}});
      }
    }
  }

  std::vector<StoredRun> runs_;
  const Dataset* late_;
  GraphOutline outline_;
  Context* context_;
  Extent arrived_;           // A row for each node, or nothing.
  std::size_t outputs_ = 0;  // Of the stores' labels.
  std::vector<std::uint64_t> fresh_sizes_;
};

}  // namespace capsule::detail
