// The edges of a typed store with no times. All go through one sort, with their reverses, and with those that the store
// has if it is updated.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include <capsule/graph/types.hpp>
#include <capsule/io/import/edges.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/stored_runs.hpp>
#include <capsule/io/schema/typed_encodings.hpp>
#include <capsule/io/schema/typed_tables.hpp>

namespace capsule::detail {

class TypedAdjacency {
 public:
  TypedAdjacency(TypedTables& tables, const TypedEncodings& encodings)
      : tables_{&tables},
        encodings_{&encodings},
        types_{&tables.types()},
        context_{&tables.importer().context()},
        labelled_edges_{tables.labelled_edges()} {}

  /// How many edges the new rows become, at most.
  [[nodiscard]] std::uint64_t size() const {
    std::uint64_t edges = labelled_edges_ != nullptr ? 2 * labelled_edges_->size() : 0;
    for (const EdgeGroup& group : tables_->groups())
      edges += group.size() * (group.schema().direction == Direction::forward ? 1U : 2U);
    return edges;
  }

  Adjacency write(const ImportJob& job) const {
    EdgeShape shape{std::ranges::any_of(tables_->groups(), &EdgeGroup::is_weighted) ||
                        (tables_->stored() != nullptr && tables_->stored()->weighted()),
                    {{stored::edge_ids, {element_name<std::uint64_t>()}},
                     {stored::edge_relations, {element_name<std::uint16_t>()}}}};
    if (types_->widest_relation() != 0)
      shape.carried.push_back({stored::edge_features, {element_name<float>(), 0, types_->widest_relation()}});
    const std::uint64_t bytes = job.outline.edges * (sizeof(NodeId) + shape.row_bytes());
    require_disk(job.store.draft_path(), bytes, "the edges");
    require_disk(context_->scratch, bytes, "sorting the edges in " + context_->scratch.string());
    context_->bypass_cache = context_->bypass_cache || bytes > context_->arena.limit();

    ImportReport& report = job.report;
    std::uint64_t given = tables_->stored_number("given_edges");
    std::uint64_t loops = tables_->stored_number("self_loops");
    bool has_all_reverses = true;
    for (Spool spool{*context_}; EdgeGroup & group : tables_->groups()) {
      report.filled_features += group.set_features_aside(spool);
      report.self_loops += group.self_loops();
      given += group.size();
      loops += group.self_loops() * (group.schema().direction == Direction::both ? 2 : 1);
      has_all_reverses = has_all_reverses && group.schema().direction != Direction::forward;
    }
    job.store.set("given_edges", given);
    if (loops != 0) job.store.set("self_loops", loops);
    if (has_all_reverses) job.store.set("undirected", 1);

    // Repeats lie side by side, among the edges of other relations between the same two nodes.
    std::vector<std::array<NodeId, 2>> latest(types_->relations.size(), {no_node, no_node});
    std::uint64_t repeats = 0;
    const auto count_repeats = [&, this](NodeId source, NodeId target, float /*weight*/, EdgeRow row) {
      std::uint16_t relation = 0;
      std::memcpy(&relation, &row[sizeof(std::uint64_t)], sizeof relation);
      const Role role = types_->relations[relation].role;
      if (role != Role::given && (role != Role::undirected || source > target)) return;
      repeats += std::exchange(latest[relation], {source, target}) == std::array{source, target} ? 1U : 0U;
    };
    Adjacency adjacency = write_edges_with_rows(
        job, shape, tables_->stored(), [&, this](const EdgeVisitor& visit) { scan_edges(shape, visit); }, count_repeats,
        tables_->stored() != nullptr ? runs_of(*tables_->stored(), types_) : std::vector<StoredRun>{});
    report.repeated_edges = repeats;
    report.one_directional = report.one_directional && !has_all_reverses;
    if (labelled_edges_ != nullptr) report.edges -= 2 * labelled_edges_->size();
    if (!has_all_reverses && report.isolated_nodes != 0)
      report.isolated_nodes = count_isolated(adjacency, job.outline.nodes, *context_);
    return adjacency;
  }

 private:
  using Role = Types::Role;

  /// An edge's row is its id, its relation and its features.
  void scan_edges(const EdgeShape& shape, const EdgeVisitor& visit) const {
    constexpr std::size_t head_bytes = sizeof(std::uint64_t) + sizeof(std::uint16_t);
    const Buffer<std::byte> row = context_->arena.allocate<std::byte>(shape.row_bytes());
    const Buffer<std::byte> bare = context_->arena.allocate<std::byte>(shape.row_bytes());
    std::uint64_t id = tables_->stored_number("given_edges");
    const auto emit = [&](NodeId source, NodeId target, float weight, std::size_t relation,
                          std::span<std::byte> bytes) {
      const auto number = static_cast<std::uint16_t>(relation);
      std::memcpy(bytes.data(), &id, sizeof id);
      std::memcpy(&bytes[sizeof id], &number, sizeof number);
      visit(source, target, weight, bytes);
    };
    auto example = static_cast<NodeId>(types_->first(tables_->nodes().size()) + tables_->stored_examples());
    for (std::size_t index = 0; const EdgeGroup& group : tables_->groups()) {
      const std::vector<std::uint16_t>& relations = encodings_->relations_of(index++);
      const Direction direction = group.schema().direction;
      std::ranges::fill(row, std::byte{});
      group.scan(row.span().subspan(head_bytes), [&, this](const EdgeGroup::Edge& edge) {
        const std::size_t relation = relations[edge.relation];
        emit(edge.source, edge.target, edge.weight, relation, row.span());
        if (direction == Direction::both || (direction == Direction::undirected && edge.source != edge.target))
          emit(edge.target, edge.source, edge.weight, relation + (direction == Direction::both ? 1 : 0), row.span());
        if (&group == labelled_edges_) {
          emit(edge.source, example, 1, encodings_->first_end(), bare.span());
          emit(edge.target, example++, 1, encodings_->first_end() + 1, bare.span());
        }
        ++id;
      });
    }
  }

  TypedTables* tables_;
  const TypedEncodings* encodings_;
  const Types* types_;
  Context* context_;
  const EdgeGroup* labelled_edges_;
};

}  // namespace capsule::detail
