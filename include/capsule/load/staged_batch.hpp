// A batch that the host puts together: its arrays lie end to end in one buffer, and go up in one copy.
#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include <capsule/device/device.hpp>
#include <capsule/load/parcel.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <Device D>
class StagedBatch {
 public:
  static StagingBuffer buffer_for(const D& device, std::size_t words) {
    return {device.allocate_staging(4 * words),
            device.template allocate<std::byte>(D::costs.shares_host_memory ? 0 : 4 * words)};
  }

  explicit StagedBatch(const StagingBuffer& buffer) : buffer_{&buffer} {}

  /// To be filled by the host.
  template <class T>
  std::span<T> take(std::size_t count) {
    static_assert(sizeof(T) == 4);
    return view_as<T>(buffer_->staging.span().subspan(std::exchange(used_, used_ + 4 * count), 4 * count));
  }

  /// Where the device will find it.
  template <class T>
  [[nodiscard]] std::span<const T> there(std::span<T> taken) const {
    if (D::costs.shares_host_memory || taken.empty()) return taken.empty() ? std::span<T>{} : taken;
    const auto offset = reinterpret_cast<const std::byte*>(taken.data()) - buffer_->staging.data();
    return {reinterpret_cast<const T*>(buffer_->inbox.data() + offset), taken.size()};
  }

  /// Returns the batch's size in bytes.
  std::size_t upload(const D& device) const {
    if (!D::costs.shares_host_memory)
      device.upload(std::span<const std::byte>{buffer_->staging.first(used_)}, buffer_->inbox.data());
    return used_;
  }

 private:
  const StagingBuffer* buffer_;
  std::size_t used_ = 0;
};

}  // namespace capsule::detail
