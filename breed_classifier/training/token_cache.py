"""Fine-tuning a transformer's last blocks on cached tokens, so its frozen blocks run only once."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from breed_classifier.common.atomic_io import write_bytes_atomically
from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.hashing import compute_cache_key, derive_seed
from breed_classifier.common.progress import track_progress
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.imaging.decoding import DECODER_VERSION
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.imaging.synthetic import create_example_batch
from breed_classifier.models.device import copy_to_device
from breed_classifier.models.feature_cache import compute_cached_features
from breed_classifier.models.image_classifier import ImageClassifier, hash_weights
from breed_classifier.models.transformer_split import Runner, create_transformer_runner
from breed_classifier.training.sampler import BatchSpec

_BATCH_SIZE = 16


@dataclass(frozen=True)
class CachedTokens:
    paths: list[Path]  # per image, a float16 `(tokens, D)` array

    def read_tokens(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        return np.stack([np.load(self.paths[index]) for index in indices])

    def iterate_batches(self, device: torch.device) -> Iterator[torch.Tensor]:
        """Yield every token of every image, in order."""
        for indices in batched(range(len(self.paths)), _BATCH_SIZE):
            yield copy_to_device(torch.from_numpy(self.read_tokens(indices)), device).float()


@dataclass(frozen=True)
class TokenLoader:
    """Keeps the class token and a random `token_fraction` of the patch tokens."""

    tokens: CachedTokens
    model: ImageClassifier
    device: torch.device

    def iterate_inputs(self, specs: Sequence[BatchSpec]) -> Iterator[torch.Tensor]:
        settings, prefix_count = self.model.settings, self.model.backbone.num_prefix_tokens
        for spec in specs:
            tokens = self.tokens.read_tokens(spec.sample_indices)
            rng = np.random.default_rng(derive_seed(settings.seed, "tokens", spec.fractional_epoch))
            priorities = rng.random(tokens.shape[:2])
            priorities[:, :prefix_count] = np.arange(-prefix_count, 0)
            patch_count = math.ceil(settings.token_fraction * (tokens.shape[1] - prefix_count))
            kept = priorities.argsort(1)[:, : prefix_count + patch_count]
            subset = tokens[np.arange(len(tokens))[:, None], kept]
            yield copy_to_device(torch.from_numpy(subset), self.device).float()


def cache_tokens(
    model: ImageClassifier, images: pd.DataFrame, image_cache: ImageCache, device: torch.device
) -> CachedTokens:
    """Run `model`'s frozen prefix on each of `images` that the cache lacks."""
    prefix, preprocessing = model.split_transformer()[0], model.preprocessing
    key = compute_cache_key(hash_weights(prefix), preprocessing, DECODER_VERSION, device.type)
    directory = image_cache.get_directory("tokens") / key
    directory.mkdir(exist_ok=True)
    paths = {image_hash: directory / f"{image_hash}.npy" for image_hash in images["hash"]}
    sources = dict(zip(images["hash"], images["path"], strict=True))
    if missing_hashes := [key for key, path in paths.items() if not _is_readable(path)]:
        run_prefix = create_transformer_runner(prefix, _create_example(model), device)

        def load_batch(hashes: tuple[str, ...]) -> np.ndarray:
            crops = [image_cache.extract_crops(sources[key], key, preprocessing) for key in hashes]
            return preprocessing.normalize(np.concatenate(crops))

        batches = list(batched(missing_hashes, _BATCH_SIZE))
        inputs = map_in_threads(load_batch, batches)
        progress = track_progress(inputs, "Tokens", len(batches), unit_scale=_BATCH_SIZE)
        for hashes, batch in zip(batches, progress, strict=True):
            for image_hash, tokens in zip(hashes, run_prefix(batch), strict=True):
                buffer = io.BytesIO()
                np.save(buffer, tokens.astype(np.float16))
                write_bytes_atomically(paths[image_hash], buffer.getvalue(), durable=False)
    return CachedTokens([paths[image_hash] for image_hash in images["hash"]])


def compute_token_features(
    model: ImageClassifier, tokens: CachedTokens, image_cache: ImageCache, device: torch.device
) -> np.ndarray:
    """Return the backbone's `(images, D)` features, by running only its suffix."""
    prefix, suffix = model.split_transformer()

    def create_runner() -> tuple[Runner, PreprocessingConfig]:
        with torch.no_grad():
            example = prefix(_create_example(model))
        return create_transformer_runner(suffix, example, device), model.preprocessing

    return compute_cached_features(
        (model.settings.model, hash_weights(suffix), tokens.paths[0].parent.name),
        create_runner,
        [path.stem for path in tokens.paths],
        lambda index, _: np.load(tokens.paths[index]).astype(np.float32),
        image_cache,
        device,
    )


def _create_example(model: ImageClassifier) -> torch.Tensor:
    return torch.from_numpy(create_example_batch(model.preprocessing, 1))


def _is_readable(path: Path) -> bool:
    """A power failure can truncate a cached file."""
    try:
        np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True
