// The first step of sampling: from some of a capsule's seeds to a batch's examples. Each end of an example claims its
// node, as an edge claims its source in the sampler, so examples may share nodes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/methods/capsule/sampling.hpp>

namespace capsule::detail {

/// The seeds at places [first, first + count) of a shuffle of a capsule's seeds [split_begin, split_begin + its size).
struct SeedRange {
  Permutation shuffle;
  std::size_t split_begin = 0;
  std::size_t first = 0;
  std::size_t count = 0;
  std::uint32_t trained = 0;    // How many training seeds the capsule has, if these are of them.
  Permutation swaps = shuffle;  // See ExampleShape::swapped_ends.
  bool opens_visit = true;      // These are the first of the capsule that this rank takes.
};

/// What a functor needs to draw one batch's examples.
struct Draw {
  CapsuleView capsule;
  ExampleShape shape;
  SeedRange seeds;
  Random random;
  std::uint32_t* ends;
  std::int32_t* labels;
  std::uint32_t* row_of;

  /// Among the capsule's seeds.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::size_t place_of(std::size_t example) const {
    return seeds.split_begin + (shape.in_order ? seeds.first + example : seeds.shuffle(seeds.first + example));
  }
  [[nodiscard]] CAPSULE_HOST_DEVICE Random random_for(std::size_t place) const {
    return random[capsule.nodes[capsule.seeds[place]]];
  }
  /// `end` counts over the whole batch.
  CAPSULE_HOST_DEVICE void claim(std::size_t end, std::uint32_t local) const {
    ends[end] = local;
    atomic_min(row_of + local, sampling::claimed + static_cast<std::uint32_t>(end));
  }
};

struct TakeAsPlanned {
  Draw draw;

  CAPSULE_HOST_DEVICE void operator()(std::size_t example) const {
    const ExampleShape& shape = draw.shape;
    const Matrix<const std::int32_t> records{draw.capsule.labels, 0, shape.record_words()};
    const std::size_t own = draw.place_of(example);
    for (std::size_t word = 0; word < shape.label_words; ++word)
      draw.labels[example * shape.label_words + word] = records(own, word);
    draw.claim(example * shape.ends, draw.capsule.seeds[own]);
    for (std::size_t end = 1; end < shape.ends; ++end) {
      const bool is_own = end + shape.swapped_ends < shape.ends;
      const std::size_t giver = is_own ? own : draw.seeds.swaps((own + end) % draw.seeds.trained);
      draw.claim(example * shape.ends + end, static_cast<std::uint32_t>(records(giver, shape.label_words + end - 1)));
    }
  }
};

/// It takes the examples as the plan has them. A kind that draws anything at random has a Drawer of its own.
template <Device D>
class Drawer {
 public:
  virtual ~Drawer() = default;

  /// Fills the labels and claims the ends. What it returns holds until the next call.
  virtual sampling::HiddenEdges draw(D& device, const Draw& draw) {
    device.for_each(draw.seeds.count, TakeAsPlanned{draw});
    return {};
  }
};

template <Device D>
using MakeDrawer = std::function<std::unique_ptr<Drawer<D>>(D&, std::size_t capsule_nodes)>;

}  // namespace capsule::detail
