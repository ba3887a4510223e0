// Ranks all nodes of a type for each query, exactly and inside the budget. A block of queries stays in memory while the
// candidates stream past, and a tile of their scores is one matrix product. No score is kept beyond its tile.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>

#include <capsule/core/arena.hpp>
#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/cpu.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/links.hpp>
#include <capsule/infer/link_queries.hpp>
#include <capsule/nn/ops/team.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

struct Scored {
  float score;
  NodeId node;

  /// Of equal scores, the earlier node's.
  [[nodiscard]] bool is_before(const Scored& other) const {
    return score > other.score || (score == other.score && node < other.node);
  }
};

/// A wanted target, among the candidates that are neither known nor wanted.
struct Standing {
  NodeId node;
  float score;
  std::uint32_t higher;
  std::uint32_t equal;

  /// From 1. A tie counts half.
  [[nodiscard]] double place() const { return 1 + static_cast<double>(higher) + static_cast<double>(equal) / 2; }
};

struct Answer {
  LinkQuery query;
  std::span<const Scored> top;  // Of all that are not known, the best first. They may be fewer than asked.
  std::span<const Standing> wanted;
  std::size_t rivals;  // The candidates that are neither.
};

/// A score is the dot product of these two.
struct RankedRows {
  std::size_t width;
  std::function<void(const LinkQuery&, std::span<float>)> of_query;
  std::function<void(NodeId, std::span<float>)> of_candidate;
};

class Ranker {
 public:
  /// For queries with a few wanted targets each.
  static std::size_t least_bytes(std::size_t nodes, std::size_t width, std::size_t top, std::size_t stream_bytes) {
    return 3 * stream_bytes + Arena::charge(nodes * sizeof(NodeId)) + 16 * page_bytes +
           4 * shortest_side * (width + shortest_side + 2 * top) * sizeof(float);
  }

  /// It takes what memory there is.
  Ranker(const LinkQueries& queries, const RankedRows& rows, const TypeOfNode& type_of, std::size_t nodes,
         std::size_t top, Context& context)
      : rows_{&rows},
        type_of_{&type_of},
        context_{&context},
        cpu_{context},
        nodes_{nodes},
        top_{top},
        total_{queries.count},
        queries_in_{queries.queries},
        known_in_{queries.known},
        wanted_in_{queries.wanted} {
    const Arena& arena = context.arena;
    const auto take_share = [&]<class T>(Buffer<T>& buffer, std::size_t least, std::uint64_t all) {
      buffer = arena.allocate<T>(std::max(least, std::min<std::size_t>(arena.available() / 8 / sizeof(T), all)));
    };
    take_share(known_, queries.most_known, queries.known.bytes / sizeof(NodeId));
    take_share(wanted_, queries.most_wanted, queries.wanted.bytes / sizeof(NodeId));
    const std::size_t width = rows.width;
    side_ = last_where(shortest_side, longest_side, [&](std::size_t side) {
      return side * (side + width + 1) * sizeof(float) <= arena.available() / 3;
    });
    scores_ = arena.allocate<float>(side_ * side_);
    candidate_rows_ = arena.allocate<float>(side_ * width);
    candidates_ = arena.allocate<NodeId>(side_);
    const std::size_t each = sizeof(Open) + width * sizeof(float) + top * sizeof(Scored);
    const std::size_t block = std::clamp<std::size_t>(minus_or_zero(arena.available(), 4 * page_bytes) / each, 1,
                                                      std::min(std::max<std::size_t>(total_, 1), longest_block));
    open_ = arena.allocate<Open>(block);
    query_rows_ = arena.allocate<float>(block * width);
    best_ = arena.allocate<Scored>(block * top);
  }

  /// The answers come in the queries' order.
  void run(FunctionRef<void(const Answer&)> use) {
    for (std::size_t done = 0; read_block() != 0;) {
      score_wanted();
      for (std::size_t node = 0; node < nodes_;) {
        std::size_t count = 0;
        for (; node < nodes_ && count < side_; ++node) {
          if ((*type_of_)(static_cast<NodeId>(node)) == open_[0].query.type)
            candidates_[count++] = static_cast<NodeId>(node);
        }
        score_tiles(0, size_, count, [this](std::size_t query, std::span<float> scores) { take(query, scores); });
        context_->report({"ranking", "queries", done + size_ * node / nodes_, total_});
      }
      for (std::size_t query = 0; query < size_; ++query) {
        const Open& own = open_[query];
        const std::span<Scored> top = best_.span().subspan(query * top_, own.found);
        std::ranges::sort(top, &Scored::is_before);
        use({own.query, top, wanted_of(own), own.rivals});
      }
      done += size_;
    }
  }

 private:
  static constexpr std::size_t shortest_side = 32;
  static constexpr std::size_t longest_side = 768;  // Of a tile, which then stays in the last cache.
  static constexpr std::size_t longest_block = std::size_t{1} << 16U;
  static constexpr float passed_over = -std::numeric_limits<float>::infinity();

  /// A query of the block.
  struct Open {
    LinkQuery query;
    std::uint32_t found;  // Of its top, which is a heap with the worst in front.
    std::size_t first_known;
    std::size_t first_wanted;
    std::size_t rivals;
  };

  [[nodiscard]] std::span<Standing> wanted_of(const Open& own) const {
    return wanted_.span().subspan(own.first_wanted, own.query.wanted);
  }

