// Times an epoch of the benchmark's SAGE, and counts the arithmetic that its dense products stand for.
#include <cstddef>
#include <string>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <capsule/capsule.hpp>

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  std::string store;
  std::string memory = "512MiB";
  CLI::App app{"Prints the seconds and the floating-point operations of an epoch."};
  app.add_option("store", store)->required();
  app.add_option("--memory", memory)->capture_default_str();
  CLI11_PARSE(app, argc, argv);

  constexpr std::size_t hidden = 256;
  const capsule::Graph graph = capsule::open(store);
  capsule::OutOfCoreTrainer trainer{graph,
                                    capsule::Stack<capsule::SageConv>{3, hidden, graph.classes(), 0.5F},
                                    {.memory = capsule::parse_size(memory),
                                     .whole_process = true,
                                     .sampler = capsule::Sampling::uniform,
                                     .precision = capsule::Precision::float32}};
  std::size_t flops = 0;
  trainer.add_stage([&](capsule::Batch batch) {
    if (batch.split != capsule::Split::train || batch.epoch != 0) return batch;
    // Each layer has two weights, and three products for each; but the features need no gradient.
    flops += 4 * (2 * batch.rows[2].size() * graph.feature_width() * hidden +
                  3 * batch.rows[1].size() * hidden * hidden + 3 * batch.rows[0].size() * hidden * graph.classes());
    return batch;
  });
  static_cast<void>(trainer.plan(3));  // As for the headline's three epochs, which repay pre-aggregation.
  const double seconds = trainer.fit(1).front().seconds;
  fmt::print("{{\"seconds\": {}, \"flops\": {}}}\n", seconds, flops);
}
