// The future does not leak: whatever happens to a store from time t on, no bit of a prediction up to t changes, and no
// bit of the weights that were trained before t.
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/capsule.hpp>

#include "soak/soak.hpp"
#include "support/trainers.hpp"
#include "support/typed_trainers.hpp"

namespace capsule::test {
namespace {

/// Adds, removes and changes rows from `cut` on, anywhere in their tables. Tagged rows stay as they are, but for their
/// labels, and so do the nodes that they name.
class OtherFuture {
 public:
  OtherFuture(TimedGraph graph, detail::Time cut, Dice& dice) : data{std::move(graph)}, cut_{cut}, dice_{&dice} {
    for (std::size_t type = 0; type < 2; ++type) {
      for (auto node = static_cast<std::uint32_t>(data.nodes.at(type).size()); node-- > 0;) change_node(type, node);
      for (std::size_t added = dice.below(6); added != 0; --added) add_node(type);
    }
    for (std::size_t table = 0; table < data.tables.size(); ++table) {
      const auto draw = [&, this] {
        for (;;) {
          if (TimedGraph::Edge edge = data.draw_edge(dice, table, cut); is_free(table, edge)) return edge;
        }
      };
      const auto is_new = [&](const auto& node) { return node.time >= cut && node.tag == 0; };
      if (!data.tables.at(table).has_times && std::ranges::none_of(data.nodes[1], is_new)) continue;
      change_rows(data.tables.at(table).rows, [&, this](const auto& edge) { return is_free(table, edge); }, draw);
    }
    change_rows(
        data.moments, [&](const auto& moment) { return moment.time >= cut && moment.tag == 0; },
        [&, this] { return data.draw_moment(dice, cut); });
    const auto relabel = [&](auto& rows) {
      for (auto& row : rows) row.label = row.time >= cut ? TimedGraph::draw_label(dice) : row.label;
    };
    relabel(data.nodes[0]);
    relabel(data.tables[0].rows);
    relabel(data.moments);
  }

  TimedGraph data;

 private:
  /// A key is as new as the row that has it.
  [[nodiscard]] bool is_free(std::size_t table, const TimedGraph::Edge& edge) const {
    return edge.tag == 0 && (data.tables.at(table).has_times ? edge.time : data.nodes[1][edge.source].time) >= cut_;
  }

  void change_rows(auto& rows, const auto& is_free, const auto& draw) {
    std::erase_if(rows, [&, this](const auto& row) { return is_free(row) && dice_->chance(0.3); });
    for (auto& row : rows) row = is_free(row) && dice_->chance(0.5) ? draw() : row;
    for (std::size_t added = 1 + dice_->below(40); added != 0; --added)
      rows.insert(rows.begin() + dice_->below(rows.size() + 1), draw());
  }

  /// Calls `visit(id, tag)` for each mention of a node of that type.
  void for_each_id(std::size_t type, const auto& visit) {
    for (TimedGraph::Table& table : data.tables) {
      for (TimedGraph::Edge& edge : table.rows) {
        if (table.source == type) visit(edge.source, edge.tag);
        if (table.target == type) visit(edge.target, edge.tag);
      }
    }
    for (TimedGraph::Moment& moment : data.moments) {
      if (type == 0) visit(moment.account, moment.tag);
    }
  }

  void change_node(std::size_t type, std::uint32_t node) {
    std::vector<TimedGraph::Node>& nodes = data.nodes.at(type);
    if (nodes[node].time < cut_ || nodes[node].tag != 0) return;
    nodes[node] = TimedGraph::draw_node(*dice_, type, cut_);
    bool is_named = false;
    for_each_id(type, [&](std::uint32_t id, std::size_t tag) { is_named |= id == node && tag != 0; });
    if (is_named || nodes.size() == 1 || dice_->chance(0.5)) return;
    for (TimedGraph::Table& table : data.tables) {
      std::erase_if(table.rows, [&](const auto& edge) {
        return (table.source == type && edge.source == node) || (table.target == type && edge.target == node);
      });
    }
    std::erase_if(data.moments, [&](const auto& moment) { return type == 0 && moment.account == node; });
    for_each_id(type, [&](std::uint32_t& id, std::size_t /*tag*/) { id -= id > node ? 1 : 0; });
    nodes.erase(nodes.begin() + node);
  }

