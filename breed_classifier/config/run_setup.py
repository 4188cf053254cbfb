"""From `PipelineOptions` to a `Run`: a new one, or the stored one when it is continued."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from breed_classifier.common import filenames
from breed_classifier.common.errors import UserError
from breed_classifier.config.options import PipelineOptions
from breed_classifier.config.run_directory import (
    Run,
    archive_run,
    find_run,
    load_run,
    validate_input_paths,
    validate_output_directory,
)
from breed_classifier.config.settings import INHERITED_KEYS, read_toml, resolve_settings

logger = logging.getLogger(__name__)

# `--keep-classes` fits only the head, in one step.
_KEEP_CLASSES_CONFLICTS = ("epochs", "frozen_epochs", "folds", "refit", "refit_head")


def read_overrides(options: PipelineOptions) -> dict[str, Any]:
    """Return the explicit settings of the config file and the flags."""
    overrides = read_toml(options.config_path) if options.config_path else {}
    return overrides | dict(options.setting_overrides)


def plan_run(
    options: PipelineOptions,
    use_gpu: bool,
    read_checkpoint_settings: Callable[[Path], Mapping[str, Any]],
    class_map: dict[str, str] | None = None,
) -> tuple[Run, bool]:
    """Return the run for `options`, and whether it is a stored one. The caller holds the lock.

    `class_map` is the content of `options.class_map_path`.
    """
    directory = options.output_directory.resolve()
    stored_run = None if options.mode == "check_data" else find_run(directory)
    if stored_run and stored_run.archive_destination:
        archive_run(stored_run)
        stored_run = None
    overrides, paths = read_overrides(options), _resolve_paths(options)
    if class_map and options.mode != "evaluate_only":  # there it only renames the export
        overrides["class_map"] = class_map
        paths["class_map"] = options.class_map_path and options.class_map_path.resolve()

    if options.mode == "evaluate_only":
        stored_run = load_run(directory)
        if not (stored_run / filenames.BEST_CHECKPOINT).exists():
            raise UserError(f"the run in {directory} has no checkpoint yet; use --resume")
    if stored_run and options.mode in ("resume", "evaluate_only"):
        _validate_resume(stored_run, overrides, paths.pop("start_from", None))
        return replace(stored_run, **paths), True
    if stored_run and not stored_run.is_finished and options.mode != "restart":
        raise UserError(
            f"the run in {directory} is unfinished. Add --resume to continue it, or --restart to "
            "set it aside and start anew."
        )

    if overrides.get("keep_classes"):
        if "start_from" not in paths:
            raise UserError("--keep-classes needs --start-from, the model whose classes it keeps")
        if conflicts := [key for key in _KEEP_CLASSES_CONFLICTS if overrides.get(key)]:
            raise UserError(f"--keep-classes fits only the head; leave out {', '.join(conflicts)}")
    if "start_from" in paths:
        source_settings = read_checkpoint_settings(paths["start_from"])
        inherited = {key: source_settings[key] for key in INHERITED_KEYS if key not in overrides}
        assignments = ", ".join(f"{key} = {value}" for key, value in inherited.items())
        logger.info(f"Settings taken from --start-from: {assignments or 'none'}")
        overrides = inherited | overrides
    if options.use_sample_data:
        overrides = {"recipe": "quick"} | overrides
    if options.force_augment:  # it asks for the augmented files
        overrides = {"online_augmentation": False} | overrides
    paths.setdefault("cache", directory / "dataset")
    run = Run(directory, resolve_settings(overrides, use_gpu), **paths)
    if options.mode != "check_data":
        validate_output_directory(run)
        config_path = options.config_path and options.config_path.resolve()
        input_files = [run.exclude, run.corrections, run.class_map, config_path]
        validate_input_paths(run, [*run.data, *filter(None, input_files)])
    return run, False


def _resolve_paths(options: PipelineOptions) -> dict[str, Any]:
    """Return the path fields of `Run` that `options` sets, as absolute paths."""
    candidates = {
        "cache": options.cache_directory,
        "exclude": options.exclusions_path,
        "corrections": options.corrections_path,
        "start_from": options.initial_checkpoint,
    }
    paths: dict[str, Any] = {key: path.resolve() for key, path in candidates.items() if path}
    if options.data_paths:
        paths["data"] = [path.resolve() for path in options.data_paths]
    return paths


def _validate_resume(run: Run, overrides: dict[str, Any], start_from: Path | None) -> None:
    """Raise `UserError` naming each explicit value that differs from the stored `run`."""
    stored = run.settings.model_dump()
    resolve_settings({"recipe": stored["recipe"]} | overrides)  # rejects unknown keys
    differences = [
        f"{key} is {value}, but the run has {stored[key]}"
        for key, value in overrides.items()
        if value != stored[key]
    ]
    # A run that started from its own directory's previous run stores the archived path.
    own_paths = (run.start_from, run.output_directory)
    if start_from and start_from not in own_paths and start_from.parent not in own_paths:
        differences.append(f"--start-from is {start_from}, but the run has {run.start_from}")
    if differences:
        raise UserError(f"{'; '.join(differences)}. Leave that out, or start a new run.")


def initialize_run(run: Run, is_resumed: bool) -> Run:
    """Save `run` once its settings and data are validated, archiving any previous run."""
    if not is_resumed and (previous_run := find_run(run.output_directory)):
        destination = archive_run(previous_run)
        if run.start_from == run.output_directory:
            run = replace(run, start_from=destination)
        elif run.start_from and not run.start_from.exists():  # a checkpoint of the previous run
            run = replace(run, start_from=destination / run.start_from.name)
    run.save_settings()
    return run
