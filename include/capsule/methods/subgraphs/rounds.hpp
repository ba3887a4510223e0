// How many batches a capsule gets, and how many capsules are carved at once. Both are found by trial.
//
// A run's length decides which examples share a batch, so it depends only on the request. A round's does not matter.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <stop_token>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/channel.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/methods/subgraphs/carver.hpp>
#include <capsule/methods/subgraphs/pile.hpp>

namespace capsule::detail {

struct LoadedRun {
  std::shared_ptr<const ListCapsule> capsule;
  ExampleRun run;
};

class Rounds {
 public:
  /// It takes `memory` in all, beside the capsules' sets of nodes and two bits for each edge of the longest list.
  Rounds(const Graph& graph, const EventIndex& index, const SubgraphRule& rule, const Deal& deal, std::size_t memory,
         std::size_t least_capsules, Context& context)
      : deal_{&deal},
        context_{&context},
        capsule_bytes_{std::min(memory / 6, ListCapsule::most_bytes)},
        carver_{graph, index, rule, memory / 36 * 17 - PileLoader::column_bytes, capsule_bytes_, context},
        loader_{graph, deal, memory / 64, context} {
    for (std::size_t i = 0; i < 3; ++i) capsules_.add({graph, capsule_bytes_, context.arena});
    const Trial trial =
        find_run_size(std::max<std::size_t>(deal.batches() / std::max<std::size_t>(least_capsules, 1), 1));
    run_size_ = std::max<std::size_t>(trial.batches, 1) * deal.batch_size();
    // Past a few times the index, a longer round saves little. Two rounds are on the disk at once.
    const std::uint64_t on_disk = std::min(4 * index.entries.bytes, context.disk_room() / 16 * 7);
    const auto in_memory = static_cast<std::size_t>(0.9 / std::max(trial.carver_fullness, 1e-3));
    round_size_ =
        std::clamp<std::size_t>(std::min(in_memory, on_disk / (trial.pile_bytes + 1)), 1, carver_.most_piles());
  }

  /// An epoch may take a few more.
  [[nodiscard]] std::size_t capsules() const { return divide_up(deal_->size(), run_size_); }
  [[nodiscard]] std::size_t round_size() const { return round_size_; }

  /// This and load() may each have a thread.
  void carve_epoch(std::size_t epoch, const std::stop_token& stop, FunctionRef<void(Pile)> emit) {
    // The first round is short, since nothing else can work meanwhile.
    for (std::size_t done = 0, runs = divide_up(round_size_, 2); done < deal_->size();) {
      const ExampleRun round{epoch, done, std::min(runs * run_size_, deal_->size() - done)};
      carve(round, run_size_, stop, emit);
      done += round.count;
      runs = round_size_;
    }
  }

  /// A pile that overfills its capsule is carved again, as several.
  void load(const Pile& pile, const std::stop_token& stop, FunctionRef<void(LoadedRun)> emit) {
    auto capsule = capsules_.borrow(stop);
    const double fullness = loader_.load(pile, *capsule);
    if (fullness <= 1) return emit({std::move(capsule), pile.run});
    capsule.reset();
    const std::size_t batches = divide_up(pile.run.count, deal_->batch_size());
    const std::size_t fewer = std::max(shortened(batches, fullness), divide_up(batches, carver_.most_piles() + 1));
    carve(pile.run, fewer * deal_->batch_size(), stop, [&, this](const Pile& part) { load(part, stop, emit); });
  }

 private:
  struct Trial {
    std::size_t batches = 0;
    double carver_fullness = 0;
    std::uint64_t pile_bytes = 0;
  };

  /// Examples share less as a run gets shorter, so it is cut by more than its excess.
  [[nodiscard]] std::size_t shortened(std::size_t batches, double fullness) const {
    if (batches > 1) return std::max<std::size_t>(scaled(batches, std::pow(0.85 / fullness, 2)), 1);
    throw Error{"the memory budget has no room for all that one batch hears",
                fmt::format("raise `Options::memory` to about {}, or lower `Options::batch_size` or the number of "
                            "neighbours",
                            format_size(scaled(context_->budget.bytes(), 1.2 * fullness)))};
  }

  static std::size_t scaled(std::size_t count, double factor) {
    return static_cast<std::size_t>(static_cast<double>(count) * factor);
  }

  /// It tries the last examples, which have the longest past if they are in order of time.
  Trial find_run_size(std::size_t most_batches) {
    const auto capsule = capsules_.borrow({});
    Trial best;
    for (std::size_t batches = deal_->size() == 0 ? 0 : 1; 8 * batches > 9 * best.batches;) {
      const std::size_t count = std::min(batches * deal_->batch_size(), deal_->size());
      const CarvedRound round =
          carver_.carve(*deal_, {0, deal_->size() - count, count}, batches * deal_->batch_size(), {});
      const double fullness =
          round.piles.empty() ? round.fullness : std::max(round.fullness, loader_.load(round.piles.front(), *capsule));
      if (fullness <= 1) best = {batches, round.fullness, round.piles.front().written.bytes};
      batches = fullness > 1 ? shortened(batches, fullness)
                             : std::min(scaled(batches, std::min(0.9 / fullness, 16.0)), most_batches);
    }
    return best;
  }

  /// In shorter rounds, or at last shorter runs, if the carver has no room for this.
  void carve(const ExampleRun& round, std::size_t run_size, const std::stop_token& stop, FunctionRef<void(Pile)> emit) {
    std::unique_lock lock{carving_};
    CarvedRound carved = carver_.carve(*deal_, round, run_size, stop);
    lock.unlock();
    for (Pile& pile : carved.piles) emit(std::move(pile));
    if (carved.fullness <= 1) return;
    const std::size_t batch = deal_->batch_size();
    const std::size_t step = round.count > run_size ? divide_up(round.count, run_size) / 2 * run_size
                                                    : shortened(divide_up(round.count, batch), carved.fullness) * batch;
    for (std::size_t done = 0; done < round.count; done += step)
      carve({round.epoch, round.first + done, std::min(step, round.count - done)}, std::min(step, run_size), stop,
            emit);
  }

  const Deal* deal_;
  Context* context_;
  std::size_t capsule_bytes_;
  std::mutex carving_;
  ListCarver carver_;
  PileLoader loader_;
  Pool<ListCapsule> capsules_;
  std::size_t run_size_ = 1;    // In examples.
  std::size_t round_size_ = 1;  // In runs.
};

}  // namespace capsule::detail
