// Weights in Hugging Face's safetensors format: the length of a JSON header, the header, and the tensors end to end.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/report/notes.hpp>
#include <capsule/storage/draft.hpp>
#include <capsule/storage/file.hpp>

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

struct NamedVector {
  std::string name;
  std::span<const float> values;
};

/// `read(piece, offset)` fills a piece with the weights from that number on. The `others` follow them.
inline void write_safetensors(const fs::path& path, const Program& recording,
                              const std::function<void(std::span<float>, std::size_t)>& read,
                              std::span<const NamedVector> others, const Notes& metadata) {
  std::vector<Parameter> parameters = recording.parameters;
  const std::size_t count = recording.parameter_count();
  for (std::size_t offset = count; const auto& [name, values] : others) {
    parameters.push_back({.name = name,
                          .offset = std::exchange(offset, offset + values.size()),
                          .rows = 1,
                          .columns = values.size(),
                          .shape = {values.size()}});
  }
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

  const Draft draft{path};
  const File file = File::create(draft.path());
  std::uint64_t written = 0;
  const auto append = [&](const auto& values) {
    const auto bytes = std::as_bytes(std::span{values});
    file.write(std::exchange(written, written + bytes.size()), bytes);
  };
  append(std::array<std::uint64_t, 1>{header.size()});
  append(header);
  std::vector<float> piece;
  for (std::size_t done = 0; done < count; done += piece.size()) {
    piece.resize(std::min(saved_piece_bytes / sizeof(float), count - done));
    read(piece, done);
    append(piece);
  }
  for (const NamedVector& other : others) append(other.values);
  draft.publish();
}

}  // namespace capsule::detail
