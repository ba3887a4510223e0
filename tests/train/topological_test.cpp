// Networks on cells, against their formulas with the signed boundary matrices written out; and their batches.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "support/lifted.hpp"
#include "support/thread_ranks.hpp"
#include "support/trainers.hpp"
#include "support/whole_batch.hpp"

namespace capsule::test {
namespace {

using LiftedTrainer = OutOfCoreTrainer<AnyModel, Clusters<AnyPartitioner>>;

Dense times(const Dense& left, const Dense& right) {
  Dense out{left.rows, right.columns};
  for (std::size_t i = 0; i < out.values.size(); ++i) {
    for (std::size_t k = 0; k < left.columns; ++k)
      out.values[i] += left(i / out.columns, k) * right(k, i % out.columns);
  }
  return out;
}

Dense flipped(const Dense& x) {
  Dense out{x.columns, x.rows};
  for (std::size_t i = 0; i < x.values.size(); ++i) out(i % x.columns, i / x.columns) = x.values[i];
  return out;
}

Dense unsigned_of(const Dense& x) {
  return zip(x, x, [](double value, double) { return std::abs(value); });
}
Dense elu_of(const Dense& x) {
  return zip(x, x, [](double value, double) { return value > 0 ? value : std::expm1(value); });
}

/// The diagonal matrix of the row sums to this power.
Dense row_sums_to(double power, const Dense& x) {
  Dense out{x.rows, x.rows};
  for (std::size_t row = 0; row < x.rows; ++row) {
    const double sum = std::reduce(&x.values[row * x.columns], &x.values[row * x.columns] + x.columns);
    out(row, row) = sum == 0 ? 0 : std::pow(sum, power);
  }
  return out;
}

/// Their norms have the weights that they start with.
struct CellFormulas {
  const TestGraph* graph;
  NamedWeights weights;
  Dense b1{};
  Dense b2{};

  CellFormulas(const TestGraph& data, NamedWeights given, const Lifted& lifted)
      : graph{&data}, weights{std::move(given)} {
    b1 = {data.nodes, lifted.cells[0].size()};
    b2 = {b1.columns, lifted.cells[1].size()};
    for (std::size_t cell = 0; cell < b1.columns; ++cell) {
      for (const std::uint32_t node : lifted.faces(1, cell)) b1(node, cell) = node == lifted.faces(1, cell)[0] ? -1 : 1;
    }
    for (std::size_t cell = 0; cell < b2.columns; ++cell) {
      const std::vector<int> signs = lifted.orientations(cell);
      for (std::size_t i = 0; i < signs.size(); ++i) b2(lifted.faces(2, cell)[i], cell) = signs[i];
    }
    REQUIRE(std::ranges::all_of(times(b1, b2).values, [](double value) { return value == 0; }));
  }

  static Dense norm(Dense x) {
    for (std::size_t row = 0; row < x.rows; ++row) {
      detail::Moments all;
      for (std::size_t c = 0; c < x.columns; ++c) all.add(x(row, c));
      for (std::size_t c = 0; c < x.columns; ++c)
        x(row, c) = (x(row, c) - all.mean) / std::sqrt(all.squares / all.count + 1e-5);
    }
    return x;
  }

  [[nodiscard]] std::array<Dense, 3> encoded() const {
    const Dense edges = times(flipped(unsigned_of(b1)), features_of(*graph));
    return {relu(weights.linear(features_of(*graph), "encoders.0")), relu(weights.linear(edges, "encoders.1")),
            relu(weights.linear(times(flipped(unsigned_of(b2)), edges), "encoders.2"))};
  }

  [[nodiscard]] Dense read_out(std::array<Dense, 3> x) const {
    for (const std::size_t rank : {2UL, 1UL}) {
      const std::string name = fmt::format("readouts.{}", rank);
      const Dense heard = norm(times(unsigned_of(rank == 2 ? b2 : b1), weights.linear(x.at(rank), name + ".down")));
      x.at(rank - 1) = weights.linear(heard, name + ".heard") + weights.linear(x.at(rank - 1), name + ".own");
    }
    return weights.linear(x[0], "head");
  }

  [[nodiscard]] Dense unignn() const {
    const Dense h = unsigned_of(b1);
    Dense x = relu(weights.linear(features_of(*graph), "encoders.0"));
    for (const char* const name : {"layers.0", "layers.1"}) {
      const Dense hyperedges = times(row_sums_to(-1, flipped(h)), times(flipped(h), x));
      x = norm(x + relu(weights.linear(times(row_sums_to(-1, h), times(h, hyperedges)), name)));
    }
    return weights.linear(x, "head");
  }

