"""Create ONNX Runtime sessions."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from breed_classifier.common.concurrency import map_in_threads
from breed_classifier.common.errors import UserError


def open_session(model: Path | bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    """Use one thread by default: parallelism across images is faster than within one."""
    if isinstance(model, Path) and not model.is_file():
        raise UserError(f"there is no model file at {model}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        name = model if isinstance(model, Path) else "the exported model"
        raise UserError(f"{name} is damaged or is not an ONNX model ({error})") from error


def run_per_sample(
    session: onnxruntime.InferenceSession,
    batch: np.ndarray,
    preprocess: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """Return the first output for `batch`, computed with one sample per thread."""

    def run_sample(sample: np.ndarray) -> np.ndarray:
        return session.run(None, {"input": preprocess(sample[None])})[0][0]

    return np.stack(list(map_in_threads(run_sample, batch)))
