#include "scores/scores.h"

#include "core/checks.h"
#include "core/dispatch.h"
#include "scores/terms.h"

namespace hsifast::scores {
namespace {

template <class Terms>
void run(const Tensor& cube, const Tensor& truth, const Tensor& sums, int kept_axis,
         const Context& context) {
  const Checks checks("cube", cube);
  const Shape& shape = cube.shape;
  if (shape[1] < 1 || shape[3] < 1) reject("cube must have bands and columns");
  const Shape expected{4, {kSums, shape[0], shape[2], shape[kept_axis]}};
  const Job<Terms> job{shape[0],
                       shape[1],
                       shape[2],
                       shape[3],
                       {checks.like_cube("cube", cube), checks.like_cube("truth", truth)},
                       checks.contiguous("sums", sums, expected, DType::kFloat64).as<double>(),
                       shape[kept_axis]};
  if (shape.size() > 0) dispatch(job, cube.device, context);
}

}  // namespace

void row_sums(const Tensor& cube, const Tensor& truth, const Tensor& sums, const Context& context) {
  run<AlongRow>(cube, truth, sums, 1, context);
}

void spectrum_sums(const Tensor& cube, const Tensor& truth, const Tensor& sums,
                   const Context& context) {
  run<AlongSpectrum>(cube, truth, sums, 3, context);
}

}  // namespace hsifast::scores
