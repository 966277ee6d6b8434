// The passes over a feature map on the CPU. Each is a small matrix product for every band of a
// slab.
#include "core/dispatch.h"
#include "cp/separable.h"
#include "cpu/multiply.h"
#include "cpu/staging.h"
#include "cpu/team.h"

namespace hsifast {
namespace {

using namespace cpu;
using namespace cp;

// Blocks take several rows at once, which hides from the processor that they stream through memory.
Index prefetch_distance(Index columns) { return greater(kBlockRows * columns, 2048); }

// A zeroed matrix, padded to whole blocks and by a line that keeps its rows in different cache
// sets.
template <class A>
Matrix<A> take_matrix(Arena& arena, Index rows, Index columns) {
  const Index stride = round_up(columns, 2 * kLanes<A>) + (columns >= 128 ? 64 / sizeof(A) : 0);
  A* const data = arena.take<A>(rows * stride);
  if (data) memset(data, 0, rows * stride * sizeof(A));
  return {data, stride};
}

// Stages bands of a map, which are tiles of one band to a Stage.
template <class A>
class BandStage {
 public:
  BandStage(Direction direction, const View& map, const Separable<A>& f, Index rows, Arena& arena)
      : map_(map),
        shape_{0, 0, rows, 1, f.rows, f.columns, {}},
        stage_(direction, {map.data, map.dtype, 1, 0, map.row, map.column}, shape_, arena) {}

  Rows<A> read(Index n, Index slab, Index top) const { return stage_.read(tile(n, slab, top)); }
  Rows<A> rows(Index n, Index slab, Index top) const { return stage_.rows(tile(n, slab, top)); }
  void write_back(Index n, Index slab, Index top) const { stage_.write_back(tile(n, slab, top)); }

 private:
  // The stage's samples are one element apart, so any slab can be named as a sample.
  Tile tile(Index n, Index slab, Index top) const {
    return {map_.offset(n, slab, 0, 0),
            top,
            lesser(shape_.rows, shape_.height - top),
            1,
            shape_.height,
            shape_.width,
            {}};
  }

  View map_;
  Tile shape_;
  Stage<A> stage_;
};

template <class A>
HSIFAST_INLINE void fill_inner(const Separable<A>& f, Index n, Index slab, Matrix<A> inner) {
  for (int j = 0; j < f.products; ++j) {
    Team<A>{}.each(f.columns,
                   [row = inner[j], value = f.inner(n, slab, j)](Index l) { row[l] = value(l); });
  }
}

// Its "samples" are the slabs of all samples.
template <class A>
class Expander {
 public:
  Expander(const Expand<A>& job, Index rows, Arena& arena)
      : job_(job),
        rows_(rows),
        scale_(Direction::kIn, job.scale, job.attention, rows, arena),
        out_(Direction::kOut, job.out, job.attention, rows, arena),
        inner_(take_matrix<A>(arena, job.attention.products, job.attention.columns)),
        outer_{arena.take<A>(job.attention.rows * job.attention.products), job.attention.products},
        shifts_(take_matrix<A>(arena, 2, greater(job.attention.rows, job.attention.columns))) {}

  [[gnu::flatten]] void run(Index slab_of_all, Index top) {
    const Separable<A> f = job_.attention;
    const Index n = slab_of_all / f.slabs, slab = slab_of_all % f.slabs;
    if (n != sample_) start_sample(n);
    if (slab_of_all != slab_of_all_) fill_inner(f, n, slab, inner_);
    slab_of_all_ = slab_of_all;

    const Rows<A> scale = scale_.read(n, slab, top), out = out_.rows(n, slab, top);
    const Index rows = lesser(rows_, f.rows - top);
    const auto shift = [slab_shift = job_.shift_at(n, job_.slab_shift + slab),
                        row_shifts = shifts_[0] + top,
                        column_shifts = shifts_[1]](Index p, Index l) {
      return load(column_shifts + l) + (slab_shift + row_shifts[p]);
    };
    const auto scaled = [scale](Vector<A> attention, Index p, Index l, auto lanes) {
      return attention * lanes.load(scale.at(0, p) + l);
    };
    const auto write_product = [&](const auto& finish) {
      const Index distance = prefetch_distance(f.columns);
      const auto ahead = [=](Index p, Index l) {
        prefetch(scale.at(0, p) + l + distance);
        prefetch(out.at(0, p) + l + distance);
      };
      multiply<A>({outer_[top], outer_.stride}, inner_, {out.data, out.row}, rows, f.products,
                  f.columns, finish, ahead, NoHook{});
    };
    // A single block's passes have no scale, and are as fast as their stores.
    if (f.products == 0) {
      write_rows(out, rows, [&](Index p) { return [=](Index l) { return shift(p, l); }; });
    } else if (f.products == 1) {
      write_rows(out, rows, [&](Index p) {
        return [outer = outer_[top + p][0], inner = inner_[0]](Index l) {
          return outer * load(inner + l);
        };
      });
    } else if (job_.shift) {
      write_product([=](Vector<A> attention, Index p, Index l, auto lanes) {
        return scaled(attention, p, l, lanes) + shift(p, l);
      });
    } else {
      write_product(scaled);
    }
    out_.write_back(n, slab, top);
  }

