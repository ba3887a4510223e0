// Weights in Hugging Face's safetensors format: the length of a JSON header, the header, and the tensors end to end.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <fmt/core.h>

#include <capsule/core/sizes.hpp>
#include <capsule/nn/program.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/train/checkpoint.hpp>

namespace capsule::detail {

inline std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) {
    const bool plain = static_cast<unsigned char>(letter) >= ' ' && letter != '"' && letter != '\\';
    plain ? quoted += letter : quoted += fmt::format("\\u{:04x}", static_cast<unsigned char>(letter));
  }
  return quoted + '"';
}

template <class T>
std::string json_list(std::span<const T> numbers) {
  std::string list;
  for (const T number : numbers) list += fmt::format("{}{}", list.empty() ? "" : ",", number);
  return "[" + list + "]";
}

inline void write_safetensors(const fs::path& path, std::span<const Parameter> parameters,
                              std::span<const float> weights, const Notes& metadata) {
  std::string header = R"({"__metadata__":{"format":"pt")";
  for (const auto& [key, text] : metadata) header += fmt::format(",{}:{}", json_string(key), json_string(text));
  header += "}";
  for (const Parameter& parameter : parameters) {
    header += fmt::format(R"(,{}:{{"dtype":"F32","shape":{},"data_offsets":[{},{}]}})", json_string(parameter.name),
                          json_list<std::size_t>(parameter.shape), parameter.offset * sizeof(float),
                          (parameter.offset + parameter.size()) * sizeof(float));
  }
  header += "}";
  header.resize(round_up(header.size(), 8), ' ');
  const std::array<std::uint64_t, 1> length{header.size()};
  write_whole_file(path, {std::as_bytes(std::span{length}), std::as_bytes(std::span{header}), std::as_bytes(weights)});
}

}  // namespace capsule::detail
