// XXH3, the hash behind checksums, fingerprints and cache keys.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include <xxhash.h>

namespace capsule::detail {

inline std::uint64_t hash(std::span<const std::byte> bytes, std::uint64_t seed = 0) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

inline std::uint64_t hash(std::string_view text) { return hash(std::as_bytes(std::span{text})); }

}  // namespace capsule::detail
