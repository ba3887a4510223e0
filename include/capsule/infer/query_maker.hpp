// A decoder on the host, for one query at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/nn/decoders.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/workspace.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class QueryMaker {
 public:
  static std::size_t bytes_for(const Program& decoder) {
    return Arena::charge(decoder.parameter_count() * sizeof(float)) +
           workspace_bytes<Cpu>(decoder, {{1}, {}}, Passes::forward);
  }

  QueryMaker(const Program& decoder, Weights& weights, Context& context)
      : decoder_{&decoder},
        cpu_{context},
        parameters_{context.arena.allocate<float>(weights.size())},
        executor_{cpu_, decoder, BatchLimits{{1}, {}}, Passes::forward} {
    weights.read(parameters_.span(), 0);
    batch_.rows.push_back({one_node, {}});
  }
  QueryMaker(const QueryMaker&) = delete;
  QueryMaker& operator=(const QueryMaker&) = delete;
  ~QueryMaker() = default;

  /// The query takes the place of its source's row.
  void turn(std::span<float> row, std::uint32_t relation) {
    executor_.lend(decoder_input::source, {row.data()});
    executor_.lend(decoder_input::relation, {&parameters_[relation * row.size()]});
    executor_.forward(batch_, parameters_.data(), std::nullopt);
    std::copy_n(executor_.value(decoder_->output).data, row.size(), row.begin());
  }

 private:
  static constexpr std::array<NodeId, 1> one_node{};

  const Program* decoder_;
  Cpu cpu_;
  Buffer<float> parameters_;
  Executor<Cpu> executor_;
  Batch batch_;
};

}  // namespace capsule::detail
