"""Stage 3: write each training image and its augmented copies to the cache, once."""

import logging
import os
import re
import shutil
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from breed_classifier.common.atomic_io import (
    OUTPUT_MARKER,
    remove_file,
    remove_partial_files,
    write_bytes_atomically,
)
from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.csv_output import write_csv
from breed_classifier.common.errors import UserError
from breed_classifier.common.hashing import compute_cache_key, derive_seed, sanitize_filename
from breed_classifier.common.progress import track_progress
from breed_classifier.config.settings import Settings
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.imaging.decoding import DECODER_VERSION, decode_image
from breed_classifier.imaging.encoding import encode_jpeg
from breed_classifier.imaging.preprocessing import PreprocessingConfig

logger = logging.getLogger(__name__)

INDEX_FILENAME = "augmented_metadata.csv"
_CACHE_VERSION = 2  # increment when a change to this module or to `transforms` alters the files
_VIEW_FILENAME = re.compile(r"[0-9a-f]{24}_\d+\.jpg")


@dataclass(frozen=True)
class AugmentedImages:
    """Stage 3's files. View 0 of an image is the image itself; the others are augmented.

    With online augmentation there is only view 0, at a size that leaves room for cropping.
    """

    stems: list[str]  # per training image: its files' path without `_<view>.jpg`
    seeds: list[int]  # per training image, for online augmentation
    view_count: int
    image_size: int

    @property
    def keys(self) -> list[str]:
        """Per training image, a hash of its content and of the settings."""
        return [os.path.basename(stem) for stem in self.stems]

    def select_images(self, image_indices: Iterable[int]) -> "AugmentedImages":
        indices = list(image_indices)
        stems, seeds = [self.stems[i] for i in indices], [self.seeds[i] for i in indices]
        return replace(self, stems=stems, seeds=seeds)

    def get_path(self, image_index: int, view_index: int) -> str:
        return f"{self.stems[image_index]}_{view_index}.jpg"

    def read_view(self, image_index: int, view_index: int) -> np.ndarray:
        path = self.get_path(image_index, view_index)
        try:
            return np.asarray(decode_image(path).image)
        except UserError as error:
            raise UserError(
                f"the augmented image {path} cannot be read ({error}). "
                "Add --resume --force-augment to rebuild it."
            ) from error


def get_augmented_directory(image_cache: ImageCache) -> Path:
    directory = image_cache.cache / "augmented"
    if (directory / INDEX_FILENAME).exists() and not (directory / OUTPUT_MARKER).exists():
        raise UserError(
            f"another program wrote {directory}. Move it away, or choose another --cache."
        )
    return image_cache.get_directory("augmented")


