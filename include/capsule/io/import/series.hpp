// The columns that place nodes in time and space: a series, with its splits, and coordinates.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/splits.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Writes the `rows` x `width` values that `read` shows its sink, each as `checked(value, row, column)` gives it.
template <class Check>
void import_matrix(const ImportJob& job, Column column, std::string_view name, std::size_t rows, std::size_t width,
                   const SourceParts::Read<FeatureSink>& read, Check checked) {
  Appender out{job.store.create(column)};
  std::uint64_t done = 0;
  read([&](std::span<const float> values) {
    for (const float value : values) {
      out.push(checked(value, done / width, done % width));
      ++done;
    }
  });
  require(done == rows * width, fmt::format("{}: {} values came for {} rows of {}", name, done, rows, width),
          fmt::format("give the {} of every node", column.name));
  job.store.add<float>(column, out.finish(), width);
}

/// The splits follow each other in time, so that a forecast is scored on the future.
inline void split_in_time(const ImportJob& job) {
  const std::size_t steps = job.outline.steps;
  SplitWriter splits{job};
  double share = 0;
  for (std::size_t part = 0, step = 0; part < every_split.size(); ++part) {
    share += job.options.split.at(part);
    const auto end = std::min(static_cast<std::size_t>(std::llround(share * static_cast<double>(steps))), steps);
    for (; step < end; ++step) splits.add(every_split.at(part), step);
  }
  splits.finish();
  job.report.split_drawn = true;
}

inline void import_series(const ImportJob& job, const SourceParts& source) {
  const GraphOutline& outline = job.outline;
  std::uint64_t gaps = 0;
  import_matrix(
      job, stored::series, outline.series_name, outline.steps, outline.nodes, source.read_series,
      [&](float value, std::size_t step, std::size_t node) {
        if (std::isinf(value)) {
          throw Error{fmt::format("{}: the value of step {} in column {} is infinite", outline.series_name, step, node),
                      "give a number, or NaN for a gap"};
        }
        if (!std::isnan(value) && value != job.options.gap) return value;
        ++gaps;
        return std::numeric_limits<float>::quiet_NaN();
      });
  if (gaps == outline.steps * outline.nodes)
    throw Error{fmt::format("{} has nothing but gaps", outline.series_name), "check that it is the right file"};
  if (gaps != 0)
    job.context.notice(
        fmt::format("{} has {} gaps, which are left out of the loss and the scores", outline.series_name, gaps));
  job.report.steps = outline.steps;
  job.report.unlabelled = 0;  // The series is its own label.
  split_in_time(job);
}

inline void import_coordinates(const ImportJob& job, const SourceParts& source) {
  const GraphOutline& outline = job.outline;
  if (outline.axes == 0) return;
  require(outline.axes <= most_axes,
          fmt::format("{}: a node has {} coordinates", outline.coordinates_name, outline.axes),
          fmt::format("give each node a row of 1 to {}", most_axes));
  import_matrix(job, stored::coordinates, outline.coordinates_name, outline.nodes, outline.axes,
                source.read_coordinates, [&](float value, std::size_t node, std::size_t /*axis*/) {
                  if (is_finite(value)) return value;
                  throw Error{fmt::format("{}: node {} of the {}, counting from 1, lacks a finite coordinate",
                                          outline.coordinates_name, node + 1, outline.nodes),
                              "give every node a full row"};
                });
}

}  // namespace capsule::detail
