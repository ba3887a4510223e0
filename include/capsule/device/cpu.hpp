// The CPU as a Device: a thread pool, vector kernels picked at run time, and BLAS. Its work is done when a call
// returns, so events are empty. Results are the same bits on any number of threads. With AVX2 and in float32, a row
// of a product is also the same bits in any batch, which the proof that the future does not leak needs.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>

#include <capsule/core/arena.hpp>
#include <capsule/core/thread_pool.hpp>
#include <capsule/device/cpu/aggregate.hpp>
#include <capsule/device/cpu/bfloat16_gemm.hpp>
#include <capsule/device/cpu/bfloat16_units.hpp>
#include <capsule/device/cpu/blas.hpp>
#include <capsule/device/cpu/dense_gemm.hpp>
#include <capsule/device/cpu/gathered_gemm.hpp>
#include <capsule/device/cpu/gemm.hpp>
#include <capsule/device/cpu/simd.hpp>
#include <capsule/device/cpu/sparse_gemm.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/group_chunks.hpp>
#include <capsule/device/views.hpp>
#include <capsule/storage/context.hpp>

namespace capsule {
namespace detail {

/// `BlasHold` lives as long as the device does.
template <std::floating_point T, class BlasHold = SerialBlas>
class BasicCpu {
 public:
  using Scalar = T;
  struct Event {};
  static constexpr DeviceCosts costs{};

  explicit BasicCpu(Context& context, DeviceOptions options = {}, VectorUnit unit = best_vector_unit())
      : host_{context.arena},
        arena_{context.arena.part(options.limit != 0 ? options.limit : unlimited)},
        pool_{&context.pool},
        work_{&context.host_work},
        unit_{unit} {}

  template <class U>
  [[nodiscard]] Buffer<U> allocate(std::size_t count) const {
    return arena_.allocate<U>(count);
  }
  [[nodiscard]] Buffer<std::byte> allocate_staging(std::size_t bytes) const { return host_.allocate<std::byte>(bytes); }
  [[nodiscard]] std::size_t limit() const { return arena_.limit(); }
  [[nodiscard]] std::size_t available() const { return arena_.available(); }
  [[nodiscard]] std::size_t peak_bytes() const { return arena_.peak(); }

  template <class U>
  void upload(std::span<const U> host, U* there) const {
    std::ranges::copy(host, there);
  }
  template <class U>
  void download(const std::type_identity_t<U>* there, std::span<U> host) const {
    std::copy_n(there, host.size(), host.begin());
  }
  template <class U>
  void queue_download(const std::type_identity_t<U>* there, std::span<U> host) const {
    download(there, host);
  }

  void copy(const std::byte* from, std::size_t bytes, std::byte* to) const { std::copy_n(from, bytes, to); }

  [[nodiscard]] BasicCpu fork() const { return *this; }
  [[nodiscard]] BasicCpu& beside() { return *this; }
  void record(Event& /*event*/) const {}
  void wait(const Event& /*event*/) const {}
  void synchronize(const Event& /*event*/) const {}
  void synchronize() const {}

  /// Whether it has a unit that multiplies bfloat16 faster than float32.
  [[nodiscard]] bool has_bfloat16() const {
    return std::is_same_v<T, float> && unit_ == VectorUnit::avx512 && bfloat16::is_fast(best_bfloat16_unit());
  }

  /// While it is on, this stream's products may round their factors to bfloat16. Their sums stay as they are.
  void allow_bfloat16(bool on) { rounds_ = on; }

  /// For work that the primitives cannot tell. They count their products, sums, sorts, entries and elements.
  void count(Work work) const { work_->add(work); }

  /// Calls `function(i)` for each i below `count`, in any order.
  template <class Function>
  void for_each(std::size_t count, const Function& function) const {
    pool_->run_ranges(count, indices_per_task(count), [&](std::size_t begin, std::size_t end) {
      const Function local = function;  // Stores through its pointers cannot alias a copy.
      for (std::size_t i = begin; i < end; ++i) {
        look_ahead(local, i, end);
        local(i);
      }
    });
  }

  /// Calls `function(row, column)` for each element, in any order. Columns fill the vector lanes.
  template <class Function>
  void for_each(std::size_t rows, std::size_t columns, const Function& function) const {
    count({.flops = rows * columns});
    pool_->run_ranges(rows, rows_per_task(columns),
                      [&, this](std::size_t begin, std::size_t end) { visit(begin, end, columns, function); });
  }

