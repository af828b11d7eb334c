"""The package against the program: the same weights and image give the same numbers."""

import json

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from safetensors.torch import load_file

import keel_torch
from keel_torch.loading import TRAINING_KEYS
from support import (
    ROOT,
    SMALL,
    keel_logits,
    logits_of,
    noise_image,
    random_model,
    run_keel,
    small,
    stored_settings,
    train_in_keel,
    write_archive,
    write_png,
    write_weights,
)

DATA = ROOT / "tests/fixtures/format1/data"
SHORT_RUN = ("train.batch_size=4", "train.epochs=2", "model.image_size=8")

VARIANTS = SMALL | {
    "deit": small("vit", pool="distilled", image_size=(19, 22)),
    "mae": small("vit", pool="mean", class_position=False, layer_scale=1),
    "dinov2": small("vit", pool="class_mean", registers=2, mlp="swiglu", mask_token=True, layer_scale=1),
    "dinov3": small("vit", positions="rope", rope_periods=(1, 3, 9, 50), without_bias="k,mlp", registers=4),
    "clip": small("vit", pre_norm=True, mlp="quick_gelu", without_bias="patch", partial_patches="drop", image_size=22),
    "siglip": small("vit", class_token=False, pool="attention", mlp="gelu_tanh", mlp_width=44, norm_eps=1e-2),
    "raw_mean": small("vit", pool="raw_mean", positions="rope", without_bias="q,k,v,proj"),
    "vrwkv4_large": small("vrwkv4", post_norm=True, layer_scale=1, head_hidden=24, image_size=(19, 22)),
    "vrwkv6_opengvlab": small("vrwkv6", width=64, head_size=64, key_norm=False, post_norm=True, layer_scale=1),
    "vanilla": small(
        "vmamba", state_size=4, ssm_gate=True, ssm_conv_bias=True, mlp_ratio=0, stem="v1", downsample="v1"
    ),
    "vmamba_ablated": small(
        "vmamba",
        depths=(),
        depth=5,
        patch_size=2,
        ssm_ratio=1.5,
        dt_rank=3,
        ssm_gate=True,
        ssm_conv=0,
        ssm_activation="relu",
        mlp_activation="sigmoid",
        downsample="v2",
        patch_norm=False,
    ),
}


def assert_as_keel_predict(weights, images, **choice):
    expected = keel_logits(weights, images, *(f"--{flag}" for flag in choice))
    torch.testing.assert_close(logits_of(keel_torch.load(weights, **choice), images), expected, atol=1e-4, rtol=0)
    return expected


@pytest.fixture
def photo(tmp_path):
    noise_image().save(tmp_path / "photo.jpg")
    return tmp_path / "photo.jpg"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_in_keel(DATA, tmp_path_factory.mktemp("keel") / "run", *SHORT_RUN, "train.ema_decay=0.5")


@pytest.mark.parametrize("name", VARIANTS)
def test_logits_are_those_of_keel_predict(name, photo, tmp_path):
    assert_as_keel_predict(write_weights(random_model(VARIANTS[name]), tmp_path / "model.safetensors"), [photo])


def test_a_position_table_of_an_earlier_size_is_resized_as_keel_does(photo, tmp_path):
    tensors = random_model(small("vrwkv4", image_size=12)).state_dict()
    assert_as_keel_predict(
        write_archive(tmp_path / "m.safetensors", tensors, stored_settings(SMALL["vrwkv4"])), [photo]
    )


def test_a_run_gives_the_weights_that_keel_predict_chooses(run, photo):
    last = assert_as_keel_predict(run, [photo])
    assert not torch.allclose(assert_as_keel_predict(run, [photo], ema=True), last, atol=1e-3)
    assert_as_keel_predict(run, [photo], best=True, ema=True)
    assert keel_torch.load(run).class_names == ["dark", "light"]


def test_an_exported_pth_loads_like_its_run(run, photo, tmp_path):
    run_keel("export", run, "--out", tmp_path / "model.pth")
    model = keel_torch.load(tmp_path / "model.pth")
    assert torch.equal(logits_of(model, [photo]), logits_of(keel_torch.load(run), [photo]))
    assert model.class_names == ["dark", "light"]


@pytest.mark.parametrize("name", ["run", "vrwkv7"])
def test_runs_of_the_first_release_load(name, photo):
    assert_as_keel_predict(DATA.parent / name, [photo])


def test_a_distilled_student_gives_what_keel_embed_does(photo, tmp_path):
    teacher = write_weights(random_model(small("vit", image_size=8)), tmp_path / "teacher.safetensors")
    keys = (*SHORT_RUN, "model.arch=vit_rwkv7", "model.depth=2", f"distill.teacher={teacher}")
    student = train_in_keel(DATA, tmp_path / "student", *keys, command="distill")
    run_keel("embed", student, photo, "--out", tmp_path / "rows.npy", "launch.devices=cpu")
    model = keel_torch.load(student)
    assert model.class_names == []
    torch.testing.assert_close(
        logits_of(model, [photo]), torch.tensor(np.load(tmp_path / "rows.npy")), atol=1e-4, rtol=0
    )


