"""The metrics in plain PyTorch, in float32 and with no gaps."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, mse_loss


def _errors(cube: Tensor, truth: Tensor) -> Tensor:
    return mse_loss(cube, truth, reduction="none").mean((1, 2))


def psnr(cube: Tensor, truth: Tensor) -> Tensor:
    return -10 * _errors(cube, truth).log10().mean()


def ergas(cube: Tensor, truth: Tensor) -> Tensor:
    return 100 * (_errors(cube, truth) / truth.mean((1, 2)).square()).mean().sqrt()


def sam(cube: Tensor, truth: Tensor) -> Tensor:
    lengths = ((cube * cube).sum(0) * (truth * truth).sum(0)).sqrt()
    return ((cube * truth).sum(0) / lengths).acos().mean().rad2deg()


def ssim(cube: Tensor, truth: Tensor) -> Tensor:
    window = (-torch.arange(-5.0, 6).square() / 4.5).softmax(0).expand(len(cube), 1, 1, 11)

    def mean(image: Tensor) -> Tensor:
        return conv2d(conv2d(image, window, groups=len(cube)), window.mT, groups=len(cube))

    a, b = mean(cube), mean(truth)
    product, squares = a * b, a * a + b * b
    shared, spread = mean(cube * truth) - product, mean(cube * cube + truth * truth) - squares
    return (
        (2 * product + 1e-4) * (2 * shared + 9e-4) / ((squares + 1e-4) * (spread + 9e-4))
    ).mean()
