"""Measure how many rotated copies cross the split, with and without the color descriptor.

Usage: python benchmarks/near_duplicates.py CLASS_DIRECTORIES WORK_DIRECTORY [SOURCE_COUNT]

Each source image is written in three versions under random names, as a Roboflow export would
augment it: flips, rotation within ±45°, shear within ±10° and brightness within ±25%.
"""

import shutil
import sys
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageEnhance, ImageOps

from breed_classifier.config.settings import Settings
from breed_classifier.data import near_duplicates
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.data.metadata import discover_images
from breed_classifier.data.split import split_images
from breed_classifier.data.validation import validate_images
from breed_classifier.imaging.decoding import decode_image
from breed_classifier.models.feature_cache import compute_embeddings

VERSION_COUNT = 3
SPLIT_SEED_COUNT = 10


def augment_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = 400
    image = image.resize((side, side))
    for flip in (ImageOps.mirror, ImageOps.flip):
        image = flip(image) if rng.random() < 0.5 else image
    image = image.rotate(rng.uniform(-45, 45), Image.Resampling.BILINEAR)
    x_shear, y_shear = np.tan(np.radians(rng.uniform(-10, 10, 2)))
    matrix = (1, x_shear, -x_shear * side / 2, y_shear, 1, -y_shear * side / 2)
    image = image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return ImageEnhance.Brightness(image).enhance(rng.uniform(0.75, 1.25))


def write_export(data: Path, directory: Path, source_count: int, seed: int = 1) -> dict[str, str]:
    """Write the augmented versions. Return the source path of each written path."""
    rng, sources = np.random.default_rng(seed), {}
    images = discover_images([data]).query("breed != ''").sort_values("path")
    for row in images.sample(source_count, random_state=seed).itertuples():
        (directory / row.breed).mkdir(parents=True, exist_ok=True)
        for _ in range(VERSION_COUNT):
            path = directory / row.breed / f"{rng.bytes(8).hex()}.jpg"
            augment_image(decode_image(row.path).image, rng).save(path, quality=85)
            sources[str(path)] = row.path
    return sources


def compute_leak_rate(images: pd.DataFrame, groups: np.ndarray) -> float:
    """The fraction of validation images with a version in training, averaged over split seeds."""
    labels, hashes, rates = images["breed"].tolist(), images["hash"].tolist(), []
    for seed in range(SPLIT_SEED_COUNT):
        splits = np.array(
            split_images(labels, groups.tolist(), hashes, [""] * len(images), Settings(seed=seed))
        )
        origins = images["origin"]
        rates.append(origins[splits == "val"].isin(origins[splits == "train"]).mean())
    return float(np.mean(rates))


def count_mixed_groups(images: pd.DataFrame, groups: np.ndarray) -> int:
    """Count the groups with several sources: false groups, or copies among the sources."""
    origins = defaultdict(set)
    for group, origin in zip(groups, images["origin"], strict=True):
        origins[group].add(origin)
    return sum(len(members) > 1 for members in origins.values())


def main() -> None:
    torch.set_num_threads(1)  # idle threads spin, which would count as CPU time
    data, work_directory = (Path(argument).resolve() for argument in sys.argv[1:3])
    sources = write_export(data, work_directory / "export", int((sys.argv[3:] or [400])[0]))
    cache, device = ImageCache(work_directory / "cache"), torch.device("cpu")
    start_time = time.process_time()
    images, _ = validate_images(discover_images([work_directory / "export"]), cache)
    print(f"decoding and histograms: {time.process_time() - start_time:.1f} CPU seconds")
    images["origin"] = images["path"].map(sources)
    start_time = time.process_time()
    embeddings = compute_embeddings(images, cache, device)
    print(f"embeddings: {time.process_time() - start_time:.1f} CPU seconds")
    embeddings_only = mock.patch.multiple(
        near_duplicates, _load_histograms=mock.Mock(), _propose_by_color=lambda *_: set()
    )
    for name, context in (("embeddings only", embeddings_only), ("with color", nullcontext())):
        shutil.rmtree(cache.get_directory("inliers"))  # each search verifies its own pairs
        start_time = time.process_time()
        with context:
            pairs = near_duplicates.search_near_duplicates(images, embeddings, cache, device)
        seconds = time.process_time() - start_time
        groups = near_duplicates.find_connected_components(len(images), pairs)
        print(
            f"{name}: {compute_leak_rate(images, groups):.1%} leaked, "
            f"{count_mixed_groups(images, groups)} mixed groups, {seconds:.1f} CPU seconds"
        )


if __name__ == "__main__":
    main()
