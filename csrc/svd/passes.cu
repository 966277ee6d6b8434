// The passes over a cube on a GPU.
#include "core/dispatch.h"
#include "cuda/packs.h"
#include "svd/passes.h"

namespace hsifast {
namespace {

using namespace cuda;
using namespace svd;

// Bands by pixels of one sample.
struct Window {
  Index sample, first_band, end_band, first_pixel, end_pixel;
};

// Whether a kernel may move this view in packs.
bool is_packed(View view, Pixels image) {
  view.row = 0;
  return !view || (view.dtype != DType::kFloat64 && image.width == image.count &&
                   holds_packs(view, image.count, kPackBytes / element_bytes(view.dtype)));
}

// Calls body(a pack of zeros, band, pixel, offset, live) over kBands by `pixels`, with neighbouring
// threads on neighbouring elements. The offset is meaningless where `live` is false. Unless
// kPacked, the pack is null, and stands for one element of any dtype.
template <int kBands, bool kPacked, class A, class Body>
__device__ __forceinline__ void for_each_element(const View& view, Pixels image, Window window,
                                                 unsigned pixels, const Body& body) {
  const auto visit = [&](auto pack, unsigned band, unsigned pixel, Index pixel_offset) {
    const Index c = window.first_band + band;
    body(pack, band, pixel, window.sample * view.sample + c * view.band + pixel_offset,
         c < window.end_band && window.first_pixel + pixel < window.end_pixel);
  };
  if constexpr (kPacked) {
    const auto in_packs = [&](auto t) {
      for_each_pack<decltype(t), A, kBands>(pixels, [&](unsigned band, unsigned pixel) {
        visit(Pack<decltype(t)>{}, band, pixel, window.first_pixel + pixel);
      });
    };
    if (view.dtype == DType::kFloat32) return in_packs(float{});
    view.dtype == DType::kFloat16 ? in_packs(Float16{}) : in_packs(BFloat16{});
  } else if (view.band == 1) {
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < kBands * pixels; i += blockDim.x) {
      visit(nullptr, i % kBands, i / kBands, image.offset(view, window.first_pixel + i / kBands));
    }
  } else {
    const unsigned pixel = threadIdx.x % pixels;
    const Index offset = image.offset(view, window.first_pixel + pixel);
#pragma unroll 8
    for (unsigned band = threadIdx.x / pixels; band < kBands; band += blockDim.x / pixels) {
      visit(nullptr, band, pixel, offset);
    }
  }
}

// tile[band][pixel], with a pitch of pixels + 1 against bank conflicts. Zero outside the window.
template <int kBands, bool kPacked, class A>
__device__ __forceinline__ void load_tile(const View& view, Pixels image, Window window,
                                          unsigned pixels, A* tile) {
  const auto load = [&](auto pack, unsigned band, unsigned pixel, Index at, bool live) {
    A* const to = tile + band * (pixels + 1) + pixel;
    if constexpr (std::is_null_pointer_v<decltype(pack)>) {
      *to = live ? view.read<A>(at) : 0;
    } else {
      if (live) pack = pack.at(view.data, at);
      HSIFAST_UNROLL
      for (int lane = 0; lane < pack.kCount; ++lane) to[lane] = pack[lane];
    }
  };
  for_each_element<kBands, kPacked, A>(view, image, window, pixels, load);
}

template <int kBands, bool kPacked, class A>
__device__ __forceinline__ void store_tile(const View& view, Pixels image, Window window,
                                           unsigned pixels, const A* tile) {
  const auto store = [&](auto pack, unsigned band, unsigned pixel, Index at, bool live) {
    const A* const from = tile + band * (pixels + 1) + pixel;
    if (!live) return;
    if constexpr (std::is_null_pointer_v<decltype(pack)>) {
      view.write(at, *from);
    } else {
      pack.of([&](int lane) { return from[lane]; }).store(view, at);
    }
  };
  for_each_element<kBands, kPacked, A>(view, image, window, pixels, store);
}

constexpr int kDepth = 32;    // pixels in a product's tile
constexpr int kChain = 4096;  // pixels in one running sum
constexpr int kOwn = 4;       // a thread's rows, and its columns

template <int kSide>
struct Tiles {
  Index down, across, count;

