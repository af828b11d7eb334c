"""Small parts that several backbones use."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import ModelSettings

Grid = tuple[int, int]  # rows, columns

VIT_DEVIATION = 0.02
ACTIVATIONS = {
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
}


def parameter(initial: Tensor) -> nn.Parameter:
    return nn.Parameter(initial.to(torch.get_default_dtype(), copy=True))


def normal(*shape: int, deviation: float = VIT_DEVIATION) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).normal_(0, deviation))


def uniform(*shape: int, bound: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def vit_linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """A linear layer with a ViT's initial values."""
    layer = nn.Linear(inputs, outputs, bias)
    layer.weight = normal(outputs, inputs)
    if bias:
        layer.bias = nn.Parameter(torch.zeros(outputs))
    return layer


def depth_fraction(layer: int, depth: int) -> float:
    return layer / max(depth - 1, 1)


def drop_path_rate(settings: ModelSettings, layer: int, depth: int) -> float:
    return settings.drop_path * (1 if settings.even_drop_path else depth_fraction(layer, depth))


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, activation: str, bias: bool = True) -> None:
        super().__init__()
        self.activation = activation
        self.fc1 = vit_linear(width, hidden, bias)
        self.fc2 = vit_linear(hidden, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(ACTIVATIONS[self.activation](self.fc1(x)))


class PatchEmbedding(nn.Conv2d):
    """From images to tokens [B, T, C]. A partial patch is padded with zeros, or under `partial_patches` dropped."""

    def __init__(self, settings: ModelSettings) -> None:
        self.patch, self.drops_partial = settings.patch_size, settings.partial_patches == "drop"
        super().__init__(3, settings.width, self.patch, stride=self.patch, bias=settings.has_bias("patch"))

    def grid(self, height: int, width: int) -> Grid:
        if self.drops_partial:
            return max(height // self.patch, 1), max(width // self.patch, 1)
        return (height + self.patch - 1) // self.patch, (width + self.patch - 1) // self.patch

    def forward(self, images: Tensor) -> Tensor:
        rows, columns = self.grid(images.shape[2], images.shape[3])
        below, right = max(rows * self.patch - images.shape[2], 0), max(columns * self.patch - images.shape[3], 0)
        padded = F.pad(images, (0, right, 0, below)) if below + right > 0 else images
        return super().forward(padded).flatten(2).transpose(1, 2).contiguous()


def resize_positions(table: Tensor, old: Grid, new: Grid, how: str = "plain", class_rows: int = 0) -> Tensor:
    """Resizes a table [1, class_rows + T, C] bicubically. `how` is a value of `position_resize`."""
    if old == new:
        return table
    planes = table[:, class_rows:].unflatten(1, old).permute(0, 3, 1, 2)
    planes = planes.to(torch.promote_types(table.dtype, torch.float32))
    if how == "offset":
        scales = [(after + 0.1) / before for before, after in zip(old, new, strict=True)]
        planes = F.interpolate(planes, scale_factor=scales, mode="bicubic")
    else:
        planes = F.interpolate(planes, size=new, mode="bicubic", antialias=how == "antialias")
    return torch.cat([table[:, :class_rows], planes.flatten(2).transpose(1, 2).to(table.dtype)], 1)


def adapt_positions(tensors: dict[str, Tensor], trained: Grid, grid: Grid, how: str, class_rows: int = 0) -> None:
    """Resizes a stored table to `grid`. It is of the grid `trained`, or like VRWKV-L's of an earlier, square one."""
    table = tensors.get("pos_embed")
    if table is None or table.dim() != 3 or table.shape[1] <= class_rows:
        return
    patches = table.shape[1] - class_rows
    side = math.isqrt(patches)
    old = trained if patches == math.prod(trained) else (side, side)
    if patches == math.prod(old):
        tensors["pos_embed"] = resize_positions(table, old, grid, how, class_rows)
