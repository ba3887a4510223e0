// The rows of a space of edges. They are listed once for a batch, and serve every operation on them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/type_table.hpp>

namespace capsule::detail {

/// The edges into one level, a row each, in order of target. Their targets are nodes, or else ports.
template <class T>
struct EdgeRows {
  std::uint32_t* offsets;
  std::uint32_t* sources;
  std::uint32_t* targets;
  std::uint32_t* numbers;  // 0, 1, 2, ..., as the columns of a sparse matrix over the edges.
  std::uint32_t* keys;     // For dropout: they depend on the two nodes alone.
  T* counts;               // How many edges each stands for. Zero hides one.
  T* weights;
  std::size_t size;
  const std::uint32_t* origins;  // Each one's place in the batch's Relation. Null: they are in its order.

  /// An added self loop is its target's last edge.
  [[nodiscard]] CAPSULE_HOST_DEVICE bool is_last(std::size_t edge) const {
    return edge + 1 == offsets[targets[edge] + 1];
  }

  [[nodiscard]] SparseRows<T> by_target(const std::uint32_t* columns, const T* entries) const {
    return {offsets, offsets + 1, columns, entries, size};
  }
};

/// The port by which an edge reaches its target.
struct PortOfEdge {
  TypeView types;
  Matrix<const float> stored;
  std::uint32_t* ports;  // Null: none is wanted.

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t relation(std::uint32_t edge) const {
    return static_cast<std::uint32_t>(stored(edge, typed_edge::relation));
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t of(std::size_t target, std::uint32_t edge) const {
    return static_cast<std::uint32_t>(target) * types.ports + types.port_of[relation(edge)];
  }

  CAPSULE_HOST_DEVICE void operator()(std::size_t target, std::uint32_t first, std::uint32_t last) const {
    for (std::uint32_t edge = first; edge < last; ++edge) ports[edge] = of(target, edge);
  }
};

/// From a relation to its rows.
template <class T>
struct ListEdges {
  const std::uint32_t* offsets;
  const std::uint32_t* sources;
  const float* counts;  // Either may be null, for all ones.
  const float* weights;
  const NodeId* target_nodes;
  const NodeId* source_nodes;
  bool hides_loops;
  bool adds_loops;
  bool has_keys;
  EdgeRows<T> out;
  PortOfEdge typed;
  std::uint32_t* relations;  // Null: none is wanted.

  /// Some of a target's own edges.
  CAPSULE_HOST_DEVICE void operator()(std::size_t target, std::uint32_t first, std::uint32_t last) const {
    const Random keys = Random{}[target_nodes[target]];
    for (std::uint32_t place = first; place < last; ++place) {
      const std::uint32_t edge = out.origins == nullptr ? place : out.origins[place];
      const bool is_hidden = hides_loops && source_nodes[sources[edge]] == target_nodes[target];
      const float count = counts == nullptr ? 1 : counts[edge];
      const std::uint32_t row =
          add(place, target, sources[edge], keys, is_hidden ? 0 : count, weights == nullptr ? 1 : weights[edge]);
      if (typed.ports != nullptr) typed.ports[row] = typed.of(target, edge);
      if (relations != nullptr) relations[row] = typed.relation(edge);
    }
  }

  /// The end of its list.
  CAPSULE_HOST_DEVICE void operator()(std::size_t target) const {
    const auto own = static_cast<std::uint32_t>(target);
    const std::uint32_t end = offsets[target + 1];
    if (adds_loops) add(end, target, own, Random{}[target_nodes[target]], 1, 1);
    if (adds_loops && relations != nullptr) relations[end + own] = typed.types.relations;
    out.offsets[target + 1] = end + (adds_loops ? own + 1 : 0);
  }

