// Pre-trains one encoder on graphs of several domains, with no labels. adapt() then fits it to a new graph.
//
//   const Encoder encoder = pretrain(std::array{open("cora"), open("facebook")}, {.memory = 512_MiB});
//
// The sources are only streamed: the training is on a few small subgraphs, on the CPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/pretrain/alignment.hpp>
#include <capsule/pretrain/full_batch.hpp>
#include <capsule/pretrain/mix_objective.hpp>
#include <capsule/pretrain/mixtures.hpp>
#include <capsule/pretrain/options.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/train/checkpoint.hpp>

namespace capsule {
namespace detail {

inline void check_sources(std::span<const Graph> sources) {
  require(sources.size() >= 2, "pre-training mixes graphs of different domains, and there is only one source",
          "give two stores or more");
  for (const Graph& source : sources) {
    require_no_times(source, "given to an encoder, which would show an example its future");
    require_nodes_as_examples(source, "given to an encoder", "give the nodes of one graph");
    require_untyped(source, "given to an encoder, which knows one of each",
                    "import one table of nodes, with no schema");
    const Graph& first = *std::ranges::find(sources, source.fingerprint(), &Graph::fingerprint);
    if (&first == &source) continue;
    throw Error{fmt::format("the sources {} and {} hold the same graph", first.path().string(), source.path().string()),
                "give each domain once"};
  }
}

}  // namespace detail

struct Encoder {
  std::size_t hidden = 0;
  std::vector<float> weights{};
  std::vector<float> centres{};  ///< The mean aligned row of each source.
  std::vector<double> losses{};  ///< Of each epoch. The weights are those of the lowest.

  [[nodiscard]] std::size_t sources() const { return centres.size() / detail::aligned_width; }

  /// As a folder, atomically.
  void save(const std::filesystem::path& path) const {
    detail::check_checkpoint_place(path, detail::encoder_kind);
    detail::Context context{{1_MiB, false}, 1};
    detail::BundleWriter bundle{path, detail::encoder_kind, context};
    bundle.set("hidden", hidden);
    bundle.write("weights", std::span{weights});
    bundle.write("centres", std::span{centres}, detail::aligned_width);
    bundle.write("losses", std::span{losses});
    bundle.publish();
  }

  static Encoder load(const std::filesystem::path& path) {
    using detail::read_column;
    const detail::Bundle bundle{detail::plain_path(path), detail::encoder_kind};
    return {bundle.number<std::size_t>("hidden"), read_column<float>(bundle, PreadStorage{}, "weights"),
            read_column<float>(bundle, PreadStorage{}, "centres"),
            read_column<double>(bundle, PreadStorage{}, "losses")};
  }
};

inline Encoder pretrain(std::span<const Graph> sources, const PretrainOptions& options = {}) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  check_sources(sources);
  if (options.pairs == 0) throw Error{"there are no pairs to mix", "give `PretrainOptions::pairs` 1 or more"};
  Session<Cpu> session{std::ranges::max(sources, {}, &Graph::bytes), with_shared_options(Options{}, options)};
  Context& context = session.context;
  const Program recording = record_model(MixDiscriminator{options.hidden, sources.size()}, aligned_width);
  const Program program = compile(recording);
  Demand demand{.host_bytes = 4 * Mixer::pool_size * sources.size(), .purpose = "to pre-train on these graphs"};
  demand.other_host_bytes = [&](std::size_t stream) {
    std::size_t most = MixObjective<Cpu>::bytes_for(program, 2 * options.pairs) +
                       4 * (3 + HostDescent::copies) * program.parameter_count();
    for (const Graph& source : sources)
      most = std::max(
          {most, PrincipalAxes::bytes_for(source.feature_width(), stream), boundary_bytes(source.nodes(), stream)});
    return most;
  };
  demand.require(session);
  session.cache.prepare();

  Encoder encoder{options.hidden};
  std::vector<AlignedGraph> domains;
  for (const Graph& source : sources) {
    const PrincipalAxes axes{source, Cache{source, options.cache, context}, context};
    const AlignedRow centre = domains.emplace_back(source, axes, context).centre();
    encoder.centres.insert(encoder.centres.end(), centre.begin(), centre.end());
  }
  const std::vector<Mixture> mixtures = Mixer{domains, Random{options.seed, Purpose::mix}}.mix(options.pairs);

  ParameterSet trained{recording};
  DeviceWeights<Cpu>{session, trained.values.size(), recording.parameters}.read(trained.values, 0);
  MixObjective<Cpu> objective{session.device, program, mixtures};
  const HostDescent descent{options.epochs, options.patience, options.learning_rate, options.weight_decay};
  encoder.losses = descent.run(session.device, std::span{trained.values}.first(program.parameter_count(true)),
                               [&](std::size_t epoch, std::span<float> gradient) {
                                 context.report({"pre-training", "epochs", epoch + 1, options.epochs});
                                 const MixLoss loss = objective.run(trained.values.data(), gradient.data(),
                                                                    Random{options.seed, Purpose::dropout}[epoch]);
                                 return loss.coarse + loss.fine;
                               });

  ParameterSet kept{record_model(MixEncoder{options.hidden}, aligned_width)};
  kept.copy_from(trained);
  encoder.weights = std::move(kept.values);
  return encoder;
}

}  // namespace capsule
