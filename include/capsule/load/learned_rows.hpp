// A run's learned rows, on disk: a row for each node, and the one number that Adagrad keeps of it.
//
// A table never changes. Each epoch writes a new one, with checksums, so keeping the best costs nothing, and a
// checkpoint shares its file.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <capsule/graph/row_table.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Floats in a file of their own, which goes with the last copy of this.
class LearnedColumn {
 public:
  /// Append to `out`, and then take the column from finish().
  class Writer {
   public:
    Writer(const Cache& cache, Context& context)
        : context_{&context}, bundle_{std::make_shared<BundleWriter>(cache.folder() / name, kind, context)} {}

    LearnedColumn finish(std::size_t width) {
      bundle_->add<float>(name, out.finish(), width);
      const Bundle written = bundle_->so_far();
      LearnedColumn column{written.open(name, *context_)};
      column.home_ = std::make_shared<const Home>(Home{std::move(bundle_), written});
      return column;
    }

   private:
    Context* context_;
    std::shared_ptr<BundleWriter> bundle_;

   public:
    Appender out{bundle_->create(name)};
  };

  explicit LearnedColumn(Extent floats) : values{std::move(floats)} {}

  void save(BundleWriter& checkpoint, std::string_view as, std::size_t width) const {
    if (home_) return checkpoint.keep_as(as, home_->bundle, name);
    Appender out{checkpoint.create(as), 0, Context::smallest_stream_bytes};
    for (Scanner in{values, Context::smallest_stream_bytes}; !in.done();) out.append(in.next<float>());
    checkpoint.add<float>(as, out.finish(), width);
  }

  bool operator==(const LearnedColumn& other) const { return values.file == other.values.file; }

  Extent values;

 private:
  static constexpr std::string_view name = "rows";
  static constexpr BundleKind kind{"rows", 1, "train again"};

  /// It is never published, so a run that is killed leaves a draft, which the next removes.
  struct Home {
    std::shared_ptr<BundleWriter> draft;
    Bundle bundle;
  };

  std::shared_ptr<const Home> home_;  // Null: it is a checkpoint's.
};

struct LearnedRows {
  std::size_t width = 0;  // Zero: the model has none.
  std::optional<LearnedColumn> latest{};
  std::optional<LearnedColumn> state{};
  std::optional<LearnedColumn> best{};
  bool best_stands_in = false;  // As in BestWeights.

  /// Those that the model has now.
  [[nodiscard]] RowTable table() const { return {(best && best_stands_in ? best : latest).value().values, width}; }

  void save(BundleWriter& checkpoint) const {
    if (!latest || !state) return;
    best.value_or(*latest).save(checkpoint, "rows", width);
    if (best && best != latest) latest->save(checkpoint, "latest_rows", width);
    state->save(checkpoint, "row_state", 1);
  }

  /// The checkpoint's model, with the state that it had last.
  void load(const Bundle& checkpoint, Context& context) {
    latest.emplace(checkpoint.open("rows", context));
    state.emplace(checkpoint.open("row_state", context));
  }
};

}  // namespace capsule::detail
