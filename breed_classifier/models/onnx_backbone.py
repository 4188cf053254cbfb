"""Running a backbone's current weights in ONNX Runtime, which is twice as fast on a CPU."""

import copy

import torch
from torch import nn

from breed_classifier.inference.session import open_session, run_per_sample

# Below this many input pixels (200 images of 224 px), tracing takes longer than it saves.
_MIN_PIXEL_COUNT = 10_000_000


class OnnxBackbone(nn.Module):
    """A snapshot of `backbone` in eval mode. A sample's result does not depend on its batch."""

    def __init__(self, backbone: nn.Module, image_size: int) -> None:
        from breed_classifier.models.onnx_tracing import trace_to_onnx  # slow to import

        super().__init__()
        example = torch.zeros(1, 3, image_size, image_size)
        graph = trace_to_onnx(copy.deepcopy(backbone).cpu().eval(), example, 18)
        self.session = open_session(graph.SerializeToString())

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(run_per_sample(self.session, batch.numpy()))


def select_inference_backbone(
    backbone: nn.Module,
    image_size: int,
    view_count: int,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
) -> nn.Module:
    """Return `backbone`, or an `OnnxBackbone` where that is faster for `view_count` inputs."""
    from timm.models import EfficientNet  # slow to import

    is_supported = device.type == "cpu" and dtype == torch.float32
    is_large = view_count * image_size**2 >= _MIN_PIXEL_COUNT
    if is_supported and is_large and isinstance(backbone, EfficientNet):
        return OnnxBackbone(backbone, image_size)
    return backbone
