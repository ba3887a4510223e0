// Copies the features into the store, and lets no NaN or infinity through: one would spread to every weight.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/io/import_job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// By its bits, so that it also works in a program built with -ffast-math.
constexpr bool is_finite(float value) { return (std::bit_cast<std::uint32_t>(value) & 0x7F800000U) != 0x7F800000U; }

/// `first` values came before these.
inline void append_features(const ImportJob& job, std::span<const float> values, std::uint64_t first,
                            Appender& column) {
  unsigned faults = 0;
  for (const float value : values) faults += is_finite(value) ? 0U : 1U;  // No early exit: it vectorises.
  if (faults == 0) {
    column.append(values);
    return;
  }
  if (!job.options.missing) {
    const auto at = static_cast<std::size_t>(std::ranges::find_if_not(values, is_finite) - values.begin());
    const std::size_t width = job.outline.feature_width;
    throw Error{fmt::format("{}: the value at row {}, column {} is {} as a float32", job.outline.features_name,
                            (first + at) / width, (first + at) % width, values[at]),
                "mend it, or fill such values with --missing VALUE"};
  }
  for (const float value : values) column.push(is_finite(value) ? value : *job.options.missing);
  job.report.filled_features += faults;
}

template <GraphSource Source>
void import_features(const ImportJob& job, Source& source) {
  const GraphOutline& outline = job.outline;
  Appender column{job.store.create("features")};
  std::uint64_t given = 0;
  source.read_features(FeatureSink{[&](std::span<const float> values) {
    for (std::size_t done = 0; done < values.size(); done += chunk_values) {
      const std::size_t count = std::min(chunk_values, values.size() - done);
      append_features(job, values.subspan(done, count), given, column);
      given += count;
      job.context.report({"copying features", "rows", given / outline.feature_width, outline.nodes});
    }
  }});
  if (given != outline.nodes * outline.feature_width) {
    throw Error{fmt::format("{}: {} values came, and {} nodes of width {} need {}", outline.features_name, given,
                            outline.nodes, outline.feature_width, outline.nodes * outline.feature_width),
                "give one row of features for each node"};
  }
  job.store.add<float>("features", column.finish(), outline.feature_width);
  if (job.report.filled_features != 0) {
    job.context.notice(fmt::format("filled {} NaN or infinite values of the features", job.report.filled_features));
  }
}

}  // namespace capsule::detail
