// Runs a CUDA grid on one CPU thread, with a fiber for each thread of a block.
//
// Blocks run one after another, so races between blocks go unseen. Within a block each warp runs
// up to its next barrier before the next one starts, which exposes a missing barrier in at least
// one of the orders. Taking turns more finely would hide it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulator {

constexpr int kWarpSize = 32;

enum Order : int { kForward, kReverse, kShuffled };

// The tests reach these two through ctypes.
struct Settings {
  int active = 1;  // if not, tensors go to the CPU kernels
  Order order = kForward;
  unsigned most_blocks = 0;           // if not 0, stands in for the hardware's limit on a grid
  int most_shared_bytes = 227 << 10;  // an H100's
};
struct Record {
  void* last_stream = nullptr;
  int last_device = -1;
  int launches = 0;
  long wide_stores = 0;  // of the last launch
};
extern "C" {
[[gnu::visibility("default")]] extern Settings settings asm("emulator_settings");
[[gnu::visibility("default")]] extern Record record asm("emulator_record");
[[gnu::visibility("default")]] extern int current_device asm("emulator_current_device");
}

struct Dim {
  unsigned x;
};
extern Dim threadIdx, blockIdx, blockDim, gridDim;

struct Launch {
  unsigned blocks, threads;
  std::size_t shared_bytes;
  void* stream;
};

// Lets this host thread's next launch have more than 48 KB of shared memory.
void opt_in(std::size_t shared_bytes);

void run_grid(const Launch& launch, const std::function<void()>& thread_body);

// What went wrong since the last call, or null.
const char* take_error();

// For the running kernel. Shared memory starts each block full of NaNs.
void* shared_memory();
void wait_for_block();
std::uint64_t exchange_in_warp(unsigned mask, std::uint64_t value, int source_lane);

}  // namespace emulator
