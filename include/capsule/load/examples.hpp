// Where a batch's examples are not simply its seeds: drawn so that the classes are balanced, or pairs for link
// prediction. Such examples may share nodes, so each claims its nodes, as an edge claims its source in the sampler.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/load/sampling.hpp>

namespace capsule::detail::sampling {

struct DrawExamples {
  CapsuleView capsule;
  Permutation shuffle;
  std::size_t first;
  std::uint32_t seeds;  // How many the capsule has for training.
  Random random;
  const float* acceptance;  // For each class; or null, for pairs.
  std::uint32_t* nodes;
  std::int32_t* labels;
  std::uint32_t* row_of;
  std::uint32_t* partner_of;

  CAPSULE_HOST_DEVICE void operator()(std::size_t example) const {
    const std::uint32_t seed = capsule.seeds[shuffle(first + example)];
    const Random draws = random[capsule.nodes[seed]];
    acceptance != nullptr ? draw_balanced(example, draws) : draw_pair(example, seed, draws);
  }

  // By rejection. It takes about as many tries as the classes are uneven, and needs no list of each class.
  CAPSULE_HOST_DEVICE void draw_balanced(std::size_t example, Random draws) const {
    std::uint32_t drawn = 0;
    for (std::uint32_t tries = 0; tries < 1U << 20U; ++tries) {
      drawn = draws[tries].below(seeds);
      if (draws[tries][0].uniform() < acceptance[capsule.labels[drawn]]) break;
    }
    labels[example] = capsule.labels[drawn];
    claim(example, capsule.seeds[drawn]);
  }

  /// The seed, one of its neighbours, and a stranger. The label is 0 if pruning has left it no neighbour.
  CAPSULE_HOST_DEVICE void draw_pair(std::size_t example, std::uint32_t seed, Random draws) const {
    const std::uint32_t degree = capsule.kept_degree(seed);
    const std::uint32_t partner = degree == 0 ? seed : capsule.sources[capsule.offsets[seed] + draws[0].below(degree)];
    if (partner != seed) partner_of[seed] = partner;
    labels[example] = partner != seed ? 1 : 0;
    claim(3 * example, seed);
    claim(3 * example + 1, partner);
    claim(3 * example + 2, capsule.seeds[draws[1].below(seeds)]);
  }

  CAPSULE_HOST_DEVICE void claim(std::size_t place, std::uint32_t local) const {
    nodes[place] = local;
    atomic_min(row_of + local, claimed + static_cast<std::uint32_t>(place));
  }
};

struct ForgetPartners {
  const std::uint32_t* local_of;
  std::uint32_t* partner_of;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const { partner_of[local_of[row]] = absent; }
};

}  // namespace capsule::detail::sampling
