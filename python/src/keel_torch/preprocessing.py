"""From an image file to a model's input, with the pixels that `keel predict` gives the model."""

import dataclasses
import os
import re
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from .settings import as_size, check_choices

_MID_GREY = 128
_LONG_ASPECT = 1.9
_SIXTEEN_BITS = (0, 65535)


def _value_range(values: Any) -> tuple[float, float]:
    """Without outliers, and without the marks that GIS programs and CT scanners have for missing data."""
    values = values.astype(np.float64)
    known = np.sort(values[(np.abs(values) < 1e30) & (values != -9999) & (values != -32768)])
    if known.size == 0:
        return 0, 1
    outliers = known.size // 1000
    if known[outliers] == known[-1 - outliers]:
        outliers = 0
    return float(known[outliers]), float(known[-1 - outliers])


def _levels_for(low: float, high: float) -> tuple[float, float]:
    """Black and white for one image: the bits that it uses, or its own range if that is much narrower."""
    whole = 1
    while whole < high:
        whole = 2 * whole + 1
    if low == high:
        return min(low, 0), whole
    return (0, whole) if low >= 0 and 2 * (high - low) >= whole else (low, high)


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Keel's `data.*` keys for evaluation. Call it on a path or a Pillow image for a tensor [3, height, width]."""

    image_size: tuple[int, int] = (224, 224)
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    crop_ratio: float | None = None
    crop_rounding: Literal["even", "down"] = "even"
    fit: Literal["auto", "crop", "stretch"] = "crop"
    interpolation: Literal["bicubic", "bilinear", "random"] = "bicubic"
    exif: bool = True
    alpha: Literal["blend", "ignore"] = "blend"
    levels: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_choices(self, "data")
        object.__setattr__(self, "image_size", as_size(self.image_size))
        for name in ("mean", "std", "levels"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def kept_share(self) -> float:
        """`crop_ratio`, or what Keel takes where that is not set."""
        return self.crop_ratio or (1.0 if max(self.image_size) <= 32 else 0.875)

    @property
    def filter(self) -> str:
        """The filter of evaluation."""
        return "bicubic" if self.interpolation == "bicubic" else "bilinear"

    def __call__(self, image: str | os.PathLike[str] | Image.Image) -> Tensor:
        if not isinstance(image, Image.Image):
            with Image.open(image) as opened:
                return self(opened)
        pixels = np.array(self._centre_crop(self._as_rgb(image)))
        return self.normalize(torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255)

    def normalize(self, images: Tensor) -> Tensor:
        """For images [..., 3, height, width] on a scale of 0 to 1, which keep their size."""
        return (images - images.new_tensor(self.mean).view(3, 1, 1)) / images.new_tensor(self.std).view(3, 1, 1)

    def _as_rgb(self, image: Image.Image) -> Image.Image:
        stored = re.search(r";(2|4|16)[BLN]?'", str(getattr(image, "tile", "")))  # as in the raw mode 'RGB;16B'
        is_deep, bits = image.mode.startswith(("I", "F")), int(stored[1]) if stored else 8
        is_deep_colour = bits == 16 and not is_deep and image.format != "BMP"  # whose 16 bits are a whole pixel
        if is_deep_colour and not self._needs_only_top_bits(image):
            raise ValueError(
                "Pillow drops half the bits of a 16-bit colour image, so data.levels cannot apply to it. Convert the "
                "image to 8 bits, or give `normalize` a tensor on a scale of 0 to 1."
            )
        if self.exif:
            image = ImageOps.exif_transpose(image)
        clear = image.info.get("transparency")
        if is_deep:
            values = np.asarray(image)
            if clear is not None and self.alpha == "blend":
                grey = np.where(values == clear, _MID_GREY, self._tone_map(values))
            else:
                is_plain = self.levels == _SIXTEEN_BITS and values.dtype.itemsize == 2
                grey = values >> 8 if is_plain else self._tone_map(values)
            return Image.fromarray(grey.astype(np.uint8)).convert("RGB")
        if image.mode == "L" and clear is not None and bits < 8 and clear < 2**bits:
            image = image.copy()  # Pillow scales such pixels to 8 bits, but not the value that is transparent
            image.info["transparency"] = clear * 255 // (2**bits - 1)
        if not image.has_transparency_data:
            return image.convert("RGB")
        values = np.asarray(image.convert("RGBA"), dtype=np.float64)
        cover = values[..., 3:] / 255 if self.alpha == "blend" else 1
        return Image.fromarray(np.rint(cover * values[..., :3] + (1 - cover) * _MID_GREY).astype(np.uint8))

    def _needs_only_top_bits(self, image: Image.Image) -> bool:
        """Whether a 16-bit colour image's levels are its whole range, so that Pillow is off by one level at most."""
        return (self.levels or _levels_for(*_value_range(257.0 * np.asarray(image)[..., :3]))) == _SIXTEEN_BITS

    def _tone_map(self, values: Any) -> Any:
        """From more than 8 bits to a scale of 0 to 255."""
        low, high = _value_range(values)
        black, white = self.levels or _levels_for(low, high)
        if values.dtype.kind == "f":
            is_on_another_scale = white >= 255 and 0 <= low < high <= white / 255
        else:
            is_on_another_scale = white - black <= 1 and high > white + 1
        if is_on_another_scale:
            raise ValueError(
                f"the image's values, {low:g} to {high:g}, are on another scale than data.levels, {black:g} to "
                f"{white:g}. Convert the image, or use dataclasses.replace(preprocessing, levels=(BLACK, WHITE))."
            )
        return np.rint(np.nan_to_num((values.astype(np.float64) - black) * (255 / (white - black))).clip(0, 255))

    def _centre_crop(self, image: Image.Image) -> Image.Image:
        height, width = self.image_size
        aspects = (image.width / image.height, image.width / image.height / (width / height))
        is_long = self.fit == "auto" and any(max(aspect, 1 / aspect) >= _LONG_ASPECT for aspect in aspects)
        share = (self.crop_ratio or 1.0) if is_long else self.kept_share
        rows, columns = (int(side / share + 1e-9) for side in self.image_size)
        if self.fit != "stretch" and not is_long:
            if rows * image.width >= columns * image.height:
                columns = rows * image.width // image.height
            else:
                rows = columns * image.height // image.width
        margins = (rows - height, columns - width)
        top, left = (margin // 2 if self.crop_rounding == "down" else round(margin / 2) for margin in margins)
        resized = image.resize((columns, rows), Image.Resampling[self.filter.upper()])
        return resized.crop((left, top, left + width, top + height))
