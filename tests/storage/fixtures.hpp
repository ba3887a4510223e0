// What the tests of storage/ share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/core/random.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

#include "support/scratch_folder.hpp"

namespace capsule::test {

using Bytes = std::vector<std::byte>;

inline Bytes random_bytes(std::size_t size, std::uint64_t seed = 0) {
  const detail::Random random{seed, detail::Purpose::weights};
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(random[i].below(256));
  return bytes;
}

inline void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  detail::File::create(path).write(0, bytes);
}

inline Bytes read_file(const std::filesystem::path& path) {
  Bytes bytes(std::filesystem::file_size(path));
  detail::File::open(path).read(0, bytes);
  return bytes;
}

inline void flip_byte(const std::filesystem::path& path, std::size_t position) {
  Bytes bytes = read_file(path);
  bytes.at(position) ^= std::byte{1};
  write_file(path, bytes);
}

/// A context of one thread, with a folder of its own.
struct Workspace {
  ScratchFolder folder;
  std::vector<std::string> notices;
  std::stop_source stop;
  detail::Context context{
      detail::Budget{32_MiB, false},
      1,
      {.log = [this](std::string_view said) { notices.emplace_back(said); }, .stop = stop.get_token()}};

  Workspace() { context.scratch = folder.path(); }
};

}  // namespace capsule::test
