"""Fine-tuning the teacher on the train split before it labels the student's views."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np
import torch
from timm.models import group_parameters
from torch import nn

from breed_classifier.common.array_cache import read_arrays, write_arrays
from breed_classifier.common.atomic_io import remove_file
from breed_classifier.common.errors import UserError
from breed_classifier.common.hashing import compute_cache_key, derive_seed
from breed_classifier.common.progress import track_progress
from breed_classifier.config.settings import Settings
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.data.offline_augmentation import AugmentedImages
from breed_classifier.models.checkpoint import (
    CHECKPOINT_INTERVAL_SECONDS,
    load_checkpoint,
    write_checkpoint,
)
from breed_classifier.models.device import get_autocast_dtype
from breed_classifier.training.batch import create_batch
from breed_classifier.training.distributed import DistributedContext
from breed_classifier.training.loaders import BatchLoader, get_view_count, upload_per_batch
from breed_classifier.training.objective import TrainingObjective
from breed_classifier.training.online_teacher import TeacherBackbone
from breed_classifier.training.optimizers import ParameterGroup, split_by_weight_decay
from breed_classifier.training.sampler import sample_epoch_batches
from breed_classifier.training.schedules import get_lr_multiplier
from breed_classifier.training.train_step import TrainStep
from breed_classifier.training.weight_interpolation import (
    copy_trainable_weights,
    interpolate_weights,
)

logger = logging.getLogger(__name__)

# The teacher's own hyperparameters. It takes all others from the run's settings.
_OVERRIDES = {
    "batch_size": 64,
    "optimizer": "adamw",
    "weight_decay": 0.05,
    "clip_norm": 2.0,
    "label_smoothing": 0.0,  # smoothing would erase the similarities between classes
    "focal_gamma": 0.0,
    "balance": "none",
    "all_views": False,
    "torch_compile": False,
}
_KEY_FIELDS = (
    "seed",
    "teachers",
    "teacher_size",
    "teacher_epochs",
    "teacher_learning_rate",
    "mixed_precision",
)
_LAYER_DECAY_RANGE = 0.1  # the first layer's learning rate, as a fraction of the last layer's
_MIX_PROBABILITY = 0.5
_INITIAL_WEIGHT_FRACTION = 0.4  # as in the `large` recipe


def load_or_finetune_teacher(
    model: nn.ModuleDict,
    images: AugmentedImages,
    get_loader: Callable[[], BatchLoader],
    labels: np.ndarray,
    settings: Settings,
    image_cache: ImageCache,
    device: torch.device,
) -> None:
    """Load `model`'s fine-tuned weights from the cache, after training them if they are absent."""
    values = [getattr(settings, name) for name in _KEY_FIELDS]
    values.append(_INITIAL_WEIGHT_FRACTION)
    view_count = get_view_count(images, settings, settings.teacher_epochs)
    cache_key = compute_cache_key(images.keys, labels.tolist(), view_count, values, _OVERRIDES)
    path = image_cache.get_directory("teachers") / f"{cache_key}.npz"
    model.to(device)
    if not (weights := read_arrays(path)):
        teacher_settings = settings.model_copy(update=_OVERRIDES)
        checkpoint_path = path.with_suffix(".pth")
        _finetune_teacher(
            model, get_loader(), view_count, labels, teacher_settings, device, checkpoint_path
        )
        # A new run also uses the rounded weights, so that a resumed one equals it.
        weights = {name: value.half().cpu().numpy() for name, value in model.state_dict().items()}
        write_arrays(path, weights, durable=False)
        remove_file(checkpoint_path)
    model.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})


def _finetune_teacher(
    model: nn.ModuleDict,
    loader: BatchLoader,
    view_count: int,
    labels: np.ndarray,
    settings: Settings,
    device: torch.device,
    checkpoint_path: Path,
) -> None:
    initial_weights = copy_trainable_weights(model.train().requires_grad_(True))
    objective = TrainingObjective(model["backbone"], model["head"], labels, settings, device)
    dtype = get_autocast_dtype(device, settings.mixed_precision)
    train_step = TrainStep(objective, _create_parameter_groups(model, settings), dtype, device)
    first_epoch, epoch_count, save_time = 0, settings.teacher_epochs, time.monotonic()
    with suppress(UserError):  # a missing or damaged checkpoint
        checkpoint = load_checkpoint(checkpoint_path)
        model.load_state_dict(checkpoint["model"])
        train_step.load_state_dict(checkpoint["stepper"])
        first_epoch = checkpoint["epoch"]
    for epoch in range(first_epoch, epoch_count):
        specs = sample_epoch_batches(
            *(labels, view_count, epoch, epoch_count, settings, DistributedContext()),
            fixed_batch_size=True,
            progressive_resizing=False,
        )
        indices = upload_per_batch([spec.sample_indices for spec in specs], device)
        title = f"teacher {epoch + 1}/{epoch_count}"
        batches = track_progress(loader.iterate_inputs(specs), title, len(specs), "step")
        for step, inputs in enumerate(batches):
            seed = derive_seed(settings.seed, "teacher", epoch, step)
            multiplier = get_lr_multiplier("one_cycle", specs[step].fractional_epoch, epoch_count)
            train_step(
                create_batch(inputs, indices[step], _MIX_PROBABILITY, seed), multiplier, seed
            )
        loss = train_step.flush_metrics()[0] / len(specs)
        if not np.isfinite(loss):
            raise UserError(
                f"the teacher's loss is not finite in epoch {epoch + 1}. Lower teacher_rate "
                f"({settings.teacher_learning_rate}), and start anew with --restart."
            )
        logger.info(f"  {title}: loss {loss:.3f}")
        if epoch + 1 < epoch_count and time.monotonic() - save_time > CHECKPOINT_INTERVAL_SECONDS:
            entries = {"model": model.state_dict(), "stepper": train_step.state_dict()}
            write_checkpoint(checkpoint_path, entries | {"epoch": epoch + 1})
            save_time = time.monotonic()
    interpolate_weights(model, initial_weights, _INITIAL_WEIGHT_FRACTION)


def _create_parameter_groups(model: nn.ModuleDict, settings: Settings) -> list[ParameterGroup]:
    learning_rate, weight_decay = settings.teacher_learning_rate, settings.weight_decay
    groups = split_by_weight_decay(model["head"].parameters(), learning_rate, weight_decay)
    for extractor in cast(TeacherBackbone, model["backbone"]).extractors:
        backbone = extractor.backbone
        layers = group_parameters(backbone, backbone.group_matcher(), return_values=True)
        multipliers = np.geomspace(_LAYER_DECAY_RANGE, 1, len(layers)).tolist()
        for index, multiplier in zip(sorted(layers), multipliers, strict=True):
            groups += split_by_weight_decay(
                layers[index], learning_rate * multiplier, weight_decay, backbone
            )
    return groups
