"""The Vision Transformer, whose settings make it DeiT, DINOv2, DINOv3, or the image tower of CLIP or SigLIP.

vit_rwkv7 is DINOv2 with RWKV-7 for attention. The sequence is the class tokens, the registers, and the patches.
"""

import dataclasses
import math

import torch
import torch.nn.functional as F
from timm.layers import DropPath, LayerScale
from torch import Tensor, nn

from ..settings import ModelSettings
from .backbone import Backbone
from .layers import (
    Grid,
    Mlp,
    PatchEmbedding,
    adapt_positions,
    drop_path_rate,
    normal,
    parameter,
    resize_positions,
    vit_linear,
)
from .rwkv import SpatialMix7

_TOKEN_DEVIATION = 1e-6
_TIMM_POOLS = {"class": "token", "distilled": "token", "class_mean": "token", "attention": "map"}


def _norm(settings: ModelSettings, is_present: bool = True) -> nn.Module:
    return nn.LayerNorm(settings.width, settings.norm_eps) if is_present else nn.Identity()


def _heads(x: Tensor, head_size: int) -> Tensor:
    """[B, T, C] to [B, H, T, N]."""
    return x.unflatten(2, (-1, head_size)).transpose(1, 2)


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def rotary_angles(settings: ModelSettings, grid: Grid, unmoved: int, like: Tensor) -> Tensor:
    """DINOv3's angles, [unmoved + T, N / 2]. Each axis spans -1 to 1, whatever the image's shape."""
    size = settings.head_size
    options = {"dtype": torch.promote_types(like.dtype, torch.float32), "device": like.device}
    periods = torch.tensor(settings.rope_periods or [100 ** (c / size) for c in range(0, size, 4)], **options)
    y, x = ((2 * torch.arange(count, **options) + 1) / count - 1 for count in grid)
    places = torch.stack(torch.meshgrid(y, x, indexing="ij"), -1).view(-1, 2, 1)
    return F.pad((2 * math.pi * places / periods).flatten(1), (0, 0, unmoved, 0))


def rotate(z: Tensor, angles: Tensor) -> Tensor:
    """Turns the pairs of channels that are half a head apart."""
    (a, b), cos, sin = z.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(z.dtype)


class Attention(nn.Module):
    """If q, k and v all have a bias, it is qkv.bias. Otherwise those that exist are q_bias, k_bias and v_bias."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, has_all = settings.width, all(settings.has_bias(part) for part in "qkv")
        self.head_size = settings.head_size
        self.qkv = vit_linear(width, 3 * width, has_all)
        self.q_bias, self.k_bias, self.v_bias = (
            parameter(torch.zeros(width)) if settings.has_bias(part) and not has_all else None for part in "qkv"
        )
        self.proj = vit_linear(width, width, settings.has_bias("proj"))

    def forward(self, x: Tensor, angles: Tensor | None) -> tuple[Tensor, Tensor | None]:
        parts = zip(self.qkv(x).chunk(3, -1), (self.q_bias, self.k_bias, self.v_bias), strict=True)
        q, k, v = (_heads(z if bias is None else z + bias.to(z.dtype), self.head_size) for z, bias in parts)
        if angles is not None:
            q, k = rotate(q, angles), rotate(k, angles)
        return self.proj(_attend(q, k, v)), angles


class SwiGlu(nn.Module):
    def __init__(self, width: int, hidden: int, bias: bool) -> None:
        super().__init__()
        self.w12, self.w3 = vit_linear(width, 2 * hidden, bias), vit_linear(hidden, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.w12(x).chunk(2, -1)
        return self.w3(F.silu(gate) * value)


def _mlp(settings: ModelSettings) -> nn.Module:
    width, bias = settings.width, settings.has_bias("mlp")
    if settings.mlp == "swiglu":
        return SwiGlu(width, settings.mlp_width or (8 * width // 3 + 7) // 8 * 8, bias)
    return Mlp(width, settings.mlp_width or 4 * width, settings.mlp, bias)


class Block(nn.Module):
    def __init__(self, settings: ModelSettings, index: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = _norm(settings), _norm(settings)
        if settings.arch == "vit":
            self.attn: nn.Module = Attention(settings)
        else:
            self.attn = SpatialMix7(settings, index, "rows_reversed" if index % 2 else "rows")
        self.mlp = _mlp(settings)
        scale = settings.layer_scale
        self.ls1, self.ls2 = (LayerScale(settings.width, scale) if scale else nn.Identity() for _ in range(2))
        self.drop = DropPath(drop_path_rate(settings, index, settings.depth))

    def forward(self, x: Tensor, carried: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`carried` passes from block to block: the rotary angles, or the first block's v in vit_rwkv7."""
        y, carried = self.attn(self.norm1(x), carried)
        x = x + self.drop(self.ls1(y))
        return x + self.drop(self.ls2(self.mlp(self.norm2(x)))), carried


