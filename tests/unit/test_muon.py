import pytest
import torch
from torch import nn

from breed_classifier.training.muon import Muon, orthogonalize_matrix


@pytest.mark.parametrize("shape", [(64, 300), (300, 64), (80, 80)])
@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_orthogonalization_keeps_singular_vectors_and_equalizes_values(shape, scale):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = scale * torch.logspace(0, -1.5, min(shape))
    result = left.T @ orthogonalize_matrix(left * values @ right) @ right.T
    assert 0.65 < result.diagonal().min() <= result.diagonal().max() < 1.25
    assert (result - result.diagonal().diag()).abs().max() < 0.01


def test_orthogonalization_is_bounded_for_zero_and_low_rank_gradients():
    torch.manual_seed(0)
    assert not orthogonalize_matrix(torch.zeros(64, 96)).any()
    update = orthogonalize_matrix(torch.randn(320, 2) @ torch.randn(2, 1280))
    values = torch.linalg.svdvals(update)
    assert values[0] < 1.25 and values[2] < 0.05


def create_parameters(*shapes):
    torch.manual_seed(0)
    return [nn.Parameter(torch.randn(shape)) for shape in shapes]


def run_steps(optimizer, seeds):
    for seed in seeds:
        torch.manual_seed(seed)
        for parameter in optimizer.param_groups[0]["params"]:
            parameter.grad = torch.randn_like(parameter)
        optimizer.step()


@pytest.mark.parametrize(
    ("shape", "is_backbone", "uses_adamw"),
    [
        ((64, 96, 1, 1), True, False),
        ((64, 96), False, True),
        ((96, 1, 5, 5), True, True),
        ((96,), True, True),
        ((512, 512), True, True),
    ],
)
def test_only_mid_sized_backbone_matrices_differ_from_adamw(shape, is_backbone, uses_adamw):
    actual, expected = create_parameters(shape), create_parameters(shape)
    options = {"lr": 0.01, "weight_decay": 0.1, "is_backbone": is_backbone}
    run_steps(Muon([{"params": actual, **options}]), range(3))
    run_steps(torch.optim.AdamW([{"params": expected, **options}]), range(3))
    assert torch.allclose(actual[0], expected[0], atol=1e-6) == uses_adamw


def test_restored_state_continues_exactly():
    def create_optimizer(parameters):
        return Muon([{"params": parameters, "lr": 0.01, "weight_decay": 0.1, "is_backbone": True}])

    actual, expected = (create_parameters((64, 96, 1, 1), (96,)) for _ in range(2))
    run_steps(create_optimizer(expected), range(4))
    interrupted, resumed = create_optimizer(actual), create_optimizer(actual)
    run_steps(interrupted, range(2))
    resumed.load_state_dict(interrupted.state_dict())
    run_steps(resumed, range(2, 4))
    assert all(map(torch.equal, actual, expected))
