// How many nodes, or edges, each graph has. They are read before the import, whose outline needs their sum, and wait
// in scratch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <utility>

#include <capsule/io/source.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// The part of a Dataset.
class GraphCounts {
 public:
  using Push = std::function<void(std::int64_t count)>;

  /// `produce` pushes each graph's count, which is not negative.
  GraphCounts(std::string name, Context& context, const std::function<void(const Push&)>& produce)
      : name_{std::move(name)} {
    Appender out{PagedFile::scratch(context)};
    produce([&](std::int64_t count) {
      if (count > std::numeric_limits<std::int64_t>::max() - total_)
        throw RowFault{"the counts add up to more than 64 bits hold", "check that it is the right file"};
      total_ += count;
      out.push(count);
    });
    counts_ = out.finish();
  }

  [[nodiscard]] std::string name() const { return name_; }
  [[nodiscard]] std::size_t graphs() const { return counts_.bytes / sizeof(std::int64_t); }
  [[nodiscard]] std::uint64_t total() const { return static_cast<std::uint64_t>(total_); }
  /// An int64 for each graph.
  [[nodiscard]] const Extent& counts() const { return counts_; }

  void read(const GraphSizeSink& sink, Context& /*context*/) const {
    for (Scanner in{counts_}; !in.done();) sink(in.next<std::int64_t>());
  }

 private:
  std::string name_;
  Extent counts_;
  std::int64_t total_ = 0;
};

}  // namespace capsule::detail
