// The sums behind PSNR, ERGAS and SAM, in float64, from one read of a cube and its truth.
#pragma once

#include "core/tensor.h"

namespace hsifast::scores {

// `cube` and `truth` are (N, C, H, W), of one dtype. Values that are NaN in the truth are left out.
// `sums` is contiguous float64.

// (3, N, H, C): along each row, the squared errors, the truth, and the number of values.
void row_sums(const Tensor& cube, const Tensor& truth, const Tensor& sums, const Context& context);

// (3, N, H, W): along each spectrum, cube * truth, cube^2 and truth^2.
void spectrum_sums(const Tensor& cube, const Tensor& truth, const Tensor& sums,
                   const Context& context);

}  // namespace hsifast::scores
