"""The CUDA path against the CPU's results. `benchmarks/gpu.py` runs these too."""

import json
import logging
import os
import signal

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    assert_same_tensors,
    read_checkpoint,
    read_csv_rows,
    run_python,
    write_class_directories,
)

import breed_classifier
from breed_classifier.training import device_loader
from breed_classifier.training.objective import TrainingObjective

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

SETTINGS = {
    "image_size": 96,
    "epochs": 3,
    "frozen_epochs": 1,
    "batch_size": 8,
    "start_size": 0.7,
    "teachers": ["vit_small_patch14_dinov2.lvd142m"],
    "teacher_size": 56,
    "teacher_epochs": 1,
    "cuda_graphs": True,
}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return write_class_directories(tmp_path_factory.mktemp("data"), 20)


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def run_training(data_directory, cache_directory, tmp_path_factory):
    """The runs share a cache, and so one fine-tuned teacher."""

    def train_model(**overrides):
        options = {"cache_directory": cache_directory, "skip_report": True, "skip_export": True}
        output_directory = overrides.pop("output_directory", None) or tmp_path_factory.mktemp("run")
        return breed_classifier.train(
            data_directory, output_directory, **options | SETTINGS | overrides
        )

    return train_model


@pytest.fixture(scope="module")
def reference_run(run_training):
    return run_training()


def test_graph_replay_equals_eager_steps(run_training, reference_run):
    eager_run = run_training(cuda_graphs=False)
    assert_same_tensors(eager_run.output_directory, reference_run.output_directory)


def test_streamed_images_equal_resident_images(run_training, reference_run, monkeypatch):
    monkeypatch.setattr(device_loader, "get_dataset_memory_budget", lambda _: 0)
    assert_same_tensors(run_training().output_directory, reference_run.output_directory)


@pytest.mark.skipif(os.name == "nt", reason="uses SIGKILL")
def test_killed_run_resumes_to_the_same_weights(
    run_training, reference_run, data_directory, cache_directory, tmp_path
):
    flags = ["--data", data_directory, "--out", tmp_path, "--cache", cache_directory]
    flags += [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]
    killed = run_python(ROOT / "tests/interrupted.py", "SIGKILL", 16, *flags)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert read_checkpoint(tmp_path)["position"]["phase"] == "fine-tune"
    run_training(output_directory=tmp_path, resume=True)
    assert_same_tensors(tmp_path, reference_run.output_directory)


def test_float32_training_follows_the_cpu(run_training):
    """Dropout draws differ between devices, so it is off."""
    settings = {"recipe": "quick", "teachers": [], "teacher_epochs": 0, "mixed_precision": False}
    settings |= {"dropout": 0.0, "online_augmentation": True, "fit_head": False, "epochs": 2}
    settings |= {"frozen_epochs": 0, "frozen_share": 0.0, "train_depthwise": True, "rate": 1e-4}
    settings |= {"train_statistics": False, "mix_probability": 0.5, "layer_decay": 1.0}
    settings |= {"model": "efficientnet_b0.ra_in1k", "drop_path": 0.0, "start_size": 1.0}
    settings |= {"optimiser": "adamw"}
    losses = [
        [
            float(row["train_loss"])
            for row in read_csv_rows(
                run_training(device=device, **settings).output_directory / "history.csv"
            )
        ]
        for device in ("cuda", "cpu")
    ]
    np.testing.assert_allclose(*losses, rtol=5e-3)


def test_float16_training_learns_and_exports(run_training, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    with caplog.at_level(logging.INFO):
        result = run_training(skip_export=False, epochs=6, teacher_epochs=2)
    assert result.metrics["validation"]["accuracy"] > 0.7
    assert result.onnx_path.exists()
    assert "without a CUDA graph" not in caplog.text


def test_out_of_memory_accumulates_gradients(run_training, monkeypatch, caplog):
    forward = TrainingObjective.forward

    def allocate_too_much(objective, batch):
        if len(batch.inputs) > 4:
            torch.empty(2**50, device="cuda")
        return forward(objective, batch)

    monkeypatch.setattr(TrainingObjective, "forward", allocate_too_much)
    result = run_training(teacher_epochs=0)
    assert "accumulating gradients over 2 parts" in caplog.text
    assert result.metrics["validation"]["accuracy"] > 0.7
