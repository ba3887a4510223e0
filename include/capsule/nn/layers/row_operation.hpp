// An operation of your own: a function from one row to another, with its derivative. The same functor runs on every
// device that it is compiled for.
#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include <capsule/device/cpu.hpp>
#include <capsule/device/device.hpp>
#include <capsule/nn/ops/norms.hpp>
#include <capsule/nn/program/value.hpp>

namespace capsule {

/// `backward` fills `in_gradient`. For a GPU, both members are CAPSULE_HOST_DEVICE.
template <class F, class T = float>
concept RowOperation =
    std::is_trivially_copyable_v<F> && requires(const F& function, std::span<const T> given, std::span<T> made) {
      function.forward(/*in=*/given, /*out=*/made);
      function.backward(/*in=*/given, /*out=*/given, /*out_gradient=*/given, /*in_gradient=*/made);
    };

namespace detail {

template <Device D, class F>
RowKernel<D> row_kernel(const F& function) {
  using T = typename D::Scalar;
  static_assert(RowOperation<F, T>,
                "RowOperation: give it const members forward(in, out) and backward(in, out, out_gradient, "
                "in_gradient), on spans, and no member that owns memory");
  if constexpr (RowOperation<F, T>)
    return [function](D& device, const RowMatrices<T>& on) { device.for_each(on.out.rows, OnRow<F, T>{function, on}); };
  return {};
}

}  // namespace detail

/// Applies `function` to each row, which gives one of `width` columns. It runs on the devices named, or else on Cpu.
template <Device First = Cpu, Device... Others, class F>
Value map_rows(Value x, std::size_t width, const F& function) {
  const detail::ops::Custom custom{{{detail::row_kernel<First>(function), detail::row_kernel<Others>(function)...}}};
  return detail::record(x, {.kind = custom, .width = width});
}

}  // namespace capsule
