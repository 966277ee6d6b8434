// The sums on a GPU: a warp for each row of a band, or a thread for each spectrum.
#include "core/dispatch.h"
#include "cuda/strips.h"
#include "cuda/team.h"
#include "scores/terms.h"

namespace hsifast {
namespace {

using namespace cuda;
using namespace scores;

template <class Terms>
__device__ __forceinline__ void add_element(const Job<Terms>& job, Index n, Index c, Index h,
                                            Index w, double (&sums)[kSums]) {
  const auto value = [&](const View& cube) { return cube.read<double>(cube.offset(n, c, h, w)); };
  Terms::add(value(job.cubes[0]), value(job.cubes[1]), sums);
}

__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    row_kernel(const __grid_constant__ Job<AlongRow> job) {
  for (Index line = blockIdx.x; line < job.samples * job.height; line += gridDim.x) {
    const Index n = line / job.height, h = line % job.height, lane = threadIdx.x % kWarpSize;
    for (Index c = threadIdx.x / kWarpSize; c < job.bands; c += blockDim.x / kWarpSize) {
      double sums[kSums] = {};
      for (Index w = lane; w < job.width; w += kWarpSize) add_element(job, n, c, h, w, sums);
      HSIFAST_UNROLL
      for (int k = 0; k < kSums; ++k) {
        const double total = sum_of_warp(sums[k]);
        if (lane == 0) job.sum(k, n, h)[c] = total;
      }
    }
  }
}

__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    spectrum_kernel(const __grid_constant__ Job<AlongSpectrum> job, const Strips strips) {
  strips.for_each([&](const Strip& strip) {
    const Index w = strip.first_column + threadIdx.x;
    if (w >= job.width) return;
    double sums[kSums] = {};
    for (Index c = 0; c < job.bands; ++c) add_element(job, strip.image, c, strip.row, w, sums);
    HSIFAST_UNROLL
    for (int k = 0; k < kSums; ++k) job.sum(k, strip.image, strip.row)[w] = sums[k];
  });
}

void launch_sums(const Job<AlongRow>& job, const Queue& queue) {
  launch(row_kernel, {job.samples * job.height, kMaxBlockThreads}, queue, job);
}

void launch_sums(const Job<AlongSpectrum>& job, const Queue& queue) {
  const Strips strips(job.samples, job.height, job.width);
  launch(spectrum_kernel, strips.grid(), queue, job, strips);
}

}  // namespace

template <class AnyJob>
void run_on_cuda(const AnyJob& job, const Queue& queue) {
  launch_sums(job, queue);
}

template void run_on_cuda(const Job<AlongRow>&, const Queue&);
template void run_on_cuda(const Job<AlongSpectrum>&, const Queue&);

}  // namespace hsifast
