// A GPU as a Device, over a driver that only queues launches and library calls. device/cpu.hpp documents each
// primitive. Only download(), synchronize(), making a buffer, and dropping a stream or pinned memory wait for the GPU.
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

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/core/work.hpp>
#include <capsule/device/cuda/driver.hpp>
#include <capsule/device/cuda/kernels.hpp>
#include <capsule/device/cuda/stream.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/group_chunks.hpp>
#include <capsule/device/views.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

/// A handle: copies share the stream, which one thread uses at a time.
template <GpuDriver Driver>
class Gpu {
  static_assert(Driver::partial_sum_bytes >= ColumnSumCall::most_blocks * ColumnSumCall::tile_columns * sizeof(float));

 public:
  using Scalar = float;
  using Event = typename Driver::Event;

  // group() takes the most: its copy of the keys, and a radix sort's second buffers and counts.
  static constexpr DeviceCosts costs{.shares_host_memory = false,
                                     .runtime_bytes = Driver::runtime_bytes,
                                     .fixed_bytes = Driver::blas_workspace_bytes + Driver::partial_sum_bytes + 128_KiB,
                                     .bytes_per_index = 16};

  Gpu(Context& context, DeviceOptions options) : context_{&context} {
    auto memory = std::make_shared<GpuMemory<Driver>>();
    memory->ledger = Arena{limit_within(options.limit, memory->driver.free_bytes())};
    memory->tf32 = options.tf32;
    stream_ = std::make_shared<Stream>(std::move(memory), Priority::normal);
  }

  /// Any stream may use it at once, and it is freed only when all of them are done.
  template <class U>
  [[nodiscard]] Buffer<U> allocate(std::size_t count) const {
    if (count == 0) return {};
    const std::shared_ptr<void> share = memory().ledger.reserve(count, sizeof(U));
    const std::size_t bytes = count * sizeof(U);
    const auto release = [owner = stream_->memory, share, bytes](void* block) { owner->release(block, bytes); };
    return {{memory().allocate_zeroed(bytes), release}, count};
  }

  /// Pinned where the system allows, so that uploads from it overlap the host's work and run at the bus's rate.
  [[nodiscard]] Buffer<std::byte> allocate_staging(std::size_t bytes) const {
    if (bytes == 0) return {};
    auto block = std::make_shared<Staging>(stream_->memory, context_->arena.allocate<std::byte>(bytes));
    if (!block->pinned) context_->notice("memory cannot be pinned here, so uploads to the GPU are slower");
    return {{block, block->memory.data()}, bytes};
  }

  /// The cudaStream_t, for a library that queues work of its own, as NCCL does.
  [[nodiscard]] void* native_stream() const { return queue().handle(); }

  [[nodiscard]] std::size_t limit() const { return memory().ledger.limit(); }
  [[nodiscard]] std::size_t available() const { return memory().ledger.available(); }
  [[nodiscard]] std::size_t peak_bytes() const { return memory().ledger.peak(); }
  /// What this stream has uploaded and downloaded.
  [[nodiscard]] std::uint64_t bus_bytes() const { return stream_->bus_bytes; }

  template <class U>
  void upload(std::span<const U> host, U* there) const {
    transfer(host.data(), host.size_bytes(), there, CopyDirection::up);
  }
  template <class U>
  void download(const std::type_identity_t<U>* there, std::span<U> host) const {
    const bool is_small = host.size_bytes() <= stream_->mailbox.size();
    transfer(there, host.size_bytes(), is_small ? static_cast<void*>(stream_->mailbox.data()) : host.data(),
             CopyDirection::down);
    queue().synchronize();
    if (is_small && !host.empty()) std::memcpy(host.data(), stream_->mailbox.data(), host.size_bytes());
  }
  template <class U>
  void queue_download(const std::type_identity_t<U>* there, std::span<U> host) const {
    transfer(there, host.size_bytes(), host.data(), CopyDirection::down);
  }
  void copy(const std::byte* from, std::size_t bytes, std::byte* to) const {
    transfer(from, bytes, to, CopyDirection::within);
  }

  /// Its work goes ahead of the first stream's: it is short, and the first stream will be waiting for it.
  [[nodiscard]] Gpu fork() const { return Gpu{*context_, std::make_shared<Stream>(stream_->memory, Priority::high)}; }
  [[nodiscard]] Gpu& beside() const {
    if (!stream_->beside) stream_->beside = std::make_unique<Gpu>(fork());
    return *stream_->beside;
  }
  void record(Event& event) const { queue().record(event); }
  void wait(const Event& event) const { queue().wait(event); }
  void synchronize(const Event& event) const { event.synchronize(); }
  void synchronize() const {
    record(stream_->end);
    synchronize(stream_->end);
  }

