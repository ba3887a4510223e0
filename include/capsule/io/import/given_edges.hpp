// The edges as their source gives them, checked. Those that have an identity wait in scratch with their features,
// since a source gives each part on its own, and once.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/graph/edge_rows.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/hash.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Calls `visit(source, target, weight)` for each.
template <class Visit>
void read_checked_edges(const ImportJob& job, const SourceParts& source, const Visit& visit) {
  const GraphOutline& outline = job.outline;
  std::uint64_t given = 0;
  source.read_edges({[&](EdgeSink::Ends sources, EdgeSink::Ends targets, std::span<const float> weights) {
    if (sources.size() != targets.size() || weights.size() != (outline.weighted ? sources.size() : 0)) {
      throw Error{fmt::format("{}: {} sources came with {} targets and {} weights", outline.edges_name, sources.size(),
                              targets.size(), weights.size()),
                  "give every edge a source and a target, and a weight if the outline says so"};
    }
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const auto from = static_cast<std::uint64_t>(sources[i]);
      const auto to = static_cast<std::uint64_t>(targets[i]);
      if (from >= outline.nodes || to >= outline.nodes) {
        throw job.no_such_node(outline.edges_name, fmt::format("edge {}", given),
                               from >= outline.nodes ? sources[i] : targets[i]);
      }
      const float weight = outline.weighted ? weights[i] : 1;
      if (!is_finite(weight))
        throw Error{fmt::format("{}: edge {} has the weight {}", outline.edges_name, given, weight),
                    "give a finite number"};
      if (given++ % chunk_values == 0)
        job.context.report({"sorting edges", "edges", given, std::max(given, outline.edges)});
      if (from == to) ++job.report.self_loops;
      visit(static_cast<NodeId>(from), static_cast<NodeId>(to), weight);
    }
  }});
}

class IdentifiedEdges {
 public:
  /// The ids count on from `first_id`.
  IdentifiedEdges(const ImportJob& job, const SourceParts& source, std::uint64_t first_id)
      : job_{&job},
        first_id_{first_id},
        width_{job.outline.edge_feature_width},
        fillers_{job.context.arena.allocate<float>(width_)} {
    stage_ends(source);
    stage_features(source);
    if (job.options.undirected && has_all_reverses()) take_reverses_as_given();
  }

  [[nodiscard]] std::uint64_t size() const { return ends_.bytes / sizeof(Ends); }

  [[nodiscard]] EdgeShape shape() const {
    EdgeShape shape{weighted_, {{stored::edge_ids, {element_name<std::uint64_t>()}}}};
    if (width_ != 0) shape.carried.push_back({stored::edge_features, {element_name<float>(), 0, width_}});
    return shape;
  }

  /// Those that are to be stored, in order of id.
  void scan(const EdgeVisitor& visit) const {
    scan_given([&](NodeId source, NodeId target, float weight, EdgeRow row) {
      if (lists_both_ways_ && source > target) return;
      visit(source, target, weight, row);
      if (job_->options.undirected && source != target) visit(target, source, weight, row);
    });
  }

 private:
  struct Ends {
    NodeId source;
    NodeId target;
    float weight;
  };

  void stage_ends(const SourceParts& source) {
    Appender out{PagedFile::scratch(job_->context)};
    read_checked_edges(*job_, source, [&](NodeId from, NodeId to, float weight) {
      weighted_ = weighted_ || weight != 1;
      out.push(Ends{from, to, weight});
    });
    ends_ = out.finish();
  }

  struct Sum {
    double total;
    double count;
  };

