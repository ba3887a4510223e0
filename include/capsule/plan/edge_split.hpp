// Holds some edges out, for link prediction. The result is the same graph with other edges and seeds, kept in the
// cache, so nothing that plans, samples or predicts on it can see a held-out edge.
//
// A pair's split is a hash of its two nodes: both directions and every repeat go together. Self loops stay.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/random.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline constexpr BundleKind edge_split_kind{"links", 1, "delete that folder, and it will be made again"};

/// The column of a split's held-out edges: a target and a source for each, in order of target.
inline std::string pairs_column(Split split) { return fmt::format("{}_pairs", name_of(split)); }

class EdgeSplit {
 public:
  EdgeSplit(double val, double test, std::uint64_t seed) : val_{val}, test_{test}, random_{seed, Purpose::split} {}

  [[nodiscard]] Split of(NodeId source, NodeId target) const {
    const double lot = source == target ? 1 : random_[std::min(source, target)][std::max(source, target)].uniform();
    return lot < val_ ? Split::val : lot < val_ + test_ ? Split::test : Split::train;
  }

  /// Its training nodes are those that still hear from another. From here on `cache` serves that graph.
  [[nodiscard]] Graph apply(const Graph& whole, Cache& cache, Context& context) const {
    const fs::path entry = cache.entry(edge_split_kind, fmt::format("{} {} {}", val_, test_, random_.bits()));
    cache.prepare();
    if (!Cache::find(entry, edge_split_kind)) write(whole, entry, context);
    cache.build_on(entry);
    return Graph{{store_of(whole).bundle, store_of(whole).storage, Bundle{entry, edge_split_kind}}};
  }

 private:
  void write(const Graph& whole, const fs::path& entry, Context& context) const {
    BundleWriter bundle{entry, edge_split_kind, context};
    std::map<std::string, Appender, std::less<>> columns;
    const auto column = [&](const std::string& name) -> Appender& {
      return columns.emplace(name, bundle.create(name)).first->second;
    };
    Appender offsets{bundle.create("offsets")};
    Appender& sources = column("sources");
    Appender& seeds = column("train");
    const std::array held_out{&column(pairs_column(Split::val)), &column(pairs_column(Split::test))};
    std::optional<Scanner> given_weights;
    if (whole.weighted()) given_weights.emplace(open_column(whole, "weights", context));
    Appender* const weights = given_weights ? &column("weights") : nullptr;
    Appender* const strengths = given_weights ? &column("strengths") : nullptr;

    offsets.push(std::uint64_t{0});
    double strength = 0;
    bool hears = false;
    for (EdgeScan edges{whole, context, "holding edges out"}; const auto piece = edges.next();) {
      for (const NodeId source : piece->sources) {
        const float weight = given_weights ? given_weights->read<float>() : 1;
        if (const Split split = of(source, piece->node); split != Split::train) {
          held_out.at(split == Split::val ? 0 : 1)->push(std::array{piece->node, source});
          continue;
        }
        sources.push(source);
        if (weights != nullptr) weights->push(weight);
        strength += weight;
        hears = hears || source != piece->node;
      }
      if (!piece->last) continue;
      offsets.push(sources.position() / sizeof(NodeId));
      if (strengths != nullptr) strengths->push(static_cast<float>(strength));
      if (std::exchange(hears, false)) seeds.push(piece->node);
      strength = 0;
    }

    bundle.add<std::uint64_t>("offsets", offsets.finish());
    for (auto& [name, out] : columns) {
      &out == weights || &out == strengths ? bundle.add<float>(name, out.finish())
                                           : bundle.add<NodeId>(name, out.finish(), name.ends_with("pairs") ? 2 : 1);
    }
    for (const Split split : {Split::val, Split::test})
      bundle.write(std::string{name_of(split)}, std::span<const NodeId>{});
    bundle.publish();
  }

  double val_;
  double test_;
  Random random_;
};

}  // namespace capsule::detail
