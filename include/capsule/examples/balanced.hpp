// Examples that are drawn so that all classes are as frequent: one of the classes that the capsule has, and then one of
// its seeds.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/infer/scored_examples.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/methods/capsule/drawer.hpp>
#include <capsule/methods/capsule/sampling.hpp>

namespace capsule::detail {

template <std::derived_from<ScoredExamples> Base>
class Balanced final : public Base {
 public:
  explicit Balanced(const TaskSetup& setup) : Base{setup} {
    this->shape.shares_nodes = true;
    this->traits.needs_capsules = {"takes every training example, and so cannot draw classes evenly",
                                   "use `Options::class_weights`"};
  }

  void describe(std::map<std::string, std::string>& settings) const override { settings["balancing"] = "batches"; }

  [[nodiscard]] std::size_t drawing_bytes(std::size_t capsule_nodes, DeviceCosts costs) const override {
    return Arena::charge(4 * (this->task->width + 1)) + Arena::charge(4 * capsule_nodes) +
           capsule_nodes * costs.bytes_per_index;
  }
};

struct DrawBalanced {
  Draw draw;
  std::uint32_t classes;
  const std::uint32_t* offsets;  // These two have the seeds by class, as Device::group gives them.
  const std::uint32_t* order;

  CAPSULE_HOST_DEVICE void operator()(std::size_t example) const {
    const Random draws = draw.random_for(draw.place_of(example));
    for (std::uint32_t tries = 0;; ++tries) {
      const std::uint32_t label = draws[tries].below(classes);
      const std::uint32_t size = offsets[label + 1] - offsets[label];
      if (size == 0) continue;
      draw.labels[example] = static_cast<std::int32_t>(label);
      return draw.claim(example, draw.capsule.seeds[order[offsets[label] + draws[tries][0].below(size)]]);
    }
  }
};

template <Device D>
class BalancedDrawer final : public Drawer<D> {
 public:
  BalancedDrawer(D& device, const TaskSetup& task, std::size_t capsule_nodes)
      : offsets_{device.template allocate<std::uint32_t>(task.width + 1)},
        order_{device.template allocate<std::uint32_t>(capsule_nodes)} {}

  sampling::HiddenEdges draw(D& device, const Draw& draw) override {
    const auto classes = static_cast<std::uint32_t>(offsets_.size() - 1);
    if (draw.seeds.opens_visit) {
      device.group(reinterpret_cast<const std::uint32_t*>(draw.capsule.labels), draw.seeds.trained, classes,
                   offsets_.data(), order_.data());
    }
    device.for_each(draw.seeds.count, DrawBalanced{draw, classes, offsets_.data(), order_.data()});
    return {};
  }

 private:
  Buffer<std::uint32_t> offsets_;
  Buffer<std::uint32_t> order_;
};

}  // namespace capsule::detail
