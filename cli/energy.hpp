// The energy that the whole machine's processors use, from Linux's RAPL counters and NVIDIA's NVML.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <dlfcn.h>

#include <capsule/core/budget.hpp>

namespace cli {

class EnergyMeter {
 public:
  explicit EnergyMeter(bool with_gpus, const std::filesystem::path& zones = "/sys/class/powercap") {
    std::error_code absent;
    for (const auto& zone : std::filesystem::directory_iterator{zones, absent}) {
      std::string name;
      std::ifstream{zone.path() / "name"} >> name;
      // The other zones lie within a package, or hold it, or show it again.
      const bool counts =
          zone.path().filename().string().starts_with("intel-rapl:") && (name.starts_with("package") || name == "dram");
      if (const auto now = microjoules_in(zone); counts && now) zones_.push_back({zone, *now});
    }
    if (with_gpus) open_gpus();
  }

  /// Since it was made, or nothing if no counter can be read. A counter wraps within an hour, so ask more often.
  std::optional<double> joules() {
    for (Zone& zone : zones_) {
      const std::size_t now = microjoules_in(zone.path).value_or(zone.last);
      const std::size_t range = capsule::detail::system_figure(zone.path / "max_energy_range_uj").value_or(zone.last);
      used_ += 1e-6 * static_cast<double>(now + (now < zone.last ? range : 0) - zone.last);
      zone.last = now;
    }
    for (Gpu& gpu : gpus_) {
      if (Millijoules now = 0; read_gpu_(gpu.handle, &now) == 0)
        used_ += 1e-3 * static_cast<double>(now - std::min(now, std::exchange(gpu.last, now)));
    }
    return zones_.empty() && gpus_.empty() ? std::nullopt : std::optional{used_};
  }

 private:
  using Millijoules = unsigned long long;  // NOLINT(google-runtime-int): as NVML has it.
  struct Zone {
    std::filesystem::path path;
    std::size_t last;
  };
  struct Gpu {
    void* handle = nullptr;
    Millijoules last = 0;
  };

  static std::optional<std::size_t> microjoules_in(const std::filesystem::path& zone) {
    return capsule::detail::system_figure(zone / "energy_uj");
  }

  void open_gpus() {
    void* const nvml = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (nvml == nullptr) return;
    const auto start = reinterpret_cast<int (*)()>(::dlsym(nvml, "nvmlInit_v2"));
    const auto find = reinterpret_cast<int (*)(unsigned, void**)>(::dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2"));
    read_gpu_ = reinterpret_cast<decltype(read_gpu_)>(::dlsym(nvml, "nvmlDeviceGetTotalEnergyConsumption"));
    if (start == nullptr || find == nullptr || read_gpu_ == nullptr || start() != 0) return;
    Gpu gpu;
    for (unsigned index = 0; find(index, &gpu.handle) == 0; ++index) {
      if (read_gpu_(gpu.handle, &gpu.last) == 0) gpus_.push_back(gpu);
    }
  }

  std::vector<Zone> zones_;
  std::vector<Gpu> gpus_;
  int (*read_gpu_)(void*, Millijoules*) = nullptr;
  double used_ = 0;
};

}  // namespace cli
