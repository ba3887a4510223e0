// Trains a model of learned rows on every edge once an epoch, with only a few partitions of the table on the device.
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
#include <capsule/infer/inputs.hpp>
#include <capsule/infer/scorer.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/learned_rows.hpp>
#include <capsule/load/session.hpp>
#include <capsule/load/shard.hpp>
#include <capsule/methods/buckets/plan.hpp>
#include <capsule/methods/buckets/residence.hpp>
#include <capsule/methods/buckets/stepper.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/methods/rows/adagrad.hpp>
#include <capsule/methods/rows/rank_mean.hpp>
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
    const std::size_t kinds = EdgeKinds{graph}.all.size();
    most_edges = std::max(partition_bytes / 16 / sizeof(Edge), 8 * options.batch_size) + kinds;
    residence = {std::min<std::size_t>(count, fewest_slots), partition_bytes,
                 round_up(most_edges * sizeof(Edge) + places * sizeof(CandidateRow), page_bytes) +
                     (kinds + 2 * types) * page_bytes};
    step = {options.batch_size,
            slices_of<D>(options.batch_size),
            options.link.negatives,
            width,
            places,
            job.recording->decoder.get(),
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
    return besides + residence.device_bytes() + bytes_of<StepBuffers<typename D::Scalar>>(step) +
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
  std::size_t most_edges;
  ResidenceShape residence{};
  StepShape step{};
  std::size_t besides;  // Of the device: the decoder's weights, with their gradient and their optimiser's state.
};

/// The plan; and the best table, the latest, the one in work and the next, with two more if it `smooths`.
inline std::uint64_t disk_bytes(const HostSession& session, bool smooths) {
  const Graph& graph = session.graph;
  return (smooths ? 6 : 4) * session.learned.disk_bytes() + 1_MiB +
         DiskBudget::on_disk(graph.edges() * sizeof(Edge) + graph.nodes() * sizeof(CandidateRow));
}

template <Device D>
class BucketMethod final : public TrainingMethod<D> {
  using T = typename D::Scalar;

 public:
  BucketMethod(Job<D> job, const AnyLoadOrder& order)
      : job_{std::move(job)},
        smoothing_{compile(*job_.recording)},
        capacity_{Capacity<D>::solve(job_)},
        plan_{session(), capacity_.partitions, capacity_.most_edges, capacity_.residence.slots, order} {
    summary_.capsules = plan_.partitions.capsules();
    summary_.capsule_nodes = std::min(capacity_.step.places, session().graph.nodes());
    summary_.cached = plan_.is_cached;
    summary_.bytes_per_epoch = plan_.edges.bytes + 2 * plan_.moves * capacity_.residence.partition_bytes +
                               plan_.visits.size() * capacity_.step.places * sizeof(CandidateRow);
    summary_.disk_bytes = plan_.disk_bytes;
    summary_.device_bytes = capacity_.device_bytes();
    summary_.prepare_seconds = made_.seconds();
    for (const Visit& visit : plan_.visits) {
      std::size_t batches = 0;
      for (std::size_t kind = 0; kind < plan_.kinds.all.size(); ++kind) batches += batches_of(visit, kind);
      first_batches_.push_back(first_batches_.back() + batches);
    }
    shard_ = session().shard(first_batches_.back(), 1);
  }

  [[nodiscard]] const PlanSummary& summary() const override { return summary_; }
  [[nodiscard]] std::size_t steps_per_epoch() const override { return shard_.steps(); }
  [[nodiscard]] LoaderCounters counters() const override { return counters_; }

  EpochEstimate estimate(T* parameters) override {
    const Buffer<T> gradient = device().template allocate<T>(job_.recording->parameter_count(true));
    const Stopwatch dealing;
    epoch_ = std::make_unique<Epoch>(*this);
    const double read_seconds = dealing.seconds() * static_cast<double>(summary_.bytes_per_epoch) /
                                static_cast<double>(2 * plan_.partitions.count * epoch_->table.bytes);
    add_gradient({0, parameters, gradient.data(), {}, true});
    const Stopwatch watch;
    constexpr int trials = 8;
    for (int trial = 0; trial < trials; ++trial) add_gradient({0, parameters, gradient.data(), {}, true});
    device().synchronize();
    const double each = watch.seconds() / trials;
    stop();
    return {each * static_cast<double>(steps_per_epoch()), read_seconds};
  }

