"""Cosine nearest-neighbor search on the training device.

The search is exact, except for a large set on a CPU: there, each query scans only the k-means
clusters nearest to it (an inverted file index), so that the time grows as N^1.5 and not as N².
"""

import math
import warnings

import numpy as np
import torch
from torch.nn import functional

MAX_EXACT_COMPARISONS = 20_000**2  # queries times rows, on a CPU
SCANNED_CLUSTER_COUNT = 32
_KMEANS_ROWS_PER_CLUSTER = 40
_MIN_ROWS_TO_CENTER = 20  # fewer rows have no useful mean
_CPU_BLOCK_ELEMENTS = 2**24  # of the similarity matrix, in memory at once
_ACCELERATOR_BLOCK_ELEMENTS = 2**27


def normalize_features(features: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return (N, D) `features` centered and scaled to unit length, as float32 on `device`."""
    normalized = torch.from_numpy(features).to(device, torch.float32, copy=True)
    if len(normalized) >= _MIN_ROWS_TO_CENTER:
        normalized -= normalized.mean(0)
    normalized /= normalized.norm(dim=1, keepdim=True) + 1e-6
    return normalized


def find_nearest_neighbors(
    features: torch.Tensor, query_indices: np.ndarray, components: np.ndarray, neighbor_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosines and indices, each (queries, neighbors), of the most similar rows.

    Rows in the query's own component get a cosine of -1. `query_indices` must not be empty.
    """
    device = features.device
    queries, component_ids = (torch.tensor(x, device=device) for x in (query_indices, components))
    if device.type == "cpu" and len(queries) * len(features) > MAX_EXACT_COMPARISONS:
        cosines, indices = _search_clusters(features, queries, component_ids, neighbor_count)
    else:
        cosines, indices = _search_rows(
            features, queries, slice(None), component_ids, neighbor_count
        )
    return cosines.cpu().numpy(), indices.cpu().numpy()


def _search_rows(
    features: torch.Tensor,
    queries: torch.Tensor,
    rows: torch.Tensor | slice,
    component_ids: torch.Tensor,
    neighbor_count: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Compare `queries` with all of `rows`, in blocks. The returned indices are into `rows`."""
    candidates, candidate_ids = features[rows], component_ids[rows]
    element_count = _CPU_BLOCK_ELEMENTS if features.is_cpu else _ACCELERATOR_BLOCK_ELEMENTS
    block_size = max(1, element_count // max(candidates.shape))
    # Results allocated per block would fragment the heap, and keep each block's matrix resident.
    shape = (len(queries), min(neighbor_count, len(candidates)))
    top_cosines, top_indices = features.new_empty(shape), queries.new_empty(shape)
    for start in range(0, len(queries), block_size):
        block = slice(start, start + block_size)
        cosines = features[queries[block]] @ candidates.T
        cosines.masked_fill_(component_ids[queries[block], None] == candidate_ids, -1)
        top_cosines[block], top_indices[block] = cosines.topk(shape[1])
    return top_cosines, top_indices


def _search_clusters(
    features: torch.Tensor, queries: torch.Tensor, component_ids: torch.Tensor, neighbor_count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Scan one cluster at a time, with all of its queries in one matrix product."""
    centroids = _fit_centroids(features)
    nearest = (features @ centroids.T).topk(min(SCANNED_CLUSTER_COUNT, len(centroids))).indices
    row_clusters, query_clusters = nearest[:, 0], nearest[queries]
    cosines = torch.full((*query_clusters.shape, neighbor_count), -1.0)
    indices = torch.zeros(cosines.shape, dtype=torch.int64)
    for cluster in row_clusters.unique():
        (rows,) = torch.where(row_clusters == cluster)
        query_rows, ranks = torch.where(query_clusters == cluster)
        top_cosines, top_indices = _search_rows(
            features, queries[query_rows], rows, component_ids, neighbor_count
        )
        cosines[query_rows, ranks, : len(rows)] = top_cosines
        indices[query_rows, ranks, : len(rows)] = rows[top_indices]
    top_cosines, positions = cosines.flatten(1).topk(neighbor_count)
    return top_cosines, indices.flatten(1).gather(1, positions)


def _fit_centroids(features: torch.Tensor) -> torch.Tensor:
    """Return √N unit-length k-means centroids, fitted on a sample of the N rows."""
    from scipy.cluster.vq import kmeans2

    cluster_count = math.isqrt(len(features))
    order = np.random.default_rng(0).permutation(len(features))
    sample = features.numpy()[order[: _KMEANS_ROWS_PER_CLUSTER * cluster_count]]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # an empty cluster
        centroids, _ = kmeans2(sample, sample[:cluster_count], minit="matrix")
    return functional.normalize(torch.from_numpy(centroids))
