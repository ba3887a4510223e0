// Gathers values that are read one by one into the chunks that a sink takes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>

namespace capsule::detail {

template <class T>
class Chunker {
 public:
  Chunker(std::function<void(std::span<const T>)> sink, const Arena& arena)
      : sink_{std::move(sink)}, values_{arena.allocate<T>(chunk_values)} {}

  void push(T value) {
    values_[size_++] = value;
    if (size_ == chunk_values) flush();
  }

  /// Call it at the end.
  void flush() { sink_(values_.first(std::exchange(size_, 0))); }

 private:
  std::function<void(std::span<const T>)> sink_;
  Buffer<T> values_;
  std::size_t size_ = 0;
};

class EdgeChunker {
 public:
  EdgeChunker(const EdgeSink& sink, const Arena& arena, bool weighted = false)
      : sink_{&sink},
        sources_{arena.allocate<std::int64_t>(chunk_values)},
        targets_{arena.allocate<std::int64_t>(chunk_values)},
        weights_{arena.allocate<float>(weighted ? chunk_values : 0)} {}

  void push(std::int64_t source, std::int64_t target, float weight = 1) {
    if (weights_.size() != 0) weights_[size_] = weight;
    sources_[size_] = source;
    targets_[size_++] = target;
    if (size_ == chunk_values) flush();
  }

  /// Call it at the end.
  void flush() {
    const std::size_t size = std::exchange(size_, 0);
    (*sink_)(sources_.first(size), targets_.first(size), weights_.first(std::min(size, weights_.size())));
  }

 private:
  const EdgeSink* sink_;
  Buffer<std::int64_t> sources_;
  Buffer<std::int64_t> targets_;
  Buffer<float> weights_;
  std::size_t size_ = 0;
};

}  // namespace capsule::detail
