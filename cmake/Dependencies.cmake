# What each part of the library needs. The source tree and the installed package both read this file.

# Sets `targets` to what `part` links, and `missing` to a message if any is absent.
# A target that the parent project already has is used as it is.
function(capsule_find_dependencies part targets missing)
  # Each is: the name for find_package, its target, and the Debian package.
  set(needs_of_capsule
      "Threads Threads::Threads libc6-dev"
      "fmt fmt::fmt libfmt-dev"
      "xxHash xxHash::xxhash libxxhash-dev"
      "OpenBLAS OpenBLAS::OpenBLAS libopenblas-pthread-dev")
  set(needs_of_readers
      "LibArchive LibArchive::LibArchive libarchive-dev"
      "LibLZMA LibLZMA::LibLZMA liblzma-dev"
      "Zstd Zstd::Zstd libzstd-dev"
      "utf8proc utf8proc::utf8proc libutf8proc-dev"
      "ZLIB ZLIB::ZLIB zlib1g-dev"
      "nlohmann_json nlohmann_json::nlohmann_json nlohmann-json3-dev"
      "tomlplusplus tomlplusplus::tomlplusplus libtomlplusplus-dev")
  set(needs_of_parquet
      "Parquet Parquet::parquet_shared \"none, so set Parquet_ROOT to pyarrow's folder\"")
  set(needs_of_uring
      "liburing liburing::liburing liburing-dev")
  set(needs_of_metis
      "METIS METIS::METIS libmetis-dev")
  set(needs_of_mpi
      "MPI MPI::MPI_CXX libopenmpi-dev")
  set(needs_of_cuda
      "CUDAToolkit CUDA::cudart_static cuda-toolkit")

  list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/modules")
  set(capsule_linked "")
  set(capsule_absent "")
  foreach(need IN LISTS needs_of_${part})
    separate_arguments(need UNIX_COMMAND "${need}")
    list(POP_FRONT need capsule_package capsule_target capsule_debian)
    if(NOT TARGET ${capsule_target})
      find_package(${capsule_package} QUIET)
    endif()
    if(NOT TARGET ${capsule_target})
      string(APPEND capsule_absent "capsule::${part} needs ${capsule_package} (on Debian: ${capsule_debian}). ")
    endif()
    list(APPEND capsule_linked ${capsule_target})
  endforeach()
  set(${targets} "${capsule_linked}" PARENT_SCOPE)
  set(${missing} "${capsule_absent}" PARENT_SCOPE)
endfunction()
