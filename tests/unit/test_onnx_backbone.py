import pytest
import torch

from breed_classifier.config.settings import Settings
from breed_classifier.models.image_classifier import ImageClassifier
from breed_classifier.models.onnx_backbone import OnnxBackbone, select_inference_backbone

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def backbone():
    settings = Settings(model="tf_efficientnet_b0.ns_jft_in1k", drop_path=0.5)
    return ImageClassifier(settings, ["a", "b"], pretrained=True).backbone


@torch.no_grad()
def test_large_input_gets_the_same_features_and_leaves_the_backbone_unchanged(backbone):
    layer_types = list(map(type, backbone.train().modules()))
    selected = select_inference_backbone(backbone, 64, 10_000, CPU)
    assert isinstance(selected, OnnxBackbone)
    assert backbone.training
    assert list(map(type, backbone.modules())) == layer_types
    batch = torch.randn(3, 3, 64, 64).contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(selected(batch), backbone.eval()(batch), atol=1e-3, rtol=1e-3)


def test_small_input_and_bfloat16_stay_in_pytorch(backbone):
    assert select_inference_backbone(backbone, 224, 80, CPU) is backbone
    assert select_inference_backbone(backbone, 224, 10_000, CPU, torch.bfloat16) is backbone
