// A typed store that has been updated, against an import of all its data that is like the first.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/ranges.h>

#include <capsule/graph/verify.hpp>
#include <capsule/io/readers.hpp>
#include <capsule/plan/reorder.hpp>
#include <capsule/plan/update.hpp>

#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/scratch_folder.hpp"
#include "support/stores.hpp"

namespace capsule::test {
namespace {

/// A line for each node and for each edge, by their ids.
std::multiset<std::string> facts_of_typed(const Graph& graph) {
  using namespace detail;
  Context context{{16_MiB, false}, 1};
  NodeNames names{graph, context, 1_MiB};
  const auto labels = read_column<std::int32_t>(graph, stored::labels);
  const auto targets = graph.classes() == 0 ? read_column<float>(graph, stored::targets) : std::vector<float>{};
  std::vector<std::string_view> splits(graph.nodes());
  for (const Split split : every_split) {
    for (const NodeId node : read_column<NodeId>(graph, stored::split(split))) splits[node] = name_of(split);
  }
  std::multiset<std::string> facts;
  std::vector<float> row(graph.feature_width());
  Scanner rows{open_rows(graph, stored::features, context)};
  for (NodeId node = 0; node < graph.nodes(); ++node) {
    rows.read(std::span{row});
    facts.insert(fmt::format("{} {} {} {} {}", names.of(node), row, labels[node], targets.empty() ? 0 : targets[node],
                             splits[node]));
  }
  row.resize(edge_row_width(graph));
  Scanner edge_rows{open_edge_features(graph, row.size(), context).extent};
  for_each_edge(graph, context, "", [&](NodeId source, NodeId target, float weight, EdgeRow /*row*/) {
    edge_rows.read(std::span{row});
    facts.insert(fmt::format("{} {} {} {}", std::string{names.of(source)}, std::string{names.of(target)}, weight, row));
  });
  return facts;
}

/// Tables of which batch b adds so many rows to each. A row names only nodes of its own batch or an earlier one.
struct GrowingBank {
  static constexpr std::array<std::size_t, 4> accounts{0, 40, 55, 55};
  static constexpr std::array<std::size_t, 4> cards{0, 20, 20, 29};

  explicit GrowingBank(std::size_t tags_at_first = 6) {
    Dice dice{3};
    const std::array splits{"train", "val", "train", "test"};
    for (std::size_t batch = 0; batch < 3; ++batch) {
      const auto account = [&] { return dice.below(accounts.at(batch + 1)); };
      const auto colour = [&] { return std::array{"red", "blue", "green"}.at(dice.below(batch == 0 ? 2 : 3)); };
      std::ofstream out = table("accounts", batch, "id,balance,colour,closed,split,branch");
      for (std::size_t i = accounts.at(batch); i < accounts.at(batch + 1); ++i) {
        out << fmt::format("a{},{},{},{},{},b{}\n", i, i % 9 == 0 ? "" : std::to_string(dice.below(500)), colour(),
                           i % 7 == 3         ? ""
                           : dice.chance(0.5) ? "yes"
                                              : "no",
                           splits.at(i % 4), dice.below(3 + batch));
      }
      out = table("cards", batch, "limit,owner");
      for (std::size_t i = cards.at(batch); i < cards.at(batch + 1); ++i)
        out << fmt::format("{}.5,{}\n", dice.below(90), i % 6 == 5 ? "" : fmt::format("a{}", account()));
      out = table("pays", batch, "payer,payee,amount,fee,fraud,split");
      for (std::size_t i = 0; i < 90; ++i) {
        out << fmt::format("a{},a{},{}.25,{}.5,{},{}\n", account(), account(), dice.below(70), dice.below(9),
                           i % 8 == 1         ? ""
                           : dice.chance(0.5) ? "yes"
                                              : "no",
                           splits.at(i % 4));
      }
      out = table("marks", batch, "card,tag,kind,strength");
      for (std::size_t i = 0; i < (batch == 0 ? tags_at_first + 20 : 30); ++i) {
        out << fmt::format("{},{},{},{}\n", dice.below(cards.at(batch + 1)),
                           batch == 0 ? 2 * (i % tags_at_first) : dice.below(15), i % 2 == 0 ? "has" : "had",
                           batch == 1 ? 1 + dice.below(3) : 1);
      }
    }
  }

