#include <atomic>
#include <chrono>
#include <cstddef>
#include <iterator>
#include <latch>
#include <memory>
#include <ranges>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/core/channel.hpp>
#include <capsule/core/pipeline.hpp>

#include "support/errors.hpp"

namespace capsule::test {
namespace {

using namespace std::chrono_literals;

struct CountTo {
  int end;
  void operator()(Emit<int>& emit) const {
    for (int number = 0; number < end; ++number) emit(number);
  }
};

struct Endless {
  void operator()(Emit<int>& emit) const {
    while (true) emit(0);
  }
};

int doubled(int number) { return 2 * number; }

template <class Condition>
void wait_until(Condition met) {
  while (!met()) std::this_thread::sleep_for(100us);
}

static_assert(Stage<CountTo> && Stage<int (*)(int)> && !Stage<int> && !Stage<int (*)(int, int)>);
static_assert(std::ranges::input_range<Pipeline<CountTo>>);

TEST_CASE("items pass through every kind of stage in order") {
  const auto odd_ones_twice = [](int number, Emit<int>& emit) {
    for (int copy = 0; copy < 2 * (number % 2); ++copy) emit(number);
  };
  Pipeline texts{CountTo{1000}, odd_ones_twice, doubled, [](const int& number) { return std::to_string(number); }};
  std::vector<std::string> found;
  for (const std::string& text : texts) found.push_back(text);

  std::vector<std::string> expected;
  for (int number = 1; number < 1000; number += 2) expected.insert(expected.end(), 2, std::to_string(2 * number));
  CHECK(found == expected);
  CHECK_FALSE(texts.next());
}

TEST_CASE("a pipeline may end in a sink, be a lone source, or carry nothing") {
  int sum = 0;
  Pipeline summing{CountTo{100}, [&](int number) { sum += number; }};
  summing.run();
  CHECK(sum == 4950);
  CHECK(summing.times()[1].items == 100);

  CHECK(std::ranges::distance(Pipeline{CountTo{7}}) == 7);
  CHECK_FALSE(Pipeline{CountTo{0}, doubled}.next());
}

TEST_CASE("stages and items may be move-only, and a stage keeps its state") {
  Pipeline totals{CountTo{5},
                  [total = std::make_unique<int>()](int number) { return std::make_unique<int>(*total += number); }};
  std::vector<int> found;
  for (const auto& total : totals) found.push_back(*total);
  CHECK(found == std::vector{0, 1, 3, 6, 10});
}

TEST_CASE("stages run at the same time") {
  std::latch all_at_work{2};  // Stages that took turns would wait here for ever.
  const auto meet_at = [&](int wanted) {
    return [&all_at_work, wanted](int number) {
      if (number == wanted) all_at_work.arrive_and_wait();
      return number;
    };
  };
  CHECK(std::ranges::distance(Pipeline{CountTo{2}, meet_at(1), meet_at(0)}) == 2);
}

TEST_CASE("each queue fills to its own capacity and no further") {
  Pipeline pipeline{{.capacity = {5, 3}}, Endless{}, doubled, doubled};
  // Each stage also holds one item that it cannot put down.
  const auto settles_at = [&](std::size_t last) {
    wait_until([&] { return pipeline.times()[0].items >= last + 1 + 3 + 1 + 5; });
    std::this_thread::sleep_for(20ms);
    const auto times = pipeline.times();
    return times[2].items == last && times[1].items == last + 1 + 3 && times[0].items == last + 1 + 3 + 1 + 5;
  };
  CHECK(settles_at(3));
  pipeline.next();
  CHECK(settles_at(4));
}

TEST_CASE("a queue with no room is refused") {
  CHECK(contains(error_of([] { Pipeline{{.capacity = {2, 0}}, Endless{}, doubled}.run(); }), "at least 1"));
  CHECK(contains(error_of([] { Pipeline{{.capacity = {}}, Endless{}}.run(); }), "at least 1"));
}

TEST_CASE("an exception in any stage stops the others and reaches the caller as it was thrown") {
  for (int culprit = 0; culprit < 3; ++culprit) {
    const auto pass = [culprit](int stage, int number) {
      if (stage == culprit && number == 50) throw std::out_of_range{"item 50"};
      return number;
    };
    Pipeline pipeline{[&](Emit<int>& emit) {
                        for (int number = 0;; ++number) emit(pass(0, number));
                      },
                      [&](int number) { return pass(1, number); }, [&](int number) { pass(2, number); }};
    CHECK_THROWS_WITH_AS(pipeline.run(), "item 50", std::out_of_range);
    CHECK_THROWS_AS(pipeline.next(), std::out_of_range);
  }
}

TEST_CASE("a stop token cancels a pipeline") {
  std::stop_source source;
  SUBCASE("before it starts") {
    source.request_stop();
    CHECK_THROWS_AS(Pipeline({.stop = source.get_token()}, CountTo{1}).run(), Cancelled);
  }
  SUBCASE("while the caller waits") {
    Pipeline pipeline{{.stop = source.get_token()}, Endless{}, [&, seen = 0](int) mutable {
                        if (++seen == 100) source.request_stop();
                      }};
    CHECK_THROWS_AS(pipeline.run(), Cancelled);
  }
}

TEST_CASE("after stop() no stage runs, and next() says so") {
  std::atomic<bool> has_ended = false;
  Pipeline pipeline{[&](Emit<int>& emit) {
    try {
      Endless{}(emit);
    } catch (const Cancelled&) {
      has_ended = true;
      throw;
    }
  }};
  pipeline.next();
  pipeline.stop();
  CHECK(has_ended);
  CHECK_THROWS_AS(pipeline.next(), Cancelled);
}

TEST_CASE("leaving a pipeline early ends its threads and frees its items") {
  auto token = std::make_shared<int>();
  for (int taken = 0; taken < 20; ++taken) {
    Pipeline pipeline{Endless{}, [&](int) { return token; }};
    for (int i = 0; i < taken; ++i) pipeline.next();
  }
  CHECK(token.use_count() == 1);
}

TEST_CASE("a pipeline's times tell work from waiting") {
  // Only what holds on any machine: a sleep lasts at least as long as asked, and no part outlasts the whole.
  constexpr double nap = 0.02;
  const detail::Stopwatch watch;
  const auto source = [&](Emit<int>& emit) {
    CountTo{5}(emit);
    emit.wait([&](const std::stop_token&) { std::this_thread::sleep_for(std::chrono::duration<double>{5 * nap}); });
  };
  const auto slow = [&](int number) {
    std::this_thread::sleep_for(std::chrono::duration<double>{nap});
    return number;
  };
  Pipeline pipeline{{.capacity = {1}}, source, slow, [](int) {}};
  pipeline.run();
  const double whole = watch.seconds();

  const auto times = pipeline.times();
  CHECK(times[0].blocked_seconds >= 5 * nap);
  CHECK(times[0].starved_seconds == 0);
  CHECK(times[1].busy_seconds >= 5 * nap);
  CHECK(times[2].starved_seconds > 0);
  CHECK(times[2].blocked_seconds == 0);
  for (const StageTimes& stage : times) {
    CHECK(stage.items == 5);
    CHECK(stage.busy_seconds + stage.starved_seconds + stage.blocked_seconds <= whole);
  }
}

TEST_CASE("one pooled buffer is enough for a pipeline that is read by a range-for") {
  detail::Pool<int> pool;
  pool.add(0);
  Pipeline uses{[&](Emit<std::shared_ptr<int>>& emit) {
    for (int turn = 0; turn < 50; ++turn) {
      emit(emit.wait([&](const std::stop_token& stop) { return pool.borrow(stop); }));
    }
  }};
  for (const auto& buffer : uses) ++*buffer;
  std::vector<int> counts;
  pool.when_all_returned({}, [&](int count) { counts.push_back(count); });
  CHECK(counts == std::vector{50});
}

TEST_CASE("waiting on a pool can be cancelled, and a loan may outlive it") {
  std::shared_ptr<std::string> loan;
  {
    detail::Pool<std::string> pool;
    pool.add("a buffer that is long enough to be on the heap");
    loan = pool.borrow({});
    std::stop_source source;
    const std::jthread stopper{[&] { source.request_stop(); }};
    CHECK_THROWS_AS(pool.borrow(source.get_token()), Cancelled);
    CHECK_THROWS_AS(pool.when_all_returned(source.get_token(), [](const std::string&) {}), Cancelled);
  }
  CHECK(loan->starts_with("a buffer"));
}

}  // namespace
}  // namespace capsule::test
