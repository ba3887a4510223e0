// The library names an option in backticks, as its C++ caller writes it. Here each becomes a flag, or a keyword of
// the Python package. Whatever the table lacks stays as it is, and so does a user's own text.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <fmt/core.h>

namespace cli {

enum class Caller : std::uint8_t { command, python };

struct OptionName {
  std::string_view in_cpp;
  std::string_view flag;  ///< With its value, if the name in C++ stands for one.
};

inline constexpr auto option_names = std::to_array<OptionName>({
    {"AdaptOptions::draws", "--draws"},
    {"AdaptOptions::shots", "--shots"},
    {"Capsules", "--method capsule"},
    {"Clusters", "--method cluster"},
    {"Cpu", "--device cpu"},
    {"DateOrder::day_first", "--dates dmy"},
    {"DateOrder::month_first", "--dates mdy"},
    {"Dcrnn::horizon", "--horizon"},
    {"Dcrnn::layers", "--layers"},
    {"Decomposition::subdomains", "--subdomains"},
    {"Delayed", "--method delayed"},
    {"Embedding::width", "--hidden"},
    {"Exact", "--method exact"},
    {"GatConv::heads", "--heads"},
    {"GcnConv::weighted", "--weighted"},
    {"GraphFiles::adjacency", "--adjacency"},
    {"GraphFiles::coordinates", "--coordinates"},
    {"GraphFiles::edges", "--edges"},
    {"GraphFiles::features", "--features"},
    {"GraphFiles::labels", "--labels"},
    {"GraphFiles::series", "--series"},
    {"GraphFiles::splits", "--splits"},
    {"ImportOptions::allow_repeats", "--allow-repeats"},
    {"ImportOptions::feature_layout", "--feature-layout"},
    {"ImportOptions::feature_type", "--feature-type"},
    {"ImportOptions::force", "--force"},
    {"ImportOptions::frozen_at", "--frozen-at"},
    {"ImportOptions::gap", "--gap"},
    {"ImportOptions::like", "--like"},
    {"ImportOptions::memory", "--memory"},
    {"ImportOptions::missing", "--missing"},
    {"ImportOptions::missing_as_mean", "--missing mean"},
    {"ImportOptions::normalize", "--normalize"},
    {"ImportOptions::seed", "--seed"},
    {"ImportOptions::split", "--split"},
    {"ImportOptions::split_at", "--split-at"},
    {"ImportOptions::split_index", "--split-index"},
    {"ImportOptions::test_edges", "--test-edges"},
    {"ImportOptions::undirected", "--undirected"},
    {"ImportOptions::val_edges", "--val-edges"},
    {"LabelKind::classes", "--task classification"},
    {"LabelKind::flags", "--task multilabel"},
    {"LabelKind::numbers", "--task regression"},
    {"LeakOptions::examples", "--examples"},
    {"LeakOptions::times", "--times"},
    {"LinkOptions::decoder", "--decoder"},
    {"LinkOptions::loss", "--loss"},
    {"LinkOptions::negatives", "--negatives"},
    {"LinkOptions::top", "--top"},
    {"Mpi", "--no-nccl"},
    {"Norm::layer", "--norm layer"},
    {"Normalize::none", "--normalize none"},
    {"Normalize::rows", "--normalize rows"},
    {"Normalize::standard", "--normalize standard"},
    {"Options::allow_heavy_pruning", "--allow-heavy-pruning"},
    {"Options::balanced", "--balanced"},
    {"Options::batch_size", "--batch-size"},
    {"Options::cache", "--cache"},
    {"Options::capsules", "--capsules"},
    {"Options::class_weights = false", "--no-class-weights"},
    {"Options::class_weights", "--class-weights"},
    {"Options::clip", "--clip"},
    {"Options::decomposition", "--optimizer"},
    {"Options::device_memory", "--device-memory"},
    {"Options::disk", "--disk"},
    {"Options::fanout", "--fanout"},
    {"Options::keep_best", "--keep-best"},
    {"Options::layout_log", "--layout-log"},
    {"Options::learning_rate", "--lr"},
    {"Options::link", "--held-out"},
    {"Options::memory", "--memory"},
    {"Options::metric", "--metric"},
    {"Options::mix", "--mix"},
    {"Options::patience", "--patience"},
    {"Options::positive", "--positive"},
    {"Options::task", "--task"},
    {"Options::time", "--history"},
    {"Options::validate = false", "--no-validate"},
    {"Options::weight_decay", "--weight-decay"},
    {"Options::window", "--window"},
    {"PartitionOptions::memory", "--memory"},
    {"Partitioner", "--partitioner"},
    {"PredictOptions::at", "--at"},
    {"PredictOptions::embeddings", "--embeddings"},
    {"PredictOptions::nodes", "--nodes"},
    {"PredictOptions::pairs", "--pairs"},
    {"PredictOptions::relation", "--relation"},
    {"PredictOptions::split", "--split"},
    {"PredictOptions::top", "--top"},
    {"PretrainOptions::pairs", "--pairs"},
    {"Pruner", "--pruner"},
    {"RgcnConv::bases", "--bases"},
    {"RowOptions::learning_rate", "--row-lr"},
    {"RowOptions::penalty", "--row-penalty"},
    {"Stack::dropout", "--dropout"},
    {"Stack::hidden", "--hidden"},
    {"StockModel::row_width", "--row-width"},
    {"TableOptions::dates", "--dates"},
    {"TableOptions::decimal = ','", "--decimal comma"},
    {"TableOptions::decimal = '.'", "--decimal point"},
    {"TableOptions::decimal", "--decimal"},
    {"TableOptions::edge_feature_columns", "--edge-feature-columns"},
    {"TableOptions::edge_label_columns", "--edge-label-column"},
    {"TableOptions::encoding", "--encoding"},
    {"TableOptions::feature_columns", "--feature-columns"},
    {"TableOptions::first_id", "--first-id"},
    {"TableOptions::header = false", "--no-header"},
    {"TableOptions::header = true", "--header"},
    {"TableOptions::id_column", "--id-column"},
    {"TableOptions::label_columns", "--label-column"},
    {"TableOptions::relation_column", "--relation-column"},
    {"TableOptions::separator", "--separator"},
    {"TableOptions::source_column", "--source-column"},
    {"TableOptions::source_type", "--source-type"},
    {"TableOptions::split_column", "--split-column"},
    {"TableOptions::target_column", "--target-column"},
    {"TableOptions::target_type", "--target-type"},
    {"TableOptions::time_column", "--time-column"},
    {"TableOptions::unlabelled", "--unlabelled"},
    {"TableOptions::weight_column", "--weight-column"},
    {"TaskKind::link", "--task link"},
    {"TimeOptions::history", "--history"},
    {"TimeOptions::neighbours", "--neighbours"},
    {"TimeOptions::past_labels", "--past-labels"},
    {"TimeOptions::subsample", "--subsample"},
    {"learning_rate", "--lr"},
    {"parts", "--parts"},
});

/// From a number, a "text" or a {"list", "of texts"}.
inline std::string shell_word(std::string_view value) {
  const bool is_list = value.starts_with('{');
  if (!is_list) return std::string{value.starts_with('"') ? value.substr(1, value.size() - 2) : value};
  std::string list{value.substr(2, value.size() - 4)};
  for (std::size_t at = 0; (at = list.find("\", \"", at)) != std::string::npos;) list.replace(at, 4, ",");
  return fmt::format("'{}'", list);
}

inline std::string as_flag(std::string_view flag, std::string_view value) {
  if (value.empty()) return std::string{flag};
  const std::string word = shell_word(value);
  return fmt::format("{}{}{}", flag, word.starts_with('-') ? "=" : " ", word);
}

inline std::string as_keyword(const OptionName& option, std::string_view cpp_value) {
  const bool is_negated = option.flag.starts_with("--no-");
  const std::string_view flag = option.flag.substr(is_negated ? 5 : 2);
  const std::size_t blank = flag.find(' ');
  std::string keyword{flag.substr(0, blank)};
  std::ranges::replace(keyword, '-', '_');
  if (is_negated || option.in_cpp.ends_with(" = true"))
    return fmt::format("`{}={}`", keyword, is_negated ? "False" : "True");
  if (blank != std::string_view::npos) return fmt::format("`{}=\"{}\"`", keyword, flag.substr(blank + 1));
  if (cpp_value.empty()) return fmt::format("`{}`", keyword);
  if (cpp_value.starts_with('{')) return fmt::format("`{}=[{}]`", keyword, cpp_value.substr(1, cpp_value.size() - 2));
  return fmt::format("`{}={}`", keyword, cpp_value);
}

/// `code` is a name from the table, or "NAME = VALUE".
inline std::optional<std::string> option_for(Caller caller, std::string_view code) {
  const auto find = [](std::string_view name) { return std::ranges::find(option_names, name, &OptionName::in_cpp); };
  const auto* option = find(code);
  std::string_view value;
  if (const std::size_t equals = code.find(" = "); option == option_names.end() && equals != std::string_view::npos) {
    option = find(code.substr(0, equals));
    value = code.substr(equals + 3);
  }
  if (option == option_names.end() || (value.starts_with('{') && value.size() < 4)) return std::nullopt;
  return caller == Caller::python ? as_keyword(*option, value) : as_flag(option->flag, value);
}

inline std::string in_words_of(Caller caller, std::string_view message) {
  std::string text;
  for (std::size_t at = 0; at < message.size(); ++at) {
    // The library's backticks open a word. One in a path, or that opens a quoted cell, is the user's.
    const bool opens = message[at] == '`' && (at == 0 || message[at - 1] == ' ' || message[at - 1] == '(');
    const std::size_t end = opens ? message.find('`', at + 1) : std::string_view::npos;
    const auto option =
        end != std::string_view::npos ? option_for(caller, message.substr(at + 1, end - at - 1)) : std::nullopt;
    text += option ? *option : message.substr(at, 1);
    if (option) at = end;
  }
  return text;
}

}  // namespace cli
