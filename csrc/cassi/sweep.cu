// The GPU sweep: in 16-byte packs where the cubes are aligned, and else a thread for each ray.
#include <algorithm>
#include <utility>

#include "cassi/walk.h"
#include "core/dispatch.h"
#include "cuda/strips.h"

namespace hsifast {
namespace {

using namespace cuda;
using namespace cassi;

// Along a ray, every store to a channels-last cube would fill a fraction of a sector. So the block
// pools what its rays carry, and writes their elements in the order of the memory.
template <class T, class Ray, class A = Accumulator<T>>
__device__ __forceinline__ void scatter_bands_last(const Sweep<Ray>& job, const Strip& strip,
                                                   Coefficients<A> k, const A* own) {
  const Geometry& g = job.geometry;
  const Index n = strip.image, h = strip.row;
  A* const pooled = shared_memory<A>();  // (kCarried, blockDim.x)
  HSIFAST_UNROLL
  for (int i = 0; i < Ray::kCarried; ++i) pooled[i * blockDim.x + threadIdx.x] = own[i];
  __syncthreads();

  const Index first = greater(strip.first_column - (g.plane_width - g.width), 0);
  const Index end = lesser(strip.first_column + blockDim.x, g.width);
  for_each_bands_last(g.bands, first, end, [&](Index c, Index w) {
    const Index ray = w + g.across(c) - strip.first_column;
    if (!inside(ray, blockDim.x)) return;
    A in[Ray::kCubes], carried[Ray::kCarried], out[Ray::kOutputs];
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kCubes; ++i) {
      in[i] = Pack<T, 1>::read(job.cubes[i], job.cubes[i].offset(n, c, h, w))[0];
    }
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kCarried; ++i) carried[i] = pooled[i * blockDim.x + ray];
    Ray::scatter(in, carried, k, out);
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kOutputs; ++i) {
      write<T>(job.outputs[i], job.outputs[i].offset(n, c, h, w), out[i]);
    }
  });
  __syncthreads();  // the block's next strip reuses the pool
}

// A warp reads and writes consecutive elements of each band, and no sum crosses threads.
template <class T, class Ray>
__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    sweep_kernel(const __grid_constant__ Sweep<Ray> job, const Strips strips) {
  using A = Accumulator<T>;
  strips.for_each([&](const Strip& strip) {
    const Walk ray{strip.image, strip.row, strip.first_column + threadIdx.x};
    const bool has_ray = ray.column < job.geometry.plane_width;
    const auto k = job.template coefficients<A>(ray.sample);
    Slots<A, Ray::kCarried> carried[1] = {};
    if (has_ray) {
      const Pivot<T, Ray> pivot(job, ray, true);
      Slots<A, Ray::kSums> sums[1] = {};
      gather<T, 1>(job, ray, sums);
      pivot(sums[0], k, true, carried[0]);
    }
    if constexpr (Ray::kOutputs > 0) {
      if (job.bands_last) {
        scatter_bands_last<T>(job, strip, k, carried[0]);
      } else if (has_ray) {
        scatter<T, 1>(job, ray, k, carried);
      }
    }
  });
}

// One value for each ray of a block, placed so that no bank is asked twice, whether a warp takes
// neighbouring rays or one ray of each of its packs.
template <int kLanes>
struct SharedRays {
  static constexpr unsigned kPitch = kWarpSize + kWarpSize / kLanes, kSize = kLanes * kPitch;

  __device__ static float& at(int array, unsigned ray) {
    return shared_memory<float>()[array * kSize + ray % kLanes * kPitch + ray / kLanes];
  }
};

// Where bands land between two packs of rays, a strip needs one more pack at either end.
HSIFAST_INLINE int halo_packs(const Geometry& g, int lanes) { return g.across.step % lanes != 0; }

