// AG2m against its formulas, with the exact Hessian.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <vector>

#include <doctest/doctest.h>

#include <capsule/device/cpu.hpp>
#include <capsule/nn/optim/ag2m.hpp>

#include "support/dense.hpp"

namespace capsule::test {
namespace {

using Point = std::vector<double>;

double dot(const Point& left, const Point& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

struct Descent {
  Ag2m optimizer;
  std::function<Point(const Point&)> slope_at;
  Point x;
  Point state = Point(2 * x.size());
  std::vector<Point> places{};  // Where the latest step asked for gradients.

  void step() {
    detail::Context context{{8_MiB, false}, 1};
    CpuDouble device{context};
    Point scratch(Ag2m::scratch_size(x.size()));
    Point slope;
    places.clear();
    const auto gradient = [&] { return (slope = slope_at(places.emplace_back(x))).data(); };
    optimizer.step(device, Step<double>{1, x.size(), x.data(), state.data(), 0, 0, gradient, scratch.data()});
  }
};

/// The sum of log(1 + exp(a x)) over some rows a, and of `ripple` sin(x), which bends it the other way in places.
struct Bowl {
  std::vector<Point> rows;
  double ripple;

  Bowl(std::size_t size, double ripples, Dice& dice) : rows(12, Point(size)), ripple{ripples} {
    for (Point& row : rows) std::ranges::generate(row, [&] { return 4 * (dice.uniform() - 0.5) / std::sqrt(size); });
  }

  [[nodiscard]] Point slope(const Point& x) const {
    Point sum(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) sum[i] = ripple * std::cos(x[i]);
    for (const Point& row : rows) {
      const double chance = 1 / (1 + std::exp(-dot(row, x)));
      for (std::size_t i = 0; i < x.size(); ++i) sum[i] += chance * row[i];
    }
    return sum;
  }

  [[nodiscard]] Point hessian_times(const Point& x, const Point& s) const {
    Point sum(x.size());
    for (std::size_t i = 0; i < x.size(); ++i) sum[i] = -ripple * std::sin(x[i]) * s[i];
    for (const Point& row : rows) {
      const double chance = 1 / (1 + std::exp(-dot(row, x)));
      const double along = chance * (1 - chance) * dot(row, s);
      for (std::size_t i = 0; i < x.size(); ++i) sum[i] += along * row[i];
    }
    return sum;
  }
};

TEST_CASE("with no momentum, AG2m's first step down 2x^2 from 0.1 reaches 0, and it stays at a minimum") {
  Descent descent{{.beta = 0}, [](const Point& x) { return Point{4 * x[0]}; }, {0.1}};
  descent.step();
  CHECK(std::abs(descent.x[0]) < 1e-8);
  descent.x = {0};
  descent.step();
  CHECK(descent.x[0] == 0);
}

TEST_CASE("AG2m's weights grow, its steps keep inside their radii, and its probe gives the exact curvature") {
  Dice dice{1};
  int damped = 0;
  int concave = 0;
  for (const auto& [size, ripple] : {std::pair{1UL, 9.0}, {5UL, 0.0}, {3UL, -40.0}, {40UL, 9.0}, {1500UL, 0.1}}) {
    const Bowl bowl{size, ripple, dice};
    Descent descent{{}, [&](const Point& x) { return bowl.slope(x); }, Point(size)};
    std::ranges::generate(descent.x, [&] { return 2 * dice.uniform(); });
    Point w(size, 0.01);
    for (int step = 0; step < 12; ++step) {
      const Point x = descent.x;
      const Point before = descent.state;
      descent.step();

      const Point g = bowl.slope(x);
      Point s(size);
      for (std::size_t i = 0; i < size; ++i) {
        w[i] = std::hypot(w[i], g[i]);
        s[i] = std::clamp(-g[i], -std::abs(g[i]) / w[i], std::abs(g[i]) / w[i]);
      }
      const Point exact = bowl.hessian_times(x, s);
      const double h = 0x1p-26 * (1 + std::sqrt(dot(x, x))) / std::sqrt(dot(s, s));
      Point error = bowl.slope(descent.places.at(1));
      for (std::size_t i = 0; i < size; ++i) error[i] = (error[i] - g[i]) / h - exact[i];
      CHECK(std::sqrt(dot(error, error) / dot(exact, exact)) < 1e-5);

      const double c = dot(s, exact);
      const double gamma = c > 0 ? std::min(1.0, -dot(g, s) / c) : 1;
      damped += gamma < 1 ? 1 : 0;
      concave += c < 0 ? 1 : 0;
      Point expected = x;
      bool keeps_bounds = true;
      for (std::size_t i = 0; i < size; ++i) {
        const double radius = std::abs(g[i]) / w[i];
        expected[i] += std::clamp(0.9 * before[size + i] + 0.1 * gamma * s[i], -radius, radius);
        keeps_bounds &= descent.state[i] >= before[i] && std::abs(descent.state[size + i]) <= radius * (1 + 1e-12);
      }
      CHECK(keeps_bounds);
      CHECK(mismatch(descent.x, expected) < 1e-6);
    }
  }
  CHECK(damped > 0);
  CHECK(concave > 0);
}

}  // namespace
}  // namespace capsule::test
