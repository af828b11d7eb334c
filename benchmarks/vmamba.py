"""VMamba in plain PyTorch, the current and the vanilla family, under the key names of its checkpoints.

Parameters start at PyTorch's defaults or at small random values: load weights where the values matter.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models import Block, free_scan

TOKENS_PER_SAVED_STATE = 2048
"""VMamba's CUDA kernel keeps its inputs for backward, and a state for this many tokens."""


def looped_scan(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor, bias: Tensor) -> Tensor:
    """u, delta: [batch, 4, E, T]; a: [4, E, N]; b, c: [batch, 4, N, T]; d, bias: [4, E]."""
    with torch.autocast(u.device.type, enabled=False):
        u, b, c = u.float(), b.float()[:, :, None], c.float()[:, :, None]
        step = F.softplus(delta.float() + bias[..., None])[:, :, :, None]
        decays, inputs = (step * a[..., None]).exp(), step * u[:, :, :, None] * b
        state = u.new_zeros(len(u), *a.shape)
        out = []
        for decay_t, input_t, c_t in zip(decays.unbind(-1), inputs.unbind(-1), c.unbind(-1), strict=True):
            state = decay_t * state + input_t
            out.append((state * c_t).sum(-1))
        return torch.stack(out, -1) + d[..., None] * u


def cross_scan(x: Tensor) -> Tensor:
    """[batch, E, rows, columns] to [batch, 4, E, T]: by rows, by columns, and both reversed."""
    forwards = torch.stack([x.flatten(2), x.transpose(2, 3).flatten(2)], 1)
    return torch.cat([forwards, forwards.flip(-1)], 1)


def cross_merge(y: Tensor, rows: int, columns: int) -> Tensor:
    forwards, backwards = y.chunk(2, 1)
    by_rows, by_columns = (forwards + backwards.flip(-1)).unbind(1)
    return by_rows.unflatten(2, (rows, columns)) + by_columns.unflatten(2, (columns, rows)).transpose(2, 3)


def project(x: Tensor, weight: Tensor) -> Tensor:
    """[batch, 4, inputs, T] by [4, outputs, inputs]."""
    return F.conv1d(x.flatten(1, 2), weight.flatten(0, 1)[..., None], groups=4).unflatten(1, (4, -1))


class SS2D(Block):
    def __init__(self, width: int, ssm_ratio: float, vanilla: bool, free: bool) -> None:
        super().__init__()
        inner = int(ssm_ratio * width)
        self.vanilla, self.free = vanilla, free
        self.rank, self.state = math.ceil(width / 16), 16 if vanilla else 1
        self.declare_linear("in_proj", width, 2 * inner if vanilla else inner)
        self.conv2d = nn.Conv2d(inner, inner, 3, padding=1, groups=inner, bias=vanilla)
        self.declare("x_proj_weight", 4, self.rank + 2 * self.state, inner)
        self.declare("dt_projs_weight", 4, inner, self.rank)
        self.declare("dt_projs_bias", 4, inner)
        self.declare("A_logs", 4 * inner, self.state)
        self.declare("Ds", 4 * inner)
        self.out_norm = nn.LayerNorm(inner)
        self.declare_linear("out_proj", inner, width)

    def scan(self, u: Tensor) -> Tensor:
        rho, b, c = project(u, self.x_proj_weight).split([self.rank, self.state, self.state], 2)
        delta = project(rho, self.dt_projs_weight)
        if self.vanilla:
            u, delta, b, c = u.float(), delta.float(), b.float(), c.float()
        a = -self.A_logs.exp().view(4, -1, self.state)
        inputs = [u, delta, a, b.contiguous(), c.contiguous(), self.Ds.view(4, -1), self.dt_projs_bias]
        if not self.free:
            return looped_scan(*inputs)
        states = a.new_empty(len(u), math.ceil(u.shape[-1] / TOKENS_PER_SAVED_STATE), *a.shape)
        return free_scan([*inputs, states], torch.float32)

    def forward(self, x: Tensor) -> Tensor:
        x = self.in_proj(x)
        x, z = x.chunk(2, -1) if self.vanilla else (x, None)
        x = F.silu(self.conv2d(x.permute(0, 3, 1, 2)))
        y = cross_merge(self.scan(cross_scan(x)), *x.shape[2:])
        y = self.out_norm(y.permute(0, 2, 3, 1)).to(x.dtype)
        return self.out_proj(y if z is None else y * F.silu(z))


class Layer(nn.Module):
    """On tokens [batch, rows, columns, C]."""

    def __init__(self, width: int, ssm_ratio: float, vanilla: bool, free: bool) -> None:
        super().__init__()
        self.vanilla = vanilla
        self.norm, self.op = nn.LayerNorm(width), SS2D(width, ssm_ratio, vanilla, free)
        if not vanilla:
            self.norm2 = nn.LayerNorm(width)
            self.mlp = nn.Sequential(
                OrderedDict(fc1=nn.Linear(width, 4 * width), act=nn.GELU(), fc2=nn.Linear(4 * width, width))
            )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.op(self.norm(x))
        return x if self.vanilla else x + self.mlp(self.norm2(x))


class Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.order)


class PatchMerging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.reduction = nn.LayerNorm(4 * width), nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] % 2 or x.shape[2] % 2:
            x = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))
        cells = [x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)]
        return self.reduction(self.norm(torch.cat(cells, -1)))


def halving(inputs: int, outputs: int) -> list[nn.Module]:
    """From channels first to tokens."""
    return [nn.Conv2d(inputs, outputs, 3, 2, 1), Permute(0, 2, 3, 1), nn.LayerNorm(outputs)]


class VMamba(nn.Module):
    """A classifier, by default VMamba-T (s1l8). With `free`, the selective scan is replaced by a copy."""

    def __init__(
        self,
        classes: int,
        width: int = 96,
        depths: Sequence[int] = (2, 2, 8, 2),
        ssm_ratio: float = 1,
        vanilla: bool = False,
        free: bool = False,
    ) -> None:
        super().__init__()
        to_planes = Permute(0, 3, 1, 2)
        if vanilla:
            self.patch_embed = nn.Sequential(nn.Conv2d(3, width, 4, 4), Permute(0, 2, 3, 1), nn.LayerNorm(width))
        else:
            self.patch_embed = nn.Sequential(*halving(3, width // 2), to_planes, nn.GELU(), *halving(width // 2, width))
        self.layers = nn.Sequential()
        for index, depth in enumerate(depths):
            stage = OrderedDict(blocks=nn.Sequential(*(Layer(width, ssm_ratio, vanilla, free) for _ in range(depth))))
            if index + 1 < len(depths):
                stage["downsample"] = (
                    PatchMerging(width) if vanilla else nn.Sequential(to_planes, *halving(width, 2 * width))
                )
                width *= 2
            self.layers.append(nn.Sequential(stage))
        self.classifier = nn.ModuleDict({"norm": nn.LayerNorm(width), "head": nn.Linear(width, classes)})

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.classifier["norm"](self.layers(self.patch_embed(images)))
        return self.classifier["head"](tokens.mean((1, 2)))
