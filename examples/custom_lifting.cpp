// A lifting and a network on cells of your own. Usage: custom_lifting STORE
#include <capsule/capsule.hpp>

using namespace capsule;

/// A hyperedge for each edge that lies in a triangle: its two ends, and the first node that they share.
struct Wedges {
  static void lift(const Skeleton& graph, Cells& cells) {
    graph.for_each_edge([&](std::uint32_t /*number*/, std::uint32_t low, std::uint32_t high) {
      for (const std::uint32_t shared : graph.neighbours(low)) {
        if (graph.edge(shared, high)) return cells.add(1, {low, high, shared});
      }
      return true;
    });
  }
};

struct ThroughCells {
  std::size_t outputs;

  [[nodiscard]] Value forward(Value x) const {
    const Value own = relu(linear(x, 32, {"own"}));
    const Value cells = relu(linear(to_cofaces(own), 32, {"cells"}));
    return linear(own + to_faces(cells) * inverse(to_faces(ones(cells))), outputs);
  }
};

int main(int /*argc*/, char** argv) {
  const Graph graph = capsule::open(argv[1]);
  const Options options{.memory = 256_MiB, .capsules = 8, .mix = 2};

  OutOfCoreTrainer own{graph, ThroughCells{graph.classes()}, options, Clusters<>{.lifting = Wedges{}}};
  own.fit(5);
  fmt::print("wedges: test accuracy {:.3f}\n", own.evaluate().accuracy);

  OutOfCoreTrainer simplicial{graph, Scn{.hidden = 16, .outputs = graph.classes()}, options,
                              Clusters<>{.lifting = CliqueLifting{}}};
  simplicial.fit(5);
  fmt::print("SCN: test accuracy {:.3f}\n", simplicial.evaluate().accuracy);
}
