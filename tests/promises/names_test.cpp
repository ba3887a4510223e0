// A program that uses every public name. What was released here must go on compiling and passing, unchanged.
// Aggregates are written out whole, since the order of their members is promised too.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>
#include <capsule/io/node_list.hpp>
#include <capsule/io/readers.hpp>
#include <capsule/plan/embed_part.hpp>
#include <capsule/plan/update.hpp>
#include <capsule/pretrain/adapt.hpp>
#ifdef CAPSULE_HAS_METIS
#include <capsule/plan/metis.hpp>
#endif
#ifdef CAPSULE_HAS_URING
#include <capsule/storage/uring.hpp>
#endif

#include "support/scratch_folder.hpp"
#include "support/timed_graphs.hpp"
#include "support/typed_graphs.hpp"

namespace promised {
namespace {

using namespace capsule;  // NOLINT(google-build-using-namespace)

/// Forty nodes in a ring, each joined to the next two. A node's class is its parity, which is also its first feature.
struct Ring {
  float scale = 1;

  static GraphOutline outline() {
    return {.nodes = 40,
            .feature_width = 2,
            .edges = 80,
            .weighted = true,
            .label_width = 1,
            .label_kind = LabelKind::classes,
            .label_names = {"even", "odd"},
            .first_id = 0,
            .graphs = 0,
            .steps = 0,
            .axes = 1,
            .edges_name = "the ring",
            .edge_feature_width = 0,
            .edge_features_name = "none",
            .edges_are_records = false};
  }
  static void read_edges(const EdgeSink& sink) {
    for (std::int64_t u = 0; u < 40; ++u)
      sink(std::array{u, u}, std::array{(u + 1) % 40, (u + 2) % 40}, std::array{1.0F, 2.0F});
  }
  static void read_edge_features(const FeatureSink& /*sink*/) {}
  void read_features(const FeatureSink& sink) const {
    for (int u = 0; u < 40; ++u) sink(std::array{scale * static_cast<float>(u % 2), static_cast<float>(u) / 40});
  }
  static void read_labels(const LabelSink& sink) {
    for (std::int64_t u = 0; u < 40; ++u) sink(std::array{u % 2});
  }
  static void read_splits(const SplitSink& sink) {
    for (std::int64_t u = 0; u < 40; ++u)
      sink(u < 20 ? Split::train : u < 30 ? Split::val : Split::test, std::array{u});
  }
  static void read_ids(const IdSink& sink) {
    for (int u = 0; u < 40; ++u) sink("n" + std::to_string(u));
  }
  static void read_coordinates(const FeatureSink& sink) {
    for (int u = 0; u < 40; ++u) sink(std::array{static_cast<float>(u)});
  }
  static void read_graph_sizes(const GraphSizeSink& /*sink*/) {}
};

struct RingStore {
  test::ScratchFolder folder;
  ImportReport report = import_graph(Ring{}, folder / "ring", {.memory = 16_MiB, .undirected = true});
  Graph graph = capsule::open(folder / "ring");
  Stack<SageConv> model{.layers = 2,
                        .hidden = 4,
                        .outputs = 2,
                        .dropout = 0,
                        .norm = Norm::none,
                        .residual = false,
                        .conv = {.inputs = 0, .outputs = 0, .reduce = Reduce::mean}};
};

struct OwnStorage {
  struct File {
    std::filesystem::path path;

    void read(std::span<const ReadRequest> requests) const {
      std::ifstream file{path, std::ios::binary};
      for (const auto& [offset, into] : requests)
        file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(into.data()), std::ssize(into));
    }
  };

  static File open(const OpenRequest& request) {
    if (request.bypass_cache && request.notice) request.notice("going through the page cache");
    return {request.path};
  }
};

struct OwnPartitioner {
  static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
    const auto degrees = job.allocate<std::size_t>(job.graph().nodes());
    job.scan([&](const Neighbours& piece) { degrees[piece.node] += piece.last ? piece.sources.size() : 0; });
    const std::size_t run = job.wants_even_parts() ? job.largest_even_part() : 1;
    for (std::size_t node = 0; node < part_of.size(); ++node)
      part_of[node] = static_cast<std::uint32_t>((node / run + degrees[node] + job.seed()) % job.parts());
  }
  static std::string version() { return "1"; }
};

struct OwnPruner {
  static constexpr Keep keep = Keep::highest;
  static float score(const Candidate& of) {
    return of.importance + of.draw / static_cast<float>(1 + of.node + of.degree + of.hop);
  }
};

