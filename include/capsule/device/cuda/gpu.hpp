// A GPU as a Device, over a driver that only queues launches and library calls. device/cpu.hpp documents each
// primitive. Only download(), synchronize(), and making or dropping a buffer wait for the GPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include <fmt/core.h>
#include <thrust/binary_search.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/cuda/driver.hpp>
#include <capsule/device/cuda/kernels.hpp>
#include <capsule/device/cuda/stream.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// A handle: copies share the stream, which one thread uses at a time.
template <GpuDriver Driver>
class Gpu {
  static constexpr std::size_t most_partial_sums = 256 * 1024;  // Floats, in add_rows().

 public:
  using Scalar = float;
  using Event = typename Driver::Event;

  // group() takes the most: its copy of the keys, and a radix sort's second buffers and counts.
  static constexpr DeviceCosts costs{
      .shares_host_memory = false,
      .runtime_bytes = Driver::runtime_bytes,
      .fixed_bytes = Driver::blas_workspace_bytes + most_partial_sums * sizeof(float) + 128_KiB,
      .bytes_per_index = 16};

  Gpu(Context& context, DeviceOptions options) : context_{&context} {
    auto shared = std::make_shared<GpuShared<Driver>>();
    shared->ledger = Arena{limit_within(options.limit, shared->driver.free_bytes())};
    shared->tf32 = options.tf32;
    stream_ = std::make_shared<Stream>(std::move(shared), Priority::normal);
  }

  /// Any stream may use it at once, and it is freed only when all of them are done.
  template <class U>
  [[nodiscard]] Buffer<U> allocate(std::size_t count) const {
    if (count == 0) return {};
    auto block = std::make_shared<Lasting<U>>(stream_, count);
    queue().zero(block->memory.data(), count * sizeof(U));
    synchronize();
    return {{block, block->memory.data()}, count};
  }

  /// Pinned where the system allows, so that uploads from it overlap the host's work and run at the bus's rate.
  [[nodiscard]] Buffer<std::byte> allocate_staging(std::size_t bytes) const {
    if (bytes == 0) return {};
    auto block = std::make_shared<Staging>(stream_->shared, context_->arena.allocate<std::byte>(bytes));
    if (!block->pinned) context_->notice("memory cannot be pinned here, so uploads to the GPU are slower");
    return {{block, block->memory.data()}, bytes};
  }

  [[nodiscard]] std::size_t limit() const { return stream_->shared->ledger.limit(); }
  [[nodiscard]] std::size_t peak_bytes() const { return stream_->shared->ledger.peak(); }
  /// What this stream has uploaded and downloaded.
  [[nodiscard]] std::uint64_t bus_bytes() const { return stream_->bus_bytes; }

  template <class U>
  void upload(std::span<const U> host, U* there) const {
    transfer(host.data(), host.size_bytes(), there, Direction::up);
  }
  template <class U>
  void download(const std::type_identity_t<U>* there, std::span<U> host) const {
    const bool small = host.size_bytes() <= stream_->mailbox.size();
    transfer(there, host.size_bytes(), small ? static_cast<void*>(stream_->mailbox.data()) : host.data(),
             Direction::down);
    synchronize();
    if (small && !host.empty()) std::memcpy(host.data(), stream_->mailbox.data(), host.size_bytes());
  }
  void copy(const std::byte* from, std::size_t bytes, std::byte* to) const {
    transfer(from, bytes, to, Direction::within);
  }

  /// Its work goes ahead of the first stream's: it is short, and the first stream will be waiting for it.
  [[nodiscard]] Gpu fork() const {
    Gpu forked = *this;
    forked.stream_ = std::make_shared<Stream>(stream_->shared, Priority::high);
    return forked;
  }
  void record(Event& event) const { queue().record(event); }
  void wait(const Event& event) const { queue().wait(event); }
  void synchronize(const Event& event) const { event.synchronize(); }
  void synchronize() const { queue().synchronize(); }

  template <class Function>
  void for_each(std::size_t count, const Function& function) const {
    static_assert(std::is_trivially_copyable_v<Function>,
                  "Device: a functor may hold only numbers, pointers and views");
    if (count != 0) queue().launch(count, function);
  }

  template <class Function>
  void for_each(std::size_t rows, std::size_t columns, const Function& function) const {
    if constexpr (!std::is_same_v<Function, NoEpilogue>) {
      const kernels::OverRows<Function> kernel{function, columns};
      for_each(kernel.threads(rows), kernel);
    }
  }

  void exclusive_scan(std::uint32_t* values, std::size_t count) const {
    stream_->thrust("thrust::exclusive_scan",
                    [=](auto policy) { thrust::exclusive_scan(policy, values, values + count, values, 0U); });
  }

