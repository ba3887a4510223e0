// A hop over tables on disk, against the dense formula.
#include <algorithm>
#include <cstdint>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/infer/first_hop.hpp>

#include "support/dense.hpp"
#include "support/streaming.hpp"

namespace capsule::test {
namespace {

using namespace detail;

template <class Reader>
std::vector<float> read_in_runs(std::size_t rows, std::size_t width, Reader read) {
  std::vector<float> found(rows * width);
  const Matrix<float> out{found.data(), rows, width};
  for (std::size_t done = 0; done < rows; done += 37) read(done, out.row_range(done, std::min(37UL, rows - done)));
  return found;
}

TEST_CASE_TEMPLATE("a streamed hop equals the formula in any memory, with a hub that outgrows it", D, Cpu, CpuDouble) {
  Streaming fixture{{.nodes = 6000, .degree = 3, .width = 21, .hub_degree = 5000}, 2_MiB};
  Context& context = fixture.context;
  const Degrees degrees{fixture.graph, context};
  const std::vector<SlicedTable> tables{open_features(fixture.graph, context)};
  const NodeSet all = fixture.set_of(fixture.some_nodes(1, 1));
  const std::size_t least =
      StreamedHop<D>::least(PlainHop{aggregate_hop(Aggregation::gcn, 21)}, 6000, context.stream_bytes()).host;
  D device{context};
  for (const Aggregation how : {Aggregation::sum, Aggregation::mean, Aggregation::gcn}) {
    const Dense expected = propagate(fixture.data, features_of(fixture.data), how);
    std::vector<float> first;
    for (const auto& [share, memory] :
         {std::pair{0.02, least}, {1.0, least + 20_KiB}, {1.0, least + 200_KiB}, {1.0, 1900_KiB}}) {
      CAPTURE(memory);
      const std::vector<NodeId> targets = fixture.some_nodes(share, 1);
      const NodeSet set = fixture.set_of(targets);
      const auto others = context.arena.reserve(round_down(context.arena.available() - memory, page_bytes), 1);
      StreamedHop<D> hop{device,
                         context,
                         aggregate_hop(how, 21),
                         {&fixture.graph, tables, &set, &all, &degrees},
                         nullptr,
                         {{memory, unlimited}, 1_GiB}};
      const auto found = read_in_runs(targets.size(), 21, [&](std::size_t done, Matrix<float> out) {
        hop.read(std::span{targets}.subspan(done, out.rows), out);
      });
      CHECK(mismatch(found, rows_of(expected, targets)) < 1e-5);
      if (share == 1) CHECK(found == (first.empty() ? first = found : first));  // No size or route changes a bit.
    }
  }
}

TEST_CASE("a grid of any slices, windows, blocks and route gives the same sums and maxima") {
  constexpr std::size_t width = 19;
  Streaming fixture{{.nodes = 5000, .degree = 9, .width = width, .hub_degree = 4000}, 4_MiB};
  Context& context = fixture.context;
  const Degrees degrees{fixture.graph, context};
  const std::vector<SlicedTable> tables{open_features(fixture.graph, context)};
  const NodeSet all = fixture.set_of(fixture.some_nodes(1, 1));
  Program maxima;
  const std::size_t heard = maxima.add(
      {.kind = ops::AtSources{}, .width = width, .space = spaces::edges, .operands = {maxima.add({.width = width})}});
  maxima.output = maxima.add({.kind = ops::MaxEdges{}, .width = width, .operands = {heard}});
  Cpu device{context};
  Dice dice{5};
  for (std::size_t trial = 0; trial < 36; ++trial) {
    CAPTURE(trial);
    const bool takes_maxima = trial % 2 == 1;
    const auto route = static_cast<SourceRoute>(trial % 3);
    const std::vector<std::vector<std::size_t>> slicings{{width}, {8, 8, 3}, {16, 3}};
    const Grid grid{.widths = slicings[route == SourceRoute::spilled ? 0 : dice.below(3)],
                    .route = route,
                    .window_bits = static_cast<unsigned>(3 + dice.below(10)),
                    .pairs = 1 + dice.below(3000),
                    .block = {200 + dice.below(5000), 3000 + dice.below(60000)},
                    .spill_bytes = dice.below(1'000'000)};
    const PlainHop plain{takes_maxima ? SegmentedProgram::for_inference(compile(maxima)).segments.front().hops.front()
                                      : aggregate_hop(Aggregation::sum, width)};
    const std::vector<NodeId> targets = fixture.some_nodes(trial % 4 == 0 ? 0.3 : 1, trial);
    std::vector<double> expected;
    for (const NodeId node : targets) {
      for (std::size_t column = 0; column < width; ++column) {
        double value = takes_maxima && fixture.data.degree(node) != 0 ? -1e30 : 0;
        for (const NodeId source : fixture.data.neighbours[node]) {
          const double term = fixture.data.features[source * width + column];
          value = takes_maxima ? std::max(value, term) : value + term;
        }
        expected.push_back(value);
      }
    }
    const NodeSet set = fixture.set_of(targets);
    const std::size_t memory =
        GridHop<Cpu>::footprint(plain.narrowed(grid.widths.front()), grid, 5000, context.stream_bytes()).host;
    const auto others = context.arena.reserve(round_down(context.arena.available() - memory, page_bytes), 1);
    GridHop<Cpu> hop{device, context, plain, {&fixture.graph, tables, &set, &all, &degrees}, nullptr, grid, memory};
    CHECK(mismatch(read_in_runs(targets.size(), width, [&](std::size_t /*done*/, Matrix<float> out) { hop.read(out); }),
                   expected) < 1e-5);
  }
}

TEST_CASE("a first hop of eight times its memory reads less than whole rows would, and equals the formula") {
  Streaming fixture{{.nodes = 40000, .degree = 12, .width = 104, .hub_degree = 9000}, 8_MiB};
  constexpr std::size_t table_bytes = 40000UL * 104 * 4;
  for (const auto& [how, share] : {std::pair{Aggregation::mean, 1.0}, {Aggregation::gcn, 0.9}}) {
    const std::vector<NodeId> targets = fixture.some_nodes(share, 1);
    Context context{{2_MiB, false}, 2};
    context.scratch = fixture.folder.path();
    const Extent rows = write_hop(fixture.graph, how, open_features(fixture.graph, context), fixture.set_of(targets),
                                  PagedFile::scratch(context));
    CHECK(context.bytes_read < 7 * table_bytes);  // Blocks of whole rows would be at least eight.
    std::vector<float> found(targets.size() * 104);
    Scanner{rows}.read(std::span{found});
    CHECK(mismatch(found, rows_of(propagate(fixture.data, features_of(fixture.data), how), targets)) < 1e-5);
  }
}

TEST_CASE("a hop is sliced within its heads, and its blocks stay few however far the graph is past the budget") {
  const Program model = compile(record_model(Sequential{GatConv{8, 144, 2}}, 8));
  const PlainHop attention{SegmentedProgram::for_inference(model).segments.back().hops.back()};
  for (const PlainHop& hop : {PlainHop{aggregate_hop(Aggregation::mean, 256)}, attention}) {
    for (const std::size_t nodes : {3'000'000UL, 12'000'000UL}) {
      const auto choice =
          StreamedHop<Cpu>::choose(hop, {nodes, nodes, 40 * nodes, nodes}, {}, 1_MiB, {{48_MiB, unlimited}, unlimited});
      const Grid grid = choice.value_or(GridChoice{}).grid;
      REQUIRE(grid.widths.size() > 1);
      CHECK(divide_up(nodes, grid.block.rows) <= 24);
      for (std::size_t first = 0; const std::size_t width : grid.widths) {
        CHECK(first / hop.head_width() == (first + width - 1) / hop.head_width());
        first += width;
      }
    }
  }
}

}  // namespace
}  // namespace capsule::test
