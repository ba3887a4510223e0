// An NVIDIA GPU as a Device. Include this in a .cu file, and link capsule::cuda.
//
//   OutOfCoreTrainer<MyModel, Capsules<>, Cuda> trainer{graph, model, {.device_memory = 4_GiB}};
#pragma once

#include <optional>
#include <string>

#include <cuda_runtime.h>

#include <capsule/core/error.hpp>
#include <capsule/device/cuda/cublas.hpp>
#include <capsule/device/cuda/cuda_driver.cuh>
#include <capsule/device/cuda/gpu.hpp>

namespace capsule {

using Cuda = detail::Gpu<detail::CudaDriver>;

/// Nothing if Cuda can be used here. Otherwise the cause.
inline std::optional<std::string> why_no_cuda() {
  int driver_version = 0;
  cudaDriverGetVersion(&driver_version);
  if (driver_version == 0) return "no NVIDIA driver is installed";

  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) {
    try {
      detail::CublasLibrary::get();
    } catch (const Error& error) {
      return error.what();
    }
    // Last, because it makes a context: does this program hold code for that GPU?
    cudaFuncAttributes attributes{};
    status = cudaFuncGetAttributes(&attributes, detail::for_each_kernel<detail::Fill<float>>);
  }
  if (status == cudaSuccess) return std::nullopt;
  cudaGetLastError();
  return cudaGetErrorString(status);
}

}  // namespace capsule
