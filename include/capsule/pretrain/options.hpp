// The options of pretrain() and adapt(). docs/pretraining.md says what each does.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

#include <capsule/core/monitor.hpp>

namespace capsule {

/// The first four and the last two are as in Options.
struct PretrainOptions {
  std::size_t memory = 0;
  bool whole_process = false;
  std::size_t threads = 0;
  std::filesystem::path cache{};

  std::size_t hidden = 256;
  std::size_t pairs = 10;    ///< Across domains, and as many within them.
  std::size_t epochs = 500;  ///< With zero, the encoder stays untrained.
  std::size_t patience = 50;
  float learning_rate = 1e-4F;
  float weight_decay = 1e-4F;

  std::uint64_t seed = 0;
  Monitor monitor{};
};

struct AdaptOptions {
  std::size_t memory = 0;
  bool whole_process = false;
  std::size_t threads = 0;
  std::filesystem::path cache{};

  std::size_t shots = 5;  ///< Nodes of each class, drawn from all that have a label, whatever their split.
  std::size_t draws = 1;  ///< More than one only shows how the scores vary.
  std::size_t steps = 400;
  std::size_t patience = 50;
  float learning_rate = 1e-3F;

  std::uint64_t seed = 0;
  Monitor monitor{};
};

namespace detail {

/// `to`, with the six options that these share with Options.
template <class To, class From>
To with_shared_options(To to, const From& from) {
  to.memory = from.memory;
  to.whole_process = from.whole_process;
  to.threads = from.threads;
  to.cache = from.cache;
  to.seed = from.seed;
  to.monitor = from.monitor;
  return to;
}

}  // namespace detail
}  // namespace capsule
