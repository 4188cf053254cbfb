"""Assembling a phase of training from its loader, teacher, objective and optimizer."""

from dataclasses import dataclass

import torch
from torch import nn

from breed_classifier.models.device import get_autocast_dtype
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.training.cpu.layer_fusion import (
    optimize_for_cpu,
    supports_bfloat16,
    verify_optimized_backbone,
)
from breed_classifier.training.distillation import CachedTeacher
from breed_classifier.training.distributed import DistributedContext
from breed_classifier.training.initialization import (
    TrainingInputs,
    create_image_loader,
    has_initial_weights,
)
from breed_classifier.training.loaders import BatchLoader, CachedFeatureLoader, get_view_count
from breed_classifier.training.objective import Teacher, TrainingObjective
from breed_classifier.training.online_teacher import OnlineTeacher
from breed_classifier.training.optimizers import create_parameter_groups
from breed_classifier.training.token_cache import TokenLoader
from breed_classifier.training.train_step import TrainStep


@dataclass(frozen=True)
class Phase:
    loader: BatchLoader
    train_step: TrainStep
    epoch_count: int
    view_count: int
    schedule: str
    mix_probability: float


def create_phase(
    inputs: TrainingInputs,
    model: ImageClassifier,
    projector: nn.Module | None,
    is_frozen: bool,
    epoch_count: int,
    device: torch.device,
    distributed: DistributedContext,
) -> Phase:
    """Freeze or unfreeze `model`, and build what trains it."""
    settings = model.settings
    loader: BatchLoader
    if is_frozen:
        assert inputs.frozen_features is not None
        model.freeze_backbone()
        backbone: nn.Module = nn.Identity()
        loader = CachedFeatureLoader(inputs.frozen_features, device)
        view_count = inputs.frozen_features.shape[1]
    elif settings.token_fraction:
        model.unfreeze_backbone(pretrained=True)
        backbone = model.split_transformer()[1]
        loader, view_count = TokenLoader(inputs.tokens["train"], model, device), 1
    else:
        model.unfreeze_backbone(has_initial_weights(inputs.run))
        backbone = model.backbone
        if device.type == "cpu":
            verify_optimized_backbone(model.eval().backbone)
            backbone = optimize_for_cpu(model.train().backbone)
        loader = create_image_loader(inputs.images, settings, model.preprocessing, device)
        view_count = get_view_count(inputs.images, settings, epoch_count)

    teacher: Teacher | None = None
    if targets := inputs.distillation_targets:
        if inputs.teacher_model is None or is_frozen:
            teacher = CachedTeacher(targets, device)
        else:
            teacher = OnlineTeacher(inputs.teacher_model, targets, inputs.labels, settings, device)
    head = nn.Sequential(model.dropout, model.head)
    objective = TrainingObjective(
        backbone, head, inputs.labels, settings, device, teacher, projector
    )
    is_faster = device.type != "cpu" or supports_bfloat16(model)
    dtype = get_autocast_dtype(device, settings.mixed_precision and is_faster)
    parameter_groups = create_parameter_groups(model, projector, is_frozen)
    return Phase(
        loader,
        TrainStep(objective, parameter_groups, dtype, device, distributed),
        epoch_count,
        view_count,
        schedule="cosine" if is_frozen else settings.schedule,
        mix_probability=0.0 if is_frozen else settings.mix_probability,
    )
