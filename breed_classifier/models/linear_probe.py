"""Logistic regression on frozen features, for the head, the teacher and the label audit."""

import hashlib

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import nn
from torch.nn import functional

from breed_classifier.common.array_cache import read_arrays, write_arrays
from breed_classifier.common.hashing import compute_cache_key
from breed_classifier.data.image_cache import ImageCache

FOLD_COUNT = 4
_L2_PENALTY = 50.0  # on the squared weights, against the summed loss: scikit-learn's C = 0.01
_BIAS_SCALE = 10  # a reparameterization that makes the bias converge faster
_LBFGS_OPTIONS = {"maxiter": 40, "maxcor": 8, "ftol": 1e-6}


def compute_standardization(features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each feature's mean and scale. A lower bound keeps rare features from dominating."""
    deviation = features.std(0)
    return features.mean(0), deviation.clamp(min=0.3 * deviation.mean().item() + 1e-6)


def fit_probe(
    features: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    fixed_logits: torch.Tensor | None = None,
    device: torch.device | None = None,
    offset_logits: torch.Tensor | None = None,
    l2_penalty: float = _L2_PENALTY,
) -> nn.Linear:
    """Fit on `device`, and return a CPU layer that takes unstandardized `(N, D)` features.

    Where `fixed_logits` `(N, class_count)` is not NaN, it replaces the fitted logit.
    `offset_logits` `(N, class_count)` is added to the fitted logits.
    """
    inputs, targets = (
        torch.tensor(features, device=device).float(),
        torch.tensor(labels, device=device),
    )
    fixed_logits = None if fixed_logits is None else fixed_logits.to(inputs.device)
    offset_logits = None if offset_logits is None else offset_logits.to(inputs.device)
    mean, scale = compute_standardization(inputs)
    inputs.sub_(mean).div_(scale)

    def convert_parameters(values: np.ndarray) -> torch.Tensor:
        """Return `(D + 1, class_count)`: the weights, and then the bias."""
        return torch.from_numpy(values).float().to(inputs.device).view(-1, class_count)

    def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = convert_parameters(values).requires_grad_()
        logits = torch.addmm(_BIAS_SCALE * parameters[-1], inputs, parameters[:-1])
        if offset_logits is not None:
            logits = logits + offset_logits
        if fixed_logits is not None:
            logits = torch.where(fixed_logits.isnan(), logits, fixed_logits)
        penalty = l2_penalty * parameters.square().sum() / len(inputs)
        loss = functional.cross_entropy(logits, targets) + penalty
        (gradient,) = torch.autograd.grad(loss, parameters)
        return loss.item(), gradient.cpu().double().numpy().ravel()

    # `torch.optim` would import TorchDynamo, which takes longer than all fits on a small data set.
    # SciPy's idle BLAS threads would spin while PyTorch computes the loss.
    initial_values = np.zeros((inputs.shape[1] + 1) * class_count)
    with threadpool_limits({"libscipy_openblas": 1}), torch.enable_grad():
        result = minimize(
            compute_loss_and_gradient,
            initial_values,
            method="L-BFGS-B",
            jac=True,
            options=_LBFGS_OPTIONS,
        )
    parameters = convert_parameters(result.x)
    raw_weight = parameters[:-1].T / scale
    return _create_linear(raw_weight, _BIAS_SCALE * parameters[-1] - raw_weight @ mean)


def fit_cached_probe(
    features: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    image_cache: ImageCache,
    device: torch.device | None = None,
) -> nn.Linear:
    """`fit_probe`, cached: `--check-data`, the audit, the head and `--resume` repeat fits."""
    feature_hash = hashlib.sha256(np.ascontiguousarray(features).data).hexdigest()
    cache_key = compute_cache_key(
        feature_hash, labels.tolist(), class_count, _L2_PENALTY, _LBFGS_OPTIONS
    )
    path = image_cache.get_directory("probes") / f"{cache_key}.npz"
    if not (arrays := read_arrays(path)):
        state = fit_probe(features, labels, class_count, device=device).state_dict()
        arrays = {name: tensor.numpy() for name, tensor in state.items()}
        write_arrays(path, arrays, durable=False)
    return _create_linear(torch.from_numpy(arrays["weight"]), torch.from_numpy(arrays["bias"]))


def _create_linear(weight: torch.Tensor, bias: torch.Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0]).requires_grad_(False)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


def predict_with_probe(probe: nn.Linear, features: np.ndarray) -> np.ndarray:
    return probe(torch.tensor(features).float()).softmax(1).numpy()


def assign_group_folds(groups: np.ndarray, fold_count: int) -> np.ndarray:
    """Assign groups round-robin. They are numbered in hash order, so this is a random partition."""
    return np.unique(groups, return_inverse=True)[1] % fold_count


def predict_out_of_fold(
    features: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    class_count: int,
    image_cache: ImageCache,
    device: torch.device | None = None,
) -> np.ndarray:
    """Return `(N, class_count)` probabilities, each from a fit that excluded the image's group."""
    folds = assign_group_folds(groups, FOLD_COUNT)
    probabilities = np.full((len(labels), class_count), 1 / class_count, np.float32)
    for fold in np.unique(folds):
        is_fitted = folds != fold
        if is_fitted.sum() > 1:
            probe = fit_cached_probe(
                features[is_fitted], labels[is_fitted], class_count, image_cache, device
            )
            probabilities[~is_fitted] = predict_with_probe(probe, features[~is_fitted])
    return probabilities
