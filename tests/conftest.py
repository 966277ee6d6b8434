"""One suite runs over every backend: the CPU at each vector level, the emulator, and a GPU."""

import os
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from hsifast.ops import extension, plans
from tests.emulator import build

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("HSIFAST_EXAMPLES", "150")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

CPU_LEVELS = ["baseline", "avx2", "avx512"]


@pytest.fixture(autouse=True)
def _first_calls():
    plans.forget()


def select(backend, monkeypatch, request):
    if backend == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        assert not extension.obstacle(torch.device("cuda", 0)), "the reference would be tested"
        return torch.device("cuda", 0)
    if backend == "emulator" or build.SANITIZED:
        emulator = build.load()
        emulator.settings.active = backend == "emulator"
        emulator.settings.order = build.SHUFFLED
        emulator.settings.most_blocks = 0
        emulator.settings.most_shared_bytes = 227 << 10
        monkeypatch.setattr(extension, "native", emulator.native)
    if backend in CPU_LEVELS:
        native = extension.native
        if backend not in native.runnable_cpu_levels():
            pytest.skip(f"this processor has no {backend}")
        request.addfinalizer(lambda: native.set_cpu_level(native.runnable_cpu_levels()[-1]))
        native.set_cpu_level(backend)
    return torch.device("cpu")


@pytest.fixture(params=[*CPU_LEVELS, "emulator", "cuda"])
def device(request, monkeypatch):
    """The device for tensors, with their operators sent to each backend in turn."""
    return select(request.param, monkeypatch, request)


@pytest.fixture(params=["cpu", "cuda"])
def real_device(request, monkeypatch):
    """For what does not depend on the kernel, or is too large to emulate."""
    return select(request.param, monkeypatch, request)


@pytest.fixture(params=["cuda"])
def gpu(request, monkeypatch):
    return select(request.param, monkeypatch, request)


@pytest.fixture(params=["emulator"])
def emulator(request, monkeypatch):
    select(request.param, monkeypatch, request)
    return build.load()


@pytest.fixture
def threads():
    """Sets the thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def require_memory():
    def require(device, gigabytes):
        host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if (torch.cuda.mem_get_info()[0] if device.type == "cuda" else host) < gigabytes * 2**30:
            pytest.skip(f"needs {gigabytes} GB")

    return require


@pytest.fixture
def spread_out(require_memory):
    """Copies a small half-precision tensor to one whose stride along an axis exceeds 32 bits."""

    def spread(tensor, axis):
        require_memory(tensor.device, 10)
        strides = list(tensor.stride())
        strides[axis] = 2**32 + 64  # only the pages that are touched get memory
        return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)

    return spread


@pytest.fixture(scope="session")
def data():
    """Real captures, which cannot be redistributed."""
    folder = Path(os.environ.get("HSIFAST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data; set HSIFAST_DATA")
    return folder.resolve()  # some tests change directory


@pytest.fixture(scope="session")
def deepinv():
    if not find_spec("deepinv"):
        pytest.skip("no deepinv")
    # deepinv imports torchvision, whose PyPI wheel cannot load its operators beside a CPU-only
    # torch, and then fails on these two names. Nothing here calls them.
    if torch.version.cuda is None and "+cpu" not in version("torchvision"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    return import_module("deepinv")
