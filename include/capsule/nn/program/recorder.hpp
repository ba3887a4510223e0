// The state of a recording: the program so far, and the scope in which each operation and parameter was made.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/types.hpp>
#include <capsule/nn/program/program.hpp>

namespace capsule::detail {

/// A call of a layer. The last three matter only on a typed store.
struct Scope {
  std::size_t outer = 0;
  std::string prefix{};                     // Of its parameters' names.
  bool hears = false;                       // It has a hop of its own, and not only in an inner scope.
  bool merges = false;                      // It takes all types as one, and all relations.
  std::optional<std::uint32_t> relation{};  // It hears only this one.
};

inline float initial_bound(Init init, std::size_t inputs, std::size_t outputs) {
  return static_cast<float>(
      std::sqrt(init == Init::glorot ? 6 / static_cast<double>(inputs + outputs) : 1 / static_cast<double>(inputs)));
}

/// As PyG spells an edge type.
inline std::string full_name(const Types& types, std::size_t relation) {
  const Types::Relation& edges = types.relations[relation];
  return fmt::format("{}__{}__{}", types.nodes[edges.source].name, edges.name, types.nodes[edges.target].name);
}

struct Recorder {
  Program program;
  std::uint32_t dropouts = 0;
  std::size_t edge_feature_width = 0;
  std::optional<std::size_t> smoothed_rows;  // The value that an Embedding or a LightGcn gave.
  std::vector<Scope> scopes = std::vector<Scope>(1);
  std::size_t scope = 0;
  std::vector<std::size_t> op_scopes;
  std::vector<std::size_t> parameter_scopes;
  std::map<std::string, std::size_t> named;

  std::size_t add(Op op) {
    scopes[scope].hears |= op.hears();
    op_scopes.push_back(scope);
    return program.add(std::move(op));
  }

  /// A name that is taken gets a number, so a layer that runs twice has two sets of weights, unless `shared`.
  std::size_t add_parameter(Parameter parameter, bool shared = false) {
    const std::string name = parameter.name = scopes[scope].prefix + parameter.name;
    if (const auto found = named.find(name); shared && found != named.end()) {
      const Parameter& first = program.parameters[found->second];
      if (first.rows == parameter.rows && first.columns == parameter.columns) return found->second;
      throw Error{fmt::format("the parameter {} is shared between two shapes", name), "give each shape its own name"};
    }
    for (std::size_t repeat = 2; !named.emplace(parameter.name, named.size()).second; ++repeat)
      parameter.name = fmt::format("{}_{}", name, repeat);
    if (parameter.shape.empty()) parameter.shape = {parameter.rows, parameter.columns};
    parameter_scopes.push_back(scope);
    program.parameters.push_back(std::move(parameter));
    return program.parameters.size() - 1;
  }

  std::size_t add_vector(std::string name, std::size_t size, float value, bool trained = true, double bound = 0,
                         bool shared = false) {
    return add_parameter({std::move(name), 0, 1, size, static_cast<float>(bound), value, trained, {size}}, shared);
  }

  /// The innermost scope round this one that runs once for each relation.
  [[nodiscard]] std::optional<std::size_t> layer_of(std::size_t inner) const {
    if (scopes[inner].merges) return std::nullopt;
    while (inner != 0 && !scopes[inner].hears) inner = scopes[inner].outer;
    return scopes[inner].hears ? std::optional{inner} : std::nullopt;
  }
};

/// A new scope, for as long as it lives. One with no name adds nothing to its parameters' names.
class InScope {
 public:
  explicit InScope(Recorder& recorder, std::string_view name = {}) : recorder_{&recorder} {
    Scope inner = recorder.scopes[recorder.scope];
    inner.outer = std::exchange(recorder.scope, recorder.scopes.size());
    inner.hears = false;
    if (!name.empty()) inner.prefix += fmt::format("{}.", name);
    recorder.scopes.push_back(std::move(inner));
  }
  InScope(const InScope&) = delete;
  InScope& operator=(const InScope&) = delete;
  ~InScope() { recorder_->scope = (*this)->outer; }

  Scope* operator->() const { return &recorder_->scopes[recorder_->scope]; }

 private:
  Recorder* recorder_;
};

}  // namespace capsule::detail
