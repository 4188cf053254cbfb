"""A run's hyperparameters: a recipe, overridden by a TOML file, overridden by flags."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from breed_classifier.common.errors import UserError

RECIPE_DIRECTORY = Path(__file__).parents[1] / "recipes"

Count = Annotated[int, Field(ge=0, le=10_000)]
ImageSize = Annotated[int, Field(ge=32, le=1024)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
LearningRate = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Seed = Annotated[int, Field(ge=0)]

# What `--start-from` takes from its model, unless the user sets it explicitly.
INHERITED_KEYS = ("model", "image_size", "centre_crop", "interpolation", "patches")


class Settings(BaseModel):
    """Every value that determines a run's result; docs/reference.md explains each.

    The defaults are a plain fine-tune, and a recipe lists its differences. A stored run gets the
    default of each field that it lacks, so a new field must default to disabled. Where a field has
    an alias, the alias is the only key that TOML files, flags and stored runs use.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, serialize_by_alias=True
    )

    recipe: str = "default"
    seed: Seed = 42
    # Labels and split
    path_column: str = ""
    label_column: str = ""
    label_pattern: str = ""
    group_pattern: str = ""
    class_map: dict[str, str] = {}
    split_seed: Seed | None = None
    validation_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    test_fraction: Fraction = 0.0
    folds: Annotated[int, Field(ge=0, le=20)] = 0
    refit: bool = False
    refit_head: bool = False
    # Model and preprocessing
    model: str = "efficientnet_b0.ra_in1k"
    pretrained: bool = True
    keep_classes: bool = False
    image_size: ImageSize = 224
    center_crop: float = Field(default=1.0, ge=0.5, le=1, alias="centre_crop")
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    patches: Annotated[int, Field(ge=0, le=64)] = 0
    dropout: Fraction = 0.2
    drop_path: Fraction = 0.0
    # Augmentation
    augmentation: Literal["default", "classic", "flowers"] = "default"
    augment_copies: Count | None = None  # None: one per epoch
    all_views: bool = False
    online_augmentation: bool = False
    min_crop_area: Annotated[float, Field(gt=0, le=1)] = 0.45
    # Frozen phase
    fit_head: bool = True
    frozen_epochs: Count = 1
    frozen_learning_rate: LearningRate = Field(default=1e-4, alias="frozen_rate")
    # Fine-tuning
    epochs: Count = 10
    reference_image_count: int | None = Field(default=None, gt=0, alias="epochs_at_photos")
    batch_size: Annotated[int, Field(ge=2)] = 32
    frozen_stage_fraction: Fraction = Field(default=0.0, alias="frozen_share")
    token_fraction: UnitInterval = 0.0
    train_depthwise: bool = True
    update_batch_norm_statistics: bool = Field(default=True, alias="train_statistics")
    initial_size_fraction: float = Field(default=1.0, ge=0.25, le=1, alias="start_size")
    optimizer: Literal["adamw", "adam", "muon", "rmsprop", "sgd", "adagrad"] = Field(
        default="adamw", alias="optimiser"
    )
    learning_rate: LearningRate = Field(default=1e-3, alias="rate")
    head_learning_rate: LearningRate | None = Field(default=None, alias="head_rate")
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    weight_decay: Weight = 0.05
    schedule: Literal["one_cycle", "cosine", "warm_restarts", "constant"] = "one_cycle"
    clip_norm: Weight = 0.0
    initial_weight_fraction: Fraction = 0.0
    mixed_precision: bool = True
    cuda_graphs: bool = False
    torch_compile: bool = False
    early_stopping_epochs: Count = Field(default=0, alias="patience")
    best_metric: Literal["accuracy", "macro_f1", "loss", "last"] = "accuracy"
    # Loss
    label_smoothing: Fraction = 0.1
    mix_probability: UnitInterval = 0.0
    balance: Literal["none", "weights", "sampling"] = "none"
    focal_gamma: Weight = 0.0
    # Distillation
    teachers: list[str] = []
    teacher_size: ImageSize = 224
    online_teacher: bool = False
    teacher_epochs: Count = 0
    teacher_learning_rate: LearningRate = Field(default=5e-5, alias="teacher_rate")
    teacher_temperature: Annotated[float, Field(gt=0)] = 2.0
    teacher_weight: UnitInterval = 0.7
    feature_weight: Weight = 1.0
    class_prior_exponent: UnitInterval = Field(default=0.0, alias="rare_boost")
    # Calibration
    min_confidence: UnitInterval = 0.0

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction + test_fraction must be below 1")
        if self.folds == 1:
            raise ValueError("folds must be at least 2, got 1")
        if self.refit_head and (self.refit or self.folds):
            raise ValueError("refit_head excludes refit and folds")
        if self.epochs + self.frozen_epochs == 0:
            raise ValueError("epochs and frozen_epochs are both 0")
        if self.initial_weight_fraction and not (self.pretrained and self.fit_head):
            raise ValueError("initial_weight_fraction needs pretrained and fit_head")
        needs_pixels = self.patches or self.mix_probability or self.uses_online_teacher
        if self.token_fraction and (needs_pixels or self.all_views or not self.pretrained):
            raise ValueError(
                "token_fraction needs pretrained weights, and excludes patches, all_views, "
                "mix_probability and an online teacher"
            )
        for key in ("group_pattern", "label_pattern"):
            try:
                re.compile(getattr(self, key))
            except re.error as error:
                raise ValueError(f"{key} is not a regular expression: {error}") from None
        return self

    @property
    def uses_online_augmentation(self) -> bool:
        """`online_augmentation` yields to each setting that describes stage 3's files."""
        needs_files = self.augment_copies is not None or self.all_views or self.patches > 0
        return self.online_augmentation and self.augmentation == "default" and not needs_files

    @property
    def uses_online_teacher(self) -> bool:
        return self.online_teacher or self.teacher_epochs > 0

    @property
    def trains_on_validation(self) -> bool:
        return self.refit or self.refit_head

    @property
    def selects_last_epoch(self) -> bool:
        """Selecting an epoch would bias out-of-fold predictions, and a refit has no validation."""
        has_folds = self.folds > 0 or self.trains_on_validation
        return self.best_metric == "last" or has_folds or self.keep_classes

    def get_split_seed(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    def get_epoch_count(self, image_count: int) -> int:
        """Return the fine-tuning epochs, scaled by `(reference_image_count / image_count)**0.5`."""
        if not self.reference_image_count or not self.epochs:
            return self.epochs
        scale = min(max((self.reference_image_count / image_count) ** 0.5, 1 / 3), 3)
        return max(1, round(self.epochs * scale))

    def get_augmentation_count(self, image_count: int) -> int:
        """Return the number of augmented files that stage 3 writes per training image."""
        if self.uses_online_augmentation or self.token_fraction:
            return 0
        if self.augment_copies is not None:
            return self.augment_copies
        return min(max(self.get_epoch_count(image_count) - 1, 0), 24)


def list_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UserError(f"{path} is not a UTF-8 TOML file: {error}") from error


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`. The value is TOML, except that a string needs no quotes."""
    key, separator, text = assignment.partition("=")
    if not separator:
        raise UserError(f"--set takes KEY=VALUE, got {assignment!r}")
    key = key.strip()
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text
    is_string_setting = isinstance(Settings().model_dump().get(key), str)
    return key, text if is_string_setting and not isinstance(value, str) else value


def resolve_settings(overrides: Mapping[str, Any], use_gpu: bool = False) -> Settings:
    """Apply `overrides` to the recipe that they name, with its `[gpu]` table if `use_gpu`."""
    name = overrides.get("recipe", "default")
    if name not in list_recipes():
        raise UserError(f"there is no recipe {name!r}; choose from {', '.join(list_recipes())}")
    recipe = read_toml(RECIPE_DIRECTORY / f"{name}.toml")
    gpu_values = recipe.pop("gpu", {})
    if use_gpu:
        recipe |= gpu_values
    if "epochs" in overrides:  # an explicit epoch count is not scaled
        recipe.pop("epochs_at_photos", None)
    return validate_settings(recipe | dict(overrides))


def validate_settings(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise UserError("; ".join(map(_format_validation_error, error.errors()))) from None


def _format_validation_error(details: Any) -> str:
    if not details["loc"]:
        return details["msg"].removeprefix("Value error, ")
    key = details["loc"][0]
    if details["type"] == "extra_forbidden":
        keys = {name: field.alias or name for name, field in Settings.model_fields.items()}
        keys |= {alias: alias for alias in keys.values()}
        matches = difflib.get_close_matches(key, keys, 1)
        hint = f" (did you mean {keys[matches[0]]!r}?)" if matches else ""
        return f"there is no setting {key!r}{hint}"
    return f"{key} = {details['input']!r}: {details['msg'].replace('Input should', 'it should')}"
