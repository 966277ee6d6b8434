// Neighbouring elements that a thread moves in one instruction.
#pragma once

#include "core/view.h"
#include "cuda/launch.h"

namespace hsifast::cuda {

constexpr int kPackBytes = 16;

template <class T>
constexpr int kPackLanes = kPackBytes / sizeof(T);

// It holds whole words, or nvcc would split a load of half-precision values.
template <class T, int kLanes = kPackLanes<T>>
struct alignas(kLanes * sizeof(T)) Pack {
  static constexpr int kCount = kLanes;
  static constexpr bool kPaired = sizeof(T) == 2 && kLanes > 1;
  std::conditional_t<kPaired, std::uint32_t, T> words[kPaired ? kLanes / 2 : kLanes];

  HSIFAST_INLINE Accumulator<T> operator[](int lane) const {
    if constexpr (kPaired) {
      return widen(T{static_cast<std::uint16_t>(words[lane / 2] >> lane % 2 * 16)});
    } else {
      return widen(words[lane]);
    }
  }

  // From value(lane), in the accumulator type.
  template <class Value>
  HSIFAST_INLINE static Pack of(const Value& value) {
    Pack pack;
    HSIFAST_UNROLL
    for (int i = 0; i < (kPaired ? kLanes / 2 : kLanes); ++i) {
      if constexpr (kPaired) {
        const std::uint32_t high = narrow<T>(value(2 * i + 1)).bits;
        pack.words[i] = high << 16 | narrow<T>(value(2 * i)).bits;
      } else {
        pack.words[i] = narrow<T>(value(i));
      }
    }
    return pack;
  }

  HSIFAST_INLINE static Pack at(const void* data, Index offset) {
    return *reinterpret_cast<const Pack*>(static_cast<const T*>(data) + offset);
  }

  // An absent view reads as ones.
  HSIFAST_INLINE static Pack read(const View& view, Index offset) {
    return view ? at(view.data, offset) : of([](int) { return Accumulator<T>{1}; });
  }

  __device__ __forceinline__ void store(const View& view, Index offset) const {
    Pack* const to = reinterpret_cast<Pack*>(view.as<T>() + offset);
    if constexpr (sizeof(Pack) == kPackBytes) {
      store_16_bytes(to, *this);
    } else {
      *to = *this;
    }
  }
};

// Whether every row of this width is whole, aligned packs of so many lanes. An absent view is.
HSIFAST_INLINE bool holds_packs(const View& view, Index width, Index lanes) {
  const auto address = reinterpret_cast<std::uintptr_t>(view.data);
  const bool whole = ((view.sample | view.band | view.row | width) & (lanes - 1)) == 0;
  const bool aligned = (address & (lanes * element_bytes(view.dtype) - 1)) == 0;
  return !view || (view.column == 1 && whole && aligned);
}

// Shares the packs of a tile among the block, as body(row, first column). A warp takes short runs
// of several rows, and so meets no bank conflict in a tile of A whose pitch is 1 modulo 32.
template <class T, class A, int kRows, class Body>
__device__ __forceinline__ void for_each_pack(unsigned columns, const Body& body) {
  constexpr unsigned kLanes = kPackLanes<T>, kRun = 128 / sizeof(A) / kLanes;
#pragma unroll 4
  for (unsigned i = threadIdx.x; i < kRows * columns / kLanes; i += blockDim.x) {
    body(i / kRun % kRows, (i / kRun / kRows * kRun + i % kRun) * kLanes);
  }
}

}  // namespace hsifast::cuda
