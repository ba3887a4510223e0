// The planner of the full-graph methods: how large a part is, how many parts hear a hop together, and where each
// table lives. All that shapes a sum follows from sizes and budgets alone, so a run can be repeated to the bit;
// measured rates only choose between keeping a hop and making it again, which gives the same values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/methods/full_graph/rates.hpp>
#include <capsule/methods/full_graph/slab_store.hpp>
#include <capsule/methods/full_graph/sweep.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/segments.hpp>
#include <capsule/plan/arrangement.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule::detail {

struct FullGraphSettings {
  AnyPartitioner partitioner;
  std::optional<AnyLoadOrder> order;  // Only the delayed method has one.
  Placement placement;
  DelayOptions options;

  [[nodiscard]] bool is_delayed() const { return order.has_value(); }
};

template <Device D>
class SweepPlanner {
  using T = typename D::Scalar;

 public:
  SweepPlanner(const Job<D>& job, const SegmentedProgram& model, const RecordShape& records,
               const FullGraphSettings& settings)
      : job_{&job}, session_{job.session}, model_{&model}, records_{&records}, settings_{&settings} {}

  /// Throws, naming the smallest budget that would do, if one is too small.
  [[nodiscard]] SweepPlan solve() const {
    std::vector<Candidate> candidates;
    const std::size_t most = std::min(graph().nodes(), std::max(most_chosen_parts, session_->options.capsules));
    const std::size_t least =
        std::clamp(std::max(session_->options.capsules, divide_up(graph().nodes(), 1U << 30U)), std::size_t{1}, most);
    for (std::size_t parts = least; parts <= most; parts += divide_up(parts, 10)) candidates.push_back(measure(parts));
    refuse_if_too_small(candidates);
    job_->demand.examples->require_some(graph());

    const Candidate& whole = candidates.front();
    const std::uint64_t all = whole.fixed + bytes_of_tables(whole.plan);
    if (uses(Placement::device) && all <= device_room(whole) && host_bytes(whole, all, 0, memory()) <= memory())
      return place(whole, 0, device_room(whole) - whole.fixed, 0);

    // Larger parts take fewer steps or transfers, and leave less for the tables.
    std::erase_if(candidates, [&](const Candidate& candidate) { return !fits(candidate, memory()); });
    const std::size_t share = settings_->is_delayed() ? 2 : 5;
    const auto modest = std::ranges::find_if(candidates, [&, this](const Candidate& candidate) {
      return candidate.fixed + candidate.pool <= device_room(candidate) / share;
    });
    return divide_the_rest(
        modest != candidates.end() ? *modest : std::ranges::min(candidates, {}, [&](const Candidate& candidate) {
          return host_bytes(candidate, candidate.fixed + candidate.pool, candidate.pool, memory()) + candidate.fixed;
        }));
  }

  /// The same parts, with as many of the fullest one's `slabs` of edges held through a visit as the budgets allow.
  [[nodiscard]] SweepPlan holding_edges(const SweepPlan& plan, std::size_t slabs) const {
    const auto has_room = [&, this](std::size_t held) { return fits(measure(plan.parts, held), memory()); };
    return divide_the_rest(measure(plan.parts, last_where(plan.held_edge_slabs, slabs, has_room)));
  }

  void choose_recomputation(SweepPlan& plan, const Rates& rates) const {
    const auto on_disk = [&](std::size_t table) { return static_cast<double>(plan.tables[table].disk_bytes()); };
    const bool disk_is_short =
        session_->options.disk != 0 && disk_bytes(plan) + job_->demand.other_disk_bytes > session_->options.disk;
    for (std::size_t s = 0; s + 1 < segments().size() && !goes_by_parts(plan); ++s) {
      const Segment& segment = segments()[s];
      const auto consider = [&](std::size_t op, double seconds) {
        const double keeping = on_disk(table::value(op)) * (1 / rates.write + 1 / rates.read);
        const bool pays =
            keeping != 0 && settings_->placement == Placement::automatic && (disk_is_short || seconds < keeping);
        if (!segment.constant && !segment.passes.contains(op) && (pays || settings_->placement == Placement::recompute))
          plan.recomputed.insert(op);
      };
      for (const std::size_t norm : segment.norms)
        consider(norm, on_disk(table::value(op_at(norm).operands.front())) / rates.read);
      for (const Hop& hop : segment.hops) {
        double read = on_disk(table::edges);
        for (const Joint source : hop.sources) read += on_disk(table::value(source.whole)) * blocks(plan, s);
        consider(hop.result, read / rates.read + work_of(hop.program, graph().edges()).seconds(rates));
      }
    }
  }