 private:
  template <class RowOf>
  void write_rows(Rows<A> out, Index rows, const RowOf& row_of) const {
    const Index columns = job_.attention.columns;
    for (Index p = 0; p < rows; ++p) {
      for_each_vector<A>(columns, [value = row_of(p), to = out.at(0, p)](Index l, auto lanes) {
        lanes.store(to + l, value(l));
      });
    }
  }

  void start_sample(Index n) {
    const Separable<A> f = job_.attention;
    sample_ = n;
    for (int j = 0; j < f.products; ++j) {
      const Index first = f.outer_index(j);
      for (Index p = 0; p < f.rows; ++p) outer_[p][j] = f.factor(n, first + p);
    }
    for (Index p = 0; p < f.rows; ++p) shifts_[0][p] = job_.shift_at(n, job_.row_shift + p);
    for (Index l = 0; l < f.columns; ++l) shifts_[1][l] = job_.shift_at(n, job_.column_shift + l);
  }

  const Expand<A>& job_;
  const Index rows_;
  const BandStage<A> scale_, out_;
  const Matrix<A> inner_, outer_, shifts_;
  Index sample_ = -1, slab_of_all_ = -1;
};

// Its "rows" are the chunks of a sample.
template <class A>
class Contractor {
 public:
  Contractor(const Contract<A>& job, Index, Arena& arena)
      : job_(job),
        f_(job.attention),
        rows_(lesser(job.band_rows, f_.rows)),
        first_(Direction::kIn, job.first, f_, rows_, arena),
        second_(Direction::kIn, job.second, f_, rows_, arena),
        outer_(take_matrix<A>(arena, f_.products, f_.rows)),
        inner_(take_matrix<A>(arena, round_up(f_.products, kCopyLanes<A>), f_.columns)),
        grad_inner_(take_matrix<A>(arena, f_.products, f_.columns)),
        grad_outer_(take_matrix<A>(arena, f_.rows, f_.products)),
        inner_by_column_(take_matrix<A>(
            arena, f_.products > 1 ? round_up(f_.columns, kCopyLanes<A>) : 0, f_.products)),
        product_(take_matrix<A>(arena, f_.products > 1 ? rows_ : 0, f_.columns)) {}

  [[gnu::flatten]] void run(Index n, Index chunk) const {
    const Separable<A> f = f_;
    A* const gradient = job_.partials + (n * job_.chunks + chunk) * job_.size;
    memset(gradient, 0, job_.size * sizeof(A));
    memset(grad_outer_.data, 0, f.rows * grad_outer_.stride * sizeof(A));
    for (int j = 0; j < f.products; ++j) {
      const Index first = f.outer_index(j);
      for (Index p = 0; p < f.rows; ++p) outer_[j][p] = f.factor(n, first + p);
    }
    const Index per_slab = job_.bands_per_slab();
    for (Index band = job_.first_band(chunk), end = job_.first_band(chunk + 1); band < end;
         ++band) {
      const Index slab = band / per_slab, top = band % per_slab * job_.band_rows;
      const Index rows = lesser(rows_, f.rows - top);
      fill_inner(f, n, slab, inner_);
      const Rows<A> first = first_.read(n, slab, top);
      if (f.products == 1) {
        contract_one(first, top, rows);
      } else {
        contract_many(first, second_.read(n, slab, top), top, rows);
      }
      add_to_inner(Team<A>{}, f, patch(n, slab), gradient);
    }
    add_to_outer(Team<A>{}, f, patch(n, 0), gradient);
  }

 private:
  Patch<A> patch(Index n, Index slab) const {
    return {n,
            slab,
            0,
            f_.rows,
            0,
            f_.columns,
            0,
            f_.products,
            grad_outer_.data,
            grad_inner_.data,
            1,
            grad_outer_.stride,
            grad_inner_.stride};
  }

