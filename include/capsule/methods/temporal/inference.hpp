// A model's outputs for examples with times. Each sees a graph of its own, so there are no layers to compute once for
// all: they are carved into capsules as for training, and each capsule is run as soon as it is whole.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/permute_rows.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/resident.hpp>
#include <capsule/methods/temporal/budget.hpp>
#include <capsule/methods/temporal/carver.hpp>
#include <capsule/methods/temporal/tree_sampler.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail {

template <Device D>
class TemporalInference {
  using T = typename D::Scalar;

 public:
  /// `demand` is that of the compiled `program`, to which any learned rows are lent.
  TemporalInference(Session<D>& session, const Demand& demand, const Program& program, const T* parameters)
      : session_{&session},
        context_{&session.context},
        demand_{&demand},
        program_{&program},
        parameters_{parameters},
        spec_{session, demand} {}

  [[nodiscard]] const SeedLayout& layout() const { return spec_.seeds; }

  /// `seeds` are those of the `targets`. The sink gets them in order of number, with an example's rows side by side.
  void run(const EventIndex& index, const Extent& seeds, const NodeSet& targets, const ResultSink& sink) const {
    const std::size_t width = spec_.roots() * program_->output_width();
    const Extent results = [&, this] {
      Appender out{PagedFile::scratch(*context_)};
      const std::size_t host_bytes = minus_or_zero(context_->arena.available(),
                                                   NodeSet::bytes_for(graph().nodes()) + 3 * context_->stream_bytes());
      const TemporalBudget budget{session_->device.available(), host_bytes, D::costs.shares_host_memory,
                                  program_->hops(), [this](const BatchLimits& limits) { return batch_bytes(limits); }};
      TemporalCarver{graph(), index, spec_, budget.for_carving((graph().feature_width() + row_width()) * sizeof(float)),
                     *context_}
          .carve(seeds, unlimited, [&, this](const CarvedCapsule& capsule) { run_capsule(capsule, budget, out); });
      return out.finish();
    }();

    const auto scan = [&](const RowSink& place) {
      std::vector<std::byte> row(width * sizeof(float));
      std::vector<std::uint32_t> seed(spec_.seeds.words());
      for (Scanner rows{results}, numbers{seeds}; !rows.done();
           place(targets.position(seed[SeedLayout::number]), row)) {
        rows.read(std::span{row});
        numbers.read(std::span{seed});
      }
    };
    const Extent ordered = [&, this] {
      Appender out{PagedFile::scratch(*context_)};
      RowShuffle{targets.size(), width * sizeof(float)}.run(*context_, scan, [&](auto rows) { out.append(rows); });
      return out.finish();
    }();
    std::vector<NodeId> numbers(256);
    std::vector<float> rows(numbers.size() * width);
    NodeCursor cursor{targets};
    for (Scanner all{ordered}; !all.done();) {
      const std::span<const NodeId> next = cursor.take(numbers);
      all.read(std::span{rows}.first(next.size() * width));
      sink(next, {rows.data(), next.size(), width});
    }
  }

 private:
  [[nodiscard]] const Graph& graph() const { return session_->graph; }
  [[nodiscard]] std::size_t row_width() const { return program_->given(0) ? session_->learned.width : 0; }

  [[nodiscard]] std::size_t batch_bytes(const BatchLimits& limits) const {
    return 2 * limits.rows.back() * D::costs.bytes_per_index + workspace_bytes<D>(*program_, limits, Passes::forward) +
           bytes_of<BatchBuffers>(limits, *demand_) + bytes_of<TreeBuffers>(spec_, limits) +
           (row_width() != 0 ? limits.rows.back() * row_width() * sizeof(T) + 2 * page_bytes : 0) +
           (own_slots(spec_, limits) * (graph().feature_width() + row_width()) +
            limits.rows.front() * program_->output_width()) *
               sizeof(float);
  }

  template <class Word>
  void send(std::span<const Word> piece, Word* there) const {
    session_->device.upload(piece, there);
    session_->device.synchronize();
  }

