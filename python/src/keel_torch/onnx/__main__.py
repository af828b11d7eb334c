"""Writes Keel's weights as an ONNX model with a free batch size, after checking it in ONNX Runtime."""

import argparse
import os
import re
import secrets
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ..loading import model_of
from ..models import Backbone
from ..weights import read_weights


def _fail(message: str, status: int = 1) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    raise SystemExit(status)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(f"{message}. Add --help to see the options.", 2)


def _image_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"[\[( ]*([1-9]\d{0,3})(?: *[xX×, ] *([1-9]\d{0,3}))?[\]) ]*", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not a size from 1 to 9999 pixels, such as 224 or 480x640")
    return int(match[1]), int(match[2] or match[1])


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser("python -m keel_torch.onnx", description=__doc__)
    parser.add_argument("weights", metavar="WEIGHTS", help="a run folder, a checkpoint, or a file from `keel export`")
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the file to write")
    parser.add_argument("--best", action="store_true", help="take a run's best checkpoint, not its last")
    parser.add_argument("--ema", action="store_true", help="take the moving average of the weights")
    parser.add_argument(
        "--image-size", metavar="SIZE", type=_image_size, help="a side or HEIGHTxWIDTH (default: the trained size)"
    )
    args = parser.parse_args(arguments)
    if Path(args.out).suffix.lower() != ".onnx":
        _fail(f"--out is '{args.out}', which does not end in .onnx. Name a file such as model.onnx.", 2)
    return args


def _check_destination(out: Path, source: Path) -> None:
    if out.exists() and not out.is_file():
        _fail(f"{out} exists and is not a file. Give --out another name.", 2)
    if out.exists() and out.samefile(source):
        _fail(f"{out} is the file that holds the weights. Give --out another name.", 2)


def _write(out: Path, content: bytes) -> None:
    """An older file stays until the new one is whole. A link stays a link."""
    target = Path(os.path.realpath(out))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _loading_lines(out: Path, model: Backbone, output: str) -> str:
    how = model.preprocessing
    return f"""\
import json, onnxruntime
session = onnxruntime.InferenceSession({str(out)!r})
about = {{key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}}
# images: float32 RGB [batch, 3, {how.image_size[0]}, {how.image_size[1]}], as (pixels / 255 - mean) / std.
# about["preprocessing"] has mean, std and how to resize{', and about["class_names"] the classes' * bool(model.num_classes)}.
{output} = session.run(None, {{"images": images}})[0]"""


def main(arguments: Sequence[str] | None = None) -> None:
    args = _parse(arguments)
    try:
        from . import _export
    except ImportError as error:
        _fail(f"the export needs keel-torch's extra `onnx` ({error}). Run: pip install onnx onnxruntime")
    out = Path(os.path.expanduser(args.out))
    try:
        weights = read_weights(args.weights, best=args.best, ema=args.ema)
        _check_destination(out, weights.file)
        model = model_of(weights, **({"image_size": args.image_size} if args.image_size else {}))
        model.eval()
        converted = _export.convert(model)
        difference = _export.check(converted, model)
        _write(out, converted)
    except ValueError as error:
        _fail(re.sub(r"\b(best|ema)=True", r"--\1", str(error)))
    except OSError as error:
        _fail(f"cannot write {out}: {error.strerror or error}. Check the folder, its permissions and its free space.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate memory" not in str(error):
            raise
        _fail("there is too little memory for this model. Give a smaller --image-size, or use a larger machine.")
    print(
        f"Wrote {out} ({len(converted) / 1e6:.1f} MB). At batch 1 and 3, ONNX Runtime is within {difference:.1e} of "
        "PyTorch. These lines load it:",
        file=sys.stderr,
    )
    print(_loading_lines(out, model, _export.output_name(model)))


if __name__ == "__main__":
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        main()
    except KeyboardInterrupt:
        _fail("the export was interrupted. Run it again.", 130)
