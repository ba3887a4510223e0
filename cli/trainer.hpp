// A trainer on whichever device was chosen. Only nvcc can compile the GPU's.
#pragma once

#include <optional>
#include <string>

#include <capsule/core/ranks.hpp>
#include <capsule/train/trainer.hpp>

#include "choices.hpp"
#include "commands.hpp"

namespace cli {

struct Trainer : capsule::AnyTrainer {
  std::string device;
};

template <capsule::Device D>
Trainer trainer_on(const capsule::Graph& graph, const TrainArguments& arguments) {
  using Composed = capsule::OutOfCoreTrainer<capsule::StockModel, capsule::AnyMethod, D, NamedOptimizer>;
  return {Composed{graph, arguments.model, arguments.machine.options, method_named(arguments), {arguments.optimizer}},
          D::costs.shares_host_memory ? "cpu" : "cuda"};
}

#ifdef CAPSULE_COMMAND_HAS_CUDA
/// Nothing if this rank's GPU is to be used.
std::optional<std::string> why_not_cuda(const MachineArguments& machine, const capsule::detail::Ranks& ranks);
Trainer make_cuda_trainer(const capsule::Graph& graph, TrainArguments arguments, capsule::detail::Ranks& ranks,
                          Console& console);
#endif

}  // namespace cli
