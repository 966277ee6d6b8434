// The rank-1 block and the CP module on a GPU: the two passes, and a block for each item of a
// stage.
#include "core/dispatch.h"
#include "cp/separable.h"
#include "cp/stages.h"
#include "cuda/packs.h"
#include "cuda/team.h"

namespace hsifast {
namespace {

using namespace cuda;
using namespace cp;

// In both passes a block takes squares of a slab, and holds their factors in shared memory. It
// takes products in whole terms of three taps: 15 cover rank 4 at once, and 6 fit 48 KB in float64.
constexpr int kSide = kGpuBandRows, kPitch = kSide + 1;

template <class A>
constexpr int kProducts = sizeof(A) == 4 ? 15 : 6;

// Fills outer[j][row] and inner[j][place] for the patch's products from `first` on, with zeros
// beyond the patch. Each thread says which column belongs in its place.
template <class A>
__device__ __forceinline__ void stage_factors(const Separable<A>& f, Patch<A>& patch, int first,
                                              int column, A* outer, A* inner) {
  const int own = threadIdx.x % kSide;
  const Index n = patch.sample;
  patch.first_product = first;
  patch.products = static_cast<int>(lesser(kProducts<A>, f.products - first));
#pragma unroll 1
  for (int j = threadIdx.x / kSide; j < patch.products; j += kMaxBlockThreads / kSide) {
    outer[j * kSide + own] =
        own < patch.rows ? f.factor(n, f.outer_index(first + j) + patch.top + own) : 0;
    inner[j * kSide + own] =
        column < patch.columns ? f.inner(n, patch.slab, first + j)(patch.left + column) : 0;
  }
  __syncthreads();
}

template <class A>
__device__ __forceinline__ Patch<A> square_at(const Separable<A>& f, Index n, Index slab, Index top,
                                              Index left) {
  const Index rows = lesser(kSide, f.rows - top), columns = lesser(kSide, f.columns - left);
  return {n, slab, top, rows, left, columns, 0, 0, nullptr, nullptr, kSide, 1, kSide};
}

// A thread takes a few rows of one pack. Where the maps are not aligned, its columns lie apart
// instead, so that a warp's accesses are still coalesced.
template <class T, class A = Accumulator<T>>
__device__ __forceinline__ void expand_square(const Expand<A>& job, Patch<A> patch, bool packed) {
  constexpr int kLanes = kPackLanes<T>, kAcross = kSide / kLanes, kWide = kPackLanes<A>;
  constexpr int kRows = kSide * kAcross / kMaxBlockThreads;
  const Separable<A>& f = job.attention;
  const Index n = patch.sample;
  const int own = threadIdx.x % kAcross, first_row = threadIdx.x / kAcross * kRows;
  const auto column = [&](int thread, int lane) {
    return packed ? thread * kLanes + lane : thread + lane * kAcross;
  };
  const auto has = [&](int p, int lane) {
    return first_row + p < patch.rows && column(own, lane) < patch.columns;
  };
  const auto offset = [&](const View& map, int p, int lane) {
    return map.offset(n, patch.slab, patch.top + first_row + p, patch.left + column(own, lane));
  };

  // The map's loads go first, so that the products hide their latency.
  Pack<T> scales[kRows];
  HSIFAST_UNROLL
  for (int p = 0; p < kRows; ++p) {
    if (packed && job.scale && has(p, 0)) {
      scales[p] = Pack<T>::at(job.scale.data, offset(job.scale, p, 0));
      continue;
    }
    scales[p] = Pack<T>::of([&](int lane) {
      const bool present = job.scale && has(p, lane);
      return present ? widen(job.scale.template as<T>()[offset(job.scale, p, lane)]) : 1;
    });
  }

  // The threads' values of `inner` are interleaved 16 bytes at a time, against bank conflicts.
  A *const outer = shared_memory<A>(), *const inner = outer + kProducts<A> * kSide;
  const int place = threadIdx.x % kSide;
  const int staged =
      column(place / kWide % kAcross, place / kWide / kAcross * kWide + place % kWide);
  A sums[kRows][kLanes] = {};
  for (int first = 0; first < f.products; first += kProducts<A>) {
    stage_factors(f, patch, first, staged, outer, inner);
#pragma unroll 1
    for (int j = 0; j < patch.products; ++j) {
      HSIFAST_UNROLL
      for (int part = 0; part < kLanes / kWide; ++part) {
        const Pack<A> values = Pack<A>::at(inner, j * kSide + (part * kAcross + own) * kWide);
        HSIFAST_UNROLL
        for (int i = 0; i < kRows * kWide; ++i) {
          sums[i / kWide][part * kWide + i % kWide] +=
              values[i % kWide] * outer[j * kSide + first_row + i / kWide];
        }
      }
    }
    __syncthreads();
  }

  A shifts[kLanes];
  HSIFAST_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    const Index l = job.column_shift + patch.left + column(own, lane);
    shifts[lane] =
        has(0, lane) ? job.shift_at(n, job.slab_shift + patch.slab) + job.shift_at(n, l) : 0;
  }
  HSIFAST_UNROLL
  for (int p = 0; p < kRows; ++p) {
    if (!has(p, 0)) break;
    const A row_shift = job.shift_at(n, job.row_shift + patch.top + first_row + p);
    const auto result = [&](int lane) {
      return sums[p][lane] * scales[p][lane] + (shifts[lane] + row_shift);
    };
    if (packed) {
      Pack<T>::of(result).store(job.out, offset(job.out, p, 0));
      continue;
    }
    HSIFAST_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (has(p, lane))
        job.out.template as<T>()[offset(job.out, p, lane)] = narrow<T>(result(lane));
    }
  }
}

