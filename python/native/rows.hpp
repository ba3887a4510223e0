// A table of learned rows in a nameless file, behind a cache that writes back. Row r has the slot r % slots, so a table
// that fits never touches the disk. A record is a row and then Adagrad's state of it, as in methods/rows.
//
// A record that was never written is a hole in the file. Its row is then a function of the seed, so a table of any size
// is ready at once.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <numbers>
#include <span>

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/methods/rows/adagrad.hpp>
#include <capsule/storage/file.hpp>

#include "store.hpp"

namespace capsule::python {

class CachedRows {
 public:
  /// It takes `memory`, but at least one slot.
  CachedRows(std::size_t rows, std::size_t width, float deviation, std::uint64_t seed, std::size_t memory,
             const std::filesystem::path& folder)
      : floats_{detail::rows::record_floats(width)},
        deviation_{deviation},
        random_{seed, detail::Purpose::rows},
        slots_{arena_.allocate<Slot>(std::clamp<std::size_t>(memory / (4 * floats_ + sizeof(Slot)), 1, rows))},
        records_{arena_.allocate<float>(slots_.size() * floats_)} {
    if (slots_.size() == rows) return;
    detail::require_disk(folder, 4 * floats_ * rows, "the table of rows");
    file_ = detail::File::anonymous(folder);
    file_.write(4 * floats_ * rows, std::as_bytes(records_.first(1)));
  }

  void read(const HostArray<const std::int64_t>& ids, const HostArray<float, 2>& out) {
    const nb::gil_scoped_release released;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const auto row = static_cast<std::uint64_t>(ids(i));
      const std::span<float> record = records_.span().subspan(row % slots_.size() * floats_, floats_);
      Slot& slot = slots_[row % slots_.size()];
      if (slot.end != row + 1) {
        evict(slot, record);
        load(row, record);
        slot.end = row + 1;
      }
      std::ranges::copy(record, &out(i, 0));
    }
  }

  void write(const HostArray<const std::int64_t>& ids, const HostArray<const float, 2>& given) {
    const nb::gil_scoped_release released;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const auto row = static_cast<std::uint64_t>(ids(i));
      const std::span<float> record = records_.span().subspan(row % slots_.size() * floats_, floats_);
      Slot& slot = slots_[row % slots_.size()];
      if (slot.end != row + 1) evict(slot, record);
      std::copy_n(&given(i, 0), floats_, record.begin());
      record.back() = std::max(record.back(), std::numeric_limits<float>::min());  // So that it is no hole.
      slot = {row + 1, true};
    }
  }

 private:
  struct Slot {
    std::uint64_t end;  // One past its row, or 0 for none.
    bool is_changed;
  };

  void evict(Slot& slot, std::span<const float> record) const {
    if (slot.is_changed) file_.write((slot.end - 1) * record.size_bytes(), std::as_bytes(record));
    slot = {};
  }

  void load(std::uint64_t row, std::span<float> record) const {
    if (file_.is_open()) file_.read(row * record.size_bytes(), std::as_writable_bytes(record));
    if (record.back() != 0) return;
    for (std::size_t column = 0; column + 1 < floats_; ++column) {  // Normal, by Box and Muller's transform.
      const detail::Random draws = random_[row][column];
      record[column] = deviation_ * std::sqrt(-2 * std::log(1 - draws[0].uniform())) *
                       std::cos(2 * std::numbers::pi_v<float> * draws[1].uniform());
    }
  }

  std::size_t floats_;
  float deviation_;
  detail::Random random_;
  detail::Arena arena_{detail::unlimited};
  detail::Buffer<Slot> slots_;
  detail::Buffer<float> records_;
  detail::File file_;
};

inline void bind_rows(nb::module_& module) {
  using nb::literals::operator""_a;
  using std::size_t;
  nb::class_<CachedRows>{module, "Rows"}
      .def(nb::init<size_t, size_t, float, std::uint64_t, size_t, const std::filesystem::path&>())
      .def("read", &CachedRows::read, "ids"_a, "out"_a.noconvert())
      .def("write", &CachedRows::write);
}

}  // namespace capsule::python
