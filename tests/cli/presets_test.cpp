// C++ and the command choose the same, and each caller is told of an option in its own words.
#include <optional>
#include <string>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/nn/optim/ag2m.hpp>
#include <capsule/presets.hpp>
#include <capsule/train/trainer.hpp>

#include "../../cli/option_names.hpp"
#include "cli/shell.hpp"
#include "support/series.hpp"

namespace capsule::test {
namespace {

template <class O = Adam>
void check_same_weights(const Shell& shell, const Graph& graph, const std::string& flags, Preset preset) {
  CAPTURE(flags);
  shell.succeed(fmt::format("train '{}' --out run --epochs 1 --memory 256MiB {}", graph.path().string(), flags));
  preset.options.memory = 256_MiB;
  preset.options.whole_process = true;
  OutOfCoreTrainer trainer{graph, preset.model, preset.options, preset.method, O{}};
  trainer.fit(1);
  trainer.export_weights(shell.folder / "from_cpp");
  CHECK((shell.text_of("from_cpp") == shell.text_of("run/model.safetensors")));
}

TEST_CASE("a preset trains to the weights of capsule train") {
  const Shell shell{GraphRecipe{.nodes = 200}};
  const Graph& graph = shell.graph;
  check_same_weights(shell, graph, "", preset_for(graph));
  check_same_weights(shell, graph, "--model gat --task link", preset_for(graph, ModelKind::gat, TaskKind::link));
  check_same_weights(shell, graph, "--model scn", preset_for(graph, ModelKind::scn));

  Preset decomposed = preset_for(graph);
  decomposed.model.hidden = 8;
  decomposed.options.decomposition = decomposition_for(graph, 2);
  check_same_weights<Ag2m>(shell, graph, "--hidden 8 --optimizer 2dd-ag2m", decomposed);

  const StoredSeries series;
  Preset forecast = preset_for(series.graph);
  forecast.model.outputs = 2;
  forecast.options.window = 3;
  check_same_weights(shell, series.graph, "--window 3 --horizon 2", forecast);
}

TEST_CASE("the library's names of options become flags or keywords, and a user's text stays") {
  const auto check = [](const char* message, const char* in_command, const char* in_python) {
    CHECK(cli::in_words_of(cli::Caller::command, message) == in_command);
    CHECK(cli::in_words_of(cli::Caller::python, message) == in_python);
  };
  check("raise `Options::device_memory` (`Exact`)", "raise --device-memory (--method exact)",
        R"(raise `device_memory` (`method="exact"`))");
  check("`TableOptions::header = true` or `TableOptions::header = false`", "--header or --no-header",
        "`header=True` or `header=False`");
  check(R"(say `TableOptions::unlabelled = "-1"`, `TableOptions::first_id = 1`)", "say --unlabelled=-1, --first-id 1",
        R"(say `unlabelled="-1"`, `first_id=1`)");
  check(R"(say `TableOptions::feature_columns = {"*", "a b:text"}`)", "say --feature-columns '*,a b:text'",
        R"(say `feature_columns=["*", "a b:text"]`)");
  const char* const own = "in/`Exact`.csv has '`Options::memory`' and `other`, and a lone `";
  check(own, own, own);
}

}  // namespace
}  // namespace capsule::test
