// The CPU's kernels, each labelled with the benchmark that measures its limit on this machine.
//
//     micro [--benchmark_...] [--folder=DIR] [--store=STORE]
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <benchmark/benchmark.h>

#include <capsule/device/cpu.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/methods/full_graph/edge_layouts.hpp>
#include <capsule/nn/ops/functors.hpp>
#include <capsule/storage/streams.hpp>

namespace micro {
namespace {

using namespace capsule;          // NOLINT(google-build-using-namespace)
using namespace capsule::detail;  // NOLINT(google-build-using-namespace)

struct Machine {
  Context context{{16_GiB, false}, 0};
  Cpu cpu{context};
  std::vector<Buffer<float>> held;

  /// A share of `filled` is not zero.
  Matrix<float> matrix(std::size_t rows, std::size_t columns, float filled = 1) {
    const Buffer<float>& values = held.emplace_back(cpu.allocate<float>(rows * columns));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = Random{}[i].uniform() < filled ? 0.5F : 0;
    return {values.data(), rows, columns};
  }
};

void repeat(benchmark::State& state, const char* unit, std::size_t amount, const std::function<void()>& work) {
  while (state.KeepRunning()) work();
  state.counters[unit] = {static_cast<double>(amount), benchmark::Counter::kIsIterationInvariantRate};
}

std::vector<std::uint32_t> drawn(std::size_t count, std::size_t bound) {
  std::vector<std::uint32_t> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = Random{}[i].below(static_cast<std::uint32_t>(bound));
  return values;
}

// A step's first layer, which is most of its arithmetic.
constexpr std::size_t layer_rows = 65536;
constexpr std::size_t layer_in = 200;
constexpr std::size_t layer_out = 256;
constexpr std::size_t layer_flops = 2 * layer_rows * layer_in * layer_out;

void blas(benchmark::State& state, Machine& machine) {
  constexpr std::size_t side = 1536;
  const std::size_t threads = machine.context.pool.threads();
  const auto in = machine.matrix(side, side);
  const auto out = machine.matrix(threads * side, side);
  repeat(state, "flops", 2 * threads * side * side * side, [&] {
    machine.context.pool.run(threads, [&](std::size_t i) { gemm<float>(in, in, out.row_range(i * side, side), {}); });
  });
}

void multiply(benchmark::State& state, Machine& machine) {
  const auto weights = machine.matrix(layer_out, layer_in);
  const auto out = machine.matrix(layer_rows, layer_out);
  const std::array terms{Product<float>{machine.matrix(layer_rows, layer_in), weights, true}};
  const std::vector<NodeId> nodes = drawn(layer_rows, layer_rows);
  const Activated<float, true, true> activate{out, out, weights.data, 0, {nodes.data(), {}, 1U << 31U, 2}};
  repeat(state, "flops", layer_flops, [&] { machine.cpu.multiply(terms, out, false, activate); });
}

void multiply_back(benchmark::State& state, Machine& machine) {
  const std::array terms{
      Product<float>{machine.matrix(layer_rows, layer_out, 0.25F), machine.matrix(layer_out, layer_in)}};
  const auto out = machine.matrix(layer_rows, layer_in);
  repeat(state, "flops", layer_flops, [&] { machine.cpu.multiply(terms, out, false, NoEpilogue{}); });
}

void outer_products(benchmark::State& state, Machine& machine, float filled) {
  const auto left = machine.matrix(layer_rows, layer_out, filled);
  const auto right = machine.matrix(layer_rows, layer_in);
  const auto out = machine.matrix(layer_out * partial_sums(layer_rows), layer_in);
  repeat(state, "flops", layer_flops,
         [&] { machine.cpu.add_outer_products(left, right, out.row_range(0, layer_out), out.row(layer_out)); });
}

/// The same layer with a matrix for each of 8 types, whose rows are mixed at random.
void by_groups(benchmark::State& state, Machine& machine, bool sums_gradients) {
  constexpr std::uint32_t count = 8;
  std::array<std::uint32_t, count + 1> starts{};
  for (std::uint32_t group = 0; group <= count; ++group) starts[group] = group * layer_in * layer_out;
  std::array<std::uint32_t, count + 2> offsets{};
  std::vector<std::uint32_t> order(layer_rows);
  machine.cpu.group(drawn(layer_rows, count).data(), layer_rows, count + 1, offsets.data(), order.data());
  const RowGroups groups{offsets.data(), order.data(), count, layer_rows};
  const GroupMaps<float> maps{machine.matrix(count * layer_out, layer_in).data, starts.data(), layer_out};
  const auto in = machine.matrix(layer_rows, layer_in);
  const auto out = machine.matrix(layer_rows, layer_out);
  const auto scratch = machine.matrix(1, group_scratch(layer_rows, layer_in, layer_out));
  repeat(state, "flops", layer_flops, [&] {
    if (sums_gradients) return machine.cpu.add_group_outer_products(groups, out, in, maps, scratch.data);
    machine.cpu.multiply_groups(groups, in, maps, out, {});
  });
}

constexpr std::size_t table_rows = 1U << 19U;

void memory(benchmark::State& state, Machine& machine) {
  const auto table = machine.matrix(table_rows, layer_out);
  const auto sums = machine.matrix(partial_sums(table_rows), layer_out);
  repeat(state, "bytes_per_second", 4 * table_rows * layer_out,
         [&] { machine.cpu.add_rows(table, sums.data, sums.row(1)); });
}

void gather(benchmark::State& state, Machine& machine) {
  const Matrix<const float> table = machine.matrix(table_rows, layer_out);
  const auto out = machine.matrix(layer_rows, layer_out);
  const auto picked = drawn(layer_rows, table_rows);
  repeat(state, "bytes_per_second", 8 * layer_rows * layer_out, [&] { machine.cpu.gather(table, picked.data(), out); });
}

void aggregate_over(benchmark::State& state, Machine& machine, std::span<const std::uint32_t> offsets,
                    std::span<const std::uint32_t> sources, Matrix<const float> table) {
  const auto out = machine.matrix(offsets.size() - 1, table.columns);
  repeat(state, "bytes_per_second", 4 * sources.size() * table.columns, [&] {
    machine.cpu.aggregate(SparseRows<float>{offsets.data(), offsets.data() + 1, sources.data()}, table, {out});
  });
}

void aggregate_batch(benchmark::State& state, Machine& machine) {
  std::vector<std::uint32_t> offsets(layer_rows + 1);
  for (std::uint32_t row = 0; row <= layer_rows; ++row) offsets[row] = 10 * row;
  aggregate_over(state, machine, offsets, drawn(offsets.back(), table_rows), machine.matrix(table_rows, layer_out));
}

void aggregate_store(benchmark::State& state, Machine& machine, const std::string& path) {
  const Graph graph = open(path);
  const auto wide = load<std::uint64_t>(open_column(graph, stored::offsets, machine.context));
  const auto sources = load<NodeId>(open_column(graph, stored::sources, machine.context));
  const std::vector<std::uint32_t> offsets{wide.begin(), wide.end()};
  aggregate_over(state, machine, offsets, sources.span(), machine.matrix(graph.nodes(), graph.feature_width()));
}

void decode_block(benchmark::State& state, Machine& machine, EdgeLayout layout) {
  constexpr std::uint32_t rows = 8192;
  constexpr std::uint32_t edges = 32 * rows;
  std::vector<std::array<std::uint32_t, 2>> records(edges);
  for (std::size_t i = 0; i < edges; ++i) records[i] = {Random{}[i][0].below(rows), Random{}[i][1].below(rows)};
  std::ranges::sort(records);
  std::vector<std::uint32_t> words(4UL * edges);
  BlockEncoder{{records.front().data(), edges, 2}, rows}.write(layout, words.data());
  repeat(state, "items_per_second", edges,
         [&] { decode(machine.cpu, layout, {words.data(), edges, rows, &words[2UL * edges], &words[3UL * edges]}); });
}

/// Past the page cache: bare reads, or a Scanner over a column with checksums.
void read_disk(benchmark::State& state, Machine& machine, const std::string& folder, bool as_column) {
  constexpr std::size_t bytes = 1_GiB;
  const Draft draft{fs::path{folder} / "probe"};
  machine.context.bypass_cache = true;
  const Buffer<std::byte> pages = machine.cpu.allocate<std::byte>(16_MiB);
  std::ranges::fill(pages, std::byte{1});
  const PagedFile column = PagedFile::create(draft.path(), machine.context);
  for (std::size_t offset = 0; offset < bytes; offset += pages.size()) column.write(offset, pages.span());
  File bare = File::open(draft.path());
  bare.bypass_cache({});
  repeat(state, "bytes_per_second", bytes, [&] {
    for (std::size_t offset = 0; !as_column && offset < bytes; offset += pages.size()) bare.read(offset, pages.span());
    for (Scanner scanner{{column, 0, as_column ? bytes : 0}}; !scanner.done();) scanner.next<std::byte>();
  });
}

template <class Run, class... Arguments>
void add(const char* name, const char* limit, Run run, Arguments... arguments) {
  const auto body = [=](benchmark::State& state) {
    Machine machine;
    run(state, machine, arguments...);
    state.SetLabel(limit);
  };
  benchmark::RegisterBenchmark(name, body)->UseRealTime()->Unit(benchmark::kMillisecond);
}

}  // namespace
}  // namespace micro

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  using namespace micro;  // NOLINT(google-build-using-namespace)
  benchmark::Initialize(&argc, argv);
  const auto value_of = [&](std::string_view flag, std::string_view otherwise) {
    for (const std::string_view word : std::span{argv, argv + argc}) {
      if (word.starts_with(flag)) return std::string{word.substr(flag.size())};
    }
    return std::string{otherwise};
  };
  add("blas", "", blas);
  add("multiply/bias_relu_dropout", "blas", multiply);
  add("multiply/a_quarter_filled", "blas", multiply_back);
  add("multiply/8_groups", "blas", by_groups, false);
  add("outer_products/8_groups", "blas", by_groups, true);
  add("outer_products/dense", "blas", outer_products, 1.0F);
  add("outer_products/a_quarter_filled", "blas", outer_products, 0.25F);
  add("memory", "", memory);
  add("gather", "memory", gather);
  add("aggregate", "memory", aggregate_batch);
  if (const std::string store = value_of("--store=", ""); !store.empty())
    add("aggregate/whole_graph", "memory", aggregate_store, store);
  add("disk", "", read_disk, value_of("--folder=", "."), false);
  add("scan_a_column", "disk", read_disk, value_of("--folder=", "."), true);
  add("decode/coo", "", decode_block, capsule::EdgeLayout::coo);
  add("decode/delta", "", decode_block, capsule::EdgeLayout::delta);
  add("decode/tiled", "", decode_block, capsule::EdgeLayout::tiled);
  benchmark::RunSpecifiedBenchmarks();
}
