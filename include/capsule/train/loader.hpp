// Batches from a graph of any size, inside a budget.
//
//   Loader loader{graph, {.memory = 512_MiB, .fanout = {25, 10}}};
//   for (const Batch& batch : loader) ...   // One epoch; the next loop is the next epoch.
#pragma once

#include <cstddef>
#include <iterator>
#include <memory>
#include <ranges>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/capsule/feed.hpp>
#include <capsule/plan/policies.hpp>

namespace capsule {

template <Device D = Cpu>
class Loader {
 public:
  /// Makes the plan, or finds it cached. There is a hop for each figure of `options.fanout`, or two.
  template <class P = LabelPropagation, class R = ImportancePruner, class O = HamiltonianCycle>
  explicit Loader(Graph graph, Options options = {}, const Capsules<P, R, O>& method = {})
      : session_{std::make_unique<detail::Session<D>>(std::move(graph), std::move(options))} {
    const std::size_t hops = session_->options.fanout.empty() ? 2 : session_->options.fanout.size();
    const Graph& opened = session_->graph;
    detail::require_no_times(opened, "given to a Loader, whose batches would show an example its future");
    detail::require_nodes_as_examples(opened, "given to a Loader", "train on it with an OutOfCoreTrainer");
    detail::require_untyped(opened, "given to a Loader, whose batches have none",
                            "train on it with an OutOfCoreTrainer");
    const bool has_targets = opened.label_kind() != LabelKind::classes;
    examples_ =
        std::make_unique<detail::Examples>(detail::ExampleShape{has_targets ? opened.outputs() : 1, has_targets});
    const detail::Demand demand{.examples = examples_.get(),
                                .fanout = detail::fanout_for(session_->options, hops),
                                .edge_values = opened.weighted(),
                                .edge_width = detail::edge_row_width(opened)};
    feed_ = std::make_unique<detail::Feed<D>>(*session_, demand, detail::erase(method));
  }

  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(detail::Feed<D>& feed) : feed_{&feed}, batch_{feed.next()} {}
    const Batch& operator*() const { return *batch_; }
    Iterator& operator++() {
      batch_ = feed_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return batch_ == nullptr; }

   private:
    detail::Feed<D>* feed_ = nullptr;
    const Batch* batch_ = nullptr;
  };

  /// One pass over the training or validation nodes. It ends any pass that was left unfinished.
  auto epoch(std::size_t number, Split split = Split::train) {
    detail::require(split == Split::train || (split == Split::val && session_->options.validate),
                    fmt::format("the plan has no capsules for the {} nodes", detail::name_of(split)),
                    "ask for Split::train, or for Split::val with Options::validate");
    feed_->start({number, 1, split == Split::train, split == Split::val}, stages_);
    return std::ranges::subrange{Iterator{*feed_}, std::default_sentinel};
  }

  Iterator begin() { return epoch(epochs_begun_++).begin(); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

  /// A BatchStage, from the next pass on.
  template <class S>
  void add_stage(S stage) {
    stages_.push_back(detail::as_stage(std::move(stage)));
  }

  [[nodiscard]] const PlanSummary& plan() const { return feed_->summary(); }
  [[nodiscard]] const LoaderCounters& counters() const { return feed_->counters(); }

  /// The stream for which a batch is ready when it is handed out.
  [[nodiscard]] D& device() const { return session_->device; }

 private:
  std::unique_ptr<detail::Session<D>> session_;
  std::unique_ptr<detail::Examples> examples_;
  std::unique_ptr<detail::Feed<D>> feed_;
  std::vector<BatchStage> stages_;
  std::size_t epochs_begun_ = 0;
};

}  // namespace capsule
