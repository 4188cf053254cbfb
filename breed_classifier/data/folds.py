"""`--folds` and `--refit`: which model scores each image, and the runs that train those models.

The `fold` column numbers the model that scores an image without having trained on it. The run's
own model scores its `val` images; every other fold is a run of its own in `OUT/folds/`.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from breed_classifier.common.errors import UserError
from breed_classifier.common.file_ownership import reserve_entries
from breed_classifier.config.run_directory import Run
from breed_classifier.config.settings import Settings
from breed_classifier.data.dataset import PARENT_RUN_ONLY, UNSCORED_FOLD, SplitDataset, save_dataset

FOLDS_DIRECTORY = "folds"


def assign_folds(
    dataset: SplitDataset, settings: Settings, parent_dataset: SplitDataset | None
) -> SplitDataset:
    """Add the `fold` column, and set `split` to what the exported model trains on.

    With `folds`, the training and validation images are partitioned by group, and the exported
    model is that of fold 1. With a refit, it trains on all of them. Test images are left alone.
    """
    if not (settings.folds or settings.trains_on_validation):
        return dataset
    images = dataset.images
    is_pooled = images["split"].isin(["train", "val"]) & images["breed"].isin(dataset.class_names)
    folds = pd.Series(UNSCORED_FOLD, images.index)
    if settings.folds:
        is_unscorable = (images["split"] == PARENT_RUN_ONLY) | dataset.get_column("is_guess", False)
        if parent_dataset:  # the initial weights were trained on these
            is_unscorable |= images["hash"].isin(parent_dataset.get_trained_samples()["hash"])
        is_scorable = is_pooled & ~images["group"].isin(images["group"][is_unscorable])
        folds[is_scorable] = _partition_groups(images[is_scorable], settings)
        folds[_find_indispensable_rows(images.assign(fold=folds)[is_pooled])] = UNSCORED_FOLD
        if (fold_count := folds[folds != UNSCORED_FOLD].nunique()) < settings.folds:
            raise UserError(
                f"folds is {settings.folds}, but the groups of photos fill only {fold_count}"
            )
    else:
        folds[is_pooled & (images["split"] == "val")] = 1
    split = np.where((folds == 1) & (not settings.trains_on_validation), "val", "train")
    return replace(
        dataset, images=images.assign(fold=folds, split=images["split"].mask(is_pooled, split))
    )


def _partition_groups(images: pd.DataFrame, settings: Settings) -> np.ndarray:
    """Return a fold number from 1 for each row, stratified by class."""
    from sklearn.model_selection import StratifiedGroupKFold

    seed = settings.get_split_seed() % 2**32
    splitter = StratifiedGroupKFold(settings.folds, shuffle=True, random_state=seed)
    folds = np.zeros(len(images), int)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on small classes
            splits = list(splitter.split(images, images["breed"], images["group"]))
    except ValueError as error:
        raise UserError(f"there are too few photos for {settings.folds} folds: {error}") from error
    for fold, (_, rows) in enumerate(splits, 1):
        folds[rows] = fold
    return folds


def _find_indispensable_rows(pool: pd.DataFrame) -> pd.Index:
    """Return the groups' rows of each class that holding out one fold would leave untrained."""
    trainable = pool[~pool["excluded"]]
    is_confined = trainable.groupby("breed")["fold"].transform("nunique") == 1
    return pool.index[pool["group"].isin(trainable["group"][is_confined])]


def restore_validation_split(dataset: SplitDataset) -> SplitDataset:
    """Undo `assign_folds` for a refit without `folds`."""
    images = dataset.images
    split = images["split"].mask(images["fold"] != UNSCORED_FOLD, "val")
    return replace(dataset, images=images.assign(split=split).drop(columns="fold"))


def get_training_pool(dataset: SplitDataset) -> pd.DataFrame:
    """Return the images that any of the run's models trains on."""
    samples = dataset.get_split("train")
    if "fold" not in dataset.images:
        return samples
    return pd.concat([samples, dataset.get_split("val")]).sort_index()


def create_fold_runs(run: Run, dataset: SplitDataset) -> list[tuple[Run, SplitDataset]]:
    """Return a run and its dataset for each fold that the exported model trains on."""
    if "fold" not in (images := dataset.images):
        return []
    overrides = {"folds": 0, "refit": False, "refit_head": False, "best_metric": "last"}
    settings = run.settings.model_copy(update=overrides)
    is_pooled = images["split"].isin(["train", "val"])
    fold_runs = []
    for fold in sorted(set(images["fold"][images["split"] == "train"]) - {UNSCORED_FOLD}):
        split = images["split"].mask(is_pooled, np.where(images["fold"] == fold, "val", "train"))
        fold_images = images.assign(split=split).drop(columns="fold")[split != "test"]
        directory = run / FOLDS_DIRECTORY / str(fold)
        fold_run = replace(run, output_directory=directory, settings=settings, is_finished=False)
        fold_runs.append((fold_run, replace(dataset, images=fold_images)))
    return fold_runs


def save_fold_run(fold_run: Run, dataset: SplitDataset) -> None:
    """Store a fold as a run that `breed-info` can open."""
    directory = fold_run.output_directory
    reserve_entries(directory.parent, [directory.name])
    directory.mkdir(exist_ok=True)
    fold_run.save_settings()
    save_dataset(dataset, fold_run)
