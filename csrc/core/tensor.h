// What a caller hands to an operator. Nothing here owns memory.
#pragma once

#include <array>
#include <optional>

#include "core/dtype.h"

namespace hsifast {

constexpr int kMaxRank = 4;

struct Device {
  enum Kind { kCpu, kCuda } kind = kCpu;
  int index = 0;
};

struct Shape {
  int rank = 0;
  std::array<Index, kMaxRank> extents{};

  Index operator[](int axis) const { return extents[axis]; }
  Index size() const {
    Index product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= extents[axis];
    return product;
  }
};

struct Tensor {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  Device device;
  Shape shape;
  std::array<Index, kMaxRank> strides{};  // in elements; zero and negative ones are fine
};

// A contiguous tensor of floats or doubles, with at most kMaxRank axes.
template <class T, int kRank>
Tensor dense(T* data, const Index (&extents)[kRank], Device device = {}) {
  static_assert(std::is_floating_point_v<T> && sizeof(T) <= 8 && kRank <= kMaxRank);
  const DType dtype = sizeof(T) == 8 ? DType::kFloat64 : DType::kFloat32;
  Tensor tensor{const_cast<std::remove_const_t<T>*>(data), dtype, device, {kRank}};
  Index stride = 1;
  for (int axis = kRank - 1; axis >= 0; stride *= extents[axis--]) {
    tensor.shape.extents[axis] = extents[axis];
    tensor.strides[axis] = stride;
  }
  return tensor;
}

using OptionalTensor = std::optional<Tensor>;

struct Context {
  int threads = 1;         // for tensors on the CPU
  void* stream = nullptr;  // a cudaStream_t, for tensors on a GPU
};

}  // namespace hsifast
