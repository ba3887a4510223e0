// Ranks as threads of one process.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <capsule/core/communicator.hpp>

#include "support/errors.hpp"

namespace capsule::test {

class ThreadRanks {
 public:
  struct Room {
    explicit Room(std::size_t ranks) : offers(ranks) {}

    std::mutex mutex;
    std::condition_variable changed;
    std::vector<std::vector<std::byte>> offers;
    std::vector<std::vector<std::byte>> last_offers;  // Of the latest call that all have joined.
    std::size_t arrivals = 0;
    std::optional<std::pair<std::size_t, std::string>> failure;
  };

  ThreadRanks(Room& room, std::size_t rank) : room_{&room}, rank_{rank}, size_{room.offers.size()} {}

  [[nodiscard]] std::size_t rank() const { return rank_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  template <class T>
  void sum(std::span<T> values) const {
    const auto offers = exchange(std::as_bytes(values));
    std::ranges::fill(values, 0);
    for (const std::vector<std::byte>& offer : offers) {
      std::transform(values.begin(), values.end(), reinterpret_cast<const T*>(offer.data()), values.begin(),
                     std::plus{});
    }
  }

  void broadcast(std::span<std::byte> bytes, std::size_t from) const {
    std::ranges::copy(exchange(bytes).at(from), bytes.begin());
  }

  void fail(std::string_view cause) const {
    const std::scoped_lock lock{room_->mutex};
    if (!room_->failure) room_->failure.emplace(rank_, cause);
    room_->changed.notify_all();
  }

 private:
  [[nodiscard]] std::vector<std::vector<std::byte>> exchange(std::span<const std::byte> own) const {
    Room& room = *room_;
    std::unique_lock lock{room.mutex};
    room.offers[rank_].assign(own.begin(), own.end());
    const std::size_t full = (room.arrivals / size_ + 1) * size_;
    if (!room.failure && ++room.arrivals == full) {
      room.last_offers = room.offers;
      room.changed.notify_all();
    }
    room.changed.wait(lock, [&] { return room.arrivals >= full || room.failure; });
    if (room.failure && room.arrivals < full) throw RankFailed{room.failure->first, room.failure->second};
    if (std::ranges::any_of(room.last_offers, [&](const auto& offer) { return offer.size() != own.size(); }))
      throw Error{"the ranks are in different calls", "make the same on all"};
    return room.last_offers;
  }

  Room* room_;
  std::size_t rank_;
  std::size_t size_;
};

/// The message of the Error that each rank ends with, or "".
inline std::vector<std::string> on_ranks(std::size_t count, const std::function<void(const ThreadRanks&)>& work) {
  ThreadRanks::Room room{count};
  std::vector<std::string> errors(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::size_t rank = 0; rank < count; ++rank)
    threads.emplace_back([&, rank] { errors[rank] = error_of([&] { work({room, rank}); }); });
  threads.clear();
  return errors;
}

}  // namespace capsule::test
