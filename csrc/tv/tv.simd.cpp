// A TV step on the CPU. Threads take the same rows in every pass, which keeps them in their caches.
#include "core/dispatch.h"
#include "cpu/simd.h"
#include "cpu/threads.h"
#include "tv/passes.h"

namespace hsifast {
namespace {

using namespace cpu;
using namespace tv;

template <int kCount>
struct ManyPixels {
  using V = Vector<float, kCount>;

  HSIFAST_INLINE static V load(const float* from) { return cpu::load<float, kCount>(from); }
  HSIFAST_INLINE static void store(float* to, V value) { cpu::store(to, value); }
  HSIFAST_INLINE static V root(V value) {
    for (int lane = 0; lane < kCount; ++lane) value[lane] = sqrtf(value[lane]);
    return value;
  }
};

// Passes work in place, so vectors cannot overlap. Ever narrower ones finish the row instead.
template <Pass kPass, int kCount = kLanes<float>>
HSIFAST_INLINE void visit_row(const Job& job, Index k, Index h, Index w, Index vector_end) {
  for (; w + kCount <= vector_end; w += kCount) job.visit<kPass, ManyPixels<kCount>>(k, h, w);
  if constexpr (kCount > 4) {
    visit_row<kPass, kCount / 2>(job, k, h, w, vector_end);
  } else {
    for (; w < job.width; ++w) job.visit<kPass, OnePixel>(k, h, w);
  }
}

template <Pass kPass>
void run_pass(const Job& shared_job, int threads) {
  const Loop rows{shared_job.height, shared_job.images * shared_job.height * shared_job.width};
  parallel_for(rows, threads, [&](Index begin, Index end, std::byte*) {
    const Job job = shared_job;  // a copy that the stores cannot alias
    for (Index h = begin; h < end; ++h) {
      for (Index k = 0; k < (kPass == Pass::kDual ? 1 : job.images); ++k) {
        // The dual pass looks right, so its last column is special. The others look left.
        constexpr Index kFirst = kPass == Pass::kDual ? 0 : 1;
        if (kFirst) job.visit<kPass, OnePixel>(k, h, 0);
        visit_row<kPass>(job, k, h, kFirst, job.width - 1 + kFirst);
      }
    }
  });
}

}  // namespace

template <Level kLevel, class AnyJob>
void run_on_cpu(const AnyJob& job, int threads) {
  run_pass<Pass::kDenoise>(job, threads);
  run_pass<Pass::kDual>(job, threads);
  run_pass<Pass::kPrimal>(job, threads);
}

template void run_on_cpu<kThisLevel>(const Job&, int);

}  // namespace hsifast