  /// Calls `function(team, row)` for each row, in any order, on every thread of a team; see Solo. A function whose
  /// rows are few and long says how many make a task, in a member `rows_per_task`.
  template <class Function>
  void for_each_row(std::size_t rows, const Function& function) const {
    std::size_t task_rows = indices_per_task(rows);
    if constexpr (requires { Function::rows_per_task; }) task_rows = Function::rows_per_task;
    pool_->run_ranges(rows, task_rows, [&, this](std::size_t begin, std::size_t end) {
      vectorised(unit_, [&](auto bytes) {
        using Team = std::conditional_t<decltype(bytes)::value == 64, WideSolo, Solo>;
        const Function local = function;
        for (std::size_t row = begin; row < end; ++row) local(Team{}, row);
      });
    });
  }

  /// Calls `function(row, first, last)` for runs of the entries of a CSR matrix, which are all below `entries`, in any
  /// order. Here a run is a whole row that is not empty. On a GPU it is one entry, so that a hub holds up no thread.
  template <class Function>
  void for_each_entry(const std::uint32_t* offsets, std::size_t rows, std::size_t entries,
                      const Function& function) const {
    count({.edge_visits = entries});
    for_each(rows, [offsets, function](std::size_t row) {
      if (offsets[row] != offsets[row + 1]) function(row, offsets[row], offsets[row + 1]);
    });
  }

  /// Calls `chain(device, i)` for each i below `count`, in any order, with a device that is one thread. A chain of
  /// primitives on a few rows then stays in that core's cache, with no barrier. A device need not have this one.
  template <class Chain>
  void for_each_alone(std::size_t count, const Chain& chain) const {
    pool_->run(count, [&, this](std::size_t i) {
      ThreadPool one{1};
      BasicCpu alone = *this;
      alone.pool_ = &one;
      alone.is_alone_ = true;
      chain(alone, i);
    });
  }

  /// Replaces each value by the sum of those before it.
  void exclusive_scan(std::uint32_t* values, std::size_t count) const {
    std::uint32_t sum = 0;
    for (std::uint32_t& value : std::span{values, count}) sum += std::exchange(value, sum);
  }

  /// A stable sort by key: the indices whose key is g are order[offsets[g] .. offsets[g + 1]), ascending.
  void group(const std::uint32_t* keys, std::size_t count, std::size_t groups, std::uint32_t* offsets,
             std::uint32_t* order) const {
    work_->add({.edge_visits = count});
    std::fill_n(offsets, groups + 1, 0U);
    for (std::size_t i = 0; i < count; ++i) ++offsets[keys[i] + 1];
    exclusive_scan(offsets + 1, groups);
    for (std::uint32_t i = 0; i < count; ++i) order[offsets[keys[i] + 1]++] = i;
  }

  /// out = (out, if accumulating) + the sum of the terms; then `epilogue(row, column)` for each element.
  template <class Epilogue>
  void multiply(std::span<const Product<T>> terms, Matrix<T> out, bool accumulate, const Epilogue& epilogue) const {
    for (const Product<T>& term : terms) count(work_of_product(term.left, out.columns));
    pool_->run_ranges(out.rows, tile_rows(out.rows), [&, this](std::size_t begin, std::size_t end) {
      for (const Product<T>& term : terms) {
        product(term.left.row_range(begin, end - begin), term.right, out.row_range(begin, end - begin),
                {.transpose_right = term.transpose_right, .accumulate = accumulate || &term != terms.data()});
      }
      visit(begin, end, out.columns, epilogue);
    });
  }

  /// out += transpose(left) x right, for a dense `out`. Scratch holds partial_sums(rows) - 1 copies of it.
  void add_outer_products(Matrix<const T> left, Matrix<const T> right, Matrix<T> out, T* scratch) const {
    count(work_of_product(left, right.columns));
    constexpr std::size_t tile_columns = 256;
    const std::size_t tiles = divide_up(out.columns, tile_columns);
    add_in_parts(left.rows, tiles, out, scratch, [&, this](const Part& part) {
      const std::size_t first = part.tile * tile_columns;
      const std::size_t count = std::min(tile_columns, out.columns - first);
      product(left.row_range(part.begin, part.rows), right.row_range(part.begin, part.rows).column_range(first, count),
              part.sum.column_range(first, count), {.transpose_left = true, .accumulate = part.begin == 0});
    });
  }