  [[nodiscard]] Dense scn() const {
    std::array<Dense, 3> x = encoded();
    const std::array laplacians{times(b1, flipped(b1)), times(flipped(b1), b1) + times(b2, flipped(b2)),
                                times(flipped(b2), b2)};
    for (std::size_t i = 0; i < 6; ++i) {
      const Dense laplacian = unsigned_of(laplacians.at(i % 3));
      const Dense scale = row_sums_to(-0.5, laplacian);
      Dense& own = x.at(i % 3);
      own = norm(own + relu(weights.linear(times(scale, times(laplacian, times(scale, own))),
                                           fmt::format("layers.{}.{}", i / 3, i % 3))));
    }
    return read_out(x);
  }

  [[nodiscard]] Dense cwn() const {
    std::array<Dense, 3> x = encoded();
    Dense beside = times(unsigned_of(b2), flipped(unsigned_of(b2)));
    for (std::size_t edge = 0; edge < beside.rows; ++edge) beside(edge, edge) = 0;
    for (const std::string name : {"layers.0", "layers.1"}) {
      const Dense message = elu_of(times(beside, weights.linear(x[1], name + ".edges"))) +
                            elu_of(times(unsigned_of(b2), weights.linear(x[2], name + ".cycles"))) +
                            elu_of(times(flipped(unsigned_of(b1)), weights.linear(x[0], name + ".nodes")));
      x[1] = norm(x[1] + elu_of(weights.linear(message, name + ".update")));
    }
    return read_out(x);
  }
};

TEST_CASE(
    "with all clusters in one batch, each network gives its formula on the whole lifted graph, and its gradient") {
  const Stored stored{GraphRecipe{.nodes = 24, .degree = 2, .width = 3, .classes = 2}};
  const auto check = [&](const AnyModel& model, const AnyLifting& lifting, Dense (CellFormulas::*formula)() const) {
    const Lifted lifted{stored.data, lifting};
    LiftedTrainer trainer{stored.graph, model, {.memory = 16_MiB, .threads = 1}, {.lifting = lifting}};
    CHECK(mismatch(predicted(trainer),
                   softmax((CellFormulas{stored.data, weights_of(trainer), lifted}.*formula)()).values) < 1e-4);
    CHECK(Bench{stored.data, detail::record_model(model, 3), {0, 1, 2, 3}, &lifted}.gradient_error() < 1e-6);
  };
  REQUIRE(Lifted{stored.data, CliqueLifting{}}.cells[1].size() > 3);
  check(Scn{2, 4, 2, 0.2F}, CliqueLifting{}, &CellFormulas::scn);
  check(Cwn{2, 4, 2, 0.2F}, CycleLifting{}, &CellFormulas::cwn);
  check(UniGnn{2, 4, 2, 0.2F}, NeighbourhoodLifting{}, &CellFormulas::unignn);
}

struct PartsInTurn {
  static void partition(const PartitionJob& job, std::span<std::uint32_t> part_of) {
    for (std::size_t node = 0; node < part_of.size(); ++node)
      part_of[node] = static_cast<std::uint32_t>(node % job.parts());
  }
};

using Triangle = std::set<NodeId>;

std::set<Triangle> triangles_of(std::span<const Incidence> cells, std::span<const NodeId> nodes) {
  std::set<Triangle> found;
  for (std::size_t cell = 0; cell < cells[1].size(); ++cell) {
    Triangle corners;
    for (const std::uint32_t edge : cells[1].faces.subspan(3 * cell, 3)) {
      for (const std::uint32_t row : cells[0].faces.subspan(2 * std::size_t{edge}, 2))
        corners.insert(nodes.empty() ? row : nodes[row]);
    }
    found.insert(corners);
  }
  return found;
}

/// Counts how often each triangle is trained on, and checks that a batch has all those among its nodes.
struct TriangleWatch {
  std::set<Triangle> all;
  std::map<Triangle, double> times{};
  std::size_t batches = 0;
  bool is_exact = true;

