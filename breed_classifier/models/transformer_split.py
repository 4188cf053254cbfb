"""A vision transformer as two modules that share its parameters: a frozen prefix, and the rest."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from breed_classifier.inference.session import open_session, run_per_sample

Runner = Callable[[np.ndarray], np.ndarray]  # on float32 batches


class TransformerPrefix(nn.Module):
    """Maps images to the `(N, tokens, D)` output of the first `block_count` blocks."""

    def __init__(self, backbone: Any, block_count: int) -> None:
        super().__init__()
        self.truncated = copy.copy(backbone)  # shallow: its `forward_features` is the prefix
        replacements = {"blocks": backbone.blocks[:block_count], "norm": nn.Identity()}
        self.truncated._modules = backbone._modules | replacements | {"fc_norm": nn.Identity()}

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.truncated.forward_features(images)


class TransformerSuffix(nn.Module):
    """Maps the prefix's tokens to `(N, D)` features. Any patch tokens may be left out."""

    def __init__(self, backbone: Any, block_count: int) -> None:
        super().__init__()
        self.backbone, self.block_count = backbone, block_count

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        backbone = self.backbone
        return backbone.forward_head(backbone.norm(backbone.blocks[self.block_count :](tokens)))


def create_transformer_runner(
    module: nn.Module, example: torch.Tensor, device: torch.device
) -> Runner:
    """Run a copy of `module`. On a CPU it has int8 weights, and takes one sample per core."""
    from breed_classifier.models.dynamic_quantization import quantize_transformer
    from breed_classifier.models.onnx_tracing import trace_to_onnx

    module = copy.deepcopy(module).eval().requires_grad_(False)
    if device.type != "cpu":
        module.to(device)
        return lambda batch: module(torch.from_numpy(batch).to(device)).cpu().numpy()
    graph = quantize_transformer(trace_to_onnx(module, example, 20), module, example)
    session = open_session(graph)
    return lambda batch: run_per_sample(session, batch)
