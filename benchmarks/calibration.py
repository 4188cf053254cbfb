"""Measure every claim that docs/verdicts.md makes about a run's verdicts.

    python benchmarks/calibration.py RUN [--detector FILE.onnx] [--other DIR...] [--held-out CSV]

Validation figures are cross-fitted by group, from stage 5's stored outputs. They include the
detection path if the run was calibrated with `--detector`. Other images go through the ONNX file.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from breed_classifier import Classifier
from breed_classifier.common import filenames
from breed_classifier.common.atomic_io import read_json
from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.config.run_directory import load_run
from breed_classifier.data.dataset import load_dataset
from breed_classifier.evaluation.calibration import Calibration, apply_calibration
from breed_classifier.evaluation.calibration_fit import (
    CalibrationSet,
    find_same_class_pairs,
    fit_calibration,
)
from breed_classifier.evaluation.detection_path import list_predictions
from breed_classifier.evaluation.metrics import compute_calibration_error
from breed_classifier.evaluation.reference_set import ReferenceSet, compute_evidence
from breed_classifier.evaluation.result import create_calibration_set, load_outputs
from breed_classifier.evaluation.thresholds import TARGET_PRECISION
from breed_classifier.imaging.discovery import iterate_image_paths
from breed_classifier.inference.crops import (
    Prediction,
    extract_animal_crops,
    resolve_crop_prediction,
)
from breed_classifier.inference.model_metadata import (
    CONFIDENT,
    EMBEDDING_OUTPUT,
    UNCERTAIN,
    UNFAMILIAR,
    VERDICTS,
)
from breed_classifier.models.linear_probe import assign_group_folds

FOLD_COUNT = 5
SPLIT_COUNT = 200
PATH_NAMES = ("whole images", "with detection")
Fold = tuple[np.ndarray, Calibration]  # a row mask, and the calibration fitted without those rows


def format_rate(values: np.ndarray) -> str:
    return f"{values.mean():.1%} ({values.sum()}/{len(values)})" if len(values) else "n/a"


def print_verdicts(title: str, batches: Sequence[Sequence], labels: Sequence[np.ndarray]) -> None:
    """Each batch is (probabilities, candidates, verdict), and has one array in `labels`."""
    targets = np.concatenate(labels)
    if not len(targets):
        return
    columns = zip(*batches, strict=True)
    probabilities, candidates, verdict = (np.concatenate(column) for column in columns)
    is_correct, is_uncertain = probabilities.argmax(1) == targets, verdict == UNCERTAIN
    is_covered, sizes = (
        candidates[np.arange(len(targets)), targets],
        candidates[is_uncertain].sum(1),
    )
    error = compute_calibration_error(probabilities.max(1), is_correct)
    print(
        f"{title}: top-1 {format_rate(is_correct)}, calibration error {error:.3f}, "
        f"unfamiliar {(verdict == UNFAMILIAR).mean():.1%}\n"
        f"  confident {(verdict == CONFIDENT).mean():.1%}, "
        f"correct {format_rate(is_correct[verdict == CONFIDENT])}; "
        f"uncertain covered {format_rate(is_covered[is_uncertain])}"
        + (f" by {sizes.mean():.1f} candidates, at least {sizes.min()}" if len(sizes) else "")
    )


def fit_folds(data: CalibrationSet) -> list[Fold]:
    indices = assign_group_folds(data.groups, FOLD_COUNT)
    masks = [indices == index for index in np.unique(indices)]
    return [(mask, fit_calibration(data.select_rows(~mask))) for mask in masks]


def measure_validation(data: CalibrationSet, folds: list[Fold]) -> None:
    paths = [data.select_rows(mask).predict_paths(calibration) for mask, calibration in folds]
    for name, batches in zip(PATH_NAMES, zip(*paths, strict=True), strict=False):
        print_verdicts(f"Validation, {name}", batches, [data.labels[mask] for mask, _ in folds])


def measure_random_splits(data: CalibrationSet) -> None:
    """Calibrate on a random half of the groups, and test on the other half."""
    rng, results = np.random.default_rng(0), []
    group_indices = np.unique(data.groups, return_inverse=True)[1]
    for _ in range(SPLIT_COUNT):
        is_test = rng.permutation(group_indices.max() + 1)[group_indices] % 2 == 0
        test, calibration = data.select_rows(is_test), fit_calibration(data.select_rows(~is_test))
        counts = []
        for probabilities, _, verdict in test.predict_paths(calibration):
            is_correct = probabilities.argmax(1).numpy() == test.labels
            is_confident = verdict.numpy() == CONFIDENT
            counts.append((is_confident.sum(), is_correct[is_confident].sum()))
        results.append(counts)
    for name, (confident, correct) in zip(
        PATH_NAMES, np.transpose(results, (1, 2, 0)), strict=False
    ):
        print(
            f"Random half splits, {name}: precision is below {TARGET_PRECISION:.0%} in "
            f"{(correct < TARGET_PRECISION * confident).sum()} of {SPLIT_COUNT}; "
            f"{(confident == 0).sum()} have no confident prediction"
        )


def find_most_similar_pairs(data: CalibrationSet) -> tuple[np.ndarray, np.ndarray]:
    """Pair each image with the most similar of its class in another group: correlated errors."""
    directions = data.evidence.directions.mean(1).numpy()
    is_allowed = (data.labels[:, None] == data.labels) & (data.groups[:, None] != data.groups)
    rows = np.flatnonzero(is_allowed.any(1))
    return rows, np.where(is_allowed, directions @ directions.T, -2).argmax(1)[rows]


def find_different_class_pairs(data: CalibrationSet) -> tuple[np.ndarray, np.ndarray]:
    partners = np.random.default_rng(0).permutation(len(data.labels))
    rows = np.flatnonzero(data.labels != data.labels[partners])
    return rows, partners[rows]


def measure_pairs(data: CalibrationSet, folds: list[Fold]) -> None:
    pair_finders: dict[str, Callable] = {
        "Two images of a class": lambda fold: find_same_class_pairs(fold.labels, fold.groups),
        "Two most similar images of a class": find_most_similar_pairs,
        "One image twice": lambda fold: (np.arange(len(fold.labels)),) * 2,
        "Two classes (scored on the first)": find_different_class_pairs,
    }
    for title, find_pairs in pair_finders.items():
        batches, labels = [], []
        for mask, calibration in folds:
            fold = data.select_rows(mask)
            first_rows, second_rows = find_pairs(fold)
            pairs = fold.evidence.join_rows(first_rows, second_rows)
            batches.append(apply_calibration(pairs, calibration))
            labels.append(fold.labels[first_rows])
        print_verdicts(title, batches, labels)


def measure_smaller_animals(
    classifier: Classifier, reference: ReferenceSet, images: pd.DataFrame, folds: list[Fold]
) -> None:
    """Score every animal but the largest against its image's label."""
    preprocessing = classifier.metadata.preprocessing

    def predict_views(views: np.ndarray, calibration: Calibration) -> Prediction:
        inputs = {"input": preprocessing.normalize(views)}
        arrays = classifier.session.run(["output", EMBEDDING_OUTPUT], inputs)
        evidence = compute_evidence(*(torch.from_numpy(array[None]) for array in arrays), reference)
        return list_predictions(evidence, calibration)[0]

    def predict_smaller_animals(row: int) -> list[Prediction]:
        path = images["path"].iloc[row]
        whole_views, (_, *crops) = extract_animal_crops(path, preprocessing, classifier.detector)
        calibration = next(calibration for mask, calibration in folds if mask[row])
        predictions, whole = [], predict_views(whole_views, calibration) if crops else None
        for _, views, flags in crops:
            crop = whole if views is None else predict_views(views, calibration)
            predictions.append(resolve_crop_prediction(crop, whole, flags))
        return predictions

    results = list(map_in_threads(predict_smaller_animals, range(len(images))))
    batches = [
        [np.array([value]) for value in animal[:3]] for animals in results for animal in animals
    ]
    labels = images["index"].to_numpy().repeat(list(map(len, results)))
    print_verdicts(f"Smaller animals in {len(images)} images", batches, [labels])


