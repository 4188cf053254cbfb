import numpy as np
import pytest
import torch
from torch import nn

from breed_classifier.config.settings import Settings
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.training.batch import create_batch
from breed_classifier.training.distillation import CachedTeacher, DistillationTargets
from breed_classifier.training.objective import TrainingObjective
from breed_classifier.training.online_teacher import OnlineTeacher
from breed_classifier.training.optimizers import create_parameter_groups
from breed_classifier.training.train_step import TrainStep

CPU = torch.device("cpu")
LABELS = np.arange(8) % 2


def create_teacher(kind, settings, device):
    probe = nn.Linear(12, 2)
    targets = DistillationTargets(
        torch.randn(8, 2), torch.randn(8, 12), None, probe, torch.zeros(12), torch.ones(12)
    )
    if kind == "cached":
        return CachedTeacher(targets, device)
    backbone = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
    model = nn.ModuleDict({"backbone": backbone, "head": probe})
    return OnlineTeacher(model, targets, LABELS, settings, device)


def create_step(device=CPU, teacher_kind=None, **values):
    torch.manual_seed(0)
    settings = Settings(**{"model": "mlp", "image_size": 32, "mixed_precision": False} | values)
    model = ImageClassifier(settings, ["a", "b"]).to(device)
    model.unfreeze_backbone(pretrained=False)
    teacher = projector = None
    if teacher_kind:
        teacher = create_teacher(teacher_kind, settings, device)
        projector = nn.Linear(model.head.in_features, 12, device=device)
    objective = TrainingObjective(
        model.train().backbone, model.head, LABELS, settings, device, teacher, projector
    )
    groups = create_parameter_groups(model, projector, is_frozen_phase=False)
    return TrainStep(objective, groups, torch.float32, device)


def create_mixed_batch(device=CPU, seed=0):
    images = torch.randn(8, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    return create_batch(images.to(device), torch.arange(8, device=device), 0.7, seed)


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "muon", "rmsprop", "sgd", "adagrad"])
def test_each_optimizer_lowers_the_loss(optimizer):
    learning_rate = 1e-2 if optimizer == "sgd" else 1e-4
    train_step = create_step(optimiser=optimizer, rate=learning_rate, clip_norm=1.0)
    losses = []
    for _ in range(5):
        train_step(create_mixed_batch(), 1.0, 0)
        losses.append(train_step.flush_metrics()[0])
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("teacher_kind", ["cached", "online"])
def test_objective_is_one_graph_for_mixed_and_unmixed_batches(teacher_kind):
    graphs = []

    def record_graph(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    train_step = create_step(teacher_kind=teacher_kind, model="test_efficientnet", focal_gamma=1.0)
    train_step.module = torch.compile(train_step.objective, fullgraph=True, backend=record_graph)
    batches = [create_mixed_batch(seed=seed) for seed in range(6)]
    for batch in batches:
        inputs = batch.inputs.contiguous(memory_format=torch.channels_last)
        train_step(batch._replace(inputs=inputs), 0.5, 0)
    assert {batch.mix_ratio.item() == 1 for batch in batches} == {False, True}
    assert len(graphs) == 1


def test_step_reads_no_value_back_and_leaves_no_tensor_on_the_host():
    """On the meta device, `item()` and any operation with a CPU tensor raise."""
    device = torch.device("meta")
    train_step = create_step(
        device,
        "cached",
        model="test_efficientnet",
        optimiser="sgd",
        clip_norm=1.0,
        balance="weights",
    )
    train_step(create_mixed_batch(device), 0.5, 0)
    buffers = [state["momentum_buffer"] for state in train_step.optimizer.state.values()]
    assert len(buffers) == len(list(train_step.objective.parameters()))
    assert {tensor.device for tensor in [*buffers, train_step.metric_sums]} == {device}


def test_out_of_memory_accumulates_to_the_same_update(caplog):
    reference, limited = (create_step(optimiser="sgd", rate=0.1) for _ in range(2))
    for train_step in (reference, limited):
        train_step.objective.eval()  # dropout masks depend on the batch's shape

    def limit_batch_size(_, arguments):
        if len(arguments[0].inputs) > 2:
            raise torch.OutOfMemoryError

    limited.objective.register_forward_pre_hook(limit_batch_size)
    for train_step in (reference, limited):
        train_step(create_mixed_batch(), 1.0, 0)
    assert "over 4 parts" in caplog.text
    assert limited.flush_metrics() == pytest.approx(reference.flush_metrics())
    torch.testing.assert_close(limited.objective.state_dict(), reference.objective.state_dict())
    assert limited.state_dict()["micro_batch_count"] == 4
