"""Near-duplicate search: embeddings and color histograms propose pairs, keypoints verify them.

Embeddings alone would join different images that look alike, and they miss rotated copies. A
perceptual hash misses crops and other frames of one scene.
"""

import errno
import tempfile
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from PIL import Image

from breed_classifier.common.array_cache import read_arrays, write_arrays
from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.hashing import compute_cache_key
from breed_classifier.common.progress import track_progress
from breed_classifier.data.descriptors import (
    DESCRIPTOR_VERSION,
    MIN_INLIERS,
    compute_color_histogram,
    open_histogram_cache,
)
from breed_classifier.data.graph import (
    Pair,
    find_connected_components,
    find_equal_pairs,
)
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.data.neighbors import find_nearest_neighbors, normalize_features
from breed_classifier.data.pair_verification import PairVerifier
from breed_classifier.imaging.decoding import DECODER_VERSION

EmbeddingFunction = Callable[[pd.DataFrame], np.ndarray]  # images to (N, D) features

SEARCH_VERSION = 3  # part of the cache key
EMBEDDING_NEIGHBOR_COUNT = 5
MIN_EMBEDDING_COSINE = 0.53
COLOR_NEIGHBOR_COUNT = 3
MIN_COLOR_COSINE = 0.55


def find_near_duplicates(
    images: pd.DataFrame,
    image_cache: ImageCache,
    get_embeddings: EmbeddingFunction,
    device: torch.device,
    new: int | None = None,
) -> tuple[np.ndarray, dict[Pair, int]]:
    """Return a component index for each image, and the inlier count of each verified pair.

    With `new`, only pairs that include one of the first `new` images are verified.
    """
    hashes, embeddings = images["hash"].tolist(), get_embeddings(images)
    key = compute_cache_key(
        (SEARCH_VERSION, DECODER_VERSION, DESCRIPTOR_VERSION, MIN_INLIERS),
        (EMBEDDING_NEIGHBOR_COUNT, MIN_EMBEDDING_COSINE, COLOR_NEIGHBOR_COUNT, MIN_COLOR_COSINE),
        (embeddings.shape, embeddings[0].tobytes()),  # identifies the embedding model
        (hashes, images["breed"].tolist(), new),
    )
    path = image_cache.get_directory("copies") / f"{key}.npz"  # training follows `--check-data`
    if saved := read_arrays(path):
        verified = {(first, second): count for first, second, count in saved["pairs"].tolist()}
    else:
        verified = search_near_duplicates(images, embeddings, image_cache, device, new)
        rows = [(*pair, count) for pair, count in verified.items()]
        write_arrays(path, {"pairs": rows}, durable=False)
    return find_connected_components(len(images), [*find_equal_pairs(hashes), *verified]), verified


def search_near_duplicates(
    images: pd.DataFrame,
    embeddings: np.ndarray,
    image_cache: ImageCache,
    device: torch.device,
    new: int | None = None,
) -> dict[Pair, int]:
    """The search behind `find_near_duplicates`. It reuses cached histograms and inlier counts."""
    paths, hashes = images["path"].tolist(), images["hash"].tolist()

    def load_image(index: int) -> Image.Image:
        return image_cache.load_resized_image(paths[index], hashes[index])

    features, labels = normalize_features(embeddings, device), images["breed"].tolist()
    histograms = _load_histograms(load_image, hashes, image_cache, device)
    directory = image_cache.get_directory("inliers")
    try:
        with tempfile.TemporaryFile(dir=directory) as keypoint_file:
            verifier = PairVerifier(load_image, hashes, image_cache, keypoint_file)
            return _find_verified_pairs(features, histograms, labels, verifier, new)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # a temporary file has no name for the message
            raise OSError(f"cannot write to {directory}: {error.strerror}") from error
        raise


def _find_verified_pairs(
    features: torch.Tensor,
    histograms: torch.Tensor,
    labels: list[str],
    verifier: PairVerifier,
    new: int | None,
) -> dict[Pair, int]:
    """Propose and verify pairs, until no new pair is proposed."""
    image_count, identical_pairs = len(labels), find_equal_pairs(verifier.hashes)
    verified: dict[Pair, int] = {}
    tested: set[Pair] = set()
    components = find_connected_components(image_count, identical_pairs)
    queries = np.arange(image_count)
    while len(queries):
        tested_count = len(tested)
        # Color proposals are mostly correct, and make many embedding proposals redundant.
        for proposed in (
            _propose_by_color(histograms, queries, components, labels),
            _propose_by_embedding(features, queries, components),
        ):
            pairs = {
                (first, second)
                for first, second in proposed - tested
                if components[first] != components[second] and (new is None or first < new)
            }
            tested |= pairs
            verified |= verifier.verify_pairs(pairs)
            components = find_connected_components(image_count, [*identical_pairs, *verified])
        if len(tested) == tested_count:
            break
        # An image's own copies may fill its neighbor list, so it is queried again without them.
        component_sizes = np.bincount(components)[components]
        queries = np.flatnonzero(component_sizes >= EMBEDDING_NEIGHBOR_COUNT - 1)
    return verified


def _load_histograms(
    load_image: Callable[[int], Image.Image],
    hashes: list[str],
    image_cache: ImageCache,
    device: torch.device,
) -> torch.Tensor:
    """Stage 1 has cached the histograms, except those of an earlier run's images."""
    cache = open_histogram_cache(image_cache)
    histograms = cache.read_rows(hashes)
    missing = {key: index for index, key in enumerate(hashes) if key not in histograms}
    results = map_in_threads(lambda i: compute_color_histogram(load_image(i)), missing.values())
    progress = track_progress(results, "Color histograms", len(missing))
    computed = dict(zip(missing, progress, strict=True))
    cache.write_rows(computed)
    histograms |= computed
    return normalize_features(np.stack([histograms[key] for key in hashes]), device)


def _propose_by_color(
    histograms: torch.Tensor, queries: np.ndarray, components: np.ndarray, labels: list[str]
) -> set[Pair]:
    """Across classes, equal colors are mostly posters of one template, which keypoints accept."""
    pairs = _propose_pairs(histograms, queries, components, COLOR_NEIGHBOR_COUNT, MIN_COLOR_COSINE)
    return {(i, j) for i, j in pairs if len({labels[i], labels[j]} - {""}) < 2}


def _propose_by_embedding(
    features: torch.Tensor, queries: np.ndarray, components: np.ndarray
) -> set[Pair]:
    return _propose_pairs(
        features, queries, components, EMBEDDING_NEIGHBOR_COUNT, MIN_EMBEDDING_COSINE
    )


def _propose_pairs(
    features: torch.Tensor,
    queries: np.ndarray,
    components: np.ndarray,
    neighbor_count: int,
    min_cosine: float,
) -> set[Pair]:
    cosines, neighbors = find_nearest_neighbors(features, queries, components, neighbor_count)
    rows, ranks = np.nonzero(cosines > min_cosine)
    pairs = np.sort(np.stack([queries[rows], neighbors[rows, ranks]], axis=1))
    return {(first, second) for first, second in pairs.tolist()}
