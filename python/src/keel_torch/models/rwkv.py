"""The token and channel mixes of RWKV-4, -6 and -7 for images. Tokens are [B, T, C], row by row."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import ops
from ..settings import ModelSettings
from .layers import Grid, depth_fraction, parameter, uniform, vit_linear

_LEFT, _RIGHT, _ABOVE, _BELOW = (1, -1, 0, 0), (-1, 1, 0, 0), (0, 0, 1, -1), (0, 0, -1, 1)  # as paddings of the grid
# Q-shift sees the grid as the scan does, so the scan's order decides where each quarter comes from.
_NEIGHBOURS = {
    "rows": (_LEFT, _RIGHT, _ABOVE, _BELOW),
    "rows_reversed": (_RIGHT, _LEFT, _BELOW, _ABOVE),
    "columns": (_ABOVE, _BELOW, _LEFT, _RIGHT),
    "columns_reversed": (_BELOW, _ABOVE, _RIGHT, _LEFT),
}


def quad_shift(x: Tensor, grid: Grid, group: int, order: ops.Order = "rows") -> Tensor:
    """Each quarter of each `group` channels comes from one of the four neighbours, and is zero outside the grid."""
    quarters = x.unflatten(2, (-1, 4, group // 4)).unflatten(1, grid).unbind(4)  # each [B, rows, columns, groups, n]
    shifted = [F.pad(q, (0, 0, 0, 0, *side)) for q, side in zip(quarters, _NEIGHBOURS[order], strict=True)]
    return torch.stack(shifted, 4).reshape(x.shape)


def previous_token(x: Tensor, order: ops.Order) -> Tensor:
    return F.pad(x, (0, 0, 1, -1) if order == "rows" else (0, 0, -1, 1))


def blend(x: Tensor, shifted: Tensor, share: Tensor) -> Tensor:
    return shifted + (x - shifted) * share


class Ramps(NamedTuple):
    """What the initial values are made of. Over the channels, [1, 1, C], f and g rise from 0 to 1; over the layers
    rho rises and tau falls."""

    f: Tensor
    g: Tensor
    zigzag: Tensor
    rho: float
    tau: float

    @staticmethod
    def of(settings: ModelSettings, layer: int) -> "Ramps":
        width, depth = settings.width, settings.depth
        c = torch.arange(width, dtype=torch.float32).view(1, 1, width)
        return Ramps(c / width, c / (width - 1), (c + 1) % 3 - 1, depth_fraction(layer, depth), 1 - layer / depth)


def _linear(settings: ModelSettings, inputs: int = 1, outputs: int = 1, gain: float = 1) -> nn.Linear:
    """Without a bias, between multiples of the width. Only VRWKV6 and VRWKV7 do not start as a ViT does."""
    inputs, outputs = inputs * settings.width, outputs * settings.width
    layer = vit_linear(inputs, outputs, bias=False)
    if settings.arch in ("vrwkv6", "vrwkv7"):
        layer.weight = uniform(outputs, inputs, bound=gain / math.sqrt(inputs))
    return layer


def _key_norm(settings: ModelSettings, width: int) -> nn.Module:
    return nn.LayerNorm(width) if settings.key_norm else nn.Identity()


def _orthogonal(rank: int, width: int) -> Tensor:
    gain = 0.1 * max(1, math.sqrt(rank / width))
    return nn.init.orthogonal_(torch.empty(rank, width, dtype=torch.float32), gain)


def _low_rank(width: int, rank: int) -> tuple[nn.Parameter, nn.Parameter]:
    return parameter(torch.zeros(width, rank)), parameter(_orthogonal(rank, width))


class HeadNorm(nn.Module):
    """Normalises each head of each token: from [B, T, H, N] to [B, T, C]."""

    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight, self.bias = parameter(torch.ones(width)), parameter(torch.zeros(width))

    def forward(self, y: Tensor) -> Tensor:
        return F.layer_norm(y, y.shape[-1:], eps=self.eps).flatten(2) * self.weight + self.bias


class ChannelMix(nn.Module):
    def __init__(self, settings: ModelSettings, layer: int) -> None:
        super().__init__()
        f, _, _, _, tau = Ramps.of(settings, layer)
        self.group = settings.width if settings.arch == "vrwkv4" else settings.head_size
        self.spatial_mix_k, self.spatial_mix_r = parameter(f**tau), parameter(f**tau)
        self.key, self.value = _linear(settings, outputs=4), _linear(settings, inputs=4)
        self.receptance = _linear(settings)
        self.key_norm = _key_norm(settings, 4 * settings.width)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        shifted = quad_shift(x, grid, self.group)
        k = self.key(blend(x, shifted, self.spatial_mix_k)).relu().square()
        r = self.receptance(blend(x, shifted, self.spatial_mix_r))
        return r.sigmoid() * self.value(self.key_norm(k))


class SpatialMix4(nn.Module):
    def __init__(self, settings: ModelSettings, layer: int) -> None:
        super().__init__()
        f, g, zigzag, rho, tau = Ramps.of(settings, layer)
        self.spatial_decay = parameter(-5 + 8 * g.flatten() ** (0.7 + 1.3 * rho))
        self.spatial_first = parameter(math.log(0.3) + 0.5 * zigzag.flatten())
        self.spatial_mix_k = parameter(f**tau)
        self.spatial_mix_v = parameter(f**tau + 0.3 * rho)
        self.spatial_mix_r = parameter(f ** (0.5 * tau))
        self.key, self.value, self.receptance, self.output = (_linear(settings) for _ in range(4))
        self.key_norm = _key_norm(settings, settings.width)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        _, tokens, width = x.shape
        shifted = quad_shift(x, grid, width)
        k = self.key(blend(x, shifted, self.spatial_mix_k))
        v = self.value(blend(x, shifted, self.spatial_mix_v))
        r = self.receptance(blend(x, shifted, self.spatial_mix_r))
        y = ops.wkv4(self.spatial_decay / tokens, self.spatial_first / tokens, k, v)
        return self.output(r.sigmoid() * self.key_norm(y))


class TokenBlends(nn.Module):
    """RWKV-6's and -7's inputs: each token moves towards the shifted one by shares that depend on both."""

    time_maa_x: Tensor
    time_maa_w1: Tensor
    time_maa_w2: Tensor

    def __init__(self, head_size: int) -> None:
        super().__init__()
        self.head_size = head_size

    def blends(self, x: Tensor, shifted: Tensor, *shares: Tensor) -> list[Tensor]:
        delta = shifted - x
        h = torch.tanh((x + delta * self.time_maa_x) @ self.time_maa_w1).chunk(len(shares), -1)
        return [x + delta * (share + h[i] @ self.time_maa_w2[i]) for i, share in enumerate(shares)]

    def heads(self, *tensors: Tensor) -> list[Tensor]:
        return [x.unflatten(2, (-1, self.head_size)) for x in tensors]


class SpatialMix6(TokenBlends):
    def __init__(self, settings: ModelSettings, layer: int) -> None:
        super().__init__(settings.head_size)
        width, (f, g, zigzag, rho, tau) = settings.width, Ramps.of(settings, layer)
        self.time_maa_x, self.time_maa_w, self.time_maa_k = (parameter(1 - f**tau) for _ in range(3))
        self.time_maa_v = parameter(1 - f**tau - 0.3 * rho)
        self.time_maa_r, self.time_maa_g = (parameter(1 - f ** (0.5 * tau)) for _ in range(2))
        self.time_maa_w1, self.time_maa_w2 = uniform(width, 5 * 32, bound=1e-4), uniform(5, 32, width, bound=1e-4)
        self.time_decay = parameter(-6 + 5 * g ** (0.7 + 1.3 * rho))
        self.time_decay_w1, self.time_decay_w2 = uniform(width, 64, bound=1e-4), uniform(64, width, bound=1e-4)
        self.time_faaaa = parameter((rho * (1 - g) + 0.1 * zigzag).view(-1, self.head_size))
        self.receptance, self.key, self.value, self.gate, self.output = (_linear(settings) for _ in range(5))
        self.key_norm = _key_norm(settings, width)
        self.ln_x = HeadNorm(width, eps=1e-5)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        shares = self.time_maa_w, self.time_maa_k, self.time_maa_v, self.time_maa_r, self.time_maa_g
        xw, xk, xv, xr, xg = self.blends(x, quad_shift(x, grid, self.head_size), *shares)
        w = self.time_decay + torch.tanh(xw @ self.time_decay_w1) @ self.time_decay_w2
        r, k, v, w = self.heads(self.receptance(xr), self.key(xk), self.value(xv), w)
        y = ops.wkv6(r, k, v, w, self.time_faaaa)
        y = self.ln_x(self.key_norm(y.flatten(2)).view_as(y))
        return self.output(y * F.silu(self.gate(xg)))


class SpatialMix7(TokenBlends):
    """An early draft of RWKV-7, which has other equations than the released language model."""

    def __init__(self, settings: ModelSettings, layer: int, order: ops.Order) -> None:
        super().__init__(settings.head_size)
        width, (f, g, _, rho, tau) = settings.width, Ramps.of(settings, layer)
        self.order = order
        self.time_maa_x = parameter(1 - f ** (0.6 * tau**0.9))
        self.time_maa_rg = parameter(1 - f ** (0.2 * tau))
        self.time_maa_wa = parameter(1 - f ** (0.9 * tau))
        self.time_maa_k = parameter(1 - f ** (0.9 * tau) - 0.4 * rho)
        self.time_maa_v = parameter(1 - f ** (0.4 * tau) - 0.6 * rho)
        self.time_maa_w1 = parameter(torch.zeros(width, 4 * 28))
        self.time_maa_w2 = parameter(torch.stack([_orthogonal(28, width) for _ in range(4)]))
        self.time_decay = parameter(-6.5 + 5 * g ** (0.85 + math.sqrt(rho)))
        self.time_faaaa = parameter(torch.zeros(1, 1, width // self.head_size, self.head_size))
        self.time_aaaaa, self.time_misc_a, self.time_misc_k = (parameter(torch.zeros(1, 1, width)) for _ in range(3))
        self.time_decay_w1, self.time_decay_w2 = _low_rank(width, 64)
        self.gate_w1, self.gate_w2 = _low_rank(width, 120)
        self.time_aaa_w1, self.time_aaa_w2 = _low_rank(width, 24)
        self.time_kkk_w1, self.time_kkk_w2 = _low_rank(width, 24)
        self.ma_w1, self.ma_w2 = _low_rank(width, 24)
        self.mk_w1, self.mk_w2 = _low_rank(width, 24)
        if layer > 0:
            self.time_misc_v = parameter(torch.ones(1, 1, width))
            self.mv_w1, self.mv_w2 = _low_rank(width, 24)
        self.receptance, self.key, self.value, self.output = (_linear(settings, gain=g) for g in (0.5, 0.05, 0.5, 0))
        self.ln_x = HeadNorm(width, eps=6.4e-5)

    def forward(self, x: Tensor, v0: Tensor | None, grid: Grid | None = None) -> tuple[Tensor, Tensor]:
        """`v0` is the first layer's v, which is returned too. Without a grid, the shift is to the previous token."""
        shifted = previous_token(x, self.order) if grid is None else quad_shift(x, grid, self.head_size, self.order)
        xrg, xwa, xk, xv = self.blends(x, shifted, self.time_maa_rg, self.time_maa_wa, self.time_maa_k, self.time_maa_v)

        r, k, v = self.receptance(xrg), self.key(xk), self.value(xv)
        if v0 is None:
            v0 = v
        else:
            v = v + (v0 - v) * torch.sigmoid(self.time_misc_v + xv @ self.mv_w1 @ self.mv_w2)
        gate = torch.sigmoid(xrg @ self.gate_w1) @ self.gate_w2
        w = -F.softplus(-(self.time_decay + torch.tanh(xwa @ self.time_decay_w1) @ self.time_decay_w2)) - 0.5
        alpha = torch.sigmoid(self.time_aaaaa + xwa @ self.time_aaa_w1 @ self.time_aaa_w2)
        mu = torch.sigmoid(self.time_misc_a + xwa @ self.ma_w1 @ self.ma_w2)
        nu = torch.sigmoid(self.time_misc_k + xk @ self.mk_w1 @ self.mk_w2)
        kappa = k + torch.tanh(xk @ self.time_kkk_w1) @ self.time_kkk_w2
        k = k * (mu + alpha * (1 - mu)) * torch.exp(w * nu)

        r, w, k, v, kappa, alpha = self.heads(r, w, k, v, kappa, alpha)
        kappa = F.normalize(kappa.to(torch.promote_types(x.dtype, torch.float32)), dim=-1).to(kappa.dtype)
        y = self.ln_x(ops.wkv7(r, w, k, v, -kappa, kappa * alpha, self.order, grid))
        bonus = (r * k * self.time_faaaa).sum(-1, keepdim=True) * v
        return self.output((y + bonus.flatten(2)) * gate), v0
