// Evaluation and prediction: what is done with the rows of exact inference.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/error.hpp>
#include <capsule/core/moments.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/cpu/blas.hpp>
#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/names.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/scans.hpp>
#include <capsule/infer/negatives.hpp>
#include <capsule/infer/scoreboard.hpp>
#include <capsule/infer/task_setup.hpp>
#include <capsule/io/predictions.hpp>
#include <capsule/load/options.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/plan/edge_overlay.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>
#include <capsule/train/any_engine.hpp>
#include <capsule/train/predictor.hpp>

namespace capsule::detail {

/// The rows of a table in any order: from memory if they fit, else a page at a time.
class RowLookup {
 public:
  RowLookup(RowTable table, std::size_t memory) : table_{std::move(table)}, window_{table_.extent, memory} {}

  void read(NodeId node, std::span<float> row) { window_.read(table_.position(node) * table_.width, row); }

 private:
  RowTable table_;
  ColumnWindow window_;
};

template <Device D>
class Scorer {
 public:
  Scorer(Session<D>& session, const Program& recording, const TaskSetup& task, Predictor<D> predictor)
      : session_{&session}, recording_{&recording}, task_{&task}, predictor_{std::move(predictor)} {}

  /// Beside inference: a set and a ranking for each split, and the streams of a sink.
  static std::size_t host_bytes(const TaskSetup& task, const Graph& graph, std::size_t stream_bytes) {
    const std::size_t forecast = graph.steps() != 0 ? 4 * graph.nodes() * (2 * task.width + 3) + stream_bytes : 0;
    return 4 * NodeSet::bytes_for(std::max(graph.examples(), rows_an_example(graph))) + forecast + 3 * stream_bytes +
           (task.ranks(false) ? 3 * Ranking::bytes_for(stream_bytes) : 0);
  }

  static std::size_t negative_bytes(const TaskSetup& task, const Graph& graph) {
    return Arena::charge(std::min(Negatives::most, graph.nodes()) * task.width * sizeof(float));
  }

  /// One pass serves all the splits. The task has surveyed the labels.
  std::vector<Evaluation> evaluate(std::span<const Split> splits) {
    session_->cache.prepare();
    if (task_->kind == TaskKind::link) return evaluate_links(splits);
    auto targets = std::make_shared<NodeSet>(context().arena, graph().examples());
    std::vector<NodeSet> members;
    std::deque<Boards> boards;
    for (const Split split : splits) {
      targets->insert(members.emplace_back(examples_of(split)));
      boards.emplace_back(*task_, task_->ranks(false), context());
    }
    targets->count();

    LabelReader labels{graph(), task_->kind, task_->label_words(), context()};
    const std::size_t words = task_->label_words();
    ColumnWindow offsets = open_offsets();
    std::vector<float> trivial = task_->trivial_output();
    std::vector<float> latest(graph().steps() != 0 ? graph().nodes() : 0);
    std::optional<ColumnWindow> series;
    if (!latest.empty()) series.emplace(open_column(graph(), stored::series, context()), context().stream_bytes());
    predictor_.infer(*recording_, targets, [&](std::span<const NodeId> examples, Matrix<float> outputs) {
      for (std::size_t row = 0; row < examples.size(); ++row) {
        if (series) task_->windows(session_->options).read_latest(*series, examples[row], latest);
        for (std::size_t i = 0; i < splits.size(); ++i) {
          if (!members[i].contains(examples[row])) continue;
          const std::span<const std::int32_t> all = labels.of(examples[row]);
          for (std::size_t own = 0; own * words < all.size(); ++own) {
            const auto label = all.subspan(own * words, words);
            const std::size_t degree = offsets.range(series ? own : examples[row]).second;
            if (series) std::ranges::fill(trivial, latest[own]);
            boards[i].model.add({outputs.row(row) + own * task_->width, task_->width}, label, degree);
            boards[i].trivial.add(trivial, label, degree);
          }
        }
      }
    });
    std::vector<Evaluation> results(splits.size());
    std::ranges::transform(boards, results.begin(), &Boards::finish);
    return results;
  }

