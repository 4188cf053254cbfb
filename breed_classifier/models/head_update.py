"""Updating a trained linear head on more images, and cross-fitting that update to measure it."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from breed_classifier.models.linear_probe import fit_probe

HEAD_FOLD_COUNT = 10
# On the squared change of the weights. Standardized features have a squared norm equal to their
# count, so the penalty is per feature.
_L2_PENALTY_PER_FEATURE = 0.1


class FoldHeads(NamedTuple):
    """For each validation image, a head whose update excluded that image's group."""

    weights: torch.Tensor  # (folds, classes, features)
    biases: torch.Tensor  # (folds, classes)
    folds: torch.Tensor  # (validation images,), excluded ones too

    def classify_features(self, features: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        """Map the `(n, views, features)` of the validation images at `rows` to logits."""
        logits = features.new_empty(*features.shape[:2], self.biases.shape[1])
        for fold, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            is_in_fold = self.folds[rows] == fold
            logits[is_in_fold] = features[is_in_fold] @ weight.T + bias
        return logits


@torch.no_grad()
def update_head(
    head: nn.Linear, features: torch.Tensor, labels: torch.Tensor, device: torch.device
) -> nn.Linear:
    """Fit a head to `features` `(n, views, D)`, with the L2 penalty centered on `head`."""
    _, view_count, feature_count = features.shape
    inputs = features.flatten(0, 1)
    change = fit_probe(
        inputs.numpy(),
        labels.repeat_interleave(view_count).numpy(),
        head.out_features,
        device=device,
        offset_logits=head(inputs),
        l2_penalty=_L2_PENALTY_PER_FEATURE * feature_count * view_count,
    )
    updated_head = copy.deepcopy(head)
    updated_head.weight.add_(change.weight)
    updated_head.bias.add_(change.bias)
    return updated_head
