"""Training images per second of `default`'s network: all layers, 224 px, no teacher, with loading.

    python benchmarks/throughput.py SPLIT.csv OUT BATCH_SIZE[,KEY=VALUE...]...

Prints one JSON object per configuration. The rate is the median over all epochs but the first.
"""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from breed_classifier import stages
from breed_classifier.common.interruption import Interruption
from breed_classifier.config.options import PipelineOptions
from breed_classifier.config.settings import parse_assignment
from breed_classifier.training.phases import Phase
from breed_classifier.training.trainer import Trainer

SETTINGS = {
    "image_size": 224,
    "start_size": 1.0,
    "epochs": 4,
    "frozen_epochs": 0,
    "fit_head": False,
    "frozen_share": 0.0,
    "train_depthwise": True,
    "train_statistics": True,
    "teachers": [],
}


def measure_throughput(table: Path, output_directory: Path, settings: dict) -> dict[str, float]:
    durations = []

    class TimedTrainer(Trainer):
        def _train_epoch(self, phase: Phase) -> Iterator[None]:
            start_time = time.perf_counter()
            yield from super()._train_epoch(phase)  # ends by waiting for the device
            durations.append(time.perf_counter() - start_time)

    options = PipelineOptions(
        data_paths=[table],
        output_directory=output_directory,
        setting_overrides=SETTINGS | settings,
        mode="restart",
    )
    with stages.open_run(options, Interruption()) as context:
        dataset = stages.split_dataset(context, stages.load_metadata(context))
        with mock.patch("breed_classifier.training.trainer.Trainer", TimedTrainer):
            stages.train_model(context, dataset, stages.augment_dataset(context, dataset))
    rate = len(dataset.get_split("train")) / statistics.median(durations[1:])
    return {"images_per_second": rate, "first_epoch_seconds": durations[0]}


if __name__ == "__main__":
    for configuration in sys.argv[3:]:
        values = dict(map(parse_assignment, f"batch_size={configuration}".split(",")))
        result = measure_throughput(Path(sys.argv[1]), Path(sys.argv[2]), values)
        print(json.dumps(values | result), flush=True)
