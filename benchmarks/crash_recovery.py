"""Kill tiny runs at random moments, resume them, and compare each with an uninterrupted run.

    python benchmarks/crash_recovery.py OUT [KILLS]

Each attempt is a fork of this process, so that no kill is spent on importing libraries.
"""

import multiprocessing
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path

import torch

import breed_classifier.export.onnx_export
import breed_classifier.stages
import breed_classifier.training.trainer  # noqa: F401
import train_pipeline
from breed_classifier.common import filenames
from breed_classifier.imaging.synthetic import write_sample_dataset

FLAGS = "--recipe quick --image-size 64 --frozen-epochs 1 --epochs 2 --batch-size 8 --resume"


def run_training(data: Path, out: Path) -> None:
    sys.stdout = sys.stderr = out.with_suffix(".log").open("w")
    sys.exit(train_pipeline.main(["--data", str(data), "--out", str(out), *FLAGS.split()]))


def start_training(data: Path, out: Path) -> multiprocessing.Process:
    out.with_suffix(".log").write_text("")
    process = multiprocessing.get_context("fork").Process(target=run_training, args=(data, out))
    process.start()
    return process


def run_attempt(data: Path, out: Path, stage: int = 0, delay: float = 0) -> str | None:
    """Run to the end, or until `delay` after a stage begins. Returns the stage of the kill."""
    log, process = out.with_suffix(".log"), start_training(data, out)
    while process.is_alive() and not re.search(f"Stages? [{stage}-6]", log.read_text()):
        time.sleep(0.002)
    process.join(delay if stage else None)
    if process.is_alive():
        process.kill()
        process.join()
        return re.findall(r"Stages? (\d)", log.read_text())[-1]
    if process.exitcode:
        raise SystemExit(f"A resumed run failed: see {log}")
    return None


def read_result(out: Path) -> list:
    weights = torch.load(out / filenames.LAST_CHECKPOINT, weights_only=True)["model"].values()
    tables = (
        filenames.SPLIT,
        filenames.HISTORY,
        filenames.PREDICTIONS,
        filenames.AUDIT,
        filenames.REPORT,
    )
    # The report has the run's directory in a command, and its hash in a storage key.
    run_specific = re.compile(re.escape(bytes(out)) + rb"|review-[0-9a-f]{24}")
    contents = [run_specific.sub(b"", (out / name).read_bytes()) for name in tables]
    return [w.numpy().tobytes() for w in weights] + contents


def main(root: Path, kill_count: int) -> None:
    data, rng, kills, runs = (
        write_sample_dataset(root / "photos", 8),
        random.Random(0),
        Counter(),
        0,
    )
    run_attempt(data, root / "uninterrupted")
    while kills.total() < kill_count:
        runs += 1
        out = root / f"run{runs}"
        for stage, max_delay in enumerate((0.05, 1, 0.15, 3, 3, 0.8), 1):
            kills.update(run_attempt(data, out, stage, rng.uniform(0, max_delay)) or "")
        run_attempt(data, out)
        if (
            read_result(out) != read_result(root / "uninterrupted")
            or not (out / filenames.ONNX_MODEL).exists()
        ):
            raise SystemExit(f"{out} differs from the uninterrupted run")
    print(f"{kills.total()} kills in {runs} runs, all equal; by stage: {sorted(kills.items())}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 50)
