"""python -m keel_torch.onnx, and its files in ONNX Runtime."""

import dataclasses
import errno
import json
import os
import subprocess
import sys

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F

import keel_torch
from keel_torch import Preprocessing, ops
from keel_torch.onnx import _export, _tracing
from keel_torch.onnx.__main__ import main
from support import (
    SMALL,
    keel_logits,
    noise_image,
    random_model,
    small,
    stored_settings,
    write_archive,
    write_weights,
)

VARIANTS = {
    "deit": small("vit", pool="distilled"),
    "dinov2": small("vit", registers=2, layer_scale=0.5, mlp="swiglu", pool="class_mean", image_size=(19, 22)),
    "dinov3": small("vit", positions="rope", registers=4, without_bias="k"),
    "clip": small("vit", pre_norm=True, mlp="quick_gelu", without_bias="patch"),
    "siglip": small(
        "vit", class_token=False, pool="attention", mlp="gelu_tanh", partial_patches="drop", image_size=(19, 22)
    ),
    "mean_pool": small("vit", pool="mean", class_position=False),
    "vrwkv4_large": small("vrwkv4", post_norm=True, layer_scale=0.5, head_hidden=16),
    "vrwkv6_two_heads": small("vrwkv6", width=64, key_norm=False),
    "vrwkv7_two_heads": small("vrwkv7", width=64),
    "vrwkv7_one_token": small("vrwkv7", image_size=4),
    "vmamba_vanilla": small(
        "vmamba", state_size=16, ssm_ratio=2, ssm_gate=True, ssm_conv_bias=True, mlp_ratio=0, stem="v1", downsample="v1"
    ),
    "vmamba_relu": small("vmamba", depths=(1, 1), ssm_conv=1, ssm_activation="relu", downsample="v2"),
}


def export(weights, *flags):
    out = weights.parent / "model.onnx"
    main([str(weights), "--out", str(out), *flags])
    return out


def assert_gives(model, images, expected):
    session = onnxruntime.InferenceSession(model)
    for batch in (1, 3):
        (actual,) = session.run(None, {"images": images[:batch].numpy()})
        torch.testing.assert_close(torch.from_numpy(actual), expected[:batch], atol=1e-4, rtol=0)


def metadata(file):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}


def all_nodes(graph):
    return [*graph.node, *(inner for node in graph.node for each in node.attribute for inner in each.g.node)]


@pytest.fixture
def weights(tmp_path):
    return write_weights(random_model(SMALL["vrwkv4"]), tmp_path / "model.safetensors")


