"""The models against tensors from the original classes, at the tolerances of Keel's own tests."""

import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import keel_torch
from keel_torch import ModelSettings
from support import assert_near, run_keel

GOLDENS = Path(os.environ.get("KEEL_TEST_DATA", "absent")) / "golden"
OUTPUTS, GRADIENTS, TEACHERS = 2e-5, 1e-4, 3e-6

pytestmark = pytest.mark.skipif(not GOLDENS.is_dir(), reason="KEEL_TEST_DATA does not name the reference data")

VMAMBA = {"arch": "vmamba", "width": 8, "depths": (2, 1, 2, 1), "ssm_ratio": 2}
VANILLA = {"state_size": 16, "ssm_gate": True, "ssm_conv_bias": True, "mlp_ratio": 0, "stem": "v1", "downsample": "v1"}
DINOV2 = {"arch": "vit", "head_size": 16, "layer_scale": 1, "mask_token": True, "classes": 0}
CLASSIFIERS = {
    "vit": {"arch": "vit", "head_size": 16},
    "vrwkv4": {"arch": "vrwkv4", "post_norm": True, "layer_scale": 1},
    "vrwkv6": {"arch": "vrwkv6", "width": 64},
    "vrwkv6_opengvlab": {
        "arch": "vrwkv6",
        "width": 64,
        "head_size": 64,
        "key_norm": False,
        "post_norm": True,
        "layer_scale": 1,
    },
    "vrwkv7": {"arch": "vrwkv7", "width": 64, "depth": 4},
    "vmamba": VMAMBA,
    "vmamba_vanilla": VMAMBA | VANILLA,
}


def golden(name, changes, prefix=""):
    sizes = {"image_size": 20, "patch_size": 4, "width": 32, "depth": 2, "classes": 10, "drop_path": 0}
    model = keel_torch.build(ModelSettings(**sizes | changes))
    weights = load_file(GOLDENS / name / "weights.safetensors")
    model.load_state_dict(under_own_keys(weights, prefix))
    return model, load_file(GOLDENS / name / "case.safetensors")


def under_own_keys(tensors, prefix):
    """OpenGVLab has other names for the backbone and the head."""
    return {
        key.removeprefix(prefix).removeprefix("backbone.").replace("head.fc.", "classifier.1."): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }


def assert_gradients(model, case):
    gradients = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.requires_grad}
    expected = under_own_keys(case, "grad.")
    assert gradients.keys() == expected.keys()
    for name, gradient in gradients.items():
        assert_near(gradient, expected[name], GRADIENTS, name)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_gives_the_logits_and_gradients(name):
    model, case = golden(name, CLASSIFIERS[name])
    logits = model(case["input"])
    assert_near(logits, case["logits"], OUTPUTS)
    assert_near(model(case["input2"]), case["logits2"], OUTPUTS)
    if name != "vrwkv6_opengvlab":  # which comes without gradients
        F.cross_entropy(logits, case["labels"]).backward()
        assert_gradients(model, case)


@pytest.mark.parametrize("name", ["vmamba", "vmamba_vanilla"])
def test_vmamba_gives_the_maps_of_its_own_detection_backbone(name):
    model, case = golden(name, CLASSIFIERS[name])
    weights = model.state_dict() | {key: value for key, value in case.items() if key.startswith("outnorm")}
    features = keel_torch.Features(model)
    features.load_state_dict(weights)
    for stage, x in enumerate(features(case["input2"][:1])):
        assert_near(x, case[f"pyramid{stage}"], OUTPUTS)


def test_dinov2_gives_the_features_and_gradients():
    model, case = golden("dinov2", DINOV2 | {"position_resize": "offset"})
    assert_near(model.forward_features(case["input2"]), case["features2"], OUTPUTS)
    F.mse_loss(model.forward_features(case["input"]), case["target"]).backward()
    assert_gradients(model, case)


def test_dinov2_with_registers_gives_the_features():
    model, case = golden("dinov2_reg", DINOV2 | {"registers": 4, "mlp": "swiglu"})
    assert_near(model.forward_features(case["input2"]), case["features2"], OUTPUTS)


def test_the_student_gives_the_features():
    model, case = golden("distill_vrwkv7", {"arch": "vit_rwkv7", "width": 64, "classes": 0}, "student.backbone.")
    assert_near(model.forward_features(case["input"]), case["student_features"], OUTPUTS)
    assert_near(model.forward_features(case["input2"]), case["student_features2"], OUTPUTS)


@pytest.mark.parametrize("name", ["dinov3", "dinov3/gated", "clip", "siglip"])
def test_a_teacher_that_keel_exported_gives_the_features(name, tmp_path):
    run_keel("export", GOLDENS / name, "--out", tmp_path / "model.safetensors")
    model, case = keel_torch.load(tmp_path / "model.safetensors"), load_file(GOLDENS / name / "case.safetensors")
    with torch.no_grad():
        for twin in ("", "2"):
            features = model.forward_features(case[f"input{twin}"])
            assert_near(features, case[f"features{twin}"], TEACHERS)
            assert_near(
                model.forward_head(features), case.get(f"pooled{twin}", case[f"features{twin}"][:, 0]), TEACHERS
            )
