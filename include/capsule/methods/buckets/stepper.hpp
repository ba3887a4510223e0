// One step on a model of learned rows: score some links against negatives that they share, which is one matrix product,
// and update the rows where they lie.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/options.hpp>
#include <capsule/methods/buckets/kernels.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/methods/rows/adagrad.hpp>
#include <capsule/nn/decoders.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail::buckets {

template <class D>
concept RunsAlone = requires(D& device) { device.for_each_alone(0, [](D&, std::size_t) {}); };

/// On a CPU, a step's edges are scored in slices that fit a core's cache.
template <Device D>
std::size_t slices_of(std::size_t edges) {
  return RunsAlone<D> ? std::clamp<std::size_t>(edges / 128, 1, 16) : 1;
}

struct StepShape {
  std::size_t edges;  // At most.
  std::size_t slices;
  std::size_t negatives;
  std::size_t width;
  std::size_t places;
  const Program* decoder;  // Null: a query is its source's row.
  LinkLoss loss;
  float penalty;

  [[nodiscard]] std::size_t uses() const { return 2 * (edges + negatives); }
  /// For one slice's sum over its edges.
  [[nodiscard]] std::size_t scratch() const { return (partial_sums(divide_up(edges, slices)) - 1) * negatives * width; }
  [[nodiscard]] std::size_t relations() const { return decoder != nullptr ? decoder->parameters.front().rows : 0; }
};

template <class T>
struct StepBuffers {
  Objective<T> objective;
  rows::Adagrad adagrad;
  Buffer<std::uint32_t> places;
  Buffer<std::uint32_t> relations;
  Buffer<T> values;  // Of the uses; and for a decoder, of each edge's relation.
  Buffer<T> slopes;
  Buffer<T> stands_for;
  Buffer<T> rivals;
  Buffer<T> partial_slopes;  // Of the negatives, for each slice.
  Buffer<T> scratch;
  Buffer<std::uint32_t> groups;
  std::optional<Workspace<T>> decoding;

  template <class Allocator>
  StepBuffers(Allocator& device, const StepShape& shape)
      : objective{device, 2 * shape.edges, 0, 0},
        adagrad{device, shape.places, shape.uses()},
        places{device.template allocate<std::uint32_t>(shape.uses())},
        relations{device.template allocate<std::uint32_t>(2 * shape.edges)},
        values{device.template allocate<T>((shape.uses() + (shape.decoder ? shape.edges : 0)) * shape.width)},
        slopes{device.template allocate<T>((shape.uses() + (shape.decoder ? shape.edges : 0)) * shape.width)},
        stands_for{device.template allocate<T>(2 * shape.negatives)},
        rivals{device.template allocate<T>(shape.edges * shape.negatives)},
        partial_slopes{device.template allocate<T>(shape.slices * 2 * shape.negatives * shape.width)},
        scratch{device.template allocate<T>(shape.slices * shape.scratch())} {
    if (shape.decoder == nullptr) return;
    groups = device.template allocate<std::uint32_t>(shape.edges + shape.relations() + 1);
    decoding.emplace(device, *shape.decoder, BatchLimits{{shape.edges}, {}}, Passes::both);
  }
};

template <Device D>
class Stepper {
  using T = typename D::Scalar;

 public:
  Stepper(D& device, const StepShape& shape) : device_{&device}, shape_{shape}, held_{device, shape} {
    held_.objective.begin(device, {});
    held_.adagrad.begin(device);
    if (held_.decoding) decoder_.emplace(device, *shape.decoder, std::move(*held_.decoding));
  }

  [[nodiscard]] Objective<T>& objective() { return held_.objective; }

  /// Adds to the decoder's gradient. The rows move at once, by Adagrad at this `rate`, unless it is asked `again`.
  void step(rows::Records records, const Draw& draw, const Turn<T>& turn, T rate) {
    count_ = draw.count;
    step_ = static_cast<std::uint32_t>(turn.step);
    const std::size_t negatives = draw.ways * shape_.negatives;
    const auto drawn = static_cast<std::uint32_t>(shape_.negatives);
    const bool is_softmax = shape_.loss == LinkLoss::softmax;
    const std::uint32_t popular = is_softmax ? drawn / 2 : 0;  // BPR's are uniform by definition.
    device_->for_each(count_ + negatives, DrawUses<T>{draw, popular, drawn - popular, is_softmax, held_.places.data(),
                                                      held_.relations.data(), held_.stands_for.data()});
    if (decoder_) {
      fetch(*device_, records, 0, 2 * count_ + negatives);
      for (std::size_t way = 0; way < draw.ways; ++way) decode_and_score(way, turn);
    } else {
      fetch(*device_, records, 2 * count_, negatives);
      for_each_slice([&, this](D& device, Slice slice) {
        for (const std::size_t end : {0U, 1U}) fetch(device, records, end * count_ + slice.first, slice.count);
        for (std::size_t way = 0; way < draw.ways; ++way) score(device, slice, way, used(way * count_, count_));
      });
    }
    if (turn.again) return;
    held_.objective.sum_losses(*device_, draw.ways * count_);
    const std::size_t floats = shape_.negatives * shape_.width;
    device_->add_rows(Matrix<const T>{held_.partial_slopes.data(), slices(), draw.ways * floats, 2 * floats},
                      used(2 * count_, negatives).slopes.data, nullptr);
    held_.adagrad.step(*device_, records, held_.places.data(), used(0, 2 * count_ + negatives).slopes, rate);
  }

