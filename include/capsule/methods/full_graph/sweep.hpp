// One segment of a model, forward or backward, over a run of parts. Both full-graph methods are made of this:
//
//   exact     for each segment: all parts
//   delayed   for each part:    all segments
//
// It is the schedule of a TileRunner: a block of target parts stays on the device while the source parts stream past
// it. On the way back the sources' gradients stream past, and each tile adds what it owes them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/timeline.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/infer/tile_runner.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/full_graph/edge_slabs.hpp>
#include <capsule/methods/full_graph/part_norm.hpp>
#include <capsule/methods/full_graph/part_tables.hpp>
#include <capsule/methods/full_graph/slab_store.hpp>
#include <capsule/nn/objective.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/nn/program/workspace.hpp>

namespace capsule::detail {

struct PartRange {
  std::size_t first;
  std::size_t end;
};

/// An allocator that hands out the pieces of one buffer, each as large as an arena would charge for it.
struct Pieces {
  std::byte* next;

  template <class T>
  Buffer<T> allocate(std::size_t count) {
    if (count == 0) return {};
    return {{std::shared_ptr<void>{}, std::exchange(next, next + Arena::charge(count * sizeof(T)))}, count};
  }
};

template <Device D>
class Sweep {
  using T = typename D::Scalar;
  using Held = typename PartTables<D>::Held;

 public:
  /// One is in use, two are being read, and one written.
  static constexpr std::size_t steps_in_flight = 4;

  struct Pass {
    const T* parameters = nullptr;
    std::optional<Random> masks{};  // Nothing: it is not training.
    T* statistics = nullptr;        // As for an Executor.
    T* gradient = nullptr;
    bool pays_others = true;
    /// Gets each part's rows and labels, and the model's output and its gradient.
    std::function<void(const Batch&, const std::uint32_t* splits, Matrix<T>, Matrix<T>)> on_output{};
  };

  static std::size_t row_bytes(const SegmentedProgram& model, std::size_t rows) {
    std::size_t bytes = 0;
    for (const Segment& segment : model.segments)
      bytes += workspace_bytes<D>(segment.rows, BatchLimits{{rows}, {}}, Passes::both);
    return bytes;
  }

  static std::size_t edge_bytes(const SegmentedProgram& model, std::size_t rows, std::size_t edges) {
    std::size_t most = 0;
    for (const Segment& segment : model.segments) {
      for (const Hop& hop : segment.hops)
        most = std::max(most, TileRunner<D>::bytes_for(hop, {rows, rows, edges}, Passes::both));
    }
    return most;
  }

  /// With an Objective, and the norms.
  static std::size_t bytes_for(const SegmentedProgram& model, const SweepPlan& plan, const TaskSetup& task) {
    std::size_t bytes = row_bytes(model, plan.part_rows) + edge_bytes(model, plan.part_rows, plan.slab_edges) +
                        bytes_of<Buffers>(model, plan) +
                        bytes_of<Objective<T>>(plan.part_rows, 0UL, task.constant_count());
    for (const Op& op : model.whole.ops) {
      if (op.is<ops::BatchNorm>())
        bytes += bytes_of<PartNorm<D>>(op.width, plan.part_rows, plan.parts * plan.part_rows);
    }
    return bytes;
  }

  using Norms = std::map<std::size_t, PartNorm<D>>;

  Sweep(Session<D>& session, const SegmentedProgram& model, PartTables<D>& tables, EdgeSlabs<D>& edges,
        const Norms& norms, std::size_t label_words)
      : session_{&session},
        model_{&model},
        tables_{&tables},
        edges_{&edges},
        norms_{&norms},
        label_words_{label_words},
        buffers_{session.device, model, tables.plan} {
    if (!D::costs.shares_host_memory)
      on_edges_ = device().template allocate<std::byte>(edge_bytes(model, plan().part_rows, plan().slab_edges));
    for (const Segment& segment : model.segments)
      on_rows_.emplace_back(device(), segment.rows, BatchLimits{{plan().part_rows}, {}}, Passes::both);
  }