  [[nodiscard]] std::filesystem::path file(std::string_view name, std::size_t batch) const {
    return folder / fmt::format("{}_{}.csv", name, batch);
  }

  [[nodiscard]] std::ofstream table(std::string_view name, std::size_t batch, std::string_view heading) const {
    std::ofstream out{file(name, batch)};
    out << heading << '\n';
    return out;
  }

  /// Of the first so many batches. `label` is a column of the accounts or of the payments.
  [[nodiscard]] GraphSchema schema(std::size_t batches, const std::string& label) const {
    const auto input = [&, this](std::string_view name, std::span<const std::size_t> ends = {}) {
      TableInput files{.missing_as_mean = true};
      for (std::size_t batch = 0; batch < batches; ++batch) {
        if (ends.empty() || ends[batch] != ends[batch + 1]) files.files.push_back(file(name, batch));
      }
      return files;
    };
    using Names = std::vector<std::string>;
    GraphSchema all{{{.name = "branch"},
                     {.name = "account",
                      .input = input("accounts", accounts),
                      .features = Names{"balance", "colour"},
                      .keys = {{"branch", "branch"}}},
                     {.name = "card", .input = input("cards", cards), .id = "none", .keys = {{"owner", "account"}}},
                     {.name = "tag"}},
                    {{.name = "pays",
                      .input = input("pays"),
                      .source = {"payer", "account"},
                      .target = {"payee", "account"},
                      .features = Names{"amount"}},
                     {.name = "marks",
                      .input = input("marks"),
                      .source = {"card", "card"},
                      .target = {"tag", "tag"},
                      .weight = "strength",
                      .relation = "kind",
                      .direction = Direction::forward}}};
    (label == "closed" ? all.nodes[1].label : all.edges[0].label) = {label};
    return all;
  }

