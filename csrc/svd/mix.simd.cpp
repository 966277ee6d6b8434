// A Mix on the CPU, a run of pixels at a time, so that t stays in the cache.
#include "core/dispatch.h"
#include "cpu/multiply.h"
#include "svd/runs.h"

namespace hsifast {
namespace {

using namespace cpu;
using svd::Mix;

// As many streams as the first cache has ways, since planes often share their sets.
constexpr Index kBandsAtOnce = 8;

template <class A>
class Worker {
 public:
  Worker(const Mix<A>& job, Index longest, Arena& arena)
      : job_(job),
        longest_(longest),
        in_(job.in, job.pixels, job.bands, longest, arena),
        extra_(job.extra, job.pixels, job.extra_terms, longest, arena),
        out_(job.out, job.pixels, job.up ? job.bands : job.terms, longest, arena),
        terms_{arena.take<A>(job.terms * (longest + 16)), longest + 16} {}

  void run(Index n, Index first) const {
    const Index count = lesser(longest_, job_.pixels.count - first);
    const Index padded = round_up(count, kLanes<A>), bands = job_.bands;
    const Rows<A> in = in_.read(n, first, count), out = out_.locate(n, first, count);
    const Rows<A> extra = job_.extra ? extra_.read(n, first, count) : Rows<A>{};
    const Matrix<A> t = terms_, result{out.data, out.band};
    for (Index k = 0; k < job_.terms; ++k) {
      if (k >= job_.extra_terms) {
        memset(t[k], 0, padded * sizeof(A));
        continue;
      }
      const A gain = job_.gain[n];
      for (Index p = 0; p < padded; p += kLanes<A>)
        store(t[k] + p, gain * load(extra.at(k, 0) + p));
    }

    A* const down = const_cast<A*>(job_.down) + n * job_.terms * bands;
    for (Index c = 0; c < bands; c += kBandsAtOnce) {
      const Index depth = lesser(kBandsAtOnce, bands - c);
      const bool last = c + depth == bands;
      const Index upcoming = lesser(kBandsAtOnce, bands - c - depth);
      multiply<A>(
          {down + c, bands}, {in.at(c, 0), in.band}, last && !job_.up ? result : t, job_.terms,
          depth, padded,
          [t](Vector<A> sum, Index k, Index p, auto) { return sum + load(t[k] + p); },
          [=](Index k, Index p) {
            if (k < upcoming) prefetch<kL2>(in.at(c + depth + k, 0) + p);
          },
          NoHook{});
    }
    if (job_.up) {
      A* const up = const_cast<A*>(job_.up) + n * job_.terms * bands;
      multiply<A>(
          {up, job_.terms}, t, result, bands, job_.terms, padded,
          [](Vector<A> sum, Index, Index, auto) { return sum; },
          [=](Index c, Index p) {
            if (c + kBlockRows < bands) prefetch<kL2>(result[c + kBlockRows] + p);
          },
          NoHook{});
    }
    out_.write_back(n, first, count);
  }

 private:
  const Mix<A>& job_;
  Index longest_;
  svd::Runs<A> in_, extra_, out_;
  Matrix<A> terms_;
};

template <class A>
void run_job(const Mix<A>& job, int threads) {
  // Staged views pass through buffers of all their bands.
  const bool staged = job.in.column != 1 || element_bytes(job.in.dtype) != sizeof(A);
  const Index values = staged ? 16384 / job.bands : 6144 / job.terms;
  const Index longest = lesser(round_up(job.pixels.count, 48), greater(1, values / 48) * 48);
  for_each_tile<Worker<A>>(job, {job.samples, job.pixels.count, longest, job.bands}, threads);
}

}  // namespace

template <Level kLevel, class Job>
void run_on_cpu(const Job& job, int threads) {
  run_job(job, threads);
}

template void run_on_cpu<kThisLevel>(const Mix<float>&, int);
template void run_on_cpu<kThisLevel>(const Mix<double>&, int);

}  // namespace hsifast
