"""What the near-duplicate search compares: a color histogram, and keypoints."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from breed_classifier.common.row_cache import RowCache
from breed_classifier.data.image_cache import ImageCache

DESCRIPTOR_VERSION = "color-histogram-1/orb-500"  # part of cache keys
MIN_INLIERS = 30

_MAX_HAMMING_DISTANCE = 64
_THUMBNAIL_SIDE = 48
_DISC_RADIUS = 0.85  # of half the side: a rotation by any angle keeps the disc inside the image
_RING_BINS, _LUMINANCE_BINS, _CHROMA_BINS = 3, 6, 7
_RADII = np.hypot(*np.mgrid[-1 : 1 : _THUMBNAIL_SIDE * 1j, -1 : 1 : _THUMBNAIL_SIDE * 1j])
_IS_IN_DISC = _RADII < _DISC_RADIUS


@dataclass(frozen=True)
class KeypointFeatures:
    points: np.ndarray  # (N, 2)
    descriptors: np.ndarray | None  # (N, 32) ORB descriptors; None if there is no keypoint
    thumbnail: np.ndarray  # (32, 32) gray levels


def _compute_bin_weights(values: np.ndarray, low: float, high: float, count: int) -> np.ndarray:
    """Return (count, N) weights that divide each value between its two nearest bins."""
    positions = np.clip((values - low) / (high - low), 0, 1) * (count - 1)
    return np.maximum(0, 1 - np.abs(positions - np.arange(count, dtype=np.float32)[:, None]))


_RING_WEIGHTS = _compute_bin_weights(_RADII[_IS_IN_DISC].astype("f"), 0.15, 0.8, _RING_BINS)


def open_histogram_cache(image_cache: ImageCache) -> RowCache:
    """Return the results of `compute_color_histogram`, by image hash."""
    return image_cache.open_row_cache("histograms", DESCRIPTOR_VERSION)


def compute_color_histogram(image: Image.Image) -> np.ndarray:
    """Return a descriptor that changes little under rotation, flips, shear and brightness.

    It is the square root of a joint histogram over the central disc: distance from the center,
    standardized luminance, and two color differences divided by luminance.
    """
    thumbnail = image.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BOX)
    red, green, blue = np.asarray(thumbnail, np.float32)[_IS_IN_DISC].T
    luminance = (red + green + blue) / 3
    chroma = np.stack([red - green, green - blue]) / (luminance + 20)  # 20 damps noise in shadows
    red_weights, blue_weights = (
        _compute_bin_weights(values, -0.7, 0.7, _CHROMA_BINS)
        for values in np.sign(chroma) * np.sqrt(np.abs(chroma))
    )
    standardized = (luminance - luminance.mean()) / (luminance.std() + 1)
    luminance_weights = _compute_bin_weights(standardized, -2, 2, _LUMINANCE_BINS)
    rows = (_RING_WEIGHTS[:, None] * luminance_weights).reshape(-1, len(luminance))
    columns = (red_weights[:, None] * blue_weights).reshape(-1, len(luminance))
    # `einsum` avoids BLAS, whose own threads would compete with the caller's.
    return np.sqrt(np.einsum("ip,jp->ij", rows, columns)).astype(np.float16).ravel()


def extract_keypoints(image: Image.Image, is_mirrored: bool) -> KeypointFeatures:
    gray = np.asarray(image.convert("L"))
    gray = cv2.flip(gray, 1) if is_mirrored else gray
    scale = 320 / max(gray.shape)
    size = [max(8, round(side * scale)) for side in gray.shape[::-1]]
    gray = cv2.resize(gray, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    keypoints, descriptors = cv2.ORB.create(500).detectAndCompute(gray, None)
    points = np.asarray(cv2.KeyPoint.convert(keypoints), np.float32)
    thumbnail = cv2.resize(gray, (32, 32), interpolation=cv2.INTER_AREA)
    return KeypointFeatures(points, descriptors, thumbnail)


def match_descriptors(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices into `first` and `second` of mutual nearest ORB descriptors.

    OpenCV's cross-check gives the same matches, but takes over twice as long.
    """
    distances = np.zeros((len(first), len(second)), np.uint16)
    first_words, second_words = (array.view(np.uint64).T.copy() for array in (first, second))
    for first_word, second_word in zip(first_words, second_words, strict=True):
        distances += np.bitwise_count(first_word[:, None] ^ second_word)
    rows, nearest = np.arange(len(first)), distances.argmin(1)
    is_mutual = distances.argmin(0)[nearest] == rows
    is_match = is_mutual & (distances[rows, nearest] < _MAX_HAMMING_DISTANCE)
    return rows[is_match], nearest[is_match]


def count_ransac_inliers(first: KeypointFeatures, second: KeypointFeatures) -> int:
    """Count the keypoint matches that fit one affine transform, or 0 below `MIN_INLIERS`."""
    if first.descriptors is not None and second.descriptors is not None:
        matched, matches = match_descriptors(first.descriptors, second.descriptors)
        if len(matched) >= MIN_INLIERS:
            _, inliers = cv2.estimateAffine2D(
                first.points[matched],
                second.points[matches],
                ransacReprojThreshold=3,
                maxIters=500,
            )
            if inliers is not None and inliers.sum() >= MIN_INLIERS:
                return int(inliers.sum())
    # A featureless image has no keypoints, but its copy has the same thumbnail.
    difference = first.thumbnail.astype(np.float32) - second.thumbnail
    is_equal = abs(difference).mean() < 3 and difference.std() < 0.1 * first.thumbnail.std()
    return MIN_INLIERS if is_equal else 0
