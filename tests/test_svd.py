"""The mode-3 SVD's values: against the reference, and against LAPACK on hard and real cubes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import hsifast
from hsifast import mode3_lowrank, mode3_svd, reference
from tests.cases import DTYPES, LAYOUTS, assert_matches, laid_out
from tests.emulator import build
from tests.svd_cases import OPERATORS, Case, cube_with, orthonormal

FEWER = settings(max_examples=settings().max_examples // 3)


def lapack(x):
    """The left vectors and the values of one cube, in float64."""
    _, values, rows = torch.linalg.svd(x.double().cpu().flatten(1).T, full_matrices=False)
    return rows.T, values


def sine(basis, exact):
    """Of the largest angle between two subspaces."""
    basis = basis.double().cpu()
    return torch.linalg.matrix_norm(basis - exact @ (exact.T @ basis), 2).item()


def check_case(case, device):
    x = case.cube(device).detach().requires_grad_()
    exact_x = x.detach().double().cpu().requires_grad_()
    found, exact = (
        getattr(module, case.operator)(cube, case.rank)
        for module, cube in ((hsifast, x), (reference, exact_x))
    )
    if case.operator == "mode3_lowrank":
        found, exact = [found], [exact]
    grads = [laid_out(torch.randn(f.shape).to(f), case.layouts[-1]) for f in found]
    for actual, right in zip(found, exact, strict=True):
        assert_matches(actual.detach(), right.detach(), terms=case.shape[1])
    (actual,) = torch.autograd.grad(found, x, grads)
    (right,) = torch.autograd.grad(exact, exact_x, [grad.double().cpu() for grad in grads])
    assert actual.dtype == found[0].dtype == case.dtype
    size = right.abs().max().item() if right.numel() else 0
    assert_matches(actual, right, terms=case.shape[1] * size)


@pytest.mark.parametrize("operator", OPERATORS)
@FEWER
@given(data=st.data())
def test_values_and_gradients(device, operator, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    shape = (pick(1, 2, 0), pick(1, 2, 3, 4, 8, 13, 31, 33), pick(1, 2, 7, 18), pick(1, 3, 8, 33))
    most = min(shape[1], shape[2] * shape[3])
    layouts = [pick(*LAYOUTS[:-1]), pick(*LAYOUTS)]
    check_case(
        Case(operator, shape, min(most, pick(1, 2, 5, 9, 17, 99)), pick(*DTYPES), layouts), device
    )


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    ("shape", "rank", "layout"),
    [
        ((1, 5, 70, 131), 3, "contiguous"),  # several chunks
        ((2, 6, 65, 67), 2, "sliced"),
        ((1, 67, 9, 40), 35, "bands_last"),  # several tiles of every kind
        ((1, 67, 9, 40), 35, "contiguous"),  # the same in a GPU's 16-byte packs
        ((1, 130, 5, 9), 4, "column_major"),
    ],
)
def test_larger_shapes(device, operator, shape, rank, layout):
    check_case(Case(operator, shape, rank, torch.float32, [layout, "contiguous"]), device)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("shape", [(1, 256, 20, 20), (1, 512, 3, 9), (2, 580, 9, 7)])
def test_many_bands(real_device, operator, shape):
    check_case(Case(operator, shape, 6, torch.float32), real_device)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(
    ("order", "shape", "rank"),
    [
        (build.FORWARD, (4, 9, 9, 30), 3),
        (build.REVERSE, (2, 80, 4, 5), 2),
        (build.SHUFFLED, (1, 50, 6, 9), 30),
    ],
)
def test_a_card_with_little_shared_memory_and_a_short_grid(emulator, operator, order, shape, rank):
    emulator.settings.order, emulator.settings.most_blocks = order, 3
    emulator.settings.most_shared_bytes = 48 << 10
    check_case(Case(operator, shape, rank, torch.float32), "cpu")


def test_a_chunk_longer_than_one_running_sum(emulator):
    x = torch.rand(512, 1, 1, 4200)  # so many samples that each is one chunk
    emulator.settings.order = build.FORWARD
    assert_close(mode3_svd(x, 1).values[:, 0], x.flatten(1).norm(dim=1))


SPECTRA = {
    "graded": lambda n: torch.logspace(0, -12 * torch.rand(()).item(), n),
    "clustered": lambda n: (
        torch.randint(1, 4, (n,)) + 10 ** -(16 * torch.rand(())) * torch.rand(n).double()
    ),
    "duplicated": lambda n: 0.1 ** torch.randint(0, 3, (n,)).double(),
    "deficient": lambda n: torch.rand(n) * (torch.rand(n) < 0.3),
    "flat": torch.ones,
}


@FEWER
@given(
    kind=st.sampled_from(list(SPECTRA)),
    bands=st.sampled_from([2, 3, 7, 16, 31, 40]),
    share=st.floats(0, 1, allow_subnormal=False),
    structure=st.sampled_from(["dense", "diagonal", "dead", "repeated"]),
    seed=st.integers(0, 10**6),
)
def test_hard_spectra(device, kind, bands, share, structure, seed):
    torch.manual_seed(seed)
    values, rank = SPECTRA[kind](bands).double(), 1 + int(share * (bands - 1))
    x = cube_with(values, bands, 5, 8)
    if structure == "diagonal":  # exact ties, and nothing to reduce
        x = (torch.eye(bands, 40) * values[:, None]).view(bands, 5, 8)
    if structure == "dead":
        x[::3] = 0
    if structure == "repeated":
        x[1::2] = x[: bands // 2 * 2 : 2]
    x = x.float().to(device).requires_grad_()
    basis, found, coeffs = (part.double().cpu() for part in mode3_svd(x, rank))
    matrix, (_, exact) = x.detach().double().cpu().flatten(1), lapack(x.detach())
    tolerance = {"rtol": 0, "atol": 4e-7 * max(exact[0].item(), 1e-30)}

    assert_close(basis.T @ basis, torch.eye(rank).double(), rtol=0, atol=4e-7)
    assert_close(found, exact[:rank], **tolerance)
    assert (found.diff() <= 0).all()
    assert_close(coeffs.flatten(1), basis.T @ matrix, **tolerance)
    # Whichever vectors a tie gives, they are eigenvectors.
    scale = exact[0].clamp(min=1e-30)
    assert_close(matrix @ (matrix.T @ basis) / scale, basis * found**2 / scale, **tolerance)
    assert (basis.amax(0) >= -basis.amin(0)).all()
    loss = basis.sin().sum() + found.sum() + coeffs.sin().sum() + mode3_lowrank(x, rank).sin().sum()
    assert torch.autograd.grad(loss, x)[0].isfinite().all()


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_float32_keeps_a_weak_subspace_at_any_scale(device, scale):
    x = (scale * cube_with(torch.logspace(0, -5, 24), 24, 16, 16)).float()
    vectors, values = lapack(x)
    found = mode3_svd(x.to(device), 16)
    assert sine(found.basis, vectors[:, :16]) < 1e-6
    assert_close(found.values.double().cpu(), values[:16], rtol=2e-7, atol=0)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_float64_has_the_accuracy_of_lapack(real_device, scale):
    values, left = torch.logspace(0, -12, 13, dtype=torch.float64), orthonormal(20, 13)
    x = (scale * left * values @ orthonormal(60000, 13).T).view(20, 3, 20000)
    found = mode3_svd(x.to(real_device), 11)
    assert_close(found.values.cpu() / scale, values[:11], rtol=0, atol=1e-14)
    assert sine(found.basis, left[:, :11]) < 1e-4  # rounding the cube alone moves it by 1e-6


REAL_CUBES = [
    "remote/jasperRidge2_R198.mat",
    "remote/HYDICE-urban.mat",
    "cave/balloons_ms",
    "cave/stuffed_toys_ms",
    "formats/corn-kernel-hyperspectral.hdr",
    "formats/neon_harvard_forest.tif",
]


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("name", REAL_CUBES)
def test_real_cubes_in_raw_counts(real_device, data, name, scale):
    x = torch.as_tensor(hsifast.io.read_cube(data / name).data).float() * scale
    assert sine(mode3_svd(x.to(real_device), 16).basis, lapack(x)[0][:, :16]) < 1e-6


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_sample_that_is_not_finite_shows_and_spoils_no_other(device, dtype, bad):
    clean = Case("mode3_svd", (3, 6, 4, 5), dtype=dtype).cube(device)
    spoiled = clean.clone()
    spoiled[1, 2, 3, 4] = bad

    def results(module, x):
        x = x.clone().requires_grad_()
        outputs = (*module.mode3_svd(x, 3), module.mode3_lowrank(x, 3))
        return *outputs, *torch.autograd.grad(sum(out.sin().sum() for out in outputs), x)

    for module in (hsifast, reference):
        for found, right in zip(results(module, spoiled), results(module, clean), strict=True):
            assert found[1].isnan().all()
            assert torch.equal(found[::2], right[::2])


def test_a_sample_that_is_not_finite_among_many_bands(real_device):
    x = torch.rand(2, 520, 2, 3, device=real_device)
    x[0, 7, 1, 1] = torch.nan
    values = mode3_svd(x, 2).values
    assert values[0].isnan().all()
    assert_close(values[1].double().cpu(), lapack(x[1])[1][:2], rtol=1e-6, atol=0)


def test_results_repeat_bit_for_bit_on_any_thread_count(real_device, threads):
    x = torch.rand(2, 33, 100, 130, device=real_device, requires_grad=True)

    def results(count):
        threads(count)
        outputs = (*mode3_svd(x, 7), mode3_lowrank(x, 7))
        return *outputs, *torch.autograd.grad(outputs, x, outputs)

    for count in (2, 3, 1):
        assert_close(results(count), results(1), rtol=0, atol=0)


def test_values_of_half_precision_cubes_do_not_overflow(real_device):
    found = mode3_svd(torch.full((4, 100, 100), 1000, dtype=torch.half, device=real_device), 1)
    assert found.values.tolist() == [200_000]
    assert found.coeffs.unique().tolist() == [2000]


def test_layout_follows_the_input(real_device):
    x = laid_out(torch.rand(2, 6, 4, 5, device=real_device), "bands_last")
    assert mode3_lowrank(x, 3).stride() == x.stride()
    assert mode3_svd(x, 3).coeffs.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_memory_is_the_outputs_and_little_else(operator, dtype):
    x = torch.rand(1, 32, 512, 512, dtype=dtype)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        getattr(hsifast, operator)(x, 1)
    sizes = [e.nbytes() for e in profile.kineto_results.events() if e.name() == "[memory]"]
    assert all(
        (size == x.nbytes and operator == "mode3_lowrank") or size < x.nbytes / 8 for size in sizes
    )
    assert sizes.count(x.nbytes) == (operator == "mode3_lowrank")


@pytest.mark.parametrize("module", [hsifast, reference], ids=["native", "reference"])
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(("shape", "rank"), [((3, 4, 4), 0), ((3, 4, 4), 4), ((1, 9, 1, 3), 4)])
def test_a_rank_out_of_range_is_an_error(module, operator, shape, rank):
    with pytest.raises(ValueError, match=rf"rank must be from 1 to min\(C, H \* W\) = 3 .* {rank}"):
        getattr(module, operator)(torch.ones(shape), rank)