def write_augmented_images(
    samples: pd.DataFrame, settings: Settings, image_cache: ImageCache, force: bool = False
) -> AugmentedImages:
    """Write the files that are missing, or all of them if `force`, and delete stale ones."""
    directory = get_augmented_directory(image_cache)
    paths, hashes, labels = (samples[column].tolist() for column in ("path", "hash", "breed"))
    renderer = _ViewRenderer(settings, image_cache)
    class_directories = {label: directory / sanitize_filename(label) for label in set(labels)}
    images = AugmentedImages(
        stems=[
            str(class_directories[label] / renderer.compute_key(image_hash))
            for image_hash, label in zip(hashes, labels, strict=True)
        ],
        seeds=[derive_seed(settings.seed, image_hash) for image_hash in hashes],
        view_count=1 + settings.get_augmentation_count(len(samples)),
        image_size=renderer.output_size,
    )
    existing = _remove_stale_images(
        directory, set() if force else set(images.stems), images.view_count
    )
    unique_indices = {stem: index for index, stem in enumerate(images.stems)}  # identical files
    missing_views = {
        index: views
        for stem, index in unique_indices.items()
        if (views := [view for view in range(images.view_count) if (stem, view) not in existing])
    }
    missing_count = sum(map(len, missing_views.values()))
    _check_disk_space(directory, missing_count * (images.image_size**2 // 2 + 4096))
    for class_directory in class_directories.values():
        class_directory.mkdir(exist_ok=True)

    def write_views(index: int) -> None:
        contents = renderer.render_views(paths[index], hashes[index], missing_views[index])
        for view, content in zip(missing_views[index], contents, strict=True):
            write_bytes_atomically(Path(images.get_path(index, view)), content, durable=False)

    results = map_in_threads(write_views, missing_views)
    list(track_progress(results, "Augmenting", len(missing_views)))
    rows = (
        (images.get_path(index, view)[len(str(directory)) + 1 :], labels[index], paths[index], view)
        for index in range(len(paths))
        for view in range(images.view_count)
    )
    write_csv(directory / INDEX_FILENAME, ["path", "breed", "original", "view"], rows)
    summary = (
        f"{images.view_count} views of each photo" if images.view_count > 1 else "Resized photos"
    )
    if settings.uses_online_augmentation:
        summary = "Resized photos, to be augmented on the device"
    logger.info(f"  {summary}: {missing_count:,} written, {len(existing):,} reused.")
    return images


class _ViewRenderer:
    """Encodes views as JPEG. Each depends only on the settings, the image and the view index."""

    def __init__(self, settings: Settings, image_cache: ImageCache) -> None:
        self.settings, self.image_cache = settings, image_cache
        self.preprocessing = PreprocessingConfig(
            settings.image_size,
            settings.center_crop,
            settings.interpolation,
            patches=settings.patches,
        )
        # Neither augmentation antialiases, so its source is already near the final size.
        self.source_size = settings.image_size * 8 // 7
        self.is_online = settings.uses_online_augmentation
        self.output_size = self.source_size if self.is_online else settings.image_size
        self.thread_state = threading.local()  # each pipeline has its own random generator

    def compute_key(self, image_hash: str) -> str:
        settings = self.settings
        values = (settings.seed, settings.augmentation, settings.min_crop_area, self.is_online)
        return compute_cache_key(
            image_hash, _CACHE_VERSION, DECODER_VERSION, self.preprocessing, values
        )

    def render_views(self, path: str, image_hash: str, view_indices: list[int]) -> list[bytes]:
        min_size = self.preprocessing.min_decode_size
        image = self.image_cache.load_resized_image(path, image_hash, min_size)
        if self.settings.patches:
            source = np.asarray(image)
        else:
            source = replace(self.preprocessing, size=self.source_size, crop=1.0).resize(image)
        if self.is_online:
            return [encode_jpeg(Image.fromarray(source), 97)]
        views = [
            self.preprocessing.resize(image)
            if view == 0 and not self.settings.patches
            else self._augment_source(source, derive_seed(self.settings.seed, image_hash, view))
            for view in view_indices
        ]
        return [encode_jpeg(Image.fromarray(pixels), 90) for pixels in views]

    def _augment_source(self, source: np.ndarray, seed: int) -> np.ndarray:
        from breed_classifier.data.transforms import create_augmentation  # slow to import

        if not hasattr(self.thread_state, "pipeline"):
            self.thread_state.pipeline = create_augmentation(self.settings)
        if self.settings.patches:  # a random square at full resolution
            size = min(self.source_size, *source.shape[:2])
            top, left = np.random.default_rng(seed).integers(np.array(source.shape[:2]) - size + 1)
            source = source[top : top + size, left : left + size]
        self.thread_state.pipeline.set_random_seed(seed)
        return self.thread_state.pipeline(image=source)["image"]


def _check_disk_space(directory: Path, required_bytes: int) -> None:
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise UserError(
            f"the augmented images need about {required_bytes / 1e6:,.1f} MB, but {directory} has "
            f"{free_bytes / 1e6:,.1f} MB free. Free some space, or choose another --cache."
        )


def _remove_stale_images(directory: Path, stems: set[str], view_count: int) -> set[tuple[str, int]]:
    """Delete the generated files that are not needed. Return the `(stem, view)` of the others."""
    existing = set()
    for class_directory in filter(Path.is_dir, directory.iterdir()):
        remove_partial_files(class_directory)
        for entry in os.scandir(class_directory):
            if _VIEW_FILENAME.fullmatch(entry.name):
                stem, _, view = entry.path.removesuffix(".jpg").rpartition("_")
                if stem in stems and int(view) < view_count and entry.stat().st_size:
                    existing.add((stem, int(view)))
                else:
                    remove_file(Path(entry.path))
    return existing