  [[nodiscard]] EpochEstimate estimate(const SweepPlan& plan, const Rates& rates) const {
    // However narrow a hop is, it weighs each edge and looks at each row of each tile: as long as gathering this much.
    const Effort indexing{.bytes = static_cast<double>(192 * graph().edges() + 64 * graph().nodes() * plan.parts)};
    EpochEstimate times;
    const Traffic traffic = traffic_of(plan);
    times.read_seconds =
        static_cast<double>(traffic.bytes_read) / rates.read + static_cast<double>(traffic.bytes_written) / rates.write;
    for (const Segment& segment : segments()) {
      if (segment.constant) continue;
      const bool again = !goes_by_parts(plan) && &segment != &segments().back();
      times.compute_seconds += (again ? 4 : 3) * work_of(segment.rows, graph().nodes()).seconds(rates);
      for (const Hop& hop : segment.hops) {
        const int passes = 1 + (hop.reduction().has_gradient ? 1 : 0) + (plan.recomputed.contains(hop.result) ? 1 : 0);
        times.compute_seconds +=
            passes * (work_of(hop.program, graph().edges()).seconds(rates) + indexing.seconds(rates));
      }
    }
    return times;
  }

  /// What an epoch moves to and from the disk, if no tile is empty and the pool saves nothing.
  [[nodiscard]] Traffic traffic_of(const SweepPlan& plan) const {
    Traffic traffic;
    const std::vector<Uses> uses = uses_of(plan);
    for (std::size_t t = 0; t < uses.size(); ++t) {
      const auto on_disk = static_cast<double>(plan.tables[t].disk_bytes());
      traffic.bytes_read += static_cast<std::uint64_t>(uses[t].reads * on_disk);
      traffic.bytes_written += static_cast<std::uint64_t>(uses[t].writes * on_disk);
    }
    return traffic;
  }

  /// The mean size of those transfers, on which the disk's rates depend.
  [[nodiscard]] std::size_t transfer_bytes(const SweepPlan& plan) const {
    double bytes = 0;
    double transfers = 0;
    const std::vector<Uses> uses = uses_of(plan);
    for (std::size_t t = 0; t < uses.size(); ++t) {
      const double moved = (uses[t].reads + uses[t].writes) * static_cast<double>(plan.tables[t].disk_bytes());
      bytes += moved;
      if (moved != 0) transfers += moved / static_cast<double>(plan.tables[t].slab_bytes);
    }
    return static_cast<std::size_t>(bytes / std::max(transfers, 1.0));
  }

  /// The lasting tables go to disk whole while the memory is needed for scoring.
  [[nodiscard]] std::uint64_t disk_bytes(const SweepPlan& plan) const {
    std::uint64_t lasting = 0;
    std::uint64_t spilled = 0;
    const std::vector<Uses> uses = uses_of(plan);
    for (std::size_t t = 0; t < uses.size(); ++t) {
      if (plan.tables[t].lasting) lasting += plan.tables[t].bytes();
      if (!plan.tables[t].lasting && uses[t].writes != 0) spilled += plan.tables[t].disk_bytes();
    }
    return lasting + std::max(spilled, Arrangement::disk_bytes(graph(), *records_));
  }

  [[nodiscard]] std::vector<TablePlace> describe(const SweepPlan& plan) const {
    std::vector<TablePlace> places;
    const auto add = [&, this](std::string name, std::size_t t, bool recomputed = false) {
      const TableSpec& spec = plan.tables[t];
      if (spec.slabs == 0 || (!recomputed && spec.on_device == 0 && uses_of(plan)[t].reads == 0)) return;
      places.push_back(
          {std::move(name), spec.bytes(), spec.on_device * spec.slab_bytes, spec.in_ram * spec.slab_bytes, recomputed});
    };
    const auto add_both = [&, this](const std::string& name, std::size_t op) {
      const std::string wide = fmt::format("{} ({} wide)", name, op_at(op).width);
      add(plan.history.contains(op) ? "history of " + wide : wide, table::value(op), plan.recomputed.contains(op));
      add("gradient of " + wide, table::gradient(op));
    };
    add("edges", table::edges);
    for (std::size_t op = 0; op < model_->whole.ops.size(); ++op) {
      if (op_at(op).template is<ops::Input>())
        add_both(op_at(op).reads(InputTable::features) ? "features" : "degrees", op);
    }
    for (std::size_t s = 0; s < segments().size(); ++s) {
      for (const std::size_t op : segments()[s].heard())
        add_both(fmt::format("segment {} {}", s + 1, op_at(op).template is<ops::BatchNorm>() ? "norm" : "hop"), op);
      for (const Joint result : segments()[s].results) add_both(fmt::format("segment {} result", s + 1), result.whole);
    }
    return places;
  }

