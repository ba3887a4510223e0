// The strict device: the very Gpu that runs on CUDA, over a driver on a StrictMachine. Kernels run their indices in a
// shuffled order, a team is one thread, and plain loops stand for the libraries' calls.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include <cblas.h>
#include <sys/mman.h>

#include <capsule/device/cpu/blas.hpp>
#include <capsule/device/cuda/gpu.hpp>

#include "support/strict_machine.hpp"

namespace capsule::test {

class StrictDriver {
 public:
  static constexpr std::size_t runtime_bytes = 64_MiB;
  static constexpr std::size_t blas_workspace_bytes = 4_KiB;
  static constexpr std::size_t partial_sum_bytes = 128_KiB;

  static inline bool can_pin = true;

  class Event {
   public:
    void synchronize() const {
      if (machine != nullptr) machine->reach(mark);
    }
    StrictMachine* machine = nullptr;
    StrictMachine::Mark mark;
  };

  class Stream {
   public:
    Stream(StrictDriver& driver, detail::Priority /*priority*/)
        : machine_{driver.machine_.get()}, queue_{machine_->new_queue()} {}

    [[nodiscard]] void* allocate(std::size_t bytes) const { return machine_->allocate(bytes); }
    void release(void* memory) const noexcept {
      defer([machine = machine_, memory] { machine->release(memory); });
    }
    void zero(void* memory, std::size_t bytes) const {
      defer([=] { std::memset(memory, 0, bytes); });
    }

    void copy(const void* from, std::size_t bytes, void* to, detail::CopyDirection direction) const {
      if (machine_->owns(from) == (direction == detail::CopyDirection::up) ||
          machine_->owns(to) == (direction == detail::CopyDirection::down)) {
        throw std::logic_error{"strict: a copy has an end in the wrong memory"};
      }
      defer([=] { std::memcpy(to, from, bytes); });
    }

    template <class Function>
    void launch(std::size_t count, const Function& function) const {
      refuse_host_pointers(function);
      defer([=] {
        std::size_t step = count * 5 / 8 + 1;
        while (std::gcd(step, count) != 1) ++step;
        for (std::size_t done = 0, index = count - 1; done < count; ++done) {
          function(index);
          for (index += step; index >= count;) index -= count;
        }
      });
    }

    template <class Function>
    void launch_teams(std::size_t rows, const Function& function) const {
      launch(rows, [function](std::size_t row) { function(detail::Solo{}, row); });
    }

    void sum_columns(const detail::ColumnSumCall& call) const {
      launch(call.in.columns, [call](std::size_t column) {
        double sum = 0;
        for (std::size_t row = 0; row < call.in.rows; ++row) sum += call.in(row, column);
        call.sums[column] += static_cast<float>(sum);
      });
    }

    void multiply_groups(const detail::GroupGemmCall& call) const {
      launch(call.chunks.count(), [call](std::size_t number) {
        const detail::GroupChunk chunk = call.chunks[static_cast<std::uint32_t>(number)];
        for (const std::uint32_t row : std::span{call.chunks.rows(chunk), chunk.size}) {
          float* const out = call.out.row(row);
          if (!call.mode.accumulate) std::fill_n(out, call.out.columns, 0.0F);
          if (call.chunks.is_in_none(chunk)) continue;
          const Matrix<const float> map = call.maps.matrix(chunk.group);
          const bool transposes = call.maps.by_input != call.mode.backward;
          if (map.rows * map.columns != 0) {
            cblas_sgemv(CblasRowMajor, transposes ? CblasTrans : CblasNoTrans, size(map.rows), size(map.columns), 1,
                        map.data, size(map.stride), call.in.row(row), 1, 1, out, 1);
          }
          const float* const bias = call.mode.backward ? nullptr : call.maps.bias(chunk.group);
          if (bias != nullptr) cblas_saxpy(size(call.out.columns), 1, bias, 1, out, 1);
        }
      });
    }

    void sum_outer_products(const detail::GroupOuterCall& call) const {
      launch(call.sums.chunks.count(), [call](std::size_t number) {
        const detail::GroupChunk chunk = call.sums.chunks[static_cast<std::uint32_t>(number)];
        if (chunk.size == 0 || call.sums.chunks.is_in_none(chunk)) return;
        const auto [matrix, bias] = call.sums.of(chunk);
        if (!chunk.is_first) std::fill_n(matrix.data, matrix.rows * matrix.columns, 0.0F);
        if (!chunk.is_first && bias != nullptr) std::fill_n(bias, call.slopes.columns, 0.0F);
        for (const std::uint32_t row : std::span{call.sums.chunks.rows(chunk), chunk.size}) {
          const float* const down = (call.sums.maps.by_input ? call.in : call.slopes).row(row);
          const float* const across = (call.sums.maps.by_input ? call.slopes : call.in).row(row);
          for (std::size_t i = 0; i < matrix.rows; ++i)
            cblas_saxpy(size(matrix.columns), down[i], across, 1, matrix.row(i), 1);
          if (bias != nullptr) cblas_saxpy(size(call.slopes.columns), 1, call.slopes.row(row), 1, bias, 1);
        }
      });
    }

