"""What training starts from: initial weights with a fitted head, cached features and a teacher."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from breed_classifier.common import filenames
from breed_classifier.config.run_directory import Run
from breed_classifier.config.settings import Settings
from breed_classifier.data.dataset import SplitDataset
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.data.offline_augmentation import AugmentedImages
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.models.checkpoint import TrainingState, load_checkpoint, restore_model
from breed_classifier.models.device import get_autocast_dtype
from breed_classifier.models.feature_cache import (
    EMBEDDING_IMAGE_SIZE,
    EMBEDDING_MODEL,
    compute_cached_features,
    compute_embeddings,
)
from breed_classifier.models.feature_extractor import ExtractFeatures, create_torch_extractor
from breed_classifier.models.image_classifier import (
    ImageClassifier,
    has_pretrained_weights,
    hash_weights,
)
from breed_classifier.models.linear_probe import fit_cached_probe, fit_probe
from breed_classifier.models.onnx_backbone import select_inference_backbone
from breed_classifier.training.device_loader import DeviceLoader
from breed_classifier.training.distillation import DistillationTargets
from breed_classifier.training.loaders import BatchLoader, DiskLoader
from breed_classifier.training.online_teacher import create_teacher_model
from breed_classifier.training.teacher_finetuning import load_or_finetune_teacher
from breed_classifier.training.token_cache import CachedTokens, cache_tokens, compute_token_features
from breed_classifier.training.transfer import is_onnx_path, load_initial_model, transfer_weights

logger = logging.getLogger(__name__)

_STATISTICS_IMAGE_COUNT = 32


@dataclass(frozen=True)
class TrainingInputs:
    """Picklable and on the CPU, so that rank 0 can broadcast it."""

    run: Run
    class_names: list[str]
    labels: np.ndarray  # (images,) class indices of the train split
    images: AugmentedImages
    validation_images: pd.DataFrame
    frozen_features: np.ndarray | None  # (images, views, D)
    tokens: dict[str, CachedTokens]  # by split, with `token_fraction`
    distillation_targets: DistillationTargets | None
    teacher_model: nn.ModuleDict | None  # for online distillation
    checkpoint: dict[str, Any]  # the last one, or only `model` and `position` for a new run


def has_initial_weights(run: Run) -> bool:
    return bool(run.start_from) or has_pretrained_weights(run.settings)


def is_training_complete(run: Run) -> bool:
    path = run / filenames.LAST_CHECKPOINT
    return path.exists() and load_checkpoint(path)["position"]["phase"] == "done"


def create_image_loader(
    images: AugmentedImages,
    settings: Settings,
    preprocessing: PreprocessingConfig,
    device: torch.device,
) -> BatchLoader:
    if device.type == "cpu" and not settings.uses_online_augmentation:
        return DiskLoader(images, preprocessing)
    return DeviceLoader(images, settings, preprocessing, device)


def initialize_training(
    run: Run,
    dataset: SplitDataset,
    images: AugmentedImages,
    targets: DistillationTargets | None,
    device: torch.device,
) -> TrainingInputs:
    samples, settings, image_cache = dataset.get_split("train"), run.settings, ImageCache(run.cache)
    labels, features = samples["index"].to_numpy(), None
    torch.manual_seed(settings.seed)
    if (run / filenames.LAST_CHECKPOINT).exists():
        checkpoint = load_checkpoint(run / filenames.LAST_CHECKPOINT)
        model, state = restore_model(checkpoint), TrainingState(**checkpoint["position"])
        logger.info(
            f"  Resuming the {state.phase} phase at epoch {state.epoch + 1}, step {state.step + 1}."
        )
        if state.phase == "frozen":
            features = _compute_backbone_features(model, run, samples, images, device)
    else:
        is_pretrained = has_pretrained_weights(settings) and not run.start_from
        model = ImageClassifier(settings, dataset.class_names, is_pretrained)
        inherited = transfer_weights(model, load_initial_model(run)) if run.start_from else []
        if is_onnx_path(run.start_from):
            _restore_batch_norm(model, samples, image_cache)
        if has_initial_weights(run) and (settings.frozen_epochs or settings.fit_head):
            features = _compute_backbone_features(model, run, samples, images, device)
            if settings.fit_head:
                _fit_head(model.cpu(), features[:, 0], labels, inherited, image_cache, device)
        phase = "frozen" if has_initial_weights(run) else "fine-tune"
        checkpoint = {"model": model.cpu().state_dict(), "position": {"phase": phase}}

    tokens = {
        split: cache_tokens(model, dataset.get_split(split), image_cache, device)
        for split in (("train", "val") if settings.token_fraction else ())
    }
    teacher_model = None
    if targets and settings.epochs and settings.uses_online_teacher:
        teacher_model = create_teacher_model(settings, model.preprocessing, targets)
        if settings.teacher_epochs:
            load_or_finetune_teacher(
                teacher_model,
                images,
                lambda: create_image_loader(images, settings, model.preprocessing, device),
                *(labels, settings, image_cache, device),
            )
            teacher_model.cpu()
    return TrainingInputs(
        run=run,
        class_names=dataset.class_names,
        labels=labels,
        images=images,
        validation_images=dataset.get_split("val"),
        frozen_features=features,
        tokens=tokens,
        distillation_targets=targets,
        teacher_model=teacher_model,
        checkpoint=checkpoint,
    )


def _restore_batch_norm(
    model: ImageClassifier, samples: pd.DataFrame, image_cache: ImageCache
) -> None:
    """An ONNX file has no BatchNorm statistics. `samples` is in hash order, which is random."""
    from breed_classifier.models.onnx_weights import estimate_batch_norm_statistics

    rows = samples[["path", "hash"]].head(_STATISTICS_IMAGE_COUNT).to_numpy()
    pixels = [image_cache.extract_crops(path, key, model.preprocessing)[0] for path, key in rows]
    batch = torch.from_numpy(model.preprocessing.normalize(np.stack(pixels)))
    estimate_batch_norm_statistics(model, batch)


def _fit_head(
    model: ImageClassifier,
    features: np.ndarray,
    labels: np.ndarray,
    inherited_classes: list[int],
    image_cache: ImageCache,
    device: torch.device,
) -> None:
    """Set the head's rows by logistic regression, except those of `inherited_classes`."""
    class_count = len(model.class_names)
    new_classes = [index for index in range(class_count) if index not in inherited_classes]
    if inherited_classes:
        fixed_logits = model.head(torch.tensor(features).float()).detach()
        fixed_logits[:, new_classes] = torch.nan
        probe = fit_probe(features, labels, class_count, fixed_logits, device)
    else:
        probe = fit_cached_probe(features, labels, class_count, image_cache, device)
    for parameter, fitted in zip(model.head.parameters(), probe.parameters(), strict=True):
        parameter.data[new_classes] = fitted[new_classes]


