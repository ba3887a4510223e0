// What a job under the capsule method will take, before any of it is made. Bytes come from the planner's and the hops'
// own sizing. Times are counts of work at two measured rates: the device's products, and the disk's reads.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include <capsule/core/monitor.hpp>
#include <capsule/device/device.hpp>
#include <capsule/examples/route.hpp>
#include <capsule/infer/first_hop.hpp>
#include <capsule/infer/results.hpp>
#include <capsule/infer/streamed_hop.hpp>
#include <capsule/methods/batch_method.hpp>
#include <capsule/methods/capsule/capacity.hpp>
#include <capsule/methods/capsule/planner.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/program/segments.hpp>

namespace capsule::detail {

template <Device D>
class Previewer {
  using T = typename D::Scalar;

 public:
  /// `variant` is the recording as it will be trained.
  Previewer(const Job<D>& job, const Program& variant)
      : job_{&job},
        session_{job.session},
        graph_{&job.session->graph},
        variant_{&variant},
        program_{compile(with_lent_rows(variant))},
        demand_{BatchMethod<D>::demand_for(job, program_)} {}

  [[nodiscard]] JobPreview preview(const AnyCapsules& method) const {
    JobPreview preview{.disk_limit = session_->context.disk.limit()};
    if (job_->route->examples().traits.is_sampled) {
      add_plan(method, preview);
      preview.scoring_seconds = scoring_seconds();
    } else {
      const Examples& examples = *demand_.examples;
      const double rows = real(graph_->nodes() * std::max<std::size_t>(graph_->steps(), 1));
      const double pass = compute_seconds(program_, [&](std::size_t /*level*/) { return rows; }, degree());
      const double reading = real(graph_->bytes()) / disk_rate_;
      preview.scoring_seconds = pass + reading;
      preview.epoch_seconds =
          std::max(3 * pass * real(examples.count(*graph_, Split::train)) / real(graph_->examples()), reading);
    }
    for (double* const seconds : {&preview.planning_seconds, &preview.epoch_seconds, &preview.scoring_seconds})
      *seconds /= real(session_->ranks.size());
    preview.seconds = preview.planning_seconds + real(job_->epochs) * preview.epoch_seconds + preview.scoring_seconds;
    return preview;
  }

 private:
  // Against the rate of products: what goes on beside them, and a scattered float, in operations.
  static constexpr double overhead = 1.3;
  static constexpr double gather_cost = 24;
  static constexpr double member_cost = 60000;

  static double real(std::uint64_t count) { return static_cast<double>(count); }
  [[nodiscard]] double degree() const { return real(graph_->edges()) / real(graph_->nodes()); }

  [[nodiscard]] double measure_products() const {
    D& device = session_->device;
    constexpr std::size_t side = 128;
    const std::size_t room = std::min(session_->context.arena.available(), session_->device_room()) / 4;
    const std::size_t rows = std::clamp<std::size_t>(room / (2 * side * sizeof(T)), side, 16384);
    if (room < 2 * rows * side * sizeof(T)) return 1e10;
    const Buffer<T> values = device.template allocate<T>(2 * rows * side);
    device.for_each(values.size(), Fill<T>{values.data(), 1});
    const std::array terms{Product<T>{{values.data(), rows, side}, {values.data(), side, side}}};
    double fastest = std::numeric_limits<double>::infinity();
    for (int trial = 0; trial < 8; ++trial) {
      const Stopwatch watch;
      device.multiply(terms, {values.data() + rows * side, rows, side}, false, NoEpilogue{});
      device.synchronize();
      fastest = std::min(fastest, watch.seconds());
    }
    return real(2 * rows * side * side) / fastest;
  }

  [[nodiscard]] double measure_reads() const {
    const Extent edges = open_column(*graph_, stored::sources, session_->context);
    const std::uint64_t bytes = std::min<std::uint64_t>(edges.bytes, 128_MiB);
    const Stopwatch watch;
    for (Scanner scanner{edges.part(0, bytes)}; !scanner.done();) scanner.next<std::byte>();
    return bytes < 8_MiB ? 1e9 : real(bytes) / watch.seconds();  // Less cannot be timed, and hardly counts.
  }

  /// Of a forward pass in which a row hears from so many others.
  [[nodiscard]] double compute_seconds(const Program& program, FunctionRef<double(std::size_t)> rows_at,
                                       double heard) const {
    double operations = 0;
    for (const Op& op : program.ops) {
      if (op.level == Op::unused) continue;
      const double rows =
          rows_at(static_cast<std::size_t>(op.level)) * (op.space.is_edges() ? heard : real(op.space.ports()));
      if (op.is<ops::SparseDense>()) {
        const double entries = real(column_of(*graph_, stored::feature_values).rows) / real(graph_->nodes());
        operations += gather_cost * rows * real(op.width) * entries;
        continue;
      }
      std::size_t weights = 0;  // That a row meets: of a typed operation's, only its own type's.
      for (const std::size_t weight : op.weights) weights += program.parameters[weight].size();
      if (op.traits().is_typed && weights != 0)
        weights = op.columns() * (op.traits().is_linear_map ? program.ops[op.operands[0]].width / op.space.ports() : 1);
      operations += 2 * overhead * rows * real(weights);
      operations += gather_cost * rows * real(op.width) *
                    (op.traits().hops && !op.space.is_edges() ? heard / real(op.space.ports()) : 1);
    }
    return operations / product_rate_;
  }

