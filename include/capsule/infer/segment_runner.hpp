// Takes one run of rows of a segment through the device: up, forward, and down.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <type_traits>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail {

/// Brings dense rows to the host as floats. `narrowed` is device memory for as many, needed unless they are floats.
template <Device D, class T = typename D::Scalar>
Matrix<float> download_rows(D& device, Matrix<const std::type_identity_t<T>> rows, const Buffer<float>& narrowed,
                            const Buffer<float>& host) {
  const std::span<float> values = host.first(rows.rows * rows.columns);
  if constexpr (std::is_same_v<T, float>) {
    device.download(rows.data, values);
  } else {
    device.gather(rows, nullptr, Matrix<float>{narrowed.data(), rows.rows, rows.columns});
    device.download(narrowed.data(), values);
  }
  return {values.data(), rows.rows, rows.columns};
}

template <Device D>
class SegmentRunner {
  using T = typename D::Scalar;

 public:
  /// On the device; the host's side is no larger.
  static std::size_t bytes_for(const Segment& segment, std::size_t rows) {
    return bytes_of<Run>(segment, rows) +
           bytes_of<Workspace<T>>(segment.program, BatchLimits{{rows}, {}}, Passes::forward);
  }

  SegmentRunner(Session<D>& session, const Segment& segment, const T* parameters, std::size_t rows)
      : device_{&session.device},
        segment_{&segment},
        parameters_{parameters},
        here_{session.context.arena, segment, rows},
        there_{session.device, segment, rows},
        executor_{session.device, segment.program, {{rows}, {}}, Passes::forward} {}

  /// Room for the run's nodes, which is the caller's to use.
  [[nodiscard]] std::span<NodeId> nodes() const { return here_.nodes.span(); }
  [[nodiscard]] Matrix<float> inputs(std::size_t rows) const {
    return {here_.inputs.data(), rows, segment_->input_width};
  }

  void run(std::size_t rows) {
    device_->upload(std::span<const float>{here_.inputs.first(rows * segment_->input_width)}, there_.inputs.data());
    batch_.rows = {{there_.nodes.first(rows), {}}};  // Only counted: nothing here draws a dropout mask.
    batch_.features = {there_.inputs.data(), rows, segment_->input_width};
    executor_.forward(batch_, parameters_, std::nullopt);
  }

  /// Valid until the next one is fetched.
  Matrix<float> fetch(Segment::Link result) {
    return download_rows(*device_, executor_.value(result.local), there_.result, here_.result);
  }

 private:
  struct Run {
    template <class Allocator>
    Run(Allocator& memory, const Segment& segment, std::size_t rows)
        : nodes{memory.template allocate<NodeId>(rows)},
          inputs{memory.template allocate<float>(rows * segment.input_width)} {
      std::size_t widest = 0;
      for (const auto link : segment.results) widest = std::max(widest, segment.width_of(link));
      result = memory.template allocate<float>(rows * widest);
    }

    Buffer<NodeId> nodes;
    Buffer<float> inputs;
    Buffer<float> result;
  };

  D* device_;
  const Segment* segment_;
  const T* parameters_;
  Run here_;
  Run there_;
  Executor<D> executor_;
  Batch batch_;
};

}  // namespace capsule::detail
