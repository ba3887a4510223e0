// A matrix must give the edges or the features of its dense form, in every format.
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <capsule/io/datasets/edge_file.hpp>

#include "io/files_fixture.hpp"
#include "support/graphs.hpp"

namespace capsule::test {
namespace {

struct PlainMatrix {
  std::size_t rows;
  std::size_t columns;
  int mirror;  // 1: symmetric. -1: skew-symmetric.
  std::vector<float> cells = std::vector<float>(rows * columns);

  float& at(std::size_t row, std::size_t column) { return cells[row * columns + column]; }

  [[nodiscard]] bool lists(std::size_t row, std::size_t column) const {
    return mirror == 0 || row > column || (row == column && mirror > 0);
  }

  void fill(Dice& dice) {
    for (std::size_t cell = 0; cell < cells.size(); ++cell) {
      if (!lists(cell / columns, cell % columns) || dice.chance(0.4)) continue;
      cells[cell] = static_cast<float>(1 + dice.below(40)) / 4;
      if (mirror != 0) at(cell % columns, cell / columns) = static_cast<float>(mirror) * cells[cell];
    }
  }

  std::string market(bool as_array) {
    std::string lines;
    std::size_t count = 0;
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = 0; row < rows; ++row) {
        if (!lists(row, column) || (!as_array && at(row, column) == 0)) continue;
        if (!as_array) lines += fmt::format("{} {} ", row + 1, column + 1);
        lines += fmt::format(fmt::runtime(++count % 2 == 0 ? "{}\n" : "{:.2f}D+00\n"), at(row, column));
      }
    }
    return fmt::format("%%MatrixMarket matrix {} real {}\n% A note\n{} {} {}\n{}", as_array ? "array" : "coordinate",
                       mirror == 0  ? "general"
                       : mirror > 0 ? "symmetric"
                                    : "skew-symmetric",
                       rows, columns, as_array ? "" : std::to_string(count), lines);
  }

  NumpyArrays scipy(const std::string& format) {
    const bool by_rows = format == "csr";
    Ids ends{0};
    Ids lines;
    Ids indices;
    std::vector<float> values;
    for (std::size_t line = 0; line < (by_rows ? rows : columns); ++line) {
      for (std::size_t index = by_rows ? columns : rows; index-- > 0;) {
        const float value = by_rows ? at(line, index) : at(index, line);
        if (value == 0) continue;
        lines.push_back(static_cast<std::int64_t>(line));
        indices.push_back(static_cast<std::int64_t>(index));
        values.push_back(value);
      }
      ends.push_back(std::ssize(values));
    }
    NumpyArrays arrays{{"format", npy_header({"|S3", {}}) + format},
                       {"shape", npy(std::vector{rows, columns})},
                       {"data", npy(values, {"<f8"})}};
    arrays[format == "coo" ? "row" : "indices"] = npy(indices, {"<i4"});
    arrays[format == "coo" ? "col" : "indptr"] = npy(format == "coo" ? lines : ends, {"<i4"});
    return arrays;
  }
};

TEST_CASE_FIXTURE(ImportFixture, "a matrix in any format gives the edges and the features of its dense form") {
  using Weights = std::map<std::pair<std::size_t, std::size_t>, float>;
  Dice dice{4};
  for (PlainMatrix plain : {PlainMatrix{130, 130, 0}, {7, 3, 0}, {2, 9, 0}, {6, 6, 1}, {6, 6, -1}}) {
    plain.fill(dice);
    const std::size_t first_column = plain.rows == plain.columns ? 0 : plain.rows;
    Weights expected;
    for (std::size_t cell = 0; cell < plain.cells.size(); ++cell) {
      if (plain.cells[cell] != 0)
        expected[{cell / plain.columns, first_column + cell % plain.columns}] = plain.cells[cell];
    }
    for (const auto& path :
         {save(inputs / "coordinates.txt", plain.market(false)), save(inputs / "array", gzipped(plain.market(true))),
          save_npz(inputs / "csr.npz", plain.scipy("csr")), save_npz(inputs / "csc.npz", plain.scipy("csc")),
          save_npz(inputs / "coo.npz", plain.scipy("coo"), {.deflate = true})}) {
      INFO(path.filename().string(), " of ", plain.rows, " rows, mirror ", plain.mirror);
      detail::Context context{{detail::least_import_bytes(plain.columns), false}, 2};
      context.scratch = outputs.path();
      const detail::SparseMatrix matrix = detail::find_matrix(path, context).value();
      CHECK(matrix.first_id == (path.extension() == ".npz" ? 0 : 1));

      std::vector<float> features;
      detail::matrix_features(matrix).read(
          [&](std::span<const float> values) { features.insert(features.end(), values.begin(), values.end()); },
          context);
      CHECK((features == plain.cells));

      const detail::EdgePart edges = detail::matrix_edges(matrix);
      CHECK(matrix.nodes() == first_column + plain.columns);
      Weights found;
      edges.read({[&](EdgeSink::Ends sources, EdgeSink::Ends targets, std::span<const float> weights) {
                   for (std::size_t i = 0; i < sources.size(); ++i) found[{sources[i], targets[i]}] += weights[i];
                 }},
                 context);
      CHECK((found == expected));
    }
  }
  CHECK_FALSE(detail::is_matrix(save(inputs / "edges.txt", "% MatrixMarket would say\n1 2\n")));
  CHECK_FALSE(detail::is_matrix(save_npz(inputs / "other.npz", {{"x", npy({1})}})));
}

TEST_CASE_FIXTURE(ImportFixture, "a matrix is a whole source, whatever its name") {
  run(save(inputs / "matrix.mm", "%%MatrixMarket matrix coordinate real symmetric\n4 4 2\n2 1 0.5\n3 2 2.5\n"));
  CHECK(open(store).nodes() == 4);
  CHECK((stored_edges() == EdgePairs{{0, 1}, {1, 0}, {1, 2}, {2, 1}}));
  CHECK((column<float>("weights") == std::vector{0.5F, 0.5F, 2.5F, 2.5F}));

  run(save_npz(inputs / "scipy_matrix.npz", PlainMatrix{3, 3, 0, {0, 1, 2, 0, 0, 3, 4, 0, 0}}.scipy("csr")));
  CHECK((stored_edges() == EdgePairs{{0, 2}, {1, 0}, {2, 0}, {2, 1}}));
  CHECK((column<float>("weights") == std::vector<float>{4, 1, 2, 3}));

  PlainMatrix features{3, 2, 0, {0, 1, 2, 0, 0, 3}};
  const auto folder = save_folder(inputs / "graph", {{"labels", npy({0, 1, 0})}});
  std::filesystem::rename(inputs / "scipy_matrix.npz", folder / "adj.npz");
  save_npz(folder / "features.npz", features.scipy("csc"));
  CHECK(run(folder).edges == 4);
  CHECK((column<float>("features") == features.cells));
  CHECK(said("edges from adj.npz; features from features.npz; labels from labels.npy"));
}

}  // namespace
}  // namespace capsule::test
