// The few labelled nodes that a prompt is fitted to: their embeddings, the class prototypes, and the loss of
// classifying each by its cosines to those.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <unordered_map>
#include <vector>

#include <capsule/device/cpu.hpp>
#include <capsule/graph/column_window.hpp>
#include <capsule/load/batch_builder.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/tasks.hpp>
#include <capsule/pretrain/full_batch.hpp>
#include <capsule/pretrain/networks.hpp>

namespace capsule::detail {

/// Rows scaled to length 1, which remember enough to take a gradient back.
class UnitRows {
 public:
  explicit UnitRows(Matrix<const float> rows) : width_{rows.columns}, values_{rows.data, rows.row(rows.rows)} {
    for (std::size_t i = 0; i < rows.rows; ++i) {
      const std::span row = std::span{values_}.subspan(i * width_, width_);
      const float length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), least_square));
      for (float& value : row) value /= length;
      lengths_.push_back(length);
    }
  }

  [[nodiscard]] Matrix<const float> view() const { return {values_.data(), lengths_.size(), width_}; }

  void take_back(Matrix<float> slopes) const {
    for (std::size_t row = 0; row < slopes.rows; ++row) {
      const float* const unit = view().row(row);
      const float along = std::inner_product(unit, unit + width_, slopes.row(row), 0.0F);
      for (std::size_t c = 0; c < width_; ++c) slopes(row, c) = (slopes(row, c) - along * unit[c]) / lengths_[row];
    }
  }

 private:
  std::size_t width_;
  std::vector<float> values_;
  std::vector<float> lengths_;
};

class Support {
 public:
  /// With at most so many neighbours of each node.
  static std::size_t bytes_for(const Program& program, std::size_t nodes, std::size_t classes, std::size_t neighbours) {
    const std::size_t rows = nodes * (neighbours + 1);
    const std::size_t hidden = program.output_width();
    return bytes_of<Workspace<float>>(program, BatchLimits{{nodes, rows}, {rows}}, Passes::both) +
           rows * (8 * aligned_width + 96) + 4 * nodes * (classes + 4 * hidden) + 8 * page_bytes;
  }

  /// `nodes` has equally many of each class in turn. `heard` has the input of the `program` for every node.
  Support(Cpu& device, const Program& program, const Graph& graph, const RowTable& heard, std::span<const NodeId> nodes,
          std::size_t classes, std::size_t most_neighbours)
      : program_{&program},
        classes_{classes},
        nodes_{nodes.begin(), nodes.end()},
        batch_{assemble(graph, heard, most_neighbours)},
        executor_{device, program, limits_of(batch_), Passes::both} {}

  /// Sets the "prototypes" among the parameters, adds to `slopes`, and returns the loss.
  double run(ParameterSet& parameters, ParameterSet& slopes) {
    executor_.forward(batch_, parameters.values.data(), std::nullopt);
    const Matrix<const float> embeddings = executor_.value(program_->output);
    const std::size_t shots = embeddings.rows / classes_;
    std::vector<float> per_class(classes_ * embeddings.columns);
    const Matrix<float> sums{per_class.data(), classes_, embeddings.columns};
    for (std::size_t row = 0; row < embeddings.rows; ++row) {
      for (std::size_t c = 0; c < sums.columns; ++c) sums(row / shots, c) += embeddings(row, c);
    }
    const UnitRows own{embeddings};
    const UnitRows prototypes{sums};
    std::copy_n(prototypes.view().data, per_class.size(), parameters["prototypes.weight"].begin());

    std::vector<float> per_pair(embeddings.rows * classes_);
    const Matrix<float> cosines{per_pair.data(), embeddings.rows, classes_};
    gemm<float>(own.view(), prototypes.view(), cosines, {.transpose_right = true});
    const double loss = cross_entropy(cosines, shots);

    const Matrix<float> gradient = executor_.gradient(program_->output);
    gemm<float>(cosines, prototypes.view(), gradient, {});
    gemm<float>(cosines, own.view(), sums, {.transpose_left = true});
    own.take_back(gradient);
    prototypes.take_back(sums);
    for (std::size_t row = 0; row < embeddings.rows; ++row) {
      for (std::size_t c = 0; c < sums.columns; ++c) gradient(row, c) += sums(row / shots, c);
    }
    executor_.backward(slopes.values.data());
    return loss;
  }

 private:
  /// Leaves the gradient in place of the logits.
  static double cross_entropy(Matrix<float> logits, std::size_t shots) {
    const std::vector<float> shares(logits.columns, 1 / static_cast<float>(logits.rows));
    std::vector<float> given(logits.columns);
    double loss = 0;
    for (std::size_t row = 0; row < logits.rows; ++row) {
      std::copy_n(logits.row(row), given.size(), given.begin());
      loss += Classification::loss(
          Example<float>{given, static_cast<std::int32_t>(row / shots), {}, shares, {logits.row(row), given.size()}});
    }
    return loss;
  }

  Batch assemble(const Graph& graph, const RowTable& heard, std::size_t most_neighbours) {
    Context& context = heard.context();
    ColumnWindow offsets{open_column(graph, stored::offsets, context), 2 * page_bytes};
    ColumnWindow sources{open_column(graph, stored::sources, context), 2 * page_bytes};
    ColumnWindow rows{heard.extent, 2 * page_bytes};
    std::unordered_map<NodeId, std::uint32_t> row_of;
    for (const NodeId node : nodes_) row_of.emplace(node, row_of.size());
    const std::size_t labelled = nodes_.size();
    for (std::size_t target = 0; target < labelled; ++target) {
      const auto [first, degree] = offsets.range(nodes_[target]);
      if (degree > most_neighbours)
        context.notice(
            "a labelled node has more neighbours than the budget holds, so its prototype is made from a sample");
      std::vector<std::uint32_t> list(std::min(degree, most_neighbours));
      for (std::size_t i = 0; i < list.size(); ++i) {
        const auto [found, is_new] =
            row_of.try_emplace(sources.at<NodeId>(first + i * degree / list.size()), nodes_.size());
        if (is_new) nodes_.push_back(found->first);
        list[i] = found->second;
      }
      edges_.add(list, degree);
    }
    features_.resize(nodes_.size() * heard.width);
    for (const NodeId node : nodes_) {
      rows.read(node * heard.width, std::span{features_}.subspan(degrees_.size() * heard.width, heard.width));
      degrees_.push_back(static_cast<std::uint32_t>(offsets.range(node).second));
    }
    BatchBuilder builder;
    builder.add_rows({nodes_, degrees_}, labelled);
    builder.add_relation(edges_.view());
    builder.add_rows({nodes_, degrees_});
    builder.batch.features = {features_.data(), nodes_.size(), heard.width};
    return builder.batch;
  }

  const Program* program_;
  std::size_t classes_;
  std::vector<NodeId> nodes_;
  std::vector<std::uint32_t> degrees_;
  std::vector<float> features_;
  HostLists edges_;
  Batch batch_;
  Executor<Cpu> executor_;
};

}  // namespace capsule::detail
