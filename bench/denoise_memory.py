"""The time and the peak memory of denoising a large scene:   python -m bench.denoise_memory"""

import resource
import time

import torch

import hsifast
from hsifast.scenes import coloured_balls

BANDS, SIDE = 200, 1000


def _peak_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    hsifast.denoise(torch.rand(8, 32, 32))  # loads the libraries and the weights
    before = _peak_bytes()
    coarse, cube = coloured_balls(12, SIDE, SIDE), torch.empty(BANDS, SIDE, SIDE)
    for band, position in zip(cube, torch.linspace(0, 10.999, BANDS).tolist(), strict=True):
        band.normal_(0, 0.1).add_(
            coarse[int(position)].lerp(coarse[int(position) + 1], position % 1)
        )
    del coarse
    start = time.perf_counter()
    hsifast.denoise(cube)
    seconds, peak = time.perf_counter() - start, _peak_bytes() - before
    print(f"{BANDS}x{SIDE}x{SIDE}: {seconds:.1f} s, and a peak of {peak / 1e6:.0f} MB")
    print(f"That is {peak / (2 * cube.nbytes):.2f} times the input plus the output")


if __name__ == "__main__":
    main()
