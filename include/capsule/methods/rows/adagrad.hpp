// Learned rows on the device: a step gathers those that it uses, and then moves them where they lie, by row-wise
// Adagrad.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/options.hpp>
#include <capsule/nn/ops/team.hpp>

namespace capsule::detail::rows {

/// As a place: the node has no row. As a claim: no use has the place.
inline constexpr std::uint32_t none = ~0U;

/// A record is a row, and then Adagrad's state of it.
CAPSULE_HOST_DEVICE constexpr std::size_t record_floats(std::size_t width) { return width + 1; }

/// Records in one or two arrays. A place counts through both.
struct Records {
  std::size_t width;
  float* low;
  std::uint32_t low_count = none;
  float* high = nullptr;

  [[nodiscard]] CAPSULE_HOST_DEVICE float* at(std::uint32_t place) const {
    return place < low_count ? low + place * record_floats(width) : high + (place - low_count) * record_floats(width);
  }

  /// For a lone thread, which has no other to hide the wait.
  template <class Team>
  CAPSULE_HOST_DEVICE void ask_for(Team /*team*/, std::uint32_t place) const {
    for (std::size_t c = 0; Team::size == 1 && place != none && c <= width; c += 16) ask_for_line(at(place) + c);
  }
};

inline constexpr std::size_t uses_ahead = 8;

template <class T>
struct Gather {
  Records records;
  const std::uint32_t* places;
  Matrix<T> out;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t use) const {
    records.ask_for(team, places[smaller(use + uses_ahead, out.rows - 1)]);
    T* const row = out.row(use);
    if (places[use] == none) return share_out(team, out.columns, [=](std::size_t c) { row[c] = 0; });
    share_out(team, out.columns, [=, record = records.at(places[use])](std::size_t c) { row[c] = record[c]; });
  }
};

/// Leaves the first use of each place in `claims`.
struct Claim {
  const std::uint32_t* places;
  std::uint32_t* claims;

  [[nodiscard]] std::span<const std::uint32_t> scattered(std::size_t use) const {
    return {claims + (places[use] != none ? places[use] : 0), 1};
  }
  CAPSULE_HOST_DEVICE void operator()(std::size_t use) const {
    if (places[use] != none) atomic_min(claims + places[use], static_cast<std::uint32_t>(use));
  }
};

struct FindFirstUse {
  const std::uint32_t* places;
  const std::uint32_t* claims;
  std::uint32_t* firsts;

  CAPSULE_HOST_DEVICE void operator()(std::size_t use) const {
    firsts[use] = places[use] != none ? claims[places[use]] : static_cast<std::uint32_t>(use);
  }
};

/// The first use of a place sums the gradients of all its uses, in their order, and takes one step.
template <class T>
struct Update {
  Records records;
  const std::uint32_t* places;
  const std::uint32_t* offsets;  // These two group the uses by their first.
  const std::uint32_t* order;
  std::uint32_t* claims;
  Matrix<T> slopes;
  T rate;

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t use) const {
    records.ask_for(team, places[smaller(use + uses_ahead, slopes.rows - 1)]);
    if (offsets[use] == offsets[use + 1] || places[use] == none) return;
    const std::size_t width = slopes.columns;
    T* const sum = slopes.row(use);
    CAPSULE_KEEP_LOOP
    for (std::uint32_t repeat = offsets[use] + 1; repeat < offsets[use + 1]; ++repeat)
      share_out(team, width, [=, more = slopes.row(order[repeat])](std::size_t c) { sum[c] += more[c]; });
    float* const row = records.at(places[use]);
    const T before = row[width];
    const T state =
        before + sum_over<T>(team, width, [=](std::size_t c) { return sum[c] * sum[c]; }) / static_cast<T>(width);
    team.sync();
    const T length = rate / (std::sqrt(state) + static_cast<T>(1e-8));
    share_out(team, width, [=](std::size_t c) { row[c] = static_cast<float>(row[c] - length * sum[c]); });
    if (team.lane() != 0) return;
    row[width] = static_cast<float>(state);
    claims[places[use]] = none;
  }
};

/// After so many epochs.
inline double rate_at(const Options& options, double epochs) {
  return options.rows.learning_rate * (options.schedule ? options.schedule(epochs) : 1);
}

class Adagrad {
 public:
  template <class Allocator>
  Adagrad(Allocator& device, std::size_t places, std::size_t most_uses)
      : claims_{device.template allocate<std::uint32_t>(places)},
        words_{device.template allocate<std::uint32_t>(3 * most_uses + 1)} {}

  template <Device D>
  void begin(D& device) {
    device.for_each(claims_.size(), Fill<std::uint32_t>{claims_.data(), none});
  }

  /// `slopes` has the gradient of each use, and is spoilt.
  template <Device D, class T>
  void step(D& device, Records records, const std::uint32_t* places, Matrix<T> slopes, T rate) {
    const std::size_t uses = slopes.rows;
    std::uint32_t* const firsts = words_.data();
    std::uint32_t* const order = firsts + uses;
    std::uint32_t* const offsets = order + uses;
    device.for_each(uses, Claim{places, claims_.data()});
    device.for_each(uses, FindFirstUse{places, claims_.data(), firsts});
    device.group(firsts, uses, uses, offsets, order);
    device.for_each_row(uses, Update<T>{records, places, offsets, order, claims_.data(), slopes, rate});
  }

 private:
  Buffer<std::uint32_t> claims_;  // Between steps, none is claimed.
  Buffer<std::uint32_t> words_;
};

}  // namespace capsule::detail::rows
