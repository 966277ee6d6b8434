"""The kernels behind the metrics."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hsifast.ops import extension, scores
from hsifast.reference import scores as reference
from tests.cases import DTYPES, LAYOUTS, laid_out

both = pytest.mark.parametrize("name", ["row_sums", "spectrum_sums"])


def arranged(cube, layout):
    return cube[:, :1].expand_as(cube) if layout == "one_band" else laid_out(cube, layout)


@both
@given(
    shape=st.tuples(
        st.integers(0, 2), *map(st.sampled_from, ([1, 4, 9], [1, 5, 9], [1, 7, 8, 35, 300]))
    ),
    dtype=st.sampled_from(DTYPES),
    layouts=st.tuples(*[st.sampled_from([*LAYOUTS, "one_band"])] * 2),
    gaps=st.sampled_from([0, 0.01, 0.5]),
)
def test_sums_match_the_reference(device, name, shape, dtype, layouts, gaps):
    generator = torch.Generator().manual_seed(0)
    values, chances = torch.rand(2, 2, *shape, generator=generator, dtype=torch.float64)
    values = (values - 0.3).masked_fill(chances < gaps, torch.nan).to(device, dtype)
    pair = [*map(arranged, values, layouts)]
    found, right = (getattr(module, name)(*pair) for module in (scores, reference))
    assert_close(found, right, rtol=1e-12, atol=1e-12, equal_nan=True)


@both
def test_blocks_that_take_several_rows(emulator, name):
    emulator.settings.most_blocks = 3
    pair = torch.rand(2, 2, 9, 5, 300)
    found, right = (getattr(module, name)(*pair) for module in (scores, reference))
    assert_close(found, right, rtol=1e-12, atol=1e-12)


@both
def test_the_extension_checks_its_arguments(device, name):
    cube = torch.ones(1, 2, 3, 2, device=device)
    sums = cube.new_empty(3, 1, 3, 2, dtype=torch.float64)
    for tensors, message in [
        ((cube, cube[:, :1], sums), "truth has shape"),
        ((cube, cube.half(), sums), "truth is float16"),
        ((cube, cube, sums[:2]), "sums has shape"),
        ((cube[:, :0], cube[:, :0], sums), "must have bands"),
    ]:
        with pytest.raises(ValueError, match=message):
            getattr(extension.native, name)(
                *map(extension.capsule, tensors), extension.context(cube)
            )
