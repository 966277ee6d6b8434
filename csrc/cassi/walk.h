// How a GPU thread follows rays through the bands. Only .cu files include it.
//
// With one lane, it has one ray and every band. With more, it has kLanes neighbouring rays, and
// bands that lie kLanes apart: those are shifted by whole packs against each other.
#pragma once

#include "cassi/rays.h"
#include "cuda/packs.h"

namespace hsifast::cassi {
namespace {

using cuda::Pack;

struct Walk {
  Index sample, row, column;  // of the first ray
  int first_band = 0;
};

template <class T>
__device__ __forceinline__ void write(const View& view, Index offset, Accumulator<T> value) {
  if (view) view.as<T>()[offset] = narrow<T>(value);
}

// The offsets of a walk's current band in several cubes.
template <int kCount, int kLanes>
class Cursor {
 public:
  __device__ Cursor(const View* views, const Geometry& g, const Walk& walk) {
    const Index c = walk.first_band;
    HSIFAST_UNROLL
    for (int i = 0; i < kCount; ++i) {
      offsets_[i] =
          views[i].offset(walk.sample, c, walk.row - g.down(c), walk.column - g.across(c));
      strides_[i] = kLanes * views[i].offset(0, 1, -g.down.step, -g.across.step);
    }
  }
  __device__ Index operator[](int i) const { return offsets_[i]; }
  __device__ void advance() {
    HSIFAST_UNROLL
    for (int i = 0; i < kCount; ++i) offsets_[i] += strides_[i];
  }

 private:
  Index offsets_[kCount], strides_[kCount];
};

// Calls body(hit, packs) for band after band, in whole groups. `hit` says whether the band has
// elements on the rays. Threads that miss keep in step, so that the warp's accesses stay coalesced.
template <class T, int kLanes, class Ray, class Body>
__device__ __forceinline__ void for_each_band(const Sweep<Ray>& job, const Walk& walk,
                                              const Body& body) {
  // A group's loads are all issued before the first is used, to cover the memory's latency.
  constexpr int kGroup = (Ray::kCubes <= 2 ? 8 : 4) / (kLanes > 1 ? 2 : 1);
  const Geometry& g = job.geometry;
  const bool down = g.down.step != 0;
  const Shift shift = down ? g.down : g.across;
  const Index extent = down ? g.height : g.width;
  Index position = (down ? walk.row : walk.column) - shift(walk.first_band);
  Cursor<Ray::kCubes, kLanes> cursor(job.cubes, g, walk);

#pragma unroll 1
  for (Index left = ceil_div(g.bands - walk.first_band, kLanes); left > 0; left -= kGroup) {
    const int count = static_cast<int>(lesser(left, kGroup));
    Pack<T, kLanes> in[kGroup][Ray::kCubes] = {};
    bool hit[kGroup];
    HSIFAST_UNROLL
    for (int b = 0; b < kGroup; ++b) {
      hit[b] = b < count && inside(position, extent);
      HSIFAST_UNROLL
      for (int i = 0; i < Ray::kCubes; ++i) {
        if (hit[b]) in[b][i] = Pack<T, kLanes>::read(job.cubes[i], cursor[i]);
      }
      position -= kLanes * shift.step;
      cursor.advance();
    }
    HSIFAST_UNROLL
    for (int b = 0; b < kGroup; ++b) body(hit[b], in[b]);
  }
}

// Calls body(lane, one element of each cube).
template <class Ray, class T, int kLanes, class Body>
__device__ __forceinline__ void for_each_lane(const Pack<T, kLanes>* packs, const Body& body) {
  HSIFAST_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) {
    Accumulator<T> in[Ray::kCubes];
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kCubes; ++i) in[i] = packs[i][lane];
    body(lane, in);
  }
}

template <class T, int kLanes, class Ray, class A = Accumulator<T>>
__device__ __forceinline__ void gather(const Sweep<Ray>& job, const Walk& walk,
                                       Slots<A, Ray::kSums> (&sums)[kLanes]) {
  if constexpr (Ray::kSums > 0) {
    for_each_band<T, kLanes>(job, walk, [&](bool, const Pack<T, kLanes>* packs) {
      for_each_lane<Ray>(packs, [&](int lane, const A* in) { Ray::gather(in, sums[lane]); });
    });
  }
}

template <class T, int kLanes, class Ray, class A = Accumulator<T>>
__device__ __forceinline__ void scatter(const Sweep<Ray>& job, const Walk& walk, Coefficients<A> k,
                                        const Slots<A, Ray::kCarried> (&carried)[kLanes]) {
  using P = Pack<T, kLanes>;
  Cursor<Ray::kOutputs, kLanes> cursor(job.outputs, job.geometry, walk);
  for_each_band<T, kLanes>(job, walk, [&](bool hit, const P* packs) {
    A out[kLanes][Ray::kOutputs];
    for_each_lane<Ray>(
        packs, [&](int lane, const A* in) { Ray::scatter(in, carried[lane], k, out[lane]); });
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kOutputs; ++i) {
      if (!hit || !job.outputs[i]) continue;
      P::of([&](int lane) { return out[lane][i]; }).store(job.outputs[i], cursor[i]);
    }
    cursor.advance();
  });
}

// The work on one pixel of the snapshot. Its loads are issued early, and hide behind the gather.
template <class T, class Ray, class A = Accumulator<T>>
class Pivot {
 public:
  __device__ __forceinline__ Pivot(const Sweep<Ray>& job, const Walk& ray, bool present)
      : job_(job), ray_(ray) {
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kImages; ++i) {
      const View& image = job.images[i];
      if (!present) continue;
      images_[i] = is_wide(image) ? Pack<A, 1>::read(image, at(image))[0]
                                  : Pack<T, 1>::read(image, at(image))[0];
    }
  }

  __device__ __forceinline__ void operator()(const A* sums, Coefficients<A> k, bool writes,
                                             A* carried) const {
    Slots<A, Ray::kFields> fields;
    job_.ray.pivot(sums, images_, k, fields, carried);
    HSIFAST_UNROLL
    for (int i = 0; i < Ray::kFields; ++i) {
      const View& field = job_.fields[i];
      if (!writes) continue;
      is_wide(field) ? write<A>(field, at(field), fields[i])
                     : write<T>(field, at(field), fields[i]);
    }
  }

 private:
  // Images and fields come in the cubes' type or in the accumulator's.
  __device__ static bool is_wide(const View& view) { return view.dtype == accumulator(view.dtype); }
  __device__ Index at(const View& view) const {
    return view.offset(ray_.sample, 0, ray_.row, ray_.column);
  }

  const Sweep<Ray>& job_;
  Walk ray_;
  Slots<A, Ray::kImages> images_{};
};

}  // namespace
}  // namespace hsifast::cassi
