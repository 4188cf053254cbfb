"""The classifier: a backbone, dropout and one linear layer."""

import hashlib

import torch
from torch import nn

from breed_classifier.common.errors import UserError
from breed_classifier.config.settings import Settings
from breed_classifier.models.backbones import create_backbone, create_preprocessing, fetch_weights
from breed_classifier.models.baselines import BASELINES
from breed_classifier.models.transformer_split import TransformerPrefix, TransformerSuffix


class ImageClassifier(nn.Module):
    def __init__(
        self, settings: Settings, class_names: list[str], pretrained: bool = False
    ) -> None:
        super().__init__()
        self.settings, self.class_names = settings, class_names
        self.freeze_batch_norm, self.layer_decay = False, 1.0  # until `unfreeze_backbone`
        self.backbone = create_backbone(
            settings.model, settings.image_size, pretrained, settings.drop_path
        )
        self.dropout = nn.Dropout(settings.dropout)
        feature_count = getattr(self.backbone, "head_hidden_size", self.backbone.num_features)
        self.head = nn.Linear(feature_count, len(class_names))
        self.preprocessing = create_preprocessing(
            self.backbone,
            settings.image_size,
            crop=settings.center_crop,
            interpolation=settings.interpolation,
            patches=settings.patches,
        )

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """Map normalized `(N, 3, H, W)` images to `(N, classes)` logits."""
        return self.classify_features(self.backbone(batch))

    def classify_features(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(self.dropout(features))

    def train(self, mode: bool = True) -> "ImageClassifier":
        """Frozen modules stay in eval mode, or their BatchNorm statistics would keep learning."""
        super().train(mode)
        for module in self.backbone.modules():
            trainable_flags = [parameter.requires_grad for parameter in module.parameters()]
            is_frozen_norm = self.freeze_batch_norm and isinstance(module, nn.BatchNorm2d)
            if is_frozen_norm or (trainable_flags and not any(trainable_flags)):
                module.eval()
        return self

    def freeze_backbone(self) -> None:
        self.backbone.requires_grad_(False)

    def unfreeze_backbone(self, pretrained: bool) -> None:
        """Select the parameters to fine-tune. Without `pretrained` weights, all of them train."""
        self.requires_grad_(True)
        self.freeze_batch_norm = pretrained and not self.settings.update_batch_norm_statistics
        self.layer_decay = self.settings.layer_decay if pretrained else 1.0
        if not pretrained:
            return
        for stage in self.get_stages()[: self.count_frozen_stages()]:
            for parameter in stage:
                parameter.requires_grad_(False)
        if not self.settings.train_depthwise:
            for layer in self.get_depthwise_layers():
                layer.requires_grad_(False)

    def get_stages(self) -> list[list[nn.Parameter]]:
        """Return the backbone's parameters by stage, from the input to the features."""
        from timm.models import group_parameters  # slow to import

        if not hasattr(self.backbone, "group_matcher"):
            return [list(self.backbone.parameters())]
        matcher = self.backbone.group_matcher(coarse=True)
        stages = group_parameters(self.backbone, matcher, return_values=True)
        return [stages[index] for index in sorted(stages)]

    def count_frozen_stages(self) -> int:
        return int(self.settings.frozen_stage_fraction * len(self.get_stages()))

    def split_transformer(self) -> tuple[TransformerPrefix, TransformerSuffix]:
        """Split the backbone after its frozen stages, of which the first is the patch embedding."""
        from timm.models import VisionTransformer

        block_count = self.count_frozen_stages() - 1
        if type(self.backbone) is not VisionTransformer or block_count < 1:
            raise UserError(
                "token_fraction needs a plain vision transformer with a frozen block, but model is "
                f"{self.settings.model} and frozen_share {self.settings.frozen_stage_fraction}"
            )
        arguments = (self.backbone, block_count)
        return TransformerPrefix(*arguments), TransformerSuffix(*arguments)

    def get_depthwise_layers(self) -> list[nn.Conv2d]:
        """These hold 4% of B0's weights, but their gradients are slow on a CPU."""
        return [
            m for m in self.modules() if isinstance(m, nn.Conv2d) and m.groups == m.in_channels > 1
        ]


def hash_weights(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def has_pretrained_weights(settings: Settings) -> bool:
    return settings.pretrained and settings.model not in BASELINES


def validate_models(settings: Settings, needs_pretrained_weights: bool = True) -> None:
    """Raise `UserError` for a `model`, `image_size` or teacher that cannot work."""
    model = ImageClassifier(
        settings, ["a", "b"], needs_pretrained_weights and has_pretrained_weights(settings)
    ).eval()
    if settings.token_fraction:
        model.split_transformer()
    size = settings.image_size
    try:
        with torch.no_grad():
            model(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"{settings.model} cannot take image_size {size}: {error}") from error
    if needs_pretrained_weights and not has_pretrained_weights(settings) and not settings.epochs:
        raise UserError(f"{settings.model} starts from scratch, so epochs must be above 0")
    for teacher in settings.teachers:
        fetch_weights(teacher)
