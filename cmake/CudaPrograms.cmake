# If nvcc is there, enables it and defines capsule_cuda_settings, for capsule's own .cu files.

if(NOT CAPSULE_BUILD_CUDA OR CAPSULE_SANITIZE OR NOT TARGET capsule::cuda)
  return()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit REQUIRED)
  if(NOT CUDAToolkit_NVCC_EXECUTABLE OR CUDAToolkit_VERSION VERSION_LESS 12)
    message(STATUS "The GPU programs need nvcc 12 or later. They are left out.")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}" CACHE FILEPATH "nvcc")
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75 90-real CACHE STRING "The GPUs to compile for")
endif()
enable_language(CUDA)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
if(CAPSULE_QUICK)
  # The same two GPUs, from one pass of the front end.
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(CMAKE_CUDA_FLAGS_RELEASE "-Xcompiler=-Og -arch=compute_75 -code=compute_75,sm_75,sm_90")
endif()

add_library(capsule_cuda_settings INTERFACE)
target_link_libraries(capsule_cuda_settings INTERFACE capsule::cuda)
# Behind nvcc, GCC finds an overflow in fmt that is not one.
set(warnings -Xcompiler=-Wall,-Wextra,-Wno-stringop-overflow $<$<BOOL:${CAPSULE_WERROR}>:-Werror=all-warnings>)
target_compile_options(capsule_cuda_settings INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:${warnings}>")