template <class A>
HSIFAST_INLINE Index square_count(const Expand<A>& job) {
  const Separable<A>& f = job.attention;
  return job.samples * f.slabs * ceil_div(f.rows, kSide) * ceil_div(f.columns, kSide);
}

template <class T, class A>
bool are_packed(const Separable<A>& f, const View& first, const View& second) {
  return holds_packs(first, f.columns, kPackLanes<T>) &&
         holds_packs(second, f.columns, kPackLanes<T>);
}

template <class T, class A = Accumulator<T>>
__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    expand_kernel(const __grid_constant__ Expand<A> job, bool packed) {
  const Separable<A>& f = job.attention;
  const Index down = ceil_div(f.rows, kSide), across = ceil_div(f.columns, kSide);
  for (Index i = blockIdx.x; i < square_count(job); i += gridDim.x) {
    const Index band = i / across, slab = band / down;
    expand_square<T>(
        job, square_at(f, slab / f.slabs, slab % f.slabs, band % down * kSide, i % across * kSide),
        packed);
  }
}

template <class A>
constexpr size_t kContractBytes = (kSide * kPitch + 4 * kProducts<A> * kSide) * sizeof(A);

// The square itself goes to shared memory too, and both sums are taken from there.
template <class T, class A = Accumulator<T>>
__device__ __forceinline__ void contract_square(const Contract<A>& job, Patch<A> patch, bool packed,
                                                A* gradient) {
  const Team<A> team;
  const Separable<A>& f = job.attention;
  const Index n = patch.sample;
  const int rows = static_cast<int>(patch.rows), columns = static_cast<int>(patch.columns);
  A* const square = shared_memory<A>();  // (kSide, kPitch): rows and columns are both conflict-free
  A *const outer = square + kSide * kPitch, *const inner = outer + kProducts<A> * kSide;
  A *const grad_outer = inner + kProducts<A> * kSide, *const grad_inner =
                                                          grad_outer + kProducts<A> * kSide;
  patch.grad_outer = grad_outer;
  patch.grad_inner = grad_inner;

  const int own = threadIdx.x % kSide, group = threadIdx.x / kSide;
  constexpr int kGroups = kMaxBlockThreads / kSide;
  const auto stage = [&](auto type, int p, int l) {
    using P = decltype(type);
    if (p >= rows || l >= columns) return;
    const auto offset = [&](const View& map) {
      return map.offset(n, patch.slab, patch.top + p, patch.left + l);
    };
    const P first = P::at(job.first.data, offset(job.first));
    const P second = P::read(job.second, offset(job.second));
    HSIFAST_UNROLL
    for (int lane = 0; lane < P::kCount; ++lane) {
      square[p * kPitch + l + lane] = first[lane] * second[lane];
    }
  };
  if (packed) {
    for_each_pack<T, A, kSide>(kSide, [&](int p, int l) { stage(Pack<T>{}, p, l); });
  } else {
#pragma unroll 8
    for (int p = group; p < kSide; p += kGroups) stage(Pack<T, 1>{}, p, own);
  }

  for (int first = 0; first < f.products; first += kProducts<A>) {
    stage_factors(f, patch, first, own, outer, inner);
#pragma unroll 1
    for (int task = group; task < 2 * patch.products; task += kGroups) {
      const int j = task / 2;
      const bool along_row = task % 2;
      if (own >= (along_row ? rows : columns)) continue;
      const A* const line = square + (along_row ? own * kPitch : own);
      const A* const weights = (along_row ? inner : outer) + j * kSide;
      const int count = along_row ? columns : rows, step = along_row ? 1 : kPitch;
      A total = 0;
#pragma unroll 8
      for (int k = 0; k < count; ++k) total += line[k * step] * weights[k];
      (along_row ? grad_outer : grad_inner)[j * kSide + own] = total;
    }
    __syncthreads();
    add_to_outer(team, f, patch, gradient);
    add_to_inner(team, f, patch, gradient);
  }
}

