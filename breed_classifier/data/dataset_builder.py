"""Stage 2: from validated images to a `SplitDataset`, with related images in one group."""

import logging
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from breed_classifier.common.errors import UserError
from breed_classifier.common.messages import format_truncated_list
from breed_classifier.config.run_directory import Run
from breed_classifier.data.corrections import apply_corrections, resolve_corrections
from breed_classifier.data.dataset import PARENT_RUN_ONLY, SplitDataset
from breed_classifier.data.graph import Pair, find_connected_components, find_equal_pairs
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.data.loading import ImageMetadata
from breed_classifier.data.model_guesses import GUESS
from breed_classifier.data.name_stems import find_stem_pairs
from breed_classifier.data.near_duplicates import EmbeddingFunction, find_near_duplicates
from breed_classifier.data.path_recovery import verify_file_hashes
from breed_classifier.data.split import LEAKED, PARENT_TRAIN, PARENT_VALIDATION, split_images

logger = logging.getLogger(__name__)

_LEAK_REASON = "a copy or a member of its group is on the other side of the given split"


def build_dataset(
    metadata: ImageMetadata,
    run: Run,
    parent_dataset: SplitDataset | None,
    get_embeddings: EmbeddingFunction,
    device: torch.device,
    kept_class_names: Collection[str] = (),
) -> tuple[SplitDataset, pd.DataFrame]:
    """Group and split the images. Also return the verified pairs of near-duplicates.

    `kept_class_names` are classes of the model even if they have no image.
    """
    images, skipped_files = metadata.images, metadata.skipped_files
    if len({*images["breed"], *kept_class_names}) < 2:
        raise UserError(
            f"training needs two classes or more, but found only {images['breed'][0]!r}"
        )
    decisions = resolve_corrections(run, images, skipped_files, kept_class_names)
    guessed_paths = set(images["path"][images["split"] == GUESS])
    images = images.assign(excluded=False)
    absent_images = images[:0]
    if parent_dataset:
        images, absent_images = _merge_parent_images(images, parent_dataset)

    embeddings = get_embeddings(images)
    copies, inlier_counts = find_near_duplicates(
        images, ImageCache(run.cache), lambda _: embeddings, device
    )
    sizes = np.bincount(copies)
    logger.info(
        f"  {sizes[sizes > 1].sum():,} photos have a near-copy; the largest set has {sizes.max()}."
    )
    pair_table = _build_pair_table(images["path"].tolist(), inlier_counts)
    edges = find_equal_pairs(copies.tolist()) + find_equal_pairs(images["group"])
    groups = find_connected_components(len(images), edges)
    if not run.settings.group_pattern:
        edges += find_stem_pairs(images, embeddings, groups, device)
        groups = find_connected_components(len(images), edges)

    labels, hashes, given_splits = (images[name].tolist() for name in ("breed", "hash", "split"))
    splits = split_images(labels, groups.tolist(), hashes, given_splits, run.settings)
    images = images.assign(split=splits, group=groups, copy=copies)
    images.loc[images["source"] == "", "split"] = PARENT_RUN_ONLY
    absent_images = absent_images.assign(split=PARENT_RUN_ONLY, group=-1, copy=-1)
    images = pd.concat([images, absent_images], ignore_index=True)
    leaked = images[images["split"] == LEAKED]
    if len(leaked):
        examples = format_truncated_list([Path(path).name for path in leaked["path"]], 3)
        logger.info(f"  Left out {len(leaked)}, {_LEAK_REASON}: {examples}")
        leaked_files = leaked[["path", "breed"]].assign(reason=_LEAK_REASON)
        skipped_files = pd.concat([skipped_files, leaked_files])
    images = apply_corrections(images[images["split"] != LEAKED].reset_index(drop=True), decisions)
    if guessed_paths:
        images["is_guess"] = images["path"].isin(guessed_paths)
    trained_labels = images.loc[(images["split"] == "train") & ~images["excluded"], "breed"]
    dataset = SplitDataset(
        images,
        skipped_files,
        sorted({*trained_labels, *kept_class_names}),
        is_overlap_checked=parent_dataset.is_overlap_checked
        if parent_dataset
        else not run.start_from,
    )
    _validate_split(dataset, len(leaked), parent_dataset is not None)
    _log_split(dataset)
    return dataset, pair_table


