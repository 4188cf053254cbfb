"""Predictions for each image's largest animal, as `Classifier` makes them with a detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch

from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.progress import track_progress
from breed_classifier.evaluation.calibration import (
    CalibratedOutputs,
    Calibration,
    apply_calibration,
    is_typical,
)
from breed_classifier.evaluation.reference_set import Evidence, ReferenceSet, compute_evidence
from breed_classifier.inference.crops import (
    AnimalCrop,
    CropFlags,
    Prediction,
    extract_animal_crops,
    resolve_crop_prediction,
)
from breed_classifier.inference.detector import Detector
from breed_classifier.models.device import get_inference_batch_size
from breed_classifier.models.head_update import FoldHeads
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.models.onnx_backbone import select_inference_backbone


@dataclass(frozen=True)
class DetectionEvidence:
    crops: Evidence  # that of the whole image where there is no separate crop
    flags: np.ndarray  # (n, fields of CropFlags), Boolean

    def select_rows(self, rows: np.ndarray) -> "DetectionEvidence":
        return DetectionEvidence(self.crops.select_rows(rows), self.flags[rows])


@torch.no_grad()
def compute_detection_evidence(
    network: ImageClassifier,
    reference: ReferenceSet,
    detector: Detector,
    paths: Sequence[str],
    whole_evidence: Evidence,
    device: torch.device,
    fold_heads: FoldHeads | None = None,
) -> DetectionEvidence:
    """Detect in `paths`, and run `network` on the crops that differ from their whole image.

    `fold_heads` replaces the head of `network`.
    """
    preprocessing = network.to(device).eval().preprocessing
    evidence = Evidence(*(tensor.clone() for tensor in whole_evidence))
    flags: list[CropFlags] = []

    def extract_largest_crop(path: str) -> AnimalCrop:
        return extract_animal_crops(path, preprocessing, detector)[1][0]

    crops = track_progress(map_in_threads(extract_largest_crop, paths), "Detecting", len(paths))
    view_count = evidence.logits.shape[1]
    batch_size = max(1, get_inference_batch_size(device, preprocessing.size) // view_count)
    backbone = select_inference_backbone(
        network.backbone, preprocessing.size, len(paths) * view_count, device
    )
    for batch in batched(enumerate(crops), batch_size):
        flags += [crop.flags for _, crop in batch]
        if views := {row: crop.views for row, crop in batch if crop.views is not None}:
            inputs = torch.from_numpy(preprocessing.normalize(np.concatenate(list(views.values()))))
            features = backbone(inputs.to(device)).unflatten(0, (-1, view_count))
            if fold_heads:
                logits = fold_heads.classify_features(features.cpu(), np.array(list(views)))
            else:
                logits = network.classify_features(features)
            batch_evidence = compute_evidence(logits.cpu(), features.cpu(), reference)
            for tensor, batch_tensor in zip(evidence, batch_evidence, strict=True):
                tensor[list(views)] = batch_tensor
    return DetectionEvidence(evidence, np.array(flags, bool))


def predict_with_detection(
    detection: DetectionEvidence, whole_evidence: Evidence, calibration: Calibration
) -> CalibratedOutputs:
    predictions = map(
        resolve_crop_prediction,
        list_predictions(detection.crops, calibration),
        list_predictions(whole_evidence, calibration),
        map(CropFlags._make, detection.flags),
    )
    *columns, _ = zip(*predictions, strict=True)
    return CalibratedOutputs(*(torch.from_numpy(np.array(column)) for column in columns))


def list_predictions(evidence: Evidence, calibration: Calibration) -> list[Prediction]:
    """Return what the ONNX file gives for each subject."""
    tensors = (*apply_calibration(evidence, calibration), is_typical(evidence, calibration))
    return list(map(Prediction, *(tensor.numpy() for tensor in tensors)))
