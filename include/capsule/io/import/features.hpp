// Copies the features into the store: fills the gaps, normalises, and narrows to the stored type, in that order.
// No NaN or infinity gets through, since one would spread to every weight. A step that needs a statistic of each
// column costs one more pass over the source.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/float16.hpp>
#include <capsule/core/moments.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/degree_features.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/feature_layout.hpp>
#include <capsule/io/import/fitted_rows.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/options.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

constexpr std::string_view name_of(Normalize how) {
  return how == Normalize::none ? "none" : how == Normalize::standard ? "standard" : "rows";
}

inline void read_degree_features(const Extent& offsets, const FeatureSink& sink) {
  Scanner ends{offsets};
  for (auto begin = ends.read<std::uint64_t>(); !ends.done();) {
    const auto end = ends.read<std::uint64_t>();
    sink(degree_features(end - std::exchange(begin, end)));
  }
}

inline std::span<float> all_of(Matrix<float> rows) { return {rows.data, rows.rows * rows.columns}; }

/// A table of features with its gaps filled, and normalised.
class PreparedRows {
 public:
  using Rows = Matrix<float>;

  struct Source {
    std::string name;
    std::size_t rows;
    std::size_t width;
    std::function<void(const FeatureSink&)> read;
    FittedRows fitted{};
  };

  PreparedRows(Source source, const ImportOptions& options, Context& context)
      : source_{std::move(source)}, options_{&options}, context_{&context}, width_{source_.width} {}

  /// Measures the columns if that is needed, unless they have the `earlier` moments. Gaps that the mean will fill are
  /// left out.
  void fit(const std::optional<Extent>& earlier) {
    if (options_->normalize != Normalize::standard && !options_->missing_as_mean) return;
    moments_ = context_->arena.allocate<float>(2 * width_);
    if (earlier) return Scanner{*earlier}.read(moments_.span());
    const auto columns = context_->arena.allocate<Moments>(width_);
    FittedRows::Cursor fitted{source_.fitted};
    pass("measuring features", [&, this](Rows rows, std::size_t first) {
      if (!options_->missing_as_mean) static_cast<void>(fill(rows, first));
      for (std::size_t row = 0; row < rows.rows; ++row) {
        if (!fitted.next()) continue;
        for (std::size_t c = 0; c < width_; ++c) {
          if (is_finite(rows(row, c))) columns[c].add(rows(row, c));
        }
      }
    });
    for (std::size_t c = 0; c < width_; ++c) {
      const auto deviation = static_cast<float>(std::sqrt(columns[c].squares / std::max(columns[c].count, 1.0)));
      moments_[c] = static_cast<float>(columns[c].mean);
      moments_[width_ + c] = deviation > 0 ? deviation : 1;
    }
  }

  /// A row of means and a row of deviations; or none.
  [[nodiscard]] std::span<const float> moments() const { return moments_.span(); }

  /// Shows `use` some whole rows at a time, with the number of the first. Returns how many gaps were filled.
  std::uint64_t read(std::string_view task, const std::function<void(Rows, std::size_t)>& use) const {
    std::uint64_t filled = 0;
    pass(task, [&, this](Rows rows, std::size_t first) {
      filled += prepare(rows, first);
      use(rows, first);
    });
    return filled;
  }

  struct Density {
    std::uint64_t rows = 0;
    std::uint64_t entries = 0;  // The values that are not zero.
  };

  /// Of the fitted rows.
  [[nodiscard]] Density density() const {
    Density all;
    FittedRows::Cursor fitted{source_.fitted};
    read("measuring features", [&, this](Rows rows, std::size_t /*first*/) {
      for (std::size_t row = 0; row < rows.rows; ++row) {
        if (!fitted.next()) continue;
        ++all.rows;
        all.entries += width_ - static_cast<std::size_t>(std::count(rows.row(row), rows.row(row) + width_, 0.0F));
      }
    });
    return all;
  }

  [[nodiscard]] Error refusal(std::size_t index, float value, std::string_view why, std::string_view remedy) const {
    return {fmt::format("{}: the value at row {}, column {} is {} {}", source_.name, index / width_, index % width_,
                        value, why),
            remedy};
  }

 private:
  /// Shows `use` a copy of the features, some whole rows at a time, with the number of the first.
  void pass(std::string_view task, const std::function<void(Rows, std::size_t)>& use) const {
    const std::size_t nodes = source_.rows;
    std::size_t done = 0;
    std::size_t held = 0;
    const auto rows = context_->arena.allocate<float>(divide_up(chunk_values, width_) * width_);
    const auto flush = [&] {
      const std::size_t count = held / width_;
      use({rows.data(), count, width_}, done);
      held %= width_;
      context_->report({task, "rows", done += count, nodes});
    };
    source_.read([&](std::span<const float> values) {
      while (!values.empty()) {
        const std::size_t count = std::min(values.size(), rows.size() - held);
        std::copy_n(values.data(), count, &rows[held]);
        values = values.subspan(count);
        held += count;
        if (held == rows.size()) flush();
      }
    });
    flush();
    require(done == nodes && held == 0,
            fmt::format("{}: {} values came, and {} nodes of width {} need {}", source_.name, done * width_ + held,
                        nodes, width_, nodes * width_),
            "give one row of features for each node");
  }

  /// Not finite if any value is not. It has no early exit, so that it vectorises.
  static float largest_in(Rows rows) {
    std::int32_t bits = 0;
    for (const float value : all_of(rows)) bits = std::max(bits, std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF);
    return std::bit_cast<float>(bits);
  }

