// The columns that a store may have. docs/formats.md gives their types.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace capsule {

enum class Split : std::uint8_t { train, val, test };

namespace detail {

/// What a column has a row for.
enum class Over : std::uint8_t { nodes, edges, graphs, steps, examples, store };

struct Column {
  std::string_view name;
  Over over;

  constexpr operator std::string_view() const { return name; }  // NOLINT(google-explicit-constructor)
  friend constexpr bool operator==(const Column&, const Column&) = default;
};

namespace stored {

inline constexpr Column offsets{"offsets", Over::nodes};
inline constexpr Column sources{"sources", Over::edges};
inline constexpr Column weights{"weights", Over::edges};
inline constexpr Column strengths{"strengths", Over::nodes};
inline constexpr Column graph_offsets{"graph_offsets", Over::graphs};
inline constexpr Column features{"features", Over::nodes};
inline constexpr Column feature_grid{"feature_grid", Over::store};
inline constexpr Column feature_moments{"feature_moments", Over::store};
inline constexpr Column encoding{"encoding", Over::store};
inline constexpr Column labels{"labels", Over::examples};
inline constexpr Column targets{"targets", Over::examples};
inline constexpr Column series{"series", Over::steps};
inline constexpr Column coordinates{"coordinates", Over::nodes};
inline constexpr Column origins{"origins", Over::nodes};
inline constexpr Column label_names{"label_names", Over::store};
inline constexpr Column label_names_ends{"label_names_ends", Over::store};
inline constexpr Column ids{"ids", Over::examples};
inline constexpr Column ids_ends{"ids_ends", Over::examples};
inline constexpr Column train{"train", Over::examples};
inline constexpr Column val{"val", Over::examples};
inline constexpr Column test{"test", Over::examples};

constexpr Column split(Split which) { return which == Split::train ? train : which == Split::val ? val : test; }

/// Only an overlay has these: a split's held-out edges, as a target and a source for each, in order of target.
constexpr Column pairs(Split which) { return {which == Split::val ? "val_pairs" : "test_pairs", Over::store}; }

}  // namespace stored
}  // namespace detail
}  // namespace capsule
