// Copies the labels into the store, and counts the classes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import_job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// A model has an output for each class up to the highest, so a label above this is surely something else.
inline constexpr std::int64_t highest_class = std::int64_t{1} << 20U;

/// Returns the column, from which the splits learn who is labelled.
template <GraphSource Source>
Extent import_labels(const ImportJob& job, Source& source) {
  const GraphOutline& outline = job.outline;
  Appender column{job.store.create("labels")};
  std::size_t node = 0;
  std::size_t labelled = 0;
  source.read_labels(LabelSink{[&](std::span<const std::int64_t> labels) {
    for (const std::int64_t label : labels) {
      if (label > highest_class) {
        throw Error{fmt::format("{}: node {} has class {}, and the highest allowed is {}", outline.labels_name, node,
                                label, highest_class),
                    "number the classes from 0, and mark nodes that have none with -1"};
      }
      if (label >= 0) {
        ++labelled;
        job.report.classes = std::max(job.report.classes, static_cast<std::size_t>(label) + 1);
      }
      column.push(label < 0 ? unlabelled : static_cast<std::int32_t>(label));
      ++node;
    }
    job.context.report({"copying labels", "nodes", node, outline.nodes});
  }});
  if (node != 0 && node != outline.nodes) {
    throw Error{fmt::format("{}: {} labels came for {} nodes", outline.labels_name, node, outline.nodes),
                "give one label for each node, with -1 for those that have none"};
  }
  for (; node < outline.nodes; ++node) column.push(unlabelled);

  job.report.unlabelled = outline.nodes - labelled;
  if (labelled == 0) job.context.notice("no node has a label, so the splits are empty");
  Extent written = column.finish();
  job.store.add<std::int32_t>("labels", written);
  job.store.set("classes", job.report.classes);
  return written;
}

}  // namespace capsule::detail
