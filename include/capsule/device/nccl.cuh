// A Communicator whose gradients go from GPU to GPU, by NCCL. Include this in a .cu file, and link capsule::cuda.
//
//   cudaSetDevice(own_gpu);
//   OutOfCoreTrainer<MyModel, Capsules<>, Cuda> trainer{graph, model, {.communicator = Nccl{Mpi{}}}};
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <thread>
#include <utility>

#include <cuda_runtime.h>
#include <fmt/core.h>
#include <nccl.h>

#include <capsule/core/communicator.hpp>
#include <capsule/core/error.hpp>
#include <capsule/device/cuda/cuda_driver.cuh>
#include <capsule/device/cuda/shared_library.hpp>

namespace capsule {
namespace detail {

class NcclLibrary {
  SharedLibrary library_{"NCCL", fmt::format("libnccl.so.{}", NCCL_MAJOR)};  // First: the functions are found in it.

 public:
  /// Throws if it is not installed.
  static const NcclLibrary& get() {
    static const NcclLibrary library;
    return library;
  }

  void check(ncclResult_t status, std::string_view call) const {
    if (status == ncclSuccess) return;
    throw Error{fmt::format("{} failed: {}", call, describe.function(status)),
                "give each rank a GPU of its own, or sum through the host, with `Mpi`"};
  }

  template <class Function, class... Arguments>
  void call(Symbol<Function> symbol, Arguments... arguments) const {
    check(symbol.function(arguments...), symbol.name);
  }

  Symbol<decltype(ncclGetErrorString)> describe = library_.find(describe, "ncclGetErrorString");
  Symbol<decltype(ncclGetUniqueId)> make_id = library_.find(make_id, "ncclGetUniqueId");
  Symbol<decltype(ncclCommInitRank)> join = library_.find(join, "ncclCommInitRank");
  Symbol<decltype(ncclCommAbort)> leave = library_.find(leave, "ncclCommAbort");
  Symbol<decltype(ncclCommGetAsyncError)> find_error = library_.find(find_error, "ncclCommGetAsyncError");
  Symbol<decltype(ncclAllReduce)> all_reduce = library_.find(all_reduce, "ncclAllReduce");
};

}  // namespace detail

/// It takes the GPU that is current, which no other rank may have. `Host` carries all that is not on a GPU.
template <Communicator Host>
class Nccl {
 public:
  explicit Nccl(Host host) : host_{std::move(host)}, link_{std::make_shared<Link>()} {
    ncclUniqueId id{};
    if (rank() == 0) library().call(library().make_id, &id);
    broadcast(std::as_writable_bytes(std::span{&id, 1}), 0);
    meet();
    ncclComm_t joined = nullptr;
    library().call(library().join, &joined, static_cast<int>(size()), id, static_cast<int>(rank()));
    link_->group = {joined, library().leave.function};
  }

  [[nodiscard]] std::size_t rank() const { return host_.rank(); }
  [[nodiscard]] std::size_t size() const { return host_.size(); }
  void sum(std::span<float> values) const { host_.sum(values); }
  void sum(std::span<double> values) const { host_.sum(values); }
  void broadcast(std::span<std::byte> bytes, std::size_t from) const { host_.broadcast(bytes, from); }
  void fail(std::string_view cause) const { host_.fail(cause); }

  void sum_on_gpu(std::span<float> values) const {
    meet();
    const cudaStream_t stream = link_->stream.handle();
    library().call(library().all_reduce, values.data(), values.data(), values.size(), ncclFloat32, ncclSum,
                   link_->group.get(), stream);
    // A broken network is reported only to one who asks.
    for (ncclResult_t status = ncclSuccess; cudaStreamQuery(stream) == cudaErrorNotReady; std::this_thread::yield()) {
      library().call(library().find_error, link_->group.get(), &status);
      library().check(status, "ncclAllReduce");
    }
    link_->stream.synchronize();
  }

 private:
  struct Link {
    detail::CudaDriver driver;
    detail::CudaDriver::Stream stream{driver, detail::Priority::high};
    std::shared_ptr<ncclComm> group;
  };

  static const detail::NcclLibrary& library() { return detail::NcclLibrary::get(); }

  // NCCL would wait for ever for a rank that has failed. The host's sum throws instead.
  void meet() const {
    std::array<double, 1> nothing{};
    host_.sum(std::span<double>{nothing});
  }

  Host host_;
  std::shared_ptr<Link> link_;
};

}  // namespace capsule