  void add_node(std::size_t type) {
    std::vector<TimedGraph::Node>& nodes = data.nodes.at(type);
    const std::size_t place = dice_->below(nodes.size() + 1);
    for_each_id(type, [&](std::uint32_t& id, std::size_t /*tag*/) { id += id >= place ? 1 : 0; });
    nodes.insert(nodes.begin() + place, TimedGraph::draw_node(*dice_, type, cut_));
  }

  detail::Time cut_;
  Dice* dice_;
};

/// Tags the examples before `cut`, and so many of those at it.
void tag_examples(TimedGraph& data, detail::Time cut, double share_of_ties, Dice& dice) {
  for (std::size_t example = 0; example < data.examples(); ++example) {
    if (data.time_of(example) < cut || (data.time_of(example) == cut && dice.chance(share_of_ties)))
      data.tag_of(example) = example + 1;
  }
}

struct FutureCase {
  explicit FutureCase(std::uint64_t seed)
      : dice{seed}, data{static_cast<TimedGraph::Kind>(seed % 4), seed, 1 + dice.below(3)} {
    if (dice.chance(0.2)) data.frozen_at = TimedGraph::draw_time(dice, 20);
    options.fanout = {std::array{1, 2, 3, 10, -1}.at(dice.below(5))};
    options.batch_size = 1 + dice.below(64);
    options.capsules = 1 + dice.below(4);
    options.seed = seed;
    options.mix = seed % 3;
    options.device_memory = dice.chance(0.5) && options.fanout[0] != -1 ? 8_MiB : 0;
    options.time = {.neighbours = dice.chance(0.5) ? NeighbourRule::newest : NeighbourRule::uniform,
                    .history = dice.chance(0.3) ? std::to_string(1 + dice.below(20)) : "",
                    .past_labels = data.kind == TimedGraph::Kind::edges && kind != ModelKind::sage && dice.chance(0.7),
                    .subsample = data.kind != TimedGraph::Kind::links && dice.chance(0.3) ? 2U : 0U};
  }

  [[nodiscard]] OutOfCoreTrainer<AnyModel> trainer_on(const TimedGraph& graph, const std::string& name) const {
    const Graph stored = graph.write_to(folder / name);
    StockModel model = timed_model(stored, 0.2F, kind);
    model.row_width = row_width;
    return {stored, model, options};
  }

  /// By tag. Of links, also the scores of the validation, whose negatives are drawn.
  [[nodiscard]] std::map<std::size_t, std::vector<float>> predictions(TimedGraph graph, const std::string& name) const {
    auto trainer = trainer_on(graph, name);
    // Rows are matched by id, and another future gives the nodes other ids. So they are learned again.
    row_width != 0 ? static_cast<void>(trainer.fit(1)) : trainer.load(folder / "checkpoint");
    std::map<std::size_t, std::vector<float>> found;
    if (graph.kind == TimedGraph::Kind::links) {
      found[0] = {static_cast<float>(trainer.evaluate(Split::val).loss)};
      for (const TimedGraph::Edge& link : graph.tables[0].rows) {
        if (link.tag == 0 || link.time + 1 < graph.split_at[1]) continue;
        const std::array pair{link.source, link.target};
        found[link.tag] = predicted(trainer, {.pairs = pair, .at = std::to_string(link.time)});
      }
      if (std::isnan(found[0][0])) found.erase(0);
      return found;
    }
    for (const Split split : {Split::train, Split::val, Split::test}) {
      const std::vector<float> rows = predicted(trainer, {.split = split});
      for (std::size_t example = 0, row = 0; example < graph.examples(); ++example) {
        if (graph.split_of(example) != split) continue;
        if (graph.tag_of(example) != 0) found[graph.tag_of(example)] = {rows.at(2 * row), rows.at(2 * row + 1)};
        ++row;
      }
    }
    return found;
  }

