// The sums on the CPU. Threads take tiles of a few rows, and stream each band of them.
#include "core/dispatch.h"
#include "cpu/staging.h"
#include "scores/terms.h"

namespace hsifast {
namespace {

using namespace cpu;
using namespace scores;

template <class Terms, class A>
class TileSums {
  using V = Vector<double>;
  static constexpr Index kWidth = kLanes<double>;

 public:
  TileSums(const Job<Terms>& job, Index rows, Arena& arena)
      : job_(job), rows_(rows), stages_(Direction::kIn, job.cubes, tile_at(0, 0), arena) {}

  [[gnu::flatten]] void run(Index sample, Index top) const {
    const Tile tile = tile_at(sample, top);
    Rows<A> cubes[2];
    stages_.read(tile, cubes);
    add_up(Terms{}, tile, {cubes[0], cubes[1]});
  }

 private:
  struct Pair {
    Rows<A> found, right;

    HSIFAST_INLINE void add_one(Index c, Index r, Index w, double (&sums)[kSums]) const {
      Terms::template add<double>(found.at(c, r)[w], right.at(c, r)[w], sums);
    }
    HSIFAST_INLINE void add_vector(Index c, Index r, Index w, Index bands_ahead,
                                   V (&sums)[kSums]) const {
      const auto read = [&](const Rows<A>& cube) {
        prefetch<kL2>(cube.at(c + bands_ahead, r) + w);
        return to_doubles(load<A, kWidth>(cube.at(c, r) + w));
      };
      Terms::add(read(found), read(right), sums);
    }
  };

  Tile tile_at(Index sample, Index top) const {
    return {sample, top, lesser(rows_, job_.height - top), job_.bands, job_.height, job_.width, {}};
  }

  void add_up(AlongRow, const Tile tile, const Pair pair) const {
    for (Index c = 0; c < tile.bands; ++c) {
      for (Index r = 0; r < tile.rows; ++r) {
        V lanes[kSums] = {};
        double rest[kSums] = {};
        Index w = 0;
        for (; w + kWidth <= tile.width; w += kWidth) pair.add_vector(c, r, w, 1, lanes);
        for (; w < tile.width; ++w) pair.add_one(c, r, w, rest);
        for (int k = 0; k < kSums; ++k) {
          job_.sum(k, tile.sample, tile.top + r)[c] = sum_of_lanes(lanes[k]) + rest[k];
        }
      }
    }
  }

  // A few bands share each visit to the sums.
  void add_up(AlongSpectrum, const Tile tile, const Pair pair) const {
    constexpr Index kBands = 4;
    for (Index first = 0; first < tile.bands; first += kBands) {
      const Index end = lesser(first + kBands, tile.bands);
      for (Index r = 0; r < tile.rows; ++r) {
        double* sums[kSums];
        for (int k = 0; k < kSums; ++k) sums[k] = job_.sum(k, tile.sample, tile.top + r);
        Index w = 0;
        for (; w + kWidth <= tile.width; w += kWidth) {
          V lanes[kSums];
          for (int k = 0; k < kSums; ++k) lanes[k] = first ? load(sums[k] + w) : V{};
          for (Index c = first; c < end; ++c) pair.add_vector(c, r, w, kBands, lanes);
          for (int k = 0; k < kSums; ++k) store(sums[k] + w, lanes[k]);
        }
        for (; w < tile.width; ++w) {
          double one[kSums];
          for (int k = 0; k < kSums; ++k) one[k] = first ? sums[k][w] : 0;
          for (Index c = first; c < end; ++c) pair.add_one(c, r, w, one);
          for (int k = 0; k < kSums; ++k) sums[k][w] = one[k];
        }
      }
    }
  }

  const Job<Terms>& job_;
  const Index rows_;
  const Stages<A, 2> stages_;
};

template <class Terms>
void sum_tiles(const Job<Terms>& job, int threads) {
  // A tile's sums fit the L1 cache, and at usual band counts its staged rows fit the L2.
  const Index rows = lesser(job.height, ceil_div(1024, job.width));
  with_accumulator_type(job.cubes[0].dtype, [&](auto a) {
    for_each_tile<TileSums<Terms, decltype(a)>>(
        job, {job.samples, job.height, rows, job.bands * job.width}, threads);
  });
}

}  // namespace

template <Level kLevel, class AnyJob>
void run_on_cpu(const AnyJob& job, int threads) {
  sum_tiles(job, threads);
}

template void run_on_cpu<kThisLevel>(const Job<AlongRow>&, int);
template void run_on_cpu<kThisLevel>(const Job<AlongSpectrum>&, int);

}  // namespace hsifast