 private:
  struct Candidate {
    SweepPlan plan;
    std::size_t fixed = 0;  // On the device, beside the tables and the pool.
    std::size_t pool = 0;   // The least.
  };

  /// How often an epoch moves each slab that lives on disk.
  struct Uses {
    double reads = 0;
    double writes = 0;

    [[nodiscard]] double cost() const { return reads + 1.5 * writes; }
  };

  [[nodiscard]] const Graph& graph() const { return session_->graph; }
  [[nodiscard]] const std::vector<Segment>& segments() const { return model_->segments; }
  [[nodiscard]] const Op& op_at(std::size_t index) const { return model_->whole.ops[index]; }
  [[nodiscard]] std::size_t memory() const { return session_->context.budget.usable(); }
  [[nodiscard]] bool validates() const { return session_->options.validate && graph().size(Split::val) != 0; }
  [[nodiscard]] bool goes_by_parts(const SweepPlan& plan) const { return settings_->is_delayed() || plan.parts == 1; }
  [[nodiscard]] bool uses(Placement tier) const {
    return settings_->placement == tier || settings_->placement == Placement::automatic;
  }
  static double blocks(const SweepPlan& plan, std::size_t segment) {
    return static_cast<double>(divide_up(plan.parts, plan.block_parts[segment]));
  }
  static std::uint64_t bytes_of_tables(const SweepPlan& plan) {
    std::uint64_t bytes = 0;
    for (const TableSpec& spec : plan.tables) bytes += spec.bytes();
    return bytes;
  }

  [[nodiscard]] Candidate measure(std::size_t parts, std::size_t held_edge_slabs = 0) const {
    Candidate candidate;
    SweepPlan& plan = candidate.plan;
    plan.part_rows = divide_up(graph().nodes(), parts);
    plan.parts = divide_up(graph().nodes(), plan.part_rows);
    plan.clusters = clusters_for(plan.parts);
    // Work on edges may take about as much memory as that on rows.
    const std::size_t on_rows = Sweep<D>::row_bytes(*model_, plan.part_rows) + 1_KiB * plan.part_rows;
    const std::size_t most =
        (std::size_t{1} << 28U) / (1 + records_->edge_columns.features);  // 30 bits count its words.
    const std::size_t wanted = std::min({graph().edges(), (plan.parts == 1 ? 64 : 4) * plan.part_rows, most});
    plan.slab_edges = round_up(
        first_where(1, wanted,
                    [&](std::size_t edges) { return Sweep<D>::edge_bytes(*model_, plan.part_rows, edges) > on_rows; }),
        64);
    list_tables(plan);

    candidate.fixed = job_->demand.device_bytes + Sweep<D>::bytes_for(*model_, plan, *job_->task) +
                      Arena::charge(gradient_size(model_->whole, session_->options) * sizeof(T)) +
                      (plan.slab_edges + 2 * plan.part_rows) * session_->costs.bytes_per_index;
    for (const Segment& segment : segments())
      candidate.pool = std::max(candidate.pool, passing_bytes(plan, segment) + block_bytes(plan, segment));
    if (goes_by_parts(plan)) {
      const std::size_t twice_the_mean = 2 * graph().edges() / plan.parts / plan.slab_edges + 1;
      plan.held_edge_slabs = std::min(plan.tables[table::edges].slabs, std::max(held_edge_slabs, twice_the_mean));
      std::size_t visit = (plan.held_edge_slabs + 1) * plan.tables[table::edges].slab_bytes;
      for (const TableSpec& spec : plan.tables) visit += spec.slab_bytes;
      std::size_t passing = 0;
      for (const Segment& segment : segments()) passing = std::max(passing, window_bytes(plan, segment));
      candidate.pool = std::max(candidate.pool, visit + (plan.parts == 1 ? 0 : Sweep<D>::steps_in_flight * passing));
    }
    plan.index_bytes = Arena::charge(8 * plan.parts * (plan.parts + 16) + EdgeSlabs<D>::host_bytes(plan));
    for (const TableSpec& spec : plan.tables) plan.index_bytes += spec.slabs * SlabStore<D>::bookkeeping_bytes;
    return candidate;
  }