struct OwnOrder {
  static std::vector<std::size_t> order(const TransferCosts& costs) {
    std::vector<std::size_t> visits(costs.size());
    std::iota(visits.begin(), visits.end(), 0U);
    std::ranges::sort(visits, {}, [&](std::size_t i) { return costs(0, i) + costs.bytes(i) + costs.shared(0, i); });
    return costs.cycle_bytes(visits) != 0 ? visits : SequentialOrder::order(costs);
  }
};

struct OwnLifting {
  static void lift(const Skeleton& graph, Cells& cells) {
    cells.add_edges(graph);
    graph.for_each_edge([&](std::uint32_t edge, std::uint32_t one, std::uint32_t other) {
      return graph.edge(one, other) == edge && graph.neighbours(one).size() < graph.nodes() && cells.add(2, {edge});
    });
  }
};

struct Doubled {
  CAPSULE_HOST_DEVICE static void forward(std::span<const float> in, std::span<float> out) { out[0] = 2 * in[0]; }
  CAPSULE_HOST_DEVICE static void backward(std::span<const float> /*in*/, std::span<const float> /*out*/,
                                           std::span<const float> out_gradient, std::span<float> in_gradient) {
    in_gradient[0] = 2 * out_gradient[0];
  }
};

struct OwnLayer {
  static Value forward(Value x) {
    const LinearOptions first{.name = "first", .bias = false, .init = Init::glorot, .shared = false};
    Value y = scale_columns(add_bias(linear(x, 4, first), "shift"), "scale");
    y = relu(y) + leaky_relu(y, 0.1) - elu(y) * sigmoid(y) + 0.5 * tanh(y) + log(exp(y) + 1) +
        pow(inverse(sigmoid(y)), 0.5);
    const Value odds = edge_softmax(at_sources(score_heads(y, 2, "att"), SelfLoops::one_each) +
                                    at_targets(sum_heads(y, 2), SelfLoops::one_each));
    y = to_nodes(at_sources(y, SelfLoops::one_each) * odds, Reduce::sum) + aggregate(y, Aggregation::gcn) -
        aggregate(y, Reduce::max) +
        to_nodes(at_sources(y) * edge_weights(y, SelfLoops::as_stored), Reduce::max) * inverse(weighted_degrees(y));
    y = concat(dropout(y, 0.1F), detach(ones(y)) + map_rows(columns(y, 0, 1), 1, Doubled{}));
    return apply_named("head", Linear{.inputs = y.width(), .outputs = 2}, y);
  }
};

struct OwnOptimizer {
  static constexpr std::size_t state_per_parameter = 1;
  static std::size_t scratch_size(std::size_t parameters) { return parameters; }

  static void step(Cpu& device, const Step<float>& step) {
    device.for_each(step.size, [&, gradient = step.gradient()](std::size_t i) {
      step.state[i] += step.scratch[i] = gradient[i] + step.weight_decay * step.parameters[i];
      step.parameters[i] -= step.learning_rate * step.state[i] / static_cast<float>(step.number);
    });
  }
};

struct OwnTask {
  static constexpr TaskKind kind = TaskKind::classification;

  static float loss(const Example<float>& example) {
    const float error = example.output[0] - static_cast<float>(example.label);
    example.gradient[0] = 2 * error;
    example.gradient[1] = 0;
    return example.targets.empty() ? example.constants[0] * error * error : NAN;
  }
};

template <class... Types>
constexpr bool are_tasks = (Task<Types> && ...);

static_assert(GraphSource<Ring> && StorageBackend<OwnStorage> && Partitioner<OwnPartitioner> && Pruner<OwnPruner> &&
              LoadOrderPolicy<OwnOrder> && Lifting<OwnLifting> && RowOperation<Doubled> && Layer<OwnLayer> &&
              Optimizer<OwnOptimizer> && Communicator<OneProcess> && Device<Cpu> && Device<CpuDouble> &&
              Stage<int (*)(int)>);
static_assert(are_tasks<OwnTask, AnyTask, Classification, MultiLabel, Regression, LinkPrediction, Forecasting>);
static_assert(std::derived_from<Cancelled, Error> && std::derived_from<RankFailed, Error> &&
              std::derived_from<Error, std::runtime_error>);
static_assert(1_GiB == 1024 * 1_MiB && 1_MiB == 1024 * 1_KiB && std::same_as<NodeId, std::uint32_t>);

