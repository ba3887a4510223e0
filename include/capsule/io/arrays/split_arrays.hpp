// Splits as people save them: lists of ids, masks, tables of several masks, or one code for each node.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/arrays/array_set.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/npy_reader.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/import/splits.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>

namespace capsule::detail {

class SplitArrays {
 public:
  /// None: the importer draws them.
  SplitArrays() = default;

  /// The lists of ids, or else the masks, of a set. `index` picks from tables of masks.
  SplitArrays(const ArraySet& arrays, std::size_t nodes, std::size_t index)
      : name_{arrays.path().string()}, nodes_{nodes} {
    add(Split::train, arrays, {"train"}, index);
    add(Split::val, arrays, {"val", "valid", "validation", "dev"}, index);
    add(Split::test, arrays, {"test"}, index);
  }

  /// `train_code` and the next two are train, val and test; a lower code is none.
  SplitArrays(Array codes, std::size_t nodes, std::int64_t train_code = 0)
      : name_{codes.name()}, nodes_{nodes}, train_code_{train_code} {
    if (!codes.is_vector() || codes.size != nodes) {
      throw codes.wrong_shape(fmt::format("({}), and {}", nodes, codes_remedy()));
    }
    if (codes.kind == 'b') throw Error{fmt::format("{} is a mask, not codes", name_), codes_remedy()};
    parts_.push_back({.array = std::move(codes), .form = Form::codes});
  }

  /// One split's list of ids, or its mask.
  SplitArrays(Array members, std::size_t nodes, Split split) : name_{members.name()}, nodes_{nodes} {
    add_members(split, std::move(members), 0);
  }

  [[nodiscard]] bool empty() const { return parts_.empty(); }
  [[nodiscard]] const std::string& name() const { return name_; }

  /// Of the arrays that it reads.
  [[nodiscard]] std::vector<fs::path> places() const {
    std::vector<fs::path> found(parts_.size());
    std::ranges::transform(parts_, found.begin(), [](const Part& part) { return part.array.entry.place(); });
    return found;
  }

  /// Refuses an index that picked nothing, since the user expected another split than the one that is there.
  void check_index_used(std::size_t index) const {
    require(index == 0 || has_table_,
            fmt::format("`ImportOptions::split_index` is {}, but the source has no table of splits", index),
            "leave it out");
  }

  /// Where nodes are called by their numbers, ids and places are the same.
  [[nodiscard]] SplitPart by_number() const {
    return {name_, [*this](const SplitSink& sink, Context& context) { read(sink, sink, context); }};
  }

  /// Lists go to `ids` as the user wrote them. Masks and codes have no ids: `places` gets the nodes' positions in them.
  void read(const SplitSink& ids, const SplitSink& places, Context& context) const {
    for (const Part& part : parts_) {
      (part.form == Form::ids ? ids : places)(part.split, {});  // A split that is given empty is still given.
      if (part.form == Form::ids) {
        ArrayReader<std::int64_t>{part.array, context}.for_each_chunk([&](auto chunk) { ids(part.split, chunk); });
      } else {
        read_node_by_node(part, places, context);
      }
    }
  }

 private:
  using Names = std::initializer_list<std::string_view>;
  enum class Form : std::uint8_t { ids, mask, codes };

  struct Part {
    Array array;
    Form form = Form::ids;
    Split split = Split::train;
    std::uint64_t first = 0;  // Node v's element is at first + v * stride.
    std::uint64_t stride = 1;
  };

  [[nodiscard]] std::string codes_remedy() const {
    return fmt::format("give each node {} (train), {} (val), {} (test) or {} (none)", train_code_, train_code_ + 1,
                       train_code_ + 2, train_code_ - 1);
  }

  void add(Split split, const ArraySet& arrays, Names words, std::size_t index) {
    const auto find = [&](Names patterns) -> std::optional<Array> {
      for (const std::string_view pattern : patterns) {
        for (const std::string_view word : words) {
          if (auto array = arrays.find({fmt::format(fmt::runtime(pattern), word)})) return array;
        }
      }
      return std::nullopt;
    };
    auto ids = find({"{}_idx", "idx_{}", "{}_index", "{}_indices", "{}_ids", "{}_id", "{}_nodes", "{}_nid", "{}_nids"});
    if (!ids) {
      if (auto mask = find({"{}_mask", "{}_masks", "mask_{}"})) return add_mask(split, std::move(*mask), index);
      ids = find({"{}"});
      if (!ids) return;
      // The bare word may be either, and no one split lists all the nodes.
      if (ids->size >= nodes_) return add_mask(split, std::move(*ids), index);
    }
    add_members(split, std::move(*ids), index);
  }

  void add_members(Split split, Array ids, std::size_t index) {
    if (ids.kind == 'b') return add_mask(split, std::move(ids), index);  // NumPy indexes by either.
    if (!ids.is_vector()) throw ids.wrong_shape("a list of node ids");
    parts_.push_back({std::move(ids), Form::ids, split});
  }

  void add_mask(Split split, Array mask, std::size_t index) {
    Part part{std::move(mask), Form::mask, split};
    const Array& array = part.array;
    if (!array.is_vector() || array.size != nodes_) {
      if (array.shape.size() != 2 || std::ranges::count(array.shape, nodes_) == 0) {
        throw array.wrong_shape(fmt::format("({0}), a flag for each node, or (splits, {0})", nodes_));
      }
      const bool split_is_row = array.shape.back() == nodes_;
      const std::uint64_t splits = split_is_row ? array.shape.front() : array.shape.back();
      require(index < splits,
              fmt::format("`ImportOptions::split_index` is {}, but {} holds {} splits", index, array.name(), splits),
              "count them from 0");
      const bool contiguous = split_is_row != array.fortran_order;
      part.first = contiguous ? index * nodes_ : index;
      part.stride = contiguous ? 1 : splits;
      has_table_ = true;
    }
    parts_.push_back(std::move(part));
  }

  [[nodiscard]] std::optional<Split> split_of(const Part& part, std::int64_t value, std::int64_t node) const {
    if (part.form == Form::mask) {
      if (value == 0) return std::nullopt;
      if (value == 1) return part.split;
    } else {
      if (value < train_code_) return std::nullopt;
      if (value < train_code_ + std::ssize(every_split)) return static_cast<Split>(value - train_code_);
    }
    throw Error{fmt::format("{}: node {} has the value {}", part.array.name(), node, value),
                part.form == Form::mask ? "a mask holds only 0 and 1; name a list of ids *_idx" : codes_remedy()};
  }

  void read_node_by_node(const Part& part, const SplitSink& sink, Context& context) const {
    ArrayReader<std::int64_t> reader{part.array, context, part.first, (nodes_ - 1) * part.stride + 1};
    if (part.form == Form::codes) reader.read_nan_as(train_code_ - 1);
    std::int64_t node = 0;
    std::uint64_t at = 0;
    reader.for_each_chunk([&, this](std::span<const std::int64_t> values) {
      for (; at < values.size(); at += part.stride, ++node) {
        if (const auto split = split_of(part, values[at], node)) sink(*split, {&node, 1});
      }
      at -= values.size();
    });
  }

  std::string name_;
  std::size_t nodes_ = 0;
  std::int64_t train_code_ = 0;
  std::vector<Part> parts_;
  bool has_table_ = false;
};

}  // namespace capsule::detail
