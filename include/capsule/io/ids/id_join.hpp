// Looks ids up among any number of others, in a fixed amount of memory: a Grace hash join (Kitsuregawa, Tanaka and
// Moto-Oka, 1983) that keeps the order of the questions.
//
// If the known ids do not fit one table, both lists are dealt into parts by hash, and each part is joined alone. A
// byte for each question says which part it went to, so the answers are collected in order by reading all parts side
// by side. Every read and write is sequential.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline constexpr NodeId no_node = ~NodeId{0};

/// Open addressing, at most two thirds full.
class IdTable {
 public:
  struct Full {};

  /// With room for all of `list`, or for as much as `memory` holds.
  IdTable(const Arena& arena, const IdList& list, std::size_t memory) {
    const auto wanted = static_cast<double>(bytes_for(list));
    const double share = std::min({1.0, static_cast<double>(memory) / wanted, 0x1p32 / wanted});
    const auto part = [&](std::uint64_t whole) { return static_cast<std::size_t>(share * static_cast<double>(whole)); };
    slots_ = arena.allocate<Slot>(part(list.size) * 3 / 2 + 2);
    texts_ = arena.allocate<char>(part(list.text_bytes()) + Id::longest);
    room_ = part(list.size);
  }

  static std::uint64_t bytes_for(const IdList& list) {
    return list.size * 3 / 2 * sizeof(Slot) + list.text_bytes() + 1;
  }

  void prefetch(std::span<const Id> ids) const {
    for (const Id& id : ids) __builtin_prefetch(&slots_[home(id)]);
  }

  [[nodiscard]] NodeId find(const Id& id) const { return slot_of(id).node_plus_one - 1; }

  /// Returns the node that the id already has, or no_node if it is new.
  NodeId insert(const Id& id, NodeId node) {
    Slot& slot = slot_of(id);
    if (slot.node_plus_one != 0) return slot.node_plus_one - 1;
    if (room_-- == 0 || used_ + id.text.size() > texts_.size()) throw Full{};
    slot = {id.word, node + 1, static_cast<std::uint32_t>(used_)};
    std::ranges::copy(id.text, texts_.data() + used_);
    used_ += id.text.size();
    return no_node;
  }

 private:
  struct Slot {
    std::uint64_t word;
    NodeId node_plus_one;  // Zero: the slot is free.
    std::uint32_t text;
  };

  [[nodiscard]] std::size_t home(const Id& id) const {
    return Random{}[id.word].below(static_cast<std::uint32_t>(slots_.size()));
  }

  [[nodiscard]] Slot& slot_of(const Id& id) const {
    for (std::size_t at = home(id);; at = at + 1 == slots_.size() ? 0 : at + 1) {
      Slot& slot = slots_[at];
      if (slot.node_plus_one == 0) return slot;
      if (slot.word == id.word && (id.is_number() || id.text == std::string_view{&texts_[slot.text], id.text.size()}))
        return slot;
    }
  }

  Buffer<Slot> slots_;
  Buffer<char> texts_;
  std::size_t room_ = 0;
  std::size_t used_ = 0;
};

class IdJoin {
 public:
  /// A NodeId for each id of `asked`: its place in `known`, or no_node.
  static Extent find(const IdList& known, const IdList& asked, Context& context) {
    return IdJoin{context, false}.join({known, {}, asked}, 0);
  }

  /// A NodeId for each id of the list, which is no_node where the id comes for the first time.
  static Extent mark_first(const IdList& list, Context& context) {
    return IdJoin{context, true}.join({{}, {}, list}, 0);
  }

 private:
  struct Part {
    IdList known;
    Extent nodes;  // Of the known ids. Empty: they count from 0.
    IdList asked;
  };

  IdJoin(Context& context, bool learns) : context_{&context}, learns_{learns} {}

  [[nodiscard]] std::size_t memory() const {
    return minus_or_zero(context_->arena.available(), 3 * context_->stream_bytes() + 4 * page_bytes);
  }

