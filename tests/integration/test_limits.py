"""Input over a documented limit is rejected quickly, under a memory limit."""

import io
import json
import subprocess
import sys
import time

import pytest
from helpers import ROOT
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")

BUNDLED_MODEL = ROOT / "breed_classifier/inference/breed_classifier.onnx"


def run_with_memory_limit(megabytes, *arguments):
    """Run Python on two cores, since each thread's stack counts against the limit."""
    script = (
        "import os, resource, sys;"
        "os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2]);"
        f"resource.setrlimit(resource.RLIMIT_DATA, ({megabytes} * 2**20,) * 2);"
        "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    )
    start_time = time.monotonic()
    command = [sys.executable, "-c", script, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert "Traceback" not in process.stderr
    return process, time.monotonic() - start_time


def test_predict_rejects_oversized_images_and_continues(photos, tmp_path):
    Image.new("1", (20_000, 20_000)).save(tmp_path / "wide.png")  # 1.6 GB in colour
    Image.new("L", (8, 8)).save(buffer := io.BytesIO(), "JPEG")
    content = bytearray(buffer.getvalue())
    start = content.index(b"\xff\xc0") + 5
    content[start : start + 4] = (30000).to_bytes(2) * 2
    (tmp_path / "tall.jpg").write_bytes(content)
    with (tmp_path / "long.jpg").open("wb") as file:
        file.truncate(2**30)

    predict = "import sys, breed_classifier.cli.predict as p; sys.exit(p.main())"
    flags = [
        "--model",
        BUNDLED_MODEL,
        "--detector=none",
        "--format=json",
        tmp_path,
        photos / "spots/spots_0.jpg",
    ]
    process, seconds = run_with_memory_limit(400, "-c", predict, *flags)
    assert [json.loads(line)["error"] for line in process.stdout.splitlines()] == [
        "the file is over the limit of 256 MiB",
        "30000×30000 is over the limit of 256 megapixels",
        "20000×20000 is over the limit of 64 megapixels",
        None,
    ]
    assert process.returncode == 1
    assert seconds < 10


@pytest.mark.parametrize(
    ("image_count", "class_count", "limit"), [(2001, 2001, "2,000"), (200_001, 2, "200,000")]
)
def test_loading_rejects_too_many_images_or_classes(tmp_path, image_count, class_count, limit):
    lines = "".join(f"{index}.jpg,{index % class_count}\n" for index in range(image_count))
    (tmp_path / "t.csv").write_text("path,breed\n" + lines)
    script = (
        "import pathlib, sys; from breed_classifier.data import metadata, validation;"
        "sys.excepthook = lambda _, error, __: print(repr(error));"
        "validation.validate_images(metadata.discover_images([pathlib.Path(sys.argv[1])]), None)"
    )
    process, seconds = run_with_memory_limit(1000, "-c", script, tmp_path / "t.csv")
    assert process.stdout.startswith("UserError")
    assert f"over the limit of {limit}" in process.stdout
    assert seconds < 60


def test_evidence_of_a_large_split_needs_no_full_distance_matrix():
    """That matrix would take 1 GB, and `compute_evidence` holds several."""
    script = """
import torch
from breed_classifier.evaluation import reference_set as module
from breed_classifier.models.device import configure_process
configure_process()
features, logits = torch.randn(16_000, 1, 8), torch.randn(16_000, 1, 4)
reference = module.fit_reference_set(features, torch.arange(16_000) % 4)
actual = module.compute_evidence_in_batches(logits, features, reference)
expected = module.compute_evidence(logits[-200:], features[-200:], reference)
torch.testing.assert_close([tensor[-200:] for tensor in actual], list(expected), atol=1e-3, rtol=0)
"""
    assert run_with_memory_limit(2000, "-c", script)[0].returncode == 0
