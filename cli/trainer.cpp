// Chooses the device. All ranks make the same choice.
#include "trainer.hpp"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/machine.hpp>
#include <capsule/core/ranks.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/load/demand.hpp>

#include "console.hpp"

namespace cli {
namespace {

/// What keeps the first rank that cannot use its GPU from it. Nothing if all can.
std::optional<std::string> obstacle_to_gpus(const MachineArguments& machine, capsule::detail::Ranks& ranks) {
  const std::optional<std::string> own =
      cuda_support() != nullptr ? cuda_support()->why_not(machine, ranks) : "this capsule was built without CUDA";
  const std::vector<std::size_t> hindered = ranks.gather(own ? 1 : 0);
  const auto rank = static_cast<std::size_t>(std::ranges::find(hindered, 1U) - hindered.begin());
  if (rank == ranks.size()) return std::nullopt;
  const std::string obstacle = ranks.text_of(rank, own.value_or(""));
  return std::ranges::count(hindered, 0U) == 0 ? obstacle : fmt::format("on rank {}, {}", rank, obstacle);
}

/// A driver that was asked stays in memory. It is charged in coarse steps, so that cached plans keep matching.
void charge_for_driver(capsule::Options& options, std::size_t taken) {
  using namespace capsule::literals;
  if (options.memory != 0 && taken > 8_MiB)
    options.memory -= std::min(capsule::detail::round_up(taken, 256_MiB), options.memory - 1);
}

}  // namespace

Trainer start_trainer(const capsule::Graph& graph, TrainArguments arguments, capsule::detail::Ranks& ranks,
                      Console& console, const std::function<void(Trainer&)>& first_work) {
  MachineArguments& machine = arguments.machine;
  machine.options.monitor = console.monitor();
  const std::size_t cores = capsule::detail::usable_cores();
  if (!ranks.is_alone() && 2 * cores * ranks.on_machine() < std::thread::hardware_concurrency())
    console.note(
        fmt::format("mpirun has bound this rank to {} of the machine's cores; --bind-to none frees it", cores));
  const auto started = [&](Trainer trainer) {
    first_work(trainer);
    return trainer;
  };
  if (machine.device == "cpu") return started(make_cpu_trainer(graph, arguments));

  const std::size_t resident_before = capsule::detail::resident_bytes();
  std::optional<std::string> obstacle = obstacle_to_gpus(machine, ranks);
  try {
    if (!obstacle) return started(cuda_support()->make_trainer(graph, arguments, ranks, console));
  } catch (const capsule::detail::DeviceTooSmall& refusal) {
    if (machine.options.device_memory != 0) throw;  // The budget is at fault, and not the GPU.
    obstacle = fmt::format("the GPU is too full: this job needs {} of it, and {} can be had",
                           capsule::format_size(refusal.needed), capsule::format_size(refusal.limit));
  }
  if (machine.device == "cuda")
    throw capsule::Error{fmt::format("no GPU can be used: {}", *obstacle), "use --device cpu"};
  console.say(fmt::format("computing on the CPU: {}", *obstacle));
  charge_for_driver(machine.options,
                    capsule::detail::minus_or_zero(capsule::detail::resident_bytes(), resident_before));
  return started(make_cpu_trainer(graph, arguments));
}

}  // namespace cli
