// Exact inference on sparse features starts with one pass that multiplies every node's row by the model's first
// weights. The products, side by side, then stand in for the features, and no dense row is ever made.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <utility>

#include <capsule/core/arena.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/row_table.hpp>
#include <capsule/graph/sparse_block.hpp>
#include <capsule/infer/mirror.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/program/executor.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/nn/program/sparse_first.hpp>
#include <capsule/nn/program/workspace.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// A model in two parts.
struct SparseSplit {
  Program products;  // Compiled.
  Program rest;      // A recording, whose features are the products.

  /// Nothing if the features are dense, or the model reads them so.
  static std::optional<SparseSplit> of(const Program& recording, const Graph& graph) {
    const std::optional<Program> sparse = graph.has_sparse_features() ? sparse_first(recording) : std::nullopt;
    if (!sparse) return std::nullopt;
    Program products = sparse->blank();
    for (const Op& op : sparse->ops) {
      if (!op.is<ops::SparseDense>()) continue;
      const std::size_t product = products.add(op);
      if (product == 0) continue;
      products.output = products.add(
          {.kind = ops::Concat{}, .width = products.output_width() + op.width, .operands = {products.output, product}});
    }
    products = compile(std::move(products));
    products.ops[products.output].lent = Lent::both;

    const Op all{.width = products.output_width()};
    std::size_t first = 0;
    Program rest = rewritten(*sparse, [&](const Op& old, Op& op, Program& made) {
      if (!old.is<ops::SparseDense>()) return;
      op = all;
      if (old.width != all.width) op = {.kind = ops::Columns{first}, .width = old.width, .operands = {made.add(all)}};
      first += old.width;
    });
    return SparseSplit{std::move(products), std::move(rest)};
  }
};

template <Device D>
class SparseProducts {
  using T = typename D::Scalar;

 public:
  /// `device_bytes` is what the device has left.
  SparseProducts(Session<D>& session, Program products, std::size_t device_bytes)
      : session_{&session}, longest_{session.graph}, products_{std::move(products)} {
    const Footprint room{session.context.arena.available(), device_bytes};
    run_rows_ = last_where(0, std::min(session.graph.nodes(), most_run_rows), [&, this](std::size_t rows) {
      return rows == 0 || (longest_.entries(rows) <= most_run_entries && footprint(rows).fits(room));
    });
  }

  [[nodiscard]] bool fits() const { return run_rows_ != 0; }

  [[nodiscard]] RowTable multiply(const T* parameters) const {
    Context& context = session_->context;
    D& device = session_->device;
    const std::size_t nodes = session_->graph.nodes();
    const std::size_t width = products_.output_width();
    Turns<D, Run> runs{context.arena, device, run_rows_, longest_.entries(run_rows_), width};
    Executor<D> executor{device, products_, {{run_rows_}, {}}, Passes::forward};
    SparseBlockWriter blocks{session_->graph, context};
    Appender out{PagedFile::scratch(context)};
    std::size_t begun = 0;
    const auto compute = [&](const Run& run) {
      const std::span<NodeId> listed{run.nodes.here(), std::min(run_rows_, nodes - begun)};
      std::iota(listed.begin(), listed.end(), static_cast<NodeId>(std::exchange(begun, begun + listed.size())));
      std::uint32_t* end = run.block.here();
      const std::size_t size =
          blocks.write(listed, [&](std::span<const std::uint32_t> words) { end = std::ranges::copy(words, end).out; });
      Batch batch;
      batch.rows.push_back({run.nodes.send(device, listed.size()), {}});
      batch.sparse_features = SparseFeatures::in(run.block.send(device, size), listed.size());
      batch.sparse_entries = {static_cast<std::uint32_t>(SparseFeatures::entries_in(size, listed.size()))};
      executor.loan(products_.output).value = run.products.there();
      executor.forward(batch, parameters, std::nullopt);
      run.products.fetch(device, listed.size() * width);
    };
    std::size_t done = 0;
    runs.stream(device, divide_up(nodes, run_rows_), compute, [&](const Run& run) {
      const std::size_t rows = std::min(run_rows_, nodes - done);
      out.append(std::span{run.products.here(), rows * width});
      context.report({"multiplying features", "rows", done += rows, nodes});
    });
    return {out.finish(), width};
  }

 private:
  static constexpr std::size_t most_run_rows = 8192;
  static constexpr std::size_t most_run_entries = std::size_t{1} << 26U;

  struct Run {
    template <class HostAllocator, class DeviceAllocator>
    Run(HostAllocator& host, DeviceAllocator& device, std::size_t rows, std::size_t entries, std::size_t width)
        : nodes{host, device, rows},
          block{host, device, SparseFeatures::words(rows, entries)},
          products{host, device, rows * width} {}

    Mirror<D, NodeId> nodes;
    Mirror<D, std::uint32_t> block;
    Mirror<D, float, T> products;
  };

  [[nodiscard]] Footprint footprint(std::size_t rows) const {
    return footprint_of<D, Turns<D, Run>>(rows, longest_.entries(rows), products_.output_width()) +
           Footprint::on<D>(workspace_bytes<D>(products_, BatchLimits{{rows}, {}}, Passes::forward)) +
           Footprint{2 * session_->context.stream_bytes() + Arena::charge(4 * (rows + 1))};
  }

  Session<D>* session_;
  LongestRows longest_;
  Program products_;
  std::size_t run_rows_ = 0;
};

}  // namespace capsule::detail
