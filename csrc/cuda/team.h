// The GPU's side of work on short vectors that is written once for both devices: one block of whole
// warps. cpu/team.h describes the members. Each ends in a barrier, so all threads must call it.
#pragma once

#include "cuda/launch.h"

namespace hsifast::cuda {

// Every lane calls it, and gets the sum.
template <class A>
__device__ __forceinline__ A sum_of_warp(A value) {
  HSIFAST_UNROLL
  for (int apart = kWarpSize / 2; apart > 0; apart /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, apart);
  }
  return value;
}

template <class A>
struct Team {
  template <class Body>
  __device__ __forceinline__ void each(Index count, const Body& body) const {
#pragma unroll 1
    for (Index i = threadIdx.x; i < count; i += blockDim.x) body(i);
    __syncthreads();
  }

  template <class Body>
  __device__ __forceinline__ void each(Index rows, Index columns, const Body& body) const {
#pragma unroll 1
    for (Index i = threadIdx.x / kWarpSize; i < rows; i += blockDim.x / kWarpSize) {
#pragma unroll 2
      for (Index j = threadIdx.x % kWarpSize; j < columns; j += kWarpSize) body(i, j);
    }
    __syncthreads();
  }

  // A warp takes a row.
  template <class Term, class Use>
  __device__ __forceinline__ void row_sums(Index rows, Index columns, const Term& term,
                                           const Use& use) const {
#pragma unroll 1
    for (Index i = threadIdx.x / kWarpSize; i < rows; i += blockDim.x / kWarpSize) {
      const A total = warp_sum(columns, [&](Index j) { return term(i, j); });
      if (threadIdx.x % kWarpSize == 0) use(i, total);
    }
    __syncthreads();
  }

  // A thread takes a column.
  template <class Term, class Use>
  __device__ __forceinline__ void column_sums(Index rows, Index columns, const Term& term,
                                              const Use& use) const {
    each(columns, [&](Index j) {
      A total = 0;
#pragma unroll 8
      for (Index i = 0; i < rows; ++i) total += term(i, j);
      use(j, total);
    });
  }

  // Each warp takes the whole sum, which saves sharing it.
  template <class Term>
  __device__ __forceinline__ A sum(Index count, const Term& term) const {
    const A total = warp_sum(count, term);
    __syncthreads();
    return total;
  }

  __device__ __forceinline__ Index lanes() const { return blockDim.x; }

  // A thread takes a lane.
  template <class Start, class Step, class Finish>
  __device__ __forceinline__ void march(Index steps, Index count, const Start& start,
                                        const Step& step, const Finish& finish) const {
    each(count, [&](Index lane) {
      A a = 0, b = 0;
      start(lane, a, b);
#pragma unroll 2
      for (Index i = 0; i < steps; ++i) step(i, lane, a, b);
      finish(lane, a, b);
    });
  }

 private:
  template <class Term>
  __device__ __forceinline__ A warp_sum(Index count, const Term& term) const {
    A total = 0;
#pragma unroll 2
    for (Index j = threadIdx.x % kWarpSize; j < count; j += kWarpSize) total += term(j);
    return sum_of_warp(total);
  }
};

}  // namespace hsifast::cuda
