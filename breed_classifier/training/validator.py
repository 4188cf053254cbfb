"""Scoring the validation split after each epoch."""

import pandas as pd
import torch

from breed_classifier.data.image_cache import ImageCache
from breed_classifier.evaluation.metrics import compute_classification_metrics
from breed_classifier.models.batch_inference import compute_features, iterate_crop_batches
from breed_classifier.models.device import create_autocast, get_dataset_memory_budget
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.models.onnx_backbone import select_inference_backbone
from breed_classifier.training.cpu.layer_fusion import optimize_for_cpu
from breed_classifier.training.token_cache import CachedTokens


class Validator:
    """On a GPU, keeps the decoded images there if they fit."""

    def __init__(
        self,
        images: pd.DataFrame,
        image_cache: ImageCache,
        device: torch.device,
        tokens: CachedTokens | None = None,
    ) -> None:
        self.images, self.image_cache, self.device = images, image_cache, device
        self.tokens = tokens
        self.resident_batches: list[torch.Tensor] = []

    @torch.no_grad()
    def compute_metrics(self, model: ImageClassifier, dtype: torch.dtype) -> dict[str, float]:
        """Return the classification metrics, or only a NaN `loss` if a logit is not finite."""
        features = self._compute_features(model.eval(), dtype)
        logits = model.classify_features(features.unflatten(0, (len(self.images), -1))).cpu()
        if not logits.isfinite().all():
            return {"loss": float("nan")}
        probabilities = logits.softmax(2).mean(1).numpy()
        return compute_classification_metrics(probabilities, self.images["index"].to_numpy())

    def _compute_features(self, model: ImageClassifier, dtype: torch.dtype) -> torch.Tensor:
        if self.tokens:
            suffix = model.split_transformer()[1]
            with create_autocast(self.device, dtype):
                return torch.cat(
                    list(map(suffix, self.tokens.iterate_batches(self.device)))
                ).float()
        preprocessing, is_cpu = model.preprocessing, self.device.type == "cpu"
        batches = iterate_crop_batches(self.images, preprocessing, self.image_cache, self.device)
        crop_count = len(self.images) * (preprocessing.patches or 1)
        if not is_cpu and not self.resident_batches:
            byte_count = crop_count * 3 * preprocessing.size**2
            if byte_count <= get_dataset_memory_budget(self.device) / 2:
                self.resident_batches = list(batches)
        backbone = select_inference_backbone(
            model.backbone, preprocessing.size, crop_count, self.device, dtype
        )
        backbone = optimize_for_cpu(backbone) if is_cpu else backbone
        return compute_features(backbone, self.resident_batches or batches, preprocessing, dtype)
