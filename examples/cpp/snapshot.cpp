// Takes the snapshot of a small cube, with no Python and no torch.
#include <hsifast/cassi/cassi.h>

#include <cstdio>
#include <vector>

int main() {
  std::vector<float> cube{1, 2, 3, 10, 20, 30}, mask{1, 0, 1}, snapshot(4);
  hsifast::cassi::forward(hsifast::dense(cube.data(), {1, 2, 1, 3}),  // N, C, H, W
                          hsifast::dense(mask.data(), {1, 3}),
                          hsifast::dense(snapshot.data(), {1, 1, 4}), {/*step=*/1, /*dim=*/-1},
                          {/*threads=*/2});
  for (const float pixel : snapshot) std::printf("%g ", pixel);
  std::printf("\n");
  return snapshot != std::vector<float>{1, 10, 3, 30};
}
