"""The flags of `breed-train`. Imports nothing heavy, so that `--help` is instant."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from breed_classifier.config.options import Mode, PipelineOptions

SETTING_FLAGS = {
    "recipe": (str, "NAME", "default, quick, best, large, classic, flowers, terrain or bark"),
    "model": (str, "NAME", "any timm classifier, small_cnn or mlp"),
    "epochs": (int, "N", "fine-tuning epochs"),
    "frozen_epochs": (int, "N", "epochs that train only the head"),
    "augment_copies": (int, "N", "augmented copies of each training photo"),
    "image_size": (int, "PX", "side length of the network's input"),
    "batch_size": (int, "N", "photos per step and process"),
    "folds": (int, "N", "cross-validate by group"),
    "seed": (int, "N", "determines the split and all other randomness"),
}
LABEL_FLAGS = {
    "path_column": (str, "NAME", "the label table's column of image paths"),
    "label_column": (str, "NAME", "the label table's column of labels"),
    "label_pattern": (str, "REGEX", "take labels from file names: the first capture group"),
}
SAMPLE_DIRECTORY = Path("runs/sample")
# These flags apply to classification, so they do not make `--demo-image` start the pipeline.
_DEMO_FLAGS = {"demo_image", "detector", "detect_threshold", "out", "cache", "device", "sample"}


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that locate a run, for `breed-train` and `breed-info`."""
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="the run's directory (default: the current one)")
    add("--cache", type=Path, metavar="DIR", help="for rebuildable files (default: OUT/dataset)")
    add("--sample", action="store_true", help=f"use a small generated set, in {SAMPLE_DIRECTORY}")
    add("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")


def add_setting_flags(
    parser: argparse._ActionsContainer, flags: Mapping[str, tuple[type, str, str]]
) -> None:
    for key, (value_type, metavar, description) in flags.items():
        flag = f"--{key.replace('_', '-')}"
        parser.add_argument(flag, type=value_type, metavar=metavar, help=description)


def resolve_output_directory(args: argparse.Namespace) -> Path:
    return args.out or (SAMPLE_DIRECTORY if args.sample else Path())


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Train a classifier on labelled photos.")
    add = parser.add_argument
    add("--data", type=Path, action="append", metavar="PATH", help="a directory, table or archive")
    add_run_flags(parser)
    add("--check-data", action="store_true", help="only check, split and audit the photos")
    add("--exclude", type=Path, metavar="FILE.csv", help="photos to leave out after the split")
    add("--corrections", type=Path, metavar="FILE.csv", help="label decisions from the report")
    add("--class-map", type=Path, metavar="FILE", help="rename or merge classes: CSV or JSON")
    add("--start-from", metavar="shipped|RUN|FILE", help="initial weights")
    add("--keep-classes", action="store_true", help="keep its classes that the data lacks")
    add("--tensorboard", action="store_true", help="also log to OUT/tensorboard")
    add_setting_flags(parser.add_argument_group("ambiguous data"), LABEL_FLAGS)

    settings = parser.add_argument_group("settings")
    add = settings.add_argument
    add("--config", type=Path, metavar="FILE.toml", help="overrides the recipe; flags override it")
    add("--set", action="append", metavar="KEY=VALUE", help="any setting; repeatable")
    add_setting_flags(settings, SETTING_FLAGS)
    add("--refit", action="store_true", default=None, help="train on the validation photos too")
    add("--refit-head", action="store_true", default=None, help="as --refit, for the head only")

    stages = parser.add_argument_group("stages")
    add = stages.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="continue the run, or start one if there is none")
    add("--skip-training", action="store_true", help="evaluate and export the best checkpoint")
    add = stages.add_argument
    add("--restart", action="store_true", help="archive an unfinished run and start anew")
    add("--force-augment", action="store_true", help="rebuild the augmented set")
    add("--skip-export", action="store_true", help="leave out stage 6")
    add("--skip-report", action="store_true", help="write no report.html")
    add("--opset", type=int, choices=(13, 18), default=18, help="of the ONNX file (18)")
    add("--int8", action="store_true", help="export 8-bit weights: a third of the size")

    add = parser.add_argument_group("classifying").add_argument
    add("--demo-image", metavar="PHOTO", help="classify a photo with the run's model")
    add("--detector", metavar="FILE.onnx|none", help="a YOLOv8 file, or none for the whole photo")
    add("--detect-threshold", type=float, metavar="P", help="lowest detection score (0.25)")
    return parser


def parse_training_flags(argv: list[str] | None) -> argparse.Namespace:
    parser = create_parser()
    args = parser.parse_args(argv)
    if args.sample and args.data:
        parser.error("--sample generates its own photos; leave out --data")
    return args


def find_explicit_flags(args: argparse.Namespace) -> dict[str, object]:
    """Return the values in `args` that differ from the parser's defaults."""
    defaults = vars(create_parser().parse_args([]))
    return {key: value for key, value in vars(args).items() if value != defaults[key]}


def is_pipeline_requested(args: argparse.Namespace) -> bool:
    """`--demo-image` only classifies, unless a flag or a missing sample run needs the pipeline."""
    needs_sample_run = args.sample and not resolve_output_directory(args).exists()
    return (
        not args.demo_image
        or needs_sample_run
        or bool(find_explicit_flags(args).keys() - _DEMO_FLAGS)
    )


def format_training_flags(args: argparse.Namespace) -> list[str]:
    """Return the flags that train on exactly the split that `--check-data` checked."""
    flags = []
    for key, value in find_explicit_flags(args).items():
        flag = f"--{key.replace('_', '-')}"
        if isinstance(value, list):
            flags += [f"{flag}={item}" for item in value]
        elif key != "check_data":
            flags.append(flag if value is True else f"{flag}={value}")
    return flags


def create_pipeline_options(args: argparse.Namespace) -> PipelineOptions:
    from breed_classifier.config.settings import parse_assignment
    from breed_classifier.inference.model_metadata import resolve_model_name

    overrides = dict(map(parse_assignment, args.set or []))
    keys = (*SETTING_FLAGS, *LABEL_FLAGS, "refit", "refit_head")
    flag_values = {key: getattr(args, key) for key in keys}
    overrides |= {key: value for key, value in flag_values.items() if value is not None}
    if args.keep_classes:
        overrides["keep_classes"] = True
    modes: dict[Mode, bool] = {
        "check_data": args.check_data,
        "evaluate_only": args.skip_training,
        "resume": args.resume,
        "restart": args.restart,
        "new": True,
    }
    return PipelineOptions(
        data_paths=args.data or (),
        output_directory=resolve_output_directory(args),
        cache_directory=args.cache,
        config_path=args.config,
        setting_overrides=overrides,
        mode=next(mode for mode, is_selected in modes.items() if is_selected),
        use_sample_data=args.sample,
        initial_checkpoint=resolve_model_name(args.start_from) if args.start_from else None,
        exclusions_path=args.exclude,
        corrections_path=args.corrections,
        class_map_path=args.class_map,
        device=args.device,
        detector=args.detector,
        force_augment=args.force_augment,
        tensorboard=args.tensorboard,
        write_report=not args.skip_report,
        export=not args.skip_export,
        opset=args.opset,
        int8=args.int8,
    )
