import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import (
    FAST_TRAINING_SETTINGS,
    assert_same_tensors,
    create_sample_table,
    read_checkpoint,
    read_csv_rows,
    read_metrics,
    run_train_cli,
    save_image,
)

import breed_classifier
from breed_classifier.config.settings import list_recipes, resolve_settings
from breed_classifier.data.image_cache import ImageCache
from breed_classifier.export.onnx_export import export_onnx
from breed_classifier.imaging.synthetic import create_example_batch, generate_image
from breed_classifier.models.checkpoint import TrainingState, save_checkpoint
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.training import teacher_finetuning
from breed_classifier.training.batch import create_batch
from breed_classifier.training.distillation import compute_distillation_targets
from breed_classifier.training.objective import TrainingObjective
from breed_classifier.training.online_teacher import OnlineTeacher, create_teacher_model
from breed_classifier.training.optimizers import create_parameter_groups
from breed_classifier.training.schedules import get_lr_multiplier
from breed_classifier.training.train_step import TrainStep
from breed_classifier.training.validator import Validator

CPU = torch.device("cpu")
SMALL_TEACHER = {"teachers": ["vit_small_patch14_dinov2.lvd142m"], "teacher_size": 56}


def train_quickly(data, output_directory, **settings):
    options = FAST_TRAINING_SETTINGS | {"skip_report": True, "skip_export": True} | settings
    breed_classifier.train(data, output_directory, **options)
    return read_csv_rows(output_directory / "history.csv")


@pytest.mark.parametrize("recipe", list_recipes())
def test_each_recipe_exports_and_keeps_each_group_in_one_split(recipe, tmp_path, capsys):
    data, output_directory = tmp_path / "data", tmp_path / "out"
    for pattern in ("spots", "stripes"):
        for index in range(10):
            path = data / pattern / f"tree{index // 2}" / f"{index}.jpg"
            save_image(generate_image(pattern, index, 160), path)
    flags = f"--recipe {recipe} --image-size 64 --epochs 1 --augment-copies 1 --skip-report".split()
    if resolve_settings({"recipe": recipe}).teachers:
        flags += [f"--set={key}={value}" for key, value in SMALL_TEACHER.items()]
    if recipe == "large":
        flags += ["--model", *SMALL_TEACHER["teachers"]]
    assert run_train_cli("--data", data, "--out", output_directory, "--device=cpu", *flags) == 0

    split_rows = read_csv_rows(output_directory / "split.csv")
    assert len({(Path(row["path"]).parent, row["split"]) for row in split_rows}) == 10
    assert any(row["split"] == "test" for row in split_rows) == (recipe == "bark")
    classifier = breed_classifier.Classifier(output_directory / "breed_classifier.onnx")
    for row in read_csv_rows(output_directory / "predictions.csv"):
        assert classifier.predict(row["path"])["animals"][0]["breed"] == row["predicted"]
    output = "".join(capsys.readouterr())
    assert not re.search(r"(?i)cattle|buffalo|\bcows?\b|\bbreeds?\b(?!-)", output)


@pytest.mark.parametrize(
    "name",
    """tf_efficientnetv2_b0 mobilenetv2_100 convnext_atto resnet18 xception vit_tiny_patch16_224
    small_cnn mlp""".split(),
)
def test_backbone_trains_only_unfrozen_layers_and_exports(name, tmp_path):
    settings = resolve_settings({"model": name, "image_size": 96, "pretrained": False})
    model = ImageClassifier(settings, ["a", "b"])
    model.unfreeze_backbone(pretrained=True)
    initial = {key: parameter.clone() for key, parameter in model.named_parameters()}
    frozen_keys = {key for key, value in model.named_parameters() if not value.requires_grad}
    objective = TrainingObjective(model.train().backbone, model.head, np.arange(2), settings, CPU)
    train_step = TrainStep(
        objective, create_parameter_groups(model, None, False), torch.float32, CPU
    )
    images = torch.from_numpy(create_example_batch(model.preprocessing, 2))
    train_step(create_batch(images, torch.arange(2)), 0.1, 0)
    changed_keys = {key for key, p in model.named_parameters() if not torch.equal(p, initial[key])}
    assert bool(frozen_keys) == (name not in ("small_cnn", "mlp"))
    assert "head.weight" in changed_keys
    assert changed_keys.isdisjoint(frozen_keys)

    save_checkpoint(tmp_path / "best.pth", model, TrainingState())
    export_onnx(tmp_path / "best.pth", tmp_path / "model.onnx")
    session = breed_classifier.Classifier(tmp_path / "model.onnx").session
    actual = session.run(["output"], {"input": images.numpy()})[0]
    np.testing.assert_allclose(actual, model.eval()(images).detach(), atol=1e-3)


def test_training_from_scratch_has_no_frozen_phase(photos, tmp_path):
    history = train_quickly(photos, tmp_path, model="small_cnn")
    assert {row["phase"] for row in history} == {"fine-tune"}


