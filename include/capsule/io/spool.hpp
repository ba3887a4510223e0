// Many lists in one scratch file, one after another, so that a thousand relations need few open files.
#pragma once

#include <cstdint>

#include <capsule/core/function_ref.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/storage/context.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

class Spool {
 public:
  explicit Spool(Context& context) : file_{PagedFile::scratch(context)} {}

  [[nodiscard]] Appender open() const { return Appender{file_, end_}; }

  Extent close(Appender& out) {
    Extent list = out.finish();
    end_ = round_up(list.offset + list.bytes, page_bytes);
    return list;
  }

  Extent add(FunctionRef<void(Appender&)> write) {
    Appender out = open();
    write(out);
    return close(out);
  }

 private:
  PagedFile file_;
  std::uint64_t end_ = 0;
};

}  // namespace capsule::detail