  __host__ __device__ explicit Tiles(const Product& job)
      : down(ceil_div(job.rows, kSide)),
        across(ceil_div(job.columns, kSide)),
        count(job.symmetric ? down * (down + 1) / 2 : down * across) {}
};

// A block sums a square of the result over one chunk. Blocks of one chunk are neighbours, and so
// find its pixels in the second cache.
template <int kSide, bool kPacked>
__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    product_kernel(const __grid_constant__ Product job) {
  // Loops over a tile then have a fixed length, which keeps them out of local memory.
  __builtin_assume(blockDim.x == kSide * kSide / (kOwn * kOwn));
  __builtin_assume(threadIdx.x < blockDim.x);
  constexpr int kApart = kSide / kOwn, kPitch = kDepth + 1;
  double *const left = shared_memory<double>(), *const other = left + kSide * kPitch;
  const Tiles<kSide> tiles(job);
  const unsigned row = threadIdx.x / kApart, column = threadIdx.x % kApart;
  for (Index item = blockIdx.x; item < job.samples * job.chunks * tiles.count; item += gridDim.x) {
    const Index n = item / tiles.count / job.chunks, chunk = item / tiles.count % job.chunks;
    Index top = 0, side = item % tiles.count;
    while (side >= (job.symmetric ? top + 1 : tiles.across)) {
      side -= job.symmetric ? top + 1 : tiles.across;
      ++top;
    }
    const bool diagonal = job.symmetric && top == side;
    const double* const right = diagonal ? left : other;
    top *= kSide, side *= kSide;

    const Index begin = job.first_pixel(chunk), end = job.first_pixel(chunk + 1);
    Index first = begin;
    do {
      const bool fresh = first == begin;
      double sums[kOwn][kOwn] = {};
      for (const Index stop = lesser(first + kChain, end); first < stop; first += kDepth) {
        load_tile<kSide, kPacked>(job.left, job.pixels, {n, top, job.rows, first, end}, kDepth,
                                  left);
        if (!diagonal) {
          load_tile<kSide, kPacked>(job.right, job.pixels, {n, side, job.columns, first, end},
                                    kDepth, other);
        }
        __syncthreads();
#pragma unroll 2
        for (int p = 0; p < kDepth; ++p) {
          HSIFAST_UNROLL
          for (int i = 0; i < kOwn * kOwn; ++i) {
            sums[i / kOwn][i % kOwn] += left[(row + i / kOwn * kApart) * kPitch + p] *
                                        right[(column + i % kOwn * kApart) * kPitch + p];
          }
        }
        __syncthreads();
      }
      HSIFAST_UNROLL
      for (int i = 0; i < kOwn * kOwn; ++i) {
        const Index r = top + row + i / kOwn * kApart, c = side + column + i % kOwn * kApart;
        if (r >= job.rows || c >= (job.symmetric ? r + 1 : job.columns)) continue;
        double& total = job.partial(n, chunk)[r * job.pitch + c];
        total = (fresh ? 0 : total) + sums[i / kOwn][i % kOwn];
      }
    } while (first < end);
  }
}

template <int kSide>
void launch_product(const Product& job, const Queue& queue) {
  const Grid grid{job.samples * job.chunks * Tiles<kSide>(job).count, kSide * kSide / (kOwn * kOwn),
                  2 * kSide * (kDepth + 1) * sizeof(double)};
  const bool packed = is_packed(job.left, job.pixels) && is_packed(job.right, job.pixels);
  launch(packed ? product_kernel<kSide, true> : product_kernel<kSide, false>, grid, queue, job);
}

void launch_job(const Product& job, const Queue& queue) {
  job.rows <= 32 ? launch_product<32>(job, queue) : launch_product<64>(job, queue);
}

constexpr int kTerms = 16;  // results that a thread sums at once
constexpr int kBands = 16;  // inputs that a block loads at once

// A thread takes a pixel: sink(first result, sums) gets `matrix` (results, depth) times the inputs.
// fill(first input) puts those in the tile.
template <class A, class Fill, class Sink>
__device__ __forceinline__ void apply(const A* matrix, Index results, Index depth, A* factors,
                                      const A* tile, const Fill& fill, const Sink& sink) {
  for (Index first = 0; first < results; first += kTerms) {
    A sums[kTerms] = {};
    for (Index input = 0; input < depth; input += kBands) {
      fill(input);
      for (unsigned i = threadIdx.x; i < kTerms * kBands; i += blockDim.x) {
        const Index m = first + i % kTerms, d = input + i / kTerms;
        factors[i] = m < results && d < depth ? matrix[m * depth + d] : 0;
      }
      __syncthreads();
#pragma unroll 2
      for (int d = 0; d < kBands; ++d) {
        const A value = tile[d * (blockDim.x + 1) + threadIdx.x];
        HSIFAST_UNROLL
        for (int m = 0; m < kTerms; ++m) sums[m] += factors[d * kTerms + m] * value;
      }
      __syncthreads();
    }
    sink(first, sums);
  }
}

template <class A, bool kPacked>
__global__ void __launch_bounds__(kMixThreads, sizeof(A) == 4 ? 3 : 2)
    mix_kernel(const __grid_constant__ Mix<A> job) {
  A *const factors = shared_memory<A>(), *const tile = factors + kTerms * kBands;
  const unsigned pitch = blockDim.x + 1;
  const Index per_sample = ceil_div(job.pixels.count, blockDim.x);
  for (Index item = blockIdx.x; item < job.samples * per_sample; item += gridDim.x) {
    const Index n = item / per_sample, first_pixel = item % per_sample * blockDim.x;
    const auto window = [&](Index first, Index end) {
      return Window{n, first, end, first_pixel, job.pixels.count};
    };
    const auto write = [&](Index first, const A(&sums)[kTerms]) {
      HSIFAST_UNROLL
      for (int m = 0; m < kTerms; ++m) tile[m * pitch + threadIdx.x] = sums[m];
      __syncthreads();
      store_tile<kTerms, kPacked>(job.out, job.pixels,
                                  window(first, job.up ? job.bands : job.terms), blockDim.x, tile);
      __syncthreads();
    };
    const auto term = [&](Index k) -> A& {
      return job.spare[(blockIdx.x * job.terms + k) * blockDim.x + threadIdx.x];
    };

    apply(
        job.down + n * job.terms * job.bands, job.terms, job.bands, factors, tile,
        [&](Index c) {
          load_tile<kBands, kPacked>(job.in, job.pixels, window(c, job.bands), blockDim.x, tile);
        },
        [&](Index first, A(&sums)[kTerms]) {
          if (first < job.extra_terms) {
            load_tile<kTerms, kPacked>(job.extra, job.pixels, window(first, job.extra_terms),
                                       blockDim.x, tile);
            __syncthreads();
            HSIFAST_UNROLL
            for (int m = 0; m < kTerms; ++m) sums[m] += job.gain[n] * tile[m * pitch + threadIdx.x];
            __syncthreads();
          }
          if (!job.up) return write(first, sums);
          HSIFAST_UNROLL
          for (int m = 0; m < kTerms; ++m) {
            if (first + m < job.terms) term(first + m) = sums[m];
          }
        });
    if (!job.up) continue;
    const auto fill = [&](Index first) {
#pragma unroll 4
      for (int d = 0; d < kBands; ++d) {
        tile[d * pitch + threadIdx.x] = first + d < job.terms ? term(first + d) : 0;
      }
    };
    apply(job.up + n * job.terms * job.bands, job.bands, job.terms, factors, tile, fill, write);
  }
}

template <class A>
void launch_job(const Mix<A>& job, const Queue& queue) {
  static_assert(kTerms == kBands, "they share a tile");
  const int threads = static_cast<int>(lesser(kMixThreads, round_up(job.pixels.count, kWarpSize)));
  const size_t shared_bytes = (kTerms * kBands + kBands * (threads + 1)) * sizeof(A);
  const bool packed = is_packed(job.in, job.pixels) && is_packed(job.extra, job.pixels) &&
                      is_packed(job.out, job.pixels);
  launch(packed ? mix_kernel<A, sizeof(A) == 4> : mix_kernel<A, false>,
         {mix_blocks(job.samples, job.pixels.count), threads, shared_bytes}, queue, job);
}

}  // namespace

template <class Job>
void run_on_cuda(const Job& job, const Queue& queue) {
  launch_job(job, queue);
}

template void run_on_cuda(const Product&, const Queue&);
template void run_on_cuda(const Mix<float>&, const Queue&);
template void run_on_cuda(const Mix<double>&, const Queue&);

}  // namespace hsifast
