"""The model folders of `keel export`, opened by timm and transformers with the lines that it prints."""

import json
import subprocess
import sys

import pytest
import torch

import keel_torch
from support import assert_near, keel_logits, logits_of, noise_image, random_model, run_keel, small, write_weights

DINOV2 = {"layer_scale": 1.0, "mask_token": True}
DINOV3 = DINOV2 | {"positions": "rope", "registers": 4, "norm_eps": 1e-5, "without_bias": "k"}
CLIP = {"pre_norm": True, "without_bias": "patch", "mlp": "quick_gelu", "norm_eps": 1e-5}
SIGLIP = {"class_token": False, "mlp": "gelu_tanh", "mlp_width": 43, "partial_patches": "drop", "image_size": (22, 22)}

FOR_BOTH = {
    "vit": {"image_size": (20, 24)},
    "vit without a head": {"classes": 0},
    "deit": {"pool": "distilled"},
    "deit with one head": {"registers": 1},
    "dinov2": DINOV2,
    "dinov2 with registers and swiglu": DINOV2 | {"registers": 4, "mlp": "swiglu", "pool": "normed_mean"},
    "deit3": {"layer_scale": 1.0, "class_position": False},
    "dinov3": DINOV3 | {"classes": 0},
    "gated dinov3": DINOV3 | {"classes": 0, "mlp": "swiglu", "mlp_width": 44, "without_bias": "q,k,v"},
    "clip": CLIP | {"classes": 0},
    "clip's classifier": CLIP | {"pool": "raw_mean"},
    "siglip": SIGLIP | {"pool": "attention", "classes": 0},
    "siglip's classifier": SIGLIP | {"pool": "normed_mean"},
}
CASES = {
    "timm": FOR_BOTH
    | {
        "mae": {"pool": "mean", "image_size": (21, 21)},
        "fine-tuned dinov3": DINOV3,
        "every bias and a first norm": {"pre_norm": True, "pool": "attention", "registers": 2},
    },
    "transformers": FOR_BOTH | {"linear probe": DINOV2 | {"pool": "class_mean"}, "tiny eps": {"norm_eps": 1e-12}},
}


def exported(tmp_path, library, changes, **data):
    """Returns the original model, the folder's loading lines and an image."""
    model = random_model(small("vit", **{"image_size": (20, 20)} | changes))
    weights = write_weights(model, tmp_path / "in.safetensors", **data)
    row = json.loads(run_keel("export", weights, "--out", tmp_path / 'a "folder"', "--for", library, "--json"))
    noise_image(40, 56).save(tmp_path / "image.jpg")
    return keel_torch.load(weights), row["python"], tmp_path / "image.jpg"


def result_of(output):
    for name in ("logits", "pooler_output"):
        if getattr(output, name, None) is not None:
            return getattr(output, name)
    return output.last_hidden_state[:, 0]


@pytest.mark.parametrize(("library", "case"), [(library, case) for library in CASES for case in CASES[library]])
def test_the_printed_lines_load_the_same_function(tmp_path, library, case):
    original, lines, image = exported(tmp_path, library, CASES[library][case])
    names = {}
    exec(lines, names)  # noqa: S102
    pixels, expected = original.preprocessing(image)[None], logits_of(original, [image])
    with torch.no_grad():
        if library == "timm":
            assert_near(names["model"](pixels), expected, 1e-5)
        assert_near(result_of(names.get("wrapped", names["model"])(pixels)), expected, 1e-5)


@pytest.mark.parametrize("pool", ["mean", "normed_mean", "raw_mean"])
def test_keel_reads_a_mean_pooled_folder_back(tmp_path, pool):
    original, _, image = exported(tmp_path, "timm", {"pool": pool})
    assert_near(keel_logits(tmp_path / 'a "folder"', [image]), logits_of(original, [image]), 1e-5)


@pytest.mark.parametrize("library", ["timm", "transformers"])
@pytest.mark.parametrize(
    "data",
    [
        {"fit": "crop", "crop_ratio": 20 / 29, "mean": [0.1, 0.2, 0.3]},
        {"fit": "stretch", "interpolation": "bilinear", "std": [0.5, 0.5, 0.25]},
    ],
)
def test_the_preprocessing_goes_along(tmp_path, library, data):
    rounding = {"crop_rounding": "even" if library == "timm" else "down"}
    original, lines, _ = exported(tmp_path, library, {}, **data | rounding)
    names = {}
    exec(lines, names)  # noqa: S102
    image = noise_image(40, 56)
    pixels = names["processor"](image, return_tensors="pt")["pixel_values"][0]
    levels = 255 * torch.tensor(original.preprocessing.std).view(3, 1, 1) * (pixels - original.preprocessing(image))
    assert levels.abs().max() < (0.01 if library == "timm" else 2.01)  # transformers resizes with torchvision


def test_a_folder_needs_only_timm_and_transformers(tmp_path):
    _, lines, image = exported(tmp_path, "timm", DINOV2)
    script = f"""
import sys
sys.modules["keel_torch"] = None
{lines}
import json, PIL.Image
probabilities = model(transform(PIL.Image.open(sys.argv[1]))[None])[0].softmax(0)
top = transformers.pipeline("image-classification", folder)(sys.argv[1])[0]
print(json.dumps([model.pretrained_cfg["label_names"][probabilities.argmax()], probabilities.max().item(), top]))
"""
    printed = subprocess.run([sys.executable, "-c", script, image], capture_output=True, text=True, check=True).stdout
    name, probability, top = json.loads(printed)
    row = json.loads(run_keel("predict", tmp_path / "in.safetensors", image, "--json", "--logits"))
    expected = torch.tensor(row["logits"]).softmax(0)
    assert name == top["label"] == str(expected.argmax().item())
    assert [probability, top["score"]] == pytest.approx([expected.max().item()] * 2, abs=1e-4)
