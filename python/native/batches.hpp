// An Exporter for Python: it works without the GIL, heeds Ctrl-C, and fills any arrays that speak DLPack.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <capsule/device/cpu.hpp>
#include <capsule/train/exporter.hpp>

#include "../../cli/option_names.hpp"
#include "cuda.hpp"
#include "store.hpp"

namespace capsule::python {

/// Once a call has failed or been interrupted, it is good only for dropping.
class Batches {
 public:
  using Arrays = std::map<std::string, nb::ndarray<nb::c_contig>>;

  /// `examples` has a row of nodes for each.
  Batches(const Graph& graph, detail::ExportRequest request, HostArray<const NodeId, 2> examples,
          std::optional<int> gpu)
      : examples_{std::move(examples)} {
    request.examples.nodes = {examples_.data(), examples_.size()};
    request.examples.arity = examples_.shape(1);
    request.options.monitor = {.log = [this](std::string_view notice) { keep(notice); }, .stop = stop_.get_token()};
    interruptibly([&] {
      exporter_ = gpu ? on_gpu(graph, request, *gpu)
                      : std::make_unique<detail::Exporter<detail::CpuWithoutBlas>>(graph, request);
    });
  }
  Batches(const Batches&) = delete;
  Batches& operator=(const Batches&) = delete;

  ~Batches() {
    stop_.request_stop();
    if (::getpid() != process_) {
      std::ignore = exporter_.release();  // A forked child has none of the threads that it would wait for.
      return;
    }
    // On another thread, so that the caller's stays with the GPU that it has selected.
    const nb::gil_scoped_release released;
    std::jthread{[this] { exporter_.reset(); }};
  }

  [[nodiscard]] detail::AnyExporter& exporter() const { return *exporter_; }

  std::optional<detail::ExportSizes> next() {
    std::optional<detail::ExportSizes> sizes;
    interruptibly([&] { sizes = exporter_->next(); });
    return sizes;
  }

  void fill(const Arrays& arrays) const {
    const auto find = [&]<class T>(const char* name, T*& data) {
      if (const auto found = arrays.find(name); found != arrays.end()) data = static_cast<T*>(found->second.data());
    };
    detail::ExportArrays out;
    find("node_ids", out.node_ids);
    find("features", out.features);
    find("classes", out.classes);
    find("targets", out.targets);
    find("masks", out.masks);
    find("edge_ends", out.edge_ends);
    find("edge_ids", out.edge_ids);
    find("edge_weights", out.edge_weights);
    find("edge_features", out.edge_features);
    find("example_ids", out.example_ids);
    find("example_rows", out.example_rows);
    const nb::gil_scoped_release released;
    exporter_->fill(out);
  }

  std::vector<std::string> take_notices() {
    const std::scoped_lock lock{mutex_};
    return std::exchange(notices_, {});
  }

 private:
  static std::unique_ptr<detail::AnyExporter> on_gpu([[maybe_unused]] const Graph& graph,
                                                     [[maybe_unused]] const detail::ExportRequest& request,
                                                     [[maybe_unused]] int gpu) {
#ifdef CAPSULE_PYTHON_HAS_CUDA
    return make_cuda_exporter(graph, request, gpu);
#else
    throw Error{"capsule_gnn was built without CUDA",
                "install it again where nvcc is on PATH, or leave out device= and move each batch yourself"};
#endif
  }

  /// Python handles signals only on its main thread, so that one watches while another works.
  template <class Work>
  void interruptibly(const Work& work) {
    std::future<void> done = std::async(std::launch::async, work);
    const auto is_done_within = [&](std::chrono::milliseconds patience) {
      const nb::gil_scoped_release released;
      return done.wait_for(patience) == std::future_status::ready;
    };
    while (!is_done_within(std::chrono::milliseconds{50})) {
      if (PyErr_CheckSignals() == 0) continue;
      stop_.request_stop();
      throw nb::python_error{};  // The future waits for the work as it goes.
    }
    done.get();
  }

  void keep(std::string_view notice) {
    const std::scoped_lock lock{mutex_};
    notices_.push_back(cli::in_words_of(cli::Caller::python, notice));
  }

  HostArray<const NodeId, 2> examples_;
  pid_t process_ = ::getpid();
  std::stop_source stop_;
  std::mutex mutex_;
  std::vector<std::string> notices_;
  std::unique_ptr<detail::AnyExporter> exporter_;
};

inline void bind_batches(nb::module_& module) {
  using nb::literals::operator""_a;
  using Released = nb::call_guard<nb::gil_scoped_release>;
  using std::size_t;

  nb::class_<detail::ExportSizes>{module, "Sizes"}
      .def_ro("examples", &detail::ExportSizes::examples)
      .def_ro("nodes", &detail::ExportSizes::nodes)
      .def_ro("edges", &detail::ExportSizes::edges);

  nb::class_<PlanSummary>{module, "Plan"}
      .def_ro("capsules", &PlanSummary::capsules)
      .def_ro("kept_mass", &PlanSummary::kept_mass)
      .def_ro("dropped_weight", &PlanSummary::dropped_weight);

  const auto construct = [](Batches* self, const Graph& graph, HostArray<const NodeId, 2> examples,
                            size_t negative_count, size_t clusters, std::vector<int> fanout, bool redraws,
                            bool may_prune, bool keeps_plan, size_t batch_size, bool in_order, size_t memory,
                            size_t device_memory, size_t disk, size_t threads, size_t capsules,
                            const std::optional<std::filesystem::path>& cache, std::optional<int> gpu) {
    const Options options{.memory = memory,
                          .device_memory = device_memory,
                          .disk = disk,
                          .threads = threads,
                          .cache = cache.value_or(""),
                          .fanout = std::move(fanout),
                          .batch_size = batch_size,
                          .capsules = capsules};
    new (self) Batches{
        graph,
        {options, {.negatives = negative_count, .in_order = in_order}, clusters, redraws, may_prune, keeps_plan},
        std::move(examples),
        gpu};
  };
  nb::class_<Batches>{module, "Batches"}
      .def("__init__", construct, "graph"_a, "examples"_a, "negative_count"_a, "clusters"_a, "fanout"_a, "redraws"_a,
           "may_prune"_a, "keeps_plan"_a, "batch_size"_a, "in_order"_a, "memory"_a, "device_memory"_a, "disk"_a,
           "threads"_a, "capsules"_a, "cache"_a.none(), "gpu"_a.none())
      .def_prop_ro("plan", [](const Batches& self) { return self.exporter().summary(); })
      .def("__len__", [](const Batches& self) { return self.exporter().batches(); })
      .def(
          "start", [](const Batches& self, size_t epoch) { self.exporter().start(epoch); }, Released{})
      .def(
          "stop", [](const Batches& self) { self.exporter().stop(); }, Released{})
      .def("next", &Batches::next)
      .def("fill", &Batches::fill, "arrays"_a.noconvert())
      .def("take_notices", &Batches::take_notices);
}

}  // namespace capsule::python
