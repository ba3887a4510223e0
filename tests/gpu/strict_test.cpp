// The GPU's code with no GPU: the suites on the strict device, and proof that the strict device catches faults.
#include <csignal>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/device/cuda/cublas.hpp>
#include <capsule/io/readers.hpp>

#include "device/suite.hpp"
#include "gpu/inference_suite.hpp"
#include "gpu/planning_suite.hpp"
#include "gpu/training_suite.hpp"
#include "gpu/typed_suite.hpp"
#include "support/child_process.hpp"
#include "support/real_data.hpp"
#include "support/strict_device.hpp"

namespace capsule::test {

CAPSULE_TEST_DEVICES(Strict);
CAPSULE_TEST_PLANNING(Strict);
CAPSULE_TEST_TRAINING(Strict);
CAPSULE_TEST_INFERENCE(Strict);
CAPSULE_TEST_TYPES(Strict);

TEST_CASE("on Cora in four capsules, the batches and losses are the CPU's" * doctest::test_suite("slow")) {
  const auto source = real_data("cora/cora.npz");
  if (!source) return;
  const ScratchFolder folder;
  import_graph(*source, folder / "cora", {.undirected = true});
  const Graph cora = open(folder / "cora");
  const Options options{.memory = 256_MiB, .fanout = {10, 5}, .batch_size = 32, .capsules = 4, .learning_rate = 0.01F};
  check_against_cpu<Strict>(cora, Stack<GcnConv>{2, 64, cora.classes()}, options);
  check_against_cpu<Strict>(cora, Stack<SageConv>{2, 16, cora.classes()}, options);
}

TEST_CASE("where memory cannot be pinned, loading goes on and says so once") {
  const Numbered stored;
  std::vector<std::string> said;
  Options options = budgets<Strict>();
  options.monitor.log = [&](std::string_view message) { said.emplace_back(message); };
  Loader<Strict> loader{stored.graph, options};
  StrictDriver::can_pin = false;
  audited_epoch(loader, stored.data);
  StrictDriver::can_pin = true;
  CHECK(std::ranges::count_if(said, [](const std::string& line) { return contains(line, "pinned"); }) == 1);
}

TEST_CASE("a budget for the whole process leaves room for the GPU's runtime") {
  const Stored stored;
  const auto refusal =
      error_of([&] { return Loader<Strict>{stored.graph, {.memory = 40_MiB, .whole_process = true}}; });
  CHECK(size_named_in(refusal) > StrictDriver::runtime_bytes);
}

TEST_CASE("a sort's scratch memory counts against the budget, and is within what the device declares") {
  OnDevice<Strict> on;
  constexpr std::size_t count = 100000;
  const auto keys = on.put(on.indices(count, 999));
  const auto order = on.device.allocate<std::uint32_t>(count);
  const auto offsets = on.device.allocate<std::uint32_t>(1000);
  const std::size_t before = on.device.peak_bytes();
  on.device.group(keys.data(), count, 999, offsets.data(), order.data());
  on.device.synchronize();
  CHECK(on.device.peak_bytes() - before >= 8 * count);
  CHECK(on.device.peak_bytes() - before <= Strict::costs.bytes_per_index * count);
  CHECK(on.device.bus_bytes() == 4 * count);
}

TEST_CASE("cuBLAS is found with every function, and a failure names its call") {
  const auto& cublas = detail::CublasLibrary::get();
  CHECK(contains(error_of([&] { cublas.call(cublas.set_math_mode, nullptr, CUBLAS_DEFAULT_MATH); }),
                 "cublasSetMathMode failed: "));
}

TEST_CASE("the strict device puts work off, and keeps its memory apart" * doctest::test_suite("slow")) {
  CHECK(status_of_child([] {
          std::signal(SIGSEGV, SIG_DFL);
          return OnDevice<Strict>{}.device.allocate<float>(1)[0] == 0;
        }) == -SIGSEGV);

  OnDevice<Strict> on;
  const auto there = on.device.allocate<float>(3);
  const Strict other = on.device.fork();
  other.for_each(3, detail::Fill<float>{there.data(), 1});
  CHECK(on.get(there) == std::vector<float>(3, 0));
  other.synchronize();
  CHECK(on.get(there) == std::vector<float>(3, 1));

  std::vector<float> here(3);
  CHECK_THROWS_WITH(on.device.for_each(3, detail::Fill<float>{here.data(), 1}),
                    "strict: a kernel is given host memory");
  CHECK_THROWS_AS(on.device.download(here.data(), std::span{here}), std::logic_error);
}

}  // namespace capsule::test
