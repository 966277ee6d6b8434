// Small kernels, each with a switch that plants one bug. `planted_bugs NAME right|wrong` exits with
// 0 only if the kernel's results are right in every order of warps.
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "cuda/launch.h"

namespace {

using namespace hsifast::cuda;

constexpr unsigned kThreads = 64, kFullWarp = 0xffffffff;

// When right, every kernel writes out[i] = in[kThreads - 1 - i].
using Kernel = void (*)(const float* in, float* out, bool planted);

unsigned mirror() { return kThreads - 1 - threadIdx.x; }

__global__ void overrun(const float* in, float* out, bool planted) {
  out[threadIdx.x] = in[mirror() + planted];
}

__global__ void shared_overrun(const float* in, float* out, bool planted) {
  float* tile = shared_memory<float>() + planted;
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[mirror()];
}

__global__ void missing_barrier(const float* in, float* out, bool planted) {
  float* tile = shared_memory<float>();
  tile[threadIdx.x] = in[threadIdx.x];
  if (!planted) __syncthreads();
  out[threadIdx.x] = tile[mirror()];
}

__global__ void early_reuse(const float* in, float* out, bool planted) {
  float* tile = shared_memory<float>();
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[mirror()];
  if (!planted) __syncthreads();
  if (threadIdx.x == kThreads - 1) tile[threadIdx.x] = 0;  // harmless in the forward order
}

__global__ void unset_shared_memory(const float* in, float* out, bool planted) {
  float* tile = shared_memory<float>();
  if (!planted) tile[threadIdx.x] = 0;
  out[threadIdx.x] = tile[threadIdx.x] + in[mirror()];
}

__global__ void divergent_barrier(const float* in, float* out, bool planted) {
  if (!planted || threadIdx.x < kWarpSize) __syncthreads();
  out[threadIdx.x] = in[mirror()];
}

__global__ void divergent_shuffle(const float* in, float* out, bool planted) {
  float value = in[threadIdx.x ^ kWarpSize];
  if (!planted || threadIdx.x % 2) value = __shfl_xor_sync(kFullWarp, value, kWarpSize - 1);
  out[threadIdx.x] = value;
}

__global__ void misaligned_vector(const float* in, float* out, bool planted) {
  struct alignas(16) Float4 {
    float lanes[4];
  };
  const bool shifted = planted && mirror() >= 4;
  const Float4 four = *reinterpret_cast<const Float4*>(in + mirror() / 4 * 4 - shifted);
  out[threadIdx.x] = shifted ? in[mirror()] + 0 * four.lanes[0] : four.lanes[mirror() % 4];
}

bool runs_right(Kernel kernel, Grid grid, bool planted) {
  std::vector<float> in(kThreads), out(kThreads);
  for (unsigned i = 0; i < kThreads; ++i) in[i] = i + 1;
  launch<const float*, float*, bool>(kernel, grid, {0, nullptr}, in.data(), out.data(), planted);
  return out == std::vector<float>(in.rbegin(), in.rend());
}

}  // namespace

int main(int, char** argv) try {
  const std::map<std::string, Kernel> kernels = {{"overrun", overrun},
                                                 {"shared_overrun", shared_overrun},
                                                 {"missing_barrier", missing_barrier},
                                                 {"early_reuse", early_reuse},
                                                 {"unset_shared_memory", unset_shared_memory},
                                                 {"divergent_barrier", divergent_barrier},
                                                 {"divergent_shuffle", divergent_shuffle},
                                                 {"misaligned_vector", misaligned_vector}};
  const std::string name = argv[1];
  const bool planted = std::string(argv[2]) == "wrong";
  Grid grid{1, kThreads, kThreads * sizeof(float)};
  if (planted && name == "too_many_threads") grid.threads = 1025;
  if (planted && name == "too_much_shared_memory") grid.shared_bytes = 228 << 10;
  if (planted && name == "empty_grid") grid.blocks = 0;
  const bool in_kernel = kernels.count(name);

  for (const auto order : {emulator::kForward, emulator::kReverse, emulator::kShuffled}) {
    emulator::settings.order = order;
    if (!runs_right(in_kernel ? kernels.at(name) : overrun, grid, planted && in_kernel)) {
      throw std::runtime_error("wrong result");
    }
  }
} catch (const std::runtime_error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
