"""What the tests of the models share."""

import dataclasses
import json
import os
import struct
import subprocess
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

import keel_torch
from keel_torch import Backbone, ModelSettings

ROOT = Path(__file__).parents[2]


def _small(arch: Any, **changes: Any) -> ModelSettings:
    sizes = {"image_size": (20, 24), "patch_size": 4, "width": 32, "depth": 2, "classes": 5, "drop_path": 0}
    return ModelSettings(arch=arch, **sizes | changes)


SMALL = {
    "vit": _small("vit", head_size=16),
    "vit_rwkv7": _small("vit_rwkv7"),
    "vmamba": _small("vmamba", width=8, depths=(1, 1, 1, 1)),
    "vrwkv4": _small("vrwkv4"),
    "vrwkv6": _small("vrwkv6"),
    "vrwkv7": _small("vrwkv7", depth=4),  # one layer for each order
}


def small(arch: str, **changes: Any) -> ModelSettings:
    return dataclasses.replace(SMALL[arch], **changes)


def random_model(settings: ModelSettings) -> Backbone:
    """In evaluation mode. The initial values hold zeros, which would hide mistakes."""
    torch.manual_seed(0)
    model = keel_torch.build(settings).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def write_archive(path: Path, tensors: dict[str, Tensor], settings: Any, **entries: str) -> Path:
    """Writes float32 tensors as docs/formats.md says. `entries` replace metadata, without their prefix `keel.`."""
    checksums = {
        name: zlib.crc32(f"F32[{','.join(map(str, tensor.shape))}]".encode() + tensor.numpy().tobytes())
        for name, tensor in tensors.items()
    }
    about = {"version": "1", "settings": json.dumps(settings), "class_names": "[]", "checksums": json.dumps(checksums)}
    metadata = {f"keel.{key}": text for key, text in sorted((about | entries).items())}
    checksum = zlib.crc32("".join(f"{key}={text}\n" for key, text in metadata.items()).encode())
    save_file(tensors, path, metadata | {"keel.metadata_checksum": str(checksum)})
    return path


def stored_settings(settings: ModelSettings, **data: Any) -> dict[str, Any]:
    defaults = dataclasses.asdict(ModelSettings())
    model = {key: value for key, value in dataclasses.asdict(settings).items() if value != defaults[key]}
    return {"model": model | {"arch": settings.arch, "classes": settings.classes or None}, "data": data}


def write_weights(model: Backbone, path: Path, **data: Any) -> Path:
    """A weights file that Keel reads too. `data` holds its data.* keys."""
    return write_archive(path, model.state_dict(), stored_settings(model.settings, **data))


def noise_image(height: int = 37, width: int = 51, mode: str = "RGB", seed: int = 0) -> Image.Image:
    pixels = np.random.default_rng(seed).integers(256, size=(height, width, 4), dtype=np.uint8)
    return Image.fromarray(pixels).convert(mode)


def write_png(path: Path, bits: int, colour_type: int, rows: list[bytes], width: int = 1, **chunks: bytes) -> Path:
    """In forms that Pillow does not write."""
    header = struct.pack(">IIBB3x", width, len(rows), bits, colour_type)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    tagged = [name.encode() + data for name, data in parts.items()]
    framed = [struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in tagged]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def run_keel(*arguments: object) -> str:
    """Returns the standard output. Skips the test where KEEL_PROGRAM does not name the program."""
    program = os.environ.get("KEEL_PROGRAM") or pytest.skip("KEEL_PROGRAM does not name the keel program")
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def train_in_keel(data: Path, output: Path, *keys: str, command: str = "train") -> Path:
    run_keel(command, "quickstart", f"data.root={data}", f"output={output}", "launch.devices=cpu", *keys)
    return output


def keel_logits(weights: Path, images: list[Path], *flags: str) -> Tensor:
    lines = run_keel("predict", weights, *images, "--json", "--logits", "launch.devices=cpu", *flags).splitlines()
    rows = {row["image"]: row["logits"] for row in map(json.loads, lines)}
    return torch.tensor([rows[str(image)] for image in images])


def logits_of(model: Backbone, images: list[Path]) -> Tensor:
    with torch.no_grad():
        return model(torch.stack([model.preprocessing(image) for image in images]))


def assert_near(actual: Tensor, expected: Tensor, tolerance: float, name: str = "") -> None:
    """The error is relative to the largest expected value, or absolute where all are zero."""
    assert actual.shape == expected.shape, name
    assert (actual - expected).abs().max() <= tolerance * (expected.abs().max().item() or 1), name
