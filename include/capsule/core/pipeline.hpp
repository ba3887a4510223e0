// Typed stages, each on its own thread, with a bounded queue between neighbours.
//
//   Pipeline lines{[](Emit<std::string>& emit) { ... }, [](std::string line) { return parse(line); }};
//   for (Record& record : lines) ...
//
// Items keep their order. An exception in any stage stops all of them and is thrown again to the caller; so is
// Cancelled when the stop token fires. Destroying a pipeline stops and joins its threads.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <iterator>
#include <mutex>
#include <optional>
#include <stop_token>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <capsule/core/background.hpp>
#include <capsule/core/channel.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/stage.hpp>

namespace capsule {

struct PipelineOptions {
  std::vector<std::size_t> capacity{2};  ///< Of the queue after each stage; the last figure serves the rest.
  std::stop_token stop{};
};

/// A stage is stalled while it is starved or blocked. A source's busy time is known once it has finished.
struct StageTimes {
  double busy_seconds = 0;
  double starved_seconds = 0;  ///< Waiting for input.
  double blocked_seconds = 0;  ///< Waiting for room downstream.
  std::size_t items = 0;       ///< Emitted; for a sink, consumed.
};

namespace detail {

template <class Output>
using Carried = std::conditional_t<std::is_void_v<Output>, std::monostate, Output>;

template <class Last>
consteval bool check_links() {
  return true;
}

template <class Before, class After, class... Rest>
consteval bool check_links() {
  static_assert(!std::is_void_v<typename ShapeOf<Before>::Output>, "Pipeline: only the last stage may be a sink");
  static_assert(std::is_same_v<typename ShapeOf<Before>::Output, typename ShapeOf<After>::Input>,
                "Pipeline: each stage must take the type that the stage before it gives");
  return check_links<After, Rest...>();
}

}  // namespace detail

template <class... Stages>
class Pipeline {
  static_assert((Stage<Stages> && ...),
                "Pipeline: a stage is a callable with named types: void(Emit<Out>&), Out(In), void(In, Emit<Out>&) "
                "or void(In)");
  static constexpr std::size_t count = sizeof...(Stages);
  template <std::size_t I>
  using Shape = detail::ShapeOf<std::tuple_element_t<I, std::tuple<Stages...>>>;
  static_assert(std::is_void_v<typename Shape<0>::Input>, "Pipeline: the first stage must be void(Emit<Out>&)");
  static_assert(detail::check_links<Stages...>());

 public:
  using Item = detail::Carried<typename Shape<count - 1>::Output>;

  explicit Pipeline(Stages... stages) : Pipeline{PipelineOptions{}, std::move(stages)...} {}

  /// The threads start here.
  explicit Pipeline(PipelineOptions options, Stages... stages)
      : options_{std::move(options)}, stages_{std::move(stages)...} {
    detail::require(!options_.capacity.empty() && std::ranges::count(options_.capacity, 0U) == 0,
                    "a pipeline's queue has no room", "give each a capacity of at least 1");
    start(std::index_sequence_for<Stages...>{});
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() { stop(); }

  /// The last stage's next item, or nothing once all have finished.
  std::optional<Item> next() {
    try {
      if (auto item = std::get<count - 1>(channels_).pop(stop_.get_token())) return item;
    } catch (const Cancelled&) {
      fail(std::current_exception());
    }
    threads_.clear();
    if (failure_) std::rethrow_exception(failure_);
    return std::nullopt;
  }

  /// Waits for the end, dropping whatever the last stage gives.
  void run() {
    while (next()) {
    }
  }

  /// Stops every stage, and returns when their threads have ended.
  void stop() {
    stop_.request_stop();
    threads_.clear();
  }

  /// It holds one item at a time.
  struct Iterator {
    using value_type = Item;
    using difference_type = std::ptrdiff_t;

    Pipeline* pipeline = nullptr;

    Item& operator*() const { return *pipeline->current_; }
    Iterator& operator++() {
      pipeline->current_.reset();  // First: making the next item may need the buffers that this one holds.
      if (auto item = pipeline->next()) pipeline->current_.emplace(std::move(*item));
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !pipeline->current_; }
  };

  Iterator begin() { return ++Iterator{this}; }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

  [[nodiscard]] std::array<StageTimes, count> times() const {
    std::array<StageTimes, count> all;
    for (std::size_t i = 0; i < count; ++i) {
      const detail::StageClock& clock = clocks_[i];
      const double blocked = clock.blocked;
      all[i] = {std::max(0.0, clock.working - blocked), clock.starved, blocked, clock.items};
    }
    return all;
  }

 private:
  template <std::size_t... I>
  void start(std::index_sequence<I...> /*stages*/) {
    threads_.reserve(count);  // A thread that could not be kept would be waited for, and never stopped.
    try {
      (threads_.push_back(detail::Background{[this] { serve<I>(); }}), ...);
    } catch (...) {
      stop();
      throw;
    }
  }

  template <std::size_t I>
  void serve() {
    try {
      auto& out = std::get<I>(channels_);
      Emit emit{out, options_.capacity[std::min(I, options_.capacity.size() - 1)], clocks_[I], stop_.get_token()};
      if constexpr (I == 0) {
        const detail::Timed timed{clocks_[I].working};
        std::get<I>(stages_)(emit);
      } else {
        while (auto item = receive<I>()) process<I>(*item, emit);
      }
      out.close();
    } catch (...) {
      fail(std::current_exception());
    }
  }

  template <std::size_t I>
  auto receive() {
    const detail::Timed timed{clocks_[I].starved};
    return std::get<I - 1>(channels_).pop(stop_.get_token());
  }

  template <std::size_t I, class In, class Out>
  void process(In& item, Emit<Out>& emit) {
    const detail::Timed timed{clocks_[I].working};
    auto& stage = std::get<I>(stages_);
    if constexpr (Shape<I>::emits) {
      stage(std::move(item), emit);
    } else if constexpr (std::is_void_v<typename Shape<I>::Output>) {
      stage(std::move(item));
      ++clocks_[I].items;
    } else {
      emit(stage(std::move(item)));
    }
  }

  // The first failure is the cause; the ones that it sets off are only Cancelled.
  void fail(std::exception_ptr failure) {
    {
      const std::scoped_lock lock{failure_mutex_};
      if (!failure_) failure_ = std::move(failure);
    }
    stop_.request_stop();
  }

  struct PassOnStop {
    std::stop_source* target;
    void operator()() const { target->request_stop(); }
  };

  PipelineOptions options_;
  std::tuple<Stages...> stages_;
  std::tuple<detail::Channel<detail::Carried<typename detail::ShapeOf<Stages>::Output>>...> channels_;
  std::array<detail::StageClock, count> clocks_;
  std::optional<Item> current_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::stop_source stop_;
  std::stop_callback<PassOnStop> on_stop_{options_.stop, PassOnStop{&stop_}};
  std::vector<detail::Background> threads_;
};

template <class... Stages>
Pipeline(PipelineOptions, Stages...) -> Pipeline<Stages...>;

}  // namespace capsule
