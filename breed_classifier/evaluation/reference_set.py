"""A summary of the training images' embeddings, and what it says about a new image.

`compute_evidence` is traced into the ONNX file, so it uses only operators that opset 13 has.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

_COVARIANCE_RANK = 32
_COVARIANCE_SHRINKAGE = 0.1  # as a fraction of the mean variance
_NEIGHBOR_DIMENSIONS = 64
_MIN_COSINE_DISTANCE = 0.02  # bounds the neighbor margin of a duplicate
_MAX_DISTANCE_COUNT = 2**21  # per batch, from views to reference images


class ReferenceSet(NamedTuple):
    """All members derive from L2-normalized embeddings."""

    class_means: torch.Tensor  # (classes with a training image, features)
    whitening: torch.Tensor  # (features, rank): removes the variation that is usual in a class
    center: torch.Tensor  # (features,)
    projection: torch.Tensor  # (features, dimensions): the principal components
    neighbors: torch.Tensor  # (images, dimensions), of unit length
    neighbor_labels: torch.Tensor  # (images,)

    @classmethod
    def from_class_means(cls, class_means: torch.Tensor) -> "ReferenceSet":
        """Return a set with Euclidean distances and no neighbors."""
        zeros = torch.zeros(class_means.shape[1], 1)
        return cls(class_means, zeros, zeros[:, 0], zeros, torch.zeros(1, 1), torch.tensor([-1]))


class Evidence(NamedTuple):
    """The inputs of the calibration. A view is an image, a crop or a patch."""

    logits: torch.Tensor  # (n, views, classes)
    familiarity: torch.Tensor  # (n, views): -log of the squared distance to the nearest class
    neighbor_margin: torch.Tensor  # (n, views): positive if the nearest image has the top class
    directions: torch.Tensor  # (n, views, dimensions): unit vectors, for comparing views

    def select_rows(self, rows: np.ndarray) -> "Evidence":
        return Evidence(*(tensor[torch.tensor(rows)] for tensor in self))

    def join_rows(self, first_rows: np.ndarray, second_rows: np.ndarray) -> "Evidence":
        """Return one subject for each pair of rows, with the views of both."""
        pairs = zip(self.select_rows(first_rows), self.select_rows(second_rows), strict=True)
        return Evidence(*(torch.cat(pair, 1) for pair in pairs))


def fit_reference_set(features: torch.Tensor, labels: torch.Tensor) -> ReferenceSet:
    """Fit on the training images' `features` (n, views, features) and `labels` (n,)."""
    labels = labels.repeat_interleave(features.shape[1])
    embeddings = functional.normalize(features.flatten(0, 1))
    present_labels, mean_indices = labels.unique(return_inverse=True)
    class_means = torch.stack([embeddings[labels == label].mean(0) for label in present_labels])
    center = embeddings.mean(0)
    projection, _ = _compute_principal_axes(embeddings - center, _NEIGHBOR_DIMENSIONS)
    return ReferenceSet(
        class_means,
        _fit_whitening(embeddings - class_means[mean_indices]),
        center,
        projection,
        functional.normalize((embeddings - center) @ projection),
        labels,
    )


def _fit_whitening(residuals: torch.Tensor) -> torch.Tensor:
    """Return W such that |d|² - |dW|² is proportional to the squared Mahalanobis length of d.

    The covariance is shared by all classes, and is low-rank plus isotropic (probabilistic PCA),
    which keeps it invertible with fewer images than features.
    """
    image_count, feature_count = residuals.shape
    rank = max(1, min(_COVARIANCE_RANK, image_count // 4, feature_count // 2))
    axes, variances = _compute_principal_axes(residuals, rank)
    total_variance = residuals.square().sum() / image_count
    shrinkage = _COVARIANCE_SHRINKAGE * total_variance / feature_count + 1e-12
    noise_variance = (total_variance - variances.sum()).clamp(min=0) / (feature_count - rank)
    return axes * (1 - (noise_variance + shrinkage) / (variances + shrinkage)).clamp(min=0).sqrt()


def _compute_principal_axes(centered: torch.Tensor, rank: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return up to `rank` axes (features, rank), and the variance along each."""
    from sklearn.utils.extmath import randomized_svd

    _, singular_values, axes = randomized_svd(centered.numpy(), rank, random_state=0)
    return torch.tensor(axes.T.copy()), torch.tensor(singular_values**2 / len(centered))


def compute_evidence(
    logits: torch.Tensor, features: torch.Tensor, reference: ReferenceSet
) -> Evidence:
    """Compare `features` (n, views, features) with `reference`."""
    embeddings = functional.normalize(features, dim=2)
    means, whitening = reference.class_means, reference.whitening
    distances = _compute_squared_distances(embeddings, means) - _compute_squared_distances(
        embeddings @ whitening, means @ whitening
    )
    familiarity = -distances.amin(2).clamp(min=1e-4).log()

    directions = functional.normalize((embeddings - reference.center) @ reference.projection, dim=2)
    cosine_distances = 1 + _MIN_COSINE_DISTANCE - directions @ reference.neighbors.T
    has_top_class = (logits.argmax(2, keepdim=True) == reference.neighbor_labels).float()
    # Adding 4 excludes a neighbor from the minimum, because no cosine distance is that large.
    to_top_class = (cosine_distances + 4 * (1 - has_top_class)).amin(2)
    to_other_class = (cosine_distances + 4 * has_top_class).amin(2)
    neighbor_margin = (to_other_class / to_top_class).log() * has_top_class.amax(2)
    return Evidence(logits, familiarity, neighbor_margin, directions)


def compute_evidence_in_batches(
    logits: torch.Tensor, features: torch.Tensor, reference: ReferenceSet
) -> Evidence:
    """`compute_evidence` for a whole split, whose distance matrix may not fit in memory."""
    subject_count, view_count = features.shape[:2]
    batch_size = max(1, _MAX_DISTANCE_COUNT // (view_count * len(reference.neighbors)))
    # Results that are allocated between the large temporaries would fragment the heap.
    first = compute_evidence(logits[:1], features[:1], reference)
    evidence = Evidence(*(tensor.new_empty(subject_count, *tensor.shape[1:]) for tensor in first))
    for start in range(0, subject_count, batch_size):
        rows = slice(start, start + batch_size)
        batch_evidence = compute_evidence(logits[rows], features[rows], reference)
        for tensor, batch_tensor in zip(evidence, batch_evidence, strict=True):
            tensor[rows] = batch_tensor
    return evidence


def _compute_squared_distances(points: torch.Tensor, centers: torch.Tensor) -> torch.Tensor:
    """(n, views, d) and (k, d) to (n, views, k)."""
    point_norms, center_norms = (points * points).sum(2, keepdim=True), (centers * centers).sum(1)
    return point_norms - 2 * points @ centers.T + center_norms