  Extent join(const Part& whole, std::uint64_t depth) const {
    if (IdTable::bytes_for(whole.known) <= memory()) {
      try {
        return join_in_memory(whole);
      } catch (const IdTable::Full&) {  // NOLINT(bugprone-empty-catch): only trying tells how many ids are distinct.
      }
    }
    if (depth == 16)
      throw Error{"the ids do not fit the memory budget, however they are divided", "raise `ImportOptions::memory`"};
    const IdList& held = learns_ ? whole.asked : whole.known;
    const std::size_t count = std::clamp<std::size_t>(2 * IdTable::bytes_for(held) / (memory() + 1), 2, 32);
    std::vector<Part> parts(count);
    const Extent route = deal(whole, depth, parts);
    std::vector<Extent> answers;
    answers.reserve(count);
    for (Part& part : parts) answers.push_back(join(std::exchange(part, {}), depth + 1));

    std::deque<Scanner> readers;
    const std::size_t buffer_bytes = std::min(memory() / count, context_->stream_bytes());
    for (const Extent& part : answers) readers.emplace_back(part, buffer_bytes);
    Appender out{PagedFile::scratch(*context_)};
    for (Scanner turns{route}; !turns.done();) out.push(readers[turns.read<std::uint8_t>()].read<NodeId>());
    return out.finish();
  }

  template <class Visit>
  static void for_each_known(const Part& part, const IdTable* table, const Visit& visit) {
    std::optional<Scanner> nodes;
    if (part.nodes.bytes != 0) nodes.emplace(part.nodes);
    NodeId counted = 0;
    for_each_batch(part.known, [&](std::span<const Id> ids) {
      if (table != nullptr) table->prefetch(ids);
      for (const Id& id : ids) visit(id, nodes ? nodes->read<NodeId>() : counted++);
    });
  }

  [[nodiscard]] Extent join_in_memory(const Part& part) const {
    IdTable table{context_->arena, learns_ ? part.asked : part.known, memory()};
    for_each_known(part, &table, [&](const Id& id, NodeId node) { table.insert(id, node); });
    Appender out{PagedFile::scratch(*context_)};
    for_each_batch(part.asked, [&](std::span<const Id> ids) {
      table.prefetch(ids);
      for (const Id& id : ids) out.push(learns_ ? table.insert(id, 0) : table.find(id));
      if (out.position() % 1_MiB == 0)
        context_->report({"matching ids", "ids", out.position() / sizeof(NodeId), part.asked.size});
    });
    return out.finish();
  }

  /// Returns the route: the part of each question.
  Extent deal(const Part& whole, std::uint64_t depth, std::span<Part> parts) const {
    const std::size_t buffer_bytes = std::min(memory() / parts.size() / 2, context_->stream_bytes());
    std::deque<Appender> ids;
    std::deque<Appender> nodes;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      ids.emplace_back(PagedFile::scratch(*context_), 0, buffer_bytes);
      nodes.emplace_back(PagedFile::scratch(*context_), 0, buffer_bytes);
    }
    const auto send = [&, random = Random{depth, Purpose::partition}](const Id& id) {
      const auto part = static_cast<std::uint8_t>(random[id.word].below(static_cast<std::uint32_t>(parts.size())));
      id.append_to(ids[part]);
      return part;
    };
    for_each_known(whole, nullptr, [&](const Id& id, NodeId node) { nodes[send(id)].push(node); });
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].known.extent.bytes = ids[i].position();

    Appender route{PagedFile::scratch(*context_)};
    for_each_id(whole.asked, [&](const Id& id) {
      const std::uint8_t part = send(id);
      ++parts[part].asked.size;
      route.push(part);
    });
    for (std::size_t i = 0; i < parts.size(); ++i) {
      Part& part = parts[i];
      const Extent both = ids[i].finish();
      part.nodes = nodes[i].finish();
      part.known = {both.part(0, part.known.extent.bytes), part.nodes.bytes / sizeof(NodeId)};
      part.asked.extent = both.part(part.known.extent.bytes, both.bytes - part.known.extent.bytes);
    }
    return route.finish();
  }

  Context* context_;
  bool learns_;
};

/// The place of the first answer for which `holds`.
inline std::optional<std::uint64_t> first_answer(const Extent& answers, FunctionRef<bool(NodeId)> holds) {
  std::uint64_t place = 0;
  for (Scanner in{answers}; !in.done(); ++place) {
    if (holds(in.read<NodeId>())) return place;
  }
  return std::nullopt;
}

}  // namespace capsule::detail