def unusual_images(folder):
    turned = Image.Exif()
    turned[0x0112] = 6
    noise_image().save(folder / "turned.jpg", exif=turned)
    noise_image(mode="CMYK").save(folder / "cmyk.jpg")
    noise_image(70, 45, "RGBA").save(folder / "alpha.png")
    noise_image(9, 11, "LA").save(folder / "grey.png")
    noise_image().quantize(16).save(folder / "palette.png", transparency=3)
    Image.fromarray(np.asarray(noise_image(mode="L"), np.uint16) * 13).save(folder / "deep.png", transparency=13 * 128)
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"exif": True, "alpha": "blend", "levels": [500, 3000], "crop_ratio": 0.8, "crop_rounding": "down"},
        {"fit": "stretch", "crop_ratio": 0.9, "interpolation": "random", "levels": [], "std": [0.2, 0.5, 1]},
    ],
)
def test_images_are_prepared_as_keel_prepares_them(data, tmp_path):
    images = unusual_images(tmp_path)
    model = random_model(small("vit", image_size=(36, 40)))
    assert_as_keel_predict(write_weights(model, tmp_path / "model.safetensors", **data), images)


@pytest.mark.parametrize("data", [{}, {"exif": True, "alpha": "blend"}, {"alpha": "blend", "levels": [500, 30_000]}])
def test_sixteen_bit_colour_keeps_its_low_bits(data, tmp_path):
    turned, images = Image.Exif(), []
    turned[0x0112] = 6
    for colour_type, channels in ((2, 3), (4, 2), (6, 4)):
        values = np.random.default_rng(0).integers(65536, size=(9, 11 * channels)).astype(">u2")
        chunks = {"eXIf": turned.tobytes()[6:]} | ({"tRNS": values[4, :3].tobytes()} if channels == 3 else {})
        rows = [row.tobytes() for row in values]
        images.append(write_png(tmp_path / f"{channels}.png", 16, colour_type, rows, 11, **chunks))
    assert_as_keel_predict(write_weights(random_model(SMALL["vit"]), tmp_path / "model.safetensors", **data), images)


@pytest.mark.parametrize(("middle", "deviation"), [(30_000, 300), (32_000, 7_000)])
def test_the_levels_of_a_large_deep_image_are_measured_as_keel_measures_them(middle, deviation, tmp_path):
    values = np.random.default_rng(0).normal(middle, deviation, (400, 500)).clip(0, 65535)
    Image.fromarray(values.astype(np.uint16)).save(tmp_path / "scan.png")
    weights = write_weights(random_model(small("vit", image_size=36)), tmp_path / "model.safetensors", levels=[])
    assert_as_keel_predict(weights, [tmp_path / "scan.png"])


def test_a_long_image_is_stretched_where_the_weights_leave_the_fit_open(tmp_path):
    noise_image(30, 90).save(tmp_path / "long.png")
    weights = write_weights(random_model(small("vit", image_size=36)), tmp_path / "model.safetensors", fit="auto")
    assert_as_keel_predict(weights, [tmp_path / "long.png"])


@pytest.mark.parametrize("arch", SMALL)
def test_initial_values_are_drawn_as_keel_draws_them(arch, tmp_path):
    still = ("optimizer.lr=1e-30", "schedule.warmup_lr=0", "schedule.min_lr=0", "train.steps=1")
    run = train_in_keel(DATA, tmp_path / "run", *SHORT_RUN, *still, f"model.arch={arch}")
    settings = keel_torch.load(run).settings
    torch.manual_seed(0)
    ours, others = keel_torch.build(settings).state_dict(), keel_torch.build(settings).state_dict()
    for name, expected in load_file(run / "model.safetensors").items():
        if torch.equal(ours[name], others[name]):
            torch.testing.assert_close(ours[name], expected, atol=1e-5, rtol=0, msg=name)
        elif expected.numel() >= 32:  # the bounds are 5 standard errors
            error = expected.numel() ** -0.5
            assert abs(ours[name].std() / expected.std() - 1) < 5 * error, name
            assert abs(ours[name].mean() - expected.mean()) < 5 * 2**0.5 * error * expected.std(), name


def test_the_package_knows_every_key_of_the_model_and_the_data_with_its_default():
    ours = {"model": keel_torch.ModelSettings(), "data": keel_torch.Preprocessing()}
    for row in map(json.loads, run_keel("config", "--keys", "--json").splitlines()):
        section, _, key = row["key"].partition(".")
        if section in ours and key not in TRAINING_KEYS[section] | {"image_size", "classes", "fit"}:
            default = json.loads(json.dumps(getattr(ours[section], key)))
            assert default == row["default"] or (default, row["default"]) == (None, "auto"), key


def model_keys(preset):
    config = yaml.safe_load((ROOT / "configs" / f"{preset}.yaml").read_text())
    return (model_keys(config["base"]) if "base" in config else {}) | config.get("model", {})


def test_the_presets_are_those_in_configs():
    in_configs = {path.stem: model_keys(path.stem) for path in (ROOT / "configs").glob("*.yaml")}
    families = tuple(f"{arch}_" for arch in SMALL)
    assert {name for name in in_configs if name.startswith(families)} <= keel_torch.PRESETS.keys()
    for name, settings in keel_torch.PRESETS.items():
        assert settings == keel_torch.ModelSettings(**in_configs[name]), name
