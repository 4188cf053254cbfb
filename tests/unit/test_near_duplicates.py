import cv2
import numpy as np
import pytest
import torch
from helpers import write_class_directories
from PIL import Image, ImageOps

from breed_classifier.common.row_cache import RowCache
from breed_classifier.data import near_duplicates, neighbors, pair_verification
from breed_classifier.data.descriptors import MIN_INLIERS, match_descriptors
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.data.metadata import discover_images
from breed_classifier.data.validation import validate_images
from breed_classifier.imaging.synthetic import generate_image

CPU = torch.device("cpu")


def test_descriptor_matches_equal_opencv_cross_check():
    rng = np.random.default_rng(0)
    first = rng.integers(0, 256, (200, 32), np.uint8)
    noise = np.packbits(rng.random((150, 256)) < rng.uniform(0, 0.35, (150, 1)), axis=1)
    second = np.vstack([first[rng.integers(0, 200, 150)] ^ noise, ~first[:5]])
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first, second)
    expected = [(match.queryIdx, match.trainIdx) for match in matches if match.distance < 64]
    assert len(expected) > 50
    assert list(zip(*match_descriptors(first, second), strict=True)) == expected


def test_cluster_search_finds_copies_and_skips_the_own_component(monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 64)).repeat(3, 0) + 0.4 * rng.normal(size=(3000, 64))
    features, indices = neighbors.normalize_features(rows, CPU), np.arange(3000)
    components = indices - (indices % 3 == 1)  # the first two of each three copies are joined
    queries = indices[::3]
    exact_cosines, _ = neighbors.find_nearest_neighbors(features, queries, components, 3)
    monkeypatch.setattr(neighbors, "MAX_EXACT_COMPARISONS", 0)
    cosines, nearest = neighbors.find_nearest_neighbors(features, queries, components, 3)
    assert nearest[:, 0].tolist() == (queries + 2).tolist()
    np.testing.assert_allclose(cosines[:, 0], exact_cosines[:, 0], atol=1e-5)
    assert not np.allclose(cosines, exact_cosines, atol=1e-5)  # some clusters were not scanned


def test_cluster_search_accepts_identical_rows_and_one_query(monkeypatch):
    monkeypatch.setattr(neighbors, "MAX_EXACT_COMPARISONS", 0)
    features = torch.eye(50).repeat(40, 1)
    cosines, nearest = neighbors.find_nearest_neighbors(features, np.array([7]), np.arange(2000), 5)
    assert cosines.tolist() == [[1] * 5]
    assert (nearest % 50 == 7).all() and 7 not in nearest


def test_validation_decodes_only_new_content(tmp_path, monkeypatch):
    data, cache = write_class_directories(tmp_path / "data", each=3), ImageCache(tmp_path / "cache")
    first_images, _ = validate_images(discover_images([data]), cache)
    truncated_path = data / "spots/spots_0.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:1000])
    decoded_paths, load_image = [], ImageCache.load_resized_image

    def record_load(self, path, image_hash):
        decoded_paths.append(path)
        return load_image(self, path, image_hash)

    monkeypatch.setattr(ImageCache, "load_resized_image", record_load)
    images, skipped_files = validate_images(discover_images([data]), cache)
    assert decoded_paths == skipped_files["path"].tolist() == [str(truncated_path)]
    assert len(images) == len(first_images) - 1


def test_verified_pairs_are_reused_in_any_image_order(tmp_path, monkeypatch):
    data, cache = write_class_directories(tmp_path / "data", each=3), ImageCache(tmp_path / "cache")
    original = Image.blend(generate_image("spikes", 0, 320), generate_image("blocks", 9, 320), 0.5)
    original.save(data / "spots/original.jpg")
    ImageOps.mirror(original).save(data / "spots/mirror.jpg")
    images, _ = validate_images(discover_images([data]), cache)

    def search_pairs(rows):
        pairs = near_duplicates.search_near_duplicates(rows, np.eye(len(rows)), cache, CPU)
        return {frozenset(rows["path"].iloc[list(pair)]): count for pair, count in pairs.items()}

    expected = search_pairs(images)
    copies = frozenset(str(data / f"spots/{name}.jpg") for name in ("original", "mirror"))
    assert expected[copies] > MIN_INLIERS
    monkeypatch.setattr(pair_verification, "extract_keypoints", pytest.fail)
    monkeypatch.setattr(near_duplicates, "compute_color_histogram", pytest.fail)
    assert search_pairs(images[::-1]) == expected


def test_row_cache_ignores_a_damaged_shard(tmp_path):
    cache = RowCache(tmp_path)
    cache.write_rows({"a": np.ones(2)})
    next(tmp_path.glob("*.npz")).write_bytes(b"PK")
    cache.write_rows({"b": np.arange(2)})
    assert {key: row.tolist() for key, row in cache.read_rows().items()} == {"b": [0, 1]}