  Pass pass;

  void forward(std::size_t segment, PartRange parts) {
    measure_norms(segment, parts);
    for_each_block(segment, parts, [&, this](PartRange block) {
      std::vector<std::vector<Held>> heard = hear(segment, block, false);
      for (std::size_t part = block.first; part < block.end; ++part) {
        expect_rows(segment, part + 1, block, Direction::forward);
        normalise(segment, part, heard[part - block.first], false);
        run_rows(segment, part, Direction::forward);
        for (const std::size_t op : segment_at(segment).heard()) {
          if (plan().recomputed.contains(op) || (pass.gradient == nullptr && is_last(segment)))
            tables_->store.discard({value(op), part});
        }
        heard[part - block.first].clear();
      }
    });
  }

  /// `again`: the segment's forward pass on these parts is not the one that it did last. The last segment then needs
  /// none.
  void backward(std::size_t segment, PartRange parts, bool again) {
    const Segment& work = segment_at(segment);
    const Direction direction = again ? Direction::both : Direction::backward;
    if (again && is_last(segment)) measure_norms(segment, parts);
    for_each_block(segment, parts, [&, this](PartRange block) {
      std::vector<std::vector<Held>> kept(block.end - block.first);
      if (again) kept = hear(segment, block, !is_last(segment));
      for (std::size_t part = block.first; part < block.end; ++part) {
        expect_rows(segment, part + 1, block, direction);
        std::vector<Held> heard = std::exchange(kept[part - block.first], {});
        if (again) normalise(segment, part, heard, !is_last(segment));
        for (const Hop& hop : work.hops) {
          if (hop.reduction().has_gradient)
            kept[part - block.first].push_back(hold(table::gradient(hop.result), part, Access::update));
        }
        run_rows(segment, part, direction);
        measure_norm_gradients(segment, part);
        for (const std::size_t op : again ? work.heard() : std::vector<std::size_t>{})
          tables_->store.discard({value(op), part});
      }
      for (const Hop& hop : work.hops) {
        if (!hop.reduction().has_gradient) continue;
        run_tiles(hop, block, Direction::backward);
        for (std::size_t part = block.first; part < block.end; ++part)
          tables_->store.discard({table::gradient(hop.result), part});
      }
    });
    pass_norms_back(segment, parts);
  }

 private:
  enum class Direction : std::uint8_t { forward, backward, both };
  struct Want {
    std::size_t table;
    Access access;
    std::size_t local = 0;  // In the program that is lent it.
    bool is_gradient = false;
  };

  struct Buffers {
    template <class Allocator>
    Buffers(Allocator& device, const SegmentedProgram& model, const SweepPlan& plan) : decoding{device, plan} {
      std::size_t widest = 0;
      for (const Op& op : model.whole.ops) widest = std::max(widest, op.is<ops::BatchNorm>() ? op.width : 0);
      spare = device.template allocate<T>(plan.part_rows * widest);
    }

    DecodingRoom decoding;
    Buffer<T> spare;
  };

  [[nodiscard]] D& device() const { return session_->device; }
  [[nodiscard]] const SweepPlan& plan() const { return tables_->plan; }
  [[nodiscard]] const Segment& segment_at(std::size_t segment) const { return model_->segments[segment]; }
  [[nodiscard]] const Op& op_at(std::size_t index) const { return model_->whole.ops[index]; }
  [[nodiscard]] bool is_last(std::size_t segment) const { return segment + 1 == model_->segments.size(); }
  [[nodiscard]] Held hold(std::size_t number, std::size_t part, Access access) {
    return tables_->hold(number, part, access);
  }

  [[nodiscard]] std::size_t value(std::size_t op) const {
    return !pass.masks && plan().history.contains(op) ? table::shadow(op) : table::value(op);
  }

