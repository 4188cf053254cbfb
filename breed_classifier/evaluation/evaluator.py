"""Stage 5: score the best checkpoint, and fit its calibration."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from breed_classifier.common import filenames
from breed_classifier.common.class_names import has_cattle_classes
from breed_classifier.common.hashing import hash_file
from breed_classifier.config.run_directory import Run
from breed_classifier.data.dataset import SplitDataset
from breed_classifier.data.folds import create_fold_runs, restore_validation_split
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.evaluation.cross_validation import pool_validation_outputs
from breed_classifier.evaluation.detection_path import compute_detection_evidence
from breed_classifier.evaluation.reference_set import (
    ReferenceSet,
    compute_evidence_in_batches,
    fit_reference_set,
)
from breed_classifier.evaluation.result import (
    EvaluationResult,
    NetworkOutputs,
    build_evaluation,
    load_outputs,
    save_outputs,
)
from breed_classifier.inference.detector import Detector
from breed_classifier.models.batch_inference import compute_logits_and_features
from breed_classifier.models.checkpoint import load_checkpoint, restore_model
from breed_classifier.models.device import get_autocast_dtype
from breed_classifier.models.head_update import FoldHeads

# The reference set's size in views. The larger one ranks confident predictions better, but on a CPU
# it would triple the stage's time, so there it is used only with a detector, which costs more.
_REFERENCE_SIZE = 4096
_CPU_REFERENCE_SIZE = 1024
_MIN_REFERENCE_IMAGES_PER_CLASS = 24


def evaluate_run(
    run: Run, dataset: SplitDataset, device: torch.device, detector: str | None = None
) -> EvaluationResult:
    """Return the stored evaluation of the best checkpoint, or compute it.

    `detector` is a YOLO ONNX file to calibrate with, "none", or None to keep the stored choice.
    """
    detector_path = None if detector in (None, "none") else Path(str(detector))
    if (outputs := load_outputs(run)) and not outputs.is_legacy:
        detector_sha256 = hash_file(detector_path) if detector_path else ""
        if detector is None or detector_sha256 == outputs.detector_sha256:
            return build_evaluation(outputs, run, dataset)
    return evaluate_checkpoint(run, dataset, device, detector_path)


def evaluate_checkpoint(
    run: Run, dataset: SplitDataset, device: torch.device, detector_path: Path | None = None
) -> EvaluationResult:
    """Run the network and those of its folds, and store the outputs for later commands."""
    outputs = _compute_outputs(run, dataset, device, detector_path)
    if not run.settings.refit_head and (fold_runs := create_fold_runs(run, dataset)):
        models = [
            (_compute_outputs(fold_run, fold_dataset, device, detector_path), fold_dataset)
            for fold_run, fold_dataset in fold_runs
        ]
        evidence, detection = pool_validation_outputs([*models, (outputs, dataset)])
        outputs = replace(
            outputs, evidence=outputs.evidence | {"val": evidence}, detection=detection
        )
    save_outputs(outputs, run)
    return build_evaluation(outputs, run, dataset)


def _compute_outputs(
    run: Run, dataset: SplitDataset, device: torch.device, detector_path: Path | None
) -> NetworkOutputs:
    is_cattle_model = has_cattle_classes(dataset.class_names)
    detector = Detector(detector_path, expects_cattle=is_cattle_model) if detector_path else None
    checkpoint = load_checkpoint(run / filenames.BEST_CHECKPOINT)
    network, image_cache = restore_model(checkpoint), ImageCache(run.cache)
    fold_heads = None
    if run.settings.refit_head:
        # The thresholds hold for a reference set without the validation images, so they stay out.
        dataset = restore_validation_split(dataset)
        fold_heads = FoldHeads(**checkpoint["fold_heads"])
    if run.settings.keep_classes:
        reference = ReferenceSet(**checkpoint["reference"])
    else:
        is_small = device.type == "cpu" and not detector
        view_count = _CPU_REFERENCE_SIZE if is_small else _REFERENCE_SIZE
        samples = _select_reference_images(
            dataset.get_split("train"), view_count // (network.preprocessing.patches or 1)
        )
        _, features = compute_logits_and_features(
            network, samples, image_cache, device, get_autocast_dtype(device)
        )
        reference = fit_reference_set(features, torch.tensor(samples["index"].to_numpy()))
    del checkpoint  # a second copy of the weights

    evidence = {}
    for split in ("val", "test"):
        if len(images := dataset.get_split(split, with_excluded=True)):
            logits, features = compute_logits_and_features(network, images, image_cache, device)
            if fold_heads and split == "val":
                logits = fold_heads.classify_features(features, np.arange(len(images)))
            evidence[split] = compute_evidence_in_batches(logits, features, reference)
    detection = None
    if detector and "val" in evidence:
        paths = dataset.get_split("val", with_excluded=True)["path"].tolist()
        detection = compute_detection_evidence(
            network, reference, detector, paths, evidence["val"], device, fold_heads
        )
    detector_sha256 = hash_file(detector_path) if detector_path else ""
    return NetworkOutputs(reference, evidence, detection, detector_sha256)


def _select_reference_images(samples: pd.DataFrame, target_count: int) -> pd.DataFrame:
    """Return about `target_count` rows, with the same upper limit for every class."""
    ranks = samples.groupby("index").cumcount().to_numpy()
    max_rank = np.sort(ranks)[:target_count].max()
    return samples[ranks <= max(max_rank, _MIN_REFERENCE_IMAGES_PER_CLASS - 1)]
