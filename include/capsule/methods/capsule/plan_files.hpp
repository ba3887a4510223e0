// What every plan has on disk, whoever carved its capsules; plan/plan.hpp lists the columns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/infer/first_hop.hpp>
#include <capsule/methods/capsule/packs.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/plan/plan.hpp>
#include <capsule/storage/bundle.hpp>

namespace capsule::detail {

inline std::size_t element_bytes(InputTable input, const Graph& graph) {
  return bytes_in(input == InputTable::features ? graph.feature_type() : FeatureType::float32);
}

/// They are in their final order. It counts the new rows of each; and for each type, those of an epoch.
inline void write_capsules(std::span<CapsuleRecord> capsules, const Extent& members, bool differences,
                           const Graph& graph, BundleWriter& bundle) {
  const std::vector<OwnColumns> types = own_columns(InputTable::features, graph);
  std::vector<std::uint64_t> loaded(types.size());
  for_each_new_row(capsules, members, differences, [&](std::size_t capsule, NodeId node) {
    CapsuleRecord& record = capsules[capsule];
    ++record.new_rows;
    if (record.train_seeds != 0 && capsules.size() != 1) ++loaded[type_in(types, node)];
  });
  for (std::size_t type = 0; type < types.size(); ++type) bundle.set(fmt::format("new_rows{}", type), loaded[type]);
  bundle.write("capsules", capsules);
}

inline Plan open_plan(const Bundle& bundle, const PlanSpec& spec, const Graph& graph, const Cache& cache,
                      Context& context) {
  Plan plan;
  plan.name = bundle.path().filename().string();
  plan.differences = spec.differences;
  plan.has_narrow_rows = spec.has_narrow_rows;
  PlanSummary& summary = plan.summary;
  summary.disk_bytes = bundle.bytes();
  for (const InputTable input : spec.inputs) {
    if (aggregation_of(input)) {
      const fs::path entry = cache.folder() / bundle.text(fmt::format("table{}", plan.tables.size()));
      summary.preaggregated = true;
      summary.disk_bytes += plan.tables.emplace_back(open_first_hop(graph, entry, context)).extent.bytes;
    } else {
      plan.tables.push_back(open_stored(graph, input, context));
    }
    const std::size_t stored_bytes = element_bytes(input, graph);
    const bool is_narrow = spec.has_narrow_rows && input <= InputTable::features && stored_bytes == sizeof(float);
    const RowForm& form =
        plan.forms.emplace_back(RowForm{own_columns(input, graph), is_narrow ? 2 : stored_bytes, is_narrow});
    for (std::size_t type = 0; type < form.types.size(); ++type)
      summary.bytes_per_epoch += bundle.number<std::uint64_t>(fmt::format("new_rows{}", type)) * form.row_bytes(type);
  }
  plan.members = bundle.open("members", context);
  plan.topology = bundle.open("topology", context);
  if (spec.sparse_words != 0) plan.sparse_rows = bundle.open("sparse", context);
  plan.capsules.resize(bundle.column("capsules").rows);
  Scanner{bundle.open("capsules", context)}.read(std::span{plan.capsules});
  for (const CapsuleRecord& capsule : plan.capsules) {
    ++(capsule.train_seeds == 0 ? summary.validation_capsules : summary.capsules);
    summary.capsule_nodes = std::max<std::size_t>(summary.capsule_nodes, capsule.nodes);
    if (capsule.train_seeds != 0 && plan.capsules.size() != 1) summary.bytes_per_epoch += capsule.fixed_bytes();
  }
  return plan;
}

}  // namespace capsule::detail
