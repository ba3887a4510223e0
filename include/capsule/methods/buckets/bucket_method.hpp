// Trains learned rows on every link once an epoch, with only a few partitions of the table on the device.
//
// A LightGCN's output is S W, for the table W and a symmetric smoothing S over the graph. An epoch computes that
// output exactly, trains it as if it were the table, and then sends its whole change D back: W += gain S D. So the
// graph is crossed twice an epoch and not twice a step, and a step needs no more than its own rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/monitor.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/learned_rows.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/buckets/plan.hpp>
#include <capsule/methods/buckets/residence.hpp>
#include <capsule/methods/buckets/stepper.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/decoders.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/plan/policies.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail::buckets {

/// How the budgets are spent. Beside the options, only the number of partitions shapes the batches.
template <Device D>
struct Capacity {
  static constexpr std::size_t fewest_slots = 3;  // A capsule's two, and one on its way.

  Capacity(const Job<D>& job, std::uint32_t count) {
    const Graph& graph = job.session->graph;
    const Options& options = job.session->options;
    const std::size_t width = job.session->learned.width;
    const std::size_t types = TypeOfNode::count(graph);
    partitions = {
        count, static_cast<std::uint32_t>(divide_up(graph.nodes(), count)), {options.seed, Purpose::partition}};
    const std::size_t places = std::size_t{partitions.rows} * (count == 1 ? 1 : 2);
    const std::size_t partition_bytes = DealtTable::partition_bytes(partitions, width);
    most_links = std::max(partition_bytes / 8 / sizeof(Link), 8 * options.batch_size) + types;
    residence = {std::min<std::size_t>(count, fewest_slots), partition_bytes,
                 round_up(most_links * sizeof(Link) + places * sizeof(NodeId), page_bytes) + 3 * types * page_bytes};
    step = {options.batch_size,
            options.link.negatives,
            width,
            places,
            relation_count(graph),
            decoder_for(graph, options.link),
            options.link.loss,
            options.rows.penalty};
    besides =
        job.demand.device_bytes + Arena::charge(gradient_size(*job.recording, options) * sizeof(typename D::Scalar));
  }

  /// The fewest partitions that fit, with as many slots as do.
  static Capacity solve(const Job<D>& job) {
    const HostSession& session = *job.session;
    const std::size_t most = std::min<std::size_t>(Partitions::most, session.graph.nodes());
    std::vector<Capacity> all;
    for (std::uint32_t count = 1; count <= most; ++count) {
      const Capacity one{job, count};
      if (count == most || (count != 2 && one.partitions.capsules() >= session.options.capsules)) all.push_back(one);
    }
    const std::size_t least = std::ranges::min_element(all, {}, &Capacity::device_bytes)->device_bytes();
    const auto first_that_fits = [&](std::size_t memory) {
      return std::ranges::find_if(all, [&](const Capacity& one) { return one.fits(job, memory); });
    };
    job.demand.require(session, least,
                       [&](std::size_t memory) { return first_that_fits(memory) != all.end() ? 0 : unlimited; });
    Capacity chosen = *first_that_fits(session.context.arena.limit());
    for (Capacity more = chosen; ++more.residence.slots <= more.partitions.count;) {
      if (more.fits(job, session.context.arena.limit())) chosen = more;
    }
    return chosen;
  }

  [[nodiscard]] std::size_t device_bytes() const {
    return besides + residence.device_bytes() + bytes_of<Stepper<typename D::Scalar>>(step) +
           step.uses() * D::costs.bytes_per_index;
  }

  [[nodiscard]] bool fits(const Job<D>& job, std::size_t memory) const {
    const HostSession& session = *job.session;
    const std::size_t stream = Context::most_stream_bytes(memory);
    const std::size_t training = session.on_host(device_bytes()) + stream;
    const std::size_t planning =
        session.on_host(besides) + TypeOfNode::bytes_for(session.graph) + 6 * stream +
        std::max(Arena::charge(8 * partitions.capsules() * partitions.capsules()), partitions.count * page_bytes);
    return device_bytes() <= session.device_room() && std::max(training, planning) + job.demand.host_bytes <= memory;
  }

  Partitions partitions{};
  std::size_t most_links;
  ResidenceShape residence{};
  StepShape step{};
  std::size_t besides;  // Of the device: the relations' rows, with their gradient and their optimiser's state.
};

template <Device D>
class BucketMethod final : public TrainingMethod<D> {
  using T = typename D::Scalar;

