// The CPU sweep. Threads take tiles of a few snapshot rows. A tile's part of the cube is gathered
// from memory, and scattered while it is still in the cache.
#include "cassi/band_groups.h"
#include "cassi/rays.h"
#include "core/dispatch.h"
#include "cpu/staging.h"
#include "cpu/threads.h"

namespace hsifast {
namespace {

using namespace cpu;
using namespace cassi;

// Long runs of each band suit the prefetcher, but a tile that is staged should fit the L2 cache.
template <class Ray>
Index rows_per_tile(const Sweep<Ray>& job, int threads) {
  const Geometry& g = job.geometry;
  const DType wide = accumulator(job.dtype);
  const Index tile_bytes = job.bands_last || job.dtype != wide ? 128 << 10 : 1 << 20;
  const Index row_bytes = greater(g.bands * g.width, 8 * g.plane_width) * element_bytes(wide);
  const Index by_threads = ceil_div(g.samples * g.plane_height, threads);
  const Index most = greater(1, lesser(tile_bytes / row_bytes, by_threads));
  return ceil_div(g.plane_height, ceil_div(g.plane_height, most));
}

template <class Ray, class A>
class TileSweep {
  using V = Vector<A>;
  static constexpr Index kWidth = kLanes<A>;

 public:
  TileSweep(const Sweep<Ray>& job, Index rows, Arena& arena)
      : job_(job),
        g_(job.geometry),
        rows_(rows),
        pitch_(round_up(g_.plane_width, kWidth) + kWidth),
        cubes_(Direction::kIn, job.cubes, cube_tile(0, 0), arena),
        images_(Direction::kIn, job.images, plane_tile(0, 0), arena),
        fields_(Direction::kOut, job.fields, plane_tile(0, 0), arena),
        outputs_(Direction::kOut, job.outputs, cube_tile(0, 0), arena),
        sums_(arena.take<A>(Ray::kSums * rows * pitch_)),
        carried_(arena.take<A>(Ray::kCarried * rows * pitch_)) {}

  [[gnu::flatten]] void run(Index sample, Index top) const {
    const Tile tile = cube_tile(sample, top);
    const auto k = job_.template coefficients<A>(sample);
    Slots<Rows<A>, Ray::kCubes> cubes;
    cubes_.read(tile, cubes);
    if constexpr (Ray::kSums > 0) gather(tile, cubes);
    pivot(plane_tile(sample, top), k);
    if constexpr (Ray::kOutputs > 0) scatter(tile, cubes, k);
  }

 private:
  Tile cube_tile(Index sample, Index top) const {
    return {sample,   top,    lesser(rows_, g_.plane_height - top), g_.bands, g_.height,
            g_.width, g_.down};
  }
  Tile plane_tile(Index sample, Index top) const {
    return {sample,         top, lesser(rows_, g_.plane_height - top), 1, g_.plane_height,
            g_.plane_width, {}};
  }

  // Bands that lie this far apart land one whole vector apart. Zero if there are none.
  Index stagger() const {
    const Index step = g_.across.step;
    return step != 0 && kWidth % step == 0 ? kWidth / step : 0;
  }

  // Staggered bands can be summed in registers from aligned loads.
  void gather(const Tile& tile, const Rows<A>* cubes) const {
    memset(sums_, 0, Ray::kSums * tile.rows * pitch_ * sizeof(A));
    const bool staggered = stagger() != 0;
    const Index spacing = staggered ? stagger() : g_.across.step == 0 ? 1 : g_.bands;
    for_each_band_group(tile, spacing, [&](auto count, const BandGroup& group) {
      constexpr int kCount = decltype(count)::value;
      if constexpr (kCount > 1) {
        if (staggered) return gather_group<kCount, true>(cubes, group);
      }
      gather_group<kCount, false>(cubes, group);
    });
  }

  // If staggered, band b of the group lands b vectors to the right of the first. Its terms then
  // wait in pending[b], and move down one place with each vector.
  template <int kCount, bool kStaggered>
  [[gnu::noinline, gnu::flatten]] void gather_group(const Rows<A>* cubes, BandGroup group) const {
    constexpr int kPending = kStaggered ? kCount : 1;
    const Index width = g_.width, pitch = pitch_;
    GroupCursor<A, Ray::kCubes> from(cubes, group);
    A* sums = sums_ + group.first_row * Ray::kSums * pitch + g_.across(group.first_band);

    for (Index r = group.first_row; r < group.end_row; ++r) {
      V pending[kPending][Ray::kSums] = {};
      const auto retire = [&](Index w) {
        for (int i = 0; i < Ray::kSums; ++i) {
          store(sums + i * pitch + w, load(sums + i * pitch + w) + pending[0][i]);
          for (int b = 0; b < kPending; ++b) {
            pending[b][i] = b + 1 < kPending ? pending[(b + 1) % kPending][i] : V{};
          }
        }
      };
      const auto add = [&](Index w, auto lanes) {
        HSIFAST_UNROLL
        for (int b = 0; b < kCount; ++b) {
          V in[Ray::kCubes];
          for (int i = 0; i < Ray::kCubes; ++i) in[i] = lanes.load(from.at(i, b) + w);
          Ray::gather(in, pending[kStaggered ? b : 0]);
        }
        retire(w);
      };
      Index w = 0;
      for (; w + kWidth <= width; w += kWidth) add(w, WholeVector<A>{});
      if (w < width) add(w, PartialVector<A>(width - w));
      for (int b = 1; b < kPending; ++b) retire(round_up(width, kWidth) + (b - 1) * kWidth);
      from.next_row();
      sums += Ray::kSums * pitch;
    }
  }

