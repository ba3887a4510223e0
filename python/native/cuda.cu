#include <memory>

#include <cuda_runtime.h>

#include <capsule/device/cuda.cuh>

#include "cuda.hpp"

namespace capsule::python {

std::unique_ptr<detail::AnyExporter> make_cuda_exporter(const Graph& graph, const detail::ExportRequest& request,
                                                        int gpu) {
  CAPSULE_CUDA(cudaSetDevice, gpu);
  return std::make_unique<detail::Exporter<Cuda>>(graph, request);
}

}  // namespace capsule::python