 public:
  BucketMethod(Job<D> job, const AnyLoadOrder& order)
      : job_{std::move(job)},
        smoothing_{compile(*job_.recording)},
        capacity_{reserve_disk(Capacity<D>::solve(job_))},
        plan_{session(), capacity_.partitions, capacity_.most_links, capacity_.residence.slots, order} {
    summary_.capsules = plan_.partitions.capsules();
    summary_.capsule_nodes = std::min(capacity_.step.places, session().graph.nodes());
    summary_.cached = plan_.is_cached;
    summary_.bytes_per_epoch = plan_.links.bytes;
    summary_.disk_bytes = plan_.disk_bytes;
    summary_.device_bytes = capacity_.device_bytes();
    summary_.prepare_seconds = made_.seconds();
    for (const Visit& visit : plan_.visits) {
      std::size_t steps = 0;
      for (std::size_t type = 0; type < plan_.types; ++type) steps += steps_of(visit, type);
      first_steps_.push_back(first_steps_.back() + steps);
      summary_.bytes_per_epoch += 2 * visit.moves.size() * capacity_.residence.partition_bytes;
    }
  }

  [[nodiscard]] const PlanSummary& summary() const override { return summary_; }
  [[nodiscard]] std::size_t steps_per_epoch() const override { return first_steps_.back(); }
  [[nodiscard]] LoaderCounters counters() const override { return counters_; }

  EpochEstimate estimate(T* parameters) override {
    const Buffer<T> gradient = device().template allocate<T>(job_.recording->parameter_count(true));
    const Stopwatch dealing;
    epoch_ = std::make_unique<Epoch>(*this);
    const double read_seconds = dealing.seconds() * static_cast<double>(summary_.bytes_per_epoch) /
                                static_cast<double>(2 * plan_.partitions.count * epoch_->table.bytes);
    const std::size_t steps = std::min<std::size_t>(first_steps_[1], 8);
    add_gradient({0, parameters, gradient.data(), {}, true});
    const Stopwatch watch;
    for (std::size_t step = 0; step < steps; ++step) add_gradient({step, parameters, gradient.data(), {}, true});
    device().synchronize();
    const double each = watch.seconds() / static_cast<double>(steps);
    stop();
    return {each * static_cast<double>(steps_per_epoch()), read_seconds};
  }

  void start(const Schedule& /*schedule*/, T* /*parameters*/) override { stop(); }

  void add_gradient(const Turn<T>& turn) override {
    const Options& options = session().options;
    const std::size_t step = turn.step % steps_per_epoch();
    if (!epoch_) epoch_ = std::make_unique<Epoch>(*this);
    Residence<D>& residence = epoch_->held->residence;
    while (step >= first_steps_[epoch_->entered]) residence.enter(epoch_->entered++);

    // The types take their steps in a random order, so that none has the last word.
    const std::size_t index = epoch_->entered - 1;
    const Random shuffle = Random{options.seed, Purpose::shuffle}[turn.step - step + first_steps_[index]];
    std::size_t batch = Permutation{first_steps_[index + 1] - first_steps_[index], shuffle}(step - first_steps_[index]);
    std::size_t type = 0;
    for (; batch >= steps_of(plan_.visits[index], type); ++type) batch -= steps_of(plan_.visits[index], type);
    Draw draw = residence.of_type(type);
    const std::size_t batches = steps_of(plan_.visits[index], type);
    draw.first = draw.links.size() * batch / batches;
    draw.count = draw.links.size() * (batch + 1) / batches - draw.first;
    draw.shuffle = {draw.links.size(), shuffle[~type]};
    draw.negatives = Random{options.seed, Purpose::negatives}[turn.step];
    draw.mean_degree = plan_.mean_degrees[type];

    const double epochs_done = static_cast<double>(turn.step) / static_cast<double>(steps_per_epoch());
    const double rate =
        turn.again ? 0 : options.rows.learning_rate * (options.schedule ? options.schedule(epochs_done) : 1);
    const Timeline::Mark mark{session().context.timeline, Timeline::Work::compute};
    epoch_->held->stepper.step(device(), residence.rows(capacity_.step.width), draw, turn, static_cast<T>(rate));
    epoch_->links += turn.again ? 0 : draw.count;
  }

  void check(LossTotals& totals) override {
    Objective<T>& objective = epoch_->held->stepper.objective;
    objective.book(device());
    objective.look_for_bad_step(device(), totals);
  }

  /// It ends the epoch, whose rows only now become the run's.
  void collect(LossTotals& totals) override {
    epoch_->held->stepper.objective.collect(device(), totals);
    totals.examples += epoch_->links;
    epoch_->held->residence.leave();
    epoch_->held.reset();
    if (!totals.first_bad_step) take_rows();
    stop();
  }

  /// Links are scored exactly, by the trainer.
  Evaluation validate(const T* /*parameters*/) override { return {}; }
  void stop() override { epoch_.reset(); }
  void unload() override { stop(); }

 private:
  /// The smoothest part of a change comes back whole, and overshoots by all of it at a gain of 2. Rougher parts are
  /// damped twice, and want all the gain that they can get.
  static constexpr float gain = 1.5F;

  struct Epoch {
    struct Held {
      Residence<D> residence;
      Stepper<T> stepper;
    };

    explicit Epoch(BucketMethod& method) : outputs{method.outputs()}, table{method.deal(outputs)} {
      held.reset(new Held{{method.session(), method.plan_, table, method.capacity_.residence, method.counters_},
                          {method.device(), method.capacity_.step}});
      held->stepper.begin(method.device());
    }