/// Those that need other data, or take long, are only compiled.
[[maybe_unused]] Value compiled_only(const Graph& graph, Value x) {
  OutOfCoreTrainer{graph, Dcrnn{.horizon = 12, .layers = 2, .hidden = 32, .hops = 2}}.fit(1);
  import_graph("folder", "store");
  import_graph(
      GraphFiles{
          .edges = {}, .features = {}, .labels = {}, .splits = {}, .adjacency = {}, .series = {}, .coordinates = {}},
      "store",
      {.memory = 0,
       .whole_process = false,
       .threads = 0,
       .scratch = {},
       .undirected = false,
       .split = {0.6, 0.2, 0.2},
       .split_index = 0,
       .seed = 0,
       .missing = 0.0F,
       .missing_as_mean = false,
       .gap = 0.0F,
       .normalize = Normalize::none,
       .feature_type = FeatureType::float32,
       .label_kind = LabelKind::numbers,
       .like = {},
       .table = TableOptions{.source_column = {},
                             .target_column = {},
                             .weight_column = {},
                             .id_column = {},
                             .label_columns = {},
                             .split_column = {},
                             .feature_columns = {},
                             .separator = ',',
                             .header = true,
                             .decimal = '.',
                             .dates = DateOrder::day_first,
                             .first_id = 0,
                             .unlabelled = {},
                             .encoding = {},
                             .source_type = {},
                             .target_type = {},
                             .edge_feature_columns = {},
                             .relation_column = {},
                             .edge_label_columns = {},
                             .streams = {{"payments", OpenArrowStream{}}},
                             .time_column = {}},
       .force = false,
       .monitor = {},
       .edge_ids = false,
       .feature_layout = FeatureLayout::automatic,
       .split_at = {},
       .frozen_at = {},
       .allow_repeats = false});
  const TableInput input{
      .files = {}, .table = {}, .options = {}, .missing = 0.0F, .missing_as_mean = false, .normalize = Normalize::none};
  const KeyColumn key{.column = {}, .type = {}};
  const NodeSchema nodes{.name = {},
                         .input = input,
                         .id = {},
                         .features = FeatureColumns{},
                         .keys = {key},
                         .weight = {},
                         .label = {},
                         .split = {},
                         .labels = {},
                         .splits = {},
                         .train = {},
                         .val = {},
                         .test = {},
                         .time = {}};
  const EdgeSchema edges{.name = {},
                         .input = input,
                         .source = key,
                         .target = key,
                         .features = {},
                         .weight = {},
                         .relation = {},
                         .direction = Direction::forward,
                         .label = {},
                         .split = {},
                         .time = {}};
  import_graph(
      GraphSchema{.nodes = {nodes},
                  .edges = {edges},
                  .examples = ExampleSchema{.input = input, .node = key, .label = {}, .split = {}, .time = {}}},
      "store");
  static_cast<void>(schema_text(graph));
  import_graph(GraphSpans{.nodes = 0,
                          .sources = {},
                          .targets = {},
                          .features = {},
                          .feature_width = 0,
                          .labels = {},
                          .train = {},
                          .val = {},
                          .test = {},
                          .weights = {},
                          .values = {},
                          .ids = {},
                          .label_names = {},
                          .graph_sizes = {},
                          .edge_features = {},
                          .edge_feature_width = 0},
               "store");
  [[maybe_unused]] const std::tuple choices{
      FeatureLayout::dense, FeatureLayout::sparse, Normalize::standard,    Normalize::rows,    FeatureType::float16,
      FeatureType::int8,    LabelKind::flags,      DateOrder::month_first, Keep::proportional, Keep::all,
      Init::kaiming,        Aggregation::sum,      Aggregation::mean,      Norm::layer,        Norm::batch};
  [[maybe_unused]] const std::array kinds{TaskKind::multilabel, TaskKind::regression, TaskKind::link,
                                          TaskKind::forecast};
  [[maybe_unused]] const std::array metrics{Metric::loss, Metric::f1, Metric::auc, Metric::pr_auc, Metric::mae,
                                            Metric::rmse, Metric::r2, Metric::mrr, Metric::hits};
  [[maybe_unused]] const std::array layouts{EdgeLayout::csr, EdgeLayout::coo, EdgeLayout::delta, EdgeLayout::tiled};
  [[maybe_unused]] const std::array places{Placement::device, Placement::ram, Placement::recompute};
  return GlobalPool{.reduce = Reduce::max}.forward(diffuse(x, Walk::along)) +
         pool(diffuse(to_faces(to_cofaces(x)), Walk::against), Reduce::sum);
}

