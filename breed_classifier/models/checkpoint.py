"""Checkpoints: tensors and plain values only, so that they load with `weights_only=True`."""

import io
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from breed_classifier.common.atomic_io import write_bytes_atomically
from breed_classifier.common.errors import UserError
from breed_classifier.common.format_version import FORMAT_VERSION, check_format_version
from breed_classifier.config.settings import validate_settings
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.models.image_classifier import ImageClassifier

CHECKPOINT_INTERVAL_SECONDS = 180.0


@dataclass
class TrainingState:
    """The position in training. The field names are stored keys of the checkpoint."""

    phase: str = "frozen"  # then "fine-tune", then "done"
    epoch: int = 0
    step: int = 0
    processes: int = 1
    loss_sum: float = 0.0
    accuracy_sum: float = 0.0
    best: list[float] | None = None  # the best epoch's metric and, for ties, its negated loss
    epochs_since_best: int = 0
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)

    def reset_epoch(self) -> None:
        self.step, self.loss_sum, self.accuracy_sum = 0, 0.0, 0.0


def save_checkpoint(
    path: Path, model: ImageClassifier, state: TrainingState, **extra_entries: Any
) -> None:
    entries = {
        "labels": model.class_names,
        "settings": model.settings.model_dump(),
        "preprocessing": asdict(model.preprocessing),
        "model": model.state_dict(),
        "position": asdict(state),
        **extra_entries,
    }
    write_checkpoint(path, entries)


def write_checkpoint(path: Path, entries: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **entries}, buffer)
    write_bytes_atomically(path, buffer.getvalue())


def load_checkpoint(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise UserError(f"{path} does not exist; the run has not finished an epoch")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums
            if archive.testzip():
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["format_version"]
    except Exception as error:  # unpickling fails in many ways
        raise UserError(
            f"{path} is damaged, or was not written by breed-train. Restore it from a copy, or "
            "start anew with --restart."
        ) from error
    check_format_version(version, path)
    return checkpoint


def restore_model(checkpoint: dict[str, Any]) -> ImageClassifier:
    model = ImageClassifier(validate_settings(checkpoint["settings"]), checkpoint["labels"])
    model.load_state_dict(checkpoint["model"])
    model.preprocessing = PreprocessingConfig(**checkpoint["preprocessing"])
    return model.eval()


def load_model(path: Path) -> ImageClassifier:
    return restore_model(load_checkpoint(path))
