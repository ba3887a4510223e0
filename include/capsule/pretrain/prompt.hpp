// The frozen encoder under a prompt, in the form that is quick to run on a large graph.
//
// Once its statistics are known, a BatchNorm scales and shifts each column. That passes through the hop behind it into
// the layer's weights, if a column of ones takes the hop too. So the first hop is aggregated once, whatever the prompt.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/moments.hpp>
#include <capsule/nn/ops/norms.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/pretrain/networks.hpp>

namespace capsule::detail {

/// Its input is the first hop of the aligned rows and their ones.
struct FoldedEncoder {
  enum class Until : std::uint8_t { first_layer, embedding, scores };

  std::size_t hidden;
  std::size_t classes;
  Until until;

  [[nodiscard]] Value forward(Value heard) const {
    const Value first = leaky_relu(linear(heard, hidden, {"folded.0"}));
    if (until == Until::first_layer) return first;
    const Value again = concat(aggregate(first, Aggregation::gcn), columns(heard, aligned_width, 1));
    const Value embedding = leaky_relu(linear(again, hidden, {"folded.1"}));
    return until == Until::embedding ? embedding : linear(embedding, classes, {"prototypes", false});
  }

  /// Its parameters are the first of those that go on for longer.
  [[nodiscard]] Program program() const { return compile(record_model(*this, aligned_width + 1)); }
};

struct Prompt {
  ParameterSet& model;  // A PromptedClassifier's. The prompt, and the statistics, are set in it.
  ParameterSet& folded;
  std::span<const float> centres;    // The sources'.
  std::span<const Moments> aligned;  // Of the graph's aligned columns.

  /// The prompt is the sum of the centres, each times its source's weight.
  void set(std::span<const float> source_weights) {
    const std::span<float> prompt = model["prompt"];
    std::ranges::fill(prompt, 0.0F);
    for (std::size_t i = 0; i < centres.size(); ++i)
      prompt[i % aligned_width] += source_weights[i / aligned_width] * centres[i];
    normalise(0, aligned, prompt);
  }

  /// Of the first layer's output, over the whole graph.
  void set_statistics(std::span<const Moments> of_first_layer) {
    normalise(1, of_first_layer, std::vector<float>(of_first_layer.size(), 1));
  }

  /// From the gradient of the folded parameters to that of the sources' weights. The second layer's statistics count as
  /// constants.
  void add_gradient(const ParameterSet& slopes, std::span<float> gradient) const {
    const std::span<const float> weight = model["convs.0.lin.weight"];
    const Matrix<const float> given{slopes["folded.0.weight"].data(), weight.size() / aligned_width, aligned_width + 1};
    const std::span<const float> gains = model["norms.0.weight"];
    const std::span<const float> variances = model["norms.0.running_var"];
    for (std::size_t c = 0; c < aligned_width; ++c) {
      double of_scale = 0;
      for (std::size_t row = 0; row < given.rows; ++row)
        of_scale += weight[row * aligned_width + c] * (given(row, c) - aligned[c].mean * given(row, aligned_width));
      // But for epsilon, the norm would cancel the prompt.
      const double of_prompt = of_scale * gains[c] * norm_epsilon * std::pow(variances[c] + norm_epsilon, -1.5);
      for (std::size_t source = 0; source < gradient.size(); ++source)
        gradient[source] += static_cast<float>(of_prompt * centres[source * aligned_width + c]);
    }
  }

 private:
  /// The layer's input is `factors` times columns that have these moments.
  void normalise(int depth, std::span<const Moments> columns, std::span<const float> factors) {
    const auto of_norm = [&](const char* part) { return model[fmt::format("norms.{}.{}", depth, part)]; };
    const auto [means, variances, gains, biases] =
        std::array{of_norm("running_mean"), of_norm("running_var"), of_norm("weight"), of_norm("bias")};
    const std::size_t width = columns.size();
    std::vector<float> scales(width);
    std::vector<float> shifts(width);
    for (std::size_t c = 0; c < width; ++c) {
      means[c] = static_cast<float>(factors[c] * columns[c].mean);
      variances[c] = static_cast<float>(factors[c] * factors[c] * columns[c].squares / columns[c].count);
      const auto gain = static_cast<float>(gains[c] / std::sqrt(variances[c] + norm_epsilon));
      scales[c] = gain * factors[c];
      shifts[c] = biases[c] - gain * means[c];
    }
    const std::span<const float> weight = model[fmt::format("convs.{}.lin.weight", depth)];
    const Matrix<float> out{folded[fmt::format("folded.{}.weight", depth)].data(), weight.size() / width, width + 1};
    for (std::size_t row = 0; row < out.rows; ++row) {
      const float* const own = &weight[row * width];
      std::transform(scales.begin(), scales.end(), own, out.row(row), std::multiplies{});
      out(row, width) = std::inner_product(shifts.begin(), shifts.end(), own, 0.0F);
    }
    std::ranges::copy(model[fmt::format("convs.{}.bias", depth)], folded[fmt::format("folded.{}.bias", depth)].begin());
  }
};

}  // namespace capsule::detail
