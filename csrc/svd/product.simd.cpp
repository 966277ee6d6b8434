// Products of bands on the CPU. A run of pixels is widened to float64 and packed into panels, and
// blocks of the result are summed in registers.
#include "core/dispatch.h"
#include "svd/runs.h"

namespace hsifast {
namespace {

using namespace cpu;
using svd::Product;

constexpr Index kWide = kLanes<double>;
constexpr int kBlockRows = 4;
constexpr Index kPanelBands = greater(kWide, kBlockRows);
constexpr Index kLongestRun = 512 / kPanelBands;

// A panel holds a few bands of a run, pixel by pixel. Bands beyond the last are zero.
template <class A>
class Panels {
 public:
  Panels(const View& view, svd::Pixels pixels, Index bands, Index longest, Arena& arena)
      : runs_(view, pixels, bands, longest, arena),
        view_(view),
        pixels_(pixels),
        bands_(bands),
        stride_(longest * kPanelBands + 8),
        data_(arena.take<double>(ceil_div(bands, kPanelBands) * stride_)) {
    if (data_) memset(data_, 0, ceil_div(bands, kPanelBands) * stride_ * sizeof(double));
  }

  HSIFAST_INLINE double* at(Index band) const {
    return data_ + band / kPanelBands * stride_ + band % kPanelBands;
  }

  [[gnu::noinline]] void pack(Index n, Index first, Index count) const {
    if (view_.band == 1 && view_.dtype == DType::kFloat32 && pixels_.width == pixels_.count) {
      return pack_bands_last(view_.as<float>() + n * view_.sample + first * view_.column, count);
    }
    const Rows<A> rows = runs_.read(n, first, count);
    for (Index c = 0; c < bands_; c += 4) {
      const Index live = lesser(4, bands_ - c);
      double* const to = at(c);
      Index p = 0;
      if constexpr (std::is_same_v<A, float>) {
        const Index ahead = c + 12 <= bands_ ? 8 * rows.band : 0;
        for (; p + 4 <= count; p += 4) {
          prefetch(rows.at(c + lesser(p / 4 % 4, live - 1), 0) + p + ahead);
          Vector<float, 4> square[4] = {};
          HSIFAST_UNROLL
          for (int i = 0; i < 4; ++i) {
            if (i < live) square[i] = load<float, 4>(rows.at(c + i, 0) + p);
          }
          transpose(square);
          HSIFAST_UNROLL
          for (int i = 0; i < 4; ++i) store_widened(to + (p + i) * kPanelBands, square[i]);
        }
      }
      for (; p < count; ++p) {
        for (Index i = 0; i < live; ++i) to[p * kPanelBands + i] = rows.at(c + i, 0)[p];
      }
    }
  }

 private:
  HSIFAST_INLINE static void store_widened(double* to, Vector<float, 4> values) {
#ifdef __AVX2__
    store(to, to_doubles(values));
#else
    for (int i = 0; i < 4; ++i) to[i] = values[i];
#endif
  }

  HSIFAST_INLINE void pack_bands_last(const float* from, Index count) const {
    for (Index p = 0; p < count; ++p, from += view_.column) {
      Index c = 0;
      for (; c + 4 <= bands_; c += 4)
        store_widened(at(c) + p * kPanelBands, load<float, 4>(from + c));
      for (; c < bands_; ++c) at(c)[p * kPanelBands] = from[c];
    }
  }

  svd::Runs<A> runs_;
  View view_;
  svd::Pixels pixels_;
  Index bands_, stride_;
  double* data_;
};

template <int kVectors, class A>
[[gnu::noinline]] void add_block(const double* left, const Panels<A>& right, Index column,
                                 Index count, double* sums, Index pitch) {
  const double* columns[kVectors];
  for (int v = 0; v < kVectors; ++v) columns[v] = right.at(column + v * kWide);
  Vector<double> block[kBlockRows][kVectors] = {};
  for (Index at = 0; at < count * kPanelBands; at += kPanelBands) {
    Vector<double> values[kVectors];
    HSIFAST_UNROLL
    for (int v = 0; v < kVectors; ++v) values[v] = load(columns[v] + at);
    HSIFAST_UNROLL
    for (int i = 0; i < kBlockRows; ++i) {
      HSIFAST_UNROLL
      for (int v = 0; v < kVectors; ++v) block[i][v] += left[at + i] * values[v];
    }
  }
  HSIFAST_UNROLL
  for (int i = 0; i < kBlockRows; ++i) {
    HSIFAST_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      double* const sum = sums + i * pitch + v * kWide;
      store(sum, load(sum) + block[i][v]);
    }
  }
}

template <class A>
class Worker {
 public:
  Worker(const Product& job, Index, Arena& arena)
      : job_(job),
        longest_(lesser(round_up(job.pixels.count, 16), kLongestRun)),
        pitch_(round_up(job.columns, kWide)),
        right_(job.right, job.pixels, job.columns, longest_, arena),
        left_(job.symmetric ? right_ : Panels<A>(job.left, job.pixels, job.rows, longest_, arena)),
        sums_(arena.take<double>(round_up(job.rows, kBlockRows) * pitch_)) {}

  void run(Index n, Index chunk) const {
    memset(sums_, 0, round_up(job_.rows, kBlockRows) * pitch_ * sizeof(double));
    const Index end = job_.first_pixel(chunk + 1);
    for (Index first = job_.first_pixel(chunk); first < end; first += longest_) {
      const Index count = lesser(longest_, end - first);
      right_.pack(n, first, count);
      if (!job_.symmetric) left_.pack(n, first, count);
      add_run(count);
    }
    for (Index i = 0; i < job_.rows; ++i) {
      const Index columns = job_.symmetric ? i + 1 : job_.columns;
      memcpy(job_.partial(n, chunk) + i * job_.pitch, sums_ + i * pitch_, columns * sizeof(double));
    }
  }

 private:
  // Three vectors of columns stay in the first cache while all the rows go by.
  void add_run(Index count) const {
    for (Index j = 0; j < job_.columns; j += 3 * kWide) {
      for (Index i = job_.symmetric ? j / kBlockRows * kBlockRows : 0; i < job_.rows;
           i += kBlockRows) {
        const Index end = job_.symmetric ? lesser(i + kBlockRows, job_.columns) : job_.columns;
        const Index vectors = ceil_div(end - j, kWide);
        const auto add = vectors == 1   ? add_block<1, A>
                         : vectors == 2 ? add_block<2, A>
                                        : add_block<3, A>;
        add(left_.at(i), right_, j, count, sums_ + i * pitch_ + j, pitch_);
      }
    }
  }

  const Product& job_;
  Index longest_, pitch_;
  Panels<A> right_, left_;
  double* sums_;
};

}  // namespace

template <Level kLevel, class Job>
void run_on_cpu(const Job& job, int threads) {
  const Tiling chunks{job.samples, job.chunks, 1, job.first_pixel(1) * job.columns};
  // The two views may differ in dtype, but not in what it is summed in.
  with_accumulator_type(job.right.dtype,
                        [&](auto a) { for_each_tile<Worker<decltype(a)>>(job, chunks, threads); });
}

template void run_on_cpu<kThisLevel>(const Product&, int);

}  // namespace hsifast
