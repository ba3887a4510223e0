// From names on the command line to the library's types. Whatever is chosen, there is one trainer type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include <capsule/nn/layers.hpp>
#include <capsule/nn/optimizers.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/backends.hpp>

#ifdef CAPSULE_HAS_URING
#include <capsule/storage/uring.hpp>
#endif

#include "commands.hpp"

namespace cli {

struct NamedModel {
  ModelArguments shape;
  std::size_t classes = 0;

  [[nodiscard]] capsule::Value forward(capsule::Value x) const {
    return shape.name == "gcn" ? stack<capsule::GcnConv>(x) : stack<capsule::SageConv>(x);
  }

 private:
  template <class Conv>
  [[nodiscard]] capsule::Value stack(capsule::Value x) const {
    return capsule::Stack<Conv>{shape.layers, shape.hidden, classes, shape.dropout}.forward(x);
  }
};

struct NamedOptimizer {
  static constexpr std::size_t state_per_parameter = capsule::Adam::state_per_parameter;
  bool sgd = false;

  template <capsule::Device D, class T>
  void step(D& device, const capsule::Step<T>& step) const {
    sgd ? capsule::Sgd{}.step(device, step) : capsule::Adam{}.step(device, step);
  }
};

inline capsule::AnyCapsules method_named(const TrainArguments& arguments) {
  capsule::AnyCapsules method;
  if (arguments.partitioner == "hash") method.partitioner = capsule::HashPartitioner{};
  if (arguments.pruner == "unbiased") method.pruner = capsule::UnbiasedPruner{};
  if (arguments.pruner == "degree") method.pruner = capsule::DegreePruner{};
  if (arguments.pruner == "random") method.pruner = capsule::RandomPruner{};
  if (arguments.pruner == "none") method.pruner = capsule::NoPruner{};
  if (arguments.order == "greedy") method.order = capsule::GreedyOrder{};
  if (arguments.order == "sequential") method.order = capsule::SequentialOrder{};
  if (arguments.order == "random") method.order = capsule::RandomOrder{arguments.machine.options.seed};
  return method;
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
