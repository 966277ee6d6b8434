// All that the .cu files take from the CUDA toolkit, and the syntax that only nvcc reads.
#pragma once

#include <cuda_runtime.h>

#include "core/tensor.h"

namespace hsifast::cuda {

inline bool is_device_memory(Device device) { return device.kind == Device::kCuda; }

template <class T>
__device__ T* shared_memory() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_memory[];
  return reinterpret_cast<T*>(dynamic_shared_memory);
}

// As plain C++, nvcc splits some of these stores into four.
template <class Words>
__device__ __forceinline__ void store_16_bytes(Words* to, const Words& value) {
  const auto words = bit_cast<uint4>(value);
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

template <class... Parameters>
void enqueue(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, size_t shared_bytes,
             cudaStream_t stream, Parameters... arguments) {
  kernel<<<blocks, threads, shared_bytes, stream>>>(arguments...);
}

}  // namespace hsifast::cuda
