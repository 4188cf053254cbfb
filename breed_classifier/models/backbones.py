"""Networks without a head, by name, and their pretrained weights."""

import difflib
import logging
from contextlib import suppress
from typing import Any

import torch

from breed_classifier.common.errors import UserError
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.models.baselines import BASELINES

logger = logging.getLogger(__name__)

# The hub's HTTP library passes `HF_HUB_ETAG_TIMEOUT` to `poll`, which overflows above 24 days.
_MAX_TIMEOUT_SECONDS = 86_400


def create_backbone(name: str, size: int, pretrained: bool, drop_path: float = 0.0) -> Any:
    """Return a module from `(N, 3, size, size)` to `(N, D)` that has timm's interface."""
    import timm  # takes seconds, and `--check-data` does not need it

    if name in BASELINES:
        return BASELINES[name](size)
    config = get_pretrained_config(name)
    name = _resolve_deprecated_name(name)
    options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0}
    if config.fixed_input_size:
        options["img_size"] = size
    if pretrained and config.hf_hub_id:
        options["pretrained_cfg_overlay"] = {"file": fetch_weights(name), "custom_load": False}
    try:
        try:
            backbone: Any = timm.create_model(name, drop_path_rate=drop_path or None, **options)
        except TypeError:  # an architecture with no residual path to drop
            backbone = timm.create_model(name, **options)
    except (RuntimeError, OSError, AssertionError) as error:
        raise UserError(f"cannot build {name} at {size} px: {error}") from error
    backbone.size_is_fixed = config.fixed_input_size
    return backbone.to(memory_format=torch.channels_last)


def _resolve_deprecated_name(name: str) -> str:
    import timm

    return timm.models.get_deprecated_models().get(name) or name


def get_pretrained_config(name: str) -> Any:
    import timm

    with suppress(RuntimeError):  # an unknown tag
        if timm.is_model(name):
            return timm.models.get_pretrained_cfg(_resolve_deprecated_name(name)) or (
                timm.models.PretrainedCfg()
            )
    matches = difflib.get_close_matches(name, timm.list_models() + timm.list_pretrained(), 3)
    raise UserError(
        f"timm has no model {name!r}"
        + (f"; the nearest are {', '.join(matches)}" if matches else "")
    )


def fetch_weights(name: str) -> str | None:
    """Check the cache first: the hub's client uses the network even for a cached file."""
    import huggingface_hub
    from huggingface_hub import constants

    repository = get_pretrained_config(name).hf_hub_id
    if not repository:
        return None
    cached_path = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
    if isinstance(cached_path, str):
        return cached_path
    logger.info(f"  Downloading the weights of {name} from huggingface.co, once.")
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        return huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # the hub's client passes on its HTTP library's errors
        raise UserError(
            f"cannot download the weights of {name} ({type(error).__name__}). "
            "Connect to the internet once; later runs need no network."
        ) from error


def create_preprocessing(backbone: Any, size: int, **options: Any) -> PreprocessingConfig:
    config = backbone.pretrained_cfg
    return PreprocessingConfig(
        size, mean=tuple(config["mean"]), std=tuple(config["std"]), **options
    )
