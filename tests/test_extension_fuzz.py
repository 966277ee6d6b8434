"""Random tensors straight into the extension. The sanitizers then find what the checks let by."""

import os

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hsifast.ops import extension, plans, torch_private
from tests.all_cases import OPERATORS, case_of

ROUNDS = int(os.environ.get("HSIFAST_EXAMPLES", "150")) // 3
DTYPES = {torch.float16: 2e-2, torch.float32: 1e-4, torch.float64: 1e-9}  # with their tolerances


def scattered(values, rng):
    """A copy with its axes in any order, and with gaps, reversals and an offset."""
    order, steps = rng.permutation(values.ndim), rng.choice([1, 1, 2, -1, -3], values.ndim)
    sides = [values.shape[axis] * abs(step) + 1 for axis, step in zip(order, steps, strict=True)]
    frame = np.full(sides, np.nan, values.dtype)
    view = frame[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*(slice(values.shape[axis]) for axis in order), ...)].transpose(order.argsort())
    view[...] = values
    return view


def spoiled(values, rng):
    shape = [side + rng.choice([-1, 0, 0, 0, 1]) for side in values.shape]
    shape = rng.integers(0, 9, rng.integers(6)) if rng.random() < 0.3 else np.maximum(shape, 0)
    dtype = rng.choice([values.dtype, values.dtype, np.float16, np.float64, np.int32])
    return scattered(rng.random(tuple(map(int, shape))), rng).astype(dtype)


class Meddler:
    """Stands between the operators and the extension, and replaces some of their tensors."""

    def __init__(self, native, replace, rng):
        self.native, self.replace, self.rng, self.pairs = native, replace, rng, []

    def export(self, tensor):
        values = tensor.detach().numpy()
        if self.rng.random() > 0.12:
            return values.__dlpack__()
        self.pairs.append((values, self.replace(values, self.rng)))
        return self.pairs[-1][1].__dlpack__()

    def __getattr__(self, name):
        function = getattr(self.native, name)

        def call(*args):
            result = function(*args)
            if result is None:
                for values, twin in self.pairs:
                    if twin.shape == values.shape and self.replace is scattered:
                        values[...] = twin
                self.pairs.clear()
            return result

        return call if callable(function) else function


def outcomes(operator, device, replace):
    """For each round, the results with meddling, or None after an error, and those without."""
    if device.type != "cpu":
        pytest.skip("only NumPy makes negative strides")
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        shape = (rng.integers(1, 3), *rng.choice([2, 3, 8, 9, 17], 3))
        dtype = list(DTYPES)[rng.integers(3)]
        options = {"step": int(rng.integers(-2, 4)), "dim": int(rng.integers(-2, 0))}
        case = case_of(operator, tuple(map(int, shape)), dtype=dtype, **options)
        native, _, inputs = case.twins("cpu", requires_grad=True)

        def results(native=native, inputs=inputs):
            plans.forget()
            out = native(*inputs)
            return out.detach(), *torch.autograd.grad(out, inputs, out.detach().cos())

        expected, meddler = results(), Meddler(extension.native, replace, rng)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(extension, "native", meddler)
            patch.setattr(torch_private, "to_dlpack", meddler.export)
            try:
                found = results()
            except ValueError:
                found = None
        yield found, expected


@pytest.mark.parametrize("operator", OPERATORS)
def test_any_strides_give_the_right_answer_or_an_error(device, operator):
    answered = [pair for pair in outcomes(operator, device, scattered) if pair[0]]
    assert answered
    for found, expected in answered:
        for actual, right in zip(found, expected, strict=True):
            tolerance = DTYPES[found[0].dtype] * max(1, float(right.abs().max()))
            assert_close(actual, right, rtol=0, atol=tolerance)


@pytest.mark.parametrize("operator", OPERATORS)
def test_any_shape_and_dtype_runs_or_is_an_error(device, operator):
    assert any(found is None for found, _ in outcomes(operator, device, spoiled))
