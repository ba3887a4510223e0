// How every device deals out groups of rows whose sizes the host does not know.
//
// Each group is cut into chunks of one height. Those of group g are numbered from offsets[g] / height + g, which leaves
// room for all of them, and at most one number unused. So the host can count the numbers, a worker finds its chunk by
// one binary search, and no scan comes first.
#pragma once

#include <cstddef>
#include <cstdint>

#include <capsule/core/portable.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/views.hpp>

namespace capsule::detail {

/// Some rows of one group, in ascending order.
struct GroupChunk {
  std::uint32_t group;
  std::uint32_t place;  // Of its first row, in the order of all groups.
  std::uint32_t size;   // Zero for an unused number.
  bool is_first;
};

struct GroupChunks {
  RowGroups groups;
  std::uint32_t height;

  /// The rows that are in no group have chunks too.
  [[nodiscard]] std::size_t count() const { return groups.rows / height + groups.count + 1; }

  CAPSULE_HOST_DEVICE GroupChunk operator[](std::uint32_t number) const {
    const std::uint32_t group =
        first_where<std::uint32_t>(0, last(), [&, this](std::uint32_t g) { return first_number(g + 1) > number; });
    const std::uint32_t turn = number - first_number(group);
    const std::uint32_t end = groups.offsets[group + 1];
    const std::uint32_t place = smaller(groups.offsets[group] + turn * height, end);
    return {group, place, smaller(end - place, height), turn == 0};
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE bool is_in_none(GroupChunk chunk) const { return chunk.group == last(); }
  [[nodiscard]] CAPSULE_HOST_DEVICE const std::uint32_t* rows(GroupChunk chunk) const {
    return groups.order + chunk.place;
  }

  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t group_at(std::uint32_t place) const {
    return first_where<std::uint32_t>(0, last(), [&, this](std::uint32_t g) { return groups.offsets[g + 1] > place; });
  }

 private:
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t last() const { return static_cast<std::uint32_t>(groups.count); }
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t first_number(std::uint32_t group) const {
    return groups.offsets[group] / height + group;
  }
};

/// The gradients of the groups' maps, summed by chunks. A group's first chunk adds to the map itself, and each later
/// one writes a spare. Later chunks begin at least a height apart, so their places say which spare is whose, and the
/// number of spares does not depend on the groups.
///
/// As a functor of rows it is the second pass, which adds each group's spares to its map, in their order.
template <class T>
struct ChunkSums {
  static constexpr std::uint32_t piece = 32;  // Of a spare, for one team.

  struct Sum {
    Matrix<T> matrix;
    T* bias;
  };

  GroupChunks chunks;
  GroupMaps<T> maps;
  Matrix<T> spares;  // Each has a bias, and then a matrix.

  /// `room` holds `parts - 1` spares. There must be rows.
  ChunkSums(RowGroups groups, GroupMaps<T> gradients, std::size_t inputs, std::size_t parts, T* room)
      : chunks{groups, static_cast<std::uint32_t>(divide_up(groups.rows, parts))},
        maps{gradients},
        spares{room, parts - 1, (inputs + 1) * gradients.outputs} {}

  [[nodiscard]] CAPSULE_HOST_DEVICE Sum of(GroupChunk chunk) const {
    Sum sum{maps.matrix(chunk.group), maps.bias(chunk.group)};
    if (chunk.is_first) return sum;
    T* const spare = spares.row(chunk.place / chunks.height - 1);
    sum.matrix.data = spare + maps.outputs;
    return {sum.matrix, sum.bias == nullptr ? nullptr : spare};
  }

  [[nodiscard]] std::size_t teams() const { return spares.rows * pieces(); }

  template <class Team>
  CAPSULE_HOST_DEVICE void operator()(Team team, std::size_t index) const {
    const std::uint32_t first = static_cast<std::uint32_t>(index) / pieces();
    const std::uint32_t start = static_cast<std::uint32_t>(index) % pieces() * piece;
    const std::uint32_t group = chunks.group_at((first + 1) * chunks.height);
    const std::uint32_t* const offsets = chunks.groups.offsets + group;
    if (group == chunks.groups.count || offsets[0] / chunks.height != first) return;  // Not its group's first spare.
    const std::uint32_t count = (offsets[1] - offsets[0] - 1) / chunks.height;
    const std::size_t end = smaller<std::size_t>(start + piece, (maps.inputs(group) + 1) * maps.outputs);
    const std::size_t begin = larger<std::size_t>(start, maps.biases == nullptr ? maps.outputs : 0);
    for (std::size_t i = begin + team.lane(); i < end; i += Team::size) {
      T& total = i < maps.outputs ? maps.bias(group)[i] : maps.matrix(group).data[i - maps.outputs];
      T sum = total;
      CAPSULE_OVERLAP_LOADS
      for (std::uint32_t spare = first; spare < first + count; ++spare) sum += spares(spare, i);
      total = sum;
    }
  }

 private:
  [[nodiscard]] CAPSULE_HOST_DEVICE std::uint32_t pieces() const {
    return static_cast<std::uint32_t>(divide_up(spares.columns, piece));
  }
};

}  // namespace capsule::detail
