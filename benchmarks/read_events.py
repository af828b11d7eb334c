"""Checks that TensorBoard shows the scalars of metrics.jsonl: python read_events.py CONFIG [KEY=VALUE...].

Trains a run of at least 30 updates, which it stops, resumes, kills past its last checkpoint and finishes. After each
stage it asks four servers: TensorBoard's two loaders, each watching from the start and newly started.
"""

import argparse
import json
import math
import struct
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

Scalars = dict[str, list[tuple[int, float | None]]]


def as_stored(value: float | str | None) -> float | None:
    """Events hold 32 bits. TensorBoard's server gives NaN as text."""
    if value is None or not math.isfinite(float(value)):
        return None
    return float(struct.unpack("f", struct.pack("f", value))[0])


def scalars_of_metrics(run: Path) -> Scalars:
    scalars: Scalars = {}
    for line in (run / "metrics.jsonl").read_text(encoding="utf-8").split("\n")[:-1]:
        row = json.loads(line)
        for name in row.keys() - {"event", "step", "time"}:
            scalars.setdefault(f"{row['event']}/{name}", []).append((row["step"], as_stored(row[name])))
    return scalars


def scalars_of_server(address: str) -> Scalars:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(route: str, **query: str) -> Any:
        with opener.open(f"{address}data/plugin/scalars/{route}?{urllib.parse.urlencode(query)}") as reply:
            return json.load(reply)

    tags = get("tags").get("run", {})
    return {tag: [(step, as_stored(value)) for _, step, value in get("scalars", run="run", tag=tag)] for tag in tags}


def wait_for(condition: Callable[[], bool], failure: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(failure)
        time.sleep(0.05)


@contextmanager
def tensorboard(folder: Path, loader: str) -> Iterator[str]:
    """Gives the server's address, which is on loopback."""
    flags = [f"--logdir={folder}", "--host=127.0.0.1", "--port=0", "--reload_interval=1"]
    flags += [f"--load_fast={str(loader == 'Rust').lower()}", "--samples_per_plugin=scalars=1000000"]
    with subprocess.Popen(
        [sys.executable, "-m", "tensorboard.main", *flags], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            lines = (line for line in server.stderr or [] if " at http://127.0.0.1:" in line)
            yield next(lines).split(" at ")[1].split()[0]
        finally:
            server.terminate()


def compare(stage: str, run: Path, watching: dict[str, str]) -> None:
    expected = scalars_of_metrics(run)

    def check(address: str, name: str) -> None:
        wait_for(lambda: scalars_of_server(address) == expected, f"{stage}: the {name} loader shows other scalars")

    for loader, address in watching.items():
        check(address, f"watching {loader}")
        with tensorboard(run.parent, loader) as new:
            check(new, f"new {loader}")
    print(f"{stage}: all four show the same {sum(map(len, expected.values()))} scalars under {len(expected)} tags")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keel", default=str(Path(__file__).parents[1] / "build/bin/keel"))
    parser.add_argument("words", nargs="+", metavar="CONFIG|KEY=VALUE")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        run = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
        watching = {loader: stack.enter_context(tensorboard(run.parent, loader)) for loader in ("Python", "Rust")}
        command = [arguments.keel, "train", *arguments.words, f"output={run}", "train.log_every=1"]

        def train(stage: str, *more: str) -> None:
            done = subprocess.run([*command, *more], capture_output=True, text=True, check=False)
            if done.returncode != 0:
                raise SystemExit(done.stderr)
            compare(stage, run, watching)

        train("stopped", "train.stop_after=3")
        train("resumed", "train.stop_after=6")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(lambda: len(scalars_of_metrics(run)["train/loss"]) >= 10, "the run does not go on")
            finally:
                process.kill()
        saved = max(int(path.stem.removeprefix("step-")) for path in run.glob("checkpoints/step-*.safetensors"))
        logged = len(scalars_of_metrics(run)["train/loss"])
        if logged < saved + 2:
            raise SystemExit("The kill came just after a checkpoint. Give the run longer epochs.")
        compare(f"killed at step {logged}, saved at {saved}", run, watching)
        train("resumed for one step", f"train.stop_after={saved + 1}")
        train("finished")


if __name__ == "__main__":
    main()
