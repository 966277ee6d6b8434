"""Takes a cube of any dtype, scale and gaps to one that a float32 method can work on, and back."""

import torch
from torch import Tensor

from hsifast.models import gaps

_FEWEST_BANDS_FOR_FILL = 4
_MOST_SAMPLES = 4096
_EXTREME = 1e4  # deviations, beyond which a value would drown its band


def _centre_and_scale(known: Tensor) -> tuple[float, float]:
    """The mean and the deviation, with the outermost hundredths pulled in. 0 only if constant."""
    low, high = map(float, known.aminmax()) if len(known) else (0.0, 0.0)
    if low == high:
        return low, 0.0
    sample = known[:: 1 + len(known) // _MOST_SAMPLES].sort().values
    least, most = (float(sample[i]) for i in (len(sample) // 100, -1 - len(sample) // 100))
    middle, reach = least / 2 + most / 2, most / 2 - least / 2
    if reach == 0:
        return middle, high / 2 - low / 2
    deviation, mean = torch.std_mean((sample.clamp_(least, most) - middle) / reach, correction=0)
    return middle + float(mean) * reach, float(deviation) * reach


class StandardCube:
    """`values` is a contiguous float32 copy, whose bands have mean 0 and deviation 1 or are zero.

    It goes a band at a time, so that it needs no second copy.
    """

    def __init__(self, x: Tensor, nodata: float | None) -> None:
        self._source = x
        self.missing = _missing(x, nodata)  # (C, H, W), or None if nothing is
        self.values = torch.zeros(x.shape, dtype=torch.float32, device=x.device)
        self._means, self.scales = torch.ones(2, len(x), dtype=torch.float64, device=x.device)
        self._constant = [c for c in range(len(x)) if not self._take_band(c)]
        self.void = None if self.missing is None else self.missing.all(0)
        self.pixels = x[0].numel() - (0 if self.void is None else int(self.void.sum()))
        if self.missing is not None:
            gaps.fill_from_other_bands_(self.values, self.missing)
            self.values[self._constant] = 0

    def _take_band(self, c: int) -> bool:
        """Says whether it varies."""
        band = self._source[c].to(torch.float64, memory_format=torch.contiguous_format, copy=True)
        mean, scale = _centre_and_scale(
            band.flatten() if self.missing is None else band[~self.missing[c]]
        )
        if scale == 0:
            return False
        values = self.values[c].copy_(band.sub_(mean).div_(scale))
        if self.missing is not None:
            values.masked_fill_(self.missing[c], 0)
        if max(map(abs, map(float, values.aminmax()))) > _EXTREME:
            if self.missing is None:
                self.missing = torch.zeros_like(self.values, dtype=torch.bool)
            self.missing[c] |= values.abs() > _EXTREME
            values.masked_fill_(self.missing[c], 0)
        # The mean must be exact: what is left of it would be discarded with the noise.
        known = values.new_ones(()) if self.missing is None else (~self.missing[c]).float()
        left = float(values.mean() / known.mean())
        values -= left * known
        self._means[c], self.scales[c] = mean + left * scale, scale
        return True

    def clear_void_(self) -> None:
        if self.void is not None:
            self.values.masked_fill_(self.void, 0)

    def restored(self) -> Tensor:
        """`values` in the source's units. What was missing or constant there is as it was."""
        result = self.values.double() if self._source.dtype == torch.float64 else self.values
        for c, (band, source) in enumerate(zip(result, self._source, strict=True)):
            if c in self._constant or self.pixels < 2:
                band.copy_(source)
                continue
            band.mul_(self.scales[c]).add_(self._means[c])
            if self.missing is not None:
                torch.where(self.missing[c], source.to(band), band, out=band)
        return result


def _missing(x: Tensor, nodata: float | None) -> Tensor | None:
    """Values that are not finite or are `nodata`, and pixels with one value in every band.

    Those are a border's fill, or clipped: they have no noise, and would hide that of the rest.
    """

    def absent(band: Tensor) -> Tensor:
        return ~band.isfinite() if nodata is None else ~band.isfinite() | (band == nodata)

    filled = torch.full(x.shape[1:], len(x) >= _FEWEST_BANDS_FOR_FILL, device=x.device)
    for band in x[1:]:
        if not filled.any():
            break
        filled &= band == x[0]
    if nodata is None and not filled.any() and (not x.is_floating_point() or x.sum().isfinite()):
        return None
    missing = filled.repeat(len(x), 1, 1)
    for gap, band in zip(missing, x, strict=True):
        gap |= absent(band)
    return missing if missing.any() else None
