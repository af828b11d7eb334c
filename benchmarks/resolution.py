"""Measures the time and the memory per token of a training step, from small images to large ones."""

import argparse
import itertools
import math
from dataclasses import dataclass
from pathlib import Path

from common import Figures, Parser, count, fail, keel_step, print_table, require_plot, save_plot, say

ARCHS = ["vit", "vrwkv6", "vrwkv7"]
PATCH = 16
NAMES = {"vit": "ViT", "vrwkv6": "VRWKV6", "vrwkv7": "VRWKV7"}


@dataclass
class Point:
    size: int
    batch: int
    microseconds: float = math.inf
    kibibytes: float = math.inf
    """Both per token."""


Curves = dict[str, list[Point]]


def tokens_at(size: int) -> int:
    return (size // PATCH) ** 2


def parse_arguments() -> argparse.Namespace:
    parser = Parser(
        "resolution.sh",
        __doc__,
        "KEEL names a program to use in place of a fresh build, and KEEL_PYTHON a Python that has matplotlib.",
    )
    add = parser.add_argument
    add("settings", nargs="*", metavar="KEY=VALUE", help="for keel bench step, such as train.precision=fp32")
    add("--sizes", nargs="+", type=count, default=[224, 512, 720, 1024], metavar="PX", help="default: 224 512 720 1024")
    add("--tokens", type=count, metavar="N", help="in a batch; default: those of 1 largest image, or on a GPU of 8")
    add("--rounds", type=count, default=1, metavar="N", help="turns of each case; default: 1")
    add("--repeats", type=count, default=1, metavar="N", help="timed steps in a turn; default: 1")
    add("--out", type=Path, default=Path("resolution.svg"), metavar="FILE", help="the plot; default: resolution.svg")
    args = parser.parse_args()
    args.sizes = sorted(set(args.sizes))
    if len(args.sizes) < 2 or any(size % PATCH or size <= PATCH for size in args.sizes):
        fail(f"--sizes is {args.sizes}.", f"Give two or more multiples of {PATCH}, from {2 * PATCH} up.", 2)
    require_plot(args.out)
    args.tokens = args.tokens or tokens_at(args.sizes[-1]) * (1 if args.device == "cpu" else 8)
    return args


def measure(args: argparse.Namespace) -> tuple[Curves, str]:
    """All batches have about as many tokens, so that the update, whose cost is fixed, weighs the same in all."""
    on_cpu = args.device == "cpu"
    rate, peak = ("images_per_cpu_s", "peak_resident_bytes") if on_cpu else ("images_per_s", "peak_bytes")

    def step(arch: str, size: int, batch: int) -> Figures:
        return keel_step(args, arch, batch, [*args.settings, f"model.image_size={size}", f"model.patch_size={PATCH}"])

    one_token = {arch: step(arch, PATCH, 1) for arch in ARCHS}
    curves = {
        arch: [Point(size, max(1, round(args.tokens / tokens_at(size)))) for size in args.sizes] for arch in ARCHS
    }
    for number, index, arch in itertools.product(range(1, args.rounds + 1), range(len(args.sizes)), ARCHS):
        point = curves[arch][index]
        figures, tokens = step(arch, point.size, point.batch), tokens_at(point.size)
        net_bytes = figures[peak] - one_token[arch][peak]
        if net_bytes <= 0:
            fail(f"{arch} at {point.size} px takes no more memory than with one token.", "Raise --tokens.")
        point.microseconds = min(point.microseconds, 1e6 / (figures[rate] * tokens))
        point.kibibytes = min(point.kibibytes, net_bytes / 1024 / (point.batch * tokens))
        say(f"round {number} of {args.rounds}: {arch}, {point.size} px: {point.microseconds:.0f} us per token")
    return curves, f"Tiny presets, {one_token['vit']['precision']}, {'CPU time' if on_cpu else 'on a GPU'}"


def crossing(ours: list[Point], vit: list[Point]) -> str:
    """Attention's time per token is linear in the tokens, so that is how this interpolates."""
    leads = [(one.size, other.microseconds - one.microseconds) for one, other in zip(ours, vit, strict=True)]
    if leads[-1][1] <= 0:
        return f"is not faster than the ViT at {leads[-1][0]} px"
    for (large, ahead), (small, behind) in itertools.pairwise(reversed(leads)):
        if behind <= 0:
            area = small**2 + (large**2 - small**2) * -behind / (ahead - behind)
            return f"is faster than the ViT from about {math.sqrt(area):.0f} px"
    return "is faster than the ViT at every size"


def print_results(curves: Curves, title: str) -> None:
    print(f"{title}; per token\n")
    head = [f"{NAMES[arch]}, {unit}" for unit in ("us", "KiB") for arch in curves]
    rows = [["Pixels", "Tokens", "Batch", *head]]
    for of_size in zip(*curves.values(), strict=True):
        shape = [of_size[0].size, tokens_at(of_size[0].size), of_size[0].batch]
        figures = [point.microseconds for point in of_size] + [point.kibibytes for point in of_size]
        rows.append([f"{number:.0f}" for number in (*shape, *figures)])
    print_table(rows)
    print()
    for arch, points in curves.items():
        first, last = points[0], points[-1]
        print(
            f"{NAMES[arch]} at {last.size} px takes {last.microseconds / first.microseconds:.2f} times the time and "
            f"{last.kibibytes / first.kibibytes:.2f} times the memory per token that it takes at {first.size} px"
            + ("." if arch == "vit" else f", and {crossing(points, curves['vit'])}.")
        )


def draw(curves: Curves, title: str, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    figure.suptitle(title)
    time, memory = figure.subplots(1, 2)
    for (arch, points), marker in zip(curves.items(), "os^", strict=True):
        sizes = [point.size for point in points]
        time.plot(sizes, [point.microseconds for point in points], marker=marker, label=NAMES[arch])
        memory.plot(sizes, [point.kibibytes for point in points], marker=marker)
    for axes, label in ((time, "µs per token"), (memory, "KiB per token")):
        axes.set(xlabel="Image side, pixels", ylabel=label, xticks=sizes, ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.grid(alpha=0.3)
    time.legend()
    save_plot(figure, file)


def main() -> None:
    args = parse_arguments()
    curves, title = measure(args)
    print_results(curves, title)
    draw(curves, title, args.out)


if __name__ == "__main__":
    main()