  /// Returns how many gaps there were.
  [[nodiscard]] std::size_t fill(Rows rows, std::size_t first) const {
    if (is_finite(largest_in(rows))) return 0;
    std::size_t filled = 0;
    for (float& value : all_of(rows)) {
      if (is_finite(value)) continue;
      const auto index = static_cast<std::size_t>(&value - rows.data);
      if (!options_->missing && !options_->missing_as_mean) {
        throw refusal(first * width_ + index, value, "as a float32",
                      "mend it, or fill such values with `ImportOptions::missing`");
      }
      value = options_->missing_as_mean ? moments_[index % width_] : *options_->missing;
      ++filled;
    }
    return filled;
  }

  [[nodiscard]] std::size_t prepare(Rows rows, std::size_t first) const {
    const std::size_t filled = fill(rows, first);
    for (std::size_t row = 0; row < rows.rows && options_->normalize != Normalize::none; ++row) {
      const std::span<float> values{rows.row(row), width_};
      if (options_->normalize == Normalize::standard) {
        for (std::size_t c = 0; c < width_; ++c)
          values[c] = static_cast<float>((double{values[c]} - moments_[c]) / moments_[width_ + c]);
      } else {
        double sum = 0;
        for (const float value : values) sum += std::abs(value);
        for (float& value : values) value = sum == 0 ? 0 : static_cast<float>(value / sum);
      }
    }
    return filled;
  }

  Source source_;
  const ImportOptions* options_;
  Context* context_;
  std::size_t width_;
  Buffer<float> moments_;
};

class FeatureImport {
 public:
  using Read = std::function<void(const FeatureSink&)>;

  FeatureImport(const ImportJob& job, Read read)
      : job_{&job},
        options_{&job.options},
        width_{job.report.feature_width},
        rows_{{job.outline.features_name, job.outline.nodes, width_, std::move(read)}, job.options, job.context} {}

  void run(bool keeps_grid) {
    const bool has_earlier = job_->like && store_of(*job_->like).bundle.has(stored::feature_moments);
    rows_.fit(has_earlier ? std::optional{open_column(*job_->like, stored::feature_moments, job_->context)}
                          : std::nullopt);
    if (options_->feature_type == FeatureType::int8) find_grid(keeps_grid);
    switch (options_->feature_type) {
      case FeatureType::float32: write_floats(); break;
      case FeatureType::float16: write_narrowed<Float16>(); break;
      case FeatureType::int8: write_narrowed<std::int8_t>();
    }

    BundleWriter& store = job_->store;
    if (!rows_.moments().empty()) store.write(stored::feature_moments, rows_.moments(), width_);
    if (grid_.size() != 0) store.write(stored::feature_grid, grid_.span(), width_);
    if (!job_->outline.encoding.empty())
      store.write(stored::encoding, view_as<const std::uint8_t>(std::span{job_->outline.encoding}));
    store.set("normalize", name_of(options_->normalize));
    if (options_->missing) store.set("missing", *options_->missing);
    if (options_->missing_as_mean) store.set("missing", "mean");

    job_->report.filled_features += filled_;
    if (filled_ != 0)
      job_->context.notice(fmt::format("filled {} empty, NaN or infinite values of the features", filled_));
  }

 private:
  using Rows = Matrix<float>;

  // 256 even steps from each column's lowest value to its highest.
  void find_grid(bool keeps_grid) {
    grid_ = job_->context.arena.allocate<float>(2 * width_);
    if (keeps_grid && job_->like)
      return Scanner{open_column(*job_->like, stored::feature_grid, job_->context)}.read(grid_.span());
    const Rows grid{grid_.data(), 2, width_};
    rows_.read("measuring features", [&, this](Rows rows, std::size_t first) {
      for (std::size_t row = 0; row < rows.rows; ++row) {
        for (std::size_t c = 0; c < width_; ++c) {
          grid(0, c) = first + row == 0 ? rows(row, c) : std::min(grid(0, c), rows(row, c));
          grid(1, c) = first + row == 0 ? rows(row, c) : std::max(grid(1, c), rows(row, c));
        }
      }
    });
    for (std::size_t c = 0; c < width_; ++c) grid(1, c) = static_cast<float>((double{grid(1, c)} - grid(0, c)) / 255);
  }

  void write_floats() {
    FeatureWriter writer{*job_};
    filled_ = rows_.read("copying features", [&](Rows rows, std::size_t /*first*/) { writer.append(all_of(rows)); });
    writer.finish();
  }

  template <class Stored>
  void write_narrowed() {
    Appender column{job_->store.create(stored::features)};
    filled_ = rows_.read("copying features", [&, this](Rows rows, std::size_t first) {
      for (std::size_t row = 0; row < rows.rows; ++row) {
        for (std::size_t c = 0; c < width_; ++c) column.push(narrow<Stored>(rows(row, c), first + row, c));
      }
    });
    job_->store.add<Stored>(stored::features, column.finish(), width_);
  }

  template <class Stored>
  [[nodiscard]] Stored narrow(float value, std::size_t row, std::size_t column) const {
    if constexpr (std::is_same_v<Stored, Float16>) {
      if (std::abs(value) <= Float16::largest) return Float16::of(value);
      throw rows_.refusal(row * width_ + column, value, "and too large for float16",
                          "add `Normalize::standard`, or keep float32");
    } else {
      const float step = grid_[width_ + column];
      const double place = step == 0 ? 0 : std::clamp((double{value} - grid_[column]) / step + 0.5, 0.0, 255.0);
      return static_cast<std::int8_t>(static_cast<int>(place) - 128);
    }
  }

  const ImportJob* job_;
  const ImportOptions* options_;
  std::size_t width_;
  PreparedRows rows_;
  std::uint64_t filled_ = 0;
  Buffer<float> grid_;  // See Decoder.
};

}  // namespace capsule::detail
