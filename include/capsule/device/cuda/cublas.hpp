// cuBLAS, loaded on demand: merely linking it costs every run 150 MiB of resident memory.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

#include <cublas_v2.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/device/cuda/driver.hpp>

namespace capsule::detail {

class CublasLibrary {
  // First, because the functions are found in it. It stays loaded, as a linked library would.
  void* library_ = open();

  template <class Function>
  struct Symbol {
    const char* name;
    Function* function;
  };

 public:
  /// Throws if it is not installed.
  static const CublasLibrary& get() {
    static const CublasLibrary library;
    return library;
  }

  template <class Function, class... Arguments>
  void call(Symbol<Function> symbol, Arguments... arguments) const {
    const cublasStatus_t status = symbol.function(arguments...);
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw Error{fmt::format("{} failed: {}", symbol.name, describe.function(status)),
                "check that the GPU has memory free, or use --device cpu"};
  }

  Symbol<decltype(cublasGetStatusString)> describe = find(describe, "cublasGetStatusString");
  Symbol<decltype(cublasCreate_v2)> create = find(create, "cublasCreate_v2");
  Symbol<decltype(cublasDestroy_v2)> destroy = find(destroy, "cublasDestroy_v2");
  Symbol<decltype(cublasSetStream_v2)> set_stream = find(set_stream, "cublasSetStream_v2");
  Symbol<decltype(cublasSetWorkspace_v2)> set_workspace = find(set_workspace, "cublasSetWorkspace_v2");
  Symbol<decltype(cublasSetMathMode)> set_math_mode = find(set_math_mode, "cublasSetMathMode");
  Symbol<decltype(cublasSgemm_v2)> sgemm = find(sgemm, "cublasSgemm_v2");

 private:
  static void* open() {
    const std::string name = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
    std::string cause;
    for (const std::string& path : {name, "/usr/local/cuda/lib64/" + name}) {
      if (void* const library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
      if (cause.empty()) cause = ::dlerror();
    }
    throw Error{fmt::format("{} cannot be loaded ({})", name, cause),
                "install cuBLAS, or add its folder to LD_LIBRARY_PATH"};
  }

  template <class Function>
  Symbol<Function> find(Symbol<Function>& /*for_its_type*/, const char* name) const {
    if (void* const address = ::dlsym(library_, name)) return {name, reinterpret_cast<Function*>(address)};
    throw Error{fmt::format("the installed cuBLAS has no {}", name), "install the one of this CUDA Toolkit"};
  }
};

/// A handle for one stream. With a workspace of its own, its results repeat bit for bit.
class Cublas {
 public:
  Cublas(cudaStream_t stream, void* workspace, std::size_t workspace_bytes, bool tf32) {
    cublasHandle_t handle = nullptr;
    library_->call(library_->create, &handle);
    handle_ = {handle, library_->destroy.function};
    library_->call(library_->set_stream, handle, stream);  // It resets the workspace, so it comes first.
    library_->call(library_->set_workspace, handle, workspace, workspace_bytes);
    library_->call(library_->set_math_mode, handle, tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH);
  }

  void gemm(const GemmCall& call) const {
    const auto operation = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const float alpha = 1;
    library_->call(library_->sgemm, handle_.get(), operation(call.transpose_a), operation(call.transpose_b), call.m,
                   call.n, call.k, &alpha, call.a, call.lda, call.b, call.ldb, &call.beta, call.c, call.ldc);
  }

 private:
  const CublasLibrary* library_ = &CublasLibrary::get();
  std::shared_ptr<std::remove_pointer_t<cublasHandle_t>> handle_;
};

}  // namespace capsule::detail
