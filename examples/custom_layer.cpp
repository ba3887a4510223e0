// A layer of your own. It writes `forward` alone: the backward pass, the memory that it needs and out-of-core
// inference all follow from what it records. Usage: custom_layer STORE
#include <capsule/capsule.hpp>

using namespace capsule;

/// Each node learns how much to listen to its neighbours, feature by feature.
struct GatedConv {
  std::size_t width;

  [[nodiscard]] Value forward(Value x) const {
    const Value own = linear(x, width, {.name = "own"});
    const Value heard = linear(aggregate(x, Aggregation::mean), width, {.name = "heard"});
    const Value gate = sigmoid(linear(x, width, {.name = "gate"}));
    return own + gate * (heard - own);
  }
};

int main(int /*argc*/, char** argv) {
  const Graph graph = capsule::open(argv[1]);
  const Sequential model{GatedConv{64}, Relu{}, Dropout{0.5F}, GatedConv{graph.classes()}};

  OutOfCoreTrainer trainer{graph, model, {.memory = 256_MiB, .fanout = {10, 10}, .learning_rate = 0.01F}};
  trainer.fit(10, [](const EpochReport& epoch) { fmt::print("epoch {}: loss {:.3f}\n", epoch.epoch, epoch.loss); });
  fmt::print("test accuracy {:.3f}\n", trainer.evaluate(Split::test).accuracy);
}
