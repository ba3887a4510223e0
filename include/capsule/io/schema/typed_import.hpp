// Makes a typed store from the tables of a schema. Labels and splits are written first, so that each table's encoding
// can be fitted with no held-out label, and in a store with times with no row after the training period. Then come the
// edges, as an adjacency or as logs of events; and last the nodes.
//
// An update is the same import, in which each table's rows follow those that the store has of it.
#pragma once

#include <cstddef>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/io/import/importer.hpp>
#include <capsule/io/import/label_update.hpp>
#include <capsule/io/import/stored_runs.hpp>
#include <capsule/io/schema/event_logs.hpp>
#include <capsule/io/schema/graph_schema.hpp>
#include <capsule/io/schema/repeated_events.hpp>
#include <capsule/io/schema/schema_keys.hpp>
#include <capsule/io/schema/timed_examples.hpp>
#include <capsule/io/schema/typed_adjacency.hpp>
#include <capsule/io/schema/typed_encodings.hpp>
#include <capsule/io/schema/typed_tables.hpp>
#include <capsule/io/schema/typed_times.hpp>

namespace capsule::detail {

class TypedImport {
 public:
  /// Reads and checks all the ids, labels and splits, and writes nothing to the store.
  TypedImport(const GraphSchema& given, Importer& importer, const SchemaPlaces& places = {})
      : importer_{&importer}, tables_{given, importer, places}, types_{&tables_.types()}, encodings_{tables_} {}

  ImportReport run() { return tables_.has_times() ? run_with_times() : run_without_times(); }

 private:
  ImportReport run_without_times() {
    const TypedAdjacency adjacency{tables_, encodings_};
    Dataset parts{importer_->context()};
    GraphOutline& outline = parts.outline;
    outline.nodes = types_->first(types_->nodes.size());
    outline.edges = adjacency.size();
    const std::size_t type = types_->labelled.value_or(0);
    const std::size_t examples = types_->labelled ? types_->nodes[type].count : outline.nodes;
    tables_.place_labels(parts, types_->first(type), examples);

    return importer_->write(outline, [&, this](const ImportJob& job) {
      StoredLabels labels;
      if (const Graph* const old = tables_.stored()) {
        LabelUpdate{{runs_of(*old, types_).at(type)}, parts, job.context}.write(job);
      } else {
        labels = LabelImport{job, true}.run(parts);
        comment_on_labels(job);
        labels.train = import_splits(job, parts, labels.labels);
      }
      job.report.unlabelled -= outline.nodes - examples;
      encodings_.settle(job, labels, types_->first(type));
      write_ids(job);
      encodings_.write_features(job, adjacency.write(job).offsets);
      finish(job);
    });
  }

  ImportReport run_with_times() {
    const TypedTimes times{tables_};
    RepeatedEvents{tables_, times}.refuse();
    TimedExamplesWriter examples{tables_, times};
    const EventLogs logs{tables_, encodings_};
    return importer_->write(examples.outline(), [&, this](const ImportJob& job) {
      times.fit_features(examples.write(job));
      encodings_.settle(job, examples.labels_of_rows(), 0);
      logs.write(job, examples.events());
      if (tables_.stored() != nullptr && tables_.stored()->nodes() == types_->first(types_->nodes.size())) {
        keep_nodes(job);
      } else {
        write_ids(job);
        encodings_.write_features(job, {});
      }
      finish(job);
    });
  }

  void write_ids(const ImportJob& job) const {
    TextColumnWriter ids{job.store, stored::ids};
    tables_.read_ids([&](std::string_view id) { ids.push(id); });
    ids.finish();
  }

  void keep_nodes(const ImportJob& job) const {
    const Bundle& old = store_of(*tables_.stored()).bundle;
    for (const Column column : schema_of(*tables_.stored()).columns) {
      if (column.over == Over::nodes) job.store.keep(old, column);
    }
    if (old.has("feature_width")) job.store.set("feature_width", old.text("feature_width"));
  }

  void finish(const ImportJob& job) {
    job.report.nodes = types_->first(tables_.nodes().size());
    job.report.feature_width = types_->widest();
    if (job.report.filled_features != 0)
      job.context.notice(
          fmt::format("filled {} empty, NaN or infinite values of the features", job.report.filled_features));
    types_->write(job.store);
    if (tables_.stored_number("reordered") != 0) job.store.set("reordered", 1);
    (tables_.stored() != nullptr ? ImportSettings::after_update_of(*tables_.stored()) : record(job)).write(job.store);
  }

  [[nodiscard]] ImportSettings record(const ImportJob& job) const {
    SchemaFile done{.schema = tables_.as_read()};
    walk_store([](auto /*key*/, auto& value, const auto& used) { value = used; }, done.options, job.options);
    done.options.like = job.options.like;
    if (types_->labelled) done.options.label_kind = job.report.label_kind;
    ImportSettings settings{job.options};
    settings.schema = importer_->record_of(done);
    return settings;
  }

  Importer* importer_;
  TypedTables tables_;
  Types* types_;
  TypedEncodings encodings_;
};

}  // namespace capsule::detail