def measure_foreign_images(title: str, classifier: Classifier, paths: Sequence) -> None:
    verdicts = [
        {animal["verdict"] for animal in result["animals"]}
        for result in classifier.predict_many(paths)
    ]
    is_unfamiliar = np.array([values == {"unfamiliar"} for values in verdicts])
    is_confident = np.array(["confident" in values for values in verdicts])
    print(
        f"{title}: unfamiliar {format_rate(is_unfamiliar)}, confident {format_rate(is_confident)}"
    )


def measure_held_out(classifier: Classifier, table: pd.DataFrame) -> None:
    names = classifier.class_names
    is_known = table["breed"].isin(names)
    if not is_known.all():
        measure_foreign_images("Held out, unseen classes", classifier, table["path"][~is_known])
    batches = []
    for result in classifier.predict_many(table["path"][is_known]):
        animal = result["animals"][0]
        probabilities = animal["confidence"] * (np.array([names]) == animal["breed"])
        candidates = np.isin([names], animal["candidates"])
        batches.append((probabilities, candidates, [VERDICTS.index(animal["verdict"])]))
    print_verdicts("Held out", batches, [table["breed"][is_known].map(names.index).to_numpy()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("run", type=Path)
    add("--detector", default="none", metavar="FILE.onnx")
    add("--other", type=Path, nargs="+", default=[], metavar="DIR", help="images of no class")
    add("--held-out", type=Path, metavar="CSV", help="path,breed of images outside the run")
    add("--max-images", type=int, default=400, help="per set that needs the network (400)")
    args = parser.parse_args()
    torch.set_num_threads(1)  # the tensors are small

    def sample_rows(table: pd.DataFrame) -> pd.DataFrame:
        return table.sample(min(len(table), args.max_images), random_state=0)

    run = load_run(args.run)
    dataset, outputs = load_dataset(run), load_outputs(run)
    if not outputs or outputs.is_legacy:
        raise SystemExit(f"Run `breed-train --skip-training --out {args.run}` first.")
    data, metrics = create_calibration_set(outputs, dataset), read_json(run / filenames.METRICS)
    folds = fit_folds(data)
    measure_validation(data, folds)
    if (accuracy := metrics["last_epoch_accuracy"]) is not None:
        print(f"Top-1 of the last epoch, which validation did not select: {accuracy:.1%}")
    measure_random_splits(data)
    measure_pairs(data, folds)

    classifier = Classifier(run / filenames.ONNX_MODEL, args.detector)
    # With `--folds` or `--refit`, the calibration set is not the exported model's validation split.
    if classifier.detector and "fold" not in dataset.images:
        images = dataset.get_split("val", with_excluded=True)[: args.max_images]  # in hash order
        measure_smaller_animals(classifier, outputs.reference, images, folds)
    for directory in args.other:
        paths = sample_rows(pd.DataFrame({"path": list(iterate_image_paths(directory))}))["path"]
        measure_foreign_images(f"Images in {directory.name}", classifier, paths)
    if args.held_out:
        table = sample_rows(pd.read_csv(args.held_out, dtype=str, keep_default_na=False))
        paths = [args.held_out.parent / path for path in table["path"]]
        measure_held_out(classifier, table.assign(path=paths))


if __name__ == "__main__":
    main()