  ScratchFolder folder;
  Dice dice;
  TimedGraph data;
  ModelKind kind =
      std::array{ModelKind::pna, ModelKind::pna, ModelKind::sage, ModelKind::gat, ModelKind::gine, ModelKind::rgat}.at(
          dice.below(6));
  std::size_t row_width = 0;
  Options options{.memory = 64_MiB, .validate = false, .learning_rate = 0.01F};
};

TEST_CASE("nothing from time t on changes a bit of a prediction up to t") {
  for (std::uint64_t seed = 0; seed < soak_size(1000, 24); ++seed) {
    CAPTURE(seed);
    FutureCase test{seed};
    auto trainer = test.trainer_on(test.data, "trained");
    trainer.fit(1);
    trainer.save(test.folder / "checkpoint");

    const detail::Time cut = TimedGraph::draw_time(test.dice, 5);
    test.data.split_at = {cut / 2, cut};
    tag_examples(test.data, cut, 0.5, test.dice);
    const auto before = test.predictions(test.data, "before");
    CHECK(before == test.predictions(OtherFuture{test.data, cut, test.dice}.data, "after"));
  }
}

TEST_CASE("with learned rows, nothing from a time after the training period changes a bit of a prediction up to it") {
  for (std::uint64_t seed = 0; seed < soak_size(1000, 24); ++seed) {
    CAPTURE(seed);
    FutureCase test{seed};
    test.row_width = 5;
    const detail::Time cut = test.data.split_at[1] = TimedGraph::draw_time(test.dice, test.data.split_at[0]);
    tag_examples(test.data, cut, 0.5, test.dice);
    const auto before = test.predictions(test.data, "before");
    CHECK(before == test.predictions(OtherFuture{test.data, cut, test.dice}.data, "after"));
    if (seed >= 4) continue;
    test.options.rows.learning_rate = 0;
    CHECK(before != test.predictions(test.data, "frozen"));
  }
}

TEST_CASE("with the rule switched off, even for ties alone, the future does change predictions") {
  for (const detail::Time later : {1, 100}) {
    std::size_t changed = 0;
    for (std::uint64_t seed = 0; seed < 16; seed += 4) {
      FutureCase test{seed};
      test.data.frozen_at.reset();
      test.trainer_on(test.data, "trained").save(test.folder / "checkpoint");
      constexpr detail::Time cut = 20;
      for (TimedGraph::Moment& moment : test.data.moments) moment.time = std::min(moment.time, cut);
      tag_examples(test.data, cut, 1, test.dice);
      const auto seeing_ahead = [&](TimedGraph graph, const std::string& name) {
        for (TimedGraph::Moment& moment : graph.moments) moment.time += later;
        return test.predictions(graph, name);
      };
      changed += seeing_ahead(test.data, "before") != seeing_ahead(OtherFuture{test.data, cut, test.dice}.data, "after")
                     ? 1
                     : 0;
    }
    CHECK(changed == 4);
  }
}

TEST_CASE("nothing after the training period changes a bit of the trained weights") {
  for (std::uint64_t seed = 0; seed < soak_size(1000, 24); ++seed) {
    CAPTURE(seed);
    FutureCase test{seed};
    const detail::Time cut = test.data.split_at[0];
    tag_examples(test.data, cut, 0, test.dice);
    const auto weights_from = [&](const TimedGraph& graph, const std::string& name) {
      auto trainer = test.trainer_on(graph, name);
      const std::vector<float> first = trainer.weights();
      trainer.fit(2);
      CHECK(trainer.weights() != first);
      return trainer.weights();
    };
    CHECK(weights_from(test.data, "before") == weights_from(OtherFuture{test.data, cut, test.dice}.data, "after"));
  }
}

}  // namespace
}  // namespace capsule::test