template <class T, class A = Accumulator<T>>
__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    contract_kernel(const __grid_constant__ Contract<A> job, bool packed) {
  const Separable<A>& f = job.attention;
  for (Index item = blockIdx.x; item < job.samples * job.chunks; item += gridDim.x) {
    const Index n = item / job.chunks, chunk = item % job.chunks;
    A* const gradient = job.partials + item * job.size;
    Team<A>{}.each(job.size, [&](Index i) { gradient[i] = 0; });
    for (Index band = job.first_band(chunk), end = job.first_band(chunk + 1); band < end; ++band) {
      const Index slab = band / job.bands_per_slab(), top = band % job.bands_per_slab() * kSide;
      for (Index left = 0; left < f.columns; left += kSide) {
        contract_square<T>(job, square_at(f, n, slab, top, left), packed, gradient);
      }
    }
  }
}

template <class A, class Stage>
__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    stage_kernel(const __grid_constant__ Stage stage) {
  for (Index item = blockIdx.x; item < stage.items(); item += gridDim.x) stage(Team<A>{}, item);
}

// Calls `body` with the map's element type, which A accumulates.
template <class A, class Body>
void with_map_type(const View& map, const Body& body) {
  with_element_type(map.dtype, [&](auto t) {
    if constexpr (std::is_same_v<Accumulator<decltype(t)>, A>) body(t);
  });
}

template <class A>
void launch_job(const Expand<A>& job, const Queue& queue) {
  const Grid grid{square_count(job), kMaxBlockThreads, 2 * kProducts<A> * kSide * sizeof(A)};
  with_map_type<A>(job.out, [&](auto t) {
    using T = decltype(t);
    launch(expand_kernel<T>, grid, queue, job, are_packed<T>(job.attention, job.scale, job.out));
  });
}

template <class A>
void launch_job(const Contract<A>& job, const Queue& queue) {
  const Grid grid{job.samples * job.chunks, kMaxBlockThreads, kContractBytes<A>};
  with_map_type<A>(job.first, [&](auto t) {
    using T = decltype(t);
    const bool packed = are_packed<T>(job.attention, job.first, job.second);
    launch(contract_kernel<T>, grid, queue, job, packed);
  });
}

template <class A, template <class> class Stage>
void launch_job(const Stage<A>& stage, const Queue& queue) {
  launch(stage_kernel<A, Stage<A>>, {stage.items(), kMaxBlockThreads}, queue, stage);
}

}  // namespace

template <class Job>
void run_on_cuda(const Job& job, const Queue& queue) {
  launch_job(job, queue);
}

#define INSTANTIATE(Job) template void run_on_cuda(const Job&, const Queue&);
HSIFAST_FOR_EACH_STAGE(INSTANTIATE, float)
HSIFAST_FOR_EACH_STAGE(INSTANTIATE, double)
INSTANTIATE(Expand<float>)
INSTANTIATE(Expand<double>)
INSTANTIATE(Contract<float>)
INSTANTIATE(Contract<double>)

}  // namespace hsifast