  /// Returns the number of rows written.
  std::size_t predict(const fs::path& path, const PredictOptions& options) {
    const auto lists = context().arena.reserve(options.nodes.size() + options.pairs.size(),
                                               sizeof(NodeId));  // They can rival the budget.
    if (task_->kind == TaskKind::link ? options.pairs.empty() != options.embeddings : !options.pairs.empty()) {
      throw Error{task_->kind == TaskKind::link ? "a model of links predicts for pairs of nodes"
                                                : "only a model of links predicts for pairs",
                  task_->kind == TaskKind::link ? "give `PredictOptions::pairs`, or else `PredictOptions::embeddings`"
                                                : "leave out `PredictOptions::pairs`, or train with `TaskKind::link`"};
    }
    if (!options.pairs.empty()) return predict_pairs(path, options.pairs);
    if (options.split && task_->kind == TaskKind::link)
      throw Error{"the splits of a model of links are of edges, not of nodes", "leave out `PredictOptions::split`"};
    if (options.split && task_->kind == TaskKind::forecast)
      throw Error{"a forecast is of the steps after the series, not of a split", "leave out `PredictOptions::split`"};
    if (options.split && !options.nodes.empty()) throw Error{"both a split and nodes are named", "give one of them"};
    const auto targets =
        std::make_shared<const NodeSet>(options.split ? examples_of(*options.split) : set_of(options.nodes));
    const Program recording =
        options.embeddings && task_->kind != TaskKind::link ? up_to_embedding(*recording_) : *recording_;
    const std::size_t width = recording.output_width();
    const std::size_t rows = options.nodes.empty() ? targets->size() : options.nodes.size();
    using Form = PredictionFile::Form;
    const Form form = options.embeddings                  ? Form::embeddings
                      : task_->kind == TaskKind::forecast ? Form::steps
                      : has_targets(task_->kind)          ? Form::values
                                                          : Form::classes;
    std::optional<PredictionFile> file;
    if (session_->ranks.is_first()) file.emplace(path, form, task_->names, rows, width);
    std::vector<double> exact(width);  // In floats, the probabilities of a confident model would tie at 1.
    const auto write = [&](NodeNames& ids, NodeId node, std::span<float> row) {
      if (!file) return;
      if (form == Form::classes && file->is_table()) {
        // Before the correction, so that a rare class is still named where it is the likeliest of equals.
        const std::size_t chosen = Softmax<float>{row}.best;
        std::ranges::copy(row, exact.begin());
        task_->to_prediction(std::span{exact});
        return file->add_class(ids, node, exact, chosen, task_->positive);
      }
      if (!options.embeddings) task_->to_prediction(row);
      file->add(ids, {&node, 1}, row);
    };

    // Results come in ascending order; for any other, they wait in scratch.
    if (std::ranges::adjacent_find(options.nodes, std::greater_equal{}) == options.nodes.end()) {
      NodeNames ids{graph(), context(), context().stream_bytes()};
      infer(recording, targets, [&](std::span<const NodeId> nodes, Matrix<float> values) {
        for (std::size_t row = 0; row < nodes.size(); ++row) write(ids, nodes[row], {values.row(row), width});
      });
    } else {
      RowLookup table = tabulate(recording, targets);
      NodeNames ids{graph(), context(), context().arena.available()};
      std::vector<float> row(width);
      for (std::size_t done = 0; done < rows; ++done) {
        table.read(options.nodes[done], row);
        write(ids, options.nodes[done], row);
        if (done % 4096 == 0) context().report({"writing", "rows", done, rows});
      }
    }
    publish(file);
    return rows;
  }

