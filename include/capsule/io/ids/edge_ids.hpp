// Edges whose ends are users' ids, from a table, an array or a matrix; and their way to the importer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/chunker.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/id_map.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/ids/node_types.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/text/rows.hpp>
#include <capsule/io/text/text_scan.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct EdgeIds {
  using Describe = std::function<RowFault(Id)>;

  std::string name;
  std::uint64_t estimate = 0;
  bool weighted = false;
  /// Two ids for each row, and its weight if there are any.
  std::function<void(const ParsedSink&)> scan;
  /// Throws about one end, where two count for each edge.
  std::function<void(std::uint64_t end, const Describe&)> refuse;

  /// Whether `holds(id, end)` for some end. It reads no further than that.
  [[nodiscard]] bool any_end(const std::function<bool(Id, std::uint64_t end)>& holds) const {
    struct Found {};
    std::uint64_t end = 0;
    try {
      scan([&](const Parsed& parsed) {
        for_each_id(parsed.ids, [&](Id id) {
          if (holds(id, end++)) throw Found{};
        });
      });
    } catch (const Found&) {
      return true;
    }
    return false;
  }

  [[nodiscard]] bool names(Id wanted) const {
    return any_end([&](Id id, std::uint64_t /*end*/) { return id.word == wanted.word; });
  }

  /// The distinct ids of both ends, after those of `leading`.
  [[nodiscard]] IdList ids_after(const IdList& leading, Context& context) const {
    const auto feed = [&](const auto& take) { scan([&](const Parsed& parsed) { for_each_id(parsed.ids, take); }); };
    return distinct_ids(leading, feed, context);
  }

  /// The distinct ids of the sources, for side 0, or of the targets.
  [[nodiscard]] IdList ids_of_side(std::size_t side, Context& context) const {
    const auto feed = [&](const auto& take) {
      std::uint64_t end = 0;
      scan([&](const Parsed& parsed) {
        for_each_id(parsed.ids, [&](Id id) {
          if (end++ % 2 == side) take(id);
        });
      });
    };
    return distinct_ids({}, feed, context);
  }
};

/// The same edges, with each id as `spell(id, side)` writes it.
inline EdgeIds respelled(const EdgeIds& edges, const std::function<std::string(Id, std::size_t side)>& spell,
                         Context& context) {
  const auto scan = [=, &context](const ParsedSink& consume) {
    Parsed piece{{context.arena, 32_KiB}, {context.arena, page_bytes}};
    const auto flush = [&] {
      consume(piece);
      piece.ids.shrink(0);
      piece.values.shrink(0);
      piece.rows = 0;
    };
    std::uint64_t end = 0;
    std::optional<RowFault> fault;
    try {
      edges.scan([&](const Parsed& parsed) {
        const float* weight = parsed.values.view<float>().data();
        for_each_id(parsed.ids, [&](Id id) {
          Id::in(spell(id, end % 2)).append_to(piece.ids);
          if (++end % 2 != 0) return;
          if (edges.weighted) piece.values.push(*weight++);
          if (++piece.rows == page_bytes / sizeof(float) || piece.ids.size() >= 16_KiB) flush();
        });
      });
    } catch (const RowFault& too_long) {
      fault = too_long;
    }
    if (fault) edges.refuse(end, [&](Id) { return *fault; });
    flush();
  };
  return {edges.name, edges.estimate, edges.weighted, scan, [=](std::uint64_t end, const EdgeIds::Describe& describe) {
            edges.refuse(end, [&](Id id) { return describe(Id::in(spell(id, end % 2))); });
          }};
}

inline EdgeIds with_types(const EdgeIds& edges, const NodeTypes& types, Context& context) {
  return types ? respelled(edges, [=](Id id, std::size_t side) { return types.id_of(side, id); }, context) : edges;
}

