// What a column's heading says: its use, and what its ids count.
#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <capsule/io/entry.hpp>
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
    "friend",       "follow",       "follower",   "followee",   "followed", "following", "neighbor",     "neighbour",
    "parent",       "child",        "father",     "mother",     "ancestor", "manager",   "boss",         "supervisor",
    "advisor",      "mentor",       "contact",    "spouse",     "peer",     "coauthor",  "collaborator", "colleague",
    "cite",         "cited",        "citing",     "referrer",   "referral", "mention",   "successor",    "predecessor",
    "next",         "previous",     "prev",       "connection", "related",  "similar",   "dependency",   "opponent",
    "prerequisite", "counterparty", "beneficiary"};
/// Such a one is a document beside a document, and a thing of its own beside anything else.
inline const List pointers{"link", "reference", "ref", "citation", "reply"};
inline const List documents{"page", "url",    "site", "paper",   "article", "document",
                            "doc",  "patent", "post", "comment", "tweet"};
/// In pairs: the parts that nodes of one type play in an edge.
inline const List roles{"buyer",    "seller",    "lender",  "borrower", "creditor", "debtor",   "winner",
                        "loser",    "predator",  "prey",    "attacker", "defender", "attacker", "victim",
                        "importer", "exporter",  "cause",   "effect",   "home",     "away",     "pickup",
                        "dropoff",  "departure", "arrival", "ego",      "alter",    "voter",    "candidate",
                        "client",   "server",    "pre",     "post",     "old",      "new",      "person",
                        "partner",  "von",       "nach",    "quelle",   "ziel",     "origen",   "destino"};
/// They name an end beside their partner, and a thing beside a noun: user_id,destination_id.
inline const List ends_or_things{"source", "origin", "dest", "destination", "subject", "object"};
/// What people rate, buy or visit.
inline const List goods{"item", "product", "movie",    "film",     "book",   "song", "track", "artist",
                        "game", "video",   "business", "merchant", "method", "tag",  "asin",  "isbn"};
inline const List people{"user", "customer", "person", "account", "author", "member"};
/// A column whose heading ends in one of these is about an edge, and is no end of it.
inline const List measures{"time",  "timestamp", "ts",    "date", "datetime", "year", "step",      "rating", "amount",
                           "value", "score",     "count", "type", "relation", "rel",  "predicate", "label"};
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
  return words_in(cell).back() == "id" ||
         std::ranges::any_of(std::array{relatives, pointers, roles, goods, people, measures},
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

inline bool are_paired_roles(std::string_view one, std::string_view other) {
  for (const auto* pair = heading_words::roles.begin(); pair != heading_words::roles.end(); pair += 2) {
    if (std::minmax(one, other) == std::minmax(pair[0], pair[1])) return true;
  }
  return false;
}

enum class Kinship : std::uint8_t {
  none,
  relative,  ///< One takes its type from the other, as 'friend' does from whatever it stands beside.
  twins,     ///< They are made for each other, as caller and callee are.
};

inline Kinship kinship_of(std::string_view one, std::string_view other) {
  using namespace heading_words;  // NOLINT(google-build-using-namespace)
  if (one.empty() != other.empty())
    return is_among(one.empty() ? other : one, relatives) ? Kinship::relative : Kinship::none;
  if (one != other && (one.starts_with(other) || other.starts_with(one)) && are_forms_of_one_word(one, other))
    return Kinship::relative;  // As call and caller.
  if (are_forms_of_one_word(one, other) || are_paired_roles(one, other) ||
      (is_among(one, relatives) && is_among(other, relatives)))
    return Kinship::twins;
  const auto takes_after = [](std::string_view noun, std::string_view beside) {
    return is_among(noun, relatives) || (is_among(noun, pointers) && is_among(beside, documents));
  };
  return takes_after(one, other) || takes_after(other, one) ? Kinship::relative : Kinship::none;
}

/// The 'user' and 'item' of user_id and item_id. Headings that are not known to name one kind of thing name two.
inline std::optional<std::array<std::string, 2>> different_things(std::string_view source, std::string_view target) {
  if (plain_heading(source) == "u" && plain_heading(target) == "i") return {{"user", "item"}};
  std::vector<std::string> ones = nouns_in(source);
  std::vector<std::string> others = nouns_in(target);
  if (ones.empty() != others.empty()) {
    const std::vector<std::string> words = words_in(ones.empty() ? source : target);
    if (!words.empty() && is_among(words.front(), heading_words::ends_or_things))
      (ones.empty() ? ones : others).push_back(words.front());
  }
  for (; !ones.empty() && !others.empty() && ones.back() == others.back(); others.pop_back()) ones.pop_back();
  if (ones.empty() || others.empty() || kinship_of(ones.back(), others.back()) != Kinship::none) return std::nullopt;
  return std::array{ones.back(), others.back()};
}

}  // namespace capsule::detail