  ScratchFolder folder;
};

TEST_CASE("an updated typed store is an import of all its rows, whatever has the labels and however it was ordered") {
  struct Case {
    std::string label;
    bool reordered = false;
    FeatureLayout layout = FeatureLayout::automatic;
    std::size_t tags = 6;  // Above 16,384, their features are made from their degrees.
  };
  for (const Case& one : {Case{"closed"}, Case{"fraud", true}, Case{"fee", false, FeatureLayout::sparse},
                          Case{"closed", true, FeatureLayout::dense, 16'400}}) {
    CAPTURE(one.label);
    const GrowingBank bank{one.tags};
    const auto first = bank.folder / "first";
    const auto store = bank.folder / "store";
    const ImportOptions options{.memory = 32_MiB, .normalize = Normalize::standard, .feature_layout = one.layout};
    import_graph(bank.schema(1, one.label), first, options);
    if (one.reordered)
      reorder(open(first), partition(open(first), 4, HashPartitioner{}, {.memory = 8_MiB}), store, {.memory = 32_MiB});
    if (!one.reordered) std::filesystem::copy(first, store);
    const auto check_against_import_of = [&](std::size_t batches) {
      import_graph(bank.schema(batches, one.label), bank.folder / "fresh",
                   {.memory = 32_MiB, .like = first, .force = true});
      const Graph fresh = open(bank.folder / "fresh");
      const Graph updated = open(store);
      verify(updated);
      CHECK(facts_of_typed(updated) == facts_of_typed(fresh));
      auto attributes = store_of(updated).bundle.attributes();
      CHECK(attributes.erase("reordered") == (one.reordered ? 1 : 0));
      CHECK(attributes == store_of(fresh).bundle.attributes());
      CHECK(label_names(updated) == label_names(fresh));
    };

    Partition parts = partition(open(store), 3, {}, {.memory = 8_MiB});
    const Partition before = parts;
    const Graph old = open(first);
    std::ofstream{bank.folder / "new.toml"}
        << "[nodes.account]\nfiles = 'accounts_1.csv'\n[edges.marks]\nfiles = 'marks_1.csv'\n"
           "[edges.pays]\nfiles = 'pays_1.csv'\n";
    const UpdateReport added = update(store, bank.folder / "new.toml", {.memory = 32_MiB}, &parts);
    check_against_import_of(2);
    const Graph grown = open(store);
    CHECK(added.added_nodes == parts.part_of.size() - before.part_of.size());
    CHECK(parts.part_of.size() == detail::own_nodes(grown));
    CHECK(added.added_edges == 2 * 15 + 2 * 90 + 30);
    CHECK(added.added_labels == 0);
    CHECK(std::ranges::max(parts.part_of) == 2);
    // No card gains an incoming edge, and so none moves.
    CHECK(std::ranges::equal(std::span{parts.part_of}.subspan(detail::types_of(grown)->first(2), 20),
                             std::span{before.part_of}.subspan(detail::types_of(old)->first(2), 20)));

    const GraphFiles last{.edges = {bank.file("marks", 2), bank.file("pays", 2)}, .features = {bank.file("cards", 2)}};
    update(store, last, {.memory = size_named_in(error_of([&] { return update(store, last, {.memory = 1}); }))});
    check_against_import_of(3);
  }
}

TEST_CASE("an update of a typed store takes late labels, and loses nothing when it is refused") {
  const GrowingBank bank;
  const auto store = bank.folder / "store";
  import_graph(bank.schema(1, "closed"), store, {.memory = 32_MiB});
  const std::uint64_t before = open(store).fingerprint();
  const auto refusal_of = [&](const auto& additions) {
    std::string message = error_of([&] { return update(store, additions, {.memory = 32_MiB}); });
    CHECK(open(store).fingerprint() == before);
    return message;
  };
  const auto with_text = [&](const char* name, std::string_view text) {
    std::ofstream{bank.folder / name} << text;
    return std::vector{bank.folder / name};
  };
  CHECK(contains(refusal_of(GraphFiles{.edges = {bank.file("pays", 1)}}), "pays_1.csv, line"));
  CHECK(contains(refusal_of(GraphFiles{.features = {bank.file("accounts", 0)}}),
                 "the store has the account 'a0' already"));
  CHECK(contains(refusal_of(GraphFiles{.edges = with_text("more.csv", "a,b\n1,2\n")}), "not clear which table"));
  CHECK(contains(refusal_of(GraphFiles{.edges = with_text("marks.csv", "card,tag,kind,strength\n1,2,wants,1\n")}),
                 "relation 'wants'"));
  CHECK(contains(refusal_of(GraphFiles{.edges = with_text("pays.csv", "payer,payee\na1,a2\n")}), "amount"));
  CHECK(contains(
      refusal_of(GraphFiles{.labels = with_text("late.csv", "id,closed\na0,yes\na1,no\na2,yes\na4,no\na5,yes\n")}),
      "has another label"));
  CHECK(contains(refusal_of(GraphSchema{.nodes = {{.name = "shop", .input = {{bank.file("cards", 2)}}}}}),
                 "is not in the earlier store"));
  CHECK(contains(refusal_of(GraphSchema{.nodes = {{.name = "card"}}}), "nothing to add"));
  CHECK(contains(
      refusal_of(GraphSchema{.edges = {{.name = "pays", .input = {{bank.file("pays", 0)}}, .label = {"fraud"}}}}),
      "labels"));

  const std::size_t trained = open(store).size(Split::train);
  const auto late = with_text("late.csv", "id,closed,split\na3,yes,train\na10,no,train\n");
  const UpdateReport added = update(store, {.labels = late}, {.memory = 32_MiB});
  CHECK(std::array<std::size_t, 3>{added.added_nodes, added.added_edges, added.added_labels} ==
        std::array<std::size_t, 3>{0, 0, 2});
  const Graph graph = open(store);
  CHECK(graph.size(Split::train) == trained + 2);
  CHECK(schema_text(graph).starts_with("# This makes the store as it was first imported"));
  const auto nodes = find_nodes(graph, std::array<std::string, 2>{"a3", "a10"});
  const auto labels = detail::read_column<std::int32_t>(graph, detail::stored::labels);
  CHECK(label_names(graph).at(static_cast<std::size_t>(labels[nodes[0]])) == "yes");
  CHECK(label_names(graph).at(static_cast<std::size_t>(labels[nodes[1]])) == "no");
}

}  // namespace
}  // namespace capsule::test
