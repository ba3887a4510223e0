// What a column's heading says: its use, and what its ids count.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/io/lower_case.hpp>
#include <capsule/io/text/numbers.hpp>

namespace capsule::detail {

/// The Person of Neo4j's :START_ID(Person) and personId:ID(Person). Empty for any other heading.
inline std::string_view id_space_of(std::string_view heading) {
  const std::size_t open = heading.find("ID(");
  if (open == std::string_view::npos || heading.find(':') > open || !heading.ends_with(')')) return {};
  return heading.substr(open + 3, heading.size() - open - 4);
}

/// "Node ID", "node_id" and "#nodeId" are one heading. Of Neo4j's name:KEYWORD it is the keyword, with its colon, and
/// of its name:type the name.
inline std::string plain_heading(std::string_view heading) {
  std::string plain = lower_case(heading);
  if (const std::size_t colon = plain.find(':'); colon != std::string::npos) {
    const std::string field = plain.substr(colon, plain.find_first_of("([{", colon) - colon);
    if (is_among(field, {":id", ":start_id", ":end_id", ":label", ":type", ":ignore"})) return field;
    if (is_among(field, {":int", ":long", ":float", ":double", ":boolean", ":string", ":date", ":datetime"}))
      plain.resize(colon);
  }
  std::erase_if(plain, [](char letter) { return std::string_view{" _-.:#%"}.find(letter) != std::string_view::npos; });
  return plain;
}

/// What U10 and U11 have in common.
inline std::string without_digits(std::string text) {
  std::erase_if(text, is_digit);
  return text;
}

/// As a spreadsheet calls its row of sums.
inline bool says_total(std::string_view cell) {
  return cell.size() < 16 && is_among(plain_heading(cell), {"total", "totals", "grandtotal", "subtotal", "sum"});
}

/// In lower case. A word ends at a mark, before a capital, and between letters and digits: myEdges_2 has three.
inline std::vector<std::string> words_in(std::string_view name) {
  std::vector<std::string> words;
  unsigned char before = ' ';
  const auto is_in_word = [](unsigned char code) { return std::isalnum(code) != 0 || code > 0x7F; };
  for (const char letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    if (is_in_word(code)) {
      if (!is_in_word(before) || is_digit(letter) != is_digit(static_cast<char>(before)) ||
          (std::islower(before) != 0 && std::isupper(code) != 0))
        words.emplace_back();
      words.back() += static_cast<char>(std::tolower(code));
    }
    before = code;
  }
  return words;
}

/// The headings that say what a column is for, the likeliest first.
namespace headings {
using List = std::initializer_list<std::string_view>;
inline const List source{":start_id", "source",   "src",        "from",    "sourceid", "srcid",  "fromid", "sourcenode",
                         "srcnode",   "fromnode", "fromnodeid", "startid", "head",     "sender", "origin", "follower",
                         "citing",    "id1",      "node1",      "txid1",   "row",      "u"};
inline const List target{":end_id",  "target", "dst",   "to",         "dest",      "destination",
                         "targetid", "dstid",  "toid",  "targetnode", "dstnode",   "tonode",
                         "tonodeid", "endid",  "tail",  "receiver",   "recipient", "followee",
                         "cited",    "id2",    "node2", "txid2",      "col",       "v"};
inline const List weight{"weight", "weights", "edgeweight", "w"};
inline const List id{":id", "id", "nodeid", "node", "nid", "vertex", "nodeidx", "nodeindex"};
inline const List row_number{"", "unnamed0", "index", "idx"};
inline const List label{"label", "labels", "class", "target", "classlabel", "nodelabel", ":label"};
inline const List split{"split", "set", "subset", "partition"};
inline const List type{"type", "nodetype", "ntype", "kind", ":label"};
}  // namespace headings

/// Words within a heading.
namespace heading_words {
using headings::List;
inline const List source{"source", "src", "from", "orig", "origin", "start", "sender", "head", "subject", "payer"};
inline const List target{"target", "dst",      "tgt",       "to",   "dest",   "destination",
                         "end",    "receiver", "recipient", "tail", "object", "payee"};
/// They say that a column has ids, or where it stands, and not what it counts.
inline const List fillers{"id",    "ids",    "idx",    "index", "name", "key",    "no",    "nr",    "num", "number",
                          "code",  "node",   "vertex", "uuid",  "col",  "column", "row",   "field", "var", "unnamed",
                          "first", "second", "left",   "right", "one",  "two",    "other", "in",    "out", "who"};
/// Such a one is of the type of whatever it stands beside.
inline const List relatives{
    "friend",    "follow",      "follower",     "followee",  "followed",     "following",    "neighbor",
    "neighbour", "parent",      "child",        "father",    "mother",       "ancestor",     "manager",
    "boss",      "supervisor",  "advisor",      "mentor",    "contact",      "partner",      "spouse",
    "peer",      "coauthor",    "collaborator", "colleague", "reference",    "ref",          "citation",
    "cite",      "cited",       "citing",       "reply",     "referrer",     "referral",     "mention",
    "successor", "predecessor", "next",         "previous",  "prev",         "link",         "connection",
    "related",   "similar",     "dependency",   "opponent",  "prerequisite", "counterparty", "beneficiary"};
/// Two of these are the parts that nodes of one type play in an edge.
inline const List roles{"buyer",    "seller", "lender",    "borrower", "creditor", "debtor",    "winner",   "loser",
                        "predator", "prey",   "attacker",  "defender", "victim",   "importer",  "exporter", "cause",
                        "effect",   "home",   "away",      "pickup",   "dropoff",  "departure", "arrival",  "ego",
                        "alter",    "voter",  "candidate", "client",   "server",   "pre",       "post",     "old",
                        "new",      "von",    "nach",      "quelle",   "ziel",     "origen",    "destino"};
/// What people rate, buy or visit.
inline const List goods{"item", "product", "movie",    "film",     "book",   "song", "track", "artist",
                        "game", "video",   "business", "merchant", "course", "tag",  "asin",  "isbn"};
inline const List people{"user", "customer", "person", "account", "author", "member"};
/// A column whose heading ends in one of these is about an edge, and is no end of it.
inline const List measures{"time",   "timestamp", "ts",    "date",  "datetime", "year",     "step",      "rating",
                           "amount", "value",     "score", "count", "type",     "relation", "predicate", "label"};
}  // namespace heading_words

inline std::string singular(std::string word) {
  if (word.size() > 3 && word.ends_with('s') && !word.ends_with("ss")) word.pop_back();
  return word;
}

/// 0 for a heading such as nameOrig or from_account, and 1 for its partner.
inline std::optional<std::size_t> end_named_by(std::string_view heading) {
  for (const std::string& word : words_in(heading)) {
    if (is_among(word, heading_words::source)) return 0;
    if (is_among(word, heading_words::target)) return 1;
  }
  return std::nullopt;
}

/// The words that say what a column of ids counts: the 'user' of userId, users, from_user and user2.
inline std::vector<std::string> nouns_in(std::string_view heading) {
  if (const std::string_view space = id_space_of(heading); !space.empty()) return {singular(lower_case(space))};
  const auto says_nothing = [](const std::string& word) {
    return word.size() < 2 || is_digit(word.front()) || word == "whom" || is_among(word, heading_words::fillers) ||
           is_among(word, heading_words::source) || is_among(word, heading_words::target);
  };
  std::vector<std::string> nouns;
  for (std::string& word : words_in(heading)) {
    if (word.size() > 3 && word.ends_with("id") && !says_nothing(word)) word.resize(word.size() - 2);
    if (!says_nothing(word)) nouns.push_back(singular(word));
  }
  return nouns;
}

/// Empty if the heading has none.
inline std::string noun_of(std::string_view heading) {
  const std::vector<std::string> nouns = nouns_in(heading);
  return nouns.empty() ? "" : nouns.back();
}

/// Whether a cell is made of the words that head columns of edges.
inline bool is_made_of_heading_words(std::string_view cell) {
  using namespace heading_words;  // NOLINT(google-build-using-namespace)
  const std::string noun = noun_of(cell);
  if (noun.empty()) return end_named_by(cell).has_value();
  return words_in(cell).back() == "id" || std::ranges::any_of(std::array{relatives, roles, goods, people, measures},
                                                              [&](List list) { return is_among(noun, list); });
}

/// As caller and callee, usera and userb, or fromuser and touser.
inline bool are_forms_of_one_word(std::string_view one, std::string_view other) {
  const auto stem = [](std::string_view word, headings::List marks) {
    for (const std::string_view mark : marks) {
      if (word.starts_with(mark)) return word.substr(mark.size());
      if (word.ends_with(mark)) return word.substr(0, word.size() - mark.size());
    }
    return word;
  };
  const auto root = [](std::string_view word) {
    for (const std::string_view ending : {"er", "or", "ee", "ed", "ing", "a", "b"}) {
      if (word.ends_with(ending)) return word.substr(0, word.size() - ending.size());
    }
    return word;
  };
  return root(one) == root(other) || stem(one, heading_words::source) == stem(other, heading_words::target);
}

/// The 'user' and 'item' of user_id and item_id. Headings that are not known to name one kind of thing name two.
inline std::optional<std::array<std::string, 2>> different_things(std::string_view source, std::string_view target) {
  std::vector<std::string> ones = nouns_in(source);
  std::vector<std::string> others = nouns_in(target);
  for (; !ones.empty() && !others.empty() && ones.back() == others.back(); others.pop_back()) ones.pop_back();
  if (ones.empty() || others.empty() || are_forms_of_one_word(ones.back(), others.back())) return std::nullopt;
  const auto count_in = [&](headings::List list) {
    return (is_among(ones.back(), list) ? 1 : 0) + (is_among(others.back(), list) ? 1 : 0);
  };
  if (count_in(heading_words::relatives) != 0 || count_in(heading_words::roles) == 2) return std::nullopt;
  return std::array{ones.back(), others.back()};
}

}  // namespace capsule::detail
