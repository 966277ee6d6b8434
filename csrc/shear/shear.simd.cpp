// The shear on the CPU. Threads take rows of the output, in the order of its memory.
#include "shear/shear.h"
#include "core/dispatch.h"
#include "cpu/simd.h"
#include "cpu/threads.h"

namespace hsifast {
namespace {

using namespace cpu;
using shear::Move;

// Shifted rows are misaligned, so every move of 64 bytes would straddle two cache lines.
template <class Word>
constexpr int kWords = lesser(kVectorBytes, 32) / sizeof(Word);

template <class Word>
using Words = typename VectorOf<Word, kWords<Word>>::unaligned;

// Rows are too short for a call to memcpy or memset to pay.
template <class Word>
HSIFAST_INLINE void copy_run(const Word* from, Index from_stride, Word* to, Index to_stride,
                             Index count) {
  if (from_stride == 1 && to_stride == 1 && count >= kWords<Word>) {
    return for_each_block<kWords<Word>>(0, count, [&](Index i) {
      *reinterpret_cast<Words<Word>*>(to + i) = *reinterpret_cast<const Words<Word>*>(from + i);
    });
  }
  for (Index i = 0; i < count; ++i) to[i * to_stride] = from[i * from_stride];
}

// Clears [first, end) of a row, and maybe its neighbours within the row.
template <class Word>
HSIFAST_INLINE void clear_around(Word* row, Index stride, Index width, Index first, Index end) {
  if (stride == 1 && width >= kWords<Word>) {
    for (Index i = first; i < end; i += kWords<Word>) {
      *reinterpret_cast<Words<Word>*>(row + lesser(i, width - kWords<Word>)) = Words<Word>{};
    }
    return;
  }
  for (Index i = first; i < end; ++i) row[i * stride] = 0;
}

// Some rows of band c. Each is a run of a source row, with zeros or the rest of that row around it.
template <class Word>
[[gnu::flatten]] void move_rows(const Move job, Index n, Index c, Index first_row, Index end_row) {
  const Index down = job.rows.distance(c), across = job.columns.distance(c);
  const Index width = job.columns.to_extent;
  const Index first = greater(across, 0), end = lesser(across + job.columns.from_extent, width);
  const Index from_stride = job.from.column, to_stride = job.to.column;

  for (Index h = first_row; h < end_row; ++h) {
    Word* const to = job.to.as<Word>() + job.to.offset(n, c, h, 0);
    const Index source_row = job.rows.source(h, down);
    if (!inside(source_row, job.rows.from_extent)) {
      clear_around(to, to_stride, width, 0, width);
      continue;
    }
    const Word* const from = job.from.as<Word>() + job.from.offset(n, c, source_row, 0);
    if (job.columns.wrap) {
      copy_run(from + (width - across) * from_stride, from_stride, to, to_stride, first);
    } else {
      clear_around(to, to_stride, width, 0, first);
      clear_around(to, to_stride, width, end, width);
    }
    copy_run(from + (first - across) * from_stride, from_stride, to + first * to_stride, to_stride,
             end - first);
  }
}

// Part of row h of a channels-last cube, a pixel at a time, without wrapping.
template <class Word>
[[gnu::flatten]] void move_pixels(const Move job, Index n, Index h, Index left, Index right) {
  const bool down = job.rows.shift.step != 0;
  const shear::Axis& axis = down ? job.rows : job.columns;
  const Index from_stride = job.from.offset(0, 1, -job.rows.shift.step, -job.columns.shift.step);
  const auto has_source = [&](Index c, Index w) {
    return inside((down ? h : w) - axis.shift(c), axis.from_extent);
  };
  // The bands that have a source are a run, which moves little from one pixel to the next.
  Index first = 0, end = 0;
  for (Index w = left; w < right; ++w) {
    if (!down || w == left) {
      if (first == end) first = 0, end = job.bands;
      while (first > 0 && has_source(first - 1, w)) --first;
      while (end < job.bands && has_source(end, w)) ++end;
      while (first < end && !has_source(first, w)) ++first;
      while (first < end && !has_source(end - 1, w)) --end;
    }

    Word* const to = job.to.as<Word>() + job.to.offset(n, 0, h, w);
    // The processor cannot foresee diagonal reads, so fetch what a later pixel is first to need.
    for (Index c = 0; c < job.bands; c += 64 / sizeof(Word)) {
      const Word* const source = job.from.as<Word>() + c;
      const Index lead = -axis.shift(axis.shift.step > 0 ? 0 : job.bands - 1);
      if (down) {
        prefetch<kL2>(source + job.from.offset(n, 0, h + 1 + lead, w));
        prefetch<kL2>(to + c + job.to.row);
      } else {
        prefetch(source + job.from.offset(n, 0, h, w + 16 + lead));
        prefetch(to + c + 16 * job.to.column);
      }
    }
    if (end - first < job.bands) clear_around(to, 1, job.bands, 0, job.bands);
    if (first == end) continue;
    const Word* from = job.from.as<Word>() + job.from.offset(n, first, h - job.rows.shift(first),
                                                             w - job.columns.shift(first));
#pragma GCC unroll 4
    for (Index c = first; c < end; ++c) to[c] = from[(c - first) * from_stride];
  }
}

template <class Word>
void move(const Move& job, int threads) {
  const Index bands = job.bands, height = job.rows.to_extent;
  // Channels-last, all the bands of a row share its cache lines.
  const bool bands_last = job.to.bands_last();
  const bool by_pixel = bands_last && !job.rows.wrap && bands >= 8;
  // A shift down reads a row for each band. A strip of them stays in the cache for the next rows.
  const bool in_strips = by_pixel && job.rows.shift.step != 0;
  const Index width = job.columns.to_extent, strip = greater(1, 1024 / bands);
  const Index per_sample = in_strips ? ceil_div(width, strip) : bands_last ? height : bands;
  const Loop loop{job.samples * per_sample, job.samples * bands * height * width};
  parallel_for(loop, threads, [&](Index begin, Index end, std::byte*) {
    for (Index item = begin; item < end; ++item) {
      const Index n = item / per_sample, i = item % per_sample;
      if (!bands_last) {
        move_rows<Word>(job, n, i, 0, height);
      } else if (in_strips) {
        const Index left = i * strip, right = lesser(left + strip, width);
        for (Index h = 0; h < height; ++h) move_pixels<Word>(job, n, h, left, right);
      } else if (by_pixel) {
        move_pixels<Word>(job, n, i, 0, width);
      } else {
        for (Index c = 0; c < bands; ++c) move_rows<Word>(job, n, c, i, i + 1);
      }
    }
  });
}

}  // namespace

template <Level kLevel, class Job>
void run_on_cpu(const Job& job, int threads) {
  shear::with_word_type(element_bytes(job.to.dtype),
                        [&](auto word) { move<decltype(word)>(job, threads); });
}

template void run_on_cpu<kThisLevel>(const Move&, int);

}  // namespace hsifast
