// A layer of your own. It writes `forward` alone: the backward pass, the memory that it needs and out-of-core
// inference all follow from what it records. An optimiser of your own is one functor.
// This one file builds for the CPU and, as custom_layer.cu, for a GPU. Usage: custom_layer STORE
#include <cmath>

#include <capsule/capsule.hpp>

#ifdef __CUDACC__
#include <capsule/device/cuda.cuh>
using Processor = capsule::Cuda;
#else
using Processor = capsule::Cpu;
#endif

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

struct RmsProp {
  static constexpr std::size_t state_per_parameter = 1;

  struct Update {
    float* parameters;
    float* square;
    const float* gradient;
    float rate;

    CAPSULE_HOST_DEVICE void operator()(std::size_t i) const {
      square[i] = 0.9F * square[i] + 0.1F * gradient[i] * gradient[i];
      parameters[i] -= rate * gradient[i] / (std::sqrt(square[i]) + 1e-8F);
    }
  };

  static void step(Processor& device, const Step<float>& step) {
    device.for_each(step.size, Update{step.parameters, step.state, step.gradient(), step.learning_rate});
  }
};

int main(int /*argc*/, char** argv) {
#ifdef __CUDACC__
  if (const auto obstacle = why_no_cuda()) {
    fmt::print("skipped: {}\n", *obstacle);
    return 77;
  }
#endif
  const Graph graph = capsule::open(argv[1]);
  using Model = Sequential<GatedConv, Relu, Dropout, GatedConv>;
  const Model model{GatedConv{64}, Relu{}, Dropout{0.5F}, GatedConv{graph.classes()}};

  OutOfCoreTrainer<Model, Capsules<>, Processor, RmsProp> trainer{
      graph, model, {.memory = 256_MiB, .fanout = {10, 10}, .learning_rate = 0.01F}};
  trainer.fit(10, [](const EpochReport& epoch) { fmt::print("epoch {}: loss {:.3f}\n", epoch.epoch, epoch.loss); });
  fmt::print("test accuracy {:.3f}\n", trainer.evaluate(Split::test).accuracy);
}
