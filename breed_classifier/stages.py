"""The pipeline's six stages. Each takes the `RunContext` and the previous stages' results.

Modules that load timm or onnx are imported on use, because `--check-data` needs neither.
"""

import functools
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from breed_classifier.common import filenames
from breed_classifier.common.atomic_io import read_json
from breed_classifier.common.errors import UserError
from breed_classifier.common.file_ownership import reserve_entries
from breed_classifier.common.interruption import Interruption
from breed_classifier.config.options import PipelineOptions
from breed_classifier.config.run_directory import Run, lock_directory
from breed_classifier.config.run_setup import initialize_run, plan_run
from breed_classifier.data.class_map import read_class_map, resolve_export_names
from breed_classifier.data.corrections import read_run_corrections
from breed_classifier.data.dataset import SplitDataset, save_dataset
from breed_classifier.data.dataset_builder import build_dataset
from breed_classifier.data.download import fetch_default_dataset
from breed_classifier.data.folds import (
    assign_folds,
    create_fold_runs,
    get_training_pool,
    save_fold_run,
)
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.data.loading import (
    ImageMetadata,
    load_images,
    restore_dataset,
)
from breed_classifier.data.offline_augmentation import (
    AugmentedImages,
    get_augmented_directory,
    write_augmented_images,
)
from breed_classifier.evaluation.cross_validation import get_out_of_fold_probabilities
from breed_classifier.evaluation.evaluator import evaluate_run
from breed_classifier.evaluation.label_audit import audit_labels, write_audit
from breed_classifier.evaluation.result import EvaluationResult
from breed_classifier.imaging.synthetic import write_sample_dataset
from breed_classifier.models.device import configure_process, select_device, translate_oom_errors
from breed_classifier.models.feature_cache import compute_embeddings
from breed_classifier.models.image_classifier import validate_models
from breed_classifier.reports.data_check import write_data_check
from breed_classifier.reports.html_report import write_report
from breed_classifier.reports.metrics_output import write_metrics
from breed_classifier.training.distillation import DistillationTargets, compute_distillation_targets
from breed_classifier.training.distributed import DistributedContext, init_process_group
from breed_classifier.training.transfer import (
    get_source_class_names,
    load_parent_dataset,
    read_checkpoint_settings,
)

logger = logging.getLogger(__name__)


@dataclass
class RunContext:
    options: PipelineOptions
    run: Run  # stage 1 fills in the default data path, and stage 2 an archived `start_from`
    is_resumed: bool
    device: torch.device
    distributed: DistributedContext
    interruption: Interruption

    @property
    def image_cache(self) -> ImageCache:
        return ImageCache(self.run.cache)

    @functools.cached_property
    def parent_dataset(self) -> SplitDataset | None:
        return load_parent_dataset(self.run)

    @functools.cached_property
    def source_class_names(self) -> list[str]:
        """Raises `UserError` if the `--start-from` model does not fit the settings."""
        return get_source_class_names(self.run) if self.run.start_from else []

    @functools.cached_property
    def needs_training(self) -> bool:
        """Valid from stage 3 on: until then, the directory may hold a previous run."""
        from breed_classifier.training.initialization import is_training_complete

        return self.options.mode != "evaluate_only" and not is_training_complete(self.run)


@dataclass(frozen=True)
class PipelineResult:
    output_directory: Path
    metrics: dict[str, Any]  # the content of metrics.json
    checkpoint_path: Path
    onnx_path: Path | None  # None if the export was skipped
    report_path: Path | None
    example_image_path: Path  # a validation image


@contextmanager
def open_run(options: PipelineOptions, interruption: Interruption) -> Iterator[RunContext]:
    """Select the device, lock the output and cache directories, and resolve the settings."""
    configure_process()
    device, directory = select_device(options.device), options.output_directory
    distributed = DistributedContext()
    with ExitStack() as stack:
        if options.mode == "check_data":
            directory = reserve_entries(directory / "data_check", filenames.DATA_CHECK_FILES)
        else:
            distributed = stack.enter_context(init_process_group(device))
        stack.enter_context(lock_directory(directory))
        class_map = read_class_map(options.class_map_path) if options.class_map_path else None
        use_gpu = device.type == "cuda"
        run, is_resumed = plan_run(options, use_gpu, read_checkpoint_settings, class_map)
        if options.mode != "check_data":  # runs can share a cache, but not at the same time
            stack.enter_context(lock_directory(get_augmented_directory(ImageCache(run.cache))))
        stack.enter_context(translate_oom_errors())
        yield RunContext(options, run, is_resumed, device, distributed, interruption)


