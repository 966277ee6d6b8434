// Vectors for the level that this file is being compiled at. Only .simd.cpp files include it.
#pragma once

#include <utility>

#include "core/dtype.h"
#include "cpu/levels.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace hsifast::cpu {
namespace {

constexpr Level kThisLevel = Level::HSIFAST_LEVEL;
constexpr int kVectorBytes = 16 << static_cast<int>(kThisLevel);

template <class A>
constexpr int kLanes = kVectorBytes / sizeof(A);

template <class A, int kCount>
struct VectorOf {
  typedef A type __attribute__((vector_size(kCount * sizeof(A))));
  typedef A unaligned __attribute__((vector_size(kCount * sizeof(A)), aligned(sizeof(A))));
};

template <class A, int kCount = kLanes<A>>
using Vector = typename VectorOf<A, kCount>::type;

template <class T, int kCount = kLanes<Accumulator<T>>>
HSIFAST_INLINE Vector<Accumulator<T>, kCount> load(const T* from) {
  using Result = Vector<Accumulator<T>, kCount>;
  if constexpr (std::is_floating_point_v<T>) {
    return *reinterpret_cast<const typename VectorOf<T, kCount>::unaligned*>(from);
#ifdef __AVX2__
  } else if constexpr (kCount == 8) {
    const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    if constexpr (std::is_same_v<T, Float16>) return _mm256_cvtph_ps(bits);
    return bit_cast<Result>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
#endif
  } else {
    Result result{};
    for (int lane = 0; lane < kCount; ++lane) result[lane] = widen(from[lane]);
    return result;
  }
}

// Without the intrinsics, g++ 12 would convert floats in halves.
template <class V>
HSIFAST_INLINE auto to_doubles(V values) {
  if constexpr (sizeof(values[0]) == sizeof(double)) {
    return values;
#ifdef __AVX512F__
  } else if constexpr (sizeof(V) == 32) {
    return Vector<double, 8>(_mm512_maskz_cvtps_pd(0xff, values));
#endif
#ifdef __AVX2__
  } else if constexpr (sizeof(V) == 16) {
    return Vector<double, 4>(_mm256_cvtps_pd(values));
#endif
  } else {
    return __builtin_convertvector(values, Vector<double>);
  }
}

template <class T, class V>
HSIFAST_INLINE void store(T* to, V value) {
  constexpr int kCount = sizeof(V) / sizeof(Accumulator<T>);
  if constexpr (std::is_floating_point_v<T>) {
    *reinterpret_cast<typename VectorOf<T, kCount>::unaligned*>(to) = value;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    const auto words = round_to_bfloat16<Vector<std::uint32_t, kCount>>(value);
#ifdef __AVX2__
    if constexpr (kCount == 8) {
      const auto all = bit_cast<__m256i>(words);
      const __m128i low = _mm256_castsi256_si128(all), high = _mm256_extracti128_si256(all, 1);
      return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm_packus_epi32(low, high));
    }
#endif
    const auto bits = __builtin_convertvector(words, Vector<std::uint16_t, kCount>);
    memcpy(to, &bits, sizeof bits);
#ifdef __AVX2__
  } else if constexpr (kCount == 8) {
    const __m128i bits = _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), bits);
#endif
  } else {
    for (int lane = 0; lane < kCount; ++lane) to[lane] = narrow<T>(value[lane]);
  }
}

// The first lanes of a vector, at the end of a row. The others read as zero, and their memory is
// not touched.
template <class A>
class PartialVector {
 public:
  HSIFAST_INLINE explicit PartialVector(Index count) : count_(count) {}

  HSIFAST_INLINE Vector<A> load(const A* from) const {
#if defined(__AVX512F__)
    const unsigned lanes = (1u << count_) - 1;
    if constexpr (sizeof(A) == 4) {
      return _mm512_maskz_loadu_ps(static_cast<__mmask16>(lanes), from);
    } else {
      return _mm512_maskz_loadu_pd(static_cast<__mmask8>(lanes), from);
    }
#elif defined(__AVX2__)
    const __m256i words = _mm256_set1_epi32(static_cast<int>(count_ * sizeof(A) / 4));
    const __m256i lanes = _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    if constexpr (sizeof(A) == 4) {
      return _mm256_maskload_ps(from, lanes);
    } else {
      return _mm256_maskload_pd(from, lanes);
    }
#else
    Vector<A> result{};
    for (int lane = 0; lane < kLanes<A>; ++lane) {
      if (lane < count_) result[lane] = from[lane];
    }
    return result;
#endif
  }

