// Launches on the caller's device and stream, without waiting for them.
#pragma once

#include <stdexcept>
#include <string>

#include "cuda/devices.h"
#include "cuda/runtime.h"

namespace hsifast::cuda {

constexpr int kWarpSize = 32;
constexpr int kMaxBlockThreads = 256;
// Allows 128 registers a thread. With no such bound, ptxas spills to reach a higher occupancy.
constexpr int kMinResidentBlocks = 2;

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report this error again
  throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != device_) check(cudaSetDevice(device_));
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int device_, previous_ = 0;
};

inline int most_shared_bytes(int device) {
  int bytes = 0;
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return bytes;
}

struct Grid {
  Index blocks;  // may be cut to the hardware's limit, so kernels stride by gridDim.x
  int threads;
  size_t shared_bytes = 0;
};

template <class... Parameters>
void launch(void (*kernel)(Parameters...), const Grid& grid, const Queue& queue,
            const Parameters&... arguments) {
  constexpr Index kMaxBlocks = 0x7fffffff;
  const DeviceGuard guard(queue.device);
  if (grid.shared_bytes > kLeastSharedBytes) {
    // Always the most, or two host threads could lower each other's limit.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               most_shared_bytes(queue.device)));
  }
  enqueue(kernel, static_cast<unsigned>(lesser(grid.blocks, kMaxBlocks)), grid.threads,
          grid.shared_bytes, static_cast<cudaStream_t>(queue.stream), arguments...);
  check(cudaGetLastError());
}

}  // namespace hsifast::cuda
