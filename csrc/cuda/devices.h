// What plain C++ may know about the GPUs. Defined only where kBuilt.
#pragma once

#include <string>

#include "core/tensor.h"

namespace hsifast::cuda {

constexpr bool kBuilt = HSIFAST_CUDA;

// What a block may use on any card. More has to be asked for.
constexpr std::size_t kLeastSharedBytes = 48 << 10;

struct Queue {
  int device;
  void* stream;
};

// Whether tensors on this device go to the CUDA kernels.
bool owns(Device device);

// Why the kernels cannot run on this GPU (an old driver, another architecture), or "" if they can.
std::string obstacle(int device);

// The toolkit and architectures that the kernels were compiled with.
std::string build_description();

}  // namespace hsifast::cuda
