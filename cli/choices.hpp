// From names on the command line to the library's types. Whatever is chosen, there is one trainer type.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <capsule/nn/optim/ag2m.hpp>
#include <capsule/nn/optim/optimizers.hpp>
#include <capsule/nn/optim/schedules.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/presets.hpp>
#include <capsule/storage/backends.hpp>

#ifdef CAPSULE_HAS_URING
#include <capsule/storage/uring.hpp>
#endif

#include "commands.hpp"

namespace cli {

inline bool is_on_cells(const capsule::StockModel& model) { return model.lifting().lift != nullptr; }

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

/// It spans `epochs`, which may be known only once the run is planned. Empty for a constant rate.
inline capsule::RateSchedule schedule_named(const TrainArguments& arguments, const std::size_t* epochs) {
  if (arguments.schedule == "constant" && arguments.warmup == 0) return {};
  return capsule::warm_up(arguments.warmup,
                          [name = arguments.schedule, warmup = arguments.warmup, epochs](double done) {
                            const double span = std::max(static_cast<double>(*epochs) - warmup, 1e-9);
                            return name == "cosine"   ? capsule::cosine_decay(span)(done)
                                   : name == "linear" ? capsule::linear_decay(span)(done)
                                   : name == "step"   ? capsule::step_decay(span / 3, 0.1)(done)
                                                      : 1;
                          });
}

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

inline capsule::AnyStorage storage_named(std::string_view name) {
  if (name == "mmap") return capsule::MmapStorage{};
  if (name == "pread") return capsule::PreadStorage{};
#ifdef CAPSULE_HAS_URING
  return capsule::UringStorage{};
#else
  if (name == "auto") return capsule::PreadStorage{};
  throw capsule::Error{"this capsule was built without liburing",
                       "use --storage pread, or install liburing and build again"};
#endif
}

}  // namespace cli
