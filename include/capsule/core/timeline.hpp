// When each stage of the pipeline was at work. It keeps only the first spans, so it never grows.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <vector>

#include <capsule/core/monitor.hpp>

namespace capsule::detail {

class Timeline {
 public:
  enum class Work : std::uint8_t { read, place, sample, compute };
  static constexpr std::array<std::string_view, 4> names{"read", "place", "sample", "compute"};

  struct Span {
    Work work;
    float begin;  // In seconds.
    float end;
  };

  /// Notes its own life.
  class Mark {
   public:
    Mark(Timeline& timeline, Work work)
        : turn_{timeline.takes_turns ? std::unique_lock{timeline.turns_} : std::unique_lock<std::mutex>{}},
          timeline_{&timeline},
          work_{work},
          begin_{timeline.now()} {}
    Mark(const Mark&) = delete;
    Mark& operator=(const Mark&) = delete;
    ~Mark() {
      const std::scoped_lock lock{timeline_->mutex_};
      if (timeline_->spans_.size() < most_spans) timeline_->spans_.push_back({work_, begin_, timeline_->now()});
    }

   private:
    std::unique_lock<std::mutex> turn_;
    Timeline* timeline_;
    Work work_;
    float begin_;
  };

  bool takes_turns = false;  // No two spans overlap.

  Timeline() { spans_.reserve(most_spans); }

  [[nodiscard]] std::vector<Span> spans() const {
    const std::scoped_lock lock{mutex_};
    return spans_;
  }

 private:
  static constexpr std::size_t most_spans = 1500;

  [[nodiscard]] float now() const { return static_cast<float>(watch_.seconds()); }

  mutable std::mutex mutex_;
  std::mutex turns_;
  Stopwatch watch_;
  std::vector<Span> spans_;
};

}  // namespace capsule::detail
