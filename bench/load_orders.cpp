// Compares load-order policies on one store. Partitioning and pruning do not depend on the order, so every policy
// gets the very same capsules. To add yours, add a line to `contenders`.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <capsule/capsule.hpp>

#include "one_tree.hpp"

using namespace capsule;

namespace {

std::vector<std::pair<std::string, AnyLoadOrder>> contenders() {
  return {
      {"hamiltonian", HamiltonianCycle{}},
      {"greedy", GreedyOrder{}},
      {"sequential", SequentialOrder{}},
      {"random", RandomOrder{}},
  };
}

struct Solving {
  double seconds = 0;
  std::uint64_t cycle_bytes = 0;
  std::uint64_t bound_bytes = 0;
};

/// Has no version(), so its plan is always made afresh.
struct Observed {
  AnyLoadOrder policy;
  Solving* solving = nullptr;

  [[nodiscard]] std::vector<std::size_t> order(const TransferCosts& costs) const {
    const detail::Stopwatch watch;
    std::vector<std::size_t> cycle = policy.order(costs);
    solving->seconds += watch.seconds();
    solving->cycle_bytes += costs.cycle_bytes(cycle);
    solving->bound_bytes += detail::cycle_lower_bound(costs);
    return cycle;
  }
};

void compare(const Graph& graph, const Stack<SageConv>& model, const Options& options, std::size_t epochs) {
  fmt::print(
      "| order | capsules | kept_mass | read an epoch | uploaded an epoch | time to solve | gap to the bound | epoch | "
      "test |\n");
  fmt::print("|---|---|---|---|---|---|---|---|---|\n");
  for (const auto& [name, policy] : contenders()) {
    Solving solving;
    OutOfCoreTrainer trainer{graph, model, options, AnyCapsules{.order = Observed{policy, &solving}}};
    const PlanSummary plan = trainer.plan(epochs);
    const EpochReport last = trainer.fit(epochs).back();
    const double gap = solving.bound_bytes == 0
                           ? 0
                           : static_cast<double>(solving.cycle_bytes) / static_cast<double>(solving.bound_bytes) - 1;
    fmt::print("| {} | {} | {:.3f} | {} | {} | {:.4f} s | {:.2f}% | {:.2f} s | {:.2f}% |\n", name, plan.capsules,
               plan.kept_mass, format_size(last.loading.bytes_read), format_size(last.loading.bytes_uploaded),
               solving.seconds, 100 * gap, last.seconds, 100 * trainer.evaluate().accuracy);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::string store;
  std::string memory = "0";
  std::string device_memory = "0";
  std::size_t epochs = 3;
  Stack<SageConv> model{.hidden = 64};
  Options options{.validate = false};

  CLI::App app{"Compares load-order policies on identical capsules, training a SAGE model."};
  app.add_option("store", store)->required();
  app.add_option("--memory", memory);
  app.add_option("--device-memory", device_memory);
  app.add_option("--capsules", options.capsules, "At least this many");
  app.add_option("--mix", options.mix, "Clusters in a capsule");
  app.add_option("--fanout", options.fanout)->delimiter(',')->allow_extra_args(false);
  app.add_option("--layers", model.layers)->capture_default_str();
  app.add_option("--hidden", model.hidden)->capture_default_str();
  app.add_option("--epochs", epochs, "The last is reported")->check(CLI::Range(2, 1000))->capture_default_str();
  CLI11_PARSE(app, argc, argv);

  const Graph graph = capsule::open(store);
  model.outputs = graph.classes();
  options.memory = parse_size(memory);
  options.device_memory = parse_size(device_memory);
  compare(graph, model, options, epochs);
} catch (const std::exception& error) {
  std::fprintf(stderr, "load_orders: %s\n", error.what());
  return 1;
}
