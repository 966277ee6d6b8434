// The stages on the CPU: a thread takes whole items.
#include "svd/stages.h"

#include "core/dispatch.h"
#include "cpu/team.h"
#include "cpu/threads.h"

namespace hsifast {
namespace {

template <class Stage>
[[gnu::flatten]] void run_items(const Stage stage, Index begin, Index end, double* room) {
  for (Index item = begin; item < end; ++item) stage(cpu::Team<double>{}, item, room, nullptr);
}

}  // namespace

template <cpu::Level kLevel, class Stage>
void run_on_cpu(const Stage& stage, int threads) {
  const Index work = stage.samples * stage.bands * (stage.bands + stage.room() / 8);
  const cpu::Loop items{stage.items(), work, stage.room() * Index{sizeof(double)}};
  cpu::parallel_for(items, threads, [&](Index begin, Index end, std::byte* room) {
    run_items(stage, begin, end, reinterpret_cast<double*>(room));
  });
}

#define INSTANTIATE(Stage) template void run_on_cpu<cpu::kThisLevel>(const Stage&, int);
HSIFAST_FOR_EACH_SVD_STAGE(INSTANTIATE)

}  // namespace hsifast
