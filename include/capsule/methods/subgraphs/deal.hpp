// The order in which an epoch takes a caller's examples, and the runs of it that capsules get.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/events.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/methods/example_list.hpp>
#include <capsule/methods/subgraphs/rule.hpp>

namespace capsule::detail {

/// Whole batches, but for the epoch's last.
struct ExampleRun {
  std::size_t epoch = 0;
  std::size_t first = 0;
  std::size_t count = 0;
};

class Deal {
 public:
  /// `times` has one for each example, or is empty.
  Deal(const Graph& graph, ExampleList examples, std::span<const Time> times, std::size_t batch_size, bool disjoint)
      : events_{events_of(graph)}, examples_{examples}, times_{times}, batch_size_{batch_size}, disjoint_{disjoint} {}

  /// Examples that are near in time share their edges, so from here on a shuffled run has a stretch of each of a few
  /// periods. With only one, a model would follow the drift.
  void keep_periods_together(const Arena& arena) {
    if (examples_.in_order || times_.empty()) return;
    by_time_ = arena.allocate<std::uint32_t>(size());
    std::iota(by_time_.begin(), by_time_.end(), 0U);
    std::ranges::sort(by_time_, {}, [this](std::uint32_t example) { return std::pair{times_[example], example}; });
  }

  [[nodiscard]] std::size_t size() const { return examples_.size(); }
  [[nodiscard]] std::size_t batch_size() const { return batch_size_; }
  [[nodiscard]] std::size_t batches() const { return divide_up(size(), batch_size_); }
  [[nodiscard]] std::size_t arity() const { return examples_.arity; }
  [[nodiscard]] std::span<const NodeId> ends_of(std::size_t example) const { return examples_[example]; }

  [[nodiscard]] std::size_t example_at(const ExampleRun& run, std::size_t place) const {
    if (examples_.in_order) return run.first + place;
    const Random shuffles{run.epoch, Purpose::shuffle};
    if (by_time_.size() == 0) return Permutation{size(), shuffles}(run.first + place);
    const std::size_t turn = run.first + Permutation{run.count, shuffles[periods + run.first]}(place);
    const std::size_t period = turn % periods;
    const std::size_t start = period * (size() / periods) + std::min(period, size() % periods);
    const std::size_t length = size() / periods + (period < size() % periods ? 1 : 0);
    return by_time_[start + (turn / periods + shuffles[period].bits() % length) % length];
  }

  /// The number in its run of the ListAsker of the example at `place`.
  [[nodiscard]] std::size_t asker_number(std::size_t place) const { return disjoint_ ? place : place / batch_size_; }

  [[nodiscard]] ListAsker asker_of(const ExampleRun& run, std::size_t place, std::size_t example) const {
    const Random draws = Random{run.epoch, Purpose::sample}[disjoint_ ? example : asker_number(run.first + place)];
    return {times_.empty() ? never : events_->horizon(std::min(times_[example], never - 1) + 1), draws};
  }

 private:
  static constexpr std::size_t periods = 8;

  const Events* events_;
  ExampleList examples_;
  std::span<const Time> times_;
  std::size_t batch_size_;
  bool disjoint_;
  Buffer<std::uint32_t> by_time_;
};

}  // namespace capsule::detail
