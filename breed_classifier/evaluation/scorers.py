"""The two kinds of model that can score labelled images: a run's checkpoint and an ONNX file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from breed_classifier.common import filenames
from breed_classifier.common.errors import UserError
from breed_classifier.common.progress import track_progress
from breed_classifier.config.run_directory import Run, find_checkpoint_run
from breed_classifier.data.dataset import SplitDataset, load_dataset
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.evaluation.calibration import CalibratedOutputs, apply_calibration
from breed_classifier.evaluation.reference_set import compute_evidence_in_batches
from breed_classifier.evaluation.result import EvaluationResult
from breed_classifier.inference.classifier import Classifier
from breed_classifier.inference.model_metadata import VERDICTS
from breed_classifier.models.batch_inference import compute_logits_and_features
from breed_classifier.models.checkpoint import load_model


@dataclass(frozen=True)
class Scorer:
    class_names: list[str]
    predict_images: Callable[[pd.DataFrame], CalibratedOutputs]  # of whole images
    patch_count: int
    dataset: SplitDataset | None  # what the model was trained on, if that is known
    model_path: Path | None = None  # set for an ONNX file


def create_run_scorer(
    run: Run,
    dataset: SplitDataset,
    evaluation: EvaluationResult,
    device: torch.device,
    patches: int,
) -> Scorer:
    def predict_images(images: pd.DataFrame) -> CalibratedOutputs:
        model = load_model(run / filenames.BEST_CHECKPOINT)
        logits, features = compute_logits_and_features(
            model, images, ImageCache(run.cache), device, patches=patches
        )
        evidence = compute_evidence_in_batches(logits, features, evaluation.reference)
        return apply_calibration(evidence, evaluation.calibration)

    patch_count = patches or run.settings.patches or 1
    return Scorer(run.get_export_names(dataset.class_names), predict_images, patch_count, dataset)


def create_onnx_scorer(path: Path, patches: int) -> Scorer:
    classifier = Classifier(path, "none", patches=patches)
    class_names = classifier.class_names
    classifier.top_k = len(class_names)

    def predict_images(images: pd.DataFrame) -> CalibratedOutputs:
        rows = []
        results = classifier.predict_many(images["path"])
        for result in track_progress(results, "Scoring", len(images)):
            if result["error"]:
                raise UserError(f"{result['path']}: {result['error']}")
            animal = result["animals"][0]
            confidences = {entry["breed"]: entry["confidence"] for entry in animal["top"]}
            probabilities = [confidences[name] for name in class_names]
            candidates = [name in animal["candidates"] for name in class_names]
            rows.append((probabilities, candidates, VERDICTS.index(animal["verdict"])))
        return CalibratedOutputs(*map(torch.tensor, zip(*rows, strict=True)))

    run = find_checkpoint_run(path.parent, classifier.metadata.checkpoint_sha256)
    patch_count = patches or classifier.metadata.preprocessing.patches or 1
    dataset = load_dataset(run) if run else None
    return Scorer(class_names, predict_images, patch_count, dataset, path.resolve())