TEST_CASE("promised: stores") {
  const RingStore ring;
  const Graph& graph = ring.graph;
  const ImportReport& made = ring.report;
  CHECK(std::array{made.nodes, made.edges, made.feature_width, made.classes, made.train, made.val, made.test} ==
        std::array<std::size_t, 7>{40, 160, 2, 2, 20, 10, 10});
  CHECK(made.graphs + made.steps + made.unlabelled + made.isolated_nodes + made.repeated_edges + made.self_loops +
            made.repeated_split_ids + made.unlabelled_split_ids + made.filled_features ==
        0);
  CHECK((made.label_kind == graph.label_kind() && made.class_sizes.size() == 2 && !made.split_drawn &&
         !made.one_directional && made.seconds > 0));
  CHECK(Traffic{made.traffic}.bytes_written >= graph.bytes());
  CHECK(std::array{graph.nodes(), graph.edges(), graph.graphs(), graph.steps(), graph.examples(), graph.feature_width(),
                   graph.classes(), graph.outputs(),
                   graph.size(Split::val)} == std::array<std::size_t, 9>{40, 160, 0, 0, 40, 2, 2, 2, 10});
  CHECK((graph.weighted() && graph.feature_type() == FeatureType::float32 && label_names(graph).back() == "odd"));
  CHECK(find_nodes(graph, std::array<std::string, 1>{"n7"}).front() == 7);
  CHECK((node_types(graph).empty() && graph.edge_feature_width() == 0 && !graph.has_edge_ids()));
  CHECK(!graph.has_sparse_features());
  CHECK(std::ranges::none_of(made.columns,
                             [](const ColumnUse& one) { return one.file == one.use || one.columns.empty(); }));
  CHECK(format_size(parse_size("2KiB")) == "2KiB");

  std::vector<AnyStorage> backends{PreadStorage{}, MmapStorage{}, MemoryStorage{}, OwnStorage{}};
#ifdef CAPSULE_HAS_URING
  backends.emplace_back(UringStorage{});
#endif
  for (const AnyStorage& backend : backends) {
    bool ended = false;
    const auto follow = [&](const Progress& at) {
      ended = at.done == at.total && !at.task.empty() && !at.unit.empty();
    };
    verify(capsule::open(graph.path(), backend), Monitor{.log = {}, .progress = follow, .stop = {}});
    CHECK(ended);
  }
}

TEST_CASE("promised: partitions") {
  const RingStore ring;
  OutOfCoreTrainer{ring.graph, ring.model}.predict(ring.folder / "rows.npy");
  std::vector<AnyPartitioner> partitioners{
      LabelPropagation{.passes = 3, .refinements = 2},   Spectral{.iterations = 20}, Graclus{},       Morton{},
      EmbedPart{.embeddings = ring.folder / "rows.npy"}, HashPartitioner{},          OwnPartitioner{}};
#ifdef CAPSULE_HAS_METIS
  partitioners.emplace_back(Metis{});
#endif
  Partition cut;
  for (const AnyPartitioner& partitioner : partitioners) {
    cut = partition(ring.graph, 2, partitioner,
                    PartitionOptions{.memory = 16_MiB, .whole_process = false, .threads = 1, .seed = 1, .monitor = {}});
    CHECK((cut.parts == 2 && cut.part_of.size() == 40 && cut.edge_cut < 1 && cut.balance >= 1 && cut.seconds >= 0));
  }
  reorder(ring.graph, cut, ring.folder / "ordered", ImportOptions{.memory = 16_MiB});
  std::ofstream{ring.folder / "more.csv"} << "source,target\nn0,n20\n";
  const UpdateReport added =
      update(ring.folder / "ring", {.edges = {ring.folder / "more.csv"}}, {.memory = 16_MiB}, &cut);
  CHECK((added.added_nodes == 0 && added.added_edges == 2 && added.seconds > 0));
  CHECK(capsule::open(ring.folder / "ring").fingerprint() != ring.graph.fingerprint());
}

