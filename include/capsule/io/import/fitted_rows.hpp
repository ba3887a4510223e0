// The rows of a table that an encoding may learn from. In a store with times those are the rows of the training period,
// so that nothing later changes a bit of an earlier row's features.
#pragma once

#include <optional>

#include <capsule/graph/events.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct FittedRows {
  Extent times{};  // One for each row. Empty: all rows are fitted.
  Time last = 0;

  [[nodiscard]] bool are_all() const { return times.bytes == 0; }

  /// Goes along with one reading of the table.
  class Cursor {
   public:
    explicit Cursor(const FittedRows& rows) : last_{rows.last} {
      if (!rows.are_all()) times_.emplace(rows.times);
    }

    /// Whether the next row is one of them.
    bool next() { return !times_ || times_->read<Time>() <= last_; }

   private:
    std::optional<Scanner> times_;
    Time last_;
  };
};

}  // namespace capsule::detail
