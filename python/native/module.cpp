// capsule_gnn._native. The package's Python checks every argument, and is its only caller.
#include <exception>
#include <string>
#include <system_error>

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <capsule/core/budget.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>

#include "../../cli/option_names.hpp"
#include "batches.hpp"
#include "commands.hpp"
#include "rows.hpp"
#include "store.hpp"

namespace nb = nanobind;

namespace {

void raise_in_python(const std::exception_ptr& thrown, void* type) {
  const auto raise = [&](const std::exception& error) {
    const std::string text = cli::in_words_of(cli::Caller::python, cli::message_of(error));
    PyErr_SetObject(static_cast<PyObject*>(type), capsule::python::as_text(text).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const capsule::Error& error) {
    raise(error);
  } catch (const std::system_error& error) {
    raise(error);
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
  capsule::python::bind_commands(module);
  capsule::python::bind_rows(module);
}