TEST_CASE("promised: a trainer") {
  const RingStore ring;
  const RateSchedule schedule = warm_up(1, cosine_decay(9));
  CHECK(linear_decay(2)(1) == step_decay(1, 0.5)(1));
  const Options options{.memory = 16_MiB,
                        .device_memory = 0,
                        .disk = 0,
                        .whole_process = false,
                        .threads = 1,
                        .cache = {},
                        .fanout = {3},
                        .sampler = Sampling::labor,
                        .batch_size = 8,
                        .capsules = 2,
                        .mix = 0,
                        .seed = 0,
                        .validate = true,
                        .allow_heavy_pruning = false,
                        .preaggregate = true,
                        .scale_features = true,
                        .keep_best = false,
                        .precision = Precision::automatic,
                        .tf32 = false,
                        .learning_rate = 0.01F,
                        .weight_decay = 0,
                        .schedule = schedule,
                        .clip = 1,
                        .patience = 0,
                        .task = TaskKind::classification,
                        .metric = Metric::accuracy,
                        .class_weights = true,
                        .balanced = false,
                        .calibrate = true,
                        .positive = 1,
                        .link = LinkOptions{.val = 0.05, .test = 0.1, .negatives = 100, .hits = 10},
                        .window = 12,
                        .decomposition = Decomposition{.subdomains = 0,
                                                       .coarsening = 0,
                                                       .global_steps = 0,
                                                       .coarse_steps = 0,
                                                       .local_steps = 0,
                                                       .partitioner = {}},
                        .communicator = OneProcess{},
                        .monitor = {},
                        .differences = true,
                        .overlap = true,
                        .layout = EdgeLayout::adaptive,
                        .layout_log = {},
                        .layout_replay = {}};
  using Own = OutOfCoreTrainer<OwnLayer, Capsules<OwnPartitioner, OwnPruner, OwnOrder>, Cpu, OwnOptimizer, OwnTask>;
  AnyTrainer trainer = Own{ring.graph, {}, options, {.partitioner = {}, .pruner = {}, .order = {}}, {}, {}};

  const PlanSummary plan = trainer.plan(2);
  CHECK((plan.capsules >= 2 && plan.capsule_nodes <= 40 && plan.kept_mass == 1 &&
         plan.dropped_weight + plan.variance_coefficient == 0));
  CHECK(
      (!plan.preaggregated && !plan.cached && plan.validation_capsules < 9 && plan.bytes_per_epoch < plan.disk_bytes));
  CHECK((plan.device_bytes > 0 && plan.prepare_seconds > 0 &&
         plan.planning_traffic.bytes_read > plan.preaggregation_traffic.bytes_read));
  const JobPreview job = trainer.preview(2).value_or(JobPreview{});
  CHECK(job.seconds == doctest::Approx(job.planning_seconds + 2 * job.epoch_seconds + job.scoring_seconds));
  CHECK(job.least_disk_bytes <= job.disk_bytes);
  CHECK(job.disk_limit != 0);
  const EpochEstimate estimate = trainer.estimate(2);
  CHECK(estimate.compute_seconds + estimate.read_seconds > 0);

  trainer.add_stage(BatchStage{[](Batch batch) { return batch; }});
  trainer.fit(1);
  const EpochReport epoch = trainer.fit(5, [](const EpochReport& report) { return report.is_last; }).front();
  CHECK((epoch.epoch == 2 && epoch.loss > 0 && epoch.seconds > 0 && epoch.val && epoch.learning_rate > 0 &&
         epoch.steps == 3));
  CHECK((epoch.resident_bytes > 0 && epoch.bytes_communicated == 0 && epoch.serial_cost == epoch.concurrent_cost));
  const LoaderCounters loading = epoch.loading;
  CHECK((loading.bytes_read + loading.bytes_uploaded < 1_MiB && loading.stall_seconds >= 0 &&
         loading.spills.bytes_written == 0));

  const Evaluation val = trainer.evaluate(std::array{Split::val, Split::test}).front();
  CHECK((val.score == val.accuracy && val.of(trainer.metric()) == trainer.evaluate(Split::val).score &&
         val.positive == 1U));
  CHECK((val.loss + val.f1 + val.auc + val.pr_auc > 0 &&
         std::ranges::all_of(std::array{val.mae, val.rmse, val.r2, val.mrr, val.hits},
                             [](double x) { return std::isnan(x); })));
  CHECK((val.baseline == 0.5 && trainer.kept_epoch() == 2 && trainer.suited_epochs() > 20 &&
         trainer.warning(val).size() < 500));
  const Evaluation::Group even = val.by_class.front();
  CHECK((even.examples == 5 && even.score <= 1 && !val.by_degree.empty()));
  const std::array<NodeId, 1> nodes{3};
  std::vector<float> odds(trainer.outputs());
  trainer.predict(nodes, odds);
  CHECK(odds[0] + odds[1] == doctest::Approx(1));
  CHECK(trainer.predict(ring.folder / "out.csv",
                        PredictOptions{.split = {}, .nodes = nodes, .embeddings = false, .pairs = {}}) == 1);
  std::size_t columns = 0;
  std::vector<std::size_t> kinds;
  const TableSink table{.add_column = [&](std::string_view /*heading*/) { ++columns; },
                        .add_cell = [&](const TableSink::Cell& cell) { kinds.push_back(cell.index()); }};
  CHECK(trainer.predict(ring.folder / "unwritten.csv", PredictOptions{.nodes = nodes, .table = table}) == 1);
  CHECK((columns >= 2 && kinds.size() == columns && !Monitor{}.info));

  trainer.save(ring.folder / "saved", Notes{{"who", "me"}});
  trainer.export_weights(ring.folder / "model.safetensors");
  trainer.write_report(ring.folder / "report.html", val, read_notes(ring.folder / "saved"));
  Own other{ring.graph, {}, options};
  other.resume(ring.folder / "saved");
  other.set_weights(std::vector<float>(other.weights().size()));
  other.load(ring.folder / "saved");
  CHECK((other.weights() == trainer.weights() && other.history().size() == 2));
  const Parameter& first = trainer.parameters().front();
  CHECK((first.name == "first.weight" && first.offset == 0 && first.trained &&
         first.size() == first.rows * first.columns));
  const Usage usage = trainer.usage();
  CHECK((usage.precision == Precision::float32 && usage.precision != Precision::bfloat16));
  CHECK((usage.sampler == Sampling::labor && usage.sampler != Sampling::uniform &&
         options.sampler != Sampling::automatic));
  CHECK((usage.peak_device_bytes <= usage.peak_bytes && usage.peak_bytes <= usage.memory &&
         usage.device_memory <= usage.memory && usage.traffic.bytes_read > 0));
  const Work on_host = usage.host_work;
  CHECK((on_host.flops > 0 && on_host.edge_visits > 0 && usage.gpu_work.flops == 0));
}