 private:
  struct Slice {
    std::size_t number;
    std::size_t first;
    std::size_t count;
  };

  [[nodiscard]] std::size_t slices() const { return slices_of<D>(count_); }

  void for_each_slice(const auto& chain) const {
    const auto run = [&, this](D& device, std::size_t number) {
      const std::size_t first = count_ * number / slices();
      chain(device, Slice{number, first, count_ * (number + 1) / slices() - first});
    };
    if constexpr (RunsAlone<D>) {
      device_->for_each_alone(slices(), run);
    } else {
      run(*device_, 0);
    }
  }

  [[nodiscard]] Traced<T> used(std::size_t first, std::size_t count) const {
    const Traced<T> all{{held_.values.data(), 0, shape_.width}, {held_.slopes.data(), 0, shape_.width}};
    return all.range(first, count);
  }

  static void zero(D& device, Matrix<T> slopes) { device.for_each(slopes.rows, slopes.columns, Zero<T>{slopes}); }

  /// The rows of these uses, with no gradient yet.
  void fetch(D& device, rows::Records records, std::size_t first, std::size_t count) const {
    device.for_each_row(count, rows::Gather<T>{records, held_.places.data() + first, used(first, count).rows});
    zero(device, used(first, count).slopes);
  }

  /// Adds to the gradients by a slice's queries and their targets, and finds its part of that by the way's negatives.
  void score(D& device, Slice slice, std::size_t way, const Traced<T>& all_queries) const {
    const Traced<T> queries = all_queries.range(slice.first, slice.count);
    const std::size_t first_target = (1 - way) * count_ + slice.first;
    const std::size_t first_negative = 2 * count_ + way * shape_.negatives;
    const Matrix<T> negatives = used(first_negative, shape_.negatives).rows;
    const Matrix<T> rivals{held_.rivals.data() + slice.first * shape_.negatives, slice.count, shape_.negatives};
    LossSlots<T> losses = held_.objective.slots();
    losses.losses += way * count_ + slice.first;
    device.multiply(std::array{Product<T>{queries.rows, negatives, true}}, rivals, false, NoEpilogue{});
    device.for_each_row(
        slice.count,
        LossOfLinks<T>{queries, used(first_target, slice.count), rivals, held_.places.data() + first_target,
                       held_.places.data() + first_negative, held_.stands_for.data() + way * shape_.negatives,
                       shape_.loss, shape_.penalty, losses, step_});
    device.multiply(std::array{Product<T>{rivals, negatives}}, queries.slopes, true, NoEpilogue{});
    const Matrix<T> partial{held_.partial_slopes.data() + (2 * slice.number + way) * negatives.rows * shape_.width,
                            negatives.rows, shape_.width};
    zero(device, partial);
    device.add_outer_products(rivals, queries.rows, partial, held_.scratch.data() + slice.number * shape_.scratch());
  }

  void decode_and_score(std::size_t way, const Turn<T>& turn) {
    Executor<D>& decoder = decoder_.value();
    const std::size_t count = count_;
    const std::uint32_t* const numbers = held_.relations.data() + way * count;
    const Traced<T> askers = used(way * count, count);
    const Traced<T> relations = used(shape_.uses(), count);
    device_->gather(Matrix<const T>{turn.parameters, shape_.relations(), shape_.width}, numbers, relations.rows);
    zero(*device_, relations.slopes);
    decoder.lend(decoder_input::source, {askers.rows.data, askers.slopes.data});
    decoder.lend(decoder_input::relation, {relations.rows.data, relations.slopes.data});
    Batch batch;
    batch.rows.push_back({{held_.places.data() + way * count, count}, {}});  // Dropout knows a row by its place.
    decoder.forward(batch, turn.parameters, turn.masks[way], turn.again ? nullptr : turn.parameters);
    const Traced<T> queries{decoder.value(shape_.decoder->output), decoder.gradient(shape_.decoder->output)};
    zero(*device_, queries.slopes);
    for_each_slice([&, this](D& device, Slice slice) { score(device, slice, way, queries); });
    decoder.backward(turn.gradient);

    std::uint32_t* const order = held_.groups.data();
    std::uint32_t* const offsets = order + count;
    const Matrix<T> gradient{turn.gradient, shape_.relations(), shape_.width};
    device_->group(numbers, count, shape_.relations(), offsets, order);
    device_->aggregate(SparseRows<T>{offsets, offsets + 1, order, nullptr, count}, Matrix<const T>(relations.slopes),
                       {gradient, gradient});
  }

  D* device_;
  StepShape shape_;
  StepBuffers<T> held_;
  std::optional<Executor<D>> decoder_;
  std::size_t count_ = 0;  // These two are of the step in work.
  std::uint32_t step_ = 0;
};

}  // namespace capsule::detail::buckets
