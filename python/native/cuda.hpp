// What cuda.cu, the module's only part that nvcc compiles, gives the rest.
#pragma once

#include <memory>

#include <capsule/train/exporter.hpp>

namespace capsule::python {

std::unique_ptr<detail::AnyExporter> make_cuda_exporter(const Graph& graph, const detail::ExportRequest& request,
                                                        int gpu);

}  // namespace capsule::python
