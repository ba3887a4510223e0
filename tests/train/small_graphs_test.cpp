// Small graphs in a store that the budget does not hold, which are shuffled by blocks.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/methods/small_graphs/block_shuffle.hpp>

#include "support/thread_ranks.hpp"
#include "support/trainers.hpp"

namespace capsule::test {
namespace {

/// The first half are of class 0, and smaller than the rest. A graph's features are its number.
struct SortedGraphs {
  static constexpr std::size_t count = 6000;
  static constexpr std::size_t width = 32;

  static Graph import_to(const std::filesystem::path& path) {
    std::vector<std::int64_t> sizes;
    std::vector<std::int64_t> labels;
    std::vector<std::int64_t> sources;
    std::vector<std::int64_t> targets;
    std::vector<float> features;
    for (std::size_t graph = 0; graph < count; ++graph) {
      labels.push_back(graph < count / 2 ? 0 : 1);
      sizes.push_back(labels.back() == 0 ? 2 : 6);
      const auto first = std::ssize(targets);
      for (std::int64_t node = 0; node < sizes.back(); ++node) {
        sources.push_back(first + (node + 1) % sizes.back());
        targets.push_back(first + node);
        features.resize(features.size() + width, static_cast<float>(graph));
      }
    }
    import_graph(GraphSpans{.nodes = targets.size(),
                            .sources = sources,
                            .targets = targets,
                            .features = features,
                            .feature_width = width,
                            .labels = labels,
                            .graph_sizes = sizes,
                            .edge_features = features,
                            .edge_feature_width = width},
                 path, {.memory = 16_MiB});
    return open(path);
  }

  ScratchFolder folder;
  Graph graph = import_to(folder / "store");
};

struct PooledLinear {
  static Value forward(Value x) { return linear(pool(x + to_nodes(edge_features(x), Reduce::sum), Reduce::mean), 2); }
};

Options block_options() { return unscaled({.memory = 4_MiB, .threads = 1, .batch_size = 100, .learning_rate = 1e-6F}); }

/// Has the trainer add the graphs of its training batches to `seen`. One whose rows are not its own is added as none.
void note_graphs(auto& trainer, std::vector<NodeId>& seen) {
  trainer.add_stage([&seen](Batch batch) {
    if (batch.split != Split::train) return batch;
    std::size_t row = 0;
    for (std::size_t i = 0; i < batch.rows.front().nodes.size(); ++i) {
      NodeId graph = batch.rows.front().nodes[i];
      const std::size_t end = row + batch.rows.front().degrees[i];
      for (; row < end; ++row) {
        if (batch.features(row, SortedGraphs::width - 1) != static_cast<float>(graph)) graph = SortedGraphs::count;
      }
      seen.push_back(graph);
    }
    return batch;
  });
}

std::vector<NodeId> ascending_graphs(std::vector<NodeId> graphs) {
  std::ranges::sort(graphs);
  return graphs;
}

TEST_CASE("the groups of a block shuffle have each example once, and are made of the blocks that it names") {
  for (const std::size_t size : {16U, 17U, 100U, 1003U}) {
    for (const std::size_t group_size : {5U, 16U, 333U}) {
      const detail::BlockShuffle shuffle{size, 16, detail::Random{}[size]};
      std::vector<int> visits(size);
      for (std::size_t begin = 0; begin < size; begin += group_size) {
        const detail::Interval group{begin, std::min(begin + group_size, size)};
        std::vector<std::size_t> drawn;
        for (std::size_t position = group.begin; position < group.end; ++position)
          ++visits.at(drawn.emplace_back(shuffle.at(group, position)));
        std::ranges::sort(drawn);
        std::vector<std::size_t> named;
        for (const detail::Interval block : shuffle.blocks_of(group)) {
          for (std::size_t example = block.begin; example < block.end; ++example) named.push_back(example);
        }
        CHECK(drawn == named);
      }
      CHECK(visits == std::vector(size, 1));
    }
  }
}

TEST_CASE("a window reads what it holds once, and what did not fit when it is asked for") {
  const SortedGraphs stored;
  detail::Context context{{4_MiB, false}, 1};
  detail::ColumnWindow window{detail::open_column(stored.graph, detail::stored::features, context), detail::page_bytes};
  const auto room = context.arena.allocate<std::byte>(3 * detail::page_bytes);
  const auto graph_of = [&](std::size_t node) { return window.at<float>(node * SortedGraphs::width); };
  const std::vector<detail::Interval> nodes{{10, 40}, {1000, 1100}, {2000, 2002}};
  CHECK(window.hold(nodes, 4 * SortedGraphs::width, room.first(room.size())).empty());
  const std::uint64_t held = context.bytes_read;
  CHECK(graph_of(2001) == 1000);
  CHECK(graph_of(19) == 9);
  CHECK(context.bytes_read == held);
  CHECK(graph_of(1050) == 525);
  CHECK(graph_of(10) == 5);
  CHECK(context.bytes_read == held + detail::page_bytes);
  window.let_go();
  std::ranges::fill(room.first(room.size()), std::byte{});
  CHECK(graph_of(10) == 5);
}

TEST_CASE("an epoch of small graphs on disk has each once, in mixed batches, and reads the store about once") {
  const SortedGraphs stored;
  const AnyModel model{PooledLinear{}};
  Options roomy = block_options();
  roomy.memory = 32_MiB;
  std::vector<NodeId> all;
  OutOfCoreTrainer<AnyModel> whole{stored.graph, model, roomy};
  note_graphs(whole, all);
  whole.fit(1);
  CHECK(whole.plan().bytes_per_epoch == 0);
  REQUIRE(all.size() == stored.graph.size(Split::train));

  std::vector<NodeId> seen;
  OutOfCoreTrainer<AnyModel> trainer{stored.graph, model, block_options()};
  note_graphs(trainer, seen);
  const auto read = static_cast<double>(trainer.fit(2).back().loading.bytes_read);
  CHECK(read < 1.5 * static_cast<double>(stored.graph.bytes()));
  CHECK(static_cast<double>(trainer.plan().bytes_per_epoch) == doctest::Approx(read).epsilon(0.1));
  CHECK(trainer.usage().peak_bytes <= block_options().memory);

  REQUIRE(seen.size() == 2 * all.size());
  const std::vector first(seen.begin(), seen.begin() + std::ssize(all));
  const std::vector second(seen.begin() + std::ssize(all), seen.end());
  CHECK(ascending_graphs(first) == ascending_graphs(all));
  CHECK(ascending_graphs(second) == ascending_graphs(all));
  CHECK(ascending_graphs({first.begin(), first.begin() + 100}) !=
        ascending_graphs({second.begin(), second.begin() + 100}));
  for (auto step = first.begin(); first.end() - step >= 100; step += 100) {
    const auto zeros = std::count_if(step, step + 100, [](NodeId graph) { return graph < SortedGraphs::count / 2; });
    CHECK(std::abs(zeros - 50) < 20);
  }

  std::vector<std::vector<NodeId>> shares(2);
  const auto errors = on_ranks(2, [&](const ThreadRanks& ranks) {
    Options options = block_options();
    options.communicator = ranks;
    OutOfCoreTrainer<AnyModel> rank{stored.graph, model, options};
    note_graphs(rank, shares[ranks.rank()]);
    rank.fit(1);
  });
  CHECK(errors == std::vector<std::string>(2));
  shares[0].insert(shares[0].end(), shares[1].begin(), shares[1].end());
  CHECK(ascending_graphs(shares[0]) == ascending_graphs(all));
}

}  // namespace
}  // namespace capsule::test
