// The weights of the best epoch. They stand in for the latest when fit() ends, and step aside when it goes on, so that
// two calls train as one would.
#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <Device D>
class BestWeights {
 public:
  [[nodiscard]] bool is_held() const { return other_.size() != 0; }

  void take(Weights<D>& latest, const Arena& arena) {
    if (!is_held()) other_ = arena.allocate<float>(latest.size());
    latest.copy_to(other_.span());
  }

  void stand_in(Weights<D>& weights) {
    if (is_held() && !std::exchange(stands_in_, true)) weights.swap(other_.span());
  }

  void step_aside(Weights<D>& weights) {
    if (std::exchange(stands_in_, false)) weights.swap(other_.span());
  }

  /// The best, or with none the latest, from number `offset` on.
  void copy_model(Weights<D>& weights, std::span<float> piece, std::size_t offset) const {
    if (!is_held() || stands_in_) return weights.copy_to(piece, offset);
    std::copy_n(&other_[offset], piece.size(), piece.begin());
  }

  void save(BundleWriter& checkpoint, Weights<D>& weights) const {
    weights.save(checkpoint, is_held() && !stands_in_ ? "latest" : "weights");
    if (is_held()) checkpoint.write(stands_in_ ? "latest" : "weights", other_.span());
  }

  void restore(const Bundle& checkpoint, Weights<D>& weights, Context& context) {
    other_ = load<float>(checkpoint.open("weights", context));
    weights.assign_later(checkpoint.open("latest", context));
  }

 private:
  Buffer<float> other_;  // The best; or, while those stand in, the latest.
  bool stands_in_ = false;
};

}  // namespace capsule::detail
