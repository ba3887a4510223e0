// A Device is one in-order stream of work on some processor's memory, and a handful of primitives. Sampling, the
// layers, the loss and the optimisers are written once, as functors over these primitives.
//
// A call may return before its work is done. Order between streams comes only from events, and the host sees a
// result only through a download. Every primitive is deterministic.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/device/views.hpp>
#include <capsule/storage/context.hpp>

namespace capsule {
namespace detail {

struct DeviceOptions {
  std::size_t limit = 0;  // The most memory that it may hold. Zero: it chooses.
  bool tf32 = false;
};

/// What a device takes besides the buffers that it is asked for.
struct DeviceCosts {
  bool shares_host_memory = true;
  std::size_t runtime_bytes = 0;    // Of the host's memory, for a driver and its libraries.
  std::size_t fixed_bytes = 0;      // Of its own, for workspaces.
  std::size_t bytes_per_index = 0;  // Of its own, while it scans or groups.
};

template <class D>
concept DeviceMemory = requires(D& device, std::size_t count, std::span<float> host, float* there, std::byte* bytes) {
  { D::costs } -> std::convertible_to<DeviceCosts>;
  { device.template allocate<float>(count) } -> std::same_as<Buffer<float>>;  // Zeroed.
  { device.allocate_staging(count) } -> std::same_as<Buffer<std::byte>>;      // Host memory, quick to upload from.
  { device.limit() } -> std::same_as<std::size_t>;
  { device.available() } -> std::same_as<std::size_t>;
  { device.peak_bytes() } -> std::same_as<std::size_t>;
  device.upload(std::span<const float>{host}, there);  // `host` must stay as it is until the stream gets there.
  device.download(there, host);                        // Waits for the stream.
  device.queue_download(there, host);                  // Does not wait. `host` is filled once the stream gets there.
  device.copy(bytes, count, bytes);
};

template <class D>
concept DeviceStreams = requires(D& device, typename D::Event& event) {
  { device.fork() } -> std::same_as<D>;     // Another stream on the same memory.
  { device.beside() } -> std::same_as<D&>;  // A fork that it keeps, for copies and other work that may overlap its own.
  device.record(event);
  device.wait(event);         // Holds back this stream, not the host.
  device.synchronize(event);  // Holds back the host.
  device.synchronize();
};

template <class D, class T = typename D::Scalar>
concept DevicePrimitives = requires(D& device, std::size_t count, std::uint32_t* indices, Matrix<const T> in,
                                    Matrix<T> out, T* scratch, std::span<const Product<T>> terms) {
  device.for_each(count, SomeFunctor{});
  device.for_each(count, count, SomeFunctor{});
  device.for_each_row(count, SomeFunctor{});
  device.for_each_entry(indices, count, count, SomeFunctor{});
  device.count(Work{});
  device.exclusive_scan(indices, count);
  device.group(indices, count, count, indices, indices);
  device.multiply(terms, out, true, NoEpilogue{});
  { device.has_bfloat16() } -> std::same_as<bool>;
  device.allow_bfloat16(true);
  device.add_outer_products(in, in, out, scratch);
  device.multiply_groups(RowGroups{}, in, GroupMaps<const T>{}, out, GroupMode{});
  device.add_group_outer_products(RowGroups{}, in, in, GroupMaps<T>{}, scratch);
  device.add_rows(in, scratch, scratch);
  device.gather(in, indices, out);
  device.aggregate(SparseRows<T>{}, in, AggregateTarget<T>{});
};

/// Stands in for a device or an arena to learn what a set of buffers would cost, by the code that allocates them.
struct Tally {
  std::size_t bytes = 0;

  template <class T>
  Buffer<T> allocate(std::size_t count) {
    bytes += Arena::charge(count * sizeof(T));
    return {};
  }
};

/// What an `Owner{allocator, arguments...}` allocates.
template <class Owner, class... Arguments>
std::size_t bytes_of(const Arguments&... arguments) {
  Tally tally;
  [[maybe_unused]] const Owner owner{tally, arguments...};
  return tally.bytes;
}

}  // namespace detail

/// device/cpu.hpp documents each primitive.
template <class D>
concept Device = std::constructible_from<D, detail::Context&, detail::DeviceOptions> && detail::DeviceMemory<D> &&
                 detail::DeviceStreams<D> && detail::DevicePrimitives<D>;

}  // namespace capsule
