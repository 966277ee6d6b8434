#include "scheduler.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "fiber.h"

namespace emulator {

Settings settings;
Record record;
int current_device = 0;
Dim threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned kMaxBlocks = 0x7fffffff, kMaxThreads = 1024;
constexpr std::size_t kMaxSharedBytes = 48 << 10;  // without opting in to more

enum class State { kAtShuffle, kAtBarrier, kDone };

const std::function<void()>* kernel;

struct Thread {
  std::unique_ptr<Fiber> fiber;
  State state = State::kDone;
  std::uint64_t offered = 0, received = 0;
  int source_lane = 0;
};

Thread threads[kMaxThreads];
std::vector<unsigned char> shared;
std::mt19937 generator;
thread_local const char* error;
thread_local std::size_t allowed_shared_bytes = kMaxSharedBytes;

void stop(State state) {
  threads[threadIdx.x].state = state;
  Fiber::pause();
}

void run_kernels() {
  for (;;) {
    (*kernel)();
    stop(State::kDone);
  }
}

std::vector<unsigned> in_order(unsigned count) {
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (settings.order == kReverse) std::reverse(indices.begin(), indices.end());
  if (settings.order == kShuffled) std::shuffle(indices.begin(), indices.end(), generator);
  return indices;
}

bool all_wait_together(const Thread* begin, const Thread* end) {
  return std::all_of(begin, end,
                     [&](const Thread& thread) { return thread.state == begin->state; });
}

void run_warp_to_barrier(unsigned first, const std::vector<unsigned>& lanes) {
  Thread* const warp = threads + first;
  const unsigned size = std::min<unsigned>(kWarpSize, blockDim.x - first);
  for (;;) {
    for (const unsigned lane : lanes) {
      if (lane >= size) continue;
      threadIdx.x = first + lane;
      warp[lane].fiber->resume();
    }
    const auto shuffling = [](const Thread& thread) { return thread.state == State::kAtShuffle; };
    if (std::none_of(warp, warp + size, shuffling)) return;
    if (size < kWarpSize || !all_wait_together(warp, warp + size)) {
      error = "divergent shuffle: not every lane of the warp reached it";
      return;
    }
    for (unsigned lane = 0; lane < size; ++lane) {
      warp[lane].received = warp[warp[lane].source_lane].offered;
    }
  }
}

void run_block() {
  std::fill(shared.begin(), shared.end(), 0xff);
  const auto lanes = in_order(kWarpSize);
  do {
    for (const unsigned warp : in_order((blockDim.x + kWarpSize - 1) / kWarpSize)) {
      run_warp_to_barrier(warp * kWarpSize, lanes);
      if (error) return;
    }
    if (!all_wait_together(threads, threads + blockDim.x)) {
      error = "divergent barrier: not every thread of the block reached it";
    }
  } while (!error && threads[0].state != State::kDone);
}

}  // namespace

void opt_in(std::size_t shared_bytes) { allowed_shared_bytes = shared_bytes; }

void run_grid(const Launch& launch, const std::function<void()>& thread_body) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  record = {launch.stream, current_device, record.launches + 1};
  if (launch.blocks < 1 || launch.blocks > kMaxBlocks || launch.threads < 1 ||
      launch.threads > kMaxThreads ||
      launch.shared_bytes > std::exchange(allowed_shared_bytes, kMaxSharedBytes)) {
    error = "invalid configuration: the launch is outside the hardware's limits";
    return;
  }
  kernel = &thread_body;
  blockDim.x = launch.threads;
  gridDim.x = settings.most_blocks ? std::min(launch.blocks, settings.most_blocks) : launch.blocks;
  shared = std::vector<unsigned char>(launch.shared_bytes);  // of the exact size, for ASan
  for (unsigned i = 0; i < blockDim.x; ++i) {
    // After an error, fibers may be left in the middle of a kernel.
    if (!threads[i].fiber || threads[i].state != State::kDone) {
      threads[i].fiber = std::make_unique<Fiber>(run_kernels);
    }
  }
  for (const unsigned block : in_order(gridDim.x)) {
    blockIdx.x = block;
    run_block();
    if (error) return;
  }
}

const char* take_error() { return std::exchange(error, nullptr); }

void* shared_memory() { return shared.data(); }

void wait_for_block() { stop(State::kAtBarrier); }

std::uint64_t exchange_in_warp(unsigned mask, std::uint64_t value, int source_lane) {
  if (mask != 0xffffffff) error = "only shuffles with a full mask are emulated";
  Thread& self = threads[threadIdx.x];
  self.offered = value;
  self.source_lane = source_lane;
  stop(State::kAtShuffle);
  return self.received;
}

}  // namespace emulator