  void start(const Schedule& /*schedule*/, T* /*parameters*/) override { stop(); }

  void add_gradient(const Turn<T>& turn) override {
    if (!epoch_) epoch_ = std::make_unique<Epoch>(*this);
    const std::size_t batch = shard_.begin_of(turn.step % steps_per_epoch());
    if (batch == shard_.end()) return;
    Residence<D>& residence = epoch_->held->residence;
    const std::size_t index = visit_with(batch);
    if (std::exchange(epoch_->visit, index) != index) residence.enter(index, visit_with(shard_.end() - 1) + 1);
    const Draw draw = draw_of(batch, turn.step / steps_per_epoch());
    const double rate =
        rows::rate_at(session().options, static_cast<double>(turn.step) / static_cast<double>(steps_per_epoch()));
    const Timeline::Mark mark{session().context.timeline, Timeline::Work::compute};
    epoch_->held->stepper.step(residence.records(), draw, turn, static_cast<T>(rate));
    epoch_->links += turn.again ? 0 : draw.count * draw.ways;
  }

  void check(LossTotals& totals) override {
    Objective<T>& objective = epoch_->held->stepper.objective();
    objective.book(device());
    objective.look_for_bad_step(device(), totals);
  }

  /// It ends the epoch, whose rows only now become the run's.
  void collect(LossTotals& totals) override {
    epoch_->held->stepper.objective().collect(device(), totals);
    totals.examples += epoch_->links;
    epoch_->held->residence.leave();
    epoch_->held.reset();
    if (!totals.first_bad_step) smooths() ? take_change() : take_rows();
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
      Stepper<D> stepper;
    };

    explicit Epoch(BucketMethod& method) : outputs{method.outputs()}, table{method.deal(outputs)} {
      held.reset(new Held{{method.session(), method.plan_, table, method.capacity_.residence, method.counters_},
                          {method.device(), method.capacity_.step}});
    }