  void count(Work work) const { context_->gpu_work.add(work); }

  template <class Function>
  void for_each(std::size_t count, const Function& function) const {
    if (count != 0) queue().launch(count, argument(function));
  }

  template <class Function>
  void for_each(std::size_t rows, std::size_t columns, const Function& function) const {
    count({.flops = rows * columns});
    over_elements(rows, columns, function);
  }

  template <class Function>
  void for_each_row(std::size_t rows, const Function& function) const {
    if (rows != 0) queue().launch_teams(rows, argument(function));
  }

  template <class Function>
  void for_each_entry(const std::uint32_t* offsets, std::size_t rows, std::size_t entries,
                      const Function& function) const {
    count({.edge_visits = entries});
    if (rows != 0) for_each(entries, kernels::OverEntries<Function>{function, offsets, narrow(rows)});
  }

  void exclusive_scan(std::uint32_t* values, std::size_t count) const {
    if (count != 0) queue().exclusive_scan(values, count, scratch());
  }

  void group(const std::uint32_t* keys, std::size_t count, std::size_t groups, std::uint32_t* offsets,
             std::uint32_t* order) const {
    this->count({.edge_visits = count});
    const Buffer<std::uint32_t> room = stream_->template take<std::uint32_t>(3 * count);
    const auto bits = static_cast<int>(std::bit_width(minus_or_zero(groups, 1)));
    SortCall sort{room.data(), room.data() + count, order, room.data() + 2 * count, count, bits};
    for_each(count, kernels::NumberKeys{keys, sort.keys, sort.values});
    if (count != 0 && bits != 0) queue().sort(sort, scratch());
    if (sort.values != order) transfer(sort.values, count * sizeof *order, order, CopyDirection::within);
    for_each(groups + 1, kernels::FindGroups{sort.keys, narrow(count), offsets});
  }

  [[nodiscard]] bool has_bfloat16() const { return memory().driver.has_bfloat16(); }
  void allow_bfloat16(bool on) { stream_->allows_bfloat16 = on; }

  template <class Epilogue>
  void multiply(std::span<const Product<float>> terms, Matrix<float> out, bool accumulate,
                const Epilogue& epilogue) const {
    if (out.rows == 0) return;
    for (const Product<float>& term : terms) {
      const GemmMode mode{.transpose_right = term.transpose_right, .accumulate = std::exchange(accumulate, true)};
      count(work_of_product(term.left, out.columns));
      stream_->gemm(column_major(term.left, term.right, out, mode));
    }
    over_elements(out.rows, out.columns, epilogue);
  }

  /// cuBLAS splits the long inner dimension itself, in its own workspace.
  void add_outer_products(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                          float* /*scratch*/) const {
    count(work_of_product(left, right.columns));
    if (left.rows != 0) stream_->gemm(column_major(left, right, out, {.transpose_left = true, .accumulate = true}));
  }

  /// The caller's 16 partial sums would leave a GPU idle.
  void add_rows(Matrix<const float> matrix, float* sums, float* /*scratch*/) const {
    if (matrix.rows == 0 || matrix.columns == 0) return;
    count({.flops = matrix.rows * matrix.columns});
    const auto& [parts, arrivals] = stream_->partial_sums();
    queue().sum_columns(
        {matrix, sums, {parts.data(), ColumnSumCall::parts_of(matrix), matrix.columns}, arrivals.data()});
  }

  void multiply_groups(RowGroups groups, Matrix<const float> in, GroupMaps<const float> maps, Matrix<float> out,
                       GroupMode mode) const {
    if (groups.rows == 0 || out.columns == 0) return;
    count(work_of_product(in, out.columns));
    queue().multiply_groups({{groups, GroupGemmCall::tile_rows}, in, maps, out, mode});
  }

  /// The more parts, the more blocks. So it takes the stream's room for partial sums, unless the caller's holds more.
  void add_group_outer_products(RowGroups groups, Matrix<const float> slopes, Matrix<const float> in,
                                GroupMaps<float> gradients, float* scratch) const {
    if (groups.rows == 0) return;
    count(work_of_product(slopes, in.columns));
    const std::span given{scratch, group_scratch(groups.rows, in.columns, gradients.outputs)};
    const std::span own = stream_->partial_sums().sums.span();
    const std::span room = given.size() > own.size() ? given : own;
    const std::size_t parts =
        std::min({room.size() / ((in.columns + 1) * gradients.outputs) + 1, GroupOuterCall::most_parts,
                  divide_up(groups.rows, GroupOuterCall::shortest_part)});
    const ChunkSums<float> sums{groups, gradients, in.columns, parts, room.data()};
    queue().sum_outer_products({sums, slopes, in});
    for_each_row(sums.teams(), sums);
  }

