"""Fine-tuning a transformer on cached tokens, and averaging it with its initial weights."""

import shutil
import signal

import numpy as np
import pytest
import torch
from helpers import (
    assert_same_tensors,
    create_sample_table,
    read_checkpoint,
    run_train_cli,
)

from breed_classifier.config.settings import resolve_settings
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.models.batch_inference import compute_logits_and_features
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.training.sampler import BatchSpec
from breed_classifier.training.token_cache import TokenLoader, cache_tokens, compute_token_features
from breed_classifier.training.train_step import TrainStep

CPU = torch.device("cpu")
SETTINGS = {"recipe": "large", "model": "vit_small_patch14_dinov2.lvd142m", "image_size": 56}
FLAGS = [f"--set={key}={value}" for key, value in SETTINGS.items()]
FLAGS += "--epochs=2 --batch-size=8 --device=cpu --skip-report --skip-export".split()


@pytest.fixture(scope="module")
def network():
    return ImageClassifier(resolve_settings(SETTINGS), ["a", "b"], pretrained=True).eval()


@pytest.fixture(scope="module")
def samples(photos):
    return create_sample_table(photos).head(4)


@pytest.fixture(scope="module")
def image_cache(tmp_path_factory):
    return ImageCache(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def tokens(network, samples, image_cache):
    return cache_tokens(network, samples, image_cache, CPU)


@pytest.fixture(scope="module")
def uninterrupted_run(photos, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    assert (
        run_train_cli("--data", photos, "--out", directory, *FLAGS, "--set=best_metric=last") == 0
    )
    return directory


def test_cached_tokens_give_the_whole_networks_features(network, samples, tokens, image_cache):
    actual = torch.from_numpy(compute_token_features(network, tokens, image_cache, CPU)).float()
    expected = compute_logits_and_features(network, samples, image_cache, CPU)[1][:, 0]
    assert torch.cosine_similarity(actual, expected).min() > 0.95


def test_truncated_token_file_is_rewritten(network, samples, tokens, image_cache):
    content = tokens.paths[0].read_bytes()
    tokens.paths[0].write_bytes(content[: len(content) // 2])
    cache_tokens(network, samples, image_cache, CPU)
    assert tokens.paths[0].read_bytes() == content


def test_loader_keeps_the_class_token_and_distinct_patch_tokens(network, tokens):
    specs = [BatchSpec(np.array([2]), np.zeros(1, int), 56, epoch) for epoch in (0.0, 1.0)]
    all_tokens = torch.from_numpy(tokens.read_tokens([2])[0]).float()
    first, second = (
        (batch[0, :, None] == all_tokens).all(2).nonzero()[:, 1].tolist()
        for batch in TokenLoader(tokens, network, CPU).iterate_inputs(specs)
    )
    assert first[0] == second[0] == 0
    assert len(set(first)) == len(first) == 1 + 5  # 30% of 16 patches
    assert set(first) != set(second)


def test_saved_model_interpolates_initial_and_trained_weights(uninterrupted_run):
    last = read_checkpoint(uninterrupted_run)
    best = read_checkpoint(uninterrupted_run, "best_breed_classifier.pth")["model"]
    name, fraction = "backbone.blocks.8.mlp.fc1.weight", last["settings"]["initial_weight_fraction"]
    initial, trained = last["initial_weights"][name], last["model"][name]
    assert not torch.equal(initial, trained)
    assert torch.equal(best[name], trained.lerp(initial, fraction))
    assert "backbone.blocks.7.mlp.fc1.weight" not in last["initial_weights"]


def test_resumed_run_with_a_lost_cache_gives_the_same_weights(
    photos, uninterrupted_run, tmp_path, monkeypatch
):
    step_numbers, run_step = iter(range(1, 99)), TrainStep.__call__

    def send_signal_at_step_5(*arguments):
        if next(step_numbers) == 5:
            signal.raise_signal(signal.SIGINT)
        run_step(*arguments)

    monkeypatch.setattr(TrainStep, "__call__", send_signal_at_step_5)
    flags = ["--data", photos, "--out", tmp_path, *FLAGS, "--set=best_metric=last", "--resume"]
    assert run_train_cli(*flags) == 130
    shutil.rmtree(tmp_path / "dataset/tokens")
    assert run_train_cli(*flags) == 0
    assert_same_tensors(tmp_path, uninterrupted_run, "best_breed_classifier.pth")


@pytest.mark.parametrize(
    "flag", ["--set=model=efficientnet_b0.ra_in1k", "--set=frozen_share=0.1", "--set=patches=4"]
)
def test_incompatible_setting_is_refused_before_training(photos, tmp_path, capsys, flag):
    assert run_train_cli("--data", photos, "--out", tmp_path, *FLAGS, flag) == 1
    assert "token_fraction needs" in capsys.readouterr().err