TEST_CASE("promised: the parts that ship") {
  const RingStore ring;
  const auto trains = [&](const auto& model, const AnyMethod& method, auto optimizer) {
    OutOfCoreTrainer trainer{ring.graph, model, Options{.memory = 16_MiB, .threads = 1}, method, optimizer};
    for (const TablePlace& table : trainer.plan().tables)
      CHECK((!table.name.empty() && (table.recomputed || table.device_bytes + table.ram_bytes <= table.bytes)));
    CHECK(trainer.fit(1).front().loss > 0);
  };
  const Sequential mixed{GcnConv{.inputs = 2, .outputs = 4, .weighted = true},
                         BatchNorm{},
                         Relu{},
                         Dropout{.probability = 0.5F},
                         Residual{GinConv{.inputs = 4, .outputs = 4, .norm = Norm::none}},
                         LayerNorm{},
                         GatConv{.inputs = 4, .outputs = 4, .heads = 2, .average = false, .dropout = 0},
                         Gatv2Conv{4, 2}};
  trains(mixed, Exact<AnyPartitioner>{.partitioner = {}, .placement = Placement::automatic},
         Adam{.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8});
  const DelayOptions delay{.step_each_part = true, .separate_labelled = false, .pay_gradients = true};
  trains(mixed,
         Delayed<AnyPartitioner, AnyLoadOrder>{
             .partitioner = {}, .order = {}, .placement = Placement::disk, .options = delay},
         AdamW{});
  for (const AnyPruner& pruner :
       std::vector<AnyPruner>{ImportancePruner{}, UnbiasedPruner{}, DegreePruner{}, RandomPruner{}, NoPruner{}})
    trains(ring.model, AnyCapsules{.pruner = pruner}, Sgd{.momentum = 0.9});
  for (const AnyLoadOrder& order : std::vector<AnyLoadOrder>{HamiltonianCycle{}, GreedyOrder{}, RandomOrder{.seed = 1}})
    trains(ring.model, AnyCapsules{.order = order}, Ag2m{.beta = 0.9, .first_weight = 0.01});
  const auto lifted = [](const AnyLifting& lifting) {
    return Clusters<AnyPartitioner>{.partitioner = {}, .lifting = lifting};
  };
  trains(UniGnn{.layers = 1, .hidden = 4, .outputs = 2, .dropout = 0}, lifted(NeighbourhoodLifting{}), Adam{});
  trains(Scn{.layers = 1, .hidden = 4, .outputs = 2, .dropout = 0}, lifted(CliqueLifting{}), Adam{});
  trains(Cwn{.layers = 1, .hidden = 4, .outputs = 2, .dropout = 0}, lifted(CycleLifting{.longest = 4}), Adam{});
  trains(Cwn{1, 4, 2}, lifted(OwnLifting{}), Adam{});
}

TEST_CASE("promised: the loader") {
  const RingStore ring;
  Loader<Cpu> loader{ring.graph, {.memory = 16_MiB, .fanout = {-1}}, Capsules<>{}};
  loader.add_stage([](Batch batch) { return batch; });
  std::size_t seeds = 0;
  for (const Batch& batch : loader) {
    const RowSet& own = batch.rows.front();
    const Relation& heard = batch.relations.front();
    const Matrix<const float> features = batch.features;
    CHECK((own.size() == batch.size() && own.degrees[0] == 4 && heard.offsets[1] == 4 && heard.weights[0] == 1 &&
           heard.values[0] >= 1 && heard.ranks.empty()));
    CHECK((heard.sources[0] < batch.rows.back().nodes.size() && batch.examples.empty() && batch.arity == 1));
    CHECK((batch.split == Split::train && batch.epoch + batch.step == 0 && batch.step_seeds == 20 && batch.ends_step));
    CHECK((features.columns == 2 && features.row(1) == features.data + features.stride &&
           batch.slots[0] < features.rows));
    CHECK(features(batch.slots[0], 0) == static_cast<float>(batch.labels[0]));
    CHECK(std::ranges::none_of(batch.cells, [](const Incidence& cells) {
      return cells.size() + cells.offsets.size() + cells.faces.size() + cells.face_offsets.size() +
                 cells.cofaces.size() !=
             0;
    }));
    seeds += batch.size();
  }
  for (const Batch& batch : loader.epoch(0, Split::val)) seeds += batch.size();
  loader.device().synchronize();
  CHECK((seeds == 30 && loader.plan().capsules == 1 && loader.counters().bytes_read > 0));
}

