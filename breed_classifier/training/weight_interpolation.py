"""Averaging fine-tuned weights with their initial values (WiSE-FT, Wortsman et al., 2022)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

Weights = dict[str, torch.Tensor]


def copy_trainable_weights(model: nn.Module) -> Weights:
    """Return what training can change: trainable parameters and normalization statistics."""
    return {
        name: tensor.detach().to("cpu", copy=True)
        for name, tensor in model.state_dict(keep_vars=True).items()
        if tensor.requires_grad
        or (tensor.is_floating_point() and not isinstance(tensor, nn.Parameter))
    }


def interpolate_weights(model: nn.Module, initial_weights: Weights, fraction: float) -> None:
    """Move `model`'s tensors `fraction` of the way to `initial_weights`, in place."""
    tensors = model.state_dict()
    for name, initial in initial_weights.items():
        tensors[name].lerp_(initial.to(tensors[name].device), fraction)


@contextmanager
def use_interpolated_weights(
    model: nn.Module, initial_weights: Weights, fraction: float
) -> Iterator[None]:
    """Apply `interpolate_weights`, and restore the exact values on exit."""
    tensors = model.state_dict()
    trained_weights = {name: tensors[name].clone() for name in initial_weights}
    interpolate_weights(model, initial_weights, fraction)
    try:
        yield
    finally:
        for name, trained in trained_weights.items():
            tensors[name].copy_(trained)
