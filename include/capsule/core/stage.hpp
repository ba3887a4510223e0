// What a pipeline stage is: any callable with one of four signatures, from which its types are read.
//
//   void (Emit<Out>&)       a source
//   Out  (In)               one item in, one out
//   void (In, Emit<Out>&)   one item in, any number out
//   void (In)               a sink
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <stop_token>
#include <type_traits>
#include <utility>

#include <capsule/core/channel.hpp>
#include <capsule/core/monitor.hpp>

namespace capsule {
namespace detail {

/// Adds the length of its own life to a total that another thread may read.
class Timed {
 public:
  explicit Timed(std::atomic<double>& total) : total_{&total} {}
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() { *total_ += watch_.seconds(); }

 private:
  std::atomic<double>* total_;
  Stopwatch watch_;
};

struct StageClock {
  std::atomic<double> working = 0;  // Inside the stage's callable, which includes `blocked`.
  std::atomic<double> starved = 0;
  std::atomic<double> blocked = 0;
  std::atomic<std::size_t> items = 0;
};

}  // namespace detail

/// A stage's way out. When the pipeline stops, its calls throw Cancelled: let that pass.
template <class T>
class Emit {
 public:
  Emit(detail::Channel<T>& channel, std::size_t capacity, detail::StageClock& clock, std::stop_token stop)
      : channel_{&channel}, capacity_{capacity}, clock_{&clock}, stop_{std::move(stop)} {}

  /// Hands an item to the next stage, waiting while the queue is full.
  void operator()(T item) {
    wait([&](const std::stop_token& stop) { channel_->push(std::move(item), capacity_, stop); });
    ++clock_->items;
  }

  /// Runs `block(stop_token)` and counts its time as stalled. For waits of the stage's own, such as for a buffer.
  template <class Block>
  decltype(auto) wait(Block block) {
    const detail::Timed timed{clock_->blocked};
    return block(stop_);
  }

 private:
  detail::Channel<T>* channel_;
  std::size_t capacity_;
  detail::StageClock* clock_;
  std::stop_token stop_;
};

namespace detail {

template <class In, class Out, bool Emits>
struct StageShape {
  using Input = std::remove_cvref_t<In>;
  using Output = Out;
  static constexpr bool emits = Emits;
};

template <class Out, class In>
StageShape<In, Out, false> shape_of(std::function<Out(In)>);
template <class Out>
StageShape<void, Out, true> shape_of(std::function<void(Emit<Out>&)>);
template <class Out, class In>
StageShape<In, Out, true> shape_of(std::function<void(In, Emit<Out>&)>);

template <class S>
using ShapeOf = decltype(shape_of(std::declval<decltype(std::function{std::declval<S>()})>()));

}  // namespace detail

template <class S>
concept Stage = requires { typename detail::ShapeOf<S>; };

}  // namespace capsule