    Extent outputs;  // As it began.
    DealtTable table;
    std::unique_ptr<Held> held;  // Null before and after its steps, when the table's streams need the memory.
    std::size_t entered = 0;
    std::size_t links = 0;
  };

  [[nodiscard]] Session<D>& session() const { return *job_.session; }
  [[nodiscard]] D& device() const { return session().device; }
  [[nodiscard]] bool smooths() const { return smoothing_.hops() != 0; }
  [[nodiscard]] std::size_t steps_of(const Visit& visit, std::size_t type) const {
    return divide_up(plan_.link_runs[visit.bucket.first_run + type].count, capacity_.step.links);
  }

  /// The plan; and the best table, the latest, the one in work and the next, with two more if it is smoothed.
  [[nodiscard]] Capacity<D> reserve_disk(const Capacity<D>& capacity) const {
    DiskBudget& disk = session().context.disk;
    const std::uint64_t table = DiskBudget::on_disk(capacity.partitions.count * capacity.residence.partition_bytes);
    const std::uint64_t needed = disk.held() + (smooths() ? 5 : 3) * table + job_.demand.other_disk_bytes +
                                 DiskBudget::on_disk(session().graph.edges() * sizeof(Link));
    disk.raise_to(needed / 2 * 3);
    disk.require(needed, "for the tables of learned rows");
    return capacity;
  }

  /// Gives `sink` S times these rows, in the order of the nodes.
  void smooth(const Extent& rows, const ResultSink& sink) const {
    std::vector<RowTable> inputs;
    inputs.reserve(smoothing_.inputs.size());
    for (const InputTable input : smoothing_.inputs) {
      inputs.push_back(input == InputTable::learned ? RowTable{rows, capacity_.step.width}
                                                    : open_stored(session().graph, input, session().context));
    }
    const auto all = std::make_shared<NodeSet>(session().context.arena, session().graph.nodes());
    all->insert_all();
    all->count();
    device().allow_bfloat16(false);
    Inference<D>{session(), smoothing_, inputs, nullptr, session().device_room() - capacity_.besides}.run(all, sink);
    device().allow_bfloat16(session().options.precision == Precision::bfloat16);
  }

  [[nodiscard]] Extent outputs() const {
    Extent rows = session().learned.latest.value().values;
    if (!smooths()) return rows;
    Appender out{PagedFile::scratch(session().context)};
    smooth(rows, [&](auto /*nodes*/, Matrix<float> done) { out.append(std::span{done.data, done.row(done.rows)}); });
    return out.finish();
  }

  [[nodiscard]] DealtTable deal(const Extent& outputs) const {
    Scanner rows{outputs};
    Scanner state{session().learned.state.value().values};
    Scanner offsets{open_column(session().graph, stored::offsets, session().context)};
    auto begin = offsets.read<std::uint64_t>();
    const std::size_t width = capacity_.step.width;
    return {plan_.partitions, session().graph.nodes(), width, session().context, [&](std::span<float> record) {
              rows.read(record.first(width));
              record[width + after_row::state] = state.read<float>();
              const auto end = offsets.read<std::uint64_t>();
              record[width + after_row::degree] = static_cast<float>(end - std::exchange(begin, end));
            }};
  }

  void take_rows() {
    Context& context = session().context;
    LearnedRows& learned = session().learned;
    std::vector<float> before(learned.width);
    const auto [trained, state] = [&, this] {
      LearnedColumn::Writer rows{session().cache, context};
      LearnedColumn::Writer states{session().cache, context};
      std::optional<Scanner> outputs;
      if (smooths()) outputs.emplace(epoch_->outputs);
      epoch_->table.gather([&](std::span<float> record) {
        if (outputs) outputs->read(std::span{before});
        for (std::size_t c = 0; c < before.size(); ++c) record[c] -= before[c];
        rows.out.append(record.first(before.size()));
        states.out.push(record[before.size() + after_row::state]);
      });
      return std::pair{rows.finish(learned.width), states.finish(1)};
    }();
    epoch_.reset();
    learned.latest = smooths() ? moved_by(trained.values) : trained;
    learned.state = state;
  }

  [[nodiscard]] LearnedColumn moved_by(const Extent& change) const {
    LearnedColumn::Writer rows{session().cache, session().context};
    Scanner latest{session().learned.latest.value().values};
    smooth(change, [&](auto /*nodes*/, Matrix<float> done) {
      const std::span<float> values{done.data, done.row(done.rows)};
      for (float& value : values) value = latest.read<float>() + gain * value;
      rows.out.append(values);
    });
    return rows.finish(capacity_.step.width);
  }

  Stopwatch made_;
  Job<D> job_;
  Program smoothing_;
  Capacity<D> capacity_;
  Plan plan_;
  PlanSummary summary_;
  std::vector<std::size_t> first_steps_{0};  // Of each visit, and past the last.
  LoaderCounters counters_;
  std::unique_ptr<Epoch> epoch_;
};

}  // namespace capsule::detail::buckets
