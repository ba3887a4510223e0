// The shortest trainer. Usage: shortest STORE
#include <capsule/train/trainer.hpp>

using namespace capsule;

int main(int /*argc*/, char** argv) {
  const Graph graph = capsule::open(argv[1]);
  const Sequential model{SageConv{graph.feature_width(), 64}, Relu{}, Dropout{0.5F}, SageConv{64, graph.classes()}};
  OutOfCoreTrainer trainer{graph, model, {.memory = 512_MiB, .fanout = {25, 10}}};
  trainer.fit();
  trainer.predict("scores.npy");
}
