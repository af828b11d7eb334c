"""VMamba, the current and the vanilla family. A map is [B, rows, columns, C]."""

import math

import torch
import torch.nn.functional as F
from timm.layers import DropPath
from torch import Tensor, nn

from .. import ops
from ..settings import ModelSettings
from .backbone import Backbone
from .layers import ACTIVATIONS, Mlp, drop_path_rate, normal, parameter, uniform, vit_linear

_DIRECTIONS = 4


class Convolution(nn.Conv2d):
    """A convolution of a map."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Numbered(nn.ModuleDict):
    """A sequence of layers under VMamba's numbers, which leave gaps for its permutations."""

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.values():
            x = layer(x)
        return x


class Ss2d(nn.Module):
    """The token mix: a selective scan of the grid in four orders."""

    def __init__(self, settings: ModelSettings, width: int) -> None:
        super().__init__()
        channels, states = int(settings.ssm_ratio * width), settings.state_size
        rank, side = settings.dt_rank or math.ceil(width / 16), settings.ssm_conv
        self.is_gated, self.activation = settings.ssm_gate, settings.ssm_activation
        self.in_proj = vit_linear(width, (2 if self.is_gated else 1) * channels, bias=False)
        self.conv2d = (
            Convolution(channels, channels, side, padding=side // 2, groups=channels, bias=settings.ssm_conv_bias)
            if side > 1
            else nn.Identity()
        )
        self.x_proj_weight = uniform(_DIRECTIONS, rank + 2 * states, channels, bound=channels**-0.5)
        self._init_dynamics(settings.ssm_init, channels, rank, states)
        self.Ds = parameter(torch.ones(_DIRECTIONS * channels))
        self.out_norm = nn.LayerNorm(channels)
        self.out_proj = vit_linear(channels, width, bias=False)

    def _init_dynamics(self, kind: str, channels: int, rank: int, states: int) -> None:
        """The values that decide how long the scan remembers."""
        weight, bias, logs = (_DIRECTIONS, channels, rank), (_DIRECTIONS, channels), (_DIRECTIONS * channels, states)
        if kind == "v1":
            initial = normal(*weight, deviation=0.1), normal(*bias, deviation=0.1), normal(*logs, deviation=1)
        elif kind == "v2":
            initial = 0.1 * torch.rand(weight), 0.1 * torch.rand(bias), torch.zeros(logs)
        else:
            steps = torch.empty(bias).uniform_(math.log(1e-3), math.log(0.1)).exp()
            rates = torch.arange(1.0, states + 1).repeat(logs[0], 1)
            initial = uniform(*weight, bound=rank**-0.5), steps.expm1().log(), rates.log()
        self.dt_projs_weight, self.dt_projs_bias, self.A_logs = (parameter(value.detach()) for value in initial)

    def forward(self, x: Tensor) -> Tensor:
        activation, grid = ACTIVATIONS[self.activation], (x.shape[1], x.shape[2])
        x = self.in_proj(x)
        x, z = x.chunk(2, -1) if self.is_gated else (x, None)
        u = activation(self.conv2d(x)).flatten(1, 2)
        selection = F.linear(u, self.x_proj_weight.flatten(0, 1)).unflatten(-1, (_DIRECTIONS, -1))
        a = -self.A_logs.exp().unflatten(0, (_DIRECTIONS, -1))
        d = self.Ds.view(_DIRECTIONS, -1)
        y = ops.selective_scan(u, selection, self.dt_projs_weight, self.dt_projs_bias, a, d, grid)
        # The scan's result can overflow half precision, so it is normalised in its own type.
        norm = self.out_norm
        y = F.layer_norm(y, norm.normalized_shape, norm.weight.to(y.dtype), norm.bias.to(y.dtype), norm.eps)
        y = y.to(u.dtype).unflatten(1, grid)
        return self.out_proj(y if z is None else y * activation(z))


class Block(nn.Module):
    def __init__(self, settings: ModelSettings, width: int, drop_path: float) -> None:
        super().__init__()
        hidden = int(settings.mlp_ratio * width)
        self.norm, self.op = nn.LayerNorm(width), Ss2d(settings, width)
        self.norm2 = nn.LayerNorm(width) if hidden else nn.Identity()
        self.mlp = Mlp(width, hidden, settings.mlp_activation) if hidden else None
        self.drop = DropPath(drop_path)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop(self.op(self.norm(x)))
        return x if self.mlp is None else x + self.drop(self.mlp(self.norm2(x)))


class PatchMerging(nn.Module):
    """Joins the tokens of each cell of 2 x 2, column by column, with zeros beyond an odd side."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.reduction = nn.LayerNorm(4 * width), vit_linear(4 * width, 2 * width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))
        cells = x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(0, 1, 3, 4, 2, 5).flatten(3)
        return self.reduction(self.norm(cells))


def _stem(settings: ModelSettings) -> Numbered:
    width, patch = settings.width, settings.patch_size
    norm = nn.LayerNorm if settings.patch_norm else nn.Identity
    if settings.stem == "v1" or (settings.stem == "auto" and patch != 4):
        return Numbered({"0": Convolution(3, width, patch, stride=patch), "2": norm(width)})
    window = {"kernel_size": patch // 2 + 1, "stride": patch // 2, "padding": 1}
    first, second = Convolution(3, width // 2, **window), Convolution(width // 2, width, **window)
    return Numbered({"0": first, "2": norm(width // 2), "4": nn.GELU(), "5": second, "7": norm(width)})


def _downsample(kind: str, width: int) -> nn.Module:
    if kind == "v1":
        return PatchMerging(width)
    side, padding = (2, 0) if kind == "v2" else (3, 1)
    return Numbered({"1": Convolution(width, 2 * width, side, 2, padding), "3": nn.LayerNorm(2 * width)})


def _spread_blocks(depth: int) -> list[int]:
    """Two blocks in each of up to four stages, and the rest in the third or the last."""
    depths = [2] * min(max(depth // 2, 1), 4)
    depths[min(len(depths) - 1, 2)] += depth - sum(depths)
    return depths


class VMamba(Backbone):
    has_stages = True
    stem_name = "patch_embed.0"
    classifier_name = "classifier.head"

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        depths = settings.depths or _spread_blocks(settings.depth)
        rates = (drop_path_rate(settings, index, sum(depths)) for index in range(sum(depths)))
        self.patch_embed = _stem(settings)
        stride = math.prod(layer.stride[0] for layer in self.patch_embed.values() if isinstance(layer, Convolution))
        self.layers, self.feature_info = nn.ModuleList(), []
        for i, depth in enumerate(depths):
            width = self.num_features = settings.width << i
            blocks = nn.ModuleList(Block(settings, width, next(rates)) for _ in range(depth))
            downsample = _downsample(settings.downsample, width) if i + 1 < len(depths) else nn.Identity()
            self.layers.append(nn.ModuleDict({"blocks": blocks, "downsample": downsample}))
            self.feature_info.append({"num_chs": width, "reduction": stride << i, "module": f"layers.{i}.blocks"})
        self.classifier = nn.ModuleDict({"norm": nn.LayerNorm(self.num_features)})
        self.reset_classifier(settings.classes)

        self.least_side = 1
        for layer in reversed([layer for layer in self.modules() if isinstance(layer, Convolution)]):
            reach = layer.kernel_size[0] - 2 * layer.padding[0]
            self.least_side = max((self.least_side - 1) * layer.stride[0] + reach, 1)

    def _run(self, images: Tensor, indices: list[int]) -> dict[int, Tensor]:
        if min(images.shape[2], images.shape[3]) < self.least_side:
            raise ValueError(
                f"the images are {images.shape[2]} x {images.shape[3]}, which leaves VMamba's last stage no token. "
                f"Pad each side to at least {self.least_side} pixels."
            )
        x, outputs = images.permute(0, 2, 3, 1), {}
        for index in range(max(indices) + 1):
            x = self._run_layer(self.layers[index - 1].downsample if index else self.patch_embed, x)
            x = x.to(self.patch_embed["0"].weight.dtype)  # autocast must not narrow the residual stream
            for block in self.layers[index].blocks:
                x = self._run_layer(block, x)
            if index in indices:
                outputs[index] = x
        return outputs

    def _final_norm(self, x: Tensor) -> Tensor:
        return self.classifier.norm(x)

    def _as_map(self, x: Tensor, images: Tensor) -> Tensor:
        return x

    def _pool(self, x: Tensor) -> Tensor:
        return x.mean((1, 2))

    def _new_classifier(self, classes: int) -> None:
        self.classifier["head"] = vit_linear(self.num_features, classes) if classes else nn.Identity()

    def _prune(self, count: int, norm: bool, head: bool) -> None:
        if norm or count < len(self.layers):
            self.classifier["norm"] = nn.Identity()
        del self.layers[count:]
        self.layers[-1]["downsample"] = nn.Identity()
