// What becomes of each file and array of a source, so that none is left out unnamed. A reader notes those that
// it uses, and the rest are found by looking.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <capsule/io/archive/archive.hpp>
#include <capsule/io/arrays/npy_header.hpp>
#include <capsule/io/arrays/sparse_matrix.hpp>
#include <capsule/io/entry.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/file.hpp>

namespace capsule::detail {

class Inventory {
 public:
  /// A folder or an .npz, whose path begins those of all that is used.
  explicit Inventory(const fs::path& source) : source_{source.empty() ? "." : source} {}

  /// Each notes that `part`, such as "labels", comes from there, and returns its argument. What is absent is passed
  /// over.
  fs::path use(std::string_view part, fs::path file) {
    if (is_there(file)) add(part, file);
    return file;
  }
  Array use(std::string_view part, Array array) {
    add(part, array.entry.place());
    return array;
  }
  std::optional<Array> use(std::string_view part, std::optional<Array> array) {
    if (array) add(part, array->entry.place());
    return array;
  }
  SparseMatrix use(std::string_view part, SparseMatrix matrix) {
    use(part, matrix.places);
    return matrix;
  }

  void use(std::string_view part, std::span<const fs::path> places) {
    for (const fs::path& place : places) add(part, place);
  }

  /// One line for what is used, and one for what is not.
  void tell(Context& context) const {
    std::string uses;
    for (const auto& [part, places] : parts_)
      uses += fmt::format("{}{} from {}", uses.empty() ? "" : "; ", part, listed(places));
    context.inform(fmt::format("{}: {}", source_.string(), uses));
    std::vector<fs::path> unused;
    find_unused({}, unused);
    std::ranges::sort(unused);
    if (!unused.empty()) context.notice(fmt::format("{}: not used: {}", source_.string(), listed(unused)));
  }

 private:
  /// Places are kept as paths from the source.
  void add(std::string_view part, const fs::path& place) {
    const fs::path inner =
        fs::absolute(place).lexically_normal().lexically_relative(fs::absolute(source_).lexically_normal());
    auto known = std::ranges::find(parts_, part, &Part::first);
    if (known == parts_.end()) known = parts_.insert(known, {std::string{part}, {}});
    if (std::ranges::count(known->second, inner) == 0) known->second.push_back(inner);
  }

  [[nodiscard]] bool uses(const fs::path& place, bool or_inside) const {
    return std::ranges::any_of(parts_, [&](const Part& part) {
      return std::ranges::any_of(part.second, [&](const fs::path& used) {
        return used == place || (or_inside && used.string().starts_with(place.string() + '/'));
      });
    });
  }

  /// A folder or an .npz of which nothing is used is named whole.
  void find_unused(const fs::path& place, std::vector<fs::path>& unused) const {  // NOLINT(misc-no-recursion)
    const fs::path path = place.empty() ? source_ : source_ / place;
    std::vector<fs::path> inside = paths_in(path);
    for (fs::path& name : inside) name = name.filename();
    if (!is_folder(path)) {
      for (const Entry& entry : members_of_zip(path)) inside.emplace_back(entry.member);
    }
    for (const fs::path& name : inside) {
      if (name.string().starts_with('.') || uses(place / name, false)) continue;
      uses(place / name, true) ? find_unused(place / name, unused) : unused.push_back(place / name);
    }
  }

  /// An array of an .npz goes by the name that NumPy gives it.
  [[nodiscard]] std::string listed(std::span<const fs::path> places) const {
    std::string names = listing(places.size(), 100, [&](std::size_t i) {
      fs::path place = places[i];
      if (place.extension() == ".npy" && !is_there(source_ / place)) place.replace_extension();
      return place.string();
    });
    // A terminal must not obey a name.
    std::ranges::replace_if(names, [](unsigned char letter) { return letter < ' '; }, '?');
    return names;
  }

  using Part = std::pair<std::string, std::vector<fs::path>>;

  fs::path source_;
  std::vector<Part> parts_;
};

}  // namespace capsule::detail
