"""For pixels.py: the same random choices, drawn by Keel and by timm."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from timm.data import Mixup, RandomResizedCropAndInterpolation, auto_augment, mixup
from timm.data.random_erasing import RandomErasing
from torchvision.transforms import ColorJitter

from probe import Probe

Features = Iterable[tuple[str, float]]
"""What is compared of one draw. A feature may occur in it any number of times."""

GEOMETRIC = ["Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"]


def keel_name(name: str) -> str:
    return name.removesuffix("Increasing").removesuffix("Rel")


@dataclass
class Case:
    group: str
    request: dict[str, Any]
    """To the probe."""
    theirs: Callable[[], Any]
    """One draw, in the form of the probe's."""
    features: Callable[[Any], Features]


def box_features(box: Sequence[int]) -> Features:
    top, left, height, width = box
    yield from {"height": height, "width": width, "area": height * width}.items()
    if height and width:
        yield from {"top": top, "left": left, "bottom": top + height, "right": left + width}.items()
        yield "aspect", width / height


def crop_case(height: int, width: int, area: tuple[float, float] = (0.08, 1.0)) -> Case:
    image = Image.new("L", (width, height))
    request = {"what": "crop", "height": height, "width": width, "settings": [f"augment.crop_area={area[0]},{area[1]}"]}
    get_params = RandomResizedCropAndInterpolation.get_params
    return Case("Crops", request, lambda: get_params(image, area, (3 / 4, 4 / 3)), box_features)


def erasing_case(height: int, width: int, count: int) -> Case:
    eraser = RandomErasing(0.25, mode="const", max_count=count, min_count=count, device="cpu")

    class Canvas(list[list[int]]):
        """Notes the boxes that are assigned to."""

        def __setitem__(self, key: Any, value: Any) -> None:
            _, rows, columns = key
            self.append([rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start])

    def theirs() -> Canvas:
        boxes = Canvas()
        eraser._erase(boxes, 3, height, width, torch.float32)
        return boxes

    def features(boxes: Sequence[Sequence[int]]) -> Features:
        yield "boxes", len(boxes)
        for box in boxes:
            yield from box_features(box)

    request = {"what": "erasing", "height": height, "width": width, "settings": [f"augment.erase_count={count}"]}
    return Case("Erasing boxes", request, theirs, features)


def mix_case(height: int, width: int, settings: list[str], **options: Any) -> Case:
    mixer = Mixup(**{"mixup_alpha": 0.8, "cutmix_alpha": 1.0, **options})

    def theirs() -> tuple[float, list[int] | None]:
        lam, cut = mixer._params_per_batch()
        if not cut:
            return lam, None
        (top, bottom, left, right), lam = mixup.cutmix_bbox_and_lam((height, width), lam, mixer.cutmix_minmax)
        return lam, [top, left, bottom - top, right - left]

    def features(draw: tuple[float, list[int] | None]) -> Features:
        lam, box = draw
        yield "lambda", lam
        if lam < 1 - 1e-9:
            yield "is CutMix", box is not None
            yield f"lambda of {'CutMix' if box else 'Mixup'}", lam
            yield from box_features(box) if box else ()

    request = {"what": "mix", "height": height, "width": width, "settings": settings}
    return Case("Mixup and CutMix", request, theirs, features)


def edit_features(edits: Sequence[tuple[str, float, bool]]) -> Features:
    names = [keel_name(name) for name in auto_augment._RAND_TRANSFORMS]
    yield "operations", len(edits)
    for place, (name, argument, bicubic) in enumerate(edits):
        yield f"operation {place + 1}", names.index(name)
        yield f"argument of {name}", argument
        if name in GEOMETRIC:
            yield "is bicubic", bicubic
    for name in names:
        yield f"times {name}", sum(edit[0] == name for edit in edits)


def rand_augment_case(policy: str) -> Case:
    transform = auto_augment.rand_augment_transform(policy, {})

    def recorder(name: str) -> Callable[..., Any]:
        def record(edits: list[Any], argument: float = 0, **options: Any) -> list[Any]:
            bicubic = auto_augment._interpolation(options) == Image.Resampling.BICUBIC
            return [*edits, (keel_name(name), argument, bicubic)]

        return record

    for operation in transform.ops:
        operation.aug_fn = recorder(operation.name)
    request = {"what": "edits", "settings": [f"augment.rand_augment={policy}"]}
    return Case("RandAugment", request, lambda: transform([]), edit_features)


def jitter_case(strength: float) -> Case:
    jitter = ColorJitter(strength, strength, strength)

    def theirs() -> list[tuple[str, float, bool]]:
        order, *factors = jitter.get_params(jitter.brightness, jitter.contrast, jitter.saturation, None)
        return [(["Brightness", "Contrast", "Color"][i], factors[i], False) for i in order.tolist() if i < 3]

    request = {"what": "edits", "settings": ["augment.rand_augment=none", f"augment.color_jitter={strength}"]}
    return Case("Colour jitter", request, theirs, edit_features)


def cases() -> Iterator[Case]:
    yield from (crop_case(375, 500), crop_case(500, 333), crop_case(40, 900), crop_case(56, 75, (0.5, 1.0)))
    for policy in ("rand-m9-mstd0.5-inc1", "rand-m7-n3-p0.8-mstd101", "rand-m15-mmax20-mstd4-inc1"):
        yield rand_augment_case(policy)
    yield from (jitter_case(0.4), jitter_case(1.5))
    yield from (erasing_case(224, 224, 1), erasing_case(32, 48, 3))
    yield mix_case(224, 224, [])
    yield mix_case(224, 224, ["augment.mixup=0.2", "augment.cutmix=0"], mixup_alpha=0.2, cutmix_alpha=0)
    yield mix_case(32, 48, ["augment.mix_chance=0.6", "augment.cutmix_chance=0.8"], prob=0.6, switch_prob=0.8)
    yield mix_case(32, 48, ["augment.cutmix_sides=0.2,0.8"], cutmix_minmax=(0.2, 0.8))


def kolmogorov_smirnov(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """The largest gap between two samples' distributions, and a bound on the chance of one as large by luck."""
    if not ours or not theirs:
        return 1.0, 0.0
    # Rounded, so that the last bit of a common value does not count as a gap.
    first, second = (np.sort(np.round(np.array(sample, dtype=float), 9)) for sample in (ours, theirs))
    points = np.concatenate([first, second])
    shares = [np.searchsorted(sample, points, side="right") / len(sample) for sample in (first, second)]
    gap = float(np.abs(shares[0] - shares[1]).max())
    return gap, min(1.0, 2 * math.exp(-2 * gap**2 * len(ours) * len(theirs) / (len(ours) + len(theirs))))


def compare(case: Case, probe: Probe, count: int, seed: int) -> dict[str, tuple[float, float]]:
    """The test's result for each feature."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    sides = [probe.ask("draw", count=count, seed=seed, **case.request), [case.theirs() for _ in range(count)]]
    samples: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for side, draws in enumerate(sides):
        for draw in draws:
            for name, value in case.features(draw):
                samples[name][side].append(value)
    return {name: kolmogorov_smirnov(*pair) for name, pair in samples.items()}


def timm_arguments(name: str, magnitude: float) -> list[float]:
    """In the positive direction, then the negative."""
    to_arguments = auto_augment.LEVEL_TO_ARG[name] or (lambda *_: (0,))
    arguments = []
    for sign in (1, -1):
        with patch.object(auto_augment, "_randomly_negate", lambda value, sign=sign: sign * value):
            arguments.append(to_arguments(magnitude, {})[0])
    return arguments
