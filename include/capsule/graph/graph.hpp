// A graph on disk. Opening one reads only its manifest.
//
// The store keeps each node's incoming edges together, so that a message flows along (u, v) from u to v:
//
//   offsets    u8, nodes + 1    node v's neighbours are sources[offsets[v] .. offsets[v + 1])
//   sources    u4, edges        ascending within each node
//   features   f4, nodes x width
//   labels     i4, nodes        a class, or -1 for none
//   train, val, test    u4      ascending ids of labelled nodes; no node is in two
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <utility>

#include <capsule/storage/backend.hpp>
#include <capsule/storage/backends.hpp>
#include <capsule/storage/bundle.hpp>

namespace capsule {

using NodeId = std::uint32_t;

enum class Split : std::uint8_t { train, val, test };

namespace detail {

inline constexpr BundleKind store_kind{"store", 1, "import the graph again"};
inline constexpr std::int32_t unlabelled = -1;

constexpr std::string_view name_of(Split split) {
  return split == Split::train ? "train" : split == Split::val ? "val" : "test";
}

struct Store {
  Bundle bundle;
  AnyStorage storage;
};

}  // namespace detail

/// Cheap to copy.
class Graph {
 public:
  explicit Graph(detail::Store store) : store_{std::make_shared<const detail::Store>(std::move(store))} {}

  [[nodiscard]] std::size_t nodes() const { return bundle().column("offsets").rows - 1; }
  [[nodiscard]] std::size_t edges() const { return bundle().column("sources").rows; }  ///< Directed.
  [[nodiscard]] std::size_t feature_width() const { return bundle().column("features").width; }
  [[nodiscard]] std::size_t classes() const { return bundle().number<std::size_t>("classes"); }
  [[nodiscard]] std::size_t size(Split split) const { return bundle().column(detail::name_of(split)).rows; }
  [[nodiscard]] std::size_t bytes() const { return bundle().bytes(); }
  [[nodiscard]] const std::filesystem::path& path() const { return bundle().path(); }

  /// A hash of the contents: two imports of the same data have the same one.
  [[nodiscard]] std::uint64_t fingerprint() const { return bundle().fingerprint(); }

  /// For the library's own use.
  friend const detail::Store& store_of(const Graph& graph) { return *graph.store_; }

 private:
  [[nodiscard]] const detail::Bundle& bundle() const { return store_->bundle; }

  std::shared_ptr<const detail::Store> store_;
};

inline Graph open(const std::filesystem::path& path, AnyStorage storage = PreadStorage{}) {
  return Graph{{detail::Bundle{detail::plain_path(path), detail::store_kind}, std::move(storage)}};
}

namespace detail {

inline Extent open_column(const Graph& graph, std::string_view name, Context& context) {
  return store_of(graph).bundle.open(name, context);
}

}  // namespace detail
}  // namespace capsule
