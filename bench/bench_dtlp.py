"""The paper's DTLP with the authors' camera: inference on one image, and training on patches.

The floor is its ordinary convolutions alone, which every contender leaves to torch.
"""

from collections.abc import Callable
from functools import partial

import pytest
import torch
from torch import Tensor

import hsifast
from bench import cp_peers
from bench.harness import BOTH, FLOOR, FORWARD, LITERAL, OURS, Problem, Setup, Targets

SHAPES = [(1, 31, 256, 256), (64, 31, 48, 48), (16, 31, 48, 48)]
CONTENDERS = [OURS, FLOOR, "collapsed", LITERAL]
TARGETS = {FORWARD: Targets(over_literal=4), BOTH: Targets(over_literal=4, of_literal_memory=0.6)}


def _plain(
    model: hsifast.models.DTLP,
    coding: Tensor,
    attention: Callable[..., Tensor],
    layout: torch.memory_format,
    y: Tensor,
    *weights: Tensor,
) -> Tensor:
    assert model.eps is not None
    coding = coding[None].contiguous(memory_format=layout)
    x = (coding * y[:, None]).contiguous(memory_format=layout)
    for prior, eps, tau in zip(model.priors, model.eps, model.tau, strict=True):
        assert isinstance(prior, hsifast.models.DTLPPrior)
        shallow = prior.head(x)
        s = prior.tail(attention(prior.encoder(shallow), *prior.cp.parameters()) + shallow).relu_()
        x = torch.addcmul(x.lerp(s, eps * tau), coding, (eps * (y - (coding * x).sum(1)))[:, None])
    return x


def _convolutions(model: hsifast.models.DTLP, x: Tensor, backward: bool) -> None:
    for prior in model.priors:
        assert isinstance(prior, hsifast.models.DTLPPrior)
        layers = torch.nn.Sequential(prior.head, prior.encoder[0], prior.encoder[2], prior.tail)
        out = layers(x.detach().requires_grad_(backward and prior is not model.priors[0]))
        if backward:
            out.backward(x)
    model.zero_grad()


def bench_dtlp(setup: Setup, passes: str, race: Callable[[Problem], None]) -> None:
    samples, bands, height, width = setup.shape
    if (samples > 1) != (passes == BOTH):
        pytest.skip("one image is for inference, and a batch for training")
    mask = setup.rand(height, width).round()
    camera = hsifast.nn.CASSI(mask, bands, step=1, dim=-2, convention="circular")
    model = hsifast.models.DTLP(bands).to(setup.device, setup.dtype)
    scene = setup.rand(*setup.shape).contiguous(memory_format=torch.channels_last)
    plain, weights = partial(_plain, model, camera.coding()), list(model.parameters())
    contenders: dict[str, Callable[..., Tensor]] = {
        OURS: lambda y, *weights: model(y, camera),
        LITERAL: partial(plain, hsifast.reference.cp_attention, torch.contiguous_format),
        "collapsed": partial(plain, cp_peers.cp_attention, torch.channels_last),
    }
    floors = {passes: [partial(_convolutions, model, scene, passes == BOTH)]}
    race(Problem([camera(scene), *weights], weights, contenders, floors, TARGETS))