  void gather(Matrix<const float> table, const std::uint32_t* picked, Matrix<float> out) const {
    const bool packed = kernels::packs_by_four(table) && kernels::packs_by_four(out);
    for_each_pack<kernels::Gather>(packed, out, table, picked, out);
  }

  void aggregate(SparseRows<float> sparse, Matrix<const float> source, AggregateTarget<float> target) const {
    if (target.out.rows == 0) return;
    count(work_of_product(sparse, source.columns));
    const bool packed =
        kernels::packs_by_four(source) && kernels::packs_by_four(target.out) && kernels::packs_by_four(target.start);
    kernels::ChunkedProduct product{sparse, source};
    if (sparse.entries != 0) product.cut(stream_->partial_sums().sums.span());
    for_each_pack<kernels::SumChunks>(packed, product.chunk_sums, product, narrow(target.out.rows));
    for_each_pack<kernels::Aggregate>(packed, target.out, product, target);
  }

 private:
  struct Stream : GpuStream<Driver> {
    using GpuStream<Driver>::GpuStream;
    std::unique_ptr<Gpu> beside;
  };

  struct Staging {
    Staging(std::shared_ptr<GpuMemory<Driver>> owner, Buffer<std::byte> pages)
        : gpu{std::move(owner)}, memory{std::move(pages)}, pinned{gpu->driver.pin(memory.data(), memory.size())} {}
    ~Staging() {
      gpu->driver.drain();
      if (pinned) gpu->driver.unpin(memory.data());
    }

    std::shared_ptr<GpuMemory<Driver>> gpu;
    Buffer<std::byte> memory;
    bool pinned;
  };

  Gpu(Context& context, std::shared_ptr<Stream> stream) : context_{&context}, stream_{std::move(stream)} {}

  /// Left to choose, it takes most of what is free, in coarse steps so that cached plans keep matching.
  static std::size_t limit_within(std::size_t wanted, std::size_t free) {
    if (wanted == 0) return round_down(free / 8 * 7, std::bit_floor(free / 8 + 1));
    if (wanted <= free) return wanted;
    throw Error{fmt::format("a device memory budget of {} is more than the GPU has room for", format_size(wanted)),
                fmt::format("lower `Options::device_memory` to {} or less, or leave it out", format_size(free))};
  }

  static std::uint32_t narrow(std::size_t count) { return static_cast<std::uint32_t>(count); }

  template <class Function>
  static Function argument(const Function& function) {
    static_assert(std::is_trivially_copyable_v<Function>,
                  "Device: a functor may hold only numbers, pointers and views");
    return function;
  }

  [[nodiscard]] GpuMemory<Driver>& memory() const { return *stream_->memory; }
  [[nodiscard]] typename Driver::Stream& queue() const { return stream_->queue; }
  [[nodiscard]] auto scratch() const {
    return [this](std::size_t bytes) { return stream_->template take<std::byte>(bytes); };
  }

  void transfer(const void* from, std::size_t bytes, void* to, CopyDirection direction) const {
    if (bytes == 0) return;
    queue().copy(from, bytes, to, direction);
    if (direction != CopyDirection::within) stream_->bus_bytes += bytes;
  }

  template <class Function>
  void over_elements(std::size_t rows, std::size_t columns, const Function& function) const {
    if constexpr (kernels::ElementMap<Function>) {
      const kernels::MapPacks<Function> packs{function};
      over_elements(rows, packs.by_four ? columns / 4 : columns, packs);
    } else if constexpr (!std::is_same_v<Function, NoEpilogue>) {
      const kernels::OverRows<Function> kernel{function, columns};
      for_each(kernel.threads(rows), kernel);
    }
  }

  template <template <int> class Kernel, class... Arguments>
  void for_each_pack(bool by_four, Matrix<float> out, const Arguments&... arguments) const {
    if (by_four) {
      over_elements(out.rows, out.columns / 4, Kernel<4>{arguments...});
    } else {
      over_elements(out.rows, out.columns, Kernel<1>{arguments...});
    }
  }

  Context* context_;
  std::shared_ptr<Stream> stream_;
};

}  // namespace capsule::detail
