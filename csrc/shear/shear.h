// Moves each band of an (N, C, H, W) cube by its offset. Values are copied bit for bit.
#pragma once

#include "core/dispersion.h"
#include "core/tensor.h"
#include "core/view.h"

namespace hsifast::shear {

// The sheared cube is longer by the last offset and padded with zeros, or wraps round at the same
// size. `out` is allocated by the caller and overlaps nothing.
void shear(const Tensor& x, const Tensor& out, Dispersion dispersion, bool wrap,
           const Context& context);

// The inverse of shear(), and its adjoint.
void unshear(const Tensor& x, const Tensor& out, Dispersion dispersion, bool wrap,
             const Context& context);

// One axis of a move.
struct Axis {
  Index from_extent, to_extent;
  Shift shift;  // negative to unshear
  bool wrap;

  // How far band c moves. A wrapped move is within [0, extent).
  HSIFAST_INLINE Index distance(Index c) const {
    const Index plain = shift(c);
    if (!wrap) return plain;
    const Index reduced = plain > -to_extent && plain < to_extent ? plain : plain % to_extent;
    return reduced < 0 ? reduced + to_extent : reduced;
  }
  // The position that moves to `to`. It is outside the source where the output is padding.
  HSIFAST_INLINE Index source(Index to, Index distance) const {
    return wrap && to < distance ? to - distance + to_extent : to - distance;
  }
};

// One checked call.
struct Move {
  Index samples, bands;
  Axis rows, columns;
  View from, to;

  template <class Word>
  HSIFAST_INLINE Word fetch(Index n, Index c, Index h, Index w) const {
    const bool present = inside(h, rows.from_extent) && inside(w, columns.from_extent);
    return present ? from.as<Word>()[from.offset(n, c, h, w)] : Word{};
  }
};

// Calls `body` with an unsigned integer of this size.
template <class Body>
void with_word_type(Index bytes, Body&& body) {
  if (bytes == 2) return body(std::uint16_t{});
  if (bytes == 4) return body(std::uint32_t{});
  body(std::uint64_t{});
}

}  // namespace hsifast::shear