  void list_tables(SweepPlan& plan) const {
    const auto spec = [&](std::size_t row_bytes, bool lasting, bool is_data) {
      return TableSpec{Arena::charge(plan.part_rows * row_bytes), plan.parts, lasting, is_data};
    };
    plan.tables.resize(table::value(model_->whole.ops.size()));
    plan.tables[table::edges] = {Arena::charge(plan.slab_edges * 4 * records_->edge_words),
                                 divide_up(graph().edges(), plan.slab_edges) + plan.parts - 1, true, true};
    plan.tables[table::facts] = spec(8, true, false);
    plan.tables[table::labels] = spec(4 * (1 + records_->payload.label_words), true, true);
    std::set<std::size_t> tables;
    for (const Segment& segment : segments()) {
      tables.insert(segment.reads.begin(), segment.reads.end());
      for (const Hop& hop : segment.hops) {
        for (const Joint source : hop.sources) {
          if (settings_->is_delayed() && model_->varies[source.whole]) plan.history.insert(source.whole);
        }
      }
    }
    for (const std::size_t op : tables) {
      const std::size_t row_bytes = op_at(op).width * sizeof(T);
      const bool is_history = plan.history.contains(op);
      plan.tables[table::value(op)] = spec(row_bytes, is_history || !model_->varies[op], !model_->varies[op]);
      if (op_at(op).has_gradient) plan.tables[table::gradient(op)] = spec(row_bytes, is_history, false);
      if (is_history && validates()) plan.tables[table::shadow(op)] = spec(row_bytes, false, false);
    }
  }

  static std::size_t slabs_of(const SweepPlan& plan, std::size_t op) {
    return plan.tables[table::value(op)].slab_bytes + plan.tables[table::gradient(op)].slab_bytes;
  }

  /// What is held of one source part, in any of its hops.
  [[nodiscard]] std::size_t window_bytes(const SweepPlan& plan, const Segment& segment) const {
    std::size_t most = 0;
    for (const Hop& hop : segment.hops) {
      std::size_t bytes = plan.tables[table::facts].slab_bytes;
      for (const Joint source : hop.sources) {
        bytes += hop.reduction().is<ops::Aggregate>() ? plan.tables[table::value(source.whole)].slab_bytes
                                                      : slabs_of(plan, source.whole);
      }
      most = std::max(most, bytes);
    }
    return most;
  }

  /// What streams past a block: the slabs in use, those read ahead and those written behind.
  [[nodiscard]] std::size_t passing_bytes(const SweepPlan& plan, const Segment& segment) const {
    std::size_t rows = plan.tables[table::facts].slab_bytes + plan.tables[table::labels].slab_bytes;
    for (const Joint input : segment.inputs) rows += slabs_of(plan, input.whole);
    for (const Joint result : segment.results) rows += plan.tables[table::value(result.whole)].slab_bytes;
    for (const std::size_t norm : segment.norms)
      rows += slabs_of(plan, norm) + slabs_of(plan, op_at(norm).operands.front());
    return std::max(2 * rows, Sweep<D>::steps_in_flight * window_bytes(plan, segment));
  }

  /// What is held for each part of a block.
  [[nodiscard]] std::size_t block_bytes(const SweepPlan& plan, const Segment& segment) const {
    std::size_t bytes = 0;
    std::size_t most_at_targets = 0;
    for (const Hop& hop : segment.hops) {
      bytes += plan.tables[table::value(hop.result)].slab_bytes;
      std::size_t at_targets = plan.tables[table::facts].slab_bytes + 2 * plan.tables[table::edges].slab_bytes;
      for (const Joint target : hop.targets) at_targets += slabs_of(plan, target.whole);
      most_at_targets = std::max(most_at_targets, at_targets);
    }
    return bytes + most_at_targets;
  }

