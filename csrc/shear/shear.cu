// The shear on a GPU. A block fills every band of a strip of the output.
#include "core/dispatch.h"
#include "cuda/packs.h"
#include "cuda/strips.h"
#include "shear/shear.h"

namespace hsifast {
namespace {

using namespace cuda;
using shear::Move;

template <class Word>
__global__ void __launch_bounds__(kMaxBlockThreads, kMinResidentBlocks)
    move_kernel(const __grid_constant__ Move job, const Strips strips) {
  constexpr int kBandsInFlight = sizeof(Word) < kPackBytes ? 8 : 4;
  strips.for_each([&](const Strip& strip) {
    const Index n = strip.image, h = strip.row;
    const Index end = lesser(strip.first_column + blockDim.x, job.columns.to_extent);
    const auto fetch = [&](Index c, Index w) {
      return job.fetch<Word>(n, c, job.rows.source(h, job.rows.distance(c)),
                             job.columns.source(w, job.columns.distance(c)));
    };
    const auto put = [&](Index c, Index w, Word value) {
      job.to.as<Word>()[job.to.offset(n, c, h, w)] = value;
    };
    if (job.to.bands_last()) {
      return for_each_bands_last(job.bands, strip.first_column, end,
                                 [&](Index c, Index w) { put(c, w, fetch(c, w)); });
    }
    const Index w = strip.first_column + threadIdx.x;
    if (w >= end) return;
    for (Index c = 0; c < job.bands; c += kBandsInFlight) {
      Word values[kBandsInFlight];
      HSIFAST_UNROLL
      for (int b = 0; b < kBandsInFlight; ++b) {
        values[b] = c + b < job.bands ? fetch(c + b, w) : Word{};
      }
      HSIFAST_UNROLL
      for (int b = 0; b < kBandsInFlight; ++b) {
        if (c + b < job.bands) put(c + b, w, values[b]);
      }
    }
  });
}

// Neighbours that always move together are one wider word: 8 bytes of float32 at step 2 along the
// width, and 16 along the height. Returns its size.
Index widen_words(Move& job) {
  shear::Axis& columns = job.columns;
  const Index bytes = element_bytes(job.to.dtype);
  Index lanes = kPackBytes / bytes;
  while (lanes > 1 &&
         !(columns.shift.step % lanes == 0 && holds_packs(job.from, columns.from_extent, lanes) &&
           holds_packs(job.to, columns.to_extent, lanes))) {
    lanes /= 2;
  }
  for (Index* count : {&columns.from_extent, &columns.to_extent, &columns.shift.origin,
                       &columns.shift.step, &job.from.sample, &job.from.band, &job.from.row,
                       &job.to.sample, &job.to.band, &job.to.row}) {
    *count /= lanes;
  }
  return lanes * bytes;
}

}  // namespace

template <class Job>
void run_on_cuda(const Job& given, const Queue& queue) {
  Move job = given;
  const Index bytes = widen_words(job);
  const Strips strips(job.samples, job.rows.to_extent, job.columns.to_extent);
  const auto move = [&](auto word) {
    launch(move_kernel<decltype(word)>, strips.grid(), queue, job, strips);
  };
  bytes == kPackBytes ? move(Pack<float>{}) : shear::with_word_type(bytes, move);
}

template void run_on_cuda(const Move&, const Queue&);

}  // namespace hsifast