  void predict(std::span<const NodeId> nodes, std::span<float> out) {
    const std::size_t width = task_->width;
    if (out.size() != nodes.size() * width) {
      throw Error{fmt::format("{} predictions of {} values do not fit {}", nodes.size(), width, out.size()),
                  "give room for a row each"};
    }
    if (nodes.empty()) return;
    std::multimap<NodeId, std::size_t> places;
    for (const NodeId node : nodes) places.emplace(node, places.size());
    auto place = places.begin();
    infer(*recording_, std::make_shared<const NodeSet>(set_of(nodes)),
          [&](std::span<const NodeId> done, Matrix<float> values) {
            for (std::size_t row = 0; row < done.size(); ++row) {
              task_->to_prediction(std::span{values.row(row), width});
              for (; place != places.end() && place->first == done[row]; ++place)
                std::copy_n(values.row(row), width, &out[place->second * width]);
            }
          });
  }

 private:
  /// A split's scores, beside those of the trivial answer.
  struct Boards {
    Boards(const TaskSetup& task, bool ranks, Context& context)
        : model{task, ranks, context}, trivial{task, false, context} {}

    Evaluation finish() {
      Evaluation result = model.finish();
      result.baseline = trivial.finish_trivial();
      return result;
    }

    Scoreboard model;
    Scoreboard trivial;
  };

  [[nodiscard]] const Graph& graph() const { return session_->graph; }
  [[nodiscard]] Context& context() const { return session_->context; }

  [[nodiscard]] ColumnWindow open_offsets() const {
    return {open_column(graph(), graph().graphs() != 0 ? stored::graph_offsets : stored::offsets, context()),
            context().stream_bytes()};
  }

  [[nodiscard]] NodeSet examples_of(Split split) const {
    return read_node_set(open_column(graph(), stored::split(split), context()), graph().examples());
  }

  /// Of all, if none is listed.
  [[nodiscard]] NodeSet set_of(std::span<const NodeId> listed) const {
    NodeSet targets{context().arena, graph().graphs() != 0 ? graph().graphs() : graph().nodes()};
    if (listed.empty()) targets.insert_all();
    for (const NodeId node : listed) {
      if (node >= targets.universe())
        throw Error{fmt::format("the graph has no node {}", node),
                    fmt::format("give ids from 0 to {}", targets.universe() - 1)};
      targets.insert(node);
    }
    targets.count();
    return targets;
  }

  /// For nodes or graphs. Those of a series get their next steps.
  void infer(const Program& recording, const std::shared_ptr<const NodeSet>& targets, const ResultSink& sink) {
    if (task_->kind != TaskKind::forecast) return predictor_.infer(recording, targets, sink);
    auto next = std::make_shared<NodeSet>(context().arena, graph().steps() + 1);
    next->insert(static_cast<NodeId>(graph().steps()));
    next->count();
    predictor_.infer(recording, next, [&](auto /*step*/, Matrix<float> all) {
      const std::size_t width = all.columns / graph().nodes();
      targets->for_each([&](NodeId node) { sink({&node, 1}, {all.data + node * width, 1, width}); });
    });
  }

  /// It leaves half of the memory.
  RowLookup tabulate(const Program& recording, const std::shared_ptr<const NodeSet>& targets) {
    session_->cache.prepare();
    const Extent rows = [&] {
      Appender out{PagedFile::scratch(context())};
      infer(recording, targets,
            [&](auto /*nodes*/, Matrix<float> values) { out.append(std::span{values.data, values.row(values.rows)}); });
      return out.finish();
    }();
    return {{rows, recording.output_width(), targets}, context().arena.available() / 2};
  }

  void publish(std::optional<PredictionFile>& on_first_rank) const {
    if (on_first_rank) on_first_rank->publish();
    session_->ranks.meet();
  }

  static float dot(std::span<const float> left, const float* right) {
    return cblas_sdot(static_cast<blasint>(left.size()), left.data(), 1, right, 1);
  }