  [[nodiscard]] std::size_t host_bytes(const Candidate& candidate, std::uint64_t on_device, std::size_t pool,
                                       std::size_t budget) const {
    const Demand& demand = job_->demand;
    const std::size_t stream = Context::most_stream_bytes(budget);
    std::size_t staging = 0;
    for (const TableSpec& spec : candidate.plan.tables) staging = std::max(staging, pool + spec.slab_bytes);
    const std::size_t training = session_->on_host(on_device) + (session_->costs.shares_host_memory ? 0 : staging) +
                                 demand.validation_bytes(budget) + 2 * stream + 4 * Arena::charge(4 * records_->words);
    const std::size_t arranging =
        session_->on_host(demand.device_bytes) +
        Arrangement::smallest_bytes(graph().nodes(), candidate.plan.clusters, *records_, stream);
    return demand.host_bytes + candidate.plan.index_bytes + std::max(training, arranging);
  }

  [[nodiscard]] bool fits(const Candidate& candidate, std::size_t budget) const {
    const std::size_t on_device = candidate.fixed + candidate.pool;
    return on_device <= session_->device_room() && host_bytes(candidate, on_device, candidate.pool, budget) <= budget;
  }

  [[nodiscard]] std::size_t device_room(const Candidate& candidate) const {
    if (!session_->costs.shares_host_memory) return session_->device_room();
    return last_where(0, std::min(session_->device_room(), memory()),
                      [&, this](std::size_t bytes) { return host_bytes(candidate, bytes, 0, memory()) <= memory(); });
  }

  void refuse_if_too_small(const std::vector<Candidate>& candidates) const {
    std::size_t least = unlimited;
    for (const Candidate& candidate : candidates) least = std::min(least, candidate.fixed + candidate.pool);
    job_->demand.require(*session_, least, [&, this](std::size_t budget) {
      return std::ranges::any_of(candidates, [&, this](const Candidate& candidate) { return fits(candidate, budget); })
                 ? 0
                 : unlimited;
    });
  }

  // A larger block scans its sources less often; a resident table is not scanned at all.
  [[nodiscard]] SweepPlan divide_the_rest(const Candidate& candidate) const {
    constexpr std::size_t steps = 64;
    const std::size_t spare = device_room(candidate) - candidate.fixed - candidate.pool;
    std::optional<std::pair<double, SweepPlan>> best;
    for (std::size_t step = 0; step <= (settings_->is_delayed() ? 0 : steps); ++step) {
      const std::size_t pool = candidate.pool + spare / steps * step;
      const std::size_t resident = uses(Placement::device) ? spare - (pool - candidate.pool) : 0;
      const std::size_t host = host_bytes(candidate, candidate.fixed + pool + resident, pool, memory());
      if (host > memory()) break;
      SweepPlan plan = place(candidate, pool, resident, uses(Placement::ram) ? memory() - host : 0);
      const Traffic traffic = traffic_of(plan);
      const double cost =
          Uses{static_cast<double>(traffic.bytes_read), static_cast<double>(traffic.bytes_written)}.cost();
      if (!best || cost < best->first) best.emplace(cost, std::move(plan));
    }
    return std::move(best.value().second);
  }

  [[nodiscard]] SweepPlan place(const Candidate& candidate, std::size_t pool, std::size_t device,
                                std::size_t ram) const {
    SweepPlan plan = candidate.plan;
    plan.pool_bytes = pool;
    plan.device_bytes = candidate.fixed + pool + session_->costs.fixed_bytes;
    for (const Segment& segment : segments()) {
      const std::size_t each = block_bytes(plan, segment);
      plan.block_parts.push_back(
          pool == 0 || each == 0 ? plan.parts : std::min((pool - passing_bytes(plan, segment)) / each, plan.parts));
    }
    const std::vector<Uses> uses = uses_of(plan);
    std::vector<std::size_t> order(uses.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater{}, [&](std::size_t t) { return std::pair{uses[t].cost(), uses.size() - t}; });
    for (const std::size_t t : order) {
      TableSpec& spec = plan.tables[t];
      if (spec.slabs == 0 || (pool != 0 && uses[t].cost() == 0)) continue;
      spec.on_device = std::min(spec.slabs, device / spec.slab_bytes);
      spec.in_ram = std::min(spec.slabs - spec.on_device, ram / spec.slab_bytes);
      plan.device_bytes += spec.on_device * spec.slab_bytes;
      device -= spec.on_device * spec.slab_bytes;
      ram -= spec.in_ram * spec.slab_bytes;
    }
    return plan;
  }

