"""`--refit-head`: add the validation images to a trained model's head. The backbone stays fixed."""

import logging

import pandas as pd
import torch

from breed_classifier.common import filenames
from breed_classifier.config.run_directory import Run
from breed_classifier.data.dataset import SplitDataset
from breed_classifier.data.folds import create_fold_runs
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.models.batch_inference import compute_logits_and_features
from breed_classifier.models.checkpoint import (
    TrainingState,
    load_checkpoint,
    load_model,
    save_checkpoint,
)
from breed_classifier.models.head_update import HEAD_FOLD_COUNT, FoldHeads, update_head
from breed_classifier.models.linear_probe import assign_group_folds
from breed_classifier.training.metrics_logger import MetricsLogger

logger = logging.getLogger(__name__)


def refit_head(run: Run, dataset: SplitDataset, device: torch.device) -> None:
    """Write `run`'s checkpoints from those of its one fold run, which must be complete."""
    logger.info("  Refitting the head on the validation photos")
    ((fold_run, fold_dataset),) = create_fold_runs(run, dataset)
    model = load_model(fold_run / filenames.BEST_CHECKPOINT)
    validation = fold_dataset.get_split("val", with_excluded=True)
    folds = assign_group_folds(validation["group"].to_numpy(), HEAD_FOLD_COUNT)
    images = pd.concat(
        [
            fold_dataset.get_split("train").assign(head_fold=-1),
            validation.assign(head_fold=folds)[~validation["excluded"]],
        ]
    )
    features = compute_logits_and_features(model, images, ImageCache(run.cache), device)[1]
    labels, image_folds = (torch.tensor(images[key].to_numpy()) for key in ("index", "head_fold"))
    head = model.cpu().head
    heads = [
        update_head(head, features[image_folds != fold], labels[image_folds != fold], device)
        for fold in range(folds.max() + 1)
    ]
    fold_heads = FoldHeads(
        torch.stack([fold_head.weight.data for fold_head in heads]),
        torch.stack([fold_head.bias.data for fold_head in heads]),
        torch.tensor(folds),
    )
    model.head, model.settings = update_head(head, features, labels, device), run.settings

    state = TrainingState(**load_checkpoint(fold_run / filenames.LAST_CHECKPOINT)["position"])
    MetricsLogger(run).write_history(state)
    save_checkpoint(run / filenames.BEST_CHECKPOINT, model, state, fold_heads=fold_heads._asdict())
    save_checkpoint(run / filenames.LAST_CHECKPOINT, model, state)
