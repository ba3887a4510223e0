// Each rank trains a copy of the learned rows on its own share of an epoch, and then the copies become one. A row is
// their mean, in which a rank weighs by what it has added to Adagrad's state. So a row that one rank alone has met is
// that rank's, and one that all have brought to the same place stays there.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <capsule/core/ranks.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/rows/adagrad.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail::rows {

/// All ranks give it every record in turn. It takes the smallest of streams.
class RankMean {
 public:
  using Sink = std::function<void(std::span<float> row, float state)>;

  RankMean(HostSession& session, Sink sink)
      : ranks_{&session.ranks}, width_{session.learned.width}, sink_{std::move(sink)} {
    if (!ranks_->is_alone()) earlier_.emplace(session.learned.states.value().values, Context::smallest_stream_bytes);
  }

  void push(std::span<float> record) {
    if (!earlier_) return sink_(record.first(width_), record[width_]);
    rows_.insert(rows_.end(), record.begin(), record.end() - 1);
    added_.push_back(record[width_] - states_.emplace_back(earlier_->read<float>()));
    if (rows_.size() * sizeof(float) >= 64_KiB || earlier_->done()) flush();
  }

 private:
  void flush() {
    const Matrix<float> rows{rows_.data(), states_.size(), width_};
    std::vector<float> totals = added_;
    ranks_->sum(totals);
    for (std::size_t row = 0; row < rows.rows; ++row) {
      const float share = totals[row] > 0 ? added_[row] / totals[row] : ranks_->is_first() ? 1 : 0;
      for (float& value : std::span{rows.row(row), width_}) value *= share;
    }
    ranks_->sum(rows_);
    for (std::size_t row = 0; row < rows.rows; ++row) sink_({rows.row(row), width_}, states_[row] + totals[row]);
    for (std::vector<float>* const part : {&rows_, &states_, &added_}) part->clear();
  }

  Ranks* ranks_;
  std::size_t width_;
  Sink sink_;
  std::optional<Scanner> earlier_;  // The states as the epoch began.
  std::vector<float> rows_;
  std::vector<float> states_;
  std::vector<float> added_;
};

}  // namespace capsule::detail::rows
