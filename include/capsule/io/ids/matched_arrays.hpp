// Arrays beside nodes that have ids. A list of nodes is matched by id; an array with a row for each node, as
// Nodes::owners_of_rows says.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <fmt/core.h>

#include <capsule/core/error.hpp>
#include <capsule/graph/graph.hpp>
#include <capsule/io/arrays/split_arrays.hpp>
#include <capsule/io/dataset.hpp>
#include <capsule/io/ids/id_list.hpp>
#include <capsule/io/ids/node_ids.hpp>
#include <capsule/io/import/job.hpp>
#include <capsule/io/import/splits.hpp>
#include <capsule/io/source.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

/// Makes `read`, of a file with a row of `width` for each node, give them in the nodes' order.
template <class Sink>
void match_rows(Dataset::Read<Sink>& read, const std::string& file, std::size_t width, const Nodes& nodes,
                Context& context) {
  const std::optional<Extent> owners = nodes.owners_of_rows(file, context);
  if (!owners) return;
  const Extent values = [&] {
    Appender out{PagedFile::scratch(context)};
    read(Sink{[&](std::span<const float> some) { out.append(some); }});
    return out.finish();
  }();
  if (values.bytes != nodes.ids.nodes() * width * sizeof(float)) return;  // The importer says so.
  read = [ordered = put_in_order(values, width, *owners, nodes.ids.nodes(), context)](const Sink& sink) {
    for (Scanner in{ordered}; !in.done();) sink(in.next<float>(chunk_values));
  };
}

/// The part of a Dataset.
class MatchedSplits {
 public:
  MatchedSplits(const SplitArrays& arrays, const Nodes& nodes, Context& context) : name_{arrays.name()} {
    const IdList ids = stage(arrays, nodes, context);
    owners_ = nodes.find(ids, context);
    Scanner owners{owners_};
    Scanner members{members_};
    for_each_id(ids, [&](Id id) {
      const auto member = members.read<Member>();
      if (owners.read<NodeId>() < two_nodes || member.is_place) return;
      throw Error{fmt::format("{}, the {} split: {}", name_, name_of(member.split), nodes.unknown(id).cause),
                  "list the nodes by their ids, or give masks or a table"};
    });
  }

  [[nodiscard]] std::string name() const { return name_; }

  void read(const SplitSink& sink, Context& /*context*/) const {
    sink(Split::train, {});  // A split that is given empty is still given.
    Scanner owners{owners_};
    for (Scanner members{members_}; !members.done();) {
      const auto member = members.read<Member>();
      const auto owner = owners.read<NodeId>();
      const std::int64_t node = member.is_place ? member.place : owner;
      sink(member.split, {&node, 1});
    }
  }

 private:
  struct Member {
    std::int64_t place;
    Split split;
    bool is_place;  // Then it is that node, whatever its id.
  };

  IdList stage(const SplitArrays& arrays, const Nodes& nodes, Context& context) {
    IdListWriter ids{context};
    Appender members{PagedFile::scratch(context)};
    const auto add = [&](Split split, std::span<const std::int64_t> numbers, std::optional<std::int64_t> first_id) {
      for (const std::int64_t number : numbers) {
        ids.push(Id::in(std::to_string(first_id.value_or(0) + number)));
        members.push(Member{number, split, !first_id});
      }
    };
    std::optional<bool> rows_are_ids;
    const SplitSink places = [&](Split split, std::span<const std::int64_t> rows) {
      if (!rows_are_ids) rows_are_ids = nodes.owners_of_rows(name_, context).has_value();
      add(split, rows,
          *rows_are_ids ? std::optional{static_cast<std::int64_t>(nodes.first_row_id.value_or(0))} : std::nullopt);
    };
    const SplitSink by_id = [&](Split split, std::span<const std::int64_t> numbers) { add(split, numbers, 0); };
    // Where all ids are texts, a number can only be a row's.
    arrays.read(nodes.ids.has_numbers() || nodes.types ? by_id : places, places, context);
    members_ = members.finish();
    return ids.finish();
  }

  std::string name_;
  Extent members_;
  Extent owners_;
};

}  // namespace capsule::detail
