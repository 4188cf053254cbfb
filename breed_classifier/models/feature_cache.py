"""Extracting backbone features once, cached by model identifier and image hash."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import batched, islice

import numpy as np
import pandas as pd
import torch

from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.progress import track_progress
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.models.device import get_autocast_dtype
from breed_classifier.models.feature_extractor import ExtractFeatures, create_pretrained_extractor

# Proposes near-duplicates and audits labels, whichever model is being trained.
EMBEDDING_MODEL = "efficientnet_b0.ra_in1k"
EMBEDDING_IMAGE_SIZE = 160
_SHARD_SIZE = 512  # an interruption loses at most this many images' features


def compute_cached_features(
    model_key: tuple[object, ...],
    create_extractor: Callable[[], tuple[ExtractFeatures, PreprocessingConfig]],
    image_keys: Sequence[str],
    load_pixels: Callable[[int, PreprocessingConfig], np.ndarray],
    image_cache: ImageCache,
    device: torch.device,
) -> np.ndarray:
    """Return float16 `(len(image_keys), D)` features. `model_key` starts with the model's name."""
    cache = image_cache.open_row_cache(
        "features", *model_key, device.type, get_autocast_dtype(device)
    )
    indices = {key: index for index, key in enumerate(image_keys)}
    features = cache.read_rows(indices)

    if missing_keys := [key for key in indices if key not in features]:
        extract_features, preprocessing = create_extractor()
        batch_size = 32 if device.type == "cpu" else 128

        def load_batch(keys: tuple[str, ...]) -> np.ndarray:
            return np.stack([load_pixels(indices[key], preprocessing) for key in keys])

        progress = track_progress(
            map_in_threads(load_batch, batched(missing_keys, batch_size)),
            f"Features ({model_key[0]})",
            math.ceil(len(missing_keys) / batch_size),
            unit_scale=batch_size,
        )
        with closing(iter(progress)) as batches:
            for keys in batched(missing_keys, _SHARD_SIZE):
                parts = map(extract_features, islice(batches, _SHARD_SIZE // batch_size))
                values = np.concatenate(list(parts)).astype(np.float16)
                shard = dict(zip(keys, values, strict=True))
                cache.write_rows(shard)
                features |= shard
    return np.stack([features[key] for key in image_keys])


def compute_image_features(
    images: pd.DataFrame, name: str, image_size: int, image_cache: ImageCache, device: torch.device
) -> np.ndarray:
    """Return the features of whole `images` under the pretrained model `name`."""
    paths, hashes = images["path"].tolist(), images["hash"].tolist()

    def load_pixels(index: int, preprocessing: PreprocessingConfig) -> np.ndarray:
        min_size = preprocessing.min_decode_size
        return preprocessing.resize(
            image_cache.load_resized_image(paths[index], hashes[index], min_size)
        )

    return compute_cached_features(
        (name, image_size),
        lambda: create_pretrained_extractor(name, image_size, device),
        hashes,
        load_pixels,
        image_cache,
        device,
    )


def compute_embeddings(
    images: pd.DataFrame, image_cache: ImageCache, device: torch.device
) -> np.ndarray:
    return compute_image_features(
        images, EMBEDDING_MODEL, EMBEDDING_IMAGE_SIZE, image_cache, device
    )
