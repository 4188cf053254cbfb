"""Grad-CAM (Selvaraju et al., 2017) for timm backbones, with the target layer found by tracing."""

import math
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from breed_classifier.imaging.synthetic import generate_image
from breed_classifier.models.image_classifier import ImageClassifier

_IMAGE_CHANNEL_COUNT = 3


def supports_grad_cam(model: ImageClassifier) -> bool:
    """Return whether the logits depend on a learned feature map of at least 2×2 cells."""
    pixels = np.stack([np.asarray(generate_image("spots", 0, model.preprocessing.size))])
    return compute_grad_cam(model, pixels, np.zeros(1, int)) is not None


@torch.enable_grad()
def compute_grad_cam(
    model: ImageClassifier, pixels: np.ndarray, class_indices: np.ndarray
) -> np.ndarray | None:
    """Return heat maps `(N, H, W)` in [0, 1], or None if `model` has no usable feature map.

    `pixels` is uint8 `(N, size, size, 3)`, and `class_indices` `(N,)` selects each image's logit.
    The target layer is the last one whose spatial positions receive a gradient. That is the final
    feature map of a pooling model, but an earlier layer of a model that reads a class token.
    """
    inputs = torch.from_numpy(model.preprocessing.normalize(pixels)).requires_grad_()
    logits, activations = _trace_activations(model.eval(), inputs)
    score = logits[range(len(class_indices)), class_indices].sum()
    prefix_count = getattr(model.backbone, "num_prefix_tokens", 0)
    for activation in reversed(activations):
        features = _convert_to_grid(activation.detach(), prefix_count)
        if features is None or len(features) != len(pixels):
            continue
        (gradient,) = torch.autograd.grad(
            score, activation, retain_graph=True, materialize_grads=True
        )
        gradients = _convert_to_grid(gradient, prefix_count)
        if gradients is not None and gradients.any():
            heat_maps = (features * gradients.mean((1, 2), keepdim=True)).sum(3).relu()
            maxima = heat_maps.amax((1, 2), keepdim=True)
            return (heat_maps / maxima.where(maxima > 0, 1)).numpy()
    return None


def _trace_activations(model: ImageClassifier, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the logits and, in execution order, the candidates for the target layer."""
    from timm.models.xcit import Xcit  # slow to import

    activations: list[Tensor] = []

    def record_tokens(_module: nn.Module, _inputs: object, output: Tensor) -> None:
        if output.ndim == 3:
            activations.append(output)

    with ExitStack() as hooks:
        for module in model.backbone.modules():
            if isinstance(module, nn.LayerNorm) or "rmsnorm" in type(module).__name__.lower():
                hooks.enter_context(module.register_forward_hook(record_tokens))
        features = model.backbone.forward_features(inputs)
    logits = model.classify_features(model.backbone.forward_head(features))
    # No one layer localizes the evidence if the head reads a list of parallel branches (CrossViT,
    # CoaT), or if attention mixes channels over the whole image (XCiT). A heat map would mislead.
    if not isinstance(features, Tensor) or isinstance(model.backbone, Xcit):
        return logits, []
    return logits, [*activations, features]


def _convert_to_grid(values: Tensor, prefix_count: int) -> Tensor | None:
    """Convert tokens or a square feature map to `(N, H, W, C)`; None if it has no such layout."""
    if values.ndim == 3:
        side_length = math.isqrt(max(values.shape[1] - prefix_count, 0))
        if side_length < 2:
            return None
        values = values[:, -(side_length**2) :].unflatten(1, (side_length, side_length))
    elif values.ndim != 4:
        return None
    elif values.shape[2] == values.shape[3]:  # channels first
        values = values.permute(0, 2, 3, 1)
    is_feature_map = values.shape[1] >= 2 and values.shape[3] > _IMAGE_CHANNEL_COUNT
    return values if is_feature_map else None
