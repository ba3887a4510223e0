// What the importer does to weights, features and labels, whatever they came from.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/graph/row_table.hpp>

#include "io/import_fixture.hpp"
#include "support/dense.hpp"

namespace capsule::test {
namespace {

constexpr float gap = std::numeric_limits<float>::quiet_NaN();

TEST_CASE_FIXTURE(ImportFixture, "weights stay with their edges through a sort that spills") {
  const auto graph = SampleGraph::random(300, 60'000, 1);
  Dice dice{1};
  std::vector<float> weights(graph.sources.size());
  for (float& weight : weights) weight = static_cast<float>(dice.uniform() * 4 - 1);
  GraphSpans spans = graph.spans();
  spans.weights = weights;
  options.memory = detail::least_import_bytes(1);
  for (const bool undirected : {false, true}) {
    std::map<std::pair<std::int64_t, std::int64_t>, std::multiset<float, std::greater<>>> given;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (undirected && graph.sources[i] == graph.targets[i]) continue;
      given[{graph.targets[i], graph.sources[i]}].insert(weights[i]);
      if (undirected) given[{graph.sources[i], graph.targets[i]}].insert(weights[i]);
    }
    std::vector<float> expected;
    for (const auto& [edge, all] : given)
      expected.insert(expected.end(), all.begin(), undirected ? ++all.begin() : all.end());
    options.undirected = undirected;
    run(spans);
    check_store_holds(graph);
    CHECK((column<float>("weights") == expected));
    CHECK(said("keeps its largest") == undirected);

    std::vector<double> sums(graph.nodes);
    const EdgePairs edges = graph.expected_edges(undirected);
    for (std::size_t i = 0; i < edges.size(); ++i) sums[static_cast<std::size_t>(edges[i].first)] += expected[i];
    CHECK((column<float>("strengths") == std::vector<float>{sums.begin(), sums.end()}));
    CHECK(store_of(open(store)).bundle.number<float>("lowest_weight") == std::ranges::min(expected));
  }
  std::ranges::fill(weights, 3e38F);
  check_refused(spans, {"add up to", "scale the weights"});
  std::ranges::fill(weights, 1);
  CHECK(fingerprint_of(spans) == fingerprint_of(graph.spans()));
  weights[5] = gap;
  check_refused(spans, {"edge 5 has the weight nan"});
}

TEST_CASE_FIXTURE(ImportFixture, "isolated nodes are counted, also where memory lacks a bit for each") {
  detail::Context context{{64_KiB, false}, 1};
  context.scratch = inputs.path();
  detail::Appender offsets{detail::PagedFile::scratch(context)};
  for (std::uint64_t node = 0; node <= 600'000; ++node) offsets.push(std::uint64_t{node <= 3 ? 0U : 2U});
  const detail::Extent ends = offsets.finish();
  detail::Appender speakers{detail::PagedFile::scratch(context)};
  speakers.append(std::span<const NodeId>{std::array<NodeId, 2>{1, 599'999}});
  CHECK(detail::count_isolated({ends, speakers.finish()}, 600'000, context) == 599'997);

  const auto graph = SampleGraph::random(500, 200, 1);
  std::set<std::int64_t> touched{graph.sources.begin(), graph.sources.end()};
  touched.insert(graph.targets.begin(), graph.targets.end());
  CHECK(run(graph.spans()).isolated_nodes == graph.nodes - touched.size());
}

TEST_CASE_FIXTURE(ImportFixture, "a graph with no features gets them from its degrees, and says so") {
  const Ids sources{1, 2, 2, 2, 0};
  const Ids targets{0, 0, 0, 0, 1};
  run(GraphSpans{.nodes = 3, .sources = sources, .targets = targets});
  std::vector<float> expected(3 * 16);
  expected[0] = std::log(5.0F);
  expected[16] = std::log(2.0F);
  expected[4] = expected[16 + 2] = expected[32 + 1] = 1;
  CHECK(mismatch(column<float>("features"), expected) < 1e-6);
  CHECK(said("made from its degrees"));
}

TEST_CASE_FIXTURE(ImportFixture, "features are filled, normalised and narrowed as the formulas say") {
  std::vector<float> x{1, 7, -2, gap, 7, 2, 5, 7, 0};
  const GraphSpans spans{.nodes = 3, .features = x, .feature_width = 3};
  const auto stored = [&] {
    run(spans);
    detail::Context context{{8_MiB, false}, 1};
    std::vector<float> values(x.size());
    detail::RowGatherer{detail::open_features(open(store), context)}.gather(std::array<NodeId, 3>{0, 1, 2},
                                                                            {values.data(), 3, 3});
    return values;
  };
  options.missing_as_mean = true;
  CHECK((stored() == std::vector<float>{1, 7, -2, 3, 7, 2, 5, 7, 0}));
  options.normalize = Normalize::rows;
  CHECK(mismatch(stored(), std::vector{0.1, 0.7, -0.2, 3 / 12.0, 7 / 12.0, 2 / 12.0, 5 / 12.0, 7 / 12.0, 0.0}) < 1e-6);
  options.normalize = Normalize::standard;
  const double unit = 2 / std::sqrt(8 / 3.0);
  const std::vector<double> standard{-1, 0, -unit, 0, 0, unit, 1, 0, 0};
  for (const auto& [type, tolerance] :
       {std::pair{FeatureType::int8, 1 / 255.0}, {FeatureType::float16, 5e-4}, {FeatureType::float32, 1e-6}}) {
    options.feature_type = type;
    CHECK(mismatch(stored(), standard) < tolerance + 1e-7);
    CHECK(open(store).feature_type() == type);
  }

  std::filesystem::rename(store, options.like = inputs / "first");
  options.normalize = Normalize::none;
  options.missing_as_mean = false;
  x = {7, 8, 0, gap, 7, 0, 3, 7, 0};
  CHECK(mismatch(stored(), std::vector{2, 1, 0, 0, 0, 0, 0, 0, 0}) < 1e-6);
  check_refused(GraphSpans{.nodes = 9, .features = x, .feature_width = 1}, {"has 1 features", "it has 3"});

  options.like.clear();
  options.feature_type = FeatureType::float16;
  x[3] = 70'000;
  check_refused(spans, {"row 1, column 0", "too large for float16"});
}

TEST_CASE_FIXTURE(ImportFixture, "labels are told to be classes, amounts or flags, unless the user says") {
  const auto kind_of = [&](const std::vector<float>& values, std::size_t width = 1) {
    return run(GraphSpans{.nodes = values.size() / width, .values = values}).label_kind;
  };
  CHECK(kind_of({2, gap, 0, -1}) == LabelKind::classes);
  CHECK((stored_labels() == Ids{2, -1, 0, -1}));
  CHECK(kind_of({0, 1, 0, 0, 1, 0}, 2) == LabelKind::classes);
  CHECK((stored_labels() == Ids{1, -1, 0}));
  CHECK(kind_of({1, 1, 0, 0, gap, gap}, 2) == LabelKind::flags);
  CHECK((stored_labels() == Ids{0, 0, -1}));
  CHECK(open(store).outputs() == 2);
  CHECK(kind_of({-0.5, 3}) == LabelKind::numbers);
  CHECK((column<float>("targets") == std::vector{-0.5F, 3.0F}));
  CHECK(said("`LabelKind::classes`"));

  std::vector<float> visits(200);
  for (std::size_t node = 0; node < visits.size(); ++node) visits[node] = static_cast<float>(node * node);
  CHECK(kind_of(visits) == LabelKind::numbers);
  options.label_kind = LabelKind::numbers;
  CHECK(kind_of({2, -1}) == LabelKind::numbers);
  CHECK(open(store).classes() == 0);
  options.label_kind = LabelKind::flags;
  check_refused(GraphSpans{.nodes = 100, .values = visits}, {"node 1 has the label 4", "0 or 1"});
}

TEST_CASE_FIXTURE(ImportFixture, "a drawn split gives every class its share") {
  auto graph = SampleGraph::random(5'000, 0, 1);
  graph.train = graph.val = graph.test = {};
  for (std::size_t node = 0; node < graph.nodes; ++node) graph.labels[node] = std::countr_zero(node + 1);
  const ImportReport report = run(graph.spans());
  CHECK((std::array{report.train, report.val, report.test} == std::array<std::size_t, 3>{3'000, 1'000, 1'000}));
  for (const auto& [split, share] : {std::pair{"train", 0.6}, {"val", 0.2}, {"test", 0.2}}) {
    std::vector<double> found(report.classes);
    for (const std::int64_t node : stored_ids(split))
      ++found[static_cast<std::size_t>(graph.labels[static_cast<std::size_t>(node)])];
    for (std::size_t label = 0; label < found.size(); ++label) {
      CHECK(report.class_sizes[label] == std::ranges::count(graph.labels, label));
      CHECK(std::abs(found[label] - share * static_cast<double>(report.class_sizes[label])) < 1.5);
    }
  }
}

}  // namespace
}  // namespace capsule::test
