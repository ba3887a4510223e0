// Message passing of your own, and an operation of your own with its derivative. Usage: custom_messages STORE
#include <cmath>
#include <span>

#include <capsule/capsule.hpp>

using namespace capsule;

/// Scales each row to length 1.
struct UnitLength {
  template <class T>
  CAPSULE_HOST_DEVICE static T dot(std::span<const T> left, std::span<const T> right) {
    T sum = 0;
    for (std::size_t i = 0; i < left.size(); ++i) sum += left[i] * right[i];
    return sum;
  }

  template <class T>
  CAPSULE_HOST_DEVICE static void forward(std::span<const T> in, std::span<T> out) {
    const T length = std::sqrt(dot(in, in) + T{1e-6F});
    for (std::size_t i = 0; i < in.size(); ++i) out[i] = in[i] / length;
  }

  template <class T>
  CAPSULE_HOST_DEVICE static void backward(std::span<const T> in, std::span<const T> out,
                                           std::span<const T> out_gradient, std::span<T> in_gradient) {
    const T length = std::sqrt(dot(in, in) + T{1e-6F});
    const T along = dot(out, out_gradient);
    for (std::size_t i = 0; i < in.size(); ++i) in_gradient[i] = (out_gradient[i] - along * out[i]) / length;
  }
};

/// Each node listens most to the neighbours that point the same way.
struct CosineConv {
  std::size_t inputs = 0;
  std::size_t outputs = 0;

  [[nodiscard]] Value forward(Value x) const {
    const Value direction = map_rows(linear(x, 16, {"key"}), 16, UnitLength{});
    const Value cosine = sum_heads(at_sources(direction) * at_targets(direction), 16);
    const Value heard = to_nodes(at_sources(x) * edge_softmax(cosine), Reduce::sum);
    return linear(concat(x, heard), outputs);
  }
};

int main(int /*argc*/, char** argv) {
  const Graph graph = capsule::open(argv[1]);
  const Stack<CosineConv> model{.layers = 2, .hidden = 64, .outputs = graph.classes()};
  OutOfCoreTrainer trainer{graph, model, {.memory = 256_MiB, .learning_rate = 0.01F}};
  trainer.fit(10);
  fmt::print("test accuracy {:.3f}\n", trainer.evaluate(Split::test).accuracy);
}
