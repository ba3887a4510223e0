// Learned rows: a step against finite differences, LightGCN against its dense formula, and a table that does not fit
// against one that does.
#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <filesystem>
#include <map>
#include <numeric>
#include <ranges>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/infer/ranker.hpp>
#include <capsule/methods/buckets/bucket_method.hpp>

#include "support/trainers.hpp"

namespace capsule::test {
namespace {

namespace buckets = detail::buckets;

/// What a step should minimise, written down as in the papers.
struct LinkObjective {
  static constexpr std::size_t width = 20;

  buckets::StepShape shape;
  std::vector<detail::Link> links;
  std::vector<NodeId> negatives;
  std::vector<double> stands_for;  // By node.

  [[nodiscard]] double operator()(const std::vector<double>& rows, const std::vector<double>& relations,
                                  double penalty) const {
    double total = 0;
    for (const auto [source, target, relation] : links) {
      std::vector<double> query{&rows[source * width], &rows[source * width] + width};
      const double* const turn = &relations[relation * width];
      for (std::size_t c = 0; c < width && shape.decoder == LinkDecoder::distmult; ++c) query[c] *= turn[c];
      for (std::size_t c = 0, half = width / 2; c < half && shape.decoder == LinkDecoder::complex; ++c) {
        const auto product = std::complex{query[c], query[half + c]} * std::complex{turn[c], turn[half + c]};
        query[c] = product.real();
        query[half + c] = product.imag();
      }
      const auto score = [&](NodeId node) {
        return std::inner_product(query.begin(), query.end(), &rows[node * width], 0.0);
      };
      double sum = 0;
      for (const NodeId negative : negatives) {
        const double odds = negative == target ? 0 : std::exp(score(negative) - score(target));
        sum += shape.loss == LinkLoss::softmax ? stands_for[negative] * odds : std::log(1 + odds);
      }
      total += shape.loss == LinkLoss::softmax ? std::log(1 + sum) : sum / static_cast<double>(negatives.size());
      for (std::size_t c = 0; c < width; ++c)
        total += penalty / 2 * (std::pow(query[c], 2) + std::pow(rows[target * width + c], 2));
    }
    return total;
  }
};

template <class D>
void check_step_on_rows(LinkDecoder decoder, LinkLoss loss) {
  using T = typename D::Scalar;
  constexpr std::size_t width = LinkObjective::width;
  constexpr std::uint32_t nodes = 12;
  Dice dice{3};
  LinkObjective objective{{9, 18, width, nodes, 3, decoder, loss, 0.25F}, {}, {}, {}};
  const auto any = [&](std::size_t bound) { return static_cast<NodeId>(dice.below(bound)); };
  for (int i = 0; i < 9; ++i) objective.links.push_back({any(nodes), any(nodes), any(3)});
  std::vector<NodeId> all(nodes);
  std::iota(all.begin(), all.end(), 0);
  const buckets::Draw draw{objective.links,
                           0,
                           9,
                           {9, {}},
                           std::span{all}.first(5),
                           std::span{all}.subspan(5),
                           {1, detail::Purpose::negatives},
                           9.0F / nodes};
  std::vector<float> degrees(nodes);
  for (const detail::Link& link : objective.links) ++degrees[link.target];
  for (const double degree : degrees) objective.stands_for.push_back(1 / (9.0 / nodes + 9 * degree / 9));
  for (std::size_t j = 0; j < 18; ++j) {
    const bool is_popular = j < 9 && loss == LinkLoss::softmax;
    objective.negatives.push_back(is_popular ? objective.links[draw.negatives[j].below(9)].target
                                             : draw.negatives[j].below(nodes));
  }

  std::vector<float> table(nodes * (width + 2));
  const buckets::ResidentRows resident{
      {2, nodes / 2, {2, detail::Purpose::partition}}, 1, table.data(), &table[table.size() / 2], width};
  const auto row_of = [&](std::size_t node) { return resident.at(resident.place_of(static_cast<NodeId>(node))); };
  std::vector<double> rows(nodes * width);
  std::vector<double> relations(3 * width);
  for (std::size_t i = 0; i < rows.size(); ++i)
    rows[i] = row_of(i / width)[i % width] = static_cast<float>(dice.uniform() - 0.5);
  for (double& value : relations) value = static_cast<float>(2 * dice.uniform() - 1);
  for (std::size_t node = 0; node < nodes; ++node)
    std::ranges::copy(std::array{0.5F, degrees[node]}, row_of(node) + width);

  detail::Context context{{4_MiB, false}, 2};
  D device{context};
  buckets::Stepper<T> stepper{device, objective.shape};
  std::vector<T> parameters{relations.begin(), relations.end()};
  std::vector<T> gradient(parameters.size());
  stepper.begin(device);
  stepper.step(device, resident, draw, {0, parameters.data(), gradient.data(), {}}, T{0.5});
  detail::LossTotals totals;
  stepper.objective.collect(device, totals);
  CHECK(totals.loss == doctest::Approx(objective(rows, relations, 0)).epsilon(1e-6));

  const auto slopes_by = [&](std::vector<double>& values) {
    std::vector<double> slopes;
    for (double& value : values) {
      const double kept = std::exchange(value, value + 1e-6);
      const double above = objective(rows, relations, 0.25);
      value = kept - 1e-6;
      slopes.push_back((above - objective(rows, relations, 0.25)) / 2e-6);
      value = kept;
    }
    return slopes;
  };
  CHECK(mismatch(gradient, slopes_by(relations)) < 1e-5);
  const std::vector<double> slopes = slopes_by(rows);
  for (std::size_t node = 0; node < nodes; ++node) {
    const double* const own = &slopes[node * width];
    const double state = 0.5 + std::inner_product(own, own + width, own, 0.0) / width;
    std::vector<double> expected(width + 1, state);
    for (std::size_t c = 0; c < width; ++c) expected[c] = rows[node * width + c] - 0.5 * own[c] / std::sqrt(state);
    CHECK(mismatch(std::span{row_of(node), width + 1}, expected) < 1e-5);
  }
}

TEST_CASE("a step on learned rows is Adagrad's on the finite differences of its loss") {
  for (const LinkDecoder decoder : {LinkDecoder::dot, LinkDecoder::distmult, LinkDecoder::complex}) {
    for (const LinkLoss loss : {LinkLoss::softmax, LinkLoss::bpr}) {
      CAPTURE(decoder);
      CAPTURE(loss);
      check_step_on_rows<Cpu>(decoder, loss);
      check_step_on_rows<CpuDouble>(decoder, loss);
    }
  }
}

TEST_CASE("the exponential that vectorises is as good as float32, and bounded") {
  for (int i = -4000; i <= 4000; ++i) {
    const float power = static_cast<float>(i) / 100;
    REQUIRE(std::abs(detail::bounded_exp(power) / std::exp(double{power}) - 1) < 5e-7);
  }
  CHECK(detail::bounded_exp(1e9F) == detail::bounded_exp(40.0F));
  CHECK(detail::bounded_exp(-1e9F) == detail::bounded_exp(-40.0F));
}

Options row_options() {
  return {.memory = 64_MiB, .batch_size = 64, .task = TaskKind::link, .link = {.negatives = 32}};
}

std::vector<float> rows_in(AnyTrainer& trainer) { return predicted(trainer, {.embeddings = true}); }

TEST_CASE("a LightGCN is the mean of the powers of the normalised adjacency, whichever way the edges were given") {
  const Stored stored{GraphRecipe{.nodes = 90, .degree = 2}};
  const TestGraph& data = stored.data;
  Options options = row_options();
  options.link.val = options.link.test = 0;
  OutOfCoreTrainer plain{stored.graph, Embedding{6}, options};
  const std::vector<float> table = rows_in(plain);
  const auto are_joined = [&](NodeId a, NodeId b) { return a != b && (data.has_edge(a, b) || data.has_edge(b, a)); };
  std::vector<double> degrees(data.nodes);
  for (NodeId pair = 0; pair < 90 * 90; ++pair) degrees[pair / 90] += are_joined(pair / 90, pair % 90) ? 1 : 0;
  REQUIRE(std::ranges::count(degrees, 0) != 0);
  std::vector<double> power{table.begin(), table.end()};
  std::vector<double> mean(power.size());
  for (int layer = 0; layer <= 3; ++layer) {
    for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += power[i] / 4;
    const std::vector<double> before = std::exchange(power, std::vector<double>(power.size()));
    for (NodeId pair = 0; pair < 90 * 90; ++pair) {
      const std::size_t a = pair / 90;
      const std::size_t b = pair % 90;
      for (std::size_t c = 0; c < 6 && are_joined(pair / 90, pair % 90); ++c)
        power[6 * a + c] += before[6 * b + c] / std::sqrt(degrees[a] * degrees[b]);
    }
  }
  OutOfCoreTrainer light{stored.graph, LightGcn{3, 6}, options};
  CHECK(mismatch(rows_in(light), mean) < 1e-6);
  std::vector<float> few(12);
  light.predict(std::array<NodeId, 2>{7, 8}, few);
  CHECK(mismatch(few, std::span{mean}.subspan(42, 12)) < 1e-6);
}

TEST_CASE("a plan of buckets has each link once, in a capsule that is on the device") {
  const Stored stored{GraphRecipe{.nodes = 500, .hub_degree = 200}};
  for (const auto [count, slots] : {std::array{1U, 1U}, {3U, 3U}, {7U, 3U}, {7U, 5U}}) {
    std::vector<std::size_t> moves;
    for (const AnyLoadOrder& order : {AnyLoadOrder{}, AnyLoadOrder{RandomOrder{}}}) {
      detail::HostSession session{stored.graph, {.memory = 1_MiB}, {}};
      const buckets::Partitions dealt{count, (500 + count - 1) / count, {1, detail::Purpose::partition}};
      const buckets::Plan plan{session, dealt, 40, slots, order};
      std::vector<std::vector<NodeId>> heard(500);
      std::map<std::uint32_t, std::uint32_t> held;
      moves.push_back(0);
      for (const buckets::Visit& visit : plan.visits) {
        for (const buckets::Move& move : visit.moves) {
          CHECK((!move.is_early || &visit == plan.visits.data() ||
                 std::ranges::count((&visit)[-1].slots, move.slot) == 0));
          held[move.slot] = move.partition;
          ++moves.back();
        }
        CHECK(std::array{held.at(visit.slots[0]), held.at(visit.slots[1])} == visit.bucket.partitions);
        const buckets::Run run = plan.link_runs[visit.bucket.first_run];
        CHECK(run.count <= 40);
        for (const auto [source, target, relation] :
             detail::load<detail::Link>(plan.links.part(run.offset, run.count * sizeof(detail::Link)))) {
          for (const NodeId end : {source, target})
            REQUIRE(std::ranges::count(visit.bucket.partitions, dealt.of(end)) != 0);
          heard[target].push_back(source);
        }
      }
      for (std::vector<NodeId>& sources : heard) std::ranges::sort(sources);
      CHECK((heard == stored.data.neighbours));
      CHECK(held.size() == slots);
    }
    if (count == 7 && slots == 3) CHECK(moves[0] < moves[1]);
  }
}

TEST_CASE("a table that does not fit ends with the rows of one that does, in the least budgets named") {
  const Stored stored{GraphRecipe{.nodes = 6000, .degree = 1}};
  for (const std::size_t layers : {0U, 1U}) {
    CAPTURE(layers);
    Options options = row_options();
    options.capsules = 28;
    options.validate = false;
    const LightGcn model{layers, 32};
    OutOfCoreTrainer whole{stored.graph, model, options};
    const std::vector<float> first = rows_in(whole);
    const std::uint64_t written = whole.fit(2).back().loading.spills.bytes_written;
    CHECK(mismatch(rows_in(whole), first) > 1e-2);

    options.device_memory = whole.plan().device_bytes - written / 8 * 5;  // Three of the eight partitions stay.
    for (const bool overlaps : {true, false}) {
      options.overlap = overlaps;
      options.threads = overlaps ? 2 : 1;
      OutOfCoreTrainer part{stored.graph, model, options};
      REQUIRE(part.plan().capsules == 28);
      CHECK(part.fit(2).back().loading.spills.bytes_written > 2 * written);
      CHECK(mismatch(rows_in(part), rows_in(whole)) < 1e-6);
    }
  }
  OutOfCoreTrainer least{stored.graph, LightGcn{1, 32}, smallest_budgets(stored.graph, LightGcn{1, 32}, row_options())};
  CHECK(least.fit(1).back().val.has_value());
}

TEST_CASE("learned rows beat popularity, keep their best epoch, and resume to the same bits") {
  const Stored stored{GraphRecipe{.nodes = 400, .communities = 20, .homophily = 0.95}};
  Options options = row_options();
  options.capsules = 6;
  options.link.decoder = LinkDecoder::distmult;
  options.schedule = [](double epochs) { return epochs < 5 ? 1 : 300; };  // So that the last epochs are spoilt.
  OutOfCoreTrainer whole{stored.graph, Embedding{16}, options};
  whole.fit(7);
  CHECK(whole.kept_epoch() <= 5);
  const Evaluation val = whole.evaluate(Split::val);
  CHECK(val.score == whole.history()[whole.kept_epoch() - 1].val);
  CHECK(val.recall > 3 * val.popularity.value().recall);

  OutOfCoreTrainer begun{stored.graph, Embedding{16}, options};
  begun.fit(6);
  for (const char* const name : {"one", "two"}) begun.save(stored.folder / name);
  CHECK(std::filesystem::equivalent(stored.folder / "one/rows", stored.folder / "two/rows"));
  OutOfCoreTrainer resumed{stored.graph, Embedding{16}, options};
  resumed.resume(stored.folder / "one");
  CHECK(resumed.fit(1).back().loss == whole.history().back().loss);
  CHECK((rows_in(resumed) == rows_in(whole)));

  OutOfCoreTrainer wider{stored.graph, Embedding{18}, row_options()};
  whole.save(stored.folder / "one");
  CHECK(contains(error_of([&] { wider.load(stored.folder / "one"); }), "build the model"));
  CHECK(contains(
      error_of([&] { return OutOfCoreTrainer{stored.graph, Sequential{Embedding{4}, Linear{4, 4}}, options}; }),
      "the whole model"));
}

TEST_CASE("the ranker gives the top and the places of brute force, with ties, in any memory") {
  using detail::LinkQueries;
  constexpr NodeId nodes = 900;
  const Stored stored{GraphRecipe{.nodes = nodes, .degree = 0}};
  for (const std::size_t memory : {160_KiB, 16_MiB}) {
    Dice dice{memory};
    std::vector<float> rows(3 * nodes);
    for (float& value : rows) value = static_cast<float>(dice.below(5)) - 2;
    std::map<NodeId, std::map<NodeId, LinkQueries::Role>> roles;
    detail::Context context{{16_MiB, false}, 2};
    context.scratch = stored.folder.path();
    const LinkQueries queries{context, [&](LinkQueries::Add add) {
                                for (int i = 0; i < 4000; ++i) {
                                  const detail::Link link{static_cast<NodeId>(i < 2500 ? 5 : dice.below(nodes)),
                                                          static_cast<NodeId>(dice.below(nodes)), 0};
                                  const auto role =
                                      dice.chance(0.3) ? LinkQueries::Role::wanted : LinkQueries::Role::known;
                                  add(link, 0, role);
                                  auto& kept = roles[link.source].try_emplace(link.target, role).first->second;
                                  kept = std::min(kept, role);
                                }
                              }};
    const auto copy = [&](NodeId node, std::span<float> row) { std::copy_n(&rows[3UL * node], 3, row.begin()); };
    const detail::RankedRows ranked{3, [&](const detail::LinkQuery& query, auto row) { copy(query.source, row); },
                                    copy};
    const detail::TypeOfNode type_of{stored.graph, context};
    const auto held = context.arena.reserve(context.arena.available() - std::min(memory, context.arena.available()), 1);
    detail::Ranker{queries, ranked, type_of, nodes, 70, context}.run([&](const detail::Answer& answer) {
      const auto own = roles.extract(answer.query.source).mapped();
      const auto score = [&](NodeId node) {
        return std::inner_product(&rows[3UL * node], &rows[3UL * node] + 3, &rows[3UL * answer.query.source], 0.0F);
      };
      std::vector<NodeId> top;
      std::vector<NodeId> wanted;
      std::vector<float> rivals;
      for (NodeId node = 0; node < nodes; ++node) {
        if (own.contains(node) && own.at(node) == LinkQueries::Role::known) continue;
        top.push_back(node);
        own.contains(node) ? wanted.push_back(node) : rivals.push_back(score(node));
      }
      std::ranges::stable_sort(top, std::greater{}, score);
      top.resize(std::min<std::size_t>(top.size(), 70));
      REQUIRE(std::ranges::equal(answer.top, top, {}, &detail::Scored::node));
      REQUIRE(std::ranges::equal(answer.wanted, wanted, {}, &detail::Standing::node));
      CHECK(answer.rivals == rivals.size());
      for (const detail::Standing& target : answer.wanted) {
        CHECK(target.higher == std::ranges::count_if(rivals, [&](float rival) { return rival > score(target.node); }));
        CHECK(target.equal == std::ranges::count(rivals, score(target.node)));
      }
    });
    for (const auto& [source, own] : roles)
      CHECK(std::ranges::count(own | std::views::values, LinkQueries::Role::wanted) == 0);
  }
}

}  // namespace
}  // namespace capsule::test
