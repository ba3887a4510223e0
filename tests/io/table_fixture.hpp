// Tables from texts, and the ids that a store kept of them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <capsule/io/readers.hpp>

#include "io/import_fixture.hpp"
#include "support/numpy_files.hpp"

namespace capsule::test {

using Texts = std::vector<std::string>;
using Floats = std::vector<float>;

struct TableFixture : ImportFixture {
  /// A part that is empty is left out.
  [[nodiscard]] GraphFiles tables(const std::string& edges, const std::string& features = "",
                                  const std::string& labels = "", const std::string& splits = "") const {
    const auto file = [&](const char* name, const std::string& text) {
      return text.empty() ? std::vector<std::filesystem::path>{} : std::vector{save(inputs / name, text)};
    };
    return {file("e.csv", edges), file("f.csv", features), file("l.csv", labels), file("s.csv", splits)};
  }

  [[nodiscard]] Texts stored_names() const {
    detail::Context context{{1_MiB, false}, 1};
    detail::NodeNames names{open(store), context, 16_KiB};
    Texts all(open(store).nodes());
    for (NodeId node = 0; node < all.size(); ++node) all[node] = names.of(node);
    return all;
  }

  Floats features_from(const std::string& table) {
    run(tables("0,1\n", table));
    return column<float>("features");
  }
};

}  // namespace capsule::test
