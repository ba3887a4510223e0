// The examples of a series. Example t has the steps before t as its input, and those from t on as its targets.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>

namespace capsule::detail {

/// Its functions take the store's column `series`, and fill a row for each node.
struct Windows {
  std::size_t length = 0;
  float mean = 0;
  float deviation = 1;

  /// Standardised. A gap repeats the value before it in the window, and with none it is the mean.
  void read_inputs(ColumnWindow& series, std::size_t example, Matrix<float> out) const {
    std::vector<float> values(out.rows, gap);
    for (std::size_t column = 0; column < length; ++column) {
      if (example + column >= length) series.read((example + column - length) * out.rows, std::span{values});
      for (std::size_t node = 0; node < out.rows; ++node) {
        const float before = column == 0 ? 0 : out(node, column - 1);
        out(node, column) = std::isnan(values[node]) ? before : (values[node] - mean) / deviation;
      }
    }
  }

  /// The last column of those inputs.
  void read_latest(ColumnWindow& series, std::size_t example, std::span<float> out) const {
    std::vector<float> values(out.size());
    std::ranges::fill(out, 0.0F);
    for (std::size_t step = example - std::min(example, length); step < example; ++step) {
      series.read(step * out.size(), std::span{values});
      for (std::size_t node = 0; node < out.size(); ++node) {
        if (!std::isnan(values[node])) out[node] = (values[node] - mean) / deviation;
      }
    }
  }

  /// Steps beyond the example's own split are gaps, so that nothing is learned from a later one.
  static void read_targets(const Graph& graph, ColumnWindow& series, std::size_t example, Matrix<float> out) {
    std::size_t end = 0;
    for (const Split split : {Split::train, Split::val, Split::test}) end += end <= example ? graph.size(split) : 0;
    std::vector<float> values(out.rows);
    for (std::size_t column = 0; column < out.columns; ++column) {
      std::ranges::fill(values, gap);
      if (example + column < end) series.read((example + column) * out.rows, std::span{values});
      for (std::size_t node = 0; node < out.rows; ++node) out(node, column) = values[node];
    }
  }

  static constexpr float gap = std::numeric_limits<float>::quiet_NaN();
};

}  // namespace capsule::detail
