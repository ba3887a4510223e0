// cuBLAS, loaded on demand.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>

#include <cublas_v2.h>
#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/device/cuda/driver.hpp>
#include <capsule/device/cuda/shared_library.hpp>

namespace capsule::detail {

class CublasLibrary {
  // First, because the functions are found in it.
  SharedLibrary library_{"cuBLAS", fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR)};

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
                "check that the GPU has memory free, or use `Cpu`"};
  }

  Symbol<decltype(cublasGetStatusString)> describe = library_.find(describe, "cublasGetStatusString");
  Symbol<decltype(cublasCreate_v2)> create = library_.find(create, "cublasCreate_v2");
  Symbol<decltype(cublasDestroy_v2)> destroy = library_.find(destroy, "cublasDestroy_v2");
  Symbol<decltype(cublasSetStream_v2)> set_stream = library_.find(set_stream, "cublasSetStream_v2");
  Symbol<decltype(cublasSetWorkspace_v2)> set_workspace = library_.find(set_workspace, "cublasSetWorkspace_v2");
  Symbol<decltype(cublasSetMathMode)> set_math_mode = library_.find(set_math_mode, "cublasSetMathMode");
  Symbol<decltype(cublasSgemm_v2)> sgemm = library_.find(sgemm, "cublasSgemm_v2");

  // The header overloads its name, so decltype cannot tell its type.
  using GemmEx = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void*,
                                const void*, cudaDataType, int, const void*, cudaDataType, int, const void*, void*,
                                cudaDataType, int, cublasComputeType_t, cublasGemmAlgo_t);
  static_assert(std::is_pointer_v<decltype(static_cast<GemmEx*>(cublasGemmEx))>);
  Symbol<GemmEx> gemm_ex = library_.find(gemm_ex, "cublasGemmEx");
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
    if (call.bfloat16) {
      return library_->call(library_->gemm_ex, handle_.get(), operation(call.transpose_a), operation(call.transpose_b),
                            call.m, call.n, call.k, &alpha, call.a, CUDA_R_32F, call.lda, call.b, CUDA_R_32F, call.ldb,
                            &call.beta, call.c, CUDA_R_32F, call.ldc, CUBLAS_COMPUTE_32F_FAST_16BF,
                            CUBLAS_GEMM_DEFAULT);
    }
    library_->call(library_->sgemm, handle_.get(), operation(call.transpose_a), operation(call.transpose_b), call.m,
                   call.n, call.k, &alpha, call.a, call.lda, call.b, call.ldb, &call.beta, call.c, call.ldc);
  }

 private:
  const CublasLibrary* library_ = &CublasLibrary::get();
  std::shared_ptr<std::remove_pointer_t<cublasHandle_t>> handle_;
};

}  // namespace capsule::detail
