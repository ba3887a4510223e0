// Arrays that pass between the host and the device, and what they cost of each. Where the two share their memory and
// the type, an array exists once and never moves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {

/// Bytes of each budget. What a device takes of the host's memory counts in both.
struct Footprint {
  std::size_t host = 0;
  std::size_t device = 0;

  template <Device D>
  static Footprint on(std::size_t device_bytes) {
    return {D::costs.shares_host_memory ? device_bytes : 0, device_bytes};
  }

  [[nodiscard]] bool fits(Footprint room) const { return host <= room.host && device <= room.device; }
  Footprint operator+(Footprint more) const { return {host + more.host, device + more.device}; }
  Footprint operator-(Footprint less) const {
    return {minus_or_zero(host, less.host), minus_or_zero(device, less.device)};
  }
};

/// What an `Owner{host, device, arguments...}` allocates.
template <Device D, class Owner, class... Arguments>
Footprint footprint_of(const Arguments&... arguments) {
  Tally host;
  Tally device;
  [[maybe_unused]] const Owner owner{host, device, arguments...};
  return Footprint{host.bytes} + Footprint::on<D>(device.bytes);
}

/// Its elements are `Here` to the host and `There` to the device. Only a device in the host's memory has another type.
template <Device D, class Here, class There = Here>
class Mirror {
  static constexpr bool is_shared = D::costs.shares_host_memory;
  static constexpr bool is_one = is_shared && std::is_same_v<Here, There>;

 public:
  template <class HostAllocator, class DeviceAllocator>
  Mirror(HostAllocator& host, DeviceAllocator& device, std::size_t count)
      : here_{host.template allocate<Here>(count)}, there_{device.template allocate<There>(is_one ? 0 : count)} {}

  [[nodiscard]] Here* here() const { return here_.data(); }
  [[nodiscard]] There* there() const { return is_one ? reinterpret_cast<There*>(here()) : there_.data(); }

  /// The first `count`. The host may write again at once.
  std::span<There> send(D& device, std::size_t count) const {
    if constexpr (!is_shared) {
      device.upload(std::span<const Here>{here(), count}, there());
      device.synchronize();
    } else if constexpr (!is_one) {
      std::copy_n(here(), count, there());
    }
    return {there(), count};
  }

  void fetch(D& device, std::size_t count) const {
    if constexpr (!is_shared) {
      device.download(there(), here_.first(count));
    } else if constexpr (!is_one) {
      device.gather(Matrix<const There>{there(), 1, count}, nullptr, Matrix<Here>{here(), 1, count});
    }
  }

 private:
  Buffer<Here> here_;
  Buffer<There> there_;
};

}  // namespace capsule::detail
