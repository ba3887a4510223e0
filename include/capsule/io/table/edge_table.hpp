// Edges whose ends are users' ids, and their way to the importer.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/chunker.hpp>
#include <capsule/io/edge_arrays.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/import_job.hpp>
#include <capsule/io/import_options.hpp>
#include <capsule/io/source.hpp>
#include <capsule/io/table/node_ids.hpp>
#include <capsule/io/table/table.hpp>
#include <capsule/io/table/table_head.hpp>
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
};

class EdgeTable {
 public:
  EdgeTable(std::span<const fs::path> paths, const TableOptions& options, Context& context)
      : table_{paths, TableUse::edges, options, context},
        weight_{table_.choose(options.weight_column, "--weight-column", headings::weight)} {
    auto source = table_.choose(options.source_column, "--source-column", headings::source);
    auto target = table_.choose(options.target_column, "--target-column", headings::target);
    if (source == target) (options.source_column.empty() ? source : target).reset();
    std::vector<std::size_t> rest = table_.columns_but(std::array{source, target, weight_});

    const std::size_t needed = (source ? 0U : 1U) + (target ? 0U : 1U);
    // A first column that only numbers the rows.
    if (rest.size() > needed && rest.front() == 0 &&
        (table_.find(headings::row_number) == 0 || table_.find({"id", "edgeid"}) == 0)) {
      rest.erase(rest.begin());
    }
    // Further right, a lone 'source' is as likely to say where the row came from.
    const std::size_t known = source.value_or(target.value_or(0));
    if (needed == 1 && options.source_column.empty() && options.target_column.empty() && rest.size() > 1 &&
        rest[1] < known) {
      throw Error{fmt::format("{}: it is not clear whether column {} is an end of the edges (its columns: {})",
                              table_.name(), shown(table_.name_of(known)), table_.names_of(table_.columns_but({}))),
                  "name the ends with --source-column and --target-column"};
    }
    for (std::optional<std::size_t>* const end : {&source, &target}) {
      if (*end) continue;
      if (rest.empty() || rest.size() > 8 || table_.sample(rest.front()).fractions != 0) {
        throw Error{fmt::format("{} does not look like a list of edges (its columns: {})", table_.name(),
                                table_.names_of(table_.columns_but({}))),
                    "give each edge a row, and name its ends with --source-column and --target-column"};
      }
      *end = rest.front();
      rest.erase(rest.begin());
    }
    ends_ = {source.value_or(0), target.value_or(0)};
    if (weight_)
      context.notice(
          fmt::format("{}: the column {} is taken for weights", table_.name(), shown(table_.name_of(*weight_))));
    if (rest.empty()) return;
    context.notice(
        fmt::format("{}: edges lead from column {} to {}, and {} {} not used; --source-column, --target-column and "
                    "--weight-column choose",
                    table_.name(), shown(table_.name_of(ends_[0])), shown(table_.name_of(ends_[1])),
                    table_.names_of(rest), rest.size() == 1 ? "is" : "are"));
  }

  void settle_header(const Nodes& nodes) { nodes.settle_header(table_, {ends_[0], ends_[1]}); }
  [[nodiscard]] const Table& table() const { return table_; }

  /// The words of the ids in its first rows.
  [[nodiscard]] std::vector<std::uint64_t> first_ends() const {
    std::vector<std::uint64_t> words;
    for (const auto& row : table_.sure_rows()) {
      for (const std::size_t column : ends_) {
        if (const auto id = column < row.size() ? Id::if_any(row[column]) : std::nullopt) words.push_back(id->word);
      }
    }
    return words;
  }

  /// Where edges `make_nodes`, nothing else would notice a NaN or a 1,234 among numbers.
  [[nodiscard]] EdgeIds ids(bool make_nodes) const {
    const auto is_numeric = [&](std::size_t column) {
      const ColumnSample sample = table_.sample(column);
      return make_nodes && 2 * sample.numbers > sample.filled;
    };
    const auto parse = [this, numeric = std::array{is_numeric(ends_[0]), is_numeric(ends_[1])}](TableRow row,
                                                                                                Parsed& out) {
      for (std::size_t end = 0; end < ends_.size(); ++end) {
        const Id id = Id::in(row[ends_[end]]);
        if (!id.is_number() && numeric[end]) check_among_numbers(id.text);
        id.append_to(out.ids);
      }
      if (weight_) out.values.push(weight_in(row));
    };
    return {table_.name(), table_.estimated_rows(), weight_.has_value(),
            [=, this](const ParsedSink& consume) {
              table_.width() == 2 && ends_[0] == 0 && !weight_ ? table_.scan_pairs(parse, consume)
                                                               : static_cast<void>(table_.scan(parse, consume));
            },
            [this](std::uint64_t end, const EdgeIds::Describe& describe) {
              table_.refuse(end / 2, [&](TableRow row) {
                RowFault fault = describe(Id::in(row[ends_.at(end % 2)]));
                if (end < 2 && !table_.has_header()) fault.remedy += "; if this row is a header, say --header";
                return fault;
              });
            }};
  }

