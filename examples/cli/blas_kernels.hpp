// An OpenBLAS that is older than the processor falls back to kernels for a narrower vector unit, at half the speed or
// less. It reads OPENBLAS_CORETYPE only as it is loaded, so the command sets that and starts itself again.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <system_error>

#include <cblas.h>
#include <unistd.h>

#include <capsule/device/cpu/simd.hpp>

namespace cli {

/// Call it first. It returns if there is nothing to gain, or the user has chosen.
inline void restart_with_widest_kernels(char** arguments) {
  using capsule::detail::VectorUnit;
  constexpr const char* variable = "OPENBLAS_CORETYPE";
  constexpr std::array<std::string_view, 3> before_avx2{"Katmai", "Prescott", "Barcelona"};
  const std::string_view taken = openblas_get_corename();
  const bool is_ancient = std::ranges::count(before_avx2, taken) != 0;
  const VectorUnit unit = capsule::detail::best_vector_unit();
  const bool falls_short = unit == VectorUnit::avx512 ? is_ancient || taken == "Haswell" || taken == "Zen"
                                                      : unit == VectorUnit::avx2 && is_ancient;
  if (!falls_short || std::getenv(variable) != nullptr) return;                // NOLINT(concurrency-mt-unsafe)
  ::setenv(variable, unit == VectorUnit::avx512 ? "SkylakeX" : "Haswell", 0);  // NOLINT(concurrency-mt-unsafe)
  std::error_code failure;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", failure);
  if (!failure) ::execv(self.c_str(), arguments);
}

}  // namespace cli
