"""timm's conventions, and the libraries that rely on them."""

import math

import pytest
import timm
import timm.optim
import torch
import transformers

import keel_torch
from support import SMALL, random_model, small, write_weights

IMAGES = torch.linspace(-2, 2, 2 * 3 * 45 * 70).cos().view(2, 3, 45, 70)


@pytest.fixture
def trained(tmp_path):
    model = random_model(SMALL["vrwkv7"])
    return model, write_weights(model, tmp_path / "model.safetensors", mean=[0.5, 0.4, 0.3])


@pytest.mark.parametrize(
    ("preset", "parameters"),
    [
        ("vit_tiny", 5_717_416),
        ("vrwkv4_tiny", 6_155_176),
        ("vrwkv6_tiny", 7_664_296),
        ("vrwkv7_tiny", 8_099_200),
        ("vmamba_tiny", 30_249_064),
        ("vmamba_vanilla_tiny", 22_893_448),
    ],
)
def test_a_preset_has_the_parameters_of_the_original(preset, parameters):
    with torch.device("meta"):
        model = timm.create_model(f"keel_{preset}")
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
    assert set(timm.list_models("keel_*")) == {f"keel_{name}" for name in keel_torch.PRESETS}


@pytest.mark.parametrize("arch", SMALL)
def test_the_parts_of_a_model_make_up_the_whole(arch):
    model = random_model(SMALL[arch])
    features, maps = model.forward_intermediates(IMAGES)
    assert torch.equal(features, model.forward_features(IMAGES))
    assert torch.equal(model.forward_head(features), model(IMAGES))
    for x, info in zip(maps, model.feature_info, strict=True):
        assert x.shape == (2, info["num_chs"], math.ceil(45 / info["reduction"]), math.ceil(70 / info["reduction"]))
        model.get_submodule(info["module"])
    (first,) = model.forward_intermediates(IMAGES, [0], output_fmt="NLC", intermediates_only=True)
    assert torch.equal(first, maps[0].flatten(2).transpose(1, 2))

    embedding = model.forward_head(features, pre_logits=True)
    assert embedding.shape == (2, model.head_hidden_size)
    model.double().reset_classifier(7)
    assert model(IMAGES.double()).shape == (2, 7) == (2, model.get_classifier().out_features)
    model.float().reset_classifier(0)
    assert torch.equal(model(IMAGES), embedding)
    model.reset_classifier(0, "")
    assert torch.equal(model(IMAGES), features)


@pytest.mark.parametrize(
    "settings",
    [
        *SMALL.values(),
        *(small("vrwkv7", patch_size=patch) for patch in (2, 14, 16, 64)),
        small("vit", patch_size=14, partial_patches="drop", pool="attention"),
        small("vit", patch_size=8, pool="mean", registers=3),
    ],
    ids=lambda settings: f"{settings.arch}-{settings.patch_size}",
)
@pytest.mark.parametrize("out_indices", [None, (1, -2)])
def test_features_come_at_strides_4_to_32_and_use_every_parameter(settings, out_indices):
    features = keel_torch.Features(random_model(settings), out_indices)
    strides = features.feature_info.reduction()
    assert strides == ([8, 16] if out_indices else [4, 8, 16, 32])
    for height, width in ((45, 70), (3, 129)):
        maps = features(torch.randn(1, 3, height, width))
        sizes = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in strides]
        assert [x.shape[1:] for x in maps] == [(c, *s) for c, s in zip(features.feature_info.channels(), sizes)]
    sum(x.square().sum() for x in maps).backward()
    assert [name for name, p in features.named_parameters() if p.requires_grad and p.grad is None] == []


def test_the_pyramid_of_an_odd_patch_stays_aligned_with_the_image():
    level = keel_torch.features.PyramidLevel(1, patch=14, stride=16)
    level.norm = torch.nn.Identity()
    centres = (torch.arange(40.0) + 0.5) * 14  # in pixels
    cells = level(centres.expand(1, 1, 2, 40), 28, 550)[0, 0, 0]
    torch.testing.assert_close(cells, (torch.arange(35.0) + 0.5) * 16)


def test_without_the_pyramid_the_features_are_layers():
    features = timm.create_model("keel_quickstart", features_only=True, pyramid=False, out_indices=(0, 2), in_chans=1)
    assert [x.shape for x in features(IMAGES[:, :1])] == [(2, 64, 12, 18)] * 2
    assert features.feature_info.module_name() == ["layers.0", "layers.2"]
    assert len(features.model.layers) == 3


