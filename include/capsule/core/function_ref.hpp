// A callback that is only borrowed, like C++26's std::function_ref. Each lambda costs the compiler one small function,
// where a std::function costs a dozen, and the code that takes it need not be a template.
#pragma once

namespace capsule::detail {

template <class Signature>
class FunctionRef;

template <class Result, class... Arguments>
class FunctionRef<Result(Arguments...)> {
 public:
  template <class F>
  FunctionRef(const F& function)  // NOLINT(*-explicit-*): a lambda is passed as it is.
      : function_{static_cast<const void*>(&function)}, call_{&call<F>} {}

  Result operator()(Arguments... arguments) const { return call_(function_, static_cast<Arguments&&>(arguments)...); }

 private:
  template <class F>
  static Result call(const void* function, Arguments... arguments) {
    return (*static_cast<const F*>(function))(static_cast<Arguments&&>(arguments)...);
  }

  const void* function_;
  Result (*call_)(const void*, Arguments...);
};

}  // namespace capsule::detail
