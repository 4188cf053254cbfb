"""Extracting features with a pretrained backbone, as fast as the device allows."""

from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version

import numpy as np
import onnxruntime
import torch
from pydantic import TypeAdapter
from torch import nn

from breed_classifier.common.array_cache import read_arrays, write_arrays
from breed_classifier.common.hashing import compute_cache_key
from breed_classifier.imaging.preprocessing import PreprocessingConfig
from breed_classifier.imaging.synthetic import create_example_batch
from breed_classifier.inference.downloads import get_cache_directory
from breed_classifier.inference.session import open_session, run_per_sample
from breed_classifier.models.backbones import create_backbone, create_preprocessing
from breed_classifier.models.batch_inference import compute_features
from breed_classifier.models.device import (
    copy_to_device,
    get_autocast_dtype,
    get_inference_batch_size,
)

ExtractFeatures = Callable[[np.ndarray], np.ndarray]  # uint8 (N, H, W, 3) to float32 (N, D)

_GRAPH_VERSION = 1  # part of the cache key: increment it when `_export_extractor` changes
_PREPROCESSING_JSON = TypeAdapter(PreprocessingConfig)


class FeatureExtractor(nn.Module):
    """A pretrained backbone's pooled features. For a ViT: the class token and mean patch token."""

    def __init__(self, name: str, image_size: int, drop_path: float = 0.0) -> None:
        super().__init__()
        self.backbone = create_backbone(name, image_size, pretrained=True, drop_path=drop_path)
        self.is_vit = getattr(self.backbone, "cls_token", None) is not None and hasattr(
            self.backbone, "num_prefix_tokens"
        )
        self.preprocessing = create_preprocessing(
            self.backbone, image_size, interpolation="bicubic" if self.is_vit else "bilinear"
        )
        self.eval().requires_grad_(False)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        if not self.is_vit:
            return self.backbone(batch)
        tokens = self.backbone.forward_features(batch)
        return torch.cat([tokens[:, 0], tokens[:, self.backbone.num_prefix_tokens :].mean(1)], 1)


def create_torch_extractor(
    module: nn.Module, preprocessing: PreprocessingConfig, device: torch.device
) -> ExtractFeatures:
    module.to(device).eval()
    batch_size = get_inference_batch_size(device, preprocessing.size)

    def extract_features(pixels: np.ndarray) -> np.ndarray:
        # Rounding depends on the batch size, and a resumed run's result must not: pad the last.
        padding = pixels[:1].repeat(-len(pixels) % batch_size, 0)
        padded = copy_to_device(torch.from_numpy(np.concatenate([pixels, padding])), device)
        features = compute_features(
            module, padded.split(batch_size), preprocessing, get_autocast_dtype(device)
        )
        return features[: len(pixels)].cpu().numpy()

    return extract_features


def create_pretrained_extractor(
    name: str, image_size: int, device: torch.device
) -> tuple[ExtractFeatures, PreprocessingConfig]:
    """On a CPU, ONNX Runtime with one image per core is about twice as fast as PyTorch."""
    if device.type != "cpu":
        module = FeatureExtractor(name, image_size)
        return create_torch_extractor(module, module.preprocessing, device), module.preprocessing
    graph, preprocessing = _load_extractor_graph(name, image_size)
    session = open_session(graph)
    return lambda pixels: run_per_sample(session, pixels, preprocessing.normalize), preprocessing


def _load_extractor_graph(name: str, image_size: int) -> tuple[bytes, PreprocessingConfig]:
    """Cache the graph per user: importing timm and tracing take longer than a small data set."""
    versions = [version("timm"), str(torch.__version__), onnxruntime.__version__]
    key = compute_cache_key(_GRAPH_VERSION, name, image_size, versions)
    path = get_cache_directory() / "extractors" / f"{key}.npz"
    if arrays := read_arrays(path):
        return arrays["graph"].tobytes(), _PREPROCESSING_JSON.validate_json(
            arrays["preprocessing"].item()
        )
    graph, preprocessing = _export_extractor(name, image_size)
    arrays = {
        "graph": np.frombuffer(graph, np.uint8),
        "preprocessing": np.array(_PREPROCESSING_JSON.dump_json(preprocessing)),
    }
    with suppress(OSError):  # a read-only home directory only makes the next start slower
        path.parent.mkdir(parents=True, exist_ok=True)
        write_arrays(path, arrays, durable=False)
    return graph, preprocessing


def _export_extractor(name: str, image_size: int) -> tuple[bytes, PreprocessingConfig]:
    from breed_classifier.models.dynamic_quantization import quantize_transformer
    from breed_classifier.models.onnx_tracing import trace_to_onnx

    module = FeatureExtractor(name, image_size)
    example = torch.from_numpy(create_example_batch(module.preprocessing, 1))
    model = trace_to_onnx(module, example, 20)
    if module.is_vit:
        return quantize_transformer(model, module, example), module.preprocessing
    return model.SerializeToString(), module.preprocessing
