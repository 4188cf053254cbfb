import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, read_csv_rows, run_train_cli, save_image, write_class_directories
from PIL import Image, ImageOps

from breed_classifier.imaging.synthetic import generate_image


def run_data_check(data, output_directory):
    assert (
        run_train_cli(
            "--check-data", "--recipe", "quick", "--data", data, "--out", output_directory
        )
        == 0
    )
    return {
        Path(row["path"]).name: row
        for row in read_csv_rows(output_directory / "data_check/split.csv")
    }


def test_data_check_groups_copies_but_not_similar_images(tmp_path, monkeypatch):
    data = write_class_directories(
        tmp_path / "data", each=12, patterns=("spots", "stripes", "blocks")
    )
    original = Image.blend(generate_image("spikes", 0, 400), generate_image("blocks", 99, 400), 0.5)
    copies = {
        "original": original,
        "mirror": ImageOps.mirror(original),
        "rotated": original.rotate(130, Image.Resampling.BILINEAR).point(lambda level: 0.8 * level),
        "crop": original.crop((30, 20, 380, 390)),
    }
    copies |= {f"small{size}": original.resize((size, size)) for size in range(200, 280, 10)}
    for name, image in copies.items():
        save_image(image, data / "blocks" / f"{name}.jpg", quality=50)
    haze = Image.fromarray(
        np.uint8([[[40, 90, 200], [200, 190, 90]], [[90, 200, 90], [0, 0, 0]]])
    ).resize((200, 200))
    save_image(haze, data / "spots/haze.png")
    save_image(haze, data / "stripes/haze.jpg", quality=80)
    table = run_data_check(data, tmp_path / "out")
    assert len({table[f"{name}.jpg"]["group"] for name in copies}) == 1
    assert table["haze.png"]["group"] == table["haze.jpg"]["group"]
    assert len({row["group"] for row in table.values()}) == 36 + 2
    assert any(
        "copy under another label" in row["problem"]
        for row in read_csv_rows(tmp_path / "out/data_check/audit.csv")
    )
    assert not (tmp_path / "out/run_settings.json").exists()

    monkeypatch.setattr("breed_classifier.data.near_duplicates.search_near_duplicates", pytest.fail)
    assert run_data_check(data, tmp_path / "out") == table  # from the cache


def test_data_check_lists_each_skipped_file_with_its_reason(tmp_path, capsys):
    data = tmp_path / "data"
    write_class_directories(data / "train")
    write_class_directories(data / "val", each=2, first=20, patterns=("spots", "stripes", "blocks"))
    save_image(Image.open(data / "val/spots/spots_20.jpg"), data / "train/spots/leak.png")
    save_image(generate_image("spikes", 0), data / "train/lone/गाय 1, 2.jpg")
    (data / "train/spots/empty.jpg").touch()
    (data / "train/spots/scan.pdf").write_text("%PDF-1.7")
    (data / "train/spots/page.jpg").write_text("<html>")
    (data / "train/spots/cut.jpg").write_bytes(
        (data / "train/spots/spots_1.jpg").read_bytes()[:2000]
    )
    table = run_data_check(data, tmp_path / "out")
    assert "leak.png" not in table
    assert table["spots_20.jpg"]["split"] == "val"
    assert table["गाय 1, 2.jpg"]["split"] == "train"
    audit = read_csv_rows(tmp_path / "out/data_check/audit.csv")
    reasons = {
        Path(row["path"]).name: row["detail"] for row in audit if row["problem"] == "left out"
    }
    expected = {
        "empty.jpg": "empty",
        "scan.pdf": "PDF",
        "page.jpg": "web page",
        "cut.jpg": "truncated",
        "leak.png": "other side",
    }
    assert reasons.keys() == expected.keys()
    assert [name for name in reasons if expected[name] not in reasons[name]] == []
    assert any(row["problem"] == "small class" and row["breed"] == "lone" for row in audit)
    stderr = capsys.readouterr().err
    assert "no validation photo: lone, rings" in stderr
    assert "neither learnt nor scored: blocks" in stderr


def test_data_check_obeys_the_group_column(photos, tmp_path):
    lines = [
        f"{path},{path.parent.name},{path.parent.name}{int(path.stem[-1]) // 2}"
        for path in photos.rglob("*.jpg")
    ]
    (tmp_path / "t.csv").write_text("\n".join(["path,breed,group", *lines]))
    table = run_data_check(tmp_path / "t.csv", tmp_path / "out")
    assert len({(row["group"], row["split"]) for row in table.values()}) == 12
    assert Counter(row["split"] for row in table.values()) == {"train": 18, "val": 6}


def test_data_check_ranks_a_wrong_label_first(tmp_path):
    data = write_class_directories(tmp_path / "data", each=22)
    (data / "stripes/stripes_3.jpg").rename(data / "spots/misfiled.jpg")
    run_data_check(data, tmp_path / "out")
    first = next(
        row
        for row in read_csv_rows(tmp_path / "out/data_check/audit.csv")
        if "wrong label" in row["problem"]
    )
    assert (Path(first["path"]).name, first["suggested"]) == ("misfiled.jpg", "stripes")


def test_data_check_imports_no_network_library_once_the_graph_is_cached(photos, tmp_path):
    run_data_check(photos, tmp_path / "first")
    script = (
        "import sys, train_pipeline; assert not train_pipeline.main(sys.argv[1:]);"
        "print(sorted({'timm', 'onnx', 'sklearn', 'torch._dynamo'} & set(sys.modules)))"
    )
    flags = ["--data", photos, "--out", tmp_path / "second", "--recipe=quick", "--check-data"]
    command = [sys.executable, "-c", script, *flags, "--device=cpu"]
    assert subprocess.check_output(command, text=True, cwd=ROOT).strip() == "[]"
