// Examples that the caller lists, in place of a store's splits: seeds, pairs, or any tuples of nodes. All of them are
// for training, and an example's label is its number.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/load/examples.hpp>
#include <capsule/methods/example_list.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/hash.hpp>

namespace capsule::detail {

/// `Base` is Examples for a loader, and ScoredExamples for a trainer.
template <std::derived_from<Examples> Base>
class Listed : public Base {
 public:
  template <class... BaseArguments>
  explicit Listed(ExampleList list, const BaseArguments&... arguments) : Base{arguments...}, list_{list} {
    // Without the type, nvcc drops the designators where the left side is dependent.
    this->shape = ExampleShape{.listed_ends = list.arity,
                               .ends = list.arity,
                               .swapped_ends = list.negatives,
                               .shares_nodes = true,
                               .whole_batches = true,
                               .in_order = list.in_order};
  }

  [[nodiscard]] std::size_t count(const Graph& /*graph*/, Split split) const override {
    return split == Split::train ? list_.size() : 0;
  }
  void list(const Graph& /*graph*/, Split /*split*/, std::span<Seed> seeds, Context& /*context*/) const override {
    for (std::size_t example = 0; example < seeds.size(); ++example) seeds[example].node = list_[example].front();
  }
  [[nodiscard]] std::span<const NodeId> ends_of(const Seed& seed) const override { return list_[seed.example]; }
  [[nodiscard]] std::int32_t label_of(const Seed& seed) const override {
    return static_cast<std::int32_t>(seed.example);
  }
  [[nodiscard]] std::uint64_t fingerprint() const override { return hash(std::as_bytes(list_.nodes), list_.arity); }
  [[nodiscard]] std::size_t most_in_capsule(const Graph& graph, std::size_t nodes, bool /*has_room*/) const override {
    return nodes >= graph.nodes() ? unlimited : nodes / 2 / list_.arity;
  }

 private:
  ExampleList list_;
};

}  // namespace capsule::detail