  Batch operator()(Batch batch) {
    const std::set<NodeId> nodes{batch.rows.back().nodes.begin(), batch.rows.back().nodes.end()};
    std::set<Triangle> inside = all;
    std::erase_if(inside, [&](const Triangle& corners) { return !std::ranges::includes(nodes, corners); });
    is_exact &= triangles_of(batch.cells, batch.rows.back().nodes) == inside;
    for (const Triangle& corners : inside) ++times[corners];
    ++batches;
    return batch;
  }
};

TEST_CASE("a batch has the triangles among its nodes, and one over s clusters comes as often as it should" *
          doctest::test_suite("sweep")) {
  const Stored stored{GraphRecipe{.nodes = 128, .degree = 2, .width = 1, .communities = 16}};
  const Options options{.memory = 16_MiB, .threads = 1, .capsules = 2, .mix = 4, .validate = false};
  LiftedTrainer trainer{stored.graph, Scn{1, 2, 4}, options, {PartsInTurn{}, CliqueLifting{}}};
  TriangleWatch watch{triangles_of(Lifted{stored.data, CliqueLifting{}}.cells, {})};
  trainer.add_stage(std::ref(watch));
  trainer.fit(200);
  CHECK(watch.is_exact);
  std::array<detail::Moments, 4> by_span{};
  for (const Triangle& corners : watch.all) {
    std::set<NodeId> clusters;
    for (const NodeId node : corners) clusters.insert(node % 8);
    by_span.at(clusters.size()).add(watch.times[corners] / 200);
  }
  CHECK(std::abs(by_span[2].mean - 3.0 / 7) < 0.03);
  CHECK(std::abs(by_span[3].mean - 3.0 / 7 * 2 / 6) < 0.02);
}

TEST_CASE("in the smallest budget that is named, a batch that is too dense shrinks, and loses no cell" *
          doctest::test_suite("sweep")) {
  TestGraph data{{.nodes = 512, .degree = 1, .width = 2, .communities = 64}};
  for (NodeId node = 0; node < 20; ++node) {  // A clique, with a node in each cluster.
    data.neighbours[node].resize(node);
    std::iota(data.neighbours[node].begin(), data.neighbours[node].end(), 0U);
  }
  const Stored stored{data};
  const AnyModel model = Scn{1, 16, 4};
  const Clusters<AnyPartitioner> method{PartsInTurn{}, CliqueLifting{}};
  const Options options = smallest_budgets(stored.graph, model, {.threads = 1, .mix = 8, .validate = false}, method);
  LiftedTrainer trainer{stored.graph, model, options, method};
  TriangleWatch watch{triangles_of(Lifted{data, CliqueLifting{}}.cells, {})};
  trainer.add_stage(std::ref(watch));
  trainer.fit(30);
  CHECK(watch.is_exact);
  CHECK(watch.batches > 30 * trainer.plan().capsules);
  CHECK(predicted(trainer, {.embeddings = true}).size() == 512 * 16);
  CHECK(trainer.usage().peak_bytes <= options.memory);
  CHECK(trainer.usage().peak_device_bytes <= options.device_memory);
}

TEST_CASE("a cluster with far more edges than the others keeps them, where the budget has room") {
  TestGraph data{{.nodes = 256, .degree = 0, .width = 2}};
  for (NodeId node = 0; node < 80; node += 4) {  // A clique, all in one cluster.
    for (NodeId other = 0; other < node; other += 4) data.neighbours[node].push_back(other);
  }
  const Stored stored{data};
  LiftedTrainer trainer{stored.graph,
                        Scn{1, 2, 4},
                        {.memory = 16_MiB, .threads = 1, .capsules = 4, .mix = 1, .validate = false},
                        {PartsInTurn{}, CliqueLifting{}}};
  TriangleWatch watch{triangles_of(Lifted{data, CliqueLifting{}}.cells, {})};
  trainer.add_stage(std::ref(watch));
  trainer.fit(1);
  CHECK(watch.is_exact);
  CHECK(watch.times.size() == 1140);
}

TEST_CASE("a lifted model learns, and is scored on the batches of its validation, on any rank" *
          doctest::test_suite("sweep")) {
  const Stored stored;
  const auto errors = on_ranks(2, [&](const ThreadRanks& ranks) {
    const Options options{.memory = 16_MiB,
                          .threads = 1,
                          .batch_size = 40,
                          .mix = 2,
                          .learning_rate = 0.02F,
                          .metric = Metric::loss,
                          .communicator = ranks};
    LiftedTrainer trainer{stored.graph, Cwn{1, 8, 4, 0.1F}, options, {.lifting = CycleLifting{}}};
    trainer.fit(15);
    const double validated = trainer.history().at(trainer.kept_epoch() - 1).val.value();
    const Evaluation scored = trainer.evaluate(Split::val);
    if (std::abs(scored.loss - validated) > 1e-4 || scored.accuracy < 0.8)
      throw Error{fmt::format("{} and {}, at {}", validated, scored.loss, scored.accuracy), "look"};
  });
  CHECK(errors == std::vector<std::string>(2));
  CHECK(contains(error_of([&] { LiftedTrainer{stored.graph, Scn{1, 4, 4}}; }), "not lifted"));
  CHECK(contains(error_of([&] { LiftedTrainer{stored.graph, Linear{8, 4}, {}, {.lifting = CliqueLifting{}}}; }),
                 "no value on cells"));
}

}  // namespace
}  // namespace capsule::test
