// The loss of node classification, with its gradient and the accuracy. Totals stay on the device until asked for.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/batch.hpp>

namespace capsule::detail {

/// A row of logits, as a softmax sees it.
template <class T>
struct Softmax {
  std::size_t best = 0;
  T log_total = 0;  // So a class's probability is exp(logit - log_total).

  CAPSULE_HOST_DEVICE Softmax(const T* logits, std::size_t classes) {
    for (std::size_t c = 1; c < classes; ++c) best = logits[c] > logits[best] ? c : best;
    T total = 0;
    for (std::size_t c = 0; c < classes; ++c) total += std::exp(logits[c] - logits[best]);
    log_total = logits[best] + std::log(total);
  }
};

template <class T>
struct ScoreRow {
  Matrix<const T> logits;
  const std::int32_t* labels;
  Matrix<T> gradient;  // No data: not wanted.
  T gradient_scale;
  std::uint32_t step;
  Matrix<T> scores;  // The loss, and 1 if right.
  std::uint32_t* first_bad_step;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const Softmax<T> softmax{logits.row(row), logits.columns};
    const auto label = static_cast<std::size_t>(labels[row]);
    scores(row, 0) = softmax.log_total - logits(row, label);
    scores(row, 1) = softmax.best == label ? 1 : 0;
    if (gradient.data == nullptr) return;
    if (!std::isfinite(scores(row, 0))) atomic_min(first_bad_step, step);
    for (std::size_t c = 0; c < logits.columns; ++c) {
      gradient(row, c) = gradient_scale * (std::exp(logits(row, c) - softmax.log_total) - (c == label ? 1 : 0));
    }
  }
};

struct Scores {
  double loss = 0;  // Sums over the seeds.
  double correct = 0;
  std::optional<std::size_t> first_bad_step;
};

template <class T>
class CrossEntropy {
 public:
  template <class Allocator>
  CrossEntropy(Allocator& device, std::size_t seeds)
      : rows_{device.template allocate<T>(2 * seeds)},
        sums_{device.template allocate<T>(2 * partial_sums(seeds))},
        first_bad_step_{device.template allocate<std::uint32_t>(1)} {}

  /// Call before the first add(), and to start afresh.
  template <Device D>
  void reset(D& device) {
    device.for_each(2, Fill<T>{sums_.data(), 0});
    device.for_each(1, Fill<std::uint32_t>{first_bad_step_.data(), none});
  }

  /// The gradient is that of the mean over the batch's whole step. Leave it empty when only scoring.
  template <Device D>
  void add(D& device, const Batch& batch, Matrix<const T> logits, Matrix<T> gradient, bool counted = true) {
    const Matrix<T> scores{rows_.data(), logits.rows, 2};
    device.for_each(logits.rows,
                    ScoreRow<T>{logits, batch.labels.data(), gradient, 1 / static_cast<T>(batch.step_seeds),
                                static_cast<std::uint32_t>(batch.step), scores, first_bad_step_.data()});
    if (counted) device.add_rows(scores, sums_.data(), sums_.data() + 2);
  }

  /// Waits for the device, and moves its totals into `scores`.
  template <Device D>
  void collect(D& device, Scores& scores) {
    std::array<T, 2> sums{};
    std::uint32_t bad = none;
    device.download(sums_.data(), std::span<T>{sums});
    device.download(first_bad_step_.data(), std::span{&bad, 1});
    scores.loss += sums[0];
    scores.correct += sums[1];
    if (bad != none) scores.first_bad_step = bad;
    reset(device);
  }

 private:
  static constexpr std::uint32_t none = ~0U;

  Buffer<T> rows_;
  Buffer<T> sums_;  // The totals, then scratch.
  Buffer<std::uint32_t> first_bad_step_;
};

}  // namespace capsule::detail
