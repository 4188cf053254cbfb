import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from breed_classifier import UserError
from breed_classifier.imaging.synthetic import create_example_batch, generate_image
from breed_classifier.models import feature_extractor
from breed_classifier.models.backbones import create_backbone
from breed_classifier.models.device import select_device
from breed_classifier.models.dynamic_quantization import find_matmul_nodes
from breed_classifier.models.feature_extractor import FeatureExtractor, create_pretrained_extractor
from breed_classifier.models.linear_probe import fit_probe, predict_with_probe
from breed_classifier.models.onnx_tracing import trace_to_onnx


@pytest.fixture
def random_backbones(monkeypatch):
    monkeypatch.setattr(
        feature_extractor,
        "create_backbone",
        lambda name, size, **_: create_backbone(name, size, pretrained=False),
    )


def test_linear_probe_matches_scikit_learn():
    rng, labels = np.random.default_rng(0), np.arange(300) % 3
    features = (rng.normal(size=(300, 10)) + np.eye(3, 10)[labels]).astype(np.float32)
    standardized = (features - features.mean(0)) / features.std(0, ddof=1)
    expected = LogisticRegression(alpha=100).fit(standardized, labels).predict_proba(standardized)
    actual = predict_with_probe(fit_probe(features, labels, 3), features)
    np.testing.assert_allclose(actual, expected, atol=5e-3)


def test_int8_teacher_features_match_float32():
    name = "vit_small_patch14_dinov2.lvd142m"
    extract_features, preprocessing = create_pretrained_extractor(name, 56, torch.device("cpu"))
    pixels = np.stack([preprocessing.resize(generate_image("rings", seed)) for seed in range(3)])
    expected = FeatureExtractor(name, 56)(torch.from_numpy(preprocessing.normalize(pixels)))
    assert (
        torch.cosine_similarity(torch.from_numpy(extract_features(pixels)), expected).min() > 0.95
    )


@pytest.mark.usefixtures("random_backbones")
def test_matmul_nodes_are_found_by_weight_or_raise():
    module = FeatureExtractor("test_vit", 32)
    example = torch.from_numpy(create_example_batch(module.preprocessing, 1))
    model, weight = trace_to_onnx(module, example, 20), module.backbone.blocks[1].mlp.fc2.weight
    assert len(find_matmul_nodes(model, [weight.numpy()])) == 1
    with pytest.raises(RuntimeError, match="no MatMul node"):
        find_matmul_nodes(model, [weight.numpy() + 1])


@pytest.mark.usefixtures("random_backbones")
@pytest.mark.parametrize(
    ("name", "is_vit"), [("eva02_tiny_patch14_224", True), ("test_efficientnet", False)]
)
def test_transformer_teachers_are_recognized(name, is_vit):
    assert FeatureExtractor(name, 56).is_vit == is_vit


@pytest.fixture
def unsupported_gpu(monkeypatch):
    def fail_on_kernel(_):
        raise RuntimeError("CUDA error: no kernel image is available\nmore text")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", fail_on_kernel)


@pytest.mark.usefixtures("unsupported_gpu")
def test_gpu_without_kernels_falls_back_unless_requested(caplog):
    assert select_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(UserError, match="cannot run on cuda:0"):
        select_device("cuda")


@pytest.mark.usefixtures("random_backbones")
def test_extractor_graph_is_traced_once_and_again_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("BREED_CLASSIFIER_CACHE", str(tmp_path))
    pixels = np.stack([np.asarray(generate_image("rings", 0, 32))])

    def extract_features():
        extract, preprocessing = create_pretrained_extractor("test_resnet", 32, torch.device("cpu"))
        return extract(pixels).tolist(), preprocessing

    expected = extract_features()
    assert extract_features() == expected  # another trace would have other random weights
    (path,) = (tmp_path / "extractors").iterdir()
    path.write_bytes(path.read_bytes()[:1000])
    assert extract_features() != expected
