// The four element types, and the type in which each is summed.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/portable.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace hsifast {

enum class DType : std::int32_t { kFloat16, kBFloat16, kFloat32, kFloat64 };

struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

HSIFAST_INLINE constexpr DType accumulator(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

HSIFAST_INLINE constexpr Index element_bytes(DType dtype) {
  return dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
}

// Each of these calls `body` with a value of the type that `dtype` names.
template <class Body>
void with_accumulator_type(DType dtype, Body&& body) {
  if (dtype == DType::kFloat64) return body(double{});
  body(float{});
}

template <class Body>
void with_element_type(DType dtype, Body&& body) {
  if (dtype == DType::kFloat16) return body(Float16{});
  if (dtype == DType::kBFloat16) return body(BFloat16{});
  with_accumulator_type(dtype, body);
}

template <class To, class From>
HSIFAST_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Rounds a float, or a vector of them, to the bits of the nearest even bfloat16. A NaN stays one.
template <class Words, class Floats>
HSIFAST_INLINE Words round_to_bfloat16(Floats value) {
  const auto bits = bit_cast<Words>(value);
  return (value == value ? bits + 0x7fffu + ((bits >> 16) & 1u) : bits | 0x400000u) >> 16;
}

HSIFAST_INLINE float widen(float value) { return value; }
HSIFAST_INLINE double widen(double value) { return value; }
HSIFAST_INLINE float widen(BFloat16 value) {
  return bit_cast<float>(std::uint32_t{value.bits} << 16);
}

constexpr std::uint32_t kFloat16Rebias = (127 - 15) << 23;

HSIFAST_INLINE float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const std::uint32_t magnitude = value.bits & 0x7fffu;
  std::uint32_t bits = (magnitude << 13) + kFloat16Rebias;
  if (magnitude >= 0x7c00u) bits += kFloat16Rebias;  // infinity or NaN
  if (magnitude < 0x0400u) bits = bit_cast<std::uint32_t>(static_cast<int>(magnitude) * 0x1p-24f);
  return bit_cast<float>(bits | (value.bits & 0x8000u) << 16);
#endif
}

HSIFAST_INLINE std::uint32_t round_to_float16(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  const auto bits = bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7fffffffu;
  std::uint32_t half = (magnitude - kFloat16Rebias + 0xfffu + ((magnitude >> 13) & 1u)) >> 13;
  // Beside 0.5 a float's last bit is worth 2^-24, so this sum rounds to a subnormal half.
  const auto subnormal = bit_cast<std::uint32_t>(bit_cast<float>(magnitude) + 0.5f) & 0x7ffu;
  if (magnitude < 0x38800000u) half = subnormal;
  if (magnitude >= 0x47800000u) half = magnitude > 0x7f800000u ? 0x7e00u : 0x7c00u;
  return half | ((bits >> 16) & 0x8000u);
#endif
}

template <class T>
HSIFAST_INLINE T narrow(Accumulator<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {static_cast<std::uint16_t>(round_to_float16(value))};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return {static_cast<std::uint16_t>(round_to_bfloat16<std::uint32_t>(value))};
  } else {
    return value;
  }
}

}  // namespace hsifast
