import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from hsifast.ops.tv import tv_step_
from hsifast.reference import tv as reference


@given(
    height=st.sampled_from([1, 2, 7, 40]),
    images=st.sampled_from([1, 2, 10]),
    width=st.sampled_from([1, 2, 8, 9, 16, 17, 32, 33, 270]),
    weight=st.sampled_from([1e-3, 0.3, 100.0]),
)
def test_steps_match_the_reference(device, height, images, width, weight):
    x = torch.randn(1, height, images, width, generator=torch.Generator().manual_seed(0))
    start = (x, torch.zeros(2, *x.shape[1:]), x.flip(1), torch.full_like(x, torch.nan))
    ours, exact = [t.to(device, copy=True) for t in start], [t.double() for t in start]
    for _ in range(3):
        tv_step_(*ours, weight, 0.4, 0.3)
        reference.tv_step_(*exact, weight, 0.4, 0.3)
    # Beside a singular value 1000 times the weight, the small one is known to few digits.
    assert_close(
        [t.double().cpu() for t in ours], exact, rtol=1e-5, atol=1e-5 + 1e-4 * (weight < 0.1)
    )


def test_the_projection_clips_singular_values():
    dual = torch.randn(2, 5, 6, 7, dtype=torch.float64)
    u, values, vh = torch.linalg.svd(dual.permute(1, 3, 2, 0), full_matrices=False)
    expected = u * values.clamp(max=2)[..., None, :] @ vh
    assert_close(reference._clip_singular_values(dual, 2).permute(1, 3, 2, 0), expected)


def test_bad_tensors_are_refused(device):
    x, dual = torch.zeros(1, 3, 3, 3, device=device), torch.zeros(2, 3, 3, 3, device=device)
    with pytest.raises(ValueError, match="probe must be contiguous"):
        tv_step_(x, dual, x.clone(), x.clone().mT, 1, 1, 1)
    with pytest.raises(ValueError, match=r"dual has shape \(1, 3, 3, 3\)"):
        tv_step_(x, dual[:1], x.clone(), x.clone(), 1, 1, 1)