  /// sums[c] += the sum of column c. Scratch holds partial_sums(rows) - 1 copies of `sums`.
  void add_rows(Matrix<const T> matrix, T* sums, T* scratch) const {
    count({.flops = matrix.rows * matrix.columns});
    add_in_parts(matrix.rows, 1, {sums, 1, matrix.columns}, scratch, [&, this](const Part& part) {
      T* const sum = part.sum.data;
      if (part.begin != 0) std::fill_n(sum, matrix.columns, T{0});
      visit(part.begin, part.begin + part.rows, matrix.columns,
            [=](std::size_t row, std::size_t column) { sum[column] += matrix(row, column); });
    });
  }

  /// A linear map for each group of rows: out[r] (+)= in[r, :inputs] x transpose(map) + bias, or backward,
  /// out[r, :inputs] (+)= in[r] x map. Unless it accumulates, the rest of `out` is zeroed.
  void multiply_groups(RowGroups groups, Matrix<const T> in, GroupMaps<const T> maps, Matrix<T> out,
                       GroupMode mode) const {
    count(work_of_product(in, out.columns));
    const GroupChunks chunks{groups, static_cast<std::uint32_t>(tile_rows(groups.rows))};
    for_each_chunk(chunks, [&, this](GroupChunk chunk, RowNumbers rows) {
      std::size_t filled = 0;
      if (!chunks.is_in_none(chunk)) {
        const std::size_t inputs = maps.inputs(chunk.group);
        filled = mode.backward ? inputs : maps.outputs;
        product({rows,
                 in.column_range(0, mode.backward ? maps.outputs : inputs),
                 maps.matrix(chunk.group),
                 mode.backward ? nullptr : maps.bias(chunk.group),
                 out.column_range(0, filled),
                 {.transpose_right = maps.by_input == mode.backward, .accumulate = mode.accumulate}});
      }
      if (!mode.accumulate) zero_rows(rows, out.column_range(filled, out.columns - filled));
    });
  }

  /// Each group's map += transpose(slopes) x in[:, :inputs], over its rows, and its bias += the sum of their slopes.
  /// Scratch holds group_scratch(rows, in.columns, outputs).
  void add_group_outer_products(RowGroups groups, Matrix<const T> slopes, Matrix<const T> in, GroupMaps<T> gradients,
                                T* scratch) const {
    if (groups.rows == 0) return;
    count(work_of_product(slopes, in.columns));
    const ChunkSums<T> sums{groups, gradients, in.columns, partial_sums(groups.rows), scratch};
    for_each_chunk(sums.chunks, [&, this](GroupChunk chunk, RowNumbers rows) {
      if (sums.chunks.is_in_none(chunk)) return;
      const auto [matrix, bias] = sums.of(chunk);
      if (!chunk.is_first) std::fill_n(matrix.data, matrix.rows * matrix.columns, T{0});
      if (!chunk.is_first && bias != nullptr) std::fill_n(bias, slopes.columns, T{0});
      add_outer_products(rows, slopes, in, matrix, gradients.by_input, bias);
    });
    for_each_row(sums.teams(), sums);
  }

  /// out[r] = table[picked[r]], or table[r] if nothing is picked.
  template <class In, class Out>
  void gather(Matrix<const In> table, const std::uint32_t* picked, Matrix<Out> out) const {
    pool_->run_ranges(out.rows, rows_per_task(out.columns), [&](std::size_t begin, std::size_t end) {
      const auto source = [&](std::size_t row) { return table.row(picked == nullptr ? row : picked[row]); };
      const auto copy_narrow = [&](auto columns) {  // Of a known size, a row is a move and not a call.
        for (std::size_t row = begin; row < end; ++row) {
          std::array<In, decltype(columns)::value> held;  // NOLINT(*-member-init)
          std::memcpy(held.data(), source(row), sizeof held);
          for (std::size_t column = 0; column < columns; ++column) out(row, column) = static_cast<Out>(held[column]);
        }
      };
      if (out.columns == 1) return copy_narrow(std::integral_constant<std::size_t, 1>{});
      if (out.columns == 2) return copy_narrow(std::integral_constant<std::size_t, 2>{});
      if (out.columns == 4) return copy_narrow(std::integral_constant<std::size_t, 4>{});
      for (std::size_t row = begin; row < end; ++row) {
        prefetch(source(std::min(row + 8, end - 1)), out.columns);
        copy_row(source(row), out.columns, out.row(row));
      }
    });
  }

