"""Convert a PyTorch module to an ONNX graph."""

import io
import warnings
from typing import Any

import onnx
import torch
from torch import nn


def trace_to_onnx(
    module: nn.Module, example: torch.Tensor, opset: int, **options: Any
) -> onnx.ModelProto:
    """Export with the TorchScript exporter, which torch has deprecated.

    The `torch.export` one cannot write opset 13, embeds local paths, and is 15 times slower.
    """
    for layer in module.modules():
        if hasattr(layer, "fused_attn"):  # opset 13 has no fused attention
            layer.fused_attn = False  # type: ignore[assignment]
    _make_padding_constant(module, example)
    buffer: Any = io.BytesIO()
    # Shape checks and class counts become constants in a trace, which is intended.
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
        warnings.filterwarnings("ignore", "Constant folding")  # of the padding; runtimes fold it
        torch.onnx.export(
            module,
            (example,),
            buffer,
            dynamo=False,
            opset_version=opset,
            input_names=["input"],
            **options,
        )
    return onnx.load_from_string(buffer.getvalue())


def _make_padding_constant(module: nn.Module, example: torch.Tensor) -> None:
    """Make TensorFlow-style padding a constant for the image size of `example`.

    Otherwise the graph derives it from each input's shape, in hundreds of nodes that no runtime
    can fold, and that slow down loading.
    """
    from timm.layers.conv2d_same import Conv2dSame, Conv2dSameExport  # slow to import

    layers: list[Any] = [layer for layer in module.modules() if type(layer) is Conv2dSame]
    for layer in layers:
        layer.__class__, layer.pad = Conv2dSameExport, None
    if layers:
        with torch.no_grad():
            module(example)  # the first call sets `pad`
