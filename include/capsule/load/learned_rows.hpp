// A run's learned rows, on disk: a row for each node that has one, and the one number that Adagrad keeps of it.
//
// A table never changes. Each epoch writes a new one, with checksums, so keeping the best costs nothing, and a
// checkpoint shares its file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/partial_rows.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/plan/cache.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/disk_budget.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Floats in a file of their own, which goes with the last copy of this.
class LearnedColumn {
 public:
  /// Append to `out`, and then take the column from finish().
  class Writer {
   public:
    Writer(const Cache& cache, Context& context, std::size_t stream_bytes)
        : context_{&context},
          bundle_{std::make_shared<BundleWriter>(cache.folder() / name, kind, context)},
          out{bundle_->create(name), 0, stream_bytes} {}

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
    Appender out;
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
  /// Takes each row in turn, and then makes them the run's. It has one and a quarter of those streams.
  class Writer {
   public:
    Writer(LearnedRows& learned, const Cache& cache, Context& context, std::size_t stream_bytes)
        : learned_{&learned}, rows_{cache, context, stream_bytes}, states_{cache, context, stream_bytes / 4} {}

    void push(std::span<const float> row, float state) {
      rows_.out.append(row);
      states_.out.push(state);
    }

    void commit() {
      std::pair written{rows_.finish(learned_->width), states_.finish(1)};
      learned_->rows = std::move(written.first);
      learned_->states = std::move(written.second);
    }

   private:
    LearnedRows* learned_;
    LearnedColumn::Writer rows_;
    LearnedColumn::Writer states_;
  };

  std::size_t width = 0;   // Zero: the model has none.
  bool are_model = false;  // A whole model of links, which buckets train. Else they are an input.
  NodeRanges owners{};
  std::optional<LearnedColumn> rows{};
  std::optional<LearnedColumn> states{};  // Of the latest rows.
  std::optional<LearnedColumn> other{};   // As in BestWeights.

  /// With a row for every node.
  [[nodiscard]] RowTable table() const { return {with_zero_rows(rows.value().values, width, owners), width}; }

  /// Of one table and its states.
  [[nodiscard]] std::uint64_t disk_bytes() const {
    return DiskBudget::on_disk(owners.size() * width * sizeof(float)) +
           DiskBudget::on_disk(owners.size() * sizeof(float));
  }

  /// Two more tables, and a record for each of so many members of capsules, with its route. At most.
  [[nodiscard]] std::uint64_t disk_to_relay(std::uint64_t members) const {
    if (width == 0) return 0;
    return 2 * disk_bytes() + (members + std::min(members, owners.size())) * (width + 8) * sizeof(float) + 1_MiB;
  }

  void save(BundleWriter& checkpoint, bool other_is_best) const {
    if (!rows || !states) return;
    const LearnedColumn spare = other.value_or(*rows);
    (other_is_best ? spare : *rows).save(checkpoint, "rows", width);
    if (spare != *rows) (other_is_best ? *rows : spare).save(checkpoint, "latest_rows", width);
    states->save(checkpoint, "row_state", 1);
  }

  /// The checkpoint's model, with the state that it had last.
  void load(const Bundle& checkpoint, Context& context) {
    rows.emplace(checkpoint.open("rows", context));
    states.emplace(checkpoint.open("row_state", context));
  }
};

}  // namespace capsule::detail
