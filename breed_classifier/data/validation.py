"""Stage 1: decode every image, and identify it by the hash of its content."""

import logging
import os
from collections import Counter

import pandas as pd

from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.errors import UserError
from breed_classifier.common.hashing import HASH_LENGTH, hash_file
from breed_classifier.common.messages import format_truncated_list
from breed_classifier.common.progress import track_progress
from breed_classifier.data.descriptors import compute_color_histogram, open_histogram_cache
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.data.layouts.values import MAX_IMAGES
from breed_classifier.imaging.file_formats import MAX_FILE_BYTES, ImageDecodeError

logger = logging.getLogger(__name__)

MAX_CLASSES = 2000


def hash_image_file(path: str) -> str:
    """Return an image's identity, or "" if the file is absent, unreadable or over the limit."""
    try:
        return hash_file(path)[:HASH_LENGTH] if os.path.getsize(path) <= MAX_FILE_BYTES else ""
    except OSError:
        return ""


def validate_images(
    discovered: pd.DataFrame, image_cache: ImageCache
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split the result of `discover_images` into images with a `hash` and files with a `reason`.

    The images are ordered by hash, so that no result depends on file names or row order.
    """
    labels = discovered.loc[discovered["reason"] == "", "breed"]
    for count, limit, unit in (
        (len(labels), MAX_IMAGES, "photos"),
        (labels.nunique(), MAX_CLASSES, "classes"),
    ):
        if count > limit:
            raise UserError(f"{count:,} {unit} is over the limit of {limit:,}")

    # The near-duplicate search needs each image's histogram, and a cached one proves that the
    # same content has been decoded before.
    cache = open_histogram_cache(image_cache)
    cached_hashes, histograms = cache.read_rows().keys() - {""}, {}

    def validate_file(row: tuple[str, str]) -> tuple[str, str]:
        path, reason = row
        if reason:
            return "", reason
        image_hash = hash_image_file(path)
        if image_hash not in cached_hashes:
            try:
                image = image_cache.load_resized_image(path, image_hash)
            except ImageDecodeError as error:
                return "", str(error)
            histograms[image_hash] = compute_color_histogram(image)
        return image_hash, ""

    rows = zip(discovered["path"], discovered["reason"], strict=True)
    results = track_progress(map_in_threads(validate_file, rows), "Checking", len(discovered))
    hashes, reasons = zip(*results, strict=True)
    cache.write_rows(histograms)
    table = discovered.assign(hash=hashes, reason=reasons)
    skipped_files = table.loc[table["reason"] != "", ["path", "breed", "reason"]]
    images = table[table["reason"] == ""].drop(columns="reason")
    logger.info(f"  {len(images):,} usable photos in {images['breed'].nunique()} classes.")
    categories = skipped_files["reason"].str.split(r" \(").str[0]
    for category, count in Counter(categories).most_common():
        names = [os.path.basename(path) for path in skipped_files["path"][categories == category]]
        logger.info(f"  Left out {count}, {category}: {format_truncated_list(names, 3)}")
    if images.empty:
        first = skipped_files.iloc[0]
        raise UserError(
            f"none of the photos can be read; the first is {first['path']}: {first['reason']}"
        )
    return images.sort_values(["hash", "path"], ignore_index=True), skipped_files