  std::size_t predict_pairs(const fs::path& path, std::span<const NodeId> ends) {
    if (ends.size() % 2 != 0) throw Error{"the last pair has one node", "give a source and a target for each"};
    std::optional<PredictionFile> file;
    if (session_->ranks.is_first()) file.emplace(path, PredictionFile::Form::pairs, task_->names, ends.size() / 2, 1);
    RowLookup table = tabulate(*recording_, std::make_shared<const NodeSet>(set_of(ends)));
    NodeNames ids{graph(), context(), context().arena.available()};
    std::vector<float> source(task_->width);
    std::vector<float> target(task_->width);
    for (std::size_t done = 0; file && done < ends.size(); done += 2) {
      table.read(ends[done], source);
      table.read(ends[done + 1], target);
      file->add(ids, ends.subspan(done, 2), std::array{logistic(dot(source, target.data()))});
      if (done % 4096 == 0) context().report({"writing", "pairs", done / 2, ends.size() / 2});
    }
    publish(file);
    return ends.size() / 2;
  }

  std::vector<Evaluation> evaluate_links(std::span<const Split> splits) {
    if (std::ranges::count(splits, Split::train) != 0)
      throw Error{"the training edges are not scored, since the model sees them", "evaluate val or test"};
    const Random random{session_->options.seed, Purpose::negatives};
    const Negatives pool{graph(), random, context()};
    const std::vector<NodeId>& negatives = pool.nodes();
    auto targets = std::make_shared<NodeSet>(set_of(negatives));
    for (const Split split : splits)
      targets->insert(read_node_set(open_column(graph(), stored::pairs(split), context()), graph().nodes()));
    targets->count();

    std::deque<Boards> boards;
    for (std::size_t i = 0; i < splits.size(); ++i) boards.emplace_back(*task_, true, context());
    ColumnWindow offsets = open_offsets();
    ColumnWindow sides{open_column(graph(), stored::labels, context()), context().stream_bytes()};
    RowLookup table = tabulate(*recording_, targets);
    const std::size_t width = task_->width;
    const Buffer<float> negative_rows = context().arena.template allocate<float>(negatives.size() * width);
    for (std::size_t i = 0; i < negatives.size(); ++i)
      table.read(negatives[i], negative_rows.span().subspan(i * width, width));

    const LinkOptions& options = session_->options.link;
    std::vector<Evaluation> results;
    std::vector<float> rows(3 * width);
    std::vector<float> rivals(options.negatives);
    const std::span<float> own = std::span{rows}.first(width);
    const std::vector<float> zeros(std::max(rows.size(), rivals.size()));
    for (Boards& board : boards) {
      for (Scanner pairs{open_column(graph(), stored::pairs(splits[results.size()]), context())}; !pairs.done();) {
        const auto [target, source] = pairs.read<std::array<NodeId, 2>>();
        const auto side = sides.at<std::int32_t>(source);
        table.read(target, own);
        table.read(source, std::span{rows}.subspan(width, width));
        for (std::size_t found = 0, tries = 0; found < rivals.size(); ++tries) {
          const std::size_t drawn = pool.draw(side, random[target][source][tries]);
          if (negatives[drawn] == target || negatives[drawn] == source) continue;
          if (found == 0) std::copy_n(&negative_rows[drawn * width], width, &rows[2 * width]);
          rivals[found++] = dot(own, &negative_rows[drawn * width]);
        }
        const std::size_t degree = offsets.range(target).second;
        board.model.add_link(rows, dot(own, &rows[width]), rivals, options.hits, degree);
        board.trivial.add_link(std::span{zeros}.first(rows.size()), 0, std::span{zeros}.first(rivals.size()),
                               options.hits, degree);
      }
      Evaluation& result = results.emplace_back(board.finish());
      if (task_->metric == Metric::mrr || task_->metric == Metric::hits)
        result.baseline = by_chance(task_->metric, options);
    }
    return results;
  }

  /// Where each rank is as likely as any other.
  static double by_chance(Metric metric, const LinkOptions& options) {
    Moments scores;
    for (std::size_t rank = 1; rank <= options.negatives + 1; ++rank)
      scores.add(metric == Metric::mrr ? 1 / static_cast<double>(rank) : rank <= options.hits ? 1 : 0);
    return scores.mean;
  }

  Session<D>* session_;
  const Program* recording_;
  const TaskSetup* task_;
  Predictor<D> predictor_;
};

}  // namespace capsule::detail