  [[nodiscard]] Matrix<T> matrix(const Held& slab, std::size_t op, std::size_t part) const {
    return {slab.template as<T>(), tables_->rows_in(part), op_at(op).width};
  }

  template <class Use>
  void for_each_block(std::size_t segment, PartRange parts, const Use& use) {
    const std::size_t count = parts.end - parts.first;
    const std::size_t size = divide_up(count, divide_up(count, plan().block_parts[segment]));
    for (std::size_t first = parts.first; first < parts.end; first += size)
      use(PartRange{first, std::min(first + size, parts.end)});
  }

  void want(std::vector<Want>& wants, Joint link, std::optional<Access> values, std::optional<Access> gradients) const {
    if (values) wants.push_back({value(link.whole), *values, link.local});
    if (gradients && op_at(link.whole).has_gradient)
      wants.push_back({table::gradient(link.whole), *gradients, link.local, true});
  }

  std::vector<Held> hold_all(std::span<const Want> wants, std::size_t part) {
    std::vector<Held> slabs;
    slabs.reserve(wants.size() + 1);
    for (const Want& wanted : wants) slabs.push_back(hold(wanted.table, part, wanted.access));
    slabs.push_back(hold(table::facts, part, Access::read));
    return slabs;
  }

  void expect_all(std::span<const Want> wants, std::size_t part) {
    for (const Want& wanted : wants) tables_->store.expect({wanted.table, part}, wanted.access);
    tables_->store.expect({table::facts, part}, Access::read);
  }

  template <class Borrower>
  static void lend_all(Borrower& borrower, std::span<const Want> wants, std::span<const Held> slabs) {
    for (std::size_t i = 0; i < wants.size(); ++i) {
      Loan<T>& loan = borrower.loan(wants[i].local);
      (wants[i].is_gradient ? loan.gradient : loan.value) = slabs[i].template as<T>();
    }
  }

  // Row-wise work.

  [[nodiscard]] std::vector<Want> row_wants(std::size_t segment, Direction direction) const {
    const auto back = direction == Direction::forward ? std::nullopt : std::optional{Access::update};
    std::vector<Want> wants;
    for (const Joint input : segment_at(segment).inputs) want(wants, input, Access::read, back);
    for (const Joint result : segment_at(segment).results)
      want(wants, result, direction == Direction::forward ? std::optional{Access::overwrite} : std::nullopt, back);
    return wants;
  }

  void expect_rows(std::size_t segment, std::size_t part, PartRange block, Direction direction) {
    if (part < block.end) expect_all(row_wants(segment, direction), part);
  }

  // A backward pass alone finds the results where the forward pass put them, since the visit has kept those slabs.
  void run_rows(std::size_t segment, std::size_t part, Direction direction) {
    const Segment& work = segment_at(segment);
    if (work.rows.ops.empty()) return;
    Executor<D>& executor = on_rows_[segment];
    const std::vector<Want> wants = row_wants(segment, direction);
    const std::vector<Held> slabs = hold_all(wants, part);
    for (const Joint result : direction == Direction::both ? work.results : std::vector<Joint>{})
      executor.loan(result.local) = {};
    lend_all(executor, wants, slabs);
    rows_ = {};
    rows_.add_rows(tables_->rows_of(slabs.back(), part));

    const Timeline::Mark mark{session_->context.timeline, Timeline::Work::compute};
    if (direction != Direction::backward) executor.forward(rows_.batch, pass.parameters, pass.masks);
    if (direction != Direction::backward && is_last(segment) && pass.on_output) {
      const Held labels = hold(table::labels, part, Access::read);
      rows_.batch.labels = {labels.template as<std::int32_t>() + plan().part_rows, rows_.batch.size() * label_words_};
      pass.on_output(rows_.batch, labels.template as<std::uint32_t>(), executor.value(work.rows.output),
                     executor.gradient(work.rows.output));
    }
    if (direction != Direction::forward) {
      executor.backward(pass.gradient);
      for (const Joint result : work.results) {
        if (op_at(result.whole).has_gradient) tables_->store.discard({table::gradient(result.whole), part});
      }
    }
    session_->context.check_stop();
  }