@pytest.fixture
def refusal(tmp_path, capsys):
    """Runs the command, which must fail and change no file, and returns its message."""
    (tmp_path / "model.onnx").write_text("an older file")

    def contents():
        return {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")}

    def run(*arguments):
        before = contents()
        with pytest.raises(SystemExit) as stop:
            main(["--out", str(tmp_path / "model.onnx"), *map(str, arguments)])
        printed = capsys.readouterr()
        assert stop.value.code in (1, 2)
        assert (printed.out, contents()) == ("", before)
        return printed.err

    return run


@pytest.mark.parametrize("name", SMALL | VARIANTS)
def test_onnx_runtime_gives_the_logits_in_standard_operators(name, tmp_path):
    model = random_model((SMALL | VARIANTS)[name])
    out = export(write_weights(model, tmp_path / "model.safetensors"))
    images = torch.randn(3, 3, *model.settings.image_size)
    with torch.no_grad():
        assert_gives(out, images, model(images))
    written = onnx.load(out)
    onnx.checker.check_model(written, full_check=True)
    assert {each.domain for each in (*written.opset_import, *all_nodes(written.graph))} == {""}


@pytest.mark.parametrize("arch", SMALL)
def test_at_another_size_the_file_and_its_metadata_give_what_keel_predict_does(arch, tmp_path):
    weights = write_weights(random_model(SMALL[arch]), tmp_path / "model.safetensors", mean=[0.2, 0.5, 0.6])
    files = [tmp_path / f"{seed}.png" for seed in range(3)]
    for seed, file in enumerate(files):
        noise_image(seed=seed).save(file)
    expected = keel_logits(weights, files, "model.image_size=[40,28]")
    out = export(weights, "--image-size", "40x28")
    preprocessing = Preprocessing(**metadata(out)["preprocessing"])
    assert_gives(out, torch.stack([preprocessing(file) for file in files]), expected)


@pytest.mark.parametrize("name", [*SMALL, "dinov3", "vmamba_vanilla"])
def test_only_position_tables_grow_with_the_tokens(name):
    def sizes(side):
        settings = (SMALL | VARIANTS)[name]
        model = random_model(dataclasses.replace(settings, image_size=(side, side + 64)))
        converted = _tracing.trace(model, "logits")
        patches = side * (side + 64) // 16
        lengths = {patches, patches + getattr(model, "num_prefix_tokens", 0)}
        tables = [x for x in converted.graph.initializer if lengths.intersection(x.dims)]
        assert len(tables) == {"vmamba": 0, "vmamba_vanilla": 0, "dinov3": 2}.get(name, 1)
        return len(all_nodes(converted.graph)), converted.ByteSize() - sum(len(x.raw_data) for x in tables)

    (nodes, size), (more_nodes, more_size) = sizes(64), sizes(128)  # 512 and 1536 tokens
    assert more_nodes == nodes
    assert more_size < size + 1024  # less than a byte for each token: shapes that happen to be equal are stored once


def test_wkv4_takes_large_keys_decays_of_either_sign_and_many_tokens():
    model = random_model(small("vrwkv4", image_size=(64, 64)))
    w, u = torch.tensor([-2, -1e-3, 1e-4, 50]), torch.tensor([3.0, -100, 0, 1])

    def forward(images):
        k, v, _ = images.reshape(len(images), 1024, 12).chunk(3, -1)
        return ops.wkv4(w, u, k * torch.tensor([1, 100, 1, 30]) + 200, v)

    model.forward = forward
    images = torch.randn(3, 3, 64, 64)
    assert_gives(_export.convert(model), images, forward(images))


@pytest.mark.parametrize(("classes", "output"), [(5, "logits"), (0, "embedding")])
def test_the_printed_lines_load_the_file(classes, output, tmp_path, capsys):
    model, names = random_model(small("vrwkv6", classes=classes)), ["chat", "Bär", "猫", 'a "b"', "e"][:classes]
    weights = write_archive(
        tmp_path / "w.safetensors", model.state_dict(), stored_settings(model.settings), class_names=json.dumps(names)
    )
    main([str(weights), "--out", str(tmp_path / "new folder" / "it's.ONNX")])
    images = torch.randn(2, 3, 20, 24)
    scope = {"images": images.numpy()}
    exec(capsys.readouterr().out, scope)  # noqa: S102
    assert scope["about"]["class_names"] == names
    assert scope["session"].get_outputs()[0].name == output
    torch.testing.assert_close(torch.from_numpy(scope[output]), model(images), atol=1e-4, rtol=0)


def test_best_and_ema_choose_the_weights(tmp_path):
    model, images = random_model(SMALL["vit"]), torch.randn(3, 3, 20, 24)
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    for scale, name in ((1, "step-00000001"), (2, "best")):
        parts = {"model": scale, "ema": scale + 0.5}
        tensors = {f"{part}.{key}": x * by / 2 for part, by in parts.items() for key, x in model.state_dict().items()}
        file = tmp_path / f"run/checkpoints/{name}.safetensors"
        write_archive(file, tensors, stored_settings(model.settings), progress="{}")
    for flags in ([], ["best"], ["ema"], ["best", "ema"]):
        chosen = keel_torch.load(tmp_path / "run", **dict.fromkeys(flags, True))
        assert_gives(export(tmp_path / "run", *(f"--{flag}" for flag in flags)), images, chosen(images).detach())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ema"], "Leave out --ema"),
        (["--best"], "Leave out --best"),
        (["--image-size", "0"], "such as 224 or 480x640"),
        (["--image-size", "3x4x5"], "such as 224 or 480x640"),
        (["--out", "model.safetensors"], "does not end in .onnx"),
        (["--out", "link.onnx"], "holds the weights"),
        (["--out", "folder.onnx"], "is not a file"),
        (["--out", "model.safetensors/model.onnx"], "cannot write"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, weights, refusal, monkeypatch):
    monkeypatch.chdir(weights.parent)
    os.symlink(weights, "link.onnx")
    os.mkdir("folder.onnx")
    assert message in refusal(weights, *arguments)


def test_bad_weights_are_refused(weights, refusal):
    assert "Check the path" in refusal(weights.parent / "missing")
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "is damaged" in refusal(weights)
    write_weights(random_model(small("vmamba", downsample="v2", image_size=32)), weights)
    assert "at least" in refusal(weights, "--image-size", "8")


def test_a_model_that_is_too_large_for_one_file_is_refused(weights, refusal, monkeypatch):
    monkeypatch.setattr(_export, "MOST_BYTES", 1000)
    assert "less than 2 GiB" in refusal(weights)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x: x * x * 1.01, "differs from PyTorch's"),
        (lambda x: x.op("Sqrt").op("Log").op("Log"), "by nan"),
        (lambda x: (x * x).reshape(*x.shape), "cannot run"),  # right at a batch of 1
    ],
)
def test_a_wrong_graph_is_not_written(wrong, message, weights, refusal, monkeypatch):
    write_weights(random_model(small("vrwkv4", key_norm=False)), weights)
    monkeypatch.setitem(_tracing._FUNCTIONS, "square", wrong)
    assert message in refusal(weights)


def test_a_function_without_a_translation_is_named(weights, refusal, monkeypatch):
    monkeypatch.setattr(F, "dropout", lambda x, *_: x.cumsum(1))
    assert "calls cumsum" in refusal(weights)


def test_a_full_disk_keeps_the_older_file(weights, refusal, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert "No space left" in refusal(weights)


def test_without_onnx_runtime_the_command_says_what_to_install(weights):
    (weights.parent / "onnxruntime.py").write_text("raise ModuleNotFoundError(\"No module named 'onnxruntime'\")")
    command = [sys.executable, "-m", "keel_torch.onnx", weights, "--out", "model.onnx"]
    result = subprocess.run(command, cwd=weights.parent, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "pip install onnx onnxruntime" in result.stderr
    assert "Traceback" not in result.stderr
