"""A teacher that runs on the very view that the student sees, mixed views included."""

import copy

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from breed_classifier.config.settings import Settings
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.models.device import get_autocast_dtype
from breed_classifier.models.feature_extractor import FeatureExtractor
from breed_classifier.training.batch import Batch
from breed_classifier.training.distillation import DistillationTargets
from breed_classifier.training.losses import TeacherTargets

_DROP_PATH = 0.1  # only while the teacher is fine-tuned


class _StudentInputAdapter(nn.Module):
    """Resizes and renormalizes the student's inputs for one teacher."""

    gain: torch.Tensor
    offset: torch.Tensor

    def __init__(self, extractor: FeatureExtractor, student: PreprocessingConfig) -> None:
        super().__init__()
        self.extractor = extractor
        teacher = extractor.preprocessing
        mean, std, teacher_mean, teacher_std = torch.tensor(
            [student.mean, student.std, teacher.mean, teacher.std]
        )[..., None, None]
        self.register_buffer("gain", std / teacher_std, persistent=False)
        self.register_buffer("offset", (mean - teacher_mean) / teacher_std, persistent=False)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        image_size = self.extractor.preprocessing.size
        if inputs.shape[-1] != image_size:
            inputs = functional.interpolate(inputs, image_size, mode="bilinear")
        return self.extractor(torch.addcmul(self.offset, inputs, self.gain).to(self.gain.dtype))


class TeacherBackbone(nn.Module):
    """From the student's inputs to the concatenated features of `settings.teachers`."""

    def __init__(self, settings: Settings, student: PreprocessingConfig) -> None:
        super().__init__()
        self.extractors = [
            FeatureExtractor(name, settings.teacher_size, _DROP_PATH) for name in settings.teachers
        ]
        self.adapters = nn.ModuleList(_StudentInputAdapter(e, student) for e in self.extractors)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([adapter(inputs) for adapter in self.adapters], 1).float()


def create_teacher_model(
    settings: Settings, student: PreprocessingConfig, targets: DistillationTargets
) -> nn.ModuleDict:
    """Return the pretrained `backbone`, with the linear probe as its `head`."""
    backbone, head = TeacherBackbone(settings, student), copy.deepcopy(targets.probe)
    return nn.ModuleDict({"backbone": backbone, "head": head})


class OnlineTeacher:
    def __init__(
        self,
        model: nn.ModuleDict,
        targets: DistillationTargets,
        labels: np.ndarray,
        settings: Settings,
        device: torch.device,
    ) -> None:
        model.to(device).eval().requires_grad_(False)
        dtype = get_autocast_dtype(device, settings.mixed_precision)
        self.backbone, self.head = model["backbone"].to(dtype), model["head"]
        log_priors = settings.class_prior_exponent * np.log(np.bincount(labels))
        self.log_priors = torch.tensor(log_priors, dtype=torch.float32, device=device)
        self.feature_mean = targets.feature_mean.to(device)
        self.feature_scale = targets.feature_scale.to(device)

    def compute_targets(self, batch: Batch) -> tuple[TeacherTargets, TeacherTargets]:
        """The targets describe the mixed view, so both of its images get the same ones."""
        # The weights are already narrow; autocast would widen each normalization's output again.
        with torch.no_grad(), torch.autocast(batch.inputs.device.type, enabled=False):
            features = self.backbone(batch.inputs)
            targets = TeacherTargets(
                self.head(features) - self.log_priors,
                (features - self.feature_mean) / self.feature_scale,
            )
        return targets, targets
