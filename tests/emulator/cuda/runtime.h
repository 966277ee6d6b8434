// Takes the place of csrc/cuda/runtime.h, so that a C++ compiler builds the .cu files and a CPU
// runs them. The GPU's memory is the host's.
#pragma once

#include <cmath>
#include <cstring>

#include "core/tensor.h"
#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(fact) ((fact) ? void() : __builtin_trap())

using emulator::blockDim;
using emulator::blockIdx;
using emulator::gridDim;
using emulator::threadIdx;

inline void __syncthreads() { emulator::wait_for_block(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  static_assert(sizeof(T) <= sizeof(std::uint64_t));
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulator::exchange_in_warp(mask, bits, lane % emulator::kWarpSize);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_bits) {
  return __shfl_sync(mask, value, threadIdx.x ^ lane_bits);
}

using cudaStream_t = void*;
using cudaError_t = const char*;
constexpr cudaError_t cudaSuccess = nullptr;
struct cudaFuncAttributes {};
enum cudaDeviceAttr { cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline cudaError_t cudaGetLastError() { return emulator::take_error(); }
inline cudaError_t cudaGetDevice(int* device) {
  *device = emulator::current_device;
  return cudaSuccess;
}
inline cudaError_t cudaSetDevice(int device) {
  emulator::current_device = device;
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
  return cudaSuccess;
}
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = emulator::settings.most_shared_bytes;
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute, int bytes) {
  if (bytes > emulator::settings.most_shared_bytes) return "invalid argument";
  emulator::opt_in(bytes);
  return cudaSuccess;
}

namespace hsifast::cuda {

inline bool is_device_memory(Device) { return emulator::settings.active; }

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::shared_memory());
}

template <class Words>
void store_16_bytes(Words* to, const Words& value) {
  static_assert(sizeof(Words) == 16 && alignof(Words) == 16);
  *to = value;
  ++emulator::record.wide_stores;
}

template <class... Parameters>
void enqueue(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, size_t shared_bytes,
             cudaStream_t stream, Parameters... arguments) {
  static_assert((0 + ... + sizeof(Parameters)) <= 4096,
                "a kernel's parameters are limited to 4 KB");
  emulator::run_grid({blocks, threads, shared_bytes, stream}, [&] { kernel(arguments...); });
}

}  // namespace hsifast::cuda
