// Learned rows: a step against finite differences, LightGCN against its dense formula, and a table that does not fit
// against one that does.
#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <numeric>
#include <ranges>
#include <set>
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
  static constexpr std::size_t relations = 3;
  using Row = std::vector<double>;

  /// The links of one way, which share their negatives.
  struct Way {
    std::vector<detail::Link> links;
    std::vector<NodeId> negatives;
    std::map<NodeId, double> stands_for;
  };

  LinkDecoder decoder;
  LinkLoss loss;
  std::vector<Way> ways{};

  static Row times(const double* weights, const Row& in) {
    Row out(width);
    for (std::size_t c = 0; c < width; ++c)
      out[c] = std::inner_product(in.begin(), in.end(), weights + c * in.size(), 0.0);
    return out;
  }

  [[nodiscard]] Row query_of(const Row& source, std::size_t relation, const Row& parameters) const {
    if (decoder == LinkDecoder::dot) return source;
    const double* const turn = &parameters[relation * width];
    Row query(width);
    std::ranges::transform(source, std::span{turn, width}, query.begin(), std::multiplies{});
    for (std::size_t c = 0, half = width / 2; c < half && decoder == LinkDecoder::complex; ++c) {
      const auto product = std::complex{source[c], source[half + c]} * std::complex{turn[c], turn[half + c]};
      query[c] = product.real();
      query[half + c] = product.imag();
    }
    if (decoder != LinkDecoder::mlp) return query;
    Row both = source;
    both.insert(both.end(), query.begin(), query.end());
    Row hidden = times(&parameters[relations * width], both);
    for (double& value : hidden) value = std::max(value, 0.0);
    std::ranges::transform(query, times(&parameters[(relations + 2 * width) * width], hidden), query.begin(),
                           std::plus{});
    return query;
  }

  [[nodiscard]] double operator()(const Row& rows, const Row& parameters, double penalty) const {
    double total = 0;
    for (const auto& [links, negatives, stands_for] : ways) {
      for (const auto [source, target, relation] : links) {
        const Row query = query_of({&rows[source * width], &rows[source * width] + width}, relation, parameters);
        const auto score = [&](NodeId node) {
          return std::inner_product(query.begin(), query.end(), &rows[node * width], 0.0);
        };
        double sum = 0;
        for (const NodeId negative : negatives) {
          const double odds = negative == target ? 0 : std::exp(score(negative) - score(target));
          sum += loss == LinkLoss::softmax ? stands_for.at(negative) * odds : std::log(1 + odds);
        }
        total += loss == LinkLoss::softmax ? std::log(1 + sum) : sum / static_cast<double>(negatives.size());
        for (std::size_t c = 0; c < width; ++c)
          total += penalty / 2 * (std::pow(query[c], 2) + std::pow(rows[target * width + c], 2));
      }
    }
    return total;
  }
};

/// The even nodes are sources and the odd ones targets. A node's place is its number, and its degree a third of that.
struct SmallCapsule {
  static constexpr std::uint32_t nodes = 12;
  static constexpr std::uint32_t negatives = 6;

  SmallCapsule(std::size_t count, std::size_t ways, Dice& dice) {
    const auto any = [&](std::size_t bound) { return static_cast<std::uint16_t>(dice.below(bound)); };
    for (std::size_t i = 0; i < count; ++i)
      edges.push_back({2U * any(nodes / 2), 2U * any(nodes / 2) + 1, any(3), any(3)});
    for (std::uint32_t node = 0; node < nodes; ++node) {
      auto& run = runs.at(node % 2 * 2 + node / 6);
      run.push_back({node % 6, node / 3 + (run.empty() ? 0 : run.back().degrees)});
    }
    draw = {edges, ways,  {runs[2], runs[3], 6}, {runs[0], runs[1], 6},
            0,     count, {count, {}},           {1, detail::Purpose::negatives}};
  }

