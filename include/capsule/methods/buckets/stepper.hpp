// One step on learned rows: score some links against negatives that they share, which is one matrix product, and update
// the rows where they lie.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/options.hpp>
#include <capsule/methods/buckets/kernels.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/objective.hpp>

namespace capsule::detail::buckets {

struct StepShape {
  std::size_t links;  // At most.
  std::size_t negatives;
  std::size_t width;
  std::size_t places;
  std::size_t relations;
  LinkDecoder decoder;
  LinkLoss loss;
  float penalty;

  [[nodiscard]] std::size_t uses() const { return 2 * links + negatives; }
};

template <class T>
class Stepper {
 public:
  template <class Allocator>
  Stepper(Allocator& device, const StepShape& shape)
      : objective{device, shape.links, 0, 0},
        shape_{shape},
        claims_{device.template allocate<std::uint32_t>(shape.places)},
        words_{device.template allocate<std::uint32_t>(4 * shape.uses() + shape.links + shape.relations + 2)},
        rows_{device.template allocate<T>(shape.uses() * shape.width)},
        slopes_{device.template allocate<T>(shape.uses() * shape.width)},
        queries_{device.template allocate<T>(decodes() ? 2 * shape.links * shape.width : 0)},
        scores_{device.template allocate<T>(shape.links + shape.negatives)},
        rivals_{device.template allocate<T>(shape.links * shape.negatives)},
        scratch_{device.template allocate<T>((partial_sums(shape.links) - 1) * shape.negatives * shape.width)} {}

  template <Device D>
  void begin(D& device) {
    objective.begin(device, {});
    device.for_each(claims_.size(), Fill<std::uint32_t>{claims_.data(), unclaimed});
  }

  /// Adds to the relations' gradient. The rows move at once, by Adagrad at this `rate`.
  template <Device D>
  void step(D& device, const ResidentRows& resident, const Draw& draw, const Turn<T>& turn, T rate) {
    const std::size_t count = draw.count;
    const std::size_t uses = 2 * count + shape_.negatives;
    const std::size_t width = shape_.width;
    std::uint32_t* const places = words_.data();
    std::uint32_t* const keys = places + uses;
    std::uint32_t* const order = keys + uses;
    std::uint32_t* const relations = order + uses;
    std::uint32_t* const offsets = relations + count;
    const Matrix<T> rows{rows_.data(), uses, width};
    const Matrix<T> slopes{slopes_.data(), uses, width};
    T* const stands_for = scores_.data() + count;
    const auto drawn = static_cast<std::uint32_t>(shape_.negatives);
    const bool is_softmax = shape_.loss == LinkLoss::softmax;
    const std::uint32_t popular = is_softmax ? drawn / 2 : 0;  // BPR's are uniform by definition.
    device.for_each(count + drawn,
                    DrawUses<T>{draw, resident, popular, drawn - popular, is_softmax, places, relations, stands_for});
    device.for_each_row(uses, GatherUses<T>{resident, places, claims_.data(), rows});

    const Matrix<T> sources = rows.row_range(count, count);
    const Matrix<T> source_slopes = slopes.row_range(count, count);
    const Matrix<T> queries = decodes() ? Matrix<T>{queries_.data(), count, width} : sources;
    const Matrix<T> query_slopes = decodes() ? queries.row_range(count, count) : source_slopes;
    const Matrix<T> negatives = rows.row_range(2 * count, shape_.negatives);
    const Matrix<T> negative_slopes = slopes.row_range(2 * count, shape_.negatives);
    const Matrix<T> rivals{rivals_.data(), count, shape_.negatives};
    const LinkRows<T> links{shape_.decoder, rows.row_range(0, count), sources, queries, turn.parameters, relations};
    device.for_each_row(count, ScoreLinks<T>{links, scores_.data()});
    device.multiply(std::array{Product<T>{queries, negatives, true}}, rivals, false, NoEpilogue{});
    device.for_each_row(count, LossOfLinks<T>{links, shape_.loss, stands_for, shape_.penalty, scores_.data(), places,
                                              places + 2 * count, rivals, slopes.row_range(0, count), query_slopes,
                                              objective.slots(), static_cast<std::uint32_t>(turn.step)});
    if (!turn.again) objective.sum_losses(device, count);

    device.multiply(std::array{Product<T>{rivals, negatives}}, query_slopes, true, NoEpilogue{});
    device.for_each(shape_.negatives * width, Fill<T>{negative_slopes.data, 0});
    device.add_outer_products(rivals, queries, negative_slopes, scratch_.data());
    if (decodes()) {
      device.for_each_row(count, DecodeBackward<T>{links, query_slopes, source_slopes});
      const Matrix<T> gradient{turn.gradient, shape_.relations, width};
      device.group(relations, count, shape_.relations, offsets, order);
      device.aggregate(SparseRows<T>{offsets, offsets + 1, order, nullptr, count},
                       Matrix<const T>{queries.data, count, width}, {gradient, gradient});
    }

    device.for_each(uses, LookUp{claims_.data(), places, keys});
    device.group(keys, uses, uses, offsets, order);
    device.for_each_row(uses, UpdateRows<T>{resident, places, offsets, order, claims_.data(), slopes, rate});
  }

  Objective<T> objective;

 private:
  [[nodiscard]] bool decodes() const { return shape_.decoder != LinkDecoder::dot; }

  StepShape shape_;
  Buffer<std::uint32_t> claims_;  // Between steps, none is claimed.
  Buffer<std::uint32_t> words_;
  Buffer<T> rows_;
  Buffer<T> slopes_;
  Buffer<T> queries_;  // And then their gradient.
  Buffer<T> scores_;   // Of the links; and then what each negative stands for.
  Buffer<T> rivals_;
  Buffer<T> scratch_;
};

}  // namespace capsule::detail::buckets
