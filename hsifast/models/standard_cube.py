"""Takes a cube of any dtype, scale and gaps to one that a float32 method can work on, and back."""

import torch
from torch import Tensor

from hsifast.models import gaps

_FEWEST_BANDS_FOR_FILL = 4


class StandardCube:
    """`values` is a contiguous float32 copy, whose bands have mean 0 and deviation 1 or are zero.

    It goes a band at a time, so that it needs no second copy.
    """

    def __init__(self, x: Tensor, nodata: float | None) -> None:
        self._source = x
        self.missing = _missing(x, nodata)  # (C, H, W), or None if nothing is
        self.void = None if self.missing is None else self.missing.all(0)
        self.pixels = x[0].numel() - (0 if self.void is None else int(self.void.sum()))
        self.values = torch.empty(x.shape, dtype=torch.float32, device=x.device)
        self._means, self.scales = torch.ones(2, len(x), dtype=torch.float64, device=x.device)
        self._constant = []
        for c, (band, values) in enumerate(zip(x, self.values, strict=True)):
            band = band.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
            known = band if self.missing is None else band[~self.missing[c]]
            low, high = map(float, known.aminmax()) if known.numel() else (0.0, 0.0)
            if low == high:
                self._constant.append(c)
                values.zero_()
                continue
            middle, reach = low / 2 + high / 2, high / 2 - low / 2
            values.copy_(band.sub_(middle).div_(reach))
            known = values if self.missing is None else values[~self.missing[c]]
            mean = float(known.mean())
            deviation = max(float((known - mean).square_().mean().sqrt()), 1e-12)
            values.sub_(mean).div_(deviation)
            self._means[c], self.scales[c] = middle + mean * reach, deviation * reach
        if self.missing is not None:
            gaps.fill_from_other_bands_(self.values.masked_fill_(self.missing, 0), self.missing)
            self.values[self._constant] = 0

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
