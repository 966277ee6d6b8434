// The two kinds of pass over a cube, which is seen as a matrix of bands by pixels.
#pragma once

#include "core/view.h"

namespace hsifast::svd {

// Pixels are numbered row by row. Where every view allows it, the image is one long row.
struct Pixels {
  Index count, width;

  HSIFAST_INLINE Index offset(const View& view, Index pixel) const {
    if (pixel < width) return pixel * view.column;
    return pixel / width * view.row + pixel % width * view.column;
  }
};

// out[n][chunk][i][j] = the sum, in float64, of left[n][i] * right[n][j] over a chunk's pixels.
struct Product {
  Index samples;
  Pixels pixels;
  View left, right;
  Index rows, columns;
  bool symmetric;  // `right` is `left`, and only j <= i is wanted
  Index chunks;
  double* out;
  Index sample_stride, chunk_stride, pitch;

  HSIFAST_INLINE Index first_pixel(Index chunk) const {
    return lesser(chunk * round_up(ceil_div(pixels.count, chunks), 32), pixels.count);
  }
  HSIFAST_INLINE double* partial(Index n, Index chunk) const {
    return out + n * sample_stride + chunk * chunk_stride;
  }
};

// For each pixel, t = down * in + gain * extra, and out = up * t. With no `up`, out = t.
template <class A>
struct Mix {
  Index samples;
  Pixels pixels;
  View in, extra, out;
  Index bands, terms;
  Index extra_terms;  // the leading ones, which `extra` adds to
  const A* down;      // (N, terms, bands)
  const A* up;        // (N, bands, terms)
  const A* gain;      // (N)
  A* spare;           // a GPU's room for t: `terms` values for each of its threads
};

constexpr int kMixThreads = 128;

inline Index mix_blocks(Index samples, Index pixels) {
  return lesser(samples * ceil_div(pixels, kMixThreads), 1024);
}

}  // namespace hsifast::svd
