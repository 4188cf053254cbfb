"""Time and peak memory of every command and API call, on sets of growing size (Linux).

    python benchmarks/scaling.py OUT 40:4 6000:500 40:4:4000 SPLIT.csv --detector YOLO.onnx

A set is a path, or PHOTOS:CLASSES[:WIDTH] to generate one. Training is one epoch at 64 px with no
teacher: its steps are linear in the photos anyway, and would hide the cost of everything else.
`--only` selects measurements by title, and continues from the files that are already in OUT.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from serving import measure_throughput
from timing import INFO, PREDICT, TRAIN, measure_command

from breed_classifier.common import filenames
from breed_classifier.common.concurrency import map_in_threads

SHORT_TRAINING_FLAGS = "--recipe quick --image-size 64 --epochs 1 --set optimiser=adamw".split()
INFO_MODE_FLAGS = (
    "--pytorch-only --onnx-only --compare --eval --graphs-only --grad-cam=worst".split()
)
# Each runs in a new process, with the model's path and the run's split.csv as its arguments.
API_SETUP = """
import csv, sys
from breed_classifier import Classifier
classifier = Classifier(sys.argv[1], "none")
paths = [row["path"] for row in csv.DictReader(open(sys.argv[2], encoding="utf-8-sig"))]
"""
API_CALLS = {
    "predict": "for path in paths: classifier.predict(path)",
    "predict_many": "list(classifier.predict_many(paths))",
    "predict_same_animal": "classifier.predict_same_animal(paths[:8])",
    "predict_probabilities": "classifier.predict_probabilities(paths)",
    "extract_embeddings": "classifier.extract_embeddings(paths)",
}
API_RESUME = "import sys, breed_classifier as b; b.train(output_directory=sys.argv[1], resume=True)"


def generate_dataset(directory: Path, image_count: int, class_count: int, width: int = 160) -> Path:
    """Write random triangles on smooth noise. Each class has its own two colors."""

    def write_image(index: int) -> None:
        label, rng = index % class_count, np.random.default_rng([1, index])
        colors = np.random.default_rng(label).integers(0, 256, (2, 3)).tolist()
        noise = rng.integers(0, 256, (*rng.integers(2, 24, 2), 3), np.uint8)
        image = Image.fromarray(noise).resize((width, width * 3 // 4), Image.Resampling.BICUBIC)
        for shape_index in range(6):
            corners = rng.uniform(0, image.size, (3, 2)).ravel().tolist()
            ImageDraw.Draw(image).polygon(corners, tuple(colors[shape_index % 2]))
        (directory / f"class{label}").mkdir(parents=True, exist_ok=True)
        image.save(directory / f"class{label}" / f"{index}.jpg", quality=90)

    list(map_in_threads(write_image, range(image_count)))
    return directory


def iterate_commands(data: Path, run: Path, detector: Path | None) -> Iterator[tuple[str, list]]:
    """Yield titles and commands. The training commands must have run before the next is drawn."""
    train = [TRAIN, "--out", run, "--data", data, *SHORT_TRAINING_FLAGS]
    yield "--check-data", [*train, "--check-data"]
    yield "training", train
    yield "--resume", [TRAIN, "--out", run, "--resume"]
    if not (run / filenames.SPLIT).exists():
        return

    split = pd.read_csv(run / filenames.SPLIT, dtype=str, keep_default_na=False)
    validation_table, class_map = (run.with_suffix(f".{name}.csv") for name in ("val", "map"))
    split.loc[split["split"] == "val", ["path", "breed"]].to_csv(validation_table, index=False)
    first_name, second_name = split["breed"].unique()[:2]
    class_map.write_text(f"from,to\n{first_name},{second_name}\n", encoding="utf-8")
    info, model = [INFO, "--out", run], run / filenames.ONNX_MODEL
    for flag in INFO_MODE_FLAGS:
        yield flag, [*info, flag]
    yield "--class-map", [*info, "--class-map", class_map]
    yield "--eval --data", [*info, "--data", validation_table]
    yield "--model --data", [*info, "--model", model, "--data", validation_table]
    yield "--compare-runs", [*info, "--compare-runs", run]
    yield "--export-site", [*info, "--export-site", run / "site"]

    predict = [PREDICT, "--model", model, get_image_directory(data, run)]
    yield "breed-predict", [*predict, "--detector=none"]
    if detector:
        yield "--detector", [*predict, "--detector", detector]
    for title, call in API_CALLS.items():
        yield title, [sys.executable, "-c", API_SETUP + call, model, run / filenames.SPLIT]
    yield "train(resume=True)", [sys.executable, "-c", API_RESUME, run]


def get_image_directory(data: Path, run: Path) -> Path:
    """For a table, return the directory that holds all of its images."""
    if data.is_dir():
        return data
    return Path(os.path.commonpath(pd.read_csv(run / filenames.SPLIT)["path"].tolist()))


def measure_dataset(name: str, root: Path, detector: Path | None, titles: list[str]) -> None:
    data, stem = Path(name).resolve(), Path(name).stem.replace(":", "x")
    run = root / f"run_{stem}"
    if not data.exists() and not (data := root / f"photos_{stem}").exists():
        generate_dataset(data, *map(int, name.split(":")))
    run.mkdir(parents=True, exist_ok=bool(titles))
    for title, command in iterate_commands(data, run, detector):
        if not titles or title in titles:
            seconds, gigabytes = measure_command(command, root / "log.txt")
            print(f"{stem:>14} {title:22} {seconds:7.1f} s {gigabytes:4.1f} GB", flush=True)
    if not titles or "breed-serve" in titles:
        print(f"{stem:>14} {'breed-serve':22}", end=" ")
        flags = ["--model", str(run / filenames.ONNX_MODEL), "--detector=none"]
        measure_throughput(flags, get_image_directory(data, run))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, metavar="OUT")
    parser.add_argument("datasets", nargs="+", metavar="SET")
    parser.add_argument("--detector", type=Path, metavar="YOLO.onnx")
    parser.add_argument("--only", action="append", default=[], metavar="TITLE")
    args = parser.parse_args()
    for dataset_name in args.datasets:
        measure_dataset(dataset_name, args.root.resolve(), args.detector, args.only)
