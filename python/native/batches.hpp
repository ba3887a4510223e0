// The exporters for Python: they work without the GIL, heed Ctrl-C, and fill any arrays that speak DLPack.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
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
#include <capsule/train/typed_exporter.hpp>

#include "../../cli/option_names.hpp"
#include "cuda.hpp"
#include "store.hpp"
#include "worker.hpp"

namespace capsule::python {

using NamedArrays = std::map<std::string, nb::ndarray<nb::c_contig>>;

/// Once a call has failed or been interrupted, it is good only for dropping.
template <class Exporter>
class Batches {
 public:
  /// `make(monitor)` gives the exporter, which may point into `borrowed`.
  template <class Make>
  Batches(nb::object borrowed, const Make& make) : borrowed_{std::move(borrowed)} {
    const Monitor monitor{.log = [this](std::string_view notice) { keep(notice); }, .stop = worker_.stop_token()};
    worker_.run([&, this] { exporter_ = make(monitor); });
  }
  Batches(const Batches&) = delete;
  Batches& operator=(const Batches&) = delete;

  ~Batches() {
    worker_.request_stop();
    if (::getpid() != process_) {
      std::ignore = exporter_.release();  // A forked child has none of the threads that it would wait for.
      return;
    }
    // On another thread, so that the caller's stays with the GPU that it has selected.
    const nb::gil_scoped_release released;
    std::jthread{[this] { exporter_.reset(); }};
  }

  [[nodiscard]] Exporter& exporter() const { return *exporter_; }

  auto next() {
    decltype(exporter_->next()) sizes;
    worker_.run([&, this] { sizes = exporter_->next(); });
    return sizes;
  }

  std::vector<std::string> take_notices() {
    const std::scoped_lock lock{mutex_};
    return std::exchange(notices_, {});
  }

  static nb::class_<Batches> bind(nb::module_& module, const char* name) {
    using Released = nb::call_guard<nb::gil_scoped_release>;
    return nb::class_<Batches>{module, name}
        .def_prop_ro("plan", [](const Batches& self) { return self.exporter().summary(); })
        .def("__len__", [](const Batches& self) { return self.exporter().batches(); })
        .def(
            "start", [](const Batches& self, std::size_t epoch) { self.exporter().start(epoch); }, Released{})
        .def(
            "stop", [](const Batches& self) { self.exporter().stop(); }, Released{})
        .def("next", &Batches::next)
        .def("take_notices", &Batches::take_notices);
  }

 private:
  void keep(std::string_view notice) {
    const std::scoped_lock lock{mutex_};
    notices_.push_back(cli::in_words_of(cli::Caller::python, notice));
  }

  nb::object borrowed_;
  pid_t process_ = ::getpid();
  Worker worker_;
  std::mutex mutex_;
  std::vector<std::string> notices_;
  std::unique_ptr<Exporter> exporter_;
};

/// Null where it is absent.
struct ArrayNamed {
  ArrayNamed(const NamedArrays& arrays, const char* name) {
    if (const auto found = arrays.find(name); found != arrays.end()) data = found->second.data();
  }

  template <class T>
  operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(data);
  }

  void* data = nullptr;
};

/// These read what _loader.py's requests say.
template <class T>
T member_of(nb::handle request, const char* name) {
  return nb::cast<T>(request.attr(name), false);
}

inline Options options_of(nb::handle settings) {
  const auto count = [&](const char* name) { return member_of<std::size_t>(settings, name); };
  return {.memory = count("memory"),
          .device_memory = count("device_memory"),
          .disk = count("disk"),
          .threads = count("threads"),
          .cache = member_of<std::filesystem::path>(settings, "cache"),
          .batch_size = count("batch_size"),
          .capsules = count("capsules")};
}

inline detail::ExampleList examples_of(nb::handle request, nb::handle settings) {
  const auto nodes = member_of<HostArray<const NodeId, 2>>(request, "examples");
  return {{nodes.data(), nodes.size()},
          nodes.shape(1),
          member_of<std::size_t>(request, "negative_count"),
          member_of<bool>(settings, "in_order")};
}

inline std::unique_ptr<detail::AnyExporter> exporter_on(std::optional<int> gpu, const Graph& graph,
                                                        const detail::ExportRequest& request) {
  if (!gpu) return std::make_unique<detail::Exporter<detail::CpuWithoutBlas>>(graph, request);
#ifdef CAPSULE_PYTHON_HAS_CUDA
  return make_cuda_exporter(graph, request, *gpu);
#else
  throw Error{"capsule_gnn was built without CUDA",
              "install it again where nvcc is on PATH, or leave out device= and move each batch yourself"};
#endif
}

