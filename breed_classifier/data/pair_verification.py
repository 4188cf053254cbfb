"""Verifying proposed pairs of near-duplicates by keypoints, each pair once per cache directory."""

import pickle
import threading
from collections.abc import Callable
from itertools import batched, chain
from typing import IO

from PIL import Image

from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.progress import track_progress
from breed_classifier.data.descriptors import (
    DESCRIPTOR_VERSION,
    MIN_INLIERS,
    KeypointFeatures,
    count_ransac_inliers,
    extract_keypoints,
)
from breed_classifier.data.graph import Pair
from breed_classifier.data.image_cache import ImageCache

_PAIRS_PER_TASK = 16  # one pair takes little longer than scheduling it


class PairVerifier:
    """A `Pair` holds indices into `hashes`, which `load_image` also takes.

    Keypoints take up to 22 kB an image, so they are kept in `keypoint_file`, a temporary file.
    """

    def __init__(
        self,
        load_image: Callable[[int], Image.Image],
        hashes: list[str],
        image_cache: ImageCache,
        keypoint_file: IO[bytes],
    ) -> None:
        self.load_image, self.hashes = load_image, hashes
        self.cache = image_cache.open_row_cache("inliers", DESCRIPTOR_VERSION, MIN_INLIERS)
        self.inlier_counts = {key: int(count) for key, count in self.cache.read_rows().items()}
        self.keypoint_file, self.file_lock = keypoint_file, threading.Lock()
        self.offsets: dict[tuple[int, bool], int] = {}  # by image index and is_mirrored

    def verify_pairs(self, pairs: set[Pair]) -> dict[Pair, int]:
        """Return the inlier count of each of `pairs` that is a near-duplicate."""
        keys, missing = {}, {}
        for pair in sorted(pairs):
            first, second = sorted(pair, key=self.hashes.__getitem__)  # the count is not symmetric
            keys[pair] = key = self.hashes[first] + self.hashes[second]
            if key not in self.inlier_counts:
                missing[key] = (first, second)
        self._store_keypoints(list(missing.values()))
        batches = map_in_threads(
            lambda batch: list(map(self._count_inliers, batch)),
            batched(missing.values(), _PAIRS_PER_TASK),
        )
        counts = track_progress(
            chain.from_iterable(batches), "Confirming copies", len(missing), "pair"
        )
        computed = dict(zip(missing, counts, strict=True))
        self.cache.write_rows(computed)
        self.inlier_counts |= computed
        return {pair: count for pair, key in keys.items() if (count := self.inlier_counts[key])}

    def _store_keypoints(self, pairs: list[Pair]) -> None:
        """Extract the missing keypoints of each image, and of each second image's mirror image."""
        required = {(index, False) for pair in pairs for index in pair}
        missing = (required | {(second, True) for _, second in pairs}) - self.offsets.keys()

        def extract_missing(index: int) -> dict[tuple[int, bool], KeypointFeatures]:
            image = self.load_image(index)
            keys = missing & {(index, False), (index, True)}
            return {key: extract_keypoints(image, is_mirrored=key[1]) for key in keys}

        indices = sorted({index for index, _ in missing})
        results = map_in_threads(extract_missing, indices)
        for result in track_progress(results, "Keypoints", len(indices)):
            for key, keypoints in result.items():
                self.offsets[key] = self.keypoint_file.seek(0, 2)
                pickle.dump(keypoints, self.keypoint_file)

    def _read_keypoints(self, index: int, is_mirrored: bool) -> KeypointFeatures:
        with self.file_lock:
            self.keypoint_file.seek(self.offsets[index, is_mirrored])
            return pickle.load(self.keypoint_file)

    def _count_inliers(self, pair: Pair) -> int:
        first = self._read_keypoints(pair[0], False)
        count = count_ransac_inliers(first, self._read_keypoints(pair[1], False))
        return count or count_ransac_inliers(first, self._read_keypoints(pair[1], True))
