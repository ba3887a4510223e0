// Where a batch's examples are not simply its seeds: drawn so that the classes are balanced, pairs for link
// prediction, or the caller's own. Such examples may share nodes, so each claims its nodes, as an edge claims its
// source in the sampler.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/methods/capsule/sampling.hpp>
#include <capsule/plan/sides.hpp>

namespace capsule::detail::sampling {

struct Claims {
  std::uint32_t* nodes;
  std::uint32_t* row_of;

  CAPSULE_HOST_DEVICE void operator()(std::size_t place, std::uint32_t local) const {
    nodes[place] = local;
    atomic_min(row_of + local, claimed + static_cast<std::uint32_t>(place));
  }
};

/// See Chosen. The batch's labels are the examples' numbers.
struct TakeChosen {
  CapsuleView capsule;
  Permutation shuffle;
  Permutation swaps;
  std::size_t first;
  std::size_t examples;  // In the capsule.
  std::size_t arity;
  std::size_t negatives;
  bool in_order;
  Claims claim;
  std::int32_t* numbers;

  CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
    const std::size_t own = in_order ? first + i : shuffle(first + i);
    numbers[i] = capsule.labels[own * arity];
    claim(i * arity, capsule.seeds[own]);
    for (std::size_t place = 1; place < arity; ++place) {
      const std::size_t giver = place + negatives < arity ? own : swaps((own + place) % examples);
      claim(i * arity + place, static_cast<std::uint32_t>(capsule.labels[giver * arity + place]));
    }
  }
};

/// A capsule's training seeds by class, as Device::group gives them.
struct SeedsByClass {
  std::uint32_t classes;  // Zero: pairs are drawn.
  const std::uint32_t* offsets;
  const std::uint32_t* order;
};

struct DrawExamples {
  CapsuleView capsule;
  Permutation shuffle;
  std::size_t first;
  std::uint32_t seeds;  // How many the capsule has for training.
  Random random;
  SeedsByClass by_class;
  Claims claim;
  std::int32_t* labels;
  std::uint32_t* partner_of;

  CAPSULE_HOST_DEVICE void operator()(std::size_t example) const {
    const auto place = static_cast<std::uint32_t>(shuffle(first + example));
    const Random draws = random[capsule.nodes[capsule.seeds[place]]];
    by_class.classes != 0 ? draw_balanced(example, draws) : draw_pair(example, place, draws);
  }

  /// One of the classes that the capsule has, and then one of its seeds.
  CAPSULE_HOST_DEVICE void draw_balanced(std::size_t example, Random draws) const {
    for (std::uint32_t tries = 0;; ++tries) {
      const std::uint32_t label = draws[tries].below(by_class.classes);
      const std::uint32_t size = by_class.offsets[label + 1] - by_class.offsets[label];
      if (size == 0) continue;
      labels[example] = static_cast<std::int32_t>(label);
      return claim(example, capsule.seeds[by_class.order[by_class.offsets[label] + draws[tries][0].below(size)]]);
    }
  }

  /// The seed, one of its neighbours, and a negative. The label is 0 if pruning has left it no neighbour.
  CAPSULE_HOST_DEVICE void draw_pair(std::size_t example, std::uint32_t place, Random draws) const {
    const std::uint32_t seed = capsule.seeds[place];
    const std::uint32_t partner = neighbour_of(seed, draws[0]);
    if (partner != seed) partner_of[seed] = partner;
    labels[example] = partner != seed ? 1 : 0;
    claim(3 * example, seed);
    claim(3 * example + 1, partner);
    claim(3 * example + 2, negative_to(capsule.labels[place], draws[1]));
  }

  /// Of the other side, if there are sides. Where the seeds are all of one, their neighbours are of the other.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t negative_to(std::int32_t side, Random draws) const {
    constexpr std::uint32_t most_tries = 64;
    for (std::uint32_t tries = 0; tries < most_tries; ++tries) {
      const std::uint32_t place = draws[tries].below(seeds);
      if (side == no_side || capsule.labels[place] != side) return capsule.seeds[place];
    }
    return neighbour_of(capsule.seeds[draws[0].below(seeds)], draws[most_tries]);
  }

  /// Itself, if it has none.
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t neighbour_of(std::uint32_t local, Random draws) const {
    const std::uint32_t degree = capsule.kept_degree(local);
    return degree == 0 ? local : capsule.sources[capsule.offsets[local] + draws.below(degree)];
  }
};

struct ForgetPartners {
  const std::uint32_t* local_of;
  std::uint32_t* partner_of;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const { partner_of[local_of[row]] = absent; }
};

}  // namespace capsule::detail::sampling
