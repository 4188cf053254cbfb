"""The `breed-train` command around `run_pipeline`: dispatch, signals and printed results."""

import logging
import os
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from breed_classifier.cli.entry_point import (
    freeze_imported_objects,
    handle_stop_signals,
    print_next_command,
)
from breed_classifier.cli.train_arguments import (
    SAMPLE_DIRECTORY,
    create_pipeline_options,
    format_training_flags,
    is_pipeline_requested,
    parse_training_flags,
)
from breed_classifier.common import filenames
from breed_classifier.common.atomic_io import create_output_directory
from breed_classifier.common.interruption import Interruption
from breed_classifier.config.options import PipelineOptions

if TYPE_CHECKING:
    from breed_classifier.stages import PipelineResult

logger = logging.getLogger(__name__)

Pipeline = Callable[[PipelineOptions, Interruption], "PipelineResult"]


def run_train_command(argv: list[str] | None, run_pipeline: Pipeline) -> int:
    args = parse_training_flags(argv)
    if is_pipeline_requested(args):
        _dispatch_command(args, run_pipeline)
    if args.demo_image and _is_primary_process():
        from breed_classifier.cli.demo import classify_demo_image

        return classify_demo_image(args)
    return 0


def _is_primary_process() -> bool:
    return not int(os.environ.get("RANK", 0))


def _dispatch_command(args: Namespace, run_pipeline: Pipeline) -> None:
    from breed_classifier.config.run_setup import read_overrides
    from breed_classifier.config.settings import resolve_settings

    options, interruption = create_pipeline_options(args), Interruption()
    resolve_settings(read_overrides(options))  # reports an invalid setting before torch loads
    if options.output_directory == SAMPLE_DIRECTORY:
        create_output_directory(SAMPLE_DIRECTORY.parent)

    with freeze_imported_objects():
        from breed_classifier import stages

    with handle_stop_signals(interruption.handle_signal):
        if options.mode == "check_data":
            if _is_primary_process():
                report_path = stages.check_data(options)
                logger.info(f"Open {report_path} to look through the doubtful photos.")
                print_next_command("breed-train", *format_training_flags(args))
        elif _is_primary_process():
            _print_result(run_pipeline(options, interruption), options)
        else:
            stages.train_replica(options, interruption)


def _print_result(result: "PipelineResult", options: PipelineOptions) -> None:
    from breed_classifier.reports.text_summary import format_run_metrics

    print(format_run_metrics(result.metrics), flush=True)
    if result.report_path:
        logger.info(f"Done. Open {result.report_path} to see how good the model is.")
    if result.onnx_path:
        model_path = options.output_directory / filenames.ONNX_MODEL
        print_next_command("breed-predict", "--model", model_path, result.example_image_path)
    else:
        print_next_command("breed-train", "--skip-training", "--out", options.output_directory)
