"""A disk cache of reduced images, so that each large original is decoded once."""

import io
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from breed_classifier.common.atomic_io import create_output_directory, write_bytes_atomically
from breed_classifier.common.hashing import compute_cache_key
from breed_classifier.common.row_cache import RowCache
from breed_classifier.imaging.decoding import (
    DECODER_VERSION,
    DecodedImage,
    ImageDecodeError,
    decode_image,
)
from breed_classifier.imaging.encoding import encode_jpeg
from breed_classifier.imaging.preprocessing import PreprocessingConfig

WORKING_SIDE = 336
_MIN_CACHED_FILE_BYTES = 100_000  # bytes; a smaller file decodes about as fast as a cache entry


@dataclass(frozen=True)
class ImageCache:
    """Entries are keyed by the image's hash and the decoder's version, so none is ever stale."""

    cache: Path

    def get_directory(self, name: str) -> Path:
        return create_output_directory(self.cache / name)

    def open_row_cache(self, name: str, *key_values: object) -> RowCache:
        """Return the cache of the computation on decoded images that `key_values` identify."""
        directory = self.get_directory(name) / compute_cache_key(*key_values, DECODER_VERSION)
        directory.mkdir(exist_ok=True)
        return RowCache(directory)

    def load_resized_image(
        self, path: str, image_hash: str, side: float = WORKING_SIDE
    ) -> Image.Image:
        """Return the image with a short side of about `side`. It is never enlarged."""
        side = max(side, WORKING_SIDE)
        entry_path = (
            self.cache / "reduced" / f"{compute_cache_key(DECODER_VERSION, image_hash, side)}.jpg"
        )
        with suppress(ImageDecodeError):
            return decode_image(entry_path).image
        decoded = _decode_file(path, side)
        if min(decoded.size) <= 1.25 * side:
            return decoded.image
        size = [round(length * side / min(decoded.size)) for length in decoded.size]
        content = encode_jpeg(
            decoded.image.resize((size[0], size[1]), Image.Resampling.BICUBIC), 95
        )
        write_bytes_atomically(
            self.get_directory("reduced") / entry_path.name, content, durable=False
        )
        return decode_image(content).image  # the same pixels as every later call gets

    def extract_crops(
        self, path: str, image_hash: str, preprocessing: PreprocessingConfig, patches: int = 0
    ) -> np.ndarray:
        """Return the same (crops, size, size, 3) uint8 array as `breed-predict` computes."""
        entry_path = (
            self.cache
            / "reduced"
            / f"{compute_cache_key(DECODER_VERSION, image_hash, preprocessing, patches)}.npy"
        )
        with suppress(OSError, ValueError, EOFError):
            return np.load(entry_path)
        crops = preprocessing.extract_crops(
            _decode_file(path, preprocessing.min_decode_size), patches=patches
        )
        if os.path.getsize(path) > max(_MIN_CACHED_FILE_BYTES, crops.nbytes / 2):
            buffer = io.BytesIO()
            np.save(buffer, crops)
            write_bytes_atomically(
                self.get_directory("reduced") / entry_path.name, buffer.getvalue(), durable=False
            )
        return crops


def _decode_file(path: str, side: float) -> DecodedImage:
    try:
        return decode_image(path, side)
    except ImageDecodeError as error:
        error.add_note(path)
        raise
