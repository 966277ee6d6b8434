// Covers a stack of images with strips: a block takes part of one row.
#pragma once

#include "cuda/launch.h"

namespace hsifast::cuda {

struct Strip {
  Index image, row, first_column;
};

class Strips {
 public:
  // Strips are of even length, in whole units: a row of 310 pixels takes two of 160.
  Strips(Index images, Index height, Index width, Index most = kMaxBlockThreads,
         Index unit = kWarpSize)
      : height_(height),
        per_row_(ceil_div(width, most)),
        count_(images * height * per_row_),
        columns_(static_cast<int>(round_up(ceil_div(width, per_row_), unit))) {}

  HSIFAST_INLINE Index count() const { return count_; }
  HSIFAST_INLINE int columns() const { return columns_; }

  // With a thread for each pixel.
  Grid grid(size_t shared_bytes_per_thread = 0) const {
    return {count_, columns_, columns_ * shared_bytes_per_thread};
  }

  // Calls body(strip) for each strip of this block.
  template <class Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
    for (Index strip = blockIdx.x; strip < count_; strip += gridDim.x) {
      const Index line = strip / per_row_;
      body(Strip{line / height_, line % height_, strip % per_row_ * columns_});
    }
  }

 private:
  Index height_, per_row_, count_;
  int columns_;
};

// Calls body(c, w) across the block for columns [first, end) with bands running fastest, so that a
// warp touches consecutive elements of a channels-last cube.
template <class Body>
__device__ __forceinline__ void for_each_bands_last(Index bands, Index first, Index end,
                                                    const Body& body) {
  // More bands than threads divide the same way, and this keeps the divisions 32-bit.
  const auto divisor = static_cast<unsigned>(lesser(bands, kMaxBlockThreads + 1));
  Index c = threadIdx.x % divisor, w = first + threadIdx.x / divisor;
  const unsigned bands_on = blockDim.x % divisor, columns_on = blockDim.x / divisor;
  while (w < end) {
    body(c, w);
    c += bands_on;
    w += columns_on;
    if (c >= bands) {
      c -= bands;
      ++w;
    }
  }
}

}  // namespace hsifast::cuda