class AttentionPool(nn.Module):
    """SigLIP's pooling: one learned query attends to all tokens, and an MLP follows."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, self.head_size = settings.width, settings.head_size
        self.latent = normal(1, 1, width)
        self.q, self.kv, self.proj = vit_linear(width, width), vit_linear(width, 2 * width), vit_linear(width, width)
        self.norm, self.mlp = _norm(settings), _mlp(settings)

    def forward(self, x: Tensor) -> Tensor:
        q = self.q(self.latent).expand(x.shape[0], -1, -1)
        a = self.proj(_attend(*(_heads(z, self.head_size) for z in (q, *self.kv(x).chunk(2, -1)))))
        return (a + self.mlp(self.norm(a))).squeeze(1)


class VisionTransformer(Backbone):
    stem_name = "patch_embed.proj"
    classifier_name = "head"

    def __init__(self, settings: ModelSettings) -> None:
        if settings.arch == "vit_rwkv7":
            scale = settings.layer_scale or 1
            settings = dataclasses.replace(settings, mask_token=True, layer_scale=scale, position_resize="offset")
        super().__init__(settings, _TIMM_POOLS.get(settings.pool, "avg"))
        width = self.num_features = settings.width
        self.class_tokens = (2 if settings.pool == "distilled" else 1) if settings.class_token else 0
        self.class_rows = self.class_tokens if settings.class_position else 0
        self.num_prefix_tokens = self.class_tokens + settings.registers

        def tokens(count: int) -> nn.Parameter | None:
            return normal(1, count, width, deviation=_TOKEN_DEVIATION) if count else None

        self.patch_embed = nn.ModuleDict({"proj": PatchEmbedding(settings)})
        self.grid = self.patch_embed.proj.grid(*settings.image_size)
        rows = self.class_rows + self.grid[0] * self.grid[1]
        self.pos_embed = normal(1, rows, width) if settings.positions == "learned" else None
        self.cls_token, self.register_tokens = tokens(int(settings.class_token)), tokens(settings.registers)
        self.dist_token = normal(1, 1, width) if settings.pool == "distilled" else None
        # Only distillation reads it.
        self.mask_token = nn.Parameter(torch.zeros(1, width), requires_grad=False) if settings.mask_token else None
        self.norm_pre = _norm(settings, settings.pre_norm)
        self.blocks = nn.ModuleList(Block(settings, index) for index in range(settings.depth))
        self.norm = _norm(settings, settings.pool not in ("mean", "raw_mean"))
        self.fc_norm = _norm(settings, settings.pool == "mean")
        self.attn_pool = AttentionPool(settings) if settings.pool == "attention" else None
        self.feature_info = [
            {"num_chs": width, "reduction": settings.patch_size, "module": f"blocks.{i}"} for i in range(settings.depth)
        ]
        self.reset_classifier(settings.classes)

    @property
    def head_hidden_size(self) -> int:
        return self.num_features * (2 if self.settings.pool in ("class_mean", "distilled") else 1)

    def _stem(self, images: Tensor, grid: Grid) -> Tensor:
        patches = self.patch_embed.proj(images).to(self.patch_embed.proj.weight.dtype)
        leading = [token for token in (self.cls_token, self.dist_token) if token is not None]
        if self.pos_embed is not None:
            table = resize_positions(self.pos_embed, self.grid, grid, self.settings.position_resize, self.class_rows)
            patches = patches + table[:, self.class_rows :]
            if self.class_rows:
                leading = [token + table[:, i] for i, token in enumerate(leading)]
        if self.register_tokens is not None:
            leading.append(self.register_tokens)
        return self.norm_pre(torch.cat([*(token.expand(images.shape[0], -1, -1) for token in leading), patches], 1))

    def _run(self, images: Tensor, indices: list[int]) -> dict[int, Tensor]:
        grid = self.patch_embed.proj.grid(images.shape[2], images.shape[3])
        x, outputs = self._stem(images, grid), {}
        carried = rotary_angles(self.settings, grid, self.num_prefix_tokens, x) if self.pos_embed is None else None
        for index in range(max(indices) + 1):
            x, carried = self._run_layer(self.blocks[index], x, carried)
            if index in indices:
                outputs[index] = x
        return outputs

    def _final_norm(self, x: Tensor) -> Tensor:
        return self.norm(x)

    def _as_map(self, x: Tensor, images: Tensor) -> Tensor:
        grid = self.patch_embed.proj.grid(images.shape[2], images.shape[3])
        return x[:, self.num_prefix_tokens :].unflatten(1, grid)

    def _pool(self, x: Tensor) -> Tensor:
        if self.attn_pool is not None:
            return self.attn_pool(x)
        if self.settings.pool in ("class", "distilled"):
            return x[:, : self.class_tokens].flatten(1)
        mean = x[:, self.num_prefix_tokens :].mean(1)
        return torch.cat([x[:, 0], mean], 1) if self.settings.pool == "class_mean" else self.fc_norm(mean)

    def _classify(self, x: Tensor) -> Tensor:
        if self.head_dist is None:
            return self.head(x)
        first, second = x.chunk(2, -1)
        return (self.head(first) + self.head_dist(second)) / 2

    def _new_classifier(self, classes: int) -> None:
        inputs = self.num_features * (2 if self.settings.pool == "class_mean" else 1)
        self.head = vit_linear(inputs, classes) if classes else nn.Identity()
        self.head_dist = vit_linear(inputs, classes) if classes and self.dist_token is not None else None

    def _prune(self, count: int, norm: bool, head: bool) -> None:
        del self.blocks[count:]
        if norm:
            self.norm = nn.Identity()
        if head:
            self.fc_norm, self.attn_pool = nn.Identity(), None

    def adapt(self, tensors: dict[str, Tensor], trained_size: tuple[int, int]) -> None:
        trained = self.patch_embed.proj.grid(*trained_size)
        adapt_positions(tensors, trained, self.grid, self.settings.position_resize, self.class_rows)
        # Keel takes weights with or without this token, whatever the setting says.
        if self.mask_token is None:
            tensors.pop("mask_token", None)
        else:
            tensors.setdefault("mask_token", torch.zeros(1, self.num_features, device="cpu"))
