// A table of floats that is on no disk in that form: its pages are made up as they are read. Whatever reads whole rows
// of one width so serves sparse and typed stores too. Its few buffers lie outside any budget, as a storage backend's
// do.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/storage/backend.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// It fills rows that are all zeros, from number `first` on.
template <class R>
concept RowMaker = std::constructible_from<R, const Graph&, Context&> &&
                   requires(R& maker, std::uint64_t first, Matrix<float> rows) { maker.fill(first, rows); };

template <RowMaker Maker>
class ComputedRows {
 public:
  static Extent open(const Graph& graph, std::uint64_t rows, std::size_t width, Context& user) {
    const auto read = [table = std::make_shared<ComputedRows>(graph, rows, width, user)](auto requests) {
      for (const ReadRequest& request : requests)
        table->read(request.offset / sizeof(float), view_as<float>(request.into));
    };
    return {PagedFile::computed(read, user), 0, rows * width * sizeof(float)};
  }

  ComputedRows(const Graph& graph, std::uint64_t rows, std::size_t width, Context& user)
      : user_{&user}, rows_{rows}, cut_(width), own_{{1_MiB, false}, 1} {
    own_.storage = user.storage;
    own_.bypass_cache = user.bypass_cache;
    maker_.emplace(graph, own_);
  }

 private:
  void read(std::uint64_t first, std::span<float> out) {
    const std::size_t width = cut_.size();
    std::ranges::fill(out, 0.0F);
    const std::scoped_lock lock{mutex_};
    for (std::size_t done = 0; !out.empty() && first < rows_ * width; first += done, out = out.subspan(done)) {
      const std::size_t whole = first % width != 0 ? 0 : std::min(out.size() / width, rows_ - first / width);
      if (whole != 0) {
        maker_->fill(first / width, {out.data(), whole, width});
        done = whole * width;
        continue;
      }
      std::ranges::fill(cut_, 0.0F);
      maker_->fill(first / width, {cut_.data(), 1, width});
      done = std::min(width - first % width, out.size());
      std::copy_n(&cut_[first % width], done, out.begin());
    }
    user_->bytes_read += own_.bytes_read.exchange(0);
  }

  Context* user_;
  std::uint64_t rows_;
  std::vector<float> cut_;  // A row of which only a part is wanted.
  Context own_;
  std::mutex mutex_;
  std::optional<Maker> maker_;
};

}  // namespace capsule::detail