    Extent outputs;  // As it began.
    DealtTable table;
    std::unique_ptr<Held> held;  // Null before and after its steps, when the table's streams need the memory.
    std::optional<std::size_t> visit;
    std::size_t links = 0;
  };

  [[nodiscard]] Session<D>& session() const { return *job_.session; }
  [[nodiscard]] D& device() const { return session().device; }
  [[nodiscard]] bool smooths() const { return smoothing_.hops() != 0; }
  [[nodiscard]] std::size_t batches_of(const Visit& visit, std::size_t kind) const {
    return divide_up(plan_.edge_runs[visit.bucket.first_run + kind].count, capacity_.step.edges);
  }
  [[nodiscard]] std::size_t visit_with(std::size_t batch) const {
    return static_cast<std::size_t>(std::ranges::upper_bound(first_batches_, batch) - first_batches_.begin()) - 1;
  }

  /// The kinds take their turns in a random order, so that none has the last word.
  [[nodiscard]] Draw draw_of(std::size_t batch, std::size_t epoch) const {
    const std::size_t index = visit_with(batch);
    const Visit& visit = plan_.visits[index];
    const Random shuffle = Random{session().options.seed, Purpose::shuffle}[epoch][index];
    const std::size_t first = first_batches_[index];
    std::size_t turn = Permutation{first_batches_[index + 1] - first, shuffle}(batch - first);
    std::size_t kind = 0;
    for (; turn >= batches_of(visit, kind); ++kind) turn -= batches_of(visit, kind);
    Draw draw = epoch_->held->residence.of_kind(kind);
    draw.first = draw.edges.size() * turn / batches_of(visit, kind);
    draw.count = draw.edges.size() * (turn + 1) / batches_of(visit, kind) - draw.first;
    draw.shuffle = {draw.edges.size(), shuffle[~kind]};
    draw.negatives = Random{session().options.seed, Purpose::negatives}[epoch][batch];
    return draw;
  }

  /// Gives `sink` S times these rows, in the order of the nodes.
  void smooth(const Extent& rows, const ResultSink& sink) const {
    const std::vector<RowTable> inputs =
        open_inputs(smoothing_, session(), InputTable::learned, {rows, capacity_.step.width});
    const auto all = std::make_shared<NodeSet>(session().context.arena, session().graph.nodes());
    all->insert_all();
    all->count();
    device().allow_bfloat16(false);
    on_all_ranks(session(), 1, [&, this](const Program& program, const Targets& targets, const ResultSink& own) {
      Inference<D>{session(), program, inputs, nullptr, session().device_room() - capacity_.besides}.run(targets, own);
    })(smoothing_, all, sink);
    device().allow_bfloat16(session().options.precision == Precision::bfloat16);
  }

  [[nodiscard]] Extent outputs() const {
    Extent rows = session().learned.rows.value().values;
    if (!smooths()) return rows;
    Appender out{PagedFile::scratch(session().context)};
    smooth(rows, [&](auto /*nodes*/, Matrix<float> done) { out.append(std::span{done.data, done.row(done.rows)}); });
    return out.finish();
  }

  [[nodiscard]] DealtTable deal(const Extent& outputs) const {
    Scanner rows{outputs};
    Scanner states{session().learned.states.value().values};
    const std::size_t width = capacity_.step.width;
    return {plan_.partitions, session().graph.nodes(), width, session().context, [&](std::span<float> record) {
              rows.read(record.first(width));
              record[width] = states.read<float>();
            }};
  }

  /// Gives `sink` the epoch's rows in turn, as all ranks have left them.
  void gather(rows::RankMean::Sink sink) const {
    rows::RankMean mean{session(), std::move(sink)};
    epoch_->table.gather([&](std::span<float> record) { mean.push(record); });
  }

  [[nodiscard]] LearnedRows::Writer writer() const {
    return {session().learned, session().cache, session().context, session().context.stream_bytes()};
  }

  void take_rows() {
    LearnedRows::Writer out = writer();
    gather([&](std::span<float> row, float state) { out.push(row, state); });
    out.commit();
  }

  void take_change() {
    Context& context = session().context;
    std::vector<float> row(capacity_.step.width);
    const auto [change, new_states] = [&, this] {
      Appender changes{PagedFile::scratch(context)};
      Appender states{PagedFile::scratch(context), 0, context.stream_bytes() / 4};
      Scanner before{epoch_->outputs};
      gather([&](std::span<float> trained, float state) {
        for (float& value : trained) value -= before.read<float>();
        changes.append(trained);
        states.push(state);
      });
      return std::pair{changes.finish(), states.finish()};
    }();
    epoch_.reset();
    LearnedRows::Writer out = writer();
    Scanner latest{session().learned.rows.value().values, context.stream_bytes() / 2};
    Scanner states{new_states, context.stream_bytes() / 4};
    smooth(change, [&](auto /*nodes*/, Matrix<float> done) {
      for (std::size_t node = 0; node < done.rows; ++node) {
        for (std::size_t c = 0; c < row.size(); ++c) row[c] = latest.read<float>() + gain * done(node, c);
        out.push(row, states.read<float>());
      }
    });
    out.commit();
  }

  Stopwatch made_;
  Job<D> job_;
  Program smoothing_;
  Capacity<D> capacity_;
  Plan plan_;
  PlanSummary summary_;
  std::vector<std::size_t> first_batches_{0};  // Of each visit, and past the last.
  Shard shard_{0, 1, 0, 1};                    // Of the batches.
  LoaderCounters counters_;
  std::unique_ptr<Epoch> epoch_;
};

}  // namespace capsule::detail::buckets
