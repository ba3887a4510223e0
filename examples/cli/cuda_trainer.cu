// The command's only part that nvcc compiles.
#include <memory>
#include <optional>
#include <string>

#include <fmt/core.h>

#include <capsule/device/cuda.cuh>

#include "any_trainer.hpp"

namespace cli {

std::optional<std::string> why_not_cuda(const MachineArguments& machine) {
  // Budgets come first, because merely asking for a GPU takes memory. One that CUDA would half fill suits the CPU.
  constexpr capsule::detail::DeviceCosts costs = capsule::Cuda::costs;
  const capsule::Options& options = machine.options;
  if (machine.device == "auto") {
    if (capsule::detail::Budget{options.memory, true}.bytes() < 2 * costs.runtime_bytes) {
      return fmt::format("a GPU is chosen only with a --memory of {} or more",
                         capsule::format_size(2 * costs.runtime_bytes));
    }
    if (options.device_memory != 0 && options.device_memory < 2 * costs.fixed_bytes) {
      return fmt::format("a GPU is chosen only with a --device-memory of {} or more",
                         capsule::format_size(2 * costs.fixed_bytes));
    }
  }
  return capsule::why_no_cuda();
}

std::unique_ptr<AnyTrainer> make_cuda_trainer(const capsule::Graph& graph, const TrainArguments& arguments) {
  return std::make_unique<TrainerOn<capsule::Cuda>>(graph, arguments);
}

}  // namespace cli