def test_create_model_takes_trained_weights(trained):
    model, file = trained
    given = {"pretrained": True, "pretrained_cfg_overlay": {"file": file}}
    loaded = timm.create_model("keel_vrwkv7_tiny", **given).eval()
    assert torch.equal(loaded(IMAGES), model(IMAGES))
    config = timm.data.resolve_model_data_config(loaded)
    assert (config["input_size"], config["mean"], config["crop_pct"]) == ((3, 20, 24), (0.5, 0.4, 0.3), 1)

    resized = timm.create_model("keel_vrwkv7_tiny", **given, img_size=(45, 70), num_classes=0).eval()
    assert resized.pos_embed.shape == (1, 12 * 18, 32)
    torch.testing.assert_close(resized.forward_features(IMAGES), model.forward_features(IMAGES))

    with pytest.raises(keel_torch.WeightsError, match="holds a vrwkv7, but keel_vit_tiny is a vit"):
        timm.create_model("keel_vit_tiny", **given)
    with pytest.raises(keel_torch.WeightsError, match="no published weights"):
        timm.create_model("keel_vit_tiny", pretrained=True)
    torch.save(model.state_dict(), file.with_suffix(".pth"))
    with pytest.raises(keel_torch.WeightsError, match="keel export"):
        timm.create_model(
            "keel_vrwkv7_tiny", pretrained=True, pretrained_cfg_overlay={"file": file.with_suffix(".pth")}
        )
    with pytest.raises(TypeError, match="no argument output_stride"):
        timm.create_model("keel_vit_tiny", output_stride=8)


@pytest.mark.parametrize(("name", "message"), [("runs/mine", "cannot look up"), ("resnet50", "already has")])
def test_a_name_that_timm_cannot_take_is_refused(name, message, trained):
    with pytest.raises(ValueError, match=message):
        keel_torch.register(name, trained[1])


def test_checkpoint_path_fills_the_backbone_of_the_features(tmp_path):
    model = random_model(keel_torch.PRESETS["quickstart"])
    file = write_weights(model, tmp_path / "model.safetensors")
    features = timm.create_model("keel_quickstart", features_only=True, checkpoint_path=file).eval()
    assert torch.equal(features.model.forward_features(IMAGES), model.forward_features(IMAGES))
    with pytest.raises(RuntimeError, match="Unexpected key.*layers.3"):
        timm.create_model("keel_quickstart", depth=3, features_only=True, checkpoint_path=file)


def test_a_model_that_timm_saved_comes_back(tmp_path):
    model = timm.create_model("keel_quickstart", num_classes=3).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    assert torch.equal(timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()(IMAGES), model(IMAGES))


@pytest.mark.parametrize("arch", ["vit", "vmamba", "vrwkv7"])
def test_timms_layer_decay_rises_from_the_stem_to_the_head(arch):
    model = random_model(SMALL[arch])
    groups = timm.optim.param_groups_layer_decay(model, no_weight_decay_list=model.no_weight_decay(), layer_decay=0.5)
    scale = {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}
    parts = (model.stem_name, *(info["module"] for info in model.feature_info), model.classifier_name)
    scales = [scale[next(model.get_submodule(part).parameters())] for part in parts]
    assert scales == sorted(set(scales))


def test_transformers_keeps_registered_weights_and_restores_a_saved_detector(trained, tmp_path):
    model, file = trained
    name = keel_torch.register("trained_for_a_test", file)
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    backbone = transformers.TimmBackboneConfig(backbone=name, out_indices=[1, 2, 3])
    detector = transformers.DeformableDetrForObjectDetection(
        transformers.DeformableDetrConfig(backbone_config=backbone, num_queries=4, **sizes)
    ).eval()
    inner = detector.model.backbone.model.model
    assert torch.equal(inner.forward_features(IMAGES), model.forward_features(IMAGES))

    with torch.no_grad():
        inner.pos_embed += 1
    assert torch.equal(timm.create_model(name).pos_embed, model.pos_embed)
    detector.save_pretrained(tmp_path / "detector")
    restored = transformers.DeformableDetrForObjectDetection.from_pretrained(tmp_path / "detector")
    torch.testing.assert_close(restored.state_dict(), detector.state_dict(), atol=0, rtol=0)
