// Draws links on the device: for each seed, one of its neighbours and a negative. The edge to that neighbour is hidden
// from the batch's messages.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/methods/capsule/drawer.hpp>
#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/plan/sides.hpp>

namespace capsule::detail {

struct DrawLink {
  Draw draw;
  std::uint32_t* partner_of;

  /// The label is 0 if pruning has left the seed no neighbour.
  CAPSULE_HOST_DEVICE void operator()(std::size_t example) const {
    const std::size_t place = draw.place_of(example);
    const Random draws = draw.random_for(place);
    const std::uint32_t seed = draw.capsule.seeds[place];
    const std::uint32_t partner = neighbour_of(seed, draws[0]);
    if (partner != seed) partner_of[seed] = partner;
    draw.labels[example] = partner != seed ? 1 : 0;
    draw.claim(3 * example, seed);
    draw.claim(3 * example + 1, partner);
    draw.claim(3 * example + 2, negative_for(draw.capsule.labels[place], draws[1]));
  }

  /// Of the other side, if there are sides. Where the seeds are all of one, their neighbours are of the other.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t negative_for(std::int32_t side, Random draws) const {
    constexpr std::uint32_t most_tries = 64;
    for (std::uint32_t tries = 0; tries < most_tries; ++tries) {
      const std::uint32_t place = draws[tries].below(draw.seeds.trained);
      if (side == no_side || draw.capsule.labels[place] != side) return draw.capsule.seeds[place];
    }
    return neighbour_of(draw.capsule.seeds[draws[0].below(draw.seeds.trained)], draws[most_tries]);
  }

  /// Itself, if it has none.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t neighbour_of(std::uint32_t local, Random draws) const {
    const std::uint32_t degree = draw.capsule.kept_degree(local);
    return degree == 0 ? local : draw.capsule.sources[draw.capsule.offsets[local] + draws.below(degree)];
  }
};

struct ForgetPartners {
  Draw draw;
  std::uint32_t* partner_of;

  CAPSULE_HOST_DEVICE void operator()(std::size_t example) const {
    partner_of[draw.capsule.seeds[draw.place_of(example)]] = sampling::absent;
  }
};

template <Device D>
class LinkDrawer final : public Drawer<D> {
 public:
  LinkDrawer(D& device, const TaskSetup& /*task*/, std::size_t capsule_nodes)
      : partner_of_{device.template allocate<std::uint32_t>(capsule_nodes)} {}

  sampling::HiddenEdges draw(D& device, const Draw& draw) override {
    if (const std::optional<Draw> before = std::exchange(latest_, draw); before && !draw.seeds.opens_visit) {
      device.for_each(before->seeds.count, ForgetPartners{*before, partner_of_.data()});
    } else {
      device.for_each(partner_of_.size(), Fill<std::uint32_t>{partner_of_.data(), sampling::absent});
    }
    device.for_each(draw.seeds.count, DrawLink{draw, partner_of_.data()});
    return {partner_of_.data()};
  }

 private:
  Buffer<std::uint32_t> partner_of_;
  std::optional<Draw> latest_;
};

}  // namespace capsule::detail