  void group(const std::uint32_t* keys, std::size_t count, std::size_t groups, std::uint32_t* offsets,
             std::uint32_t* order) const {
    const Buffer<std::uint32_t> copies = stream_->template take<std::uint32_t>(count);
    std::uint32_t* const sorted = copies.data();
    for_each(count, kernels::NumberKeys{keys, sorted, order});
    stream_->thrust("thrust::stable_sort_by_key",
                    [=](auto policy) { thrust::stable_sort_by_key(policy, sorted, sorted + count, order); });
    stream_->thrust("thrust::lower_bound", [=](auto policy) {
      const thrust::counting_iterator<std::uint32_t> first{0};
      thrust::lower_bound(policy, sorted, sorted + count, first, first + static_cast<std::ptrdiff_t>(groups + 1),
                          offsets);
    });
  }

  [[nodiscard]] bool has_bfloat16() const { return stream_->shared->driver.has_bfloat16(); }
  void allow_bfloat16(bool on) { stream_->allows_bfloat16 = on; }

  template <class Epilogue>
  void multiply(std::span<const Product<float>> terms, Matrix<float> out, bool accumulate,
                const Epilogue& epilogue) const {
    if (out.rows == 0) return;
    for (const Product<float>& term : terms) {
      const GemmMode mode{.transpose_right = term.transpose_right, .accumulate = std::exchange(accumulate, true)};
      stream_->gemm(column_major(term.left, term.right, out, mode));
    }
    for_each(out.rows, out.columns, epilogue);
  }

  /// cuBLAS splits the long inner dimension itself, in its own workspace.
  void add_outer_products(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                          float* /*scratch*/) const {
    if (left.rows != 0) stream_->gemm(column_major(left, right, out, {.transpose_left = true, .accumulate = true}));
  }

  /// A tree of folds, about 32 rows to one. The caller's 16 partial sums would leave a GPU idle.
  void add_rows(Matrix<const float> matrix, float* sums, float* /*scratch*/) const {
    const std::size_t parts = std::min(matrix.rows / 32, most_partial_sums / matrix.columns);
    const bool last = parts <= 1;
    const Buffer<float> partial = stream_->template take<float>(last ? 0 : parts * matrix.columns);
    const Matrix<float> folded{last ? sums : partial.data(), last ? 1 : parts, matrix.columns};
    const bool packed = kernels::packs_by_four(matrix) && kernels::packs_by_four(folded);
    for_each_pack<kernels::FoldRows>(packed, folded, matrix, folded, last);
    if (!last) add_rows(folded, sums, nullptr);
  }

  void gather(Matrix<const float> table, const std::uint32_t* picked, Matrix<float> out) const {
    const bool packed = kernels::packs_by_four(table) && kernels::packs_by_four(out);
    for_each_pack<kernels::Gather>(packed, out, table, picked, out);
  }

  void aggregate(SparseRows<float> sparse, Matrix<const float> source, AggregateTarget<float> target) const {
    const bool packed =
        kernels::packs_by_four(source) && kernels::packs_by_four(target.out) && kernels::packs_by_four(target.start);
    for_each_pack<kernels::Aggregate>(packed, target.out, sparse, source, target);
  }

 private:
  using Stream = GpuStream<Driver>;

  template <class U>
  struct Lasting {
    Lasting(std::shared_ptr<Stream> owner, std::size_t count)
        : stream{std::move(owner)}, memory{stream->template take<U>(count)} {}
    ~Lasting() { stream->shared->driver.drain(); }

    std::shared_ptr<Stream> stream;
    Buffer<U> memory;
  };

  struct Staging {
    Staging(std::shared_ptr<GpuShared<Driver>> owner, Buffer<std::byte> pages)
        : gpu{std::move(owner)}, memory{std::move(pages)}, pinned{gpu->driver.pin(memory.data(), memory.size())} {}
    ~Staging() {
      gpu->driver.drain();
      if (pinned) gpu->driver.unpin(memory.data());
    }

    std::shared_ptr<GpuShared<Driver>> gpu;
    Buffer<std::byte> memory;
    bool pinned;
  };

  /// Left to choose, it takes most of what is free, in coarse steps so that cached plans keep matching.
  static std::size_t limit_within(std::size_t wanted, std::size_t free) {
    if (wanted == 0) return round_down(free / 8 * 7, std::bit_floor(free / 8 + 1));
    if (wanted <= free) return wanted;
    throw Error{fmt::format("a device memory budget of {} is more than the GPU has free", format_size(wanted)),
                fmt::format("lower `Options::device_memory` to below {}, or leave it out", format_size(free))};
  }

  [[nodiscard]] typename Driver::Stream& queue() const { return stream_->queue; }

  void transfer(const void* from, std::size_t bytes, void* to, Direction direction) const {
    if (bytes == 0) return;
    queue().copy(from, bytes, to, direction);
    if (direction != Direction::within) stream_->bus_bytes += bytes;
  }

  template <template <int> class Kernel, class... Arguments>
  void for_each_pack(bool by_four, Matrix<float> out, const Arguments&... arguments) const {
    if (by_four) {
      for_each(out.rows, out.columns / 4, Kernel<4>{arguments...});
    } else {
      for_each(out.rows, out.columns, Kernel<1>{arguments...});
    }
  }

  Context* context_;
  std::shared_ptr<Stream> stream_;
};

}  // namespace capsule::detail