  // Hops.

  /// For each part of the block, the slabs of what it has heard.
  std::vector<std::vector<Held>> hear(std::size_t segment, PartRange block, bool only_recomputed) {
    std::vector<std::vector<Held>> heard(block.end - block.first);
    for (const Hop& hop : segment_at(segment).hops) {
      if (only_recomputed && !plan().recomputed.contains(hop.result)) continue;
      const auto results = [&, this](std::size_t part) {
        return matrix(heard[part - block.first].back(), hop.result, part);
      };
      for (std::size_t part = block.first; part < block.end; ++part) {
        tables_->store.discard({value(hop.result), part});
        heard[part - block.first].push_back(hold(value(hop.result), part, Access::overwrite));
        TileRunner<D>::begin(device(), hop, results(part));
      }
      run_tiles(hop, block, Direction::forward);
      for (std::size_t part = block.first; part < block.end; ++part)
        TileRunner<D>::finish(device(), hop, results(part));
    }
    return heard;
  }

  // A GPU's allocation holds up the host, so its hops take turns in one buffer. The CPU's fresh pages cost nothing
  // until they are touched, and most tiles touch few.
  TileRunner<D> runner_for(const Hop& hop, Passes passes) {
    const TileLimits limits{plan().part_rows, plan().part_rows, plan().slab_edges};
    if (D::costs.shares_host_memory) return {device(), hop, limits, passes};
    device().for_each(TileRunner<D>::bytes_for(hop, limits, passes) / 4,
                      Fill<std::uint32_t>{reinterpret_cast<std::uint32_t*>(on_edges_.data()), 0});
    Pieces pieces{on_edges_.data()};
    return {device(), pieces, hop, limits, passes};
  }

  void run_tiles(const Hop& hop, PartRange block, Direction direction) {
    const bool back = direction == Direction::backward;
    const auto values = back && hop.reduction().is<ops::Aggregate>() ? std::nullopt : std::optional{Access::read};
    const auto gradients = back ? std::optional{Access::update} : std::nullopt;
    std::vector<Want> at_sources;
    std::vector<Want> at_targets;
    for (const Joint source : hop.sources) want(at_sources, source, values, gradients);
    for (const Joint target : hop.targets) want(at_targets, target, values, gradients);
    want(at_targets, {hop.result, hop.program.output}, back ? std::nullopt : std::optional{Access::update}, gradients);

    std::vector<std::size_t> windows;
    for (std::size_t source = 0; source < plan().parts; ++source) {
      bool is_heard = source >= block.first && source < block.end;
      for (std::size_t target = block.first; target < block.end && (!back || pass.pays_others); ++target)
        is_heard = is_heard || tables_->tiles.size(target, source) != 0;
      if (is_heard) windows.push_back(source);
    }
    std::vector<std::vector<Held>> targets;
    for (std::size_t part = block.first; part < block.end; ++part) targets.push_back(hold_all(at_targets, part));

    TileRunner<D> runner = runner_for(hop, back ? Passes::both : Passes::forward);
    for (std::size_t next = 0; const std::size_t source : windows) {
      for (const std::size_t place = std::ranges::lower_bound(windows, source) - windows.begin();
           next < std::min(place + steps_in_flight - 1, windows.size()); ++next) {
        expect_all(at_sources, windows[next]);
      }
      const std::vector<Held> sources = hold_all(at_sources, source);
      lend_all(runner, at_sources, sources);
      const Timeline::Mark mark{session_->context.timeline, Timeline::Work::compute};
      for (std::size_t target = block.first; target < block.end; ++target) {
        const std::vector<Held>& own = targets[target - block.first];
        lend_all(runner, at_targets, own);
        // The first piece of a part's own tile adds its self loops, even if it has no edge.
        Tile tile{tables_->rows_of(own.back(), target), tables_->rows_of(sources.back(), source), {}, target == source};
        const std::uint64_t end = tables_->tiles.start(target, source + 1);
        for (std::uint64_t first = tables_->tiles.start(target, source); first < end || tile.adds_loops;) {
          const auto piece = edges_->take(target, source, first, buffers_.decoding);
          tile.edges = piece.edges;
          runner.run(tile, pass.parameters, pass.masks, pass.gradient);
          tile.adds_loops = false;
          first += piece.edges.sources.size();
        }
      }
      session_->context.check_stop();
    }
  }

