// A model's parameters on the device. They take no memory until first used, so a budget is checked before anything
// is allocated against it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/functors.hpp>
#include <capsule/nn/program.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <Device D>
class Weights {
  using T = typename D::Scalar;

 public:
  Weights(Session<D>& session, const Program& program) : session_{&session}, program_{&program} {}

  [[nodiscard]] std::size_t size() const { return program_->parameter_count(); }
  [[nodiscard]] std::size_t bytes() const { return Arena::charge(size() * sizeof(T)); }

  [[nodiscard]] T* data() {
    if (values_.size() == 0) initialise();
    if (saved_) {
      const Buffer<float> saved = load<float>(*saved_);
      assign(saved.span());
    }
    return values_.data();
  }

  void assign_later(Extent saved) { saved_ = std::move(saved); }

  void assign(std::span<const float> host) {
    if (values_.size() == 0) initialise();
    saved_.reset();
    if constexpr (std::is_same_v<T, float>) {
      session_->device.upload(host, values_.data());
      session_->device.synchronize();
    } else {
      const std::vector<T> widened{host.begin(), host.end()};
      session_->device.upload(std::span{widened}, values_.data());
      session_->device.synchronize();
    }
  }

  void copy_to(std::span<float> host) {
    if constexpr (std::is_same_v<T, float>) {
      session_->device.download(data(), host);
    } else {
      std::vector<T> wide(size());
      session_->device.download(data(), std::span{wide});
      std::ranges::transform(wide, host.begin(), [](T value) { return static_cast<float>(value); });
    }
  }

 private:
  void initialise() {
    values_ = session_->device.template allocate<T>(size());
    const Random random{session_->options.seed, Purpose::weights};
    for (std::size_t index = 0; index < program_->parameters.size(); ++index) {
      const Parameter& parameter = program_->parameters[index];
      session_->device.for_each(parameter.size(),
                                InitialiseUniform<T>{&values_[parameter.offset], random[index], parameter.initial_value,
                                                     parameter.initial_bound});
    }
  }

  Session<D>* session_;
  const Program* program_;
  Buffer<T> values_;
  std::optional<Extent> saved_;
};

}  // namespace capsule::detail
