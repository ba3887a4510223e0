// capsule_gnn._native. The package's Python checks every argument, and is its only caller.
#include <exception>
#include <iterator>
#include <string>

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <capsule/core/budget.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>

#include "../../cli/option_names.hpp"
#include "batches.hpp"
#include "store.hpp"

namespace nb = nanobind;

namespace {

/// A message may quote a path that is not UTF-8.
void raise_in_python(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const capsule::Error& error) {
    const std::string text = cli::in_words_of(cli::Caller::python, error.what());
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(type), message.ptr());
  }
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // A loader may well be alive when the interpreter exits.
  PyObject* const error = PyErr_NewExceptionWithDoc("capsule_gnn.Error", "What went wrong, and what to do about it.",
                                                    PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle{error};
  nb::register_exception_translator(&raise_in_python, error);

  module.attr("version") = CAPSULE_VERSION;
  module.def("parse_size", &capsule::parse_size);
  module.def("format_size", &capsule::format_size);
  module.def("default_budget", [] { return capsule::detail::Budget{0, false}.bytes(); });
  capsule::python::bind_store(module);
  capsule::python::bind_batches(module);
}