    void exclusive_scan(std::uint32_t* values, std::size_t count, detail::TakeScratch /*take*/) const {
      launch(1, [=](std::size_t /*only*/) { std::exclusive_scan(values, values + count, values, 0U); });
    }

    /// As a radix sort does, it ends in the spares after an odd number of digits.
    void sort(detail::SortCall& call, detail::TakeScratch /*take*/) const {
      const detail::SortCall from = call;
      if (detail::divide_up(static_cast<std::size_t>(call.bits), 8) % 2 == 1) {
        std::swap(call.keys, call.spare_keys);
        std::swap(call.values, call.spare_values);
      }
      launch(1, [from, to = call](std::size_t /*only*/) {
        std::vector<std::pair<std::uint32_t, std::uint32_t>> pairs(from.count);
        for (std::size_t i = 0; i < from.count; ++i) pairs[i] = {from.keys[i], from.values[i]};
        const std::uint64_t mask = (std::uint64_t{1} << from.bits) - 1;
        std::ranges::stable_sort(pairs, [mask](auto a, auto b) { return (a.first & mask) < (b.first & mask); });
        for (std::size_t i = 0; i < from.count; ++i) std::tie(to.keys[i], to.values[i]) = pairs[i];
      });
    }

    void record(Event& event) const { event = {machine_, machine_->end_of(queue_)}; }
    void wait(const Event& event) const {
      defer([event] { event.synchronize(); });
    }
    void synchronize() const { machine_->reach(machine_->end_of(queue_)); }

    void defer(std::function<void()> work) const { machine_->defer(*queue_, std::move(work)); }

    [[nodiscard]] Stream* handle() { return this; }

    /// Looks through a kernel's arguments for the address of any mapped page that is not the device's.
    template <class Arguments>
    void refuse_host_pointers([[maybe_unused]] Arguments arguments) const {
#if __has_builtin(__builtin_clear_padding)
      __builtin_clear_padding(&arguments);
      std::array<char*, sizeof arguments / sizeof(char*)> words{};
      std::memcpy(words.data(), &arguments, sizeof words);
      for (char* const word : words) {
        const auto address = reinterpret_cast<std::uintptr_t>(word);
        if (address < lowest_mapping || machine_->owns(word)) continue;
        if (::msync(word - address % detail::page_bytes, 1, MS_ASYNC) != 0) continue;
        throw std::logic_error{"strict: a kernel is given host memory"};
      }
#endif
    }

   private:
    static constexpr std::uintptr_t lowest_mapping = std::uintptr_t{0x55} << 40U;  // Smaller words are numbers.

    static blasint size(std::size_t count) { return static_cast<blasint>(count); }

    StrictMachine* machine_;
    std::shared_ptr<StrictMachine::Queue> queue_;
  };

  class Blas {
   public:
    Blas(Stream& stream, void* /*workspace*/, bool /*tf32*/) : stream_{&stream} {}

    void gemm(const detail::GemmCall& call) const {
      stream_->refuse_host_pointers(call);
      stream_->defer([call] {
        const auto flag = [](bool transposed) { return transposed ? CblasTrans : CblasNoTrans; };
        cblas_sgemm(CblasColMajor, flag(call.transpose_a), flag(call.transpose_b), call.m, call.n, call.k, 1, call.a,
                    call.lda, call.b, call.ldb, call.beta, call.c, call.ldc);
      });
    }

   private:
    Stream* stream_;
    detail::SerialBlas serial_;
  };

  static std::size_t free_bytes() { return StrictMachine::capacity; }
  static void keep(std::size_t /*bytes*/) noexcept {}
  static bool has_bfloat16() { return false; }
  static bool pin(void* /*memory*/, std::size_t /*bytes*/) { return can_pin; }
  static void unpin(void* /*memory*/) noexcept {}
  void drain() noexcept { machine_->drain(); }

 private:
  std::shared_ptr<StrictMachine> machine_ = StrictMachine::shared();
};

using Strict = detail::Gpu<StrictDriver>;

}  // namespace capsule::test
