"""From an image file to a model's input, with the pixels that `keel predict` gives the model."""

import dataclasses
import math
import os
import re
from typing import Any, Literal

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from .settings import as_size, check_choices

_BMP_RLE4 = 2
_MID_GREY = 128
_LONG_ASPECT = 1.9
_SAMPLED_PIXELS = 1 << 16
_SIXTEEN_BITS = (0, 65535)


def _unpacked_as(image: Any, raw_mode: str) -> Any:
    """Decodes the file of an image that Pillow has not loaded yet, and takes its bytes to be in that raw mode."""
    again: Any = Image.open(image.fp)
    again.seek(image.tell())
    again.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in again.tile
    ]
    return np.asarray(again)


def _sixteen_bit_colour(image: Image.Image, bands: str, order: str) -> Any:
    """[height, width, 3 or 4]. Pillow keeps only the high bytes, so the other byte order gives the low ones."""
    if bands == "LA":
        return _unpacked_as(image, "RGBA").view(">u2")[..., [0, 0, 0, 1]].astype(np.uint16)
    if bands not in ("RGB", "RGBX", "RGBA"):
        raise ValueError(f"Pillow drops half the bits of a 16-bit {bands} image. Convert it to PNG.")
    low = _unpacked_as(image, f"{bands};16{'L' if order == 'B' else 'B'}")
    return (np.asarray(image, np.uint16) << 8 | low)[..., : 4 if bands == "RGBA" else 3]


def _blended(colours: Any, opacity: Any) -> Image.Image:
    """On mid-grey. `colours` is [height, width, 1 or 3] on a scale of 0 to 255."""
    pixels = np.rint(opacity * colours + (1 - opacity) * _MID_GREY).astype(np.uint8)
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, 2))


def _value_range(colours: Any, opacity: Any) -> tuple[float, float]:
    """Of the visible pixels among those that Keel samples.

    Leaves out outliers, and the marks that GIS programs and CT scanners have for missing data.
    """
    height, width, channels = colours.shape
    step = max(height * width // _SAMPLED_PIXELS, 1)
    while math.gcd(step, width) > 1:
        step += 1
    values = colours.reshape(-1, channels)[::step][opacity.ravel()[::step] > 0].astype(np.float64)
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
        stored = re.search(r"(\w+);(2|4|16)([BLN]?)'", str(getattr(image, "tile", "")))  # as in the raw mode 'RGB;16B'
        bits = int(stored[2]) if stored else 8
        if image.mode.startswith(("I", "F")):
            rgb = self._from_deep(np.asarray(image)[..., None], image)
        elif stored and stored[3] and bits == 16:  # without a byte order, as in BMP, 16 bits are a whole pixel
            rgb = self._from_deep(_sixteen_bit_colour(image, stored[1], stored[3]), image)
        else:
            rgb = self._from_bytes(image, bits)
        if not self.exif:
            return rgb
        rgb.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
        return ImageOps.exif_transpose(rgb)

    def _from_bytes(self, image: Image.Image, bits: int) -> Image.Image:
        if image.format == "BMP" and image.info.get("compression") == _BMP_RLE4:
            raise ValueError("Pillow misreads BMPs with 4-bit run-length coding. Convert the image to PNG.")
        clear = image.info.get("transparency")
        if image.mode == "L" and clear is not None and bits < 8 and clear < 2**bits:
            image = image.copy()  # Pillow scales such pixels to 8 bits, but not the value that is transparent
            image.info["transparency"] = clear * 255 // (2**bits - 1)
        if not image.has_transparency_data:
            return image.convert("RGB")
        values = np.asarray(image.convert("RGBA"), dtype=np.float64)
        return _blended(values[..., :3], values[..., 3:] / 255 if self.alpha == "blend" else 1)

    def _from_deep(self, values: Any, image: Image.Image) -> Image.Image:
        """`values` is the image's grey, RGB or RGBA of more than 8 bits."""
        clear = image.info.get("transparency")
        colours, opacity = values[..., :3], np.ones((*values.shape[:2], 1))
        if values.shape[2] == 4:
            opacity = values[..., 3:] / 65535
        elif clear is not None:
            opacity = opacity * (colours != clear).any(2, keepdims=True)
        blends = self.alpha == "blend" and (values.shape[2] == 4 or clear is not None)
        low, high = _value_range(colours, opacity)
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
        is_rounded = blends or (image.format == "TIFF" and values.shape[2] > 1)  # as libtiff rounds colour
        if (black, white) == _SIXTEEN_BITS and values.dtype.itemsize == 2 and not is_rounded:
            return _blended(colours >> 8, 1)
        mapped = np.nan_to_num((colours.astype(np.float64) - black) * (255 / (white - black))).clip(0, 255)
        return _blended(mapped, opacity if blends else 1)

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