  /// See AggregateTarget.
  template <class In>
  void aggregate(SparseRows<T> sparse, Matrix<const In> source, AggregateTarget<T> target) const {
    count(work_of_product(sparse, source.columns));
    // A row has any number of entries, so tasks are short, that the threads may end together.
    const std::size_t task_rows = std::min<std::size_t>(rows_per_task(target.out.columns), 128);
    pool_->run_ranges(target.out.rows, task_rows, [&](std::size_t begin, std::size_t end) {
      vectorised(unit_, [&](auto bytes) {
        const AggregateKernel<In, T> kernel{sparse, source, target.out, target.start, target.gate};
        kernel.template rows<decltype(bytes)::value>(begin, end);
      });
    });
  }

  /// out[targets[i]] += source[sources[i]], in order. The targets ascend. A device need not have this one.
  void add_pairs(std::span<const std::uint32_t> targets, std::span<const std::uint32_t> sources, Matrix<const T> source,
                 Matrix<T> out) const {
    count({.flops = targets.size() * out.columns, .edge_visits = targets.size()});
    const auto start_of_row = [&](std::size_t pair) {
      if (pair == targets.size()) return pair;
      return static_cast<std::size_t>(std::ranges::lower_bound(targets, targets[pair]) - targets.begin());
    };
    pool_->run_ranges(
        targets.size(), std::max<std::size_t>(4 * rows_per_task(out.columns), 512),
        [&](std::size_t begin, std::size_t end) {
          vectorised(unit_, [&, first = start_of_row(begin), last = start_of_row(end)](auto bytes) {
            PairKernel<T>{targets.data(), sources.data(), source, out}.template pairs<decltype(bytes)::value>(first,
                                                                                                              last);
          });
        });
  }

 private:
  struct Part {
    std::size_t begin;
    std::size_t rows;
    std::size_t tile;
    Matrix<T> sum;  // The first part adds to the result itself; the others overwrite scratch.
  };

  static constexpr std::size_t repays_packing = 2 * bfloat16::side;  // Columns, in bfloat16.

  static std::size_t indices_per_task(std::size_t count) { return std::clamp<std::size_t>(count / 8, 256, 2048); }
  static std::size_t rows_per_task(std::size_t columns) { return divide_up(32768, columns + 16); }

  /// The right side is packed again for each tile, so tiles are tall unless that would leave threads idle. Both of our
  /// kernels divide 48 rows evenly.
  [[nodiscard]] std::size_t tile_rows(std::size_t rows) const {
    return is_alone_ ? 528 : std::clamp<std::size_t>(round_up(rows / 16, 48), 96, 528);
  }

  template <class Use>
  void for_each_chunk(const GroupChunks& chunks, const Use& use) const {
    pool_->run(chunks.count(), [&](std::size_t number) {
      const GroupChunk chunk = chunks[static_cast<std::uint32_t>(number)];
      if (chunk.size != 0) use(chunk, RowNumbers{chunks.rows(chunk), chunk.size});
    });
  }

  [[nodiscard]] auto gathered_gemm() const {
    const auto dense = [this](Matrix<const T> left, Matrix<const T> right, Matrix<T> out, GemmMode mode) {
      product(left, right, out, mode, /*is_cached=*/true);
    };
    return GatheredGemm<T, decltype(dense)>{unit_, dense};
  }

  /// Our kernels read picked rows where they lie. Gathering them first would cost what skipping zeros saves.
  void product(const PickedProduct<T>& picked) const {
    if constexpr (std::is_same_v<T, float>) {
      const auto& [rows, in, map, bias, out, mode] = picked;
      const Gemm own{{in.row_range(0, rows.size()), false, rows.data()},
                     {map, mode.transpose_right},
                     out.row_range(0, rows.size()),
                     mode.accumulate,
                     bias};
      if (rounds_ && std::min(map.rows, map.columns) >= repays_packing) return run_rounded(own);
      if (has_kernels() && in.columns != 0) return run_wide<PickedGemm>(own);
    }
    gathered_gemm().multiply(picked);
  }