def _build_pair_table(paths: list[str], inlier_counts: dict[Pair, int]) -> pd.DataFrame:
    rows = [(count, paths[i], paths[j]) for (i, j), count in inlier_counts.items()]
    return pd.DataFrame(sorted(rows), columns=["keypoints", "first", "second"])


def _merge_parent_images(
    images: pd.DataFrame, parent_dataset: SplitDataset
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep the parent run's splits, and add its training images so that their copies are found.

    Also return the parent's training images whose files no longer exist.
    """
    parent_images = parent_dataset.images
    given_splits = parent_images["split"].map(
        {
            "train": PARENT_TRAIN,
            PARENT_RUN_ONLY: PARENT_TRAIN,
            "val": PARENT_VALIDATION,
            "test": "test",
        }
    )
    splits = images["hash"].map(dict(zip(parent_images["hash"], given_splits, strict=True)))
    splits = splits.mask((images["split"] == GUESS) & (splits != PARENT_TRAIN))
    images = images.assign(split=splits.fillna(images["split"]))
    trained = parent_dataset.get_trained_samples()
    removed = trained[~trained["hash"].isin(images["hash"])]
    removed = removed.assign(split=PARENT_TRAIN, source="", breed="", group="", excluded=False)
    removed = removed[images.columns]
    exists = verify_file_hashes(removed) if len(removed) else np.zeros(0, bool)
    if absent_count := (~exists).sum():
        logger.info(
            f"  {absent_count} earlier training photos are gone, so their copies cannot be found."
        )
    return pd.concat([images, removed[exists]], ignore_index=True), removed[~exists]


def _validate_split(dataset: SplitDataset, leaked_count: int, has_parent: bool) -> None:
    if len(dataset.class_names) < 2:
        cause = (
            f" after {leaked_count} photos were left out because their groups cross the given "
            "split. Pass the photos without that split, or define groups with group_pattern"
        )
        raise UserError(
            "training needs two classes or more, but the training split has "
            f"{len(dataset.class_names)}{cause if leaked_count else ''}"
        )
    if dataset.get_split("train").empty:
        raise UserError("no photo is left for training")
    if dataset.get_split("val").empty and dataset.get_column("is_guess", False).any():
        raise UserError(
            "no photo is left for validation, because a model's unreviewed guesses are never "
            "scored against. Add labelled photos with another --data, or label these with "
            "`breed-predict --review`."
        )
    if dataset.get_split("val").empty:
        parent_cause = ". Photos that the --start-from model was trained on do not count"
        raise UserError(
            "no photo is left for validation: a class needs two photos that are not copies, and "
            f"not in one group{parent_cause if has_parent else ''}"
        )


def _log_split(dataset: SplitDataset) -> None:
    training, validation, test = (dataset.get_split(split) for split in ("train", "val", "test"))
    logger.info(
        f"  {len(training):,} training, {len(validation):,} validation, {len(test):,} test photos."
    )
    if excluded_count := dataset.images["excluded"].sum():
        logger.info(f"  {excluded_count} more are excluded.")
    if relabeled_count := (dataset.get_original_labels() != dataset.images["breed"]).sum():
        logger.info(f"  --corrections relabelled {relabeled_count}.")
    if guess_count := dataset.get_column("is_guess", False).sum():
        logger.info(f"  {guess_count} have a model's unreviewed guess, and are only trained on.")
    if not dataset.is_overlap_checked:
        logger.warning(
            "  The training photos of the --start-from model are unknown, so overlap with them "
            "cannot be checked. If it was trained on these photos, the scores are too high."
        )
    if unvalidated := sorted(set(training["breed"]) - set(validation["breed"])):
        names = format_truncated_list(unvalidated, 20)
        logger.info(f"  Trained, but with no validation photo: {names}")
    if untrained := sorted(set(dataset.images["breed"]) - {"", *dataset.class_names}):
        names = format_truncated_list(untrained, 20)
        logger.info(f"  With no training photo, so neither learnt nor scored: {names}")
