// One of NVIDIA's libraries, loaded on demand: merely linking cuBLAS costs every run 150 MiB of resident memory.
#pragma once

#include <string>
#include <string_view>

#include <dlfcn.h>
#include <fmt/core.h>

#include <capsule/core/error.hpp>

namespace capsule::detail {

template <class Function>
struct Symbol {
  const char* name;
  Function* function;
};

/// It stays loaded, as a linked library would.
class SharedLibrary {
 public:
  SharedLibrary(std::string_view product, const std::string& file) : product_{product} {
    std::string cause;
    for (const std::string& path : {file, "/usr/local/cuda/lib64/" + file}) {
      handle_ = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      if (cause.empty()) cause = ::dlerror();
    }
    throw Error{fmt::format("{} cannot be loaded ({})", file, cause),
                fmt::format("install {}, or add its folder to LD_LIBRARY_PATH", product)};
  }

  template <class Function>
  Symbol<Function> find(Symbol<Function>& /*for_its_type*/, const char* name) const {
    if (void* const address = ::dlsym(handle_, name)) return {name, reinterpret_cast<Function*>(address)};
    throw Error{fmt::format("the installed {} has no {}", product_, name), "install the one for this CUDA Toolkit"};
  }

 private:
  std::string_view product_;
  void* handle_ = nullptr;
};

}  // namespace capsule::detail