/// The numbers of an array or a matrix, taken for ids once `first` is added.
template <EdgePart Edges>
EdgeIds ids_of(const Edges& edges, std::uint64_t first, Context& context) {
  const auto scan = [edges, first, &context](const ParsedSink& consume) {
    Parsed parsed{{context.arena, 2 * chunk_values * sizeof(Id::word)}, {context.arena, 0}};
    edges.read({[&](EdgeSink::Ends sources, EdgeSink::Ends targets, std::span<const float> weights) {
                 parsed.ids.shrink(0);
                 parsed.values.shrink(0);
                 for (parsed.rows = 0; parsed.rows < sources.size(); ++parsed.rows) {
                   for (const std::int64_t id : {sources[parsed.rows], targets[parsed.rows]}) {
                     id < 0 ? Id::of_text(std::to_string(id)).append_to(parsed.ids)
                            : parsed.ids.push(first + static_cast<std::uint64_t>(id));
                   }
                 }
                 for (const float weight : weights) parsed.values.push(weight);
                 consume(parsed);
               }},
               context);
  };
  const auto refuse = [=](std::uint64_t end, const EdgeIds::Describe& describe) {
    std::uint64_t seen = 0;
    scan([&](const Parsed& parsed) {
      for_each_id(parsed.ids, [&](Id id) {
        if (seen++ != end) return;
        const RowFault fault = describe(id);
        throw Error{fmt::format("{}, edge {}: {}", edges.name(), end / 2, fault.cause), fault.remedy};
      });
    });
  };
  return {edges.name(), edges.size(), edges.weighted(), scan, refuse};
}

/// The part of a Dataset. Ids that need a join are matched now, while the memory is free.
class MatchedEdges {
 public:
  MatchedEdges(EdgeIds edges, const Nodes& nodes, Context& context) : edges_{std::move(edges)}, nodes_{&nodes} {
    if (nodes.ids.is_direct()) return;
    require_disk(context.scratch, edges_.estimate * 2 * (sizeof(Id::word) + sizeof(NodeId)),
                 "matching the ids of " + edges_.name);
    const IdList ends = stage(context);
    edges_.estimate = ends.size / 2;
    matched_ = nodes.ids.find(ends, context);
  }

  [[nodiscard]] std::string name() const { return edges_.name; }
  [[nodiscard]] std::uint64_t size() const { return edges_.estimate; }
  [[nodiscard]] bool weighted() const { return edges_.weighted; }

  void read(const EdgeSink& sink, Context& context) const {
    struct UnknownId {};
    EdgeChunker out{sink, context.arena, weighted()};
    std::uint64_t ends = 0;
    NodeId source = 0;
    NodeId lowest = no_node;
    const auto push = [&](NodeId node, const auto& next_weight) {
      if (node == no_node) throw UnknownId{};
      lowest = std::min(lowest, node);
      if (ends++ % 2 == 0) {
        source = node;
      } else {
        out.push(source, node, weighted() ? next_weight() : 1);
      }
    };
    try {
      if (matched_) {
        Scanner weights{weights_};
        for (Scanner nodes{*matched_}; !nodes.done();)
          push(nodes.read<NodeId>(), [&] { return weights.read<float>(); });
      } else {
        edges_.scan([&](const Parsed& parsed) {
          const float* weight = parsed.values.view<float>().data();
          for_each_id(parsed.ids, [&](Id id) { push(nodes_->ids.find(id), [&] { return *weight++; }); });
        });
      }
    } catch (const UnknownId&) {  // Caught here, where the scan has given back its memory.
      edges_.refuse(ends, [&](Id id) { return nodes_->unknown(id); });
    }
    out.flush();
    if (ends == 0) context.notice(fmt::format("{} has no edges", name()));
    if (nodes_->are_rows && !nodes_->first_row_id && nodes_->ids.first_id() == 0 && ends != 0 && lowest != 0) {
      context.notice("no edge names node 0; if the ids count from 1, say `TableOptions::first_id = 1`");
    }
  }

 private:
  IdList stage(Context& context) {
    IdListWriter ends{context};
    Appender weights{PagedFile::scratch(context)};
    std::uint64_t done = 0;
    edges_.scan([&](const Parsed& parsed) {
      ends.append(parsed.ids, 2 * parsed.rows);
      weights.append(parsed.values.view());
      done += parsed.rows;
      context.report({"reading edges", "edges", done, std::max(done, edges_.estimate)});
    });
    weights_ = weights.finish();
    return ends.finish();
  }

  EdgeIds edges_;
  const Nodes* nodes_;
  std::optional<Extent> matched_;
  Extent weights_;
};

}  // namespace capsule::detail
