// The command's only part that nvcc compiles.
#include <optional>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/device/cuda.cuh>

#include "choices.hpp"
#include "launch.hpp"
#include "trainer.hpp"

#if defined(CAPSULE_HAS_MPI) && __has_include(<nccl.h>)
#define CAPSULE_COMMAND_HAS_NCCL
#include <capsule/device/nccl.cuh>
#endif

namespace cli {
namespace {

std::size_t ranks_on_this_gpu(capsule::detail::Ranks& ranks) {
  int ordinal = 0;
  cudaDeviceProp properties{};
  CAPSULE_CUDA(cudaGetDevice, &ordinal);
  CAPSULE_CUDA(cudaGetDeviceProperties, &properties, ordinal);
  const std::size_t own = capsule::detail::hash(std::as_bytes(std::span{properties.uuid.bytes})) >> 16U;
  const std::vector<std::size_t> all = ranks.gather(own);
  return static_cast<std::size_t>(std::count(all.begin(), all.end(), own));
}

/// False unless every rank can.
bool join_by_nccl([[maybe_unused]] capsule::Options& options, capsule::detail::Ranks& ranks,
                  [[maybe_unused]] bool has_own_gpu) {
#ifdef CAPSULE_COMMAND_HAS_NCCL
  try {
    if (has_own_gpu) capsule::detail::NcclLibrary::get();
  } catch (const capsule::Error&) {
    has_own_gpu = false;
  }
  if (!ranks.all(has_own_gpu)) return false;
  options.communicator = capsule::Nccl{mpi_world()};
  return true;
#else
  return ranks.all(false);
#endif
}

std::optional<std::string> why_not_cuda(const MachineArguments& machine, const capsule::detail::Ranks& ranks) {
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
  if (int count = 0; !ranks.is_alone() && cudaGetDeviceCount(&count) == cudaSuccess && count != 0) {
    const cudaError_t status = cudaSetDevice(static_cast<int>(ranks.place_on_machine()) % count);
    if (status != cudaSuccess) return capsule::detail::obstacle_of(status);
  }
  if (auto obstacle = capsule::why_no_cuda()) return obstacle;
  const std::size_t room = capsule::detail::CudaDriver::free_bytes();
  if (options.device_memory <= room) return std::nullopt;
  if (machine.has_earlier_device_memory) {  // A run should not move to the CPU halfway, unasked.
    throw capsule::Error{fmt::format("this run chose a device memory budget of {}, and the GPU now has room for {}",
                                     capsule::format_size(options.device_memory), capsule::format_size(room)),
                         "free the GPU, or give a smaller --device-memory, or --device cpu"};
  }
  if (machine.device != "auto") return std::nullopt;  // The trainer refuses it, and names the budget that would do.
  return fmt::format("the GPU has room for {}, which is less than the --device-memory of {}",
                     capsule::format_size(room), capsule::format_size(options.device_memory));
}

Trainer make_cuda_trainer(const capsule::Graph& graph, TrainArguments arguments, capsule::detail::Ranks& ranks,
                          Console& console) {
  capsule::Options& options = arguments.machine.options;
  const std::size_t sharers = ranks.is_alone() ? 1 : ranks_on_this_gpu(ranks);
  if (!ranks.all(sharers == 1) && options.device_memory == 0)
    throw capsule::Error{"some ranks share a GPU, and each would take most of it",
                         "start one rank for each GPU, or give --device-memory"};
  if (!ranks.is_alone() && arguments.machine.nccl && !join_by_nccl(options, ranks, sharers == 1))
    console.note("gradients are summed through the host: NCCL is not installed everywhere, or ranks share a GPU");
  // A failure ends all speech between the ranks, and they may yet go on together on the CPU. So main() tells of it.
  options.communicator.fail = [](std::string_view /*cause*/) {};
  return trainer_on<capsule::Cuda>(graph, arguments);
}

}  // namespace

const CudaSupport* cuda_support() {
  static constexpr CudaSupport support{why_not_cuda, make_cuda_trainer};
  return &support;
}

}  // namespace cli