def load_metadata(context: RunContext) -> ImageMetadata | SplitDataset:
    """Stage 1: find, label and decode every image. A resumed run returns its stored split."""
    run, options = context.run, context.options
    has_stored_split = context.is_resumed and (run / filenames.DATASET_MANIFEST).exists()
    if not has_stored_split:  # fail before any slow work
        if options.mode != "check_data":  # which does not build the model
            validate_models(run.settings, needs_pretrained_weights=not run.start_from)
        read_run_corrections(run)
        if run.settings.keep_classes:
            from breed_classifier.training.keep_classes import load_source_calibration

            load_source_calibration(run)
        known_class_names = context.source_class_names
    if options.use_sample_data:
        run = replace(run, data=[write_sample_dataset(run / "sample_photos")])
    if has_stored_split:
        logger.info("Stages 1 and 2 of 6: using the run's own photos and split")
        check_corrections = bool(options.exclusions_path or options.corrections_path)
        return restore_dataset(run, check_corrections, options.mode == "evaluate_only")

    logger.info("Stage 1 of 6: load and check the photos")
    context.run = run = replace(run, data=run.data or [fetch_default_dataset()])
    return load_images(run, known_class_names)


def split_dataset(context: RunContext, metadata: ImageMetadata | SplitDataset) -> SplitDataset:
    """Stage 2: group near-duplicates and split by group. The run is saved from here on."""
    if isinstance(metadata, SplitDataset):
        dataset = metadata
    else:
        dataset, _ = _build_split(context, metadata)
        dataset = assign_folds(dataset, context.run.settings, context.parent_dataset)
    if context.options.mode == "evaluate_only" and (path := context.options.class_map_path):
        export_names = resolve_export_names(read_class_map(path), dataset.class_names)
        context.run = replace(context.run, export_names=export_names)
    context.run = initialize_run(context.run, context.is_resumed)
    save_dataset(dataset, context.run)
    return dataset


def augment_dataset(context: RunContext, dataset: SplitDataset) -> AugmentedImages | None:
    """Stage 3: write the training images and their augmented copies, unless nothing needs them."""
    force = context.options.force_augment
    if not (context.needs_training or force) or context.run.settings.keep_classes:
        return None
    logger.info("Stage 3 of 6: augment")
    samples = get_training_pool(dataset)
    return write_augmented_images(samples, context.run.settings, context.image_cache, force)


def train_model(
    context: RunContext, dataset: SplitDataset, augmented_images: AugmentedImages | None
) -> None:
    """Stage 4: audit the labels, train, and write the best and the last checkpoint."""
    from breed_classifier.training.head_refit import refit_head
    from breed_classifier.training.initialization import initialize_training, is_training_complete
    from breed_classifier.training.trainer import Trainer

    run, settings = context.run, context.run.settings
    if context.needs_training and settings.keep_classes:
        from breed_classifier.training.keep_classes import train_keeping_classes

        logger.info("Stage 4 of 6: fit the head, keeping the source model's classes")
        write_audit(_compute_targets_and_audit(context, dataset)[1], run / filenames.AUDIT)
        train_keeping_classes(run, dataset, context.device)
    elif context.needs_training and augmented_images:
        logger.info(
            f"Stage 4 of 6: train {settings.model} on {context.device} (recipe {settings.recipe})"
        )
        targets, audit = _compute_targets_and_audit(context, dataset)
        write_audit(audit, run / filenames.AUDIT)
        pool = get_training_pool(dataset)

        def train_run(run: Run, dataset: SplitDataset, targets: DistillationTargets | None) -> None:
            rows = pool.index.get_indexer(dataset.get_split("train").index)
            images = augmented_images.select_images(rows)
            inputs = initialize_training(run, dataset, images, targets, context.device)
            context.distributed.broadcast_object(inputs)  # `train_replica` receives this
            arguments = (context.device, context.distributed, context.interruption)
            Trainer(inputs, *arguments, context.options.tensorboard).train()

        for fold_run, fold_dataset in create_fold_runs(run, dataset):
            save_fold_run(fold_run, fold_dataset)
            if not is_training_complete(fold_run):
                logger.info(f"  Training without fold {fold_run.output_directory.name}")
                train_run(fold_run, fold_dataset, _compute_targets(context, fold_dataset))
        if settings.refit_head:
            refit_head(run, dataset, context.device)
        else:
            train_run(run, dataset, targets)
    context.distributed.broadcast_object(None)


