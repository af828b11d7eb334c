"""The scans of Vision-RWKV and VMamba, differentiable once in every tensor.

Token tensors, whose first two sizes are the batch B and the tokens T, share one type: float32, bfloat16, float16 or
float64, which takes the slow reference. Autocast converts them and leaves the parameters as they are. Any strides
will do. Tokens lie row by row in a grid of (rows, columns), and results keep that order, whatever the scan's.
"""

from collections.abc import Callable
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from . import _library

__all__ = ["Order", "selective_scan", "wkv4", "wkv6", "wkv7"]

Order = Literal["rows", "rows_reversed", "columns", "columns_reversed"]
_ORDERS = get_args(Order)


def wkv4(w: Tensor, u: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Bidirectional WKV4 of k, v: [B, T, C], with the decay w and the bonus u, [C], used as they are.

    y_t is the average of v_s under the softmax of k_s - (|t - s| - 1) w, with k_t + u for s = t.
    """
    return _call(_library.wkv4, w, u, k, v)


def wkv6(
    r: Tensor, k: Tensor, v: Tensor, w: Tensor, u: Tensor, order: Order = "rows", grid: tuple[int, int] | None = None
) -> Tensor:
    """Bidirectional WKV6 of r, k, v, w: [B, T, H, N], with decay exp(-exp(w)) and the bonus u: [H, N].

    The fast kernels take N = 32 or 64. Orders by column need `grid`.
    """
    return _call(_library.wkv6, r, k, v, w, u, *_walk("wkv6", r, order, grid))


def wkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    order: Order = "rows",
    grid: tuple[int, int] | None = None,
) -> Tensor:
    """Causal WKV7 of [B, T, H, N] tensors: S_t = S_{t-1} (diag(exp(-exp(w_t))) + a_t b_t^T) + v_t k_t^T, y_t = S_t r_t.

    Requires w <= -0.5. The fast kernels take N = 32 or 64. Orders by column need `grid`.
    """
    return _call(_library.wkv7, r, w, k, v, a, b, *_walk("wkv7", r, order, grid))


def selective_scan(
    u: Tensor, x: Tensor, dt_weight: Tensor, dt_bias: Tensor, a: Tensor, d: Tensor, grid: tuple[int, int]
) -> Tensor:
    """The sum of G scans of u: [B, T, E], in float32 or float64: by rows, by columns, and each of those reversed.

    x: [B, T, G, R + 2 N] holds (rho, B, C). dt_weight is [G, E, R], a is [G, E, N] and negative, and dt_bias and d are
    [G, E]. With delta = softplus(dt_weight rho + dt_bias):
        h_t = exp(delta a) h_{t-1} + delta u_t B,    y_t = <C, h_t> + d u_t
    """
    columns, _ = _walk("selective_scan", u, "columns", grid)
    return _call(_library.selective_scan, u, x, dt_weight, dt_bias, a, d, columns)


def _call(op: Callable[..., tuple[Tensor, Tensor]], *args: Tensor | int) -> Tensor:
    # PyTorch would take the tangent of a custom operator to be zero.
    if not torch.compiler.is_compiling() and any(
        isinstance(x, Tensor) and unpack_dual(x).tangent is not None for x in args
    ):
        raise NotImplementedError("keel-torch's scans have no forward-mode derivative. Use the backward pass.")
    return op(*args)[0]


def _walk(name: str, x: Tensor, order: Order, grid: tuple[int, int] | None) -> tuple[int, bool]:
    """The order as the kernels take it: down each of so many columns, and whether backwards."""
    if order not in _ORDERS:
        raise ValueError(f"{name}: the order {order!r} is unknown. Use one of {', '.join(_ORDERS)}.")
    by_column, reverse = order.startswith("columns"), order.endswith("reversed")
    if grid is None:
        if by_column:
            raise ValueError(f"{name}: a scan by columns needs the grid. Pass grid=(rows, columns).")
        return 1, reverse
    rows, columns = grid
    if isinstance(x, Tensor) and x.dim() > 2 and rows * columns != x.shape[1]:
        raise ValueError(f"{name}: the grid is {rows} x {columns}. Pass the one that the {x.shape[1]} tokens fill.")
    return (columns if by_column else 1), reverse