 private:
  static void check_among_numbers(std::string_view id) {
    const bool is_word = std::ranges::all_of(
        id, [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '-' || letter == '_'; });
    if (is_word && !is_gap(id) && lower_case(id) != "inf") return;
    throw RowFault{fmt::format("{} stands among ids that are whole numbers", shown(id)),
                   "write plain digits, or list the nodes with --features"};
  }

  [[nodiscard]] float weight_in(TableRow row) const {
    const std::string_view cell = row[weight_.value_or(0)];
    const auto weight = row.numbers->read(cell);
    if (weight && std::abs(*weight) <= std::numeric_limits<float>::max()) return static_cast<float>(*weight);
    throw RowFault{fmt::format("the weight {} is not a finite number", shown(cell)),
                   "mend it, or say --weight-column none"};
  }

  Table table_;
  std::optional<std::size_t> weight_;
  std::array<std::size_t, 2> ends_{};
};

/// An array's numbers, taken for ids.
inline EdgeIds ids_of(const EdgeArrays& edges, Context& context) {
  const auto scan = [edges, &context](const ParsedSink& consume) {
    Parsed parsed{{context.arena, 2 * chunk_values * sizeof(Id::word)}, {context.arena, 0}};
    edges.read({[&](EdgeSink::Ends sources, EdgeSink::Ends targets, auto /*weights*/) {
                 parsed.ids.shrink(0);
                 for (parsed.rows = 0; parsed.rows < sources.size(); ++parsed.rows) {
                   for (const std::int64_t id : {sources[parsed.rows], targets[parsed.rows]}) {
                     id < 0 ? Id::of_text(std::to_string(id)).append_to(parsed.ids) : parsed.ids.push(id);
                   }
                 }
                 consume(parsed);
               }},
               context);
  };
  return {edges.name(), edges.size(), false, scan, [=](std::uint64_t end, const EdgeIds::Describe& describe) {
            std::uint64_t seen = 0;
            scan([&](const Parsed& parsed) {
              for_each_id(parsed.ids, [&](Id id) {
                if (seen++ != end) return;
                const RowFault fault = describe(id);
                throw Error{fmt::format("{}, edge {}: {}", edges.name(), end / 2, fault.cause), fault.remedy};
              });
            });
          }};
}

/// The words of an array's first ids.
inline std::vector<std::uint64_t> first_ends_of(const EdgeArrays& edges, Context& context) {
  struct Enough {};
  std::vector<std::uint64_t> words;
  try {
    ids_of(edges, context).scan([&](const Parsed& parsed) {
      for_each_id(parsed.ids, [&](Id id) { words.push_back(id.word); });
      throw Enough{};
    });
  } catch (const Enough&) {  // NOLINT(bugprone-empty-catch): the way out of a scan.
  }
  return words;
}

/// The part of a Layout. Ids that need a join are matched now, while the memory is free.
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
    struct Stranger {};
    EdgeChunker out{sink, context.arena, weighted()};
    std::uint64_t ends = 0;
    NodeId source = 0;
    NodeId lowest = no_node;
    const auto push = [&](NodeId node, const auto& next_weight) {
      if (node == no_node) throw Stranger{};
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
    } catch (const Stranger&) {  // Caught here, where the scan has given back its memory.
      edges_.refuse(ends, [&](Id id) { return nodes_->unknown(id); });
    }
    out.flush();
    if (ends == 0) context.notice(fmt::format("{} has no edges", name()));
    if (nodes_->are_rows && nodes_->ids.first_id() == 0 && ends != 0 && lowest != 0) {
      context.notice("no edge names node 0; if the ids count from 1, say --first-id 1");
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
