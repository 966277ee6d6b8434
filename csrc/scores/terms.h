// The arithmetic of the sums, for both devices. V is a double or a vector of them.
#pragma once

#include "core/view.h"

namespace hsifast::scores {

constexpr int kSums = 3;

struct AlongRow {
  template <class V>
  HSIFAST_INLINE static void add(V found, V right, V (&sums)[kSums]) {
    const auto known = right == right;
    const V error = known ? found - right : V{};
    sums[0] += error * error;
    sums[1] += known ? right : V{};
    sums[2] += known ? V{} + 1 : V{};
  }
};

struct AlongSpectrum {
  template <class V>
  HSIFAST_INLINE static void add(V found, V right, V (&sums)[kSums]) {
    const auto known = right == right;
    const V a = known ? found : V{}, b = known ? right : V{};
    sums[0] += a * b;
    sums[1] += a * a;
    sums[2] += b * b;
  }
};

// One checked call.
template <class Terms>
struct Job {
  Index samples, bands, height, width;
  View cubes[2];  // the cube and the truth
  double* sums;
  Index per_row;  // of each sum

  HSIFAST_INLINE double* sum(int k, Index n, Index h) const {
    return sums + ((k * samples + n) * height + h) * per_row;
  }
};

}  // namespace hsifast::scores
