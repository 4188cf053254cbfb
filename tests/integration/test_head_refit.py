import shutil

import numpy as np
import pytest
import torch
from helpers import (
    FAST_TRAINING_ARGS,
    assert_same_tensors,
    flatten_tensors,
    read_checkpoint,
    read_csv_rows,
    read_metrics,
    run_train_cli,
    save_image,
)
from PIL import Image

from breed_classifier import Classifier

BEST = "best_breed_classifier.pth"


@pytest.fixture(scope="module")
def noise_run(tmp_path_factory):
    """The labels carry no information, so only a leak can score above chance."""
    root, rng = tmp_path_factory.mktemp("head_refit"), np.random.default_rng(0)
    for index in range(64):
        pixels = rng.integers(0, 256, (4, 4, 3), np.uint8)
        image = Image.fromarray(pixels).resize((64, 64), Image.Resampling.NEAREST)
        save_image(image, root / f"data/{'abcd'[index % 4]}/{index}.png")
    flags = [*FAST_TRAINING_ARGS, "--epochs=0", "--refit-head", "--set=validation_fraction=0.5"]
    assert run_train_cli("--data", root / "data", "--out", root / "run", *flags) == 0
    return root / "run"


def test_exported_head_learns_the_validation_images_but_the_metrics_do_not(noise_run):
    rows = read_csv_rows(noise_run / "predictions.csv")
    classifier = Classifier(noise_run / "breed_classifier.onnx", "none")
    predicted = classifier.predict_probabilities([row["path"] for row in rows]).argmax(1)
    labels = [classifier.class_names.index(row["breed"]) for row in rows]
    assert len(rows) == 32
    assert (predicted == labels).mean() > 0.8
    assert read_metrics(noise_run)["validation"]["accuracy"] < 0.5


def test_only_the_head_differs_from_the_fold_model(noise_run):
    refitted, original = (
        flatten_tensors(read_checkpoint(directory, BEST)["model"])
        for directory in (noise_run, noise_run / "folds/1")
    )
    changed = [name for name in original if not torch.equal(original[name], refitted[name])]
    assert changed == ["/head.weight", "/head.bias"]


def test_reference_set_is_the_one_that_the_thresholds_were_fitted_with(noise_run):
    with np.load(noise_run / "run_outputs.npz") as outputs:
        assert len(outputs["reference_neighbors"]) == 32


def test_resume_repeats_an_unfinished_refit(noise_run, tmp_path):
    directory = shutil.copytree(noise_run, tmp_path / "run")
    for name in (BEST, "last_checkpoint.pth"):
        (directory / name).unlink()
    assert run_train_cli("--out", directory, "--resume", "--skip-report", "--skip-export") == 0
    assert_same_tensors(directory, noise_run, BEST)


def test_child_run_cannot_validate_on_the_refitted_images(noise_run, tmp_path, capsys):
    flags = ["--data", noise_run.parent / "data", "--start-from", noise_run, *FAST_TRAINING_ARGS]
    assert run_train_cli("--out", tmp_path, *flags) == 1
    assert "--start-from model was trained on do not count" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--refit", "--folds=2"])
def test_conflicting_flags_are_refused(photos, tmp_path, capsys, flag):
    assert run_train_cli("--data", photos, "--out", tmp_path, "--refit-head", flag) != 0
    assert "refit_head excludes refit and folds" in capsys.readouterr().err