TEST_CASE("promised: pipelines") {
  const auto source = [](Emit<int>& emit) { emit(emit.wait([](const std::stop_token& /*stop*/) { return 20; })); };
  Pipeline numbers{PipelineOptions{.capacity = {1}, .stop = {}}, source, [](int number) { return number + 1; }};
  CHECK(numbers.next() == 21);
  CHECK(numbers.begin() == numbers.end());
  const StageTimes times = numbers.times().back();
  CHECK((times.items == 1 && times.busy_seconds + times.starved_seconds + times.blocked_seconds > 0));
  numbers.stop();
  Pipeline{source, [](int /*number*/) {}}.run();
}

TEST_CASE("promised: pre-training") {
  const RingStore ring;
  import_graph(Ring{3}, ring.folder / "other", {.memory = 16_MiB});
  pretrain(std::array{ring.graph, capsule::open(ring.folder / "other")}, PretrainOptions{.memory = 32_MiB,
                                                                                         .whole_process = false,
                                                                                         .threads = 1,
                                                                                         .cache = {},
                                                                                         .hidden = 4,
                                                                                         .pairs = 1,
                                                                                         .epochs = 2,
                                                                                         .patience = 2,
                                                                                         .learning_rate = 0.01F,
                                                                                         .weight_decay = 0,
                                                                                         .seed = 0,
                                                                                         .monitor = {}})
      .save(ring.folder / "encoder");
  const Encoder encoder = Encoder::load(ring.folder / "encoder");
  CHECK((encoder.hidden == 4 && encoder.sources() == 2 && encoder.losses.size() == 2 &&
         encoder.centres.size() < encoder.weights.size()));
  const Adaptation found = adapt(encoder, ring.graph,
                                 AdaptOptions{.memory = 32_MiB,
                                              .whole_process = false,
                                              .threads = 1,
                                              .cache = {},
                                              .shots = 2,
                                              .draws = 1,
                                              .steps = 1,
                                              .patience = 1,
                                              .learning_rate = 0.01F,
                                              .seed = 0,
                                              .monitor = {}});
  const PromptedClassifier model = found.model;
  CHECK((model.hidden == 4 && model.outputs == 2 && found.source_weights.size() == 2 && found.support.size() == 4 &&
         found.scores.size() == 1));
  CHECK(OutOfCoreTrainer{ring.graph, model}.weights().size() == found.weights.size());
}

struct EdgeReader {
  static Value forward(Value x) {
    x = x + to_nodes(linear(edge_features(x, SelfLoops::one_each), x.width()), Reduce::sum);
    return Sequential{GineConv{.inputs = 1, .outputs = 2, .norm = Norm::none},
                      GatConv{.inputs = 2, .outputs = 2, .edge_features = true}}
        .forward(x);
  }
};

TEST_CASE("promised: layers that read edge features") {
  const test::ScratchFolder folder;
  const std::vector<std::int64_t> ends{0, 1, 0};
  const std::vector<float> values{1, 2};
  import_graph(GraphSpans{.nodes = 2,
                          .sources = std::span{ends}.first(2),
                          .targets = std::span{ends}.last(2),
                          .features = values,
                          .feature_width = 1,
                          .labels = std::span{ends}.first(2),
                          .edge_features = values,
                          .edge_feature_width = 1},
               folder / "pair", {.memory = 16_MiB, .split = {1, 0, 0}});
  const Graph graph = capsule::open(folder / "pair");
  CHECK(OutOfCoreTrainer{graph, EdgeReader{}}.outputs() == 2);
  CHECK(preset_for(graph, ModelKind::gine).model.edge_features);
}

struct RelationReader {
  static Value forward(Value x) {
    const Value messages = relation_scale(relation_linear(at_sources(x), 2, "weight"), "scale");
    return to_nodes(messages * inverse(relation_degrees(x)), Reduce::sum);
  }
};

