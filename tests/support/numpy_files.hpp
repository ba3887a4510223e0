// Writes .npy and .npz files in the forms that NumPy does, so that tests need neither Python nor data files.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <zlib.h>

namespace capsule::test {

/// The contents of .npy files, by the name of their array.
using NumpyArrays = std::map<std::string, std::string>;

struct NpyForm {
  std::string type = "<i8";
  std::vector<std::size_t> shape{};  ///< Empty: a vector.
  bool fortran_order = false;
};

inline std::string little_endian(std::uint64_t number, std::size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

inline std::string npy_header(const NpyForm& form) {
  std::string sizes;
  for (const std::size_t size : form.shape) sizes += fmt::format("{},", size);
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}", form.type,
                                 form.fortran_order ? "True" : "False", sizes);
  text.resize(117, ' ');
  return std::string{"\x93NUMPY\1\0", 8} + little_endian(text.size() + 1, 2) + text + '\n';
}

/// For zero, and for numbers that are exact and normal in float16.
inline std::uint64_t float16_bits(double value) {
  if (value == 0) return 0;
  int exponent = 0;
  const double fraction = std::frexp(std::abs(value), &exponent);
  return static_cast<std::uint64_t>((value < 0 ? 0x8000 : 0) + (exponent + 13) * 1024 + fraction * 2048);
}

inline std::string npy_element(double value, std::string_view type) {
  const std::string_view kind = type.substr(1);
  const std::uint64_t bits = kind == "f8"   ? std::bit_cast<std::uint64_t>(value)
                             : kind == "f4" ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                             : kind == "f2" ? float16_bits(value)
                                            : static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
  std::string bytes = little_endian(bits, static_cast<std::size_t>(kind[1] - '0'));
  if (type.front() == '>') std::ranges::reverse(bytes);
  return bytes;
}

/// `values` are given row after row, whatever the order of the file.
template <class T = double>
std::string npy(const std::vector<T>& values, NpyForm form = {}) {
  if (form.shape.empty()) form.shape = {values.size()};
  const std::size_t rows = form.shape.front();
  std::string bytes = npy_header(form);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t at = form.fortran_order ? i % rows * (values.size() / rows) + i / rows : i;
    bytes += npy_element(static_cast<double>(values[at]), form.type);
  }
  return bytes;
}

inline std::filesystem::path save(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream{path, std::ios::binary} << bytes;
  return path;
}

inline std::string contents_of(const std::filesystem::path& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream{path, std::ios::binary}.read(bytes.data(), std::ssize(bytes));
  return bytes;
}

inline std::filesystem::path save_folder(const std::filesystem::path& folder, const NumpyArrays& arrays) {
  std::filesystem::remove_all(folder);
  std::filesystem::create_directories(folder);
  for (const auto& [name, bytes] : arrays) save(folder / (name + ".npy"), bytes);
  return folder;
}

inline std::string deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string wrapped(size, '\0');
  compress2(reinterpret_cast<Bytef*>(wrapped.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(),
            Z_BEST_SPEED);
  return wrapped.substr(2, size - 6);  // A zip has neither zlib's header nor its checksum.
}

inline std::string gzipped(const std::string& text) {
  const auto crc = crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size());
  return std::string{"\x1F\x8B\x08\0\0\0\0\0\0\3", 10} + deflated(text) + little_endian(crc, 4) +
         little_endian(text.size(), 4);
}

struct NpzForm {
  bool deflate = false;
  std::uint64_t hole_bytes = 0;  ///< Puts the members this far into a sparse file, and makes it ZIP64.
};

inline std::filesystem::path save_npz(const std::filesystem::path& path, const NumpyArrays& arrays, NpzForm form = {}) {
  const auto number = little_endian;
  const auto zeros = [](std::size_t count) { return std::string(count, '\0'); };
  const bool zip64 = form.hole_bytes != 0;
  const auto narrow = [&](std::uint64_t value) { return number(zip64 ? 0xFFFFFFFF : value, 4); };
  std::string members;
  std::string directory;
  for (const auto& [key, bytes] : arrays) {
    const std::string name = key + ".npy";
    const std::string data = form.deflate ? deflated(bytes) : bytes;
    const std::uint64_t offset = form.hole_bytes + members.size();
    const std::string extra = zip64 ? fmt::format("{}{}{}{}{}", number(1, 2), number(24, 2), number(bytes.size(), 8),
                                                  number(data.size(), 8), number(offset, 8))
                                    : "";
    const std::string common =
        fmt::format("{}{}{}{}{}{}{}{}", number(45, 4), number(form.deflate ? 8 : 0, 2), zeros(4),
                    number(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()), 4),
                    narrow(data.size()), narrow(bytes.size()), number(name.size(), 2), number(extra.size(), 2));
    members += fmt::format("PK\3\4{}{}{}{}", common, name, extra, data);
    directory += fmt::format("PK\1\2{}{}{}{}{}{}", number(45, 2), common, zeros(10), narrow(offset), name, extra);
  }

  const std::uint64_t start = form.hole_bytes + members.size();
  std::ofstream file{path, std::ios::binary};
  file << "PK\3\4";
  file.seekp(static_cast<std::streamoff>(form.hole_bytes));
  file << members << directory;
  if (zip64) {
    file << "PK\6\6" << number(44, 8) << zeros(12) << number(arrays.size(), 8) << number(arrays.size(), 8)
         << number(directory.size(), 8) << number(start, 8);
    file << "PK\6\7" << zeros(4) << number(start + directory.size(), 8) << number(1, 4);
  }
  file << "PK\5\6" << zeros(4) << number(arrays.size(), 2) << number(arrays.size(), 2) << narrow(directory.size())
       << narrow(start) << zeros(2);
  return path;
}

}  // namespace capsule::test