  void stage_features(const SourceParts& source) {
    const ImportOptions& options = job_->options;
    const std::string& name = job_->outline.edge_features_name;
    const Buffer<Sum> sums = job_->context.arena.allocate<Sum>(width_);
    Appender out{PagedFile::scratch(job_->context)};
    std::uint64_t done = 0;
    std::uint64_t gaps = 0;
    const auto take = [&](std::span<const float> values) {
      for (const float value : values) {
        const std::size_t column = done++ % width_;
        if (is_finite(value)) {
          sums[column] = {sums[column].total + value, sums[column].count + 1};
        } else if (++gaps; !options.missing && !options.missing_as_mean) {
          throw Error{fmt::format("{}: the value at row {}, column {} is {} as a float32", name, (done - 1) / width_,
                                  column, value),
                      "mend it, or fill such values with `ImportOptions::missing`"};
        }
      }
      out.append(values);
      job_->context.report({"reading edge features", "edges", std::min(done / width_, size()), size()});
    };
    if (width_ != 0) source.read_edge_features(take);
    if (done != size() * width_) {
      throw Error{fmt::format("{}: {} values came, and {} edges of width {} need {}", name, done, size(), width_,
                              size() * width_),
                  "give one row of features for each edge, or say `TableOptions::edge_feature_columns = {\"none\"}`"};
    }
    features_ = out.finish();
    if (width_ != 0) find_fillers(sums.span());
    job_->report.filled_features += gaps;
    if (gaps != 0)
      job_->context.notice(fmt::format("filled {} empty, NaN or infinite values of the edges' features", gaps));
  }

  void find_fillers(std::span<const Sum> sums) {
    if (!job_->options.missing_as_mean) return std::ranges::fill(fillers_, job_->options.missing.value_or(0)), void();
    for (std::size_t c = 0; c < width_; ++c)
      fillers_[c] = static_cast<float>(sums[c].total / std::max(sums[c].count, 1.0));
    if (job_->like && schema_of(*job_->like).has(stored::edge_means))
      Scanner{open_column(*job_->like, stored::edge_means, job_->context)}.read(fillers_.span());
    job_->store.write(stored::edge_means, fillers_.span(), width_);
  }

  void scan_given(const EdgeVisitor& visit) const {
    std::uint64_t id = first_id_;
    const Buffer<std::byte> row = job_->context.arena.allocate<std::byte>(sizeof id + width_ * sizeof(float));
    const std::span<float> values = view_as<float>(row.span().subspan(sizeof id));
    Scanner features{features_};
    for (Scanner ends{ends_}; !ends.done(); ++id) {
      std::memcpy(row.data(), &id, sizeof id);
      features.read(values);
      for (std::size_t c = 0; c < width_; ++c) values[c] = is_finite(values[c]) ? values[c] : fillers_[c];
      const auto [source, target, weight] = ends.read<Ends>();
      visit(source, target, weight, row.span());
    }
  }

  /// Whether the edges pair off, each with one that runs the other way and has the same weight and features. An edge
  /// adds its hash to a sum, and its reverse takes that away.
  [[nodiscard]] bool has_all_reverses() const {
    std::uint64_t sum = 0;
    scan_given([&](NodeId source, NodeId target, float weight, EdgeRow row) {
      const std::array pair{std::min(source, target), std::max(source, target), std::bit_cast<std::uint32_t>(weight)};
      const std::uint64_t bits = hash(row.subspan(sizeof first_id_), hash(std::as_bytes(std::span{pair})));
      if (source != target) sum += source < target ? bits : 0 - bits;
    });
    return sum == 0 && size() != job_->report.self_loops;
  }

  void take_reverses_as_given() {
    lists_both_ways_ = !job_->outline.edges_are_records;
    job_->context.notice(
        fmt::format("{}: every edge is listed in both directions, {}", job_->outline.edges_name,
                    lists_both_ways_ ? "so the two count as one"
                                     : "and each row gets a reverse all the same; if the two are one edge, leave out "
                                       "`ImportOptions::undirected`"));
  }

  const ImportJob* job_;
  std::uint64_t first_id_;
  std::size_t width_;
  Buffer<float> fillers_;  // Of each column's gaps.
  Extent ends_;
  Extent features_;
  bool weighted_ = false;
  bool lists_both_ways_ = false;
};

}  // namespace capsule::detail
