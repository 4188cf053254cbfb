"""Device selection, numeric precision and process-wide performance settings."""

import ctypes
import logging
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import cv2
import torch

from breed_classifier.common.errors import UserError

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # parameters of glibc's mallopt
_INSTALL_URL = "https://pytorch.org/get-started/locally/"


def configure_process() -> None:
    """Apply the process-wide settings that training needs for speed and reproducibility."""
    cv2.setNumThreads(1)  # images are spread over threads, not each image over cores
    torch.backends.cudnn.deterministic = True  # a resumed run must equal an uninterrupted one
    torch.backends.cudnn.allow_tf32 = False  # stage 5 must agree with the ONNX file
    # By default glibc returns large blocks to the kernel, and each step faults them in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name`. `auto` prefers CUDA, then MPS, then the CPU."""
    if name == "auto":
        return _select_default_device()
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.mps.is_available():
        available.append("mps")
    if name not in available:
        raise UserError(f"there is no device {name!r} here; choose from {', '.join(available)}")
    device = torch.device(name)
    if device.type == "cuda":
        _activate_cuda_device(device)
    return device


def _select_default_device() -> torch.device:
    if torch.cuda.is_available():
        try:
            return select_device("cuda")
        except UserError as error:
            logger.warning(f"Using the CPU: {error}")
    elif torch.mps.is_available():
        return torch.device("mps")
    elif shutil.which("nvidia-smi"):
        logger.warning(
            "Using the CPU: there is an NVIDIA driver, but this PyTorch build cannot use it. "
            f"A CUDA build is at {_INSTALL_URL}"
        )
    return torch.device("cpu")


def _activate_cuda_device(device: torch.device) -> None:
    """`torch.cuda.is_available()` is also true for a card that the build has no kernels for."""
    try:
        torch.cuda.set_device(device)
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        raise UserError(
            f"this PyTorch build cannot run on {device} ({str(error).splitlines()[0]}). "
            f"Builds for older cards are at {_INSTALL_URL}"
        ) from error


@contextmanager
def translate_oom_errors() -> Iterator[None]:
    """Raise `MemoryError` in place of PyTorch's out-of-memory errors."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError from error
    except RuntimeError as error:  # the CPU and MPS allocators have no exception type
        if "out of memory" in str(error) or "can't allocate memory" in str(error):
            raise MemoryError from error
        raise


def get_autocast_dtype(device: torch.device, mixed_precision: bool = True) -> torch.dtype:
    """Return the narrowest floating-point type that `device` computes natively, if allowed."""
    if not mixed_precision:
        return torch.float32
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bfloat16 else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def get_inference_batch_size(device: torch.device, image_size: int) -> int:
    """Return the images per forward pass. A CPU is fastest when they fit in its cache."""
    if device.type == "cpu":
        return 32 if image_size <= 160 else 8
    return 128 if image_size <= 256 else max(8, 128 * 256**2 // image_size**2)


def get_dataset_memory_budget(device: torch.device) -> int:
    """Return the bytes of decoded images that may stay resident on `device`."""
    if device.type == "cuda":
        return int(0.4 * torch.cuda.mem_get_info(device)[0])
    return 2**30


def create_autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def copy_to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy from the host. Only a pinned CUDA copy is safe without blocking."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