  /// A node's slot is its local id.
  void load(const CarvedCapsule& capsule, std::uint32_t* block) const {
    std::uint32_t* next = block;
    capsule.write(spec_.seeds, [&, this](std::span<const std::uint32_t> words) {
      send(words, std::exchange(next, next + words.size()));
    });

    const BlockOffsets offsets{capsule.record};
    for_each_piece(capsule, 1, [&, this](std::span<NodeId> piece, std::uint32_t first) {
      send<NodeId>(piece, block + offsets.nodes + first);
      std::iota(piece.begin(), piece.end(), first);
      send<NodeId>(piece, block + offsets.slots + first);
    });
  }

  void load(const CarvedCapsule& capsule, const RowTable& table, Matrix<float> rows) const {
    std::vector<float> values;
    RowGatherer stored{table};
    for_each_piece(capsule, rows.columns, [&, this](std::span<NodeId> piece, std::uint32_t first) {
      values.resize(piece.size() * rows.columns);
      stored.gather(piece, {values.data(), piece.size(), rows.columns});
      send<float>(values, rows.row(first));
    });
  }

  /// Of its members, with the local id of the first.
  void for_each_piece(const CarvedCapsule& capsule, std::size_t width, const auto& use) const {
    std::vector<NodeId> nodes(
        std::max<std::size_t>(std::min(context_->stream_bytes(), 256_KiB) / sizeof(float) / width, 1));
    NodeCursor members{capsule.members};
    for (std::uint32_t done = 0; done < capsule.record.nodes;) {
      const std::span<NodeId> piece = members.take(nodes);
      use(piece, std::exchange(done, done + static_cast<std::uint32_t>(piece.size())));
    }
  }

  void run_capsule(const CarvedCapsule& capsule, const TemporalBudget& budget, Appender& out) const {
    D& device = session_->device;
    const std::size_t count = capsule.record.val_seeds;
    const std::size_t features = graph().feature_width();
    const std::size_t width = program_->output_width();
    const BatchLimits limits = budget.batch_limits(capsule.trees, std::min(session_->options.batch_size, count));
    const std::size_t slots = capsule.record.nodes + own_slots(spec_, limits);
    const Buffer<std::uint32_t> block = device.template allocate<std::uint32_t>(BlockOffsets{capsule.record}.words);
    const Buffer<float> rows = device.template allocate<float>(slots * features);
    const Resident resident{view_of(block.data(), capsule.record), {rows.data(), slots, features}};
    const Buffer<float> learned_rows = device.template allocate<float>(slots * row_width());
    const Matrix<float> learned{learned_rows.data(), slots, row_width()};
    const Buffer<T> lent = device.template allocate<T>(limits.rows.back() * row_width());
    load(capsule, block.data());
    load(capsule, open_features(graph(), *context_), resident.rows);
    if (row_width() != 0) load(capsule, session_->learned.table(), learned);

    BatchBuffers buffers{device, limits, *demand_};
    buffers.first_own_slot = capsule.record.nodes;
    TreeSampler<D> sampler{device, graph(), spec_, limits};
    Executor<D> executor{device, *program_, limits, Passes::forward};
    executor.lend(0, {lent.data()});
    const Buffer<float> outputs = context_->arena.template allocate<float>(limits.rows.front() * width);
    for (SeedRange seeds{Permutation{count, {}}}; seeds.first < count; seeds.first += seeds.count) {
      Batch batch;
      seeds.count = std::min(limits.rows.front() / spec_.roots(), count - seeds.first);
      for (double full = 0; (full = sampler.sample(device, resident, seeds, {}, buffers, batch)) > 1;)
        seeds.count = std::max<std::size_t>(1, static_cast<std::size_t>(static_cast<double>(seeds.count) / full));
      if (row_width() != 0)
        device.gather(Matrix<const float>(learned), batch.slots.data(),
                      Matrix<T>{lent.data(), batch.slots.size(), row_width()});
      executor.forward(batch, parameters_, std::nullopt);
      const std::span<float> done = outputs.first(batch.rows.front().size() * width);
      download_floats(device, executor.value(program_->output).data, done);
      out.append(done);
      context_->report({"predicting", "examples of a capsule", seeds.first + seeds.count, count});
    }
  }

  Session<D>* session_;
  Context* context_;
  const Demand* demand_;
  const Program* program_;
  const T* parameters_;
  TreeSpec spec_;
};

}  // namespace capsule::detail
