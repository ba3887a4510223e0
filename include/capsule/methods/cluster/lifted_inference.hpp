// The output of a model on cells. The whole graph is never lifted, so a node's is that of its batch of clusters; those
// are the batches of validation. The rows wait in scratch, and are then put in the order of their nodes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <capsule/device/device.hpp>
#include <capsule/device/views.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/graph/node_set.hpp>
#include <capsule/graph/permute_rows.hpp>
#include <capsule/graph/schema.hpp>
#include <capsule/infer/inference.hpp>
#include <capsule/infer/weights.hpp>
#include <capsule/load/batch.hpp>
#include <capsule/load/demand.hpp>
#include <capsule/load/session.hpp>
#include <capsule/methods/method.hpp>
#include <capsule/nn/program/passes.hpp>
#include <capsule/nn/program/program.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

inline constexpr std::size_t lifted_run_rows = 256;

/// Of the host, beside the method.
inline void add_lifted_needs(const Program& recording, const Graph& graph, Demand& demand) {
  const std::size_t width = std::max(recording.output_width(), up_to_embedding(recording).output_width());
  const std::size_t bytes = RowShuffle{graph.nodes(), 4 * width}.least_bytes() + 4 * lifted_run_rows * (width + 1);
  demand.other_disk_bytes = 3 * DiskBudget::on_disk(4 * graph.nodes() * (width + 2));  // As found, dealt and in order.
  demand.other_host_bytes = [=, besides = demand.other_host_bytes](std::size_t stream_bytes) {
    return bytes + 4 * stream_bytes + besides(stream_bytes);
  };
}

template <Device D, class T>
void infer_lifted(Session<D>& session, TrainingMethod<D>& method, const Program& program, const T* parameters,
                  const NodeSet& targets, const ResultSink& sink) {
  const std::size_t width = program.output_width();
  std::vector<NodeId> nodes(lifted_run_rows);
  std::vector<float> rows(lifted_run_rows * width);
  const Extent found = [&] {
    Appender out{PagedFile::scratch(session.context)};
    std::size_t done = 0;
    method.cover(program, parameters, [&](const Batch& batch, Matrix<T> outputs) {
      for (std::size_t first = 0; first < batch.size(); first += lifted_run_rows) {
        const std::size_t count = std::min(lifted_run_rows, batch.size() - first);
        session.device.download(&batch.rows.front().nodes[first], std::span{nodes}.first(count));
        download_floats(session.device, outputs.row(first), std::span{rows}.first(count * width));
        for (std::size_t i = 0; i < count; ++i) {
          if (!targets.contains(nodes[i])) continue;
          out.push(targets.position(nodes[i]));
          out.append(std::span{rows}.subspan(i * width, width));
        }
      }
      session.context.report({"predicting", "nodes", done += batch.size(), session.graph.nodes()});
    });
    return out.finish();
  }();

  const auto scan = [&](const RowSink& take) {
    const std::span row = std::span{rows}.first(width);
    for (Scanner in{found}; !in.done();) {
      const auto place = in.read<std::uint32_t>();
      in.read(row);
      take(place, std::as_bytes(row));
    }
  };
  NodeCursor cursor{targets};
  RowShuffle{targets.size(), 4 * width}.run(session.context, scan, [&](std::span<const std::byte> ordered) {
    for (auto rest = view_as<const float>(ordered); !rest.empty();) {
      const std::size_t count = std::min(lifted_run_rows, rest.size() / width);
      std::copy_n(rest.begin(), count * width, rows.begin());
      sink(cursor.take(std::span{nodes}.first(count)), {rows.data(), count, width});
      rest = rest.subspan(count * width);
    }
  });
}

}  // namespace capsule::detail
