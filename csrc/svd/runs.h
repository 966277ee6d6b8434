// Gives the CPU's passes a run of pixels of every band, as rows in the accumulator type. Only
// .simd.cpp files include it.
#pragma once

#include "cpu/staging.h"
#include "svd/passes.h"

namespace hsifast::svd {
namespace {

template <class A>
class Runs {
 public:
  Runs(const View& view, Pixels pixels, Index bands, Index longest, cpu::Arena& arena)
      : view_(view), pixels_(pixels), bands_(bands) {
    // The extra line keeps bands from competing for the same cache sets.
    const Index pitch = longest + 64 / sizeof(A);
    buffer_ = {arena.take<A>(view ? bands * pitch : 0), pitch, 0};
  }

  // Where a pass finds the run, or puts it. Its last vector may be read whole.
  cpu::Rows<A> locate(Index n, Index first, Index count) const {
    if (!in_place(first, count)) return buffer_;
    return {view_.as<A>() + n * view_.sample + pixels_.offset(view_, first), view_.band, 0};
  }
  cpu::Rows<A> read(Index n, Index first, Index count) const {
    move<cpu::Direction::kIn>(n, first, count);
    return locate(n, first, count);
  }
  void write_back(Index n, Index first, Index count) const {
    move<cpu::Direction::kOut>(n, first, count);
  }

 private:
  bool in_place(Index first, Index count) const {
    return view_.column == 1 && element_bytes(view_.dtype) == sizeof(A) &&
           first % pixels_.width + count <= pixels_.width && count % cpu::kLanes<A> == 0;
  }

  template <cpu::Direction kDirection>
  void move(Index n, Index first, Index count) const {
    if (in_place(first, count)) return;
    for (Index done = 0; done < count;) {
      const Index length = lesser(count - done, pixels_.width - (first + done) % pixels_.width);
      View piece = view_;
      piece.row = 0;
      piece.data =
          view_.as<char>() + pixels_.offset(view_, first + done) * element_bytes(view_.dtype);
      cpu::transfer_any<kDirection, A>(piece, {n, 0, 1, bands_, 1, length, {}},
                                       {buffer_.data + done, buffer_.band, 0});
      done += length;
    }
    // Stale values beyond the run could be subnormal, and slow.
    for (Index c = 0; kDirection == cpu::Direction::kIn && c < bands_; ++c) {
      for (Index p = count; p % cpu::kLanes<A>; ++p) buffer_.at(c, 0)[p] = 0;
    }
  }

  View view_;
  Pixels pixels_;
  Index bands_;
  cpu::Rows<A> buffer_;
};

}  // namespace
}  // namespace hsifast::svd