  std::size_t read_block() {
    std::size_t known = 0;
    std::size_t wanted = 0;
    for (size_ = 0; size_ < open_.size() && (next_ || !queries_in_.done()); next_.reset()) {
      const LinkQuery query = next_ ? *next_ : next_.emplace(queries_in_.read<LinkQuery>());
      if (query.type == LinkQueries::dropped) {
        known_in_.skip(query.known * sizeof(NodeId));
        continue;
      }
      if (known + query.known > known_.size() || wanted + query.wanted > wanted_.size() ||
          (size_ != 0 && query.type != open_[0].query.type))
        break;
      known_in_.read(known_.span().subspan(known, query.known));
      open_[size_] = {query, 0, std::exchange(known, known + query.known), std::exchange(wanted, wanted + query.wanted),
                      0};
      for (Standing& target : wanted_of(open_[size_])) target = {wanted_in_.read<NodeId>(), 0, 0, 0};
      rows_->of_query(query, query_rows_.span().subspan(size_++ * rows_->width, rows_->width));
    }
    return size_;
  }

  /// Calls `use(query, scores)`, on any thread, with the scores of the first `count` candidates.
  void score_tiles(std::size_t first, std::size_t end, std::size_t count,
                   FunctionRef<void(std::size_t, std::span<float>)> use) {
    const std::size_t width = rows_->width;
    for (std::size_t i = 0; i < count; ++i)
      rows_->of_candidate(candidates_[i], candidate_rows_.span().subspan(i * width, width));
    for (; first < end && count != 0; first += side_) {
      const Matrix<float> scores{scores_.data(), std::min(side_, end - first), count};
      const Product<float> product{
          {&query_rows_[first * width], scores.rows, width}, {candidate_rows_.data(), count, width}, true};
      cpu_.multiply({&product, 1}, scores, false, NoEpilogue{});
      context_->pool.run_ranges(scores.rows, 48, [&](std::size_t begin, std::size_t last) {
        for (std::size_t row = begin; row < last; ++row) use(first + row, {scores.row(row), count});
      });
    }
  }

  /// By the same product as their rivals, so that equal rows tie.
  void score_wanted() {
    const std::span<const Open> all = open_.first(size_);
    const std::size_t total = all.back().first_wanted + all.back().query.wanted;
    for (std::size_t first = 0; first < total; first += side_) {
      const std::size_t end = std::min(first + side_, total);
      for (std::size_t i = first; i < end; ++i) candidates_[i - first] = wanted_[i].node;
      const auto past = [&](std::size_t i) {
        return static_cast<std::size_t>(std::ranges::upper_bound(all, i, {}, &Open::first_wanted) - all.begin());
      };
      score_tiles(past(first) - 1, past(end - 1), end - first, [&, this](std::size_t query, std::span<float> scores) {
        const Open& own = all[query];
        for (std::size_t i = std::max(own.first_wanted, first); i < std::min(own.first_wanted + own.query.wanted, end);
             ++i)
          wanted_[i].score = scores[i - first];
      });
    }
  }

  void take(std::size_t query, std::span<float> scores) const {
    Open& own = open_[query];
    const std::span<const NodeId> nodes = candidates_.first(scores.size());
    own.rivals += scores.size();
    const auto pass_over = [&](const auto& targets, auto node_of) {
      auto target = std::ranges::lower_bound(targets, nodes.front(), {}, node_of);
      for (; target != targets.end() && std::invoke(node_of, *target) <= nodes.back(); ++target) {
        const auto place = std::ranges::lower_bound(nodes, std::invoke(node_of, *target));
        if (*place != std::invoke(node_of, *target)) continue;
        scores[static_cast<std::size_t>(place - nodes.begin())] = passed_over;
        --own.rivals;
      }
    };
    pass_over(known_.span().subspan(own.first_known, own.query.known), std::identity{});

    Scored* const heap = &best_[query * top_];
    float floor = own.found == top_ ? heap->score : passed_over;
    std::uint32_t left = count_of(scores, [=](float score) { return score > floor; });  // Soon there are seldom any.
    for (std::size_t i = 0; i < scores.size() && left != 0; ++i) {
      if (scores[i] <= floor) continue;
      --left;
      if (own.found == top_) std::ranges::pop_heap(heap, heap + own.found--, &Scored::is_before);
      heap[own.found++] = {scores[i], nodes[i]};
      std::ranges::push_heap(heap, heap + own.found, &Scored::is_before);
      if (own.found == top_) floor = heap->score;
    }

    pass_over(wanted_of(own), &Standing::node);
    for (Standing& target : wanted_of(own)) {
      const std::uint32_t reach = count_of(scores, [score = target.score](float rival) { return rival >= score; });
      if (reach == 0) continue;
      const std::uint32_t equal = count_of(scores, [score = target.score](float rival) { return rival == score; });
      target.higher += reach - equal;
      target.equal += equal;
    }
  }

  [[nodiscard]] std::uint32_t count_of(std::span<const float> scores, auto holds) const {
    std::uint32_t count = 0;
    vectorised(unit_, [&](auto /*bytes*/) {
      count = sum_over<std::uint32_t>(Solo{}, scores.size(), [=](std::size_t i) { return holds(scores[i]) ? 1U : 0U; });
    });
    return count;
  }

  const RankedRows* rows_;
  const TypeOfNode* type_of_;
  Context* context_;
  Cpu cpu_;
  VectorUnit unit_ = best_vector_unit();
  std::size_t nodes_;
  std::size_t top_;
  std::size_t total_;
  Scanner queries_in_;
  Scanner known_in_;
  Scanner wanted_in_;
  std::optional<LinkQuery> next_;  // It was read, and did not fit the block.
  std::size_t side_ = 0;
  std::size_t size_ = 0;  // Of the block.
  Buffer<NodeId> known_;
  Buffer<Standing> wanted_;
  Buffer<float> scores_;
  Buffer<float> candidate_rows_;
  Buffer<NodeId> candidates_;
  Buffer<Open> open_;
  Buffer<float> query_rows_;
  Buffer<Scored> best_;
};

}  // namespace capsule::detail
