"""Loaders that turn `BatchSpec`s into input tensors on the training device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch

from breed_classifier.common.concurrency import WORKER_COUNT, map_in_threads
from breed_classifier.config.settings import Settings
from breed_classifier.data.offline_augmentation import AugmentedImages
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.models.device import copy_to_device
from breed_classifier.training.sampler import BatchSpec


class BatchLoader(Protocol):
    def iterate_inputs(self, specs: Sequence[BatchSpec]) -> Iterator[torch.Tensor]:
        """Yield `Batch.inputs` for each of `specs`."""


def get_view_count(images: AugmentedImages, settings: Settings, epoch_count: int) -> int:
    """Return the distinct views per image. Online augmentation has a new one for each epoch."""
    return epoch_count if settings.uses_online_augmentation else images.view_count


def upload_per_batch(
    arrays: Sequence[np.ndarray], device: torch.device
) -> tuple[torch.Tensor, ...]:
    """Copy a whole epoch's small per-batch `arrays` to `device` in one transfer."""
    combined = copy_to_device(torch.from_numpy(np.concatenate(arrays)), device)
    return combined.split([len(array) for array in arrays])


@dataclass(frozen=True)
class CachedFeatureLoader:
    """Backbone features for the frozen phase."""

    features: np.ndarray  # (images, views, D)
    device: torch.device

    def iterate_inputs(self, specs: Sequence[BatchSpec]) -> Iterator[torch.Tensor]:
        for spec in specs:
            features = torch.from_numpy(self.features[spec.sample_indices, spec.view_indices])
            yield copy_to_device(features, self.device).float()


@dataclass(frozen=True)
class DiskLoader:
    """Decodes stage 3's files on every step. For a CPU, where the step takes far longer."""

    images: AugmentedImages
    preprocessing: PreprocessingConfig

    def iterate_inputs(self, specs: Sequence[BatchSpec]) -> Iterator[torch.Tensor]:
        # With few cores, a loader thread would preempt the step's own threads.
        if WORKER_COUNT <= 4:
            return map(self._load_inputs, specs)
        return map_in_threads(self._load_inputs, specs, 2)

    def _load_inputs(self, spec: BatchSpec) -> torch.Tensor:
        views = map(self.images.read_view, spec.sample_indices, spec.view_indices)
        pixels = np.stack([cv2.resize(view, (spec.image_size,) * 2) for view in views])
        return torch.from_numpy(self.preprocessing.normalize(pixels))
