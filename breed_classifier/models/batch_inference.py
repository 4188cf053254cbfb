"""Running a model over a table of images, with the preprocessing that prediction uses."""

import math
from collections.abc import Iterable, Iterator
from itertools import batched

import numpy as np
import pandas as pd
import torch
from torch import nn

from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.progress import track_progress
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.models.device import (
    copy_to_device,
    create_autocast,
    get_inference_batch_size,
)
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.models.normalization import normalize_pixels
from breed_classifier.models.onnx_backbone import select_inference_backbone


def iterate_crop_batches(
    images: pd.DataFrame,
    preprocessing: PreprocessingConfig,
    image_cache: ImageCache,
    device: torch.device,
    patches: int = 0,
) -> Iterator[torch.Tensor]:
    """Yield uint8 `(images * crops, H, W, 3)` batches on `device`, in the order of `images`."""
    crop_count = patches or preprocessing.patches or 1
    batch_size = max(1, get_inference_batch_size(device, preprocessing.size) // crop_count)

    def load_batch(rows: tuple[tuple[str, str], ...]) -> torch.Tensor:
        crops = [image_cache.extract_crops(*row, preprocessing, patches) for row in rows]
        return torch.from_numpy(np.concatenate(crops))

    rows = zip(images["path"], images["hash"], strict=True)
    batches = map_in_threads(load_batch, batched(rows, batch_size))
    batch_count = math.ceil(len(images) / batch_size)
    for batch in track_progress(batches, "Scoring", batch_count, unit_scale=batch_size):
        yield copy_to_device(batch, device)


@torch.no_grad()
def compute_features(
    backbone: nn.Module,
    batches: Iterable[torch.Tensor],
    preprocessing: PreprocessingConfig,
    dtype: torch.dtype = torch.float32,
) -> torch.Tensor:
    """Return float32 `(crops, D)` features of uint8 `batches`, on their device."""
    parts = []
    for batch in batches:
        with create_autocast(batch.device, dtype):
            parts.append(backbone(normalize_pixels(batch, preprocessing)).float())
    return torch.cat(parts)


@torch.no_grad()
def compute_logits_and_features(
    model: ImageClassifier,
    images: pd.DataFrame,
    image_cache: ImageCache,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    patches: int = 0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return logits `(images, crops, classes)` and features `(images, crops, D)` on the CPU."""
    preprocessing = model.to(device).eval().preprocessing
    crop_count = len(images) * (patches or preprocessing.patches or 1)
    backbone = select_inference_backbone(
        model.backbone, preprocessing.size, crop_count, device, dtype
    )
    batches = iterate_crop_batches(images, preprocessing, image_cache, device, patches)
    features = compute_features(backbone, batches, preprocessing, dtype)
    features = features.unflatten(0, (len(images), -1))
    return model.classify_features(features).cpu(), features.cpu()