  CAPSULE_HOST_DEVICE std::uint32_t add(std::uint32_t edge, std::size_t target, std::uint32_t source, Random keys,
                                        T count, T weight) const {
    const std::uint32_t row = edge + (adds_loops ? static_cast<std::uint32_t>(target) : 0);
    out.sources[row] = source;
    out.targets[row] = static_cast<std::uint32_t>(target);
    out.numbers[row] = row;
    if (has_keys) out.keys[row] = keys.lane(source_nodes[source]);
    out.counts[row] = count;
    out.weights[row] = weight;
    return row;
  }
};

template <class T>
class EdgeList {
 public:
  /// If its targets have `ports`, each one's edges are listed port by port.
  template <class Allocator>
  EdgeList(Allocator& device, std::size_t most, std::size_t targets, std::size_t sources, bool backward,
           std::size_t ports)
      : most_{most},
        offsets_{device.template allocate<std::uint32_t>(targets + 1)},
        indices_{device.template allocate<std::uint32_t>(4 * most)},
        factors_{device.template allocate<T>(2 * most)},
        source_offsets_{device.template allocate<std::uint32_t>(backward ? sources + 1 : 0)},
        by_source_{device.template allocate<std::uint32_t>(backward ? most : 0)},
        port_offsets_{device.template allocate<std::uint32_t>(ports != 0 ? targets * ports + 1 : 0)},
        ports_{device.template allocate<std::uint32_t>(ports != 0 ? most : 0)},
        origins_{device.template allocate<std::uint32_t>(ports != 0 ? most : 0)} {}

  /// It fills the `relations` of its rows, unless that is null.
  template <class D>
  void prepare(D& device, const Batch& batch, std::size_t level, bool hides_loops, bool adds_loops, bool has_keys,
               const TypeView& types, std::uint32_t* relations) {
    const Relation& relation = batch.relations[level];
    const auto targets = batch.rows[level].nodes;
    size_ = relation.sources.size() + (adds_loops ? targets.size() : 0);
    is_grouped_ = false;
    const PortOfEdge typed{types, relation.features, ports_.data()};
    if (port_offsets_.size() != 0) {
      device.for_each_entry(relation.offsets.data(), targets.size(), size_, typed);
      device.group(ports_.data(), size_, targets.size() * types.ports, port_offsets_.data(), origins_.data());
    }
    const ListEdges<T> list{relation.offsets.data(),
                            relation.sources.data(),
                            relation.weights.data(),
                            relation.values.data(),
                            names_of_rows(batch, level),
                            names_of_rows(batch, level + 1),
                            hides_loops,
                            adds_loops,
                            has_keys,
                            rows(),
                            typed,
                            relations};
    device.for_each_entry(list.offsets, targets.size(), relation.sources.size(), list);
    device.for_each(targets.size(), list);
  }

  [[nodiscard]] EdgeRows<T> rows(bool to_ports = false) const {
    std::uint32_t* const words = indices_.data();
    return {to_ports ? port_offsets_.data() : offsets_.data(),
            words,
            to_ports ? ports_.data() : words + most_,
            words + 2 * most_,
            words + 3 * most_,
            factors_.data(),
            factors_.data() + most_,
            size_,
            origins_.data()};
  }

  /// A row for each source, whose columns are the numbers of its edges. They are sorted once for a batch.
  template <class D>
  SparseRows<T> by_source(D& device, std::size_t sources) {
    if (!std::exchange(is_grouped_, true))
      device.group(rows().sources, size_, sources, source_offsets_.data(), by_source_.data());
    return {source_offsets_.data(), source_offsets_.data() + 1, by_source_.data(), nullptr, size_};
  }

 private:
  std::size_t most_;
  Buffer<std::uint32_t> offsets_;
  Buffer<std::uint32_t> indices_;
  Buffer<T> factors_;
  Buffer<std::uint32_t> source_offsets_;
  Buffer<std::uint32_t> by_source_;
  Buffer<std::uint32_t> port_offsets_;
  Buffer<std::uint32_t> ports_;
  Buffer<std::uint32_t> origins_;
  std::size_t size_ = 0;
  bool is_grouped_ = false;
};

}  // namespace capsule::detail