def evaluate_model(context: RunContext, dataset: SplitDataset) -> EvaluationResult:
    """Stage 5: score and calibrate the best checkpoint, and write the metrics."""
    logger.info("Stage 5 of 6: evaluate")
    run = context.run
    evaluation = evaluate_run(run, dataset, context.device, context.options.detector)
    write_metrics(evaluation, run)
    if run.settings.folds:  # the fold models judge the labels better than a linear probe
        probabilities = get_out_of_fold_probabilities(evaluation.validation, dataset)
        audit = audit_labels(dataset, probabilities, context.image_cache, context.device)
        write_audit(audit, run / filenames.AUDIT)
    return evaluation


def export_model(
    context: RunContext, dataset: SplitDataset, evaluation: EvaluationResult
) -> PipelineResult:
    """Stage 6: write the ONNX file and then the report. A failure in one spares the other."""
    from breed_classifier.export.onnx_export import export_run
    from breed_classifier.export.quantization import quantize_run
    from breed_classifier.training.initialization import is_training_complete

    run, options = context.run, context.options
    metrics = read_json(run / filenames.METRICS)
    try:
        if options.export:
            logger.info("Stage 6 of 6: export")
            export_run(run, evaluation, options.opset)
        with suppress(UserError):  # a damaged last checkpoint must not block --skip-training
            if options.mode != "evaluate_only" or is_training_complete(run):
                run.mark_finished()
    finally:
        if options.write_report:
            write_report(run, dataset, evaluation, metrics, options.format_unstored_flags())
    if options.export and options.int8:
        quantize_run(run, evaluation)
    return PipelineResult(
        output_directory=run.output_directory,
        metrics=metrics,
        checkpoint_path=run / filenames.BEST_CHECKPOINT,
        onnx_path=run / filenames.ONNX_MODEL if options.export else None,
        report_path=run / filenames.REPORT if options.write_report else None,
        example_image_path=Path(evaluation.validation.images["path"].iloc[0]),
    )


def check_data(options: PipelineOptions) -> Path:
    """Run stages 1 and 2 and the label audit without starting a run. Return the report's path."""
    with open_run(options, Interruption()) as context:
        metadata = load_metadata(context)
        assert isinstance(metadata, ImageMetadata)
        dataset, near_duplicates = _build_split(context, metadata)
        _, audit = _compute_targets_and_audit(context, dataset)
        return write_data_check(context.run, dataset, near_duplicates, audit, options.write_report)


def train_replica(options: PipelineOptions, interruption: Interruption) -> None:
    """Take part in stage 4 as a torchrun process of rank above 0."""
    from breed_classifier.training.trainer import Trainer

    configure_process()
    device = select_device(options.device)
    with init_process_group(device) as distributed, translate_oom_errors():
        while inputs := distributed.broadcast_object():
            Trainer(inputs, device, distributed, interruption).train()


def _build_split(context: RunContext, metadata: ImageMetadata) -> tuple[SplitDataset, pd.DataFrame]:
    logger.info("Stage 2 of 6: group copies and split")
    get_embeddings = functools.partial(
        compute_embeddings, image_cache=context.image_cache, device=context.device
    )
    kept_names = context.source_class_names if context.run.settings.keep_classes else ()
    return build_dataset(
        metadata, context.run, context.parent_dataset, get_embeddings, context.device, kept_names
    )


def _compute_targets_and_audit(
    context: RunContext, dataset: SplitDataset
) -> tuple[DistillationTargets | None, pd.DataFrame]:
    """Return the teachers' targets and the label audit, which uses their predictions."""
    targets = _compute_targets(context, dataset)
    probabilities = targets.out_of_fold if targets else None
    return targets, audit_labels(dataset, probabilities, context.image_cache, context.device)


def _compute_targets(context: RunContext, dataset: SplitDataset) -> DistillationTargets | None:
    if context.run.settings.keep_classes:
        return None
    samples, class_count = dataset.get_split("train"), len(dataset.class_names)
    return compute_distillation_targets(
        samples, class_count, context.run.settings, context.image_cache, context.device
    )
