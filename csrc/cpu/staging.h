// Gives CPU kernels contiguous rows in the accumulator type, whatever the layout and dtype of a
// view. Rows that are so already are used in place; others pass through a cache-sized buffer.
#pragma once

#include "core/dispersion.h"
#include "core/view.h"
#include "cpu/simd.h"
#include "cpu/tiling.h"

namespace hsifast::cpu {
namespace {

// A few rows of every band of one sample. Row r of band c is row `top + r - down(c)` of the array,
// and is missing if that lies outside its `height`.
struct Tile {
  Index sample, top, rows;
  Index bands, height, width;
  Shift down;

  Index first_row(Index c) const { return greater(down(c) - top, 0); }
  Index end_row(Index c) const { return lesser(down(c) + height - top, rows); }
};

template <class A>
struct Rows {
  A* data = nullptr;
  Index band = 0, row = 0;

  HSIFAST_INLINE A* at(Index c, Index r) const { return data + (c * band + r * row); }
};

// Layout changes move 32 bytes at most, so that a cube of 8 bands still fills a vector.
template <class T>
constexpr int kCopyLanes = lesser(kVectorBytes, 32) / sizeof(Accumulator<T>);

template <class From, class To>
HSIFAST_INLINE void copy_strided(const From* from, Index from_stride, To* to, Index to_stride,
                                 Index count) {
  constexpr int kCount = kCopyLanes<From>;
  if (from_stride == 1 && to_stride == 1 && count >= kCount) {
    return for_each_block<kCount>(0, count,
                                  [&](Index i) { store(to + i, load<From, kCount>(from + i)); });
  }
  for (Index i = 0; i < count; ++i) to[i * to_stride] = narrow<To>(widen(from[i * from_stride]));
}

template <class From, class To>
HSIFAST_INLINE void transpose_square(const From* from, Index from_stride, To* to, Index to_stride) {
  constexpr int kCount = kCopyLanes<From>;
  Vector<Accumulator<From>, kCount> square[kCount];
  HSIFAST_UNROLL
  for (int i = 0; i < kCount; ++i) square[i] = load<From, kCount>(from + i * from_stride);
  transpose(square);
  HSIFAST_UNROLL
  for (int i = 0; i < kCount; ++i) store(to + i * to_stride, square[i]);
}

enum class Direction { kIn, kOut };

template <Direction kDirection, class T>
[[gnu::noinline, gnu::flatten]] void transfer(const View& view, const Tile tile,
                                              const Rows<Accumulator<T>> buffer) {
  constexpr Index kCount = kCopyLanes<T>;
  const Rows<T> array{view.as<T>() + view.offset(tile.sample, 0, tile.top - tile.down.origin, 0),
                      view.band - tile.down.step * view.row, view.row};
  const Index column = view.column;

  // A square of columns by bands, or by rows, whichever `across` steps over in the buffer.
  const auto move_square = [&](Index c, Index r, Index w, Index across) {
    T* const packed = array.at(c, r) + w * column;
    if constexpr (kDirection == Direction::kIn) {
      transpose_square(packed, column, buffer.at(c, r) + w, across);
    } else {
      transpose_square(buffer.at(c, r) + w, across, packed, column);
    }
  };

  if (view.bands_last() && tile.down.step == 0 && lesser(tile.bands, tile.width) >= kCount) {
    // In the order of the array's memory.
    const Index rows_at_once = view.row > column ? 1 : tile.rows;
    for (Index top = 0; top < tile.rows; top += rows_at_once) {
      for_each_block<kCount>(0, tile.width, [&](Index w) {
        for (Index r = top; r < top + rows_at_once; ++r) {
          for_each_block<kCount>(0, tile.bands,
                                 [&](Index c) { move_square(c, r, w, buffer.band); });
        }
      });
    }
    return;
  }
  for (Index c = 0; c < tile.bands; ++c) {
    const Index first = tile.first_row(c), end = tile.end_row(c);
    if (view.column_major() && lesser(end - first, tile.width) >= kCount) {
      for_each_block<kCount>(0, tile.width, [&](Index w) {
        for_each_block<kCount>(first, end, [&](Index r) { move_square(c, r, w, buffer.row); });
      });
      continue;
    }
    for (Index r = first; r < end; ++r) {
      if constexpr (kDirection == Direction::kIn) {
        copy_strided(array.at(c, r), column, buffer.at(c, r), 1, tile.width);
      } else {
        copy_strided(buffer.at(c, r), 1, array.at(c, r), column, tile.width);
      }
    }
  }
}

template <Direction kDirection, class A>
void transfer_any(const View& view, const Tile& tile, const Rows<A>& buffer) {
  if constexpr (std::is_same_v<A, float>) {
    if (view.dtype == DType::kFloat16) return transfer<kDirection, Float16>(view, tile, buffer);
    if (view.dtype == DType::kBFloat16) return transfer<kDirection, BFloat16>(view, tile, buffer);
  }
  transfer<kDirection, A>(view, tile, buffer);
}

// One view's way into a kernel, or out of it.
template <class A>
class Stage {
 public:
  Stage() = default;