  [[nodiscard]] LinkObjective::Way way(std::uint32_t backward, LinkLoss loss) const {
    LinkObjective::Way made;
    for (const auto [source, target, relation, reverse] : edges)
      made.links.push_back(backward != 0 ? detail::Link{target, source, reverse}
                                         : detail::Link{source, target, relation});
    std::vector<NodeId> by_degree;
    for (NodeId node = 1 - backward; node < nodes; node += 2) by_degree.insert(by_degree.end(), node / 3, node);
    for (NodeId node = 1 - backward; node < nodes; node += 2)
      made.stands_for[node] = 1 / (3.0 / 6 + 3 * std::floor(node / 3.0) / static_cast<double>(by_degree.size()));
    for (std::uint32_t j = 0; j < negatives; ++j) {
      const detail::Random lot = draw.negatives[backward * negatives + j];
      made.negatives.push_back(j < 3 && loss == LinkLoss::softmax
                                   ? by_degree[lot.below(static_cast<std::uint32_t>(by_degree.size()))]
                                   : 2 * lot.below(6) + 1 - backward);
    }
    return made;
  }

  std::vector<buckets::Edge> edges;
  std::array<std::vector<buckets::CandidateRow>, 4> runs;
  buckets::Draw draw;
};

template <class D>
void check_step_on_rows(LinkDecoder decoder, LinkLoss loss, std::size_t edges, std::uint32_t ways) {
  using T = typename D::Scalar;
  constexpr std::size_t width = LinkObjective::width;
  constexpr std::uint32_t nodes = SmallCapsule::nodes;
  Dice dice{3};
  const SmallCapsule capsule{edges, ways, dice};
  LinkObjective objective{decoder, loss};
  for (std::uint32_t way = 0; way < ways; ++way) objective.ways.push_back(capsule.way(way, loss));
  detail::Program model = detail::record_model(Embedding{width}, 1);
  detail::add_decoder(model, LinkObjective::relations, decoder);

  std::vector<float> table(nodes * (width + 1), 0.5F);
  const detail::rows::Records records{width, &table[table.size() / 2], nodes / 2, table.data()};
  const auto row_of = [&](std::size_t node) { return records.at(static_cast<std::uint32_t>(node)); };
  std::vector<double> rows(nodes * width);
  std::vector<double> weights(model.parameter_count());
  for (std::size_t i = 0; i < rows.size(); ++i)
    rows[i] = row_of(i / width)[i % width] = static_cast<float>(dice.uniform() - 0.5);
  for (double& value : weights) value = static_cast<float>(dice.uniform() - 0.5);

  detail::Context context{{4_MiB, false}, 2};
  D device{context};
  buckets::Stepper<D> stepper{
      device,
      {edges, buckets::slices_of<D>(edges), SmallCapsule::negatives, width, nodes, model.decoder.get(), loss, 0.25F}};
  std::vector<T> parameters{weights.begin(), weights.end()};
  std::vector<T> gradient(parameters.size());
  stepper.step(records, capsule.draw, {0, parameters.data(), gradient.data(), {}}, T{0.5});
  detail::LossTotals totals;
  stepper.objective().collect(device, totals);
  CHECK(totals.loss == doctest::Approx(objective(rows, weights, 0)).epsilon(1e-6));

  const auto slopes_by = [&](std::vector<double>& values) {
    std::vector<double> slopes;
    for (double& value : values) {
      const double kept = std::exchange(value, value + 1e-6);
      const double above = objective(rows, weights, 0.25);
      value = kept - 1e-6;
      slopes.push_back((above - objective(rows, weights, 0.25)) / 2e-6);
      value = kept;
    }
    return slopes;
  };
  CHECK((weights.empty() || mismatch(gradient, slopes_by(weights)) < 1e-5));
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
  for (const LinkDecoder decoder : {LinkDecoder::dot, LinkDecoder::distmult, LinkDecoder::complex, LinkDecoder::mlp}) {
    for (const LinkLoss loss : {LinkLoss::softmax, LinkLoss::bpr}) {
      CAPTURE(decoder);
      CAPTURE(loss);
      check_step_on_rows<Cpu>(decoder, loss, 5, 2);
      check_step_on_rows<CpuDouble>(decoder, loss, 5, loss == LinkLoss::bpr ? 1 : 2);
    }
  }
  for (const LinkDecoder decoder : {LinkDecoder::dot, LinkDecoder::distmult})
    check_step_on_rows<CpuDouble>(decoder, LinkLoss::softmax, 261, 2);  // In two slices.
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

TEST_CASE("a plan of buckets has each edge once, in a capsule that is on the device") {
  const Stored stored{GraphRecipe{.nodes = 500, .hub_degree = 200}};
  std::multiset<std::pair<NodeId, NodeId>> expected;  // Of a graph with reverses, these stand for all.
  for (NodeId target = 0; target < 500; ++target) {
    for (const NodeId source : stored.data.neighbours[target]) {
      if (source < target) expected.emplace(source, target);
    }
  }
  for (const auto [count, slots] : {std::array{1U, 1U}, {3U, 3U}, {7U, 3U}, {7U, 5U}}) {
    const buckets::Partitions dealt{count, (500 + count - 1) / count, {1, detail::Purpose::partition}};
    std::map<std::array<std::uint32_t, 2>, NodeId> node_at;
    for (NodeId node = 0; node < 500; ++node) node_at[{dealt.of(node), dealt.row_of(node)}] = node;
    std::vector<std::size_t> moves;
    for (const AnyLoadOrder& order : {AnyLoadOrder{}, AnyLoadOrder{RandomOrder{}}}) {
      detail::HostSession session{stored.graph, {.memory = 1_MiB}, {}};
      const buckets::Plan plan{session, dealt, 40, slots, order};
      std::multiset<std::pair<NodeId, NodeId>> found;
      std::map<std::uint32_t, std::uint32_t> held;
      moves.push_back(0);
      for (const auto& [bucket, own_slots] : plan.visits) {
        for (std::size_t side = 0; side < 2; ++side) {
          const std::uint32_t wanted = bucket.partitions.at(side) + 1;
          moves.back() += std::exchange(held[own_slots.at(side)], wanted) != wanted ? 1 : 0;
          REQUIRE(std::ranges::count(held | std::views::values, wanted) == 1);
        }
        const buckets::Run run = plan.edge_runs[bucket.first_run];
        CHECK(run.count <= 40);
        const auto node_of = [&, pair = bucket.partitions](std::uint32_t place) {
          return node_at.at({pair.at(place / dealt.rows), place % dealt.rows});
        };
        for (const buckets::Edge edge :
             detail::load<buckets::Edge>(plan.edges.part(run.offset, run.count * sizeof(buckets::Edge))))
          found.emplace(node_of(edge.source), node_of(edge.target));
      }
      CHECK((found == expected));
      CHECK(held.size() == slots);
      CHECK(plan.moves == moves.back());
      const buckets::Run run = plan.candidate_runs.back();
      std::size_t degrees = 0;
      for (const auto [row, sum] : detail::load<buckets::CandidateRow>(plan.candidates.part(run.offset, run.count * 8)))
        REQUIRE(sum == (degrees += stored.data.neighbours[node_at.at({count - 1, row})].size()));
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
}

struct OwnDistMult : Embedding {
  static Value query(Value source, Value relation) { return relation * source; }
};

struct NarrowQuery : Embedding {
  static Value query(Value source, Value /*relation*/) { return linear(source, 2); }
};

TEST_CASE("a model's own query() trains and ranks as ours does") {
  const Stored stored{GraphRecipe{.nodes = 200}};
  Options options = row_options();
  OutOfCoreTrainer own{stored.graph, OwnDistMult{{8}}, options};
  CHECK(own.parameters().front().name == "decoder.relations");
  CHECK(contains(error_of([&] { return OutOfCoreTrainer{stored.graph, NarrowQuery{{8}}, options}; }), "2 columns"));
  options.link.decoder = LinkDecoder::distmult;
  CHECK(contains(error_of([&] { return OutOfCoreTrainer{stored.graph, OwnDistMult{{8}}, options}; }), "of its own"));
  OutOfCoreTrainer ours{stored.graph, Embedding{8}, options};
  own.set_weights(ours.weights());
  CHECK(own.fit(2).back().loss == ours.fit(2).back().loss);
  CHECK(own.evaluate().mrr == ours.evaluate().mrr);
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