TEST_CASE("promised: layers for typed stores") {
  const test::ScratchFolder folder;
  const Graph graph = test::TypedGraph{test::TypedRecipe{}}.write_to(folder / "typed");
  const Sequential model{
      Merged{RelationReader{}},
      OnRelation{"pays", PnaConv{.inputs = 2, .outputs = 2, .edge_features = true, .mean_log_degree = 1}},
      RgcnConv{.inputs = 2, .outputs = 2, .bases = 2},
      RgatConv{.inputs = 2, .outputs = 2, .heads = 2, .average = true, .dropout = 0, .edge_features = true},
      Pna{.layers = 1, .hidden = 2, .outputs = 3, .dropout = 0, .edge_features = true, .merged = true}};
  CHECK((graph.is_typed() && OutOfCoreTrainer{graph, model}.outputs() == 3));
  CHECK(preset_for(graph).model.kind == ModelKind::pna);
  CHECK(preset_for(graph, ModelKind::rgat).model.edge_features);
  CHECK(preset_for(graph, ModelKind::rgcn).model.bases == 0);
}

TEST_CASE("promised: the check for leaks") {
  const test::ScratchFolder folder;
  const Graph graph = test::TimedGraph{test::TimedGraph::Kind::edges, 1}.write_to(folder / "store");
  const auto trainer_for = [preset = preset_for(graph)](const Graph& store) {
    Options options = preset.options;
    options.memory = 64_MiB;
    options.scale_features = false;
    options.time =
        TimeOptions{.neighbours = NeighbourRule::uniform, .history = "30", .past_labels = true, .subsample = 1};
    return OutOfCoreTrainer{store, preset.model, options, preset.method};
  };
  const LeakReport report =
      check_leaks(graph, trainer_for, LeakOptions{.times = 1, .examples = 8, .seed = 0, .cache = {}, .monitor = {}});
  const auto [time, examples, removed_rows, changed_rows, added_rows, changed_predictions] = report.trials.front();
  CHECK((!time.empty() && examples == 8 && removed_rows + changed_rows + added_rows != 0 && changed_predictions == 0));
  const LeakReport::Trial control = report.control;
  const LeakReport::TimelessTable shops = report.timeless_tables.front();
  CHECK((report.passed() && !report.leaks() && control.examples == 8 && shops.name == "shop" && !shops.is_of_edges));
  trainer_for(graph).infer(std::array<NodeId, 1>{7}, [](NodeId example, std::span<const float> output) {
    CHECK((example == 7 && output.size() == 2));
  });
}

TEST_CASE("promised: presets") {
  const RingStore ring;
  const StockModel model{.kind = ModelKind::sage,
                         .layers = 2,
                         .hidden = 4,
                         .outputs = 2,
                         .dropout = 0,
                         .norm = Norm::none,
                         .residual = false,
                         .pool = {},
                         .aggregator = Reduce::mean,
                         .weighted = false,
                         .heads = 1,
                         .attention_dropout = 0,
                         .hops = 1,
                         .edge_features = false};
  const Preset preset = preset_for(ring.graph, ModelKind::gcn, TaskKind::classification);
  CHECK((preset.model.outputs == 2 && !model.lifting().lift && decomposition_for(ring.graph, 2, 3).subdomains == 3));
  CHECK(OutOfCoreTrainer{ring.graph, model, preset.options, preset.method}.outputs() == 2);
}

TEST_CASE("promised: learned rows") {
  const RingStore ring;
  const ImportOptions unused{.val_edges = {}, .test_edges = {}};
  const Options options{
      .task = TaskKind::link,
      .metric = Metric::ndcg,
      .link = LinkOptions{.val = 0, .test = 0.3, .top = 5, .decoder = LinkDecoder::distmult, .loss = LinkLoss::bpr},
      .rows = RowOptions{.learning_rate = 0.1F, .penalty = 0}};
  OutOfCoreTrainer trainer{ring.graph, LightGcn{.layers = 1, .width = 4}, options};
  trainer.fit(1);
  const Evaluation scores = trainer.evaluate();
  const Evaluation::Ranks popular = scores.popularity.value();
  CHECK((scores.score == scores.ndcg && scores.baseline == popular.ndcg && scores.recall <= 1 &&
         scores.ranked_links != 0));
  CHECK(OutOfCoreTrainer{ring.graph, Embedding{.width = 4, .all_types = true}, options}.outputs() == 4);
  CHECK(OutOfCoreTrainer{ring.graph, StockModel{.outputs = 2, .row_width = 4}}.fit(1).size() == 1);
  CHECK(options.link.decoder != LinkDecoder::mlp);
  CHECK((PredictOptions{.top = 1, .relation = ""}.top == 1 && unused.val_edges.empty()));
}

}  // namespace
}  // namespace promised