  // A part that takes steps of its own should see the whole graph. Otherwise a cluster's rows should fit a cache.
  [[nodiscard]] std::size_t clusters_for(std::size_t parts) const {
    const std::size_t mix = session_->options.mix;
    const std::size_t mixed = parts * (mix != 0 ? mix : 32);
    const std::size_t wanted = settings_->is_delayed() && parts > 1 ? mixed : std::max(parts, graph().nodes() / 4096);
    return std::clamp<std::size_t>(wanted, 1, std::min(divide_up(graph().nodes(), 8), Arrangement::most_clusters));
  }

  [[nodiscard]] std::vector<Uses> uses_of(const SweepPlan& plan) const {
    std::vector<Uses> uses(plan.tables.size());
    const bool by_parts = goes_by_parts(plan);
    // Within a visit, a part's own slabs are held; those of the data are read once for it.
    const auto use = [&](std::size_t t, double reads, double writes) {
      if (by_parts) {
        if (plan.tables[t].lasting)
          uses[t] = {std::max(uses[t].reads, 1.0), std::max(uses[t].writes, std::min(writes, 1.0))};
      } else {
        uses[t] = {uses[t].reads + reads, uses[t].writes + writes};
      }
    };
    use(table::labels, 1, 0);
    for (std::size_t s = 0; s < segments().size(); ++s) {
      const Segment& segment = segments()[s];
      if (segment.constant) continue;
      const bool is_last = s + 1 == segments().size();
      const std::vector<std::size_t> heard = segment.heard();
      for (const std::size_t op : heard) {
        const double kept = is_last || plan.recomputed.contains(op) ? 0 : 1;
        use(table::value(op), kept, kept);
      }
      for (const Joint input : segment.inputs) {
        if (std::ranges::count(heard, input.whole) != 0) continue;
        use(table::value(input.whole), is_last ? 1 : 2, 0);
        use(table::gradient(input.whole), 0, 1);
      }
      for (const Joint result : segment.results) {
        use(table::value(result.whole), 0, 1);
        use(table::gradient(result.whole), 1, 0);
      }
      for (const std::size_t norm : segment.norms) {
        use(table::value(op_at(norm).operands.front()), 3, 0);
        use(table::gradient(op_at(norm).operands.front()), 0, 1);
        use(table::gradient(norm), 1, 1);
      }
      for (const Hop& hop : segment.hops) {
        const double scans = by_parts ? static_cast<double>(plan.parts - 1) : blocks(plan, s);
        const double forward = plan.recomputed.contains(hop.result) ? 2 : 1;
        const double backward = hop.reduction().has_gradient ? 1 : 0;
        const double reading = forward + (hop.reduction().is<ops::Aggregate>() ? 0 : backward);
        use(table::edges, forward + backward, 0);
        uses[table::facts].reads += (scans + 1) * (forward + backward);
        for (const Joint target : hop.targets) {
          use(table::value(target.whole), reading, 0);
          use(table::gradient(target.whole), backward, backward);
        }
        for (const Joint source : hop.sources) {
          uses[table::value(source.whole)].reads += scans * reading;
          uses[table::gradient(source.whole)].reads += scans * backward;
          uses[table::gradient(source.whole)].writes += scans * backward;
        }
      }
    }
    return uses;
  }

  /// Of one forward pass over so many rows.
  [[nodiscard]] static Effort work_of(const Program& program, std::size_t rows) {
    Effort work;
    for (const Op& op : program.ops) {
      if (op.is<ops::Given>()) continue;
      work.bytes += static_cast<double>(rows * std::max<std::size_t>(op.width * sizeof(T), 64));
      for (const std::size_t weight : op.traits().is_linear_map ? op.weights : std::vector<std::size_t>{})
        work.operations += 2 * static_cast<double>(rows) * static_cast<double>(program.parameters[weight].size());
    }
    return work;
  }

  const Job<D>* job_;
  const Session<D>* session_;
  const SegmentedProgram* model_;
  const RecordShape* records_;
  const FullGraphSettings* settings_;
};

}  // namespace capsule::detail
