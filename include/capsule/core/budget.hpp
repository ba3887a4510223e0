// From the memory that a user grants to the memory that the library may allocate.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/machine.hpp>
#include <capsule/core/sizes.hpp>

namespace capsule::detail {

class Budget {
 public:
  /// Zero `bytes` takes a share of what is free, rounded down to a power of two so that cached plans keep matching.
  /// A budget for the `whole_process` sets aside room for code, stacks and BLAS buffers, and `runtime_bytes` for a
  /// GPU's driver. A refusal names the `option` that set it.
  Budget(std::size_t bytes, bool whole_process, std::size_t runtime_bytes = 0, const char* option = "`Options::memory`")
      : bytes_{bytes != 0 ? bytes : default_bytes()},
        whole_process_{whole_process},
        runtime_bytes_{runtime_bytes},
        option_{option} {}

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] bool is_of_whole_process() const { return whole_process_; }

  /// What the library may allocate. It does not depend on the number of threads, so neither does a plan.
  [[nodiscard]] std::size_t usable() const {
    return whole_process_ ? minus_or_zero(bytes_, program_bytes + runtime_bytes_ + thread_allowance()) : bytes_;
  }

  /// As many of the `wanted` threads (zero: one a core) as the budget has room for.
  [[nodiscard]] std::size_t threads(std::size_t wanted) const {
    if (wanted == 0) wanted = usable_cores();
    if (const auto limit = address_limit()) wanted = std::min(wanted, 2 + limit->room / 8 / thread_stack_bytes());
    return whole_process_ ? std::min(wanted, thread_allowance() / thread_bytes) : wanted;
  }

  /// Refuses the budget unless `needed` bytes are usable, and names the smallest one that would do.
  void require(std::size_t needed, std::string_view purpose) const {
    if (usable() >= needed) return;
    const std::size_t smallest = first_where(1, std::numeric_limits<std::size_t>::max() / 2, [&](std::size_t bytes) {
      return Budget{bytes, whole_process_, runtime_bytes_}.usable() >= needed;
    });
    const std::string aside =
        whole_process_ && runtime_bytes_ != 0
            ? fmt::format(", since {} of it is set aside for CUDA or MPI", format_size(runtime_bytes_))
            : "";
    throw Error{fmt::format("a memory budget of {} is too small {}{}", format_size(bytes_), purpose, aside),
                fmt::format("raise {} to at least {}", option_, format_size(smallest))};
  }

 private:
  static constexpr std::size_t program_bytes = 14_MiB;
  static constexpr std::size_t thread_bytes = 2_MiB;

  static std::size_t default_bytes() {
    const std::size_t free = free_memory() / 4 * 3;
    const std::optional<AddressLimit> limit = address_limit();
    if (!limit) return std::bit_floor(free);
    // The rest is for what is mapped and hardly touched: BLAS buffers and stacks. Little can be done in under 32 MiB.
    return std::bit_floor(std::min({free, limit->room, std::max(limit->room / 3, 32_MiB)}));
  }

  [[nodiscard]] std::size_t thread_allowance() const { return 2 * thread_bytes + bytes_ / 32; }

  std::size_t bytes_;
  bool whole_process_;
  std::size_t runtime_bytes_;
  const char* option_;
};

}  // namespace capsule::detail