  // A pooling or a single block, which has no second map: both sums in one streaming read.
  [[gnu::noinline, gnu::flatten]] void contract_one(Rows<A> map, Index top, Index rows) const {
    const Index columns = f_.columns;
    const A *const inner = inner_[0], *const outer = outer_[0] + top;
    A* const grad_inner = grad_inner_[0];
    const Matrix<A> grad_outer = grad_outer_;
    const Index distance = prefetch_distance(columns);
    memset(grad_inner, 0, round_up(columns, kLanes<A>) * sizeof(A));
    const auto take_rows = [&](Index p, auto row_count) {
      constexpr int kCount = decltype(row_count)::value;
      Vector<A> dots[kCount] = {};
      A weights[kCount];
      for (int i = 0; i < kCount; ++i) weights[i] = outer[p + i];
      const auto add = [&](Index l, auto lanes) {
        Vector<A> sum = load(grad_inner + l);
        HSIFAST_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const Vector<A> value = lanes.load(map.at(0, p + i) + l);
          prefetch(map.at(0, p + i) + l + distance);
          dots[i] += value * load(inner + l);
          sum += value * weights[i];
        }
        store(grad_inner + l, sum);
      };
      Index l = 0;
      for (; l + kLanes<A> <= columns; l += kLanes<A>) add(l, WholeVector<A>{});
      if (l < columns) add(l, PartialVector<A>(columns - l));
      for (int i = 0; i < kCount; ++i) grad_outer[top + p + i][0] += sum_of_lanes(dots[i]);
    };
    for_each_row_block(rows, take_rows);
  }

  [[gnu::noinline, gnu::flatten]] void contract_many(Rows<A> first, Rows<A> second, Index top,
                                                     Index rows) const {
    const Index columns = f_.columns, products = f_.products;
    const Matrix<A> product = product_, inner = inner_, by_column = inner_by_column_;
    for (Index p = 0; p < rows; ++p) {
      for_each_vector<A>(columns, [&](Index l, auto lanes) {
        store(product[p] + l, lanes.load(first.at(0, p) + l) * lanes.load(second.at(0, p) + l));
      });
    }
    for (Index l = 0; l < columns; l += kCopyLanes<A>) {
      for (Index j = 0; j < products; j += kCopyLanes<A>) {
        transpose_square(inner[j] + l, inner.stride, by_column[l] + j, by_column.stride);
      }
    }
    const auto as_it_is = [](Vector<A> value, Index, Index, auto) { return value; };
    multiply<A>({outer_[0] + top, outer_.stride}, product, grad_inner_, products, rows,
                round_up(columns, kLanes<A>), as_it_is, NoHook{}, NoHook{});
    // The next band usually follows this one in memory.
    const auto ahead = [=](Index p, Index l) {
      prefetch<kL2>(first.at(0, rows + p) + kBlockRows * l);
      prefetch<kL2>(second.at(0, rows + p) + kBlockRows * l);
    };
    const Matrix<A> totals{grad_outer_[top], grad_outer_.stride};
    const auto added = [=](Vector<A> sum, Index p, Index j, auto) {
      return sum + load(totals[p] + j);
    };
    multiply<A>(product, by_column, totals, rows, columns, round_up(products, kLanes<A>), added,
                NoHook{}, ahead);
  }

  const Contract<A>& job_;
  const Separable<A> f_;
  const Index rows_;
  const BandStage<A> first_, second_;
  const Matrix<A> outer_, inner_, grad_inner_, grad_outer_, inner_by_column_, product_;
};

template <class A>
void run_pass(const Expand<A>& job, int threads) {
  const Separable<A>& f = job.attention;
  const Index rows = lesser(f.rows, round_up(ceil_div(8192, f.columns), kBlockRows));
  for_each_tile<Expander<A>>(job, {job.samples * f.slabs, f.rows, rows, f.columns}, threads);
}

template <class A>
void run_pass(const Contract<A>& job, int threads) {
  const Separable<A>& f = job.attention;
  const Index per_chunk = f.slabs * f.rows * f.columns / job.chunks;
  for_each_tile<Contractor<A>>(job, {job.samples, job.chunks, 1, per_chunk}, threads);
}

}  // namespace

template <Level kLevel, class Job>
void run_on_cpu(const Job& job, int threads) {
  run_pass(job, threads);
}

template void run_on_cpu<kThisLevel>(const Expand<float>&, int);
template void run_on_cpu<kThisLevel>(const Expand<double>&, int);
template void run_on_cpu<kThisLevel>(const Contract<float>&, int);
template void run_on_cpu<kThisLevel>(const Contract<double>&, int);

}  // namespace hsifast