  // Norms.

  void measure_norms(std::size_t segment, PartRange parts) {
    for (const std::size_t op : pass.masks ? segment_at(segment).norms : std::vector<std::size_t>{}) {
      const std::size_t in = op_at(op).operands.front();
      const PartNorm<D>& norm = norms_->at(op);
      for (std::size_t part = parts.first; part < parts.end; ++part) {
        if (part + 1 < parts.end) tables_->store.expect({value(in), part + 1}, Access::read);
        norm.measure(device(), part, matrix(hold(value(in), part, Access::read), in, part), buffers_.spare.data());
      }
      norm.total(device());
      if (pass.statistics != nullptr)
        norm.follow(device(), running(pass.statistics, op, 0), running(pass.statistics, op, 1));
    }
  }

  void normalise(std::size_t segment, std::size_t part, std::vector<Held>& heard, bool only_recomputed) {
    for (const std::size_t op : segment_at(segment).norms) {
      if (only_recomputed && !plan().recomputed.contains(op)) continue;
      const Held slab = hold(value(op_at(op).operands.front()), part, Access::read);
      const Matrix<const T> in = matrix(slab, op, part);
      store_term(device(), matrix(heard.emplace_back(hold(value(op), part, Access::overwrite)), op, part), 0,
                 pass.masks ? norms_->at(op).standardised(in)
                            : Standardised<T>{in, running(pass.parameters, op, 0), running(pass.parameters, op, 1), 1});
    }
  }

  void measure_norm_gradients(std::size_t segment, std::size_t part) {
    for (const std::size_t op : segment_at(segment).norms) {
      if (!op_at(op).has_gradient) continue;
      norms_->at(op).measure_gradient(device(), part, matrix(hold(value(op), part, Access::read), op, part),
                                      matrix(hold(table::gradient(op), part, Access::read), op, part),
                                      buffers_.spare.data());
    }
  }

  void pass_norms_back(std::size_t segment, PartRange parts) {
    for (const std::size_t op : segment_at(segment).norms) {
      if (!op_at(op).has_gradient) continue;
      const std::size_t in = op_at(op).operands.front();
      const std::vector<Want> wants{
          {value(in), Access::read}, {table::gradient(op), Access::read}, {table::gradient(in), Access::update}};
      norms_->at(op).total(device());
      for (std::size_t part = parts.first; part < parts.end; ++part) {
        if (part + 1 < parts.end) expect_all(wants, part + 1);
        const std::vector<Held> slabs = hold_all(wants, part);
        norms_->at(op).add_slope(device(), matrix(slabs[0], op, part), matrix(slabs[1], op, part),
                                 matrix(slabs[2], op, part));
        tables_->store.discard({table::gradient(op), part});
      }
    }
  }

  template <class U>
  [[nodiscard]] U* running(U* parameters, std::size_t norm, std::size_t which) const {
    return parameters + model_->whole.parameters[op_at(norm).weights[which]].offset;
  }

  Session<D>* session_;
  const SegmentedProgram* model_;
  PartTables<D>* tables_;
  EdgeSlabs<D>* edges_;
  const Norms* norms_;
  std::size_t label_words_;
  Buffers buffers_;
  Buffer<std::byte> on_edges_;
  std::deque<Executor<D>> on_rows_;
  BatchBuilder rows_;
};

}  // namespace capsule::detail