// Warp b walks bands b, b + kLanes and so on, in packs that are aligned in the cubes. The warps'
// sums meet in shared memory, where each thread takes one ray. So the snapshot, which is seldom
// aligned, is read and written a pixel a thread.
template <class T, class Ray>
__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    packed_sweep_kernel(const __grid_constant__ Sweep<Ray> job, const Strips strips) {
  constexpr int kLanes = kPackLanes<T>, kCarriedAt = Ray::kSums * kLanes;
  using Shared = SharedRays<kLanes>;
  const Geometry& g = job.geometry;
  const int band = threadIdx.x / kWarpSize, own = threadIdx.x, columns = strips.columns();
  const int halo = halo_packs(g, kLanes) * kLanes;
  const int pack = threadIdx.x % kWarpSize * kLanes - halo;
  const int first = pack + static_cast<int>(g.across(band) % kLanes);  // ray, within the strip

  strips.for_each([&](const Strip& strip) {
    const Walk ray{strip.image, strip.row, strip.first_column + own};
    const Walk walk{strip.image, strip.row, strip.first_column + first, band};
    const bool has_ray = own < columns + halo && ray.column < g.plane_width;
    const bool walks = pack < columns + halo && walk.column < g.plane_width;
    const auto k = job.template coefficients<float>(ray.sample);
    const Pivot<T, Ray> pivot(job, ray, has_ray);

    Slots<float, Ray::kSums> sums[kLanes] = {};
    if (walks) gather<T, kLanes>(job, walk, sums);
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kSums * kLanes; ++i) {
      const int lane = i % kLanes;
      Shared::at(i - lane + band, halo + first + lane) = sums[lane][i / kLanes];
    }
    __syncthreads();

    Slots<float, Ray::kCarried> carried[kLanes] = {};
    if (has_ray) {
      Slots<float, Ray::kSums> totals{};
      HSIFAST_UNROLL
      for (int i = 0; i < Ray::kSums * kLanes; ++i) totals[i / kLanes] += Shared::at(i, halo + own);
      pivot(totals, k, own < columns, carried[0]);
    }
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kCarried; ++i) Shared::at(kCarriedAt + i, own) = carried[0][i];
    __syncthreads();

    if constexpr (Ray::kOutputs > 0) {
      if (!walks || !inside(pack, columns)) return;
      HSIFAST_UNROLL
      for (int i = 0; i < Ray::kCarried * kLanes; ++i) {
        carried[i % kLanes][i / kLanes] = Shared::at(kCarriedAt + i / kLanes, first + i % kLanes);
      }
      scatter<T, kLanes>(job, walk, k, carried);
    }
  });
}

template <class Views, class Test>
bool all(const Views& views, const Test& test) {
  return std::all_of(std::begin(views), std::end(views), test);
}

// If columns stay in place and rows follow each other, an image is one long row. That can be whole
// packs where its rows are not, as in a cube that was sheared to 310 columns.
template <class Ray>
Sweep<Ray> with_rows_joined(Sweep<Ray> job) {
  Geometry& g = job.geometry;
  const auto joins = [&](const View& view) { return !view || view.row == g.width * view.column; };
  if (g.across.step != 0 || !all(job.cubes, joins) || !all(job.images, joins) ||
      !all(job.fields, joins) || !all(job.outputs, joins)) {
    return job;
  }
  g.across = {g.down.origin * g.width, g.down.step * g.width};
  g.down = {};
  g.width *= std::exchange(g.height, 1);
  g.plane_width *= std::exchange(g.plane_height, 1);
  for (View& view : job.cubes) view.row = 0;
  for (View& view : job.outputs) view.row = 0;
  return job;
}

template <class T, class Ray>
bool launch_packed(const Sweep<Ray>& job, const Queue& queue) {
  constexpr int kLanes = kPackLanes<T>;
  const Geometry& g = job.geometry;
  const auto packed = [&](const View& view) { return holds_packs(view, g.width, kLanes); };
  if (g.bands < kLanes || !all(job.cubes, packed) || !all(job.outputs, packed)) return false;
  const Index most = (kWarpSize - 2 * halo_packs(g, kLanes)) * kLanes;
  const Strips strips(g.samples, g.plane_height, g.plane_width, most, kLanes);
  const size_t arrays = Ray::kSums * kLanes + Ray::kCarried;
  const Grid grid{strips.count(), kLanes * kWarpSize,
                  arrays * SharedRays<kLanes>::kSize * sizeof(float)};
  launch(packed_sweep_kernel<T, Ray>, grid, queue, job, strips);
  return true;
}

template <class T, class Ray>
void launch_sweep(const Sweep<Ray>& job, const Queue& queue) {
  if constexpr (!std::is_same_v<T, double>) {
    if (launch_packed<T>(with_rows_joined(job), queue)) return;
  }
  const Geometry& g = job.geometry;
  const Strips strips(g.samples, g.plane_height, g.plane_width);
  const size_t pooled = job.bands_last ? Ray::kCarried * sizeof(Accumulator<T>) : 0;
  launch(sweep_kernel<T, Ray>, strips.grid(pooled), queue, job, strips);
}

}  // namespace

template <class Job>
void run_on_cuda(const Job& job, const Queue& queue) {
  with_element_type(job.dtype, [&](auto t) { launch_sweep<decltype(t)>(job, queue); });
}

#define INSTANTIATE(Ray) template void run_on_cuda(const Sweep<Ray>&, const Queue&);
HSIFAST_FOR_EACH_RAY(INSTANTIATE)

}  // namespace hsifast
