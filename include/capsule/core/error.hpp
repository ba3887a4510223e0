// The library's one error type. Every message has two halves: what is wrong, and what to do about it.
//
// An error or a notice names an option as its C++ caller writes it, in backticks: `Options::memory`, `TaskKind::link`,
// or with a value, `TableOptions::first_id = 1`. A front end can then put its own words in their place.
#pragma once

#include <stdexcept>
#include <string_view>

#include <fmt/core.h>

namespace capsule {

class Error : public std::runtime_error {
 public:
  [[gnu::noinline]] Error(std::string_view cause, std::string_view remedy)
      : std::runtime_error{fmt::format("{}; {}", cause, remedy)} {}
};

/// Thrown by work whose stop token was triggered.
class Cancelled : public Error {
 public:
  [[gnu::noinline]] Cancelled() : Error{"stopped on request", "nothing was left half written"} {}
};

namespace detail {

/// For a check that is made now and then, since its message is built either way.
inline void require(bool holds, std::string_view cause, std::string_view remedy) {
  if (!holds) throw Error{cause, remedy};
}

}  // namespace detail
}  // namespace capsule
