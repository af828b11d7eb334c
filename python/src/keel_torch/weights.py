"""Reads the files that Keel writes, as docs/formats.md specifies them. Nothing in a file is ever run."""

import json
import os
import pickle
import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

FORMAT_VERSION = 1
UPGRADE = "Install the keel-torch that belongs to the Keel that wrote the file, or a later one."


class WeightsError(ValueError):
    """Weights that cannot be used. The message gives the cause and then the fix."""


class DamagedFileError(WeightsError):
    def __init__(self, file: Path, why: object) -> None:
        super().__init__(f"{file} is damaged: {why}. Restore it from a copy, or export it again.")


class ForeignFileError(WeightsError):
    def __init__(self, file: Path) -> None:
        super().__init__(
            f"{file} does not say which of Keel's models it holds. If Keel knows its kind, convert it: "
            f"keel export {file} --out described.safetensors"
        )
        self.file = file


class Weights(NamedTuple):
    file: Path
    tensors: dict[str, Tensor]
    settings: dict[str, Any]
    class_names: list[str]


def _check_version(file: Path, version: str) -> None:
    if not version.isdecimal() or int(version) < 1:
        raise DamagedFileError(file, "it has no format version")
    if int(version) > FORMAT_VERSION:
        raise WeightsError(f"{file} has format version {version}, and keel-torch reads {FORMAT_VERSION}. {UPGRADE}")


def _parsed(file: Path, text: str | bytes, kind: type) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, kind):
        raise DamagedFileError(file, "its description cannot be read")
    return value


def _no_average(file: Path) -> WeightsError:
    return WeightsError(
        f"{file} holds no moving average of the weights. Leave out ema=True, or give a run folder or checkpoint that "
        "was trained with train.ema_decay."
    )


def _read_safetensors(file: Path, ema: bool) -> Weights:
    with safe_open(file, "pt") as stored:
        about = {key: text for key, text in (stored.metadata() or {}).items() if key.startswith("keel.")}
        if not about:
            raise ForeignFileError(file)
        _check_version(file, about.get("keel.version", ""))  # first, since a later format may have other checksums
        stated = about.pop("keel.metadata_checksum", None)
        if stated != str(zlib.crc32("".join(f"{key}={about[key]}\n" for key in sorted(about)).encode())):
            raise DamagedFileError(file, "its metadata fails its checksum")
        if not about.get("keel.settings"):
            raise ForeignFileError(file)
        checksums = _parsed(file, about.get("keel.checksums", ""), dict)
        if set(checksums) != set(stored.keys()):
            raise DamagedFileError(file, "it has other tensors than it lists")

        prefix = "ema." if ema else "model." if about.get("keel.progress") else ""
        tensors = {}
        for name in checksums:
            if not name.startswith(prefix):
                continue
            tensor = stored.get_tensor(name).clone()  # so that it does not depend on the mapped file
            form = f"{stored.get_slice(name).get_dtype()}[{','.join(map(str, tensor.shape))}]"
            if zlib.crc32(tensor.flatten().view(torch.uint8).numpy(), zlib.crc32(form.encode())) != checksums[name]:
                raise DamagedFileError(file, f"the tensor {name} fails its checksum")
            tensors[name.removeprefix(prefix)] = tensor
    if ema and not tensors:
        raise _no_average(file)
    settings = _parsed(file, about["keel.settings"], dict)
    return Weights(file, tensors, settings, _parsed(file, about.get("keel.class_names", ""), list))


def _read_pth(file: Path, ema: bool) -> Weights:
    with zipfile.ZipFile(file) as archive:
        if "archive/keel/version" not in archive.namelist():
            raise ForeignFileError(file)
        _check_version(file, archive.read("archive/keel/version").decode(errors="replace"))
        if member := archive.testzip():
            raise DamagedFileError(file, f"{member} fails its checksum")
        settings = _parsed(file, archive.read("archive/keel/settings"), dict)
        class_names = _parsed(file, archive.read("archive/keel/class_names"), list)
    if ema:
        raise _no_average(file)
    try:
        with file.open("rb") as stream:
            tensors = torch.load(stream, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        tensors = None
    if not isinstance(tensors, dict) or not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
        raise DamagedFileError(file, "it holds something other than tensors")
    return Weights(file, tensors, settings, class_names)


def _read_file(file: Path, ema: bool) -> Weights:
    with file.open("rb") as stream:
        start = stream.read(16)
    if start.startswith(b"PK\x03\x04"):
        read = _read_pth
    elif start[4:9] == b"\0\0\0\0{" or (file.suffix == ".safetensors" and not start.startswith((b"version ", b"<"))):
        read = _read_safetensors
    elif start.startswith(b"\x80"):  # the older form of torch.save, which Keel never writes
        raise ForeignFileError(file)
    else:
        raise WeightsError(
            f"{file} is neither a safetensors file nor a .pth file. Check that it is the file you meant, and not a "
            "Git LFS pointer or a web page."
        )
    try:
        return read(file, ema)
    except WeightsError:
        raise
    except (SafetensorError, zipfile.BadZipFile, zlib.error, KeyError, RuntimeError, EOFError, ValueError) as error:
        raise DamagedFileError(file, error) from error


def _read_folder(folder: Path, ema: bool) -> Weights:
    """The newest whole checkpoint. model.safetensors is written only at a stop, so it comes last."""
    steps = {
        int(match[1]): file
        for file in (folder / "checkpoints").glob("step-*")
        if (match := re.fullmatch(r"step-(\d{8,})\.safetensors", file.name))
    }
    files = [steps[step] for step in sorted(steps, reverse=True)]
    files += [file for name in ("model.safetensors", "pytorch_model.bin") if (file := folder / name).exists()][:1]
    if not files:
        raise WeightsError(
            f"{folder} holds neither a checkpoint nor model.safetensors. Give a run folder that has saved at least "
            "once, or a weights file."
        )
    for file in files[:-1]:
        try:
            return _read_file(file, ema)
        except DamagedFileError as error:
            warnings.warn(f"{error} Trying the one before.", stacklevel=2)
    return _read_file(files[-1], ema)


def read_weights(source: str | os.PathLike[str], *, best: bool = False, ema: bool = False) -> Weights:
    """The tensors that `keel predict` would take from a run folder or a file, under --best and --ema."""
    path = Path(source).expanduser()
    if str(source).startswith("hf:"):
        raise WeightsError(f"keel-torch downloads nothing. Run: keel export {source} --out model.safetensors")
    if best and path.exists():
        path = path / "checkpoints" / "best.safetensors"
        if not path.exists():
            raise WeightsError(
                f"{source} is not a run folder with a best checkpoint. Leave out best=True. A run has one only after "
                "it has evaluated on validation images."
            )
    try:
        return _read_folder(path, ema) if path.is_dir() else _read_file(path, ema)
    except OSError as error:
        raise WeightsError(
            f"cannot read {error.filename or path}: {error.strerror or error}. Check the path."
        ) from error
