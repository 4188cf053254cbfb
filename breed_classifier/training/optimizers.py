"""Optimizers and their parameter groups."""

import functools
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

import torch
from torch import nn, optim

from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.training.muon import Muon

ParameterGroup = dict[str, Any]

FUSED_OPTIMIZERS = ("adamw", "adam")  # these take a tensor learning rate, and can be captured
_PROJECTOR_LEARNING_RATE = 3e-3  # it is randomly initialized, and discarded after training
_OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adamw": optim.AdamW,
    "adam": optim.Adam,
    "muon": Muon,
    "rmsprop": functools.partial(optim.RMSprop, alpha=0.9),
    "sgd": functools.partial(optim.SGD, momentum=0.9),
    "adagrad": optim.Adagrad,
}


def create_optimizer(
    name: str, groups: list[ParameterGroup], device: torch.device
) -> optim.Optimizer:
    if name in FUSED_OPTIMIZERS:
        return _OPTIMIZERS[name](groups, fused=True, capturable=device.type == "cuda")
    return _OPTIMIZERS[name](groups)


def split_by_weight_decay(
    parameters: Iterable[nn.Parameter],
    learning_rate: float,
    weight_decay: float,
    backbone: Any = None,
) -> list[ParameterGroup]:
    """Group the trainable `parameters`. Vectors and `backbone.no_weight_decay()` do not decay.

    Matrices come first: a checkpoint's optimizer state is indexed by position in this order.
    """
    exempt_names = backbone.no_weight_decay() if hasattr(backbone, "no_weight_decay") else ()
    named_parameters = backbone.named_parameters() if exempt_names else ()
    exempt = {parameter for name, parameter in named_parameters if name in exempt_names}
    trainable = sorted((p for p in parameters if p.requires_grad), key=lambda p: p.ndim <= 1)
    return [
        {
            "params": list(group),
            "lr": learning_rate,
            "weight_decay": weight_decay if decays else 0.0,
        }
        for decays, group in groupby(trainable, lambda p: p.ndim > 1 and p not in exempt)
    ]


def create_parameter_groups(
    model: ImageClassifier, projector: nn.Module | None, is_frozen_phase: bool
) -> list[ParameterGroup]:
    """Return the groups of `model`'s trainable parameters, with their base learning rates."""
    settings, backbone, weight_decay = model.settings, model.backbone, model.settings.weight_decay
    head_learning_rate = settings.head_learning_rate or settings.learning_rate
    if is_frozen_phase:
        head_learning_rate = settings.frozen_learning_rate
    # With no layer decay the backbone is one stage, which is the order that checkpoints store.
    stages = model.get_stages() if settings.layer_decay < 1 else [list(backbone.parameters())]
    groups = [
        group | {"is_backbone": True}
        for depth, stage in enumerate(reversed(stages))
        for group in split_by_weight_decay(
            stage, settings.learning_rate * model.layer_decay**depth, weight_decay, backbone
        )
    ]
    groups += split_by_weight_decay(model.head.parameters(), head_learning_rate, weight_decay)
    if projector is not None:
        groups += split_by_weight_decay(
            projector.parameters(), _PROJECTOR_LEARNING_RATE, weight_decay
        )
    return groups