  void add_outer_products(RowNumbers rows, Matrix<const T> slopes, Matrix<const T> in, Matrix<T> map, bool by_input,
                          T* bias) const {
    if constexpr (std::is_same_v<T, float>) {
      if (rounds_ && !by_input && map.rows >= repays_packing && map.columns >= 16) {
        const Operand of_slopes{slopes.row_range(0, rows.size()), true, rows.data()};
        const Operand of_inputs{in.row_range(0, rows.size()).column_range(0, map.columns), false, rows.data()};
        return run_rounded({of_slopes, of_inputs, map, true}, bias);
      }
    }
    gathered_gemm().add_outer_products(rows, slopes, in, map, by_input, bias);
  }

  void product(Matrix<const T> left, Matrix<const T> right, Matrix<T> out, GemmMode mode,
               bool is_cached = false) const {
    if constexpr (std::is_same_v<T, float>) {
      const Gemm own{{left, mode.transpose_left}, {right, mode.transpose_right}, out, mode.accumulate};
      const bool skips =
          has_kernels() && left.rows >= 64 && left.columns >= 64 && out.columns >= 48 && is_mostly_zero(left);
      // AVX512-BF16 at most doubles the rate. Skipping zeros does better, and a narrow result does not repay packing.
      const bool is_outdone =
          rounds_ && best_bfloat16_unit() == Bfloat16Unit::avx512 && (skips || out.columns < repays_packing);
      if (rounds_ && out.columns >= bfloat16::side && !is_outdone) return run_rounded(own);
      if (skips) return run_wide<SparseGemm>(own);
      if (has_kernels() && own.depth() != 0 && !mode.transpose_left) return run_wide<DenseGemm>(own);
      if (has_kernels() && out.columns >= 32 && mode.transpose_left && is_cached) return run_wide<TransposedGemm>(own);
    }
    gemm(left, right, out, mode);
  }

  [[nodiscard]] bool has_kernels() const { return unit_ != VectorUnit::portable; }

  template <template <std::size_t> class Kernel>
  void run_wide(const Gemm& gemm) const {
    vectorised(unit_, [&](auto bytes) {
      if constexpr (decltype(bytes)::value >= 32) Kernel<decltype(bytes)::value>{gemm}.run();
    });
  }

  void run_rounded(const Gemm& gemm, float* left_sums = nullptr) const {
    vectorised(unit_,
               [&](auto bytes) { Bfloat16Gemm<decltype(bytes)::value>{gemm, best_bfloat16_unit(), left_sums}.run(); });
  }

  template <class Function>
  void visit(std::size_t begin, std::size_t end, std::size_t columns, const Function& function) const {
    if constexpr (!std::is_same_v<Function, NoEpilogue>) {
      vectorised(unit_, [&](auto /*bytes*/) {
        const Function local = function;
        for (std::size_t row = begin, last = end, width = columns; row < last; ++row) {
          look_ahead(local, row, last);
          independent_loop(0, width, [&](std::size_t column) { local(row, column); });
        }
      });
    }
  }

  template <class Sum>
  void add_in_parts(std::size_t rows, std::size_t tiles, Matrix<T> out, T* scratch, const Sum& sum) const {
    if (rows == 0) return;
    const std::size_t parts = partial_sums(rows);
    const std::size_t size = out.rows * out.columns;
    pool_->run(parts * tiles, [&](std::size_t task) {
      const std::size_t part = task / tiles;
      const std::size_t begin = rows * part / parts;
      T* const target = part == 0 ? out.data : scratch + (part - 1) * size;
      sum(Part{begin, rows * (part + 1) / parts - begin, task % tiles, {target, out.rows, out.columns}});
    });
    pool_->run_ranges(parts == 1 ? 0 : size, 8192, [&, this](std::size_t begin, std::size_t end) {
      const Matrix<const T> partial{scratch + begin, parts - 1, end - begin, size};
      T* const total = out.data + begin;
      visit(0, partial.rows, partial.columns, [=](std::size_t part, std::size_t i) { total[i] += partial(part, i); });
    });
  }

  Arena host_;
  Arena arena_;
  ThreadPool* pool_;
  WorkCount* work_;
  VectorUnit unit_;
  bool rounds_ = false;
  bool is_alone_ = false;
  BlasHold blas_hold_;
};

/// For work that multiplies nothing: it neither links OpenBLAS nor takes its threads away from the rest of the process.
using CpuWithoutBlas = BasicCpu<float, std::monostate>;

}  // namespace detail

using Cpu = detail::BasicCpu<float>;

/// For checking gradients.
using CpuDouble = detail::BasicCpu<double>;

}  // namespace capsule
