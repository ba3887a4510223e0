// From names on the command line to the library's types. Whatever is chosen, there is one trainer type.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include <capsule/nn/optim/ag2m.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/presets.hpp>

#include "commands.hpp"
#include "trainer.hpp"

namespace cli {

struct NamedOptimizer {
  static constexpr std::size_t state_per_parameter = capsule::Adam::state_per_parameter;
  std::string name;

  [[nodiscard]] bool is_ag2m() const { return name.ends_with("ag2m"); }
  [[nodiscard]] std::size_t scratch_size(std::size_t size) const {
    return is_ag2m() ? capsule::Ag2m::scratch_size(size) : 0;
  }

  template <capsule::Device D, class T>
  void step(D& device, const capsule::Step<T>& step) const {
    if (is_ag2m()) return capsule::Ag2m{}.step(device, step);
    name == "sgd"     ? capsule::Sgd{}.step(device, step)
    : name == "adamw" ? capsule::AdamW{}.step(device, step)
                      : capsule::Adam{}.step(device, step);
  }
};

inline capsule::AnyCapsules policies_named(const TrainArguments& arguments) {
  // Where there are subdomains, --partitioner cuts those.
  capsule::AnyCapsules method{partitioner_named(
      arguments.machine.options.decomposition.subdomains == 0 ? arguments.partitioner : PartitionerArguments{})};
  if (arguments.pruner == "unbiased") method.pruner = capsule::UnbiasedPruner{};
  if (arguments.pruner == "degree") method.pruner = capsule::DegreePruner{};
  if (arguments.pruner == "random") method.pruner = capsule::RandomPruner{};
  if (arguments.pruner == "none") method.pruner = capsule::NoPruner{};
  if (arguments.order == "greedy") method.order = capsule::GreedyOrder{};
  if (arguments.order == "sequential") method.order = capsule::SequentialOrder{};
  if (arguments.order == "random") method.order = capsule::RandomOrder{arguments.machine.options.seed};
  return method;
}

inline capsule::AnyMethod method_named(const TrainArguments& arguments) {
  using namespace capsule;  // NOLINT(google-build-using-namespace)
  AnyCapsules policies = policies_named(arguments);
  const auto placement =
      static_cast<Placement>(std::ranges::find(placement_names, arguments.placement) - placement_names.begin());
  if (arguments.method == "cluster") return Clusters<AnyPartitioner>{policies.partitioner, arguments.model.lifting()};
  if (arguments.method == "exact") return Exact<AnyPartitioner>{policies.partitioner, placement};
  if (arguments.method != "delayed") return policies;
  return Delayed<AnyPartitioner, AnyLoadOrder>{
      policies.partitioner, policies.order, placement, {arguments.step == "part", arguments.separate_labelled}};
}

template <capsule::Device D>
Trainer trainer_on(const capsule::Graph& graph, const TrainArguments& arguments) {
  using Composed = capsule::OutOfCoreTrainer<capsule::StockModel, capsule::AnyMethod, D, NamedOptimizer>;
  return {Composed{graph, arguments.model, arguments.machine.options, method_named(arguments), {arguments.optimizer}},
          D::costs.shares_host_memory ? "cpu" : "cuda"};
}

}  // namespace cli
