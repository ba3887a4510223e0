// Numbers that live on the device and are saved as floats: the parameters, and an optimiser's state. They take no
// memory until first used, so a budget is checked before anything is allocated against it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <capsule/core/arena.hpp>
#include <capsule/core/random.hpp>
#include <capsule/core/sizes.hpp>
#include <capsule/device/device.hpp>
#include <capsule/load/session.hpp>
#include <capsule/nn/functors.hpp>
#include <capsule/nn/program.hpp>
#include <capsule/storage/bundle.hpp>
#include <capsule/storage/paged_file.hpp>
#include <capsule/storage/streams.hpp>

namespace capsule::detail {

template <Device D>
void download_floats(D& device, const typename D::Scalar* there, std::span<float> host) {
  if constexpr (std::is_same_v<typename D::Scalar, float>) {
    device.download(there, host);
  } else {
    std::vector<double> doubles(host.size());
    device.download(there, std::span{doubles});
    std::ranges::transform(doubles, host.begin(), [](double value) { return static_cast<float>(value); });
  }
}

template <Device D>
class Weights {
  using T = typename D::Scalar;

 public:
  /// They start as the `parameters` say, or else at zero.
  Weights(Session<D>& session, std::size_t size, std::span<const Parameter> parameters = {})
      : session_{&session}, size_{size}, parameters_{parameters} {}

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t bytes() const { return Arena::charge(size_ * sizeof(T)); }
  [[nodiscard]] bool in_use() const { return values_.size() != 0 || saved_; }
  [[nodiscard]] bool is_held() const { return values_.size() != 0; }

  [[nodiscard]] T* data() {
    if (!is_held()) initialise();
    if (saved_) {
      std::size_t done = 0;
      for (Scanner saved{*saved_, piece_bytes}; !saved.done();) done += upload(saved.next<float>(), done);
      saved_.reset();
    }
    return values_.data();
  }

  void assign_later(Extent saved) { saved_ = std::move(saved); }

  void assign(std::span<const float> host) {
    saved_.reset();
    static_cast<void>(data());
    upload(host, 0);
  }

  void copy_to(std::span<float> host) { download_floats(session_->device, data(), host); }

  void save(BundleWriter& bundle, const std::string& name) {
    const T* const values = data();
    Appender column{bundle.create(name), 0, piece_bytes};
    std::vector<float> piece;
    for (std::size_t done = 0; done < size_; done += piece.size()) {
      piece.resize(std::min(piece_bytes / sizeof(float), size_ - done));
      download_floats(session_->device, values + done, piece);
      column.append(std::span{piece});
    }
    bundle.add<float>(name, column.finish());
  }

  /// Of the host's memory, on the way to or from a checkpoint.
  static constexpr std::size_t piece_bytes = 16_KiB;

 private:
  std::size_t upload(std::span<const float> host, std::size_t first) {
    if constexpr (std::is_same_v<T, float>) {
      session_->device.upload(host, values_.data() + first);
      session_->device.synchronize();
    } else {
      const std::vector<T> widened{host.begin(), host.end()};
      session_->device.upload(std::span{widened}, values_.data() + first);
      session_->device.synchronize();
    }
    return host.size();
  }

  void initialise() {
    values_ = session_->device.template allocate<T>(size_);
    const Random random{session_->options.seed, Purpose::weights};
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      const Parameter& parameter = parameters_[index];
      session_->device.for_each(parameter.size(),
                                InitialiseUniform<T>{&values_[parameter.offset], random[index], parameter.initial_value,
                                                     parameter.initial_bound});
    }
  }

  Session<D>* session_;
  std::size_t size_;
  std::span<const Parameter> parameters_;
  Buffer<T> values_;
  std::optional<Extent> saved_;
};

}  // namespace capsule::detail
