"""What only a real GPU can show."""

import pytest
import torch
from torch.testing import assert_close

import hsifast
from tests.all_cases import OPERATORS, case_of
from tests.cases import Case

every_operator = pytest.mark.parametrize("operator", OPERATORS)


def value_and_gradients(function, inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*inputs)
    return out.detach(), *torch.autograd.grad(out, inputs, out.detach())


@every_operator
def test_runs_on_the_current_stream(gpu, operator):
    native, plain, inputs = case_of(operator).twins(gpu)
    expected = value_and_gradients(plain, inputs)
    value_and_gradients(native, inputs)  # loading a kernel may wait for the device
    late = [torch.zeros_like(tensor) for tensor in inputs]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # a kernel on any other stream would see the zeros
        for target, source in zip(late, inputs, strict=True):
            target.copy_(source)
        found = value_and_gradients(native, late)
    torch.cuda.synchronize()
    assert_close(found, expected)


@every_operator
def test_graph_capture_which_forbids_waiting_for_the_device(gpu, operator):
    # The SVD of a float64 cube goes through a library that waits.
    dtype = torch.float32 if "mode3" in operator else torch.float64
    native, plain, inputs = case_of(operator, dtype=dtype).twins(gpu)
    value_and_gradients(native, inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = value_and_gradients(native, inputs)
    inputs[0].mul_(2)
    graph.replay()
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if dtype == torch.float32 else {}
    assert_close(found, value_and_gradients(plain, inputs), **tolerance)


def test_numbers_need_no_copy_to_the_device(gpu):
    x, y, mask, *_ = Case("cassi_project").tensors(gpu).values()
    expected = hsifast.reference.cassi_project(x, y, mask, mu=0.5, rho=0.25)
    hsifast.cassi_project(x, y, mask)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = hsifast.cassi_project(x, y, mask, mu=0.5, rho=torch.tensor(0.25))
    graph.replay()
    assert_close(out, expected)


@every_operator
def test_tensor_on_a_device_that_is_not_current(gpu, operator):
    if torch.cuda.device_count() < 2:
        pytest.skip("one GPU")
    native, plain, inputs = case_of(operator).twins("cuda:1")
    assert_close(value_and_gradients(native, inputs), value_and_gradients(plain, inputs))
    assert torch.cuda.current_device() == 0


def test_mask_on_the_host_is_an_error(gpu):
    with pytest.raises(ValueError, match=r"mask of shape \(4, 5\) is on cpu"):
        hsifast.cassi_forward(torch.ones(3, 4, 5, device=gpu), torch.ones(4, 5))
