// A model that names the relations it hears. Run it beside the store bank.capsule, which docs/databases.md makes.
#include <capsule/capsule.hpp>

using namespace capsule;

/// An account hears the payments into it in detail, and of those that it makes only who gets them.
struct MoneyFlow {
  std::size_t width = 32;

  [[nodiscard]] Value forward(Value x) const {
    x = relu(linear(x, width, {.name = "encoder"}));  // Each type has its own columns, and so its own map.
    const OnRelation received{"payments", PnaConv{.inputs = width, .outputs = width, .edge_features = true}};
    const OnRelation sent{"rev_payments", SageConv{width, width}};
    x = x + apply_named("received", received, x) + apply_named("sent", sent, x);
    return linear(relu(x), 2, {.name = "head"});
  }
};

int main(int /*argc*/, char** /*argv*/) {
  OutOfCoreTrainer trainer{capsule::open("bank.capsule"), MoneyFlow{}, {.memory = 256_MiB}};
  trainer.fit(100);
  const Evaluation scores = trainer.evaluate(Split::test);
  fmt::print("test PR-AUC {:.3f}, baseline {:.3f}\n", scores.pr_auc, scores.baseline);
}