  void add_plan(const AnyCapsules& method, JobPreview& preview) const {
    const Context& context = session_->context;
    const CapacitySolver solver{*session_, demand_, method};
    const Capacity capacity = solver.solve();
    const PlanSpec spec = spec_of(*session_, demand_, capacity);
    PlanSize size = Planner{*session_, spec, method}.measure();
    size.pack_bytes = std::min(
        size.pack_bytes, Packs::useful_bytes(graph_->nodes() * width_of(spec.inputs, *graph_) * sizeof(float),
                                             minus_or_zero(capacity.ram_tier_bytes, size.bytes), session_->costs));
    const LearnedRows& learned = session_->learned;
    const std::size_t all_members = (size.capsules + size.validation_capsules) * spec.limits.nodes;
    if (learned.width != 0) size.least_bytes += learned.disk_bytes() + learned.disk_to_relay(all_members);
    preview.capsules = size.capsules;
    preview.capsule_nodes = spec.limits.nodes;
    preview.preaggregated = size.first_hop_bytes != 0;
    preview.least_disk_bytes = size.least_bytes;
    preview.disk_bytes = std::max(size.least_bytes, std::min(preview.disk_limit, size.least_bytes + size.pack_bytes));

    const double members = real(all_members);
    const std::size_t hop_rows =
        std::min(graph_->nodes(), size.first_hop_bytes / sizeof(float) / graph_->feature_width());
    const double moved =
        real(graph_->bytes() + 4 * graph_->edges() * (2 + spec.fanout.size()) + size.bytes + size.pack_bytes) +
        (preview.preaggregated ? first_hop_traffic(*graph_, hop_rows, context) : 0);
    preview.planning_seconds = moved / disk_rate_ + members * real(spec.fanout.size()) * member_cost / product_rate_;

    // Some of a batch's draws land on the same node of its capsule.
    const double seeds = real(demand_.examples->most(*graph_).train);
    const double in_batch = std::min(real(session_->batch_size()), seeds / real(size.capsules));
    std::vector<double> rows{in_batch * real(demand_.examples->shape.ends)};
    double heard = 0;
    for (std::size_t hop = 0; hop < demand_.fanout.size(); ++hop) {
      heard = solver.usual_draws(hop);
      rows.push_back(-real(spec.limits.nodes) *
                     std::expm1(-rows.back() * (1 + heard * 3 / 4) / real(spec.limits.nodes)));
    }
    const double step = 2 * compute_seconds(program_, [&](std::size_t level) { return rows.at(level); }, heard);
    const double reading = size.pack_bytes == 0 ? 0 : real(size.pack_bytes + size.bytes) / disk_rate_;
    preview.epoch_seconds = std::max(step * seeds / in_batch, reading);
  }

  /// Of every node, as `train` ends with; predictions then only read the result.
  [[nodiscard]] double scoring_seconds() const {
    const Context& context = session_->context;
    const SegmentedProgram model = SegmentedProgram::for_inference(compile(narrow_first(*variant_)));
    const HopCounts all{graph_->nodes(), graph_->nodes(), graph_->edges(), graph_->nodes()};
    const std::size_t memory = minus_or_zero(context.arena.limit(), Degrees::bytes_for(*graph_)) / 4 * 3;
    double moved = real(graph_->bytes());
    for (const Segment& segment : model.segments) {
      for (const std::size_t op : segment.passes)
        moved += real(3 * graph_->nodes() * model.whole.ops[op].width * sizeof(float));
      for (const Hop& hop : segment.hops) {
        const PlainHop plain{hop, graph_->weighted()};
        const Footprint least = StreamedHop<D>::least(plain, graph_->nodes(), context.stream_bytes());
        const auto grid =
            StreamedHop<D>::choose(plain, all, {}, context.stream_bytes(),
                                   {least + Footprint{memory, session_->device_room()}, context.disk.limit() / 8});
        moved += grid ? grid->bytes / 2 : real(4 * graph_->edges());  // It counts the work beside its reads too.
      }
    }
    return moved / disk_rate_ +
           compute_seconds(model.whole, [&](std::size_t /*level*/) { return real(graph_->nodes()); }, degree());
  }

  const Job<D>* job_;
  Session<D>* session_;
  const Graph* graph_;
  const Program* variant_;
  Program program_;
  Demand demand_;
  double product_rate_ = measure_products();
  double disk_rate_ = measure_reads();
};

}  // namespace capsule::detail
