// The mode-3 truncated SVD of each cube in a batch. docs/svd.md has the method.
//
// Cubes have any strides. `state` and `scratch` are contiguous float64. Outputs are allocated by
// the caller and overlap nothing.
#pragma once

#include "core/tensor.h"

namespace hsifast::svd {

// Beyond this, a library's blocked eigensolver is the faster one.
constexpr Index kMostBands = 512;

// Results, or their gradients: any of the first three, or else the last.
struct Factors {
  OptionalTensor basis;    // (N, C, r)
  OptionalTensor values;   // (N, r), in the accumulator type
  OptionalTensor coeffs;   // (N, r, H, W)
  OptionalTensor lowrank;  // (N, C, H, W)
};

// A whole decomposition from elsewhere, contiguous and in float64, largest value first.
struct Given {
  Tensor vectors;  // (N, C, C), one a row
  Tensor values;   // (N, C), singular values. A NaN in front marks a sample that is not finite.
};

// `state` is (N, C + r + 5, C / 4 * 4 + 4), and so sets the rank r.
Index scratch_size(const Tensor& x, const Tensor& state, bool backward, bool lowrank);

// Leaves the lower triangle of X Xt in state[:, :C, :C].
void gram(const Tensor& x, const Tensor& state, const Tensor& scratch, const Context& context);

// Without `given`, values below 1e-8 of the largest are lost, whatever the dtype.
void forward(const Tensor& x, const std::optional<Given>& given, const Factors& out,
             const Tensor& state, const Tensor& scratch, const Context& context);

void backward(const Tensor& x, const Tensor& state, const Factors& grad, const Tensor& grad_x,
              const Tensor& scratch, const Context& context);

}  // namespace hsifast::svd
