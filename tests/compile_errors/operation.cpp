// An operation that lacks a part cannot be listed.
#include <capsule/nn/ops/operation.hpp>

using namespace capsule::detail::ops;

struct WithoutBackward {
  static constexpr Traits traits{};
  static Signature signature() { return {99}; }
  static void forward(const auto& /*pass*/) {}
};

// expect: Operation: give it traits, signature(), forward(pass) and backward(pass)
const OneOf<WithoutBackward> listed = WithoutBackward{};
