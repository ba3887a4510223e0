// An operation of your own: a function from one row to another, with its derivative. The same functor runs on every
// device that it is compiled for.
#pragma once

#include <any>
#include <cstddef>
#include <functional>
#include <span>
#include <type_traits>

#include <capsule/core/error.hpp>
#include <capsule/core/portable.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/nn/program/program.hpp>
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

template <class T>
struct RowMatrices {
  Matrix<const T> in;
  Matrix<T> out;
  Matrix<const T> out_gradient{};  // No data: the pass is forward.
  Matrix<T> in_gradient{};
};

template <class F, class T>
struct OnRow {
  F function;
  RowMatrices<T> on;

  CAPSULE_HOST_DEVICE void operator()(std::size_t row) const {
    const std::span<const T> in{on.in.row(row), on.in.columns};
    if (on.out_gradient.data == nullptr) return function.forward(in, std::span<T>{on.out.row(row), on.out.columns});
    function.backward(in, std::span<const T>{on.out.row(row), on.out.columns},
                      std::span<const T>{on.out_gradient.row(row), on.out.columns},
                      std::span<T>{on.in_gradient.row(row), on.in.columns});
  }
};

template <class D>
using RowKernel = std::function<void(D&, const RowMatrices<typename D::Scalar>&)>;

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

template <Device D>
const RowKernel<D>& kernel_for(const Op& op) {
  for (const std::any& kernel : op.kernels) {
    if (const auto* const found = std::any_cast<RowKernel<D>>(&kernel)) return *found;
  }
  throw Error{"an operation of the model was not compiled for the trainer's device",
              "name the device, as in map_rows<Cuda>(...)"};
}

}  // namespace detail

/// Applies `function` to each row, which gives one of `width` columns. It runs on the devices named, or else on Cpu.
template <Device First = Cpu, Device... Others, class F>
Value map_rows(Value x, std::size_t width, const F& function) {
  return detail::record(x, {.kind = detail::OpKind::custom,
                            .width = width,
                            .kernels = {detail::row_kernel<First>(function), detail::row_kernel<Others>(function)...}});
}

}  // namespace capsule
