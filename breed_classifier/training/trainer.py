"""Stage 4's loop: the frozen phase on cached features, then fine-tuning."""

import math
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from breed_classifier.common import filenames
from breed_classifier.common.errors import RunInterruptedError, UserError
from breed_classifier.common.hashing import derive_seed
from breed_classifier.common.interruption import Interruption
from breed_classifier.common.progress import track_progress
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.models.checkpoint import (
    CHECKPOINT_INTERVAL_SECONDS,
    TrainingState,
    save_checkpoint,
)
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.training.batch import create_batch
from breed_classifier.training.distributed import DistributedContext
from breed_classifier.training.initialization import TrainingInputs
from breed_classifier.training.loaders import upload_per_batch
from breed_classifier.training.metrics_logger import MetricsLogger
from breed_classifier.training.phases import Phase, create_phase
from breed_classifier.training.sampler import sample_epoch_batches
from breed_classifier.training.schedules import get_lr_multiplier
from breed_classifier.training.validator import Validator
from breed_classifier.training.weight_interpolation import (
    Weights,
    copy_trainable_weights,
    use_interpolated_weights,
)

# A GPU's epoch can take less time than writing its checkpoint.
MIN_GPU_CHECKPOINT_INTERVAL_SECONDS = 15.0
_GPU_SYNC_INTERVAL_STEPS = 50  # reading the metrics drains the GPU's queue
_STOP_MESSAGE = "The run is saved; add --resume to continue it."
_NEXT_PHASE = {"frozen": "fine-tune", "fine-tune": "done"}


