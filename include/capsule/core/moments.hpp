// A running mean and variance, by Welford's method, which loses nothing where the mean dwarfs the spread.
#pragma once

namespace capsule::detail {

struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;  // The sum of the squared distances from the mean.

  void add(double value) {
    const double distance = value - mean;
    mean += distance / ++count;
    squares += distance * (value - mean);
  }
};

}  // namespace capsule::detail
