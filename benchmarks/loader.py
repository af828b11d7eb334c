"""Times Keel's loader and timm's on the same JPEG files, turn about, and prints their ratios."""

import argparse
import sys
from pathlib import Path

from common import Parser, count, fail, figures_of, print_table, rows_of, say

PIPELINES = ["train", "eval"]


def parse_arguments() -> argparse.Namespace:
    parser = Parser(
        "compare-loader.sh",
        __doc__,
        "KEEL names a program to use in place of a fresh build, and KEEL_PYTHON a Python that has torch and timm.",
    )
    add = parser.add_argument
    add("folder", type=Path, help="class folders of a few hundred *.JPEG files, which timm's side holds in memory")
    add("--rounds", type=count, default=3, metavar="N", help="turns of each side; default: 3")
    add("--repeats", type=count, default=3, metavar="N", help="timed passes in a turn; default: 3")
    add("--workers", type=count, default=2, metavar="N", help="set against one worker; default: 2")
    args = parser.parse_args()
    if not any(args.folder.glob("*/*.JPEG")):
        fail(f"{args.folder} has no CLASS/NAME.JPEG.", "Give a part of ImageNet's training folder.", 2)
    return args


def keel_rates(args: argparse.Namespace, workers: int, figure: str) -> list[float]:
    rows = rows_of(
        [
            *(args.keel, "bench", "loader", "--json", f"--repeats={args.repeats}", "launch.devices=cpu"),
            *(f"data.root={args.folder.resolve()}", "data.holdout=0", f"data.workers={workers}"),
        ]
    )
    return [row[figure] for row in rows]


def timm_rates(args: argparse.Namespace) -> list[float]:
    program = [sys.executable, "-B", str(Path(__file__).with_name("baseline.py")), "loader"]
    options = [str(args.folder.resolve()), f"--repeats={args.repeats}"]
    return [figures_of([*program, pipeline, *options])["images_per_cpu_s"] for pipeline in PIPELINES]


def print_ratios(head: list[str], rounds: list[tuple[list[float], list[float]]]) -> None:
    rows = [[*head, "Ratio"]]
    for i, pipeline in enumerate(PIPELINES):
        first, second = (max(pair[side][i] for pair in rounds) for side in (0, 1))
        ratios = [one[i] / other[i] for one, other in rounds]
        spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([pipeline, f"{first:.0f}", f"{second:.0f}", f"{first / second:.2f} {spread}"])
    print_table(rows)
    print()


def main() -> None:
    args = parse_arguments()
    against_timm, against_one = [], []
    for number in range(1, args.rounds + 1):
        against_timm.append((keel_rates(args, 1, "images_per_cpu_s"), timm_rates(args)))
        against_one.append((keel_rates(args, args.workers, "images_per_s"), keel_rates(args, 1, "images_per_s")))
        say(f"round {number} of {args.rounds} is done")
    print_ratios(["Images per CPU-second", "Keel", "timm"], against_timm)
    print_ratios(["Images per second", f"{args.workers} workers", "1 worker"], against_one)
    print("A ratio is of the best rounds; in brackets, the range of single rounds.")


if __name__ == "__main__":
    main()
