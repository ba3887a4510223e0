// What an operation is: one small type, whose members are its arguments, with its traits, its buffers and its two
// passes side by side. To add one, write it in this folder and list it in AnyOperation (nn/program/program.hpp).
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <capsule/graph/aggregation.hpp>

namespace capsule::detail::ops {

/// Where a positive factor on each column of the operands ends up; see nn/program/fold_scales.hpp.
enum class Factors : std::uint8_t { lost, on_result, on_result_from_one_operand, in_weights };

struct Traits {
  Factors factors = Factors::lost;
  bool hops = false;               // It reads its first operand at the sources, one level further out.
  bool reduces_edges = false;      // Its last operand is on edges, and its result on their targets.
  bool is_sparse_product = false;  // It has a `relation`.
  bool is_linear_map = false;      // A product with weights, which applies a bias and an activation as it writes.
  bool is_columnwise = false;      // Each column, or each head, of its result needs only that of its operands.
  bool is_typed = false;           // It asks for its rows' types or relations, or for those of its operand's ports.
};

/// Checkpoints hold a hash of these, so those of a released operation never change.
struct Signature {
  int number;
  std::vector<double> constants{};
  Aggregation how = Aggregation::sum;
  int function = 0;
};

/// Of the largest batch.
struct Sizes {
  std::size_t rows;
  std::size_t width;
  std::size_t in_width;  // Of the first operand.
  std::size_t edges;     // That it hops over.
};

/// Beside its value and its gradient, in elements. An operation that has any gives them from a member `needs(sizes)`.
/// If it has a member `starts`, its indices begin as a copy of that.
struct Needs {
  std::size_t reals = 0;  // These two are its own, and last from the forward pass to the backward.
  std::size_t indices = 0;
  std::size_t entries = 0;        // Of a sparse matrix, for a moment.
  std::size_t spare = 0;          // For a moment of the backward pass.
  std::size_t summed = 0;         // The largest of its sums over all rows, if that is larger than its parameters.
  bool transposes = false;        // Its backward pass sorts its edges by source.
  std::size_t passing_reals = 0;  // These two are for a moment of either pass.
  std::size_t passing_indices = 0;
  bool sums_in_parts = true;  // Its weights' gradients, as add_outer_products() does.
};

template <class D, class T>
struct Pass;  // See nn/program/frame.hpp.

template <class K>
concept Operation = requires(const K& kind, const Pass<void, float>& pass) {
  { K::traits } -> std::convertible_to<Traits>;
  { kind.signature() } -> std::same_as<Signature>;
  kind.forward(pass);
  kind.backward(pass);
};

/// A variant of operations, which is far quicker to compile than std::variant.
template <class... Kinds>
class OneOf {
  static_assert((Operation<Kinds> && ...), "Operation: give it traits, signature(), forward(pass) and backward(pass)");

 public:
  template <class K>
    requires(std::same_as<K, Kinds> || ...)
  OneOf(K kind)  // NOLINT(*-explicit-*)
      : held_{static_cast<const void*>(new K(std::move(kind))), &destroy<K>},
        traits_{&K::traits},
        place_{place_of<K>()} {}

  [[nodiscard]] const Traits& traits() const { return *traits_; }

  /// Null if it is another.
  template <class K>
  [[nodiscard]] const K* as() const {
    return place_ == place_of<K>() ? static_cast<const K*>(held_.get()) : nullptr;
  }

  template <class Use>
  void visit(const Use& use) const {
    static_cast<void>(((place_ == place_of<Kinds>() && (use(*as<Kinds>()), true)) || ...));
  }

 private:
  template <class K>
  static constexpr std::size_t place_of() {
    std::size_t place = 0;
    static_cast<void>(((++place, std::is_same_v<K, Kinds>) || ...));
    return place;
  }

  // With this and a void pointer, all kinds share one type of control block.
  template <class K>
  static void destroy(const void* kind) {
    delete static_cast<const K*>(kind);
  }

  std::shared_ptr<const void> held_;
  const Traits* traits_;
  std::size_t place_;
};

}  // namespace capsule::detail::ops