  void pivot(const Tile& tile, Coefficients<A> k) const {
    Slots<Rows<A>, Ray::kImages> images;
    Slots<Rows<A>, Ray::kFields> fields;
    images_.read(tile, images);
    fields_.locate(tile, fields);
    const Index pitch = pitch_;
    for (Index r = 0; r < tile.rows; ++r) {
      const A* const sums = sums_ + r * Ray::kSums * pitch;
      A* const carried = carried_ + r * Ray::kCarried * pitch;
      for_each_vector<A>(tile.width, [&](Index u, auto lanes) {
        Slots<V, Ray::kSums> ray{};
        Slots<V, Ray::kImages> pixels{};
        Slots<V, Ray::kFields> results;
        Slots<V, Ray::kCarried> carry;
        for (int i = 0; i < Ray::kSums; ++i) ray[i] = load(sums + i * pitch + u);
        for (int i = 0; i < Ray::kImages; ++i) pixels[i] = lanes.load(images[i].at(0, r) + u);
        job_.ray.pivot(ray, pixels, k, results, carry);
        for (int i = 0; i < Ray::kCarried; ++i) store(carried + i * pitch + u, carry[i]);
        for (int i = 0; i < Ray::kFields; ++i) {
          if (fields[i].data) lanes.store(fields[i].at(0, r) + u, results[i]);
        }
      });
    }
    fields_.write_back(tile);
  }

  void scatter(const Tile& tile, const Rows<A>* cubes, Coefficients<A> k) const {
    Rows<A> outputs[Ray::kOutputs];
    outputs_.locate(tile, outputs);
    // Without a cube to read, the loads of the mask and of what the rays carry are the limit.
    const bool sliding = Ray::kCubes == 1 && cubes[Ray::kMask].band == 0 && stagger() != 0;
    for_each_band_group(tile, sliding ? stagger() : 1, [&](auto count, const BandGroup& group) {
      constexpr int kCount = decltype(count)::value;
      if constexpr (Ray::kCubes == 1 && kCount > 1) {
        if (sliding) return scatter_group<kCount, true>(cubes, outputs, group, k);
      }
      scatter_group<kCount, false>(cubes, outputs, group, k);
    });
    outputs_.write_back(tile);
  }

  // If sliding, the bands are staggered and share a mask. What band b + 1 carries at one vector is
  // then what band b carries at the next.
  template <int kCount, bool kSliding>
  [[gnu::noinline, gnu::flatten]] void scatter_group(const Rows<A>* cubes, const Rows<A>* outputs,
                                                     BandGroup group, Coefficients<A> k) const {
    const Index width = g_.width, pitch = pitch_, step = g_.across.step * group.spacing;
    GroupCursor<A, Ray::kCubes> from(cubes, group);
    GroupCursor<A, Ray::kOutputs> to(outputs, group);
    const A* carried =
        carried_ + group.first_row * Ray::kCarried * pitch + g_.across(group.first_band);

    for (Index r = group.first_row; r < group.end_row; ++r) {
      V carry[kCount][Ray::kCarried] = {};
      const auto write = [&](Index w, auto lanes, bool slides) {
        // Loads come first: bands are often a multiple of 4 KB apart, and a load then waits for a
        // store to another band as if they were to the same address.
        V out[kCount][Ray::kOutputs];
        HSIFAST_UNROLL
        for (int b = 0; b < kCount; ++b) {
          V in[Ray::kCubes];
          for (int i = 0; i < Ray::kCubes; ++i)
            in[i] = lanes.load(from.at(i, kSliding ? 0 : b) + w);
          for (int i = 0; i < Ray::kCarried; ++i) {
            carry[b][i] = slides && b + 1 < kCount ? carry[(b + 1) % kCount][i]
                                                   : lanes.load(carried + i * pitch + b * step + w);
          }
          Ray::scatter(in, carry[b], k, out[b]);
        }
        for (int i = 0; i < Ray::kOutputs; ++i) {
          if (!to.at(i, 0)) continue;
          HSIFAST_UNROLL
          for (int b = 0; b < kCount; ++b) lanes.store(to.at(i, b) + w, out[b][i]);
        }
      };
      if (kSliding && width >= kWidth) {
        write(0, WholeVector<A>{}, false);
        for (Index w = kWidth; w + kWidth <= width; w += kWidth) write(w, WholeVector<A>{}, true);
        if (width % kWidth) write(width - kWidth, WholeVector<A>{}, false);
      } else {
        for_each_vector<A>(width, [&](Index w, auto lanes) { write(w, lanes, false); });
      }
      from.next_row();
      to.next_row();
      carried += Ray::kCarried * pitch;
    }
  }

  const Sweep<Ray>& job_;
  const Geometry g_;
  const Index rows_, pitch_;
  const Stages<A, Ray::kCubes> cubes_;
  const Stages<A, Ray::kImages> images_;
  const Stages<A, Ray::kFields> fields_;
  const Stages<A, Ray::kOutputs> outputs_;
  A* const sums_;     // (rows, kSums, pitch)
  A* const carried_;  // (rows, kCarried, pitch)
};

template <class A, class Ray>
void sweep(const Sweep<Ray>& job, int threads) {
  const Geometry& g = job.geometry;
  const Index rows = rows_per_tile(job, threads);
  for_each_tile<TileSweep<Ray, A>>(job, {g.samples, g.plane_height, rows, g.bands * g.width},
                                   threads);
}

}  // namespace

template <Level kLevel, class Job>
void run_on_cpu(const Job& job, int threads) {
  with_accumulator_type(job.dtype, [&](auto a) { sweep<decltype(a)>(job, threads); });
}

#define INSTANTIATE(Ray) template void run_on_cpu<kThisLevel>(const Sweep<Ray>&, int);
HSIFAST_FOR_EACH_RAY(INSTANTIATE)

}  // namespace hsifast