def test_early_stopping_counts_epochs_since_the_best_metric(photos, tmp_path, monkeypatch):
    accuracies = iter([0.5, 0.4, 0.6, 0.6, 0.5, 0.9])
    constants = {"loss": 1.0, "top3_accuracy": 1.0, "macro_f1": 1.0}
    monkeypatch.setattr(
        Validator, "compute_metrics", lambda *_: constants | {"accuracy": next(accuracies)}
    )
    assert len(train_quickly(photos, tmp_path, model="mlp", epochs=9, patience=2)) == 5
    assert read_checkpoint(tmp_path, "best_breed_classifier.pth")["position"]["epoch"] == 2


def test_gpu_recipe_values_train_on_a_cpu_and_cache_the_teacher(photos, tmp_path, monkeypatch):
    settings = resolve_settings({}, use_gpu=True).model_dump() | SMALL_TEACHER
    settings |= {"image_size": 64, "epochs": 2, "epochs_at_photos": None, "teacher_epochs": 1}
    settings |= {"cache_directory": tmp_path / "cache"}
    history = train_quickly(photos, tmp_path / "first", **settings)
    assert len(list((tmp_path / "cache/augmented").rglob("*.jpg"))) == 18
    monkeypatch.setattr(teacher_finetuning, "_finetune_teacher", pytest.fail)
    assert train_quickly(photos, tmp_path / "second", **settings) == history


def test_interrupted_teacher_resumes_from_its_last_epoch(photos, tmp_path, monkeypatch):
    settings = SMALL_TEACHER | {"teacher_epochs": 2, "epochs": 1, "frozen_epochs": 0}
    train_quickly(photos, tmp_path / "uninterrupted", **settings)
    monkeypatch.setattr(teacher_finetuning, "CHECKPOINT_INTERVAL_SECONDS", 0)
    epochs = []

    def interrupt_once(schedule, epoch, epoch_count):
        epochs.append(epoch)  # each epoch has one step
        if len(epochs) == 2:
            raise InterruptedError
        return get_lr_multiplier(schedule, epoch, epoch_count)

    monkeypatch.setattr(teacher_finetuning, "get_lr_multiplier", interrupt_once)
    with pytest.raises(InterruptedError):
        train_quickly(photos, tmp_path / "resumed", **settings)
    train_quickly(photos, tmp_path / "resumed", resume=True, **settings)
    assert epochs == [0, 1, 1]
    assert_same_tensors(tmp_path / "resumed", tmp_path / "uninterrupted")
    assert not list((tmp_path / "resumed/dataset/teachers").glob("*.pth"))


@pytest.fixture(scope="module")
def teacher_samples(photos):
    samples = create_sample_table(photos)[4:]  # classes of 4, 8 and 8 images
    return samples.assign(index=samples["breed"].factorize()[0], group=range(20))


def test_rare_boost_divides_soft_labels_by_class_size(teacher_samples, tmp_path):
    plain, boosted = (
        compute_distillation_targets(
            teacher_samples,
            3,
            resolve_settings(SMALL_TEACHER | {"rare_boost": exponent}),
            ImageCache(tmp_path),
            CPU,
        ).logits
        for exponent in (0.0, 1.0)
    )
    expected = (plain - torch.tensor([4.0, 8.0, 8.0]).log()).log_softmax(1)
    torch.testing.assert_close(boosted, expected, atol=1e-4, rtol=0)


def test_online_teacher_reproduces_cached_features_from_student_inputs(teacher_samples, tmp_path):
    """The student has another size and other normalization statistics than the teacher."""
    settings = resolve_settings(SMALL_TEACHER | {"model": "mlp", "image_size": 64})
    cache, labels = ImageCache(tmp_path), teacher_samples["index"].to_numpy()
    targets = compute_distillation_targets(teacher_samples, 3, settings, cache, CPU)
    student = ImageClassifier(settings, ["a", "b", "c"]).preprocessing
    model = create_teacher_model(settings, student, targets)
    rows = zip(teacher_samples["path"], teacher_samples["hash"], strict=True)
    pixels = np.concatenate([cache.extract_crops(*row, student) for row in rows])
    batch = create_batch(torch.from_numpy(student.normalize(pixels)), torch.arange(20))
    actual, _ = OnlineTeacher(model, targets, labels, settings, CPU).compute_targets(batch)
    assert torch.cosine_similarity(actual.features, targets.features.float()).mean() > 0.7
    assert (actual.logits.argmax(1).numpy() == labels).mean() >= 0.9


@pytest.mark.parametrize("opset", [13, 18])
def test_onnx_export_is_one_portable_file(trained, tmp_path, opset):
    export_onnx(trained / "best_breed_classifier.pth", tmp_path / "model.onnx", opset=opset)
    model = onnx.load(tmp_path / "model.onnx")
    assert (model.ir_version, model.opset_import[0].version) == (8, opset)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    assert (model.graph.input[0].name, model.graph.output[0].name) == ("input", "output")


def test_short_run_learns_real_breeds(shared, tmp_path):
    lines = [
        f"{path},{breed}"
        for breed in ("Gir", "Holstein_Friesian", "Murrah", "Ongole")
        for path in sorted((shared / "bovine41" / breed).iterdir())[:20]
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["path,breed", *lines]))
    settings = {"recipe": "default", "image_size": 96, "epochs": 3, "teacher_size": 112}
    train_quickly(tmp_path / "labels.csv", tmp_path / "out", batch_size=32, **settings)
    assert read_metrics(tmp_path / "out")["validation"]["accuracy"] >= 0.6