class Trainer:
    """Continues from `inputs.checkpoint` until training is complete or `interruption` is set."""

    def __init__(
        self,
        inputs: TrainingInputs,
        device: torch.device,
        distributed: DistributedContext,
        interruption: Interruption,
        use_tensorboard: bool = False,
    ) -> None:
        self.inputs, self.device, self.distributed = inputs, device, distributed
        self.run, self.settings, self.interruption = inputs.run, inputs.run.settings, interruption
        self.validator = Validator(
            inputs.validation_images, ImageCache(self.run.cache), device, inputs.tokens.get("val")
        )
        self.metrics_logger = MetricsLogger(self.run, use_tensorboard)

        checkpoint = inputs.checkpoint
        torch.manual_seed(self.settings.seed)
        self.model = ImageClassifier(self.settings, inputs.class_names).to(device)
        self.model.load_state_dict(checkpoint["model"])
        self.projector = None
        if targets := inputs.distillation_targets:
            self.projector = nn.Linear(self.model.head.in_features, targets.features.shape[1])
            self.projector.to(device)
            if "projector" in checkpoint:
                self.projector.load_state_dict(checkpoint["projector"])
        self.initial_weights: Weights = checkpoint.get("initial_weights", {})
        self.state = TrainingState(**checkpoint["position"])
        if self.state.processes != distributed.world_size:  # the steps differ: repeat the epoch
            self.state.processes = distributed.world_size
            self.state.reset_epoch()
        self.save_time = time.monotonic()

    def train(self) -> None:
        step_state = self.inputs.checkpoint.get("stepper")
        with self.interruption.defer_signals():
            while self.state.phase != "done":
                self._train_phase(step_state)
                self.state.phase, step_state = _NEXT_PHASE[self.state.phase], None
                self.state.epoch = self.state.epochs_since_best = 0
            self._save_last_checkpoint(None)
        if self.interruption.event.is_set():
            raise RunInterruptedError(_STOP_MESSAGE)

    def _train_phase(self, step_state: dict[str, Any] | None) -> None:
        is_frozen = self.state.phase == "frozen"
        settings, image_count = self.settings, len(self.inputs.labels)
        epoch_count = settings.frozen_epochs if is_frozen else settings.get_epoch_count(image_count)
        if not epoch_count:
            return
        phase = create_phase(
            *(self.inputs, self.model, self.projector, is_frozen),
            *(epoch_count, self.device, self.distributed),
        )
        if step_state:
            phase.train_step.load_state_dict(step_state)
        if settings.initial_weight_fraction and not (is_frozen or self.initial_weights):
            self.initial_weights = copy_trainable_weights(self.model)
        stops_early = settings.early_stopping_epochs and not (
            is_frozen or settings.selects_last_epoch
        )
        epoch_limit = settings.early_stopping_epochs if stops_early else math.inf
        min_interval = 0 if self.device.type == "cpu" else MIN_GPU_CHECKPOINT_INTERVAL_SECONDS
        while self.state.epoch < epoch_count and self.state.epochs_since_best < epoch_limit:
            for _ in self._train_epoch(phase):
                should_stop = self.distributed.average_values(self.interruption.event.is_set())[0]
                if should_stop or time.monotonic() - self.save_time > CHECKPOINT_INTERVAL_SECONDS:
                    self._save_last_checkpoint(phase)
                if should_stop:
                    raise RunInterruptedError(_STOP_MESSAGE)
            if self.distributed.rank == 0:
                fraction = settings.initial_weight_fraction
                with use_interpolated_weights(self.model, self.initial_weights, fraction):
                    self._validate_epoch(phase)
            self.state = self.distributed.broadcast_object(self.state)
            self.state.epoch += 1
            self.state.reset_epoch()
            if time.monotonic() - self.save_time >= min_interval:
                self._save_last_checkpoint(phase)

    def _train_epoch(self, phase: Phase) -> Iterator[None]:
        """Run the rest of the epoch, yielding whenever `state` is current and can be saved."""
        state, settings = self.state, self.settings
        self.model.train()
        all_specs = sample_epoch_batches(
            *(self.inputs.labels, phase.view_count, state.epoch, phase.epoch_count),
            *(settings, self.distributed),
            fixed_batch_size=self.device.type == "cuda",
            progressive_resizing=not self.model.backbone.size_is_fixed,
        )
        if not (specs := all_specs[state.step :]):
            return
        batches = phase.loader.iterate_inputs(specs)
        if self.distributed.rank == 0:
            title = f"{state.phase} {state.epoch + 1}/{phase.epoch_count}"
            batches = track_progress(batches, title, len(all_specs), "step", initial=state.step)
        indices = upload_per_batch([spec.sample_indices for spec in specs], self.device)
        sync_interval = 1 if self.device.type == "cpu" else _GPU_SYNC_INTERVAL_STEPS
        for inputs, spec, sample_indices in zip(batches, specs, indices, strict=True):
            seed = derive_seed(
                settings.seed, state.phase, state.epoch, state.step, self.distributed.rank
            )
            phase.train_step(
                create_batch(inputs, sample_indices, phase.mix_probability, seed),
                get_lr_multiplier(phase.schedule, spec.fractional_epoch, phase.epoch_count),
                seed,
            )
            state.step += 1
            if state.step % sync_interval == 0 or state.step == len(all_specs):
                loss, accuracy = self.distributed.average_values(*phase.train_step.flush_metrics())
                self._check_finite(loss, "training")
                state.loss_sum += loss
                state.accuracy_sum += accuracy
                yield

    def _validate_epoch(self, phase: Phase) -> None:
        """Score the model, and save it if it is the best so far."""
        state, metrics, is_best = self.state, None, True
        if len(self.inputs.validation_images):  # a refit has none
            metrics = self.validator.compute_metrics(self.model, phase.train_step.dtype)
            self._check_finite(metrics["loss"], "validation")
            is_best = self.settings.selects_last_epoch or self._update_best_score(metrics)
        self.metrics_logger.record_epoch(state, phase.epoch_count, metrics, is_best)
        if is_best:
            save_checkpoint(self.run / filenames.BEST_CHECKPOINT, self.model, state)

    def _update_best_score(self, metrics: dict[str, float]) -> bool:
        """Return whether `metrics` are the best so far. The loss breaks ties."""
        state, name = self.state, self.settings.best_metric
        score = [-metrics["loss"] if name == "loss" else metrics[name], -metrics["loss"]]
        has_improved = state.best is None or score[0] > state.best[0]  # for early stopping
        state.epochs_since_best = 0 if has_improved else state.epochs_since_best + 1
        is_best = state.best is None or score > state.best
        state.best = score if is_best else state.best
        return is_best

    def _save_last_checkpoint(self, phase: Phase | None) -> None:
        self.state.seconds += time.monotonic() - self.save_time
        self.save_time = time.monotonic()
        if self.distributed.rank == 0:
            save_checkpoint(
                self.run / filenames.LAST_CHECKPOINT,
                self.model,
                self.state,
                projector=self.projector.state_dict() if self.projector else {},
                stepper=phase.train_step.state_dict() if phase else None,
                initial_weights=self.initial_weights,
            )
            self.metrics_logger.write_history(self.state)

    def _check_finite(self, loss: float, split_name: str) -> None:
        if not math.isfinite(loss):
            raise UserError(
                f"the {split_name} loss is not finite in {self.state.phase} epoch "
                f"{self.state.epoch + 1}, step {self.state.step}: the weights have diverged, and "
                "were not saved. Lower the learning rate (`rate`, `frozen_rate`) or set "
                "`clip_norm`, and start anew with --restart."
            )