inline void bind_plain_batches(nb::module_& module) {
  using Plain = Batches<detail::AnyExporter>;
  nb::class_<detail::ExportSizes>{module, "Sizes"}
      .def_ro("examples", &detail::ExportSizes::examples)
      .def_ro("nodes", &detail::ExportSizes::nodes)
      .def_ro("edges", &detail::ExportSizes::edges);

  const auto construct = [](Plain* self, const Graph& graph, const nb::object& given, nb::handle settings) {
    detail::ExportRequest request{options_of(settings),
                                  examples_of(given, settings),
                                  member_of<std::size_t>(given, "clusters"),
                                  member_of<bool>(given, "redraws"),
                                  member_of<bool>(settings, "may_prune"),
                                  member_of<bool>(settings, "keeps_plan")};
    request.options.fanout = member_of<std::vector<int>>(given, "fanout");
    const auto gpu = member_of<std::optional<int>>(settings, "gpu");
    new (self) Plain{given, [&](const Monitor& monitor) {
                       request.options.monitor = monitor;
                       return exporter_on(gpu, graph, request);
                     }};
  };
  const auto fill = [](const Plain& self, const NamedArrays& arrays) {
    const auto find = [&](const char* name) { return ArrayNamed{arrays, name}; };
    const nb::gil_scoped_release released;
    self.exporter().fill({find("node_ids"), find("features"), find("classes"), find("targets"), find("masks"),
                          find("edge_ends"), find("edge_ids"), find("edge_weights"), find("edge_features"),
                          find("example_ids"), find("example_rows")});
  };
  Plain::bind(module, "Batches").def("__init__", construct).def("fill", fill, nb::arg("arrays").noconvert());
}

inline void bind_typed_batches(nb::module_& module) {
  using Typed = Batches<detail::TypedExporter>;
  nb::class_<detail::SubgraphSizes>{module, "TypedSizes"}
      .def_ro("examples", &detail::SubgraphSizes::examples)
      .def_ro("nodes", &detail::SubgraphSizes::nodes)
      .def_ro("edges", &detail::SubgraphSizes::edges);

  const auto construct = [](Typed* self, const Graph& graph, const nb::object& given, nb::handle settings) {
    const auto times = member_of<HostArray<const detail::Time>>(given, "times");
    detail::TypedExportRequest request{
        options_of(settings),
        {member_of<std::vector<std::vector<int>>>(given, "fanouts"), member_of<bool>(given, "takes_newest"),
         member_of<bool>(given, "disjoint"), member_of<bool>(given, "redraws")},
        examples_of(given, settings),
        {times.data(), times.size()}};
    new (self) Typed{given, [&](const Monitor& monitor) {
                       request.options.monitor = monitor;
                       return std::make_unique<detail::TypedExporter>(graph, request);
                     }};
  };
  const auto fill = [](const Typed& self, const std::vector<NamedArrays>& types,
                       const std::vector<NamedArrays>& relations, const NamedArrays& examples) {
    detail::TypedExportArrays out{{}, {}, ArrayNamed{examples, "ids"}, ArrayNamed{examples, "rows"}};
    for (const NamedArrays& arrays : types) {
      const auto find = [&](const char* name) { return ArrayNamed{arrays, name}; };
      out.types.push_back(
          {find("ids"), find("examples"), find("features"), find("times"), find("classes"), find("targets")});
    }
    for (const NamedArrays& arrays : relations) {
      const auto find = [&](const char* name) { return ArrayNamed{arrays, name}; };
      out.relations.push_back({find("ends"), find("ids"), find("features"), find("weights"), find("times")});
    }
    const nb::gil_scoped_release released;
    self.exporter().fill(out);
  };
  Typed::bind(module, "TypedBatches")
      .def("__init__", construct)
      .def("fill", fill, nb::arg("types").noconvert(), nb::arg("relations").noconvert(),
           nb::arg("examples").noconvert());
}

inline void bind_batches(nb::module_& module) {
  nb::class_<PlanSummary>{module, "Plan"}
      .def_ro("capsules", &PlanSummary::capsules)
      .def_ro("kept_mass", &PlanSummary::kept_mass)
      .def_ro("dropped_weight", &PlanSummary::dropped_weight);
  bind_plain_batches(module);
  bind_typed_batches(module);
}

}  // namespace capsule::python
