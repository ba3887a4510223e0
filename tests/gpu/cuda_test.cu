// The suites of the strict device, on a real GPU. With none, it says so and exits with 77.
#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/device/cuda.cuh>

#include "device/suite.hpp"
#include "gpu/inference_suite.hpp"
#include "gpu/planning_suite.hpp"
#include "gpu/training_suite.hpp"
#include "gpu/typed_suite.hpp"
#include "support/errors.hpp"

namespace capsule::test {

CAPSULE_TEST_DEVICES(Cuda);
CAPSULE_TEST_PLANNING(Cuda);
CAPSULE_TEST_TRAINING(Cuda);
CAPSULE_TEST_INFERENCE(Cuda);
CAPSULE_TEST_TYPES(Cuda);

TEST_CASE("TF32 changes the loss where the GPU has it, by less than a percent") {
  const Stored stored{outsize};
  const auto loss = [&](bool tf32) {
    const Options options{.memory = 64_MiB, .tf32 = tf32};
    return OutOfCoreTrainer<Stack<SageConv>, Capsules<>, Cuda>{stored.graph, {2, 256, 4}, options}.fit(3).back().loss;
  };
  int major = 0;
  CAPSULE_CUDA(cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, 0);
  CHECK(loss(true) == doctest::Approx(loss(false)).epsilon(0.01).scale(0));
  CHECK((loss(true) != loss(false)) == (major >= 8));
}

}  // namespace capsule::test

int main(int argc, char** argv) {
  using namespace capsule;
  const auto obstacle = why_no_cuda();
  if (!obstacle) return doctest::Context{argc, argv}.run();

  // Only here: compute-sanitizer would count it as an error.
  const std::string failure = test::error_of([] { CAPSULE_CUDA(cudaSetDevice, -1); });
  if (!failure.starts_with("cudaSetDevice failed: ")) {
    fmt::print("a failed call was reported as '{}'\n", failure);
    return 1;
  }
  fmt::print("SKIPPED: every test of Cuda, because {}\n", *obstacle);
  return 77;
}
