"""A disk cache of equally shaped arrays under string keys, stored in shards of many rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np

from breed_classifier.common.array_cache import read_arrays, write_arrays
from breed_classifier.common.hashing import compute_cache_key

_MAX_SHARD_ROWS = 16_384  # a shard is copied in memory when it is written


@dataclass(frozen=True)
class RowCache:
    """`directory` must exist, and its name must identify the computation that gives the rows."""

    directory: Path

    def read_rows(self, keys: Collection[str] | None = None) -> dict[str, np.ndarray]:
        """Return the rows of every shard, or of those that hold one of `keys`."""
        key_set = None if keys is None else set(keys)
        rows: dict[str, np.ndarray] = {}
        for shard_path in self.directory.glob("*.npz"):
            if shard := read_arrays(shard_path):
                shard_keys = shard["identities"].tolist()
                if key_set is None or not key_set.isdisjoint(shard_keys):
                    rows.update(zip(shard_keys, shard["features"], strict=True))
        return rows

    def write_rows(self, rows: Mapping[str, np.ndarray | int]) -> None:
        for keys in batched(rows, _MAX_SHARD_ROWS):
            arrays = {"identities": keys, "features": np.array([rows[key] for key in keys])}
            write_arrays(self.directory / f"{compute_cache_key(keys)}.npz", arrays, durable=False)
