"""ONNX Runtime on the exported tiny presets against `keel predict`, on one CPU thread and without the start-up."""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from subprocess import run
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

from common import ARCHS, Parser, Row, count, fail, print_verdicts, say
from keel_torch import Preprocessing

TOLERANCE = 1e-4
ONE_THREAD = ("launch.devices=cpu", "launch.threads=1", "data.workers=0")


def timed(*command: object) -> tuple[float, str]:
    """The CPU seconds of a program, and its output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = run([str(word) for word in command], capture_output=True, text=True, errors="replace", check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode != 0:
        say(done.stderr.rstrip())
        fail(f"{command[0]} ended with status {done.returncode}.", "Its message is above.")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def in_keel(args: argparse.Namespace, weights: Path, files: list[Path]) -> tuple[float, Any]:
    """The seconds for all batches but the first, as the difference between two runs, and the logits."""
    command = (args.keel, "predict", weights, "--json", *ONE_THREAD, f"train.micro_batch={args.batch}")
    first, lines = timed(*command, "--logits", *files[: args.batch])
    logits = {row["image"]: row["logits"] for row in map(json.loads, lines.splitlines())}
    return timed(*command, *files)[0] - first, np.array([logits[str(file)] for file in files[: args.batch]])


def in_onnx_runtime(args: argparse.Namespace, model: Path, files: list[Path]) -> tuple[float, Any]:
    """As `in_keel`, and likewise with the time that the images take to read."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    prepare = Preprocessing(**json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"]))

    def predict(start: int) -> Any:
        images = np.stack([prepare(file).numpy() for file in files[start : start + args.batch]])
        return session.run(None, {"images": images})[0]

    logits = predict(0)
    began = time.process_time()
    for start in range(args.batch, len(files), args.batch):
        predict(start)
    return time.process_time() - began, logits


def compare(args: argparse.Namespace, preset: str, folder: Path, files: list[Path]) -> Row:
    say(preset)
    run_folder, model = folder / preset, folder / f"{preset}.onnx"
    one_update = ("data.root=synthetic", "data.synthetic_images=2", "train.batch_size=2", "train.steps=1")
    timed(args.keel, "train", preset, *one_update, "train.ema_decay=null", *ONE_THREAD, f"output={run_folder}")
    weights = run_folder / "model.safetensors"
    timed(sys.executable, "-s", "-B", "-m", "keel_torch.onnx", weights, "--out", model)
    (keel_seconds, expected), (seconds, logits) = in_keel(args, weights, files), in_onnx_runtime(args, model, files)
    images, difference = len(files) - args.batch, float(np.abs(logits - expected).max())
    rates = (f"{images / each:.1f}" for each in (keel_seconds, seconds))
    return difference <= TOLERANCE, [preset, *rates, f"{keel_seconds / seconds:.2f}", f"{difference:.1e}"]


def main() -> int:
    parser = Parser("compare-onnx.sh", __doc__, f"A row holds if the logits are within {TOLERANCE}.")
    parser.add_argument("--batch", type=count, default=8, help="images of 224 x 224 in a pass (default: 8)")
    parser.add_argument("--images", type=count, default=24, help="timed images, at least (default: 24)")
    args = parser.parse_cpu_args()
    print(f"ONNX Runtime {onnxruntime.__version__}, fp32, batch {args.batch}, one thread, by CPU time\n")
    with tempfile.TemporaryDirectory() as folder:
        batches = 1 + -(-args.images // args.batch)
        files = [Path(folder, f"{index}.png") for index in range(batches * args.batch)]
        for seed, file in enumerate(files):
            Image.fromarray(np.random.default_rng(seed).integers(256, size=(256, 256, 3), dtype=np.uint8)).save(file)
        rows = [compare(args, f"{arch}_tiny", Path(folder), files) for arch in ARCHS]
    head = ["Preset", "keel predict, images/s", "ONNX Runtime, images/s", "Ratio", "Logits differ by"]
    return min(print_verdicts(head, rows), 1)


if __name__ == "__main__":
    raise SystemExit(main())
