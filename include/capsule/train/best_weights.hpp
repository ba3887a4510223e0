// The weights of the best epoch. They stand in for the latest when fit() ends, and step aside when it goes on, so that
// two calls train as one would.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class BestWeights {
 public:
  [[nodiscard]] bool is_held() const { return other_.size() != 0; }

  void take(Weights& latest, const Arena& arena) {
    if (!is_held()) other_ = arena.allocate<float>(latest.size());
    latest.read(other_.span(), 0);
  }

  void stand_in(Weights& weights) {
    if (is_held() && !std::exchange(stands_in_, true)) weights.swap(other_.span());
  }

  void step_aside(Weights& weights) {
    if (std::exchange(stands_in_, false)) weights.swap(other_.span());
  }

  /// The best, or with none the latest, from number `offset` on.
  void copy_model(Weights& weights, std::span<float> piece, std::size_t offset) const {
    if (!is_held() || stands_in_) return weights.read(piece, offset);
    std::copy_n(&other_[offset], piece.size(), piece.begin());
  }

  void save(BundleWriter& checkpoint, Weights& weights) const {
    weights.save(checkpoint, is_held() && !stands_in_ ? "latest" : "weights");
    if (is_held()) checkpoint.write(stands_in_ ? "latest" : "weights", other_.span());
  }

  void restore(const Bundle& checkpoint, Weights& weights, Context& context) {
    other_ = load<float>(checkpoint.open("weights", context));
    weights.assign_later(checkpoint.open("latest", context));
  }

 private:
  Buffer<float> other_;  // The best; or, while those stand in, the latest.
  bool stands_in_ = false;
};

}  // namespace capsule::detail
