// The stages on a GPU: a block takes an item, in shared memory as far as the card has it.
#include "core/dispatch.h"
#include "cuda/team.h"
#include "svd/stages.h"

namespace hsifast {
namespace {

using namespace cuda;

template <class Stage>
__global__ void __launch_bounds__(kMaxBlockThreads, 1)
    stage_kernel(const __grid_constant__ Stage stage, Index shared_values) {
  double* const shared = shared_memory<double>();
  for (Index item = blockIdx.x; item < stage.items(); item += gridDim.x) {
    double* const room =
        shared_values < stage.room() ? stage.spare_room + item * stage.room() : shared;
    stage(Team<double>{}, item, room, shared_values > stage.room() ? room + stage.room() : nullptr);
  }
}

}  // namespace

template <class Job>
void run_on_cuda(const Job& stage, const Queue& queue) {
  const Index available = most_shared_bytes(queue.device) / sizeof(double);
  Index values = stage.room() + stage.optional_room();
  if (values > available) values = stage.room() > available ? 0 : stage.room();
  // Small matrices come in large batches, which fill the card without wide blocks.
  const int threads = stage.bands <= 48 ? 2 * kWarpSize : kMaxBlockThreads;
  launch(stage_kernel<Job>, {stage.items(), threads, values * sizeof(double)}, queue, stage,
         values);
}

#define INSTANTIATE(Stage) template void run_on_cuda(const Stage&, const Queue&);
HSIFAST_FOR_EACH_SVD_STAGE(INSTANTIATE)

}  // namespace hsifast
