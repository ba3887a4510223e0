// The commands, run in Python's process. They take its tables as Arrow streams, and tell a listener what they do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <CLI/CLI.hpp>
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <capsule/core/error.hpp>
#include <capsule/io/arrow/abi.hpp>
#include <capsule/io/table_sink.hpp>

#include "../../cli/program.hpp"
#include "worker.hpp"

namespace capsule::python {

/// A message may quote a path that is not UTF-8.
inline nb::object as_text(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

/// See Listener in _library.py.
class Listener final : public cli::Console {
 public:
  explicit Listener(nb::handle listener) : Console{cli::Caller::python}, listener_{listener} {}

  void end_epoch(const EpochReport& epoch, std::size_t last, std::string_view metric) override {
    worker.ask(
        [&, this] { listener_.attr("end_epoch")(epoch.epoch, last, epoch.loss, metric, epoch.val, epoch.seconds); });
    if (stop_token().stop_requested()) throw Cancelled{};
  }

  Worker worker;

 private:
  void write(Level level, const std::string& line) override {
    worker.ask([&, this] { listener_.attr(level < Level::note ? "say" : "warn")(as_text(line)); });
  }

  void show(const Progress& progress) override {
    if (since_shown_.seconds() < 0.1) return;
    since_shown_ = {};
    worker.ask([&, this] { listener_.attr("show")(progress.task, progress.unit, progress.done, progress.total); });
  }

  [[nodiscard]] std::stop_token stop_token() const override { return worker.stop_token(); }

  nb::handle listener_;
  detail::Stopwatch since_shown_;
};

/// A table of results, in the buffers that Arrow has for it.
class Columns {
 public:
  TableSink sink() {
    return {[this](std::string_view heading) { all_.push_back({std::string{heading}}); },
            [this](const TableSink::Cell& cell) { add(all_[cells_++ % all_.size()], cell); }};
  }

  /// For each: its heading, the place of its type in TableSink::Cell, its values, and where each text ends.
  nb::list take() {
    nb::list columns;
    for (Column& column : all_) {
      const Column own = std::move(column);
      columns.append(nb::make_tuple(as_text(own.heading), own.type, nb::bytes{own.values.data(), own.values.size()},
                                    nb::bytes{own.ends.data(), sizeof(std::int64_t) * own.ends.size()}));
    }
    return columns;
  }

 private:
  struct Column {
    std::string heading;
    std::size_t type = 0;
    std::string values{};
    std::vector<std::int64_t> ends{0};
  };

  static void add(Column& column, const TableSink::Cell& cell) {
    column.type = cell.index();
    const auto append = [&]<class T>(const T& value) {
      if constexpr (std::is_arithmetic_v<T>) {
        column.values.append(reinterpret_cast<const char*>(&value), sizeof value);
      } else {
        column.ends.push_back(std::ssize(column.values += value));
      }
    };
    std::visit(append, cell);
  }

  std::vector<Column> all_;
  std::size_t cells_ = 0;
};

/// Takes the stream out of the capsule that `table.__arrow_c_stream__()` gives.
inline void open_stream(nb::handle table, ArrowArrayStream* stream) {
  const nb::object given = table.attr("__arrow_c_stream__")();
  auto* const theirs = static_cast<ArrowArrayStream*>(PyCapsule_GetPointer(given.ptr(), "arrow_array_stream"));
  if (theirs == nullptr) throw nb::python_error{};
  *stream = std::exchange(*theirs, {});
}

/// Paths carry any bytes, so the words and the tables' names come as those. Returns the report as JSON.
inline std::string run_command(const std::vector<std::filesystem::path>& words,
                               const std::map<std::filesystem::path, nb::object>& tables, nb::handle listener,
                               Columns* predictions) {
  Listener console{listener};
  cli::Program program;
  try {
    program.parse({words.begin(), words.end()});
  } catch (const CLI::ParseError& error) {
    throw Error{error.what(), "see the function's docstring"};
  }
  auto& streams = program.import.options.table.streams;
  for (const auto& [name, table] : tables) {
    streams[name] = [&console, given = nb::handle{table}](ArrowArrayStream* stream) {
      console.worker.ask([&] { open_stream(given, stream); });
    };
  }
  program.predict.table.streams = streams;
  if (predictions != nullptr) program.predict.sink = predictions->sink();
  cli::Report report;
  console.worker.run([&] { report = program.run(console); });
  return cli::json_of(report);
}

inline std::filesystem::path store_of_run(const std::filesystem::path& run, nb::handle listener) {
  Listener console{listener};
  std::string store;
  console.worker.run([&] { store = cli::store_of_run(run, console); });
  return store;
}

/// For each of a command's flags: what it takes, which for a switch is empty; what it means; and its default.
inline auto flags_of(const std::string& name) {
  const cli::Program program;
  const CLI::App& command = *program.app.get_subcommand(name);
  std::vector<const CLI::App*> groups = command.get_subcommands(nullptr);
  groups.insert(groups.begin(), &command);
  std::vector<std::tuple<std::string, std::string, std::string, std::string>> flags;
  for (const CLI::App* const group : groups) {
    for (const CLI::Option* const option : group->get_options()) {
      for (const std::string& flag : option->get_lnames()) {
        if (flag != "help" && flag != "json")
          flags.emplace_back(flag, option->get_expected_max() != 0 ? option->get_type_name() : "",
                             option->get_description(), option->get_default_str());
      }
    }
  }
  return flags;
}

inline void bind_commands(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Columns>{module, "Columns"}.def(nb::init<>()).def("take", &Columns::take);
  module.def("run", &run_command, "words"_a, "tables"_a, "listener"_a, "predictions"_a.none());
  module.def("store_of_run", &store_of_run);
  module.def("flags_of", &flags_of);
}

}  // namespace capsule::python
