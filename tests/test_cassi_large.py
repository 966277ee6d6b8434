"""Offsets and element counts beyond 32 bits."""

import pytest
import torch
from torch.testing import assert_close

import hsifast
from hsifast import reference
from tests.cases import OPERATORS, Case


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2, 2, 2, 11), 0), ((2, 2, 2, 11), 1), ((2, 8, 2, 16), 0), ((2, 2, 2, 16), 1)],
)
def test_strides_beyond_32_bits(device, operator, shape, axis, spread_out):
    native, _, (first, *others) = Case(operator, shape, dtype=torch.float16).twins(device)
    assert native(spread_out(first, axis), *others).equal(native(first, *others))


def test_more_than_two_to_the_31_elements(real_device, require_memory):
    require_memory(real_device, 16)
    bands, height, width = 33, 8200, 8000
    like = {"dtype": torch.float16, "device": real_device}
    mask = torch.rand(1, width, **like) / 2 + 0.5
    y = torch.rand(height, 1, **like) + torch.rand(width + 64, **like)
    last = slice(-3, None)

    x = hsifast.cassi_adjoint(y, mask)
    assert x.shape == (bands, height, width)
    assert x.numel() > 2**31
    corner = reference.cassi_adjoint(y[last], mask)
    assert_close(x[:, last], corner)
    assert_close(hsifast.cassi_forward(x, mask)[last], reference.cassi_forward(corner, mask))
    assert_close(
        hsifast.cassi_project(x, y, mask, rho=0.5)[:, last],
        reference.cassi_project(corner, y[last], mask, rho=0.5),
    )
    assert_close(hsifast.shear(x)[:, last], reference.shear(corner))
