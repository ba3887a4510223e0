// The edges of a small batch that is put together once, on the host, and then run many times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/load/batch.hpp>

namespace capsule::detail {

class HostLists {
 public:
  /// The next target's sources, which stand for `degree` edges.
  void add(std::span<const std::uint32_t> sources, std::size_t degree) {
    sources_.insert(sources_.end(), sources.begin(), sources.end());
    if (!sources.empty())
      weights_.resize(sources_.size(), static_cast<float>(degree) / static_cast<float>(sources.size()));
    offsets_.push_back(static_cast<std::uint32_t>(sources_.size()));
  }

  [[nodiscard]] Relation view() const { return {offsets_, sources_, weights_}; }

 private:
  std::vector<std::uint32_t> offsets_{0};
  std::vector<std::uint32_t> sources_;
  std::vector<float> weights_;
};

inline BatchLimits limits_of(const Batch& batch) {
  BatchLimits limits;
  for (const RowSet& rows : batch.rows) limits.rows.push_back(rows.size());
  for (const Relation& edges : batch.relations) limits.edges.push_back(edges.sources.size());
  return limits;
}

}  // namespace capsule::detail
