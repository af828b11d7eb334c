"""What the measuring programs share: options, running one measurement, tables and plots."""

import argparse
import itertools
import json
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

ARCHS = ["vit", "vrwkv4", "vrwkv6", "vrwkv7", "vmamba"]

Figures = dict[str, float]
Row = tuple[bool, list[str]]
"""Whether it holds, and its cells."""


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def fail(cause: str, fix: str, status: int = 1) -> NoReturn:
    say(f"error: {cause}\n       {fix}")
    sys.exit(status)


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


class Parser(argparse.ArgumentParser):
    """With the options that scripts/lib/measuring.sh passes."""

    def __init__(self, script: str, description: str, epilog: str) -> None:
        super().__init__(f"scripts/{script}", description=description, epilog=epilog)
        self.add_argument("--keel", default="keel", help=argparse.SUPPRESS)
        self.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="default: a GPU if there is one")

    def parse_cpu_args(self) -> argparse.Namespace:
        args = self.parse_args()
        if args.device != "cpu":
            self.error("this comparison runs on the CPU only")
        return args

    def error(self, message: str) -> NoReturn:
        fail(f"{message}.", "Add --help to see the options.", 2)


def rows_of(command: Sequence[str]) -> list[Figures]:
    """Runs a program whose last lines are JSON objects. What else it says is shown only if it fails, which exits."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    lines = done.stdout.splitlines()
    if done.returncode != 0 or not lines or not lines[-1].startswith("{"):
        say((done.stdout + done.stderr).rstrip())
        fail(
            f"{shlex.join(command)} ended with status {done.returncode} and no figures.",
            "Its message is above.",
            2 if done.returncode == 2 else 1,
        )
    rows = itertools.takewhile(lambda line: line.startswith("{"), reversed(lines))
    return [json.loads(row) for row in rows][::-1]


def figures_of(command: Sequence[str]) -> Figures:
    return rows_of(command)[-1]


def keel_step(args: argparse.Namespace, arch: str, batch: int, settings: Sequence[str]) -> Figures:
    """The tiny preset's step, with the whole batch in one pass."""
    return figures_of(
        [
            *(args.keel, "bench", "step", f"{arch}_tiny", "--json", f"--repeats={args.repeats}"),
            f"launch.devices={'cpu' if args.device == 'cpu' else 0}",
            f"train.batch_size={batch}",
            f"train.micro_batch={batch}",
            *settings,
        ]
    )


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, with columns that also line up in a terminal. The first row is the head."""
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")


def print_verdicts(head: Sequence[str], rows: Iterable[Row]) -> int:
    """A table whose last column says whether the row holds. Returns the number of misses."""
    done = list(rows)
    print_table([[*head, "Holds"], *([*cells, "yes" if holds else "NO"] for holds, cells in done)])
    return sum(not holds for holds, _ in done)


def require_plot(file: Path) -> None:
    """Fails before the measurements if save_plot would fail after them."""
    if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        fail(f"cannot write {file}.", "Give --out a file in a folder that you may write in.", 2)
    if find_spec("matplotlib") is None:
        fail("this Python has no matplotlib.", "Install it, or unset KEEL_PYTHON.", 2)


def save_plot(figure: Any, file: Path) -> None:
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "keel"}):  # small, and the same for the same figures
        figure.savefig(file, format="svg", metadata={"Date": None})
    say(f"The plot is {file}.")
