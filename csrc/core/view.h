// What a kernel is given once its arguments have been checked.
#pragma once

#include "core/dtype.h"

namespace hsifast {

// An (N, C, H, W) array. Broadcast axes, and the band axis of an image, have stride 0.
struct View {
  void* data = nullptr;  // null for an optional argument that is absent
  DType dtype = DType::kFloat32;
  Index sample = 0, band = 0, row = 0, column = 0;

  HSIFAST_INLINE explicit operator bool() const { return data != nullptr; }

  HSIFAST_INLINE Index offset(Index n, Index c, Index h, Index w) const {
    return n * sample + c * band + h * row + w * column;
  }
  template <class T>
  HSIFAST_INLINE T* as() const {
    return static_cast<T*>(data);
  }
  // For work that is not worth a kernel for each dtype.
  template <class A>
  HSIFAST_INLINE A read(Index at) const {
    if (dtype == DType::kFloat32) return as<float>()[at];
    if (dtype == DType::kFloat64) return static_cast<A>(as<double>()[at]);
    return dtype == DType::kFloat16 ? widen(as<Float16>()[at]) : widen(as<BFloat16>()[at]);
  }
  template <class A>  // the accumulator type
  HSIFAST_INLINE void write(Index at, A value) const {
    if constexpr (std::is_same_v<A, float>) {
      if (dtype == DType::kFloat16) return void(as<Float16>()[at] = narrow<Float16>(value));
      if (dtype == DType::kBFloat16) return void(as<BFloat16>()[at] = narrow<BFloat16>(value));
    }
    as<A>()[at] = value;
  }
  HSIFAST_INLINE View transposed() const { return {data, dtype, sample, band, column, row}; }

  HSIFAST_INLINE bool bands_last() const { return band == 1 && row != 1 && column != 1; }
  HSIFAST_INLINE bool column_major() const { return row == 1 && column != 1; }
};

// One number for every sample, or one each.
struct Coefficient {
  const void* data = nullptr;
  Index stride = 0;
  double value = 0;  // where there is no data

  template <class A>
  HSIFAST_INLINE A at(Index n) const {
    return data ? static_cast<const A*>(data)[n * stride] : static_cast<A>(value);
  }
};

}  // namespace hsifast
