"""Compares Keel's pixels and random draws with those of timm, torchvision and Pillow. Exits with 1 on a miss."""

import argparse
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from timm.data import auto_augment
from torchvision import transforms

import draws
from common import Row, count, fail, print_verdicts, say
from probe import Probe

FILL = (124, 116, 104)
FILTERS = ["bicubic", "bilinear"]
FALSE_ALARM = 0.001
"""The chance that any of the tests of distributions fails by luck."""


def pixel_row(name: str, pairs: Iterable[tuple[Any, Any]], on_average: bool = False) -> Row:
    largest, means = 0, []
    for ours, theirs in pairs:
        gaps = np.abs(np.asarray(ours, dtype=np.int16) - np.asarray(theirs)) if ours.size == theirs.size else [255]
        largest = max(largest, int(np.max(gaps)))
        means.append(float(np.mean(gaps)))
    holds = (max(means) if on_average else largest) <= 1
    return holds, [name, f"{len(means):,}", str(largest), f"{max(means):.3f}"]


def opened(file: Path) -> Any:
    with Image.open(file) as image:
        return image.convert("RGB")


def evaluation(filter_name: str) -> Any:
    mode = transforms.InterpolationMode(filter_name)
    return transforms.Compose([transforms.Resize(256, mode), transforms.CenterCrop(224)])


def file_rows(probe: Probe, files: Sequence[Path]) -> Iterator[Row]:
    yield pixel_row("Decoding", ((probe.image("decode", file=str(file)), opened(file)) for file in files))
    for name in FILTERS:
        ours = (probe.image("evaluate", file=str(file), settings=[f"data.interpolation={name}"]) for file in files)
        theirs = map(evaluation(name), map(opened, files))
        yield pixel_row(f"Evaluation, {name}", zip(ours, theirs, strict=True))


def operation_row(probe: Probe, images: Sequence[Any], name: str, filter_name: str) -> Row:
    operation = draws.keel_name(name)
    geometric = operation in draws.GEOMETRIC
    options = {"fillcolor": FILL, "resample": Image.Resampling[filter_name.upper()]}
    request = {"operation": operation, "bicubic": filter_name == "bicubic", "fill": FILL}

    def pair(image: Any, argument: float) -> tuple[Any, Any]:
        ours = probe.image(
            "edit", image.tobytes(), height=image.height, width=image.width, argument=argument, **request
        )
        arguments = [argument] if auto_augment.LEVEL_TO_ARG[name] else []
        return ours, auto_augment.NAME_TO_OP[name](image, *arguments, **options)

    arguments = {argument for magnitude in (0, 3.7, 9, 10) for argument in draws.timm_arguments(name, magnitude)}
    pairs = itertools.starmap(pair, itertools.product(images, arguments))
    return pixel_row(f"{operation}, {filter_name}" if geometric else operation, pairs, on_average=geometric)


def three_augment_row(probe: Probe, images: Sequence[Any]) -> Row:
    def pairs(image: Any) -> Iterator[tuple[Any, Any]]:
        request = {"height": image.height, "width": image.width, "bicubic": False, "fill": FILL}
        cases = [("Color", 0.0, transforms.Grayscale(3)(image)), ("Solarize", 128.0, ImageOps.solarize(image))]
        cases += [("Blur", n / 20, image.filter(ImageFilter.GaussianBlur(n / 20))) for n in range(2, 41)]
        for operation, argument, theirs in cases:
            yield probe.image("edit", image.tobytes(), operation=operation, argument=argument, **request), theirs

    return pixel_row("3-Augment", itertools.chain.from_iterable(map(pairs, images)))


def operation_rows(probe: Probe, files: Sequence[Path]) -> Iterator[Row]:
    squares = [evaluation("bicubic")(opened(file)) for file in files]
    images = [image.crop((0, 0, 201, 150)) if i % 2 else image for i, image in enumerate(squares)]
    for name in auto_augment._RAND_INCREASING_TRANSFORMS:
        for filter_name in FILTERS if draws.keel_name(name) in draws.GEOMETRIC else FILTERS[:1]:
            yield operation_row(probe, images, name, filter_name)
    yield three_augment_row(probe, images)


def argument_row(probe: Probe) -> Row:
    gaps = []
    for increasing, names in enumerate([auto_augment._RAND_TRANSFORMS, auto_augment._RAND_INCREASING_TRANSFORMS]):
        for name, magnitude in itertools.product(names, (tenths / 10 for tenths in range(301))):
            request = {"operation": draws.keel_name(name), "magnitude": magnitude, "increasing": bool(increasing)}
            pairs = zip(probe.ask("arguments", **request), draws.timm_arguments(name, magnitude), strict=True)
            gaps += [abs(ours - theirs) for ours, theirs in pairs]
    return max(gaps) < 1e-9, ["Magnitudes from 0 to 30", f"{len(gaps):,}", f"{max(gaps):.1g}"]


def distribution_rows(probe: Probe, number: int, seed: int) -> Iterator[Row]:
    cases = list(draws.cases())
    results = [
        (case, feature, gap, chance)
        for i, case in enumerate(cases)
        for feature, (gap, chance) in draws.compare(case, probe, number, (seed * len(cases)) + i).items()
    ]
    least = FALSE_ALARM / len(results)
    for case, feature, gap, chance in results:
        if chance < least:
            say(f"miss: {feature} differs by {gap:.3f} (p = {chance:.1g}) for {case.request}")
    for group, members in itertools.groupby(results, lambda result: result[0].group):
        chances = [chance for *_, chance in members]
        yield min(chances) >= least, [group, str(len(chances)), f"{min(chances):.2g}", f"{least:.1g}"]


def report(head: list[str], rows: Iterable[Row]) -> int:
    """Returns the number of misses."""
    misses = print_verdicts(head, rows)
    print(flush=True)
    return misses


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/compare-pixels.sh",
        description=__doc__,
        epilog="KEEL_PROBE names a keel_probe to use in place of a fresh build, and KEEL_PYTHON a Python with timm.",
    )
    parser.add_argument("folder", type=Path, help="holds JPEG files, at any depth")
    parser.add_argument("--probe", default="keel_probe", help=argparse.SUPPRESS)
    parser.add_argument("--images", type=count, default=20, help="on which to compare each operation; default: 20")
    parser.add_argument("--draws", type=count, default=20_000, help="of each distribution; default: 20000")
    parser.add_argument("--seed", type=count, default=1, help="default: 1")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    files = sorted(path for path in args.folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not files:
        fail(f"there is no JPEG file in {args.folder}.", "Name a folder of photographs.", 2)
    some = files[:: max(1, len(files) // args.images)][: args.images]

    probe = Probe(args.probe)
    pixels = itertools.chain(file_rows(probe, files), operation_rows(probe, some))
    misses = report(["Pixels", "Images", "Largest gap", "Largest mean gap"], pixels)
    misses += report(["RandAugment's arguments", "Compared", "Largest gap"], [argument_row(probe)])
    misses += report(["Draws", "Tests", "Least p", "Bound"], distribution_rows(probe, args.draws, args.seed))
    probe.close()
    if misses:
        fail(f"{misses} of the comparisons do not hold.", "The tables mark them with NO.")


if __name__ == "__main__":
    main()
