// The mask's gradient on a GPU. Packs would leave a single sample too few threads.
#include "cassi/rays.h"
#include "core/dispatch.h"
#include "cuda/strips.h"

namespace hsifast {
namespace {

using namespace cuda;
using cassi::MaskGradient;

// A thread sums one element of the output, in a fixed order.
template <class T>
__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    mask_gradient_kernel(const __grid_constant__ MaskGradient job, const Strips strips) {
  using A = Accumulator<T>;
  const Geometry& g = job.geometry;
  const Index kept_bands = job.sum_bands ? 1 : g.bands;
  strips.for_each([&](const Strip& strip) {
    const Index sample = strip.image / kept_bands, band = strip.image % kept_bands;
    const Index h = strip.row, w = strip.first_column + threadIdx.x;
    if (w >= g.width) return;
    const Index end_sample = job.sum_samples ? g.samples : sample + 1;
    const Index end_band = job.sum_bands ? g.bands : band + 1;
    A sum = 0;
    for (int i = 0; i < job.terms; ++i) {
      const View &cube = job.cubes[i], &weight = job.weights[i];
      for (Index n = sample; n < end_sample; ++n) {
#pragma unroll 4
        for (Index c = band; c < end_band; ++c) {
          sum += widen(cube.as<T>()[cube.offset(n, c, h, w)]) *
                 weight.as<A>()[weight.offset(n, 0, h + g.down(c), w + g.across(c))];
        }
      }
    }
    job.out.as<A>()[job.out.offset(sample, band, h, w)] = sum;
  });
}

}  // namespace

template <class Job>
void run_on_cuda(const Job& job, const Queue& queue) {
  const Geometry& g = job.geometry;
  const Index images = (job.sum_samples ? 1 : g.samples) * (job.sum_bands ? 1 : g.bands);
  const Strips strips(images, g.height, g.width);
  with_element_type(job.dtype, [&](auto t) {
    launch(mask_gradient_kernel<decltype(t)>, strips.grid(), queue, job, strips);
  });
}

template void run_on_cuda(const MaskGradient&, const Queue&);

}  // namespace hsifast
