"""Muon (Jordan et al., 2024): momentum whose weight-matrix updates are orthogonalized.

PyTorch's and timm's versions iterate in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import torch
from torch.optim.adamw import adamw

_MOMENTUM = 0.9
_UPDATE_RMS = 0.4  # relative to the learning rate
# Of a matrix's shorter side. The lower bound excludes depthwise and squeeze-and-excitation layers.
# The cost is cubic in it, and above the upper bound it would exceed that of a CPU's step.
_MATRIX_SIZES = range(64, 385)
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def orthogonalize_matrix(matrix: torch.Tensor) -> torch.Tensor:
    """Return `matrix` with the same singular vectors, and its larger singular values near 1.

    The Newton-Schulz iteration runs on the Gram matrix of the shorter side, so that only two
    products involve the longer one.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    constant, linear, quadratic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, factors = matrix @ matrix.T, []
    for step in range(_NEWTON_SCHULZ_STEPS):
        factor = torch.addmm(gram, gram, gram, beta=linear, alpha=quadratic)
        factor.diagonal().add_(constant)
        factors.append(factor)
        if step + 1 < _NEWTON_SCHULZ_STEPS:
            gram = factor @ gram @ factor
    return reduce(lambda product, factor: factor @ product, factors) @ matrix


class Muon(torch.optim.Optimizer):
    """Applies Muon to the mid-sized matrices of `is_backbone` groups, and AdamW to the rest."""

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        # `fused` makes `load_state_dict` move the step counts to the parameters' device.
        super().__init__(groups, {"is_backbone": False, "fused": True})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            adamw_parameters = []
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                row_count = len(parameter) if parameter.ndim else 1
                matrix_size = min(row_count, parameter.numel() // row_count)
                if group["is_backbone"] and matrix_size in _MATRIX_SIZES:
                    self._apply_muon(parameter, group["lr"], group["weight_decay"])
                else:
                    adamw_parameters.append(parameter)
            self._apply_adamw(adamw_parameters, group["lr"], group["weight_decay"])

    def _apply_muon(self, parameter: Any, learning_rate: float, weight_decay: float) -> None:
        if not (state := self.state[parameter]):
            state["momentum"] = torch.zeros_like(parameter)
        state["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
        update = orthogonalize_matrix(parameter.grad.lerp(state["momentum"], _MOMENTUM).flatten(1))
        step_size = learning_rate * _UPDATE_RMS * max(update.shape) ** 0.5
        parameter.mul_(1 - learning_rate * weight_decay)
        parameter.sub_(update.reshape(parameter.shape), alpha=step_size)

    def _apply_adamw(
        self, parameters: list[Any], learning_rate: float, weight_decay: float
    ) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = parameter.new_zeros(())
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
        adamw(
            params=parameters,
            grads=[parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=_MOMENTUM,
            beta2=0.999,
            eps=1e-8,
            lr=learning_rate,
            weight_decay=weight_decay,
        )