def can_reuse_embeddings(run: Run) -> bool:
    """Whether stage 2's embeddings come from this backbone, at about its first training size."""
    settings = run.settings
    first_size = settings.image_size * (settings.initial_size_fraction if settings.epochs else 1)
    return (
        settings.model == EMBEDDING_MODEL
        and not (settings.patches or run.start_from)
        and first_size <= 1.25 * EMBEDDING_IMAGE_SIZE
        and settings.image_size >= EMBEDDING_IMAGE_SIZE
    )


def _compute_backbone_features(
    model: ImageClassifier,
    run: Run,
    samples: pd.DataFrame,
    images: AugmentedImages,
    device: torch.device,
) -> np.ndarray:
    """Return `(images, views, D)`: of every view with `all_views`, and otherwise of view 0."""
    settings, image_cache = run.settings, ImageCache(run.cache)
    if settings.token_fraction:
        tokens = cache_tokens(model, samples, image_cache, device)
        return compute_token_features(model, tokens, image_cache, device)[:, None]
    view_count = images.view_count if settings.all_views else 1
    if view_count == 1 and can_reuse_embeddings(run):
        return compute_embeddings(samples, image_cache, device)[:, None]

    def load_pixels(index: int, preprocessing: PreprocessingConfig) -> np.ndarray:
        pixels = images.read_view(*divmod(index, view_count))
        if settings.uses_online_augmentation:  # the file is larger, and not yet cropped
            return preprocessing.resize(Image.fromarray(pixels))
        return pixels

    def create_extractor() -> tuple[ExtractFeatures, PreprocessingConfig]:
        # The count includes cached views, so that a resumed run selects the same runtime.
        total_view_count, dtype = len(samples) * view_count, get_autocast_dtype(device)
        backbone = select_inference_backbone(
            model.backbone, settings.image_size, total_view_count, device, dtype
        )
        return create_torch_extractor(backbone, model.preprocessing, device), model.preprocessing

    features = compute_cached_features(
        (settings.model, hash_weights(model.backbone)),
        create_extractor,
        [f"{key}_{view}" for key in images.keys for view in range(view_count)],
        load_pixels,
        image_cache,
        device,
    )
    return features.reshape(len(samples), view_count, -1)
