// A store's columns, read into the caller's arrays. Every page is checked against its sum.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <tuple>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/typed_rows.hpp>

namespace capsule::python {

namespace nb = nanobind;

template <class T, std::size_t Dimensions = 1>
using HostArray = nb::ndarray<T, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;

inline detail::Budget reading_budget() { return {16_MiB, false}; }

/// The element type, rows and width of each.
inline auto columns_of(const Graph& graph) {
  std::map<std::string, std::tuple<std::string, std::uint64_t, std::uint64_t>> columns;
  for (const auto& [name, column] : store_of(graph).bundle.columns())
    columns[name] = {column.element, column.rows, column.width};
  return columns;
}

inline void read_bytes(const Graph& graph, const std::string& column, std::uint64_t offset,
                       const HostArray<std::uint8_t>& out) {
  const nb::gil_scoped_release released;
  detail::Context context{reading_budget(), 1};
  detail::ColumnWindow{store_of(graph).holder_of(column).open(column, context), context.stream_bytes()}.read(
      offset, std::span{out.data(), out.size()});
}

/// `nodes` ascend. The features of nodes[i] go to row places[i], or to row i if there are no places.
inline void gather_features(const Graph& graph, const HostArray<const NodeId>& nodes,
                            const HostArray<const std::int64_t>& places, const HostArray<float, 2>& out) {
  const nb::gil_scoped_release released;
  detail::Context context{reading_budget(), 1};
  const detail::RowTable table = detail::open_features(graph, context);
  detail::RowGatherer{table}.visit({nodes.data(), nodes.size()}, [&](std::size_t i, const std::byte* row) {
    const std::size_t place = places.size() == 0 ? i : static_cast<std::size_t>(places(i));
    table.decode(row, {out.data() + place * table.width, table.width});
  });
}

/// Of one type of a typed store, at its own width. `nodes` count in the store, and are soonest read if they ascend.
inline void gather_typed_features(const Graph& graph, const HostArray<const NodeId>& nodes,
                                  const HostArray<float, 2>& zeros) {
  const nb::gil_scoped_release released;
  detail::Context context{reading_budget(), 1};
  detail::TypedNodeRows rows{graph, context};
  for (std::size_t i = 0; i < nodes.size(); ++i) rows.fill(nodes(i), {&zeros(i, 0), 1, zeros.shape(1)});
}

inline void bind_store(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Graph>{module, "Graph"}
      .def(nb::new_([](const std::filesystem::path& path) { return capsule::open(path); }))
      .def_prop_ro("path", &Graph::path)
      .def_prop_ro("columns", &columns_of)
      .def_prop_ro("attributes", [](const Graph& graph) { return store_of(graph).bundle.attributes(); })
      .def("read_bytes", &read_bytes, "column"_a, "offset"_a, "out"_a.noconvert())
      .def("gather_features", &gather_features, "nodes"_a, "places"_a, "out"_a.noconvert())
      .def("gather_typed_features", &gather_typed_features, "nodes"_a, "zeros"_a.noconvert());
}

}  // namespace capsule::python
