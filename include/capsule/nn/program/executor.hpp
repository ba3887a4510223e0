// Runs a Program on a Batch, forward and backward, from a device's primitives.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/ops/row_sample.hpp>
#include <capsule/nn/program/frame.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail {

// These two reach every kernel.
template <Device D, class T>
void forward_through(const ops::Pass<D, T>& pass) {
  pass.op.kind.visit([&](const auto& kind) { kind.forward(pass); });
}

template <Device D, class T>
void backward_through(const ops::Pass<D, T>& pass) {
  const Op& op = pass.op;
  const Matrix<T> slopes = pass.gradient;
  if (!op.gradient_in_place) {
    pass.zero_after(slopes, pass.frame.written[pass.index]);  // Those rows were read only where no gradient passes.
    if (op.activation.relu) {
      pass.device.for_each(slopes.rows, slopes.columns, ReluBackward<T>{pass.out, slopes, pass.mask().scale});
    } else if (op.activation.dropout != 0) {
      const T no_floor = -std::numeric_limits<T>::infinity();
      pass.device.for_each(slopes.rows, slopes.columns,
                           Activated<T, false, true>{slopes, slopes, nullptr, no_floor, pass.mask()});
    }
  }
  // Where a bias cancels, this sum would be only rounding error, which Adam scales up to steps of full length.
  for (const RowSample::Run run : pass.row_sample().runs()) {
    if (op.bias && !op.bias_cancels && run.count != 0)
      pass.add_rows(run.of(slopes), pass.parameter(pass.frame.parameter_gradients, *op.bias).data);
  }
  op.kind.visit([&](const auto& kind) { kind.backward(pass); });
}

#ifdef CAPSULE_COMPILED
extern template void forward_through(const ops::Pass<Cpu, float>&);
extern template void backward_through(const ops::Pass<Cpu, float>&);
#endif

template <Device D>
class Executor {
  using T = typename D::Scalar;

 public:
  Executor(D& device, const Program& program, const BatchLimits& limits, Passes passes)
      : Executor{device, program, Workspace<T>{device, program, limits, passes}} {}

  /// In a workspace that is all zeros, from wherever.
  Executor(D& device, const Program& program, Workspace<T> work)
      : frame_{&device, &program, std::move(work)}, reach_before_{program.parameter_reach()} {
    if (!frame_.work.types) return;
    frame_.work.types->upload(device);
    for (std::size_t index = 0; index < program.ops.size(); ++index) {
      program.ops[index].kind.visit([&, this](const auto& kind) {
        if constexpr (requires { kind.starts; })
          device.upload(std::span{kind.starts}, frame_.work.ops[index].indices.data());
      });
    }
    device.synchronize();  // The tables go with this executor, which may be dropped with its work still queued.
  }

  /// It trains if there are `masks` for dropout to draw from. With `statistics`, which are the parameters again,
  /// running statistics follow the batch. With no slots, the batch's features are in row order.
  void forward(const Batch& batch, const T* parameters, std::optional<Random> masks, T* statistics = nullptr) {
    frame_.batch = &batch;
    frame_.parameters = parameters;
    frame_.masks = masks;
    frame_.statistics = statistics;
    list_rows(batch);
    if (frame_.work.walks) frame_.work.walks->prepare(*frame_.device, batch);
    for (std::size_t index = 0; index < frame_.written.size(); ++index) {
      const Op& op = frame_.program->ops[index];
      if (op.level == Op::unused || (op.reduces_edges() && !frame_.share.sums)) continue;
      forward_through(ops::Pass<D, T>{frame_, index});
    }
  }

  /// These four hold until they are changed.
  void lend(std::size_t given, Loan<T> rows) {
    if (const auto index = frame_.program->given(given)) frame_.loans[*index] = rows;
  }
  [[nodiscard]] Loan<T>& loan(std::size_t index) { return frame_.loans[index]; }
  void sample_rows(bool on) { frame_.samples_rows = on; }
  void take_share(Share share) { frame_.share = share; }

  /// Follows forward(), once gradient(output) is filled. Adds to `parameter_gradients`, and on the way tells `settled`
  /// from which place on it will add no more.
  void backward(T* parameter_gradients, const std::function<void(std::size_t)>& settled = {}) {
    frame_.parameter_gradients = parameter_gradients;
    for (std::size_t index = 0; index < frame_.written.size(); ++index) {
      const bool is_filled = index == frame_.program->output || frame_.program->ops[index].lent != Lent::nothing;
      frame_.written[index] = is_filled ? value(index).rows : 0;
    }
    for (std::size_t index = frame_.written.size(); index-- > 0;) {
      if (frame_.program->ops[index].has_gradient) backward_through(ops::Pass<D, T>{frame_, index});
      if (settled) settled(reach_before_[index]);
    }
  }

  [[nodiscard]] Matrix<T> value(std::size_t index) const { return frame_.value(index); }
  [[nodiscard]] Matrix<T> gradient(std::size_t index) const { return frame_.gradient(index); }

 private:
  /// The edges of each level, and the types of any rows.
  void list_rows(const Batch& batch) {
    D& device = *frame_.device;
    Workspace<T>& work = frame_.work;
    const TypeView types = work.types ? work.types->view() : TypeView{};
    for (auto& [key, edges] : work.edges) {
      const auto [space, level] = key;
      const auto typed = work.keys.find(key);
      edges.prepare(device, batch, level, space.self_loops, space.self_loops && frame_.share.self_loops,
                    frame_.masks.has_value(), types, typed != work.keys.end() ? typed->second.keys() : nullptr);
    }
    for (auto& [key, keys] : work.keys) {
      const auto [space, level] = key;
      const std::size_t rows = frame_.rows(space, static_cast<int>(level));
      if (!space.is_edges())
        device.for_each(rows, KeyRows{types, batch.rows[level].nodes.data(), names_of_rows(batch, level), keys.keys(),
                                      keys.names()});
      keys.group(device, rows);
    }
  }

  Frame<D> frame_;
  std::vector<std::size_t> reach_before_;
};

}  // namespace capsule::detail