  // `largest` is a tile of the greatest size that will be asked for. A null input reads as ones.
  Stage(Direction direction, const View& view, const Tile& largest, Arena& arena) : view_(view) {
    const Index pitch = round_up(largest.width, kLanes<A>);
    if (!view && direction == Direction::kIn) {
      buffer_.data = arena.take<A>(pitch);
      for (Index w = 0; buffer_.data && w < pitch; ++w) buffer_.data[w] = 1;
    }
    buffered_ = view && (view.column != 1 || view.dtype != accumulator(view.dtype));
    if (!buffered_) return;
    // An image that all bands share is staged once, over all the rows that any of them needs.
    const Index step = largest.down.step, spread = (largest.bands - 1) * greater(step, -step);
    if (view.band == 0 && spread < largest.bands * largest.rows) {
      shared_spread_ = spread;
      A* const image = arena.take<A>((largest.rows + spread) * pitch);
      buffer_ = {image && step > 0 ? image + spread * pitch : image, -step * pitch, pitch};
      return;
    }
    // The extra line keeps bands from competing for the same cache sets.
    const Index band = pitch * largest.rows + 64 / sizeof(A);
    buffer_ = {arena.take<A>(band * largest.bands), band, pitch};
  }

  // Where a kernel finds the tile, or puts it. Null for an output that is not wanted.
  Rows<A> rows(const Tile& tile) const {
    if (buffered_ || !view_) return buffer_;
    return {view_.as<A>() + view_.offset(tile.sample, 0, tile.top - tile.down.origin, 0),
            view_.band - tile.down.step * view_.row, view_.row};
  }
  Rows<A> read(const Tile& tile) const {
    move<Direction::kIn>(tile);
    return rows(tile);
  }
  void write_back(const Tile& tile) const { move<Direction::kOut>(tile); }

 private:
  template <Direction kDirection>
  void move(Tile tile) const {
    if (!buffered_) return;
    Rows<A> buffer = buffer_;
    if (shared_spread_) {
      const Index highest = tile.down.step > 0 ? tile.bands - 1 : 0;
      buffer.data = buffer.at(highest, 0);
      tile = {tile.sample, tile.top,   tile.rows + *shared_spread_, 1,
              tile.height, tile.width, {tile.down(highest), 0}};
    }
    transfer_any<kDirection>(view_, tile, buffer);
  }

  View view_;
  Rows<A> buffer_;
  bool buffered_ = false;
  std::optional<Index> shared_spread_;
};

// The stages of several views of one shape.
template <class A, int kCount>
class Stages {
 public:
  Stages(Direction direction, const View* views, const Tile& largest, Arena& arena) {
    for (int i = 0; i < kCount; ++i) stages_[i] = Stage<A>(direction, views[i], largest, arena);
  }
  void read(const Tile& tile, Rows<A>* rows) const {
    for (int i = 0; i < kCount; ++i) rows[i] = stages_[i].read(tile);
  }
  void locate(const Tile& tile, Rows<A>* rows) const {
    for (int i = 0; i < kCount; ++i) rows[i] = stages_[i].rows(tile);
  }
  void write_back(const Tile& tile) const {
    for (int i = 0; i < kCount; ++i) stages_[i].write_back(tile);
  }

 private:
  Slots<Stage<A>, kCount> stages_;
};

}  // namespace
}  // namespace hsifast::cpu
