"""The Vision-RWKV classifiers: the original one, VRWKV6 and VRWKV7."""

import torch
from timm.layers import DropPath
from torch import Tensor, nn

from .. import ops
from ..settings import ModelSettings
from .backbone import Backbone
from .layers import Grid, PatchEmbedding, adapt_positions, drop_path_rate, parameter, resize_positions, vit_linear
from .rwkv import ChannelMix, SpatialMix4, SpatialMix6, SpatialMix7

_ORDERS: tuple[ops.Order, ...] = ("rows", "rows_reversed", "columns_reversed", "columns")


class BidirectionalLayer(nn.Module):
    """A layer of VRWKV4 or VRWKV6, whose scans run both ways."""

    def __init__(self, settings: ModelSettings, index: int) -> None:
        super().__init__()
        width, scale = settings.width, settings.layer_scale
        self.post_norm = settings.post_norm
        self.ln0 = nn.LayerNorm(width) if index == 0 else nn.Identity()
        self.ln1, self.ln2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.att = (SpatialMix4 if settings.arch == "vrwkv4" else SpatialMix6)(settings, index)
        self.ffn = ChannelMix(settings, index)
        self.gamma1, self.gamma2 = (parameter(torch.full((width,), scale)) if scale else None for _ in range(2))
        self.drop = DropPath(drop_path_rate(settings, index, settings.depth))

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        x = self.ln0(x)
        for mix, norm, gamma in ((self.att, self.ln1, self.gamma1), (self.ffn, self.ln2, self.gamma2)):
            y = norm(mix(x, grid)) if self.post_norm else mix(norm(x), grid)
            x = x + self.drop(y if gamma is None else gamma * y)
        return x


class CausalLayer(nn.Module):
    """A layer of VRWKV7, which scans in one of four orders."""

    def __init__(self, settings: ModelSettings, index: int) -> None:
        super().__init__()
        self.lambdas = parameter(torch.tensor([1.0, 0.0]))
        self.ln1, self.ln2 = nn.LayerNorm(settings.width), nn.LayerNorm(settings.width)
        self.attn = SpatialMix7(settings, index, _ORDERS[index % 4])
        self.mlp = ChannelMix(settings, index)
        self.drop = DropPath(drop_path_rate(settings, index, settings.depth))

    def forward(self, x: Tensor, x0: Tensor, v0: Tensor | None, grid: Grid) -> tuple[Tensor, Tensor]:
        x = self.lambdas[0] * x + self.lambdas[1] * x0
        y, v0 = self.attn(self.ln1(x), v0, grid)
        x = x + self.drop(y)
        return x + self.drop(self.mlp(self.ln2(x), grid)), v0


class Vrwkv(Backbone):
    stem_name = "patch_embed.projection"
    classifier_name = "classifier.1"

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        width = self.num_features = settings.width
        self.patch_embed = nn.ModuleDict({"projection": PatchEmbedding(settings)})
        self.grid = self.patch_embed.projection.grid(*settings.image_size)
        self.pos_embed = parameter(torch.zeros(1, self.grid[0] * self.grid[1], width))
        layer = CausalLayer if settings.arch == "vrwkv7" else BidirectionalLayer
        self.layers = nn.ModuleList(layer(settings, index) for index in range(settings.depth))
        self.ln1 = nn.LayerNorm(width)
        self.feature_info = [
            {"num_chs": width, "reduction": settings.patch_size, "module": f"layers.{i}"} for i in range(settings.depth)
        ]
        self.reset_classifier(settings.classes)

    def _run(self, images: Tensor, indices: list[int]) -> dict[int, Tensor]:
        patches = self.patch_embed.projection
        grid = patches.grid(images.shape[2], images.shape[3])
        x = x0 = patches(images) + resize_positions(self.pos_embed, self.grid, grid)
        v0, outputs = None, {}
        for index in range(max(indices) + 1):
            if self.settings.arch == "vrwkv7":
                x, v0 = self._run_layer(self.layers[index], x, x0, v0, grid)
            else:
                x = self._run_layer(self.layers[index], x, grid)
            if index in indices:
                outputs[index] = x
        return outputs

    def _final_norm(self, x: Tensor) -> Tensor:
        return self.ln1(x)

    def _as_map(self, x: Tensor, images: Tensor) -> Tensor:
        return x.unflatten(1, self.patch_embed.projection.grid(images.shape[2], images.shape[3]))

    def _pool(self, x: Tensor) -> Tensor:
        return x.mean(1)

    def _classify(self, x: Tensor) -> Tensor:
        return self.classifier[1](torch.tanh(self.classifier[0](x)) if self.settings.head_hidden else x)

    def _new_classifier(self, classes: int) -> None:
        linear = vit_linear if self.settings.arch == "vrwkv4" else nn.Linear
        hidden = self.settings.head_hidden if classes else 0
        first = linear(self.num_features, hidden) if hidden else nn.Identity()
        self.classifier = nn.ModuleList([first, linear(hidden or self.num_features, classes) if classes else first])

    def _prune(self, count: int, norm: bool, head: bool) -> None:
        del self.layers[count:]
        if norm:
            self.ln1 = nn.Identity()

    def adapt(self, tensors: dict[str, Tensor], trained_size: tuple[int, int]) -> None:
        adapt_positions(tensors, self.patch_embed.projection.grid(*trained_size), self.grid, "plain")