  // Masked stores are slower than this on AMD processors.
  HSIFAST_INLINE void store(A* to, Vector<A> value) const {
    memcpy(to, &value, count_ * sizeof(A));
  }

 private:
  Index count_;
};

// Stands in for a PartialVector where every lane is within the row.
template <class A>
struct WholeVector {
  HSIFAST_INLINE Vector<A> load(const A* from) const { return cpu::load(from); }
  HSIFAST_INLINE void store(A* to, Vector<A> value) const { cpu::store(to, value); }
};

// Calls body(start) for blocks that cover [first, end), which holds at least one. The last may
// overlap the one before, so the body must not read what it writes.
template <Index kSize, class Body>
HSIFAST_INLINE void for_each_block(Index first, Index end, const Body& body) {
  for (Index start = first; start < end - kSize; start += kSize) body(start);
  body(end - kSize);
}

// The same for vectors that cover [0, extent), of any length: body(start, lanes).
template <class A, class Body>
HSIFAST_INLINE void for_each_vector(Index extent, const Body& body) {
  if (extent < kLanes<A>) return body(0, PartialVector<A>(extent));
  for_each_block<kLanes<A>>(0, extent, [&](Index start) { body(start, WholeVector<A>{}); });
}

enum Cache { kL2 = 2, kL1 = 3 };

template <Cache kInto = kL1>
HSIFAST_INLINE void prefetch(const void* place) {
  __builtin_prefetch(place, 0, kInto);
  asm volatile("");  // or g++ drops calls to a lambda that only prefetches
}

template <class V>
HSIFAST_INLINE auto sum_of_lanes(V value) {
  using A = std::decay_t<decltype(value[0])>;
  constexpr int kHalf = sizeof(V) / sizeof(A) / 2;
  if constexpr (kHalf == 1) {
    return value[0] + value[1];
  } else {
    Vector<A, kHalf> halves[2];
    memcpy(halves, &value, sizeof value);
    return sum_of_lanes(halves[0] + halves[1]);
  }
}

// Lane i of the result is lane kIndex[i] of `a` followed by `b`.
template <int... kIndex, class V>
HSIFAST_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kIndex...);
#else
  return __builtin_shuffle(a, b, decltype(a == b){kIndex...});
#endif
}

// Interleaves the lower halves of each 16 bytes of `a` and `b`, and then the upper halves.
template <class V, int... kLane>
HSIFAST_INLINE void zip(V& a, V& b, std::integer_sequence<int, kLane...>) {
  constexpr int kCount = sizeof...(kLane), kPart = 16 / sizeof(a[0]);
  const V lower =
      shuffle<(kLane / kPart * kPart + kLane % kPart / 2 + kLane % 2 * kCount)...>(a, b);
  b = shuffle<(kLane / kPart * kPart + (kPart + kLane % kPart) / 2 + kLane % 2 * kCount)...>(a, b);
  a = lower;
}

// Exchanges the upper half of `a` with the lower half of `b`.
template <class V, int... kLane>
HSIFAST_INLINE void exchange_halves(V& a, V& b, std::integer_sequence<int, kLane...>) {
  constexpr int kHalf = sizeof...(kLane) / 2;
  const V lower = shuffle<(kLane < kHalf ? kLane : kLane + kHalf)...>(a, b);
  b = shuffle<(kLane < kHalf ? kLane + kHalf : kLane + 2 * kHalf)...>(a, b);
  a = lower;
}

// For vectors of 16 or 32 bytes. Each step is one instruction a vector.
template <class V, int kCount>
HSIFAST_INLINE void transpose(V (&rows)[kCount]) {
  constexpr int kPart = 16 / sizeof(rows[0][0]);
  constexpr std::make_integer_sequence<int, kCount> kAll;
  HSIFAST_UNROLL
  for (int apart = kCount / 2; apart > 0; apart /= 2) {
    HSIFAST_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (i & apart) continue;
      V &a = rows[i], &b = rows[i | apart];
      apart < kPart ? zip(a, b, kAll) : exchange_halves(a, b, kAll);
    }
  }
}

}  // namespace
}  // namespace hsifast::cpu
